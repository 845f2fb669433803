"""What the data say of an experiment, whichever way they came in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from alphainvest.records import Interval

SECONDS_PER_DAY = 86_400


@dataclass(slots=True)
class Reading:
    """One arm against its control, on one metric, at one look. NaN is a number that is not known.

    Attributes:
        day: Days since the experiment's start.
        p_greater: One-sided, against the margin, as if this were the only look. So is `p_less`.
        problem: Why the look allows no test, or cannot be trusted.
        early: Whether that is only because the data are too few so far.
        mismatch: Whether it is because the arms do not look randomised.
        row: Its place among its source's rows.
    """

    day: float
    control_units: float
    treatment_units: float
    baseline: float
    effect: float
    relative_effect: float
    std_error: float
    p_greater: float
    p_less: float
    row: int = 0
    problem: str | None = None
    early: bool = False
    mismatch: bool = False

    @property
    def units(self) -> float:
        """In both arms together."""
        return self.control_units + self.treatment_units

    @property
    def whole_units(self) -> int | None:
        """The units as a user sees them, or None if they are not known."""
        units = self.units
        return round(units) if units > 0 else None

    def repeats(self, other: "Reading | None") -> bool:
        """Whether this is the same data as another reading, up to rounding."""
        if other is None or (self.problem is None) != (other.problem is None):
            return False
        # Each check is for a difference, so that an unknown number passes it.
        if abs(self.units - other.units) > 0:
            return False
        if abs(self.effect - other.effect) > 1e-9 * abs(self.effect):
            return False
        nearer_tail = min(self.p_greater, self.p_less)
        return _same(nearer_tail, min(other.p_greater, other.p_less))


NO_READING = Reading(*(math.nan,) * 9)
"""Stands for the look of a test that has had none."""


@dataclass(slots=True)
class Ranking:
    """Among arms with no control: the one that did best, the next, and the p-value of its lead."""

    leader: str
    runner_up: str
    p_value: float


@dataclass(slots=True)
class Series:
    """The looks at one arm on one metric, in time order, with what their source says of them.

    Attributes:
        lower_is_better: False also if the source does not say.
        sign: 1 or −1 if only a rise or only a fall was asked about, and else 0.
        across: Whether the test is of all arms at once, for want of a control.
        peeked: Whether the source's one p-value comes from a sequential test of its own.
        context: Facts for the learner.
        bounds: From a reading's row, and the chance of missing below and above, to its interval.
        against: From this series, another arm's and a margin, to this arm's readings against that
            arm. With None for the other, the control stays as it is.
    """

    metric: str
    arm: str
    readings: list[Reading]
    control: str | None = None
    guardrail: bool = False
    lower_is_better: bool = False
    margin: float = 0.0
    sign: int = 0
    across: bool = False
    peeked: bool = False
    planned_size: float | None = None
    method: str = ""
    ranking: Ranking | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    bounds: Callable[[int, float, float], Interval | None] | None = None
    against: "Callable[[Series, Series | None, float], Series] | None" = None


@dataclass(slots=True)
class Data:
    """All that one call brings for one experiment.

    Attributes:
        series: The primary metric's first.
        looks: Whether these are totals so far, which later ones may follow.
        history: Whether looks that were sent before may be among them, as in a daily table.
        ended: Whether the last look is the experiment's last.
        end_day: The day on which it is to end, if the data say.
        origin: When it started, in days, if the data say.
        dated: Whether `origin` counts from 1970.
        end_argument: What the caller's own interface calls `ended`, for messages.
    """

    series: list[Series]
    looks: bool = False
    history: bool = False
    ended: bool = False
    end_day: float | None = None
    origin: float | None = None
    dated: bool = False
    end_argument: str = "ended"


def known(number: float | None) -> float | None:
    """A plain float, or None for NaN."""
    if number is None or math.isnan(number):
        return None
    return float(number)


def _same(one: float, other: float) -> bool:
    """Equal up to rounding, or both unknown."""
    if math.isnan(one):
        return math.isnan(other)
    return math.isclose(one, other, rel_tol=1e-6)
