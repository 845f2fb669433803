"""A checked table of tests as operations, and their answers as a frame."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from alphainvest.context.table import Context
from alphainvest.inputs import names as table_names
from alphainvest.inputs.evidence import out_of_reach
from alphainvest.inputs.order import holds_outcomes, order_events
from alphainvest.inputs.table import TestTable
from alphainvest.inputs.values import WEIGHTS
from alphainvest.rules import events as rule_events
from alphainvest.rules.events import KINDS, Floats
from alphainvest.stream.events import (
    ABANDON,
    DECIDING,
    FINISH,
    HOLD,
    INVALID,
    START,
    STATUS,
    TEST,
    Detail,
)
from alphainvest.stream.operations import (
    NOTHING,
    Operations,
    Outcomes,
    Source,
    bounded_json,
    stored_findings,
)
from alphainvest.stream.snapshot import Snapshot
from alphainvest_storage.rows import Event

_KIND_OF_EVENT = np.empty(KINDS, object)
_KIND_OF_EVENT[[rule_events.TEST, rule_events.START]] = TEST, START
_KIND_OF_EVENT[[rule_events.FINISH, rule_events.ABANDON]] = FINISH, ABANDON


class _Schedule(NamedTuple):
    """What happens to a table's rows, with an entry for each operation in turn.

    Attributes:
        rows: Its row of the table.
        joined: Whether it starts together with the one before it.
    """

    rows: NDArray[np.int64]
    kinds: list[str]
    joined: list[bool]


def table_operations(table: TestTable) -> Operations:
    """The operations of a table's rows, in the order in which they happen.

    A row whose test overlaps others becomes two, a start and an ending. Invalid rows come last.
    """
    rows, kinds, joined = _schedule(table)
    row_list = rows.tolist()
    in_order = np.array_equal(rows, np.arange(len(table)))

    def by_operation(column: list[Any] | None) -> list[Any]:
        if column is None:
            return [None] * len(row_list)
        if in_order:
            return column
        return list(map(column.__getitem__, row_list))

    e_values = groups = contexts = None
    if table.e_value is not None:
        e_values = _cells(table.e_value)
    if table.groups is not None:
        groups = table.groups.tolist()
    if table.columns:
        contexts = [bounded_json(record, "context") for record in table.records()]
    return Operations(
        kind=kinds,
        id=by_operation(table.ids),
        p_value=by_operation(_cells(table.p_value)),
        e_value=by_operation(e_values),
        group=by_operation(groups),
        context=by_operation(contexts),
        detail=by_operation(_details(table)),
        joined=joined,
        row=row_list,
        source=_TableSource(table),
        implied_groups=table.implied_groups,
    )


def _schedule(table: TestTable) -> _Schedule:
    """Put starts and endings in the order that the table's times, groups or lags give."""
    # Lags between whole tests outlast the call, so the stream holds those outcomes itself.
    if holds_outcomes(table):
        order = table.order
        kinds = [HOLD] * len(order.events)
    else:
        order = order_events(table)
        kinds = _KIND_OF_EVENT[order.events % KINDS].tolist()
    tests = order.events // KINDS
    row_of_test = np.arange(len(table))[order.rows]
    rows = row_of_test[tests]
    joined = [False] * len(rows)
    if order.joined is not None:
        joined = order.joined[tests].tolist()
    if table.status is not None:
        invalid = np.flatnonzero(table.status == table_names.INVALID)
        rows = np.concatenate([rows, invalid])
        kinds += [INVALID] * len(invalid)
        joined += [False] * len(invalid)
    return _Schedule(rows, kinds, joined)


def last_answers(operations: Operations, answers: list[Event], snapshot: Snapshot) -> list[Event]:
    """Where the test of each row stands after the operations.

    Args:
        answers: One for each operation. Of a row's start and ending, the later one counts.

    Returns:
        One event for each row, in the table's order.
    """
    if operations.row != list(range(len(answers))):
        by_row = dict(zip(operations.row, answers, strict=True))
        answers = [by_row[row] for row in range(len(by_row))]
    # A row that is still running in the table may have ended in the stream.
    last_stored = snapshot.head.seq
    old_starts = [each for each in answers if each.kind == START and each.seq <= last_stored]
    if not old_starts:
        return answers
    known = snapshot.tests(event.test_id for event in old_starts)
    return [known[each.test_id].answer if each.test_id in known else each for each in answers]


def answers_frame(table: TestTable, answers: list[Event]) -> pd.DataFrame:
    """The table's rows with their answers."""
    columns = {
        "level": np.array([event.level for event in answers], float),
        "rejected": np.array([event.rejected for event in answers], bool),
        "wealth": np.array([event.wealth for event in answers], float),
        "status": [STATUS[event.kind] for event in answers],
    }
    return table.with_results(columns)


class _TableSource(Source):
    """The source of operations that came as a table. It works on whole columns."""

    def __init__(self, table: TestTable) -> None:
        self._table = table

    def context(self, rows: list[int]) -> Context:
        return self._table.context().take(np.array(rows, np.int64))

    def findings(self, operations: Operations, outcomes: Outcomes) -> Mapping[int, Any]:
        """Each decided row's effect and interval, and a reason if its level was out of reach.

        A discrete test has a smallest possible p-value, which may lie above its level.
        """
        evidence = self._table.evidence
        smallest = self._table.numbers("smallest_p_value")
        if evidence is None and smallest is None:
            return {}
        indexes = [index for index, kind in enumerate(operations.kind) if kind in DECIDING]
        rows = [operations.row[index] for index in indexes]
        details: dict[int, Any] = {}
        if evidence is not None:
            details |= stored_findings(evidence, rows, indexes, operations, outcomes)
        if smallest is not None:
            for index, least in zip(indexes, smallest[rows].tolist(), strict=True):
                reason = out_of_reach(least, outcomes.level[index])
                if reason and not outcomes.rejected[index]:
                    details[index] = {**details.get(index, {}), "reason": reason}
        return details

    def check_new(self, rows: list[int]) -> None:
        """A guard's objection to the table counts only now that some of its tests are new."""
        if self._table.objection:
            raise self._table.objection


def _cells(values: Floats) -> list[Any]:
    """A column as the log keeps it, with None for NaN."""
    missing = np.isnan(values)
    cells: list[Any] = np.where(missing, np.array(None), values).tolist()
    return cells


def _details(table: TestTable) -> list[Detail]:
    """What each row declares beside its result: weights, a lag, and marks."""
    columns = {}
    for name in WEIGHTS:
        weights = table.numbers(name)
        if weights is not None:
            columns[name] = _cells(weights)
    lags = table.numbers("lag")
    if lags is not None:
        finite = np.nan_to_num(np.minimum(lags, 2**53))  # an empty cell is a lag of 0
        columns["lag"] = finite.astype(np.int64).tolist()
    for name in table_names.MARKS:
        marked = table.marked(name)
        if marked.any():
            columns[name] = [mark or None for mark in marked.tolist()]
    if not columns:
        return [NOTHING] * len(table)
    details: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name, cells in columns.items():
        for detail, cell in zip(details, cells, strict=True):
            if cell is not None:
                detail[name] = cell
    return list(details)
