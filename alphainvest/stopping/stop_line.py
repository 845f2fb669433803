"""The stop line, the chance of a win and the traffic to come, by backward induction.

Time τ runs from 0 to 1 at the test's longest, and the running sum z·√τ is a Brownian motion whose
drift has the test's prior. Going on is worth the chance of a real win, less the traffic's cost.
The stop line is where that comes to nothing.
"""

import functools
import math

import numpy as np
from scipy import special

from alphainvest.rules.compiling import compile_lazily, step, vector_step
from alphainvest.stopping import layout
from alphainvest.stopping.layout import Floats
from alphainvest.stopping.plan import EARLIEST, OVERTIME_WORTH, Plan
from alphainvest.stopping.prior import QUANTILES, WEIGHTS, Prior

_STEPS = 30
_TIMES = np.arange(_STEPS + 1) / _STEPS
_SPACING = 0.125
_SUMS = np.arange(-3, 7, _SPACING)
_WIDTH = len(_SUMS)
_REACH = 7
_MOVES = np.exp(-((np.arange(-_REACH, _REACH + 1) * _SPACING) ** 2) * _STEPS / 2)
_LARGEST_DRIFT = 10.0
"""A larger effect shows at the first look just the same, and would outrun `_MOVES`."""
_TAIL = 0.7
"""The fixed-size tail beyond the win line is about this share of the level due so far."""

# What is known for each time and sum: the worth of going on, its chance of a win, and its length.
_WORTH, _CHANCE, _LENGTH = range(3)
# The further rows of the work space: likelihoods of a real gain and of anything, and a sum.
_REAL, _ANY, _TOTAL = range(3, 6)


def fill_in(table: Floats, plan: Plan, level: float, prior: Prior) -> None:
    """Write each look's stop line, chance of a win, and share of the longest still to come."""
    ahead, stop_line, first_stop = _solve(plan, level, prior)
    _read_off(ahead, stop_line, first_stop, table)


@functools.lru_cache(16)
def _solve(plan: Plan, level: float, prior: Prior) -> tuple[Floats, Floats, float]:
    """What lies ahead of each time and sum, the stop line, and the time at which that begins.

    None of it depends on the looks, so an experiment's arms and a forecast's trials share it.
    """
    drifts = prior.shift * math.sqrt(plan.longest) * np.exp(prior.spread * QUANTILES)
    np.minimum(drifts, _LARGEST_DRIFT, out=drifts)
    win_line = -special.ndtri(_TAIL * level * plan.spent(_TIMES * plan.longest))
    cost = prior.cost * plan.longest / (plan.win_worth or OVERTIME_WORTH)
    first_stop = 0.0 if plan.win_worth else 1 / plan.longest
    first_verdict = EARLIEST / plan.longest
    if plan.min_size is not None:
        first_verdict = plan.min_size / (plan.size or math.inf) / plan.longest
    ahead = np.empty((_STEPS + 1, 3, _WIDTH))
    stop_line = np.empty(_STEPS + 1)
    _induct(
        ahead,
        stop_line,
        np.zeros((6, _WIDTH + 2 * _REACH)),
        np.exp(np.multiply.outer(np.concatenate([drifts, -drifts]), _SUMS)),
        drifts,
        win_line,
        (float(prior.gain), float(prior.harm)),
        (cost, first_verdict, max(first_stop, first_verdict)),
    )
    return ahead, stop_line, first_stop


@vector_step
def _likelihoods(
    work: Floats, growth: Floats, drifts: Floats, time: float, chances: tuple[float, float]
) -> None:
    """Against no effect, for each sum at this time."""
    gain, harm = chances
    real, anything = work[_REAL, _REACH:], work[_ANY, _REACH:]
    for place in range(_WIDTH):
        real[place], anything[place] = 0.0, 1 - gain - harm
    for node in range(len(drifts)):
        weight = WEIGHTS[node] * math.exp(-(drifts[node] ** 2) * time / 2)
        up, down = growth[node], growth[len(drifts) + node]
        for place in range(_WIDTH):
            real[place] += gain * weight * up[place]
            anything[place] += weight * (gain * up[place] + harm * down[place])


@vector_step
def _smooth(values: Floats, result: Floats) -> None:
    """Average over one step of the null's walk, up to a constant factor."""
    for place in range(_WIDTH):
        total = 0.0
        for move in range(2 * _REACH + 1):
            total += _MOVES[move] * values[place + move]
        result[place] = total


@step
def _break_even(worth: Floats, win_sum: float) -> float:
    """The lowest sum from which going on is worth its cost."""
    for place in range(_WIDTH):
        if _SUMS[place] > win_sum + _SPACING:
            break
        if worth[place] > 0:
            if place == 0:
                return float(_SUMS[0])
            return float(_SUMS[place] - _SPACING * worth[place] / (worth[place] - worth[place - 1]))
    return min(win_sum, float(_SUMS[-1]))


@step
def _decide(work: Floats, going_on: Floats, win_sum: float, stop_sum: float) -> None:
    """Apply both lines, and weight by the likelihood, ready for the step before."""
    for place in range(_WIDTH):
        # A point stands for a cell, of which a line may cut off a part.
        wins = min(max((_SUMS[place] - win_sum) / _SPACING + 0.5, 0.0), 1.0)
        stays = min(max((_SUMS[place] - stop_sum) / _SPACING + 0.5, 0.0), 1.0) * (1 - wins)
        at = place + _REACH
        real, anything = work[_REAL, at], work[_ANY, at]
        work[_WORTH, at] = wins * real + stays * anything * going_on[_WORTH, place]
        work[_CHANCE, at] = anything * (wins + stays * going_on[_CHANCE, place])
        work[_LENGTH, at] = anything * stays * going_on[_LENGTH, place]


@compile_lazily
def _induct(
    ahead: Floats,
    stop_line: Floats,
    work: Floats,
    growth: Floats,
    drifts: Floats,
    win_line: Floats,
    chances: tuple[float, float],
    terms: tuple[float, float, float],
) -> None:
    cost, first_verdict, first_stop = terms
    for row in range(3):
        for place in range(_WIDTH):
            ahead[_STEPS, row, place] = 0.0
    stop_line[_STEPS] = min(win_line[_STEPS], _SUMS[-1])
    for index in range(_STEPS, 0, -1):
        time = _TIMES[index]
        win_sum = win_line[index] * math.sqrt(time) if time >= first_verdict else math.inf
        stop_sum = stop_line[index] if time >= first_stop else -math.inf
        _likelihoods(work, growth, drifts, time, chances)
        _decide(work, ahead[index], win_sum, stop_sum)

        before = ahead[index - 1]
        _smooth(work[_ANY], work[_TOTAL])
        for row in range(3):
            _smooth(work[row], before[row])
        for place in range(_WIDTH):
            scale = 1 / work[_TOTAL, place]
            before[_WORTH, place] = before[_WORTH, place] * scale - cost / _STEPS
            before[_CHANCE, place] = before[_CHANCE, place] * scale
            before[_LENGTH, place] = before[_LENGTH, place] * scale + 1 / _STEPS
        earlier = max(index - 1, 1)
        win_sum = win_line[earlier] * math.sqrt(_TIMES[earlier])
        stop_line[index - 1] = _break_even(before[_WORTH], win_sum)


@step
def _split(position: float, length: int) -> tuple[int, float]:
    """The grid point at or under a position, and how far beyond it the position lies."""
    position = min(max(position, 0.0), length - 1.0)
    below = min(int(position), length - 2)
    return below, position - below


@step
def _between(values: Floats, below: int, beyond: float) -> float:
    return float(values[below] + beyond * (values[below + 1] - values[below]))


@compile_lazily
def _read_off(ahead: Floats, stop_line: Floats, first_stop: float, table: Floats) -> None:
    for look in range(table.shape[1]):
        time, z = table[layout.SHARE, look], table[layout.Z, look]
        index, later = _split(time * _STEPS, _STEPS + 1)
        table[layout.STOP_Z, look] = -math.inf
        if first_stop <= time < 1 and table[layout.ROLE, look] != layout.EARLY:
            table[layout.STOP_Z, look] = _between(stop_line, index, later) / math.sqrt(time)
        if math.isnan(z):
            continue
        place, higher = _split((z * math.sqrt(time) - _SUMS[0]) / _SPACING, _WIDTH)
        for row, output in ((_CHANCE, layout.WIN_CHANCE), (_LENGTH, layout.MORE)):
            now = _between(ahead[index, row], place, higher)
            # In the last step there is no later row to lean on: it is the end.
            then = _between(ahead[min(index + 1, _STEPS - 1), row], place, higher)
            table[output, look] = now + later * (then - now)
        table[layout.MORE, look] = min(table[layout.MORE, look], 1 - time)
