"""A stream's accounts, and what each event does to them.

Deciding and verifying both come here, so the two cannot disagree about the rule. The log has many
kinds of event, and a rule knows only four: a whole test, a start, a finish and an abandonment.
This module translates operations into those, and the rule's arrays back into columns for the log.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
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
    DECIDING,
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
    Detail,
    Tally,
    load,
    on_side,
    shows_dependence,
)
from alphainvest.stream.operations import NOTHING, Operations, Outcomes
from alphainvest.stream.settings import Settings, Setup
from alphainvest_storage.rows import FIRST_EXPERIMENT_STEP, Event

_STORED_FLOAT = np.dtype("<f8")
_FOR_THE_RULE = {
    TEST: rule_events.TEST,
    START: rule_events.START,
    HOLD: rule_events.START,
    FINISH: rule_events.FINISH,
    RELEASE: rule_events.FINISH,
    ABANDON: rule_events.ABANDON,
}
_WITH_A_RESULT = DECIDING | {RELEASE}
_NO_CONTEXT = Context.blank(0)


def to_bytes(numbers: Floats) -> bytes:
    """An array as the ledger keeps it: little-endian doubles, whichever machine writes them."""
    return numbers.astype(_STORED_FLOAT, copy=False).tobytes()


def from_bytes(stored: bytes | None) -> Floats:
    """A writable array from what `to_bytes` gave."""
    return np.frombuffer(stored or b"", _STORED_FLOAT).astype(float)


def terms_of(opening: Event, rule: Rule) -> Floats:
    """A test's terms: the numbers, such as a weight, that went into its level beside the wealth.

    A test that started under an earlier version of the rule has fewer. The rest get their defaults.
    """
    stored = from_bytes(opening.data)
    if len(stored) == len(rule.terms):
        return stored
    defaults = list(rule.terms.values())
    return np.append(stored, defaults[len(stored) :])


def contexts_of(openings: Sequence[Event]) -> Context:
    """The contexts that some tests started with, as a model is fitted to them."""
    records = [load(opening.context) for opening in openings]
    return Context.for_fitting(records)


class Accounts:
    """The state of the stream's rule, and the tally, which holds the side account's state.

    The side account has a plain rule of its own. Its tests have negative positions, and neither
    earn nor spend the stream's wealth.

    Args:
        setup: Gives the rule that the tally's settings stand for.
        tally: What the log adds up to so far. It is changed in place.
        state: The main rule's numbers, of which the first is the free wealth.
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

    def note(self, kind: str, step: int, detail: Detail, data: bytes | None) -> None:
        """Take account of an event that is about no test, such as a grant or a new model.

        The arguments are the event's fields. Kinds that add up to nothing are passed over.
        """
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

        Args:
            operations: All new, and none of them a correction.
            openings: The first event of each earlier test that the operations continue.
            side: Whether they belong to the side account.
            models: Where a rule that learns gets the model for each test.
            progress: Called with the number of tests decided, and the number in all.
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
        """Cancel a running test, or retract a finished one.

        Args:
            kind: `CANCEL` or `RETRACT`.
            opening: The test's first event, which has its level and stake.
            discovery: Whether the test was rejected. If not, a retraction moves no wealth.
        """
        tally = self.tally
        side = on_side(opening)
        decider, state = self._account(side)
        rule = decider.rule
        position = abs(opening.position or 0)
        terms = terms_of(opening, rule)
        if kind == CANCEL:
            state = rule.cancel(state, position, terms, opening.level, opening.stake)
            self._keep(side, state)
            if not side:
                tally.running -= 1
                tally.cancelled += 1
        else:
            tally.retractions += 1
            if discovery:
                state = rule.retract(state, position, terms, opening.level, opening.stake)
                self._keep(side, state)
                if side:
                    tally.side_discoveries -= 1
                else:
                    tally.discoveries -= 1
                    tally.retracted += 1
        return Outcomes(
            position=[opening.position],
            level=[opening.level],
            stake=[opening.stake],
            rejected=[False],
            wealth=[self.wealth],
            terms=[None],
        )

    def _account(self, side: bool) -> tuple[Decider, Floats]:
        """An account's rule and state. Give the state back with `_keep` once it has changed."""
        if not side:
            return self.decider, self.state
        decider = self.setup.side_decider(self.decider.rule.alpha)
        state = self.tally.side_state or decider.rule.initial_state()
        return decider, np.array(state)

    def _keep(self, side: bool, state: Floats) -> None:
        if side:
            self.tally.side_state = state.tolist()
        else:
            self.state = state

    def _change(self, settings: Settings) -> None:
        """Put new settings in force, and hand each account's state over to its new rule."""
        tally = self.tally
        old = self.setup.settings(tally)
        previous = self.decider
        previous_side, side_state = self._account(side=True)
        tally.settings = settings._asdict()
        tally.changes += 1
        only_the_format = settings.version == old.version and settings.settings == old.settings
        if only_the_format:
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
            side_decider, _ = self._account(side=True)
            side_state = side_decider.rule.take_over(previous_side.rule, side_state)
            self._keep(side=True, state=side_state)

    def _count(self, operations: Operations, outcomes: Outcomes, side: bool) -> None:
        """Add a run to the tally. Of the side account, only tests and discoveries are counted."""
        tally = self.tally
        count = Counter(operations.kind)
        started = count[TEST] + count[START] + count[HOLD]
        tally.invalid += count[INVALID]
        if side:
            tally.side_tests += started
            tally.side_discoveries += sum(outcomes.rejected)
            return
        tally.tests += started
        tally.discoveries += sum(outcomes.rejected)
        stopped = count[FINISH] + count[ABANDON]
        tally.running += count[START] - stopped
        tally.held += count[HOLD] - count[RELEASE]
        tally.abandoned += count[ABANDON]
        is_ending = map(ENDING.__contains__, operations.kind)
        ended: Any = compress(outcomes.position, is_ending)
        tally.last_ended = max([tally.last_ended, *ended])


def _batch(
    decider: Decider, operations: Operations, openings: Mapping[str, Event], started: int
) -> tuple[EventBatch, list[int]]:
    """Turn operations into the arrays that a rule runs on.

    The batch has a row for each test: first those that are carried over from earlier writes, and
    then those that start here.

    Args:
        openings: The first events of the tests that are carried over.
        started: How many tests the account has had before.

    Returns:
        The batch, and each operation's row in it; −1 for an invalid test.
    """
    rule = decider.rule
    carried = list(openings.values())
    is_start = [kind in STARTING for kind in operations.kind]
    ids = [*openings, *compress(operations.id, is_start)]
    count = len(ids)
    row_of = dict(zip(ids, range(count), strict=True))
    rows = [row_of.get(test, -1) for test in operations.id]
    # The rule takes an event as one number, made of its test's row and its kind.
    events = [
        row * rule_events.KINDS + _FOR_THE_RULE[kind]
        for row, kind in zip(rows, operations.kind, strict=True)
        if kind in _FOR_THE_RULE
    ]

    first = started + 1 - len(carried)
    position = np.arange(first, first + count)
    value = _values(rule, operations, rows, count)
    details = [NOTHING] * len(carried)
    details += compress(operations.detail, is_start)
    tests = decider.new_tests(position, value, _inputs(rule, details))
    for row, opening in enumerate(carried):
        tests.position[row] = abs(opening.position or 0)
        tests.level[row] = opening.level
        tests.stake[row] = opening.stake
        tests.terms[row] = terms_of(opening, rule)

    learns = decider.learner is not None
    starting = count - len(carried)
    context = _NO_CONTEXT
    if learns and starting:
        source_rows = list(compress(operations.row, is_start))
        context = operations.source.context(source_rows)
        if carried:
            context = Context.concat([contexts_of(carried), context])
    codes = np.array(events, np.int64)
    batch = EventBatch(codes, tests, context, len(carried))
    # A model learns from the batch only if both its cutoff and its first test start here.
    if learns and starting > 1:
        batch = _with_dependence(batch, operations, carried, rows)
    return batch, rows


def _with_dependence(
    batch: EventBatch, operations: Operations, carried: list[Event], rows: list[int]
) -> EventBatch:
    """The batch with what only a fit needs: each test's group, and whether it is dependent."""
    dependent = np.zeros(len(batch.tests), bool)
    for row, opening in enumerate(carried):
        dependent[row] = shows_dependence(load(opening.detail))
    for row, detail in zip(rows, operations.detail, strict=True):
        if detail and row >= 0 and shows_dependence(detail):
            dependent[row] = True
    is_start = (kind in STARTING for kind in operations.kind)
    groups = [opening.group_id for opening in carried]
    groups += compress(operations.group, is_start)
    return replace(batch, dependent=dependent, group=np.array(groups, object))


def _values(rule: Rule, operations: Operations, rows: list[int], count: int) -> Floats:
    """What each test compares with its level: its p-value, or what the rule makes of its e-value.

    Args:
        rows: Each operation's row in the batch.
        count: How many rows the batch has. Those of tests with no result yet get NaN.
    """
    p_values: list[float | None] = [None] * count
    e_values: list[float | None] = [None] * count
    results = zip(operations.kind, rows, operations.p_value, operations.e_value, strict=True)
    for kind, row, p_value, e_value in results:
        if kind in _WITH_A_RESULT:
            p_values[row] = p_value
            e_values[row] = e_value
    p_column = np.array(p_values, float)
    if e_values.count(None) == count:
        return rule.values(p_column, None)
    return rule.values(p_column, np.array(e_values, float))


def _inputs(rule: Rule, details: list[Detail]) -> dict[str, Floats]:
    """A column for each term that callers give, such as a weight; NaN where a test has none."""
    if not any(details):
        return {}
    columns = {}
    for name in INPUT_TERMS:
        if name in rule.terms:
            given = [detail.get(name) for detail in details]
            columns[name] = np.array(given, float)
    return columns


def _outcomes(
    operations: Operations, rows: list[int], tests: Tests, wealth: list[float]
) -> Outcomes:
    """The rule's results, which it gives by test, laid out by operation.

    Args:
        rows: Each operation's row in `tests`.
        wealth: Before the run, and then after each event that the rule heard.
    """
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
    events_run = accumulate(kind in _FOR_THE_RULE for kind in kinds)
    pairs = zip(kinds, rows, strict=True)
    discoveries = [kind in DECIDING and rejected[row] for kind, row in pairs]
    return Outcomes(
        position=[position[row] for row in rows],
        level=[level[row] for row in rows],
        stake=[stake[row] for row in rows],
        rejected=discoveries,
        wealth=[wealth[count] + 0.0 for count in events_run],
        terms=_stored_terms(kinds, rows, tests),
    )


def _stored_terms(kinds: list[str], rows: list[int], tests: Tests) -> list[bytes | None]:
    """For each start, its test's terms as bytes; None for the other operations.

    All terms are turned into bytes at once and then cut up, which is quicker than row by row.
    """
    stored: list[bytes | None] = [None] * len(kinds)
    width = tests.terms.shape[1] * _STORED_FLOAT.itemsize
    if not width:
        return stored
    terms = to_bytes(tests.terms)
    for index, kind in enumerate(kinds):
        if kind in STARTING:
            offset = rows[index] * width
            stored[index] = terms[offset : offset + width]
    return stored
