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

_STRETCH, _MOST_STRETCHES = 100, 50
_DECIDING = {kind for kind, status in STATUS.items() if status != "running"} - {RELEASE}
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
    """A row for each test of some pages."""
    parts, contexts = [], []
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
    now = max(datetime.now(UTC), moment(snapshot.tally().clock))
    tests["age"] = now - tests["started_at"]
    tests["position"] = np.array([test.opening.position for test in found], np.int64)
    own = ["id", "level", "stake", "group", "started_at", "age", "position", "other_context"]
    names: list[str] = [name for name in own if name in tests] + tests.attrs["context"]
    return tests[names]


def outline(snapshot: Snapshot, points: int) -> pd.DataFrame:
    """The tests at evenly spaced positions, the first and the last among them."""
    positions = _evenly(snapshot.tally().tests, points)
    events = sorted(snapshot.at_positions(positions))
    tests = search.with_endings(snapshot, [event for event in events if event.step == FIRST_STEP])
    for test in tests:
        test.opening = test.opening._replace(context=None)
    return frame([tests]).assign(position=positions)


def wealth_path(snapshot: Snapshot, points: int) -> pd.DataFrame:
    """The wealth after evenly spaced events, the first and the last among them."""
    numbers = _evenly(snapshot.head.seq, points)
    events = sorted(snapshot.stored(lambda log: log.numbered(numbers))) or snapshot.added[-1:]
    columns = {
        "event": np.array([event.seq for event in events], np.int64),
        "at": _times([event.at for event in events]),
        "wealth": np.array([event.wealth for event in events], float),
    }
    return pd.DataFrame(columns)


def latest(snapshot: Snapshot, count: int, before: int | None) -> tuple[pd.DataFrame, int | None]:
    """The tests last decided before an event, and the event from which to go on."""
    end = min(before or snapshot.head.seq + 1, snapshot.head.seq + 1)
    found: list[Event] = []
    for _ in range(_MOST_STRETCHES):
        if len(found) > count or end <= 1:
            break
        events = snapshot.stored(methodcaller("between", end - _STRETCH, end - 1))
        found += [each for each in reversed(events) if each.kind in _DECIDING and not on_side(each)]
        end -= _STRETCH
    ids = dict.fromkeys(event.test_id for event in found[:count])
    known = snapshot.tests(ids)
    following = end if end > 1 else None
    if len(found) > count:
        following = found[count - 1].seq
    return frame([[known[test] for test in ids]]), following


def _evenly(last: int, points: int) -> list[int]:
    numbers: list[int] = np.linspace(1, last, min(last, points)).round().astype(int).tolist()
    return numbers


def _own_columns(tests: Sequence[StoredTest]) -> pd.DataFrame:
    openings = [test.opening for test in tests]
    answers = [test.answer for test in tests]
    # A retracted test shows no result, so that no replay of the history finds it again.
    results = [None if test.retraction else test.answer for test in tests]
    heard = [test.ending or test.opening for test in tests]
    columns: dict[str, Any] = {
        "id": pd.array([event.test_id for event in openings], TEXT),
        "p_value": np.array([event and event.p_value for event in results], float),
        "level": np.array([event.level for event in openings], float),
        "rejected": np.array([event.rejected for event in answers], bool),
        "wealth": np.array([event.wealth for event in answers], float),
        "status": pd.array([STATUS[event.kind] for event in answers], TEXT),
        "group": pd.Series([event.group_id for event in openings], dtype=object),
        "started_at": _times([event.at for event in openings]),
        "finished_at": _times([None if each.kind in (START, HOLD) else each.at for each in heard]),
        "stake": np.array([event.stake for event in openings], float),
        "event": np.array([event.seq for event in openings], np.int64),
    }
    if any(event.e_value is not None for event in answers):
        columns["e_value"] = np.array([event and event.e_value for event in results], float)
    if any(event.detail for event in (*openings, *answers)):
        pairs = zip(openings, answers, strict=True)
        columns |= _detail_columns(
            [load(first.detail) | load(last.detail) for first, last in pairs]
        )
    return pd.DataFrame(columns)


def _detail_columns(details: list[dict[str, Any]]) -> dict[str, list[Any]]:
    for detail in details:
        if "interval" in detail:
            detail["low"], detail["high"] = map(float, detail["interval"])
    present = {name for detail in details for name in detail}
    if present & {"effect", "relative_effect"}:
        present.add("higher_is_better")  # without the column, a table means "yes" for every row
    columns = {name: [each.get(name) for each in details] for name in _DETAILS if name in present}
    for name, applies in (("peeked", was_peeked), ("lagged", was_lagged)):
        if any(map(applies, details)):
            columns[name] = list(map(applies, details))
    return columns


def _context_columns(texts: list[str | None]) -> tuple[pd.DataFrame, list[str | None] | None]:
    """A column for each key. If there are too many, the rare ones come as JSON for each test."""
    records = [load(text) for text in texts]
    uses = Counter(key for record in records for key in record)
    keys, others = set(uses), None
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
    taken = key in OWN_COLUMNS or key.startswith(CONTEXT_PREFIX)
    return CONTEXT_PREFIX + key if taken else key


def _times(microseconds: list[Any]) -> Any:
    return pd.DatetimeIndex(np.array(microseconds, "datetime64[us]"), tz=UTC)
