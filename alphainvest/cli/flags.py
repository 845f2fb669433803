"""The library's arguments as the running command's flags, for messages."""

import shlex
from collections.abc import Iterator
from typing import Any

import click

_RENAMED = {"text_columns": "text", "columns": "column", "covariates": "covariate"}


def spell(context: click.Context, name: str, value: Any) -> str | None:
    """The flag and value that set an argument; None if the command has no such flag."""
    commands = getattr(context.command, "commands", {})
    name = _RENAMED.get(name, name)
    flag = "--" + name.replace("_", "-")
    for option in _options(commands.get(context.invoked_subcommand)):
        if name == option.name or flag in option.opts:
            return _with_value(option, value)
    return None


def _options(command: Any) -> Iterator[Any]:
    for parameter in getattr(command, "params", ()):
        if parameter.param_type_name == "option":
            yield parameter
    for inner in getattr(command, "commands", {}).values():
        yield from _options(inner)


def _with_value(option: Any, value: Any) -> str:
    flag: str = option.opts[0]
    if option.is_flag:
        return option.secondary_opts[0] if value is False and option.secondary_opts else flag
    if value is ...:
        return flag
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag} {shlex.quote(text)}"
