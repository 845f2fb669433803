"""One least-squares fit with an intercept, and its classical and robust errors."""

from functools import cached_property
from typing import Literal

import numpy as np

from alphainvest.regression.clusters import ClusterErrors
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.matrices import factorise, standardise

Errors = Literal["robust", "HC3", "classical"]
ERRORS = ("robust", "HC3", "classical")
FEW_ROWS = 20
"""Below this many effective degrees of freedom, a term's HC3 error is too noisy to take as is."""


class LeastSquares:
    """The fit of y on [1 X]. Vectors by term have the intercept first. X may lack full rank."""

    def __init__(self, X: Floats, y: Floats) -> None:
        columns = standardise(X)
        self.factors = U, d, V = factorise(columns.Z)
        self.columns = columns._replace(Z=np.empty((0, 0)))
        self.rows = len(y)
        self.df = self.rows - len(d) - 1
        slopes = V / d / columns.scale[:, None]
        self._loadings = np.vstack([-columns.centre @ slopes, slopes])
        centred = y - y.mean()
        coordinates = centred @ U
        self.estimate: Floats = self._loadings @ coordinates
        self.estimate[0] += y.mean()
        self.residuals: Floats = centred - U @ coordinates
        self.rss = float(self.residuals @ self.residuals)
        self.tss = float(centred @ centred)
        self.exact = self.rss <= 1e-20 * self.tss
        self.sigma = float(np.sqrt(self.rss / self.df)) if self.df else np.nan

    @cached_property
    def weights(self) -> Floats:
        """The pseudo-inverse of [1 X]: each estimate is its row times y."""
        weights = self._loadings @ self.factors.U.T
        weights[0] += 1 / self.rows
        return np.asarray(weights)

    @cached_property
    def unit_errors(self) -> Floats:
        """The classical standard errors when σ is 1."""
        squares = np.einsum("jk,jk->j", self._loadings, self._loadings)
        squares[0] += 1 / self.rows
        return np.asarray(np.sqrt(squares))

    @cached_property
    def slack(self) -> Floats:
        """One minus each row's leverage; 0 for a row that is fitted exactly whatever its y."""
        slack = 1 - 1 / self.rows - np.einsum("ik,ik->i", self.factors.U, self.factors.U)
        return np.where(slack > 1e-9, slack, 0)

    def row_variances(self, power: int) -> Floats:
        """Each row's variance by HC2 (power 1) or HC3 (2). With no residual, the pooled one."""
        pooled = np.full(self.rows, self.sigma**2)
        np.divide(self.residuals**2, self.slack**power, out=pooled, where=self.slack > 0)
        return pooled

    @cached_property
    def row_noise(self) -> Floats:
        """A bound on what each row adds to half the variance of an HC2 sum, for N(0, 1) errors.

        It gives a lower bound on Bell and McCaffrey's degrees of freedom with no n×n matrix.
        """
        return 1 / np.where(self.slack > 0, self.slack, self.df)

    def cluster_errors(self, labels: Indices) -> ClusterErrors:
        """The errors if rows with the same label are dependent."""
        constant = 1 / np.sqrt(self.rows)
        basis = np.column_stack([np.full(self.rows, constant), self.factors.U])
        intercept = np.eye(len(self._loadings), 1) * constant
        return ClusterErrors(basis, np.hstack([intercept, self._loadings]), self.residuals, labels)

    def errors(self, kind: Errors) -> tuple[Floats, Floats]:
        """Each term's standard error, and the degrees of freedom of its t statistic."""
        classical = self.sigma * self.unit_errors
        df = np.full(len(classical), float(self.df))
        if kind == "classical":
            return classical, df
        units = np.where(self.unit_errors > 0, self.unit_errors, np.nan)
        shares = self.weights / units[:, None]
        shares *= shares
        hc3 = units * np.sqrt(shares @ self.row_variances(2))
        if kind == "HC3":
            return hc3, df
        hc2 = units * np.sqrt(shares @ self.row_variances(1))
        shares *= shares
        effective = np.clip(1 / (shares @ self.row_noise), 1, self.df)
        # With the model's own degrees of freedom, HC3 is liberal at the small levels of a stream.
        return np.where(effective < FEW_ROWS, np.maximum(hc2, classical), hc3), effective
