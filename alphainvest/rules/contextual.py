"""`contextual`: the account of `paced`, with a weight and terms for each test from a learner."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules import pacing
from alphainvest.rules.events import Bools, Floats, Ints, Tests, Usage
from alphainvest.rules.pacing import (
    ALPHA,
    DEPENDENT,
    HEAD_START,
    NO_REFUND,
    OPEN,
    OWN,
    REWARD,
    WEALTH,
    affordable,
    settle,
)
from alphainvest.rules.steps import compile_lazily, make_loop, rejects, step
from alphainvest.rules.wealth import Account

LEARNED_TERMS = {
    "weight": 1.0,
    "cap": 0.0,
    "chance": 0.5,
    "window_low": 0.5,
    "window_high": 1.0,
    "usual_level": 0.0,
}
"""The terms that a model writes."""
WEIGHT, CAP, CHANCE, LOW, HIGH, USUAL, SHARED = range(7)
TOGETHER = SHARED + pacing.TOGETHER
AFTER_DEPENDENT = SHARED + len(pacing.SHARED_TERMS)
"""1 if the rule knew at the test's start that the stream's use had left only mFDR."""
_SEED = OWN

_CROWDING = 1.2
_STEADY = 1.25
_PACE = 2.0
_FASTEST = 0.05
"""A limit on the pace, so that a run of losses cannot shrink the wealth geometrically."""
_COIN_DOMAIN = 0x5A17_C0DE_9B3D_71E5
"""Keeps the coins apart from data that was simulated with the same seed."""


@step
def _scramble(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@step
def _pays(seed: float, position: int, terms: Floats, value: float) -> bool:
    """Whether p is in the window and the test's coin, uniform on [0, 1), comes up."""
    key = _scramble(np.uint64(seed) ^ np.uint64(_COIN_DOMAIN))
    bits = _scramble(key + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15))
    if len(terms) > SHARED + REWARD and terms[SHARED + REWARD] > 0:
        # From version 2 on, streams with one seed do not share their coins.
        bits = _scramble(bits ^ np.float64(value).view(np.uint64))
    coin = float(bits >> np.uint64(11)) * 2.0**-53
    low, high = terms[LOW], terms[HIGH]
    return bool((value > low) & (value <= high) & (coin < terms[CHANCE] / (high - low)))


@compile_lazily
def _find_hidden(seed: float, position: Ints, terms: Floats, value: Floats, hidden: Bools) -> None:
    for i in range(len(value)):
        hidden[i] = value[i] <= terms[i, CAP] or _pays(seed, position[i], terms[i], value[i])


@step
def _first_start(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    # Only the stake may depend on the wealth, as the learner reads the terms.
    together, richness = terms[TOGETHER], terms[USUAL] / constants[ALPHA]
    tempo = math.sqrt(richness / (position + together - 1 + constants[HEAD_START]))
    # Open stakes are idle wealth, so a busy stream takes smaller stakes that are lost more often.
    crowding = _CROWDING * tempo * (state[OPEN] + together - 1)
    chance = terms[CHANCE] = min(terms[CHANCE] + crowding, terms[HIGH] - terms[LOW])
    steady = _STEADY * tempo * math.sqrt(math.sqrt(richness))
    wealth, weight = state[WEALTH], terms[WEIGHT]
    stake = min(
        affordable(constants, wealth, position, together, weight, chance, _PACE, steady),
        affordable(constants, wealth, position, together, weight, chance, _FASTEST, 0.0),
        terms[CAP] / chance,
    )
    state[WEALTH] -= stake
    state[OPEN] += 1
    return min(stake * chance, terms[CAP]), stake


@step
def _first_finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = _pays(constants[_SEED], position, terms, value)
    settle(constants, state, stake, pays, rejects(value, level))
    state[OPEN] -= 1


@step
def _first_abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    state[OPEN] -= 1


@step
def start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    """Fix a test's chance, stake and level."""
    shared, together = terms[SHARED:], terms[TOGETHER]
    if together > 1:
        state[DEPENDENT] = 1
    terms[AFTER_DEPENDENT] = state[DEPENDENT]
    richness = terms[USUAL] / constants[ALPHA]
    tempo = math.sqrt(richness / (position + together - 1 + constants[HEAD_START]))
    crowding = _CROWDING * tempo * (state[OPEN] + together - 1)
    chance = terms[CHANCE] = min(terms[CHANCE] + crowding, terms[HIGH] - terms[LOW])
    if shared[NO_REFUND]:
        chance = 1.0
    steady = _STEADY * tempo * math.sqrt(math.sqrt(richness))
    wealth, weight, stake = state[WEALTH], pacing.weight_of(shared, terms[WEIGHT]), 0.0
    if wealth > 0 and weight > 1e-9:
        stake = min(
            affordable(constants, wealth, position, together, weight, chance, _PACE, steady),
            affordable(constants, wealth, position, together, weight, chance, _FASTEST, 0.0),
        )
    cap = min(terms[CAP], constants[pacing.HIGHEST])
    return pacing.open_test(constants, state, shared, stake, chance, cap)


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = _pays(constants[_SEED], position, terms, value)
    pacing.close_test(state, terms[SHARED:], stake, pays, rejects(value, level))


@step
def abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    """Lose a test's stake."""
    pacing.drop_test(state, terms[SHARED:])


_LOOPS = {
    1: make_loop(_first_start, _first_finish, _first_abandon),
    2: make_loop(start, _finish, abandon),
}


@dataclass(frozen=True, kw_only=True)
class Learning(Account):
    """An account whose tests get a weight, a cap and a window from the learner."""

    head_start = 180.0
    first_state = 3
    first_terms: ClassVar[Mapping[str, float]] = {**LEARNED_TERMS, "together": 1.0}
    terms: ClassVar[Mapping[str, float]] = {
        **LEARNED_TERMS,
        **pacing.SHARED_TERMS,
        "after_dependent": 0.0,
    }

    @property
    def masked(self) -> bool:
        """Whether the learner must not see small p-values while the tests are independent."""
        return False

    @cached_property
    def constants(self) -> Floats:
        """What the compiled steps read."""
        return np.array([*self.account_constants(), self.seed])

    def hidden(self, position: Ints, terms: Floats, p_value: Floats) -> Bools:
        """Which finished tests had p ≤ cap or lost their stake."""
        hidden = np.empty(len(position), np.bool_)
        _find_hidden(float(self.seed), position, terms, p_value, hidden)
        return hidden

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        low, high = facts["window_low"], facts["window_high"]
        odds = facts["chance"] / (high - low)
        coin = f" and a coin with a chance of {odds:.1%} comes up" if odds < 1 else ""
        weight = facts.get("learned_weight") or facts["weight"]
        return [
            f"The learner gave it a weight of {weight:.3g}; an average test has about 1.",
            *self.explain_level(facts, facts["cap"]),
            self.explain_stake(facts, f"{low:g} < p ≤ {high:g}{coin}"),
        ]


@dataclass(frozen=True, kw_only=True)
class Contextual(Learning):
    """Moves wealth to the tests whose context promises a discovery.

    With W the free wealth and t = position + 180, let

        x = weight / chance · (W / (2 · α · t) + 1.25 · (usual_level / α)^¾ / √t),

    where the bracket is at most 20 · W / (α · t).

    A test stakes W · x / (1 + x), and its level is chance · stake, up to its cap. A uniform p-value
    loses the stake with probability `chance`. The learner that sets the terms cannot tell a test
    that lost its stake from one with p ≤ cap, so FDR ≤ α if null p-values are valid and
    independent (docs/guarantees.md).

    Attributes:
        guarantee: With "mfdr" the learner sees every p-value, and only mFDR is controlled.

    >>> Contextual(guarantee="mfdr").promise(Usage(0)).controls
    'mFDR'
    """

    name = "contextual"
    summary = "Learns from each test's context where wealth is best spent."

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

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        _LOOPS[self.version](self.constants, state, events, tests, wealth)
        return state

    def promise(self, usage: Usage) -> Guarantee:
        # Without the mask, only what holds for dependent tests is left.
        return super().promise(usage if self.masked else usage | Usage.GROUPS)
