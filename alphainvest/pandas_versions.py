"""What differs among the versions of pandas that we run on. gbstats holds its users to 1.5."""

from typing import Any

import numpy as np
import pandas as pd

_VERSION = int(pd.__version__.partition(".")[0])
_STARTS_AS_ISO = r"\d{4}-?(0?[1-9]|1[0-2])(?:-|$|\d\d)"

TEXT: Any = "str" if _VERSION >= 3 else object
"""The dtype for text. Before pandas 3, "str" would turn a missing value into the word None."""

COPIES_ON_WRITE = _VERSION >= 3
"""Whether frames may share a column, because a change to one leaves the other alone."""


def text_array(column: Any) -> Any:
    """An Arrow column of text as pandas holds text, with NaN where it is missing."""
    if _VERSION >= 3:
        return pd.array(column, dtype=pd.StringDtype("pyarrow", na_value=np.nan))
    missing = column.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, np.nan, column.to_numpy(zero_copy_only=False))


def to_times(column: "pd.Series[Any]", iso_only: bool = True) -> "pd.Series[Any]":
    """Times or text as UTC times, each cell read by itself; NaT for what is no time."""
    if _VERSION >= 2:
        spelling = "ISO8601" if iso_only else "mixed"
        return in_microseconds(pd.to_datetime(column, format=spelling, utc=True, errors="coerce"))
    if iso_only and not pd.api.types.is_datetime64_any_dtype(column):
        column = column.where(column.astype(str).str.match(_STARTS_AS_ISO))
    return in_microseconds(pd.to_datetime(column, utc=True, errors="coerce"))


def in_microseconds(times: "pd.Series[Any]") -> "pd.Series[Any]":
    """Times to the microsecond, which is what a ledger keeps."""
    rounded: pd.Series[Any] = times.dt.as_unit("us") if _VERSION >= 2 else times.dt.floor("us")
    return rounded
