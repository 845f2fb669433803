"""What the report and the dashboard share: the templates, and the cells of their tables."""

from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from alphainvest.offline.report import formats
from alphainvest.worth.records import Total

Columns = dict[str, Sequence[Any]]
"""A table for the macro `table`: cells under their headings. A cell is text, or a `Cell`."""


class Cell(NamedTuple):
    """Text that is a link, or a coloured tag."""

    text: str
    link: str = ""
    tone: str = ""

    def __html__(self) -> str:
        if self.link:
            return f'<a href="{escape(self.link)}">{escape(self.text)}</a>'
        return f'<span class="tag {self.tone}">{escape(self.text)}</span>'


class Words(list[Any]):
    """A column of text. Any other column holds numbers, and aligns right."""


_TONES = {
    **dict.fromkeys(("win", "discovery", "ship", "gain"), "good"),
    **dict.fromkeys(("harm", "breached", "guardrail breached", "vetoed"), "bad"),
    **dict.fromkeys(("does not hold up", "invalid", "bad data", "retracted"), "doubt"),
}


def tag(outcome: str) -> Cell:
    """An outcome or a verdict, in its colour."""
    return Cell(outcome, tone=_TONES.get(outcome, "plain"))


def outcome_of(status: str, rejected: bool, side: int) -> str:
    """One word for a test. `side` is 1 if it measured a gain, −1 for a harm, and otherwise 0."""
    if status != "finished":
        return status
    return ("discovery", "win", "harm")[side] if rejected else "no discovery"


def bar_column(decides_by: str, levels: Sequence[Any]) -> Columns:
    """What tests had to reach, under a heading that is true of their rule."""
    if decides_by == "e-value":
        needed = [1 / level if level and level > 0 else None for level in levels]
        return {"E-value needed": [formats.number(value) for value in needed]}
    heading = "Level" if decides_by == "p-value" else "Level of its batch"
    return {heading: [formats.number(level) for level in levels]}


def measured_column(effects: Iterable[Any], lifts: Iterable[Any]) -> Columns:
    """Each effect as a share of its baseline where that is known, and else in its own units."""
    pairs = zip(effects, lifts, strict=True)
    return {
        "Measured": [formats.signed(lift, True) or formats.signed(each) for each, lift in pairs]
    }


def expected_columns(estimates: pd.DataFrame, harmful: Any = False) -> Columns:
    """Rows of `worth.Estimates.table`, in the units of `measured_column`.

    The chance shown is that of a harm for tests that are `harmful`, and else that of a gain.
    """
    share = estimates["expected_lift"] / estimates["expected_effect"]
    relative = share.notna().tolist()
    expected, low, high = (
        (estimates[name] * share.fillna(1)).tolist()
        for name in ("expected_effect", "expected_low", "expected_high")
    )
    real = np.where(harmful, estimates["chance_harm"], estimates["chance_real"])
    return {
        "Expected": list(map(formats.signed, expected, relative)),
        "90% interval": list(map(formats.span, low, high, relative)),
        "Chance real": list(map(formats.chance, real)),
    }


def totals_table(heading: str, totals: Sequence[Total]) -> Columns:
    """Wins' totals, a row for each."""
    return {
        heading: Words(formats.short(total.label) for total in totals),
        "Wins": [formats.count(total.wins) for total in totals],
        "Expected": [formats.signed(total.expected, total.relative) for total in totals],
        "90% interval": [formats.span(total.low, total.high, total.relative) for total in totals],
        "Measured": [formats.signed(total.measured, total.relative) for total in totals],
    }


def without_blanks(columns: Columns) -> Columns:
    """The columns that have something to show."""
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def table_rows(columns: Columns) -> str:
    """A table's body as HTML. A template's loops take several times as long over a long list."""
    cells = [_column_html(heading, column) for heading, column in columns.items()]
    rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True)]
    return "\n".join(rows)


def _column_html(heading: str, column: Sequence[Any]) -> list[str]:
    """Each cell carries its heading, which a phone shows above it. HTML needs no end tag."""
    kind = "" if isinstance(column, Words) else ' class="num"'
    opening = f'<td{kind} data-h="{escape(heading)}">'
    return [
        opening + (escape(cell) if isinstance(cell, str) else cell.__html__()) for cell in column
    ]


@cache
def environment() -> jinja2.Environment:
    """Escapes all text, and finds `macros.html` and `style.css`. Add pages with `overlay`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    shown = ("chance", "count", "number", "percent", "short", "signed")
    templates.filters |= {name: getattr(formats, name) for name in shown}
    templates.tests["words"] = lambda column: isinstance(column, Words)
    called = (formats.span, table_rows, tag, totals_table)
    templates.globals |= {function.__name__: function for function in called}
    return templates
