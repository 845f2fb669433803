"""Find a stream's tests or experiments by outcome, context, time and name, a page at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any

from alphainvest.errors import InputError
from alphainvest.inputs import values
from alphainvest.inputs.values import normal_name
from alphainvest.stream.events import HOLD, START, STATUS, TEST, load, microseconds
from alphainvest.stream.retries import is_word, same_cell
from alphainvest.stream.snapshot import Snapshot, StoredTest, by_test
from alphainvest.wording import shown
from alphainvest_storage import indexes
from alphainvest_storage.log import Search
from alphainvest_storage.schema import Event

OUTCOMES = ("discovery", "no discovery", *dict.fromkeys(STATUS.values()))
PAGE = 10_000
_SMALLEST_PAGE = 100


@dataclass(frozen=True)
class Filter:
    """Checked conditions, all of which must hold.

    Attributes:
        outcome: For a test one of `OUTCOMES`; for an experiment, its verdict.
        prefix: The id starts with this.
        matching: The id holds this, which is in lower case.
        since: It started at this time or later, and before `until`.
        side: List the side account in place of the main one.
    """

    outcome: str | None = None
    prefix: str | None = None
    matching: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    since: int | None = None
    until: int | None = None
    side: bool = False

    @classmethod
    def of(
        cls,
        *,
        outcome: str | None = None,
        search: Any = None,
        matching: Any = None,
        context: Any = None,
        since: Any = None,
        until: Any = None,
        side: bool = False,
    ) -> "Filter":
        """From a user's arguments."""
        part = _text(matching, "matching")
        return cls(
            outcome=outcome,
            prefix=_text(search, "search"),
            matching=part and part.lower(),
            context=values.check_context(context),
            since=_time(since, "since"),
            until=_time(until, "until"),
            side=bool(side),
        )

    def search(self, kinds: Sequence[str], rejected: bool = False) -> Search:
        """What the database can check of it."""
        # A number has many spellings, so only its key is looked for.
        in_context = [*self.context, *filter(is_word, self.context.values())]
        return Search(
            prefix=self.prefix,
            in_id=self.matching,
            in_context=in_context,
            since=self.since,
            until=self.until,
            kinds=kinds,
            rejected=rejected,
            side=self.side,
        )

    def admits(self, event: Event) -> bool:
        """Whether a test's opening, or an experiment's event, has the name and the context."""
        if self.matching and self.matching not in normal_name(event.test_id).lower():
            return False
        stored = load(event.context) if self.context else {}
        return all(same_cell(stored.get(key), cell) for key, cell in self.context.items())


def pages_of_tests(
    snapshot: Snapshot, wanted: Filter, limit: int | None, newest_first: bool, after: int | None
) -> Iterator[list[StoredTest]]:
    """The tests that a filter admits, going on from the one that event `after` opened."""
    if wanted.outcome is not None and wanted.outcome not in OUTCOMES:
        raise InputError(f"outcome is {shown(wanted.outcome)}; give one of {', '.join(OUTCOMES)}")
    kinds = [kind for kind, status in STATUS.items() if status == wanted.outcome]
    search = wanted.search(kinds, rejected=wanted.outcome == "discovery")
    left = snapshot.head.seq if limit is None else limit
    count = min(PAGE, left)
    while left:
        last = snapshot.head.seq
        openings = snapshot.stored(
            lambda log: log.openings(search, last, count, newest_first, after)  # noqa: B023
        )
        has_filter = wanted.matching or wanted.context
        tests = with_endings(
            snapshot, list(filter(wanted.admits, openings)) if has_filter else openings
        )
        if wanted.outcome is not None:
            tests = [test for test in tests if _has_outcome(test, wanted.outcome)]
        yield tests[:left]
        left -= len(tests[:left])
        if len(openings) < count:
            return
        after = openings[-1].seq
        count = min(PAGE, max(2 * count, _SMALLEST_PAGE))


def with_endings(snapshot: Snapshot, openings: Sequence[Event]) -> list[StoredTest]:
    """The tests that these events opened."""
    may_go_on = (START, HOLD, TEST) if snapshot.tally().retractions else (START, HOLD)
    positions = [event.position or 0 for event in openings if event.kind in may_go_on]
    known = by_test(snapshot.at_positions(positions)) if positions else {}
    return [known.get(event.test_id) or StoredTest(event) for event in openings]


def running_tests(snapshot: Snapshot, limit: int | None, after: int) -> list[StoredTest]:
    """The tests that have no decision yet and follow position `after`, oldest first."""
    before = snapshot.tally().tests + 1
    positions = snapshot.query(
        lambda log: indexes.open_positions(log, False, after, before, limit), []
    )
    tests = by_test(snapshot.at_positions(positions)).values()
    return sorted(tests, key=lambda test: test.opening.seq)


def experiments(
    snapshot: Snapshot, wanted: Filter, limit: int, newest_first: bool, after: str | None
) -> list[Event]:
    """The latest events of the experiments that a filter admits, going on from a name."""
    search = wanted.search([wanted.outcome] if wanted.outcome else [])
    found: list[Event] = []
    count = min(PAGE, limit)
    while len(found) < limit:
        events = snapshot.query(
            lambda log: indexes.list_experiments(log, search, count, newest_first, after),  # noqa: B023
            [],
        )
        found += filter(wanted.admits, events)
        if len(events) < count:
            break
        after = events[-1].test_id
        count = min(PAGE, max(2 * count, _SMALLEST_PAGE))
    return found[:limit]


def verdict_counts(snapshot: Snapshot) -> dict[str, int]:
    """How many experiments have each verdict."""
    return snapshot.query(indexes.count_verdicts, {})


def _has_outcome(test: StoredTest, outcome: str) -> bool:
    status = STATUS[test.answer.kind]
    if status != "finished":
        return outcome == status
    return outcome in (status, "discovery" if test.answer.rejected else "no discovery")


def _text(value: Any, what: str) -> str | None:
    if value is None or (isinstance(value, str) and not normal_name(value)):
        return None
    return values.check_name(value, what)


def _time(value: Any, what: str) -> int | None:
    if value is None:
        return None
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        moment = None
    if not isinstance(moment, date):
        raise InputError(f"{what} is {shown(value)}; give a time, or text such as 2024-01-31")
    return microseconds(
        moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    )
