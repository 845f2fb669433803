"""Many splits, combined so that no single one decides."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.records import Progress
from alphainvest.regression.encoding import Floats, Indices, listing
from alphainvest.regression.fit import Fit
from alphainvest.regression.least_squares import ERRORS, Errors
from alphainvest.regression.settings import (
    require_choice,
    require_count,
    require_positive,
    require_share,
)
from alphainvest.selection import parallel
from alphainvest.selection.problem import Family, Problem, family_design, generator, method_name
from alphainvest.selection.roots import crossing
from alphainvest.selection.selectors import Chooser, Selector
from alphainvest.selection.splitting import (
    Half,
    Refit,
    choose_on_half,
    errors_used,
    refit_on,
    splittable,
)

_NOTED = 0.05
"""A set of twins is named in a note if its p-value is at most this."""


def multi_split(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    selector: Selector = "lasso",
    penalty: float | None = None,
    standardize: bool = False,
    steps: int | None = None,
    family: Family = "gaussian",
    errors: Errors = "classical",
    splits: int | Sequence[Sequence[int]] = 100,
    gamma: float | None = None,
    twins: float = 0.8,
    seed: int = 0,
    progress: Progress | None = None,
) -> Fit:
    """Many splits, combined by quantiles (Meinshausen, Meier and Bühlmann 2009).

    The family-wise error rate holds if each split selects every term that has an effect.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        selector: As in `split`.
        penalty: Of the lasso or the elastic net, in place of cross-validation.
        standardize: Whether `penalty` is on standardised columns.
        steps: How many terms forward selection takes.
        family: "binomial" for a yes or no, with effects on the log odds.
        errors: As in `split`.
        splits: How many, or the selecting rows of each.
        gamma: One fixed quantile, such as 0.5 for twice the median; by default the best one.
        twins: A selector often takes a near copy of a real effect's column in its place, and the
            copy then tests as significant. So those that tune themselves also take every column
            correlated above this with one that they chose. The table's `p_or_twin` tests the
            weaker claim that the term or a twin of it has an effect. 1 turns all that off.
        seed: Decides the splits.
        progress: Called with the work done and the work in all.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = multi_split(X, y, splits=10)
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    require_choice("errors", errors, ERRORS)
    count = splits if np.isscalar(splits) else len(splits)  # type: ignore[arg-type]
    require_count("splits", count, 2, 100_000)
    if gamma is not None:
        require_share("gamma", gamma)
    require_positive("twins", twins)
    problem = splittable(family_design(X, y, data, family), family)
    choose = Chooser(problem, selector, penalty, standardize, steps, sparing=True)
    halves: Any = [None] * count if np.isscalar(splits) else splits  # type: ignore[operator]
    guarded = twins < 1 and choose.tunes_itself

    def one_split(job: tuple[Any, np.random.Generator]) -> tuple[Refit, Refit]:
        given, rng = job
        half = choose_on_half(choose, given, rng, attempts=20)
        alone = refit_on(problem, half.columns, half.testing, errors)
        columns = _with_twins(problem, half, twins) if guarded else half.columns
        if len(columns) == len(half.columns):
            return alone, alone
        return alone, refit_on(problem, columns, half.testing, errors)

    jobs = list(zip(halves, generator(seed).spawn(len(halves)), strict=True))
    results = parallel.run(one_split, jobs, progress, threads=not callable(selector))
    without_twins, with_twins = zip(*results, strict=True)
    combined = _Combined(with_twins, problem.p, gamma)
    columns = np.arange(problem.p)
    zeros = np.zeros(problem.p)
    p_value = combined.p_values(columns, zeros)
    extras = {"selected": combined.share}
    remarks = []
    if any(alone is not both for alone, both in zip(without_twins, with_twins, strict=True)):
        either = _Combined(without_twins, problem.p, gamma).p_values(columns, zeros)
        extras["p_or_twin"] = either
        unresolved = np.flatnonzero((either <= _NOTED) & (p_value > _NOTED)).tolist()
        remarks = [note for j in unresolved if (note := _twin_note(problem, j, either[j], twins))]
    errors_name = errors_used(problem, errors)
    return Fit(
        method=method_name("multi_split", problem.logistic),
        logistic=problem.logistic,
        design=problem.design,
        columns=columns,
        estimate=combined.centre,
        std_error=combined.spread,
        p_value=p_value,
        bounds=combined.bounds,
        null="full",
        adjusted=True,
        settings={**choose.settings, "errors": errors_name, "splits": len(halves), "seed": seed},
        extras=extras,
        remarks=remarks,
    )


def _twins_of(problem: Problem, columns: Indices, above: float) -> Indices:
    """The other columns that are correlated above this with one of these, the closest first."""
    products = problem.Z[:, columns].T @ problem.Z
    likeness = np.abs(products).max(axis=0, initial=0) / problem.n
    likeness[columns] = 0
    close = np.flatnonzero(likeness > above)
    return close[np.argsort(-likeness[close], kind="stable")]


def _with_twins(problem: Problem, half: Half, above: float) -> Indices:
    both = np.append(half.columns, _twins_of(problem, half.columns, above))
    return np.sort(both[: half.room])


def _twin_note(problem: Problem, column: int, p_value: float, above: float) -> str | None:
    twins = problem.design.names(_twins_of(problem, np.array([column]), above))
    if not twins:
        return None
    return (
        f"Found '{problem.design.terms[column]}' (p = {p_value:.2g}), but the effect may belong "
        f"to a twin of it: {listing(twins)}."
    )


def aggregate(p_values: Floats, gamma: float | None = None) -> Floats:
    """One p-value for each column of splits × terms."""
    count = len(p_values)
    grid = np.arange(math.ceil(count / 20), count) / count if gamma is None else np.array([gamma])
    ranked = np.sort(p_values, axis=0)
    fraction, place = np.modf(grid[:, None] * (count - 1))
    lower, upper = ranked[place[:, 0].astype(int)], ranked[place[:, 0].astype(int) + 1]
    best = ((lower + fraction * (upper - lower)) / grid[:, None]).min(axis=0)
    return np.asarray(np.minimum(best * (1 - np.log(grid[0]) if gamma is None else 1), 1))


class _Combined:
    """The splits' fits, as matrices of splits × the terms that were ever tested."""

    def __init__(self, refits: Sequence[Refit], terms: int, gamma: float | None) -> None:
        seen = np.unique(np.concatenate([r.columns[~np.isnan(r.estimate)] for r in refits]))
        # The last column stands for all the terms that were never tested.
        self.place = np.full(terms, len(seen))
        self.place[seen] = np.arange(len(seen))
        self.values = np.full((3, len(refits), len(seen) + 1), np.nan)
        for index, refit in enumerate(refits):
            self.values[:, index, self.place[refit.columns]] = refit[1:]
        self.sizes = np.array([[len(refit.columns)] for refit in refits])
        self.gamma = gamma
        medians = np.full((2, len(seen) + 1), np.nan)
        medians[:, :-1] = np.nanmedian(self.values[:2, :, :-1], axis=1)
        self.centre, self.spread = medians[:, self.place]
        self.share = (~np.isnan(self.values[0])).mean(axis=0)[self.place]

    def p_values(self, terms: Indices, nulls: Floats) -> Floats:
        estimate, std_error, df = self.values[:, :, self.place[terms]]
        single = 2 * special.stdtr(df, -np.abs(estimate - nulls) / std_error)
        return aggregate(np.fmin(single * self.sizes, 1), self.gamma)

    def bounds(self, level: float, rows: Indices) -> tuple[Floats, Floats]:
        """The values that the combined test does not reject."""
        ends = np.repeat([[-np.inf], [np.inf]], len(rows), axis=1)
        finite = self.p_values(rows, np.full(len(rows), np.inf)) <= level
        side, both = np.repeat([-1.0, 1.0], finite.sum()), np.tile(rows[finite], 2)
        centre, unit = self.centre[both], side * self.spread[both]

        def rejected(distance: Floats) -> np.ndarray:
            return (distance > 0) & (self.p_values(both, centre + unit * distance) <= level)

        ends[:, finite] = (centre + unit * crossing(rejected, len(both), 26)).reshape(2, -1)
        return ends[0], ends[1]
