"""A table as its format carried it, before its text is read as numbers."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from alphainvest.errors import InputError, LimitError
from alphainvest.tables.limits import MAX_NESTING

Column = Any
"""A pyarrow Array or ChunkedArray. pyarrow has no type hints."""

EXACT_INTEGERS = 2**53
"""A float holds every whole number up to this exactly."""


@dataclass
class Cells:
    """Named columns, with the number that the user sees beside each row.

    Attributes:
        names: The headings as they were written, which may be empty or repeated.
        columns: One for each name.
        rows: Each row's number in the file.
        decimal: The decimal mark that the format implies when no number shows it.
        context: The columns that the file itself calls context.
        open_end: Whether the file stops in its last cell, with no line break to show it whole.
    """

    names: list[str]
    columns: list[Column]
    rows: range | NDArray[np.int64]
    decimal: str | None = "."
    context: tuple[str, ...] = ()
    open_end: bool = False


def to_column(values: Sequence[Any]) -> Column:
    """Python values as one column: of their own type if they share one, or else as text.

    >>> to_column([1.0, None, 3]).to_pylist(), to_column([1.0, "a"]).to_pylist()
    ([1, None, 3], ['1', 'a'])
    """
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return _text_column(values)
    if kinds == {bool}:
        return pa.array(values, pa.bool_())
    if kinds and kinds <= {int, float}:
        try:
            return whole_if_possible(pa.array(values, from_pandas=True))
        except (OverflowError, pa.ArrowInvalid):
            pass  # Integers this long are identifiers, and only text keeps all their digits.
    elif kinds and kinds <= {date, datetime}:
        times = [datetime.combine(day, time()) if type(day) is date else day for day in values]
        are_naive = {moment.tzinfo is None for moment in times if moment}
        if len(are_naive) == 1:
            return pa.array(times)
    return _text_column([label(value) for value in values])


def from_series(series: "pd.Series[Any]") -> Column:
    """A column of a data frame. One of mixed Python values becomes text."""
    if series.dtype == object:
        cells = series.where(series.notna(), None)
        plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
        return to_column(plain)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        in_utc = pa.array(series.dt.tz_convert(None))
        return in_utc.cast(pa.timestamp(series.dtype.unit, "UTC"))
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype == "interval":
        series = series.cat.rename_categories(str)  # as from pandas.cut
    column = pa.array(series, from_pandas=True)
    if pa.types.is_dictionary(column.type):
        return as_text(column)
    return column


def _text_column(texts: Sequence[str | None]) -> Column:
    """Python's strings can hold a lone surrogate, as from a JSON escape, and Arrow's cannot."""
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError as error:
        raise InputError(f"the text {error.object[:60]!a} holds half of a character") from None


def join_columns(chunks: Sequence[Column]) -> Column:
    """The pieces of a column, typed as `to_column` would have typed the whole."""
    filled = [chunk for chunk in chunks if chunk.null_count < len(chunk)]
    kinds = {chunk.type for chunk in filled} or {pa.string()}
    if kinds == {pa.int64(), pa.float64()}:
        return pa.chunked_array([chunk.cast(pa.float64(), safe=False) for chunk in chunks])
    if len(kinds) > 1:
        return pa.chunked_array([as_text(chunk) for chunk in chunks])
    (kind,) = kinds
    return pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind)


def is_text(column: Column) -> bool:
    """Whether a column has either of Arrow's string types, which differ in the width of offsets."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def as_text(column: Column) -> Column:
    """Any column as labels, spelt the same whichever format carried it."""
    if pa.types.is_dictionary(column.type):
        return as_text(column.cast(column.type.value_type))
    if is_text(column):
        return column
    if pa.types.is_integer(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.string())
    return pa.array([label(value) for value in column.to_pylist()], pa.string())


def text_bytes(column: Column) -> Iterator[bytes]:
    """The cells of a text column, run together in pieces."""
    width = np.int64 if pa.types.is_large_string(column.type) else np.int32
    for chunk in getattr(column, "chunks", [column]):
        _, offsets, data = chunk.buffers()
        if len(chunk) and data is not None:
            # A chunk may be a slice of its buffers.
            bounds = np.frombuffer(offsets, width)
            start = bounds[chunk.offset]
            stop = bounds[chunk.offset + len(chunk)]
            yield data.slice(start, stop - start).to_pybytes()


def holds_any(column: Column, characters: bytes) -> bool:
    """Whether some cell holds one of these bytes: a quick way to skip work on each cell.

    >>> holds_any(pa.array(["0.5", "12 %"]), b",%")
    True
    """
    return any(character in piece for piece in text_bytes(column) for character in characters)


def anywhere(marks: Column) -> bool:
    """Whether some cell of a boolean column is true."""
    return bool(pc.any(marks).as_py())


def first_place(column: Column, value: object) -> int:
    """The position of the first cell that holds a value; −1 if none does."""
    return int(pc.index(column, value).as_py())


def longest_bytes(text: Column) -> int:
    """The length of a text column's longest cell in UTF-8; 0 if it has none."""
    lengths = pc.binary_length(text)
    return int(pc.max(lengths).as_py() or 0)


def whole_if_possible(column: Column) -> Column:
    """Integers for floats that are all whole, since spreadsheets do not tell 12 from 12.0."""
    if not pa.types.is_floating(column.type):
        return column
    first_few = column.slice(0, 8).to_pylist()
    if not all(value is None or value.is_integer() for value in first_few):
        return column
    values = column.drop_null().to_numpy(zero_copy_only=False)
    whole = (np.abs(values) < EXACT_INTEGERS) & (values == np.trunc(values))
    return column.cast(pa.int64()) if whole.all() else column


def label(value: object) -> str | None:
    """A value as the text that a CSV file would hold, so that ids agree across formats.

    >>> [label(value) for value in (12.0, True, datetime(2024, 1, 31), float("nan"))]
    ['12', 'true', '2024-01-31', None]
    """
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if value.is_integer() and abs(value) <= EXACT_INTEGERS:
            return str(int(value))
        return None if math.isnan(value) else repr(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, dict | list):
        _check_nesting(value)
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _check_nesting(value: dict[Any, Any] | list[Any], depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"a value is nested more than {MAX_NESTING} deep, which is the limit")
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_nesting(item, depth + 1)
