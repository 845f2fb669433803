"""A stream's tests as frames."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.inputs.names import CONTEXT_PREFIX, OWN_COLUMNS
from alphainvest.inputs.values import MAX_CONTEXT_KEYS, WEIGHTS
from alphainvest.pandas_versions import TEXT
from alphainvest.stream import search
from alphainvest.stream.events import (
    HOLD,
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
from alphainvest_storage.schema import FIRST_STEP, Event

_STRETCH = 100
"""How many events `latest` reads at a time."""
_MOST_STRETCHES = 50
_SETTLING = {kind for kind, status in STATUS.items() if status != "running"} - {RELEASE}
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

    Only a page's columns are kept, not its events, so a long history takes little more memory than
    its frame. `attrs["context"]` names the columns of the context.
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
    context, others = _context_columns(contexts)
    if others is not None:
        own["other_context"] = others
    result = pd.concat([own, context], axis=1)
    result.attrs = {"context": list(context.columns)}
    return result


def running(snapshot: Snapshot, limit: int | None, after: int) -> pd.DataFrame:
    """The tests that have no decision yet, oldest first."""
    found = search.running_tests(snapshot, limit, after)
    tests = frame([found])
    last_event = moment(snapshot.tally().clock)
    now = max(datetime.now(UTC), last_event)  # another writer's clock may be ahead of ours
    tests["age"] = now - tests["started_at"]
    tests["position"] = np.array([test.opening.position for test in found], np.int64)
    own = ["id", "level", "stake", "group", "started_at", "age", "position", "other_context"]
    names = [name for name in own if name in tests]
    names += tests.attrs["context"]
    return tests[names]


def outline(snapshot: Snapshot, points: int) -> pd.DataFrame:
    """The tests at evenly spaced positions, the first and the last among them."""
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
        return tests, found[count - 1].seq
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
        columns["e_value"] = np.array([event and event.e_value for event in results], float)
    if any(event.detail for event in (*openings, *answers)):
        pairs = zip(openings, answers, strict=True)
        details = [load(first.detail) | load(last.detail) for first, last in pairs]
        columns |= _detail_columns(details)
    return pd.DataFrame(columns)


def _detail_columns(details: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Columns for what events keep as JSON: weights, effects, intervals and marks."""
    for detail in details:
        if "interval" in detail:
            detail["low"], detail["high"] = map(float, detail["interval"])
    present = {name for detail in details for name in detail}
    if present & {"effect", "relative_effect"}:
        present.add("higher_is_better")  # without the column, a table means "yes" for every row
    columns = {}
    for name in _DETAILS:
        if name in present:
            columns[name] = [detail.get(name) for detail in details]
    for name, applies in (("peeked", was_peeked), ("lagged", was_lagged)):
        if any(map(applies, details)):
            columns[name] = list(map(applies, details))
    return columns


def _context_columns(texts: list[str | None]) -> tuple[pd.DataFrame, list[str | None] | None]:
    """A column for each key. If there are too many, the rare ones come as JSON for each test."""
    records = [load(text) for text in texts]
    uses = Counter(key for record in records for key in record)
    keys = set(uses)
    others = None
    if len(keys) > MAX_CONTEXT_KEYS:
        common = uses.most_common(MAX_CONTEXT_KEYS)
        keys = {key for key, count in common if count >= _RARE * len(records)}
        others = [
            dump({key: cell for key, cell in record.items() if key not in keys})
            for record in records
        ]
    context = pd.DataFrame(records, columns=list(keys), index=range(len(records)))
    return context.rename(columns=_column).sort_index(axis=1), others


def _column(key: str) -> str:
    """The column of a context key, prefixed if it could be taken for one of our own."""
    if key in OWN_COLUMNS or key.startswith(CONTEXT_PREFIX):
        return CONTEXT_PREFIX + key
    return key


def _times(microseconds: Sequence[int | None]) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.array(microseconds, "datetime64[us]"), tz=UTC)
