"""A prior fitted to measured tests, and each test's posterior under it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from alphainvest.worth.features import Feature
from alphainvest.worth.measured import Measured
from alphainvest.worth.mixture import Floats, Grid, Ints, Mixtures
from alphainvest.worth.prior import Fit, Prior, Sample

_MOST_FITTED, _MOST_COMPARED = 20_000, 3_000
"""How many tests, drawn at random, the prior is learnt from, and its scale is chosen on."""
_POWERS = (0.0, 0.5, 1.0)
"""True effects may grow as this power of the planned error: teams size tests for their effects."""
_BEYOND_DOUBT = 100.0
"""In standard errors. Luck adds nothing to so clear an effect, and it says little of the rest."""
_METRIC_SPREAD = 0.7
"""How much metrics are taken to differ, in log odds. Other keys must first show that they do."""
_PRECISION_STEP = 0.7
"""As context, planned errors are told apart only when one is about twice another."""
_WIDEST_RATIO = 1e6
"""A test's error is never taken as further than this from its unit."""


@dataclass(frozen=True)
class Posteriors:
    """What is believed of some tests' true effects, in their own units.

    Attributes:
        mixtures: The beliefs, were the fitted prior exactly right.
        sensitivity: How far each mean moves with each independent error of the prior.
    """

    mixtures: Mixtures
    sensitivity: Floats

    @property
    def overall(self) -> Mixtures:
        """The beliefs, allowing for the prior's errors."""
        return self.mixtures.widened((self.sensitivity**2).sum(axis=1))


@dataclass(frozen=True)
class Model:
    """The tests and their prior. A test's true effect is its `unit` times a draw from the prior."""

    tests: Measured
    unit: Floats
    prior: Prior
    uncertainty: Floats

    @classmethod
    def fit(cls, tests: Measured, context: pd.DataFrame) -> "Model":
        rows = np.flatnonzero(tests.usable)
        doubtful = np.abs(tests.effect[rows]) < _BEYOND_DOUBT * tests.error[rows]
        rows = rows[doubtful] if doubtful.any() else rows
        if len(rows) > _MOST_COMPARED:
            rows = np.random.default_rng(0).permutation(rows)[:_MOST_FITTED]

        planned = pd.Series(np.where(tests.usable, tests.planned_error, np.nan))
        usual = planned.groupby(tests.metric).transform("median").to_numpy()
        units = [_unit(tests, usual, power) for power in _POWERS]
        fits = [_fit(tests, unit, rows[:_MOST_COMPARED]) for unit in units]
        compared = [np.log(unit[rows[:_MOST_COMPARED]]).sum() for unit in units]
        best = int(np.argmax([fit.objective for fit in fits] - np.array(compared)))
        fit = _fit(tests, units[best], rows) if len(rows) > _MOST_COMPARED else fits[best]

        metric = Feature.of(pd.Series(tests.metric).astype("category"))
        if metric.varies:
            fit = fit.with_key(metric.scaled(_METRIC_SPREAD))
        # A rate's error moves a little with its result, which must not count a second time.
        precision = (np.log(planned / usual) / _PRECISION_STEP).round()
        keys = [precision, *(values for _, values in context.items())]
        features = [Feature.of(key) for key in keys]
        fit = fit.with_context([feature for feature in features if feature.varies])
        return cls(tests, units[best], fit.prior, fit.uncertainty(tests.group[rows]))

    def posteriors(self, rows: Ints) -> Posteriors:
        """For some usable tests."""
        grid, unit = self.prior.grid, self.unit[rows, None]
        sample = _sample(self.tests, self.unit, rows)
        design = self.prior.design(rows)
        weights = self.prior.beliefs(design, grid.log_density(sample.effect, sample.error)).after
        scaled = grid.updated(weights, sample.effect, sample.error)

        effect, error = self.tests.effect[rows, None], self.tests.error[rows, None]
        clear = np.abs(effect) >= _BEYOND_DOUBT * error
        mixtures = Mixtures(
            np.where(clear, np.arange(len(grid.means)) == 1, weights),
            np.where(clear, effect, scaled.means * unit),
            np.where(clear, error**2, scaled.variances * unit**2),
        )
        slopes = mixtures.weights * (mixtures.means - mixtures.mean[:, None])
        return Posteriors(mixtures, self.prior.gradients(design, slopes) @ self.uncertainty)


def _unit(tests: Measured, usual: Floats, power: float) -> Floats:
    """Each test's scale: its metric's `usual` error, moved part of the way to its own."""
    unit = usual * (tests.planned_error / usual) ** power
    return np.asarray(np.clip(unit, tests.error / _WIDEST_RATIO, tests.error * _WIDEST_RATIO))


def _sample(tests: Measured, unit: Floats, rows: Ints) -> Sample:
    limit = _BEYOND_DOUBT * tests.error[rows]
    effect = np.clip(tests.effect[rows], -limit, limit)
    return Sample(effect / unit[rows], tests.error[rows] / unit[rows], rows)


def _fit(tests: Measured, unit: Floats, rows: Ints) -> Fit:
    sample = _sample(tests, unit, rows)
    return Fit.of(Grid.covering(sample.effect, tests.planned_error[rows] / unit[rows]), sample)
