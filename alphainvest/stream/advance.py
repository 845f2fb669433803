"""Run steps through the rule, and add them to the tally. Deciding and verifying both come here."""

from collections.abc import Mapping

import numpy as np

from alphainvest.context.table import Context
from alphainvest.engine.decider import Decider, EventBatch, Models
from alphainvest.records import Progress
from alphainvest.rules import events
from alphainvest.rules.base import INPUT_TERMS
from alphainvest.rules.events import Floats, Tests
from alphainvest.rules.steps import rejects
from alphainvest.stream.entries import (
    ABANDON,
    ENDING,
    FINISH,
    HOLD,
    INVALID,
    RELEASE,
    START,
    STARTING,
    TEST,
    Tally,
    load,
)
from alphainvest.stream.steps import Step
from alphainvest_storage.schema import Event

STORED_FLOAT = np.dtype("<f8")
_CODES = {
    TEST: events.TEST,
    ABANDON: events.ABANDON,
    **dict.fromkeys((START, HOLD), events.START),
    **dict.fromkeys((FINISH, RELEASE), events.FINISH),
}
_DECIDING = frozenset({TEST, FINISH, HOLD})


Outcome = tuple[int | None, float, float, bool, float, bytes | None]
"""What the rule made of one step: position, level, stake, rejected, wealth, and a start's terms."""


def to_bytes(numbers: Floats) -> bytes:
    """An array as the ledger keeps it."""
    return numbers.astype(STORED_FLOAT, copy=False).tobytes()


def from_bytes(stored: bytes | None) -> Floats:
    """A writable array from what `to_bytes` gave."""
    return np.frombuffer(stored or b"", STORED_FLOAT).astype(float)


def advance(
    decider: Decider,
    state: Floats,
    tally: Tally,
    steps: list[Step],
    openings: Mapping[str, Event],
    models: Models,
    progress: Progress | None = None,
) -> tuple[Floats, list[Outcome]]:
    """The new state, and each step's outcome. The tally is updated in place.

    `openings` has the first event of each test that the steps continue.
    """
    carried = list(openings.values())
    new = [step for step in steps if step.kind in STARTING]
    ids = [event.test_id for event in carried] + [step.id for step in new]
    row_of = dict(zip(ids, range(len(ids)), strict=True))
    tests = _tests(decider, tally, carried, new, steps, row_of)
    codes = [row_of[s.id] * events.KINDS + _CODES[s.kind] for s in steps if s.kind in _CODES]
    context = _NO_CONTEXT
    if decider.learner is not None and new:
        records = [load(event.context) for event in carried]
        context = Context.from_records([*records, *(step.context for step in new)])
    before = float(state[0])
    batch = EventBatch(np.array(codes, np.int64), tests, context, len(carried))
    state, wealth = decider.run(state, batch, models, progress) if codes else (state, state[:0])
    return state, _outcomes(steps, row_of, tests, [before, *wealth.tolist()], tally)


_NO_CONTEXT = Context.blank(0)


def _tests(
    decider: Decider,
    tally: Tally,
    carried: list[Event],
    new: list[Step],
    steps: list[Step],
    row_of: Mapping[str, int],
) -> Tests:
    p_values: list[float | None] = [None] * len(row_of)
    e_values = p_values.copy()
    for step in steps:
        if step.kind in _DECIDING or step.kind == RELEASE:
            row = row_of[step.id]
            p_values[row], e_values[row] = step.p_value, step.e_value
    e_value = np.array(e_values, float) if e_values.count(None) < len(e_values) else None
    value = decider.rule.values(np.array(p_values, float), e_value)
    position = np.arange(tally.tests + 1 - len(carried), tally.tests + 1 + len(new))
    inputs = {}
    if any(step.detail for step in new):
        for name in INPUT_TERMS:
            cells = [None] * len(carried) + [step.detail.get(name) for step in new]
            inputs[name] = np.array(cells, float)
    tests = decider.new_tests(position, value, inputs)
    for row, event in enumerate(carried):
        tests.position[row], tests.terms[row] = event.position or 0, from_bytes(event.data)
        tests.level[row], tests.stake[row] = event.level, event.stake
    return tests


def _outcomes(
    steps: list[Step], row_of: Mapping[str, int], tests: Tests, wealth: list[float], tally: Tally
) -> list[Outcome]:
    positions, levels, stakes = tests.position.tolist(), tests.level.tolist(), tests.stake.tolist()
    rejections, terms = tests.rejected.tolist(), to_bytes(tests.terms)
    width = tests.terms.shape[1] * STORED_FLOAT.itemsize
    running, held = set(tally.open), set(tally.held)
    outcomes: list[Outcome] = []
    done = 0
    for step in steps:
        kind = step.kind
        if kind == INVALID:
            tally.invalid += 1
            outcomes.append((None, 0.0, 0.0, False, wealth[done], None))
            continue
        row, own, done = row_of[step.id], None, done + (kind in _CODES)
        position, rejected = positions[row], kind in _DECIDING and rejections[row]
        if kind in STARTING:
            tally.tests, own = position, terms[row * width : (row + 1) * width] or None
        if kind == TEST:
            tally.last_ended = position
        elif kind in STARTING:
            running.add(position)
            if kind == HOLD:
                rejected = rejects(float(tests.value[row]), levels[row])
                held.add(position)
        elif kind in ENDING:
            running.remove(position)
            held.discard(position)
            tally.last_ended = max(tally.last_ended, position)
            tally.abandoned += kind == ABANDON
        tally.discoveries += rejected
        outcomes.append((position, levels[row], stakes[row], rejected, wealth[done], own))
    tally.open, tally.held = sorted(running), sorted(held)
    return outcomes
