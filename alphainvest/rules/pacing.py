"""The compiled steps that `paced`, `contextual` and `cautious` share: how much a test stakes.

Only a stake may depend on the wealth. Every other term is read by the learner, or decides what
the learner sees, and the FDR proof needs those to be the same whatever was discovered.
"""

import math
from typing import NamedTuple

from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats
from alphainvest.rules.terms import (
    DEPENDENT,
    DISCOVERIES,
    GROUPED,
    LEARNED_WEIGHT,
    NO_REFUND,
    OLD_REWARD,
    OPEN,
    PRIOR_WEIGHT,
    REWARD,
    TOGETHER,
    WEALTH,
)


class Pace(NamedTuple):
    """The share of its free wealth W that a stream risks on an average test.

    With t = position + head_start, n other tests open and f finished, that share is

        (surplus · W/α / t  +  steady · (usual_level / α)^¾ / √t  +  even / t)
            · (1 + busy · n / t) / (1 + cold / (1 + f)),

    where the first bracket is at most fastest · W/α / t.

    Attributes:
        head_start: Makes the first tests leave wealth for later ones.
        surplus: Spends more when there is more. Too much of it chases runs of correlated nulls.
        steady: Keeps spending at the learned level through a dry spell.
        even: Spends a share of what is left, however little that is.
        fading: Divides `even` by 1 + fading · log(t / head_start), to make a budget last. A
            horizon takes the place of such a term.
        fastest: Stops a run of losses from shrinking the wealth geometrically.
        busy: Counts on what the open tests will return.
        cold: Holds back while tests pile up and none has finished, as more may be coming.
        crowding: Raises the chance of a masked test while others are open, as stakes lie idle.
    """

    head_start: float
    surplus: float = 0.0
    steady: float = 0.0
    even: float = 0.0
    fading: float = 0.0
    fastest: float = 1e15
    busy: float = 0.0
    cold: float = 0.0
    crowding: float = 0.0


HEAD_START, _SURPLUS, _STEADY, _EVEN, _FADING, _FASTEST, _BUSY, _COLD, CROWDING = range(9)
# A rule's constants. The two paces of `Account.paces` follow.
ALPHA, HIGHEST, HORIZON, SEED, WINDOW_LOW, WINDOW_HIGH, _PACES = range(7)
_PACE_SIZE = len(Pace._fields)

_CROWDED = 0.5
"""The share of the wealth, roughly, that open stakes may hold before they are made smaller."""
_SPARE = 0.02
"""The part of one test's stake that is left when the horizon is reached."""
_WEIGHTS = (1e-9, 1e9)
"""A weight below this range counts as 0, and one above it as its end."""


@step
def solve_stake(wealth: float, paced: float, fixed: float, together: float, weight: float) -> float:
    """The stake s with s = (paced / wealth · (left + s) + fixed) · left.

    Here left = wealth − shares · s. So equal members of a group get equal stakes, and both the
    stake and the wealth that remains rise with the wealth, which the proof needs.
    """
    if together == 1:
        return wealth * (paced + fixed) / (1 + paced + fixed)
    # The rest of the group is taken to be of average weight.
    shares = 1 + (together - 1) / weight
    middle = 1 + paced * (2 * shares - 1) + fixed * shares
    total = 1 + paced + fixed * shares
    root = math.sqrt(total * total + 4 * paced * (shares - 1))
    return 2 * wealth * (paced + fixed) / (middle + root)


@step
def choose_pace(state: Floats, shared: Floats) -> int:
    """Where the constants have the pace for this test. A group marks the stream as dependent."""
    if shared[TOGETHER] > 1:
        state[DEPENDENT] = state[GROUPED] = 1
    return _PACES + _PACE_SIZE if state[GROUPED] or shared[NO_REFUND] else _PACES


@step
def others_open(state: Floats, shared: Floats) -> float:
    """How many other tests will be open once this one's group has started."""
    return float(state[OPEN] + shared[TOGETHER] - 1)


@step
def tests_left(constants: Floats, position: int, shared: Floats) -> float:
    """How many tests come after this one's group and before the horizon; infinite with none."""
    if position > constants[HORIZON]:
        return math.inf
    return float(max(constants[HORIZON] - (position + shared[TOGETHER] - 1), 0.0))


@step
def refund_is_idle(
    constants: Floats, state: Floats, position: int, shared: Floats, crowding: float
) -> bool:
    """Whether a smaller stake with no refund is better: wealth is tied up, or time runs out.

    `crowding` is the share of the wealth that the open stakes hold, judged without the wealth.
    """
    others = others_open(state, shared)
    piling_up = others > 0 and state[OPEN] == position - 1
    return bool(tests_left(constants, position, shared) <= state[OPEN]) or (
        crowding > _CROWDED or (crowding > 0 and piling_up and state[DEPENDENT] > 0)
    )


@step
def paced_stake(
    constants: Floats, pace: Floats, state: Floats, position: int, shared: Floats, weight: float,
    chance: float, steady: float,
) -> float:  # fmt: skip
    """The stake that the pace allows, before any cap. `steady` is (usual_level / α)^¾ / √t."""
    if shared[LEARNED_WEIGHT] > 0:
        weight = shared[LEARNED_WEIGHT]
    weight = min(weight * shared[PRIOR_WEIGHT], _WEIGHTS[1])
    wealth, together = state[WEALTH], shared[TOGETHER]
    if wealth <= 0 or weight < _WEIGHTS[0]:
        return 0.0
    if shared[NO_REFUND]:
        chance = 1.0
    age = position + together - 1 + pace[HEAD_START]
    others, appetite = others_open(state, shared), weight / chance
    closing = appetite / (tests_left(constants, position, shared) + _SPARE)
    if others > 0:
        finished = position - 1 - state[OPEN]
        appetite *= (1 + pace[_BUSY] * others / age) / (1 + pace[_COLD] / (1 + finished))
    even = pace[_EVEN] / age
    if pace[_FADING] and closing > 0:
        even = 0.0
    elif pace[_FADING]:
        even /= 1 + pace[_FADING] * math.log(age / pace[HEAD_START])
    richness = wealth * (appetite / (constants[ALPHA] * age))
    fixed = appetite * (pace[_STEADY] * steady + even) + closing
    paced, limit = pace[_SURPLUS] * richness, pace[_FASTEST] * richness
    stake = solve_stake(wealth, paced, fixed, together, weight)
    if together == 1 and paced + fixed <= limit + closing:
        return stake
    return min(stake, solve_stake(wealth, limit, closing, together, weight))


@step
def open_test(
    constants: Floats, state: Floats, shared: Floats, stake: float, chance: float, cap: float
) -> tuple[float, float]:
    """Take the stake from the wealth. The level and the stake, both within the cap."""
    free = max(state[WEALTH], 0.0)
    if shared[NO_REFUND]:
        cap = constants[HIGHEST]
        stake = min(stake, cap / (1 - cap), free)
        level = stake / (1 + stake)
    else:
        stake = min(stake, cap / chance, free)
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
