"""Tests that depend on each other, and so start together."""

import numpy as np

from alphainvest.rules.events import Bools, Ints
from alphainvest.wording import argument, shown


def together(joined: Bools) -> Ints:
    """For each test, how many start with it: itself and those after it."""
    index = np.arange(len(joined))
    ends = np.append(np.flatnonzero(~joined), len(joined))
    counts: Ints = ends[np.cumsum(~joined)] - index
    return counts


def late_member(group: str, sibling: str, column: str = "group") -> str:
    """Why a member cannot join its group."""
    return (
        f"group {shown(group)} cannot take another member, as {sibling} has already ended. "
        "A group's tests depend on each other, so all must start before any ends: "
        "send them together, or, if they are independent, give them no common group (in a table, "
        f"set the column aside, as with {argument('ignore', [column], of='read_tests')})"
    )
