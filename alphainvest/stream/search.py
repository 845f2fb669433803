"""Find a stream's tests or experiments by outcome, context, time and name, a page at a time.

The database narrows the rows down as far as it can. Python then has the last word on names and
contexts, so that a search gives the same answer in every database.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any

from alphainvest.errors import InputError
from alphainvest.inputs import values
from alphainvest.inputs.values import normal_name
from alphainvest.stream.events import HOLD, START, STATUS, TEST, load, microseconds
from alphainvest.stream.sameness import is_word, same_cell
from alphainvest.stream.snapshot import Snapshot, StoredTest, by_test
from alphainvest.wording import shown
from alphainvest_storage.rows import Event, Search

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
        search: object = None,
        matching: object = None,
        context: object = None,
        since: object = None,
        until: object = None,
        side: bool = False,
    ) -> "Filter":
        """Check a user's arguments, which `Stream.history` documents."""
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
        """What the database can check of the filter. It may let more through: `admits` is exact.

        Args:
            kinds: The kinds of event, or the verdicts, that give the wanted outcome.
            rejected: Only discoveries.
        """
        # A number has many spellings, so only its key is looked for.
        words = filter(is_word, self.context.values())
        in_context = [*self.context, *words]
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
        if not self.context:
            return True
        stored = load(event.context)
        wanted = self.context.items()
        return all(same_cell(stored.get(key), cell) for key, cell in wanted)


def pages_of_tests(
    snapshot: Snapshot, wanted: Filter, limit: int | None, newest_first: bool, after: int | None
) -> Iterator[list[StoredTest]]:
    """The tests that a filter admits, in pages, some of which may be empty.

    The first read is no larger than the limit. Later ones grow, as the filter drops what it reads.

    Args:
        limit: At most this many tests in all.
        after: Go on from the test that this event opened.
    """
    if wanted.outcome is not None and wanted.outcome not in OUTCOMES:
        choices = ", ".join(OUTCOMES)
        raise InputError(f"outcome is {shown(wanted.outcome)}; give one of {choices}")
    kinds = [kind for kind, status in STATUS.items() if status == wanted.outcome]
    search = wanted.search(kinds, rejected=wanted.outcome == "discovery")
    last = snapshot.head.seq
    left = last if limit is None else limit
    count = min(PAGE, left)
    while left:
        openings = snapshot.stored(
            lambda log: log.openings(search, last, count, newest_first, after)  # noqa: B023
        )
        admitted = openings
        if wanted.matching or wanted.context:
            admitted = list(filter(wanted.admits, openings))
        tests = with_endings(snapshot, admitted)
        if wanted.outcome is not None:
            tests = [test for test in tests if _has_outcome(test, wanted.outcome)]
        page = tests[:left]
        yield page
        left -= len(page)
        if len(openings) < count:
            return
        after = openings[-1].seq
        count = _next_page_size(count)


def with_endings(snapshot: Snapshot, openings: Sequence[Event]) -> list[StoredTest]:
    """The tests that these events opened, with whatever became of them.

    A whole test has no later event unless it was retracted, so most need no further read.
    """
    may_go_on = {START, HOLD}
    if snapshot.tally().retractions:
        may_go_on.add(TEST)
    positions = [event.position or 0 for event in openings if event.kind in may_go_on]
    known = {}
    if positions:
        known = by_test(snapshot.at_positions(positions))
    return [known.get(event.test_id) or StoredTest(event) for event in openings]


def running_tests(snapshot: Snapshot, limit: int | None, after: int) -> list[StoredTest]:
    """The tests that have no decision yet and follow position `after`, oldest first."""
    before = snapshot.tally().tests + 1
    positions = snapshot.current(
        lambda log: log.open_positions(held=False, after=after, before=before, limit=limit)
    )
    tests = by_test(snapshot.at_positions(positions)).values()
    return sorted(tests, key=lambda test: test.opening.seq)


def experiments(
    snapshot: Snapshot, wanted: Filter, limit: int, newest_first: bool, after: str | None
) -> list[Event]:
    """The latest event of each experiment that a filter admits.

    Args:
        limit: At most this many.
        after: Go on from the experiment with this name.
    """
    search = wanted.search([wanted.outcome] if wanted.outcome else [])
    found: list[Event] = []
    count = min(PAGE, limit)
    while len(found) < limit:
        events = snapshot.current(
            lambda log: log.list_experiments(search, count, newest_first, after)  # noqa: B023
        )
        found += filter(wanted.admits, events)
        if len(events) < count:
            break
        after = events[-1].test_id
        count = _next_page_size(count)
    return found[:limit]


def verdict_counts(snapshot: Snapshot) -> dict[str, int]:
    """How many experiments have each verdict."""
    return snapshot.query(lambda log: log.count_verdicts(), {})


def _next_page_size(size: int) -> int:
    """Pages double, so that a filter that admits few rows costs few queries."""
    doubled = max(2 * size, _SMALLEST_PAGE)
    return min(PAGE, doubled)


def _has_outcome(test: StoredTest, outcome: str) -> bool:
    """A finished test has two outcomes: "finished", and whether it is a discovery."""
    status = test.status
    if status != "finished":
        return outcome == status
    verdict = "discovery" if test.answer.rejected else "no discovery"
    return outcome in (status, verdict)


def _text(value: object, what: str) -> str | None:
    """Checked text to search for. Blank text, as from an empty search box, is no condition."""
    is_blank = isinstance(value, str) and not normal_name(value)
    if value is None or is_blank:
        return None
    return values.check_name(value, what)


def _time(value: object, what: str) -> int | None:
    """A time, a date or ISO text, as events keep their time. A date means its midnight."""
    if value is None:
        return None
    moment = value
    if isinstance(value, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
    if not isinstance(moment, date):
        raise InputError(f"{what} is {shown(value)}; give a time, or text such as 2024-01-31")
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return microseconds(moment)
