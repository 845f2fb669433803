"""Polyhedral inference: exact tests given what the lasso or forward selection chose."""

from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.firth import FirthFit, row_variances
from alphainvest.regression.fit import Fit
from alphainvest.regression.inputs import design
from alphainvest.regression.matrices import factorise, require_independent, weigh
from alphainvest.regression.settings import (
    require_choice,
    require_count,
    require_flag,
    require_share,
)
from alphainvest.selection import forward
from alphainvest.selection.lasso import cross_validate, logistic_lasso
from alphainvest.selection.problem import Family, Noise, Problem, family_design, generator
from alphainvest.selection.truncated import truncated_tests, window

_TUNED = "the penalty was cross-validated on the same rows, which doubles the false positives"
_SEQUENTIAL = "each step tests a different model, given the earlier steps only; use kind='final'"
_SHRUNK = (
    "At this penalty one Newton step leaves estimates over half a standard error short, so the "
    "intervals cover too little. Set refit, or leave the penalty to its default."
)


class _Estimates(NamedTuple):
    """Unpenalised coefficients on Z, their errors if σ is 1, and how far each can fall and rise."""

    estimate: Floats
    unit_error: Floats
    below: Floats
    above: Floats


def polyhedral(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    penalty: float | Literal["cv"] | None = None,
    sigma: float | None = None,
    family: Family = "gaussian",
    refit: bool | None = None,
    standardize: bool = False,
    seed: int = 0,
) -> Fit:
    """Tests of the lasso's terms, given which it selected and with which signs.

    Exact for Gaussian errors with σ and the penalty fixed beforehand (Lee, Sun, Sun and Taylor
    2016). For the logistic lasso it holds in large samples (Taylor and Tibshirani 2018).

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        penalty: scikit-learn's `alpha`, on the columns as given unless `standardize` is set.
            The default is σ·√(2 ln p / n) on standardised columns; for the logistic lasso, σ is
            two thirds of the standard deviation of y. "cv" is not valid.
        sigma: The noise's standard deviation; estimated if not given.
        family: "binomial" for a yes or no, with effects on the log odds.
        refit: For the logistic lasso: estimate by Firth's fit of the selected terms, and not by
            the one Newton step of R's selectiveInference. By default, unless `penalty` is given.
        standardize: Whether `penalty` is on standardised columns.
        seed: For the folds of "cv" only.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = polyhedral(X, y)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    problem = Problem(family_design(X, y, data, family), family)
    if problem.logistic:
        if sigma is not None or penalty == "cv":
            raise InputError("the logistic lasso takes no sigma, and only a number as penalty")
        refit = penalty is None if refit is None else refit
        require_flag("refit", refit)
        return _logistic(problem, penalty, standardize, refit)
    if refit is not None:
        raise InputError("refit is a setting of the logistic lasso only")
    noise = problem.noise(sigma)
    if penalty == "cv":
        size, weights = cross_validate(problem.Z, problem.y, generator(seed))[0], np.ones(problem.p)
    else:
        size, weights = problem.penalty(penalty, standardize, noise.sigma * problem.rate)
    coef = problem.coefficients(size, weights)
    _require_unique(problem, coef, problem.y - problem.Z @ coef, size * weights)
    chosen = np.flatnonzero(coef)
    estimates = _undo_penalty(problem.Z[:, chosen], coef[chosen], size * weights[chosen])
    return Fit(
        method="polyhedral",
        **_tests(problem, chosen, estimates, noise, {"lasso": (coef / problem.scale)[chosen]}),
        flaw=_TUNED if penalty == "cv" else None,
        settings={"penalty": size, **noise.settings},
    )


def _logistic(problem: Problem, penalty: float | None, standardize: bool, refit: bool) -> Fit:
    y = problem.design.y
    size, weights = problem.logistic_penalty(penalty, standardize)
    coef, odds = logistic_lasso(problem.Z, y, size, weights)
    _require_unique(problem, coef, y - special.expit(odds), size * weights)
    chosen = np.flatnonzero(coef)
    weighted = weigh(problem.Z[:, chosen], row_variances(odds))
    estimates = _undo_penalty(weighted, coef[chosen], size * weights[chosen])
    # That is one Newton step from the lasso's fit, which falls short if the lasso has shrunk much.
    firth = FirthFit(problem.Z[:, chosen], y)
    estimate, std_error = firth.estimate[1:], firth.std_error[1:]
    short = np.any(np.abs(estimates.estimate - estimate) > std_error / 2)
    if refit:
        # The selection confines the score, so the window keeps its width in standard errors.
        stretch = std_error / estimates.unit_error
        below, above = estimates.below * stretch, estimates.above * stretch
        estimates = _Estimates(estimate, std_error, below, above)
    noise = Noise(sigma=1, df=np.inf, low=1, high=firth.doubt if refit else 1, source="")
    return Fit(
        method="polyhedral (logistic)",
        **_tests(problem, chosen, estimates, noise, {"lasso": (coef / problem.scale)[chosen]}),
        logistic=True,
        settings={"penalty": size, "refit": refit},
        remarks=[_SHRUNK] if short and not refit else [],
    )


def _require_unique(problem: Problem, coef: Floats, residuals: Floats, limits: Floats) -> None:
    """If the columns at the penalty's limit are collinear, the solver chose among equal answers."""
    tied = (coef != 0) | (np.abs(residuals @ problem.Z) / problem.n > limits * (1 - 1e-8))
    require_independent(factorise(problem.Z[:, tied]), problem.design.names(tied))


def _undo_penalty(columns: Floats, coef: Floats, limits: Floats) -> _Estimates:
    """Least squares on the lasso's columns, and the window in which no sign of its changes."""
    _, d, V = factorise(columns)
    inverse = (V / d**2) @ V.T
    variance, signs = np.diag(inverse), np.sign(coef)
    estimate = coef + len(columns) * inverse @ (limits * signs)
    below, above = window(np.abs(coef), signs[:, None] * inverse / variance)
    return _Estimates(estimate, np.sqrt(variance), below, above)


def _tests(
    problem: Problem, chosen: Indices, estimates: _Estimates, noise: Noise, extras: dict[str, Any]
) -> dict[str, Any]:
    """The fields of a `Fit`, back on the scale of the columns as given."""
    with_noise = estimates._replace(unit_error=noise.sigma * estimates.unit_error)
    estimate, std_error, below, above = np.array(with_noise) / problem.scale[chosen]
    doubt = (noise.low / noise.sigma, noise.high / noise.sigma)
    return {
        "design": problem.design,
        "columns": chosen,
        "null": "selected",
        "extras": {**extras, "window_low": estimate - below, "window_high": estimate + above},
        **truncated_tests(estimate, std_error, below, above, doubt),
    }


def stepwise(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    steps: int | None = None,
    sigma: float | None = None,
    kind: Literal["final", "sequential"] = "final",
) -> Fit:
    """Tests after forward selection, given its steps (Tibshirani, Taylor and others 2016).

    Exact for Gaussian errors with σ and the number of steps fixed beforehand.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        steps: How many columns enter; by default 5, or as many as can.
        sigma: The noise's standard deviation; estimated if not given.
        kind: "final" tests each term in the last model. "sequential" tests each entrant in the
            model that it joined, for `forward_stop`.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = stepwise(X, y, steps=1)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    require_choice("kind", kind, ("final", "sequential"))
    problem = Problem(design(X, y, data=data))
    if steps is not None:
        require_count("steps", steps, 1, min(problem.p, problem.n - 1))
    noise = problem.noise(sigma)
    path = list(islice(forward.steps(problem.Z, problem.y), steps or 5))
    chosen = np.array([step.entrant for step in path], dtype=np.intp)
    loadings = np.array([step.loadings for step in path]).reshape(len(path), problem.p)
    # Column j of `contrasts` is the estimate's contrast, in the basis of the entrants' u.
    triangle = np.triu(loadings[:, chosen])
    contrasts = np.linalg.inv(triangle).T if kind == "final" else np.diag(1 / np.diag(triangle))
    estimate = np.array([step.scores[step.entrant] for step in path]) @ contrasts
    lengths = np.linalg.norm(contrasts, axis=0)
    room = np.array(window(np.abs(estimate), np.diag(np.sign(estimate))))
    for index, step in enumerate(path):
        rates = (loadings[index:] * step.inverse_lengths).T @ (contrasts[index:] / lengths)
        room = np.minimum(room, np.array(_step_window(step, rates)) * lengths)
    order = {"step": np.arange(len(path)) + 1}
    return Fit(
        method="stepwise" if kind == "final" else "stepwise (sequential)",
        **_tests(problem, chosen, _Estimates(estimate, lengths, *room), noise, order),
        flaw=_SEQUENTIAL if kind == "sequential" else None,
        settings={"steps": len(path), "kind": kind, **noise.settings},
    )


def _step_window(step: forward.Step, rates: Floats) -> tuple[Floats, Floats]:
    """The entrant's score keeps its sign, and stays above every rival's in size."""
    sign = np.sign(step.scores[step.entrant])
    slack = sign * step.scores[step.entrant] + np.concatenate([step.scores, -step.scores])
    rates = sign * rates[step.entrant] + np.concatenate([rates, -rates])
    return window(slack, np.where(np.abs(rates) > 1e-9, rates, 0))


def forward_stop(fit: Fit, alpha: float = 0.05) -> list[str]:
    """The first k terms of a sequential fit, for the largest k with mean −ln(1 − p) ≤ alpha.

    Its FDR proof needs independent null p-values, which these are not known to be.

    Args:
        fit: The result of `stepwise` with kind "sequential".
        alpha: The target for the false discovery rate.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = stepwise(X, y, kind="sequential")
    >>> forward_stop(fit, alpha=0.01)
    ['x1']
    """
    if fit.settings.get("kind") != "sequential":
        raise InputError("forward_stop needs the result of stepwise(..., kind='sequential')")
    require_share("alpha", alpha)
    counts = np.arange(len(fit.p_value)) + 1
    means = -np.cumsum(special.log1p(-fit.p_value)) / counts
    return fit.terms[: counts[means <= alpha].max(initial=0)]
