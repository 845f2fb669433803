"""SQLite's transactions, in each of the driver's modes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import sqlalchemy as sa

from alphainvest.errors import InputError
from alphainvest_storage import wal
from alphainvest_storage.failures import NOTHING_TO_JOIN, TRANSACTION_IS_OPEN


@contextmanager
def transaction(engine: sa.Engine, writes: bool) -> Iterator[sa.Connection]:
    """A transaction of our own. One that writes holds the database's lock from its start."""
    with engine.connect() as connection, wal.closed_if_no_index(connection):
        driver: Any = connection.connection.driver_connection
        if writes and driver.in_transaction and not is_always_open(driver):
            raise InputError(TRANSACTION_IS_OPEN)
        ours_to_end = not driver.in_transaction
        with wal.checkpoints_guarded(connection) if writes else nullcontext():
            try:
                with connection.begin():
                    # An Engine may have begun a deferred transaction by now. SQLite still lets no
                    # write through on a stale read: it reports the database as busy.
                    if writes and not driver.in_transaction:
                        _run(connection, "BEGIN IMMEDIATE")
                    yield connection
                # With autocommit=True the driver's own commit and rollback do nothing.
                if ours_to_end and driver.in_transaction:
                    _run(connection, "COMMIT")
            finally:
                if ours_to_end and not connection.invalidated and driver.in_transaction:
                    _run(connection, "ROLLBACK")


@contextmanager
def joined(connection: sa.Connection, writes: bool) -> Iterator[None]:
    """Part of the caller's transaction, which is begun if the driver has put that off."""
    driver: Any = connection.connection.driver_connection
    if writes and not driver.in_transaction:
        if driver.isolation_level is None or _ignores_commit(connection):
            raise InputError(NOTHING_TO_JOIN)
        _run(connection, "BEGIN IMMEDIATE")
    yield


def copy(source: sa.Connection, target: sa.Connection) -> None:
    """Replace one database with another."""
    driver: Any = source.connection.driver_connection
    driver.backup(target.connection.driver_connection)


def in_transaction(driver: Any) -> bool:
    """Whether the connection has a transaction open."""
    return bool(driver.in_transaction)


def is_always_open(driver: Any) -> bool:
    """With autocommit=False the driver begins each transaction as soon as the last has ended."""
    return getattr(driver, "autocommit", None) is False


def _ignores_commit(connection: sa.Connection) -> bool:
    # It is tried, because aiosqlite does not say whether it has autocommit=True.
    driver: Any = connection.connection.driver_connection
    _run(connection, "BEGIN")
    connection.connection.commit()
    ignored = bool(driver.in_transaction)
    if ignored:
        _run(connection, "ROLLBACK")
    return ignored


def _run(connection: sa.Connection, statement: str) -> None:
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute(statement)
