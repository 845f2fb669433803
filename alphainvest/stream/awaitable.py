"""A stream inside the transaction of an async connection or session."""

import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

T = TypeVar("T")


def is_async(connection: object) -> bool:
    """Whether this is one of SQLAlchemy's async connections or sessions."""
    package = sys.modules.get("sqlalchemy.ext.asyncio")  # a host that has one has imported it
    if package is None:
        return False
    kinds = package.AsyncConnection, package.AsyncSession, package.async_scoped_session
    return isinstance(connection, kinds)


class AwaitableStream:
    """What `Stream.within` gives for an async connection: the same calls, to be awaited.

    `history_pages` is for `async for`. `experiment(name)` gives an experiment whose calls are
    awaited in the same way.

    Args:
        connection: The host's async connection or session.
        plain: The stream or experiment whose calls are offered.
        join: Gives the counterpart of `plain` inside a blocking connection's transaction.
    """

    def __init__(self, connection: Any, plain: Any, join: Callable[[Any], Any]) -> None:
        # A scoped session stands for the one of the task that calls it.
        self._connection = connection() if callable(connection) else connection
        self._plain = plain
        self._join = join

    def __repr__(self) -> str:
        return f"<awaitable {self._plain!r}>"

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._plain, name)
        if not inspect.ismethod(method):
            return method

        @functools.wraps(method)
        async def call(*arguments: object, **keywords: object) -> Any:
            return await self._run(lambda joined: getattr(joined, name)(*arguments, **keywords))

        return call

    def experiment(self, name: str) -> "AwaitableStream":
        """One of the stream's experiments, inside the same transaction."""
        plain = self._plain.experiment(name)

        def join(blocking: object) -> object:
            return self._join(blocking).experiment(name)

        return AwaitableStream(self._connection, plain, join)

    async def history_pages(self, *arguments: object, **keywords: object) -> AsyncIterator[Any]:
        """The pages of `Stream.history_pages`, each read when it is asked for."""
        pages = await self._run(lambda joined: joined.history_pages(*arguments, **keywords))
        while True:
            page = await self._connection.run_sync(lambda _: next(pages, None))
            if page is None:
                return
            yield page

    async def _run(self, work: Callable[[Any], T]) -> T:
        """Do blocking work on the joined stream. SQLAlchemy awaits each of its queries."""
        answer: T = await self._connection.run_sync(lambda blocking: work(self._join(blocking)))
        return answer


def off_the_event_loop(work: Callable[[], T]) -> T:
    """Do slow work that needs no database. Under `run_sync`, the host's other tasks go on."""
    if "sqlalchemy.ext.asyncio" in sys.modules:
        import asyncio

        from sqlalchemy.util import await_only
        from sqlalchemy.util.concurrency import in_greenlet

        if in_greenlet():
            return await_only(asyncio.to_thread(work))
    return work()
