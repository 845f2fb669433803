"""The one loop that turns a rule's steps into `Rule.run`, for live streams and replays alike.

The steps are plain functions on the rule's constants and state:

    start(constants, state, position, terms) -> (level, stake)
    finish(constants, state, position, terms, level, stake, value)
    abandon(constants, state, position, terms, level, stake)
"""

from collections.abc import Callable
from typing import Any

from alphainvest.rules.compiling import Step, compile_lazily, step
from alphainvest.rules.events import ABANDON, FINISH, KINDS, START, TEST, Bools, Floats, Ints, Tests

Loop = Callable[[Floats, Floats, Ints, Tests, Floats], None]

_FEW_EVENTS, _GLANCE = 50, 10_000


@step
def keep_stake(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    """The step for abandoning a test that was charged in full when it started."""


@step
def rejects(value: float, level: float) -> bool:
    """Whether a test is a discovery. Ties reject, but a level of 0 rejects not even p = 0."""
    return (value <= level) & (level > 0)


def make_loop(start: Step, finish: Step, abandon: Step, compiled: bool = True) -> Loop:
    """Join three steps into `loop(constants, state, events, tests, wealth)`."""

    def apply(
        constants: Floats,
        state: Floats,
        events: Ints,
        position: Ints,
        value: Floats,
        level: Floats,
        stake: Floats,
        rejected: Bools,
        terms: Floats,
        wealth: Floats,
    ) -> None:
        for i in range(len(events)):
            row, kind = events[i] // KINDS, events[i] % KINDS
            own = terms[row]
            if kind & START:
                level[row], stake[row] = start(constants, state, position[row], own)
            if kind & FINISH:
                rejected[row] = rejects(value[row], level[row])
                finish(constants, state, position[row], own, level[row], stake[row], value[row])
            elif kind == ABANDON:
                abandon(constants, state, position[row], own, level[row], stake[row])
            wealth[i] = state[0]

    run = compile_lazily(apply, start, finish, abandon, work=_work) if compiled else apply

    def loop(constants: Floats, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> None:
        t = tests
        run(constants, state, events, t.position, t.value, t.level, t.stake, t.rejected, t.terms,
            wealth)  # fmt: skip

    return loop


def _work(constants: Floats, state: Floats, events: Ints, *_: Any) -> int:
    """The size of a run. Where tests overlap, some rules do much more for each event."""
    if len(events) > _FEW_EVENTS and (events[:_GLANCE] % KINDS != TEST).any():
        return 4 * len(events)
    return len(events)
