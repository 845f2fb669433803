"""CSV and its relatives, as columns of text.

`separators` works out from the top of the file how it is split. Arrow then reads all of it, and
leaves every cell as text for `read.to_frame` to type.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from alphainvest.errors import InputError, LimitError
from alphainvest.tables.cells import Cells, Column, holds_any
from alphainvest.tables.layout import filled, is_number
from alphainvest.tables.limits import MAX_ROW_BYTES, check_shape
from alphainvest.tables.separators import LONG_ROW, Split, find_split, unpadded
from alphainvest.tables.source import Source
from alphainvest.wording import argument

_USUAL_DECIMAL_MARKS = {",": ".", " ": ".", ";": ","}  # for each separator
_NO_DATA = re.compile(r"[\s,;|\"\x1a]*|```\s*")


def read_delimited(
    source: Source, encoding: str, separator: str | None, header_row: int | None
) -> Cells:
    """Every cell as text. Rows are numbered as a spreadsheet would show them.

    Args:
        source: The file.
        encoding: Its codec, from `Source.encoding`.
        separator: The character between fields, if the user says it.
        header_row: The number of the row that names the columns, if the user says it.
    """
    split = find_split(source, encoding, separator, header_row)
    check_shape(0, len(split.names))
    open_end = not source.ends_line()
    if split.padded:
        with source.text(encoding) as file:
            source = Source(unpadded(file.read(), split.separator).encode())
        encoding = "utf-8-sig"
    cells = _read_body(source, encoding, split)
    _check_quotes(cells, split.separator)
    cells.columns = [_unguard(column) for column in cells.columns]
    cells.decimal = _USUAL_DECIMAL_MARKS.get(split.separator)
    cells.open_end = open_end
    return cells


def _read_body(source: Source, encoding: str, split: Split) -> Cells:
    """The rows below the header. One of another width is skipped if blank, and else refused."""
    names = split.names
    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        if _NO_DATA.fullmatch(row.text):
            skipped.append(row.number)
            return "skip"
        ragged.append(row)
        return "error"

    ends_at_header = split.header_row == len(split.head)
    if ends_at_header and source.size < MAX_ROW_BYTES:
        empty = pa.array([], pa.string())
        return Cells(names, columns=[empty] * len(names), rows=range(0))
    keys = [str(position) for position in range(len(names))]
    try:
        with source.open() as file:
            table = pyarrow.csv.read_csv(
                file,
                # Only a single thread knows the numbers of odd rows.
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=MAX_ROW_BYTES,
                    column_names=keys,
                    skip_rows_after_names=split.header_row,
                    encoding="utf8" if encoding == "utf-8-sig" else encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=split.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
    except pa.ArrowInvalid as error:
        raise _explain(error, ragged, split) from None
    first = split.header_row + 1
    rows = range(first, first + table.num_rows + len(skipped))
    if skipped:
        gaps = np.array(skipped) - first
        kept = np.delete(np.arange(rows.start, rows.stop), gaps)
        return Cells(names, table.columns, kept)
    return Cells(names, table.columns, rows)


def _explain(error: Exception, ragged: list[pyarrow.csv.InvalidRow], split: Split) -> InputError:
    """Arrow's error in the user's terms, with a way out."""
    if ragged:
        return _wrong_width(ragged[0], split)
    if "UTF8" in str(error):
        way_out = argument("encoding", "cp1252")
        return InputError(f"the file is not all UTF-8; name its encoding, as with {way_out}")
    if "straddl" in str(error):  # A row straddles two of its blocks.
        return LimitError(LONG_ROW)
    return InputError(f"the file cannot be read as CSV: {error}")


def _wrong_width(row: pyarrow.csv.InvalidRow, split: Split) -> InputError:
    if row.actual_columns > row.expected_columns:
        advice = f"put quotes around any value that holds '{split.separator}'"
    else:
        advice = "complete it, or delete it if it is a note"
    return InputError(
        f"row {row.number} has {row.actual_columns} fields, "
        f"but the header in row {split.header_row} has {row.expected_columns}: "
        f"{row.text[:80]!r}; {advice}. "
        f"If the table was misread, give {argument('separator')} or {argument('header_row')}"
    )


def _check_quotes(cells: Cells, separator: str) -> None:
    """Refuse a stray quote that has swallowed whole rows into one cell."""
    width = len(cells.names)
    for column in cells.columns:
        if not holds_any(column, b"\n"):
            continue
        has_break = pc.match_substring(column, "\n")
        for at in pc.indices_nonzero(has_break).to_pylist():
            for line in column[at].as_py().splitlines()[1:]:
                fields = line.split(separator)
                if len(fields) == width and any(map(is_number, filled(fields))):
                    raise InputError(
                        f"row {cells.rows[at]}: a quote opens and is not closed, so the rows "
                        f"below it, such as {line[:60]!r}, read as part of one cell; close it"
                    )


def _unguard(column: Column) -> Column:
    """Drop the apostrophe that keeps a spreadsheet from running text as a formula."""
    if not holds_any(column, b"'"):
        return column
    return pc.replace_substring_regex(column, r"^'('*[=+\-@\t\r])", r"\1")
