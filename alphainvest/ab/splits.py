"""The planned split of units between arms, in each of the ways that it is stated."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from alphainvest.ab.totals import Floats, finite
from alphainvest.errors import InputError

Split = Sequence[float] | str | None
"""The weights, control first; the same as text, such as "90:10"; or "equal"."""
TableSplit = Split | Mapping[Any, float]
"""In a table, also each arm's weight by its name, as a mapping or as text: "A=9,B=1"."""

EQUAL = "equal"


def parse_split(split: Any) -> Any:
    """A split written as text, as a list or a mapping. Any other stays as it is.

    >>> parse_split("90:10"), parse_split("A=9, B=1")
    (['90', '10'], {'A': '9', 'B': '1'})
    """
    if not isinstance(split, str) or split == EQUAL:
        return split
    if "=" not in split:
        return [weight.strip() for weight in re.split("[:/,]", split)]
    items = [item.rpartition("=") for item in split.split(",")]
    for _, equals, text in items:
        if not equals:
            raise InputError(f"split: '{text}' has no weight; write it as ARM=WEIGHT")
    return {arm.strip(): weight.strip() for arm, _, weight in items}


def read_split(split: Any, arms: int, unused: bool = False) -> Floats:
    """The planned weight of each arm. With `unused`, an arm may have the weight 0."""
    if isinstance(split, str) and split == EQUAL:
        return np.ones(arms)
    given = parse_split(split)
    if np.ndim(given) != 1 or len(given) != arms:
        raise InputError(
            f"split is {split!r:.60}; it must be 'equal', or a weight for each of the {arms} arms"
        )
    weights = np.array([finite(weight, "a weight in split") for weight in given])
    if not unused and (weights <= 0).any():
        raise InputError(f"split is {split!r:.60}; every weight must be above 0")
    if (weights < 0).any() or np.count_nonzero(weights) < min(arms, 2):
        raise InputError(f"split is {split!r:.60}; it needs two weights above 0, and none below")
    return weights
