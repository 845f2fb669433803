"""Each test's expected effect, by empirical Bayes on all the tests."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from alphainvest.errors import InputError
from alphainvest.worth.measured import Measured, codes, column, numbers, refuse_negative
from alphainvest.worth.mixture import Floats, Ints

if TYPE_CHECKING:
    from alphainvest.worth.model import Model

FEWEST_TESTS = 30
"""With fewer, the answer would come from our assumptions more than from the tests."""
COVERAGE = 0.9
COLUMNS = (
    "expected_effect",
    "expected_low",
    "expected_high",
    "expected_lift",
    "chance_real",
    "chance_harm",
)

_SHARED_CONTROL = 0.5
"""The control's share of an effect's variance, and so the correlation of two arms' errors."""
_BLOCK = 2_000


class Estimates:
    """What `estimate` found.

    Attributes:
        learnt_from: How many tests had an effect and a standard error.
        estimated: Whether each test has an estimate.
    """

    def __init__(self, tests: Measured, model: "Model | None") -> None:
        self._tests, self._model = tests, model
        self.estimated = tests.usable & (model is not None)
        self.learnt_from = int(tests.usable.sum())

    @property
    def note(self) -> str | None:
        """Why there are no estimates; None if there are."""
        if self._model is not None:
            return None
        return (
            f"Too few tests to learn from: expected effects need {FEWEST_TESTS} with an effect "
            f"and a standard error, and {self.learnt_from} "
            f"{'has' if self.learnt_from == 1 else 'have'} both."
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each test, in the order given, with NaN for one that has no estimate.

        `expected_effect` is in the effect's units, with the 90% interval `expected_low` to
        `expected_high`. `expected_lift` is the same as a share of the baseline. `chance_real` is
        the chance of a true gain, and `chance_harm` that of a true harm.
        """
        return self.at(np.arange(len(self.estimated)))

    def at(self, rows: ArrayLike) -> pd.DataFrame:
        """Some rows of `table`, by their places from 0, without the cost of the rest."""
        places = np.asarray(rows, np.intp)
        values = np.full((len(places), len(COLUMNS)), np.nan)
        for block in _blocks(np.flatnonzero(self.estimated[places])):
            values[block] = self._summaries(places[block])
        return pd.DataFrame(values, places, list(COLUMNS))

    def total(self, wins: ArrayLike, by: ArrayLike | None = None) -> pd.DataFrame:
        """The summed effects of some tests, as measured and as expected.

        Args:
            wins: Whether to count each test. One with no estimate is never counted.
            by: A label for each test, such as its team or quarter.

        Returns:
            A row for each label that has wins, or the one row "all". It has the number of `wins`,
            their `measured` and `expected` sums, and the 90% interval `low` to `high`. Sums are
            of gains, so a fall counts as positive where lower is better. They are shares of the
            baseline (`relative`) if every counted test has one, and else in the effects' units.

        Raises:
            InputError: If the tests are of several metrics and lack baselines.
        """
        tests, count = self._tests, len(self.estimated)
        rows = np.flatnonzero((numbers(wins, "wins", count) > 0) & self.estimated)
        mean, spread, sensitivity = self._moments(rows)
        measured, baseline = tests.effect[rows], _true_baseline(tests, rows, mean)
        relative = bool(np.isfinite(baseline).all() and np.isfinite(tests.baseline).any())
        if relative:
            measured, mean = measured / np.abs(tests.baseline[rows]), mean / baseline
            slope = np.abs(1 + _SHARED_CONTROL * tests.sign[rows] * mean) / baseline
            spread, sensitivity = spread * slope, sensitivity * slope[:, None]
        elif len(np.unique(tests.metric[rows])) > 1:
            raise InputError(
                "the wins are on several metrics and lack baselines, so their effects cannot be "
                "added; total one metric at a time"
            )

        place, labels = np.zeros(len(rows), np.intp), pd.Index(["all"])
        if by is not None:
            labelled = column(by, "by", count).iloc[rows]
            place, labels = pd.factorize(labelled, sort=True, use_na_sentinel=False)

        def summed(values: Floats) -> Floats:
            return np.bincount(place, values, len(labels)).astype(np.float64)

        together = pd.Series(spread).groupby([place, tests.group[rows]]).transform("sum")
        shared = _SHARED_CONTROL * spread * together.to_numpy()
        variance = summed((1 - _SHARED_CONTROL) * spread**2 + shared)
        # An error of the prior moves all the estimates together, so it does not average out.
        for moves in sensitivity.T:
            variance += summed(moves) ** 2
        expected, margin = summed(mean), ndtri((1 + COVERAGE) / 2) * np.sqrt(variance)
        totals = {
            "wins": np.bincount(place, minlength=len(labels)),
            "measured": summed(measured),
            "expected": expected,
            "low": expected - margin,
            "high": expected + margin,
            "relative": relative,
        }
        return pd.DataFrame(totals, labels)

    def _moments(self, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """The mean, spread and sensitivity of some tests' posteriors."""
        if self._model is None or not len(rows):
            return np.zeros(0), np.zeros(0), np.zeros((0, 0))
        parts = [
            (each.mixtures.mean, np.sqrt(each.mixtures.variance), each.sensitivity)
            for each in map(self._model.posteriors, _blocks(rows))
        ]
        mean, spread, sensitivity = map(np.concatenate, zip(*parts, strict=True))
        return mean, spread, sensitivity

    def _summaries(self, rows: Ints) -> Floats:
        """The values of `COLUMNS` for some estimated tests."""
        assert self._model is not None
        tests, sign = self._tests, self._tests.sign[rows]
        beliefs = self._model.posteriors(rows).overall
        ends = [sign * beliefs.quantile((1 + side * COVERAGE) / 2) for side in (-1, 1)]
        above = beliefs.chance_above(tests.null_value[rows])
        below = beliefs.chance_below(tests.null_value[rows])
        turned = ~tests.directed[rows] & (tests.effect[rows] < tests.null_value[rows])
        summaries = [
            sign * beliefs.mean,
            np.minimum(*ends) + 0.0,
            np.maximum(*ends) + 0.0,
            sign * beliefs.mean / _true_baseline(tests, rows, beliefs.mean),
            np.where(turned, below, above),
            np.where(tests.directed[rows], below, np.nan),
        ]
        return np.column_stack(summaries)


def estimate(
    effect: ArrayLike,
    std_error: ArrayLike,
    *,
    context: pd.DataFrame | None = None,
    metric: ArrayLike | None = None,
    group: ArrayLike | None = None,
    progress: ArrayLike | None = None,
    higher_is_better: ArrayLike | None = True,
    baseline: ArrayLike | None = None,
    null_value: ArrayLike | None = 0.0,
) -> Estimates:
    """Take the luck out of measured effects, by learning from all of them how large true ones are.

    Give every test, not only the wins, and give running tests at their latest look: leaving
    tests out for their results would bias the rest. All but `effect` and `context` can be one
    value for all the tests.

    Args:
        effect: Each test's measured effect, or NaN to leave the test out.
        std_error: Its standard error.
        context: A row for each test, of facts that are no function of its result.
        metric: Each test's metric. Each metric gets a scale of its own.
        group: Each test's experiment. The arms of one experiment share a control.
        progress: For a test that could stop early or run on, its size over its planned size.
        higher_is_better: Which sign is a gain. If None, a gain is whichever sign was measured.
        baseline: The control's value, for `expected_lift`.
        null_value: The effect that a gain must beat: 0, or a non-inferiority margin.

    Returns:
        The estimates, or with fewer than `FEWEST_TESTS` tests, NaN and a `note` that says so.

    Example:
        Of these simulated tests, a fifth have a true effect of 2. The winners claim more.

        >>> random = np.random.default_rng(1)
        >>> effect = np.where(np.arange(1000) < 200, 2.0, 0.0) + random.normal(size=1000)
        >>> total = estimate(effect, 1.0).total(effect > 2.58).loc["all"]
        >>> [round(total[name] / total["wins"]) for name in ("measured", "expected")]
        [3, 2]
    """
    if np.ndim(effect) != 1:
        raise InputError("effect must be a column, with a number for each test")
    count = np.size(effect)
    if context is not None and len(context) != count:
        raise InputError(f"context has {len(context):,} rows, and there are {count:,} effects")
    error = numbers(std_error, "std_error", count)
    share = numbers(progress, "progress", count)
    refuse_negative(error, "std_error")
    refuse_negative(share, "progress")
    better = numbers(higher_is_better, "higher_is_better", count)
    sign = np.where(better == 0, -1.0, 1.0)
    groups = codes(group, "group", count)
    tests = Measured(
        effect=sign * numbers(effect, "effect", count),
        error=error,
        planned_error=error * np.sqrt(np.where(np.isfinite(share) & (share > 0), share, 1.0)),
        null_value=sign * np.nan_to_num(numbers(null_value, "null_value", count)),
        baseline=numbers(baseline, "baseline", count),
        sign=sign,
        directed=~np.isnan(better),
        metric=codes(metric, "metric", count),
        group=np.where(groups < 0, count + np.arange(count), groups),
    )
    if tests.usable.sum() < FEWEST_TESTS:
        return Estimates(tests, None)
    from alphainvest.worth.model import Model

    return Estimates(tests, Model.fit(tests, pd.DataFrame() if context is None else context))


def _blocks(rows: Ints) -> list[Ints]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _true_baseline(tests: Measured, rows: Ints, expected: Floats) -> Floats:
    """The size of each control's value, less the luck that flattered or hid the effect."""
    luck = tests.sign[rows] * (tests.effect[rows] - expected)
    measured = tests.baseline[rows]
    size = np.abs(measured) + np.sign(measured) * _SHARED_CONTROL * luck
    # Of a baseline that noise could take to zero, a share means nothing.
    return np.where(np.isfinite(size) & (size > 0), size, np.nan)
