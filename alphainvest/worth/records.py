"""What a history's wins add up to."""

from dataclasses import dataclass
from typing import Literal

Period = Literal["month", "quarter", "year"]


@dataclass(frozen=True)
class Total:
    """The summed gains of some wins. A fall counts as a gain where lower is better.

    Attributes:
        label: "all", or the team, period or metric.
        wins: How many are counted. Of an experiment's winning arms, that is only the best.
        measured: The sum as the tests measured it, which luck inflates.
        expected: The sum to expect, with the 90% interval `low` to `high`.
        relative: Whether the sums are shares of the baseline; else they are in the metric's units.
    """

    label: str
    wins: int
    measured: float
    expected: float
    low: float
    high: float
    relative: bool

    def text(self, value: float) -> str:
        """One of the sums, in its units."""
        return format(value, "+.1%" if self.relative else "+.4g")

    def __str__(self) -> str:
        interval = f"90% interval {self.text(self.low)} to {self.text(self.high)}"
        measured = self.text(self.measured)
        return f"{self.text(self.expected)} expected ({interval}), {measured} measured"


@dataclass(frozen=True)
class Traffic:
    """The units that ended experiments took, and those planned. A control is counted once."""

    experiments: int
    used: float
    planned: float

    @property
    def saved(self) -> float:
        """As a share of the plan. It is below 0 if experiments ran longer than planned."""
        return 1 - self.used / self.planned


@dataclass(frozen=True)
class Worth:
    """What the wins are worth.

    Attributes:
        wins: Discoveries that are gains, on an experiment's primary metric.
        harms: Effects on it that were found to go the wrong way.
        learnt_from: How many tests had an effect and a standard error.
        note: Why there is no `total`; None if there is one.
        by: The context key that `groups` are the values of.
        metrics: A total for each metric, if the wins are on several.
        periods: A total for each `period` in which wins were decided.
        traffic: None unless some ended experiment had a planned size.
    """

    wins: int
    harms: int
    learnt_from: int
    note: str | None
    total: Total | None
    by: str | None
    groups: tuple[Total, ...]
    metrics: tuple[Total, ...]
    period: Period
    periods: tuple[Total, ...]
    traffic: Traffic | None

    def __str__(self) -> str:
        return self.note or f"The wins' total: {self.total}."
