"""A stream's tests as frames."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.context.table import Record
from alphainvest.inputs.names import CONTEXT_PREFIX, OWN_COLUMNS
from alphainvest.inputs.values import MAX_CONTEXT_KEYS, WEIGHTS
from alphainvest.pandas_versions import TEXT
from alphainvest.stream import search
from alphainvest.stream.events import (
    HOLD,
    LOOK,
    RELEASE,
    START,
    STATUS,
    dump,
    load,
    moment,
    on_side,
    was_lagged,
    was_peeked,
)
from alphainvest.stream.snapshot import Snapshot, StoredTest, collector_paused
from alphainvest_storage.rows import FIRST_STEP, Event

_STRETCH = 100
"""How many events `latest` reads at a time."""
_MOST_STRETCHES = 50
_SETTLING = frozenset(STATUS) - {START, LOOK, RELEASE}
"""The events at which a user sees a test end. A held test does so before its release."""
# The lag is left out. A replay would take it for an order, and the times already hold that.
_DETAILS = (
    *WEIGHTS,
    *("effect", "relative_effect", "std_error", "null_value", "higher_is_better"),
    *("low", "high", "direction", "reason"),
)
_RARE = 0.01
"""Where tests have too many context keys between them, those of a smaller share get no column."""


@collector_paused()
def frame(pages: Iterable[Sequence[StoredTest]]) -> pd.DataFrame:
    """A row for each test of some pages: its own columns, and then its context.

    Each page becomes columns at once, so the events of a long history are never all in memory.
    `attrs["context"]` names the columns of the context.
    """
    parts = []
    contexts = []
    for tests in filter(None, pages):
        parts.append(_own_columns(tests))
        contexts += [test.opening.context for test in tests]
    own = pd.concat(parts or [_own_columns([])], ignore_index=True)
    for mark in ("peeked", "lagged"):
        if mark in own:
            own[mark] = own[mark].eq(True)
    records = [load(text) for text in contexts]
    keys, has_others = _keys_with_columns(records)
    if has_others:
        own["other_context"] = [_others(record, keys) for record in records]
    context = _context_columns(records, keys)
    result = pd.concat([own, context], axis=1)
    result.attrs = {"context": list(context.columns)}
    return result


def running(snapshot: Snapshot, limit: int | None, after: int) -> pd.DataFrame:
    """The tests that have no decision yet, oldest first, with their age.

    Args:
        after: Only tests at a later position.
    """
    found = search.running_tests(snapshot, limit, after)
    tests = frame([found])
    last_event = moment(snapshot.tally().clock)
    now = max(datetime.now(UTC), last_event)  # another writer's clock may be ahead of ours
    tests["age"] = now - tests["started_at"]
    positions = [test.opening.position for test in found]
    tests["position"] = np.array(positions, np.int64)
    own = ["id", "level", "stake", "group", "started_at", "age", "position", "other_context"]
    names = [name for name in own if name in tests]
    names += tests.attrs["context"]
    return tests[names]


def outline(snapshot: Snapshot, points: int) -> pd.DataFrame:
    """The tests at evenly spaced positions, the first and the last among them.

    It is for plots, so it reads no more than `points` tests, and leaves out their contexts.
    """
    positions = _evenly(snapshot.tally().tests, points)
    events = sorted(snapshot.at_positions(positions))
    openings = [event for event in events if event.step == FIRST_STEP]
    tests = search.with_endings(snapshot, openings)
    for test in tests:
        test.opening = test.opening._replace(context=None)
    return frame([tests]).assign(position=positions)


def wealth_path(snapshot: Snapshot, points: int) -> pd.DataFrame:
    """The wealth after evenly spaced events, the first and the last among them."""
    numbers = _evenly(snapshot.head.seq, points)
    stored = snapshot.stored(lambda log: log.numbered(numbers))
    events = sorted(stored) or snapshot.added[-1:]  # a new stream has only added events
    columns = {
        "event": np.array([event.seq for event in events], np.int64),
        "at": _times([event.at for event in events]),
        "wealth": np.array([event.wealth for event in events], float),
    }
    return pd.DataFrame(columns)


def latest(snapshot: Snapshot, count: int, before: int | None) -> tuple[pd.DataFrame, int | None]:
    """The tests that were last decided, given up or retracted before an event, newest first.

    No index has tests by their end, so this reads the log backwards, and only so far.

    Returns:
        At most `count` tests, and the `before` from which to go on; None at the log's start.
    """
    end = snapshot.head.seq + 1
    if before:
        end = min(before, end)
    found: list[Event] = []
    for _ in range(_MOST_STRETCHES):
        if len(found) > count or end <= 1:
            break
        stretch = methodcaller("between", end - _STRETCH, end - 1)
        for event in reversed(snapshot.stored(stretch)):
            if event.kind in _SETTLING and not on_side(event):
                found.append(event)
        end -= _STRETCH
    ids = dict.fromkeys(event.test_id for event in found[:count])
    known = snapshot.tests(ids)
    tests = frame([[known[test] for test in ids]])
    if len(found) > count:
        first_left_out = found[count]
        return tests, first_left_out.seq + 1
    if end > 1:
        return tests, end
    return tests, None


def _evenly(last: int, points: int) -> list[int]:
    """At most `points` whole numbers, evenly spaced from 1 to `last`."""
    spaced = np.linspace(1, last, min(last, points))
    numbers: list[int] = spaced.round().astype(int).tolist()
    return numbers


def _own_columns(tests: Sequence[StoredTest]) -> pd.DataFrame:
    """Every column but the context's. Those that no test has a value for are left out."""
    openings = [test.opening for test in tests]
    answers = [test.answer for test in tests]
    # A retracted test shows no result, so that no replay of the history finds it again.
    results = [None if test.retraction else test.answer for test in tests]
    heard = [test.ending or test.opening for test in tests]
    finished_at = [None if each.kind in (START, HOLD) else each.at for each in heard]
    columns: dict[str, Any] = {
        "id": pd.array([event.test_id for event in openings], TEXT),
        "p_value": np.array([event and event.p_value for event in results], float),
        "level": np.array([event.level for event in openings], float),
        "rejected": np.array([event.rejected for event in answers], bool),
        "wealth": np.array([event.wealth for event in answers], float),
        "status": pd.array([STATUS[event.kind] for event in answers], TEXT),
        "group": pd.Series([event.group_id for event in openings], dtype=object),
        "started_at": _times([event.at for event in openings]),
        "finished_at": _times(finished_at),
        "stake": np.array([event.stake for event in openings], float),
        "event": np.array([event.seq for event in openings], np.int64),
    }
    if any(event.e_value is not None for event in answers):
        e_values = [event and event.e_value for event in results]
        columns["e_value"] = np.array(e_values, float)
    if any(event.detail for event in (*openings, *answers)):
        pairs = zip(openings, answers, strict=True)
        details = [load(first.detail) | load(last.detail) for first, last in pairs]
        columns |= _detail_columns(details)
    return pd.DataFrame(columns)


def _detail_columns(details: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Columns for what events keep as JSON: weights, effects, intervals and marks."""
    for detail in details:
        if "interval" in detail:
            low, high = detail["interval"]
            detail["low"] = float(low)
            detail["high"] = float(high)
    present = {name for detail in details for name in detail}
    if present & {"effect", "relative_effect"}:
        present.add("higher_is_better")  # without the column, a table means "yes" for every row
    columns: dict[str, list[Any]] = {}
    for name in _DETAILS:
        if name in present:
            columns[name] = [detail.get(name) for detail in details]
    for name, applies in (("peeked", was_peeked), ("lagged", was_lagged)):
        marks = list(map(applies, details))
        if any(marks):
            columns[name] = marks
    return columns


def _keys_with_columns(records: Sequence[Record]) -> tuple[set[str], bool]:
    """The context keys that get a column, and whether any had to be left out.

    Each test may have keys of its own, and a column for every one would make a frame that grows
    with the square of the stream. So where there are too many, only the common ones get a column.
    """
    uses = Counter(key for record in records for key in record)
    if len(uses) <= MAX_CONTEXT_KEYS:
        return set(uses), False
    fewest = _RARE * len(records)
    common = uses.most_common(MAX_CONTEXT_KEYS)
    return {key for key, count in common if count >= fewest}, True


def _others(record: Record, keys: set[str]) -> str | None:
    """The part of a test's context that has no column, as JSON."""
    rest = {key: cell for key, cell in record.items() if key not in keys}
    return dump(rest)


def _context_columns(records: Sequence[Record], keys: set[str]) -> pd.DataFrame:
    rows = range(len(records))  # without it, tests that have no context would have no rows
    context = pd.DataFrame(records, columns=list(keys), index=rows)
    return context.rename(columns=_column).sort_index(axis=1)


def _column(key: str) -> str:
    """The column of a context key, prefixed if it could be taken for one of our own."""
    if key in OWN_COLUMNS or key.startswith(CONTEXT_PREFIX):
        return CONTEXT_PREFIX + key
    return key


def _times(microseconds: Sequence[int | None]) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.array(microseconds, "datetime64[us]"), tz=UTC)
