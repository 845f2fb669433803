"""Logistic regression."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.records import Evidence
from alphainvest.regression import diagnostics
from alphainvest.regression.clusters import ClusterErrors, clustered_design, wald_statistic
from alphainvest.regression.encoding import Floats, listing
from alphainvest.regression.firth import information, row_variances
from alphainvest.regression.fit import Fit, describe, t_tests
from alphainvest.regression.inputs import Design, binary
from alphainvest.regression.linear import identified, tested_rows, with_intercept
from alphainvest.regression.matrices import standardise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_STEPS = 50


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogisticFit(Fit):
    """The result of `logistic`. Estimates are changes in the log odds."""

    covariance: Floats
    log_odds: Floats
    clusters: ClusterErrors | None = None

    @cached_property
    def statsmodels(self) -> Any:
        """The same model as statsmodels' results, for predictions, margins and the like."""
        from statsmodels.discrete.discrete_model import Logit

        model = Logit(self.design.y, with_intercept(self.design), check_rank=False)
        # Its own steps do not scale the columns, so it is asked to take none.
        results = model.fit(self.estimate, "bfgs", gtol=np.inf, disp=False, skip_hessian=True)
        results._results.normalized_cov_params = self.covariance
        if self.clusters:
            self.clusters.pass_to(results._results)
        return results

    @cached_property
    def statistics(self) -> dict[str, float]:
        """The fit as a whole. `lr_p_value` is the likelihood-ratio test, for unclustered rows."""
        y, terms = self.design.y, len(self.design.terms)
        deviance = 2 * float(diagnostics.log_loss(y, self.log_odds).sum())
        null = 2 * float(diagnostics.log_loss(y, special.logit(y.mean())).sum())
        whole = float(special.chdtrc(terms, max(null - deviance, 0)))
        return {
            "deviance": deviance,
            "null_deviance": null,
            "pseudo_r_squared": 1 - deviance / null,
            "lr_p_value": np.nan if self.clusters else whole,
            "aic": deviance + 2 * (terms + 1),
        }

    def wald_test(self, terms: Any = None) -> Evidence:
        """Test that several terms are all 0.

        Args:
            terms: Their names, or a category's for all its levels. By default every term.

        >>> fit = logistic([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 1, 0, 1, 0, 1, 1])
        >>> round(fit.wald_test("x1").p_value, 2)
        0.17
        """
        rows, name = tested_rows(self.design, terms)
        if self.clusters:
            p_value = self.clusters.joint_p_value(self.estimate, rows)
        else:
            wald = wald_statistic(self.estimate[rows], self.covariance[np.ix_(rows, rows)])
            p_value = float(special.chdtrc(len(rows), wald))
        return Evidence(
            p_value,
            name=name,
            method="Wald test",
            null="all these coefficients are 0 in the model with every column",
            higher_is_better=None,
        )

    def diagnostics(self) -> diagnostics.Diagnostics:
        """Checks of the model's assumptions. They warn; they never choose the test.

        >>> fit = logistic([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 1, 0, 1, 0, 1, 1])
        >>> float(fit.diagnostics().table.loc["events per term", "statistic"])
        4.0
        """
        return diagnostics.logistic(self.design, self.log_odds)

    def plot_residuals(self) -> "Figure":
        """Mean residuals in bins of the fitted probability.

        >>> fit = logistic([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 1, 0, 1, 0, 1, 1])
        >>> fit.plot_residuals().axes[0].get_xlabel()
        'Fitted probability'
        """
        from alphainvest.regression.plots import binned_residuals

        return binned_residuals(special.expit(self.log_odds), self.design.y)

    @property
    def heading(self) -> list[str]:
        return [*super().heading, describe(self.statistics)]


def logistic(
    X: Any, y: Any = None, *, data: pd.DataFrame | None = None, cluster: Any = None
) -> LogisticFit:
    """Logistic regression with an intercept and Wald tests, for a model fixed beforehand.

    Columns that separate the two outcomes have no finite estimate, and are an error.

    Args:
        X: The predictors or a formula, as in `design`.
        y: The response, or its name. The larger value, or the later in the alphabet, is the event.
        data: The frame that a formula refers to.
        cluster: A column's name, or a label for each row, as in `ols`.

    >>> fit = logistic([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 1, 0, 1, 0, 1, 1])
    >>> fit.estimate.round(2).tolist()
    [-2.67, 0.59]
    """
    model, labels = clustered_design(X, y, data, cluster)
    model = binary(model)
    linear = identified(model)
    # Newton's method runs on orthogonal columns, so that their scales cannot upset it.
    rows, U = len(model.y), linear.factors.U
    basis = np.ones((rows, 1 + U.shape[1]), order="F")
    np.multiply(U, np.sqrt(rows), out=basis[:, 1:])
    back = linear.columns.loadings(linear.factors, np.sqrt(rows))
    with np.errstate(all="ignore"):
        found = _maximise(basis, model.y)
    if found is None:
        raise _separation(model)
    estimate = back @ found.coordinates
    covariance = back @ found.covariance @ back.T
    log_odds = found.log_odds
    clusters = None
    tests = t_tests(estimate, np.sqrt(np.diag(covariance)), np.inf)
    if labels is not None:
        # Near its maximum the fit is least squares, on rows weighted by their outcome's spread.
        spread = np.sqrt(row_variances(log_odds))
        weighted, triangle = np.linalg.qr(basis * spread[:, None])
        residuals = (model.y - special.expit(log_odds)) / spread
        clusters = ClusterErrors(weighted, back @ np.linalg.inv(triangle), residuals, labels)
        tests = t_tests(estimate, clusters.std_error, clusters.df)
    return LogisticFit(
        method="logistic",
        design=model,
        columns=np.arange(-1, len(model.terms)),
        **tests,
        null="full",
        logistic=True,
        settings=clusters.settings if clusters else {},
        extras={"df": clusters.df} if clusters else {},
        remarks=clusters.remarks(model) if clusters else [],
        covariance=covariance,
        log_odds=log_odds,
        clusters=clusters,
    )


class _Maximum(NamedTuple):
    coordinates: Floats
    covariance: Floats
    log_odds: Floats


def _maximise(basis: Floats, y: Floats) -> _Maximum | None:
    """The likelihood's maximum, or None if it has none."""
    # A fit to some of the rows saves most of the steps on all of them.
    if len(y) > 800 * basis.shape[1]:
        pilot = _maximise(np.asfortranarray(basis[::16]), y[::16])
        if pilot and (found := _newton(basis, y, pilot.coordinates)):
            return found
    return _newton(basis, y, np.zeros(basis.shape[1]))


def _newton(basis: Floats, y: Floats, coordinates: Floats) -> _Maximum | None:
    """Newton's method from `coordinates`; None if it does not settle."""
    has_settled = False
    for _ in range(_MOST_STEPS):
        log_odds = basis @ coordinates
        chance = special.expit(log_odds)
        try:
            covariance: Any = np.linalg.inv(information(basis, chance * (1 - chance)))
        except np.linalg.LinAlgError:
            return None
        if has_settled:
            # Along a separating direction the steps also stop, once the weights round to 0.
            is_finite = np.sqrt(np.diag(covariance)).max() < 1e3
            return _Maximum(coordinates, covariance, log_odds) if is_finite else None
        step = covariance @ ((y - chance) @ basis)
        coordinates = coordinates + step
        has_settled = np.abs(step).max() <= 1e-5
    return None


def _separation(model: Design) -> InputError:
    """Name the columns: those that separate alone, or else a sparse combination that does."""
    from scipy.optimize import linprog

    events, others = model.X[model.y == 1], model.X[model.y == 0]
    guilty = (events.min(0) >= others.max(0)) | (events.max(0) <= others.min(0))
    if not guilty.any():
        # The least Σ|b| with no row on the wrong side, and the mean row on the right side.
        Z = standardise(model.X).Z
        margins = np.column_stack([Z, -Z, np.ones(len(Z))]) * (2 * model.y - 1)[:, None]
        margins = np.unique(margins, axis=0)
        count = 2 * Z.shape[1]
        found = linprog(
            np.append(np.ones(count), 0),
            A_ub=-np.vstack([margins, margins.mean(axis=0)]),
            b_ub=np.append(np.zeros(len(margins)), -1),
            bounds=[(0, None)] * count + [(None, None)],
        )
        if not found.success:
            return InputError(
                f"the logistic fit on {listing(model.terms)} does not converge: "
                "they nearly separate the outcomes. Use fewer terms"
            )
        sizes = found.x[:count].reshape(2, -1).sum(axis=0)
        guilty = sizes > 1e-7 * sizes.max()
    return InputError(
        f"separation: {listing(model.names(guilty))} can predict '{model.response}' without error "
        "in some or all rows, so there is no finite estimate or p-value. "
        "Leave them out, or merge rare categories"
    )
