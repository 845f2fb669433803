"""The thresholded residual bootstrap of the lasso."""

from typing import Any

import numpy as np
import pandas as pd

from alphainvest.records import Progress
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.fit import Fit
from alphainvest.regression.inputs import design
from alphainvest.regression.matrices import require_independent
from alphainvest.regression.settings import require_count, require_positive
from alphainvest.selection import parallel
from alphainvest.selection.lasso import Lasso
from alphainvest.selection.problem import Problem, generator

ROWS_PER_TERM = 10


def residual_bootstrap(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    penalty: float | None = None,
    sigma: float | None = None,
    standardize: bool = False,
    threshold: float | None = None,
    resamples: int = 1000,
    seed: int = 0,
    progress: Progress | None = None,
) -> Fit:
    """Bootstrap the lasso around its estimate with small entries zeroed (Chatterjee, Lahiri 2011).

    It holds in large samples with few columns. At a larger penalty than the default it also needs
    every effect to be 0 or well above the threshold. No p-value is below 1/(resamples + 1).

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        penalty: As in `polyhedral`. With at least 10 rows for each term, the default is so small
            that no estimate is biased by over 0.25 standard errors.
        sigma: The noise's standard deviation; estimated if not given.
        standardize: Whether `penalty` is on standardised columns.
        threshold: On standardised coefficients; by default σ·n^(−1/4).
        resamples: How many. For a stream it must be well above one over the stream's level.
        seed: Decides the resamples.
        progress: Called with the work done and the work in all.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = residual_bootstrap(X, y)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    problem = Problem(design(X, y, data=data))
    n, p = problem.n, problem.p
    require_count("resamples", resamples, 20, max(200_000_000 // p, 1000))
    noise = problem.noise(sigma)
    narrow = n >= ROWS_PER_TERM * p
    rate = _harmless_rate(problem) if narrow else problem.rate
    size, weights = problem.penalty(penalty, standardize, float(noise.sigma * rate))
    threshold = float(noise.sigma * n**-0.25) if threshold is None else threshold
    require_positive("threshold", threshold)
    coef = problem.coefficients(size, weights)
    centre = np.where(np.abs(coef) > threshold, coef, 0)
    fitted = problem.Z @ centre
    residuals, lasso = problem.y - fitted, Lasso(problem.Z, repeated=True)

    def refit(job: tuple[slice, np.random.Generator]) -> Floats:
        block, rng = job
        responses = fitted + residuals[rng.integers(n, size=(block.stop - block.start, n))]
        return np.array(
            [lasso.fit(t, size, weights, centre, 1e-6) for t in lasso.target(responses)]
        )

    blocks = parallel.blocks(resamples, max(1, min(50, 2_000_000 // n)))
    jobs = list(zip(blocks, generator(seed).spawn(len(blocks)), strict=True))
    errors = np.concatenate(list(parallel.run(refit, jobs, progress)))
    errors -= centre
    errors /= problem.scale
    estimate = coef / problem.scale

    def bounds(level: float, rows: Indices) -> tuple[Floats, Floats]:
        tail = int(level / 2 * (resamples + 1))
        if tail == 0:
            return np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        ranked = np.sort(errors.T[rows], axis=1)
        return estimate[rows] - ranked[:, -tail], estimate[rows] - ranked[:, tail - 1]

    wide = f"the bootstrap needs {ROWS_PER_TERM} rows for each term, and there are {n / p:.2g}"
    return Fit(
        method="residual_bootstrap",
        design=problem.design,
        columns=np.arange(p),
        estimate=estimate,
        std_error=errors.std(axis=0),
        p_value=(1 + (np.abs(errors) >= np.abs(estimate)).sum(axis=0)) / (resamples + 1),
        bounds=bounds,
        null="full",
        smallest_p_value=1 / (resamples + 1),
        flaw=None if narrow else wide,
        settings={
            "penalty": size,
            "threshold": threshold,
            **noise.settings,
            "resamples": resamples,
            "seed": seed,
        },
    )


def _harmless_rate(problem: Problem) -> float:
    """The bootstrap cannot copy the bias of a weak effect, so the bias has to be small."""
    require_independent(problem.factors, problem.design.terms)
    inverse = (problem.factors.V / problem.factors.d**2) @ problem.factors.V.T
    worst_bias = problem.n * np.abs(inverse).sum(axis=1)
    return 0.25 * float((np.sqrt(np.diag(inverse)) / worst_bias).min())
