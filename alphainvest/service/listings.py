"""The dashboard's tables, as cells under their headings."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pandas as pd

from alphainvest.offline.report import formats, parts
from alphainvest.offline.report.parts import Cell, Columns, Words
from alphainvest.records import Status
from alphainvest.rules import rule_class
from alphainvest.service import answers
from alphainvest.service.place import link

if TYPE_CHECKING:
    from alphainvest.experiments import Result, Verdict
    from alphainvest.worth.appraisal import Appraisal

Row = Mapping[str, Any]


def streams(statuses: Sequence[Status]) -> Columns:
    """All streams at a glance."""
    attention = Cell("needs attention", tone="doubt")
    columns: Columns = {
        "Stream": Words(Cell(each.name, link(stream=each.name)) for each in statuses),
        "Advice": Words(attention if each.advice else "" for each in statuses),
        "Discoveries": [formats.count(each.discoveries) for each in statuses],
        "Tests": [formats.count(each.tests) for each in statuses],
        "Running": [formats.count(each.running) for each in statuses],
        "Rule": Words(each.rule for each in statuses),
        "Target": [formats.percent(each.alpha) for each in statuses],
        "Wealth": [formats.number(each.wealth) for each in statuses],
        "Next level": [_next_bar(each) for each in statuses],
    }
    return parts.without_blanks(columns)


def tests(stream: str, rule: str, history: pd.DataFrame, key: str) -> Columns:
    """Rows of a history. `key` is the context key to show."""
    rows = answers.rows(history)
    levels = [None if row["status"] == "invalid" else row["level"] for row in rows]
    columns: Columns = {
        "Test": _links(stream, rows),
        "Outcome": Words(outcome(row) for row in rows),
        **_key_column(key, [row["context"] for row in rows]),
        **parts.measured_column(_cells(rows, "effect"), _cells(rows, "relative_effect")),
        "p-value": list(map(formats.number, _cells(rows, "p_value"))),
        "E-value": list(map(formats.number, _cells(rows, "e_value"))),
        **parts.bar_column(rule_class(rule).decides_by, levels),
        "Started (UTC)": [moment(row["started_at"]) for row in rows],
    }
    return parts.without_blanks(columns)


def running(stream: str, rule: str, page: pd.DataFrame) -> Columns:
    """Rows of `Stream.running`."""
    rows = answers.rows(page)
    columns: Columns = {
        "Test": _links(stream, rows),
        **parts.bar_column(rule_class(rule).decides_by, _cells(rows, "level")),
        "Stake": list(map(formats.number, _cells(rows, "stake"))),
        "Started (UTC)": [moment(row["started_at"]) for row in rows],
        "Running for": [duration(row["age"].total_seconds()) for row in rows],
    }
    return parts.without_blanks(columns)


def experiments(
    stream: str, verdicts: "Sequence[Verdict]", key: str, appraisal: "Appraisal"
) -> Columns:
    """Each with the arm that ships, or else the one that has done best."""
    names = [each.experiment for each in verdicts]
    best = [max(each.arms, key=_standing) for each in verdicts]
    columns: Columns = {
        "Experiment": Words(Cell(name, link(stream=stream, experiment=name)) for name in names),
        "Verdict": Words(parts.tag(each.verdict) for each in verdicts),
        **_key_column(key, [each.context for each in verdicts]),
        "Best arm": Words(_arm(arm) if arm.effect is not None else "" for arm in best),
        **_measured(best),
        "Expected": _expected(best, appraisal)["Expected"],
        "Of its plan": [_share(each.progress) if each.plan else "" for each in verdicts],
        "Started": [str(each.started_at.date()) for each in verdicts],
    }
    return parts.without_blanks(columns)


def arms(results: "Sequence[Result]", rule: str, appraisal: "Appraisal") -> Columns:
    """An experiment's arms on its primary metric."""
    columns: Columns = {
        "Arm": Words(map(_arm, results)),
        **_findings(results),
        **_expected(results, appraisal),
        "p-value": [formats.number(each.p_value) for each in results],
        **parts.bar_column(rule_class(rule).decides_by, [each.level for each in results]),
        "Chance of a win": [formats.chance(each.win_chance) for each in results],
    }
    return parts.without_blanks(columns)


def metrics(results: "Sequence[Result]") -> Columns:
    """An experiment's guardrails, or its other metrics."""
    columns: Columns = {
        "Metric": Words(f"{each.metric}, in {_arm(each)}" for each in results),
        "Better if": Words("higher" if each.higher_is_better else "lower" for each in results),
        **_findings(results),
    }
    return parts.without_blanks(columns)


def context(facts: Row, usefulness: Mapping[str, float]) -> Columns:
    """A test's or an experiment's context."""
    columns: Columns = {
        "Key": Words(map(formats.short, facts)),
        "Value": Words(formats.context_value(key, value) for key, value in facts.items()),
        "Usefulness (0 is none)": [formats.number(usefulness.get(key), 2) for key in facts],
    }
    return parts.without_blanks(columns)


def looks(found: Sequence[Row]) -> Columns:
    """A test's looks, newest first."""
    newest = found[::-1]
    columns: Columns = {
        "Time (UTC)": Words(moment(look["at"]) for look in newest),
        "Day": [formats.number(look.get("day")) for look in newest],
        "Units": [formats.number(look["size"]) for look in newest],
        "p-value": [formats.number(look.get("p_value")) for look in newest],
    }
    return parts.without_blanks(columns)


def outcome(row: Row) -> Cell:
    """Of a row of a history."""
    side = {"gain": 1, "harm": -1}.get(row.get("direction") or "", 0)
    return parts.tag(parts.outcome_of(row["status"], row["rejected"], side))


def moment(time: datetime) -> str:
    """A time, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M")


def duration(seconds: float) -> str:
    """A length of time, roughly.

    >>> duration(59), duration(7300), duration(200_000)
    ('under a minute', '2 hours', '2 days')
    """
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if whole := int(seconds // length):
            return formats.count(whole, unit)
    return "under a minute"


def _next_bar(status: Status) -> str:
    if status.next_level and rule_class(status.rule).decides_by == "e-value":
        return f"e ≥ {formats.number(1 / status.next_level)}"
    return formats.number(status.next_level)


def _cells(rows: Sequence[Row], name: str) -> list[Any]:
    return [row.get(name) for row in rows]


def _links(stream: str, rows: Sequence[Row]) -> Words:
    return Words(Cell(row["id"], link(stream=stream, test=row["id"])) for row in rows)


def _key_column(key: str, contexts: Sequence[Row]) -> Columns:
    cells = (formats.context_value(key, each[key]) if key in each else "" for each in contexts)
    # The space keeps a key named like one of our headings from taking its place.
    return {f"{formats.short(key, 30).capitalize()} ": Words(cells)}


def _standing(arm: "Result") -> tuple[bool, bool, float]:
    gain = (arm.effect or 0.0) * (1 if arm.higher_is_better else -1)
    return arm.outcome == "win", arm.effect is not None, gain


def _arm(result: "Result") -> str:
    return formats.short(result.leader or result.arm or "treatment")


def _share(progress: float | None) -> str:
    return f"{progress or 0:.0%}"


def _measured(results: "Sequence[Result]") -> Columns:
    return parts.measured_column(
        (each.effect for each in results), (each.relative_effect for each in results)
    )


def _findings(results: "Sequence[Result]") -> Columns:
    return {
        "Outcome": Words(parts.tag(each.outcome) for each in results),
        **_measured(results),
        "Interval at its level": list(map(_interval, results)),
        "Margin": [formats.signed(each.margin) if each.margin else "" for each in results],
    }


def _interval(result: "Result") -> str:
    """In the same units as the measured effect."""
    if result.interval is None:
        return ""
    if not (result.effect and result.relative_effect):
        return formats.span(*result.interval)
    low, high = (end * result.relative_effect / result.effect for end in result.interval)
    return formats.span(low, high, relative=True)


def _expected(results: "Sequence[Result]", appraisal: "Appraisal") -> Columns:
    return parts.expected_columns(appraisal.estimates_of([each.id for each in results]))
