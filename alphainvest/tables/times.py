"""Dates and times, however they are spelt.

ISO 8601 is read by Arrow, a column at once. Any other spelling is rewritten with its year first and
read by pandas, once for each distinct value. The order of day and month is never guessed.
"""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from alphainvest.errors import InputError
from alphainvest.pandas_versions import in_microseconds, to_times
from alphainvest.tables.cells import Column, first_place, from_series
from alphainvest.tables.rows import place
from alphainvest.tables.values import readings, series_text, without_missing
from alphainvest.wording import argument

_UTC = pa.timestamp("us", "UTC")
_YEAR_LAST = (
    r"(?P<first>\d{1,2})[/.\-] ?(?P<second>\d{1,2})[/.\-] ?"
    r"(?P<year>\d{4}|\d{2})(?P<rest>$|[ T,].*)"
)
# Left to itself, a date parser fills in a missing year from today's date.
_HAS_YEAR = re.compile(r"\d{4}|\d{1,2}[-/ ][^\W\d]{3,}\.?[-/ ]\d{2}(?![\d:])")
# The numbers that a spreadsheet shows for dates from 1954 to 2119.
_SERIALS = (20_000, 80_000)


def parse_times(series: "pd.Series[Any]", day_first: bool | None = None) -> "pd.Series[Any]":
    """A column as UTC times, or as numbers if it holds numbers. Times with no zone are UTC.

    Whether 01/02/2024 has its day first comes from `day_first`, or else from the other dates.

    >>> parse_times(pd.Series(["01/02/2024", "13/02/2024"])).dt.month.tolist()
    [2, 2]
    """
    return parse_time_columns([series], day_first)[0]


def parse_time_columns(
    columns: "list[pd.Series[Any]]", day_first: bool | None = None
) -> "list[pd.Series[Any]]":
    """Several columns of one table, whose dates share one order of day and month."""
    parsed = list(columns)
    spelt = {}
    for at, series in enumerate(columns):
        times = _parse_plain(series)
        if times is None:
            spelt[at] = without_missing(series_text(series))
        else:
            parsed[at] = times
    if day_first is None:
        day_first = _find_order([(columns[at], text) for at, text in spelt.items()])
    for at, text in spelt.items():
        parsed[at] = _parse_spelt(columns[at], text, day_first)
    return parsed


def serial_dates(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers as dates, if they all look like a spreadsheet's day numbers."""
    if not pd.api.types.is_numeric_dtype(series):
        return series
    if not series.dropna().between(*_SERIALS).all():
        return series
    days = pd.to_timedelta(series.astype("float64"), unit="D").dt.round("ms")
    return in_microseconds(pd.Timestamp("1899-12-30", tz="UTC") + days)


def _parse_plain(series: "pd.Series[Any]") -> "pd.Series[Any] | None":
    """Times that are already times, or numbers, or ISO 8601; None for any other spelling."""
    if pd.api.types.is_datetime64_any_dtype(series):
        return pd.to_datetime(series, utc=True, cache=False)
    if pd.api.types.is_numeric_dtype(series):
        return series
    text = series_text(series)
    for kind in (pa.timestamp("us"), _UTC):
        with suppress(pa.ArrowInvalid):
            text.slice(0, 100).cast(kind)  # to fail early on another spelling
            return _like(series, text.cast(kind).cast(_UTC))
    numbers = list(readings(text).values())
    return _like(series, numbers[0]) if len(numbers) == 1 else None


def _like(series: "pd.Series[Any]", column: Column) -> "pd.Series[Any]":
    """An Arrow column as a Series with the index and name of the one that it came from."""
    return pd.Series(column.to_pandas().array, series.index, name=series.name)


def _find_order(columns: "list[tuple[pd.Series[Any], Column]]") -> bool:
    """Whether the day comes first, as shown by a number above 12.

    Args:
        columns: Each column as the user gave it, with its tidy text.

    Raises:
        InputError: If dates show both orders, or if the order matters and none shows it.
    """
    shown: dict[str, str] = {}
    for series, text in columns:
        parts = pc.extract_regex(text, f"^{_YEAR_LAST}")
        first = pc.struct_field(parts, "first").cast(pa.int8())
        second = pc.struct_field(parts, "second").cast(pa.int8())
        signs = {
            "day": pc.greater(first, 12),
            "month": pc.greater(second, 12),
            "open": pc.not_equal(first, second),
        }
        for sign, rows in signs.items():
            at = first_place(rows, True)
            if at >= 0:
                shown.setdefault(sign, f"{place(series, at)} is '{text[at]}'")
    if "day" in shown and "month" in shown:
        raise InputError(
            f"{shown['day']}, with the day first, but {shown['month']}, with the month first; "
            "write all dates one way, such as 2024-01-31"
        )
    if shown.keys() == {"open"}:
        raise InputError(
            f"{shown['open']}, and no date shows whether the day or the month comes first; "
            f"say which with {argument('day_first', True)} or {argument('day_first', False)}"
        )
    return "day" in shown


def _parse_spelt(series: "pd.Series[Any]", text: Column, day_first: bool) -> "pd.Series[Any]":
    """The times in `text`, which is `series` tidied, or an error that names a row with none."""
    distinct = pc.unique(text).drop_null()
    respelt = [_year_first(value, day_first) for value in distinct.to_pylist()]
    iso = pd.Series(respelt, dtype=object)
    times = to_times(iso)
    # pandas would swap an impossible month with the day, so such dates get no second reading.
    rest = times.isna() & ~iso.str.match(r"\d{4}-(1[3-9]|[2-9]\d)-", na=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        times[rest] = to_times(iso[rest], iso_only=False)
    if times.isna().any():
        value = distinct[int(np.argmax(times.isna()))]
        at = first_place(text, value)
        raise InputError(
            f"{place(series, at)} is {value.as_py()[:60]!r}, which is not a date; "
            "write it like 2024-01-31 or 2024-01-31T09:30:00Z"
        )
    return _like(series, from_series(times).take(pc.index_in(text, distinct)))


def _year_first(value: str, day_first: bool) -> str | None:
    """A date with its year first if it is all digits; None if it has no year.

    >>> _year_first("1/2/24 09:30", day_first=True)
    '2024-02-01 09:30'
    """
    value = value.removesuffix(" UTC")
    match = re.fullmatch(_YEAR_LAST, value)
    if not match:
        return value if _HAS_YEAR.search(value) else None
    month, day, year, rest = match.groups()
    if day_first:
        day, month = month, day
    if len(year) == 2:
        century = "20" if year < "69" else "19"
        year = century + year
    clock = rest.lstrip(",")
    return f"{year}-{month.zfill(2)}-{day.zfill(2)}{clock}"
