"""The `alphainvest` command. Command modules import heavy libraries only when a command runs."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from functools import partial

import click

from alphainvest import lazy
from alphainvest.cli import flags
from alphainvest.cli.parsing import Commands
from alphainvest.errors import AlphaInvestError
from alphainvest.wording import arguments_spelt_by, printable

COMMANDS_BY_MODULE = {
    "files": "replay feed",
    "streams": "test start finish abandon cancel retract",
    "ledger": "streams status grant change upgrade running history explain verify export import",
    "rules": "rules",
    "offline": "compare report",
    "simulate": "simulate",
    "ab": "ab",
    "experiments": "experiment",
    "worth": "worth",
    "regression": "regress select",
    "screening": "screen",
    "serve": "serve",
}
_HOMES = {name: home for home, names in COMMANDS_BY_MODULE.items() for name in names.split()}


class _OnDemand(Mapping[str, click.Command]):
    """Every command by its name. Only the module of one that is asked for is imported."""

    def __getitem__(self, name: str) -> click.Command:
        module = importlib.import_module(f"alphainvest.cli.{_HOMES[name]}")
        command: click.Command = module.commands.commands[name]
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_HOMES)

    def __len__(self) -> int:
        return len(_HOMES)


@click.group(cls=Commands, commands=_OnDemand())
@click.version_option(package_name="alphainvest", message="alphainvest %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Decide each test as it arrives, and keep the false discovery rate under a target."""
    context.with_resource(arguments_spelt_by(partial(flags.spell, context)))


def main() -> None:
    """Run a command, and turn an expected failure into one line on standard error."""
    # Importing pandas and numba makes many objects and little garbage: looking for it is wasted.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Let OpenBLAS's idle threads sleep sooner: while they spin, they slow the imports.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    lazy.one_job = True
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
