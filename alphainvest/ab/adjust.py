"""From an arm's aggregates to the mean and variance that a test compares, or to why it cannot."""

from typing import NamedTuple

import numpy as np

from alphainvest.ab.totals import (
    COVARIATE,
    DENOMINATOR,
    ROUNDING,
    Floats,
    Indices,
    Mask,
    Texts,
    Totals,
    no_texts,
)

EMPTY = "an arm has no units"
SINGLE = "an arm has only one unit, and so no variance"
NO_DENOMINATOR = "an arm's denominator is 0"
CONSTANT = "the metric is constant, so there is no variance to test against"
EARLY = (EMPTY, SINGLE, NO_DENOMINATOR, CONSTANT)
"""Problems that more data may cure."""

_NEEDED = ("count", "mean", "variance", *DENOMINATOR, *COVARIATE, "cross_covariance")
MISSING = {f"an arm's {field} is missing": field for field in _NEEDED}
"""Problems that a blank cell causes, and the field that is blank."""

_TOO_LARGE = "the numbers are too large to compute with"
_LARGEST = 1e250


class Adjusted(NamedTuple):
    """Each arm's mean and variance per unit; and for each test, why it cannot be run, or None."""

    mean: Floats
    variance: Floats
    problem: Texts


class _Moments(NamedTuple):
    mean: Floats
    variance: Floats
    covariance: Floats  # with the covariate


def adjusted(totals: Totals, test: Indices) -> Adjusted:
    """What a test compares. `test` numbers, from 0, the test that each arm belongs to.

    A ratio is linearised (the delta method), and a covariate is regressed out with one slope for
    all arms of a test (CUPED).
    """
    ratio = _uses(totals, "denominator_mean", test)
    cuped = _uses(totals, "covariate_mean", test)
    found = _Moments(totals["mean"], totals["variance"], totals["covariate_covariance"])
    with np.errstate(all="ignore"):
        if ratio.any():
            found = _Moments(*np.where(ratio, _linearised(totals), found))
        if cuped.any():
            found = _Moments(*np.where(cuped, _regressed(totals, found, test), found))
    mean, variance = found.mean, found.variance
    varies = (variance > 0) & (variance < _LARGEST)
    measured = (totals["count"] > 1) & ~np.isnan(mean)
    if (varies & measured).all():
        return Adjusted(mean, variance, no_texts(test.max() + 1))
    return Adjusted(mean, variance, _problems(totals, found, test, ratio, cuped))


def _problems(totals: Totals, found: _Moments, test: Indices, ratio: Mask, cuped: Mask) -> Texts:
    count = totals["count"]
    rates = ~_any(np.isnan(totals["successes"]), test)
    highest = np.full(len(rates), -np.inf)
    lowest = np.full(len(rates), np.inf)
    np.fmax.at(highest, test, found.mean)
    np.fmin.at(lowest, test, found.mean)
    always = np.ones(len(test), bool)
    needed = {"count": always, "mean": always, "variance": ~rates[test]}
    needed |= dict.fromkeys(DENOMINATOR, ratio) | dict.fromkeys(COVARIATE, cuped)
    needed["cross_covariance"] = ratio & cuped
    checks = {EMPTY: _any(count == 0, test), SINGLE: _any(count == 1, test)}
    checks[SINGLE] &= ~rates
    for message, field in MISSING.items():
        checks[message] = _any(needed[field] & np.isnan(totals[field]), test)
    checks[NO_DENOMINATOR] = _any(totals["denominator_mean"] == 0, test)
    # Rates of 0 and 1 have no variance, yet they differ, and the exact test says by how much.
    checks[CONSTANT] = ~_any(found.variance > 0, test) & ~(rates & (highest > lowest))
    checks[_TOO_LARGE] = _any(~(found.variance < _LARGEST), test) & ~rates
    problems = no_texts(len(rates))
    for message, applies in reversed(checks.items()):
        problems[applies] = message
    return problems


def _any(marked: Mask, test: Indices) -> Mask:
    return np.bincount(test, marked) > 0


def _uses(totals: Totals, field: str, test: Indices) -> Mask:
    """For each arm, whether any arm of its test gives the field."""
    return _any(~np.isnan(totals[field]), test)[test]


def _linearised(totals: Totals) -> _Moments:
    below = totals["denominator_mean"]
    ratio = totals["mean"] / below
    terms = totals["variance"] + ratio**2 * totals["denominator_variance"]
    variance = _less(terms, 2 * ratio * totals["denominator_covariance"]) / below**2
    covariance = (totals["covariate_covariance"] - ratio * totals["cross_covariance"]) / below
    return _Moments(ratio, variance, covariance)


def _regressed(totals: Totals, found: _Moments, test: Indices) -> _Moments:
    count, spread = totals["count"], totals["covariate_variance"]

    def summed(values: Floats) -> Floats:
        return np.asarray(np.bincount(test, values)[test], np.float64)

    def centred(means: Floats) -> Floats:
        return means - summed(count * means) / summed(count)

    offset = centred(totals["covariate_mean"])
    between = count * offset * centred(found.mean)
    products = summed((count - 1) * found.covariance + between)
    squares = summed((count - 1) * spread + count * offset**2)
    varies = squares > summed(count * (1e-14 * totals["covariate_mean"]) ** 2)
    slope = np.where(varies | np.isnan(squares), products / squares, 0.0)
    variance = _less(found.variance + slope**2 * spread, 2 * slope * found.covariance)
    return _Moments(found.mean - slope * offset, variance, found.covariance - slope * spread)


def _less(terms: Floats, subtracted: Floats) -> Floats:
    """A difference, or 0 if rounding alone could have left it."""
    difference = terms - subtracted
    return np.where(difference <= ROUNDING * terms, 0.0, difference)
