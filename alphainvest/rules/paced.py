"""`paced`: spend wealth over the time in which it is expected to be earned again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from alphainvest.rules import pacing, version_1
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats
from alphainvest.rules.pacing import HEAD_START, HIGHEST, WINDOW_HIGH, WINDOW_LOW, Pace
from alphainvest.rules.steps import Loop, make_loop, rejects
from alphainvest.rules.terms import NO_REFUND, SHARED_TERMS
from alphainvest.rules.wealth import Account

_TYPICAL = 0.05
"""A typical stream's level over α, which stands in for a learned one."""


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    pace = constants[pacing.choose_pace(state, terms) :]
    others, crowding = pacing.others_open(state, terms), 0.0
    if others > 0 and constants[WINDOW_HIGH] == 1:
        crowding = others * math.sqrt(_TYPICAL / (position + pace[HEAD_START]))
    if pacing.refund_is_idle(constants, state, position, terms, crowding):
        terms[NO_REFUND] = 1
    chance = constants[WINDOW_HIGH] - constants[WINDOW_LOW]
    stake = pacing.paced_stake(constants, pace, state, position, terms, 1.0, chance, 0.0)
    return pacing.open_test(constants, state, terms, stake, chance, constants[HIGHEST])


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = (value > constants[WINDOW_LOW]) & (value <= constants[WINDOW_HIGH])
    pacing.close_test(state, terms, stake, pays, rejects(value, level))


@step
def _abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    pacing.drop_test(state, terms)


@dataclass(frozen=True, kw_only=True)
class Paced(Account):
    """Spends wealth at the pace at which it is earned.

    A test's level is half its stake, and it loses the stake if p > 0.5. FDR ≤ α if null p-values
    are valid and independent (docs/guarantees.md).

    >>> Paced(alpha=0.1).settings["max_level"]
    0.1
    """

    name = "paced"
    summary = "Spends wealth at the pace at which it is earned."
    first_terms: ClassVar[Mapping[str, float]] = {"together": 1.0}
    terms: ClassVar[Mapping[str, float]] = SHARED_TERMS
    loops: ClassVar[Mapping[int, Loop]] = {
        1: version_1.paced_loop,
        2: make_loop(_start, _finish, _abandon),
    }
    paces = (
        Pace(head_start=200, surplus=0.6, even=1.8, fastest=70, busy=2.4),
        Pace(head_start=60, surplus=1.3, even=1, fastest=100, busy=4.5, cold=5),
    )

    @property
    def highest(self) -> float:
        return min(super().highest, self.window[0])

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        low, high = self.window
        return [
            *self.explain_level(facts, self.highest),
            self.explain_stake(facts, f"{low:g} < p ≤ {high:g}"),
        ]
