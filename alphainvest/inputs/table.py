"""A user's frame of tests as checked columns."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd

from alphainvest.context.table import Context
from alphainvest.errors import InputError
from alphainvest.inputs import evidence
from alphainvest.inputs.evidence import Bounds, EvidenceColumns
from alphainvest.inputs.values import (
    LARGEST,
    WEIGHTS,
    check_amount,
    check_cell,
    check_key,
    check_key_count,
    check_name,
    check_p_value,
    shown,
)
from alphainvest.rules.events import Bools, Floats, Ints, Usage

Rows: TypeAlias = "pd.DataFrame | pd.Series[Any]"

_NO = ("", "no", "false", "0", "0.0")
_CHUNK = 100_000
FINISHED, RUNNING, ABANDONED, INVALID = range(4)
_STATUSES = {"running": RUNNING, "invalid": INVALID}
_STATUSES |= dict.fromkeys(("abandoned", "cancelled", "retracted"), ABANDONED)

MARKS = {"peeked": Usage.PEEKING, "lagged": Usage.LAGS}
"""Columns that mark the tests that weaken a guarantee in ways that the times do not show."""

CONTEXT_PREFIX = "context."
"""Marks the column of a context key that has the name of one of our own columns."""

OWN_COLUMNS = (
    *("id", "p_value", "e_value", "level", "rejected", "wealth", "status", "group", "batch"),
    *("started_at", "finished_at", "decision_time", "lag", "stake", "position", "event"),
    *("direction", "low", "high", "reason", "age", "other_context"),
    *evidence.COLUMNS,
    *WEIGHTS,
    *MARKS,
)


@dataclass(frozen=True)
class Labels:
    """A column with few distinct values: an index into them for each row, or −1 if missing."""

    codes: Ints
    values: list[Any]

    def tolist(self) -> list[Any]:
        """A value for each row; None where it is missing."""
        cells: list[Any] = np.array([*self.values, None], object)[self.codes].tolist()
        return cells


@dataclass(frozen=True)
class TestTable:
    """Tests in the order of the input's rows."""

    __test__ = False  # Its name would make pytest take it for a test.

    frame: pd.DataFrame
    p_value: Floats
    e_value: Floats | None
    status: Ints | None
    groups: Labels | None
    columns: dict[str, Any]
    evidence: EvidenceColumns | None = None

    def __len__(self) -> int:
        return len(self.p_value)

    @cached_property
    def ids(self) -> list[str]:
        """The checked ids."""
        if "id" not in self.frame:
            raise InputError(f"a stored stream needs an 'id' column; {_has(self.frame)}")
        cells = self.frame["id"].tolist()
        ids = _each(check_name, cells, self.frame)
        if ids != cells:  # 7 and "7" are one id
            _check_ids(pd.Series(ids, self.frame.index))
        return ids

    def with_results(self, columns: dict[str, Any]) -> pd.DataFrame:
        """The input with result columns. One of its own with such a name gains `_input`."""
        own = {
            _spare(self.frame, name) if name in columns else name: column
            for name, column in self.frame.items()
        }
        if "p_value" in own and own["p_value"].dtype == float:
            # The checked copy, so that the result shares no memory with the caller's array.
            columns = {"p_value": self.p_value} | columns
        return pd.DataFrame(own | columns, self.frame.index, copy=False)

    def marked(self, name: str) -> Bools:
        """The rows with anything but no, false, 0 or nothing in an optional column."""
        if name not in self.frame:
            return np.zeros(0, bool)
        marks = _labels(self.frame[name], lambda cell: str(cell).strip().lower() not in _NO)
        return np.array([*marks.values, False], bool)[marks.codes]

    def numbers(self, name: str) -> Floats | None:
        """An optional column of numbers that are not negative; NaN where a cell is empty."""
        if name not in self.frame:
            return None
        return _amounts(self.frame, name)

    def context(self) -> Context:
        """The context as the learner takes it."""
        context = Context.blank(len(self), sorted(self.columns))
        labels: list[list[str]] = []
        for j, key in enumerate(context.keys):
            column = _context_column(self.frame[self.columns[key]], key)
            if isinstance(column, Labels):
                texts = [value for value in column.values if isinstance(value, str)]
                code: dict[Any, int] = {text: i for i, text in enumerate(texts)}
                cells = [*column.values, None]
                numbers = [np.nan if isinstance(cell, str) else cell for cell in cells]
                context.numbers[:, j] = np.array(numbers, float)[column.codes]
                context.codes[:, j] = np.array([code.get(cell, -1) for cell in cells])[column.codes]
                labels.append(list(texts))
            else:
                context.numbers[:, j] = column
                labels.append([])
        return Context(context.keys, context.numbers, context.codes, tuple(labels))

    def records(self) -> list[dict[str, float | str]]:
        """Each row's context as `check_context` would give it."""
        records: list[dict[str, float | str]] = [{} for _ in range(len(self))]
        for key in sorted(self.columns):
            column = _context_column(self.frame[self.columns[key]], key)
            for record, cell in zip(records, column.tolist(), strict=True):
                if cell is not None and cell == cell:
                    record[key] = cell
        return records


def check_tests(tests: Any, context: Any = None, *, bounds: Bounds | None = None) -> TestTable:
    """Check a frame of tests, or an array of p-values.

    `context` names columns, or is itself an array or frame with a row for each test.
    """
    if isinstance(tests, TestTable):
        return tests
    frame = as_frame(tests)
    if np.ndim(context) == 2:
        frame, context = _join_context(frame, pd.DataFrame(context))
    if "p_value" not in frame and "e_value" not in frame:
        raise InputError(f"there is no 'p_value' column; {_has(frame)}")
    if "id" in frame:
        _check_ids(frame["id"])
    p_value = _p_values(frame)
    e_value = _amounts(frame, "e_value") if "e_value" in frame else None
    missing = np.isnan(p_value) & (True if e_value is None else np.isnan(e_value))
    group = next((name for name in ("group", "batch") if name in frame), None)
    return TestTable(
        frame,
        p_value,
        e_value,
        _statuses(frame, missing) if missing.any() else None,
        None if group is None else _groups(frame[group], group),
        _context_columns(frame, context),
        _evidence(frame, bounds),
    )


def _evidence(frame: pd.DataFrame, bounds: Bounds | None) -> EvidenceColumns | None:
    """None if the table has no effects. A column of words that is named effect is no evidence."""
    present = [name for name in evidence.NUMBERS if name in frame]
    present = [name for name in present if frame[name].infer_objects().dtype.kind in "fiu"]
    if "effect" not in present and "relative_effect" not in present:
        return None
    numbers = {name: np.full(len(frame), np.nan) for name in evidence.NUMBERS}
    for name in present:
        column = frame[name].to_numpy(float, na_value=np.nan)
        numbers[name] = np.where(np.isinf(column), np.nan, column)
    numbers["null_value"] = np.nan_to_num(numbers["null_value"])
    better = np.ones(len(frame), np.int64)
    if "higher_is_better" in frame:
        signs = _labels(frame["higher_is_better"], lambda c: -1 if str(c).lower() in _NO else 1)
        better = np.array([*signs.values, 0])[signs.codes]
    method = np.full(len(frame), None, object)
    if "method" in frame:
        method = np.array(_labels(frame["method"], str).tolist(), object)
    return EvidenceColumns(**numbers, better=better, method=method, bounds=bounds)


def as_frame(tests: Any) -> pd.DataFrame:
    """A frame from a frame, a list of records, a dict of columns or a sequence of p-values."""
    if hasattr(tests, "to_pandas"):
        tests = tests.to_pandas()
    if not isinstance(tests, pd.DataFrame):
        if isinstance(tests, str | bytes) or not isinstance(tests, Iterable):
            raise InputError(
                f"the tests are {shown(tests)}; give a DataFrame or an array of p-values "
                "(alphainvest.tables.read_tests reads a file)"
            )
        records = isinstance(tests, Sequence) and len(tests) > 0 and isinstance(tests[0], dict)
        try:
            columns = tests if records or isinstance(tests, dict) else {"p_value": tests}
            tests = pd.DataFrame(columns, copy=False)
        except (ValueError, TypeError) as error:
            raise InputError(f"the tests do not form a table or one column: {error}") from None
    if not tests.columns.is_unique:
        twice = tests.columns[tests.columns.duplicated()][0]
        raise InputError(f"there are two columns named {twice!r}; rename or drop one")
    frame: pd.DataFrame = tests
    return frame


def row_numbers(rows: Rows) -> Any:
    """What users call the rows: their numbers in the file if the index holds those, else from 1."""
    return rows.index if rows.index.name == "row" else pd.RangeIndex(1, len(rows) + 1)


def fail_at(rows: Rows, bad: Bools, message: Callable[[int], str]) -> NoReturn:
    """Raise an error about the first bad row."""
    row = int(np.argmax(bad))
    raise InputError(f"row {row_numbers(rows)[row]}: {message(row)}")


def _spare(frame: pd.DataFrame, name: Any) -> Any:
    return _spare(frame, f"{name}_input") if name in frame else name


def _has(frame: pd.DataFrame) -> str:
    return f"the columns are {', '.join(map(str, frame.columns[:40]))}"


def _each(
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


def _check_ids(ids: "pd.Series[Any]") -> None:
    empty = np.asarray(ids.array.isna())
    if ids.dtype.kind in "OU" and not empty.any():
        empty = np.asarray(ids.array == "", bool)
    if empty.any():
        fail_at(ids, empty, lambda _: "id is empty; give it some text")
    if _may_repeat(ids) and not ids.is_unique:
        fail_at(
            ids,
            ids.duplicated().to_numpy(),
            lambda row: (
                f"id {shown(ids.iloc[row])} is also on row "
                f"{row_numbers(ids)[np.argmax(ids == ids.iloc[row])]}; each test needs its own id"
            ),
        )


def _may_repeat(ids: "pd.Series[Any]") -> bool:
    """Sorted hashes rule out repeats in a fraction of the memory of a table of the ids."""
    hashes = np.empty(len(ids), np.int64)
    for first in range(0, len(ids), _CHUNK):
        part = ids.array[first : first + _CHUNK].tolist()
        try:
            hashes[first : first + _CHUNK] = np.fromiter(map(hash, part), np.int64, len(part))
        except TypeError:
            _each(check_name, ids.tolist(), ids)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _floats(frame: pd.DataFrame, name: str, check: Callable[[Any], float]) -> Floats:
    column = frame[name]
    if column.dtype.kind in "fiu":
        numbers: Floats = column.to_numpy(float, na_value=np.nan) + 0.0
        return numbers
    cells = column.astype(object).where(column.notna(), None).tolist()
    return np.array(_each(lambda v: np.nan if v is None else check(v), cells, frame), float)


def _p_values(frame: pd.DataFrame) -> Floats:
    if "p_value" not in frame:
        return np.full(len(frame), np.nan)
    p = _floats(frame, "p_value", check_p_value)
    if (bad := (p < 0) | (p > 1)).any():
        fail_at(frame, bad, lambda row: f"p_value is {p[row]}; it must be a number between 0 and 1")
    return p


def _amounts(frame: pd.DataFrame, name: str) -> Floats:
    values = _floats(frame, name, lambda value: check_amount(value, name))
    if (values < 0).any():
        fail_at(
            frame,
            values < 0,
            lambda row: f"{name} is {values[row]}; it must be a number, 0 or more",
        )
    return np.minimum(values, LARGEST)


def _statuses(frame: pd.DataFrame, missing: Bools) -> Ints:
    status = np.zeros(len(frame), np.int64)
    if "status" in frame:
        words = frame["status"][missing].tolist()
        status[missing] = [_STATUSES.get(str(word).strip().lower(), FINISHED) for word in words]
    if (bad := missing & (status == FINISHED)).any():
        name = "p_value" if "p_value" in frame else "e_value"
        fail_at(
            frame,
            bad,
            lambda _: (
                f"{name} is missing (NaN); give it a value, or give the row "
                "the status running, abandoned or invalid"
            ),
        )
    return status


def _labels(column: "pd.Series[Any]", check: Callable[[Any], Any]) -> Labels:
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, UnicodeError):  # a list or the like in a cell, which `check` will name
        codes, distinct = np.arange(len(column)), pd.Index(column, tupleize_cols=False)
    values = _each(check, list(distinct), column, codes)
    return Labels(codes.astype(np.int64), values)


def _groups(column: "pd.Series[Any]", name: str) -> Labels:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        codes, numbers = pd.factorize(column.to_numpy())
        return Labels(codes.astype(np.int64), list(map(str, numbers.tolist())))
    found = _labels(column, lambda value: None if value == "" else check_name(value, name))
    # 7 and "7" are one group.
    codes, distinct = pd.factorize(np.array([*found.values, None], object))
    return Labels(codes[found.codes].astype(np.int64), list(distinct))


def _context_column(column: "pd.Series[Any]", key: str) -> Any:
    plain = isinstance(column.dtype, np.dtype)
    if column.dtype.kind == "f":
        numbers = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isinf(numbers), np.nan, numbers)
    if plain and column.dtype.kind in "biu" and not (column.astype(float).abs() > 2**53).any():
        return column.to_numpy()
    return _labels(column, lambda value: check_cell(value, key))


def _context_columns(frame: pd.DataFrame, context: Any) -> dict[str, Any]:
    names = [context] if isinstance(context, str) else [] if context is None else context
    if not isinstance(names, Iterable) or isinstance(names, dict):
        raise InputError(f"context is {shown(context)}; it must be a list of column names")
    columns = {}
    for name in names:
        if not isinstance(name, str | int | np.integer) or name not in frame:
            close = difflib.get_close_matches(str(name), list(map(str, frame.columns)), n=1)
            hint = f"did you mean '{close[0]}'? " if close else ""
            raise InputError(f"there is no column {shown(name)}; {hint}{_has(frame)}")
        columns[check_key(str(name).removeprefix(CONTEXT_PREFIX))] = name
    check_key_count(len(columns))
    return columns


def _join_context(frame: pd.DataFrame, context: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if len(context) != len(frame):
        raise InputError(f"context has {len(context):,} rows for {len(frame):,} tests")
    context = context.set_axis(frame.index).add_prefix(CONTEXT_PREFIX)
    return as_frame(pd.concat([frame, context], axis=1)), list(context.columns)
