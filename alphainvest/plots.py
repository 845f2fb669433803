"""Charts of decided tests: the result of `replay`, or a stream's `history()`.

Each function returns a matplotlib figure, or draws on `ax` and returns its figure. None touches
pyplot or matplotlib's settings, so they are safe in a server.
"""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.legend import Legend

from alphainvest.errors import InputError
from alphainvest.offline.timeline import Timeline, distinct_dots, numbers_of, outline, timeline
from alphainvest.rules.events import Bools, Floats, Ints

__all__ = ["discoveries", "features", "histogram", "levels", "narrowed", "power", "wealth"]

BLUE, ORANGE, GREY, INK = "#1668b3", "#d9730d", "#b4bbc4", "#1f2933"
RED = "#b42318"
_OTHERS = ("#2a9d74", "#8e5bb5", "#56b4e9", "#a6761d", "#cc6699", "#6b7a8c", "#9aa31c")
_WIDE, _NARROW = 8.4, 3.9  # in inches
_PADS: dict[str, Any] = {"pad": 0.4, "h_pad": 1.0}  # in heights of the font
_LEGEND: dict[str, Any] = {
    "frameon": False,
    "fontsize": 9,
    "handletextpad": 0.5,
    "columnspacing": 1.2,
}
_MOST_BARS = 15


class Chart(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def levels(
    tests: pd.DataFrame, usual: float = 0.05, ax: Axes | None = None, harmful: Bools | None = None
) -> Figure:
    """Each p-value against its level. Orange tests have p ≤ `usual` but are no discovery.

    `harmful` marks the tests whose effects go the wrong way, which never look like wins.
    """
    p, level, rejected = (numbers_of(tests, name) for name in ("p_value", "level", "rejected"))
    line = timeline(tests)
    p, level, found = p[line.rows], level[line.rows], rejected[line.rows] == 1
    harm = np.zeros(len(p), bool) if harmful is None else harmful[line.rows]
    positive = level[level > 0]
    strictest = np.quantile(positive, 0.05) if len(positive) else usual
    floor = 10 ** max(np.floor(np.log10(min(strictest, usual))) - 1, -12)
    ax = _axes(ax, "p-value", line)
    size = float(np.clip(600 / np.sqrt(len(p) + 1), 2.5, 26))
    kinds = [
        (~found & ((p > usual) | harm), GREY, "No win"),
        (~found & (p <= usual) & ~harm, ORANGE, f"p ≤ {usual:g}, does not hold up"),
    ]
    if (found & harm).any():
        kinds.append((found & harm, RED, "Harm"))
    kinds.append((found & ~harm, BLUE, "Win" if harm.any() else "Discovery"))
    for chosen, colour, label in kinds:
        x, y = line.x[chosen], np.maximum(p[chosen], floor)
        dots = distinct_dots(x, np.log(y))
        many = len(p) > 500
        ax.scatter(x[dots], y[dots], size, colour, linewidths=0, label=label, rasterized=many)
    _draw_level(ax, line.x[level > 0], np.maximum(positive, floor))
    ax.axhline(usual, color=ORANGE, linewidth=0.8, linestyle="--")
    ax.set(yscale="log", ylim=(1.3, floor / 1.5))
    powers = np.arange(round(np.log10(floor)), 1)
    powers = powers[:: 1 + len(powers) // 9]
    names = [f"{10.0**power:.{-power}f}" if power > -7 else f"1e{power}" for power in powers]
    ax.set_yticks(10.0**powers, [f"≤ {names[0]}", *names[1:]])
    ax.yaxis.set_minor_locator(ticker.NullLocator())
    _legend(ax, markerscale=np.sqrt(36 / size), reverse=True)
    return _figure(ax)


def _draw_level(ax: Axes, x: Floats, level: Floats) -> None:
    if len(x) <= 200:
        marker = "_" if len(x) < 20 else ""
        ax.plot(
            x, level, color=INK, linewidth=1.1, drawstyle="steps-mid", marker=marker, label="Level"
        )
        return
    stretches = min(len(x) // 5, 120)
    middles = [part.mean() for part in np.array_split(x, stretches)]
    parts = np.array_split(level, stretches)
    low, middle, high = np.array([np.quantile(part, [0.1, 0.5, 0.9]) for part in parts]).T
    ax.plot(middles, middle, color=INK, linewidth=1.4, label="Typical level")
    ax.fill_between(middles, low, high, color=INK, alpha=0.16, linewidth=0, label="80% of levels")


def wealth(tests: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """The free wealth after each test."""
    values = numbers_of(tests, "wealth")
    line = timeline(tests, finishes=True)
    known = np.isfinite(values := values[line.rows])
    x, y = line.x[known], values[known]
    kept = outline(y)
    ax = _axes(ax, "Wealth", line)
    marker = "." if len(y) < 20 else ""
    ax.plot(x[kept], y[kept], color=BLUE, linewidth=1.4, drawstyle="steps-post", marker=marker)
    ax.fill_between(x[kept], y[kept], color=BLUE, alpha=0.1, linewidth=0, step="post")
    ax.set_ylim(bottom=0)
    return _figure(ax)


def discoveries(
    tests: pd.DataFrame, rules: Mapping[str, Any] | None = None, ax: Axes | None = None
) -> Figure:
    """Discoveries so far.

    Args:
        rules: For each label, a replay of the same tests or its `rejected`. The first stands out.
            By default, the decisions in `tests`.
    """
    if rules is None:
        rules = {getattr(tests, "attrs", {}).get("rule", "Discoveries"): tests}
    line = timeline(tests)
    ax = _axes(ax, "Discoveries so far", line)
    kept = np.unique(np.linspace(0, len(tests) - 1, min(len(tests), 300)).astype(int))
    for n, (label, decided) in enumerate(rules.items()):
        total = np.cumsum(_rejected(decided, len(tests), label)[line.rows])[kept]
        style: dict[str, Any] = {"color": _OTHERS[(n - 1) % len(_OTHERS)], "linewidth": 1.2}
        if n == 0:
            style = {"color": BLUE, "linewidth": 2.6, "zorder": 3}
        elif label.startswith(("no correction", "offline")):
            style |= {"color": ORANGE if label.startswith("no") else INK, "linestyle": "--"}
        name = f"{_label(label)}: {total.max(initial=0):,}"
        ax.plot(line.x[kept], total, label=name, drawstyle="steps-post", **style)
    ax.set_ylim(0, max(1, ax.get_ylim()[1]))
    _whole_numbers(ax.yaxis)
    ranked = sorted(ax.lines, key=lambda drawn: -np.max(drawn.get_ydata(), initial=0))
    _legend(
        ax, handles=ranked, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(ranked) // 17
    )
    return _figure(ax)


def _rejected(decided: Any, count: int, label: str) -> Bools:
    values = numbers_of(decided, "rejected") if isinstance(decided, pd.DataFrame) else decided
    if np.shape(values) != (count,):
        raise InputError(f"'{label}' must have one decision for each of the {count:,} tests")
    rejected: Bools = np.asarray(values) == 1
    return rejected


def histogram(tests: pd.DataFrame, ax: Axes | None = None, usual: float = 0.05) -> Figure:
    """How the p-values spread, and how they would if no test had an effect.

    A second chart looks closely on either side of `usual`, where bunching would show. With `ax`,
    only the first is drawn.
    """
    p = numbers_of(tests, "p_value")
    p = p[~np.isnan(p)]
    close = None
    if ax is None:
        ax, close = _chart(height=4.8).subplots(2)
    counts = _draw_bars(_axes(ax, "Tests"), p, 0.05, 20)
    ax.set_ylim(0, max(counts.max() * 1.05, 1))
    _legend(ax)
    if close is not None:
        _draw_close_view(_axes(close, "Tests"), p, usual)
    return _figure(ax)


def _draw_close_view(ax: Axes, p: Floats, usual: float) -> None:
    counts = _draw_bars(ax, p, usual / 5, min(15, int(5 / usual)))
    for bar in ax.patches[:5]:
        bar.set_facecolor(ORANGE)
    ax.axvline(usual, color=ORANGE, linewidth=0.8, linestyle="--")
    ax.set_xlabel(f"p-value, close to {usual:g}")
    # Real effects can make the first bar so tall that it would flatten the rest.
    others = counts[1:].max()
    top = max(others * 1.25, min(counts[0] * 1.05, others * 2), 1)
    ax.set_ylim(0, top)
    if counts[0] > top:
        ax.text(usual / 5, top, f" ← {counts[0]:,}", fontsize=9, color=INK, va="top")


def _draw_bars(ax: Axes, p: Floats, width: float, count: int) -> Ints:
    # Bars hold their right edge, so that rounded p-values spread evenly.
    bars = np.clip(np.ceil((p / width).round(9)) - 1, 0, count).astype(int)
    counts = np.bincount(bars, minlength=count)[:count]
    ax.bar((np.arange(count) + 0.5) * width, counts, 0.92 * width, color="#8fa3b8")
    even = len(p) * width
    ax.axhline(even, color=INK, linestyle="--", linewidth=1, label="If no test had an effect")
    ax.set(xlim=(0, count * width), xlabel="p-value")
    _whole_numbers(ax.yaxis)
    return counts


def features(source: Any, ax: Axes | None = None) -> Figure:
    """How useful the learner found each context column: of a replay, a stream or a mapping."""
    if isinstance(source, pd.DataFrame):
        source = source.attrs.get("features", {})
    usefulness = source if isinstance(source, Mapping) else source.features()
    names = sorted(usefulness, key=lambda name: -usefulness[name])[:_MOST_BARS]
    ax = _axes(ax, "", height=0.9 + 0.32 * max(len(names), 1))
    bars = ax.barh(range(len(names)), [usefulness[name] for name in names], 0.6, color=BLUE)
    ax.bar_label(bars, fmt="%.2f", padding=4, color=INK)
    ax.set_yticks(range(len(names)), map(_label, names), parse_math=False)
    ax.set(xlabel="Usefulness (0 is none)", xlim=(0, max([0.5, *usefulness.values()]) * 1.15))
    ax.invert_yaxis()
    ax.grid(False)
    return _figure(ax)


def power(simulated: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Each rule's power and FDR from `simulate`, with two standard errors either way."""
    if not {"power_se", "fdr_se"} <= set(getattr(simulated, "columns", ())):
        raise InputError("give the result of simulate")
    ax = _axes(ax, "", height=1.2 + 0.4 * len(simulated))
    rows = np.arange(len(simulated))
    for name, label, shift, colour in (("power", "Power", -0.2, BLUE), ("fdr", "FDR", 0.2, ORANGE)):
        rate, error = numbers_of(simulated, name), 2 * numbers_of(simulated, f"{name}_se")
        ax.barh(rows + shift, rate, 0.38, xerr=error, color=colour, ecolor=INK, label=label)
    if alpha := simulated.attrs.get("alpha"):
        ax.axvline(alpha, color=INK, linestyle="--", linewidth=0.8, label="Error target")
    ax.set_yticks(rows, map(_label, simulated["rule"]), parse_math=False)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.invert_yaxis()
    ax.grid(False)
    _legend(ax)
    return _figure(ax)


def narrowed(figure: Figure) -> Figure:
    """Lay one of these charts out again, in place, so that it can be read on a phone."""
    height = figure.get_figheight() * 0.85
    legend_height = 0.0
    for ax in figure.axes:
        if (legend := ax.get_legend()) is not None:
            legend_height = _move_to_top(legend, figure)
        if isinstance(ax.xaxis.get_major_locator(), dates.AutoDateLocator):
            _dates(ax, 6)
        elif isinstance(ax.xaxis.get_major_locator(), ticker.MaxNLocator):
            ax.locator_params(axis="x", nbins=4)
        if ax.yaxis_inverted() and ax.get_yscale() == "linear":
            wrapped = [textwrap.fill(label.get_text(), 18) for label in ax.get_yticklabels()]
            ax.set_yticks(ax.get_yticks(), wrapped, parse_math=False)
            height *= 1.3
    figure.set_size_inches(_NARROW, height + legend_height)
    under_legend = (0, 0, 1, height / figure.get_figheight())
    figure.set_layout_engine(TightLayoutEngine(rect=under_legend, **_PADS))
    return figure


def _move_to_top(legend: Legend, figure: Figure) -> float:
    """Put a legend above the whole figure, where it has more width. Returns its height."""
    labels = [text.get_text() for text in legend.get_texts()]
    handles = [handle for handle in legend.legend_handles if handle is not None]
    columns = 2 if max(map(len, labels), default=0) <= 28 else 1
    legend.remove()
    place: Any = {"loc": "upper left", "ncols": columns, "handlelength": 1.4, "borderaxespad": 0}
    _plain(figure.legend(handles, labels, **_LEGEND | place))
    return 0.05 + 0.19 * math.ceil(len(labels) / columns)


def _dates(ax: Axes, most: int) -> None:
    locator = dates.AutoDateLocator(minticks=most // 3, maxticks=most)  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _chart(height: float) -> Chart:
    # A constrained layout would measure every label twice.
    return Chart(figsize=(_WIDE, height), layout=TightLayoutEngine(**_PADS))


def _axes(ax: Axes | None, measure: str, line: Timeline | None = None, height: float = 3.5) -> Axes:
    ax = ax or _chart(height).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.grid(axis="y", color="#e8ebef", linewidth=0.7)
    ax.set(axisbelow=True, ylabel=measure)
    if line and line.dated:
        _dates(ax, 9)
    elif line:
        ax.set_xlabel("Tests, in order")
        _whole_numbers(ax.xaxis)
    ax.margins(x=0.015)
    return ax


def _whole_numbers(axis: Any) -> None:
    axis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter("{x:,.0f}")


def _legend(ax: Axes, **settings: Any) -> None:
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 6}
    _plain(ax.legend(**_LEGEND | above | settings))


def _plain(legend: Legend) -> None:
    """Users' labels are no formulas."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def _label(text: Any) -> str:
    """Users' text, short and printable."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    # matplotlib leaves a label that starts with an underscore out of a legend.
    shown = f" {shown}" if shown.startswith("_") else shown
    return shown if len(shown) <= 36 else f"{shown[:22]}…{shown[-13:]}"


def _figure(ax: Axes) -> Figure:
    figure = ax.figure.figure  # that of a subfigure is the whole one
    assert isinstance(figure, Figure)
    return figure
