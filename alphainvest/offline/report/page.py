"""The report's numbers, lists and charts, put into its template."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from alphainvest import plots
from alphainvest.inputs.table import TestTable
from alphainvest.offline.lineup import Verdicts, p_values, takes
from alphainvest.offline.report import formats, parts
from alphainvest.offline.report.checks import LEAST_TESTS, Finding
from alphainvest.offline.report.lessons import breakdown
from alphainvest.offline.report.lists import (
    MOST_LISTED,
    UNDECIDED,
    Lists,
    claimed_wins,
    statuses,
    wrong_way,
)
from alphainvest.offline.report.pictures import Picture
from alphainvest.offline.report.subject import Subject
from alphainvest.offline.timeline import numbers_of, timeline, times_of
from alphainvest.records import Guarantee
from alphainvest.rules import rule_class
from alphainvest.rules.events import Bools, Floats
from alphainvest.worth import Worth
from alphainvest.worth.appraisal import Appraisal

_MOST_LINES = 10
_MOST_LESSONS = 3
USEFUL = 0.1
"""The usefulness from which a context column is worth a table."""


@dataclass(frozen=True)
class Summary:
    """The answer of a report.

    Attributes:
        tests: Those with a result. The others are `unfinished`: running, abandoned, cancelled,
            invalid or retracted.
        false_at_target: alpha times the discoveries, if the rule controls FDR or mFDR. It is what
            the target rate amounts to, and no bound for this one history.
        wins: Tests with p at most `usual`, harms left out. `wins_lost` of them are no discovery.
        lucky_wins: An estimate of the wins with no effect, from the p-values above 0.5.
        harms: The discoveries whose effects go the wrong way.
        worth: What the discoveries that are gains add up to.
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
    harms: int
    worth: Worth


def fixed_p_values(table: TestTable) -> Floats:
    """The p-values that nulls spread evenly. Those of sequential tests and of e-values do not."""
    peeked = table.marked("peeked")
    return np.where(peeked, np.nan, table.p_value) if peeked.any() else table.p_value


def summarise(
    subject: Subject, appraisal: Appraisal, usual: float, findings: Sequence[Finding]
) -> Summary:
    """Count the discoveries and the wins."""
    p, rejected = p_values(appraisal.table)[appraisal.primary], appraisal.rejected
    claimed = claimed_wins(appraisal, usual)
    tests, found, wins = (int(chosen.sum()) for chosen in (p == p, rejected, claimed))
    nulls = min(2 * int((p > 0.5).sum()), tests)
    # Where luck can make a harm as well, only half of what it makes looks like a win.
    lucky = usual * nulls * (0.5 if wrong_way(appraisal, usual) else 1.0)
    rate = subject.guarantee.controls in ("FDR", "mFDR") and not subject.guarantee.limit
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
        wins_lost=int((claimed & ~rejected).sum()),
        lucky_wins=float(min(lucky, wins)),
        findings=tuple(findings),
        harms=int(appraisal.harms.sum()),
        worth=appraisal.worth(),
    )


def render(
    subject: Subject,
    summary: Summary,
    appraisal: Appraisal,
    verdicts: Sequence[Verdicts],
    comparison: pd.DataFrame,
    title: str | None,
) -> str:
    """The page as HTML."""
    tests, table = subject.tests, subject.table
    rejected = tests["rejected"].to_numpy(bool)
    p, level = p_values(table), numbers_of(tests, "level")
    own_p_values = np.count_nonzero(~np.isnan(table.p_value))
    checked = np.count_nonzero(~np.isnan(fixed_p_values(table)))
    features = sorted(subject.features.items(), key=lambda item: -item[1])
    useful = [
        key for key, size in features[:_MOST_LESSONS] if size >= USEFUL and key in table.columns
    ]
    line, rule = timeline(tests), rule_class(subject.rule)
    finished = line.rows[~np.isnan(p[line.rows])]
    latest = level[finished[-max(1, summary.tests // 20) :]]
    dated = line.dated
    no_result = np.isnan(p_values(appraisal.table)) & appraisal.primary
    undecided = Counter(statuses(appraisal.table, np.flatnonzero(no_result)))
    directed, harmful = bool(appraisal.side.any()), appraisal.side < 0
    if appraisal.table is not table:  # A stream's has its experiments' other metrics too.
        dated = timeline(appraisal.table.frame).dated
        harmful = tests["id"].isin(appraisal.table.frame["id"][harmful]).to_numpy()
    return (
        parts.environment()
        .get_template("report.html")
        .render(
            title=title or subject.stream or "Which wins hold up?",
            subject=subject,
            summary=summary,
            rule=rule,
            settings={
                k: formats.short(v, 60) for k, v in subject.settings.items() if v is not None
            },
            dates=_dates(appraisal.table.frame),
            lists=Lists(appraisal, summary.usual, rule.decides_by, dated).all(),
            most_listed=MOST_LISTED,
            undecided={status: undecided[status] for status in UNDECIDED if undecided[status]},
            groups=_group_sizes(table),
            experiments=appraisal.outcomes.notna().any(),
            directed=directed,
            wrong_way=wrong_way(appraisal, summary.usual),
            has_effects=table.evidence is not None,
            assumes_higher=directed and not {"higher_is_better", "direction"} & {*tests},
            comparison=comparison.astype(object).where(comparison.notna(), None).to_dict("records"),
            verdicts=verdicts,
            features=features,
            lessons=[breakdown(table, key, level, rejected, p == p) for key in useful],
            joint=not rule.final or rule.decides_by == "batch",
            open_ended=_is_open_ended(subject),
            latest_level=np.median(latest) if len(latest) else None,
            charts=_charts(subject, summary, verdicts, harmful) if summary.tests else None,
            e_values=np.count_nonzero(p == p) - own_p_values,
            checked=checked if checked >= LEAST_TESTS else 0,
            sequential=own_p_values - checked,
        )
    )


def _is_open_ended(subject: Subject) -> bool:
    """Whether the rule spreads its wealth over tests without end, though it could be told one."""
    unset = all(subject.settings.get(name) is None for name in ("horizon", "gamma"))
    return takes(subject.rule, "horizon") and unset


def _group_sizes(table: TestTable) -> list[int]:
    """Of the groups that have several tests."""
    if table.groups is None:
        return []
    sizes = np.bincount(table.groups.codes[table.groups.codes >= 0])
    return [int(size) for size in sizes[sizes > 1]]


def _charts(
    subject: Subject, summary: Summary, verdicts: Sequence[Verdicts], harmful: Bools
) -> dict[str, Picture]:
    tests = subject.tests
    decided = [found for found in verdicts if found.rejected is not None]
    lines = decided[:-2][: _MOST_LINES - 2] + decided[-2:]
    figures = {
        "levels": plots.levels(tests, summary.usual, harmful=harmful),
        "wealth": plots.wealth(tests),
        "rules": plots.discoveries(tests, {found.label: found.rejected for found in lines}),
        "histogram": plots.histogram(tests, usual=summary.usual),
    }
    if any(subject.features.values()):
        figures["features"] = plots.features(subject.features)
    return {name: Picture.of(figure) for name, figure in figures.items()}


def _dates(tests: pd.DataFrame) -> str:
    times = times_of(tests, "started_at")
    if times is None or times.dtype.kind != "M" or times.isna().all():
        return ""
    first, last = (f"{time.day} {time:%b %Y}" for time in (times.min(), times.max()))
    return f"on {first}" if first == last else f"from {first} to {last}"
