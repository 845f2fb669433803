"""Commands that judge rules: `compare` and `report`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import alphainvest as ai
from alphainvest.cli import options, output, reading
from alphainvest.cli.parsing import Argument, Commands, Option
from alphainvest.errors import InputError, NotFoundError

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.inputs.table import TestTable
    from alphainvest.offline.report import Summary

commands = Commands()

Rules = Annotated[
    list[str] | None,
    Option("The rules to compare, or all.  [default: seven usual ones]", "A,B"),
]
Truth = Annotated[
    str | None,
    Option("Says which effects are real.  [default: truth, if there]", "COLUMN"),
]
Out = Annotated[
    str | None,
    Option("Write the table to a .csv, .xlsx, .parquet or .jsonl file.", "FILE"),
]

_ARGUMENTS = {
    *("frame", "source", "path", "rules", "context", "truth", "usual", "title", "progress"),
    *("runs", "jobs", "dask"),
}


@commands.command()
def compare(
    file: reading.File,
    table: reading.HistoryOptions,
    rules: Rules = None,
    alpha: options.Alpha = None,
    context: options.ContextColumns = None,
    truth: Truth = None,
    out: Out = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    json: options.Json = False,
) -> None:
    """Replay a file of past tests through several rules, side by side."""
    reading.check_out(out, file, json)
    tests, arguments = _read(file, table, context, truth, settings_of(None, alpha, seed, option))
    with output.progress_bar("Comparing") as progress:
        result = ai.compare(tests, _names(rules), progress=progress, **arguments)
    if delivered(result, out, json):
        return
    about = result.attrs
    output.print_text(f"{about['tests']:,} tests, alpha {about['alpha']:g}", "")
    headings = {"above_alpha": f"with p > {about['alpha']:g}", "false_share": "false share"}
    headings |= {"true_discoveries": "true", "false_discoveries": "false"}
    print_table(result.round(3).rename(columns=headings))
    output.print_text(
        "Choose a rule for future tests: keeping the best one here voids the guarantee."
    )


@commands.command()
def report(
    source: Annotated[str, Argument("A file of tests, or a stored stream.", "FILE|STREAM")],
    table: reading.HistoryOptions,
    out: Annotated[str, Option("The page to write.", "FILE")] = "report.html",
    rule: options.RuleName = None,
    alpha: options.Alpha = None,
    context: options.ContextColumns = None,
    rules: Rules = None,
    truth: Truth = None,
    usual: Annotated[float, Option("Your team calls a p-value at or below this a win.")] = 0.05,
    title: Annotated[str | None, Option("The page's heading.")] = None,
    stream: Annotated[bool, Option("It is a stream, even if a file has its name.")] = False,
    storage: options.Storage = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    json: options.Json = False,
) -> None:
    """Write one self-contained web page that says which wins hold up."""
    from alphainvest.offline.report import check_name

    if out != "-":
        check_name(out)
    elif json:
        raise InputError("--out - and --json both print to standard output; choose one")
    settings = settings_of(rule, alpha, seed, option)
    shown: dict[str, Any] = {"rules": _names(rules), "usual": usual}
    with output.progress_bar("Reporting") as progress:
        if stream or not (source == "-" or table.query or Path(source).expanduser().exists()):
            with _open(source, storage, stream) as stored:
                if table != reading.HistoryOptions():
                    raise InputError(f"'{source}' is a stream, so it takes no options for files")
                names = _names(context)
                page = ai.report(
                    stored, title=title, context=names, truth=truth, **shown, **settings
                )
        else:
            tests, arguments = _read(source, table, context, truth, settings)
            # A database's address may hold a password.
            name = "Tests" if source == "-" or table.query else Path(source).name
            title = title or name + ("" if table.shuffle is None else ", in shuffled order")
            page = ai.report(tests, title=title, progress=progress, **shown, **arguments)
    if out == "-":
        sys.stdout.buffer.write(page.html.encode(errors="replace"))
        return
    page.save(out)
    if json:
        output.print_json({"out": out, **vars(page.summary), "comparison": page.comparison})
    else:
        output.print_text(*_summary_lines(page.summary), f"The report is in {out}.")


def _names(listed: list[str] | None) -> list[str] | None:
    return None if listed is None else options.split_names(listed)


def settings_of(
    rule: str | None,
    alpha: float | None,
    seed: int | None,
    option: list[str] | None,
    also_taken: Iterable[str] = (),
) -> dict[str, Any]:
    """The rules' settings. `-o` must not reach the other arguments of the library's functions."""
    settings = options.rule_settings(rule, alpha, seed, option)
    if taken := {*_ARGUMENTS, *also_taken} & set(settings):
        raise InputError(f"'{min(taken)}' is no option of a rule; see --help")
    return settings


def _read(
    file: str,
    table: reading.HistoryOptions,
    context: list[str] | None,
    truth: str | None,
    settings: dict[str, Any],
) -> "tuple[TestTable, dict[str, Any]]":
    """A file's tests, and the arguments that go with them."""
    columns = [truth] if truth else []
    tests = table.read_tests(file, context=options.split_names(context), columns=columns)
    return tests, reading.load_history(settings, list(tests.columns)) | {"truth": truth}


def _open(name: str, storage: str | None, certain: bool) -> "ai.Stream":
    try:
        return ai.open_stream(name, storage, create=False)
    except (NotFoundError, InputError) as error:
        if certain:
            raise
        if "://" in name:
            raise InputError("to read a database, add --query; for a stream, --storage") from None
        raise NotFoundError(f"there is no file '{name}', and {error}") from None


def delivered(result: "pd.DataFrame", out: str | None, json: bool) -> bool:
    """Write the table where it was asked for, and say whether standard output is now taken."""
    if out:
        ai.tables.write_table(result, out)
    if json:
        output.print_json({**result.attrs, "rules": result})
    return json or out == "-"


def print_table(result: "pd.DataFrame") -> None:
    """The counts, then the long text as notes below them."""
    output.print_frame(result.drop(columns=["online", "assumption", "note"]))
    output.print_text("")
    assumed = result[result["assumption"] != ""]
    for (controls, assumption), rows in assumed.drop_duplicates("rule").groupby(
        ["guarantee", "assumption"], sort=False
    ):
        output.print_text(f"{', '.join(rows['rule'])}: {controls}, if {assumption}.")
    for note, rows in result[result["note"] != ""].groupby("note", sort=False):
        output.print_text(f"{', '.join(rows['rule'])}: {note}.")


def _summary_lines(summary: "Summary") -> list[str]:
    return [
        f"Tests: {summary.tests:,}. Discoveries: {summary.discoveries:,} "
        f"({summary.rule}, alpha {summary.alpha:g}).",
        f"Wins at p <= {summary.usual:g}: {summary.wins:,}, "
        f"of which {summary.wins_lost:,} do not hold up.",
        *([f"Harms found: {summary.harms:,}."] if summary.harms else []),
        *([str(summary.worth)] if summary.worth.wins else []),
        f"Guarantee: {summary.guarantee}.",
        *(f"Warning: {found.title}. {found.detail}" for found in summary.findings if found.serious),
    ]
