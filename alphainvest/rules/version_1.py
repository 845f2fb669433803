"""The steps of version 1 of `paced` and `contextual`. Stored streams need these very bits."""

import math

from alphainvest.rules import coins
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats
from alphainvest.rules.pacing import (
    ALPHA,
    HIGHEST,
    HORIZON,
    SEED,
    WINDOW_HIGH,
    WINDOW_LOW,
    solve_stake,
)
from alphainvest.rules.steps import keep_stake, make_loop, rejects
from alphainvest.rules.terms import (
    CAP,
    CHANCE,
    DISCOVERIES,
    HIGH,
    LOW,
    OPEN,
    SHARED,
    TOGETHER,
    USUAL,
    WEALTH,
    WEIGHT,
)

OPENING = 0.8
"""The share of α that a stream starts with. Its first discovery earns the rest."""
_HEAD_START = 180.0


@step
def _stake(
    constants: Floats, wealth: float, position: int, together: float, weight: float,
    chance: float, head_start: float, pace: float, steady: float,
) -> float:  # fmt: skip
    last, appetite = position + together - 1, weight / chance
    rate = appetite / (pace * constants[ALPHA] * (last + head_start))
    fixed = steady * appetite
    if position <= constants[HORIZON]:
        fixed += appetite / (max(constants[HORIZON] - last, 0.0) + 1)
    return solve_stake(wealth, rate * wealth, fixed, together, weight)


@step
def _settle(constants: Floats, state: Floats, stake: float, pays: bool, rejected: bool) -> None:
    alpha = constants[ALPHA]
    reward = alpha if state[DISCOVERIES] else alpha - OPENING * alpha
    state[WEALTH] += stake * (not pays) + reward * rejected
    state[DISCOVERIES] += rejected


@step
def _start_paced(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    chance = constants[WINDOW_HIGH] - constants[WINDOW_LOW]
    stake = _stake(constants, state[WEALTH], position, terms[TOGETHER], 1.0, chance, 40.0, 1.4, 0.0)
    stake = min(stake, constants[HIGHEST] / chance)
    state[WEALTH] -= stake
    return stake * chance, stake


@step
def _finish_paced(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = (value > constants[WINDOW_LOW]) & (value <= constants[WINDOW_HIGH])
    _settle(constants, state, stake, pays, rejects(value, level))


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    together, richness = terms[SHARED + TOGETHER], terms[USUAL] / constants[ALPHA]
    tempo = math.sqrt(richness / (position + together - 1 + _HEAD_START))
    crowding = 1.2 * tempo * (state[OPEN] + together - 1)
    chance = terms[CHANCE] = min(terms[CHANCE] + crowding, terms[HIGH] - terms[LOW])
    steady = 1.25 * tempo * math.sqrt(math.sqrt(richness))
    wealth, weight = state[WEALTH], terms[WEIGHT]
    stake = min(
        _stake(constants, wealth, position, together, weight, chance, _HEAD_START, 2.0, steady),
        _stake(constants, wealth, position, together, weight, chance, _HEAD_START, 0.05, 0.0),
        terms[CAP] / chance,
    )
    state[WEALTH] -= stake
    state[OPEN] += 1
    return min(stake * chance, terms[CAP]), stake


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    pays = coins.pays(constants[SEED], position, terms, value)
    _settle(constants, state, stake, pays, rejects(value, level))
    state[OPEN] -= 1


@step
def _abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    state[OPEN] -= 1


paced_loop = make_loop(_start_paced, _finish_paced, keep_stake)
contextual_loop = make_loop(_start, _finish, _abandon)
