"""Corrections for the number of terms in one fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alphainvest.regression.encoding import Floats


class Corrected(NamedTuple):
    """Adjusted p-values, and the level that each interval needs for the set to hold at a level."""

    name: str
    p_value: Floats
    own_level: Callable[[float], float]


def holm(p_value: Floats) -> Corrected:
    """Holm's (1979) step-down p-values, with Bonferroni's intervals."""
    count = len(p_value)
    order = np.argsort(p_value)
    remaining = np.arange(count, 0, -1)
    adjusted = np.empty(count)
    adjusted[order] = np.maximum.accumulate(p_value[order] * remaining)
    return Corrected("Holm", np.minimum(adjusted, 1), lambda level: level / max(count, 1))


def benjamini_hochberg(p_value: Floats) -> Corrected:
    """Benjamini and Hochberg's (1995) step-up p-values."""
    return _step_up("Benjamini-Hochberg", p_value, price=1.0)


def benjamini_yekutieli(p_value: Floats) -> Corrected:
    """The same times 1 + 1/2 + ... + 1/m, for any dependence (Benjamini and Yekutieli 2001)."""
    harmonic = float(np.sum(1 / np.arange(1, len(p_value) + 1)))
    return _step_up("Benjamini-Yekutieli", p_value, price=max(harmonic, 1.0))


def _step_up(name: str, p_value: Floats, price: float) -> Corrected:
    count = len(p_value)
    falling = np.argsort(p_value)[::-1]
    ranks = np.arange(count, 0, -1)
    adjusted = np.empty(count)
    # Unlike minimum, fmin does not spread a missing p-value to the others.
    adjusted[falling] = np.fmin.accumulate(p_value[falling] * price * count / ranks)

    def own_level(level: float) -> float:
        """Intervals that control the false coverage rate (Benjamini and Yekutieli 2005)."""
        discoveries = int(np.count_nonzero(adjusted <= level))
        return level * max(discoveries, 1) / (price * max(count, 1))

    return Corrected(name, np.minimum(adjusted, 1), own_level)
