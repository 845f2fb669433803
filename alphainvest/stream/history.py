"""A stream's tests as frames, page by page."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.inputs.table import CONTEXT_PREFIX, OWN_COLUMNS
from alphainvest.stream.entries import (
    HOLD,
    RELEASE,
    START,
    STATUS,
    load,
    moment,
    was_lagged,
    was_peeked,
)
from alphainvest.stream.reconcile import by_test
from alphainvest.stream.steps import INPUTS
from alphainvest.stream.view import View
from alphainvest_storage.schema import FIRST_STEP, LAST_STEP, Event

_PAGE = 10_000
_STRETCH, _MOST_STRETCHES = 100, 50
_DECIDING = {kind for kind, status in STATUS.items() if status != "running"} - {RELEASE}
# A replay of the history must not take a lag for an order: the times already hold that.
_DETAILS = (*(name for name in INPUTS if name != "lag"), "effect", "direction", "reason")


def pages(
    view: View,
    limit: int | None = None,
    newest_first: bool = False,
    after: int | None = None,
    search: str | None = None,
) -> Iterator[pd.DataFrame]:
    """At least one frame. `after` is the `event` of a row."""
    left = view.head.seq if limit is None else limit
    while True:
        count = min(_PAGE, left)
        openings = _openings(view, count, newest_first, after, search)
        yield frame(view, openings)
        left -= len(openings)
        if len(openings) < count or not left:
            return
        after = openings[-1].seq


def whole(frames: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """Pages joined into one frame."""
    first, *rest = frames
    parts = [first, *(page for page in rest if len(page))]
    context = sorted({name for page in parts for name in page.attrs["context"]})
    joined = pd.concat(parts, ignore_index=True)
    joined = joined[[name for name in joined.columns if name not in context] + context]
    joined.attrs = {"context": context}
    return joined


def frame(view: View, openings: Sequence[Event]) -> pd.DataFrame:
    """A row for each test, from its opening event and its ending."""
    apart = [event.position or 0 for event in openings if event.kind in (START, HOLD)]
    found = view.events(lambda log: log.at_positions(apart))
    endings = {event.test_id: event for event in found if event.step == LAST_STEP}
    lasts = [endings.get(event.test_id, event) for event in openings]
    outcomes = [a if a.kind == HOLD else b for a, b in zip(openings, lasts, strict=True)]
    columns: dict[str, Any] = {
        "id": pd.array([event.test_id for event in openings], "str"),
        "p_value": np.array([event.p_value for event in outcomes], float),
        "level": np.array([event.level for event in openings], float),
        "rejected": np.array([event.rejected for event in outcomes], bool),
        "wealth": np.array([event.wealth for event in lasts], float),
        "status": pd.array([STATUS[event.kind] for event in outcomes], "str"),
        "group": pd.Series([event.group_id for event in openings], dtype=object),
        "started_at": _times([event.at for event in openings]),
        "finished_at": _times([None if each.kind in (START, HOLD) else each.at for each in lasts]),
        "stake": np.array([event.stake for event in openings], float),
        "event": np.array([event.seq for event in openings], np.int64),
    }
    if any(event.e_value is not None for event in outcomes):
        columns["e_value"] = np.array([event.e_value for event in outcomes], float)
    if any(event.detail for event in (*openings, *outcomes)):
        pairs = zip(openings, outcomes, strict=True)
        columns |= _detail_columns([load(a.detail) | load(b.detail) for a, b in pairs])
    context = pd.DataFrame([load(event.context) for event in openings]).rename(columns=_column)
    result = pd.concat([pd.DataFrame(columns), context[sorted(context.columns)]], axis=1)
    result.attrs = {"context": sorted(context.columns)}
    return result


def running(view: View) -> pd.DataFrame:
    """The tests that have no decision yet, oldest first."""
    positions = view.tally().running()
    tests = frame(view, sorted(view.events(lambda log: log.at_positions(positions))))
    tests["age"] = max(datetime.now(UTC), moment(view.tally().clock)) - tests["started_at"]
    return tests[["id", "level", "stake", "group", "started_at", "age", *tests.attrs["context"]]]


def outline(view: View, points: int) -> pd.DataFrame:
    """The tests at evenly spaced positions, the first and the last among them."""
    count = view.tally().tests
    positions = np.linspace(1, count, min(count, points)).round().astype(int).tolist()
    events = sorted(view.events(lambda log: log.at_positions(positions)))
    openings = [event._replace(context=None) for event in events if event.step == FIRST_STEP]
    return frame(view, openings).assign(position=positions)


def latest(view: View, count: int, before: int | None) -> tuple[pd.DataFrame, int | None]:
    """The tests last decided before an event, and the event from which to go on."""
    end = view.head.seq + 1 if before is None else min(before, view.head.seq + 1)
    found: list[Event] = []
    for _ in range(_MOST_STRETCHES):
        if len(found) > count or end <= 1:
            break
        events = view.events(methodcaller("between", end - _STRETCH, end - 1))
        found += [event for event in reversed(events) if event.kind in _DECIDING]
        end -= _STRETCH
    ids = [event.test_id for event in found[:count]]
    known = by_test(view.events(lambda log: log.of_tests(ids)))
    following = found[count - 1].seq if len(found) > count else end if end > 1 else None
    return frame(view, [known[test].opening for test in ids]), following


def _openings(
    view: View, count: int, newest_first: bool, after: int | None, search: str | None
) -> list[Event]:
    return view.events(lambda log: log.openings(view.head.seq, count, newest_first, after, search))


def _detail_columns(details: list[dict[str, Any]]) -> dict[str, list[Any]]:
    present = {name for detail in details for name in detail}
    columns = {name: [each.get(name) for each in details] for name in _DETAILS if name in present}
    for name, applies in (("peeked", was_peeked), ("lagged", was_lagged)):
        if any(map(applies, details)):
            columns[name] = list(map(applies, details))
    return columns


def _column(key: str) -> str:
    taken = key in OWN_COLUMNS or key.startswith(CONTEXT_PREFIX)
    return CONTEXT_PREFIX + key if taken else key


def _times(microseconds: list[Any]) -> Any:
    return pd.DatetimeIndex(np.array(microseconds, "datetime64[us]"), tz=UTC)
