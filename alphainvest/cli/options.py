"""Options that several commands share."""

import json
from typing import Annotated, Any

import typer

from alphainvest.errors import InputError

StreamName = Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")]
Storage = Annotated[
    str | None,
    typer.Option(
        envvar="ALPHAINVEST_STORAGE",
        help="A database URL or a SQLite file.  [default: alphainvest.db]",
    ),
]
RuleName = Annotated[
    str | None, typer.Option("--rule", help="See `alphainvest rules`.  [default: contextual]")
]
Alpha = Annotated[float | None, typer.Option(help="The error target.  [default: 0.05]")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
RuleOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="NAME=VALUE",
        help="An option of the rule, such as horizon=500 or guarantee=mfdr. Repeat for more.",
    ),
]
ContextColumns = Annotated[
    list[str] | None,
    typer.Option("--context", metavar="A,B", help="Columns known before each test's outcome."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

# These would be taken for arguments of the call that the options are passed to.
_NOT_RULE_OPTIONS = {
    *("name", "frame", "storage", "context", "create", "progress"),
    *("by", "trust", "jobs", "dask"),
}


def split_names(names: str | list[str] | None) -> list[str]:
    """The items of one comma-separated list, or of several."""
    names = ",".join(names) if isinstance(names, list) else names
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """NAME=VALUE pairs as a dict. A value is JSON if it reads as JSON, and text otherwise."""
    parsed = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"'{pair}' has no value; write it as NAME=VALUE")
        try:
            parsed[name.strip()] = json.loads({"True": "true", "False": "false"}.get(text, text))
        except (ValueError, RecursionError):
            parsed[name.strip()] = text
    return parsed


def rule_settings(
    rule: str | None, alpha: float | None, seed: int | None, options: list[str] | None
) -> dict[str, Any]:
    """Keyword arguments for `open_stream` or `replay`: only those that the user gave."""
    given = {"rule": rule, "alpha": alpha, "seed": seed}
    settings = {name.replace("-", "_"): value for name, value in parse_pairs(options).items()}
    for name in settings.keys() & _NOT_RULE_OPTIONS:
        raise InputError(f"a rule has no option '{name}'; `alphainvest rules` lists the options")
    return settings | {name: value for name, value in given.items() if value is not None}
