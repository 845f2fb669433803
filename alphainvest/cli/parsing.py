"""Commands as annotated functions, parsed by Click.

    commands = Commands()

    @commands.command()
    def compare(
        file: Annotated[str, Argument("A table of tests.", "FILE")],
        options: HistoryOptions,
        alpha: Annotated[float, Option("The error target.")] = 0.05,
    ) -> None: ...

A parameter with no default is required, a `bool` is a flag, and a `list` may be repeated.
A dataclass holds options that several commands share; they are listed last.

Typer does the same, but loading it and Pydantic takes a fifth of a short command's time.
"""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import click


class Option(NamedTuple):
    """Marks a parameter as an option.

    Attributes:
        help: Its line in `--help`.
        metavar: What stands for its value there.
        flags: Its spellings, with spaces between, if not `--` and the parameter's name.
        envvar: The environment variable that stands in for it.
        least: The lowest number that it takes; `most` is the highest.
    """

    help: str
    metavar: str | None = None
    flags: str | None = None
    envvar: str | None = None
    least: float | None = None
    most: float | None = None


class Argument(NamedTuple):
    """Marks a parameter as positional. `metavar` is its name in `--help`."""

    help: str
    metavar: str | None = None


class Command(click.Command):
    """A command whose options and arguments are those of its function's signature."""

    def __init__(self, name: str, callback: Callable[..., None], **settings: Any) -> None:
        self._groups: dict[str, Any] = {}
        self._fields: dict[str, inspect.Parameter] = {}
        for parameter in inspect.signature(callback).parameters.values():
            if dataclasses.is_dataclass(parameter.annotation):
                self._groups[parameter.name] = parameter.annotation
            else:
                self._fields[parameter.name] = parameter
        for group in self._groups.values():
            self._fields |= inspect.signature(group).parameters
        settings["params"] = [_for_click(field) for field in self._fields.values()]
        super().__init__(name, callback=callback, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        given = {name: _as_list(value) for name, value in ctx.params.items()}
        for name, group in self._groups.items():
            fields = [field.name for field in dataclasses.fields(group)]
            given[name] = group(**{field: given.pop(field) for field in fields})
        assert self.callback is not None
        return self.callback(**given)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Describe the arguments too, as Click does only from version 8.5."""
        arguments = [
            (mark.metavar or name.upper(), mark.help)
            for name, field in self._fields.items()
            if isinstance(mark := field.annotation.__metadata__[0], Argument)
        ]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(arguments)
        super().format_options(ctx, formatter)


class Commands(click.Group):
    """Commands that are listed in the order in which they were added."""

    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _for_click(field: inspect.Parameter) -> click.Parameter:
    """The option or argument that a parameter's annotation and default describe."""
    kind, mark = get_args(field.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    repeats = get_origin(kind) is list
    required = field.default is field.empty
    settings: dict[str, Any] = {"required": required}
    if not (required or repeats):
        settings["default"] = field.default
    if kind is Path:
        settings["type"] = click.Path(path_type=Path)
    elif kind in (int, float):
        settings["type"] = kind

    if isinstance(mark, Argument):
        metavar = mark.metavar or field.name.upper()
        usage = metavar if required else f"[{metavar}]"
        return click.Argument([field.name], metavar=usage, nargs=-1 if repeats else 1, **settings)
    if mark.least is not None:
        bounded = click.IntRange if kind is int else click.FloatRange
        settings["type"] = bounded(mark.least, mark.most)
    if kind is bool:
        settings["is_flag"] = True
    flags = mark.flags or "--" + field.name.replace("_", "-")
    return click.Option(
        [field.name, *flags.split()],
        help=mark.help,
        metavar=mark.metavar,
        multiple=repeats,
        envvar=mark.envvar,
        show_envvar=True,
        show_default=True,
        **settings,
    )


def _as_list(value: Any) -> Any:
    """Click gives a repeated parameter as a tuple, which is empty if it was left out."""
    if isinstance(value, tuple):
        return list(value) or None
    return value
