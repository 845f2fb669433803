"""The events that a call would add to the log, and the head that would follow them."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from alphainvest.engine.decider import Decider, FittedModel
from alphainvest.records import Progress
from alphainvest.rules import Usage
from alphainvest.stream import arrange, entries
from alphainvest.stream.advance import Outcome, advance, from_bytes, to_bytes
from alphainvest.stream.entries import INVALID, LOOK, START, STARTING, dump
from alphainvest.stream.models import LoggedModels, Memory
from alphainvest.stream.reconcile import Known, by_test, reconcile
from alphainvest.stream.steps import Step, context_text, findings
from alphainvest.stream.view import View
from alphainvest_storage.schema import FIRST_STEP, LAST_STEP, NO_TEST, Event, Head, chain

_OF_ENDINGS = ("reason", "look", "peeked")


class Draft:
    """Nothing here writes: a draft is committed whole, or dropped."""

    def __init__(self, decider: Decider, view: View) -> None:
        self._decider, self._view = decider, view
        self.base = view.head
        self.tally = view.tally()
        self.started_before = self.tally.tests
        self.state = from_bytes(view.head.state)
        self.events: list[Event] = []
        self._hash = view.head.hash

    def head(self) -> Head:
        """The stream's row after the draft's events."""
        state, tally = to_bytes(self.state), dump(self.tally) or ""
        return Head(self.base.id, self.base.name, self._last_seq(), self._hash, state, tally)

    def add_note(
        self, kind: str, step: int, detail: Mapping[str, Any], data: bytes | None = None
    ) -> None:
        """Add an event about the stream itself."""
        self._tick()
        wealth, at = float(self.state[0]), self.tally.clock
        seq, test = self._last_seq() + 1, (NO_TEST, step, None, None, None, None)
        self._seal([(seq, kind, *test, 0.0, 0.0, False, wealth, at, None, dump(detail), data)])

    def add_model(self, fit: FittedModel) -> None:
        """Add the next model."""
        number = self.tally.models
        detail = {"number": number} | ({} if fit.error is None else {"error": fit.error})
        self.add_note(entries.MODEL, entries.model_step(number), detail, fit.stored)
        self.tally.count_model(fit.stored)

    def add_steps(
        self, steps: list[Step], memory: Memory, may_fit: bool, progress: Progress | None = None
    ) -> list[Event]:
        """Add what is new among the steps. Returns the event that answers each step."""
        ids = list(dict.fromkeys(step.id for step in steps))
        known = by_test(self._view.events(lambda log: log.of_tests(ids)))
        fresh, answers = reconcile(steps, known, self._decider.rule)
        added = self._add_fresh(fresh, known, memory, may_fit, progress) if fresh else []
        return [added[answer] if isinstance(answer, int) else answer for answer in answers]

    def add_unseen(self, step: Step, memory: Memory) -> list[Event]:
        """Add a test on the guess that the log lacks it, which the commit must then check."""
        return self._add_fresh([step], {}, memory, False, None)

    def _add_fresh(
        self,
        steps: list[Step],
        known: dict[str, Known],
        memory: Memory,
        may_fit: bool,
        progress: Progress | None,
    ) -> list[Event]:
        if (prior := memory.prior(self._view)) is not None:
            p_values = np.array([step.p_value for step in steps if step.kind != START], float)
            prior.check_apart([step.id for step in steps if step.kind != START], p_values)
        steps = self._arrange(steps, known)
        continued = [step.id for step in steps if step.id in known] if known else []
        openings = {test: known[test].opening for test in continued}
        models = LoggedModels(self._decider, self._view, memory, may_fit)
        self.state, outcomes = advance(
            self._decider, self.state, self.tally, steps, openings, models, progress
        )
        added = self._add_outcomes(steps, outcomes, known)
        for fit in models.fitted:
            self.add_model(fit)
        return [event for event in added if event.kind != entries.RELEASE]

    def _arrange(self, steps: list[Step], known: dict[str, Known]) -> list[Step]:
        """The steps with releases among them. Held tests join `known`, and new usage is noted."""
        tally, usage = self.tally, Usage(self.tally.usage)
        if groups := list({step.group for step in steps if step.group and step.kind in STARTING}):
            usage |= arrange.check_groups(
                steps, self._view.events(lambda log: log.of_groups(groups))
            )
            steps = arrange.count_together(steps)
        if tally.held or any("lag" in step.detail for step in steps):
            held = self._view.events(lambda log: log.at_positions(tally.held))
            known.update(by_test(held))
            steps = arrange.release_held(steps, tally, held)
        usage |= arrange.usage_of(steps, tally)
        if usage != tally.usage:
            self._decider.rule.check_usage(usage)
            tally.usage = int(usage)
            self.add_note(entries.USAGE, entries.usage_step(usage), {"usage": tally.usage})
        return steps

    def _add_outcomes(
        self, steps: list[Step], outcomes: list[Outcome], known: Mapping[str, Known]
    ) -> list[Event]:
        rows, seq = [], self._last_seq()
        self._tick()
        at = self.tally.clock - 1
        for step, (position, level, stake, rejected, wealth, terms) in zip(
            steps, outcomes, strict=True
        ):
            kind, test, p_value, e_value, group, context, detail, joined, evidence = step
            number, text = FIRST_STEP, None
            if kind in STARTING or kind == INVALID:
                text = context_text(context) if context else None
                if kind == START:
                    p_value = e_value = None
            else:
                group = known[test].opening.group_id if test in known else group
                detail = {name: detail[name] for name in _OF_ENDINGS if name in detail}
                number = LAST_STEP
                if kind == LOOK:
                    number += 1 + len(known[test].looks)
            if evidence is not None:
                detail = {**detail, **findings(evidence, level, rejected)}
            # A group's members share their time, which tells a replay that they started together.
            at += not (joined and kind in STARTING)
            seq += 1
            # Adding 0.0 turns −0.0, which SQLite would not give back, into 0.0.
            rows.append((
                seq, kind, test, number, position, group, p_value, e_value, level + 0.0,
                stake + 0.0, rejected, wealth + 0.0, at, text, dump(detail), terms,
            ))  # fmt: skip
        self.tally.clock = at
        return self._seal(rows)

    def _tick(self) -> None:
        self.tally.clock = max(self.tally.clock + 1, time.time_ns() // 1000)

    def _seal(self, rows: list[tuple[Any, ...]]) -> list[Event]:
        """Chain rows that have every field of an event but its hash, and add them."""
        digest, make = self._hash, tuple.__new__
        sealed = [make(Event, row + ((digest := chain(digest, row)),)) for row in rows]  # noqa: RUF005
        self._hash = digest
        self.events += sealed
        return sealed

    def _last_seq(self) -> int:
        return self.base.seq + len(self.events)
