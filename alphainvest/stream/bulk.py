"""A frame of tests as steps, and their answers as a frame."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.inputs.order import order_events
from alphainvest.inputs.table import INVALID as INVALID_ROW
from alphainvest.inputs.table import MARKS, TestTable, as_frame, check_tests
from alphainvest.inputs.values import WEIGHTS
from alphainvest.rules import Rule, events
from alphainvest.stream.entries import ABANDON, FINISH, HOLD, INVALID, START, STATUS, TEST
from alphainvest.stream.steps import Step, check_row_count
from alphainvest_storage.schema import Event

_KINDS = {events.TEST: TEST, events.START: START, events.FINISH: FINISH, events.ABANDON: ABANDON}


@contextmanager
def collector_paused() -> Iterator[None]:
    """Rows make millions of tuples and no cycles; searching them would take a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read(tests: Any, context: Any) -> TestTable:
    """A checked table, refused at once if it is too long."""
    frame = as_frame(tests)
    check_row_count(len(frame))
    return check_tests(frame, context)


def table_steps(table: TestTable, rule: Rule) -> list[Step]:
    """The steps of a table's rows, in the order in which they happen."""
    order = order_events(table, lags=False)
    holds = "lag" in table.frame and bool((order.events % events.KINDS == events.TEST).all())
    if "lag" in table.frame and not holds:
        order = order_events(table)
    rows = np.arange(len(table))[order.rows][order.events // events.KINDS]
    kinds = [_KINDS[kind] for kind in (order.events % events.KINDS).tolist()]
    if holds:
        kinds = [HOLD] * len(kinds)
    joined = np.zeros(len(rows), bool) if order.joined is None else order.joined
    flags = joined[order.events // events.KINDS].tolist()
    if table.status is not None:
        invalid = np.flatnonzero(table.status == INVALID_ROW)
        rows = np.concatenate([rows, invalid])
        kinds, flags = kinds + [INVALID] * len(invalid), flags + [False] * len(invalid)
    nothing = [None] * len(table)
    columns = (
        table.ids,
        _cells(table.p_value),
        nothing if table.e_value is None else _cells(table.e_value),
        nothing if table.groups is None else table.groups.tolist(),
        table.records(),
        _inputs(table, rule),
    )
    in_order = np.array_equal(rows, np.arange(len(table)))
    picked = columns if in_order else [map(column.__getitem__, rows.tolist()) for column in columns]
    return list(map(tuple.__new__, repeat(Step), zip(kinds, *picked, flags, repeat(None))))


def answers_frame(table: TestTable, answers: list[Event]) -> pd.DataFrame:
    """The table's rows with each test's last answer."""
    rows, tests = answers, [event.test_id for event in answers]
    if tests != table.ids:
        rows = list(map(dict(zip(tests, answers, strict=True)).__getitem__, table.ids))
    columns = {
        "level": np.array([event.level for event in rows], float),
        "rejected": np.array([event.rejected for event in rows], bool),
        "wealth": np.array([event.wealth for event in rows], float),
        "status": [STATUS[event.kind] for event in rows],
    }
    return table.with_results(columns)


def _cells(values: events.Floats) -> list[Any]:
    cells: list[Any] = np.where(np.isnan(values), np.array(None), values).tolist()
    return cells


def _inputs(table: TestTable, rule: Rule) -> list[dict[str, Any]]:
    names = [name for name in WEIGHTS if name in rule.terms]
    columns = {name: _cells(found) for name in names if (found := table.numbers(name)) is not None}
    if (lags := table.numbers("lag")) is not None:
        columns["lag"] = np.nan_to_num(np.minimum(lags, 2**53)).astype(np.int64).tolist()
    for name in MARKS:
        if (marked := table.marked(name)).any():
            columns[name] = [mark or None for mark in marked.tolist()]
    if not columns:
        return [{}] * len(table)
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]
