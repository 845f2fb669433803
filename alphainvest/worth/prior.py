"""How large true effects tend to be, learnt from all the tests (Efron's g-modelling).

The log odds of each normal of the grid, against no effect, are a smooth curve in its size.
Context moves three things: the odds of a gain, the odds of a harm, and the tilt towards large
sizes. Every coefficient is scaled to have a standard normal prior of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alphainvest.worth.features import Feature
from alphainvest.worth.mixture import Floats, Grid, Ints

_USUAL_SIZE = 2.5
"""In smallest sizes. Before any data, effects near two standard errors are thought likeliest."""
_USUAL_ODDS = 0.2
"""Of a gain, and of a harm, against no effect, before any data."""
_TAIL = 1.5
_SHARED_CURVE, _OWN_CURVE, _OWN_ODDS = 2.0, 0.7, 1.0
"""How far the curve may move, in log odds: for both signs, for one, and as a whole for one."""
_CURVE_LENGTH = 0.9
_KEY_SPREADS = np.array([0.25, 0.5, 1.0])
"""How much a useful key may move the log odds."""
_MOST_KEYS = 4
_MOST_STEPS, _TOLERANCE = 100, 1e-3


@dataclass(frozen=True)
class Sample:
    """Some tests, on the prior's scale. `rows` says where they are in the context."""

    effect: Floats
    error: Floats
    rows: Ints


@dataclass(frozen=True)
class Beliefs:
    """The weights of the grid's normals for each test, before and after its result."""

    before: Floats
    after: Floats
    log_likelihood: float


@dataclass(frozen=True)
class Shapes:
    """The ways in which the log odds can vary over a grid, with a row for each normal."""

    start: Floats
    curves: Floats
    traits: Floats

    @classmethod
    def over(cls, grid: Grid) -> "Shapes":
        signs = np.sign(grid.means)
        real = signs != 0
        size = np.log(np.where(real, np.abs(grid.means) / grid.sizes[0] / _USUAL_SIZE, 1.0))
        hump = np.exp(-_TAIL * np.sqrt(1 + size**2))
        start = np.log(np.where(real, 2 * _USUAL_ODDS * hump / hump[real].sum(), 1.0))

        near = np.exp(-0.5 * ((size - size[:, None]) / _CURVE_LENGTH) ** 2)
        own = (signs == signs[:, None]) * (_OWN_CURVE**2 * near + _OWN_ODDS**2)
        covariance = (_SHARED_CURVE**2 * near + own) * np.outer(real, real)
        variances, directions = np.linalg.eigh(covariance)
        kept = variances > 0.05
        curves = directions[:, kept] * np.sqrt(variances[kept])
        return cls(start, curves, np.column_stack([signs > 0, signs < 0, size]))


@dataclass(frozen=True)
class Prior:
    """A prior for each test. Its coefficients are the curves', then three for each column."""

    grid: Grid
    shapes: Shapes
    features: Sequence[Feature]
    coefficients: Floats

    @classmethod
    def before_data(cls, grid: Grid) -> "Prior":
        shapes = Shapes.over(grid)
        return cls(grid, shapes, (), np.zeros(shapes.curves.shape[1]))

    def design(self, rows: Ints) -> Floats:
        """The context of some tests, as numbers."""
        return np.hstack([np.empty((len(rows), 0)), *(each.at(rows) for each in self.features)])

    def beliefs(self, design: Floats, log_density: Floats) -> Beliefs:
        curves, slopes = np.split(self.coefficients, [self.shapes.curves.shape[1]])
        log_odds = (self.shapes.start + self.shapes.curves @ curves)[None]
        if len(slopes):
            log_odds = log_odds + design @ slopes.reshape(-1, 3) @ self.shapes.traits.T
        before, log_scale = _normalised(log_odds)
        after, log_evidence = _normalised(log_odds + log_density)
        return Beliefs(before, after, float((log_evidence - log_scale).sum()))

    def gradients(self, design: Floats, slopes: Floats) -> Floats:
        """For each test, turn slopes in the normals' log odds into slopes in the coefficients."""
        by_column = design[:, :, None] * (slopes @ self.shapes.traits)[:, None, :]
        return np.hstack([slopes @ self.shapes.curves, by_column.reshape(len(design), -1)])


@dataclass(frozen=True)
class Fit:
    """A prior, and how well it suits a sample."""

    prior: Prior
    sample: Sample
    log_density: Floats

    @classmethod
    def of(cls, grid: Grid, sample: Sample) -> "Fit":
        """The best prior that uses no context."""
        log_density = grid.log_density(sample.effect, sample.error)
        return cls(Prior.before_data(grid), sample, log_density).maximised()

    @cached_property
    def design(self) -> Floats:
        return self.prior.design(self.sample.rows)

    @cached_property
    def beliefs(self) -> Beliefs:
        return self.prior.beliefs(self.design, self.log_density)

    @cached_property
    def objective(self) -> float:
        """The log posterior of the coefficients."""
        return self.beliefs.log_likelihood - 0.5 * float((self.prior.coefficients**2).sum())

    @cached_property
    def scores(self) -> Floats:
        """The gradient of each test's log likelihood."""
        return self.prior.gradients(self.design, self.beliefs.after - self.beliefs.before)

    @cached_property
    def information(self) -> Floats:
        return self.scores.T @ self.scores + np.eye(self.scores.shape[1])

    def maximised(self) -> "Fit":
        """By Fisher scoring, with steps halved until they help."""
        fit = self
        for _ in range(_MOST_STEPS):
            gradient = fit.scores.sum(axis=0) - fit.prior.coefficients
            step = np.linalg.solve(fit.information, gradient)
            while step @ gradient > _TOLERANCE:
                moved = replace(fit.prior, coefficients=fit.prior.coefficients + step)
                tried = replace(fit, prior=moved)
                if tried.objective > fit.objective:
                    break
                step = step / 2
            else:
                break
            fit = tried
        return fit

    def with_context(self, features: Sequence[Feature]) -> "Fit":
        """Add the keys that explain effects better than chance would, best first."""
        fit, unused = self, list(features)
        while unused and len(fit.prior.features) < _MOST_KEYS:
            evidence = np.array([fit._evidence(feature) for feature in unused])
            best, spread = np.unravel_index(evidence.argmax(), evidence.shape)
            factor = np.logaddexp.reduce(evidence[best]) - np.log(len(_KEY_SPREADS))
            # The more keys are tried, the better the best of them looks by luck.
            if factor < np.log(len(features)):
                break
            fit = fit.with_key(unused.pop(best).scaled(_KEY_SPREADS[spread]))
        return fit

    def with_key(self, feature: Feature) -> "Fit":
        """The best prior that uses one more key."""
        coefficients = np.pad(self.prior.coefficients, (0, 3 * feature.columns.shape[1]))
        features = (*self.prior.features, feature)
        wider = replace(self.prior, features=features, coefficients=coefficients)
        return replace(self, prior=wider).maximised()

    def uncertainty(self, groups: Ints) -> Floats:
        """A square root of the coefficients' covariance. Tests of one group may be dependent."""
        distinct, place = np.unique(groups, return_inverse=True)
        summed = np.zeros((len(distinct), self.scores.shape[1]))
        np.add.at(summed, place, self.scores)
        spread = np.linalg.cholesky(summed.T @ summed + np.eye(summed.shape[1]))
        return np.asarray(np.linalg.solve(self.information, spread))

    def _evidence(self, feature: Feature) -> Floats:
        """A key's approximate log Bayes factor at each spread, from the score test."""
        slopes = (self.beliefs.after - self.beliefs.before) @ self.prior.shapes.traits
        scores = feature.at(self.sample.rows)[:, :, None] * slopes[:, None, :]
        scores = scores.reshape(len(slopes), -1)
        shared = self.scores.T @ scores
        unexplained = scores.T @ scores - shared.T @ np.linalg.solve(self.information, shared)
        information, directions = np.linalg.eigh(unexplained)
        pull = scores.sum(axis=0) @ directions
        variance = _KEY_SPREADS[:, None] ** 2
        widening = 1 + variance * information
        return np.asarray(0.5 * (variance * pull**2 / widening - np.log(widening)).sum(axis=1))


def _normalised(logs: Floats) -> tuple[Floats, Floats]:
    """Each row's exponentials as shares, and the logarithm of their sum."""
    top = logs.max(axis=1, keepdims=True)
    weights = np.exp(logs - top)
    total = weights.sum(axis=1, keepdims=True)
    return weights / total, np.log(total) + top
