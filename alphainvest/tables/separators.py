"""Which character splits a text file into columns, found from its first lines.

The sniffers of DuckDB, CleverCSV and the csv module each misread some ordinary files: one column
of decimal commas, aligned columns, or a table under a title. So each likely separator is tried,
and the one is taken under which most rows are as wide as their header.
"""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from alphainvest.errors import InputError, LimitError
from alphainvest.tables.layout import HEAD_ROWS, filled, find_header
from alphainvest.tables.limits import MAX_ROW_BYTES
from alphainvest.tables.source import Source
from alphainvest.wording import argument

LONG_ROW = f"a row is over the limit of {MAX_ROW_BYTES >> 20} MiB, or a quote is never closed"

_SEPARATORS = ("\t", ";", "|", ",")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class _Fit(NamedTuple):
    """How well a separator splits a file; greater is better.

    Attributes:
        rows: How many rows have the header's width, itself included. 0 for a single column.
        width: That width, which settles ties.
    """

    rows: int
    width: int


@dataclass(frozen=True)
class Split:
    """The top of a file as one separator splits it.

    Attributes:
        padded: Whether the text must go through `unpadded` first.
        head: The first rows, with any titles.
        header_row: The number, from 1, of the one that names the columns.
    """

    separator: str
    padded: bool
    head: list[list[str]]
    header_row: int

    @cached_property
    def body(self) -> list[list[str]]:
        """The rows of the head that are below the header and not blank."""
        below = self.head[self.header_row :]
        return [row for row in below if any(map(str.strip, row))]

    @cached_property
    def names(self) -> list[str]:
        """A name for each field of a data row, which may have more or fewer than the header."""
        names = self.head[self.header_row - 1]
        widths = {len(row) for row in self.body}
        if len(widths) != 1:
            return names
        (width,) = widths
        shared = min(width, len(names))
        surplus = [row[shared:] for row in (names, *self.body)]
        if not any(map(filled, surplus)):  # as when lines end with a separator
            return (names + [""] * width)[:width]
        # R's write.table gives its row names no heading. Under a comma, unquoted decimal
        # commas look just the same, so those rows are reported instead.
        if width == len(names) + 1 > 2 and self.separator != ",":
            return ["", *names]
        return names

    @property
    def fit(self) -> _Fit:
        if not any(map(str.strip, self.names[1:])):
            return _Fit(rows=0, width=0)
        width = len(self.names)
        as_wide = sum(len(row) == width for row in self.body)
        return _Fit(rows=1 + as_wide, width=width)

    @property
    def fits_every_row(self) -> bool:
        """Whether there is data, and all of it has the header's width."""
        return bool(self.body) and self.fit.rows == 1 + len(self.body)


def find_split(source: Source, encoding: str, given: str | None, header_row: int | None) -> Split:
    """The separator under which most rows are as wide as their header, with that header.

    Args:
        source: The file.
        encoding: Its codec.
        given: The separator, or "tab" or "space", if the user says it.
        header_row: The header's number, if the user says it.

    >>> split = find_split(Source(b"id;p\\na;0,1\\n"), "utf-8", None, None)
    >>> split.separator, split.names
    (';', ['id', 'p'])
    """
    top = _top(source, encoding, _rows_needed(header_row))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    split_at = partial(_split, top, header_row)
    if given is not None:
        separator = _check_separator(given)
        return _best([split_at(separator, padded=separator == " "), split_at(separator)])

    if present := [separator for separator in _SEPARATORS if separator in top]:
        best = _best(map(split_at, present))
        if best.fit.rows:
            return best
    # Spaces also occur within cells, so they count only if they split every row alike.
    for spaced in (split_at(" ", padded=True), split_at(" ")):
        if spaced.fits_every_row:
            return spaced
    # One column. A comma in it is a decimal comma, so it must not split anything.
    return split_at(";" if "," in top else ",")


def unpadded(text: str, separator: str) -> str:
    """Text without the spaces that line its columns up, or that stand before a quote."""
    pieces = text.split('"')
    outside_quotes = pieces[::2]
    if separator == " ":
        single = (re.sub("  +", " ", piece) for piece in outside_quotes)
        pieces[::2] = [re.sub(r" ?([\r\n]) ?", r"\1", piece) for piece in single]
        return '"'.join(pieces).strip(" ")
    for at, piece in enumerate(outside_quotes):
        trimmed = piece.rstrip(" ")
        if trimmed.endswith((separator, "\n")):
            pieces[2 * at] = trimmed
    return '"'.join(pieces)


def _check_separator(given: str) -> str:
    separator = _NAMED_SEPARATORS.get(given, given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InputError(f"{argument('separator', given)} must be one character, tab or space")
    return separator


def _rows_needed(header_row: int | None) -> int:
    """How many rows to look at, so that some lie below the header."""
    return HEAD_ROWS + max(header_row or 0, 0)


def _top(source: Source, encoding: str, rows: int) -> str:
    """Whole lines from the start: enough for `rows` rows, unless the rows are very long."""
    most_lines = 10 * rows  # A quoted cell may hold line breaks.
    lines: list[str] = []
    size = 0
    with source.text(encoding) as file:
        while len(lines) < most_lines and size < MAX_ROW_BYTES:
            line = file.readline(MAX_ROW_BYTES)
            if not line:
                break
            if len(line) == MAX_ROW_BYTES:
                raise LimitError(LONG_ROW)
            lines.append(line)
            size += len(line)
    return "".join(lines)


def _split(top: str, header_row: int | None, separator: str, padded: bool = False) -> Split:
    """The top of a file split at one separator. A space before a quote shows that it is padded."""
    if not padded and separator != " ":
        padded = f'{separator} "' in re.sub("  +", " ", top)
    if padded:
        top = unpadded(top, separator)
    try:
        rows = csv.reader(io.StringIO(top, newline=""), delimiter=separator)
        head = list(islice(rows, _rows_needed(header_row)))
    except csv.Error:
        raise LimitError(LONG_ROW) from None
    return Split(separator, padded, head, header_row=find_header(head, header_row) + 1)


def _best(splits: Iterable[Split]) -> Split:
    """The first of those that fit best."""
    return max(splits, key=lambda split: split.fit)
