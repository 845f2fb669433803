"""A frame's rows as users number them, and columns with few distinct values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from alphainvest.errors import InputError

Rows: TypeAlias = "pd.DataFrame | pd.Series[Any]"

YES, NO, EMPTY, UNCLEAR = 1, 0, -1, -2
ANSWERS = {
    **dict.fromkeys(("true", "yes", "t", "y", "1", "1.0"), YES),
    **dict.fromkeys(("false", "no", "f", "n", "0", "0.0"), NO),
    "": EMPTY,
}
"""How people write yes and no."""


@dataclass(frozen=True)
class Labels:
    """A column with few distinct values: an index into them for each row, or −1 if missing."""

    codes: NDArray[np.int64]
    values: list[Any]

    @classmethod
    def of(cls, column: "pd.Series[Any]", check: Callable[[Any], Any]) -> "Labels":
        """The column, with each distinct value as `check` returns it."""
        try:
            codes, distinct = pd.factorize(column)
        except (TypeError, UnicodeError):  # a list or the like in a cell, which `check` will name
            codes = np.arange(len(column))
            distinct = pd.Index(column, tupleize_cols=False)
        values = check_each(check, list(distinct), column, codes)
        return cls(codes.astype(np.int64), values)

    def tolist(self) -> list[Any]:
        """A value for each row; None where it is missing."""
        by_code = np.array([*self.values, None], object)  # The code −1 picks the last.
        cells: list[Any] = by_code[self.codes].tolist()
        return cells


def row_numbers(rows: Rows) -> Any:
    """What users call the rows: their numbers in the file if the index holds those, else from 1."""
    if rows.index.name == "row":
        return rows.index
    return pd.RangeIndex(1, len(rows) + 1)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an index by which its rows keep their numbers when some are taken."""
    return frame.set_axis(row_numbers(frame).rename("row"))


def place(column: "pd.Series[Any]", at: int) -> str:
    """A cell's row and column, as the user sees them.

    >>> place(pd.Series([0.1, 1.3], name="p_value"), 1)
    'row 2: p_value'
    """
    name = "the value" if column.name is None else column.name
    return f"row {row_numbers(column)[at]}: {name}"


def fail_at(rows: Rows, bad: NDArray[np.bool_], message: Callable[[int], str]) -> NoReturn:
    """Raise an error about the first bad row.

    Args:
        rows: The frame or column by whose numbers the user knows the rows.
        bad: Whether each row is at fault. At least one is.
        message: Says what is wrong, given the row's position from 0.
    """
    row = int(np.argmax(bad))
    raise InputError(f"row {row_numbers(rows)[row]}: {message(row)}")


def fail_if_any(rows: Rows, bad: NDArray[np.bool_], message: Callable[[int], str]) -> None:
    """Raise the error of `fail_at`, unless no row is bad."""
    if bad.any():
        fail_at(rows, bad, message)


def check_each(
    check: Callable[[Any], Any],
    values: list[Any],
    rows: Rows,
    codes: NDArray[np.intp] | None = None,
) -> list[Any]:
    """Run a check of single values on a column, and add the row's number to its error.

    Args:
        check: Returns a value as it is to be kept, or raises an `InputError`.
        values: One for each row; or, with `codes`, the distinct ones.
        rows: The frame or column by whose numbers the user knows the rows.
        codes: For each row, the place of its value in `values`.
    """
    checked: list[Any] = []
    try:
        checked.extend(map(check, values))
    except InputError as error:
        row = len(checked)  # The list keeps the values that passed before the one that failed.
        if codes is not None:
            row = int(np.argmax(codes == row))
        raise type(error)(f"row {row_numbers(rows)[row]}: {error}") from None
    return checked


def answers(column: "pd.Series[Any]") -> NDArray[np.int64]:
    """Each cell as YES, NO, EMPTY or UNCLEAR.

    >>> answers(pd.Series(["Yes", False, None, "perhaps"])).tolist() == [YES, NO, EMPTY, UNCLEAR]
    True
    """
    found = Labels.of(column, _answer)
    return np.array([*found.values, EMPTY], np.int64)[found.codes]


def _answer(cell: object) -> int:
    word = str(cell).strip().lower()
    return ANSWERS.get(word, UNCLEAR)
