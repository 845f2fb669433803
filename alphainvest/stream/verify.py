"""Recompute a stream from its log, with the stored models, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from alphainvest.context.table import Context
from alphainvest.errors import InputError, VerificationError
from alphainvest.records import Progress
from alphainvest.rules import Usage
from alphainvest.stream.accounts import Accounts, from_bytes, to_bytes
from alphainvest.stream.events import (
    CANCEL,
    CHANGE,
    CORRECTIONS,
    ENDING,
    GRANT,
    INVALID,
    STARTING,
    STATUS,
    Tally,
    index_changes,
    load,
    old_spellings,
    on_side,
)
from alphainvest.stream.models import FitNeeded, LoggedModels
from alphainvest.stream.operations import Operations, Outcomes, Source, runs
from alphainvest.stream.settings import Setup
from alphainvest.stream.snapshot import Snapshot, by_test, check_link, collector_paused, differs
from alphainvest.wording import shown
from alphainvest_storage import heads, indexes
from alphainvest_storage.log import Log
from alphainvest_storage.schema import Event

_PAGE = 10_000
_TOLERANCE = 1e-9
"""Relative. Another machine's exp and log may differ in the last bits."""
_RUN_ALONE = CORRECTIONS | {GRANT, CHANGE}


@collector_paused()
def verify(setup: Setup, snapshot: Snapshot, progress: Progress | None = None) -> int:
    """The number of events, all of which agree with the rule and the chain of hashes."""
    if not snapshot.is_stored:
        return 0
    audit = _Audit(setup, snapshot)
    waiting: list[Event] = []
    for page in chained_pages(snapshot):
        waiting += page
        cut = audit.safe_cut(waiting)
        audit.recompute(waiting[:cut])
        del waiting[:cut]
        if progress and page:
            progress(page[-1].seq, snapshot.head.seq)
    audit.recompute(waiting)
    audit.compare_head()
    audit.compare_indexes()
    return snapshot.head.seq


def chained_pages(snapshot: Snapshot) -> Iterator[list[Event]]:
    """The log in order. It yields the events before a broken link, and then raises."""
    if not snapshot.is_stored:
        yield snapshot.added
        return
    digest, head = b"", snapshot.head
    for first in range(1, head.seq + 1, _PAGE):
        last = min(first + _PAGE - 1, head.seq)
        page = snapshot.stored(lambda log: log.between(first, last))  # noqa: B023
        for count, seq in enumerate(range(first, last + 1)):
            try:
                if count == len(page) or page[count].seq != seq:
                    raise VerificationError(f"stream {head.name!r}: event {seq} has been removed")
                digest = check_link(head.name, digest, page[count])
            except VerificationError:
                yield page[:count]
                raise
        yield page
    if digest != head.hash:
        raise VerificationError(f"stream {head.name!r}: the log does not end where its row says")


class _Audit:
    """The accounts and the indexes, as the log implies them."""

    def __init__(self, setup: Setup, snapshot: Snapshot) -> None:
        self._setup = setup
        self._snapshot = snapshot
        self._name = snapshot.head.name
        self._stored_tally = snapshot.tally()
        self._accounts = Accounts(setup, Tally(), setup.decider(Tally()).rule.initial_state())
        self._indexes = indexes.IndexChanges()
        self._open: dict[str, Event] = {}

    def safe_cut(self, events: list[Event]) -> int:
        """How many events can run now. A rule that decides by batch needs each batch whole."""
        if not self._accounts.decider.rule.refuses & Usage.PENDING:
            return len(events)
        cut = running = 0
        for count, event in enumerate(events, 1):
            if not on_side(event):
                running += (event.kind in STARTING) - (event.kind in ENDING)
            if not running:
                cut = count
        return cut

    def recompute(self, events: list[Event]) -> None:
        """Run the next events, and compare each with what is stored."""
        for alone, part in runs([event.kind in _RUN_ALONE and event.seq for event in events]):
            tests = [event for event in events[part] if event.kind in STATUS]
            try:
                self._take_notes([event for event in events[part] if event.kind not in STATUS])
                if alone and tests:
                    self._correct(tests[0])
                    continue
                for side, stretch in runs(list(map(on_side, tests))):
                    self._run(tests[stretch], side)
            except InputError as error:
                if not alone:
                    raise
                differs(self._name, events[part][0], f"is one that the rule refuses: {error}")
        if events:
            self._accounts.tally.clock = events[-1].at
        index_changes(events, self._indexes)
        self._indexes.spellings |= old_spellings(events)

    def compare_head(self) -> None:
        """Check the stream's row against the whole log."""
        self._accounts.tally.spellings = len(self._indexes.spellings)
        stored, right = asdict(self._stored_tally), asdict(self._accounts.tally)
        if _close(*(to_bytes(np.array(tally["side_state"])) for tally in (stored, right))):
            del right["side_state"]
        for field, value in right.items():
            if stored[field] != value:
                raise VerificationError(
                    f"stream {self._name!r}: its row has {field} {shown(stored[field])}, "
                    f"but the log gives {shown(value)}"
                )
        if not _close(self._snapshot.head.state, to_bytes(self._accounts.state)):
            problem = "its row's state is not what the log gives"
            raise VerificationError(f"stream {self._name!r}: {problem}")

    def compare_indexes(self) -> None:
        """Check the indexes against the log, with the events that have come meanwhile."""

        def read(log: Log) -> tuple[indexes.IndexChanges, int | None]:
            before = heads.last_seq(log)
            stored = indexes.read_indexes(log)
            return stored, before if heads.last_seq(log) == before else None

        stored, last = self._snapshot.query(read, (self._indexes, None))
        if last is None:  # a write came between the reads, so they need not agree
            return
        first = self._snapshot.head.seq + 1
        index_changes(self._snapshot.query(lambda log: log.between(first, last), []), self._indexes)
        for name, index in vars(self._indexes).items():
            if index != getattr(stored, name):
                problem = f"the index of {name.replace('opened', 'open tests')} has been edited"
                raise VerificationError(f"stream {self._name!r}: {problem}")

    def _take_notes(self, notes: list[Event]) -> None:
        for note in notes:
            self._accounts.note(note.kind, note.step, load(note.detail), note.data)

    def _run(self, events: list[Event], side: bool) -> None:
        decider = self._accounts.decider
        operations = _as_operations(events)
        models = LoggedModels(decider, self._setup, self._snapshot, self._stored_tally)
        try:
            outcomes = self._accounts.run(operations, self._openings(events), side, models)
        except FitNeeded as needed:
            problem = f"model {needed.number} is missing"
            raise VerificationError(f"stream {self._name!r}: {problem}") from None
        self._compare(events, outcomes)

    def _correct(self, event: Event) -> None:
        if event.kind == CANCEL:
            (opening,) = self._openings([event]).values()
            discovery = False
        else:
            found = self._snapshot.stored(lambda log: log.of_tests([event.test_id]))
            test = by_test(each for each in found if each.seq < event.seq).get(event.test_id)
            if test is None or STATUS[test.answer.kind] != "finished":
                differs(self._name, event, "retracts a test that has no decision")
            opening, discovery = test.opening, bool(test.answer.rejected)
        self._compare([event], self._accounts.correct(event.kind, opening, discovery))

    def _openings(self, events: list[Event]) -> dict[str, Event]:
        """The first events of the tests that these events continue, and did not start."""
        openings = {}
        for event in events:
            test = event.test_id
            if event.kind in STARTING:
                self._open[test] = event
            elif event.kind != INVALID:
                if test not in self._open:
                    differs(self._name, event, "continues a test that is not running")
                if self._open[test].seq < events[0].seq:
                    openings[test] = self._open[test]
            if event.kind in ENDING:
                del self._open[test]
        return openings

    def _compare(self, events: Sequence[Event], outcomes: Outcomes) -> None:
        for event, right in zip(events, zip(*outcomes, strict=True), strict=True):
            stored = (event.position, event.level, event.stake, event.rejected, event.wealth)
            if (*stored, event.data) != right:
                self._compare_loosely(event, dict(zip(Outcomes._fields, right, strict=True)))
            # Wealth is what was earned less what is lost or at stake: this is the account's bound.
            if event.wealth < -_TOLERANCE and not self._may_be_in_debt(event):
                differs(self._name, event, "has staked more than the stream had earned")

    def _may_be_in_debt(self, event: Event) -> bool:
        """A retraction can leave a debt, but nothing is staked until it has been repaid."""
        staked = event.kind in STARTING and event.stake > 0 and not on_side(event)
        return bool(self._accounts.tally.retracted) and not staked

    def _compare_loosely(self, event: Event, right: dict[str, Any]) -> None:
        if not _close(event.data, right.pop("terms")):
            differs(self._name, event, "has other terms than its model gives")
        for field, value in right.items():
            stored = getattr(event, field)
            slack = _TOLERANCE * self._accounts.decider.rule.alpha if field == "wealth" else 0.0
            is_number = isinstance(value, float)
            near = is_number and math.isclose(stored, value, rel_tol=_TOLERANCE, abs_tol=slack)
            if stored != value and not near:
                differs(self._name, event, f"has {field} {stored}, but the rule gives {value}")


def _as_operations(events: list[Event]) -> Operations:
    columns = dict(zip(Event._fields, map(list, zip(*events, strict=True)), strict=True))
    return Operations(
        kind=columns["kind"],
        id=columns["test_id"],
        p_value=columns["p_value"],
        e_value=columns["e_value"],
        group=columns["group_id"],
        context=columns["context"],
        detail=list(map(load, columns["detail"])),
        joined=[False] * len(events),
        row=list(range(len(events))),
        source=_StoredContexts(columns["context"]),
    )


class _StoredContexts(Source):
    def __init__(self, texts: list[str | None]) -> None:
        self._texts = texts

    def context(self, rows: list[int]) -> Context:
        return Context.from_records([load(self._texts[row]) for row in rows])


def _close(stored: bytes | None, right: bytes | None) -> bool:
    if len(stored or b"") != len(right or b""):
        return False
    return np.allclose(from_bytes(stored), from_bytes(right), _TOLERANCE, 1e-15, equal_nan=True)
