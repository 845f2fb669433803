"""Every method that applies to a data set, side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.records import Progress
from alphainvest.regression.fit import Fit, Scale, as_html, as_text
from alphainvest.regression.inputs import Design
from alphainvest.regression.settings import call_with, require_choice, require_positive, settings_of
from alphainvest.selection.aic import aic_bootstrap
from alphainvest.selection.conditional import polyhedral, stepwise
from alphainvest.selection.multisplit import multi_split
from alphainvest.selection.problem import Family, Problem, family_design, generator
from alphainvest.selection.projection import debiased_lasso, ridge_projection
from alphainvest.selection.resampling import residual_bootstrap
from alphainvest.selection.simultaneous import posi, scheffe
from alphainvest.selection.splitting import naive, split
from alphainvest.tables.columns import names_in
from alphainvest.wording import argument

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ALL: tuple[Callable[..., Fit], ...] = (
    naive,
    split,
    multi_split,
    debiased_lasso,
    ridge_projection,
    residual_bootstrap,
    posi,
    scheffe,
    polyhedral,
    stepwise,
    aic_bootstrap,
)
METHODS: Mapping[str, Callable[..., Fit]] = {method.__name__: method for method in _ALL}
_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several methods' results. Streams do not take it: choosing among them is selection again.

    Attributes:
        fits: Each method's result.
        skipped: Why each other method does not apply.
    """

    fits: Mapping[str, Fit]
    skipped: Mapping[str, str]

    @property
    def table(self) -> pd.DataFrame:
        """By method and term: the columns that all results share, and whether each is valid."""
        return self.table_at(0.05)

    def table_at(self, level: float) -> pd.DataFrame:
        """The table with intervals of another coverage.

        Args:
            level: The intervals cover 1 − level.

        >>> X = np.random.default_rng(0).normal(size=(100, 3))  # simulated
        >>> result = compare(X[:, :2], X[:, 0] + X[:, 2], methods=["split", "polyhedral"])
        >>> bool(result.table_at(0.1).loc[("split", "x1"), "ci_low"] > 0)
        True
        """
        tables = {
            name: fit.table_at(level).drop(columns=list(fit.extras)).assign(valid=not fit.flaw)
            for name, fit in self.fits.items()
        }
        return pd.concat(tables, names=["method"])

    @property
    def p_values(self) -> pd.DataFrame:
        """Terms by methods; missing where a method did not test a term."""
        tested = {name: fit for name, fit in self.fits.items() if fit.null != "none"}
        columns = {name: pd.Series(fit.p_value, fit.terms) for name, fit in tested.items()}
        terms = next(iter(self.fits.values())).design.terms
        return pd.DataFrame(columns, index=pd.Index(terms, name="term"))

    def summary(self, level: float = 0.05) -> pd.DataFrame:
        """By method: its null, whether it is adjusted and valid, and how many terms it finds.

        Args:
            level: A term counts as found if its p-value is at most this.

        >>> X = np.random.default_rng(0).normal(size=(100, 3))  # simulated
        >>> result = compare(X[:, :2], X[:, 0] + X[:, 2], methods=["split", "polyhedral"])
        >>> result.summary(0.01)["significant"].tolist()
        [1, 1]
        """
        rows = {
            name: (fit.null, fit.adjusted, not fit.flaw, int(np.sum(fit.p_value <= level)))
            for name, fit in self.fits.items()
            if fit.null != "none"
        }
        columns = ["null", "adjusted", "valid", "significant"]
        return pd.DataFrame(list(rows.values()), pd.Index(rows, name="method"), columns)

    def leading(self) -> pd.DataFrame:
        """The p-values of the 30 terms that come nearest to significance, in column order.

        >>> X = np.random.default_rng(0).normal(size=(100, 3))  # simulated
        >>> result = compare(X[:, :2], X[:, 0] + X[:, 2], methods=["split", "polyhedral"])
        >>> result.leading().columns.tolist()
        ['split', 'polyhedral']
        """
        p_values = self.p_values
        least = p_values.min(axis=1).sort_values(kind="stable").index[:_SHOWN]
        return p_values[p_values.index.isin(least)]

    @property
    def notes(self) -> tuple[str, ...]:
        """Rows left out, each method's remarks, and why the others were skipped."""
        model = next(iter(self.fits.values())).design
        own = [
            f"{name}: {note}"
            for name, fit in self.fits.items()
            for note in fit.notes
            if note not in model.notes
        ]
        skipped = [f"{name} does not apply: {why}." for name, why in self.skipped.items()]
        cut = [f"Showing {_SHOWN} of {len(model.terms):,} terms."] * (len(model.terms) > _SHOWN)
        return (*cut, *model.notes, *own, *skipped)

    def plot(self, level: float = 0.05, scale: Scale = "sd") -> "Figure":
        """Each method's estimates and intervals, in panels on one scale.

        Args:
            level: The intervals cover 1 − level.
            scale: As in `Fit.plot`.

        >>> X = np.random.default_rng(0).normal(size=(100, 3))  # simulated
        >>> result = compare(X[:, :2], X[:, 0] + X[:, 2], methods=["split", "polyhedral"])
        >>> len(result.plot().axes)
        2
        """
        from alphainvest.regression.plots import coefficients

        return coefficients(self.fits, level, scale)

    def __repr__(self) -> str:
        p_values = as_text(["P-values"], self.leading(), [])
        return f"{p_values}\n\n{as_text(['Methods, at 5%'], self.summary(), self.notes)}"

    def _repr_html_(self) -> str:
        p_values = as_html(["P-values"], self.leading(), [])
        return p_values + as_html(["Methods, at 5%"], self.summary(), self.notes)


def compare(
    X: Any,
    y: Any = None,
    *,
    data: pd.DataFrame | None = None,
    methods: Sequence[str] | None = None,
    family: Family = "gaussian",
    sigma: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Run every method that applies, or those named, at their defaults.

    Args:
        X: The predictors or a formula, as in `ai.regression.design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        methods: Their names, from `METHODS`; by default all.
        family: "binomial" for a yes or no, with effects on the log odds.
        sigma: The noise's standard deviation; estimated if not given.
        seed: For the methods that are random.
        progress: Called with the work done and the work in all.

    >>> X = np.random.default_rng(0).normal(size=(100, 5))  # simulated: x5 is the noise
    >>> X, y = X[:, :4], 2 * X[:, 0] + X[:, 4]
    >>> result = compare(X, y, methods=["split", "polyhedral"])
    >>> list(result.fits)
    ['split', 'polyhedral']
    """
    model = family_design(X, y, data, family)
    names = list(METHODS) if methods is None else names_in(methods)
    for name in names or [""]:
        require_choice("method", name, list(METHODS))
    # A fault in the data or settings is an error, not a reason to skip each method in turn.
    Problem(model)
    generator(seed)
    if sigma is not None:
        require_positive("sigma", sigma)
    shared = {"sigma": sigma, "seed": seed}
    fits, skipped = {}, {}
    for index, name in enumerate(names):

        def advance(done: int, total: int, before: int = index) -> None:
            if progress:
                progress(100 * before + 100 * done // total, 100 * len(names))

        try:
            fit = _run(name, model, {}, {**shared, "progress": advance}, family)
        except InputError as error:
            skipped[name] = str(error)
        else:
            if not fit.flaw or name in ("naive", "aic_bootstrap") or methods is not None:
                fits[name] = fit
            else:
                skipped[name] = str(fit.flaw)
        advance(1, 1)
    if not fits:
        raise InputError("; ".join(f"{name}: {why}" for name, why in skipped.items()))
    return Comparison(fits, skipped)


def run_methods(
    names: Sequence[str], model: Design, settings: Mapping[str, Any], progress: Progress | None
) -> Fit | Comparison:
    """One method's fit, or the comparison of several or of all, by names that a user typed."""
    if len(names) != 1:
        arguments = {**settings, "methods": names or None, "progress": progress}
        return call_with(compare, model, arguments)
    require_choice(argument("method").rstrip("="), names[0], list(METHODS))
    own = dict(settings)
    family = own.pop("family", "gaussian")
    optional = {"seed": own.pop("seed", 0), "progress": progress}
    return _run(names[0], model, own, optional, family)


def _run(
    name: str, model: Design, settings: Mapping[str, Any], optional: Mapping[str, Any], family: str
) -> Fit:
    """A method's fit. It gets those of the `optional` settings that it has a use for."""
    takes = settings_of(METHODS[name])
    if family != "gaussian" and "family" not in takes:
        others = ", ".join(name for name in METHODS if "family" in settings_of(METHODS[name]))
        raise InputError(f"{name} has no logistic form; these do: {others}")
    usable = {key: value for key, value in {**optional, "family": family}.items() if key in takes}
    return call_with(METHODS[name], model, {**settings, **usable})
