"""A stream's log as it stood at one head, with the events that a pending write has added."""

import gc
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import orjson

from alphainvest.errors import VerificationError
from alphainvest.inputs.values import normal_name
from alphainvest.stream.events import EXPERIMENT, HOLD, LOOK, START, STATUS, Tally
from alphainvest.wording import shown
from alphainvest_storage import indexes
from alphainvest_storage.log import Log
from alphainvest_storage.schema import (
    FIRST_STEP,
    LAST_STEP,
    NO_TEST,
    RETRACT_STEP,
    Event,
    Head,
    chain,
)

T = TypeVar("T")

Reader = Callable[[Callable[[Log], Any]], Any]
"""Runs a query on the log, in a transaction of its own or in one that is under way."""


@dataclass(slots=True)
class StoredTest:
    """What the log holds of one test.

    Attributes:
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
    """The log only grows, so leaving out later events gives a snapshot with no lock.

    `read` is None for a stream that is not stored yet. All its events are in `added`.
    """

    def __init__(self, head: Head, read: Reader | None) -> None:
        self.head = head
        self.added: list[Event] = []
        self._read = read
        self._of_tests: dict[str, Sequence[Event]] = {}
        self._of_groups: dict[str, Sequence[Event]] = {}
        self._of_experiments: dict[str, Sequence[Event]] = {}
        self._index: dict[Hashable, list[Event]] = defaultdict(list)
        self._indexed = 0

    @property
    def is_stored(self) -> bool:
        """Whether the database has the stream."""
        return self._read is not None

    def tally(self) -> Tally:
        """A copy of the head's tally."""
        try:
            return Tally(**orjson.loads(self.head.tally))
        except (ValueError, TypeError):
            raise VerificationError(f"the row of stream {self.head.name!r} is damaged") from None

    def query(self, query: Callable[[Log], T], if_not_stored: Any) -> T:
        """What a query finds in the database as it is now."""
        found: T = if_not_stored if self._read is None else self._read(query)
        return found

    def stored(self, query: Callable[[Log], list[Event]]) -> list[Event]:
        """The events up to the head that a query finds."""
        last = self.head.seq
        return [event for event in self.query(query, []) if event.seq <= last]

    def tests(self, ids: Iterable[str]) -> dict[str, StoredTest]:
        """Those of the tests that are known. The database is asked once for each."""
        return by_test(self._find(ids, self._of_tests, Log.of_tests, "test_id"))

    def groups(self, names: Iterable[str]) -> list[Event]:
        """The openings and endings of these groups' members."""
        return self._find(names, self._of_groups, Log.of_groups, "group_id")

    def assume_new(self, test: str) -> None:
        """Take it that the database lacks a test. The commit must then check that."""
        self._of_tests[test] = ()

    def at_positions(self, positions: Sequence[int]) -> list[Event]:
        """The openings, endings and retractions of the tests at these positions."""
        found = self.stored(lambda log: log.at_positions(positions))
        return found + self._among_added("position", positions)

    def held(self, before: int) -> list[Event]:
        """The openings of the tests before a position that wait for their release, in order."""
        positions = self.query(lambda log: indexes.open_positions(log, True, 0, before), [])
        positions += [event.position or 0 for event in self._among_added("kind", [HOLD])]
        tests = by_test(self.at_positions([each for each in positions if each < before]))
        return sorted(test.opening for test in tests.values() if test.ending is None)

    def latest_look(self, test: str) -> Event:
        """The latest look at a test that has been peeked at."""
        found = self.stored(lambda log: log.latest_look(test, self.head.seq))
        found += [event for event in self._among_added("test_id", [test]) if event.kind == LOOK]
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
            for event in self.query(lambda log: indexes.latest_of_experiments(log, missing), []):
                self._of_experiments[event.test_id] = [event]
        stored = [event for name in names for event in self._of_experiments[name]]
        return {event.test_id: event for event in stored + self._among_added(EXPERIMENT, names)}

    def experiment_log(self, name: str) -> list[Event]:
        """An experiment's events, in order."""
        stored = self.stored(lambda log: log.of_experiment(name))
        return stored + self._among_added(EXPERIMENT, [name])

    def stored_ids(self, spellings: dict[str, str]) -> dict[str, str]:
        """Which ids mean a test that format 1 stored under another spelling, and which test.

        `spellings` has each id as the caller spelt it. Format 1 could hold one id in several
        spellings, as several tests; the caller's own spelling then chooses among them.
        """
        others = defaultdict(list)
        for event in sorted(self.stored(lambda log: indexes.respelt_openings(log, [*spellings]))):
            others[normal_name(event.test_id)].append(event.test_id)
        plain = self.tests(others)
        meant = {}
        for test, stored in others.items():
            if spellings[test] in stored:
                meant[test] = spellings[test]
            elif test not in plain:
                meant[test] = stored[0]
        return meant

    def undo(self, count: int) -> None:
        """Keep only the first `count` of the added events."""
        for event in reversed(self.added[count : self._indexed]):
            for key in _keys(event):
                self._index[key].pop()
        del self.added[count:]
        self._indexed = min(self._indexed, count)

    def _find(
        self,
        keys: Iterable[str],
        cache: dict[str, Sequence[Event]],
        query: Callable[[Log, list[str]], list[Event]],
        column: str,
    ) -> list[Event]:
        keys = list(dict.fromkeys(keys))
        if missing := [key for key in keys if key not in cache]:
            cache.update(dict.fromkeys(missing, ()))
            fetched = defaultdict(list)
            for event in self.stored(lambda log: query(log, missing)):
                fetched[getattr(event, column)].append(event)
            cache.update(fetched)
        return [event for key in keys for event in cache[key]] + self._among_added(column, keys)

    def _among_added(self, column: str, values: Iterable[Hashable]) -> list[Event]:
        # Indexed only when asked, as most writes never read their own events.
        for event in self.added[self._indexed :]:
            for key in _keys(event):
                self._index[key].append(event)
        self._indexed = len(self.added)
        if not self._index:
            return []
        return [event for value in values for event in self._index.get((column, value), ())]


def _keys(event: Event) -> list[Hashable]:
    """Under what an added event can be found."""
    keys: list[Hashable] = [("step", (event.test_id, event.step))]
    if event.kind == EXPERIMENT:
        keys.append((EXPERIMENT, event.test_id))
    elif event.kind in STATUS:
        keys += [("test_id", event.test_id), ("group_id", event.group_id), ("kind", event.kind)]
        if event.kind != LOOK:
            keys.append(("position", event.position))
    return keys


@contextmanager
def collector_paused() -> Iterator[None]:
    """Rows make millions of tuples and no cycles; searching them would take a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def check_link(stream: str, previous: bytes, event: Event) -> bytes:
    """The event's hash, if it follows from the one before."""
    try:
        intact = chain(previous, event[:-1]) == event.hash
    except (TypeError, struct.error):  # SQLite lets an edit put any type in any column
        intact = False
    if not intact:
        differs(stream, event, "has been edited or moved: its hash does not match")
    return event.hash


def differs(stream: str, event: Event, problem: str) -> NoReturn:
    """Raise the error for an event that is not what it should be."""
    subject = f"{event.kind} {shown(event.test_id)}" if event.test_id else event.kind
    raise VerificationError(f"stream {stream!r}: event {event.seq} ({subject}) {problem}")
