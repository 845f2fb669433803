"""The order of starts and finishes that a table's times, groups and lags imply.

Each of them gives a test a *release*: the number of tests started before its outcome may be used.
Where a table has several, the latest release counts, which is valid under each.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.groups import late_member, together
from alphainvest.inputs.names import ABANDONED, INVALID, MARKS, RUNNING
from alphainvest.inputs.roles import TIMES, set_aside
from alphainvest.rules.events import ABANDON, FINISH, KINDS, START, TEST, Bools, Ints, Usage
from alphainvest.tables.rows import fail_at, row_numbers

if TYPE_CHECKING:
    from alphainvest.inputs.table import TestTable

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Order:
    """Events, whose rows count the tests in order of start.

    Attributes:
        rows: The table's row of each test; a slice if that is simply all rows in order.
        joined: Whether each test starts together with the one before it, as one group.
        together: How many start with each test: itself and those after it.
        held: Whether each test is answered at its start, though a lag keeps that from the rule.
    """

    rows: Ints | slice
    events: Ints
    joined: Bools | None = None
    together: Ints | None = None
    usage: Usage = Usage(0)  # noqa: RUF009
    held: bool = False


def order_events(table: "TestTable", lags: bool = True) -> Order:
    """The events of a table. A live stream passes `lags=False`, as its lags outlast the call."""
    if lags and "lag" in table.frame:
        return find_order(table, lags=True)
    return table.order


def holds_outcomes(table: "TestTable") -> bool:
    """Whether the tests would come whole, one after another, but for their lags."""
    return "lag" in table.frame and bool((table.order.events % KINDS == TEST).all())


def find_order(table: "TestTable", lags: bool) -> Order:
    """Work the events out. `order_events` does so only once for a table."""
    frame = table.frame
    usage = _marked_usage(table)
    started, finished = _times(table)
    overlaps = finished is not None or "decision_time" in frame or "lag" in frame
    if table.status is None and table.groups is None and not overlaps:
        return _one_by_one(len(table), started, usage)

    status = np.zeros(len(table), np.int64) if table.status is None else table.status
    rows, ties = _starts(table, status != INVALID, started, finished)
    tests = pd.DataFrame(index=pd.Index(row_numbers(frame)[rows], name="row"))
    own_start = np.arange(1, len(rows) + 1)
    release = own_start
    if started is not None and finished is not None:
        release = _release_by_time(started[rows], finished[rows], ties)
    if (decision_time := _counts(table, "decision_time", rows)) is not None:
        release = np.maximum(release, _release_by_decision_time(decision_time, tests))
    if (lag := _counts(table, "lag", rows)) is not None and lags:
        release = np.maximum(release, _release_by_lag(np.maximum(lag, 0), tests))
        if (lag > 0).any():
            usage |= Usage.LAGS
    release = np.where(status[rows] == RUNNING, len(rows), np.minimum(release, len(rows)))

    joined = shares = None
    if table.groups is not None:
        codes = table.groups.codes[rows]
        joined = (codes >= 0) & _same_as_before(codes)
        if started is not None and finished is not None:
            joined &= _same_as_before(started[rows])
        shares = together(joined)
        release = np.maximum(release, np.arange(len(rows)) + shares)
        firsts = codes[~joined & (codes >= 0)]
        scattered = np.bincount(firsts).max(initial=0) > 1
        if scattered:
            _check_no_late_member(table, codes, release, tests)
        if scattered or joined.any():
            usage |= Usage.GROUPS

    if (release > own_start).any():
        usage |= Usage.OVERLAP
    if (status == ABANDONED).any():
        usage |= Usage.ABANDONS
    if (status == RUNNING).any():
        usage |= Usage.PENDING
    by_finish = np.arange(len(rows)) if finished is None else np.lexsort((ties, finished[rows]))
    events = _events(release, by_finish, status[rows])
    held = lags and holds_outcomes(table)
    if not held:
        events = _merged(events)
    in_order = np.array_equal(rows, np.arange(len(table)))
    return Order(slice(None) if in_order else rows, events, joined, shares, usage, held)


def _marked_usage(table: "TestTable") -> Usage:
    usage = Usage(0)
    for name, flag in MARKS.items():
        if table.marked(name).any():
            usage |= flag
    return usage


def _one_by_one(count: int, started: Ints | None, usage: Usage) -> Order:
    events = np.arange(TEST, KINDS * count, KINDS)
    if started is None or bool((started[1:] >= started[:-1]).all()):
        return Order(slice(None), events, usage=usage)
    return Order(np.argsort(started, kind="stable"), events, usage=usage)


def _starts(
    table: "TestTable", counted: Bools, started: Ints | None, finished: Ints | None
) -> tuple[Ints, Ints]:
    """The rows in order of start, and for each a number that orders the events of one moment."""
    rows = np.flatnonzero(counted)
    if started is not None and finished is None:
        rows = rows[np.argsort(started[rows], kind="stable")]
    if table.implied_groups and table.groups is not None:
        rows = rows[_gathered(table.groups.codes[rows])]
    ties = np.arange(len(rows))
    if started is not None and finished is not None:
        ties = np.argsort(started[rows], kind="stable")
    return rows[ties], ties


def _gathered(codes: Ints) -> Ints:
    """The order in which each group's members follow its first."""
    places = np.arange(len(codes))
    first = np.full(codes.max(initial=0) + 2, _NEVER)
    np.minimum.at(first, codes, places)
    return np.argsort(np.where(codes < 0, places, first[codes]), kind="stable")


def _same_as_before(values: Ints) -> Bools:
    same = np.zeros(len(values), bool)
    same[1:] = values[1:] == values[:-1]
    return same


def _times(table: "TestTable") -> tuple[Ints | None, Ints | None]:
    """Start and finish times as ranks on one scale. A single column only orders the tests."""
    frame = table.frame
    names = [name for name in TIMES if name in frame]
    if not names:
        return None, None
    columns = [frame[name] for name in names]
    counted = True if table.status is None else table.status != INVALID
    if (undated := columns[0].isna().to_numpy() & counted).any():
        heading = table.heading(names[0])
        advice = f"give every test its time, or set the column aside with {set_aside(heading)}"
        fail_at(frame, undated, lambda _: f"{heading} is missing; {advice}")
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


def _counts(table: "TestTable", name: str, rows: Ints) -> Ints | None:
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


def _release_by_time(started: Ints, finished: Ints, ties: Ints) -> Ints:
    # At one moment, events keep the order of their rows.
    width = ties.max(initial=0) + 1
    latest = started.max(initial=0) + 1
    ends = np.minimum(finished, latest) * width + ties
    release: Ints = np.searchsorted(started * width + ties, ends, side="right")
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
    table: "TestTable", codes: Ints, release: Ints, tests: pd.DataFrame
) -> None:
    assert table.groups is not None
    groups, column = table.groups.values, table.heading(table.group_column)

    def problem(i: int) -> str:
        sibling = tests.index[(codes == codes[i]) & (release <= i)][0]
        return late_member(groups[codes[i]], f"the one on row {sibling}", column)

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
    return events


def _merged(events: Ints) -> Ints:
    """A start followed at once by its own finish is one event."""
    is_start = events[:-1] % KINDS == START
    whole = np.flatnonzero(is_start & (np.diff(events) == FINISH - START))
    events[whole] |= FINISH
    return np.delete(events, whole + 1) if len(whole) else events
