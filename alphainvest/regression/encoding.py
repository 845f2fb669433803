"""Users' columns as numbers: categories become indicators, and what cannot be used is named."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from alphainvest.errors import InputError
from alphainvest.wording import listed

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_NUMBERS = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    return listed(list(names), most)


def is_number(dtype: Any) -> bool:
    """Whether a column of this type holds real numbers, counting true and false."""
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def as_numbers(values: "pd.Series[Any]") -> Floats:
    """The values as floats, with NaN for missing ones."""
    if values.dtype.kind in "Mmc":
        raise InputError(f"'{values.name}' holds {values.dtype} values; make them real numbers")
    if values.dtype == object and types.infer_dtype(values) in _NUMBERS:
        values = values.where(values.notna(), np.nan)
    elif not is_number(values.dtype):
        from alphainvest.tables import parse_numbers

        values = parse_numbers(values.astype(object))
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def typed(values: "pd.Series[Any]") -> "Floats | pd.Categorical":
    """A predictor as numbers or as categories."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pd.Categorical(values)
    if values.dtype.kind != "O" or types.infer_dtype(values) in _NUMBERS:
        return as_numbers(values)
    from alphainvest.tables import numbers_or_labels

    # Digits kept as text are codes if they are few, and measurements if they are many.
    read = numbers_or_labels(values)
    if is_number(read.dtype) and read.nunique() > 10:
        return as_numbers(read)
    labels: Any = pd.Categorical(values.astype(str).where(values.notna()))
    spellings: dict[str, str] = {}
    for label in labels.categories:
        key = unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".")
        if (other := spellings.setdefault(key, label)) != label:
            raise InputError(
                f"'{values.name}' has both '{other}' and '{label}'; spell them alike, "
                f"or write C({values.name}) in a formula if they do differ"
            )
    return pd.Categorical(labels, [spellings[key] for key in sorted(spellings)])


def indicators(values: pd.Categorical, name: str, baseline: bool) -> tuple[list[str], Floats]:
    """A column for each category that occurs; the first has none if it is the `baseline`."""
    values = values.remove_unused_categories()
    levels = values.categories
    if len(levels) < 2:
        raise InputError(f"'{name}' is constant, so it can explain nothing; leave it out")
    if len(levels) > max(len(values) / 2, 10):
        raise InputError(
            f"'{name}' has {len(levels):,} different values in {len(values):,} rows, "
            "like an identifier; leave it out, or merge its values into fewer categories"
        )
    kept = np.arange(baseline, len(levels))
    labels = [
        int(level) if isinstance(level, float) and level.is_integer() else level
        for level in levels[kept]
    ]
    return [f"{name}[{label}]" for label in labels], (kept[:, None] == values.codes).T
