"""Context as columns of numbers, a few for each key."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype
from scipy.special import ndtri

from alphainvest.worth.mixture import Floats, Ints

_MOST_LABELS = 24
_FEWEST_OF_A_LABEL = 5


@dataclass(frozen=True)
class Feature:
    """One key: a row of `columns` for each of its values, and which value each test has.

    A missing value has code −1, and the last row, which is zero.
    """

    codes: Ints
    columns: Floats

    @classmethod
    def of(cls, values: "pd.Series[Any]") -> "Feature":
        """Numbers and dates count by their rank, so that scale and outliers do not matter."""
        numbers = is_numeric_dtype(values) and not is_bool_dtype(values)
        ordered = numbers or is_datetime64_any_dtype(values)
        codes, distinct = pd.factorize(values if ordered else values.astype("string"), sort=True)
        counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
        if ordered:
            return cls(codes, np.vstack([_ranked(counts), np.zeros(2)]))
        common = np.argsort(-counts, kind="stable")[:_MOST_LABELS]
        common = common[counts[common] >= _FEWEST_OF_A_LABEL]
        places = np.full(len(counts) + 1, -1)
        places[common] = np.arange(len(common))
        return cls(places[codes], np.eye(len(common) + 1, len(common)))

    @property
    def varies(self) -> bool:
        """Whether the key tells any tests apart."""
        return bool(self.codes.min() < self.codes.max())

    def at(self, rows: Ints) -> Floats:
        """A row for each of some tests."""
        return self.columns[self.codes[rows]]

    def scaled(self, factor: float) -> "Feature":
        return Feature(self.codes, self.columns * factor)


def _ranked(counts: Ints) -> Floats:
    """A line and a gentler curve through the normal scores of sorted values."""
    middles = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    scores = np.clip(ndtri(middles), -2.5, 2.5)
    return np.column_stack([scores, 0.3 * (scores**2 - 1)])
