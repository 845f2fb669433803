"""Signs that a sequence was put in order of its own values.

Real streams are not exchangeable: real effects come in bursts and drift, and neighbours may depend
on each other. So each sign looks only at what those leave alone, and counts only if it is both
large and far beyond chance. Each takes the values in their order, with none missing.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MIN_ROWS = 20
MIN_DISTINCT = 10

_BEYOND_CHANCE = 6.0  # in standard deviations: about once in 10⁹
_STRETCHES, _STRETCH = 32, 256
_BINS = 40


def sample_rows(count: int) -> NDArray[np.int64]:
    """Stretches of neighbouring rows, from the first to the last, so that the cost is bounded."""
    if count <= _STRETCHES * _STRETCH:
        return np.arange(count)
    starts = np.linspace(0, count - _STRETCH, _STRETCHES).astype(np.int64)
    return (starts[:, None] + np.arange(_STRETCH)).ravel()


def runs_one_way(values: Floats) -> bool:
    """Whether the values, or long stretches of them, only rise or only fall.

    A sort by a signed statistic turns once, and a sort within clusters twice for each. Independent
    values turn at two steps in three, and even a random walk at one in two.

    >>> runs_one_way(np.abs(np.arange(-15.0, 15.0)))
    True
    """
    if len(values) < MIN_ROWS:
        return False
    rises = _rises(np.diff(values))
    turns = np.flatnonzero(rises[1:] != rises[:-1])
    if not len(turns):
        return len(rises) >= MIN_DISTINCT - 1
    runs = np.diff(turns, prepend=-1, append=len(rises) - 1)
    if runs[0] >= MIN_ROWS - 1 or runs.max() >= MIN_ROWS + math.log2(len(rises)):
        return True
    places = len(rises) - 1
    spread = math.sqrt((16 * places + 3) / 90)
    return len(turns) < 0.35 * places and 2 * places / 3 - len(turns) > _BEYOND_CHANCE * spread


def leans_one_way(p_values: Floats) -> bool:
    """Whether most steps go one way, as after a sort within small clusters or by an adjusted p.

    Only p-values above 0.1 count. A list that puts its likeliest effect first has small p-values
    in a pattern, but its large ones are nearly all nulls. A rough sort shows in the steps between
    the means of a few neighbours.
    """
    means = p_values[p_values > 0.1]
    while len(means) >= MIN_ROWS:
        if _lopsided(np.diff(means)):
            return True
        means = (means[:-1:2] + means[1::2]) / 2
    return False


def is_middling(p_values: Floats) -> NDArray[np.bool_]:
    """The range in which a p-value is close to uniform, whatever its test's power.

    Real effects crowd below it, and discrete or conservative p-values pile up above it.
    """
    return (p_values > 0.2) & (p_values < 0.7)


def middle_trends(p_values: Floats) -> bool:
    """Whether the place in the sequence foretells a middling p-value, as after a sort by effect.

    The test is of a parabola through the means of stretches, which dependence between neighbours
    hardly moves.
    """
    middle = p_values[is_middling(p_values)]
    if len(middle) < MIN_ROWS or len(np.unique(middle)) < MIN_DISTINCT:
        return False
    bins = min(_BINS, len(middle))
    starts = np.arange(bins) * len(middle) // bins
    means = np.add.reduceat(middle, starts) / np.diff(starts, append=len(middle))
    line = np.linspace(-1, 1, bins)
    shapes = (line, line**2 - np.mean(line**2))
    foretold = sum(np.mean(means * shape) ** 2 / np.mean(shape**2) for shape in shapes)
    if foretold <= 0.2 * middle.var():
        return False
    chance = max(1 - foretold / means.var(), 0) ** ((bins - 3) / 2)  # the F test's p-value
    return bool(chance < 1e-7)


def small_ones_first(p_values: Floats) -> bool:
    """Whether all the p-values under some threshold come first, as after a sort by significance.

    A burst of real effects may come first too, but the nulls after it still fall under any
    threshold now and then.
    """
    if len(p_values) < MIN_ROWS:
        return False
    highest_so_far = np.maximum.accumulate(p_values)[:-1]
    lowest_to_come = np.minimum.accumulate(p_values[::-1])[::-1][1:]
    close_cut = (highest_so_far < lowest_to_come) & (lowest_to_come < 2 * highest_so_far)
    for last in np.flatnonzero(close_cut).tolist():
        rest = p_values[last + 1 :]
        chance = (1 - highest_so_far[last]) ** len(rest)
        if last >= 4 and chance < 1e-5 and highest_so_far[last] <= 0.2:
            return len(np.unique(rest)) >= MIN_DISTINCT
    return False


def wins_come_early(p_values: Floats) -> bool:
    """Whether the p-values under 0.05 come earlier than chance would put them once in 10,000."""
    places = np.flatnonzero(p_values <= 0.05)
    count, wins = len(p_values), len(places)
    if count < MIN_ROWS or wins in (0, count):
        return False
    spread = math.sqrt((count - wins) * (count + 1) / (12 * wins))
    return bool((count - 1) / 2 - places.mean() > 3.7 * spread)


def _lopsided(steps: Floats) -> bool:
    rises = _rises(steps)
    excess = abs(np.count_nonzero(rises) - len(rises) / 2)
    spread = math.sqrt((len(rises) + 2) / 10)
    return bool(excess > len(rises) / 8 and excess > _BEYOND_CHANCE * spread)


def _rises(steps: Floats) -> NDArray[np.bool_]:
    """For each step between two different values, whether it goes up."""
    rises: NDArray[np.bool_] = steps[steps != 0] > 0
    return rises
