"""Where the table sits among the titles, notes and blank rows that people put around it."""

import re
from collections.abc import Sequence
from itertools import islice, zip_longest

from alphainvest.errors import InputError
from alphainvest.tables.cells import Cells, label, to_column
from alphainvest.tables.limits import check_shape
from alphainvest.tables.values import MISSING_WORDS
from alphainvest.wording import argument

HEAD_ROWS = 100
"""The header is looked for among this many rows."""

_HEAD_COLUMNS = 200
_NUMBER = re.compile(r"[-+<]?[.,]?\d[\d.,]*(e[-+]?\d+)?\s?%?", re.IGNORECASE)
_NOTE = re.compile(r"(#|//).*:.*|.*:|sep=.?|```.*")


def filled(row: Sequence[object]) -> list[str]:
    """The text of the cells that hold something."""
    return [text for cell in row if (text := (label(cell) or "").strip())]


def is_number(text: str) -> bool:
    """Whether a cell looks like data and not a heading. It is looser than what `values` reads."""
    return _NUMBER.fullmatch(text) is not None


def find_header(head: Sequence[Sequence[object]], given: int | None = None) -> int:
    """The position of the header: the fullest row of words above the first row of data.

    Args:
        head: The first rows of a file.
        given: The header's number from 1, if the user says it.

    >>> find_header([["Tests of 2024"], [], ["id", "p"], ["a", "0.2"]])
    2
    """
    if given is not None:
        at = given - 1
        if at not in range(len(head)) or not filled(head[at]):
            raise InputError(f"{argument('header_row', given)} names a row that is empty")
        return at
    rows = [filled(row[:_HEAD_COLUMNS]) for row in head]
    widest = max(map(len, rows), default=0)

    words: list[int] = []  # The places of the wide rows above the first that holds a number.
    for at, row in enumerate(rows):
        if 2 * len(row) < widest or _is_note(row):
            continue
        if any(map(is_number, row)):
            return _above_data(rows, words) if words else at
        words.append(at)
    if not words:
        raise InputError("the file holds no table")

    # With no numbers to show where the data begins, the first row that is full enough is taken.
    over_half_full = [at for at in words if 2 * len(rows[at]) > widest]
    first = min(over_half_full + _fullest(rows, words))
    above_names = (at for at in range(first) if _is_above_row_names(head[at], head[at + 1], widest))
    return next(above_names, first)


def _is_above_row_names(row: Sequence[object], below: Sequence[object], width: int) -> bool:
    """Whether a row is a header as pandas and R write it, with nothing above the rows' names."""
    blanks = len(row) - len(filled(row))
    is_wide = len(row) >= width and 0 < blanks < len(row)
    return is_wide and not filled(row[:blanks]) and len(filled(below[:blanks])) == blanks


def _above_data(rows: list[list[str]], words: list[int]) -> int:
    """The header among the rows of words that stand above a row of data."""
    fullest = _fullest(rows, words)
    # A title as wide as the table, as above a single column, has a blank row below it.
    for at in fullest:
        if rows[at + 1]:
            return at
    return fullest[-1]


def _fullest(rows: list[list[str]], places: list[int]) -> list[int]:
    """Those of the places whose rows have the most different cells that could be headings."""
    counts = {at: len(set(filter(_may_be_heading, rows[at]))) for at in places}
    most = max(counts.values())
    return [at for at in places if counts[at] == most]


def _may_be_heading(cell: str) -> bool:
    return cell.lower() not in MISSING_WORDS


def _is_note(row: list[str]) -> bool:
    """Whether a row is blank, a comment, a line such as "Exported:", Excel's "sep=" or a fence."""
    if not row:
        return True
    return len(row) <= 2 and _NOTE.fullmatch(row[0]) is not None


def from_grid(grid: Sequence[Sequence[object]], header_row: int | None, first: int = 1) -> Cells:
    """The table in rows of Python values, such as a sheet's.

    Args:
        grid: The rows, with any titles above the table. They may differ in length.
        header_row: The header's number as the user sees it, if they say it.
        first: The number that the user sees beside the top row of `grid`.
    """
    given = None if header_row is None else header_row - first + 1
    at = find_header(grid[: max(HEAD_ROWS, given or 0)], given)
    check_shape(len(grid), max(map(len, grid)))
    columns = list(zip_longest(*islice(grid, at, None)))
    return Cells(
        names=[label(column[0]) or "" for column in columns],
        columns=[to_column(column[1:]) for column in columns],
        rows=range(first + at + 1, first + len(grid)),
    )
