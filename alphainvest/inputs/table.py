"""The one checked table of tests, which is the only bulk input of any call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.context.table import Context
from alphainvest.errors import InputError, about
from alphainvest.inputs import cells, guards
from alphainvest.inputs.arrange import Layout, Reading, arrange
from alphainvest.inputs.evidence import Bounds, EvidenceColumns
from alphainvest.inputs.exports import read_export
from alphainvest.inputs.guards import Trust
from alphainvest.inputs.names import (
    CONTEXT_PREFIX,
    FINISHED,
)
from alphainvest.inputs.order import Order, find_order
from alphainvest.inputs.values import check_name
from alphainvest.pandas_versions import COPIES_ON_WRITE
from alphainvest.rules.events import Bools, Floats, Ints
from alphainvest.tables import frames
from alphainvest.tables.rows import (
    EMPTY,
    NO,
    Labels,
    answers,
    check_each,
    fail_at,
    numbered,
)
from alphainvest.wording import argument, shown


@dataclass(frozen=True)
class Origin:
    """What was done to the input, for whoever reports on it.

    Attributes:
        platform: The platform of which it is an export.
        shuffle: The seed with which its rows were shuffled.
        untested: How many rows were left out for want of a p-value.
        trusted: The guards that were overruled, for it and for any history that goes with it.
    """

    platform: str | None = None
    shuffle: int | None = None
    untested: int = 0
    trusted: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TestTable:
    """Checked tests, in the order of the input's rows.

    Attributes:
        frame: The input, with the columns that play a role under their roles' names.
        given: The input as results show it.
        p_value: NaN for a test that has none; likewise `e_value`.
        status: None if every test has finished.
        evidence: None if the table has no effects.
        objection: A guard's refusal, if it was put off until a stream finds new tests.
    """

    __test__ = False  # Its name would make pytest take it for a test.

    frame: pd.DataFrame
    given: pd.DataFrame
    layout: Layout
    p_value: Floats
    e_value: Floats | None
    status: Ints | None
    evidence: EvidenceColumns | None
    origin: Origin = field(default_factory=Origin)
    objection: InputError | None = None

    def __len__(self) -> int:
        return len(self.p_value)

    @property
    def columns(self) -> dict[str, Any]:
        """The frame's column for each context key."""
        return self.layout.context

    @property
    def outcomes(self) -> tuple[str, Floats]:
        """The name and values of the p-values, or of the e-values if there are only those."""
        if self.e_value is not None and np.isnan(self.p_value).all():
            return "e_value", self.e_value
        return "p_value", self.p_value

    def heading(self, name: Any) -> Any:
        """The user's own name for one of the frame's columns."""
        return self.layout.headings.get(name, name)

    @cached_property
    def ids(self) -> list[str]:
        """The checked ids."""
        if "id" not in self.frame:
            way_out = argument("id", ["A", "B"], of="read_tests")
            raise InputError(
                "a stored stream needs an 'id' column, so that no test is ever counted twice; "
                f"add one, or name the column or columns that make it up, as with {way_out}"
            )
        return check_each(check_name, self.frame["id"].tolist(), self.frame)

    @cached_property
    def group_column(self) -> Any:
        """The frame's column that says which tests share data; None if there is none."""
        for name in ("group", "batch"):
            if name in self.frame and self.frame[name].notna().any():
                return name
        return self.layout.experiment

    @property
    def implied_groups(self) -> bool:
        """Whether the groups are the table's experiments, which the user did not call groups."""
        return self.layout.experiment is not None

    @cached_property
    def groups(self) -> Labels | None:
        """Each row's group; None if no row has one."""
        return None if self.group_column is None else cells.groups(self.frame[self.group_column])

    @cached_property
    def order(self) -> Order:
        """The events that the times and groups imply. `order_events` adds any lags."""
        return find_order(self, lags=False)

    @cached_property
    def streams(self) -> "list[Part]":
        """The streams that the column `by` tells apart, in order of first row."""
        by = self.layout.by
        codes, names = pd.factorize(self.frame[by])
        if (codes < 0).any():
            advice = "say which stream the test belongs to"
            fail_at(self.frame, codes < 0, lambda _: f"{self.heading(by)} is empty; {advice}")
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        whole, layout = numbered(self.frame), replace(self.layout, by=None)
        parts = []
        for name, rows in zip(names.tolist(), members, strict=False):
            title = f"{self.heading(by)} {shown(name)}"
            frame = whole.take(rows)
            with about(title):
                parts.append(Part(title, rows, _checked(frame, frame, layout, None, self.origin)))
        return parts

    def with_results(self, columns: dict[str, Any]) -> pd.DataFrame:
        """The input with result columns. One of its own with such a name gains `_input`."""
        own = {
            _spare(self.given, name) if name in columns else name: column
            for name, column in self.given.items()
        }
        for name in ("p_value", "e_value"):
            # The checked copy, so that the result shares no memory with the caller's array.
            if name in self.frame and (name not in own or own[name].dtype == float):
                own[name] = getattr(self, name)
        return pd.DataFrame(own | columns, self.given.index, copy=not COPIES_ON_WRITE)

    def marked(self, name: str) -> Bools:
        """The rows with anything but no, false, 0 or nothing in an optional column."""
        if name not in self.frame:
            return np.zeros(0, bool)
        return ~np.isin(answers(self.frame[name]), (NO, EMPTY))

    def numbers(self, name: str) -> Floats | None:
        """An optional column of numbers that are not negative; NaN where a cell is empty."""
        return cells.amounts(self.frame, name)

    @cached_property
    def context_columns(self) -> dict[str, Any]:
        """Each context key, in order, with its cells as an array of numbers or as Labels."""
        keys = sorted(self.columns)
        return {key: cells.context_column(self.frame[self.columns[key]], key) for key in keys}

    def context(self, keys: Sequence[str] | None = None) -> Context:
        """The context as the learner takes it, or only some of its keys."""
        context = Context.blank(len(self), sorted(self.columns if keys is None else keys))
        labels: list[list[str]] = []
        for j, key in enumerate(context.keys):
            column = self.context_columns[key]
            if not isinstance(column, Labels):
                context.numbers[:, j] = column
                labels.append([])
                continue
            texts = [value for value in column.values if isinstance(value, str)]
            code: dict[Any, int] = {text: i for i, text in enumerate(texts)}
            values = [*column.values, None]
            numbers = [np.nan if isinstance(value, str) else value for value in values]
            context.numbers[:, j] = np.array(numbers, float)[column.codes]
            context.codes[:, j] = np.array([code.get(value, -1) for value in values])[column.codes]
            labels.append(texts)
        return Context(context.keys, context.numbers, context.codes, tuple(labels))

    def records(self) -> list[dict[str, float | str]]:
        """Each row's context as `check_context` would give it."""
        records: list[dict[str, float | str]] = [{} for _ in range(len(self))]
        for key, column in self.context_columns.items():
            for record, cell in zip(records, column.tolist(), strict=True):
                if cell is not None and cell == cell:
                    record[key] = cell
        return records


class Part(NamedTuple):
    """One stream of a table that holds several."""

    title: str
    rows: Ints
    table: TestTable


def check_tests(
    tests: Any,
    context: Any = None,
    *,
    trust: Trust = (),
    by: Any = None,
    bounds: Bounds | None = None,
    reading: Reading | None = None,
    name: str | None = None,
    may_be_stored: bool = False,
) -> TestTable:
    """Find a table's columns, check their cells, and run the guards.

    Args:
        tests: A frame of tests, an array of p-values or a platform's export. A table that is
            already checked is returned as it is.
        context: The columns that a learner may use, or an array or frame with a row for each test.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        by: The column that tells several streams apart.
        bounds: The intervals of the tests' effects, at any level.
        reading: What the user says about the columns and rows.
        name: The experiment, for an export that names none.
        may_be_stored: Keep a guard's refusal as the table's `objection`, since a stream must
            answer the tests that it already holds, in whatever order they once came.

    >>> table = check_tests({"Test ID": ["a", "b"], "P-Value": [0.01, 0.5]})
    >>> table.ids, table.p_value.tolist()
    (['a', 'b'], [0.01, 0.5])
    """
    if isinstance(tests, TestTable):
        if tests.objection and not may_be_stored:
            raise tests.objection
        return tests
    trusted = guards.check_trust(trust)
    reading = reading or Reading()
    given, platform = as_frame(tests), None
    if not reading.named.keys() & {"p_value", "e_value"}:
        export = read_export(given, name, reading.day_first)
        if export is not None:
            given, platform = export.tests, export.platform
    if np.ndim(context) == 2:
        given, context = _join_context(given, pd.DataFrame(context))
    as_spelt = "context" in trusted or guards.was_decided(given)
    frame, layout = arrange(given, context, by, reading, as_spelt)
    if reading.is_text:
        given = frame

    origin = Origin(platform, trusted=frozenset(trusted))
    table = _checked(frame, given, layout, bounds, origin, reading.skip_missing)
    if reading.skip_missing and table.status is not None:
        table = _tested_rows(table, table.status)
    if reading.shuffle is not None:
        table = _take(table, _shuffled(table, reading.shuffle), shuffle=reading.shuffle)
    try:
        guards.run_guards(table, trusted, reading.text_columns)
    except InputError as objection:
        if not may_be_stored:
            raise
        return replace(table, objection=objection)
    return table


def as_frame(tests: Any) -> pd.DataFrame:
    """A frame from any table of tests, or from a sequence of p-values."""
    return tests.frame if isinstance(tests, TestTable) else frames.as_frame(tests, "p_value")


def _checked(
    frame: pd.DataFrame,
    given: pd.DataFrame,
    layout: Layout,
    bounds: Bounds | None,
    origin: Origin,
    skip_missing: bool = False,
) -> TestTable:
    if "id" in frame and layout.by is None:
        cells.check_ids(frame["id"])
    p_value, e_value = cells.p_values(frame), cells.amounts(frame, "e_value")
    missing = _without_result(p_value, e_value)
    status = cells.statuses(frame, missing) if missing.any() else None
    evidence = cells.evidence_columns(frame, bounds)
    table = TestTable(frame, given, layout, p_value, e_value, status, evidence, origin)
    if status is not None and not skip_missing:
        _refuse_missing(table, missing & (status == FINISHED))
    return table


def _without_result(p_value: Floats, e_value: Floats | None) -> Bools:
    return np.isnan(p_value) if e_value is None else np.isnan(p_value) & np.isnan(e_value)


def _refuse_missing(table: TestTable, missing: Bools) -> None:
    if not missing.any():
        return
    name = table.heading("p_value" if "p_value" in table.frame else "e_value")
    others = int(missing.sum()) - 1
    more = f", here and in {others:,} more" if others else ""
    units = " if it holds units or a note" if missing[0] and not others else ""
    skip = argument("skip_missing", True, of="read_tests")
    message = (
        f"{name} is missing{more}. Fill it in, delete the row{units}, or leave such rows "
        f"untested with {skip}. If the test gave no result, write running, abandoned or invalid "
        "in a column named status"
    )
    fail_at(table.frame, missing, lambda _: message)


def _tested_rows(table: TestTable, status: Ints) -> TestTable:
    untested = _without_result(table.p_value, table.e_value) & (status == FINISHED)
    if untested.all():
        raise InputError("no row has a p-value, so there is nothing to test")
    return _take(table, np.flatnonzero(~untested), untested=int(untested.sum()))


def _shuffled(table: TestTable, seed: int) -> Ints:
    """The rows in a random order that keeps each group's rows together."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"{argument('shuffle', seed)} is no seed; give a whole number, 0 or more")
    random = np.random.default_rng(seed)
    count = len(table)
    rows = random.permutation(count)
    if table.groups is None:
        return rows
    codes = np.where(table.groups.codes < 0, count + np.arange(count), table.groups.codes)
    return rows[np.argsort(random.permutation(2 * count)[codes[rows]], kind="stable")]


def _take(table: TestTable, rows: Ints, **done: Any) -> TestTable:
    frame = numbered(table.frame).take(rows)
    given = frame if table.given is table.frame else table.given.take(rows)
    return _checked(frame, given, table.layout, None, replace(table.origin, **done))


def _spare(frame: pd.DataFrame, name: Any) -> Any:
    return _spare(frame, f"{name}_input") if name in frame else name


def _join_context(frame: pd.DataFrame, context: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if len(context) != len(frame):
        raise InputError(f"context has {len(context):,} rows for {len(frame):,} tests")
    context = context.set_axis(frame.index).add_prefix(CONTEXT_PREFIX)
    return as_frame(pd.concat([frame, context], axis=1)), list(context.columns)
