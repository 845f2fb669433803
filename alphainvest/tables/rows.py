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
            codes, distinct = np.arange(len(column)), pd.Index(column, tupleize_cols=False)
        return cls(codes.astype(np.int64), check_each(check, list(distinct), column, codes))

    def tolist(self) -> list[Any]:
        """A value for each row; None where it is missing."""
        cells: list[Any] = np.array([*self.values, None], object)[self.codes].tolist()
        return cells


def row_numbers(rows: Rows) -> Any:
    """What users call the rows: their numbers in the file if the index holds those, else from 1."""
    return rows.index if rows.index.name == "row" else pd.RangeIndex(1, len(rows) + 1)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an index by which its rows keep their numbers when some are taken."""
    return frame.set_axis(row_numbers(frame).rename("row"))


def place(column: "pd.Series[Any]", at: int) -> str:
    """A cell's row and column, as the user sees them."""
    return f"row {row_numbers(column)[at]}: {'the value' if column.name is None else column.name}"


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
    check: Callable[[Any], Any], values: list[Any], rows: Rows, codes: Any = None
) -> list[Any]:
    """Checked values: one for each row, or with `codes`, the distinct ones that those point to."""
    checked: list[Any] = []
    try:
        checked.extend(map(check, values))
    except InputError as error:
        row = len(checked) if codes is None else np.argmax(codes == len(checked))
        raise type(error)(f"row {row_numbers(rows)[row]}: {error}") from None
    return checked


def answers(column: "pd.Series[Any]") -> NDArray[np.int64]:
    """Each cell as YES, NO, EMPTY or UNCLEAR.

    >>> answers(pd.Series(["Yes", False, None, "perhaps"])).tolist() == [YES, NO, EMPTY, UNCLEAR]
    True
    """
    found = Labels.of(column, lambda cell: ANSWERS.get(str(cell).strip().lower(), UNCLEAR))
    return np.array([*found.values, EMPTY], np.int64)[found.codes]
