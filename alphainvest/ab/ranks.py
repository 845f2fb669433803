"""The rank test, from how many units of each arm have each value."""

from typing import NamedTuple

import numpy as np
from scipy import special

from alphainvest.ab import adjust
from alphainvest.ab.contrasts import FEW, Contrasts, welch_error
from alphainvest.ab.totals import Floats, Indices

# Ranks are rounded to fewer steps until their exact law takes about this many additions.
_MOST_WORK = 2e7
_FEWEST_STEPS = 16
_LEFT_OUT = 1e-16


class Histogram(NamedTuple):
    """One arm's values, and the number of units that have each. A value may come twice."""

    values: Floats
    units: Floats

    def joined(self, other: "Histogram | None") -> "Histogram":
        """With the units of another."""
        if other is None:
            return self
        return Histogram(np.append(self.values, other.values), np.append(self.units, other.units))


def tally(control: Histogram, treatment: Histogram) -> Floats:
    """A row for each arm, and its units in a column for each distinct value, ascending."""
    both = np.concatenate([control.values, treatment.values])
    distinct, column = np.unique(both, return_inverse=True)
    edge = len(control.values)
    return np.array(
        [
            np.bincount(column[:edge], control.units, len(distinct)),
            np.bincount(column[edge:], treatment.units, len(distinct)),
        ]
    )


def problem(tallies: Floats) -> str | None:
    """Why two arms' tallies allow no rank test, if they do not."""
    fewest = tallies.sum(axis=1).min()
    if fewest < 2:
        return adjust.SINGLE if fewest else adjust.EMPTY
    distinct = np.count_nonzero(tallies.sum(axis=0))
    return None if distinct > 1 else adjust.CONSTANT


def compare(tallies: Floats, plain: bool, exact: bool = True) -> Contrasts:
    """One Mann–Whitney test. The effect is P(treatment > control) + P(tie) / 2 − 1/2.

    Args:
        tallies: As `tally` gives them.
        plain: Use the normal approximation alone, without Brunner and Munzel's test beside it.
        exact: Unless `plain`, use the exact law where few units decide the rank sum.
    """
    count = tallies.sum(axis=1, keepdims=True)
    total, ties = count.sum(), tallies.sum(axis=0)
    # Where each value stands among the other arm's units, from 0 to 1.
    places = ((tallies.cumsum(axis=1) - tallies / 2) / count)[::-1]
    mean = (tallies * places).sum(axis=1, keepdims=True) / count
    variance = (tallies * (places - mean) ** 2).sum(axis=1, keepdims=True) / (count - 1)
    untied = (ties * (total - ties) * (total + ties)).sum() / (total * (total - 1))
    shuffled = np.sqrt(untied / (12 * count.prod()))
    unpooled, freedom = welch_error(count, variance)
    # Arms that do not overlap leave Brunner and Munzel no spread to measure.
    overlap = unpooled[0] > 0
    effect = mean[1] - 0.5
    error = unpooled if overlap else np.array([shuffled])
    result = Contrasts.normal(effect, np.array([np.nan]), error, "Mann-Whitney")
    result.errors[:] = shuffled
    result.slack[:] = half_step = 0.5 / count.prod()
    result.limit[:] = 0.5
    if plain:
        return result
    if exact and _unusual_units(tallies) < FEW:
        # The continuity correction that makes the normal tail the exact one, at a null of 0.
        chance = np.clip(_exact_tail(tallies, rising=effect[0] >= 0), 1e-300, 1 - 1e-9)
        result.slack[:] = abs(effect) + special.ndtri(chance) * shuffled
        result.method[:] = "exact Mann-Whitney"
    if overlap:
        result.errors[0] = unpooled
        result.freedom[0] = freedom
        result.slack[0] = half_step
        result.method[:] += "-Brunner-Munzel"
    return result


def _unusual_units(tallies: Floats) -> float:
    """How many units of the smaller arm are expected not to have the commonest value."""
    total = tallies.sum()
    commonest = tallies.sum(axis=0).max()
    return float(tallies.sum(axis=1).min() * (total - commonest) / total)


def _exact_tail(tallies: Floats, rising: bool) -> float:
    """The share of all assignments whose rank sum is as far out as the observed one.

    Units with the commonest value are not enumerated, so the cost depends on the others alone.
    Rounded ranks depend on no unit's arm, so a test on them is exact too.
    """
    smaller = int(tallies.sum(axis=1).argmin())
    if rising != (smaller == 1):
        tallies = tallies[:, ::-1]
    own, ties = tallies[smaller], tallies.sum(axis=0)
    size, total, mode = own.sum(), ties.sum(), int(ties.argmax())
    expected = _unusual_units(tallies)
    # The smaller arm holds more unusual units than this with a chance under _LEFT_OUT.
    possible = min(size, total - ties[mode])
    most = int(min(possible, expected + 9 * np.sqrt(expected) + 12))
    scores = _scores(ties, most)
    others = np.bincount(np.delete(scores, mode), np.delete(ties, mode)).astype(np.float64)
    law = _joint_law(others, most, share=size / total)
    rest = size - np.arange(most + 1)
    law *= _binomial(rest, ties[mode], size / total)[:, None]
    sums = np.arange(law.shape[1]) + (rest * scores[mode])[:, None]
    tail = law[sums >= own @ scores].sum() / law.sum()
    return float(tail + _LEFT_OUT * (most < possible))


def _scores(ties: Floats, most: int) -> Indices:
    """Each value's midrank as a small whole number, rounded if the exact ones would cost much."""
    doubled = (2 * ties.cumsum() - ties).astype(np.int64)
    doubled -= doubled[0]
    scores = doubled // np.gcd.reduce(doubled)
    unusual = ties.sum() - ties.max()
    passes = min(unusual, len(ties) * most)
    steps = max(_MOST_WORK / (passes * most**2), _FEWEST_STEPS)
    if scores[-1] > steps:
        scores = np.round(scores * (steps / scores[-1]))
    return np.asarray(scores, np.intp)


def _joint_law(units: Floats, most: int, share: float) -> Floats:
    """The chance of each number and sum of scores, if each unit is drawn with chance `share`.

    `units` says how many have each score. Draws of more than `most` units are left out.
    """
    law = np.ones((1, 1))
    for score in np.flatnonzero(units):
        drawn = np.arange(int(min(units[score], most)) + 1)
        rows = min(len(law) + drawn[-1], most + 1)
        grown = np.zeros((rows, (rows - 1) * score + 1))
        for number, chance in zip(drawn, _binomial(drawn, units[score], share), strict=True):
            target = grown[number:, number * score :]
            part = law[: target.shape[0], : target.shape[1]]
            target[: part.shape[0], : part.shape[1]] += chance * part
        law = grown
    return law


def _binomial(drawn: Floats | Indices, units: float, share: float) -> Floats:
    left = np.maximum(units - drawn, 0)
    ways = -np.log1p(units) - special.betaln(drawn + 1, left + 1)
    chance = np.exp(ways + drawn * np.log(share) + left * np.log1p(-share))
    return np.where(drawn <= units, chance, 0.0)
