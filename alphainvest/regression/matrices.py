"""Standardising and factoring predictors, and naming those that cannot be told apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats, listing


class Standardised(NamedTuple):
    """Columns with mean 0 and mean square 1, stored by column. A constant one is all zeros."""

    Z: Floats
    centre: Floats
    scale: Floats
    constant: np.ndarray

    def loadings(self, factors: "Factors", length: float = 1.0) -> Floats:
        """Maps coordinates on a column of ones and on `length`·U to an intercept and slopes."""
        slopes = factors.V / factors.d * length / self.scale[:, None]
        return np.block([[1, -self.centre @ slopes], [np.zeros((len(slopes), 1)), slopes]])


class Factors(NamedTuple):
    """Z = U·diag(d)·V', without the singular values that are zero."""

    U: Floats
    d: Floats
    V: Floats

    @property
    def aliased(self) -> np.ndarray:
        """Which columns are a combination of others, and so have no coefficient of their own."""
        return np.asarray(np.einsum("jk,jk->j", self.V, self.V) < 1 - 1e-8)


def standardise(X: Floats) -> Standardised:
    """Centre and scale each column."""
    # Taking off the first row keeps the digits of a column such as a timestamp.
    Z = np.subtract(X, X[0], order="F")
    shift = Z.mean(axis=0)
    Z -= shift
    scale = np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z))
    constant = scale <= 1e-15 * np.abs(X[0])
    scale[constant] = 1
    Z *= ~constant / scale
    return Standardised(Z, X[0] + shift, scale, constant)


def weigh(Z: Floats, variance: Floats) -> Floats:
    """Columns for weighted least squares, with the intercept taken out."""
    centred = Z - variance @ Z / variance.sum()
    return np.asarray(centred * np.sqrt(variance)[:, None])


def factorise(Z: Floats) -> Factors:
    """The thin singular value decomposition of centred columns."""
    n, p = Z.shape
    tall, rank = (Z, p) if p < n else (Z.T, n - 1)
    squares, short = np.linalg.eigh(tall.T @ tall)
    # The Gram matrix is many times faster, but squares the condition number.
    if rank and squares[-rank] > 1e-5 * squares[-1]:
        d, short = np.sqrt(squares[-rank:]), short[:, -rank:]
        long = ((short / d).T @ tall.T).T
        return Factors(long, d, short) if p < n else Factors(short, d, long)
    U, d, Vt = np.linalg.svd(Z, full_matrices=False)
    keep = d > 1e-7 * d.max(initial=0)
    return Factors(U[:, keep], d[keep], Vt[keep].T)


def require_varying(columns: Standardised, names: Sequence[str]) -> None:
    """Refuse constant columns."""
    if columns.constant.any():
        raise InputError(
            f"constant columns: {listing(np.array(names)[columns.constant])}; "
            "leave them out, as the model already has an intercept"
        )


def require_independent(factors: Factors, names: Sequence[str]) -> None:
    """Refuse collinear columns, naming each set of them."""
    involved = np.flatnonzero(factors.aliased)
    if not len(involved):
        return
    from scipy.sparse.csgraph import connected_components

    V = factors.V[involved]
    count, labels = connected_components(np.abs(np.eye(len(V)) - V @ V.T) > 1e-7)
    sets = [listing(names[j] for j in involved[labels == label]) for label in range(count)]
    raise InputError(
        f"collinear columns: {'; also '.join(sets[:10])}. Their effects cannot be told apart; "
        f"leave out {len(names) - len(factors.d)} of them, at least one from each set"
    )


def require_distinct(Z: Floats, names: Sequence[str]) -> None:
    """Refuse columns that are copies up to sign, scale and shift, without comparing all pairs."""
    marks = np.abs(np.random.default_rng(0).standard_normal(len(Z)) @ Z)
    order = np.argsort(marks)
    close = np.flatnonzero(np.diff(marks[order]) < 1e-7 * np.sqrt(len(Z)))
    pairs = [sorted(order[i : i + 2]) for i in close]
    copies = [
        f"'{names[a]}' and '{names[b]}'"
        for a, b in sorted(pairs)
        if abs(Z[:, a] @ Z[:, b]) > len(Z) * (1 - 1e-12)
    ]
    if copies:
        raise InputError(
            f"duplicate columns, up to sign and scale: {'; '.join(copies[:10])}. "
            "Leave out one of each pair"
        )
