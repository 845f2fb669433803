"""Recompute a stream from its log, with the stored models, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from alphainvest.context.table import Context
from alphainvest.errors import InputError
from alphainvest.records import Progress
from alphainvest.rules import Rule, Usage
from alphainvest.rules.events import Floats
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
from alphainvest.stream.hashes import chained_pages, damaged, differs
from alphainvest.stream.models import FitNeeded, LoggedModels
from alphainvest.stream.operations import Operations, Outcomes, Source, runs
from alphainvest.stream.settings import Setup
from alphainvest.stream.snapshot import Snapshot, by_test, collector_paused
from alphainvest.wording import shown
from alphainvest_storage import heads, indexes
from alphainvest_storage.log import Log
from alphainvest_storage.rows import Event, IndexChanges

_TOLERANCE = 1e-9
"""Relative. Another machine's exp and log may differ in the last bits."""
_RUN_ALONE = CORRECTIONS | {GRANT, CHANGE}


@collector_paused()
def verify(setup: Setup, snapshot: Snapshot, progress: Progress | None = None) -> int:
    """Run the whole log through the rule again, and compare the outcome with what is stored.

    It checks the chain of hashes, every level and decision, the stream's row, and its indexes.
    Models are not fitted again: the stored ones are used.

    Returns:
        The number of events.

    Raises:
        VerificationError: It names the first thing that differs.
    """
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


class _Audit:
    """The accounts and the indexes, as the log implies them.

    It is fed the log in order. Of the events that it has seen it keeps only the openings of tests
    that have not ended, and the indexes' entries.
    """

    def __init__(self, setup: Setup, snapshot: Snapshot) -> None:
        self._setup = setup
        self._snapshot = snapshot
        self._name = snapshot.head.name
        self._stored_tally = snapshot.tally()
        first_rule = setup.decider(Tally()).rule
        self._accounts = Accounts(setup, Tally(), first_rule.initial_state())
        self._indexes = IndexChanges()
        self._open: dict[str, Event] = {}

    def safe_cut(self, events: list[Event]) -> int:
        """How many events can run now. A rule that decides by batch needs each batch whole."""
        if not self._accounts.decider.rule.refuses & Usage.PENDING:
            return len(events)
        cut = 0
        running = 0
        for count, event in enumerate(events, 1):
            if not on_side(event):
                running += (event.kind in STARTING) - (event.kind in ENDING)
            if not running:
                cut = count
        return cut

    def recompute(self, events: list[Event]) -> None:
        """Run the next events, and compare each with what is stored.

        A correction, a grant or a change runs alone, as later levels depend on it. Tests between
        two of those run together.
        """
        keys = [event.kind in _RUN_ALONE and event.seq for event in events]
        for alone, part in runs(keys):
            try:
                self._recompute_part(events[part], bool(alone))
            except InputError as error:
                if not alone:
                    raise
                differs(self._name, events[part.start], f"is one that the rule refuses: {error}")
        if events:
            self._accounts.tally.clock = events[-1].at
        index_changes(events, self._indexes)
        self._indexes.spellings |= old_spellings(events)

    def compare_head(self) -> None:
        """Check the stream's row against the whole log."""
        accounts = self._accounts
        accounts.tally.spellings = len(self._indexes.spellings)
        stored = asdict(self._stored_tally)
        right = asdict(accounts.tally)
        stored_side = to_bytes(np.array(stored["side_state"]))
        right_side = to_bytes(np.array(right["side_state"]))
        if _close(stored_side, right_side):
            del right["side_state"]
        for field, value in right.items():
            if stored[field] != value:
                in_row = shown(stored[field])
                damaged(
                    self._name, f"its row has {field} {in_row}, but the log gives {shown(value)}"
                )
        if not _same_state(accounts.decider.rule, self._snapshot.head.state, accounts.state):
            damaged(self._name, "its row's state is not what the log gives")

    def compare_indexes(self) -> None:
        """Check the indexes against the log, with the events that have come meanwhile."""

        def read(log: Log) -> tuple[IndexChanges, int | None]:
            before = heads.last_seq(log)
            stored = indexes.read_indexes(log)
            if heads.last_seq(log) != before:
                return stored, None
            return stored, before

        unknown: tuple[IndexChanges, int | None] = (self._indexes, None)
        stored, last = self._snapshot.query(read, if_not_stored=unknown)
        if last is None:  # a write came between the reads, so they need not agree
            return
        first = self._snapshot.head.seq + 1
        newer = self._snapshot.current(lambda log: log.between(first, last))
        index_changes(newer, self._indexes)
        for name, index in vars(self._indexes).items():
            if index != getattr(stored, name):
                what = name.replace("opened", "open tests")
                damaged(self._name, f"the index of {what} has been edited")

    def _recompute_part(self, events: list[Event], alone: bool) -> None:
        """Take the notes first, and then the tests, a stretch of one account at a time."""
        tests = []
        for event in events:
            if event.kind in STATUS:
                tests.append(event)
            else:
                self._accounts.note(event.kind, event.step, load(event.detail), event.data)
        if alone and tests:
            self._correct(tests[0])
            return
        sides = list(map(on_side, tests))
        for side, stretch in runs(sides):
            self._run(tests[stretch], side)

    def _run(self, events: list[Event], side: bool) -> None:
        """Run a stretch of one account's events through its rule, with the stored models."""
        decider = self._accounts.decider
        operations = _as_operations(events)
        models = LoggedModels(decider, self._setup, self._snapshot, self._stored_tally)
        openings = self._openings(events)
        try:
            outcomes = self._accounts.run(operations, openings, side, models)
        except FitNeeded as needed:
            damaged(self._name, f"model {needed.number} is missing")
        self._compare(events, outcomes)

    def _correct(self, event: Event) -> None:
        """Do a cancellation or a retraction again.

        Tests that have ended are not kept in memory, so a retracted one is read anew.
        """
        if event.kind == CANCEL:
            (opening,) = self._openings([event]).values()
            discovery = False
        else:
            found = self._snapshot.stored(lambda log: log.of_tests([event.test_id]))
            earlier = [each for each in found if each.seq < event.seq]
            test = by_test(earlier).get(event.test_id)
            if test is None or test.status != "finished":
                differs(self._name, event, "retracts a test that has no decision")
            opening = test.opening
            discovery = bool(test.answer.rejected)
        outcomes = self._accounts.correct(event.kind, opening, discovery)
        self._compare([event], outcomes)

    def _openings(self, events: list[Event]) -> dict[str, Event]:
        """The first events of the tests that these events continue, and did not start.

        It also keeps track of which tests are open, so each event must come through here only once.
        """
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
        """Hold events against the rule's outcomes. Most are equal to the bit, which is quick."""
        rows = zip(*outcomes, strict=True)
        for event, right in zip(events, rows, strict=True):
            stored = (event.position, event.level, event.stake, event.rejected, event.wealth)
            if (*stored, event.data) != right:
                by_field = dict(zip(Outcomes._fields, right, strict=True))
                self._compare_loosely(event, by_field)
            # Wealth is what was earned less what is lost or at stake: this is the account's bound.
            if event.wealth < -_TOLERANCE and not self._may_be_in_debt(event):
                differs(self._name, event, "has staked more than the stream had earned")

    def _may_be_in_debt(self, event: Event) -> bool:
        """A retraction can leave a debt, but nothing is staked until it has been repaid."""
        starts_in_main = event.kind in STARTING and not on_side(event)
        staked = starts_in_main and event.stake > 0
        return bool(self._accounts.tally.retracted) and not staked

    def _compare_loosely(self, event: Event, right: dict[str, Any]) -> None:
        """Allow for another machine's rounding, and name the field that differs by more."""
        if not _close(event.data, right.pop("terms")):
            differs(self._name, event, "has other terms than its model gives")
        for field, value in right.items():
            stored = getattr(event, field)
            slack = 0.0
            if field == "wealth":  # near 0, a relative tolerance would allow nothing
                slack = _TOLERANCE * self._accounts.decider.rule.alpha
            is_number = isinstance(value, float)
            near = is_number and math.isclose(stored, value, rel_tol=_TOLERANCE, abs_tol=slack)
            if stored != value and not near:
                differs(self._name, event, f"has {field} {stored}, but the rule gives {value}")


def _as_operations(events: list[Event]) -> Operations:
    """The operations that would give these events again."""
    transposed = map(list, zip(*events, strict=True))
    columns = dict(zip(Event._fields, transposed, strict=True))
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
    """The source of operations that were read from the log."""

    def __init__(self, texts: list[str | None]) -> None:
        self._texts = texts

    def context(self, rows: list[int]) -> Context:
        records = [load(self._texts[row]) for row in rows]
        return Context.from_records(records)


def _same_state(rule: Rule, stored: bytes, right: Floats) -> bool:
    """Whether a stream's row holds the right state, in any of the rule's forms of it."""
    try:
        with np.errstate(all="ignore"):
            found = rule.comparable(from_bytes(stored))
    except (ArithmeticError, IndexError, ValueError):
        return False
    return _close(to_bytes(found), to_bytes(rule.comparable(right)))


def _close(stored: bytes | None, right: bytes | None) -> bool:
    """Whether two stored arrays are equal but for rounding."""
    if len(stored or b"") != len(right or b""):
        return False
    return np.allclose(
        from_bytes(stored), from_bytes(right), rtol=_TOLERANCE, atol=1e-15, equal_nan=True
    )
