"""Annotated functions become commands, and every command can be found."""

import dataclasses
import importlib
import pkgutil
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner

import alphainvest.cli
from alphainvest.cli.app import COMMANDS_BY_MODULE
from alphainvest.cli.parsing import Argument, Commands, Option


@dataclasses.dataclass
class Shared:
    day_first: Annotated[bool | None, Option("Which.", flags="--day-first/--month-first")] = None


commands = Commands()


@commands.command()
def echo(
    shared: Shared,
    reason: Annotated[str, Option("Why.", envvar="ECHO_REASON")],
    file: Annotated[Path, Argument("What to read.")],
    level: Annotated[float | None, Argument("How low.", "P")] = None,
    limit: Annotated[int, Option("How many.", least=1)] = 5,
    names: Annotated[list[str] | None, Option("Who.", flags="--name -n")] = None,
    plain: Annotated[bool, Option("Plainly.")] = False,
):
    return (reason, file, level, limit, names, plain, shared.day_first)


def call(words, **settings):
    return CliRunner().invoke(commands, ["echo", *words.split()], **settings)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a --reason r", ("r", Path("a"), None, 5, None, False, None)),
        ("a 0.5 --reason r --limit 2 --plain", ("r", Path("a"), 0.5, 2, None, True, None)),
        ("a -n x --name y --day-first", ("env", Path("a"), None, 5, ["x", "y"], False, True)),
        ("a --month-first", ("env", Path("a"), None, 5, None, False, False)),
    ],
)
def test_a_function_gets_what_its_annotations_say(words, expected):
    result = call(words, standalone_mode=False, env={"ECHO_REASON": "env"})
    assert result.return_value == expected


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("a", "--reason"),
        ("--reason r", "FILE"),
        ("a x --reason r", "P"),
        ("a --limit 0", "--limit"),
    ],
)
def test_a_missing_or_bad_value_is_named(words, named):
    result = call(words)
    assert result.exit_code == 2
    assert named in result.output.splitlines()[-1]


def test_a_bounded_number_may_have_a_fraction(cli):
    cli("start", "s", "a")
    assert cli("abandon", "s", "--older-than", "0.5", "--json").stdout == "[]\n"
    assert cli("abandon", "s", "--older-than", "-0.5").returncode == 2


def test_help_describes_each_argument_once():
    text = call("--help").output
    assert "[OPTIONS] FILE [P]" in text
    assert text.count("What to read.") == 1


def test_the_table_of_commands_is_what_the_modules_define():
    defined = {}
    for found in pkgutil.iter_modules(alphainvest.cli.__path__):
        module = importlib.import_module(f"alphainvest.cli.{found.name}")
        if hasattr(module, "commands"):
            defined[found.name] = " ".join(module.commands.commands)
    assert defined == COMMANDS_BY_MODULE
