"""Options that several commands share."""

import dataclasses
import json
from typing import Annotated, Any

from alphainvest.cli.parsing import Argument, Option
from alphainvest.errors import InputError

StreamName = Annotated[str, Argument("The stream's name.", "STREAM")]
Storage = Annotated[
    str | None,
    Option(
        "A database URL or a SQLite file.  [default: alphainvest.db]", envvar="ALPHAINVEST_STORAGE"
    ),
]
RuleName = Annotated[
    str | None, Option("See `alphainvest rules`.  [default: contextual]", flags="--rule")
]
Alpha = Annotated[float | None, Option("The error target.  [default: 0.05]")]
Seed = Annotated[int | None, Option("The same seed gives the same result.")]
RuleOptions = Annotated[
    list[str] | None,
    Option(
        "An option of the rule, such as horizon=500 or guarantee=mfdr. Repeat for more.",
        "NAME=VALUE",
        flags="--option -o",
    ),
]
ContextColumns = Annotated[
    list[str] | None,
    Option("Columns known before each test's outcome.", "A,B", flags="--context"),
]
Json = Annotated[bool, Option("Print JSON, for programs.", flags="--json")]

# These would be taken for arguments of the call that the options are passed to.
_NOT_RULE_OPTIONS = {
    *("name", "frame", "storage", "context", "create", "progress"),
    *("by", "trust", "jobs", "dask"),
}


@dataclasses.dataclass(frozen=True)
class StoppingOptions:
    """How freely an experiment may use traffic."""

    longest: Annotated[
        float | None, Option("A promising arm may run to N times its plan.  [default: 1]", "N")
    ] = None
    win_worth: Annotated[
        float | None,
        Option("A real win is worth N experiments' traffic; stop arms that would cost more.", "N"),
    ] = None
    min_size: Annotated[float | None, Option("No win or stop with fewer units.", "N")] = None
    min_days: Annotated[float | None, Option("No win or stop before this day.", "N")] = None

    def given(self) -> dict[str, Any]:
        """The options that the user gave, as the library's keywords."""
        return {name: value for name, value in vars(self).items() if value is not None}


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
