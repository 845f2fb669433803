"""Beliefs about effects as mixtures of normals: one of no effect, the rest of gains and harms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

_SMALLEST = 0.8
"""In standard errors. Data cannot tell a smaller effect from none, so it counts as none."""
_STEP = 0.3
"""The logarithm of the ratio of one size to the next."""
_FEWEST_SIZES, _MOST_SIZES = 8, 32
_OVERLAP = 0.55
"""A normal's spread as a share of the step, which is enough for a smooth mixture."""
_NEGLIGIBLE = 1e-6
_ROOT_STEPS, _ROOT_TOLERANCE = 60, 1e-4


@dataclass(frozen=True)
class Grid:
    """The normals that a prior mixes: no effect, then gains by size, then harms by size."""

    sizes: Floats

    @classmethod
    def covering(cls, effect: Floats, error: Floats) -> "Grid":
        """Sizes in even ratios, from the least that the tests could see to the most they show."""
        smallest = _SMALLEST * np.quantile(error, 0.25)
        span = np.log(max(np.abs(effect).max() / smallest, 1.0))
        step = max(_STEP, span / (_MOST_SIZES - 1))
        count = max(int(np.ceil(span / step)) + 1, _FEWEST_SIZES)
        return cls(smallest * np.exp(step * np.arange(count)))

    @cached_property
    def means(self) -> Floats:
        return np.concatenate([[0.0], self.sizes, -self.sizes])

    @cached_property
    def variances(self) -> Floats:
        spread = _OVERLAP * np.log(self.sizes[1] / self.sizes[0])
        return np.asarray((spread * self.means) ** 2)

    def log_density(self, effect: Floats, error: Floats) -> Floats:
        """Of each measured effect (a row) under each normal (a column), less a constant."""
        variance = self.variances + error[:, None] ** 2
        distance = (effect[:, None] - self.means) ** 2 / variance
        return np.asarray(-0.5 * (distance + np.log(variance)))

    def updated(self, weights: Floats, effect: Floats, error: Floats) -> "Mixtures":
        """Each test's posterior, given the posterior `weights` of the normals."""
        noise = error[:, None] ** 2
        trust = self.variances / (self.variances + noise)
        means = self.means + trust * (effect[:, None] - self.means)
        return Mixtures(weights, means, trust * noise)


@dataclass(frozen=True)
class Mixtures:
    """A mixture in each row. Its first column is the chance of exactly no effect."""

    weights: Floats
    means: Floats
    variances: Floats

    @cached_property
    def mean(self) -> Floats:
        return np.asarray((self.weights * self.means).sum(axis=1))

    @cached_property
    def variance(self) -> Floats:
        squares = self.variances + (self.means - self.mean[:, None]) ** 2
        return np.asarray((self.weights * squares).sum(axis=1))

    def widened(self, variance: Floats) -> "Mixtures":
        """With more doubt about the size of each effect that is not zero."""
        return Mixtures(self.weights, self.means, self.variances + variance[:, None])

    def chance_above(self, value: Floats) -> Floats:
        """The chance that each effect is above its `value`."""
        normals = self._normals
        above = normals.summed(ndtr((normals.means - value[normals.rows]) / normals.spreads))
        return np.asarray(np.minimum(above + self.weights[:, 0] * (value < 0), 1.0))

    def chance_below(self, value: Floats) -> Floats:
        """The chance that each effect is below its `value`."""
        return Mixtures(self.weights, -self.means, self.variances).chance_above(-value)

    def quantile(self, share: float) -> Floats:
        """The value that each effect is below with chance `share`."""
        none = self.weights[:, 0]
        negative = self.chance_below(np.zeros(len(none)))
        positive = share > negative + none
        searched = positive | (share < negative)
        target = np.where(positive, share - none, share)
        return np.where(searched, self._normals.solve(target, searched), 0.0)

    @cached_property
    def _normals(self) -> "_Normals":
        rows, columns = np.nonzero(self.weights[:, 1:] > _NEGLIGIBLE)
        kept = rows, columns + 1
        spreads = np.sqrt(self.variances[kept])
        return _Normals(len(self.weights), rows, self.weights[kept], self.means[kept], spreads)


@dataclass(frozen=True)
class _Normals:
    """The normals that carry weight, in one list, with the row that each belongs to."""

    count: int
    rows: Ints
    weights: Floats
    means: Floats
    spreads: Floats

    def summed(self, values: Floats) -> Floats:
        """Each row's weighted sum."""
        return np.bincount(self.rows, self.weights * values, self.count).astype(np.float64)

    def only(self, wanted: Bools) -> "_Normals":
        """The normals of the wanted rows."""
        kept = wanted[self.rows]
        parts = self.rows[kept], self.weights[kept], self.means[kept], self.spreads[kept]
        return _Normals(self.count, *parts)

    def solve(self, target: Floats, wanted: Bools) -> Floats:
        """Where each wanted row has `target` of weight below: Newton's method, kept in bounds."""
        normals = self.only(wanted)
        low, high = np.zeros(self.count), np.zeros(self.count)
        np.minimum.at(low, normals.rows, normals.means - 6 * normals.spreads)
        np.maximum.at(high, normals.rows, normals.means + 6 * normals.spreads)
        weight = np.maximum(normals.summed(np.ones(len(normals.rows))), _NEGLIGIBLE)
        value = normals.summed(normals.means) / weight
        for _ in range(_ROOT_STEPS):
            scores = (value[normals.rows] - normals.means) / normals.spreads
            excess = normals.summed(ndtr(scores)) - target
            wanted = wanted & (np.abs(excess) > _ROOT_TOLERANCE)
            if not wanted.any():
                break
            density = normals.summed(np.exp(-0.5 * scores**2) / normals.spreads)
            low, high = np.where(excess < 0, value, low), np.where(excess < 0, high, value)
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                guess = value - excess * np.sqrt(2 * np.pi) / density
            guess = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
            value = np.where(wanted, guess, value)
            normals = normals.only(wanted)
        return value
