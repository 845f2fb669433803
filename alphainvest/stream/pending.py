"""A write that is being worked out: the events that it would add, and the head after them."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from alphainvest.context.table import Record
from alphainvest.engine.decider import FittedModel
from alphainvest.errors import InputError
from alphainvest.inputs.values import WEIGHTS, check_weight_is_taken
from alphainvest.records import Progress
from alphainvest.rules import Rule, Usage
from alphainvest.stream import checked, plan
from alphainvest.stream.accounts import Accounts, from_bytes, to_bytes
from alphainvest.stream.events import (
    CHANGE,
    CORRECTIONS,
    EXPERIMENT,
    HOLD,
    LOOK,
    MODEL,
    OPENING,
    RELEASE,
    RETRACT,
    START,
    STARTING,
    USAGE,
    Tally,
    dump,
    load,
    microseconds,
    note_step,
    on_side,
)
from alphainvest.stream.models import LoggedModels
from alphainvest.stream.operations import Operation, Operations, Outcomes, bounded_json, runs
from alphainvest.stream.retries import sort_out
from alphainvest.stream.settings import Settings, Setup
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest_storage.schema import (
    FIRST_EXPERIMENT_STEP,
    FIRST_STEP,
    LAST_STEP,
    NO_TEST,
    RETRACT_STEP,
    Event,
    Head,
    chain,
)

_STEPS = dict.fromkeys(OPENING, FIRST_STEP) | {RETRACT: RETRACT_STEP}


class PendingWrite:
    """Nothing here writes: the added events are committed together, or dropped.

    Each call sees what the calls before it added. After an error, go on only from `attempt`.

    Args:
        may_fit: Whether a model that is due may be fitted now. If not, it raises `FitNeeded`.
    """

    def __init__(self, setup: Setup, snapshot: Snapshot, may_fit: bool) -> None:
        self.setup = setup
        self.snapshot = snapshot
        self.may_fit = may_fit
        self.accounts = Accounts(setup, snapshot.tally(), from_bytes(snapshot.head.state))
        self.started_before = self.tally.tests

    @property
    def tally(self) -> Tally:
        """What the log adds up to so far."""
        return self.accounts.tally

    @property
    def rule(self) -> Rule:
        """The rule in force."""
        return self.accounts.decider.rule

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self.setup.settings(self.tally)

    def head(self) -> Head:
        """The stream's row after the added events."""
        last = self._last()
        state, tally = to_bytes(self.accounts.state), dump(self.tally) or ""
        return self.snapshot.head._replace(
            seq=last.seq, hash=last.hash, state=state, tally=tally, origin=self.setup.origin
        )

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo what the block added if it raises an error."""
        undo = self._savepoint()
        try:
            yield
        except Exception:
            undo()
            raise

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo what the block added in any case."""
        undo = self._savepoint()
        try:
            yield
        finally:
            undo()

    def apply(self, records: Sequence[Operation]) -> list[Event]:
        """Add what is new among the operations. Returns the event that answers each."""
        spellings = {record.id: record.spelling or record.id for record in records}
        if stored_ids := self.stored_ids(spellings):
            records = [each._replace(id=stored_ids.get(each.id, each.id)) for each in records]
        known = self.snapshot.tests(record.id for record in records)
        records = [self._as_begun(record, known.get(record.id)) for record in records]
        sides = {test: on_side(stored.opening) for test, stored in known.items()}
        # A correction runs alone, and the rule runs on the tests of one account at a time.
        parts = [
            (sides.setdefault(record.id, record.side), record.kind in CORRECTIONS and index + 1)
            for index, record in enumerate(records)
        ]
        answers: list[Event] = []
        for (side, _), part in runs(parts):
            if answers:
                known = self.snapshot.tests(record.id for record in records[part])
            answers += self._apply(Operations.of(records[part]), known, side, None)
        return answers

    def apply_columns(self, operations: Operations, progress: Progress | None) -> list[Event]:
        """As `apply`, for a table's operations on the main account."""
        if self.tally.spellings:
            stored_ids = self.stored_ids(dict(zip(operations.id, operations.id, strict=True)))
            operations = replace(operations, id=[stored_ids.get(t, t) for t in operations.id])
        known = self.snapshot.tests(operations.id)
        for test, stored in known.items():
            if on_side(stored.opening):
                raise InputError(f"test {test!r} is in the side account, which takes no table")
        return self._apply(operations, known, False, progress)

    def is_before_upgrade(self, event: Event) -> bool:
        """Whether an event was stored while the stream had the meaning of format 1."""
        if self.setup.first.format > 1:
            return False
        for number in range(self.tally.changes):
            change = self.snapshot.note(note_step(CHANGE, number))
            if load(change.detail)["format"] > 1:
                return event.seq < change.seq
        return True

    def stored_ids(self, spellings: dict[str, str]) -> dict[str, str]:
        """The ids that mean a test stored under another spelling. See `Snapshot.stored_ids`."""
        return self.snapshot.stored_ids(spellings) if self.tally.spellings else {}

    def add_note(
        self,
        kind: str,
        number: int,
        detail: Mapping[str, Any],
        data: bytes | None = None,
        name: str = NO_TEST,
    ) -> Event:
        """Add an event about the stream itself, to be found under `note_step(kind, number)`."""
        return self._add_note(kind, note_step(kind, number), name, detail, data, None)

    def fit_next_model(self) -> FittedModel:
        """The model that follows the stored ones. The log must hold all its data."""
        models = self.models()
        models.fit(self.tally.models)
        return models.fitted[0]

    def add_model(self, fitted: FittedModel) -> None:
        """Add the learner's next model."""
        detail: dict[str, Any] = {"number": self.tally.models}
        if fitted.error is not None:
            detail["error"] = fitted.error
        self.add_note(MODEL, self.tally.models, detail, fitted.stored)

    def add_usage(self, usage: Usage) -> None:
        """Record a way of using the stream, if it is new and the rule has a valid form for it."""
        if usage and (flags := self.tally.usage | int(usage)) != self.tally.usage:
            self.rule.check_usage(Usage(flags))
            self.add_note(USAGE, flags, {"usage": flags})

    def add_experiment(
        self,
        name: str,
        action: str,
        state: Any,
        *,
        verdict: str,
        started_at: datetime,
        context: Record,
        data: bytes | None = None,
    ) -> Event:
        """Add an event that holds an experiment's whole state after something was done to it."""
        latest = self.snapshot.experiments([name]).get(name)
        step = FIRST_EXPERIMENT_STEP if latest is None else latest.step - 1
        began = microseconds(started_at)
        detail = {"action": action, "verdict": verdict, "started_at": began, "state": state}
        return self._add_note(
            EXPERIMENT, step, name, detail, data, bounded_json(context, "context")
        )

    def models(self) -> LoggedModels:
        """The learner's models, as far as the log and the added events hold them."""
        decider = self.accounts.decider
        return LoggedModels(decider, self.setup, self.snapshot, self.tally, self.may_fit)

    def _as_begun(self, record: Operation, stored: StoredTest | None) -> Operation:
        """A test that began in format 1 gets the p-value that release 0.1 would have given."""
        evidence = record.evidence
        if evidence is None or evidence.as_released is None:
            return record
        if self.settings.format > 1 and not (stored and self.is_before_upgrade(stored.opening)):
            return record
        old = checked.finish(record.id, evidence.as_released())
        detail = {**record.detail, **old.detail}
        return record._replace(p_value=old.p_value, detail=detail, evidence=old.evidence)

    def _savepoint(self) -> Callable[[], None]:
        count = len(self.snapshot.added)
        tally, state = copy.copy(self.tally), self.accounts.state.copy()

        def undo() -> None:
            self.snapshot.undo(count)
            self.accounts = Accounts(self.setup, tally, state)

        return undo

    def _apply(
        self, sent: Operations, known: dict[str, StoredTest], side: bool, progress: Progress | None
    ) -> list[Event]:
        fresh, answers = sort_out(sent, known, self.snapshot, self.rule)
        added = []
        if fresh:
            self._check_new(fresh)
            added = self._add_fresh(fresh, known, side, progress)
        if answers is None:
            return added
        return [added[answer] if isinstance(answer, int) else answer for answer in answers]

    def _check_new(self, operations: Operations) -> None:
        operations.source.check_new(operations.row)
        if any(operations.detail):
            for name in WEIGHTS:
                if any(name in each for each in operations.detail):
                    check_weight_is_taken(name, self.rule.name, self.rule.terms)
        if (prior := self.setup.load_prior(self.snapshot)) is not None:
            prior.check_apart(operations.id, np.array(operations.p_value, float))

    def _add_fresh(
        self,
        operations: Operations,
        known: dict[str, StoredTest],
        side: bool,
        progress: Progress | None,
    ) -> list[Event]:
        openings = {test: known[test].opening for test in operations.id if test in known}
        operations = self._arrange(operations, openings, side)
        models = self.models()
        if (kind := operations.kind[0]) in CORRECTIONS:
            stored = known[operations.id[0]]
            outcomes = self.accounts.correct(kind, stored.opening, bool(stored.answer.rejected))
        else:
            outcomes = self.accounts.run(operations, openings, side, models, progress)
        added = self._add_outcomes(operations, outcomes, openings)
        for fitted in models.fitted:
            self.add_model(fitted)
        if RELEASE in operations.kind:
            return [event for event in added if event.kind != RELEASE]
        return added

    def _arrange(
        self, operations: Operations, openings: dict[str, Event], side: bool
    ) -> Operations:
        """The operations with releases among them, whose tests join `openings`."""
        usage = Usage(0)
        pairs = zip(operations.group, operations.kind, strict=True)
        if groups := {group for group, kind in pairs if group and kind in STARTING}:
            members = [event for event in self.snapshot.groups(groups) if on_side(event) == side]
            usage = plan.check_groups(operations, members)
            operations = plan.count_together(operations)
        if side:
            return operations
        if self.tally.held or HOLD in operations.kind:
            reach = plan.reach_of_releases(operations, self.tally)
            held = self.snapshot.held(before=reach) if self.tally.held else []
            openings.update({event.test_id: event for event in held})
            operations = plan.release_held(operations, self.tally, held)
        self.add_usage(usage | plan.usage_of(operations, self.tally))
        return operations

    def _add_outcomes(
        self, operations: Operations, outcomes: Outcomes, openings: Mapping[str, Event]
    ) -> list[Event]:
        kinds = operations.kind
        steps = [_STEPS.get(kind, LAST_STEP) for kind in kinds]
        groups, contexts = list(operations.group), list(operations.context)
        p_values, e_values = list(operations.p_value), list(operations.e_value)
        details = list(operations.detail)
        for index, kind in enumerate(kinds):
            if kind == START:
                p_values[index] = e_values[index] = None
            elif kind not in OPENING:
                contexts[index] = None
                if opening := openings.get(operations.id[index]):
                    groups[index] = opening.group_id
                if kind == LOOK:
                    steps[index] += details[index]["number"]
        decided = replace(operations, p_value=p_values)
        for index, found in operations.source.findings(decided, outcomes).items():
            details[index] = {**found, **details[index]}

        # A group's members share their time, which tells a replay that they started together.
        ticks = (
            not (joined and kind in STARTING)
            for joined, kind in zip(operations.joined, kinds, strict=True)
        )
        times = list(accumulate(ticks, initial=self.now() - 1))[1:]
        first = self._last().seq + 1
        return self._seal(
            seq=range(first, first + len(kinds)),
            kind=kinds,
            test_id=operations.id,
            step=steps,
            position=outcomes.position,
            group_id=groups,
            p_value=p_values,
            e_value=e_values,
            level=outcomes.level,
            stake=outcomes.stake,
            rejected=outcomes.rejected,
            wealth=outcomes.wealth,
            at=times,
            context=contexts,
            detail=list(map(dump, details)),
            data=outcomes.terms,
        )

    def _add_note(
        self,
        kind: str,
        step: int,
        name: str,
        detail: Mapping[str, Any],
        data: bytes | None,
        context: str | None,
    ) -> Event:
        self.accounts.note(kind, step, detail, data)
        note = Event(
            seq=self._last().seq + 1,
            kind=kind,
            test_id=name,
            step=step,
            position=None,
            group_id=None,
            p_value=None,
            e_value=None,
            level=0.0,
            stake=0.0,
            rejected=False,
            wealth=self.accounts.wealth + 0.0,
            at=self.now(),
            context=context,
            detail=dump(detail),
            data=data,
        )
        note = note._replace(hash=chain(self._last().hash, note[:-1]))
        self.snapshot.added.append(note)
        self.tally.clock = note.at
        return note

    def _seal(self, **columns: Sequence[Any]) -> list[Event]:
        """Chain and add events, given a column for each of their fields but the hash, in order."""
        cells = columns.values()
        hashes = accumulate(zip(*cells, strict=True), chain, initial=self._last().hash)
        next(hashes)
        # As `Event._make`, which would take a third of the time here.
        sealed = list(map(tuple.__new__, repeat(Event), zip(*cells, hashes, strict=True)))
        self.snapshot.added += sealed
        self.tally.clock = sealed[-1].at
        return sealed

    def now(self) -> int:
        """The time of the next event, which is later than all before it."""
        return max(self.tally.clock + 1, time.time_ns() // 1000)

    def _last(self) -> Event | Head:
        return self.snapshot.added[-1] if self.snapshot.added else self.snapshot.head
