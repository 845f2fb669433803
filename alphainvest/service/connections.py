"""Drop the clients that hold a connection and do not use it. uvicorn alone waits for ever."""

import asyncio
import functools
import sys
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

REQUEST_SECONDS = 15.0
"""How long a client has to send a request. A body adds a second for each `MIN_BYTES_A_SECOND`."""

MIN_BYTES_A_SECOND = 2**14
MAX_HEAD_BYTES = 2**16
UNREAD_SECONDS = 60.0
"""How long a client may leave its answer unread."""

MAX_CONNECTIONS = 10_000
_OTHER_FILES = 256  # for the database, imports, exports, and connections that are closing

_waiting: dict["Connection", None] = {}
"""The connections on which no request is being served, longest-waiting first."""


@functools.cache
def most_connections() -> int:
    """How many this process can hold, once its limit on open files is raised as far as need be."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OTHER_FILES
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            raised = wanted if hard < 0 else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
        return max(soft - _OTHER_FILES, soft // 2)
    return MAX_CONNECTIONS


class Connection(HttpToolsProtocol):
    """Gives each request a deadline, and makes room when the connections run out."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline: float | None = None
        self._head_bytes: int | None = None
        self._unsent = 0
        self._last_read = self.loop.time()
        self._expect_request()
        self._timer: asyncio.Handle = self.loop.call_later(REQUEST_SECONDS / 5, self._check)
        _waiting[self] = None
        if len(self.connections) > most_connections():
            next(iter(_waiting))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        _waiting.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._expect_request()
        # The parser would keep a head of any size.
        if self._head_bytes is not None and self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's head is over {MAX_HEAD_BYTES:,} bytes.")
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._expect_request()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._deadline is not None and not self.cycle.response_complete:
            self._deadline += len(body) / MIN_BYTES_A_SECOND
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._deadline = None
        if self.cycle.response_complete:
            # It was refused before its body came, and that body has stopped the idle timer.
            self.on_response_complete()
        else:
            _waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and self in self.connections:
            _waiting.pop(self, None)
            _waiting[self] = None
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._last_read = self.loop.time()
        super().resume_writing()

    def _expect_request(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.time() + REQUEST_SECONDS
            self._head_bytes = 0

    def _check(self) -> None:
        now = self.loop.time()
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent = unsent
            self._last_read = now
        if self._deadline is not None and self.flow.read_paused:  # the delay is ours
            self._deadline = max(self._deadline, now + REQUEST_SECONDS)
        late = self._deadline is not None and now > self._deadline
        if late or now > self._last_read + UNREAD_SECONDS:
            self._drop()
        else:
            self._timer = self.loop.call_later(REQUEST_SECONDS / 5, self._check)

    def _drop(self) -> None:
        _waiting.pop(self, None)
        self.transport.abort()
