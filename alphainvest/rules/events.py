"""What a rule runs on: tests as columns, and the order of what happens to them."""

import enum
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

# An event is one integer: row * KINDS + kind. TEST is START | FINISH with nothing between.
ABANDON, START, FINISH, TEST = range(4)
KINDS = 4


@dataclass(slots=True)
class Tests:
    """One row for each test that some events touch. All arrays are contiguous and writable.

    A test that started in an earlier run comes with the level, stake and terms it got then.

    Attributes:
        position: The order of start in the whole stream, from 1.
        value: What is compared with the level. No rule may read it before the test finishes.
        terms: A column for each of `Rule.terms`. The ledger keeps them as they are after the start.
    """

    position: Ints
    value: Floats
    level: Floats
    stake: Floats
    rejected: Bools
    terms: Floats

    def __len__(self) -> int:
        return len(self.position)


class Usage(enum.IntFlag):
    """How a stream has been used, which decides the guarantee that it has."""

    OVERLAP = 1
    """A test started while another was open."""
    GROUPS = 2
    """Two or more tests shared a group, so they may depend on each other."""
    LAGS = 4
    """A test declared that it depends on the tests just before it."""
    PEEKING = 8
    """A test could finish early on its own data."""
    ABANDONS = 16
    """A test was abandoned."""
    PENDING = 32
    """A test was started apart from its finish: a call ended with it open."""
    CANCELS = 64
    """A test that never launched was cancelled."""
    CHANGES = 128
    """Alpha or an option was changed."""
    UPGRADES = 256
    """The stream was moved to a later version of its rule."""
    CONVEX = 512
    """Earlier settings assumed that nulls have a convex distribution function."""
