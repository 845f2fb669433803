"""PostgreSQL's transactions, with the settings that a ledger needs and nothing left behind."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from alphainvest.errors import InputError
from alphainvest_storage.failures import NOTHING_TO_JOIN
from alphainvest_storage.text import note_encoding

_SESSION = "alphainvest session"


class _Session(NamedTuple):
    """What is known of a connection that we opened.

    Attributes:
        pooled: Whether a pooler may give each transaction another session, shared with strangers.
        lock_timeout: In milliseconds.
    """

    pooled: bool
    lock_timeout: int


def configure(engine: sa.Engine, timeout: float) -> None:
    """Have our own Engine apply the settings once for each connection, where that is safe."""
    lock_timeout = max(1, round(timeout * 1000))
    dialect = engine.dialect

    @sa.event.listens_for(engine, "connect", insert=True)
    def connected(driver: Any, record: sa.pool.ConnectionPoolEntry) -> None:
        cursor = driver.cursor()
        cursor.execute("SELECT pg_backend_pid(), current_setting('server_encoding')")
        process, encoding = cursor.fetchone()
        note_encoding(dialect, encoding)
        pooled = _is_pooled(driver, process)
        if not pooled:
            cursor.execute(_settings(local=False, writes=True, lock_timeout=lock_timeout))
        elif hasattr(driver, "prepare_threshold"):
            driver.prepare_threshold = None
        driver.commit()
        record.info[_SESSION] = _Session(pooled, lock_timeout)


@contextmanager
def transaction(engine: sa.Engine, writes: bool) -> Iterator[sa.Connection]:
    """A transaction of our own, in whatever mode the Engine is."""
    with engine.connect() as connection, ExitStack() as stack:
        session: _Session | None = connection.info.get(_SESSION)
        autocommit = _autocommits(connection)
        if session is None and not autocommit:
            # What was committed during the wait for a stream's lock must be seen.
            connection.execution_options(isolation_level="READ COMMITTED")
        stack.enter_context(connection.begin())
        if autocommit:
            stack.enter_context(_explicit_transaction(connection))
        if session is None or session.pooled:
            _set_up(connection, writes, session.lock_timeout if session else None, stack)
        yield connection


@contextmanager
def joined(connection: sa.Connection, writes: bool) -> Iterator[None]:
    """Part of the caller's transaction."""
    with ExitStack() as stack:
        if _autocommits(connection) and not in_transaction(connection.connection.driver_connection):
            if writes:
                raise InputError(NOTHING_TO_JOIN)
            stack.enter_context(_explicit_transaction(connection))
        digits = _set_up(connection, writes, None, stack)
        try:
            yield
        finally:
            if digits < 1:
                with suppress(sa.exc.SQLAlchemyError):  # a failed transaction takes no statement
                    connection.exec_driver_sql(f"SET LOCAL extra_float_digits = {digits:d}")


def in_transaction(driver: Any) -> bool:
    """Whether the server has a transaction open for this connection, where the driver tells."""
    return bool(getattr(getattr(driver, "info", None), "transaction_status", False))


def _autocommits(connection: sa.Connection) -> bool:
    return bool(getattr(connection.connection.dbapi_connection, "autocommit", False))


@contextmanager
def _explicit_transaction(connection: sa.Connection) -> Iterator[None]:
    connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
    try:
        yield
    except BaseException:
        with suppress(sa.exc.SQLAlchemyError):
            connection.exec_driver_sql("ROLLBACK")
        raise
    connection.exec_driver_sql("COMMIT")


def _set_up(
    connection: sa.Connection, writes: bool, lock_timeout: int | None, stack: ExitStack
) -> int:
    """Apply the settings to this transaction alone, and return `extra_float_digits` as it was."""
    driver: Any = connection.connection.driver_connection
    threshold = getattr(driver, "prepare_threshold", None)
    if threshold is not None:
        driver.prepare_threshold = None
        stack.callback(setattr, driver, "prepare_threshold", threshold)
    found = connection.exec_driver_sql(_settings(True, writes, lock_timeout)).one()
    note_encoding(connection.dialect, found.encoding)
    # A prepared statement belongs to a session, and behind a pooler it would meet a stranger's.
    if threshold is not None and not _is_pooled(driver, found.process):
        driver.prepare_threshold = threshold
    return int(found.digits)


def _is_pooled(driver: Any, process: int) -> bool:
    """A pooler greets its client with a process number of its own making."""
    return getattr(getattr(driver, "info", None), "backend_pid", None) != process


@functools.cache
def _settings(local: bool, writes: bool, lock_timeout: int | None) -> str:
    """One statement that describes the session and mends its settings."""
    columns = [
        "pg_backend_pid() AS process",
        "current_setting('server_encoding') AS encoding",
        "digits",
        # Below 1, floats are rounded on their way out, and then the hashes do not match.
        f"CASE WHEN digits < 1 THEN set_config('extra_float_digits', '3', {local}) END",
    ]
    if writes:
        columns.append(
            "CASE current_setting('synchronous_commit')"
            f" WHEN 'off' THEN set_config('synchronous_commit', 'on', {local}) END"
        )
    if lock_timeout is not None:
        columns.append(f"set_config('lock_timeout', '{lock_timeout:d}', {local})")
    before = "CAST(current_setting('extra_float_digits') AS integer) AS digits"
    return f"SELECT {', '.join(columns)} FROM {before}"
