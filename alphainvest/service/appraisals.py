"""Streams' appraisals, shared by everyone who watches, at a bounded cost."""

import threading
import time
from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from alphainvest.stream import Stream

if TYPE_CHECKING:
    from alphainvest.worth.appraisal import Appraisal

LATEST = 20_000
"""The dashboard appraises at most this many of a stream's tests."""
GLANCE = 1_000
"""If none of this many latest tests has an effect, the rest are not read."""
REST = 10
"""After an appraisal that took a second, a busy stream's next one waits this many seconds."""

_KEPT = 16


class _Made(NamedTuple):
    appraisal: "Appraisal"
    head: bytes
    fresh_until: float


class _Turn:
    """A lock that lasts as long as someone wants it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()


class Appraisals:
    """The latest appraisal of each of the streams that were last looked at."""

    def __init__(self) -> None:
        self._made: OrderedDict[str, _Made] = OrderedDict()
        self._turns: WeakValueDictionary[str, _Turn] = WeakValueDictionary()
        self._lock = threading.Lock()

    def of(self, stream: Stream) -> "Appraisal":
        """Made again only if the stream has changed, and has had its rest."""
        from alphainvest.experiments.appraising import appraise

        head = stream.ledger.begin().snapshot.head.hash
        with self._lock:
            turn = self._turns.setdefault(stream.name, _Turn())
        with turn.lock:
            made = self._made.get(stream.name)
            if made is None or (made.head != head and time.monotonic() >= made.fresh_until):
                began = time.thread_time()
                appraisal = appraise(stream, min(GLANCE, LATEST))
                if appraisal.table.evidence is not None and len(appraisal.table) >= GLANCE:
                    appraisal = appraise(stream, LATEST)
                _ = appraisal.estimates
                rest = REST * (time.thread_time() - began)
                made = _Made(appraisal, head, time.monotonic() + rest)
            with self._lock:
                self._made[stream.name] = made
                self._made.move_to_end(stream.name)
                if len(self._made) > _KEPT:
                    self._made.popitem(last=False)
        return made.appraisal
