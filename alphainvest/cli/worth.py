"""The command that says what a stored stream's wins are worth."""

from typing import TYPE_CHECKING, Annotated, Any

import alphainvest as ai
from alphainvest.cli import options, output
from alphainvest.cli.parsing import Commands, Option

if TYPE_CHECKING:
    from collections.abc import Sequence

    from alphainvest.worth import Total, Worth

commands = Commands()


@commands.command()
def worth(
    name: options.StreamName,
    by: Annotated[
        str | None,
        Option("Total the wins by this context key.  [default: team]", "KEY"),
    ] = None,
    period: Annotated[
        str, Option("And by when they were decided.", "month|quarter|year")
    ] = "quarter",
    out: Annotated[
        str | None,
        Option("Write each test's expected effect to this file.", "FILE"),
    ] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Say what a stream's wins are worth, once luck is taken out."""
    from alphainvest.cli.reading import check_out
    from alphainvest.experiments.appraising import appraise

    check_out(out, None, json)
    asked: Any = period
    with ai.open_stream(name, storage, create=False) as stream:
        appraisal = appraise(stream)
    found = appraisal.worth(by, asked)
    if out:
        ai.tables.write_table(appraisal.expected_effects(), out)
    if json:
        output.print_json(found)
    elif out != "-":
        _show(found)


def _show(found: "Worth") -> None:
    output.print_text(f"Wins: {found.wins:,}. Harms: {found.harms:,}.", str(found))
    if found.total and found.total.wins < found.wins:
        counted = "those with a standard error, and only the best arm of an experiment"
        output.print_text(f"It counts {found.total.wins:,} wins: {counted}.")
    if traffic := found.traffic:
        output.print_text(
            f"Ended experiments took {traffic.used:,.0f} units, "
            f"{traffic.used / traffic.planned:.0%} of their plans."
        )
    _show_totals("metric", found.metrics)
    _show_totals(found.by or "", found.groups)
    _show_totals(found.period, found.periods)


def _show_totals(heading: str, totals: "Sequence[Total]") -> None:
    if totals:
        output.print_text("")
        output.print_rows(
            [heading, "wins", "expected", "low", "high", "measured"],
            (
                [each.label, each.wins]
                + [each.text(sum_) for sum_ in (each.expected, each.low, each.high, each.measured)]
                for each in totals
            ),
        )
