"""A stream's accounts, and what each event does to them. Deciding and verifying both come here."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, compress
from typing import Any

import numpy as np

from alphainvest.context.table import Context
from alphainvest.engine.decider import Decider, EventBatch, Models
from alphainvest.records import Progress
from alphainvest.rules import Rule
from alphainvest.rules import events as rule_events
from alphainvest.rules.base import INPUT_TERMS
from alphainvest.rules.events import Floats, Tests
from alphainvest.rules.steps import rejects
from alphainvest.stream.events import (
    ABANDON,
    CANCEL,
    CHANGE,
    ENDING,
    EXPERIMENT,
    EXPERIMENT_MODEL,
    FINISH,
    GRANT,
    HOLD,
    INVALID,
    MODEL,
    RELEASE,
    START,
    STARTING,
    TEST,
    USAGE,
    Tally,
    load,
    on_side,
    shows_dependence,
)
from alphainvest.stream.operations import NOTHING, Operations, Outcomes
from alphainvest.stream.settings import Settings, Setup
from alphainvest_storage.schema import FIRST_EXPERIMENT_STEP, Event

_STORED_FLOAT = np.dtype("<f8")
_FOR_THE_RULE = {
    TEST: rule_events.TEST,
    START: rule_events.START,
    HOLD: rule_events.START,
    FINISH: rule_events.FINISH,
    RELEASE: rule_events.FINISH,
    ABANDON: rule_events.ABANDON,
}
_DECIDING = frozenset({TEST, FINISH, HOLD})
_WITH_A_RESULT = _DECIDING | {RELEASE}
_NO_CONTEXT = Context.blank(0)


def to_bytes(numbers: Floats) -> bytes:
    """An array as the ledger keeps it."""
    return numbers.astype(_STORED_FLOAT, copy=False).tobytes()


def from_bytes(stored: bytes | None) -> Floats:
    """A writable array from what `to_bytes` gave."""
    return np.frombuffer(stored or b"", _STORED_FLOAT).astype(float)


def terms_of(opening: Event, rule: Rule) -> Floats:
    """A test's terms. Those that its version of the rule lacked have their defaults."""
    stored = from_bytes(opening.data)
    if len(stored) == len(rule.terms):
        return stored
    return np.append(stored, list(rule.terms.values())[len(stored) :])


class Accounts:
    """The state of the stream's rule, and the tally, which holds the side account's state.

    The side account has a plain rule of its own. Its tests have negative positions, and neither
    earn nor spend the stream's wealth.
    """

    def __init__(self, setup: Setup, tally: Tally, state: Floats) -> None:
        self.setup = setup
        self.tally = tally
        self.state = state
        self.decider = setup.decider(tally)

    @property
    def wealth(self) -> float:
        """The free wealth of the main account."""
        return float(self.state[0])

    def note(self, kind: str, step: int, detail: Mapping[str, Any], data: bytes | None) -> None:
        """Take account of an event that is about no test."""
        tally = self.tally
        if kind == MODEL:
            tally.models += 1
            covered = tally.model_hash.encode() + (data or b"")
            tally.model_hash = hashlib.sha256(covered).hexdigest()[:32]
        elif kind == USAGE:
            tally.usage = detail["usage"]
        elif kind == GRANT:
            self.state = self.decider.rule.grant(self.state, detail["rewards"])
            tally.granted += detail["rewards"]
        elif kind == CHANGE:
            self._change(Settings(**detail))
        elif kind == EXPERIMENT_MODEL:
            tally.experiment_models += 1
        elif kind == EXPERIMENT and step == FIRST_EXPERIMENT_STEP:
            tally.experiments += 1

    def run(
        self,
        operations: Operations,
        openings: Mapping[str, Event],
        side: bool,
        models: Models,
        progress: Progress | None = None,
    ) -> Outcomes:
        """Run operations of one account through its rule, and add them to the tally.

        `openings` has the first event of each earlier test that the operations continue.
        """
        decider, state = self._account(side)
        started = self.tally.side_tests if side else self.tally.tests
        batch, rows = _batch(decider, operations, openings, started)
        wealth = [self.wealth]
        if len(batch.events):
            state, after = decider.run(state, batch, models, progress)
            wealth += after.tolist()
        self._keep(side, state)
        if side:
            wealth = [self.wealth] * len(wealth)
            batch.tests.position[:] *= -1
        outcomes = _outcomes(operations, rows, batch.tests, wealth)
        self._count(operations, outcomes, side)
        return outcomes

    def correct(self, kind: str, opening: Event, discovery: bool) -> Outcomes:
        """Cancel a running test, or retract a finished one."""
        side, tally = on_side(opening), self.tally
        decider, state = self._account(side)
        rule = decider.rule
        test = (abs(opening.position or 0), terms_of(opening, rule), opening.level, opening.stake)
        if kind == CANCEL:
            self._keep(side, rule.cancel(state, *test))
            tally.running -= not side
            tally.cancelled += not side
        elif discovery:
            self._keep(side, rule.retract(state, *test))
            tally.side_discoveries -= side
            tally.discoveries -= not side
            tally.retracted += not side
        tally.retractions += kind != CANCEL
        return Outcomes(
            [opening.position], [opening.level], [opening.stake], [False], [self.wealth], [None]
        )

    def _account(self, side: bool) -> tuple[Decider, Floats]:
        if not side:
            return self.decider, self.state
        decider = self.setup.side_decider(self.decider.rule.alpha)
        return decider, np.array(self.tally.side_state or decider.rule.initial_state())

    def _keep(self, side: bool, state: Floats) -> None:
        if side:
            self.tally.side_state = state.tolist()
        else:
            self.state = state

    def _change(self, settings: Settings) -> None:
        tally, old = self.tally, self.setup.settings(self.tally)
        previous = self.decider
        previous_side, side_state = self._account(side=True)
        tally.settings = settings._asdict()
        tally.changes += 1
        if (settings.version, settings.settings) == (old.version, old.settings):
            self.setup.remember(tally, previous)
            return
        self.decider = self.setup.decider(tally)
        self.state = self.decider.rule.take_over(previous.rule, self.state)
        if tally.tests or tally.side_tests or tally.granted:
            tally.highest_alpha = max(tally.highest_alpha, previous.rule.alpha)
        if not (tally.tests or tally.granted):
            # Nothing rests on the old settings, so the change costs no guarantee and no mask.
            self.state = self.decider.rule.initial_state()
        if tally.side_state:
            side_rule = self._account(side=True)[0].rule
            self._keep(True, side_rule.take_over(previous_side.rule, side_state))

    def _count(self, operations: Operations, outcomes: Outcomes, side: bool) -> None:
        tally, count = self.tally, Counter(operations.kind)
        started = count[TEST] + count[START] + count[HOLD]
        tally.invalid += count[INVALID]
        if side:
            tally.side_tests += started
            tally.side_discoveries += sum(outcomes.rejected)
            return
        tally.tests += started
        tally.discoveries += sum(outcomes.rejected)
        tally.running += count[START] - count[FINISH] - count[ABANDON]
        tally.held += count[HOLD] - count[RELEASE]
        tally.abandoned += count[ABANDON]
        ended: Any = compress(outcomes.position, map(ENDING.__contains__, operations.kind))
        tally.last_ended = max([tally.last_ended, *ended])


def _batch(
    decider: Decider, operations: Operations, openings: Mapping[str, Event], started: int
) -> tuple[EventBatch, list[int]]:
    """What the rule runs on, and each operation's row in it; −1 for an invalid test."""
    carried = list(openings.values())
    starts = [kind in STARTING for kind in operations.kind]
    ids = [*openings, *compress(operations.id, starts)]
    row_of = dict(zip(ids, range(len(ids)), strict=True))
    rows = [row_of.get(test, -1) for test in operations.id]
    events = [
        row * rule_events.KINDS + _FOR_THE_RULE[kind]
        for row, kind in zip(rows, operations.kind, strict=True)
        if kind in _FOR_THE_RULE
    ]

    first = started + 1 - len(carried)
    position = np.arange(first, first + len(ids))
    value = _values(decider.rule, operations, rows, len(ids))
    details = [NOTHING] * len(carried) + list(compress(operations.detail, starts))
    tests = decider.new_tests(position, value, _inputs(decider.rule, details))
    for row, opening in enumerate(carried):
        tests.position[row] = abs(opening.position or 0)
        tests.level[row] = opening.level
        tests.stake[row] = opening.stake
        tests.terms[row] = terms_of(opening, decider.rule)

    context = _NO_CONTEXT
    if decider.learner is not None and len(ids) > len(carried):
        context = operations.source.context(list(compress(operations.row, starts)))
        if carried:
            earlier = Context.for_fitting([load(opening.context) for opening in carried])
            context = Context.concat([earlier, context])
    batch = EventBatch(np.array(events, np.int64), tests, context, len(carried))
    # A model learns from the batch only if both its cutoff and its first test start here.
    if decider.learner is not None and len(ids) > len(carried) + 1:
        batch = _with_dependence(batch, operations, carried, rows)
    return batch, rows


def _with_dependence(
    batch: EventBatch, operations: Operations, carried: list[Event], rows: list[int]
) -> EventBatch:
    dependent = np.zeros(len(batch.tests), bool)
    dependent[: len(carried)] = [shows_dependence(load(opening.detail)) for opening in carried]
    for row, detail in zip(rows, operations.detail, strict=True):
        if detail and row >= 0 and shows_dependence(detail):
            dependent[row] = True
    starts = (kind in STARTING for kind in operations.kind)
    groups = [*(opening.group_id for opening in carried), *compress(operations.group, starts)]
    return replace(batch, dependent=dependent, group=np.array(groups, object))


def _values(rule: Rule, operations: Operations, rows: list[int], count: int) -> Floats:
    """What each test compares with its level."""
    p_values: list[float | None] = [None] * count
    e_values: list[float | None] = [None] * count
    results = zip(operations.kind, rows, operations.p_value, operations.e_value, strict=True)
    for kind, row, p_value, e_value in results:
        if kind in _WITH_A_RESULT:
            p_values[row] = p_value
            e_values[row] = e_value
    if e_values.count(None) == count:
        return rule.values(np.array(p_values, float), None)
    return rule.values(np.array(p_values, float), np.array(e_values, float))


def _inputs(rule: Rule, details: list[Mapping[str, Any]]) -> dict[str, Floats]:
    if not any(details):
        return {}
    names = [name for name in INPUT_TERMS if name in rule.terms]
    return {name: np.array([detail.get(name) for detail in details], float) for name in names}


def _outcomes(
    operations: Operations, rows: list[int], tests: Tests, wealth: list[float]
) -> Outcomes:
    """The tests' results by operation. `wealth` is before the run, and after each event."""
    kinds = operations.kind
    # Each column ends in the cell of an invalid test, whose row is −1. Adding 0.0 turns −0.0,
    # which SQLite would not give back, into 0.0.
    position = [*tests.position.tolist(), None]
    level = [*(tests.level + 0.0).tolist(), 0.0]
    stake = [*(tests.stake + 0.0).tolist(), 0.0]
    rejected = tests.rejected.tolist()
    if HOLD in kinds:
        # The rule has not judged a test that is still held.
        rejected = list(map(rejects, tests.value.tolist(), level))
    terms = to_bytes(tests.terms)
    width = tests.terms.shape[1] * _STORED_FLOAT.itemsize
    events_run = accumulate(kind in _FOR_THE_RULE for kind in kinds)
    return Outcomes(
        position=[position[row] for row in rows],
        level=[level[row] for row in rows],
        stake=[stake[row] for row in rows],
        rejected=[
            kind in _DECIDING and rejected[row] for kind, row in zip(kinds, rows, strict=True)
        ],
        wealth=[wealth[count] + 0.0 for count in events_run],
        terms=[
            terms[row * width : (row + 1) * width] if width and kind in STARTING else None
            for kind, row in zip(kinds, rows, strict=True)
        ],
    )
