"""What a rule declares about itself, for `alphainvest rules` and the docs' table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules.base import Rule
from alphainvest.rules.events import Usage
from alphainvest.rules.registry import make_rule, rule_class


@dataclass(frozen=True)
class Description:
    """A rule at its default options.

    Attributes:
        guarantee: What holds for lone tests.
        uses: What holds under each other use; None if the rule refuses it.
        live: Whether a stored stream can use the rule. If not, it runs in replay only.
        columns: The per-test weights that it reads.
    """

    name: str
    summary: str
    source: str
    guarantee: Guarantee
    uses: Mapping[str, Guarantee | None]
    live: bool
    options: Mapping[str, Any]
    columns: tuple[str, ...]

    def controls(self, use: str) -> str:
        """In a word or two, what the rule controls under one of `uses`."""
        guarantee = self.uses[use]
        return "refused" if guarantee is None else guarantee.controls


def describe(name: str) -> Description:
    """Describe a registered rule.

    >>> describe("saffron").controls("groups")
    'mFDR'
    """
    rule = make_rule(name, **rule_class(name).example)
    uses = {
        "overlap": Usage.OVERLAP | Usage.PENDING,
        "groups": Usage.OVERLAP | Usage.GROUPS,
        "lags": Usage.OVERLAP | Usage.LAGS,
        "peeking": Usage.PENDING | Usage.PEEKING,
        "abandoning": Usage.PENDING | Usage.ABANDONS,
    }
    return Description(
        name=name,
        summary=rule.summary,
        source=rule.source,
        guarantee=rule.promise(Usage(0)),
        uses={use: _promise(rule, usage) for use, usage in uses.items()},
        live=rule.final,
        options=rule.settings | dict.fromkeys(rule.example),
        columns=tuple(term for term in ("prior_weight", "penalty_weight") if term in rule.terms),
    )


def _promise(rule: Rule, usage: Usage) -> Guarantee | None:
    try:
        rule.check_usage(usage)
    except InputError:
        return None
    return rule.promise(usage)
