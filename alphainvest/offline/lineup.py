"""Several rules, and two references, deciding the same history."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from alphainvest.context import learner_for
from alphainvest.errors import InputError
from alphainvest.inputs.order import Order, order_events
from alphainvest.inputs.table import TestTable
from alphainvest.offline.replay import decide
from alphainvest.records import Guarantee, Progress
from alphainvest.rules import Rule, make_rule, names, rule_class
from alphainvest.rules.events import Bools, Floats
from alphainvest.rules.promises import POSITIVE
from alphainvest.wording import shown

Rules = str | Sequence[str] | Mapping[str, Mapping[str, Any]] | None
"""Names, "all", or labels that each map to a `rule` and its own options."""

USUAL = ("contextual", "paced", "lord++", "saffron", "addis", "alpha-investing", "lond-dep")
UNCORRECTED = "no correction"
OFFLINE = "offline BH"


@dataclass(frozen=True)
class Entry:
    """A rule in a line-up, and the earlier tests that its learner starts from."""

    label: str
    rule: Rule
    history: Any = None


@dataclass(frozen=True)
class Verdicts:
    """One rule's discoveries, by input row.

    Attributes:
        rejected: None if the rule refused, as `note` says.
    """

    label: str
    rejected: Bools | None
    guarantee: Guarantee | None = None
    online: bool = True
    note: str = ""
    refused: bool = False

    def about(self) -> dict[str, Any]:
        """The columns that say what the discoveries are worth."""
        lacking = "refused" if self.refused else "none"
        return {
            "online": self.online,
            "guarantee": self.guarantee.controls if self.guarantee else lacking,
            "assumption": self.guarantee.assumption if self.guarantee else "",
            "note": self.note,
        }


def line_up(rules: Rules, alpha: float, seed: int, options: Mapping[str, Any]) -> list[Entry]:
    """Checked rules. Each of `options` goes to every rule that has it, and one must."""
    entries, unused = [], set(options)
    for label, own in _labelled(rules, options).items():
        name = own.pop("rule", label)
        shared = {key: value for key, value in options.items() if takes(name, key)}
        history = own.pop("history", None)
        rule = make_rule(name, **{"alpha": alpha, "seed": seed, **shared, **own})
        if "history" in options and learner_for(rule):
            history = shared["history"] = options["history"] if history is None else history
        unused -= set(shared)
        entries.append(Entry(label, rule, history))
    if unused:
        labels = ", ".join(entry.label for entry in entries)
        raise InputError(
            f"none of the rules has the option {shown(min(unused))}; they are {labels}"
        )
    return entries


def _labelled(rules: Rules, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    listed: Any = USUAL if rules is None else [rules] if isinstance(rules, str) else rules
    if isinstance(listed, Mapping) and all(isinstance(own, Mapping) for own in listed.values()):
        labelled = {str(label): dict(own) for label, own in listed.items()}
    elif isinstance(listed, Iterable) and not isinstance(listed, Mapping):
        if (listed := list(listed)) == ["all"]:
            listed = [name for name in names() if set(rule_class(name).example) <= set(options)]
        labelled = {rule_class(name).name: {} for name in listed}
    else:
        raise InputError(
            f"rules is {shown(rules)}; give a list of names, or labels with settings, "
            "as in {'short': {'rule': 'paced', 'horizon': 500}}"
        )
    if not labelled:
        raise InputError("there are no rules to compare; name at least one")
    if taken := {UNCORRECTED, OFFLINE} & set(labelled):
        raise InputError(f"'{min(taken)}' is always shown for reference; choose another label")
    return labelled


def takes(name: str, option: str) -> bool:
    """Whether the rule of this name has an option."""
    return any(field.name in (option, f"{option}_") for field in fields(rule_class(name)))


def decide_each(
    table: TestTable, entries: Sequence[Entry], progress: Progress | None = None
) -> list[Verdicts]:
    """Each rule's discoveries. A fault of the table or of a history is an error, not a refusal."""
    order = order_events(table)
    found = []
    for entry in entries:
        found.append(_decide(table, order, entry))
        if progress:
            progress(len(found), len(entries))
    return found


def _decide(table: TestTable, order: Order, entry: Entry) -> Verdicts:
    rule = entry.rule
    try:
        columns, _ = decide(rule, table, order, entry.history)
    except InputError as error:
        if entry.history is not None:  # The learners refuse no table, so the history is at fault.
            raise
        return Verdicts(entry.label, None, online=rule.final, note=str(error), refused=True)
    return Verdicts(
        entry.label,
        columns["rejected"],
        rule.promise_in_full(order.usage),
        online=rule.final,
        note="" if rule.final else "a decision can change as later tests arrive",
    )


def p_values(table: TestTable) -> Floats:
    """Each row's p-value, or 1/e where it has only an e-value; NaN for a test with no result."""
    if table.e_value is None:
        return table.p_value
    return np.where(np.isnan(table.p_value), 1 / np.maximum(table.e_value, 1), table.p_value)


def references(p: Floats, alpha: float) -> list[Verdicts]:
    """What a team does with no rule, and what it could do in hindsight."""
    hindsight = "needs every p-value first, so it cannot decide tests as they arrive"
    return [
        Verdicts(UNCORRECTED, p <= alpha, note=f"every test with p ≤ {alpha:g}"),
        Verdicts(
            OFFLINE, benjamini_hochberg(p, alpha), Guarantee("FDR", POSITIVE), False, hindsight
        ),
    ]


def benjamini_hochberg(p: Floats, alpha: float) -> Bools:
    """The discoveries among the tests that have a p-value.

    >>> benjamini_hochberg(np.array([0.03, 0.01, 0.9, np.nan]), 0.05).tolist()
    [True, True, False, False]
    """
    small = np.sort(p[p <= alpha])
    passing = small[small * np.count_nonzero(p == p) <= alpha * np.arange(1, len(small) + 1)]
    rejected: Bools = p <= passing.max(initial=-1.0)
    return rejected
