"""Select on some rows and test on the others, and the naive refit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats, Indices, listing
from alphainvest.regression.firth import FirthFit
from alphainvest.regression.fit import Fit, t_tests
from alphainvest.regression.inputs import Design
from alphainvest.regression.least_squares import ERRORS, Errors, LeastSquares
from alphainvest.regression.settings import require_choice
from alphainvest.selection.problem import Family, Problem, family_design, generator, method_name
from alphainvest.selection.selectors import Chooser, Selector

EVENTS_PER_TERM = 5
"""A selector that tunes itself leaves this many testing rows of the rarer outcome for each term."""

_NAIVE = "the same rows chose the terms and tested them, so the p-values are too small"


class Refit(NamedTuple):
    """A fit of chosen columns. One with no coefficient of its own in these rows has NaN."""

    columns: Indices
    estimate: Floats
    std_error: Floats
    df: Floats


class Half(NamedTuple):
    """The columns that some rows chose, the other rows, and how many terms those can bear."""

    columns: Indices
    testing: Indices
    room: int


def naive(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    selector: Selector = "lasso",
    penalty: float | None = None,
    standardize: bool = False,
    steps: int | None = None,
    family: Family = "gaussian",
    seed: int = 0,
) -> Fit:
    """Select, then test on the same rows. Not valid: it is here to show the size of the error.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        selector: As in `split`.
        penalty: Of the lasso or the elastic net, in place of cross-validation.
        standardize: Whether `penalty` is on standardised columns.
        steps: How many terms forward selection takes.
        family: "binomial" for a yes or no, with effects on the log odds.
        seed: Decides the folds of cross-validation.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = naive(X, y, selector="bic")
    >>> fit.terms
    ['x1']
    """
    problem = Problem(family_design(X, y, data, family), family)
    choose = Chooser(problem, selector, penalty, standardize, steps)
    rows = np.arange(problem.n)
    columns = choose(rows, _room(problem, rows, problem.n), generator(seed))
    refit = refit_on(problem, columns, rows, "classical")
    return _single("naive", problem, refit, choose.settings, _NAIVE)


def split(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    selector: Selector = "lasso",
    penalty: float | None = None,
    standardize: bool = False,
    steps: int | None = None,
    family: Family = "gaussian",
    errors: Errors = "robust",
    rows: Sequence[int] | None = None,
    seed: int = 0,
) -> Fit:
    """Select on a random half of the rows, and test on the rest. It needs independent rows only.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        selector: "lasso" or "elastic_net", cross-validated unless `penalty` is given; "forward",
            stopped by the extended BIC unless `steps` is given; "backward", stopped by AIC; the
            best subset by "aic", "bic" or "cp"; or a function of (X, y) that gives names,
            positions or a mask.
        penalty: scikit-learn's `alpha`; the elastic net's `l1_ratio` is 0.5.
        standardize: Whether `penalty` is on standardised columns.
        steps: How many terms forward selection takes.
        family: "binomial" for a yes or no, with effects on the log odds.
        errors: As in `ols`. A binary response has the errors of Firth's fit instead.
        rows: The positions of the selecting rows, among the complete ones, if not a random half.
        seed: Decides the halves.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = split(X, y)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    require_choice("errors", errors, ERRORS)
    problem = splittable(family_design(X, y, data, family), family)
    choose = Chooser(problem, selector, penalty, standardize, steps)
    half = choose_on_half(choose, rows, generator(seed), attempts=1)
    refit = refit_on(problem, half.columns, half.testing, errors)
    settings = {**choose.settings, "errors": errors_used(problem, errors), "seed": seed}
    return _single("split", problem, refit, settings, None)


def splittable(model: Design, family: Family) -> Problem:
    """The problem, if it has enough rows to split."""
    if len(model.y) < 8:
        raise InputError(f"{len(model.y)} rows are too few to split; it takes at least 8")
    return Problem(model, family)


def errors_used(problem: Problem, errors: Errors) -> str:
    """The kind of standard errors that a refit has."""
    return "Firth" if problem.logistic else errors


def _room(problem: Problem, selecting: Indices, testing: int) -> int:
    """How many terms so many testing rows can bear, judged from the selecting rows alone."""
    if not problem.logistic:
        return testing // 2
    share = problem.design.y[selecting].mean()
    return max(1, int(testing * min(share, 1 - share)) // EVENTS_PER_TERM)


def choose_on_half(choose: Chooser, given: Any, rng: np.random.Generator, attempts: int) -> Half:
    """Select on the given rows, or on random halves until one leaves enough rows to test on."""
    n = choose.problem.n
    for _ in range(attempts if given is None else 1):
        first = rng.permutation(n)[: n // 2] if given is None else _checked_rows(given, n)
        rest = np.flatnonzero(np.bincount(first, minlength=n) == 0)
        room = _room(choose.problem, first, len(rest))
        columns = choose(np.sort(first), room, rng)
        if len(columns) < len(rest) - 1:
            break
    return Half(columns, rest, room)


def _checked_rows(given: Any, n: int) -> Indices:
    rows = np.unique(given)
    if rows.dtype.kind not in "iu" or not 2 <= len(rows) <= n - 3 or rows[0] < 0 or rows[-1] >= n:
        raise InputError(
            f"the selecting rows must be 2 to {n - 3} different positions from 0 to {n - 1}"
        )
    return rows.astype(np.intp)


def refit_on(problem: Problem, columns: Indices, rows: Indices, errors: Errors) -> Refit:
    """Fit these columns on these rows."""
    model = problem.design
    if len(columns) >= len(rows) - 1:
        raise InputError(
            f"the selector chose {len(columns):,} terms ({listing(model.names(columns), 4)}), "
            f"too many to test on {len(rows):,} rows; make it choose fewer"
        )
    X, y = model.X[np.ix_(rows, columns)], model.y[rows]
    if problem.logistic:
        firth = FirthFit(X, y)
        values = np.array([firth.estimate, firth.std_error, np.full(len(columns) + 1, np.inf)])
        untested = firth.factors.aliased | (y.min() == y.max())
    else:
        fit = LeastSquares(X, y)
        values = np.array([fit.estimate, *fit.errors(errors)])
        untested = fit.factors.aliased | fit.exact
    values = np.where(untested, np.nan, values[:, 1:])
    return Refit(columns, *values)


def _single(
    method: str, problem: Problem, refit: Refit, settings: dict[str, Any], flaw: str | None
) -> Fit:
    model = problem.design
    tests = t_tests(refit.estimate, refit.std_error, refit.df)
    tests["p_value"] = np.nan_to_num(tests["p_value"], nan=1)
    untested = model.names(refit.columns[np.isnan(refit.estimate)])
    remark = (
        f"{listing(untested)} could not be tested and have p = 1: in the testing rows they are "
        "constant or collinear, or they fit the response exactly."
    )
    return Fit(
        method=method_name(method, problem.logistic),
        logistic=problem.logistic,
        design=model,
        columns=refit.columns,
        **tests,
        null="selected",
        flaw=flaw,
        settings=settings,
        remarks=[remark] if untested else [],
    )
