"""A simulated programme of tests, in which the truth is known."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from alphainvest.errors import InputError, LimitError

MAX_TESTS = 10_000_000
CONTEXT = ("promise", "noise")
"""The context columns. Only the first can say anything about a test."""


@dataclass(frozen=True, kw_only=True)
class Programme:
    """z-tests, of which some have a real effect.

    Attributes:
        tests: How many.
        share: The share of tests with a real effect.
        effect: A real effect's size in standard errors. 2.8 has 80% power at p ≤ 0.05.
        two_sided: Whether the p-values are.
        overlap: How many later tests start before a test finishes.
        correlation: Between the z-values of one block, as for metrics of one experiment.
        block: How many consecutive tests are correlated.
        grouped: Whether correlated blocks are declared as groups, as they should be.
        context: How informative the context is: the odds of a real effect grow e^context times
            with each standard deviation of the column `promise`. 1 is modest and 2 is strong.
    """

    tests: int = 1000
    share: float = 0.1
    effect: float = 2.8
    two_sided: bool = True
    overlap: int = 0
    correlation: float = 0.0
    block: int = 10
    grouped: bool = True
    context: float = 0.0

    def __post_init__(self) -> None:
        for name, low in (("tests", 1), ("overlap", 0), ("block", 1)):
            object.__setattr__(self, name, whole(name, getattr(self, name), low, MAX_TESTS))
        for name, high in (("share", 1), ("effect", 100), ("correlation", 1), ("context", 10)):
            value: Any = getattr(self, name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and 0 <= value <= high):
                raise InputError(f"{name} is {value!r}; it must be a number from 0 to {high}")
        if self.effect == 0 and self.share > 0:
            raise InputError("effect is 0, which is no effect; for that, set share to 0")
        for name in ("two_sided", "grouped"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} is {getattr(self, name)!r}; it must be true or false")

    @property
    def correlated(self) -> bool:
        """Whether any two tests depend on each other."""
        return self.correlation > 0 and self.block > 1

    def draw(self, seed: Any = 0) -> pd.DataFrame:
        """One simulated history, for `replay`, `compare` or `report`, with the column `truth`.

        >>> Programme(tests=5, context=2).draw().columns.tolist()
        ['p_value', 'truth', 'promise', 'noise']
        """
        random = np.random.default_rng(seed)
        index = np.arange(self.tests)
        z, promise, noise = random.standard_normal((3, self.tests))
        truth = random.random(self.tests) < expit(self._base_odds + self.context * promise)
        if self.correlated:
            common = random.standard_normal(index[-1] // self.block + 1)[index // self.block]
            z = math.sqrt(self.correlation) * common + math.sqrt(1 - self.correlation) * z
        z = z + self.effect * truth
        columns = {"p_value": 2 * ndtr(-np.abs(z)) if self.two_sided else ndtr(-z), "truth": truth}
        if self.context:
            columns |= dict(zip(CONTEXT, (promise, noise), strict=True))
        if self.correlated and self.grouped:
            columns["group"] = index // self.block
        if self.overlap:
            columns["decision_time"] = index + 1 + self.overlap
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def _base_odds(self) -> float:
        """The log odds at promise 0 for which the share of real effects is as given."""
        if self.share in (0, 1):
            return math.inf if self.share else -math.inf
        if not self.context:
            return math.log(self.share / (1 - self.share))
        from scipy.optimize import brentq

        promise = np.linspace(-9, 9, 1801)
        density = np.exp(-(promise**2) / 2)

        def excess(odds: float) -> float:
            chance = expit(odds + self.context * promise)
            return float(np.average(chance, weights=density) - self.share)

        return float(brentq(excess, -1000, 1000))


def whole(name: str, value: Any, low: int, high: int) -> int:
    """A whole number from `low` to `high`, which may be written as 1e4."""
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not number or value % 1 != 0 or value < low:
        raise InputError(f"{name} is {value!r}; it must be a whole number, {low} or more")
    if int(value) > high:
        raise LimitError(f"{name} is {int(value):,}; the limit is {high:,}")
    return int(value)
