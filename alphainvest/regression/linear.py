"""Ordinary least squares, with t and F tests."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.records import Evidence
from alphainvest.regression import diagnostics
from alphainvest.regression.clusters import ClusterErrors, clustered_design
from alphainvest.regression.encoding import Indices, listing
from alphainvest.regression.fit import Fit, describe, t_tests
from alphainvest.regression.inputs import Design
from alphainvest.regression.least_squares import ERRORS, Errors, LeastSquares
from alphainvest.regression.matrices import require_independent, require_varying
from alphainvest.regression.settings import require_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearFit(Fit):
    """The result of `ols`."""

    solution: LeastSquares
    clusters: ClusterErrors | None = None

    @cached_property
    def statsmodels(self) -> Any:
        """The same model as statsmodels' results, for predictions, influence and the like."""
        from statsmodels.regression import linear_model

        model = linear_model.OLS(self.design.y, with_intercept(self.design), hasconst=True)
        # statsmodels' own fit does not scale the columns, and so loses one such as a timestamp.
        weights = self.solution.weights
        model.pinv_wexog = weights
        model.normalized_cov_params = weights @ weights.T
        model.rank = len(weights)
        results = linear_model.OLSResults(
            model,
            self.estimate,
            model.normalized_cov_params,
            cov_type="nonrobust" if self.settings["errors"] == "classical" else "HC3",
            use_t=True,
        )
        if self.clusters:
            self.clusters.pass_to(results)
        return linear_model.RegressionResultsWrapper(results)

    @cached_property
    def statistics(self) -> dict[str, float]:
        """The fit as a whole. `f` is the classical statistic; `f_p_value` follows `errors`."""
        fit, terms = self.solution, len(self.design.terms)
        rss = np.nan if fit.exact else fit.rss
        deviance = fit.rows * float(np.log(2 * np.pi * rss / fit.rows) + 1)
        return {
            "r_squared": 1 - fit.rss / fit.tss,
            "adjusted_r_squared": 1 - fit.sigma**2 * (fit.rows - 1) / fit.tss,
            "sigma": fit.sigma,
            "f": (fit.tss - rss) / terms / (rss / fit.df),
            "f_p_value": self.f_test().p_value,
            "aic": deviance + 2 * (terms + 1),
            "bic": deviance + float(np.log(fit.rows)) * (terms + 1),
        }

    def f_test(self, terms: Any = None) -> Evidence:
        """Test that several terms are all 0.

        Args:
            terms: Their names, or a category's for all its levels. By default every term.

        >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
        >>> fit.f_test(["x1", "x2"]).p_value < 0.05
        True
        """
        rows, name = tested_rows(self.design, terms)
        return Evidence(
            1.0 if self.refused else self._joint_p_value(rows),
            name=name,
            method=f"F test ({self.settings['errors']})",
            null="all these coefficients are 0 in the model with every column",
            higher_is_better=None,
            refused=self.refused,
        )

    def _joint_p_value(self, rows: Indices) -> float:
        fit, count, errors = self.solution, len(rows), self.settings["errors"]
        bonferroni = float(np.fmin(1, count * self.p_value[rows].min()))
        if count == 1:
            return bonferroni
        if self.clusters:
            return self.clusters.joint_p_value(self.estimate, rows)
        # An orthonormal basis of the tested contrasts makes the statistic free of their scales.
        basis = fit.factors.U
        if count < basis.shape[1]:
            basis = np.linalg.qr((fit.weights[rows] / fit.unit_errors[rows, None]).T).Q
        effects = (self.design.y - self.design.y.mean()) @ basis
        if errors == "classical":
            return float(special.fdtrc(count, fit.df, effects @ effects / count / fit.sigma**2))
        covariance = (basis.T * fit.row_variances(2 if errors == "HC3" else 1)) @ basis
        wald = effects @ np.linalg.pinv(covariance, hermitian=True) @ effects
        if errors == "HC3":
            return float(special.fdtrc(count, fit.df, wald / count))
        # Hotelling's T², with degrees of freedom that match the covariance's own variance.
        shares = np.einsum("ik,ik->i", basis, basis)
        freedom = min(count * (count + 1) / 2 / (shares**2 @ fit.row_noise), fit.df + count - 1)
        if freedom < 2 * count:
            return bonferroni
        df = freedom - count + 1
        return float(special.fdtrc(count, df, wald * df / (freedom * count)))

    def diagnostics(self) -> diagnostics.Diagnostics:
        """Checks of the model's assumptions. They warn; they never choose the test.

        >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
        >>> fit.diagnostics().vif.round(2).tolist()
        [1.01, 1.01]
        """
        return diagnostics.linear(self.design, self.solution)

    def plot_residuals(self) -> "Figure":
        """Residuals against fitted values, normal quantiles and row order, and their histogram.

        >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
        >>> len(fit.plot_residuals().axes)
        4
        """
        from alphainvest.regression.plots import residuals

        errors = self.solution.residuals
        return residuals(self.design.y - errors, errors / (self.solution.sigma or 1))

    @property
    def heading(self) -> list[str]:
        return [*super().heading, describe(self.statistics)]


def ols(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    errors: Errors = "robust",
    cluster: Any = None,
) -> LinearFit:
    """Least squares with an intercept, for a model that was fixed beforehand.

    Args:
        X: The predictors or a formula, as in `design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        errors: "robust" allows unequal variances: HC3 errors, with Bell and McCaffrey's degrees
            of freedom. A term that rests on few rows, such as a rare category, gets their error
            too, or its classical one if larger. "HC3" is plain HC3, and "classical" assumes one
            variance.
        cluster: A column's name, or a label for each row, if rows with the same label may be
            dependent. Errors then come from leaving out each cluster in turn (CR3).

    >>> fit = ols([1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1], errors="classical")
    >>> fit.table.loc["x1", ["estimate", "std_error"]].astype(float).round(3).tolist()
    [1.99, 0.06]
    """
    require_choice("errors", errors, ERRORS)
    if cluster is not None and errors != "robust":
        raise InputError(f"errors is {errors!r}, but clusters have errors of their own; omit it")
    model, labels = clustered_design(X, y, data, cluster)
    fit = identified(model)
    clusters = None if labels is None else fit.cluster_errors(labels)
    std_error, df = (clusters.std_error, clusters.df) if clusters else fit.errors(errors)
    settings = clusters.settings if clusters else {"errors": errors}
    remarks = []
    flaw = None
    if fit.exact:
        std_error = np.full(len(df), np.nan)
        flaw = f"the columns give '{model.response}' exactly, so there is no noise to test"
    elif clusters:
        remarks = clusters.remarks(model)
    elif errors != "classical" and (alone := np.count_nonzero(fit.slack == 0)):
        remarks.append(
            f"{alone} of the rows have a term to themselves, such as a category that occurs once. "
            "They are taken to have the average variance."
        )
    return LinearFit(
        method="ols",
        design=model,
        columns=np.arange(-1, len(model.terms)),
        **t_tests(fit.estimate, std_error, df),
        null="full",
        flaw=flaw,
        settings=settings,
        extras={"df": df},
        remarks=remarks,
        solution=fit,
        clusters=clusters,
    )


def identified(model: Design) -> LeastSquares:
    """The least-squares fit, or an error if some term has no coefficient of its own."""
    rows, count = model.X.shape
    if rows < count + 2:
        problem = (
            f"{rows:,} rows are too few for {count:,} terms ({listing(model.terms, 4)}), which "
            f"need {count + 2:,}; use fewer terms, or a method such as the debiased lasso"
        )
        raise InputError(". ".join([problem, *model.notes]))
    fit = LeastSquares(model.X, model.y)
    require_varying(fit.columns, model.terms)
    require_independent(fit.factors, model.terms)
    return fit


def tested_rows(model: Design, terms: Any) -> tuple[Indices, str]:
    """The table's rows for a joint test of `terms`, and a name for that test."""
    if terms is None:
        return np.arange(len(model.terms)) + 1, "all terms"
    columns = model.positions(terms)
    if not len(columns):
        raise InputError("a joint test needs at least one term")
    return columns + 1, terms if isinstance(terms, str) else ", ".join(model.names(columns))


def with_intercept(model: Design) -> pd.DataFrame:
    """The design's matrix as statsmodels takes it."""
    matrix = np.column_stack([np.ones(len(model.y)), model.X])
    return pd.DataFrame(matrix, columns=["const", *model.terms], copy=False)
