"""`alphainvest ab`: from a file of experiments to decisions."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import alphainvest as ai
from alphainvest.cli import output, reading, verdicts
from alphainvest.cli.options import (
    Alpha,
    ContextColumns,
    Json,
    RuleName,
    RuleOptions,
    Seed,
    StoppingOptions,
    Storage,
    rule_settings,
    split_names,
)
from alphainvest.cli.parsing import Commands, Option
from alphainvest.errors import InputError, about

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.ab import Results

commands = Commands()


@commands.command()
def ab(
    file: reading.File,
    stopping: StoppingOptions,
    options: reading.TableOptions,
    stream: Annotated[str | None, Option("Keep the decisions in this stream.", "NAME")] = None,
    storage: Storage = None,
    metrics: Annotated[
        list[str] | None, Option("The first is primary, and alone wins.  [default: all]", "A,B/C")
    ] = None,
    guardrails: Annotated[
        list[str] | None, Option("Metrics on which a harm vetoes a win.", "A,B")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, Option("Metrics whose fall is a gain.", "A,B")
    ] = None,
    covariate: Annotated[
        list[str] | None, Option("Adjust a metric by CUPED. Repeat for more.", "METRIC=COLUMN")
    ] = None,
    rank: Annotated[list[str] | None, Option("Metrics to compare by their ranks.", "A,B")] = None,
    rates: Annotated[
        list[str] | None, Option("Columns that count the units which did something.", "A,B")
    ] = None,
    control: Annotated[str | None, Option("The control arm.", "ARM")] = None,
    any_arm: Annotated[bool, Option("Ask only whether any arm differs.")] = False,
    split: Annotated[
        str | None, Option("Check the counts against this planned split.", "equal|90:10|A=9,B=1")
    ] = None,
    alternative: Annotated[
        str, Option("Of treatment minus control.", "two-sided|greater|less")
    ] = "two-sided",
    margin: Annotated[float, Option("The effect under the null.")] = 0.0,
    plain: Annotated[bool, Option("Textbook tests, with no guard against skew.")] = False,
    planned_size: Annotated[
        int | None, Option("Rows are looks at tests that end at N units in both arms.", "N")
    ] = None,
    ended: Annotated[bool, Option("Each test's last look in the file ends it.")] = False,
    daily: Annotated[
        bool | None,
        Option("Rows are each day's own totals: add them up.", flags="--daily/--cumulative"),
    ] = None,
    stagger: Annotated[
        float, Option("Between the starts of experiments with looks but no dates.", "DAYS")
    ] = 7.0,
    name: Annotated[str | None, Option("The experiment, if no column names it.", "TEXT")] = None,
    column: Annotated[
        list[str] | None, Option("A column's role, as in arm=cell. Repeat for more.", "ROLE=NAME")
    ] = None,
    table: Annotated[
        str | None, Option("Add up this table's units inside the database FILE.", "NAME")
    ] = None,
    layout: Annotated[str | None, Option("What a row is.", "units|arms|pairs")] = None,
    context: ContextColumns = None,
    trust: reading.Trust = None,
    history: Annotated[
        str | None, Option("Earlier experiments, with the same columns, to learn from.", "FILE")
    ] = None,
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
    With --stream, the exit status is 3 if some experiments have problems and the rest were stored.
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
    settings = reading.load_history(settings, list(results.estimates.context.columns))
    deciding = stopping.given() | {"stagger": stagger, "trust": split_names(trust)}
    if history is not None:
        if "history" in settings:
            raise InputError("give --history or -o history, not both")
        with about("in the file given as --history"):
            deciding["history"] = analysis(read_experiments(history, labels))
    decisions = _decide(results, stream, storage, settings, deciding)
    if out:
        tables.write_table(decisions, out)
    if json:
        output.print_json({**decisions.attrs, "tests": decisions})
    elif out != "-":
        verdicts.show_table(decisions, stream)
    # A file that is only read may well have a test with bad data. A daily job must be told.
    if stream is not None or results.problems:
        verdicts.exit_for(decisions.attrs["problems"])
    verdicts.report_problems(decisions.attrs["problems"])


def read_experiments(file: str, labels: Sequence[str] = ()) -> "pd.DataFrame":
    """A second file of experiments. The options that say how the first is laid out do not apply."""
    from alphainvest.ab.columns import LABELS
    from alphainvest.inputs.platforms import TEXT_COLUMNS
    from alphainvest.tables import read_table

    return read_table(file, text_columns=[*LABELS, *TEXT_COLUMNS, *labels])


def _decide(
    results: "Results",
    name: str | None,
    storage: str | None,
    settings: dict[str, Any],
    options: dict[str, Any],
) -> "pd.DataFrame":
    from alphainvest.experiments import decide

    with output.progress_bar("deciding") as progress:
        if name is None:
            return decide(results, progress=progress, **options, **settings)
        with ai.open_stream(name, storage, **settings) as stream:
            return decide(results, stream, progress=progress, **options)


def _pairs(items: list[str], form: str) -> dict[str, str]:
    parts = [item.partition("=") for item in items]
    for key, equals, _ in parts:
        if not equals:
            raise InputError(f"'{key}' has no value; write it as {form}")
    return {key.strip(): value.strip() for key, _, value in parts}
