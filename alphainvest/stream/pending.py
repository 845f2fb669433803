"""A write that is being worked out: the events that it would add, and the head after them."""

import time
from collections.abc import Iterator, Mapping, Sequence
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
    Detail,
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
from alphainvest_storage.rows import (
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
    """The stream as it would be after some operations. Reads use one too, and add nothing.

    Nothing here writes: the added events are committed together, or dropped. Each call sees what
    the calls before it added. After an error it must be dropped.

    Args:
        setup: The stream's rules and history.
        snapshot: The log that the write follows. The new events gather in its `added`.
        may_fit: Whether a model that is due may be fitted now. If not, it raises `FitNeeded`.

    Attributes:
        accounts: The rule's state and the tally, after the events added so far.
        started_before: How many tests the stream had when the write began.
    """

    def __init__(self, setup: Setup, snapshot: Snapshot, may_fit: bool) -> None:
        self.setup = setup
        self.snapshot = snapshot
        self.may_fit = may_fit
        state = from_bytes(snapshot.head.state)
        self.accounts = Accounts(setup, snapshot.tally(), state)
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
        return self.snapshot.head._replace(
            seq=last.seq,
            hash=last.hash,
            state=to_bytes(self.accounts.state),
            tally=dump(self.tally) or "",
            origin=self.setup.origin,
        )

    def apply(self, records: Sequence[Operation]) -> list[Event]:
        """Add what is new among the operations, in their order.

        Returns:
            The event that answers each: a new one, or the stored one that it repeats.

        Raises:
            ConflictError: An operation contradicts the log.
            NotFoundError: An operation continues a test that never started.
        """
        if self.tally.spellings:
            records = self._under_stored_ids(records)
        known = self.snapshot.tests(record.id for record in records)
        records = [self._as_begun(record, known.get(record.id)) for record in records]
        answers: list[Event] = []
        for side, part in _parts(records, known):
            if answers:  # the parts before may have moved these tests on
                known = self.snapshot.tests(record.id for record in part)
            answers += self._apply(Operations.of(part), known, side, progress=None)
        return answers

    def apply_columns(self, operations: Operations, progress: Progress | None) -> list[Event]:
        """As `apply`, for a table's operations, which stay in columns and have no corrections.

        Args:
            progress: Called with the number of tests decided, and the number in all.

        Raises:
            InputError: An id is that of a test in the side account.
        """
        if self.tally.spellings:
            stored_ids = self.stored_ids({test: test for test in operations.id})
            ids = [stored_ids.get(test, test) for test in operations.id]
            operations = replace(operations, id=ids)
        known = self.snapshot.tests(operations.id)
        for test, stored in known.items():
            if on_side(stored.opening):
                raise InputError(f"test {test!r} is in the side account, which takes no table")
        return self._apply(operations, known, side=False, progress=progress)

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
        if not self.tally.spellings:
            return {}
        return self.snapshot.stored_ids(spellings)

    def add_note(
        self,
        kind: str,
        number: int,
        detail: Detail,
        data: bytes | None = None,
        name: str = NO_TEST,
    ) -> Event:
        """Add an event about the stream itself, to be found under `note_step(kind, number)`.

        Args:
            number: Tells the notes of one kind apart, as a model's number does.
            detail: Kept as JSON.
            data: Kept as it is, such as a model's weights.
            name: Tells apart notes that have no number, as a grant's reason does.
        """
        step = note_step(kind, number)
        return self._add_note(kind, step, name, detail, data, context=None)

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
        """Record a way of using the stream, such as overlapping tests, if it is new.

        Raises:
            InputError: The rule has no valid form for a stream that is used so.
        """
        if not usage:
            return
        flags = self.tally.usage | int(usage)
        if flags != self.tally.usage:
            self.rule.check_usage(Usage(flags))
            self.add_note(USAGE, flags, {"usage": flags})

    def add_experiment(
        self,
        name: str,
        action: str,
        state: object,
        *,
        verdict: str,
        started_at: datetime,
        context: Record,
        data: bytes | None = None,
    ) -> Event:
        """Add an event that holds an experiment's whole state after something was done to it.

        Args:
            action: What was done.
            state: Anything that JSON can hold. Only `experiments` knows what it means.
            verdict: Goes into the index with `started_at`, so that experiments are listed by them.
            context: The facts by which the experiment can be searched for.
        """
        latest = self.snapshot.experiments([name]).get(name)
        step = FIRST_EXPERIMENT_STEP if latest is None else latest.step - 1
        began = microseconds(started_at)
        detail = {"action": action, "verdict": verdict, "started_at": began, "state": state}
        context_json = bounded_json(context, "context")
        return self._add_note(EXPERIMENT, step, name, detail, data, context_json)

    def models(self) -> LoggedModels:
        """The learner's models, as far as the log and the added events hold them."""
        decider = self.accounts.decider
        return LoggedModels(decider, self.setup, self.snapshot, self.tally, self.may_fit)

    def held(self, before: int) -> list[Event]:
        """As `Snapshot.held`, but with no query if the tally says that there are none."""
        if not self.tally.held:
            return []
        return self.snapshot.held(before)

    def _under_stored_ids(self, records: Sequence[Operation]) -> list[Operation]:
        """The operations, each under the id with which format 1 stored its test, if it did."""
        spellings = {record.id: record.spelling or record.id for record in records}
        stored_ids = self.stored_ids(spellings)
        renamed = []
        for record in records:
            test = stored_ids.get(record.id, record.id)
            renamed.append(record._replace(id=test))
        return renamed

    def _as_begun(self, record: Operation, stored: StoredTest | None) -> Operation:
        """A test that began in format 1 gets the p-value that release 0.1 would have given."""
        evidence = record.evidence
        if evidence is None or evidence.as_released is None:
            return record
        if self.settings.format > 1:
            began_before = stored and self.is_before_upgrade(stored.opening)
            if not began_before:
                return record
        old = checked.finish(record.id, evidence.as_released())
        detail = {**record.detail, **old.detail}
        return record._replace(p_value=old.p_value, detail=detail, evidence=old.evidence)

    def _apply(
        self, sent: Operations, known: dict[str, StoredTest], side: bool, progress: Progress | None
    ) -> list[Event]:
        """Answer the repeats among one account's operations, and add events for the others."""
        fresh, answers = sort_out(sent, known, self.snapshot, self.rule)
        added = []
        if fresh:
            self._check_new(fresh)
            added = self._add_fresh(fresh, known, side, progress)
        if answers is None:
            return added
        return [added[answer] if isinstance(answer, int) else answer for answer in answers]

    def _check_new(self, operations: Operations) -> None:
        """Refuse invalid evidence, weights that the rule lacks, and tests that its history has.

        Repeats are spared these checks: what has been stored always gets its answer.
        """
        operations.source.check_new(operations.row)
        if any(operations.detail):
            for name in WEIGHTS:
                if any(name in each for each in operations.detail):
                    check_weight_is_taken(name, self.rule.name, self.rule.terms)
        prior = self.setup.load_prior(self.snapshot)
        if prior is not None:
            prior.check_apart(operations.id, np.array(operations.p_value, float))

    def _add_fresh(
        self,
        operations: Operations,
        known: dict[str, StoredTest],
        side: bool,
        progress: Progress | None,
    ) -> list[Event]:
        """Run new operations through the rule, and add their events and any new models.

        Returns:
            An event for each operation. The releases that were put between them are left out.
        """
        openings = {test: known[test].opening for test in operations.id if test in known}
        operations = self._arrange(operations, openings, side)
        models = self.models()
        kind = operations.kind[0]
        if kind in CORRECTIONS:
            stored = known[operations.id[0]]
            discovery = bool(stored.answer.rejected)
            outcomes = self.accounts.correct(kind, stored.opening, discovery)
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
        """Fit new operations into the stream's groups and lags, and record the use that they make.

        Returns:
            The operations with releases among them. The released tests are added to `openings`.
        """
        usage = Usage(0)
        pairs = zip(operations.group, operations.kind, strict=True)
        groups = {group for group, kind in pairs if group and kind in STARTING}
        if groups:
            in_groups = self.snapshot.groups(groups)
            members = [event for event in in_groups if on_side(event) == side]
            usage = plan.check_groups(operations, members)
            operations = plan.count_together(operations)
        if side:
            return operations
        if self.tally.held or HOLD in operations.kind:
            held = self.held(before=plan.reach_of_releases(operations, self.tally))
            openings.update({event.test_id: event for event in held})
            operations = plan.release_held(operations, self.tally, held)
        self.add_usage(usage | plan.usage_of(operations, self.tally))
        return operations

    def _add_outcomes(
        self, operations: Operations, outcomes: Outcomes, openings: Mapping[str, Event]
    ) -> list[Event]:
        """Add an event for each operation, with what the rule made of it.

        An operation carries all that its caller sent, but an event only what is true at its moment:
        a start has no result, and only an opening has the context.
        """
        kinds = operations.kind
        steps = [_STEPS.get(kind, LAST_STEP) for kind in kinds]
        groups = list(operations.group)
        contexts = list(operations.context)
        p_values = list(operations.p_value)
        e_values = list(operations.e_value)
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
        findings = operations.source.findings(operations, outcomes)
        for index, found in findings.items():
            details[index] = {**found, **details[index]}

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
            at=self._times(operations),
            context=contexts,
            detail=list(map(dump, details)),
            data=outcomes.terms,
        )

    def _times(self, operations: Operations) -> list[int]:
        """A time for each operation, a microsecond after the one before.

        A group's members share their time, which tells a replay that they started together.
        """
        pairs = zip(operations.joined, operations.kind, strict=True)
        ticks = (not (joined and kind in STARTING) for joined, kind in pairs)
        times = accumulate(ticks, initial=self.now() - 1)
        next(times)
        return list(times)

    def _add_note(
        self,
        kind: str,
        step: int,
        name: str,
        detail: Detail,
        data: bytes | None,
        context: str | None,
    ) -> Event:
        """Take account of an event that is about no test, and add it to the chain."""
        self.accounts.note(kind, step, detail, data)
        last = self._last()
        note = Event(
            seq=last.seq + 1,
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
        digest = chain(last.hash, note[:-1])
        note = note._replace(hash=digest)
        self.snapshot.added.append(note)
        self.tally.clock = note.at
        return note

    def _seal(self, **columns: Sequence[Any]) -> list[Event]:
        """Chain and add events, given a column for each of their fields but the hash, in order."""
        cells = columns.values()
        bodies = zip(*cells, strict=True)
        hashes = accumulate(bodies, chain, initial=self._last().hash)
        next(hashes)
        rows = zip(*cells, hashes, strict=True)
        # As `Event._make`, which would take a third of the time here.
        sealed = list(map(tuple.__new__, repeat(Event), rows))
        self.snapshot.added += sealed
        self.tally.clock = sealed[-1].at
        return sealed

    def now(self) -> int:
        """The time of the next event, which is later than all before it."""
        return max(self.tally.clock + 1, time.time_ns() // 1000)

    def _last(self) -> Event | Head:
        """Where the log ends so far. Either has the `seq` and `hash` to go on from."""
        if self.snapshot.added:
            return self.snapshot.added[-1]
        return self.snapshot.head


def _parts(
    records: Sequence[Operation], known: Mapping[str, StoredTest]
) -> Iterator[tuple[bool, Sequence[Operation]]]:
    """The stretches of operations that can run together, and whether each is on the side account.

    The rule runs on the tests of one account at a time, and a correction runs alone. A test stays
    in the account in which it started.
    """
    sides = {test: on_side(stored.opening) for test, stored in known.items()}
    keys = []
    for number, record in enumerate(records, 1):
        side = sides.setdefault(record.id, record.side)
        alone = record.kind in CORRECTIONS and number  # a key that no neighbour shares
        keys.append((side, alone))
    for (side, _), part in runs(keys):
        yield side, records[part]
