"""Queues between the event loop and the threads on which the library's calls block."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from alphainvest.errors import StorageError

T = TypeVar("T")

MAX_BUNDLE = 256

Prepare = Callable[[], Any]
Commit = Callable[[list[Any]], list[Any]]
"""Gives an answer or an exception for each prepared write."""


class _Bundle(NamedTuple):
    members: list[Prepare]
    answers: asyncio.Future[list[Any]]


class WorkQueue:
    """A queue of calls, of which `width` run at once. None waits more than `patience` to begin."""

    def __init__(
        self, width: int, patience: float, threads: ThreadPoolExecutor | None = None
    ) -> None:
        self.threads = threads or ThreadPoolExecutor(width, "alphainvest")
        self._places = asyncio.Semaphore(width)
        self._patience = patience
        self._failure = (0.0, "")
        self._forming: _Bundle | None = None

    async def run(self, work: Callable[[], T], admitted: Callable[[], None] | None = None) -> T:
        """Wait for a place, call `admitted`, and do the work on a thread."""
        arrived = time.monotonic()
        async with self._places:
            if admitted is not None:
                admitted()
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self.threads, self._attempt, work, arrived)

    async def run_together(self, prepare: Prepare, commit: Commit) -> Any:
        """Do one write. Those that queue behind it join it, and share its commit."""
        bundle = self._forming
        if bundle is None or len(bundle.members) == MAX_BUNDLE:
            answer = (await self._lead(prepare, commit))[0]
        else:
            place = len(bundle.members)
            bundle.members.append(prepare)
            answer = (await asyncio.shield(bundle.answers))[place]
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def _lead(self, prepare: Prepare, commit: Commit) -> list[Any]:
        bundle = self._forming = _Bundle([prepare], asyncio.get_running_loop().create_future())

        def close() -> None:
            if self._forming is bundle:
                self._forming = None

        try:
            answers = await self.run(lambda: _settle(bundle.members, commit), close)
            bundle.answers.set_result(answers)
        except Exception as error:
            bundle.answers.set_result([error] * len(bundle.members))
        finally:
            close()
            bundle.answers.cancel()  # has an effect only if the server stops before the answer
        return bundle.answers.result()

    def _attempt(self, work: Callable[[], T], arrived: float) -> T:
        # Otherwise each call in the queue would wait in turn for a database that is gone.
        failed, reason = self._failure
        if failed > arrived:
            raise StorageError(reason)
        if time.monotonic() - arrived > self._patience:
            raise StorageError("the server is too busy; send the same request again")
        try:
            return work()
        except StorageError as error:
            self._failure = time.monotonic(), str(error)
            raise


def _settle(members: list[Prepare], commit: Commit) -> list[Any]:
    """An answer or an exception for each member. Only the database's failure is everyone's."""
    prepared: list[Any] = []
    for prepare in members:
        try:
            prepared.append(prepare())
        except StorageError:
            raise
        except Exception as error:
            prepared.append(error)
    ready = [each for each in prepared if not isinstance(each, Exception)]
    answers = iter(commit(ready) if ready else [])
    return [each if isinstance(each, Exception) else next(answers) for each in prepared]
