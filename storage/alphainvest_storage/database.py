"""Transactions: whose they are, who holds the lock, and what is tried again."""

import random
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from alphainvest import forks
from alphainvest.errors import DatabaseError, InputError
from alphainvest_storage import (
    addresses,
    engines,
    failures,
    forking,
    migrations,
    postgresql,
    sqlite,
    wal,
)
from alphainvest_storage.schema import REVISION

T = TypeVar("T")

_RECONNECT_SECONDS = 5.0
_KINDS = {"sqlite": sqlite, "postgresql": postgresql}
_ONE_CONNECTION = (sa.StaticPool, sa.SingletonThreadPool)
_jitter = random.SystemRandom()  # leaves the host's random state alone
_gates: weakref.WeakKeyDictionary[sa.Pool, threading.RLock] = weakref.WeakKeyDictionary()


def connect(storage: Any, timeout: float = engines.DEFAULT_TIMEOUT) -> "Database | Joined":
    """The database at a URL, path or Engine, or the transaction of a Connection or Session."""
    async_engine = isinstance(storage, sa.Engine) and storage.dialect.is_async
    if async_engine or hasattr(storage, "sync_engine") or hasattr(storage, "sync_session"):
        raise InputError(
            "storage is async; give the database's URL, and then "
            "decide with: await stream.within(connection).test(...)"
        )
    return Joined(storage) if _can_join(storage) else Database(storage, timeout)


class Database:
    """Runs work in transactions. The work must be safe to run again, as it is after a fault."""

    joined = False

    def __init__(
        self,
        storage: addresses.Location | sa.Engine | None = None,
        timeout: float = engines.DEFAULT_TIMEOUT,
    ) -> None:
        self.timeout = timeout
        self._owned = not isinstance(storage, sa.Engine)
        if not isinstance(storage, sa.Engine):
            location = engines.DEFAULT_STORAGE if storage is None else storage
            storage = engines.open_engine(location, timeout)
        self.engine = storage
        self._kind = _kind_of(storage.dialect)
        self._file = addresses.sqlite_file(storage.url)
        self._ready = False
        self._stand_in: _StandIn | None = None
        forking.watch(storage)

    def __repr__(self) -> str:
        return addresses.describe(self.engine.url)

    def __del__(self) -> None:
        # Otherwise the connections stay open until the next collection, unknown to a fork.
        if getattr(self, "_file", None) and self._owned:
            self.engine.pool.dispose()

    def prepare(self, create: bool) -> bool:
        """Migrate the tables if need be; make them only if `create`. True if they now exist."""
        if not self._ready and (create or self._file is None or self._file.exists()):
            found = self._retry(migrations.revision, writes=False)
            if found is None and create:
                self._retry(migrations.upgrade, writes=True)
            elif found not in (None, REVISION):
                self._migrate()
            self._ready = create or found is not None
        return self._ready

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Run work that changes nothing."""
        if self._stand_in and self._file and self._stand_in.marks != wal.marks(self._file):
            self._migrate()
        if stand_in := self._stand_in:
            return stand_in.database.read(work)
        return self._retry(work, writes=False)

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Run work in a transaction, and return its result once that is committed."""
        if self._stand_in:
            self._retry(migrations.upgrade, writes=True)
            self._stand_in = None
        return self._retry(work, writes=True)

    def close(self) -> None:
        """Close the connections, unless the Engine is the caller's."""
        if self._owned:
            with forks.postponed():
                self.engine.dispose()
            self._ready = False

    def _migrate(self) -> None:
        """Upgrade an earlier release's tables, or else those of a copy that is only read."""
        try:
            self._retry(migrations.upgrade, writes=True)
            self._stand_in = None
        except DatabaseError as error:
            if self._file is None:
                raise DatabaseError(
                    f"{error}. Its tables are from an earlier release; "
                    "open it once with the right to change them"
                ) from None
            marks = wal.marks(self._file)
            copy = Database("sqlite://")
            self._retry(lambda source: copy.read(partial(sqlite.copy, source)), writes=False)
            copy.prepare(create=True)
            self._stand_in = _StandIn(copy, marks)

    def _retry(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        began = time.monotonic()
        pause = 0.01
        first_failure = None
        while True:
            try:
                with forks.postponed() if self._kind is sqlite else nullcontext():
                    return self._in_turn(work, writes)
            except failures.raised_by(self.engine.dialect) as error:
                now = time.monotonic()
                first_failure = first_failure or now
                patience = min(self.timeout, _RECONNECT_SECONDS)
                may_wait = now - began < self.timeout and failures.is_busy(error)
                may_reconnect = now - first_failure < patience and failures.is_passing(error)
                if not (may_wait or may_reconnect):
                    raise failures.explain(error, self.engine.url) from None
            time.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, 0.5)

    def _in_turn(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        """Threads queue for a lone connection, and for SQLite, whose own wait is a coarse sleep."""
        pool = self.engine.pool
        if not isinstance(pool, sa.StaticPool) and not (writes and self._kind is sqlite):
            return self._once(work, writes)
        gate = _gates.setdefault(pool, threading.RLock())
        if not gate.acquire(timeout=self.timeout):
            raise DatabaseError(f"{self!r}: {failures.LOCKED}")
        try:
            return self._once(work, writes)
        finally:
            gate.release()

    def _once(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        if self._file is not None:
            forking.check_not_inherited(self._file)
        if (borrowed := self._callers_transaction()) is not None:
            if writes:
                raise InputError(failures.TRANSACTION_IS_OPEN)
            return Joined(borrowed).read(work)
        try:
            with self._kind.transaction(self.engine, writes) as connection:
                return work(connection)
        except failures.raised_by(self.engine.dialect) as error:
            if writes or not (self._file and wal.cannot_open_log(error) and self._file.is_file()):
                raise
        return wal.read_without_index(self._file, work)

    def _callers_transaction(self) -> sa.Connection | None:
        """The transaction that the caller has open on the Engine's only connection, if any.

        Giving that connection back to its pool would end it, so it is reached round the pool.
        """
        pool = self.engine.pool
        if self._owned or not isinstance(pool, _ONE_CONNECTION):
            return None
        if isinstance(pool, sa.StaticPool):
            lent: Any = pool.connection.dbapi_connection
            in_use = pool.connection.in_use
        else:
            with closing(pool.connect()) as shared:
                lent = shared.dbapi_connection
            in_use = shared.is_valid
        driver = self.engine.dialect.get_driver_connection(lent)
        if not self._kind.in_transaction(driver) or (sqlite.is_always_open(driver) and not in_use):
            return None
        stand_in = sa.StaticPool(lambda: lent, reset_on_return=None, dialect=self.engine.dialect)
        return sa.Connection(self.engine, stand_in.connect(), _has_events=False)


class _StandIn(NamedTuple):
    """An upgraded copy in memory of a file that is read-only or on a full disk, as it last was."""

    database: Database
    marks: wal.Marks


class Joined:
    """Runs work in the caller's transaction: nothing is committed, and nothing tried again."""

    joined = True

    def __init__(self, connection: Any) -> None:
        if not _can_join(connection):
            kind = type(connection).__name__
            raise InputError(f"cannot join a {kind}; give a SQLAlchemy Connection or Session")
        self._source = connection

    def __repr__(self) -> str:
        return "the caller's transaction"

    def prepare(self, create: bool) -> bool:
        """Migrate the tables if need be; make them only if `create`. True if they now exist."""
        found = self.read(migrations.revision)
        if found is None and not create:
            return False
        if found != REVISION:
            self.write(migrations.upgrade)
        return True

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Run work that changes nothing. It sees the transaction's own rows."""
        return self._run(work, writes=False)

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Run work under a savepoint, so that a failure leaves no part of it behind."""
        return self._run(work, writes=True)

    def close(self) -> None:
        """The connection is the caller's to close."""

    def _run(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        source = self._source
        connection = source if isinstance(source, sa.Connection) else source.connection()
        kind = _kind_of(connection.dialect)
        try:
            if writes and not connection.in_transaction():
                connection.begin()
            with (
                kind.joined(connection, writes),
                connection.begin_nested() if writes else nullcontext(),
            ):
                return work(connection)
        except failures.raised_by(connection.dialect) as error:
            raise failures.explain(error, connection.engine.url) from None


def _can_join(source: Any) -> bool:
    return isinstance(source, sa.Connection) or hasattr(source, "get_bind")


def _kind_of(dialect: sa.Dialect) -> Any:
    if dialect.name not in _KINDS:
        raise InputError(f"storage is a {dialect.name} database; use SQLite or PostgreSQL")
    return _KINDS[dialect.name]
