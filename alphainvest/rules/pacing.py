"""The compiled steps that `paced`, `contextual` and `cautious` share: how much a test stakes."""

import math

from alphainvest.rules.events import Floats
from alphainvest.rules.steps import step

# The constants and the state that every rule on this account begins with.
ALPHA, HIGHEST, HORIZON, HEAD_START, FIRST_REWARD, OWN = range(6)
WEALTH, DISCOVERIES, OPEN, DEPENDENT, TOP_ALPHA, OLD_REWARD = range(6)

SHARED_TERMS = {
    "together": 1.0,
    "prior_weight": 1.0,
    "learned_weight": 0.0,
    "no_refund": 0.0,
    "reward": 0.0,
}
"""Terms of version 2. A `reward` of 0 marks a test that started under version 1."""
TOGETHER, PRIOR_WEIGHT, LEARNED_WEIGHT, NO_REFUND, REWARD = range(5)


@step
def affordable(
    constants: Floats, wealth: float, position: int, together: float, weight: float,
    chance: float, pace: float, steady: float,
) -> float:  # fmt: skip
    """The stake that the pace allows, before any cap.

    It solves stake = (rate · (left + stake) + fixed) · left, where left = wealth − shares · stake.
    So equal members of a group get equal stakes, and both the stake and the wealth that remains
    rise with the wealth, which the proof needs.
    """
    last, appetite = position + together - 1, weight / chance
    rate = appetite / (pace * constants[ALPHA] * (last + constants[HEAD_START]))
    paced, fixed = rate * wealth, steady * appetite
    if position <= constants[HORIZON]:
        fixed += appetite / (max(constants[HORIZON] - last, 0.0) + 1)
    if together == 1:
        return float(wealth * (paced + fixed) / (1 + paced + fixed))
    # The rest of the group is taken to be of average weight.
    shares = 1 + (together - 1) / weight
    middle = 1 + paced * (2 * shares - 1) + fixed * shares
    root = math.sqrt((1 + paced + fixed * shares) ** 2 + 4 * paced * (shares - 1))
    return float(2 * wealth * (paced + fixed) / (middle + root))


@step
def settle(constants: Floats, state: Floats, stake: float, pays: bool, rejected: bool) -> None:
    """Version 1: return the stake unless the test pays, and reward a discovery."""
    reward = constants[ALPHA] if state[DISCOVERIES] else constants[FIRST_REWARD]
    state[WEALTH] += stake * (not pays) + reward * rejected
    state[DISCOVERIES] += rejected


@step
def weight_of(shared: Floats, learned: float) -> float:
    """The team's own weight times a learned one, which the test may bring with it."""
    if shared[LEARNED_WEIGHT] > 0:
        learned = shared[LEARNED_WEIGHT]
    return float(min(learned * shared[PRIOR_WEIGHT], 1e9))


@step
def open_test(
    constants: Floats, state: Floats, shared: Floats, stake: float, chance: float, cap: float
) -> tuple[float, float]:
    """Take the stake from the wealth. The level and the stake, both within the cap."""
    if shared[NO_REFUND]:
        stake = min(stake, cap / (1 - cap))
        level = stake / (1 + stake)
    else:
        stake = min(stake, cap / chance)
        level = stake * chance
    shared[REWARD] = constants[ALPHA]
    state[WEALTH] -= stake
    state[OPEN] += 1
    return min(level, cap), stake


@step
def reward_of(state: Floats, shared: Floats) -> float:
    """What a test earns as a discovery: the alpha at its start."""
    return float(shared[REWARD] if shared[REWARD] > 0 else state[OLD_REWARD])


@step
def close_test(state: Floats, shared: Floats, stake: float, pays: bool, rejected: bool) -> None:
    """Return the stake unless the test pays, and reward a discovery."""
    if shared[NO_REFUND]:
        pays = not rejected
    state[WEALTH] += stake * (not pays) + reward_of(state, shared) * rejected
    state[DISCOVERIES] += rejected
    state[OPEN] -= shared[REWARD] > 0


@step
def drop_test(state: Floats, shared: Floats) -> None:
    """An abandoned test loses its stake."""
    state[OPEN] -= shared[REWARD] > 0
    state[DEPENDENT] = 1
