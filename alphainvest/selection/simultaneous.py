"""PoSI and Scheffé: bounds that hold in every submodel, so however one was chosen."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError, LimitError
from alphainvest.records import Progress
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.fit import Fit
from alphainvest.regression.inputs import design
from alphainvest.regression.least_squares import LeastSquares
from alphainvest.regression.matrices import require_independent
from alphainvest.regression.settings import require_count
from alphainvest.selection import parallel
from alphainvest.selection.problem import Noise, Problem, generator
from alphainvest.selection.roots import crossing
from alphainvest.selection.selectors import Chooser, Selector
from alphainvest.selection.solver import compiled

MAX_CONTRASTS = 50_000_000
_BLOCK = 1000


@dataclass(frozen=True)
class LargestT:
    """The law of the largest |t| over all submodels.

    The noise is a length times a direction. Given the direction, the largest |t| is that length
    times the direction's largest cosine with any contrast; `cosines` has their distribution.
    """

    rank: int
    df: float
    cosines: Floats
    shares: Floats

    def tail(self, t: Floats) -> Floats:
        """The chance that the largest |t| is above each of these."""
        squares = (t[:, None] / self.cosines) ** 2
        if math.isinf(self.df):
            tails = special.chdtrc(self.rank, squares)
        else:
            tails = special.fdtrc(self.rank, self.df, squares / self.rank)
        # Sampling error must not take it below the tail of a single t.
        return np.asarray(np.clip(tails @ self.shares, 2 * special.stdtr(self.df, -np.abs(t)), 1))

    def constant(self, level: float) -> float:
        """The K that the largest |t| passes with chance `level`."""
        return float(crossing(lambda t: (t > 0) & (self.tail(t) <= level), 1, 42)[0])


def posi(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    selector: Selector = "lasso",
    penalty: float | None = None,
    standardize: bool = False,
    steps: int | None = None,
    sigma: float | None = None,
    max_size: int | None = None,
    directions: int = 10_000,
    seed: int = 0,
    progress: Progress | None = None,
) -> Fit:
    """Tests that hold whatever chose the model, even a person (Berk and others 2013).

    It needs Gaussian errors of one variance. The cost doubles with each column.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        selector: As in `split`, or a list of the terms that were chosen.
        penalty: Of the lasso or the elastic net, in place of cross-validation.
        standardize: Whether `penalty` is on standardised columns.
        steps: How many terms forward selection takes.
        sigma: By default the full model's, which needs more rows than terms.
        max_size: The most terms that the selection could have had. It makes many columns feasible.
        directions: The size of the simulation behind the constant.
        seed: Decides that simulation, and the folds of cross-validation.
        progress: Called with the work done and the work in all.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = posi(X, y, selector=["x1", "x2"])
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    problem = Problem(design(X, y, data=data))
    noise = problem.full_model_noise() if sigma is None else problem.noise(sigma)
    size = _checked_size(problem, max_size)
    choose = Chooser(problem, selector, penalty, standardize, steps)
    columns = choose(np.arange(problem.n), size, generator(seed))
    if max_size is not None and len(columns) > max_size:
        raise InputError(f"the selector chose {len(columns)} terms, but max_size is {max_size}")
    law = _simulate(problem, noise.df, size, directions, seed, progress)
    return _fit("posi", choose, columns, noise, law, seed)


def scheffe(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    selector: Selector = "lasso",
    penalty: float | None = None,
    standardize: bool = False,
    steps: int | None = None,
    sigma: float | None = None,
    seed: int = 0,
) -> Fit:
    """As `posi`, but for every linear combination of the columns: wider, and instant.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        selector: As in `split`, or a list of the terms that were chosen.
        penalty: Of the lasso or the elastic net, in place of cross-validation.
        standardize: Whether `penalty` is on standardised columns.
        steps: How many terms forward selection takes.
        sigma: By default the full model's, which needs more rows than terms.
        seed: Decides the folds of cross-validation.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> fit = scheffe(X, y, selector=["x1", "x2"])
    >>> fit.table.query("p_value < 0.01").index.tolist()
    ['x1']
    """
    problem = Problem(design(X, y, data=data))
    noise = problem.full_model_noise() if sigma is None else problem.noise(sigma)
    rank = len(problem.factors.d)
    choose = Chooser(problem, selector, penalty, standardize, steps)
    columns = choose(np.arange(problem.n), rank, generator(seed))
    law = LargestT(rank, noise.df, np.ones(1), np.ones(1))
    return _fit("scheffe", choose, columns, noise, law, seed)


def posi_constant(
    X: Any,
    level: float = 0.05,
    *,
    df: float = math.inf,
    max_size: int | None = None,
    directions: int = 10_000,
    seed: int = 0,
    progress: Progress | None = None,
) -> float:
    """The multiple of a standard error that covers in all submodels at once. It needs no y.

    Args:
        X: The predictors.
        level: The intervals cover 1 − level.
        df: The degrees of freedom of the estimate of σ; infinite if σ is known.
        max_size: The most terms that the selection could have had. It makes many columns feasible.
        directions: The size of the simulation behind the constant.
        seed: Decides that simulation.
        progress: Called with the work done and the work in all.

    >>> round(posi_constant(np.random.default_rng(0).normal(size=(100, 4))), 1)
    2.5
    """
    if not (0 < level < 1 and df > 0):
        raise InputError(f"level is {level} and df {df}; they must be above 0, and level below 1")
    problem = Problem(design(X, np.arange(len(X))))
    size = _checked_size(problem, max_size)
    return _simulate(problem, df, size, directions, seed, progress).constant(level)


def _fit(
    method: str, choose: Chooser, columns: Indices, noise: Noise, law: LargestT, seed: int
) -> Fit:
    model = choose.problem.design
    fit = LeastSquares(model.X[:, columns], model.y)
    require_independent(fit.factors, model.names(columns))
    estimate, std_error = fit.estimate[1:], noise.sigma * fit.unit_errors[1:]

    def bounds(level: float, rows: Indices) -> tuple[Floats, Floats]:
        half = law.constant(level) * std_error[rows]
        return estimate[rows] - half, estimate[rows] + half

    return Fit(
        method=method,
        design=model,
        columns=columns,
        estimate=estimate,
        std_error=std_error,
        p_value=law.tail(estimate / std_error),
        bounds=bounds,
        null="selected",
        adjusted=True,
        settings={
            **choose.settings,
            **noise.settings,
            "constant": law.constant(0.05),
            "seed": seed,
        },
        # These p-values are not valid given the selection, so a stream must pay for every column.
        pad=True,
    )


def _checked_size(problem: Problem, max_size: int | None) -> int:
    if max_size is not None:
        require_count("max_size", max_size, 1, problem.p)
    size = min(max_size or problem.p, len(problem.factors.d))
    total = 0
    for count in range(1, size + 1):
        total += count * math.comb(problem.p, count)
        if total > MAX_CONTRASTS:
            raise LimitError(
                f"PoSI on {problem.p:,} terms has more than {MAX_CONTRASTS:,} contrasts; "
                f"set max_size to {count - 1} or less, or use scheffe"
            )
    return size


def _simulate(
    problem: Problem, df: float, size: int, directions: int, seed: int, progress: Progress | None
) -> LargestT:
    require_count("directions", directions, 100, 10_000_000)
    _, d, V = problem.factors
    units = np.ascontiguousarray(V * d / np.sqrt(problem.n))

    def largest(rng: np.random.Generator) -> Any:
        draws = rng.standard_normal((len(d), _BLOCK))
        cosines = units @ (draws / np.linalg.norm(draws, axis=0))
        return _largest_cosines(units, cosines.astype(np.float32), size)

    jobs = generator(seed).spawn(-(-directions // _BLOCK))
    parts = list(parallel.run(largest, jobs, progress))
    cosines = np.minimum(np.concatenate(parts), 1, dtype=float)
    # Narrow bins, each at its mean, make a tail cheap to evaluate and change it by under 0.1%.
    bins = (cosines * 400).astype(int)
    counts, sums = np.bincount(bins), np.bincount(bins, cosines)
    used = counts > 0
    return LargestT(len(d), df, sums[used] / counts[used], counts[used] / len(cosines))


@compiled
def _largest_cosines(units: Floats, cosines: Any, size: int) -> Any:
    """Each direction's largest cosine with the residual of a column on fewer than `size` others.

    A depth-first walk over the sets of others takes one column out of the rest at each move, so a
    contrast costs one multiply-add for each direction, where a matrix product would cost p.
    """
    p, count = cosines.shape
    products, squares = np.empty((size, p, count), np.float32), np.ones((size, p))
    taken_out, best = np.empty((size, p)), np.zeros(count, np.float32)
    for j in range(p):
        for i in range(count):
            products[0, j, i] = cosines[j, i]
            best[i] = max(best[i], abs(cosines[j, i]))
    depth, following = 0, np.zeros(size, np.intp)
    while depth >= 0:
        k = following[depth]
        if k == p or depth == size - 1:
            depth -= 1
            continue
        following[depth] += 1
        if squares[depth, k] < 1e-10:
            continue
        length, pivot = np.sqrt(squares[depth, k]), products[depth, k]
        for j in range(p):
            if j == k or squares[depth, j] < 1e-10:
                squares[depth + 1, j] = taken_out[depth, j] = 0
                continue
            shared = 0.0
            for axis in range(units.shape[1]):
                shared += units[j, axis] * units[k, axis]
            for earlier in range(depth):
                shared -= taken_out[earlier, j] * taken_out[earlier, k]
            taken_out[depth, j] = shared = shared / length
            squares[depth + 1, j] = left = squares[depth, j] - shared * shared
            if left >= 1e-10:
                slope, scale = np.float32(shared / length), np.float32(1 / np.sqrt(left))
                old, new = products[depth, j], products[depth + 1, j]
                for i in range(count):
                    new[i] = value = old[i] - slope * pivot[i]
                    # Unlike max(), this compiles to vector instructions.
                    best[i] = np.maximum(best[i], abs(value) * scale)
        depth += 1
        following[depth] = k + 1
    return best
