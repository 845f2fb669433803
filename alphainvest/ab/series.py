"""Each arm's rows over time: whether they are running totals, and whether one is out of date."""

from dataclasses import dataclass, replace

import numpy as np

from alphainvest.ab.columns import naming
from alphainvest.ab.layouts import Arms, checked
from alphainvest.ab.sums import running_totals
from alphainvest.ab.totals import Floats, Indices, Mask, numbered, take
from alphainvest.wording import argument

_MOST_FALLS = 0.3
"""Running totals fall when they are restated, and a day's own totals on about every other day."""

_SURE_GROWTH = 10
"""An arm that should have gained this many units, and gained none, has not been refreshed."""


@dataclass(frozen=True)
class Series:
    """The entries of one experiment, metric and arm, in time order.

    Attributes:
        number: For each entry, its series.
        order: The entries by series and time.
        previous: For each entry, the one before it in its series, or itself.
    """

    number: Indices
    order: Indices
    previous: Indices

    @classmethod
    def of(cls, arms: Arms, day: Floats) -> "Series":
        """Two rows for one arm at one time leave their experiment out."""
        arm = arms.arm.codes
        if arms.paired:
            # Each treatment brings its own series of the control.
            treated = arm[len(arm) // 2 :]
            arm = np.concatenate([treated + len(arms.arm.values), treated])
        metrics, labels = len(arms.chosen.metrics), 2 * len(arms.arm.values)
        number = (arms.experiment.codes * metrics + arms.metric) * labels + arm
        order = np.lexsort((day, number))
        follows = np.flatnonzero(np.diff(number[order]) == 0)
        previous = np.arange(len(order))
        previous[order[follows + 1]] = order[follows]
        series = cls(number, order, previous)
        repeated = series.is_later & (day == day[previous]) & (arm < len(arms.arm.values))
        arms.refuse(repeated, lambda at: _repeat(arms, at, previous[at]))
        return series

    @property
    def is_later(self) -> Mask:
        """Whether each entry has one before it."""
        return np.asarray(self.previous != np.arange(len(self.previous)))

    @property
    def is_last(self) -> Mask:
        """Whether each entry has none after it."""
        last = np.ones(len(self.previous), bool)
        last[self.previous[self.is_later]] = False
        return last


def refuse_daily(arms: Arms, series: Series) -> None:
    """Leave out experiments whose totals fall so often that they must be each day's own."""
    count, before = arms.totals["count"], series.previous
    successes = arms.totals["successes"]
    total = count * arms.totals["mean"]
    less = total < total[before] - 1e-9 * abs(total)
    fell = (count < count[before]) | (successes < successes[before])
    fell |= (count == count[before]) & less
    experiment = arms.experiment.codes
    daily = np.bincount(experiment, fell) > _MOST_FALLS * np.bincount(experiment, series.is_later)
    arms.refuse(
        fell & daily[experiment],
        lambda at: (
            f"{arms.place(at)}, {arms.subject(at)}: the totals are lower than in "
            f"{arms.place(before[at])}, but a look must hold the totals since the start. "
            f"If each row holds one day's new units, add them up with {argument('daily', True)}; "
            f"if these are running totals, say so with {argument('daily', False)}"
        ),
    )


def add_up_days(arms: Arms, series: Series) -> Arms:
    """From each day's own totals to the totals since the start."""
    count = arms.totals["count"]
    blank = np.isnan(count) | (np.isnan(arms.totals["mean"]) & (count > 0))
    blank |= np.isnan(arms.totals["variance"]) & (count > 1)
    arms.refuse(
        blank,
        lambda at: (
            f"{arms.place(at)}, {arms.subject(at)}: a cell is empty, "
            "so the days cannot be added up; fill it in"
        ),
    )
    running = running_totals(take(arms.totals, series.order), series.number[series.order])
    return checked(replace(arms, totals=take(running, np.argsort(series.order))))


def last_looks(arms: Arms, series: Series, day: Floats) -> Arms:
    """Each arm's latest totals. Arms that end on different days cannot be compared."""
    last = series.is_last
    if not arms.paired:
        metric, first = numbered(arms.experiment.codes, arms.metric)
        latest = np.full(len(first), -np.inf)
        np.maximum.at(latest, metric, day)
        arms.refuse(
            last & (day < latest[metric]),
            lambda at: f"{arms.subject(at)}: the arm '{arms.arm[at]}' has no row for the last day",
        )
    return arms.take(last)


def stale(arms: Arms, series: Series, cell: Indices) -> Mask:
    """Entries that repeat their last look while the other arms of their cell have grown."""
    count, mean, before = arms.totals["count"], arms.totals["mean"], series.previous
    same = series.is_later & (count == count[before]) & (mean == mean[before])
    if not same.any():
        return np.asarray(same)
    moved = series.is_later & (count > count[before])
    growth = np.bincount(cell, np.where(moved, count - count[before], 0))
    earlier = np.bincount(cell, np.where(moved, count[before], 0))
    expected = count * (growth / np.maximum(earlier, 1))[cell]
    return np.asarray(same & (expected >= _SURE_GROWTH))


def _repeat(arms: Arms, at: int, earlier: int) -> str:
    return (
        f"{arms.place(at)} repeats {arms.place(earlier)}: {arms.subject(at)}, "
        f"arm '{arms.arm[at]}'. Remove it, or name the experiment, metric or look that tells them "
        f"apart, as with {naming('look')}; if each row is one unit, add "
        f"{argument('layout', 'units')}"
    )
