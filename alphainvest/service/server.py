"""Listen on a port until told to stop."""

import gc
import importlib
import inspect
import ipaddress
import os
import secrets
import signal
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn

from alphainvest.errors import InputError
from alphainvest.service import connections
from alphainvest.service.settings import Settings
from alphainvest_storage.database import Database

MIN_EXPOSED_TOKEN = 16
_DRAIN_SECONDS = 60
_WARM_UP_TESTS = 50  # enough to fit a model, and to have the rule compiled
# Longer than the minute for which common load balancers keep a connection idle.
_KEEP_ALIVE_SECONDS = 75


def serve(
    storage: str | None,
    host: str,
    port: int,
    announce: Callable[[str, str | None], None],
    *,
    workers: int = 1,
    certificate: Path | None = None,
    key: Path | None = None,
    access_log: bool = False,
    prefix: str | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests in flight.

    `announce` gets the address, and the link that logs a browser in if the token was made here.
    """
    made = secrets.token_urlsafe(32)
    settings = replace(Settings.from_environment(made), storage=storage)
    if prefix is not None:
        settings = replace(settings, prefix=prefix)
    _check_certificate(certificate, key)
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(host, port, settings))
        database = Database(settings.storage, settings.timeout)
        database.prepare(create=True)
        database.close()
        os.environ.update(settings.environment())
        if workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="alphainvest-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        config = uvicorn.Config(
            f"{__name__}:warm_app",
            factory=True,
            workers=workers,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            http=connections.Connection,
            ws="none",
            log_level="info" if access_log else "warning",
            access_log=access_log,
            proxy_headers=access_log,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            timeout_worker_healthcheck=_DRAIN_SECONDS,
        )
        # Connections wait in the socket's queue while the workers warm up.
        listener.listen(config.backlog)
        address = _address(listener, certificate is not None) + settings.root_path
        announce(address, f"{address}/#token={quote(made)}" if settings.token == made else None)
        _run(config, listener)


def warm_app() -> Any:
    """The application, in a process whose first requests will be as quick as its later ones."""
    from alphainvest.service.app import create_app
    from alphainvest.service.fitter import Fitter
    from alphainvest.stream import open_stream

    # Importing torch takes seconds, for which a stream that is due a model would stand still.
    for module in ("ab", "context.fitting", "offline.report", "plots", "stream.from_table"):
        importlib.import_module(f"alphainvest.{module}")
    with open_stream("warm-up", "sqlite://") as scratch:
        for number in range(_WARM_UP_TESTS):
            scratch.test(f"t{number}", 1 / (1 + number % 7) ** 5, {"x": number % 7})
    gc.freeze()
    settings = Settings.from_environment()
    # `serve` has reached the database. A worker that starts during an outage must outlast it.
    app = create_app(settings, Fitter.fork(settings), needs_database=False)
    connections.most_connections()
    gc.freeze()
    # A decision lets go of the interpreter at each query. Beside a long chart or audit it
    # would wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    return app


def _run(config: uvicorn.Config, listener: socket.socket) -> None:
    if config.workers > 1:
        from uvicorn.supervisors import Multiprocess

        arguments: dict[str, Any] = {"sockets": [listener]}
        if "target" in inspect.signature(Multiprocess).parameters:  # as in earlier versions
            arguments["target"] = uvicorn.Server(config).run
        Multiprocess(config, **arguments).run()
        return
    # uvicorn raises the signal again once it has drained, but by then it is a normal end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int, settings: Settings) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not ipaddress.ip_address(address[0]).is_loopback:
            _check_strength(settings, host)
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {error}; choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_strength(settings: Settings, host: str) -> None:
    for name, token in settings.tokens().items():
        if len(token) < MIN_EXPOSED_TOKEN:
            raise InputError(
                f"{name} has {len(token)} characters, but other machines can reach {host}; "
                f"use {MIN_EXPOSED_TOKEN} or more, as from: openssl rand -hex 32"
            )


def _check_certificate(certificate: Path | None, key: Path | None) -> None:
    if certificate is None:
        if key is not None:
            raise InputError("--key needs --certificate too")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, lambda: "")
    except OSError as error:
        raise InputError(
            f"cannot use the certificate {certificate} ({error}); "
            "give a PEM certificate, and its unencrypted key as --key"
        ) from None


def _address(listener: socket.socket, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    scheme = "https" if secure else "http"
    return f"{scheme}://{host}:{port}"
