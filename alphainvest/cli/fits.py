"""What `regress` and `select` share: reading a model's data, and deciding and showing a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from alphainvest.cli import output, reading
from alphainvest.cli.options import split_names
from alphainvest.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from alphainvest.regression import Design, Fit
    from alphainvest.selection import Comparison

_MOST_ROWS = 60
_CORRECTIONS = {"holm": "holm", "bh": "benjamini_hochberg", "by": "benjamini_yekutieli"}


def read_frame(
    file: str, model: str, options: reading.TableOptions, exclude: str | None
) -> "pd.DataFrame":
    """The file's columns, less those that are excluded."""
    from alphainvest.tables import find_column
    from alphainvest.tables.columns import ROW_NAMES

    frame = options.read_table(file)
    for name in split_names(options.text):
        column = find_column(frame, name)
        frame[column] = frame[column].astype("category")
    unwanted = [find_column(frame, name) for name in split_names(exclude)]
    if ROW_NAMES in frame.columns and ROW_NAMES not in model:
        unwanted.append(ROW_NAMES)
    return frame.drop(columns=unwanted)


def is_formula(model: str, frame: "pd.DataFrame") -> bool:
    """Whether MODEL is a formula, and not just the response's name."""
    return "~" in model and model not in frame.columns


def design_of(frame: "pd.DataFrame", model: str, missing: Any, max_vif: float | None) -> "Design":
    """The model's data, pruned if a largest VIF is given."""
    from alphainvest.regression import design, prune

    arguments = (model, frame) if is_formula(model, frame) else (frame, model)
    data = design(*arguments, missing=missing)
    return data if max_vif is None else prune(data, vif=max_vif)


def corrected(fit: "Fit", correction: str | None) -> "Fit":
    """The fit as --correct asks for it."""
    from alphainvest.regression.settings import require_choice

    if correction is None:
        return fit
    require_choice("--correct", correction.lower(), list(_CORRECTIONS))
    result: Fit = getattr(fit, _CORRECTIONS[correction.lower()])()
    return result


@dataclass(frozen=True)
class Destination:
    """The stream that is to decide a fit's terms, if one was named."""

    name: str | None
    storage: str | None
    group: str | None
    facts: dict[str, Any]
    settings: dict[str, Any]

    def require_named(self) -> None:
        """Refuse flags that would have no effect."""
        if self.name is None and (self.group or self.facts or self.settings):
            raise InputError(
                "--group, --context, --rule, --alpha and --option need --stream; "
                "for the intervals' coverage, use --level"
            )

    def decide(self, fit: "Fit", table: "pd.DataFrame", model: str) -> "pd.DataFrame":
        """The fit's table with the stream's decisions."""
        if self.name is None:
            return table
        from alphainvest.stream import open_stream

        evidence = fit.evidence
        by_term = {}
        if evidence:
            settings = reading.load_history(self.settings, list(self.facts))
            with open_stream(self.name, self.storage, **settings) as stream:
                decisions = stream.test_group(self.group or model, evidence, self.facts)
            by_term = dict(zip((each.name for each in evidence), decisions, strict=True))
        rows = [by_term.get(term) for term in table.index]
        fields = ["level", "rejected"]
        if any(decision.reason for decision in by_term.values()):
            fields.append("reason")
        columns: Any = {name: [getattr(row, name, None) for row in rows] for name in fields}
        return table.assign(**columns)


def check_plots(*plots: str | None) -> None:
    """Refuse a bad name for a figure before any long work starts."""
    for plot in filter(None, plots):
        if Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"'{plot}' has no known format; end its name with .png, .svg or .pdf")


def draw(path: str | None, figure: Callable[[], "Figure"]) -> None:
    """Save a figure, if it was asked for."""
    from alphainvest import tables

    if path:
        with tables.atomic_path(path) as draft:
            figure().savefig(draft, format=Path(path).suffix[1:].lower(), dpi=150)


def written(table: "pd.DataFrame", out: str | None) -> "pd.DataFrame":
    """The table with its terms as a column, once --out has it."""
    from alphainvest import tables

    table = table.reset_index()
    if out:
        tables.write_table(table, out)
    if out == "-":
        raise click.exceptions.Exit
    return table


def record(fit: "Fit", table: "pd.DataFrame") -> dict[str, Any]:
    """A fit as --json prints it."""
    facts = ("method", "null", "adjusted", "refused", "settings", "notes")
    shape = {"response": fit.design.response, "rows": len(fit.design.y)}
    return {name: getattr(fit, name) for name in facts} | shape | {"terms": table}


def print_fit(fit: "Fit", table: "pd.DataFrame") -> None:
    """Print a fit's heading, table and notes."""
    output.print_text(*fit.heading, "")
    shown = table.sort_values("p_value", kind="stable").head(_MOST_ROWS).sort_index()
    if len(shown):
        output.print_frame(shown.drop(columns=["null", "adjusted", "reason"], errors="ignore"))
    if len(shown) < len(table):
        print(f"The {len(shown)} least p-values of {len(table):,}; --out and --json give all.")
    output.print_text(*fit.notes)
    if "reason" in table:
        first = table.dropna(subset="reason").iloc[0]
        count = table["reason"].count()
        output.print_text(f"For {count:,} of the terms, such as {first['term']}: {first['reason']}")


def show_comparison(result: "Comparison", table: "pd.DataFrame", level: float, json: bool) -> None:
    """Print several methods side by side."""
    summary = result.summary(level).reset_index()
    if json:
        facts = {"methods": summary, "skipped": result.skipped, "notes": result.notes}
        output.print_json(facts | {"terms": table})
        return
    output.print_frame(result.leading().reset_index())
    print()
    output.print_frame(summary)
    output.print_text(*result.notes)
