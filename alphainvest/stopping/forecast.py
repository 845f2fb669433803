"""What a plan will do, before there are any data: its lines, its power and its size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from alphainvest.stopping.judging import Looks, judge
from alphainvest.stopping.layout import Floats
from alphainvest.stopping.plan import Plan
from alphainvest.stopping.prior import Prior

_LOOKS = 30
_CELLS = 120
_FAR = 6.0
"""Scores this many standard deviations from their mean are not followed."""


class Lines(NamedTuple):
    """A test's two lines, as scores. They end early if they meet.

    Attributes:
        progress: The looks that count, as multiples of the plan.
        win_z: A score at or over this is a win.
        stop_z: A score under this ends the test; −∞ where none does.
    """

    progress: Floats
    win_z: Floats
    stop_z: Floats


class Prospect(NamedTuple):
    """What becomes of tests that have one true effect.

    Attributes:
        power: The chance of a win.
        progress: Their mean length, as a multiple of the plan.
    """

    power: float
    progress: float


def lines(plan: Plan, level: float, prior: Prior, progress: ArrayLike | None = None) -> Lines:
    """The lines of a test whose units arrive evenly.

    Args:
        plan: The test's plan. If it has no days, its `min_days` is taken to be met.
        level: The one-sided level.
        prior: What is expected of the test.
        progress: When it is looked at, as multiples of the plan. By default, 30 even looks.

    >>> lines(Plan(size=20_000), 0.025, Prior(), [1.0]).win_z.round(2).tolist()
    [1.96]
    """
    if progress is None:
        progress = np.linspace(0, plan.longest, _LOOKS + 1)[1:]
    times = np.asarray(progress, np.float64)
    size = times * (plan.size or max(plan.min_size or 0, 1) / times[0])
    day = times * (plan.days or plan.min_days / times[0])
    unknown = np.full(len(times), np.nan)
    # The lines do not depend on the scores, so a path along the stop line traces them in full.
    stop_z = judge(plan, level, prior, Looks(unknown, size, day, unknown)).stop_z
    path = judge(plan, level, prior, Looks(stop_z, size, day, unknown))
    win_z = path.win_z[path.counted]
    stop_z = path.stop_z[path.counted]
    return Lines(path.progress[path.counted], win_z, np.append(stop_z[:-1], win_z[-1:]))


def prospect(plan: Plan, level: float, prior: Prior, shift: float) -> Prospect:
    """The power and mean length of a test that is looked at 30 times.

    Args:
        plan: The test's plan.
        level: The one-sided level.
        prior: What is expected of the test, which sets its stop line.
        shift: The true gain, in standard errors at the planned size.

    >>> round(prospect(Plan(size=20_000), 0.005, Prior(), shift=3.5).power, 1)
    0.8
    """
    sums = np.zeros(1)
    mass = np.ones(1)
    power = length = before = 0.0
    for time, win_z, stop_z in zip(*lines(plan, level, prior), strict=True):
        gap = time - before
        root = np.sqrt(time)
        length += gap * mass.sum()
        centres = sums + shift * gap
        power += mass @ special.ndtr((centres - win_z * root) / np.sqrt(gap))
        near = shift * root + np.array([-_FAR, _FAR])
        low, high = np.clip(near, stop_z, win_z) * root
        edges = np.linspace(low, high, _CELLS + 1)
        below = special.ndtr(np.subtract.outer(edges, centres) / np.sqrt(gap))
        sums = (edges[1:] + edges[:-1]) / 2
        mass = np.diff(below, axis=0) @ mass
        before = time
    return Prospect(float(power), float(length))
