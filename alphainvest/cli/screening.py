"""`alphainvest screen`: from a model's scores to decisions."""

from typing import Annotated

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
from alphainvest.cli.parsing import Argument, Commands, Option

commands = Commands()

_MOST_ROWS = 30


@commands.command()
def screen(
    file: reading.File,
    negatives: Annotated[str, Argument("A file of cases known to be negative.", "NEGATIVES")],
    options: reading.TableOptions,
    score: Annotated[str, Option("The scores; higher is more suspicious.", "COLUMN")] = "score",
    context: ContextColumns = None,
    strata: Annotated[
        list[str] | None,
        Option("Compare a case with negatives that share these labels.", "A,B"),
    ] = None,
    id: Annotated[str | None, Option("Names the cases.  [default: id]", "COLUMN")] = None,
    risk: Annotated[float, Option("The chance that the negatives void the guarantee.")] = 0.05,
    smooth: Annotated[int | None, Option("Let coins spread the p-values' steps.", "SEED")] = None,
    trust: Annotated[list[str] | None, Option("Overrule these guards.", "order,context")] = None,
    stream: Annotated[
        str | None, Option("Decide and keep the cases in this stream.", "NAME")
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
