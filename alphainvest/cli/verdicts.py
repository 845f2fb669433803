"""What the commands on experiments print."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from alphainvest.cli import output
from alphainvest.wording import printable

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.experiments import Page, Point, Result, Verdict

PROBLEMS_STATUS = 3
"""The exit status when some experiments have problems, and the rest were stored."""

_MOST_ROWS = 40
_MOST_PROBLEMS = 20


def show(answer: Any, json: bool) -> None:
    """Print a record that can say itself in words."""
    if json:
        output.print_json(answer)
    else:
        output.print_text(*str(answer).split("\n"))


def show_verdict(verdict: "Verdict", json: bool) -> None:
    """Print the verdict, and a row for each arm and metric."""
    if not json:
        results = (*verdict.arms, *verdict.others, *verdict.guardrails)
        _print_filled([_result_row(result) for result in results])
    show(verdict, json)


def show_path(points: list["Point"], json: bool) -> None:
    """Print a row for each look."""
    if json:
        output.print_json(points)
    elif points:
        _print_filled([vars(point) for point in points])
    else:
        output.print_text("There are no looks yet.")


def show_page(page: "Page", json: bool) -> None:
    """Print a row for each experiment."""
    if json:
        output.print_json(page)
        return
    rows = [
        (each.experiment, f"{each.started_at:%Y-%m-%d}", each.summary) for each in page.experiments
    ]
    output.print_rows(["experiment", "started", "verdict"], rows)
    if page.next is not None:
        output.print_text(f"There are more; go on with --after {page.next!r}.")


def show_table(decisions: "pd.DataFrame", stream: str | None) -> None:
    """Print what `decide` gave. Of a long table, only the rows that found something."""
    about = decisions.attrs
    found = decisions[decisions["rejected"] | decisions["outcome"].eq("breached")]
    shown = decisions if len(decisions) <= _MOST_ROWS else found.tail(_MOST_ROWS)
    notes = about["notes"]
    if len(shown):
        _print_filled([_table_row(row) for row in shown.to_dict("records")])
    if len(shown) < len(decisions):
        more = f"{len(shown)} of {len(decisions):,} rows are shown; --out or --json gives them all"
        notes = [more, *notes]
    else:
        output.print_text(*(f"{name}: {words}" for name, words in about["verdicts"].items()))
    output.print_text(
        *(f"note: {note}" for note in notes),
        *_summary(decisions),
        f"Rule {about['rule']} at alpha {about['alpha']:g} controls {about['guarantee']}.",
        f"Kept in the stream '{stream}'." if stream else "Nothing was stored; see --stream.",
    )


def report_problems(problems: Mapping[str, str]) -> None:
    """Name each experiment that needs attention, on standard error."""
    sys.stdout.flush()
    for name, problem in list(problems.items())[:_MOST_PROBLEMS]:
        print(printable(f"problem: {name}: {problem}"), file=sys.stderr)
    if rest := list(problems)[_MOST_PROBLEMS:]:
        print(printable(f"problem: also in {', '.join(rest)}; see --json"), file=sys.stderr)


def exit_for(problems: Mapping[str, str]) -> None:
    """Tell a scheduler that some experiments need attention."""
    report_problems(problems)
    if problems:
        raise click.exceptions.Exit(PROBLEMS_STATUS)


def _print_filled(rows: list[dict[str, Any]]) -> None:
    """Print a table without its empty columns."""
    names = [name for name in rows[0] if any(output.cell(row[name]) for row in rows)]
    output.print_rows(names, ([row[name] for name in names] for row in rows))
    output.print_text("")


def _result_row(result: "Result") -> dict[str, Any]:
    return {
        "arm": result.arm,
        "metric": result.metric,
        "units": result.units and f"{result.units:,}",
        "effect": result.effect,
        "relative": _percent(result.relative_effect, "+.2%"),
        "interval": result.interval,
        "margin": result.margin or None,
        "p_value": result.p_value,
        "level": result.level,
        "outcome": result.outcome,
        "win chance": _percent(result.win_chance, ".0%"),
    }


def _table_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    outcome = row["outcome"]
    if not isinstance(outcome, str):  # a test that release 0.1 began
        direction = row["direction"] if isinstance(row["direction"], str) else "discovery"
        outcome = (
            direction if row["rejected"] else row["status"].replace("finished", "no discovery")
        )
    has_rival = row["id"].endswith("/any")
    return {
        "id": row["id"],
        "leader": row["arm"] if has_rival and row["arm"] != "any" else None,
        "control": None if has_rival else row["control"],
        "look": row["look"],
        "effect": row["effect"],
        "relative": _percent(row["relative_effect"], "+.2%"),
        "interval": None if row["low"] != row["low"] else (row["low"], row["high"]),
        "margin": row["margin"] or None,
        "expected": row["expected_effect"],
        "two-sided p": row["two_sided_p"],
        "p_value": row["p_value"],
        "level": row["level"],
        "outcome": "bad data" if row["status"] == "invalid" else outcome,
    }


def _percent(share: float | None, form: str) -> str | None:
    return None if share is None or share != share else format(share, form)


def _summary(decisions: "pd.DataFrame") -> list[str]:
    tests = decisions[decisions["status"] != "guardrail"]
    statuses = tests["status"].value_counts()
    as_released = tests["outcome"].isna()
    counts = {
        "Experiments": decisions["experiment"].nunique(),
        "tests": len(tests),
        "discoveries" if as_released.any() else "wins": tests["rejected"].sum(),
    }
    more = {
        "clear best arms": tests["best_arm"].notna().sum(),
        "harms": tests["direction"].eq("harm").sum(),
        "gains on other metrics": tests["outcome"].eq("gain").sum(),
        "guardrails breached": decisions["outcome"].eq("breached").sum(),
        "stopped": tests["outcome"].eq("stopped").sum(),
        **{str(name): count for name, count in statuses.items() if name != "finished"},
    }
    counts |= {name: count for name, count in more.items() if count}
    lines = [", ".join(f"{name}: {count:,}" for name, count in counts.items()) + "."]
    if (traffic := decisions.attrs["traffic"]) and traffic["used"] != traffic["planned"]:
        share = traffic["used"] / traffic["planned"]
        change = f"{1 - share:.0%} saved" if share <= 1 else f"{share - 1:.0%} more"
        lines.append(
            f"The experiments that have ended took {traffic['used']:,} units, where running each "
            f"to its plan takes {traffic['planned']:,}: {change}."
        )
    if len(early := decisions["days_early"][decisions["days_early"] > 0]):
        lines.append(
            f"Discoveries that came early: {len(early):,}, by {early.mean():.1f} days on average."
        )
    return lines
