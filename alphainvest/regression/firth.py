"""A logistic fit that always exists, for models that no person has looked at."""

import numpy as np
from scipy import special

from alphainvest.regression.diagnostics import log_loss
from alphainvest.regression.encoding import Floats
from alphainvest.regression.matrices import factorise, standardise

_BLOCK = 2048


class FirthFit:
    """Firth's (1993) fit of a 0/1 response on [1 X]. X may lack full rank.

    Its penalty takes out the likelihood's bias in small samples, and keeps the estimates finite
    when the columns separate the outcomes. Vectors by term have the intercept first.
    """

    def __init__(self, X: Floats, y: Floats) -> None:
        columns = standardise(X)
        self.factors = factorise(columns.Z)
        basis = np.column_stack([np.ones(len(y)), self.factors.U])
        back = columns.loadings(self.factors)
        coordinates = _maximise(basis, y)
        self.log_odds: Floats = basis @ coordinates
        self.estimate: Floats = back @ coordinates
        covariance = np.linalg.inv(information(basis, row_variances(self.log_odds)))
        self.std_error: Floats = np.sqrt(np.einsum("jk,jk->j", back @ covariance, back))

    @property
    def doubt(self) -> float:
        """A factor on the errors for when the same rows chose the terms, and so flatter them.

        It is 1 plus the coefficients for each unit of information, and was set by simulation.
        """
        return 1 + len(self.estimate) / max(float(row_variances(self.log_odds).sum()), 1.0)


def row_variances(log_odds: Floats) -> Floats:
    """The variance of each row's outcome, kept above 0."""
    chance = special.expit(log_odds)
    return np.asarray(np.maximum(chance * (1 - chance), 1e-12))


def information(basis: Floats, variances: Floats) -> Floats:
    """The Fisher information, summed over blocks of rows that fit in the processor's cache."""
    total = np.zeros((basis.shape[1], basis.shape[1]))
    for first in range(0, len(basis), _BLOCK):
        rows = slice(first, first + _BLOCK)
        total += (basis[rows].T * variances[rows]) @ basis[rows]
    return total


def _maximise(basis: Floats, y: Floats) -> Floats:
    def loss(coordinates: Floats) -> float:
        log_odds = basis @ coordinates
        volume = np.linalg.slogdet(information(basis, row_variances(log_odds))).logabsdet
        return float(log_loss(y, log_odds).sum() - volume / 2)

    coordinates = np.zeros(basis.shape[1])
    coordinates[0] = special.logit((y.sum() + 0.5) / (len(y) + 1))
    least = loss(coordinates)
    for _ in range(200):
        log_odds = basis @ coordinates
        chance = special.expit(log_odds)
        variance = row_variances(log_odds)
        inverse = np.linalg.inv(information(basis, variance))
        leverage = variance * np.einsum("ik,ik->i", basis @ inverse, basis)
        score = (y - chance + leverage * (0.5 - chance)) @ basis
        step = inverse @ score
        if step @ score < 1e-11:
            break
        while (reached := loss(coordinates + step)) > least + 1e-9:
            step /= 2
        coordinates += step
        least = reached
    return coordinates
