"""What every request passes: the prefix, the token check, headers for browsers, and the clock.

The token travels only in the Authorization header. There are no cookies and no CORS headers, so
another site can neither borrow a visitor's login nor read an answer.
"""

import hmac
import time
from collections.abc import Callable, Collection

from fastapi import Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from alphainvest.service.problems import problem
from alphainvest.service.settings import Settings

_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Gate:
    """Refuses any request without a token, unless its path is one of `public`."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        public: Collection[str],
        observe: Callable[[str, int, float], None],
    ) -> None:
        self._app = app
        self._public = public
        self._observe = observe
        self._writer = settings.token.encode()
        self._reader = (settings.read_token or "").encode()
        self._prefix = settings.root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        began = time.perf_counter()
        status = 500
        if self._prefix and not scope.get("root_path"):
            # Some proxies pass the prefix on, and others take it off.
            if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]
            scope["root_path"] = self._prefix

        async def finish(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, finish)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            self._observe(route, status, time.perf_counter() - began)

    def _refusal(self, scope: Scope) -> Response | None:
        if scope["path"] == self._prefix:  # the dashboard's links are relative
            return RedirectResponse(f"{self._prefix}/")
        header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        scheme, _, token = header.partition(b" ")
        token = token.strip() if scheme.lower() == b"bearer" else b""
        if hmac.compare_digest(token, self._writer):
            return None
        if scope["path"].removeprefix(scope.get("root_path", "")) in self._public:
            return None
        if not token:
            return problem(401, "send the server's token, as 'Authorization: Bearer TOKEN'")
        if not hmac.compare_digest(token, self._reader):
            return problem(401, "this is not the server's token")
        if scope.get("method") not in ("GET", "HEAD"):
            return problem(403, "this token can only read")
        return None
