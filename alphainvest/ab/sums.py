"""From sums of units' values to arms' moments, and the moments of arms put together.

Sums are taken about an origin near the data, so that a large mean costs the variance no digits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from alphainvest.ab.totals import Floats, Indices, Mask, Totals, cubes_per_skewness, skewness_of

Term = tuple[str, ...]
"""The variables whose product is summed: ("x",) for the sum of x, ("x", "x") for its squares."""
Variables = Mapping[str, str]
"""Role -> variable. The roles are "metric", and perhaps "denominator" and "covariate"."""

_MEANS = {"metric": "mean", "denominator": "denominator_mean", "covariate": "covariate_mean"}
_COVARIANCES = {
    ("metric", "metric"): "variance",
    ("denominator", "denominator"): "denominator_variance",
    ("metric", "denominator"): "denominator_covariance",
    ("covariate", "covariate"): "covariate_variance",
    ("metric", "covariate"): "covariate_covariance",
    ("denominator", "covariate"): "cross_covariance",
}


@dataclass(frozen=True)
class Sums:
    """What one pass over the units leaves. Each array has an entry for each group of units.

    Attributes:
        count: The units.
        origin: For each variable, what was subtracted from its values.
        of: The sum of each term. It is NaN where a unit lacks a value.
        binary: For variables that may be rates, whether every value is 0 or 1.
    """

    count: Floats
    origin: Mapping[str, Floats]
    of: Mapping[Term, Floats]
    binary: Mapping[str, Mask]


def terms_of(variables: Variables) -> list[Term]:
    """The sums that a metric's moments need, each after the term that it extends."""
    terms: list[Term] = [(name,) for name in variables.values()]
    for first, second in _COVARIANCES:
        if first in variables and second in variables:
            terms.append((variables[first], variables[second]))
    if len(variables) == 1:
        terms.append((variables["metric"],) * 3)
    return terms


def multiply(values: Mapping[str, Any], terms: list[Term]) -> dict[Term, Any]:
    """Each term for each unit. The values may be arrays, or an engine's expressions."""
    products: dict[Term, Any] = {}
    for term in terms:
        last = values[term[-1]]
        products[term] = products[term[:-1]] * last if len(term) > 1 else last
    return products


def moments(sums: Sums, variables: Variables) -> Totals:
    """A metric's fields in each group."""
    count = sums.count
    fields = {"count": count}
    with np.errstate(all="ignore"):
        shift = {role: sums.of[name,] / count for role, name in variables.items()}
        for role, name in variables.items():
            fields[_MEANS[role]] = sums.origin[name] + shift[role]
        for (first, second), field in _COVARIANCES.items():
            if first in variables and second in variables:
                raw = sums.of[variables[first], variables[second]]
                centred = raw - count * shift[first] * shift[second]
                if first == second:
                    centred = np.maximum(centred, 0)
                fields[field] = centred / np.maximum(count - 1, 1)
        name, step = variables["metric"], shift["metric"]
        if len(variables) == 1:
            cubes = sums.of[name, name, name] - 3 * step * sums.of[name, name]
            cubes += 2 * count * step**3
            fields["skewness"] = skewness_of(count, fields["variance"], cubes)
        if len(variables) == 1 and name in sums.binary:
            successes = np.round(fields["mean"] * count)
            fields["successes"] = np.where(sums.binary[name], successes, np.nan)
    return fields


def running_totals(totals: Totals, series: Indices) -> Totals:
    """Each entry pooled with the earlier ones of its series, as if from all their units."""
    import pandas as pd

    count = totals["count"]

    def running(values: Floats) -> Floats:
        known = pd.Series(np.where(count == 0, 0.0, values))
        return np.asarray(known.groupby(series).cumsum(skipna=False))

    origin, step, sums = {}, {}, dict[Term, Floats]()
    for role, field in _MEANS.items():
        origin[role] = np.asarray(pd.Series(totals[field]).groupby(series).transform("first"))
        step[role] = totals[field] - origin[role]
        sums[role,] = running(count * step[role])
    within = {}
    for (first, second), field in _COVARIANCES.items():
        within[field] = np.where(count == 1, 0.0, (count - 1) * totals[field])
        sums[first, second] = running(within[field] + count * step[first] * step[second])
    with np.errstate(all="ignore"):
        cubes = totals["skewness"] * cubes_per_skewness(count, totals["variance"])
    cubes += 3 * step["metric"] * within["variance"] + count * step["metric"] ** 3
    sums["metric", "metric", "metric"] = running(cubes)
    pooled = Sums(running(count), origin, sums, {})
    return {
        **moments(pooled, {role: role for role in _MEANS}),
        **moments(pooled, {"metric": "metric"}),
        "successes": running(totals["successes"]),
    }
