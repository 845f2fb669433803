"""An Excel workbook in which text stays text and numbers keep every digit."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, time
from typing import IO, Any

import pyarrow as pa
import xlsxwriter
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from alphainvest.errors import LimitError
from alphainvest.tables.cells import EXACT_INTEGERS

_MAX_ROWS = 1_048_575  # below the header
_MAX_COLUMNS = 16_384
_MAX_TEXT = 32_767
_ELSEWHERE = "write CSV or Parquet instead"


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits, one too few to read the same p-value back."""

    def __format__(self, specification: str) -> str:
        return float.__repr__(self)


def write_excel(table: pa.Table, file: IO[bytes]) -> None:
    """Write an Arrow table as one sheet, under a header that stays in view. Times are in UTC.

    Raises:
        LimitError: If the table, or the text of a cell, is more than Excel holds.
    """
    if table.num_rows > _MAX_ROWS or table.num_columns > _MAX_COLUMNS:
        raise LimitError(
            f"an Excel sheet holds {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns, and this table "
            f"has {table.num_rows:,} and {table.num_columns:,}; {_ELSEWHERE}"
        )
    with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet()
        formats = {
            "header": book.add_format({"bold": True}),
            "date": book.add_format({"num_format": "yyyy-mm-dd"}),
            "time": book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        sheet.freeze_panes(1, 0)
        for column, field in enumerate(table.schema):
            sheet.set_column(column, column, _width(field))
            _write_text(sheet, 0, column, field.name, formats["header"])
        for row, values in enumerate(_rows(table), start=1):
            for column, value in enumerate(values):
                if value is not None:
                    _write_cell(sheet, row, column, value, formats)


def _width(field: pa.Field) -> int:
    """A column's width in characters. Excel shows a time that does not fit as ####."""
    if pa.types.is_timestamp(field.type):
        return 20
    return min(40, max(12, len(field.name) + 2))


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """The rows as Python values, made a batch at a time."""
    for batch in table.to_batches(10_000):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _write_cell(
    sheet: Worksheet, row: int, column: int, value: object, formats: dict[str, Format]
) -> None:
    """Write a value as its own type if Excel keeps it exactly, and otherwise as text."""
    if type(value) is float and math.isfinite(value):
        sheet.write_number(row, column, _Exact(value))
    elif type(value) is int and abs(value) < EXACT_INTEGERS:
        sheet.write_number(row, column, value)
    elif type(value) is bool:
        sheet.write_boolean(row, column, value)
    elif isinstance(value, datetime) and not value.microsecond and value.year > 1900:
        if value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        style = formats["date" if value.time() == time() else "time"]
        sheet.write_datetime(row, column, value, style)
    else:
        # Also times with fractions of a second, whose order Excel's rounding would lose.
        _write_text(sheet, row, column, str(value))


def _write_text(
    sheet: Worksheet, row: int, column: int, text: str, style: Format | None = None
) -> None:
    """Write text that stays text, even if it looks like a formula, a number or a link."""
    if len(text) > _MAX_TEXT:
        raise LimitError(
            f"row {row + 1} has a text of {len(text):,} characters, and an Excel cell holds "
            f"{_MAX_TEXT:,}; {_ELSEWHERE}"
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, and write it unescaped.
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, column, text, style)
