"""Whole columns of an arranged frame, checked as `values` checks single cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from alphainvest.inputs import evidence
from alphainvest.inputs.evidence import Bounds, EvidenceColumns
from alphainvest.inputs.names import FINISHED, STATUSES
from alphainvest.inputs.values import (
    LARGEST,
    MAX_NAME_CHARACTERS,
    check_amount,
    check_cell,
    check_name,
    check_p_value,
)
from alphainvest.rules.events import Bools, Floats, Ints
from alphainvest.tables.cells import holds_any, longest_bytes
from alphainvest.tables.rows import (
    NO,
    UNCLEAR,
    YES,
    Labels,
    answers,
    check_each,
    fail_if_any,
    row_numbers,
)
from alphainvest.tables.values import series_text
from alphainvest.wording import argument, shown

ContextColumn = NDArray[Any] | Labels
"""An array of numbers, with NaN where one is missing; or Labels, which may be numbers too."""

_CHUNK = 100_000
_FEW_GROUPS = 1000
"""Where a table of groups starts. By default pandas clears room for one on every row."""


def p_values(frame: pd.DataFrame) -> Floats:
    """The p-values, in an array of their own; NaN where a test has none."""
    if "p_value" not in frame:
        return np.full(len(frame), np.nan)
    p = _floats(frame["p_value"], check_p_value)
    fail_if_any(
        frame,
        bad=(p < 0) | (p > 1),
        message=lambda row: f"p_value is {p[row]}; it must be a number between 0 and 1",
    )
    return p


def amounts(frame: pd.DataFrame, name: str) -> Floats | None:
    """An optional column of numbers that are not negative; NaN where a cell is empty."""
    if name not in frame:
        return None
    found = _floats(frame[name], lambda value: check_amount(value, name))
    fail_if_any(
        frame,
        bad=found < 0,
        message=lambda row: f"{name} is {found[row]}; it must be a number, 0 or more",
    )
    return np.minimum(found, LARGEST)


def _floats(column: "pd.Series[Any]", check: Callable[[object], float]) -> Floats:
    """A copy of a column as floats. Only one that is not numeric goes through `check`."""
    if column.dtype.kind in "fiu":
        # Adding 0 makes the copy, and turns −0 into 0.
        numbers: Floats = column.to_numpy(float, na_value=np.nan) + 0.0
        return numbers
    cells = column.astype(object).where(column.notna(), None).tolist()
    checked = check_each(lambda cell: np.nan if cell is None else check(cell), cells, column)
    return np.array(checked, float)


def statuses(frame: pd.DataFrame, missing: Bools) -> Ints:
    """Each row's status, which is read only where its result is missing.

    Platforms have a column of that name too, so a word that is not ours counts as finished.
    """
    status = np.full(len(frame), FINISHED, np.int64)
    if "status" in frame:
        cells = frame["status"][missing].tolist()
        words = (str(cell).strip().lower() for cell in cells)
        status[missing] = [STATUSES.get(word, FINISHED) for word in words]
    return status


def check_ids(column: "pd.Series[Any]") -> None:
    """Refuse an id that cannot be stored, or that is another's in its one spelling."""
    ids = column
    if column.dtype.kind in "OU":
        text = series_text(column)
        ids = text.to_pandas().set_axis(column.index)
        if longest_bytes(text) > MAX_NAME_CHARACTERS or holds_any(text, b"\0"):
            check_each(check_name, ids.fillna("").tolist(), ids)
    fail_if_any(ids, ids.isna().to_numpy(), lambda _: "id is empty; give it some text")
    if _may_repeat(ids):
        _refuse_repeats(ids)


def _refuse_repeats(ids: "pd.Series[Any]") -> None:
    """Name the first id that comes twice, with both of its rows."""

    def problem(row: int) -> str:
        name = ids.iloc[row]
        first = row_numbers(ids)[np.argmax(ids == name)]
        way_out = argument("id", ["A", "B"], of="read_tests")
        return (
            f"id {shown(name)} is also on row {first}; each test needs its own id. "
            f"If several columns make it up, join them with {way_out}"
        )

    fail_if_any(ids, ids.duplicated().to_numpy(), problem)


def _may_repeat(ids: "pd.Series[Any]") -> bool:
    """Sorted hashes rule out repeats in a fraction of the memory of a table of the ids."""
    hashes = _hashes(ids)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _hashes(ids: "pd.Series[Any]") -> Ints:
    """A hash of each id, made in chunks so that few Python strings exist at once."""
    if ids.dtype.kind == "i":
        return ids.to_numpy(np.int64, copy=True)
    hashes = np.empty(len(ids), np.int64)
    for first in range(0, len(ids), _CHUNK):
        chunk = slice(first, first + _CHUNK)
        part = ids.array[chunk].tolist()
        hashes[chunk] = np.fromiter(map(hash, part), np.int64, len(part))
    return hashes


def groups(column: "pd.Series[Any]") -> Labels:
    """Each row's group in its one spelling, so that 7 and "7" are one group."""
    if _is_numpy(column, kinds="iu"):
        codes, numbers = pd.factorize(column.to_numpy(), size_hint=_FEW_GROUPS)
        names = [f"{number}" for number in numbers.tolist()]
        return Labels(codes.astype(np.int64, copy=False), names)
    what = str(column.name)
    found = Labels.of(column, lambda cell: None if cell == "" else check_name(cell, what))
    spellings = np.array([*found.values, None], object)
    codes, distinct = pd.factorize(spellings)
    return Labels(codes[found.codes].astype(np.int64), list(distinct))


def context_column(column: "pd.Series[Any]", key: str) -> ContextColumn:
    """The cells of one context key, each with the value that `check_cell` would give it."""
    if column.dtype.kind == "f":
        return _finite(column)
    if _is_numpy(column, kinds="biu"):
        is_inexact = (np.abs(column.to_numpy(float)) > 2**53).any()
        if not is_inexact:
            return column.to_numpy()
    return Labels.of(column, lambda cell: check_cell(cell, key))


def _is_numpy(column: "pd.Series[Any]", kinds: str) -> bool:
    """Whether a column has one of these kinds of plain dtype. pandas' own may hold NA."""
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in kinds


def evidence_columns(frame: pd.DataFrame, bounds: Bounds | None) -> EvidenceColumns | None:
    """What a table says of its tests' effects; None if it has none.

    A column of words that is named effect is no evidence.
    """
    numbers = {}
    for name in evidence.NUMBERS:
        if name in frame:
            cells = frame[name].infer_objects()
            if cells.dtype.kind in "fiu":
                numbers[name] = _finite(cells).copy()
    if "effect" not in numbers and "relative_effect" not in numbers:
        return None
    for name in evidence.NUMBERS:
        numbers.setdefault(name, np.full(len(frame), np.nan))
    numbers["null_value"] = np.nan_to_num(numbers["null_value"])
    return EvidenceColumns(
        **numbers,
        better=_better_sides(frame),
        method=_methods(frame),
        bounds=bounds,
    )


def _better_sides(frame: pd.DataFrame) -> Ints:
    """1 where a higher effect is a gain, as it is unless the table says; −1 or 0 otherwise."""
    if "higher_is_better" not in frame:
        return np.ones(len(frame), np.int64)
    column = frame["higher_is_better"]

    def problem(row: int) -> str:
        return (
            f"{column.name} is {shown(column.iloc[row])}; "
            "it must be true or false, or empty if neither way is better"
        )

    said = answers(column)
    fail_if_any(frame, said == UNCLEAR, problem)
    return np.select([said == YES, said == NO], [1, -1], 0)


def _methods(frame: pd.DataFrame) -> evidence.Texts:
    if "method" not in frame:
        return np.full(len(frame), None, object)
    methods = Labels.of(frame["method"], str)
    return np.array(methods.tolist(), object)


def _finite(column: "pd.Series[Any]") -> Floats:
    """A column as floats, in which an infinite value counts as missing. It may be no copy."""
    numbers = column.to_numpy(float, na_value=np.nan)
    is_infinite = np.isinf(numbers)
    return np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers
