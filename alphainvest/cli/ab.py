"""`alphainvest ab`: from a file of experiments to decisions."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alphainvest.cli import output, reading
from alphainvest.cli.options import (
    Alpha,
    ContextColumns,
    Json,
    RuleName,
    RuleOptions,
    Seed,
    Storage,
    rule_settings,
    split_names,
)
from alphainvest.errors import InputError, NotFoundError

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.ab import Results
    from alphainvest.stream import Stream

commands = typer.Typer()

_MOST_ROWS = 40
_MOST_PROBLEMS = 20


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


@commands.command()
@reading.with_file_options
def ab(
    file: reading.File,
    options: reading.TableOptions,
    stream: Annotated[str | None, _option("NAME", "Keep the decisions in this stream.")] = None,
    storage: Storage = None,
    metrics: Annotated[
        list[str] | None, _option("A,B/C", "Metrics to decide on, primary first.  [default: all]")
    ] = None,
    guardrails: Annotated[list[str] | None, _option("A,B", "Metrics to report only.")] = None,
    lower_is_better: Annotated[
        list[str] | None, _option("A,B", "Metrics whose fall is a gain.")
    ] = None,
    covariate: Annotated[
        list[str] | None, _option("METRIC=COLUMN", "Adjust a metric by CUPED. Repeat for more.")
    ] = None,
    rank: Annotated[list[str] | None, _option("A,B", "Metrics to compare by their ranks.")] = None,
    rates: Annotated[
        list[str] | None, _option("A,B", "Columns that count the units which did something.")
    ] = None,
    control: Annotated[str | None, _option("ARM", "The control arm.")] = None,
    any_arm: Annotated[bool, _flag("--any-arm", "Ask only whether any arm differs.")] = False,
    split: Annotated[
        str | None, _option("equal|90:10|A=9,B=1", "Check the counts against this planned split.")
    ] = None,
    alternative: Annotated[
        str, _option("two-sided|greater|less", "Of treatment minus control.")
    ] = "two-sided",
    margin: Annotated[float, typer.Option(help="The effect under the null.")] = 0.0,
    plain: Annotated[bool, _flag("--plain", "Textbook tests, with no guard against skew.")] = False,
    planned_size: Annotated[
        int | None, _option("N", "Rows are looks at tests that end at N units in both arms.")
    ] = None,
    ended: Annotated[bool, _flag("--ended", "Each test's last look in the file ends it.")] = False,
    daily: Annotated[
        bool | None, _flag("--daily/--cumulative", "Rows are each day's own totals: add them up.")
    ] = None,
    stagger: Annotated[
        float, _option("DAYS", "Between the starts of experiments with looks but no dates.")
    ] = 7.0,
    name: Annotated[str | None, _option("TEXT", "The experiment, if no column names it.")] = None,
    column: Annotated[
        list[str] | None, _option("ROLE=NAME", "A column's role, as in arm=cell. Repeat for more.")
    ] = None,
    table: Annotated[
        str | None, _option("NAME", "Add up this table's units inside the database FILE.")
    ] = None,
    layout: Annotated[str | None, _option("units|arms|pairs", "What a row is.")] = None,
    context: ContextColumns = None,
    rule: RuleName = None,
    alpha: Alpha = None,
    seed: Seed = None,
    option: RuleOptions = None,
    out: reading.Out = None,
    json: Json = False,
) -> None:
    """Test and decide the experiments in a file.

    A row is a unit, an arm, or a control with its treatment, perhaps at each day's look.
    Platforms' exports are read as they are. It is safe to run again, also on a file that has grown.
    """
    from alphainvest import tables
    from alphainvest.ab import analyse
    from alphainvest.ab.columns import LABELS
    from alphainvest.ab.scanning import scan
    from alphainvest.inputs.platforms import TEXT_COLUMNS

    reading.check_out(out, file, json)
    columns = _pairs(column or [], "ROLE=NAME")
    labels = [columns[role] for role in ("experiment", "arm", "metric") if role in columns]
    read = partial(options.read_table, file, [*LABELS, *TEXT_COLUMNS, *labels])
    analysis = partial(
        analyse,
        metrics=split_names(metrics),
        guardrails=split_names(guardrails),
        covariates=_pairs(covariate or [], "METRIC=COLUMN"),
        rank=split_names(rank),
        rates=split_names(rates),
        control=control,
        any_arm=any_arm,
        split=split,
        alternative=alternative,
        margin=margin,
        lower_is_better=split_names(lower_is_better),
        planned_size=planned_size,
        ended=ended,
        daily=daily,
        context=split_names(context),
        name=name,
        columns=columns,
        layout=layout,
        day_first=options.day_first,
        plain=plain,
    )
    if table is not None and options.query is not None:
        raise InputError("give --table or --query, not both")
    with scan(file, read, table) as data:
        results = analysis(data)
    settings = rule_settings(rule, alpha, seed, option)
    decisions = _decide(results, stream, storage, stagger, settings)
    if out:
        tables.write_table(decisions, out)
    notes = _notes(results, stagger)
    if json:
        output.print_json({**decisions.attrs, "notes": notes, "tests": decisions})
    elif out != "-":
        _print(decisions, notes, stream)
    if results.problems:
        problems = [f"'{name}': {problem}" for name, problem in results.problems.items()]
        raise InputError(f"left out for bad data: {'; '.join(problems[:_MOST_PROBLEMS])}")


def _decide(
    results: "Results", name: str | None, storage: str | None, stagger: float, settings: Any
) -> "pd.DataFrame":
    from alphainvest.experiments import decide

    settings = reading.load_history(settings, list(results.context.columns))
    with output.progress_bar("deciding") as progress:
        if name is None:
            return decide(results, stagger=stagger, progress=progress, **settings)
        results.refuse_guesses()
        with _open(name, storage, settings, partial(decide, results, stagger=stagger)) as stream:
            return decide(results, stream, stagger=stagger, progress=progress)


def _open(
    name: str, storage: str | None, settings: dict[str, Any], rehearse: Callable[..., object]
) -> "Stream":
    """A file that is refused must not leave a new stream behind, with its settings fixed."""
    from alphainvest.stream import open_stream

    with suppress(NotFoundError):
        return open_stream(name, storage, create=False, **settings)
    # With default options, paced refuses what the default rule does, and fits nothing.
    own = {key: value for key, value in settings.items() if key != "timeout"}
    rehearse(**({"rule": "paced"} if own.keys() <= {"alpha", "seed"} else own))
    return open_stream(name, storage, **settings)


def _pairs(items: list[str], form: str) -> dict[str, str]:
    parts = [item.partition("=") for item in items]
    for key, equals, _ in parts:
        if not equals:
            raise InputError(f"'{key}' has no value; write it as {form}")
    return {key.strip(): value.strip() for key, _, value in parts}


def _notes(results: "Results", stagger: float) -> list[str]:
    notes = [*results.notes, *results.passed_over]
    guesses = {how: what for how, what in results.guesses.items() if how != "name"}
    notes += [f"assumed that {what}; see --{how}" for how, what in guesses.items()]
    undated = results.table["experiment"][results.timing["started"].isna()]
    if results.sequential and undated.nunique() > 1:
        notes.append(f"experiments with no start time begin {stagger:g} days apart; see --stagger")
    return notes


def _print(decisions: "pd.DataFrame", notes: list[str], stream: str | None) -> None:
    found = decisions[decisions["rejected"]]
    shown = decisions if len(decisions) <= _MOST_ROWS else found.tail(_MOST_ROWS)
    if len(shown):
        output.print_frame(_readable(shown))
        output.print_text("")
    if len(shown) < len(decisions):
        notes = [f"{len(shown)} discoveries are shown; --out or --json gives every test", *notes]
    problems = decisions["reason"].dropna().unique().tolist()
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"{len(problems) - _MOST_PROBLEMS:,} more; see --out"]
    about = decisions.attrs
    output.print_text(
        *(f"not tested: {problem}" for problem in problems),
        *(f"note: {note}" for note in notes),
        *_summary(decisions),
        f"Rule {about['rule']} at alpha {about['alpha']:g} controls {about['guarantee']}.",
        f"Kept in the stream '{stream}'." if stream else "Nothing was stored; see --stream.",
    )


def _readable(decisions: "pd.DataFrame") -> "pd.DataFrame":
    ends = zip(decisions["low"], decisions["high"], strict=True)
    verdict = decisions["status"].replace("finished", "no discovery")
    intervals: Any = [(low, high) if low == low else None for low, high in ends]
    table = decisions.assign(
        relative=decisions["relative_effect"].map("{:+.2%}".format, na_action="ignore"),
        interval=intervals,
        decision=verdict.mask(decisions["rejected"], decisions["direction"].fillna("discovery")),
    )
    names = ("id", "control", "look", "effect", "relative", "interval", "p_value", "level")
    return table[[n for n in (*names, "decision") if n in table and table[n].notna().any()]]


def _summary(decisions: "pd.DataFrame") -> list[str]:
    statuses, directions = (decisions[name].value_counts() for name in ("status", "direction"))
    counts = {
        "Experiments": decisions["experiment"].nunique(),
        "tests": len(decisions) - statuses.get("guardrail", 0),
        "discoveries": decisions["rejected"].sum(),
    }
    more = {"gains": directions.get("gain"), "harms": directions.get("harm")}
    more |= {status: statuses.get(status) for status in ("running", "abandoned", "invalid")}
    counts |= {name: count for name, count in more.items() if count}
    lines = [", ".join(f"{name}: {count:,}" for name, count in counts.items()) + "."]
    if "days_early" in decisions and len(early := decisions["days_early"].dropna()):
        lines.append(
            f"Discoveries came {early.mean():.1f} days before their experiment's end on average "
            f"(median {early.median():.1f}); {(early > 0).sum():,} of {len(early):,} came early."
        )
    return lines
