"""A checked table of tests as operations, and their answers as a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.context.table import Context
from alphainvest.inputs import names as table_names
from alphainvest.inputs.evidence import out_of_reach
from alphainvest.inputs.order import holds_outcomes, order_events
from alphainvest.inputs.table import TestTable
from alphainvest.inputs.values import WEIGHTS
from alphainvest.rules import events as rule_events
from alphainvest.rules.events import KINDS, Floats
from alphainvest.stream.events import ABANDON, FINISH, HOLD, INVALID, START, STATUS, TEST
from alphainvest.stream.operations import (
    NOTHING,
    Operations,
    Outcomes,
    Source,
    bounded_json,
    stored_findings,
)
from alphainvest.stream.snapshot import Snapshot
from alphainvest_storage.schema import Event

_KIND_OF_EVENT = np.empty(KINDS, object)
_KIND_OF_EVENT[[rule_events.TEST, rule_events.START]] = TEST, START
_KIND_OF_EVENT[[rule_events.FINISH, rule_events.ABANDON]] = FINISH, ABANDON


def table_operations(table: TestTable) -> Operations:
    """The operations of a table's rows, in the order in which they happen."""
    # Lags between whole tests outlast the call, so the stream holds those outcomes itself.
    holds = holds_outcomes(table)
    order = table.order if holds else order_events(table)
    tests = order.events // KINDS
    rows = np.arange(len(table))[order.rows][tests]
    kinds = [HOLD] * len(rows) if holds else _KIND_OF_EVENT[order.events % KINDS].tolist()
    joined = [False] * len(rows) if order.joined is None else order.joined[tests].tolist()
    if table.status is not None:
        invalid = np.flatnonzero(table.status == table_names.INVALID)
        rows = np.concatenate([rows, invalid])
        kinds += [INVALID] * len(invalid)
        joined += [False] * len(invalid)
    row_list = rows.tolist()
    in_order = np.array_equal(rows, np.arange(len(table)))

    def by_operation(column: list[Any]) -> list[Any]:
        return column if in_order else list(map(column.__getitem__, row_list))

    nothing = [None] * len(table)
    contexts: list[Any] = nothing
    if table.columns:
        contexts = [bounded_json(record, "context") for record in table.records()]
    return Operations(
        kind=kinds,
        id=by_operation(table.ids),
        p_value=by_operation(_cells(table.p_value)),
        e_value=by_operation(nothing if table.e_value is None else _cells(table.e_value)),
        group=by_operation(nothing if table.groups is None else table.groups.tolist()),
        context=by_operation(contexts),
        detail=by_operation(_details(table)),
        joined=joined,
        row=row_list,
        source=_TableSource(table),
        implied_groups=table.implied_groups,
    )


def last_answers(operations: Operations, answers: list[Event], snapshot: Snapshot) -> list[Event]:
    """Where the test of each row stands after the operations."""
    if operations.row != list(range(len(answers))):
        by_row = dict(zip(operations.row, answers, strict=True))
        answers = [by_row[row] for row in range(len(by_row))]
    # A row that is still running in the table may have ended in the stream.
    old_starts = [each for each in answers if each.kind == START and each.seq <= snapshot.head.seq]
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
    def __init__(self, table: TestTable) -> None:
        self._table = table

    def context(self, rows: list[int]) -> Context:
        return self._table.context().take(np.array(rows, np.int64))

    def findings(self, operations: Operations, outcomes: Outcomes) -> Mapping[int, Any]:
        evidence, smallest = self._table.evidence, self._table.numbers("smallest_p_value")
        if evidence is None and smallest is None:
            return {}
        deciding = (TEST, FINISH, HOLD)
        indexes = [index for index, kind in enumerate(operations.kind) if kind in deciding]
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
        if self._table.objection:
            raise self._table.objection


def _cells(values: Floats) -> list[Any]:
    cells: list[Any] = np.where(np.isnan(values), np.array(None), values).tolist()
    return cells


def _details(table: TestTable) -> list[Mapping[str, Any]]:
    """What each row declares beside its result: weights, a lag, and marks."""
    columns = {}
    for name in WEIGHTS:
        if (weights := table.numbers(name)) is not None:
            columns[name] = _cells(weights)
    if (lags := table.numbers("lag")) is not None:
        columns["lag"] = np.nan_to_num(np.minimum(lags, 2**53)).astype(np.int64).tolist()
    for name in table_names.MARKS:
        if (marked := table.marked(name)).any():
            columns[name] = [mark or None for mark in marked.tolist()]
    if not columns:
        return [NOTHING] * len(table)
    return [
        {name: cell for name, cell in zip(columns, cells, strict=True) if cell is not None}
        for cells in zip(*columns.values(), strict=True)
    ]
