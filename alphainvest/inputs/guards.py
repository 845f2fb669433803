"""Tables that would void the guarantee, because their order or context gives away the outcome."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.context_guard import refuse_misspelt, refuse_outcome
from alphainvest.inputs.names import RESULTS
from alphainvest.inputs.order_guard import refuse_sorted
from alphainvest.wording import shown

if TYPE_CHECKING:
    from alphainvest.inputs.table import TestTable

Trust = str | Collection[str] | bool | None
"""The guards to overrule: "order", "context", both in a list, or True for all."""

GUARDS = ("order", "context")


def check_trust(trust: Trust) -> set[str]:
    """The names of the guards that are overruled.

    >>> sorted(check_trust(True)), check_trust("order")
    (['context', 'order'], {'order'})
    """
    if trust is None or trust is False:
        return set()
    if trust is True:
        return set(GUARDS)
    names: Any = trust if isinstance(trust, list | tuple | set | frozenset) else [trust]
    for name in names:
        if name not in GUARDS:
            raise InputError(f"there is no guard {shown(name)} to overrule; name order or context")
    return set(names)


def evidence_of(frame: pd.DataFrame) -> str:
    """The column that holds each test's outcome: the p-values, unless there are only e-values."""
    if "p_value" not in frame:
        return "e_value"
    if "e_value" in frame and frame["p_value"].isna().all():
        return "e_value"
    return "p_value"


def run_guards(table: "TestTable", trusted: set[str], as_they_are: Sequence[str]) -> None:
    """Raise the first refusal of a guard that is not overruled.

    Args:
        table: The tests.
        trusted: What `check_trust` returned.
        as_they_are: Columns whose labels are spelt as they are meant.
    """
    if "context" not in trusted:
        if not was_decided(table.given):
            refuse_misspelt(table, as_they_are)
        refuse_outcome(table)
    if "order" not in trusted:
        refuse_sorted(table)


def was_decided(frame: pd.DataFrame) -> bool:
    """Whether a table has decisions, as a history has. Its labels are then past correcting."""
    return all(name in frame for name in RESULTS)
