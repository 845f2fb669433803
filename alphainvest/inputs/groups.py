"""Tests that depend on each other, and so start together."""

import numpy as np

from alphainvest.inputs.values import shown
from alphainvest.rules.events import Bools, Ints


def together(joined: Bools) -> Ints:
    """For each test, how many start with it: itself and those after it."""
    index = np.arange(len(joined))
    ends = np.append(np.flatnonzero(~joined), len(joined))
    counts: Ints = ends[np.cumsum(~joined)] - index
    return counts


def late_member(group: str, sibling: str) -> str:
    """Why a member cannot join its group."""
    return (
        f"group {shown(group)} cannot take another member, as {sibling} has already ended. "
        "A group's tests depend on each other, so all must start before any ends: "
        "send them together, or, if they are independent, give them no common group"
        " (for a file whose group column means something else: --ignore group)"
    )
