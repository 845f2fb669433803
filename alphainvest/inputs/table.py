"""The one checked table of tests, which is the only bulk input of any call.

Start at `check_tests`. It recognises a platform's export (`exports`), names the columns for their
roles (`arrange`), checks the cells (`cells`) and runs the `guards`. The `TestTable` that it returns
works out its ids, groups, order and context only when they are first asked for.
"""

from collections.abc import Hashable, Sequence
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
from alphainvest.inputs.names import CONTEXT_PREFIX, FINISHED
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
    fail_if_any,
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
        layout: Where the context is in the frame, and what its columns were called.
        p_value: NaN for a test that has none; likewise `e_value`.
        status: None if every test has finished.
        evidence: None if the table has no effects.
        origin: What was done to the input.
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

    def heading(self, name: object) -> Any:
        """The user's own name for one of the frame's columns."""
        return self.layout.headings.get(name, name)

    @cached_property
    def ids(self) -> list[str]:
        """Each test's id as text, in its one spelling. A replay needs none, but a stream does."""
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
        if self.group_column is None:
            return None
        return cells.groups(self.frame[self.group_column])

    @cached_property
    def order(self) -> Order:
        """The events that the times and groups imply. `order_events` adds any lags."""
        return find_order(self, lags=False)

    @cached_property
    def streams(self) -> "list[Part]":
        """The streams that the column `by` tells apart, in order of first row."""
        heading = self.heading(self.layout.by)
        codes, names = pd.factorize(self.frame[self.layout.by])
        problem = f"{heading} is empty; say which stream the test belongs to"
        fail_if_any(self.frame, codes < 0, lambda _: problem)
        ends = np.cumsum(np.bincount(codes))
        members = np.split(np.argsort(codes, kind="stable"), ends[:-1])
        whole = numbered(self.frame)
        layout = replace(self.layout, by=None)
        parts = []
        for name, rows in zip(names.tolist(), members, strict=False):
            title = f"{heading} {shown(name)}"
            frame = whole.take(rows)
            with about(title):
                table = _checked(frame, given=frame, layout=layout, origin=self.origin)
            parts.append(Part(title, rows, table))
        return parts

    def with_results(self, columns: dict[str, Any]) -> pd.DataFrame:
        """The input with result columns. One of its own with such a name gains `_input`.

        Args:
            columns: Each result's name, with a value for each of the table's rows.
        """
        own = {
            spare_name(self.given, name) if name in columns else name: column
            for name, column in self.given.items()
        }
        for name in ("p_value", "e_value"):
            # The checked copy, so that the result shares no memory with the caller's array.
            is_replaceable = name not in own or own[name].dtype == float
            if name in self.frame and is_replaceable:
                own[name] = getattr(self, name)
        return pd.DataFrame(own | columns, self.given.index, copy=not COPIES_ON_WRITE)

    def marked(self, name: str) -> Bools:
        """The rows with anything but no, false, 0 or nothing in an optional column.

        The array is empty if there is no such column, which spares a long table one of its length.
        """
        if name not in self.frame:
            return np.zeros(0, bool)
        return ~np.isin(answers(self.frame[name]), (NO, EMPTY))

    def numbers(self, name: str) -> Floats | None:
        """An optional column of numbers that are not negative; NaN where a cell is empty."""
        return cells.amounts(self.frame, name)

    @cached_property
    def context_columns(self) -> dict[str, cells.ContextColumn]:
        """Each context key, in order, with its cells as an array of numbers or as Labels."""
        return {
            key: cells.context_column(self.frame[name], key)
            for key, name in sorted(self.columns.items())
        }

    def context(self, keys: Sequence[str] | None = None) -> Context:
        """The context as the learner takes it, or only some of its keys."""
        context = Context.blank(len(self), sorted(self.columns if keys is None else keys))
        labels: list[list[str]] = []
        for j, key in enumerate(context.keys):
            column = self.context_columns[key]
            if isinstance(column, Labels):
                texts, numbers, codes = _texts_and_numbers(column.values)
                context.numbers[:, j] = numbers[column.codes]
                context.codes[:, j] = codes[column.codes]
                labels.append(texts)
            else:
                context.numbers[:, j] = column
                labels.append([])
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
    """One stream of a table that holds several.

    Attributes:
        title: What messages call it, such as "team 'search'".
        rows: Its rows' places in the whole table.
        table: Those rows as a table of their own.
    """

    title: str
    rows: Ints
    table: TestTable


def _texts_and_numbers(distinct: list[Any]) -> tuple[list[str], Floats, Ints]:
    """Sort a context column's distinct values, which may be of both kinds, for the learner.

    Returns:
        The texts; each value as a number, or NaN; and each value's place among the texts, or −1.
        Both arrays end with an entry for a missing cell, which the code −1 picks.
    """
    texts = [value for value in distinct if isinstance(value, str)]
    places: dict[Any, int] = {text: i for i, text in enumerate(texts)}
    values = [*distinct, None]
    numbers = [np.nan if isinstance(value, str) else value for value in values]
    codes = [places.get(value, -1) for value in values]
    return texts, np.array(numbers, float), np.array(codes)


def check_tests(
    tests: object,
    context: Any = None,
    *,
    trust: Trust = (),
    by: str | None = None,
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

    Raises:
        InputError: If a column is missing or ambiguous, a cell is bad, or a guard refuses.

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
    given = as_frame(tests)
    platform = None
    if not reading.named.keys() & {"p_value", "e_value"}:
        export = read_export(given, name, reading.day_first)
        if export is not None:
            given = export.tests
            platform = export.platform
    if np.ndim(context) == 2:
        given, context = _join_context(given, pd.DataFrame(context))
    as_spelt = "context" in trusted or guards.was_decided(given)
    frame, layout = arrange(given, context, by, reading, trust_context=as_spelt)
    if reading.is_text:
        given = frame

    origin = Origin(platform, trusted=frozenset(trusted))
    table = _checked(
        frame,
        given=given,
        layout=layout,
        origin=origin,
        bounds=bounds,
        skip_missing=reading.skip_missing,
    )
    if reading.skip_missing and table.status is not None:
        table = _tested_rows(table, table.status)
    if reading.shuffle is not None:
        origin = replace(table.origin, shuffle=reading.shuffle)
        table = _take(table, _shuffled(table, reading.shuffle), origin)
    try:
        guards.run_guards(table, trusted, reading.text_columns)
    except InputError as objection:
        if not may_be_stored:
            raise
        return replace(table, objection=objection)
    return table


def as_frame(tests: object) -> pd.DataFrame:
    """A frame from any table of tests, or from a sequence of p-values."""
    if isinstance(tests, TestTable):
        return tests.frame
    return frames.as_frame(tests, "p_value")


def _checked(
    frame: pd.DataFrame,
    *,
    given: pd.DataFrame,
    layout: Layout,
    origin: Origin,
    bounds: Bounds | None = None,
    skip_missing: bool = False,
) -> TestTable:
    """The table of an arranged frame, with its cells checked but no guard run.

    Ids need only differ within a stream, so with `layout.by` they are checked in each part.
    """
    if "id" in frame and layout.by is None:
        cells.check_ids(frame["id"])
    p_value = cells.p_values(frame)
    e_value = cells.amounts(frame, "e_value")
    missing = _without_result(p_value, e_value)
    status = cells.statuses(frame, missing) if missing.any() else None
    table = TestTable(
        frame=frame,
        given=given,
        layout=layout,
        p_value=p_value,
        e_value=e_value,
        status=status,
        evidence=cells.evidence_columns(frame, bounds),
        origin=origin,
    )
    if status is not None and not skip_missing:
        _refuse_missing(table, missing & (status == FINISHED))
    return table


def _without_result(p_value: Floats, e_value: Floats | None) -> Bools:
    missing = np.isnan(p_value)
    if e_value is not None:
        missing &= np.isnan(e_value)
    return missing


def _refuse_missing(table: TestTable, missing: Bools) -> None:
    """Refuse rows with no outcome and no status to say why.

    If only the first row has none, it may be a row of units under the header.
    """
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
    """The table without the rows that `_refuse_missing` would refuse."""
    untested = _without_result(table.p_value, table.e_value) & (status == FINISHED)
    if untested.all():
        raise InputError("no row has a p-value, so there is nothing to test")
    origin = replace(table.origin, untested=int(untested.sum()))
    return _take(table, np.flatnonzero(~untested), origin)


def _shuffled(table: TestTable, seed: int) -> Ints:
    """The rows in a random order that keeps each group's rows together."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"{argument('shuffle', seed)} is no seed; give a whole number, 0 or more")
    random = np.random.default_rng(seed)
    count = len(table)
    rows = random.permutation(count)
    if table.groups is None:
        return rows
    # A test with no group becomes a group of its own, and each group draws a random rank.
    codes = table.groups.codes
    codes = np.where(codes < 0, count + np.arange(count), codes)
    ranks = random.permutation(2 * count)[codes[rows]]
    return rows[np.argsort(ranks, kind="stable")]


def _take(table: TestTable, rows: Ints, origin: Origin) -> TestTable:
    """A table of some rows, which keep their numbers for later messages."""
    frame = numbered(table.frame).take(rows)
    given = frame if table.given is table.frame else table.given.take(rows)
    return _checked(frame, given=given, layout=table.layout, origin=origin)


def spare_name(frame: pd.DataFrame, name: Hashable) -> Hashable:
    """The name, with `_input` added until no column has it."""
    while name in frame:
        name = f"{name}_input"
    return name


def _join_context(frame: pd.DataFrame, context: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Put context that came as its own table beside the tests, row by row whatever its index.

    Returns:
        The joined frame, and the names that the context's columns have in it.
    """
    if len(context) != len(frame):
        raise InputError(f"context has {len(context):,} rows for {len(frame):,} tests")
    context = context.set_axis(frame.index).add_prefix(CONTEXT_PREFIX)
    return as_frame(pd.concat([frame, context], axis=1)), list(context.columns)
