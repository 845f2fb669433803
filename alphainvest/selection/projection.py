"""Tests of every coefficient of the full model, which may have more columns than rows."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.records import Progress
from alphainvest.regression.encoding import Floats, listing
from alphainvest.regression.firth import FirthFit, row_variances
from alphainvest.regression.fit import Fit, t_tests
from alphainvest.regression.inputs import design
from alphainvest.regression.matrices import require_independent
from alphainvest.regression.settings import require_choice, require_positive
from alphainvest.selection import parallel
from alphainvest.selection.lasso import Lasso, logistic_lasso
from alphainvest.selection.problem import Family, Problem, family_design, method_name

_EXCLUDED = 1e100


class _Start(NamedTuple):
    """A sparse fit as a least-squares problem. `coef` is on its Z, and `lasso` on X."""

    problem: Problem
    lasso: Floats
    coef: Floats
    residuals: Floats
    sigma: float
    df: float
    settings: dict[str, Any]


def debiased_lasso(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    penalty: float | None = None,
    sigma: float | None = None,
    standardize: bool = False,
    family: Family = "gaussian",
    node_penalty: float | None = None,
    errors: Literal["robust", "sandwich", "classical"] = "robust",
    progress: Progress | None = None,
) -> Fit:
    """The lasso with its bias projected out (Zhang and Zhang 2014; van de Geer and others 2014).

    It holds in large samples when few terms have an effect.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        penalty: Of the first lasso, as in `polyhedral`.
        sigma: The noise's standard deviation; estimated if not given.
        standardize: Whether `penalty` is on standardised columns.
        family: "binomial" for a yes or no, with effects on the log odds.
        node_penalty: For the lasso of each standardised column on the others. The default is 0,
            which gives least squares, if n ≥ 2p and that is possible. Otherwise it is
            √(2 ln p / n)/4, and less for a column that the others predict well.
        errors: "classical" assumes one variance, "sandwich" does not, and "robust" is the larger.
        progress: Called with the work done and the work in all.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = debiased_lasso(X, y)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    require_choice("errors", errors, ("robust", "sandwich", "classical"))
    given = Problem(family_design(X, y, data, family), family)
    first_fit = _logistic_start if given.logistic else _linear_start
    start = first_fit(given, penalty, sigma, standardize)
    problem = start.problem
    if node_penalty is None and problem.n >= 2 * problem.p and not problem.factors.aliased.any():
        node_penalty = 0.0
    scores = node_residuals(problem, node_penalty, progress)
    scores /= np.einsum("ji,ij->j", scores, problem.Z)[:, None]
    estimate = (start.coef + scores @ start.residuals) / problem.scale
    classical = start.sigma * np.linalg.norm(scores, axis=1)
    sandwich = np.sqrt(problem.n) * (scores * start.residuals).std(axis=1)
    larger = np.maximum(classical, sandwich)
    std_error = {"classical": classical, "sandwich": sandwich, "robust": larger}[errors]
    return Fit(
        method=method_name("debiased_lasso", problem.logistic),
        logistic=problem.logistic,
        design=problem.design,
        columns=np.arange(problem.p),
        **t_tests(estimate, std_error / problem.scale, start.df),
        null="full",
        settings={
            **start.settings,
            "node_penalty": "by column" if node_penalty is None else node_penalty,
            "errors": errors,
        },
        extras={"lasso": start.lasso},
        remarks=_collinear(problem),
    )


def _linear_start(
    problem: Problem, penalty: float | None, sigma: float | None, standardize: bool
) -> _Start:
    noise = problem.noise(sigma)
    size, weights = problem.penalty(penalty, standardize, noise.sigma * problem.rate)
    coef = problem.coefficients(size, weights)
    residuals = problem.y - problem.Z @ coef
    lasso = coef / problem.scale
    settings = {"penalty": size, **noise.settings}
    return _Start(problem, lasso, coef, residuals, noise.sigma, noise.df, settings)


def _logistic_start(
    problem: Problem, penalty: float | None, sigma: float | None, standardize: bool
) -> _Start:
    """One step from the lasso's own fit falls short of a strong effect, so its terms are refit."""
    if sigma is not None:
        raise InputError("a binary response has no sigma; omit it")
    y = problem.design.y
    size, weights = problem.logistic_penalty(penalty, standardize)
    lasso = logistic_lasso(problem.Z, y, size, weights)[0] / problem.scale
    refit = FirthFit(problem.design.X[:, lasso != 0], y)
    coef = np.zeros(problem.p)
    coef[lasso != 0] = refit.estimate[1:]
    variance = row_variances(refit.log_odds)
    residuals = (y - special.expit(refit.log_odds)) / np.sqrt(variance)
    weighted = problem.weighted(variance)
    coef *= weighted.scale
    return _Start(weighted, lasso, coef, residuals, refit.doubt, np.inf, {"penalty": size})


def node_residuals(
    problem: Problem, penalty: float | None, progress: Progress | None = None
) -> Floats:
    """Row j is column j's residual from its lasso on the others; at penalty 0, a multiple of it."""
    if penalty == 0:
        if problem.p >= problem.n:
            raise InputError("node_penalty can be 0 only with more rows than terms")
        require_independent(problem.factors, problem.design.terms)
        U, d, V = problem.factors
        return np.asarray((V / d) @ U.T)
    first = problem.rate / 4 if penalty is None else penalty
    require_positive("node_penalty", first)
    lasso = Lasso(problem.Z, repeated=True)

    def residuals(block: slice) -> Floats:
        rows = lasso.columns[block].copy()
        targets = lasso.gram[block] if len(lasso.gram) else lasso.target(rows)
        weights = np.ones(problem.p)
        for j, (row, target) in enumerate(zip(rows, targets, strict=True), block.start):
            weights[j] = _EXCLUDED
            coef = lasso.fit(target, first, weights, tolerance=1e-7)
            # The bias in standard errors grows with the penalty over the residual's size.
            second = 0.4 * problem.rate * (row - lasso.fitted(coef)).std()
            if penalty is None and second < first:
                coef = lasso.fit(target, second, weights, coef, tolerance=1e-7)
            weights[j] = 1
            row -= lasso.fitted(coef)
        return rows

    return np.concatenate(list(parallel.run(residuals, parallel.blocks(problem.p, 32), progress)))


def ridge_projection(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    penalty: float | None = None,
    sigma: float | None = None,
    standardize: bool = False,
    ridge: float = 0.0,
    bias_scale: float | None = None,
) -> Fit:
    """Ridge regression, with a bound on its bias from the lasso (Bühlmann 2013).

    It is conservative, for Gaussian errors and few terms with an effect.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        penalty: Of that lasso, as in `polyhedral`.
        sigma: The noise's standard deviation; estimated if not given.
        standardize: Whether `penalty` is on standardised columns.
        ridge: Added to the diagonal of X'X. R's hdi uses 1, whose shrinkage the bound does not
            cover, so that a very strong effect makes false positives of its neighbours.
        bias_scale: The bound's unit, by default σ. R's hdi uses 1, so its p-values change
            with the unit of y.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = ridge_projection(X, y)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    if ridge != 0:
        require_positive("ridge", ridge)
    problem = Problem(design(X, y, data=data))
    U, d, V = problem.factors
    noise = problem.noise(sigma)
    size, weights = problem.penalty(penalty, standardize, noise.sigma * problem.rate)
    coef = problem.coefficients(size, weights)
    shrunk, diagonal = V * (d / (d**2 + ridge)), np.einsum("jk,jk->j", V, V)
    estimate = coef + (shrunk @ (problem.y @ U) - V @ (coef @ V)) / diagonal
    std_error = noise.sigma * np.linalg.norm(shrunk, axis=1) / diagonal
    unit = noise.sigma if bias_scale is None else bias_scale
    require_positive("bias_scale", unit)
    bias = unit * _largest_off_diagonal(V) * (np.log(problem.p) / problem.n) ** 0.45 / diagonal
    return Fit(
        method="ridge_projection",
        design=problem.design,
        columns=np.arange(problem.p),
        **t_tests(estimate / problem.scale, std_error / problem.scale, noise.df, bias / std_error),
        null="full",
        settings={"penalty": size, **noise.settings},
        extras={"lasso": coef / problem.scale},
        remarks=_collinear(problem),
    )


def _largest_off_diagonal(V: Floats) -> Floats:
    """For each row of VV', from its upper triangle in blocks."""
    V, largest = np.ascontiguousarray(V), np.zeros(len(V))
    for block in parallel.blocks(len(V), 64):
        sizes = V[block] @ V[block.start :].T
        np.abs(sizes, out=sizes)
        np.fill_diagonal(sizes, 0)
        largest[block] = np.maximum(largest[block], sizes.max(axis=1))
        largest[block.start :] = np.maximum(largest[block.start :], sizes.max(axis=0))
    return largest


def _collinear(problem: Problem) -> list[str]:
    if problem.p >= problem.n or not problem.factors.aliased.any():
        return []
    names = listing(problem.design.names(problem.factors.aliased))
    return [f"{names} are collinear: only the assumption of few effects tells them apart."]
