"""CSV and its relatives, as columns of text."""

import csv
import io
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from alphainvest.errors import InputError, LimitError
from alphainvest.tables.cells import Cells, Column, holds_any
from alphainvest.tables.layout import HEAD_ROWS, filled, find_header, is_number
from alphainvest.tables.limits import MAX_ROW_BYTES, check_shape
from alphainvest.tables.source import Source
from alphainvest.wording import argument

_SEPARATORS = ("\t", ";", "|", ",")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_NO_DATA = re.compile(r"[\s,;|\"\x1a]*|```\s*")
_LONG_ROW = f"a row is over the limit of {MAX_ROW_BYTES >> 20} MiB, or a quote is never closed"


@dataclass(frozen=True)
class _Layout:
    """The top of the file as one separator splits it."""

    separator: str
    padded: bool
    head: list[list[str]]
    at: int

    @cached_property
    def body(self) -> list[list[str]]:
        return [row for row in self.head[self.at + 1 :] if any(map(str.strip, row))]

    @cached_property
    def names(self) -> list[str]:
        """A name for each field of a data row, which may have more or fewer than the header."""
        names, body = self.head[self.at], self.body
        widths = {len(row) for row in body}
        if len(widths) != 1:
            return names
        (width,) = widths
        if not any(filled(row[min(width, len(names)) :]) for row in (names, *body)):
            return (names + [""] * width)[:width]
        # R's write.table gives its row names no heading. Under a comma, unquoted decimal
        # commas look just the same, so those rows are reported instead.
        if width == len(names) + 1 > 2 and self.separator != ",":
            return ["", *names]
        return names

    @property
    def fit(self) -> tuple[int, int]:
        """How many rows have the header's width, and that width."""
        width = len(self.names)
        if not any(map(str.strip, self.names[1:])):
            return 0, 0
        return 1 + sum(len(row) == width for row in self.body), width


def read_delimited(
    source: Source, encoding: str, separator: str | None, header_row: int | None
) -> Cells:
    """Every cell as text. Rows are numbered as a spreadsheet would show them."""
    top = _top(source, encoding, HEAD_ROWS + max(header_row or 0, 0))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    layout = _find_layout(top, separator, header_row)
    check_shape(0, len(layout.names))
    open_end = not source.ends_line()
    if layout.padded:
        with source.text(encoding) as file:
            source = Source(_unpadded(file.read(), layout.separator).encode())
        encoding = "utf-8-sig"
    cells = _read_body(source, encoding, layout)
    _check_quotes(cells, layout.separator)
    cells.columns = [_unguard(column) for column in cells.columns]
    cells.decimal = {",": ".", " ": ".", ";": ","}.get(layout.separator)
    cells.open_end = open_end
    return cells


def _top(source: Source, encoding: str, rows: int) -> str:
    """Whole lines from the start: enough for `rows` rows, unless the rows are very long."""
    lines: list[str] = []
    size = 0
    with source.text(encoding) as file:
        while (
            len(lines) < 10 * rows
            and size < MAX_ROW_BYTES
            and (line := file.readline(MAX_ROW_BYTES))
        ):
            if len(line) == MAX_ROW_BYTES:
                raise LimitError(_LONG_ROW)
            lines.append(line)
            size += len(line)
    return "".join(lines)


def _unpadded(text: str, separator: str) -> str:
    """Text without the spaces that line its columns up, or that stand before a quote."""
    pieces = text.split('"')
    outside_quotes = pieces[::2]
    if separator == " ":
        single = (re.sub("  +", " ", piece) for piece in outside_quotes)
        pieces[::2] = [re.sub(r" ?([\r\n]) ?", r"\1", piece) for piece in single]
        return '"'.join(pieces).strip(" ")
    for at, piece in enumerate(outside_quotes):
        if piece.rstrip(" ").endswith((separator, "\n")):
            pieces[2 * at] = piece.rstrip(" ")
    return '"'.join(pieces)


def _find_layout(top: str, given: str | None, header_row: int | None) -> _Layout:
    """The separator under which most rows are as wide as their header.

    The sniffers of DuckDB, CleverCSV and the csv module each misread some ordinary files: one
    column of decimal commas, aligned columns, or a table under a title.
    """

    def layout(separator: str, padded: bool = False) -> _Layout:
        padded = padded or (separator != " " and f'{separator} "' in re.sub("  +", " ", top))
        lines = io.StringIO(_unpadded(top, separator) if padded else top, newline="")
        try:
            rows = csv.reader(lines, delimiter=separator)
            head = list(islice(rows, HEAD_ROWS + max(header_row or 0, 0)))
        except csv.Error:
            raise LimitError(_LONG_ROW) from None
        return _Layout(separator, padded, head, find_header(head, header_row))

    def best(layouts: list[_Layout]) -> _Layout:
        return max(layouts, key=lambda found: found.fit)

    if given is not None:
        separator = _NAMED_SEPARATORS.get(given, given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise InputError(f"{argument('separator', given)} must be one character, tab or space")
        return best([layout(separator, separator == " "), layout(separator)])
    marked = [layout(separator) for separator in _SEPARATORS if separator in top]
    if marked and best(marked).fit[0]:
        return best(marked)
    for spaced in (layout(" ", padded=True), layout(" ")):
        if spaced.fit[0] == len(spaced.body) + 1 > 1:
            return spaced
    # One column. A comma in it is a decimal comma, so it must not split anything.
    return layout(";" if "," in top else ",")


def _read_body(source: Source, encoding: str, layout: _Layout) -> Cells:
    names = layout.names
    skipped: list[int] = []
    ragged: list[Any] = []

    def on_odd_row(row: Any) -> str:
        if _NO_DATA.fullmatch(row.text):
            skipped.append(row.number)
            return "skip"
        ragged.append(row)
        return "error"

    if layout.at + 1 == len(layout.head) and source.size < MAX_ROW_BYTES:
        return Cells(names, [pa.array([], pa.string())] * len(names), range(0))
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
                    skip_rows_after_names=layout.at + 1,
                    encoding="utf8" if encoding == "utf-8-sig" else encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
    except pa.ArrowInvalid as error:
        raise _explain(error, ragged, layout) from None
    first = layout.at + 2
    rows = range(first, first + table.num_rows + len(skipped))
    if skipped:
        kept = np.delete(np.arange(rows.start, rows.stop), np.array(skipped) - first)
        return Cells(names, table.columns, kept)
    return Cells(names, table.columns, rows)


def _explain(error: Exception, ragged: list[Any], layout: _Layout) -> InputError:
    if ragged:
        row = ragged[0]
        advice = (
            f"put quotes around any value that holds '{layout.separator}'"
            if row.actual_columns > row.expected_columns
            else "complete it, or delete it if it is a note"
        )
        return InputError(
            f"row {row.number} has {row.actual_columns} fields, but the header in row "
            f"{layout.at + 1} has {row.expected_columns}: {row.text[:80]!r}; {advice}. "
            f"If the table was misread, give {argument('separator')} or {argument('header_row')}"
        )
    if "UTF8" in str(error):
        way_out = argument("encoding", "cp1252")
        return InputError(f"the file is not all UTF-8; name its encoding, as with {way_out}")
    if "straddl" in str(error):
        return LimitError(_LONG_ROW)
    return InputError(f"the file cannot be read as CSV: {error}")


def _check_quotes(cells: Cells, separator: str) -> None:
    """Refuse a stray quote that has swallowed whole rows into one cell."""
    width = len(cells.names)
    for column in cells.columns:
        broken = pc.match_substring(column, "\n") if holds_any(column, b"\n") else None
        for at in [] if broken is None else pc.indices_nonzero(broken).to_pylist():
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
