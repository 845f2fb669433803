"""The order of starts and finishes that a table's times, groups and lags imply.

Each of them gives a test a *release*: the number of tests started before its outcome may be used.
Where a table has several, the latest release counts, which is valid under each.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.groups import late_member, together
from alphainvest.inputs.table import (
    ABANDONED,
    INVALID,
    MARKS,
    RUNNING,
    TestTable,
    fail_at,
    row_numbers,
)
from alphainvest.inputs.values import shown
from alphainvest.rules.events import ABANDON, FINISH, KINDS, START, TEST, Bools, Ints, Usage

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Order:
    """Events, whose rows count the tests in order of start.

    Attributes:
        rows: The table's row of each test; a slice if that is simply all rows in order.
        joined: Whether each test starts together with the one before it, as one group.
        together: How many start with each test: itself and those after it.
    """

    rows: Ints | slice
    events: Ints
    joined: Bools | None = None
    together: Ints | None = None
    usage: Usage = Usage(0)  # noqa: RUF009


def order_events(table: TestTable, lags: bool = True) -> Order:
    """The events of a table. A live stream passes `lags=False`, as its lags outlast the call."""
    frame, usage = table.frame, Usage(0)
    for name, flag in MARKS.items():
        usage |= flag if table.marked(name).any() else 0
    started, finished = _times(frame, table.status)
    overlaps = finished is not None or "decision_time" in frame or "lag" in frame
    if table.status is None and table.groups is None and not overlaps:
        events = np.arange(TEST, KINDS * len(table), KINDS)
        if started is None or bool((started[1:] >= started[:-1]).all()):
            return Order(slice(None), events, usage=usage)
        return Order(np.argsort(started, kind="stable"), events, usage=usage)
    status = np.zeros(len(table), np.int64) if table.status is None else table.status
    rows = np.flatnonzero(status != INVALID)
    if started is not None:
        rows = rows[np.argsort(started[rows], kind="stable")]
    tests = pd.DataFrame(index=pd.Index(row_numbers(frame)[rows], name="row"))
    release = np.arange(1, len(rows) + 1)
    if started is not None and finished is not None:
        release = _release_by_time(started[rows], finished[rows], rows)
    if (decision_time := _counts(table, "decision_time", rows)) is not None:
        release = np.maximum(release, _release_by_decision_time(decision_time, tests))
    if (lag := _counts(table, "lag", rows)) is not None and lags:
        release = np.maximum(release, _release_by_lag(np.maximum(lag, 0), tests))
        usage |= Usage.LAGS if (lag > 0).any() else 0
    release = np.where(status[rows] == RUNNING, len(rows), np.minimum(release, len(rows)))
    joined = shares = None
    if table.groups is not None:
        codes = table.groups.codes[rows]
        joined = (codes >= 0) & (codes == np.roll(codes, 1)) & (np.arange(len(rows)) > 0)
        if started is not None and finished is not None:
            joined &= started[rows] == np.roll(started[rows], 1)
        shares = together(joined)
        release = np.maximum(release, np.arange(len(rows)) + shares)
        firsts = codes[~joined & (codes >= 0)]
        scattered = np.bincount(firsts).max(initial=0) > 1
        if scattered:
            _check_no_late_member(table.groups.values, codes, release, tests)
        usage |= Usage.GROUPS if scattered or joined.any() else 0
    usage |= Usage.OVERLAP if (release > np.arange(1, len(rows) + 1)).any() else 0
    usage |= Usage.ABANDONS if (status == ABANDONED).any() else 0
    usage |= Usage.PENDING if (status == RUNNING).any() else 0
    by_finish = np.arange(len(rows)) if finished is None else np.lexsort((rows, finished[rows]))
    events = _events(release, by_finish, status[rows])
    whole = len(rows) == len(table) and started is None
    return Order(slice(None) if whole else rows, events, joined, shares, usage)


def _times(frame: pd.DataFrame, status: Ints | None) -> tuple[Ints | None, Ints | None]:
    """Start and finish times as ranks on one scale. A single column only orders the tests."""
    names = [name for name in ("started_at", "finished_at") if name in frame]
    if not names:
        return None, None
    columns = [_moments(frame[name], name) for name in names]
    counted = True if status is None else status != INVALID
    if (undated := columns[0].isna().to_numpy() & counted).any():
        fail_at(frame, undated, lambda _: f"{names[0]} is missing; give every test its time")
    if len(names) == 1:
        times = columns[0].dt.tz_localize(None) if columns[0].dtype.kind == "M" else columns[0]
        return times.to_numpy(), None
    filled = [column for column in columns if column.notna().any()] or columns[:1]
    if len({column.dtype.kind == "M" for column in filled}) > 1:
        raise InputError("started_at and finished_at must both be times, or both be numbers")
    ranks, _ = pd.factorize(pd.concat(filled, ignore_index=True), sort=True)
    started = ranks[: len(frame)].astype(np.int64)
    finished = np.where(columns[1].isna(), _NEVER, ranks[-len(frame) :])
    if (early := (finished < started) & counted).any():
        fail_at(frame, early, lambda i: f"finished_at {columns[1].iloc[i]} is before started_at")
    return started, finished


def _moments(column: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    column = column.infer_objects()
    if column.dtype.kind in "fiu":
        return column
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True, cache=False)
    times = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    if (unread := (times.isna() & column.notna()).to_numpy()).any():
        fail_at(
            column,
            unread,
            lambda row: (
                f"{name} is {shown(column.iloc[row])}; it must be a time, a number, "
                "or text such as 2024-01-31 09:30"
            ),
        )
    return times


def _counts(table: TestTable, name: str, rows: Ints) -> Ints | None:
    """A column of whole numbers in order of start; −1 where a cell is empty."""
    values = table.numbers(name)
    if values is None:
        return None
    if (broken := values > np.floor(values)).any():
        fail_at(
            table.frame, broken, lambda row: f"{name} is {values[row]}; it must be a whole number"
        )
    counts: Ints = np.nan_to_num(np.minimum(values[rows], 2**53), nan=-1).astype(np.int64)
    return counts


def _release_by_time(started: Ints, finished: Ints, rows: Ints) -> Ints:
    # At one moment, events keep the order of their rows.
    width = rows.max(initial=0) + 1
    latest = started.max(initial=0) + 1
    ends = np.minimum(finished, latest) * width + rows
    release: Ints = np.searchsorted(started * width + rows, ends, side="right")
    return release


def _release_by_decision_time(decision_time: Ints, tests: pd.DataFrame) -> Ints:
    if (early := (decision_time >= 0) & (decision_time <= np.arange(len(tests)))).any():
        fail_at(
            tests,
            early,
            lambda i: (
                f"decision_time is {decision_time[i]}, but this is test {i + 1}; "
                "it counts the tests started when this one finished, so it is at least that"
            ),
        )
    return np.where(decision_time < 0, len(tests), decision_time)


def _release_by_lag(lag: Ints, tests: pd.DataFrame) -> Ints:
    position = np.arange(1, len(tests) + 1)
    oldest = np.maximum(position - lag, 1)
    if (back := np.diff(oldest, prepend=1) < 0).any():
        fail_at(
            tests,
            back,
            lambda i: (
                f"lag is {lag[i]} after a lag of {lag[i - 1]}; "
                "it can grow by at most 1 from one test to the next"
            ),
        )
    return np.searchsorted(oldest, position, side="right")


def _check_no_late_member(
    groups: list[str], codes: Ints, release: Ints, tests: pd.DataFrame
) -> None:
    def problem(i: int) -> str:
        sibling = tests.index[(codes == codes[i]) & (release <= i)][0]
        return late_member(groups[codes[i]], f"the one on row {sibling}")

    earliest = np.full(len(groups) + 1, _NEVER)
    np.minimum.at(earliest, codes, release)
    if (late := (codes >= 0) & (earliest[codes] <= np.arange(len(tests)))).any():
        fail_at(tests, late, problem)


def _events(release: Ints, by_finish: Ints, status: Ints) -> Ints:
    ends = by_finish[status[by_finish] != RUNNING]
    ends = ends[np.argsort(release[ends], kind="stable")]
    slots = release[ends] + np.arange(len(ends))
    starts = np.ones(len(release) + len(ends), bool)
    starts[slots] = False
    events = np.empty(len(starts), np.int64)
    events[starts] = np.arange(START, KINDS * len(release), KINDS)
    events[slots] = ends * KINDS + np.where(status[ends] == ABANDONED, ABANDON, FINISH)
    # A start followed at once by its own finish is one event.
    whole = np.flatnonzero(starts[:-1] & (np.diff(events) == FINISH - START))
    events[whole] |= FINISH
    return np.delete(events, whole + 1) if len(whole) else events
