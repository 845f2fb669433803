"""`alphainvest rules`: what each rule controls, and its options."""

import json
from typing import TYPE_CHECKING, Annotated

from alphainvest.cli.options import Json
from alphainvest.cli.output import print_fields, print_json, print_rows, print_text
from alphainvest.cli.parsing import Argument, Commands

if TYPE_CHECKING:
    from alphainvest.rules import Description

commands = Commands()


@commands.command()
def rules(
    name: Annotated[str | None, Argument("Show only this.", "RULE")] = None,
    as_json: Json = False,
) -> None:
    """List the rules and what each controls, or show one rule with its options."""
    from alphainvest.rules import describe, names

    if name is not None:
        (print_json if as_json else _print_rule)(describe(name))
    elif as_json:
        print_json([describe(each) for each in names()])
    else:
        _print_list([describe(each) for each in names()])


def _print_list(described: list["Description"]) -> None:
    print_rows(
        ["rule", "controls", "if", "with groups"],
        [
            (
                rule.name if rule.live else f"{rule.name} (replay only)",
                rule.guarantee.controls,
                rule.guarantee.assumption,
                rule.controls("groups"),
            )
            for rule in described
        ],
    )
    print_text("", "The default is contextual. For a rule's options: alphainvest rules RULE")


def _print_rule(rule: "Description") -> None:
    uses = {
        f"with {use}": "the same" if promise == rule.guarantee else str(promise or "refused")
        for use, promise in rule.uses.items()
    }
    options = ", ".join(f"{key}={json.dumps(value)}" for key, value in rule.options.items())
    print_fields(
        {
            "rule": rule.name,
            "summary": rule.summary,
            "source": rule.source,
            "controls": str(rule.guarantee),
            **uses,
            "runs": "live and in replay" if rule.live else "in replay only: decisions can change",
            "options": options,
            "reads": ", ".join(rule.columns),
        }
    )
