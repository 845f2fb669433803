"""The model so far, and the test of candidates against it."""

import numpy as np
from scipy import special

from alphainvest.regression.encoding import Floats
from alphainvest.regression.firth import FirthFit, row_variances


class Model:
    """A linear or logistic fit of y on an intercept and some columns, ready to test more.

    Args:
        columns: One for each term that is in.
        robust: Whether a test's variance is the larger of the classical and the sandwich one.
    """

    def __init__(self, y: Floats, columns: list[Floats], logistic: bool, robust: bool) -> None:
        self._y = y
        self._logistic = logistic
        self._robust = robust
        self._columns: list[Floats] = []
        self._spread = np.ones(len(y))
        self._basis = np.full((1, len(y)), 1 / np.sqrt(len(y)))
        self._residuals = (y - y.mean()) / y.std()
        self._least_squares = 1e-20 * float(self._residuals @ self._residuals)
        self.add(columns)

    def add(self, columns: list[Floats]) -> None:
        """Let these columns enter."""
        self._columns += columns
        if not self._logistic:
            self._extend(columns)
            return
        # The rows' weights change with every fit, so the basis is built again.
        X = np.reshape(self._columns, (-1, len(self._y))).T
        log_odds = FirthFit(X, self._y).log_odds
        self._spread = np.sqrt(row_variances(log_odds))
        self._basis = self._spread[None] / np.linalg.norm(self._spread)
        self._residuals = (self._y - special.expit(log_odds)) / self._spread
        self._extend(self._columns)

    def p_values(self, candidates: Floats) -> Floats:
        """For each column, the score test that it adds nothing; 1 if it cannot add anything.

        With the classical variance this is the exact t test of a partial correlation. That is far
        too liberal at small levels if both the candidate and the noise have outliers, and the
        sandwich variance is if both are skewed. Each guards the side on which the other fails.
        """
        df = len(self._y) - len(self._basis) - 1
        if df < 1:
            return np.ones(candidates.shape[1])
        unexplained = np.maximum(1 - self.explained(candidates), 0)
        return np.asarray(special.betainc(df / 2, 0.5, unexplained))

    def explained(self, candidates: Floats) -> Floats:
        """The share of the residuals' variance that each column explains, or less if robust."""
        rows, count = candidates.shape
        squares = float(self._residuals @ self._residuals)
        if squares <= self._least_squares:
            return np.zeros(count)
        remainders, lengths = self._remainders(candidates)
        scores = self._residuals @ remainders
        # A logistic model knows its own variance, which is 1 for each free row.
        known = rows - len(self._basis) - 1 if self._logistic else 0
        variance = lengths * max(squares, known)
        if self._robust:
            remainders *= remainders
            sandwich = rows * self._residuals**2 @ remainders
            variance = np.maximum(variance, sandwich)
        return np.asarray(np.divide(scores**2, variance, out=np.zeros(count), where=lengths > 0))

    def _remainders(self, candidates: Floats) -> tuple[Floats, Floats]:
        """What the model leaves of each column, and its squared length: 0 if only rounding."""
        # Taking off the first row keeps the digits of a column such as a timestamp.
        remainders = np.subtract(candidates, candidates[0], order="C")
        if self._logistic:
            remainders *= self._spread[:, None]
        loadings = self._basis @ remainders
        remainders -= self._basis.T @ loadings
        lengths = np.einsum("ij,ij->j", remainders, remainders)
        lengths[lengths <= 1e-12 * np.einsum("kj,kj->j", loadings, loadings)] = 0
        return remainders, lengths

    def _extend(self, columns: list[Floats]) -> None:
        for column in columns:
            remainder, length = self._remainders(column[:, None])
            if length[0] > 0:
                unit = remainder[:, 0] - (self._basis @ remainder[:, 0]) @ self._basis
                self._basis = np.vstack([self._basis, unit / np.linalg.norm(unit)])
        self._residuals = self._residuals - (self._basis @ self._residuals) @ self._basis
