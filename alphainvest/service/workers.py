"""The open streams of a process, and the threads on which their calls run."""

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from weakref import WeakValueDictionary

import sqlalchemy as sa
from fastapi import Depends, Request

from alphainvest.errors import AlphaInvestError
from alphainvest.records import Status
from alphainvest.service.charts import Charts
from alphainvest.service.queues import WorkQueue
from alphainvest.stream import Stream, open_stream
from alphainvest_storage.database import Database

MAX_OPEN_STREAMS = 2048
# With the probe's thread these make 15, the size of SQLAlchemy's pool with its overflow.
_WRITERS, _READERS, _AUDITORS = 8, 4, 2
# The database lets one write at a time. The second goes on deciding while the first fits a model.
_WRITERS_PER_STREAM = 2
_PROBE_SECONDS = 0.5


class Workers:
    """Writes, reads and passes over a whole log have queues apart, so none holds up another."""

    def __init__(self, database: Database) -> None:
        self.database, self.charts = database, Charts()
        self.reads = WorkQueue(_READERS, database.timeout)
        self.audits = WorkQueue(_AUDITORS, database.timeout)
        self._probes = WorkQueue(1, database.timeout)
        self._impatient = Database(database.engine, _PROBE_SECONDS)
        self._writers = ThreadPoolExecutor(_WRITERS, "alphainvest")
        self._writes: WeakValueDictionary[str, WorkQueue] = WeakValueDictionary()
        self.stream = functools.lru_cache(MAX_OPEN_STREAMS)(self._open)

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
            except AlphaInvestError as error:
                if str(error).startswith(f"{self.database!r}: "):  # no fault of this stream's
                    raise
                unreadable[name] = str(error)
        return found, unreadable

    async def probe(self) -> None:
        """Raise StorageError unless the database answers."""
        await self._probes.run(lambda: self._impatient.read(lambda it: it.scalar(sa.select(1))))

    def close(self) -> None:
        """Let the calls under way end, and close the connections."""
        for threads in (self._writers, self.reads.threads, self._probes.threads):
            threads.shutdown()
        self.audits.threads.shutdown(wait=False, cancel_futures=True)
        self.database.close()

    def _open(self, name: str) -> Stream:
        return open_stream(name, self.database, create=False)


async def _workers(request: Request) -> Workers:
    workers: Workers = request.app.state.workers
    return workers


AppWorkers = Annotated[Workers, Depends(_workers)]
