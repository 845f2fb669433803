"""Commands that read, check, adjust or move a stored stream."""

from pathlib import Path
from typing import Annotated, Any

import alphainvest as ai
from alphainvest.cli import options, output
from alphainvest.cli.parsing import Argument, Commands, Option
from alphainvest.cli.streams import Facts, TestId, parse_facts

commands = Commands()

_SHOWN_ROWS = 50
_SHOWN_COLUMNS = ["id", "p_value", "level", "rejected", "wealth", "status", "group", "started_at"]


@commands.command()
def streams(storage: options.Storage = None, json: options.Json = False) -> None:
    """List the stored streams."""
    statuses = []
    for name in ai.list_streams(storage):
        with ai.open_stream(name, storage, create=False) as stream:
            statuses.append(stream.status())
    if json:
        output.print_json(statuses)
        return
    columns = ["name", "rule", "alpha", "tests", "discoveries", "running", "wealth", "next_level"]
    output.print_rows(columns, ([getattr(each, name) for name in columns] for each in statuses))


@commands.command()
def status(
    name: options.StreamName, storage: options.Storage = None, json: options.Json = False
) -> None:
    """Show a stream's wealth, its next level and the guarantee that it has."""
    with ai.open_stream(name, storage, create=False) as stream:
        _show_status(stream.status(), json)


@commands.command()
def grant(
    name: options.StreamName,
    rewards: Annotated[float, Argument("How much, in what one discovery earns.")],
    reason: Annotated[str, Option("Why. The same grant sent again adds nothing.")],
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Add wealth to a stream. Its guarantee then allows for that."""
    with ai.open_stream(name, storage, create=False) as stream:
        _show_status(stream.grant(rewards, reason), json)


@commands.command()
def change(
    name: options.StreamName,
    alpha: Annotated[float | None, Option("A new error target.")] = None,
    option: options.RuleOptions = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Change alpha or the rule's options from the next test on, and keep the wealth."""
    with ai.open_stream(name, storage, create=False) as stream:
        _show_status(stream.change(**options.rule_settings(None, alpha, None, option)), json)


@commands.command()
def upgrade(
    name: options.StreamName, storage: options.Storage = None, json: options.Json = False
) -> None:
    """Move a stream from an earlier release to today's version of its rule and today's defaults."""
    with ai.open_stream(name, storage, create=False) as stream:
        _show_status(stream.upgrade(), json)


def _show_status(found: ai.Status, json: bool) -> None:
    if json:
        output.print_json(found)
        return
    settings = [f"{k}={output.cell(v)}" for k, v in found.settings.items() if v is not None]
    output.print_fields(vars(found) | {"settings": ", ".join(settings), "advice": None})
    output.print_text(*found.advice)


@commands.command()
def running(
    name: options.StreamName,
    limit: Annotated[int | None, Option("Only the oldest tests.", least=1)] = None,
    after: Annotated[int | None, Option("Go on after the test at this position.")] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """List the tests that have started and not ended, with their age and stake."""
    with ai.open_stream(name, storage, create=False) as stream:
        tests = stream.running(limit, after=after)
    if json:
        output.print_json(tests)
    else:
        output.print_frame(tests.assign(age=tests["age"].dt.round("s")))


@commands.command()
def history(
    name: options.StreamName,
    limit: Annotated[
        int | None, Option("Only the latest tests. A table shows 50 by default.", least=1)
    ] = None,
    out: Annotated[Path | None, Option("Write a .csv, .parquet, .jsonl or .xlsx file.")] = None,
    outcome: Annotated[
        str | None, Option("Only a 'discovery', 'no discovery', or this status.")
    ] = None,
    context: Facts = None,
    since: Annotated[str | None, Option("Only tests that started then or later.", "DATE")] = None,
    until: Annotated[str | None, Option("Only tests that started before then.", "DATE")] = None,
    matching: Annotated[str | None, Option("Only ids that hold this, in any case.", "TEXT")] = None,
    side: Annotated[bool, Option("List experiments' harms and other metrics instead.")] = False,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Show a stream's tests in order of start. With --context, only those that have those facts."""
    filters: dict[str, Any] = {"outcome": outcome, "since": since, "until": until}
    filters |= {"matching": matching, "context": parse_facts(context), "side": side}
    with ai.open_stream(name, storage, create=False) as stream:
        if json and limit is None and out is None:
            _print_pages(stream, filters)
            return
        if limit is None and out is None:
            limit = _SHOWN_ROWS
        tests = stream.history(limit, newest_first=bool(limit), **filters)
        tests = tests[::-1] if limit else tests
        total = (found := stream.status()).tests + found.invalid
    if out is not None:
        ai.tables.write_table(tests, out)
    if json:
        output.print_json(tests)
    elif out is not None:
        output.print_text(f"Wrote {len(tests):,} tests to {out}.")
    else:
        shown = [name for name in _SHOWN_COLUMNS if name != "group" or tests[name].notna().any()]
        output.print_frame(tests[shown])
        if any(filters.values()):
            if len(tests) == limit:
                output.print_text(f"The last {limit:,} that match; --out or --json gives all.")
        elif total > len(tests):
            output.print_text(f"The last {len(tests):,} of {total:,}; --out or --json gives all.")


@commands.command()
def explain(
    name: options.StreamName,
    test_id: TestId,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Say why a test got its level, and which features the learner finds useful."""
    with ai.open_stream(name, storage, create=False) as stream:
        explanation = stream.explain(test_id)
    if json:
        output.print_json(explanation)
    else:
        output.print_text(*explanation.lines)


@commands.command()
def verify(
    name: options.StreamName, storage: options.Storage = None, json: options.Json = False
) -> None:
    """Recompute every decision from the log, and fail at the first that differs."""
    with (
        ai.open_stream(name, storage, create=False) as stream,
        output.progress_bar("verify") as bar,
    ):
        events = stream.verify(bar)
    sentence = f"Verified {name}: all {events:,} events agree with the rule and their hashes."
    _done({"stream": name, "verified": True, "events": events}, json, sentence)


@commands.command()
def export(
    name: options.StreamName,
    file: Annotated[Path, Argument("JSON Lines; gzipped if it ends in .gz.")],
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Write a whole stream, models included, to a file."""
    with (
        ai.open_stream(name, storage, create=False) as stream,
        output.progress_bar("export") as bar,
    ):
        stream.export(file, bar)
    _done({"stream": name, "file": str(file)}, json, f"Exported {name} to {file}.")


@commands.command("import")
def import_(
    file: Annotated[Path, Argument("A file written by `alphainvest export`.")],
    name: Annotated[str | None, Option("A new name for the stream.")] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Copy an exported stream into a database, verified and whole, or not at all."""
    with output.progress_bar("import") as bar, ai.import_stream(file, storage, name, bar) as stream:
        found = stream.status()
    _done(found, json, f"Imported and verified {found.name}: {found.tests:,} tests.")


def _done(result: object, json: bool, sentence: str) -> None:
    if json:
        output.print_json(result)
    else:
        output.print_text(sentence)


def _print_pages(stream: "ai.Stream", filters: dict[str, Any]) -> None:
    """One JSON list, written a page at a time."""
    from alphainvest.serialise import to_json

    separator = b"["
    for page in stream.history_pages(**filters):
        if len(page):
            output.print_bytes(separator + to_json(page)[1:-1])
            separator = b","
    output.print_bytes(b"[]\n" if separator == b"[" else b"]\n")
