"""Tests that depend on each other, and so start together."""

import numpy as np

from alphainvest.rules.events import Bools, Ints
from alphainvest.wording import argument, shown


def together(joined: Bools) -> Ints:
    """For each test, how many start with it: itself and those after it.

    Args:
        joined: Whether each test starts together with the one before it.

    >>> together(np.array([False, True, True, False])).tolist()
    [3, 2, 1, 1]
    """
    bounds = np.append(np.flatnonzero(~joined), len(joined))
    counts: Ints = np.repeat(bounds, np.diff(bounds, prepend=0))
    counts -= np.arange(len(joined))
    return counts


def late_member(group: str, sibling: str, column: str = "group") -> str:
    """Why a member cannot join its group, in the same words for a table and a single call.

    Args:
        group: The group's name.
        sibling: Words for the member that has ended, such as "the one on row 3".
        column: The user's name for the column of groups.
    """
    return (
        f"group {shown(group)} cannot take another member, as {sibling} has already ended. "
        "A group's tests depend on each other, so all must start before any ends: "
        "send them together, or, if they are independent, give them no common group (in a table, "
        f"set the column aside, as with {argument('ignore', [column], of='read_tests')})"
    )
