"""Signs that a sequence was put in order of its own values.

Real streams are not exchangeable: real effects come in bursts and drift, and neighbours may depend
on each other. So each sign looks only at what those leave alone, and counts only if it is both
large and far beyond chance. Each takes the values in their order, with none missing.
"""

import math

import numpy as np

from alphainvest.rules.events import Bools, Floats, Ints

MIN_ROWS = 20
MIN_DISTINCT = 10

_BEYOND_CHANCE = 6.0  # in standard deviations: about once in 10⁹
_STRETCHES = 32
_STRETCH = 256  # rows
_BINS = 40


def sample_rows(count: int) -> Ints:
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
    opens_sorted = runs[0] >= MIN_ROWS - 1
    # A run that may lie anywhere has more chances to arise, so it must be longer.
    long_run = MIN_ROWS + math.log2(len(rises))
    if opens_sorted or runs.max() >= long_run:
        return True
    return _seldom_turns(turns=len(turns), places=len(rises) - 1)


def _seldom_turns(turns: int, places: int) -> bool:
    """The turning-point test, for a sequence that turns at `turns` of `places` inner values."""
    expected = 2 * places / 3
    spread = math.sqrt((16 * places + 3) / 90)
    is_large = turns < 0.35 * places
    return is_large and expected - turns > _BEYOND_CHANCE * spread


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


def is_middling(p_values: Floats) -> Bools:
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
    sizes = np.diff(starts, append=len(middle))
    means = np.add.reduceat(middle, starts) / sizes
    line = np.linspace(-1, 1, bins)
    bend = line**2 - np.mean(line**2)
    foretold = _variance_along(means, line) + _variance_along(means, bend)
    if foretold <= 0.2 * middle.var():
        return False
    unexplained = max(1 - foretold / means.var(), 0)
    chance = unexplained ** ((bins - 3) / 2)  # the F test's p-value
    return bool(chance < 1e-7)


def _variance_along(values: Floats, shape: Floats) -> float:
    """The variance that a least-squares fit of `shape`, whose mean is 0, explains."""
    covariance = np.mean(values * shape)
    return float(covariance**2 / np.mean(shape**2))


def small_ones_first(p_values: Floats) -> bool:
    """Whether all the p-values under some threshold come first, as after a sort by significance.

    A burst of real effects may come first too, but the nulls after it still fall under any
    threshold now and then.
    """
    if len(p_values) < MIN_ROWS:
        return False
    highest_so_far = np.maximum.accumulate(p_values)[:-1]
    lowest_from_end = np.minimum.accumulate(p_values[::-1])
    lowest_to_come = lowest_from_end[::-1][1:]
    close_cut = (highest_so_far < lowest_to_come) & (lowest_to_come < 2 * highest_so_far)
    for last in np.flatnonzero(close_cut).tolist():
        rest = p_values[last + 1 :]
        threshold = highest_so_far[last]
        chance = (1 - threshold) ** len(rest)
        if last >= 4 and chance < 1e-5 and threshold <= 0.2:
            return len(np.unique(rest)) >= MIN_DISTINCT
    return False


def wins_come_early(p_values: Floats) -> bool:
    """Whether the p-values under 0.05 come earlier than chance would put them once in 10,000."""
    places = np.flatnonzero(p_values <= 0.05)
    count = len(p_values)
    wins = len(places)
    if count < MIN_ROWS or wins in (0, count):
        return False
    spread = math.sqrt((count - wins) * (count + 1) / (12 * wins))
    lead = (count - 1) / 2 - places.mean()
    return bool(lead > 3.7 * spread)


def _lopsided(steps: Floats) -> bool:
    """Whether more than five steps in eight go one way, and that is beyond chance."""
    rises = _rises(steps)
    count = len(rises)
    excess = abs(np.count_nonzero(rises) - count / 2)
    spread = math.sqrt((count + 2) / 10)
    return bool(excess > count / 8 and excess > _BEYOND_CHANCE * spread)


def _rises(steps: Floats) -> Bools:
    """For each step between two different values, whether it goes up."""
    rises: Bools = steps[steps != 0] > 0
    return rises
