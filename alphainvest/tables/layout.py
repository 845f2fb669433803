"""Where the table sits among the titles, notes and blank rows that people put around it."""

import re
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

from alphainvest.errors import InputError
from alphainvest.tables.cells import Cells, label, to_column
from alphainvest.tables.limits import check_shape
from alphainvest.wording import argument

HEAD_ROWS = 100
"""The header is looked for among this many rows."""

_HEAD_COLUMNS = 200
_NUMBER = re.compile(r"[-+<]?[.,]?\d[\d.,]*(e[-+]?\d+)?\s?%?", re.IGNORECASE)
_NOTE = re.compile(r"(#|//).*:.*|.*:|sep=.?|```.*")


def filled(row: Sequence[Any]) -> list[str]:
    """The text of the cells that hold something."""
    return [text for cell in row if (text := (label(cell) or "").strip())]


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def find_header(head: Sequence[Sequence[Any]], given: int | None = None) -> int:
    """The position of the header: the fullest row of words above the first row of data.

    >>> find_header([["Tests of 2024"], [], ["id", "p"], ["a", "0.2"]])
    2
    """
    if given is not None:
        if not 1 <= given <= len(head) or not filled(head[given - 1]):
            raise InputError(f"{argument('header_row', given)} names a row that is empty")
        return given - 1
    rows = [filled(row[:_HEAD_COLUMNS]) for row in head]
    widest = max(map(len, rows), default=0)
    wide = [at for at, row in enumerate(rows) if 2 * len(row) >= widest and not _is_note(row)]
    if not wide:
        raise InputError("the file holds no table")
    data = next((at for at in wide if any(map(is_number, rows[at]))), None)
    words = [at for at in wide if data is None or at < data]
    if not words:
        return wide[0]
    most = max(len(set(rows[at])) for at in words)
    if data is None:
        return next(at for at in words if 2 * len(rows[at]) > widest or len(set(rows[at])) == most)
    best = [at for at in words if len(set(rows[at])) == most]
    # A title as wide as the table, as above a single column, has a blank row below it.
    return next((at for at in best if rows[at + 1]), best[-1])


def _is_note(row: list[str]) -> bool:
    return not row or (len(row) <= 2 and _NOTE.fullmatch(row[0]) is not None)


def from_grid(grid: Sequence[Sequence[Any]], header_row: int | None, first: int = 1) -> Cells:
    """The table in rows of Python values, of which the top one is row `first` to the user."""
    given = None if header_row is None else header_row - first + 1
    at = find_header(grid[: max(HEAD_ROWS, given or 0)], given)
    check_shape(len(grid), max(map(len, grid)))
    columns = list(zip_longest(*islice(grid, at, None)))
    return Cells(
        names=[label(column[0]) or "" for column in columns],
        columns=[to_column(column[1:]) for column in columns],
        rows=range(first + at + 1, first + len(grid)),
    )
