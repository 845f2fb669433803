"""What is declared about a sequential test before its first look."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from alphainvest.errors import InputError
from alphainvest.stopping.layout import Floats

MAX_LONGEST = 10
EARLIEST = 0.2
"""The share of its plan before which a test gets no verdict, unless it has a `min_size`."""
OVERTIME_WORTH = 50.0
"""With no `win_worth`, this one decides which tests are promising enough to pass their plan."""


@dataclass(frozen=True)
class Plan:
    """When a test ends, and how freely it may use traffic.

    Attributes:
        size: The planned units, of the arm and its control together.
        days: The planned days. With a size too, the plan is met when either is.
        longest: A promising test may run to this multiple of its plan.
        win_worth: What one real win is worth, in typical experiments' planned traffic. An arm is
            stopped when going on would cost more than it is likely to bring. With None, no arm is
            stopped before its plan.
        min_size: No verdict comes before this many units, even if the days have passed. By
            default, none comes before a fifth of the plan.
        min_days: No verdict comes before this many days, even if the size has been reached.

    >>> float(Plan(size=20_000, days=14).progress(size=5_000, day=7))
    0.5
    """

    size: float | None = None
    days: float | None = None
    longest: float = 1.0
    win_worth: float | None = None
    min_size: float | None = None
    min_days: float = 0.0

    def __post_init__(self) -> None:
        if self.size is None and self.days is None:
            raise InputError("a sequential test needs its end: give a planned size, days or both")
        self._check("longest", 1, MAX_LONGEST, f"from 1 to {MAX_LONGEST}")
        self._check("min_days", 0, math.inf, "0 or more")
        if self.size is not None:
            self._check("size", 4, math.inf, "4 or more, as it counts both arms' units")
        if self.days is not None:
            self._check("days", math.ulp(0), math.inf, "above 0")
        if self.win_worth is not None:
            self._check("win_worth", 1, math.inf, "1 or more, in planned experiments' traffic")
        if self.min_size is not None:
            self._check("min_size", 0, math.inf, "0 or more")
        self._check_reachable("min_size", self.min_size, self.size, "units")
        self._check_reachable("min_days", self.min_days, self.days, "days")

    def progress(self, size: ArrayLike, day: ArrayLike = np.nan) -> Floats:
        """How far looks have come, as multiples of the plan.

        Args:
            size: The units at each look.
            day: The days since the start, or NaN where they are not known.
        """
        by_size = np.divide(size, self.size or np.nan)
        by_day = np.divide(day, self.days or np.nan)
        return np.asarray(np.fmax(by_size, by_day))

    def spent(self, progress: ArrayLike) -> Floats:
        """The most that a test can have spent by this `progress`, as a share of its level."""
        share = np.minimum(np.divide(progress, self.longest), 1.0)
        # Half is kept for the last few looks, where it brings the most power. It comes smoothly,
        # so that a test which ends just short loses little.
        return np.asarray((share**3 + share**30) / 2)

    def _check(self, name: str, low: float, high: float, wanted: str) -> None:
        value: Any = getattr(self, name)
        is_number = isinstance(value, float | Real) and not isinstance(value, bool)
        if not (is_number and low <= value <= high and math.isfinite(value)):
            shown = "planned_size" if name == "size" else name
            raise InputError(f"{shown} is {value!r}; it must be a number, {wanted}")
        object.__setattr__(self, name, float(value))

    def _check_reachable(
        self, name: str, least: float | None, planned: float | None, unit: str
    ) -> None:
        if least and planned and least > planned * self.longest:
            raise InputError(
                f"{name} is {least:,g}, but the test ends at {planned * self.longest:,g} {unit}; "
                "lower it, or plan a longer test"
            )
