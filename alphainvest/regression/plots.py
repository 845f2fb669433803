"""Coefficient and residual plots, as figures that share no state with pyplot."""

import math
import re
from collections.abc import Mapping
from typing import get_args

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from alphainvest.errors import InputError
from alphainvest.regression.encoding import Floats
from alphainvest.regression.fit import INTERCEPT, Fit, Scale
from alphainvest.regression.settings import require_choice

_MOST_TERMS = 25
_MOST_POINTS = 5000
_BLUE, _GREY, _RED = "#1f6fb2", "#8a8f98", "#c8442f"


def coefficients(fits: Mapping[str, Fit], level: float, scale: Scale) -> Figure:
    """A panel for each fit, all on one scale."""
    require_choice("scale", scale, get_args(Scale))
    tables = {name: fit.table_at(level)[fit.columns != INTERCEPT] for name, fit in fits.items()}
    first = next(iter(fits.values()))
    model = first.design
    least = pd.concat(tables.values()).groupby("term")["p_value"].min()
    shown = set(least.sort_values(kind="stable").index[:_MOST_TERMS])
    columns = [j for j, term in enumerate(model.terms) if term in shown]
    terms = model.names(columns)
    steps = 1.0 if scale == "unit" else model.X[:, columns].std(axis=0)
    values = {}
    for name, table in tables.items():
        effects = table.reindex(terms)[["estimate", "ci_low", "ci_high"]].T.to_numpy() * steps
        values[name], label = _on_scale(effects, first, scale)
    reach = _reach(np.concatenate(list(values.values()), axis=1))

    across = min(len(fits), 4)
    down = -(-len(fits) // across)
    size = (max(7, 1.5 + 2.8 * across), 0.7 + down * (0.8 + 0.24 * max(len(terms), 3)))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for panel, (name, fit) in zip(panels, fits.items(), strict=False):
        _intervals(panel, values[name], reach, _RED if fit.flaw else _BLUE)
        panel.set_title(f"{name} (adjusted)" if fit.adjusted else name, fontsize=10)
        # A dollar sign in a column's name must not start mathematical text.
        panel.set_yticks(range(len(terms)), terms, parse_math=False)
    for panel in panels[len(fits) :]:
        panel.set_visible(False)
    panels[0].set_ylim(max(len(terms), 1) - 0.5, -0.5)
    figure.supxlabel(
        f"{label}, with {100 - 100 * level:g}% intervals\n"
        "(coloured if they exclude 0; red if the method has no guarantee)",
        fontsize=9,
        parse_math=False,
    )
    return figure


def _on_scale(effects: Floats, fit: Fit, scale: Scale) -> tuple[Floats, str]:
    """Effects as the axis shows them, and its label."""
    response = fit.design.response
    if scale == "standardised":
        if fit.logistic:
            raise InputError("log odds have no standard deviation; use the scale 'sd' or 'percent'")
        return effects / fit.design.y.std(), f"Standardised coefficient for {response}"
    if scale == "percent":
        logged = re.fullmatch(r"log(2|10)?\((.*)\)", response)
        base = float(logged[1]) if logged and logged[1] else math.e
        subject = logged[2] if logged else f"exp({response})"
        if fit.logistic:
            subject = f"the odds of {response}"
        with np.errstate(over="ignore"):
            change = 100 * np.expm1(effects * np.log(base))
        return change, f"Percent change in {subject}, for one standard deviation"
    step = "one unit" if scale == "unit" else "one standard deviation"
    subject = f"the log odds of {response}" if fit.logistic else response
    return effects, f"Effect on {subject} of {step}"


def _reach(values: Floats) -> float:
    """An axis limit that shows every estimate, and is not stretched by a few huge intervals."""
    estimates, ends = (np.abs(part[np.isfinite(part)]) for part in (values[0], values[1:]))
    largest = estimates.max(initial=0) or 1.0
    return 1.08 * float(max(largest, ends[ends < 3 * largest].max(initial=0)))


def _intervals(panel: Axes, values: Floats, reach: float, colour: str) -> None:
    estimate, low, high = values
    colours = np.where((low > 0) | (high < 0), colour, _GREY).tolist()
    rows = np.arange(len(estimate))
    panel.axvline(0, color="black", linewidth=0.7)
    panel.hlines(rows, np.maximum(low, -reach), np.minimum(high, reach), colors=colours)
    panel.scatter(estimate, rows, c=colours, s=18, zorder=3)
    panel.set_xlim(-reach, reach)
    panel.grid(axis="y", alpha=0.2)
    panel.spines[["top", "right"]].set_visible(False)


def residuals(fitted: Floats, scaled: Floats) -> Figure:
    """Four views of residuals in units of σ. Of many rows, a sample and the extremes are drawn."""
    count = len(scaled)
    ranked = np.argsort(scaled)
    ranks = np.arange(count)
    ranks = ranks[(ranks % -(-count // _MOST_POINTS) == 0) | (ranks < 50) | (ranks >= count - 50)]
    rows = ranked[ranks]
    quantiles = special.ndtri((ranks + 0.5) / count)
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    spread, normal, order, histogram = figure.subplots(2, 2).ravel()
    for panel, x, label in (
        (spread, fitted[rows], "Fitted value"),
        (normal, quantiles, "Normal quantile"),
        (order, rows + 1, "Row"),
    ):
        panel.scatter(x, scaled[rows], s=8, alpha=0.5, color=_BLUE, linewidths=0)
        panel.axline((x.mean(), 0), slope=float(panel is normal), color="black", linewidth=0.7)
        panel.set(xlabel=label, ylabel="Residual / σ")
    bins = np.array_split(np.argsort(fitted), max(min(count // 20, 20), 1))
    spread.plot([fitted[b].mean() for b in bins], [scaled[b].mean() for b in bins], color=_RED)
    histogram.hist(scaled, bins=min(60, int(np.sqrt(count)) + 1), density=True, color=_BLUE)
    grid = np.linspace(-4, 4, 200)
    histogram.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="black", linewidth=0.7)
    histogram.set(xlabel="Residual / σ", ylabel="Density")
    return figure


def binned_residuals(chance: Floats, y: Floats) -> Figure:
    """If a logistic model is right, about 95% of the bins fall inside the band."""
    bins = np.array_split(np.argsort(chance), min(int(np.sqrt(len(y))), 50))
    centres = [chance[b].mean() for b in bins]
    band = np.array([2 * np.sqrt(chance[b] @ (1 - chance[b])) / len(b) for b in bins])
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    panel = figure.subplots()
    panel.fill_between(centres, -band, band, color=_GREY, alpha=0.25, label="±2 standard errors")
    panel.scatter(centres, [(y[b] - chance[b]).mean() for b in bins], s=18, color=_BLUE)
    panel.axhline(0, color="black", linewidth=0.7)
    panel.set(xlabel="Fitted probability", ylabel="Mean residual")
    panel.legend(frameon=False)
    return figure
