"""`contextual`: the account of `paced`, with a weight and terms for each test from a learner."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules import coins, pacing, version_1
from alphainvest.rules.base import Rule
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Bools, Floats, Ints, Usage
from alphainvest.rules.pacing import ALPHA, CROWDING, HEAD_START, HIGHEST, SEED, Pace
from alphainvest.rules.steps import Loop, make_loop, rejects
from alphainvest.rules.terms import (
    AFTER_DEPENDENT,
    CAP,
    CHANCE,
    DEPENDENT,
    HIGH,
    LEARNED_TERMS,
    LOW,
    NO_REFUND,
    SHARED,
    SHARED_TERMS,
    TOGETHER,
    USUAL,
    WEIGHT,
)
from alphainvest.rules.wealth import Account

_CAP_CROWDING = 3.0
_LAST_CHANCES, _LAST_CAPS = 4.0, 20.0
"""This many tests before the horizon, the chance and the cap reach their highest."""


@step
def open_test(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    """Fix a test's cap, chance, stake and level, from the terms that the model gave it."""
    shared = terms[SHARED:]
    pace = constants[pacing.choose_pace(state, shared) :]
    richness = terms[USUAL] / constants[ALPHA]
    tempo = math.sqrt(richness / (position + shared[TOGETHER] - 1 + pace[HEAD_START]))
    crowding = tempo * pacing.others_open(state, shared)
    width, top = terms[HIGH] - terms[LOW], min(terms[LOW], constants[HIGHEST])
    if state[DEPENDENT]:
        # With no mask to feed, there is no need for a coin or a low cap.
        cap, chance = top, width
    else:
        closeness = 1 / (pacing.tests_left(constants, position, shared) + 1)
        # A busy stream has lower levels, so a lower cap hides less and costs nothing.
        cap = terms[CAP] / (1 + _CAP_CROWDING * crowding)
        cap = min(max(cap, _LAST_CAPS * closeness * top), top)
        chance = terms[CHANCE] + pace[CROWDING] * crowding
        chance = min(max(chance, _LAST_CHANCES * closeness), width)
    # A masked learner learns nothing from a test with no refund, and an inner window is cheap.
    if not state[DEPENDENT] or terms[HIGH] < 1:
        crowding = 0.0
    if pacing.refund_is_idle(constants, state, position, shared, crowding):
        shared[NO_REFUND] = 1
    terms[CAP], terms[CHANCE] = cap, chance
    steady = tempo * math.sqrt(math.sqrt(richness))
    weight = terms[WEIGHT]
    stake = pacing.paced_stake(constants, pace, state, position, shared, weight, chance, steady)
    return pacing.open_test(constants, state, shared, stake, chance, cap)


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    level, stake = open_test(constants, state, position, terms)
    terms[AFTER_DEPENDENT] = state[DEPENDENT]
    return level, stake


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = coins.pays(constants[SEED], position, terms, value)
    pacing.close_test(state, terms[SHARED:], stake, pays, rejects(value, level))


@step
def abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    """Lose a test's stake."""
    pacing.drop_test(state, terms[SHARED:])


@dataclass(frozen=True, kw_only=True)
class Learning(Account):
    """An account whose tests get a weight, a cap and a window from the learner."""

    @property
    def masked(self) -> bool:
        """Whether the learner must not see small p-values while the tests are independent."""
        return False

    def initial_state(self) -> Floats:
        state = super().initial_state()
        if self.version > 1:
            state[DEPENDENT] = not self.masked
        return state

    def take_over(self, previous: Rule, state: Floats) -> Floats:
        state = super().take_over(previous, state)
        if not self.masked:
            state[DEPENDENT] = 1
        return state

    def hidden(self, position: Ints, terms: Floats, p_value: Floats) -> Bools:
        """Which finished tests had p ≤ cap or lost their stake."""
        hidden = np.empty(len(position), np.bool_)
        coins.find_hidden(float(self.seed), position, terms, p_value, hidden)
        return hidden

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        low, high = facts["window_low"], facts["window_high"]
        odds = facts["chance"] / (high - low)
        coin = f" and a coin with a chance of {odds:.1%} comes up" if odds < 1 else ""
        weight = facts.get("learned_weight") or facts["weight"]
        return [
            f"The learner gave it a weight of {weight:.3g}; an average test has about 1.",
            *self.explain_level(facts, self.highest if facts.get("no_refund") else facts["cap"]),
            self.explain_stake(facts, f"{low:g} < p ≤ {high:g}{coin}"),
        ]


@dataclass(frozen=True, kw_only=True)
class Contextual(Learning):
    """Moves wealth to the tests whose context promises a discovery.

    A test's stake follows the pace, times its weight from the learner. Its level is chance · stake,
    up to its cap, and a uniform p-value loses the stake with probability `chance`. The learner
    cannot tell a test that lost its stake from one with p ≤ cap, so FDR ≤ α if null p-values are
    valid and independent (docs/guarantees.md).

    Attributes:
        guarantee: With "mfdr" the learner sees every p-value, and only mFDR is controlled.

    >>> Contextual(guarantee="mfdr").promise(Usage(0)).controls
    'mFDR'
    """

    name = "contextual"
    summary = "Learns from each test's context where wealth is best spent."
    first_state = 3
    first_terms: ClassVar[Mapping[str, float]] = {**LEARNED_TERMS, "together": 1.0}
    terms: ClassVar[Mapping[str, float]] = {**LEARNED_TERMS, **SHARED_TERMS, "after_dependent": 0.0}
    loops: ClassVar[Mapping[int, Loop]] = {
        1: version_1.contextual_loop,
        2: make_loop(_start, _finish, abandon),
    }
    paces = (
        Pace(head_start=380, surplus=0.35, steady=0.8, even=3.5, fastest=20, busy=2, crowding=0.8),
        Pace(head_start=350, surplus=0.45, steady=4.2, even=1.5, fastest=80, busy=1.1, cold=2.7),
    )

    guarantee: str = "fdr"

    def __post_init__(self) -> None:
        super().__post_init__()
        wanted = self.guarantee.lower() if isinstance(self.guarantee, str) else None
        if wanted not in ("fdr", "mfdr"):
            raise InputError(f"guarantee is {self.guarantee!r}; it must be 'fdr' or 'mfdr'")
        object.__setattr__(self, "guarantee", wanted)

    @property
    def masked(self) -> bool:
        return self.guarantee == "fdr"

    def promise(self, usage: Usage) -> Guarantee:
        # Without the mask, only what holds for dependent tests is left.
        return super().promise(usage if self.masked else usage | Usage.GROUPS)
