"""The lasso at a given penalty, by cross-validation, with its own σ, and for a binary response."""

import numpy as np
from scipy import special

from alphainvest.errors import InputError
from alphainvest.regression.diagnostics import log_loss
from alphainvest.regression.encoding import Floats
from alphainvest.regression.firth import row_variances
from alphainvest.selection.solver import solve_path

_GRAM_COLUMNS = 6000
_FOLDS = 5


class Lasso:
    """Minimises ‖y − Zb‖²/(2n) + penalty·Σ weights·|b| for centred columns Z of about unit size.

    Args:
        repeated: Whether so many fits will follow that the whole Gram matrix pays.
    """

    def __init__(self, Z: Floats, repeated: bool = False) -> None:
        self.n, self.p = Z.shape
        self.columns = np.ascontiguousarray(Z.T)
        self.gram = np.empty((0, 0))
        if self.p <= (_GRAM_COLUMNS if repeated else min(2 * self.n, 1000)):
            self.gram = self.columns @ (self.columns.T / self.n)
        self._ones, self._zeros = np.ones(self.p), np.zeros(self.p)

    def target(self, y: Floats) -> Floats:
        """Z'y/n, which is all that a fit needs of y. Each row of a matrix is one y."""
        return np.asarray(y @ self.columns.T / self.n)

    def fitted(self, coef: Floats) -> Floats:
        """Zb, for a sparse b."""
        used = (coef != 0).nonzero()[0]
        return np.asarray(coef[used] @ self.columns[used])

    def path(
        self,
        target: Floats,
        penalties: Floats,
        weights: Floats | None = None,
        start: Floats | None = None,
        tolerance: float = 1e-10,
    ) -> Floats:
        """The coefficients at each of some falling penalties."""
        path, converged = solve_path(
            self.columns,
            self.gram,
            target,
            self._ones if weights is None else weights,
            penalties,
            self._zeros if start is None else start,
            tolerance * float(np.abs(target).max()),
        )
        if not converged:
            raise InputError(
                f"the lasso does not converge at penalty {penalties[-1]:.3g}; "
                "raise the penalty, or leave out nearly collinear columns"
            )
        return path

    def fit(
        self,
        target: Floats,
        penalty: float,
        weights: Floats | None = None,
        start: Floats | None = None,
        tolerance: float = 1e-10,
    ) -> Floats:
        """The coefficients at one penalty."""
        return np.asarray(
            self.path(target, np.array([float(penalty)]), weights, start, tolerance)[0]
        )


def universal_penalty(n: int, p: int) -> float:
    """λ₀ = √(2 ln p / n): at σλ₀, pure noise seldom gets a column selected."""
    return float(np.sqrt(2 * np.log(max(p, 2)) / n))


def scaled_lasso(lasso: Lasso, y: Floats) -> tuple[float, Floats]:
    """Sun and Zhang's (2012) σ and coefficients: the lasso at σλ₀ whose residuals have size σ."""
    target, rate = lasso.target(y), universal_penalty(lasso.n, lasso.p)
    sigma, coef = float(y.std()), np.zeros(lasso.p)
    floor = 1e-7 * sigma
    for _ in range(1000):
        coef = lasso.fit(target, rate * sigma, start=coef)
        before, sigma = sigma, float(np.std(y - lasso.fitted(coef)))
        if before - sigma < 1e-6 * before:
            break
        if sigma < floor:
            return 0.0, coef
    return sigma, coef


def cross_validate(
    Z: Floats, y: Floats, rng: np.random.Generator, most: int | None = None
) -> tuple[float, Floats]:
    """The penalty with the least five-fold error, and the lasso's coefficients there.

    With `most`, only penalties that select no more terms than that compete.
    """
    whole = Lasso(Z)
    target = whole.target(y)
    grid = np.abs(target).max() * 0.85 ** np.arange(44 if whole.n > whole.p else 28)
    if grid[0] == 0:
        return 0.0, np.zeros(whole.p)
    if most is not None:
        coef = np.zeros(whole.p)
        for index, penalty in enumerate(grid):
            coef = whole.fit(target, penalty, start=coef, tolerance=1e-6)
            if index and np.count_nonzero(coef) > most:
                grid = grid[:index]
                break
    labels = rng.permutation(len(y)) % _FOLDS
    folds = [_Fold(whole.columns, y, labels == label) for label in range(min(_FOLDS, len(y)))]
    errors: list[float] = []
    # Small penalties cost the most, so stop once the error has clearly turned upwards.
    while len(errors) < len(grid) and (not errors or np.argmin(errors) >= len(errors) - 4):
        penalties = grid[len(errors) :][:4]
        errors.extend(np.sum([fold.errors(penalties) for fold in folds], axis=0))
    best = int(np.argmin(errors))
    return float(grid[best]), whole.fit(target, grid[best])


class _Fold:
    """The lasso without some rows, continued down a path of penalties."""

    def __init__(self, columns: Floats, y: Floats, held: np.ndarray) -> None:
        training = columns.compress(~held, axis=1)
        centre = training.mean(axis=1, keepdims=True)
        training -= centre
        self.lasso = Lasso(training.T)
        self.target = self.lasso.target(y[~held] - y[~held].mean())
        self.columns, self.y = columns.compress(held, axis=1) - centre, y[held] - y[~held].mean()
        self.coef = np.zeros(len(columns))

    def errors(self, penalties: Floats) -> Floats:
        path = self.lasso.path(self.target, penalties, start=self.coef, tolerance=1e-3)
        self.coef = path[-1]
        return np.asarray(((path @ self.columns - self.y) ** 2).sum(axis=1))


def logistic_lasso(Z: Floats, y: Floats, penalty: float, weights: Floats) -> tuple[Floats, Floats]:
    """The coefficients that minimise −loglik/n + penalty·Σ weights·|b|, and the fitted log odds."""

    def objective(odds: Floats, coef: Floats) -> float:
        return float(log_loss(y, odds).mean() + penalty * weights @ np.abs(coef))

    coef, odds = np.zeros(Z.shape[1]), np.full(len(y), special.logit(y.mean()))
    for _ in range(200):
        chance = special.expit(odds)
        variance = row_variances(odds)
        centred = Z - variance @ Z / variance.sum()
        working = variance * odds + y - chance
        lasso = Lasso(centred * np.sqrt(variance)[:, None])
        step = lasso.fit(working @ centred / len(y), penalty, weights, coef, 1e-12) - coef
        move = working.sum() / variance.sum() + centred @ (coef + step) - odds
        if np.abs(move).max() < 1e-8:
            return coef + step, odds + move
        before = objective(odds, coef)
        while objective(odds + move, coef + step) > before + 1e-12:
            step, move = step / 2, move / 2
        coef, odds = coef + step, odds + move
    raise InputError(f"the logistic lasso does not converge at penalty {penalty:.3g}; raise it")
