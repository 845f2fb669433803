"""`alphainvest screen`: from a model's scores to decisions."""

from typing import Annotated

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

commands = typer.Typer()

_MOST_ROWS = 30


@commands.command()
@reading.with_file_options
def screen(
    file: reading.File,
    negatives: Annotated[
        str, typer.Argument(metavar="NEGATIVES", help="A file of cases known to be negative.")
    ],
    options: reading.TableOptions,
    score: Annotated[
        str, typer.Option(metavar="COLUMN", help="The scores; higher is more suspicious.")
    ] = "score",
    context: ContextColumns = None,
    strata: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Compare a case with negatives that share these labels."),
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="Names the cases.  [default: id]")
    ] = None,
    risk: Annotated[
        float, typer.Option(help="The chance that the negatives void the guarantee.")
    ] = 0.05,
    smooth: Annotated[
        int | None, typer.Option(metavar="SEED", help="Let coins spread the p-values' steps.")
    ] = None,
    trust: Annotated[
        list[str] | None, typer.Option(metavar="order,context", help="Overrule these guards.")
    ] = None,
    stream: Annotated[
        str | None, typer.Option(metavar="NAME", help="Decide and keep the cases in this stream.")
    ] = None,
    storage: Storage = None,
    rule: RuleName = None,
    alpha: Alpha = None,
    seed: Seed = None,
    option: RuleOptions = None,
    out: reading.Out = None,
    json: Json = False,
) -> None:
    """Screen cases by a model's scores, against the scores of known negatives."""
    from alphainvest import screening, tables

    for source in (file, negatives):
        reading.check_out(out, source, json)
    keys = [*split_names(strata), *split_names(context)]
    settings = reading.load_history(rule_settings(rule, alpha, seed, option), keys)
    result = screening.screen(
        options.read_table(file, [id or "id"]),
        options.read_table(negatives),
        score,
        context=split_names(context),
        strata=split_names(strata),
        id=id,
        risk=risk,
        smooth=smooth,
        stream=stream,
        storage=storage if stream else None,
        trust=split_names(trust),
        **settings,
    )
    if out:
        tables.write_table(result, out)
    if out == "-":
        return
    found = result[result["rejected"]].drop(columns=["rejected", "reason"])
    if json:
        output.print_json({"discoveries": len(found), **result.attrs, "cases": result})
        return
    output.print_text(f"{len(found):,} discoveries among {len(result):,} cases.")
    if len(found):
        output.print_frame(found.head(_MOST_ROWS).reset_index())
    if len(found) > _MOST_ROWS:
        print(f"These are the first {_MOST_ROWS}; --out and --json give every case.")
    output.print_text(f"Controls {result.attrs['guarantee']}.")
    if result.attrs["advice"]:
        output.print_text(result.attrs["advice"])
