"""The `alphainvest` command. Command modules import heavy libraries only when a command runs."""

import atexit
import gc
import io
import os
import sys
from functools import partial
from typing import Annotated

import typer

from alphainvest.cli import (
    ab,
    experiments,
    files,
    flags,
    ledger,
    offline,
    regression,
    rules,
    screening,
    serve,
    simulate,
    streams,
    worth,
)
from alphainvest.errors import AlphaInvestError
from alphainvest.wording import arguments_spelt_by, printable

app = typer.Typer(
    help="Decide each test as it arrives, and keep the false discovery rate under a target.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    files,
    streams,
    ledger,
    rules,
    offline,
    simulate,
    ab,
    experiments,
    worth,
    regression,
    screening,
    serve,
):
    app.add_typer(module.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"alphainvest {version('alphainvest')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    context.with_resource(arguments_spelt_by(partial(flags.spell, context)))


def main() -> None:
    """Run a command, and turn an expected failure into one line on standard error."""
    # Importing pandas and numba makes many objects and little garbage: looking for it is wasted.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has ≤ or α
    try:
        app()
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (AlphaInvestError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(1)
