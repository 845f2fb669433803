"""Whether the arms look randomised: their sizes fit the split, and their covariates are alike.

Arms come as flat arrays, and `cell` numbers, from 0, the set of arms that each belongs to.
"""

import numpy as np
from scipy import special

from alphainvest.ab import omnibus
from alphainvest.ab.totals import Floats, Indices, Texts, Totals, members, no_texts, take

MISMATCH_LEVEL = 0.001
"""A sound experiment fails each check this often."""

FIELDS = ("count", "covariate_mean", "covariate_variance")
"""All that the checks read of an arm."""


def mismatch(totals: Totals, weights: Floats | None) -> str | None:
    """Why one experiment's arms cannot have been randomised as stated, if they cannot."""
    cell = np.zeros(len(totals["count"]), np.intp)
    if weights is None and not _has_covariate(totals):
        return None
    found: str | None = mismatches(totals, weights, cell)[0]
    return found


def mismatches(totals: Totals, weights: Floats | None, cell: Indices) -> Texts:
    """A message for each cell that fails a check. An arm whose weight is NaN is not counted."""
    found = no_texts(cell.max() + 1)
    if _has_covariate(totals):
        _compare_covariates(totals, cell, found)
    if weights is not None:
        _compare_counts(totals["count"], weights, cell, found)
    return found


def _has_covariate(totals: Totals) -> bool:
    return "covariate_mean" in totals and not np.isnan(totals["covariate_mean"]).all()


def _compare_counts(count: Floats, weights: Floats, cell: Indices, found: Texts) -> None:
    unused = (weights == 0) & (count == 0)
    counted = ~np.isnan(weights + count) & ~unused
    count, weights, cell = count[counted], weights[counted], cell[counted]
    with np.errstate(all="ignore"):
        share = weights / np.bincount(cell, weights)[cell]
        expected = share * np.bincount(cell, count)[cell]
        statistic = np.bincount(cell, (count - expected) ** 2 / expected)
        p_value = special.chdtrc(np.bincount(cell) - 1, statistic)
    for at, arms in _failing(p_value, cell):
        units = " : ".join(f"{n:.0f}" for n in count[arms])
        stated = " : ".join(f"{weight:g}" for weight in weights[arms])
        found[at] = (
            f"sample-ratio mismatch: the arms have {units} units, "
            f"but the stated split is {stated} (p = {p_value[at]:.2g})"
        )


def _compare_covariates(totals: Totals, cell: Indices, found: Texts) -> None:
    """CUPED takes a difference in the covariate for chance, and turns any other into an effect."""
    known = ~np.isnan(totals["covariate_mean"] + totals["covariate_variance"])
    known &= totals["count"] > 1
    if not known.any():
        return
    totals = take(totals, known)
    cells, cell = np.unique(cell[known], return_inverse=True)
    mean = totals["covariate_mean"]
    # A covariate that is constant within each arm still differs only if its means do.
    scale = np.bincount(cell, abs(mean))[cell]
    rounding = (1e-9 * scale) ** 2 * totals["count"] + 1e-200
    variance = np.maximum(totals["covariate_variance"], rounding)
    with np.errstate(all="ignore"):
        p_value = omnibus.of_means(totals["count"], mean, variance, cell, plain=False)[0]
    for at, arms in _failing(p_value, cell):
        means = " : ".join(f"{value:.4g}" for value in mean[arms])
        found[cells[at]] = (
            f"covariate mismatch: the arms' covariates average {means} (p = {p_value[at]:.2g}), "
            "so the covariate was not measured before the experiment, or the arms are not random"
        )


def _failing(p_value: Floats, cell: Indices) -> list[tuple[int, Indices]]:
    """Each cell of several arms that fails, with the positions of its arms."""
    sizes = np.bincount(cell)
    cells = np.flatnonzero((p_value < MISMATCH_LEVEL) & (sizes > 1))
    if not len(cells):
        return []
    arms = members(cell)
    return [(at, arms[at]) for at in cells.tolist()]
