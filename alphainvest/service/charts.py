"""Line charts for `chart.html`. Places are percentages, so text keeps its size at any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from alphainvest.offline.report import formats
from alphainvest.offline.timeline import timeline
from alphainvest.rules.events import Floats

if TYPE_CHECKING:
    from alphainvest.experiments import Point
    from alphainvest.stopping import Lines

POINTS = 500
_MOST_DOTS = 60
_FURTHEST_LINE = 6.0
"""A line can start far from any likely score, and is cut off here."""


class Mark(NamedTuple):
    """A labelled place on an axis."""

    at: float
    label: str


class Line(NamedTuple):
    """Points from the top left corner. `kind` is a class of the style sheet."""

    kind: str
    label: str
    points: list[tuple[float, float]]
    dotted: bool = False


@dataclass(frozen=True)
class Chart:
    """Lines over two axes. `uprights` are places across to draw a dashed line at."""

    description: str
    across_title: str
    up_title: str
    across: list[Mark]
    up: list[Mark]
    lines: list[Line]
    uprights: Sequence[Mark] = ()


@dataclass(frozen=True)
class _Axis:
    start: float
    end: float

    def places(self, values: ArrayLike) -> Floats:
        shares = (np.asarray(values, float) - self.start) / ((self.end - self.start) or 1)
        return np.asarray(np.round(100 * shares, 2))

    def marks(self, most: int, spell: Callable[[float], str], whole: bool = False) -> list[Mark]:
        """At round numbers."""
        low, high = sorted((self.start, self.end))
        rough = max((high - low) / most, 1 if whole else 1e-300)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        steps = range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)
        return [Mark(float(self.places(n * step)), spell(n * step)) for n in steps]


def wealth(path: pd.DataFrame) -> Chart:
    """From `Stream.wealth_path`: by date if the dates spread the events out, and else in order."""
    line = timeline(pd.DataFrame({"started_at": path["at"]}))
    x = line.x if line.dated else path["event"].to_numpy(float)
    y = path["wealth"].to_numpy(float)
    across = _Axis(x[0], x[-1])
    up = _Axis(1.08 * y.max() or 1, min(y.min(), 0))
    steps = _points(across, up, np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1])
    return Chart(
        description=f"The stream's free wealth, which is now {formats.number(y[-1])}",
        across_title="" if line.dated else "Events in the log",
        up_title="Free wealth",
        across=across.marks(3, _date if line.dated else formats.number, whole=True),
        up=up.marks(5, formats.number),
        lines=[Line("path", "", steps), Line("path", "", steps[-1:], dotted=True)],
    )


def path(points: "Sequence[Point]", ahead: "Lines | None") -> Chart | None:
    """One arm's scores between its lines. `ahead` is where the lines will probably go on."""
    looks = np.array([(at.progress, at.z, at.win_z, at.stop_z) for at in points], float)
    looks = looks.reshape(-1, 4)
    progress, z, win, stop = looks[np.isfinite(looks[:, :2]).all(axis=1)].T
    if not len(z):
        return None
    reach = progress
    if ahead is not None:
        pairs = (progress, ahead.progress), (win, ahead.win_z), (stop, ahead.stop_z)
        reach, win, stop = map(np.concatenate, pairs)
    # Where an arm ends either way, the two lines meet.
    stop = np.where(stop == np.inf, win, stop)
    highest_win = win[np.isfinite(win)].max(initial=3)
    lowest_stop = stop[np.isfinite(stop)].min(initial=-1)
    top = max(z.max(), min(highest_win, _FURTHEST_LINE))
    bottom = min(z.min(), max(lowest_stop, -_FURTHEST_LINE))
    across = _Axis(0, max(reach.max(), 1))
    up = _Axis(top + 0.4, bottom - 0.4)
    lines = [
        Line("win", "Win line", _points(across, up, reach, win), np.isfinite(win).sum() == 1),
        Line("stop", "Stop line", _points(across, up, reach, stop), np.isfinite(stop).sum() == 1),
        Line("path", "Score", _points(across, up, progress, z), dotted=len(z) <= _MOST_DOTS),
    ]
    return Chart(
        description=f"The score at each look, lately {z[-1]:.2f}, and the lines that end the test",
        across_title="Progress against the plan",
        up_title="Score, in standard errors; higher is better",
        across=across.marks(4, formats.percent),
        up=up.marks(6, formats.number),
        lines=[line for line in lines if line.points],
        uprights=[Mark(float(across.places(1)), "Plan")],
    )


def _points(across: _Axis, up: _Axis, x: Floats, y: Floats) -> list[tuple[float, float]]:
    known = np.isfinite(y)
    return list(zip(across.places(x[known]).tolist(), up.places(y[known]).tolist(), strict=True))


def _date(days: float) -> str:
    day = pd.Timestamp(round(days), unit="D")
    return f"{day.day} {day:%b %Y}"
