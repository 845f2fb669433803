"""A stream's wealth as a picture, at the same cost however long the stream is."""

import threading
import time
from collections import OrderedDict
from typing import Any, NamedTuple

from alphainvest.records import Status
from alphainvest.stream import Stream

POINTS = 500
REDRAW_SECONDS = 5.0
"""Drawing costs as much as a hundred decisions, so a busy stream's chart may lag this much."""

_KEPT = 64


class _Drawn(NamedTuple):
    state: tuple[Any, ...]
    at: float
    image: str


class Charts:
    """The latest charts, shared by everyone who watches."""

    def __init__(self) -> None:
        self._drawn: OrderedDict[str, _Drawn] = OrderedDict()
        self._lock = threading.Lock()

    def wealth(self, stream: Stream, status: Status) -> str:
        """The chart as the `src` of an image."""
        from alphainvest import plots
        from alphainvest.offline.report.pictures import Picture

        state = status.tests, status.running, status.wealth
        with self._lock:
            drawn = self._drawn.get(stream.name)
            if drawn is None or (
                drawn.state != state and time.monotonic() - drawn.at > REDRAW_SECONDS
            ):
                figure = plots.wealth(stream.outline(POINTS))
                figure.set_figheight(2.6)
                image = Picture.of(figure).wide
                drawn = self._drawn[stream.name] = _Drawn(state, time.monotonic(), image)
            self._drawn.move_to_end(stream.name)
            if len(self._drawn) > _KEPT:
                self._drawn.popitem(last=False)
            return drawn.image
