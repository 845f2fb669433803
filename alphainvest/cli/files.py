"""Commands that decide a file of tests: `replay` and `feed`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import alphainvest as ai
from alphainvest.cli import options, output, reading
from alphainvest.cli.parsing import Commands, Option
from alphainvest.errors import AlphaInvestError

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.inputs.table import TestTable

commands = Commands()

By = Annotated[str | None, Option("Replay each value as a stream of its own.", "COLUMN")]
Jobs = Annotated[int | None, Option("Processes for --by.  [default: all cores]")]
Dask = Annotated[str | None, Option("A Dask scheduler for --by.", "ADDRESS")]


@commands.command()
def replay(
    file: reading.File,
    table: reading.HistoryOptions,
    rule: options.RuleName = None,
    alpha: options.Alpha = None,
    context: options.ContextColumns = None,
    out: reading.Out = None,
    by: By = None,
    jobs: Jobs = None,
    dask: Dask = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    json: options.Json = False,
) -> None:
    """Decide a file of past tests as a rule would have, and store nothing."""
    from alphainvest.cli import decisions

    reading.check_out(out, file, json)
    tests = table.read_tests(file, options.split_names(context), by)
    settings = options.rule_settings(rule, alpha, seed, option)
    settings = reading.load_history(settings, list(tests.columns))
    with output.progress_bar("Replaying") as progress:
        decided = ai.replay(tests, jobs=jobs, dask=dask, progress=progress, **settings)
    about = {name: decided.attrs[name] for name in ("rule", "alpha", "guarantee", "features")}
    about["order"] = decisions.order_in_words(tests)
    decisions.present(tests, decided, about, out, json)


@commands.command()
def feed(
    name: options.StreamName,
    file: reading.File,
    table: reading.HistoryOptions,
    rule: options.RuleName = None,
    alpha: options.Alpha = None,
    context: options.ContextColumns = None,
    storage: options.Storage = None,
    out: reading.Out = None,
    seed: options.Seed = None,
    option: options.RuleOptions = None,
    json: options.Json = False,
) -> None:
    """Decide a file of tests and store them in a stream, which is created if need be.

    It is safe to feed a file again: tests that are already stored keep their decisions.
    JSON Lines on standard input are decided as they arrive.
    """
    from alphainvest.cli import decisions
    from alphainvest.inputs.arriving import arriving_tests, is_json_lines

    reading.check_out(out, file, json)
    settings = options.rule_settings(rule, alpha, seed, option)
    wanted = options.split_names(context)
    pipe: Any = sys.stdin.buffer if file == "-" else None
    if pipe and not out and table.shuffle is None and is_json_lines(pipe):
        arrivals = arriving_tests(pipe, wanted, table.reading(), table.trusted())
        _feed_lines(name, storage, settings, arrivals, json)
        return
    tests = table.read_tests(file, context=wanted)
    with _open(name, storage, settings, tests) as stream:
        before = stream.status()
        waiting: Any = stream.running()["id"] if before.running else []
        with output.progress_bar("Feeding") as progress:
            decided = stream.test_many(tests, progress=progress)
        status = stream.status()
    about = {"rule": status.rule, "alpha": status.alpha, "guarantee": status.guarantee}
    about |= {
        "order": decisions.order_in_words(tests),
        "added": status.tests - before.tests,
        "ended": _ended(decided, waiting),
    }
    decisions.present(tests, decided, about | {"stream": status}, out, json)


def _ended(decided: "pd.DataFrame", waiting: Any) -> int:
    """How many of the tests that were running have now ended."""
    if not len(waiting):
        return 0
    return int((decided["id"].isin(waiting) & (decided["status"] != "running")).sum())


def _open(
    name: str, storage: str | None, settings: dict[str, Any], tests: "TestTable"
) -> "ai.Stream":
    context = list(tests.columns.values())
    if "history" in settings:
        settings = reading.load_history(settings, context)
        settings |= {"context": context, "trust": tests.origin.trusted}
    return ai.open_stream(name, storage, **settings)


def _feed_lines(
    name: str,
    storage: str | None,
    settings: dict[str, Any],
    arrivals: "Iterator[TestTable]",
    json: bool,
) -> None:
    """Print each decision as soon as it is stored."""
    from alphainvest.cli import decisions

    stream, last = None, None
    with ExitStack() as stack:
        try:
            for tests in arrivals:
                stream = stream or stack.enter_context(_open(name, storage, settings, tests))
                decided = stream.test_many(tests)
                last = tests.frame.index[-1]
                decisions.print_each(decided, json)
        except AlphaInvestError as error:
            done = f"The rows up to {last} are stored" if last else "Nothing was stored"
            raise type(error)(f"{error}. {done}; it is safe to send all again") from None
        if stream and not json:
            output.print_text(*decisions.stream_lines(stream.status()))
