"""Intervals for an estimate that follows selection by AIC, from a bootstrap that selects again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.records import Progress
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.fit import Fit
from alphainvest.regression.inputs import design
from alphainvest.regression.linear import identified
from alphainvest.regression.settings import require_count
from alphainvest.selection import parallel
from alphainvest.selection.problem import Problem, generator
from alphainvest.selection.subsets import Criterion, Models, every_subset


def aic_bootstrap(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    candidates: Sequence[Any] | None = None,
    smooth: bool = True,
    resamples: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Fit:
    """Resample rows, choose the model by AIC each time, and count a dropped term as 0.

    The intervals are approximate. There are no p-values: the spike at 0 makes poor tests.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        candidates: The models, each a list of terms; by default every subset.
        smooth: Report the mean over resamples, with Efron's (2014) standard error. Otherwise
            report the chosen model's estimate, with the percentile interval.
        resamples: By default 2,000, or 20√n if that is more.
        seed: Decides the resamples.
        progress: Called with the work done and the work in all.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = aic_bootstrap(X, y, resamples=100)
    >>> fit.table.query("selected == 1").index.tolist()
    ['x1']
    """
    problem = Problem(design(X, y, data=data))
    identified(problem.design)
    n, p = problem.n, problem.p
    resamples = max(2000, int(20 * np.sqrt(n))) if resamples is None else resamples
    require_count("resamples", resamples, 20, 1_000_000)
    search = _Search(problem, candidates)

    def resample(job: tuple[slice, np.random.Generator]) -> tuple[Floats, ...]:
        block, rng = job
        draws = rng.integers(n, size=(block.stop - block.start, n))
        counts = np.array([np.bincount(rows, minlength=n) for rows in draws], dtype=float)
        estimates = search.estimates(counts)
        counts -= 1
        return estimates, (counts**2).sum(axis=1), counts.sum(axis=0), counts.T @ estimates

    blocks = parallel.blocks(resamples, max(1, min(100, 2_000_000 // n)))
    jobs = list(zip(blocks, generator(seed).spawn(len(blocks)), strict=True))
    parts, spreads, totals, products = [], [], np.zeros(n), np.zeros((n, p))
    for estimates, spread, total, product in parallel.run(resample, jobs, progress):
        parts.append(estimates)
        spreads.append(spread)
        totals += total
        products += product
    draws, chosen = np.concatenate(parts), search.estimates(np.ones((1, n)))[0]
    mean, std_error = draws.mean(axis=0), draws.std(axis=0)
    if smooth:
        covariances = (products - np.outer(totals, mean)) / resamples
        noise = np.concatenate(spreads) @ (draws - mean) ** 2 / resamples**2
        variance = (covariances**2).sum(axis=0) - noise
        # Smoothing never adds variance, so a value outside this range is simulation error.
        unsmoothed = std_error**2
        std_error = np.sqrt(np.where(variance > 0, np.minimum(variance, unsmoothed), unsmoothed))

    def bounds(level: float, rows: Indices) -> tuple[Floats, Floats]:
        if smooth:
            half = -special.ndtri(level / 2) * std_error[rows]
            return mean[rows] - half, mean[rows] + half
        low, high = np.quantile(draws[:, rows], [level / 2, 1 - level / 2], axis=0)
        return low, high

    return Fit(
        method="aic_bootstrap (smoothed)" if smooth else "aic_bootstrap",
        design=problem.design,
        columns=np.arange(p),
        estimate=mean if smooth else chosen,
        std_error=std_error,
        p_value=np.full(p, np.nan),
        bounds=bounds,
        null="none",
        flaw="the bootstrap after AIC gives approximate intervals, and no p-values",
        settings={"models": search.models.count, "resamples": resamples, "seed": seed},
        extras={"chosen": chosen != 0, "selected": (draws != 0).mean(axis=0)},
    )


class _Search:
    """The choice by AIC among the candidates, for any counts of the rows."""

    def __init__(self, problem: Problem, candidates: Sequence[Any] | None) -> None:
        if candidates is None:
            self.models = every_subset(problem.p)
        elif np.isscalar(candidates):
            raise InputError(f"candidates is {candidates!r}; it must be a list of models")
        else:
            listed = {tuple(problem.design.positions(terms).tolist()) for terms in candidates}
            if not listed:
                raise InputError("candidates is empty; list at least one model")
            self.models = Models(listed)
        self.scale = problem.scale
        self.columns = np.vstack([problem.Z.T, problem.y])

    def estimates(self, counts: Floats) -> Floats:
        """For each row of counts, the best model's coefficients, with 0 for the other terms."""
        n, p = counts.shape[1], len(self.scale)
        means = counts @ self.columns.T / n
        moments = np.array([(self.columns * weights) @ self.columns.T for weights in counts]) / n
        moments -= means[:, :, None] * means[:, None, :]
        kept = np.zeros((len(counts), p))
        for row, model in zip(kept, self.models.best(moments, Criterion(2 / n)), strict=True):
            row[list(model)] = 1
        # The small ridge gives 0 to a rare category that a resample happens to miss.
        system = moments[:, :p, :p] * kept[:, :, None] * kept[:, None, :] + 1e-12 * np.eye(p)
        solved = np.linalg.solve(system, moments[:, :p, p:] * kept[:, :, None])
        return np.asarray(solved[:, :, 0] / self.scale)
