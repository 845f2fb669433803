"""Choose a model by AIC, BIC or Cp: among all subsets, going forward, or going backward."""

from functools import lru_cache
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from alphainvest.errors import InputError, LimitError
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.selection import forward
from alphainvest.selection.solver import compiled

MAX_TERMS = 18

Subset = tuple[int, ...]


class Criterion(NamedTuple):
    """A model with k terms scores its mean squared residual · exp(growth · k) + charge · k.

    AIC has growth 2/n, BIC has growth ln(n)/n, and Mallows' Cp has charge 2σ²/n.
    """

    growth: float = 0.0
    charge: float = 0.0

    def by_size(self, sizes: int) -> tuple[Floats, Floats]:
        """The factor and the charge for each number of terms, from 0."""
        terms = np.arange(sizes, dtype=float)
        return np.exp(self.growth * terms), self.charge * terms


class Models:
    """Candidate models as a tree, in which each model adds one column to its parent."""

    def __init__(self, models: set[Subset]) -> None:
        self.count = len(models)
        parents = {model[:size] for model in models for size in range(len(model))}
        self._nodes = sorted(models | parents)
        moves = [(len(node), max(node, default=0), node in models) for node in self._nodes]
        self._moves = np.array(moves)

    def best(self, moments: Floats, criterion: Criterion) -> list[Subset]:
        """The best model for each covariance matrix of the columns and, last, the response."""
        nodes = _best_models(moments, self._moves, *criterion.by_size(moments.shape[1]))
        return [self._nodes[node] for node in nodes]


@lru_cache(maxsize=1)
def every_subset(terms: int) -> Models:
    """All models of this many terms."""
    if terms > MAX_TERMS:
        raise LimitError(
            f"{terms:,} terms have too many subsets to try (the limit is {MAX_TERMS} terms); "
            "list the candidate models"
        )
    sizes = range(terms + 1)
    return Models({model for size in sizes for model in combinations(range(terms), size)})


def best_subset(Z: Floats, y: Floats, criterion: Criterion, most: int) -> list[int]:
    """The best model of at most `most` terms; if subsets are too many, on the forward path."""
    n, p = Z.shape
    if p <= min(MAX_TERMS, most):
        columns = np.column_stack([Z, y])
        moments = columns.T @ columns / n
        return list(every_subset(p).best(moments[None], criterion)[0])
    entrants = []
    squares = [float(y @ y)]
    for step in islice(forward.steps(Z, y), most):
        entrants.append(step.entrant)
        squares.append(squares[-1] - step.scores[step.entrant] ** 2)
    factors, charges = criterion.by_size(len(squares))
    return entrants[: np.argmin(np.array(squares) / n * factors + charges)]


def backward(Z: Floats, y: Floats, most: int) -> list[int]:
    """From all columns, drop the least useful while that lowers AIC or over `most` remain."""
    n, p = Z.shape
    if n < p + 2:
        raise InputError(
            f"backward selection starts from all {p:,} terms, and {n:,} rows are too few "
            "for that; use the forward selector or the lasso"
        )
    # The ridge makes a column that the others give exactly the first to go.
    gram = Z.T @ Z + 1e-9 * n * np.eye(p)
    products = y @ Z
    kept = list(range(p))
    while kept:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        coef = inverse @ products[kept]
        squares = y @ y - coef @ products[kept]
        losses = coef**2 / np.diag(inverse)
        if len(kept) <= most and losses.min() > squares * np.expm1(2 / n):
            break
        kept.pop(int(np.argmin(losses)))
    return kept


@compiled
def _best_models(moments: Floats, moves: Indices, factors: Floats, charges: Floats) -> Indices:
    """The best node for each matrix. A move is a depth, a column, and if it is a model."""
    width = moments.shape[1]
    best, swept = np.zeros(len(moments), np.intp), np.empty((width, width, width))
    for index in range(len(moments)):
        least = 1e300
        for a in range(width):
            for b in range(width):
                swept[0, a, b] = moments[index, a, b]
        for node in range(len(moves)):
            depth, k = moves[node, 0], moves[node, 1]
            if depth:
                pivot = swept[depth - 1, k, k]
                inverse = 1 / pivot if pivot > 1e-10 else 0.0
                for a in range(k + 1, width):
                    slope = swept[depth - 1, k, a] * inverse
                    for b in range(a, width):
                        swept[depth, a, b] = swept[depth - 1, a, b] - slope * swept[depth - 1, k, b]
            score = swept[depth, width - 1, width - 1] * factors[depth] + charges[depth]
            if moves[node, 2] and score < least:
                least, best[index] = score, node
    return best
