"""The result of every regression and selection method."""

import html
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.records import Evidence, Interval
from alphainvest.regression import corrections
from alphainvest.regression.encoding import Floats, Indices
from alphainvest.regression.inputs import Design
from alphainvest.regression.settings import require_share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Bounds = Callable[[float, Indices], tuple[Floats, Floats]]
"""Maps a level and some rows of the table to the two ends of their intervals."""

Scale = Literal["sd", "unit", "standardised", "percent"]
"""What the axis of a coefficient plot measures."""

INTERCEPT = -1
NULLS = {
    "full": "the coefficient is 0 in the model with every column",
    "selected": "the coefficient is 0 in the selected model",
    "sequential": "the term adds nothing to the model that it joined",
    "none": "none; the method gives intervals only",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """Estimates, intervals and p-values by term. Streams take it as one group.

    Attributes:
        method: The name of the method.
        design: The data.
        columns: Each row's position among the design's terms; -1 is the intercept.
        estimate: Each row's coefficient.
        std_error: Its standard error.
        p_value: Its two-sided p-value.
        bounds: Gives the intervals at any level.
        null: "full", "selected" or "sequential": the model in which a coefficient is tested.
        adjusted: Whether the p-values and intervals already allow for the number of terms.
        flaw: Why the method has no guarantee here, if it has none.
        settings: What the method used, given or worked out, such as the penalty and σ.
        extras: Further columns of the table.
        remarks: The method's own notes.
        pad: Whether the terms that are not in the table enter a stream too, with p = 1.
        smallest_p_value: The method cannot give a p-value below this.
        logistic: Whether the coefficients are changes in the log odds.
        uncorrected: The fit that this one corrects, if it came from `holm` or the like.

    >>> from alphainvest.regression import ols
    >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
    >>> fit.terms
    ['intercept', 'x1', 'x2']
    """

    method: str
    design: Design
    columns: Indices
    estimate: Floats
    std_error: Floats
    p_value: Floats
    bounds: Bounds
    null: Literal["full", "selected", "sequential", "none"]
    adjusted: bool = False
    flaw: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    pad: bool = False
    smallest_p_value: float = 0.0
    logistic: bool = False
    uncorrected: "Fit | None" = None

    @property
    def terms(self) -> list[str]:
        """The names of the table's rows."""
        names = self.design.terms
        intercept = "(intercept)" if "intercept" in names else "intercept"
        return [intercept if j == INTERCEPT else names[j] for j in self.columns.tolist()]

    @property
    def refused(self) -> str | None:
        """Why a stream will not take these p-values, if it will not."""
        if self.flaw or self.uncorrected is None:
            return self.flaw
        return (
            "these p-values are already corrected for the number of terms, and a stream would "
            "correct them again; send the fit as it was before the correction"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the table should know, such as rows left out."""
        empty = () if len(self.columns) else ("No term was selected, so nothing was tested.",)
        flaw = (f"Not valid for a stream: {self.flaw}.",) if self.flaw else ()
        return (*self.design.notes, *self.remarks, *empty, *flaw)

    @cached_property
    def table(self) -> pd.DataFrame:
        """By term: estimate, std_error, the 95% interval, p_value, null and adjusted."""
        return self.table_at(0.05)

    def table_at(self, level: float) -> pd.DataFrame:
        """The table with intervals of another coverage.

        Args:
            level: The intervals cover 1 − level.

        >>> from alphainvest.regression import ols
        >>> fit = ols([1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1], errors="classical")
        >>> fit.table_at(0.1).loc["x1", ["ci_low", "ci_high"]].astype(float).round(2).tolist()
        [1.85, 2.13]
        """
        require_share("level", level)
        low, high = self.bounds(level, np.arange(len(self.columns)))
        columns = {
            "estimate": self.estimate,
            "std_error": self.std_error,
            "ci_low": low,
            "ci_high": high,
            "p_value": self.p_value,
            **self.extras,
            "null": self.null,
            "adjusted": self.adjusted,
        }
        return pd.DataFrame(columns, index=pd.Index(self.terms, name="term", dtype=str))

    @property
    def evidence(self) -> list[Evidence]:
        """The tested terms in the order of the columns, without the intercept."""
        rows = {j: row for row, j in enumerate(self.columns.tolist()) if j != INTERCEPT}
        members = range(len(self.design.terms)) if self.pad else sorted(rows)
        return [self._evidence(self.design.terms[j], rows.get(j)) for j in members]

    def _evidence(self, name: str, row: int | None) -> Evidence:
        member = partial(
            Evidence,
            name=name,
            method=self.method,
            null=NULLS[self.null],
            context={"rows": len(self.design.y), "terms": len(self.design.terms)},
            higher_is_better=None,
            adjusted=self.adjusted,
            refused=self.refused,
            smallest_p_value=self.smallest_p_value,
        )
        if row is None or np.isnan(self.estimate[row] + self.p_value[row]):
            return member(1.0)
        return member(
            float(self.p_value[row]),
            effect=float(self.estimate[row]),
            std_error=float(self.std_error[row]),
            bounds=partial(self._interval, row),
        )

    def _interval(self, row: int, level: float) -> Interval:
        low, high = self.bounds(level, np.array([row]))
        return float(low[0]), float(high[0])

    def holm(self) -> "Fit":
        """The terms with Holm's p-values, which bound the chance of any false discovery.

        It holds for any dependence. The intervals are Bonferroni's. A method that is adjusted by
        its nature, such as `multi_split`, is returned as it is. Streams refuse a corrected fit.

        >>> from alphainvest.regression import ols
        >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
        >>> fit.holm().method
        'ols, Holm'
        """
        return self._corrected(corrections.holm)

    def benjamini_hochberg(self) -> "Fit":
        """The terms with p-values that control the false discovery rate within this fit.

        It is proved for independent or positively dependent p-values, as of uncorrelated columns.
        An interval excludes 0 just when its term is a discovery. Otherwise as `holm`.

        >>> from alphainvest.regression import ols
        >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
        >>> (fit.benjamini_hochberg().p_value <= 0.05).tolist()
        [True, False]
        """
        return self._corrected(corrections.benjamini_hochberg)

    def benjamini_yekutieli(self) -> "Fit":
        """As `benjamini_hochberg`, but stricter, and proved for any dependence.

        >>> from alphainvest.regression import ols
        >>> fit = ols([[1, 4], [2, 1], [3, 5], [4, 2], [5, 3]], [2.1, 3.9, 6.2, 7.8, 10.1])
        >>> fit.benjamini_yekutieli().adjusted
        True
        """
        return self._corrected(corrections.benjamini_yekutieli)

    def _corrected(self, correct: Callable[[Floats], corrections.Corrected]) -> "Fit":
        fit = self.uncorrected or self
        if fit.adjusted:
            return fit
        rows = np.flatnonzero(fit.columns != INTERCEPT)
        corrected = correct(fit.p_value[rows])
        method = f"{fit.method}, {corrected.name}"
        if method == self.method:
            return self
        return Fit(
            method=method,
            design=fit.design,
            columns=fit.columns[rows],
            estimate=fit.estimate[rows],
            std_error=fit.std_error[rows],
            p_value=corrected.p_value,
            bounds=lambda level, some: fit.bounds(corrected.own_level(level), rows[some]),
            null=fit.null,
            adjusted=True,
            flaw=fit.flaw,
            settings=fit.settings,
            remarks=fit.remarks,
            logistic=fit.logistic,
            uncorrected=fit,
        )

    def plot(self, level: float = 0.05, scale: Scale = "sd") -> "Figure":
        """Estimates with their intervals; for many terms, those with the least p-values.

        Args:
            level: The intervals cover 1 − level.
            scale: "sd" shows the effect of one standard deviation of each term, and "unit" that
                of one unit. "standardised" is "sd" in standard deviations of the response.
                "percent" is "sd" as a percent change, for log odds or a logged response.

        >>> from alphainvest.regression import ols
        >>> figure = ols([1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]).plot(scale="standardised")
        """
        from alphainvest.regression.plots import coefficients

        return coefficients({self.method: self}, level, scale)

    @property
    def heading(self) -> list[str]:
        """The lines above the table."""
        shape = f"{len(self.design.y):,} rows, {len(self.design.terms):,} terms"
        adjusted = "already adjusted" if self.adjusted else "not adjusted"
        lines = [
            f"{self.method} of {self.design.response}: {shape}",
            f"Null: {NULLS[self.null]} ({adjusted} for the number of terms)",
        ]
        return [*lines, describe(self.settings)] if self.settings else lines

    def __repr__(self) -> str:
        return as_text(self.heading, self.table.drop(columns=["null", "adjusted"]), self.notes)

    def _repr_html_(self) -> str:
        return as_html(self.heading, self.table.drop(columns=["null", "adjusted"]), self.notes)


def t_tests(estimate: Floats, std_error: Floats, df: Any, margin: Any = 0.0) -> dict[str, Any]:
    """The fields of a `Fit` for two-sided t tests. `margin` allows for bias, in standard errors."""
    df, margin = np.broadcast_to(df, estimate.shape), np.broadcast_to(margin, estimate.shape)

    def bounds(level: float, rows: Indices) -> tuple[Floats, Floats]:
        distinct, which = np.unique(df[rows], return_inverse=True)
        half = (margin[rows] - special.stdtrit(distinct, level / 2)[which]) * std_error[rows]
        return estimate[rows] - half, estimate[rows] + half

    p_value = np.minimum(2 * special.stdtr(df, margin - np.abs(estimate) / std_error), 1)
    return {"estimate": estimate, "std_error": std_error, "p_value": p_value, "bounds": bounds}


def describe(values: Mapping[str, Any]) -> str:
    """Named values on one line."""
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def as_text(heading: Sequence[str], table: pd.DataFrame, notes: Sequence[str]) -> str:
    """A result for a terminal."""
    body = table.to_string(float_format="{:.4g}".format, na_rep="", max_rows=100, index_names=False)
    wrapped = [textwrap.fill(note, 100) for note in notes]
    return "\n".join([*heading, *([body] if len(table) else []), *wrapped])


def as_html(heading: Sequence[str], table: pd.DataFrame, notes: Sequence[str]) -> str:
    """A result for a notebook."""
    body = table.to_html(float_format="{:.4g}".format, na_rep="", max_rows=100)
    above, below = ("<br>".join(map(html.escape, lines)) for lines in (heading, notes))
    return f"<div><p>{above}</p>{body}<p>{below}</p></div>"
