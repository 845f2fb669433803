"""SQLite's write-ahead log: safe checkpoints, and reading where the log cannot be opened.

Most versions have the WAL-reset bug (https://sqlite.org/wal.html#walresetbug): if one connection
restarts the log while another begins a checkpoint, committed pages can later be skipped. Only a
writer restarts the log, so a checkpoint is safe while we hold the write lock. SQLite's automatic
one runs just after that lock is released; on those versions ours takes its place.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from alphainvest.errors import StorageError
from alphainvest_storage.statements import OUR_SQLITE

T = TypeVar("T")

LOG_BYTES = 2**22
"""The size past which the log is copied back. It is about SQLite's own default."""

_LOGS = "alphainvest logs"


def has_reset_bug(version: tuple[int, ...]) -> bool:
    """Whether this version of SQLite lacks the fix."""
    mended = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    return version < (3, 51, 3) and not mended


def take_over_checkpoints(driver: Any) -> None:
    """Let no commit on this connection start a checkpoint, if its version has the bug."""
    if has_reset_bug(sqlite3.sqlite_version_info):
        _stop_checkpoints(driver)


def _stop_checkpoints(driver: Any) -> None:
    _pragma(driver, "wal_autocheckpoint = 0")
    # With a limit the file shrinks when the log restarts, so its size says when one is due.
    _pragma(driver, f"journal_size_limit = {LOG_BYTES}")


@contextmanager
def checkpoints_guarded(connection: sa.Connection) -> Iterator[None]:
    """Let no commit in the block start a checkpoint, and run a safe one afterwards if it is due."""
    if not has_reset_bug(connection.dialect.loaded_dbapi.sqlite_version_info):
        yield
        return
    if OUR_SQLITE in connection.info:
        yield
        _checkpoint_if_due(connection)
        return
    driver = connection.connection.dbapi_connection
    pages = _pragma(driver, "wal_autocheckpoint")
    limit = _pragma(driver, "journal_size_limit")
    _stop_checkpoints(driver)
    try:
        yield
    finally:
        if not connection.invalidated:
            _pragma(driver, f"wal_autocheckpoint = {pages}")
            _pragma(driver, f"journal_size_limit = {limit}")
    if pages:  # A host that has turned checkpoints off runs its own, as Litestream does.
        _checkpoint_if_due(connection)


def _checkpoint_if_due(connection: sa.Connection) -> None:
    if any(_size(log) > LOG_BYTES for log in _logs(connection)):
        with suppress(connection.dialect.loaded_dbapi.Error):  # the next write tries again
            _checkpoint(connection.engine)


def _checkpoint(engine: sa.Engine) -> None:
    # A connection cannot checkpoint inside its own transaction, so another holds the lock.
    with _spare_connection(engine) as holder, _spare_connection(engine) as copier:
        _pragma(holder, "busy_timeout = 0")
        with closing(holder.cursor()) as cursor:
            with suppress(engine.dialect.loaded_dbapi.OperationalError):
                cursor.execute("ROLLBACK")  # with autocommit=False a deferred one is open
            cursor.execute("BEGIN IMMEDIATE")
            _pragma(copier, "wal_checkpoint(PASSIVE)")


@contextmanager
def _spare_connection(engine: sa.Engine) -> Iterator[Any]:
    """A connection like the Engine's, from outside its pool, which may have none to spare."""
    connection = engine.pool.recreate().connect()
    try:
        yield connection
    finally:
        connection.invalidate()


def _logs(connection: sa.Connection) -> list[Path]:
    if _LOGS not in connection.info:
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute("PRAGMA database_list")
            files = [file for _, _, file in cursor.fetchall() if file]
        connection.info[_LOGS] = [Path(f"{file}-wal") for file in files]
    logs: list[Path] = connection.info[_LOGS]
    return logs


def _pragma(driver: Any, text: str) -> Any:
    with closing(driver.cursor()) as cursor:
        cursor.execute(f"PRAGMA {text}")
        return cursor.fetchall()[0][0]


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def cannot_open_log(error: Exception) -> bool:
    """Whether SQLite failed to make its files beside the database, for want of room or rights."""
    name = _error_name(error)
    return name.startswith(
        ("SQLITE_IOERR_SHM", "SQLITE_FULL", "SQLITE_CANTOPEN", "SQLITE_READONLY")
    )


@contextmanager
def closed_if_no_index(connection: sa.Connection) -> Iterator[None]:
    """Close a connection that cannot index the log: in its pool it would keep the file locked."""
    try:
        yield
    except Exception as error:
        if _error_name(error).startswith("SQLITE_IOERR_SHM"):
            connection.invalidate()
        raise


def _error_name(error: Exception) -> str:
    return getattr(getattr(error, "orig", error), "sqlite_errorname", "")


def read_without_index(file: Path, work: Callable[[sa.Connection], T]) -> T:
    """Run work that changes nothing, without the shared file that indexes the log."""
    file = file.resolve()
    before = marks(file)
    whole = not (before.log_bytes or before.journal_bytes)

    def connect() -> sqlite3.Connection:
        if whole:
            return sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)
        driver = sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)
        driver.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the index in memory
        return driver

    engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
    with engine.connect() as connection:
        result = work(connection)
    # An immutable file is read with no lock, and a writer with more room or rights may have come.
    if whole and marks(file) != before:
        raise StorageError(f"{file} changed while it was read; send the same request again")
    return result


class Marks(NamedTuple):
    """What shows that a database has changed: its own time, and the files that hold changes."""

    changed: int
    log_bytes: int
    journal_bytes: int
    log_changed: int


def marks(file: Path) -> Marks:
    """The database's marks as they are now."""
    log = Path(f"{file}-wal")
    log_changed = 0
    with suppress(OSError):
        log_changed = log.stat().st_mtime_ns if _size(log) else 0
    return Marks(file.stat().st_mtime_ns, _size(log), _size(Path(f"{file}-journal")), log_changed)
