"""Read a stream's experiments: pages of them, their paths, and several streams together."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

import orjson

from alphainvest import rules
from alphainvest.errors import InputError
from alphainvest.experiments.records import Advice, Page, Point
from alphainvest.experiments.state import State
from alphainvest.experiments.verdicts import verdict_of
from alphainvest.experiments.writer import find_state, stored_state
from alphainvest.inputs.values import check_count, check_name
from alphainvest.records import Guarantee, Status
from alphainvest.stream import search
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import Snapshot
from alphainvest.wording import listed, shown

if TYPE_CHECKING:
    from alphainvest.stream import Stream

VERDICTS: tuple[str, ...] = get_args(Advice)


@dataclass(frozen=True)
class Pool:
    """Several teams' streams under one statement.

    Attributes:
        streams: Each one's own status.
        guarantee: What holds for the wins of all of them, counted together.
        summary: The same in a sentence.
    """

    streams: list[Status]
    tests: int
    wins: int
    guarantee: Guarantee
    summary: str

    def __str__(self) -> str:
        return self.summary


def page(
    stream: "Stream",
    *,
    verdict: str | None = None,
    context: Mapping[str, Any] | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    matching: str | None = None,
    after: str | None = None,
    limit: int = 100,
) -> Page:
    """A stream's experiments, newest first.

    Args:
        stream: Where they are kept.
        verdict: Only those with this verdict, such as "ship".
        context: Only those whose context has these values, such as {"team": "cart"}.
        since: Only those that started at this time or later.
        until: Only those that started before this time.
        matching: Only those whose name holds this text, in any letter case.
        after: The `next` of the page before.
        limit: The most to give.
    """
    if verdict is not None and verdict not in VERDICTS:
        raise InputError(f"verdict is {shown(verdict)}; it must be one of {listed(VERDICTS)}")
    if check_count(limit, "limit") < 1:
        raise InputError("limit is 0; it must be 1 or more")
    wanted = search.Filter.of(
        outcome=verdict, context=context, since=since, until=until, matching=matching
    )
    last = None if after is None else check_name(after, "after")
    snapshot = stream.ledger.begin().snapshot
    found = search.experiments(snapshot, wanted, limit + 1, newest_first=True, after=last)
    shown_events = found[:limit]
    following = shown_events[-1].test_id if len(found) > limit else None
    verdicts = [verdict_of(stored_state(event)) for event in shown_events]
    return Page(verdicts, following)


def counts(stream: "Stream") -> dict[str, int]:
    """How many of a stream's experiments have each verdict."""
    found = search.verdict_counts(stream.ledger.begin().snapshot)
    return dict.fromkeys(VERDICTS, 0) | found


def other_states(pending: PendingWrite, states: Sequence[State]) -> list[State]:
    """The stream's experiments apart from these, oldest first."""
    if pending.tally.experiments <= len(states):
        return []
    names = {state.name for state in states}
    found = search.experiments(
        pending.snapshot, search.Filter(), sys.maxsize, newest_first=False, after=None
    )
    return [stored_state(event) for event in found if event.test_id not in names]


def path(stream: "Stream", name: str) -> list[Point]:
    """Every look at an experiment, in the order in which they were stored."""
    snapshot = stream.ledger.begin().snapshot
    find_state(snapshot, name)
    return points(snapshot, name)


def points(snapshot: Snapshot, name: str) -> list[Point]:
    """As `path`. An arm or a metric that was named late has its name at every look."""
    events = snapshot.experiment_log(name)
    named = {
        test.id: (test.arm, test.metric, state.run)
        for state in map(stored_state, events)
        for test in state.tests
    }
    found = []
    for event in events:
        data = orjson.loads(event.data or b"{}")
        for test, rows in data.get("path", {}).items():
            for day, units, *rest in rows:
                whole_units = units and round(units)
                found.append(Point(*named[test], day, whole_units, *rest))
    return found


def pooled(streams: Sequence["Stream"]) -> Pool:
    """One statement on the wins of several streams. They may depend on each other in any way.

    Args:
        streams: Each team's own. Choose them before you see their results.

    >>> import alphainvest as ai
    >>> teams = [ai.open_stream(name, "sqlite://", rule="paced") for name in ("cart", "search")]
    >>> print(pooled(teams).guarantee.bound)
    E[false discoveries] ≤ 0.05 · (E[discoveries] + 2)
    """
    names = [stream.name for stream in streams]
    if len(set(map(repr, streams))) < len(names):
        raise InputError(f"a stream is named twice among {listed(names)}; it can count only once")
    statuses = [stream.status() for stream in streams]
    guarantee = rules.pool([status.guarantee for status in statuses])
    tests = sum(status.tests for status in statuses)
    wins = sum(status.discoveries for status in statuses)
    summary = (
        f"The {len(names):,} streams have {wins:,} discoveries in {tests:,} tests. Together, "
        f"{guarantee.bound}, if {guarantee.assumption}."
    )
    return Pool(statuses, tests, wins, guarantee, summary)
