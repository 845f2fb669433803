"""Recompute a stream from its log, with the stored models, in bounded memory."""

import math
import struct
from collections.abc import Iterator
from dataclasses import asdict
from typing import NoReturn

import numpy as np

from alphainvest.engine.decider import Decider
from alphainvest.errors import VerificationError
from alphainvest.inputs.values import shown
from alphainvest.records import Progress
from alphainvest.rules import Usage
from alphainvest.stream.advance import Outcome, advance, from_bytes, to_bytes
from alphainvest.stream.entries import (
    ENDING,
    INVALID,
    MODEL,
    STARTING,
    STATUS,
    USAGE,
    Tally,
    load,
)
from alphainvest.stream.models import FitNeeded, LoggedModels, Memory
from alphainvest.stream.steps import Step
from alphainvest.stream.view import View
from alphainvest_storage.schema import NO_TEST, Event, chain

_PAGE = 10_000
_TOLERANCE = 1e-9
"""Relative. Another machine's exp and log may differ in the last bits."""


def verify(decider: Decider, view: View, progress: Progress | None = None) -> int:
    """The number of events, all of which agree with the rule and the chain of hashes."""
    audit = _Audit(decider, view)
    waiting: list[Event] = []
    for page in chained_pages(view):
        waiting += page
        cut = audit.safe_cut(waiting)
        audit.recompute(waiting[:cut])
        del waiting[:cut]
        if progress and page:
            progress(page[-1].seq, view.head.seq)
    audit.recompute(waiting)
    audit.compare_head()
    return view.head.seq


def chained_pages(view: View) -> Iterator[list[Event]]:
    """The log in order. It yields the events before a broken link, and then raises."""
    digest, name = b"", view.head.name
    for first in range(1, view.head.seq + 1, _PAGE):
        last = min(first + _PAGE - 1, view.head.seq)
        page = view.events(lambda log: log.between(first, last))  # noqa: B023
        for count, seq in enumerate(range(first, last + 1)):
            if count == len(page) or page[count].seq != seq:
                yield page[:count]
                raise VerificationError(f"stream {name!r}: event {seq} has been removed")
            try:
                digest = check_link(name, digest, page[count])
            except VerificationError:
                yield page[:count]
                raise
        yield page
    if digest != view.head.hash:
        raise VerificationError(f"stream {name!r}: the log does not end where its row says")


def check_link(name: str, previous: bytes, event: Event) -> bytes:
    """The event's hash, if it follows from the one before."""
    try:
        intact = chain(previous, event[:-1]) == event.hash
    except (TypeError, struct.error):  # SQLite lets an edit put any type in any column
        intact = False
    if not intact:
        _differs(name, event, "has been edited or moved: its hash does not match")
    return event.hash


class _Audit:
    """The rule's state and the tally, as the log implies them."""

    def __init__(self, decider: Decider, view: View) -> None:
        self._decider, self._view, self._name = decider, view, view.head.name
        self._models = LoggedModels(decider, view, Memory(has_history=False))
        self._state, self._tally = decider.rule.initial_state(), Tally()
        self._open: dict[str, Event] = {}

    def safe_cut(self, events: list[Event]) -> int:
        """How many events can run now. A rule that decides by batch needs each batch whole."""
        if not self._decider.rule.refuses & Usage.PENDING:
            return len(events)
        cut = running = 0
        for count, event in enumerate(events, 1):
            running += (event.kind in STARTING) - (event.kind in ENDING)
            cut = cut if running else count
        return cut

    def recompute(self, events: list[Event]) -> None:
        """Run the next events, and compare each with what is stored."""
        tests, openings = self._sort_out(events)
        learns = self._decider.learner is not None
        steps = [
            Step(
                e.kind, e.test_id, e.p_value, e.e_value, e.group_id,
                load(e.context if learns else None), load(e.detail),
            )
            for e in tests
        ]  # fmt: skip
        try:
            self._state, outcomes = advance(
                self._decider, self._state, self._tally, steps, openings, self._models
            )
        except FitNeeded as needed:
            problem = f"model {needed.number} is missing"
            raise VerificationError(f"stream {self._name!r}: {problem}") from None
        for event, outcome in zip(tests, outcomes, strict=True):
            stored = (event.position, event.level, event.stake, event.rejected, event.wealth)
            if (*stored, event.data) != outcome or not event.wealth >= 0:
                self._compare(event, outcome)

    def compare_head(self) -> None:
        """Check the stream's row against the whole log."""
        stored, name = asdict(self._view.tally()), self._name
        for field, value in asdict(self._tally).items():
            if stored[field] != value:
                raise VerificationError(
                    f"stream {name!r}: its row has {field} {shown(stored[field])}, "
                    f"but the log gives {shown(value)}"
                )
        if not _close(self._view.head.state, to_bytes(self._state)):
            raise VerificationError(f"stream {name!r}: its row's state is not what the log gives")

    def _sort_out(self, events: list[Event]) -> tuple[list[Event], dict[str, Event]]:
        """The events about tests, and the openings of those that started before them."""
        tests, openings, tally = [], {}, self._tally
        for event in events:
            tally.clock = event.at
            if event.kind == MODEL:
                tally.count_model(event.data or b"")
            elif event.kind == USAGE:
                tally.usage = load(event.detail)["usage"]
            if event.test_id == NO_TEST:
                continue
            tests.append(event)
            if event.kind in STARTING:
                self._open[event.test_id] = event
            elif event.kind != INVALID:
                if event.kind not in STATUS or event.test_id not in self._open:
                    _differs(self._name, event, "continues a test that is not running")
                if self._open[event.test_id].seq < events[0].seq:
                    openings[event.test_id] = self._open[event.test_id]
            if event.kind in ENDING:
                del self._open[event.test_id]
        return tests, openings

    def _compare(self, event: Event, outcome: Outcome) -> None:
        fields = ("position", "level", "stake", "rejected", "wealth")
        for field, right in zip(fields, outcome[:-1], strict=True):
            stored = getattr(event, field)
            slack = _TOLERANCE * self._decider.rule.alpha if field == "wealth" else 0.0
            near = isinstance(right, float) and math.isclose(
                stored, right, rel_tol=_TOLERANCE, abs_tol=slack
            )
            if stored != right and not near:
                _differs(self._name, event, f"has {field} {stored}, but the rule gives {right}")
        if not _close(event.data, outcome[-1]):
            _differs(self._name, event, "has other terms than its model gives")
        # Wealth is what was earned less what is lost or at stake, so this is the account's bound.
        if event.wealth < -_TOLERANCE:
            _differs(self._name, event, "has staked more than the stream had earned")


def _close(stored: bytes | None, right: bytes | None) -> bool:
    return len(stored or b"") == len(right or b"") and np.allclose(
        from_bytes(stored), from_bytes(right), _TOLERANCE, 1e-15, equal_nan=True
    )


def _differs(name: str, event: Event, problem: str) -> NoReturn:
    subject = f"{event.kind} {shown(event.test_id)}" if event.test_id else event.kind
    raise VerificationError(f"stream {name!r}: event {event.seq} ({subject}) {problem}")
