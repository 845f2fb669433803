"""The report's numbers, lists and charts, put into its template."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alphainvest import plots
from alphainvest.inputs.table import TestTable, row_numbers
from alphainvest.offline.lineup import Verdicts, p_values
from alphainvest.offline.report import parts
from alphainvest.offline.report.checks import LEAST_TESTS, Finding
from alphainvest.offline.report.lessons import breakdown
from alphainvest.offline.report.subject import Subject
from alphainvest.offline.timeline import numbers_of, timeline, times_of
from alphainvest.records import Guarantee
from alphainvest.rules import rule_class
from alphainvest.rules.events import Bools, Floats

MOST_LISTED = 1000
_MOST_LINES = 10
_MOST_LESSONS = 3
USEFUL = 0.1
"""The usefulness from which a context column is worth a table."""


@dataclass(frozen=True)
class Summary:
    """The answer of a report.

    Attributes:
        tests: Those with a result. The others are `unfinished`: running, abandoned or invalid.
        false_at_target: alpha times the discoveries, if the rule controls FDR or mFDR. It is what
            the target rate amounts to, and no bound for this one history.
        wins: Tests with p below `usual`. `wins_lost` of them are no discovery.
        lucky_wins: An estimate of the wins with no effect, from the p-values above 0.5.
    """

    rule: str
    alpha: float
    guarantee: Guarantee
    tests: int
    unfinished: int
    discoveries: int
    false_at_target: float | None
    usual: float
    wins: int
    wins_lost: int
    lucky_wins: float
    findings: tuple[Finding, ...]


def summarise(subject: Subject, p: Floats, usual: float, findings: Sequence[Finding]) -> Summary:
    """Count the discoveries and the wins."""
    rejected = subject.tests["rejected"].to_numpy(bool)
    tests, found, wins = (int(chosen.sum()) for chosen in (p == p, rejected, p < usual))
    rate = subject.guarantee.controls in ("FDR", "mFDR")
    return Summary(
        rule=subject.rule,
        alpha=subject.alpha,
        guarantee=subject.guarantee,
        tests=tests,
        unfinished=len(p) - tests,
        discoveries=found,
        false_at_target=subject.alpha * found if rate else None,
        usual=usual,
        wins=wins,
        wins_lost=int(((p < usual) & ~rejected).sum()),
        lucky_wins=float(min(usual * min(2 * int((p > 0.5).sum()), tests), wins)),
        findings=tuple(findings),
    )


def render(
    subject: Subject,
    summary: Summary,
    table: TestTable,
    verdicts: Sequence[Verdicts],
    comparison: pd.DataFrame,
    title: str | None,
) -> str:
    """The page as HTML."""
    tests = subject.tests
    rejected = tests["rejected"].to_numpy(bool)
    p, level = p_values(table), numbers_of(tests, "level")
    own_p_values = np.count_nonzero(~np.isnan(table.p_value))
    features = sorted(subject.features.items(), key=lambda item: -item[1])
    useful = [
        key for key, size in features[:_MOST_LESSONS] if size >= USEFUL and key in table.columns
    ]
    context = table.context(useful)
    line, rule = timeline(tests), rule_class(subject.rule)
    latest = level[line.rows[~np.isnan(p[line.rows])]][-max(1, summary.tests // 20) :]
    return (
        parts.environment()
        .get_template("report.html")
        .render(
            title=title or subject.stream or "Which wins hold up?",
            subject=subject,
            summary=summary,
            rule=rule,
            settings={k: parts.short(v, 60) for k, v in subject.settings.items() if v is not None},
            dates=_dates(tests),
            lost=_listed(tests, p, line.dated, (p < summary.usual) & ~rejected),
            found=_listed(tests, p, line.dated, rejected),
            comparison=comparison.astype(object).where(comparison.notna(), None).to_dict("records"),
            features=features,
            lessons=[breakdown(context, key, level, rejected, p == p) for key in useful],
            joint=not rule.final or rule.name.startswith("batch-"),
            latest_level=np.median(latest) if len(latest) else None,
            charts=_charts(subject, summary, verdicts) if summary.tests else None,
            e_values=summary.tests - own_p_values,
            checked=own_p_values >= LEAST_TESTS,
        )
    )


def _charts(subject: Subject, summary: Summary, verdicts: Sequence[Verdicts]) -> dict[str, str]:
    tests = subject.tests
    decided = [found for found in verdicts if found.rejected is not None]
    lines = decided[:-2][: _MOST_LINES - 2] + decided[-2:]
    figures = {
        "levels": plots.levels(tests, summary.usual),
        "wealth": plots.wealth(tests),
        "rules": plots.discoveries(tests, {found.label: found.rejected for found in lines}),
        "histogram": plots.histogram(tests),
    }
    if any(subject.features.values()):
        figures["features"] = plots.features(subject.features)
    return {name: parts.image(figure) for name, figure in figures.items()}


def _dates(tests: pd.DataFrame) -> str:
    times = times_of(tests, "started_at")
    if times is None or times.dtype.kind != "M" or times.isna().all():
        return ""
    first, last = (f"{time.day} {time:%b %Y}" for time in (times.min(), times.max()))
    return f"on {first}" if first == last else f"from {first} to {last}"


def _listed(tests: pd.DataFrame, p: Floats, dated: bool, chosen: Bools) -> dict[str, list[Any]]:
    """The chosen tests with the smallest p-values, as columns under their headings."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(p[rows], kind="stable")[:MOST_LISTED]]
    some = tests.iloc[rows]
    columns: dict[str, list[Any]] = {}
    if "id" in tests:
        columns["Test"] = list(map(parts.short, some["id"]))
    else:
        columns["Row"] = row_numbers(tests)[rows].tolist()
    if "started_at" in tests and dated:
        times: Any = times_of(some, "started_at")
        columns["Started"] = times.dt.strftime("%Y-%m-%d").tolist() if len(rows) else []
    if "effect" in tests and tests["effect"].dtype.kind == "f" and tests["effect"].notna().any():
        columns["Effect"] = list(map(parts.number, numbers_of(some, "effect")))
    columns["p-value"] = list(map(parts.number, p[rows]))
    columns["Level"] = list(map(parts.number, numbers_of(some, "level")))
    return columns
