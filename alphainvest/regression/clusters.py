"""Errors for rows that are dependent within clusters, and independent between them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats, Indices, listing
from alphainvest.regression.inputs import Design, design
from alphainvest.tables.columns import find_column


class ClusterErrors:
    """The jackknife over clusters (CR3), which is HC3 when each row is its own cluster.

    Args:
        basis: Orthonormal columns that span the model, intercept included.
        loadings: Maps coordinates in that basis to the coefficients.
        residuals: One for each row.
        labels: Each row's cluster, numbered from 0.

    Attributes:
        untested: The terms that have no estimate once some cluster is left out.
        df: The effective number of clusters behind each term, less one.
    """

    def __init__(self, basis: Floats, loadings: Floats, residuals: Floats, labels: Indices) -> None:
        self.settings: dict[str, Any] = {"errors": "CR3", "clusters": int(labels.max()) + 1}
        lengths = np.linalg.norm(loadings, axis=1)
        units = loadings / lengths[:, None]
        scatter = np.zeros((len(units), len(units)))
        unseen = np.zeros(len(units))
        total = np.zeros(len(units))
        squares = np.zeros(len(units))
        for rows in _equally_large(labels):
            left, sizes, right = np.linalg.svd(basis[rows], full_matrices=False)
            directions = right @ units.T
            slack = 1 - sizes**2
            alone = slack < 1e-9
            unseen += (directions[alone] ** 2).sum(axis=0)
            pulls = np.einsum("gik,gi->gk", left, residuals[rows]) * sizes
            pulls /= np.where(alone, np.inf, slack)
            changes = np.einsum("gk,gkj->gj", pulls, directions)
            scatter += changes.T @ changes
            # Each cluster's part in a term's variance, if half the noise is shared within it.
            weights = basis[rows] @ units.T
            shares = (weights**2).sum(axis=1) + weights.sum(axis=1) ** 2
            total += shares.sum(axis=0)
            squares += (shares**2).sum(axis=0)
        self.covariance: Floats = scatter * np.outer(lengths, lengths)
        self.untested = unseen > 1e-9
        self.std_error = np.where(self.untested, np.nan, np.sqrt(np.diag(self.covariance)))
        self.df: Floats = np.maximum(total**2 / squares - 1, 1)

    def joint_p_value(self, estimate: Floats, rows: Indices) -> float:
        """Hotelling's test that these terms are all 0; Bonferroni's if the clusters are few."""
        count = len(rows)
        freedom = float(self.df[rows].min())
        df = freedom - count + 1
        if self.untested[rows].any() or df < count:
            t = np.nan_to_num(estimate[rows] / self.std_error[rows])
            return min(1.0, 2 * count * float(special.stdtr(self.df[rows], -np.abs(t)).min()))
        wald = wald_statistic(estimate[rows], self.covariance[np.ix_(rows, rows)])
        return float(special.fdtrc(count, df, wald * df / (freedom * count)))

    def pass_to(self, results: Any) -> None:
        """Make statsmodels' results use these errors."""
        results.cov_type = "cluster"
        results.cov_kwds = {"description": "Standard errors are from a jackknife over clusters"}
        results.cov_params_default = self.covariance
        results.df_resid_inference = self.settings["clusters"] - 1

    def remarks(self, model: Design) -> list[str]:
        """A note on the terms that have no test."""
        names = model.names(self.untested[1:])
        if not names:
            return []
        return [f"{listing(names)} cannot be tested: each rests on a single cluster."]


def wald_statistic(estimate: Floats, covariance: Floats) -> float:
    """estimate' · covariance⁻¹ · estimate, whatever the scales of the terms."""
    errors = np.sqrt(np.diag(covariance))
    z = estimate / errors
    correlation = covariance / np.outer(errors, errors)
    return float(z @ np.linalg.solve(correlation, z))


def clustered_design(X: Any, y: Any, data: Any, cluster: Any) -> tuple[Design, Indices | None]:
    """The design, and each of its rows' cluster if `cluster` names a column or holds labels."""
    if isinstance(cluster, str):
        frames = [each for each in (data, X, y) if isinstance(each, pd.DataFrame)]
        if not frames:
            raise InputError(f"cluster is '{cluster}', but there is no frame; pass its labels")
        name = find_column(frames[0], cluster)
        cluster = frames[0][name]
        if X is frames[0]:
            X = X.drop(columns=name)
    model = design(X, y, data=data)
    if cluster is None:
        return model, None
    given = len(model.y) if model.kept is None else len(model.kept)
    if np.shape(cluster) != (given,):
        raise InputError(f"there are {given:,} rows, but cluster has the shape {np.shape(cluster)}")
    values = pd.Series(cluster)
    labels, names = pd.factorize(values if model.kept is None else values[model.kept])
    if gaps := np.count_nonzero(labels < 0):
        raise InputError(f"the cluster is missing in {gaps:,} of the rows; give each row one")
    if len(names) < 2:
        raise InputError("all rows are in one cluster; it takes several to measure their spread")
    return model, labels


def _equally_large(labels: Indices) -> Iterator[Indices]:
    """For each size of cluster, a matrix with one cluster's positions in each row."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        yield order[starts[sizes == size, None] + np.arange(size)]
