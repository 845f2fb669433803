"""A stream's log as it stood at one head, with the events that a pending write has added."""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from alphainvest.errors import VerificationError
from alphainvest.inputs.values import normal_name
from alphainvest.records import TestStatus
from alphainvest.stream.events import EXPERIMENT, HOLD, LOOK, START, STATUS, Tally
from alphainvest_storage.rows import FIRST_STEP, LAST_STEP, NO_TEST, RETRACT_STEP, Event, Head

if TYPE_CHECKING:
    from alphainvest_storage.log import Log

T = TypeVar("T")

Query = Callable[["Log"], T]
"""Reads something from one stream's log."""

Reader = Callable[[Query[Any]], Any]
"""Runs a query on the log, in a transaction of its own or in one that is under way."""


_Cache = dict[str, Sequence[Event]]


@dataclass(slots=True)
class StoredTest:
    """What the log holds of one test.

    Attributes:
        opening: Its first event, which fixed its level.
        ending: The event at which the rule heard the outcome, if that is not the opening.
        peeked: Whether there are looks.
    """

    opening: Event
    ending: Event | None = None
    retraction: Event | None = None
    peeked: bool = False

    @property
    def outcome(self) -> Event | None:
        """The event that decided or ended the test; None while it runs."""
        return self.ending if self.opening.kind == START else self.opening

    @property
    def answer(self) -> Event:
        """The event that says where the test stands now, looks apart."""
        return self.retraction or self.outcome or self.opening

    @property
    def status(self) -> TestStatus:
        """Where the test stands now, in a user's words."""
        return STATUS[self.answer.kind]


def by_test(events: Iterable[Event]) -> dict[str, StoredTest]:
    """Events sorted into their tests. Each test's opening must be among them."""
    events = list(events)
    tests = {event.test_id: StoredTest(event) for event in events if event.step == FIRST_STEP}
    for event in events:
        if event.step == LAST_STEP:
            tests[event.test_id].ending = event
        elif event.step == RETRACT_STEP:
            tests[event.test_id].retraction = event
        elif event.kind == LOOK:
            tests[event.test_id].peeked = True
    return tests


class Snapshot:
    """A stream's log up to one head, and the events that a pending write has added after it.

    The log only grows, so leaving out later events gives a snapshot with no lock. Most look-ups see
    the added events too; `query`, `current` and `stored` do not.

    Args:
        head: The stream's row at that moment.
        read: None for a stream that is not stored yet. All its events are then in `added`.
    """

    def __init__(self, head: Head, read: Reader | None) -> None:
        self.head = head
        self.added: list[Event] = []
        self._read = read
        self._of_tests: _Cache = {}
        self._of_groups: _Cache = {}
        self._of_experiments: _Cache = {}
        self._index: dict[Hashable, list[Event]] = defaultdict(list)
        self._indexed = 0

    @property
    def is_stored(self) -> bool:
        """Whether the database has the stream."""
        return self._read is not None

    def tally(self) -> Tally:
        """A copy of the head's tally, which the caller may change. It leaves out the added events.

        Raises:
            VerificationError: The stream's row holds no tally that can be read.
        """
        try:
            return Tally(**orjson.loads(self.head.tally))
        except (ValueError, TypeError):
            raise VerificationError(f"the row of stream {self.head.name!r} is damaged") from None

    def query(self, query: Query[T], if_not_stored: T) -> T:
        """What a query finds in the database as it is now, which may be past the head."""
        if self._read is None:
            return if_not_stored
        found: T = self._read(query)
        return found

    def current(self, query: Query[list[T]]) -> list[T]:
        """As `query`, for one that gives a list: an empty one if the stream is not stored."""
        nothing: list[T] = []
        return self.query(query, nothing)

    def stored(self, query: Query[list[Event]]) -> list[Event]:
        """The events up to the head that a query finds."""
        last = self.head.seq
        return [event for event in self.current(query) if event.seq <= last]

    def tests(self, ids: Iterable[str]) -> dict[str, StoredTest]:
        """Those of the tests that are known. The database is asked once for each."""
        events = self._find(ids, self._of_tests, lambda log, new: log.of_tests(new), "test_id")
        return by_test(events)

    def groups(self, names: Iterable[str]) -> list[Event]:
        """The openings and endings of these groups' members."""
        return self._find(names, self._of_groups, lambda log, new: log.of_groups(new), "group_id")

    def assume_new(self, test: str) -> None:
        """Take it that the database lacks a test. The commit must then check that."""
        self._of_tests[test] = ()

    def at_positions(self, positions: Sequence[int]) -> list[Event]:
        """The openings, endings and retractions of the tests at these positions."""
        found = self.stored(lambda log: log.at_positions(positions))
        return found + self._among_added("position", positions)

    def held(self, before: int) -> list[Event]:
        """The openings of the tests before a position that wait for their release, in order."""
        positions = self.current(lambda log: log.open_positions(held=True, after=0, before=before))
        for event in self._among_added("kind", [HOLD]):
            positions.append(event.position or 0)
        earlier = [position for position in positions if position < before]
        tests = by_test(self.at_positions(earlier))
        waiting = [test.opening for test in tests.values() if test.ending is None]
        return sorted(waiting)

    def latest_look(self, test: str) -> Event:
        """The latest look at a test that has been peeked at."""
        found = self.stored(lambda log: log.latest_look(test, self.head.seq))
        added = self._among_added("test_id", [test])
        found += [event for event in added if event.kind == LOOK]
        return found[-1]

    def find(self, step: int, name: str = NO_TEST) -> Event | None:
        """The event with this step and name, if there is one."""
        found = self._among_added("step", [(name, step)])
        found = found or self.stored(lambda log: log.at_step(step, name))
        return found[0] if found else None

    def note(self, step: int, name: str = NO_TEST) -> Event:
        """An event that must be there."""
        event = self.find(step, name)
        if event is None:
            raise VerificationError(f"stream {self.head.name!r} has lost an event; run verify")
        return event

    def experiments(self, names: Iterable[str]) -> dict[str, Event]:
        """The latest event of each of the experiments that is known.

        Outside a lock it may be later than the head; a write that used it is then not committed.
        """
        names = list(names)
        if missing := [name for name in names if name not in self._of_experiments]:
            self._of_experiments.update(dict.fromkeys(missing, ()))
            latest = self.current(lambda log: log.latest_of_experiments(missing))
            for event in latest:
                self._of_experiments[event.test_id] = [event]
        stored = [event for name in names for event in self._of_experiments[name]]
        added = self._among_added(EXPERIMENT, names)
        return {event.test_id: event for event in stored + added}

    def experiment_log(self, name: str) -> list[Event]:
        """An experiment's events, in order."""
        stored = self.stored(lambda log: log.of_experiment(name))
        return stored + self._among_added(EXPERIMENT, [name])

    def stored_ids(self, spellings: dict[str, str]) -> dict[str, str]:
        """Which ids mean a test that format 1 stored under another spelling, and which test.

        `spellings` has each id as the caller spelt it. Format 1 could hold one id in several
        spellings, as several tests; the caller's own spelling then chooses among them.
        """
        openings = self.stored(lambda log: log.respelt_openings([*spellings]))
        others = defaultdict(list)
        for event in sorted(openings):
            others[normal_name(event.test_id)].append(event.test_id)
        plain = self.tests(others)
        meant = {}
        for test, stored in others.items():
            if spellings[test] in stored:
                meant[test] = spellings[test]
            elif test not in plain:
                meant[test] = stored[0]
        return meant

    def _find(
        self,
        keys: Iterable[str],
        cache: _Cache,
        query: Callable[["Log", list[str]], list[Event]],
        column: str,
    ) -> list[Event]:
        """The stored and the added events whose `column` has one of the keys.

        Args:
            cache: The stored events by key. A key with none is kept too, so it is asked for once.
            query: Reads the events of the keys that the cache lacks.
        """
        keys = list(dict.fromkeys(keys))
        if missing := [key for key in keys if key not in cache]:
            cache.update(dict.fromkeys(missing, ()))
            fetched = defaultdict(list)
            for event in self.stored(lambda log: query(log, missing)):
                fetched[getattr(event, column)].append(event)
            cache.update(fetched)
        stored = [event for key in keys for event in cache[key]]
        return stored + self._among_added(column, keys)

    def _among_added(self, column: str, values: Iterable[Hashable]) -> list[Event]:
        """The added events with one of these values. `column` is one of those in `_keys`."""
        # Indexed only when asked, as most writes never read their own events.
        for event in self.added[self._indexed :]:
            for key in _keys(event):
                self._index[key].append(event)
        self._indexed = len(self.added)
        if not self._index:
            return []
        found: list[Event] = []
        for value in values:
            found += self._index.get((column, value), ())
        return found


def _keys(event: Event) -> list[Hashable]:
    """Under what an added event can be found, as pairs of a column and a value.

    They mirror the log's own queries, so an event is found alike before and after its commit.
    """
    keys: list[Hashable] = [("step", (event.test_id, event.step))]
    if event.kind == EXPERIMENT:
        keys.append((EXPERIMENT, event.test_id))
    elif event.kind in STATUS:
        keys.append(("test_id", event.test_id))
        if event.group_id is not None:
            keys.append(("group_id", event.group_id))
        if event.kind == HOLD:
            keys.append(("kind", HOLD))
        if event.kind != LOOK:
            keys.append(("position", event.position))
    return keys


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn Python's collector of cycles off for a block that makes many rows.

    Rows make millions of tuples and no cycles; searching them would take a third of the time.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
