"""Ways to choose columns, for the methods that allow any."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.matrices import factorise, standardise
from alphainvest.regression.settings import require_choice, require_count
from alphainvest.selection import forward, subsets
from alphainvest.selection.lasso import Lasso, cross_validate, logistic_lasso, scaled_lasso
from alphainvest.selection.problem import Problem

BuiltIn = Literal["lasso", "elastic_net", "forward", "backward", "aic", "bic", "cp"]
Selector = BuiltIn | Callable[[Floats, Floats], Any] | list[str] | list[int]
"""A built-in selector, a function of (X, y) that returns terms, or the terms themselves."""


@dataclass(frozen=True)
class Chooser:
    """A selector with its settings, ready to run on any rows of one problem.

    If `sparing`, and columns outnumber rows, the lasso tunes itself among small models only.
    """

    problem: Problem
    selector: Selector
    penalty: float | None
    standardize: bool
    steps: int | None
    sparing: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.selector, str):
            require_choice("selector", self.selector, get_args(BuiltIn))
        if self.penalty is not None and self.name not in ("lasso", "elastic_net"):
            raise InputError("penalty is a setting of the lasso and elastic_net selectors only")
        if self.penalty is not None and self.name == "elastic_net" and self.problem.logistic:
            raise InputError("for a binary response the elastic net takes no penalty; omit it")
        if self.steps is not None:
            if self.name != "forward":
                raise InputError("steps is a setting of the forward selector only")
            require_count("steps", self.steps, 1, self.problem.p)

    @property
    def name(self) -> str:
        if isinstance(self.selector, str):
            return self.selector
        return "custom" if callable(self.selector) else "given terms"

    @property
    def settings(self) -> dict[str, Any]:
        given = {"selector": self.name, "penalty": self.penalty, "steps": self.steps}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def tunes_itself(self) -> bool:
        return isinstance(self.selector, str) and self.penalty is None and self.steps is None

    def __call__(self, rows: Indices, most: int, rng: np.random.Generator) -> Indices:
        """The columns chosen from these rows. A selector that tunes itself keeps `most` at most."""
        design = self.problem.design
        if callable(self.selector):
            return design.positions(self.selector(design.X[rows], design.y[rows]))
        if not isinstance(self.selector, str):
            return design.positions(self.selector)
        Z, _, scale, _ = standardise(self.problem.Z.T.take(rows, axis=1).T)
        y = design.y[rows] - design.y[rows].mean()
        if self.steps is not None:
            entrants = [step.entrant for step in islice(forward.steps(Z, y), self.steps)]
            return np.sort(np.array(entrants, dtype=np.intp))
        if self.penalty is None:
            return np.sort(np.array(self._tuned(Z, y, most, rng), dtype=np.intp))
        penalty, weights = self.problem.penalty(self.penalty, self.standardize, 0)
        weights = weights / scale
        if self.selector == "elastic_net":
            return np.flatnonzero(_elastic_net(Z / weights, y, penalty))
        if not y.any():
            return np.empty(0, np.intp)
        if self.problem.logistic:
            return np.flatnonzero(logistic_lasso(Z, design.y[rows], penalty, weights)[0])
        lasso = Lasso(Z)
        return np.flatnonzero(lasso.fit(lasso.target(y), penalty, weights))

    def _tuned(self, Z: Floats, y: Floats, most: int, rng: np.random.Generator) -> list[int]:
        """What a selector with no setting chooses. It treats a binary response as a number."""
        n, p = Z.shape
        if not y.any():
            return []
        if self.selector == "forward":
            return _forward(Z, y, most)
        if self.selector == "backward":
            return subsets.backward(Z, y, most)
        if self.selector in ("aic", "bic", "cp"):
            return subsets.best_subset(Z, y, _criterion(self.name, Z, y), most)
        if self.selector == "elastic_net":
            coef = _tuned_elastic_net(Z, y, rng)
        else:
            # No lasso finds more effects than about n / ln p; further terms only dilute the tests.
            limit = min(most, int(2 * n / np.log(p))) if self.sparing and p >= n else None
            coef = cross_validate(Z, y, rng, limit)[1]
        largest_first = np.argsort(-np.abs(coef), kind="stable")
        return list(largest_first[: min(most, np.count_nonzero(coef))])


def _forward(Z: Floats, y: Floats, most: int) -> list[int]:
    """As many forward steps as lower the extended BIC."""
    n, p = Z.shape
    chosen, rss = [], float(y @ y)
    # BIC alone never stops when columns outnumber rows.
    shrinkage = np.exp(-max(np.log(n), 2 * np.log(p)) / n)
    for step in islice(forward.steps(Z, y), most):
        before, rss = rss, rss - step.scores[step.entrant] ** 2
        if rss > before * shrinkage:
            break
        chosen.append(step.entrant)
    return chosen


def _criterion(name: str, Z: Floats, y: Floats) -> subsets.Criterion:
    n, p = Z.shape
    if name != "cp":
        return subsets.Criterion(growth=(2 if name == "aic" else np.log(n)) / n)
    if n < p + 2:
        variance = scaled_lasso(Lasso(Z), y)[0] ** 2
    else:
        U = factorise(Z).U
        variance = np.sum((y - U @ (y @ U)) ** 2) / (n - U.shape[1] - 1)
    return subsets.Criterion(charge=2 * variance / n)


def _elastic_net(Z: Floats, y: Floats, penalty: float) -> Floats:
    from sklearn.linear_model import ElasticNet

    return np.asarray(ElasticNet(penalty, l1_ratio=0.5, max_iter=10_000).fit(Z, y).coef_)


def _tuned_elastic_net(Z: Floats, y: Floats, rng: np.random.Generator) -> Floats:
    from sklearn.linear_model import ElasticNetCV
    from sklearn.model_selection import KFold

    # Unlike the lasso's, its choice would otherwise depend on the unit of y.
    y = y / y.std()
    largest = max(2 * np.abs(y @ Z).max() / len(y), 1e-9)
    penalties = largest * np.geomspace(1, 0.02, 16)
    folds = KFold(min(5, len(y)), shuffle=True, random_state=rng.integers(2**32))
    net = ElasticNetCV(l1_ratio=0.5, alphas=penalties, cv=folds, tol=1e-3, max_iter=10_000)
    return np.asarray(net.fit(Z, y).coef_)
