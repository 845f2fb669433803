"""The open streams of a process, and the threads on which their calls run."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa
from fastapi import Depends, Request

from alphainvest.errors import AlphaInvestError, DatabaseError, NotFoundError, StreamGoneError
from alphainvest.records import Status
from alphainvest.service.appraisals import Appraisals
from alphainvest.service.fitter import Fitter
from alphainvest.service.queues import WorkQueue
from alphainvest.stream import Stream, open_stream
from alphainvest.stream.opening import open_to_write
from alphainvest_storage.database import Database

T = TypeVar("T")

MAX_OPEN_STREAMS = 2048
# With the probe's thread these make 15, the size of SQLAlchemy's pool with its overflow.
_WRITERS = 7
_READERS = 4
_AUDITORS = 2
_FITTERS = 1
# The database lets one write at a time. The second goes on while the first works out a table.
_WRITERS_PER_STREAM = 2
_PROBE_SECONDS = 0.5


class Workers:
    """Writes, reads and passes over a whole log have queues apart, so none holds up another."""

    def __init__(self, database: Database, fitter: Fitter | None = None) -> None:
        self._fitter = fitter
        self.database = database
        self.appraisals = Appraisals()
        self.reads = WorkQueue(_READERS, database.timeout)
        self.audits = WorkQueue(_AUDITORS, database.timeout)
        self._probes = WorkQueue(1, database.timeout)
        self._impatient = Database(database.engine, _PROBE_SECONDS)
        self._writers = ThreadPoolExecutor(_WRITERS, "alphainvest")
        self._writes: WeakValueDictionary[str, WorkQueue] = WeakValueDictionary()
        self._fitters = ThreadPoolExecutor(_FITTERS, "alphainvest")
        self.stream = functools.lru_cache(MAX_OPEN_STREAMS)(self._open)

    def stream_to_write(self, name: str) -> Stream:
        """The stream, or else one with the default settings that a successful write will store."""
        try:
            return self.stream(name)
        except NotFoundError:
            return open_to_write(name, self.database)

    def reopening(self, work: Callable[[], T]) -> T:
        """Do the work; again with the streams opened anew if the database has been restored."""
        try:
            return work()
        except StreamGoneError:
            self.stream.cache_clear()
            return work()

    def writes(self, name: str) -> WorkQueue:
        """The queue of one stream's writes. It lasts as long as a request is in it."""
        queue = self._writes.get(name)
        if queue is None:
            queue = WorkQueue(_WRITERS_PER_STREAM, self.database.timeout, self._writers)
            self._writes[name] = queue
        return queue

    def statuses(self, names: Iterable[str]) -> tuple[list[Status], dict[str, str]]:
        """These streams' statuses, and why any has none, such as a rule that this process lacks."""
        found, unreadable = [], {}
        for name in names:
            try:
                found.append(self.stream(name).status())
            except (DatabaseError, StreamGoneError):
                raise
            except AlphaInvestError as error:
                unreadable[name] = str(error)
        return found, unreadable

    async def probe(self) -> None:
        """Raise StorageError unless the database answers."""
        await self._probes.run(lambda: self._impatient.read(lambda it: it.scalar(sa.select(1))))

    def close(self) -> None:
        """Let the calls under way end, and close the connections."""
        for threads in (self._writers, self.reads.threads, self._probes.threads):
            threads.shutdown()
        for threads in (self.audits.threads, self._fitters):
            threads.shutdown(wait=False, cancel_futures=True)
        self.database.close()

    def _open(self, name: str) -> Stream:
        stream = open_stream(name, self.database, create=False)
        stream.ledger.on_model_due = lambda: self._fitters.submit(_refit, stream)
        stream.ledger.fit_elsewhere = self._fitter.fit if self._fitter else None
        return stream


def _refit(stream: Stream) -> None:
    """Fit the models that are due. After a failure, the first test that needs one tries again."""
    while stream.ledger.refit():
        pass


async def _workers(request: Request) -> Workers:
    workers: Workers = request.app.state.workers
    return workers


AppWorkers = Annotated[Workers, Depends(_workers)]
