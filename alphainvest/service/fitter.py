"""A second process that fits a server's models.

On a thread, a fit and the requests would take turns at the interpreter's lock, and under load the
model would come too late. The process only reads: the server stores what it returns.
"""

import gc
import logging
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

from alphainvest.engine.decider import FittedModel
from alphainvest.errors import AlphaInvestError
from alphainvest.service.settings import Settings
from alphainvest.stream import open_stream
from alphainvest.stream.pending import PendingWrite
from alphainvest_storage.database import Database

_LONGEST_FIT_SECONDS = 120
_log = logging.getLogger("alphainvest")


class _Order(NamedTuple):
    """Which model is wanted: the next of a stream that has these settings and earlier models."""

    name: str
    origin: bytes
    changes: int
    model_hash: str

    @classmethod
    def of(cls, now: PendingWrite) -> "_Order":
        tally = now.tally
        return cls(now.snapshot.head.name, now.setup.origin, tally.changes, tally.model_hash)


class Fitter:
    """The server's end. The process lasts until this end closes, as it does if the server dies."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    @classmethod
    def fork(cls, settings: Settings) -> "Fitter | None":
        """Start the process, before the server has threads. It shares what is loaded by now.

        Returns None on systems whose libraries do not survive a fork.
        """
        if sys.platform != "linux":
            return None
        ours, theirs = Pipe()
        if os.fork() == 0:
            try:
                _leave_the_server(keep=theirs.fileno())
                _serve(theirs, Database(settings.storage, settings.timeout))
            finally:
                os._exit(0)
        theirs.close()
        return cls(ours)

    def fit(self, now: PendingWrite) -> FittedModel | None:
        """The stream's next model; None if the caller has to fit it."""
        with self._lock:
            if self._pipe.closed:
                return None
            try:
                self._pipe.send(_Order.of(now))
                if not self._pipe.poll(_LONGEST_FIT_SECONDS):
                    raise TimeoutError
                fitted: FittedModel | None = self._pipe.recv()
            except (EOFError, OSError):
                _log.warning("The process that fits models has stopped; the server now fits them")
                self._pipe.close()
                return None
            return fitted


def _leave_the_server(keep: int) -> None:
    """Give up the server's port and its other files, and leave its signals to it."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _serve(pipe: Connection, database: Database) -> None:
    gc.disable()  # collecting among a long stream's rows would take as long as the fit
    while True:
        pipe.send(_fit(pipe.recv(), database))
        gc.collect()


def _fit(order: _Order, database: Database) -> FittedModel | None:
    try:
        now = open_stream(order.name, database, create=False).ledger.begin(may_fit=True)
        return now.fit_next_model() if _Order.of(now) == order else None
    except AlphaInvestError:  # the server will meet it too, and knows whom to tell
        return None
