"""The order of starts and finishes that a table's times, groups and lags imply.

Each of them gives a test a *release*: the number of tests started before its outcome may be used.
Where a table has several, the latest release counts, which is valid under each.

Three tests that run one after another have the releases 1, 2, 3. If the first is still running
when the second starts, they are 2, 2, 3, and the second's level cannot use the first's outcome.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.groups import late_member, together
from alphainvest.inputs.names import ABANDONED, FINISHED, INVALID, MARKS, RUNNING
from alphainvest.inputs.roles import TIMES, set_aside
from alphainvest.rules.events import ABANDON, FINISH, KINDS, START, TEST, Bools, Ints, Usage
from alphainvest.tables.rows import fail_at, fail_if_any, row_numbers

if TYPE_CHECKING:
    from alphainvest.inputs.table import TestTable

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Order:
    """Events, whose rows count the tests in order of start.

    Attributes:
        rows: The table's row of each test; a slice if that is simply all rows in order.
        events: What `Rule.run` takes: each is a test's place times `KINDS`, plus its kind.
        joined: Whether each test starts together with the one before it, as one group.
        together: How many start with each test: itself and those after it.
        usage: What the table does that bears on the guarantee, such as overlap.
        held: Whether each test is answered at its start, though a lag keeps that from the rule.
    """

    rows: Ints | slice
    events: Ints
    joined: Bools | None = None
    together: Ints | None = None
    usage: Usage = Usage(0)  # noqa: RUF009
    held: bool = False


def order_events(table: "TestTable") -> Order:
    """The events of a table, with its lags."""
    if "lag" in table.frame:
        return find_order(table, lags=True)
    return table.order


def holds_outcomes(table: "TestTable") -> bool:
    """Whether the tests would come whole, one after another, but for their lags."""
    if "lag" not in table.frame:
        return False
    is_whole = table.order.events % KINDS == TEST
    return bool(is_whole.all())


def find_order(table: "TestTable", lags: bool) -> Order:
    """Work the events out. `order_events` does so only once for a table.

    Args:
        table: The tests. Invalid ones get no events.
        lags: Whether the column of lags delays outcomes. It is checked either way.

    Raises:
        InputError: If a time is missing, or the times, lags and groups contradict each other.
    """
    frame = table.frame
    usage = _marked_usage(table)
    started, finished = _times(table)
    overlaps = finished is not None or "decision_time" in frame or "lag" in frame
    if table.status is None and table.groups is None and not overlaps:
        return _one_by_one(len(table), started, usage)

    status = table.status
    if status is None:
        status = np.full(len(table), FINISHED, np.int8)
    rows, ties = _starts(table, status != INVALID, started, finished)
    count = len(ties)
    status = status[rows]

    own_start = np.arange(1, count + 1)
    release = own_start
    if started is not None and finished is not None:
        release = _release_by_time(started[rows], finished[rows], ties)
    decision_time = _counts(table, "decision_time", rows)
    if decision_time is not None:
        by_decision_time = _release_by_decision_time(decision_time, _numbered(frame, rows))
        release = np.maximum(release, by_decision_time)
    lag = _counts(table, "lag", rows)
    if lag is not None and lags:
        by_lag = _release_by_lag(np.maximum(lag, 0), _numbered(frame, rows))
        release = np.maximum(release, by_lag)
        if (lag > 0).any():
            usage |= Usage.LAGS
    release = np.minimum(release, count)
    release[status == RUNNING] = count

    joined = shares = None
    if table.groups is not None:
        codes = table.groups.codes[rows]
        joined = (codes >= 0) & _same_as_before(codes)
        if started is not None and finished is not None:
            joined &= _same_as_before(started[rows])
        shares = together(joined)
        release = np.maximum(release, np.arange(count) + shares)
        scattered = _is_scattered(codes, joined)
        if scattered:
            _check_no_late_member(table, codes, release, _numbered(frame, rows))
        if scattered or joined.any():
            usage |= Usage.GROUPS

    if (release > own_start).any():
        usage |= Usage.OVERLAP
    usage |= _unfinished_usage(status)

    events = _events(release, _by_finish(rows, finished, ties), status)
    held = lags and holds_outcomes(table)
    if not held:
        events = _merged(events)
    return Order(rows, events, joined=joined, together=shares, usage=usage, held=held)


def _numbered(frame: pd.DataFrame, rows: Ints | slice) -> pd.DataFrame:
    """A frame whose index lets an error name the user's row for a test's place in the order."""
    return pd.DataFrame(index=pd.Index(row_numbers(frame)[rows], name="row"))


def _is_scattered(codes: Ints, joined: Bools) -> bool:
    """Whether some group starts in several pieces, and not all at once."""
    begins_piece = ~joined & (codes >= 0)
    pieces_per_group = np.bincount(codes[begins_piece])
    return bool(pieces_per_group.max(initial=0) > 1)


def _unfinished_usage(status: Ints) -> Usage:
    """How the tests that have no result bear on the guarantee."""
    usage = Usage(0)
    if (status == ABANDONED).any():
        usage |= Usage.ABANDONS
    if (status == RUNNING).any():
        usage |= Usage.PENDING
    return usage


def _marked_usage(table: "TestTable") -> Usage:
    """What the table says of itself in columns such as `peeked`."""
    usage = Usage(0)
    for name, flag in MARKS.items():
        if table.marked(name).any():
            usage |= flag
    return usage


def _one_by_one(count: int, started: Ints | None, usage: Usage) -> Order:
    """The usual case, kept quick: each test finishes before the next one starts."""
    events = np.arange(TEST, KINDS * count, KINDS)
    if started is None or _never_falls(started):
        return Order(slice(None), events, usage=usage)
    by_start = np.argsort(started, kind="stable")
    return Order(by_start, events, usage=usage)


def _never_falls(values: Ints) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _starts(
    table: "TestTable", counted: Bools, started: Ints | None, finished: Ints | None
) -> tuple[Ints | slice, Ints]:
    """The rows as in `Order`, and for each a number that orders the events of one moment.

    Args:
        table: If its groups are its experiments, each one's rows are brought together.
        counted: Whether each row is a test.
        started: With `finished`, what `_times` gave.
    """
    rows = np.flatnonzero(counted)
    if started is not None and finished is None:
        rows = rows[np.argsort(started[rows], kind="stable")]
    if table.implied_groups and table.groups is not None:
        rows = rows[_gathered(table.groups.codes[rows])]
    ties = np.arange(len(rows))
    if started is not None and finished is not None:
        ties = np.argsort(started[rows], kind="stable")
        rows = rows[ties]
    in_order = len(rows) == len(table) and _never_falls(rows)
    return slice(None) if in_order else rows, ties


def _by_finish(rows: Ints | slice, finished: Ints | None, ties: Ints) -> Ints:
    """The tests' places in order of finish, which is that of their starts if no time says."""
    if finished is None:
        return ties
    return np.lexsort((ties, finished[rows]))


def _gathered(codes: Ints) -> Ints:
    """The order in which each group's members follow its first. The code −1 is no group.

    >>> _gathered(np.array([0, 1, -1, 0])).tolist()
    [0, 3, 1, 2]
    """
    places = np.arange(len(codes))
    first = np.full(codes.max(initial=0) + 2, _NEVER)
    np.minimum.at(first, codes, places)
    return np.argsort(np.where(codes < 0, places, first[codes]), kind="stable")


def _same_as_before(values: Ints) -> Bools:
    same = np.zeros(len(values), bool)
    same[1:] = values[1:] == values[:-1]
    return same


def _times(table: "TestTable") -> tuple[Ints | None, Ints | None]:
    """Start and finish times as ranks on one scale, or None for those that the table lacks.

    A single column only orders the tests, so it comes back as the starts, whichever it is.
    """
    frame = table.frame
    names = [name for name in TIMES if name in frame]
    if not names:
        return None, None
    first = frame[names[0]]
    counted = True if table.status is None else table.status != INVALID
    undated = first.isna().to_numpy() & counted
    if undated.any():
        heading = table.heading(names[0])
        advice = f"give every test its time, or set the column aside with {set_aside(heading)}"
        fail_at(frame, undated, lambda _: f"{heading} is missing; {advice}")
    if len(names) == 1:
        if first.dtype.kind == "M":
            first = first.dt.tz_localize(None)
        return first.to_numpy(), None

    ends = frame["finished_at"]
    started, finished = _ranks(first, ends)
    early = (finished < started) & counted
    fail_if_any(frame, early, lambda i: f"finished_at {ends.iloc[i]} is before started_at")
    return started, finished


def _ranks(starts: "pd.Series[Any]", ends: "pd.Series[Any]") -> tuple[Ints, Ints]:
    """Each time's place among all the times. A test with no end finishes after all others."""
    filled = [column for column in (starts, ends) if column.notna().any()]
    are_times = {column.dtype.kind == "M" for column in filled}
    if len(are_times) > 1:
        raise InputError("started_at and finished_at must both be times, or both be numbers")
    filled = filled or [starts]
    ranks, _ = pd.factorize(pd.concat(filled, ignore_index=True), sort=True)
    count = len(starts)
    started = ranks[:count].astype(np.int64)
    finished = np.where(ends.isna(), _NEVER, ranks[-count:])
    return started, finished


def _counts(table: "TestTable", name: str, rows: Ints | slice) -> Ints | None:
    """A column of whole numbers in order of start; −1 where a cell is empty."""
    values = table.numbers(name)
    if values is None:
        return None
    fail_if_any(
        table.frame,
        bad=values > np.floor(values),
        message=lambda row: f"{name} is {values[row]}; it must be a whole number",
    )
    counts = np.minimum(values[rows], 2**53)
    counts = np.nan_to_num(counts, nan=-1)
    whole: Ints = counts.astype(np.int64)
    return whole


def _release_by_time(started: Ints, finished: Ints, ties: Ints) -> Ints:
    """How many tests had started when each one finished.

    At one moment, events keep the order of their rows, so each time is widened to hold its tie.
    """
    width = ties.max(initial=0) + 1
    latest = started.max(initial=0) + 1
    ends = np.minimum(finished, latest) * width + ties
    release: Ints = np.searchsorted(started * width + ties, ends, side="right")
    return release


def _release_by_decision_time(decision_time: Ints, tests: pd.DataFrame) -> Ints:
    """A decision time is a release as it stands. A test with none is released after the last."""

    def problem(i: int) -> str:
        return (
            f"decision_time is {decision_time[i]}, but this is test {i + 1}; "
            "it counts the tests started when this one finished, so it is at least that"
        )

    count = len(tests)
    is_given = decision_time >= 0
    early = is_given & (decision_time <= np.arange(count))
    fail_if_any(tests, early, problem)
    return np.where(is_given, decision_time, count)


def _release_by_lag(lag: Ints, tests: pd.DataFrame) -> Ints:
    """A test with lag L may depend on the L before it, so their outcomes wait until it starts."""

    def problem(i: int) -> str:
        return (
            f"lag is {lag[i]} after a lag of {lag[i - 1]}; "
            "it can grow by at most 1 from one test to the next"
        )

    position = np.arange(1, len(tests) + 1)
    oldest = np.maximum(position - lag, 1)
    reaches_back = np.diff(oldest, prepend=1) < 0
    fail_if_any(tests, reaches_back, problem)
    return np.searchsorted(oldest, position, side="right")


def _check_no_late_member(
    table: "TestTable", codes: Ints, release: Ints, tests: pd.DataFrame
) -> None:
    """Refuse a test that starts after another of its group has ended.

    Its level could use that outcome, on which its own p-value depends.
    """
    assert table.groups is not None
    groups = table.groups.values
    column = table.heading(table.group_column)

    def problem(i: int) -> str:
        has_ended = (codes == codes[i]) & (release <= i)
        sibling = tests.index[has_ended][0]
        return late_member(groups[codes[i]], f"the one on row {sibling}", column)

    earliest = np.full(len(groups) + 1, _NEVER)
    np.minimum.at(earliest, codes, release)
    late = earliest[codes] <= np.arange(len(tests))
    late &= codes >= 0
    fail_if_any(tests, late, problem)


def _events(release: Ints, by_finish: Ints, status: Ints) -> Ints:
    """The starts in order, with each test's end put in after as many starts as its release.

    Args:
        release: For each test, in order of start.
        by_finish: The order of the ends that have the same release.
        status: For each test. One that is running has no end.
    """
    ends = by_finish[(status != RUNNING)[by_finish]]
    slots = release[ends]
    if not _never_falls(slots):
        by_release = np.argsort(slots, kind="stable")
        ends, slots = ends[by_release], slots[by_release]
    slots += np.arange(len(ends))
    starts = np.ones(len(release) + len(ends), bool)
    starts[slots] = False
    events = np.empty(len(starts), np.int64)
    events[starts] = np.arange(START, KINDS * len(release), KINDS)
    events[slots] = ends * KINDS + FINISH
    abandoned = slots[(status == ABANDONED)[ends]]
    events[abandoned] += ABANDON - FINISH
    return events


def _merged(events: Ints) -> Ints:
    """A start followed at once by its own finish is one event."""
    near = np.flatnonzero(np.diff(events) == FINISH - START)
    whole = near[events[near] % KINDS == START]
    if not len(whole):
        return events
    events[whole] |= FINISH
    return np.delete(events, whole + 1)
