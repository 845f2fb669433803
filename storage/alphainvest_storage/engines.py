"""From a URL or a path to an Engine that commits durably."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import StaticPool

from alphainvest.errors import InputError, require_extra
from alphainvest_storage import postgresql, wal
from alphainvest_storage.addresses import Location, describe, in_memory, parse_url, scrub
from alphainvest_storage.statements import OUR_SQLITE

DEFAULT_STORAGE = "alphainvest.db"
DEFAULT_TIMEOUT = 30.0

# An async host's URL names the same database.
_BLOCKING_DRIVERS = {
    "postgresql+asyncpg": "postgresql+psycopg",
    "postgresql+psycopg_async": "postgresql+psycopg",
    "sqlite+aiosqlite": "sqlite",
}


def open_engine(location: Location, timeout: float = DEFAULT_TIMEOUT) -> sa.Engine:
    """An Engine whose commits reach the disk, and whose waits for a lock end after `timeout`."""
    url = parse_url(location)
    if url.drivername in _BLOCKING_DRIVERS:
        url = url.set(drivername=_BLOCKING_DRIVERS[url.drivername])
    if "ssl" in url.query:  # asyncpg's name for it
        url = url.update_query_dict({"sslmode": str(url.query["ssl"])})
        url = url.difference_update_query(["ssl"])
    if url.get_backend_name() == "sqlite":
        return _sqlite(url, timeout)
    if url.get_backend_name() == "postgresql":
        return _postgresql(url, timeout)
    raise InputError(f"storage is a {url.get_backend_name()} URL; use SQLite or PostgreSQL")


def _sqlite(url: sa.URL, timeout: float) -> sa.Engine:
    arguments: dict[str, Any] = {"check_same_thread": False}
    if "timeout" not in url.query:
        arguments["timeout"] = timeout
    pooling = {"poolclass": StaticPool} if in_memory(url) else {"max_overflow": -1}
    engine = _create(url, connect_args=arguments, **pooling)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        record.info[OUR_SQLITE] = connection
        try:
            _make_durable(connection, writable=url.query.get("mode") != "ro")
        except BaseException:
            connection.close()  # or it would keep a lock on the file until it is collected
            raise

    return engine


def _make_durable(connection: Any, writable: bool) -> None:
    if writable:
        connection.execute("PRAGMA journal_mode = WAL")
    wal.take_over_checkpoints(connection)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # macOS does not flush the drive without it
    connection.execute("PRAGMA cache_size = -32000")


def _postgresql(url: sa.URL, timeout: float) -> sa.Engine:
    arguments: dict[str, Any] = {}
    if url.get_driver_name() == "psycopg":
        require_extra("postgres", "psycopg", "PostgreSQL")
        # A host that goes silent must end in an error, not in a wait without end.
        arguments = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 60_000}
    if url.get_driver_name().startswith("psycopg"):
        arguments["client_encoding"] = "utf8"
    arguments = {name: value for name, value in arguments.items() if name not in url.query}
    engine = _create(
        url, connect_args=arguments, isolation_level="READ COMMITTED", pool_timeout=timeout
    )
    postgresql.configure(engine, timeout)
    return engine


def _create(url: sa.URL, **options: Any) -> sa.Engine:
    try:
        return sa.create_engine(url, hide_parameters=True, **options)
    except (ImportError, sa.exc.ArgumentError, ValueError) as error:
        raise InputError(f"cannot use {describe(url)}: {scrub(str(error), url)}") from None
