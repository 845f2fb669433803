"""What every selection method starts from: standardised columns, a noise level and a lasso."""

import math
from copy import copy
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from scipy import special

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats
from alphainvest.regression.inputs import Design, binary, design
from alphainvest.regression.matrices import (
    Factors,
    factorise,
    require_distinct,
    require_varying,
    standardise,
    weigh,
)
from alphainvest.regression.settings import require_choice, require_count, require_positive
from alphainvest.selection.lasso import Lasso, scaled_lasso, universal_penalty

Family = Literal["gaussian", "binomial"]


class Noise(NamedTuple):
    """σ, its degrees of freedom, and values on either side for methods that take σ as known."""

    sigma: float
    df: float
    low: float
    high: float
    source: str

    @property
    def settings(self) -> dict[str, Any]:
        return {"sigma": self.sigma, "sigma_from": self.source}


class Problem:
    """A design with y centred and each column of Z centred and scaled to mean square 1."""

    def __init__(self, design: Design, family: Family = "gaussian") -> None:
        self.logistic = family == "binomial"
        columns = standardise(design.X)
        require_varying(columns, design.terms)
        require_distinct(columns.Z, design.terms)
        self.design, self.Z, self.scale = design, columns.Z, columns.scale
        self.y: Floats = design.y - design.y.mean()
        self.n, self.p = self.Z.shape
        self.rate = universal_penalty(self.n, self.p)

    @cached_property
    def lasso(self) -> Lasso:
        return Lasso(self.Z)

    @cached_property
    def factors(self) -> Factors:
        return factorise(self.Z)

    def noise(self, sigma: float | None) -> Noise:
        """The given σ; else the full model's if n ≥ 2p; else the scaled lasso's (a bit high)."""
        if sigma is not None:
            require_positive("sigma", sigma)
            return Noise(float(sigma), math.inf, sigma, sigma, "given")
        if self.n >= max(2 * self.p, self.p + 2):
            return self.full_model_noise()
        sigma, coef = scaled_lasso(self.lasso, self.y)
        self._require_noise(sigma)
        # Least squares on the selected columns has fitted some of the noise, so it errs low.
        U = factorise(self.Z[:, coef != 0]).U
        low = float(np.std(self.y - U @ (self.y @ U)))
        return Noise(sigma, math.inf, max(low, 0.1 * sigma), sigma, "scaled lasso")

    def full_model_noise(self) -> Noise:
        """σ from least squares on every column."""
        U = self.factors.U
        df = self.n - U.shape[1] - 1
        if df < 1:
            raise InputError(
                f"{self.n:,} rows leave nothing to estimate sigma from a model of all "
                f"{self.p:,} terms; give sigma, or use the debiased lasso or a split"
            )
        sigma = float(np.linalg.norm(self.y - U @ (self.y @ U)) / np.sqrt(df))
        self._require_noise(sigma)
        # With this much more, normal tails are as wide as Student's down to p = 0.0001.
        widening = float(special.stdtrit(df, 5e-5) / special.ndtri(5e-5))
        return Noise(sigma, df, sigma, sigma * widening, "full model")

    def _require_noise(self, sigma: float) -> None:
        if sigma <= 1e-10 * self.y.std():
            raise InputError(
                f"the columns give '{self.design.response}' exactly, so there is no noise to "
                "test against; leave out any column that was computed from it"
            )

    def penalty(
        self, given: float | None, standardize: bool, default: float
    ) -> tuple[float, Floats]:
        """A penalty and its weight on each column of Z. A given one is on the columns as given."""
        if given is None:
            return default, np.ones(self.p)
        require_positive("penalty", given)
        return float(given), np.ones(self.p) if standardize else 1 / self.scale

    def logistic_penalty(self, given: float | None, standardize: bool) -> tuple[float, Floats]:
        """As `penalty`, for the logistic lasso. The default lets in few columns of noise."""
        return self.penalty(given, standardize, float(self.y.std()) * self.rate * 2 / 3)

    def weighted(self, variance: Floats) -> "Problem":
        """The columns as a logistic fit sees them, if its rows have these variances."""
        Z = weigh(self.Z, variance)
        sizes = np.sqrt(np.mean(Z**2, axis=0))
        weighted = copy(self)
        weighted.Z = Z / sizes
        weighted.scale = self.scale * sizes
        for cached in ("lasso", "factors"):
            vars(weighted).pop(cached, None)
        return weighted

    def coefficients(self, penalty: float, weights: Floats) -> Floats:
        """The lasso's coefficients on Z."""
        return self.lasso.fit(self.lasso.target(self.y), penalty, weights, tolerance=1e-12)


def family_design(X: Any, y: Any, data: Any, family: Family) -> Design:
    """The design, with a response of 0 and 1 if the family is binomial."""
    require_choice("family", family, get_args(Family))
    model = design(X, y, data=data)
    return binary(model) if family == "binomial" else model


def method_name(method: str, logistic: bool) -> str:
    """What a result is called."""
    return f"{method} (logistic)" if logistic else method


def generator(seed: int) -> np.random.Generator:
    """Random numbers for a method, unrelated to data that a caller drew with the same seed."""
    require_count("seed", seed, 0, 2**64)
    return np.random.default_rng([int(seed), 0x5E1EC7])
