"""The rules: arithmetic only, with no I/O, pandas, SQL or torch."""

from alphainvest.rules.base import Rule
from alphainvest.rules.calibration import calibrate
from alphainvest.rules.describing import Description, describe
from alphainvest.rules.events import Usage
from alphainvest.rules.facts import StreamFacts, pool
from alphainvest.rules.plain import Outcome, PlainRule
from alphainvest.rules.registry import DEFAULT_RULE, make_rule, names, register, rule_class

__all__ = [
    "DEFAULT_RULE",
    "Description",
    "Outcome",
    "PlainRule",
    "Rule",
    "StreamFacts",
    "Usage",
    "calibrate",
    "describe",
    "make_rule",
    "names",
    "pool",
    "register",
    "rule_class",
]
