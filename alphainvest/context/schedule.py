"""When models are fitted, and to which tests. Neither depends on any outcome."""

import math
from functools import cache

import numpy as np

from alphainvest.context.learning import Refit
from alphainvest.rules.events import Ints

FIRST_FIT = 12
SAMPLE = 50_000
"""The most tests that one refit reads, however long the stream."""
_QUICK = 500
"""Up to here fits are quick, and every test that a model misses costs power."""


def _growth(position: int) -> float:
    """Early refits are cheap and teach the most."""
    return 1.14 if position < 2000 else 1.2 if position < 20_000 else 1.3


@cache
def first_position(number: int) -> int:
    """The first test that a model serves. It is the same in every version."""
    first = FIRST_FIT if number else 1
    for _ in range(number - 1):
        first = max(first + 14, math.ceil(first * _growth(first)))
    return first


def refit(number: int, lead: int) -> Refit:
    """Model `number` learns a little before it serves, so a live stream can fit it in time.

    It leads by 1% of its first position, or by one in `lead` of the tests past `_QUICK`.
    """
    first = first_position(number)
    return Refit(first - max(1, first // 100, (first - _QUICK) // lead), first)


def sample(cutoff: int, most: int = SAMPLE) -> Ints:
    """Every earlier position, or one from each of `most` equal stretches."""
    count = cutoff - 1
    if count <= most:
        return np.arange(1, count + 1)
    bounds = np.linspace(0, count, most + 1).astype(np.int64)
    # Multiples of the golden ratio fall in step with no cycle in the stream.
    offset = np.arange(most) * 0.6180339887498949 % 1
    chosen: Ints = bounds[:-1] + (offset * np.diff(bounds)).astype(np.int64) + 1
    return chosen
