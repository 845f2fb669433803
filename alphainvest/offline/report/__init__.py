"""One self-contained page on a history or a stored stream, for readers who are no statisticians."""

import html
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.guards import Trust
from alphainvest.offline.compare import read_truth, tabulate
from alphainvest.offline.lineup import Rules, p_values, references
from alphainvest.offline.report.checks import check_p_values
from alphainvest.offline.report.page import Summary, fixed_p_values, render, summarise
from alphainvest.offline.report.subject import rivals, subject_of
from alphainvest.records import Progress
from alphainvest.tables import atomic_path
from alphainvest.worth.appraisal import Appraisal

__all__ = ["Report", "Summary", "check_name", "report"]


@dataclass(frozen=True)
class Report:
    """A page, with the numbers behind it. A notebook shows the page.

    Attributes:
        summary: The answer that the page leads with.
        comparison: The rules side by side, as from `compare`.
        decisions: Every test, with `level`, `rejected` and `wealth`.
    """

    summary: Summary
    html: str = field(repr=False)
    comparison: pd.DataFrame = field(repr=False)
    decisions: pd.DataFrame = field(repr=False)

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the page, whole or not at all."""
        check_name(path)
        with atomic_path(path) as draft:
            draft.write_bytes(self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's styles leave the notebook's alone.
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    source: Any,
    path: "str | os.PathLike[str] | None" = None,
    *,
    rule: str | None = None,
    alpha: float | None = None,
    context: Any = None,
    seed: int | None = None,
    rules: Rules = None,
    truth: Any = None,
    trust: Trust = (),
    usual: float = 0.05,
    title: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Say which of a history's wins hold up, and how other rules would have done.

    Args:
        source: A stream, or the result of `replay`, to show its own decisions. Any other tests
            are replayed with `rule`, `alpha`, `context`, `seed` and `options`.
        path: Where to save the page.
        rules: The rules to show beside it, as for `compare`; `[]` for none.
        truth: As for `compare`.
        trust: As for `replay`.
        usual: The p-value at or below which the readers are used to calling a test a win.

    >>> summary = report([1e-6, 0.04, 0.5], rule="paced", rules=[]).summary
    >>> summary.discoveries, summary.wins, summary.wins_lost
    (1, 2, 1)
    """
    if path is not None:
        check_name(path)
    if not (isinstance(usual, float) and 0 < usual < 1):
        raise InputError(f"usual is {usual!r}; it must be a number above 0 and below 1")
    given = {"rule": rule, "alpha": alpha, "seed": seed}
    settings = {name: value for name, value in given.items() if value is not None} | options
    subject = subject_of(source, context, settings, progress, trust)
    table = subject.table
    p = p_values(table)
    real = read_truth(table.frame, truth, p)
    verdicts = [
        *rivals(subject, rules),
        references(p, usual)[0],
        references(p, subject.alpha)[1],
    ]
    comparison = tabulate(verdicts, p, subject.alpha, real)
    findings = check_p_values(fixed_p_values(table), usual, real)
    appraisal = subject.appraisal or Appraisal(table)
    summary = summarise(subject, appraisal, usual, findings)
    page = render(subject, summary, appraisal, verdicts, comparison, title)
    result = Report(summary, page, comparison, subject.tests)
    if path is not None:
        result.save(path)
    return result


def check_name(path: "str | os.PathLike[str]") -> None:
    """Refuse a name that is not a page's, so that a slip cannot overwrite the data."""
    suffix = Path(path).suffix if isinstance(path, str | os.PathLike) else ""
    if suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so the name '{path}' must end with .html")
