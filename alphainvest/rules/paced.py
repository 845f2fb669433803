"""`paced`: spend wealth over the time in which it is expected to be earned again."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from alphainvest.rules import pacing
from alphainvest.rules.events import Floats, Ints, Tests
from alphainvest.rules.pacing import HIGHEST, OWN, WEALTH, affordable, settle
from alphainvest.rules.steps import keep_stake, make_loop, rejects, step
from alphainvest.rules.wealth import Account

_PACE = 1.4
"""A lower number spends sooner, and lets correlated tests that share no group pass α."""
_LOW, _HIGH = OWN, OWN + 1


@step
def _first_start(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    chance = constants[_HIGH] - constants[_LOW]
    stake = affordable(constants, state[WEALTH], position, terms[0], 1.0, chance, _PACE, 0.0)
    stake = min(stake, constants[HIGHEST] / chance)
    state[WEALTH] -= stake
    return stake * chance, stake


@step
def _first_finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = (value > constants[_LOW]) & (value <= constants[_HIGH])
    settle(constants, state, stake, pays, rejects(value, level))


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    chance = 1.0 if terms[pacing.NO_REFUND] else constants[_HIGH] - constants[_LOW]
    wealth, weight, stake = state[WEALTH], pacing.weight_of(terms, 1.0), 0.0
    if wealth > 0 and weight > 1e-9:
        stake = affordable(constants, wealth, position, terms[0], weight, chance, _PACE, 0.0)
    return pacing.open_test(constants, state, terms, stake, chance, constants[HIGHEST])


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = (value > constants[_LOW]) & (value <= constants[_HIGH])
    pacing.close_test(state, terms, stake, pays, rejects(value, level))


@step
def _abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    pacing.drop_test(state, terms)


_LOOPS = {
    1: make_loop(_first_start, _first_finish, keep_stake),
    2: make_loop(_start, _finish, _abandon),
}


@dataclass(frozen=True, kw_only=True)
class Paced(Account):
    """Spends wealth at the pace at which it is earned.

    With W the free wealth and x = 2W / (1.4 · α · (position + 40)), a test stakes
    W · x / (1 + x) and its level is half of that. It loses the stake if p > 0.5. FDR ≤ α if null
    p-values are valid and independent.

    >>> Paced(alpha=0.1).settings["max_level"]
    0.1
    """

    name = "paced"
    summary = "Spends wealth at the pace at which it is earned."
    head_start = 40.0
    first_terms: ClassVar[Mapping[str, float]] = {"together": 1.0}
    terms: ClassVar[Mapping[str, float]] = pacing.SHARED_TERMS

    @property
    def window(self) -> tuple[float, float]:
        """Where a p-value loses the stake. The width is a power of two, so levels are exact."""
        return (0.25, 0.5) if self.conservative_nulls else (0.5, 1.0)

    @property
    def highest(self) -> float:
        return min(super().highest, self.window[0])

    @cached_property
    def _constants(self) -> Floats:
        return np.array([*self.account_constants(), *self.window])

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        _LOOPS[self.version](self._constants, state, events, tests, wealth)
        return state

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        low, high = self.window
        return [
            *self.explain_level(facts, self.highest),
            self.explain_stake(facts, f"{low:g} < p ≤ {high:g}"),
        ]
