"""Commit writes: under the stream's lock if they are quick, and outside it if they are not.

A write takes one of three ways, which all store the same events:

- A sole writer's new test is worked out from the head that it last wrote, with no read at all.
- Other quick work locks the stream's row, reads what it needs, and commits.
- Slow work runs with no lock, and commits only if the stream has not moved. If other writers keep
  overtaking it, it takes the lock after all.
"""

import atexit
import contextlib
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar

import sqlalchemy as sa

from alphainvest.engine.decider import FittedModel
from alphainvest.errors import (
    AlphaInvestError,
    ConflictError,
    InputError,
    NotFoundError,
    StorageError,
    StreamGoneError,
)
from alphainvest.rules import Rule
from alphainvest.stream.creating import NewStream
from alphainvest.stream.events import index_changes
from alphainvest.stream.models import FitNeeded
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.settings import Setup, Wanted
from alphainvest.stream.snapshot import Query, Reader, Snapshot
from alphainvest_storage import heads
from alphainvest_storage.database import Database, Joined
from alphainvest_storage.indexes import update_indexes
from alphainvest_storage.log import Log
from alphainvest_storage.rows import Head

T = TypeVar("T")
Work = Callable[[PendingWrite], T]
"""Adds to a pending write, and returns the caller's answer. It may be run more than once."""

_UNLOCKED_ATTEMPTS = 2


class _Committed(NamedTuple):
    """A write that is over, the work's answer, and the stream's row after it."""

    pending: PendingWrite
    answer: Any
    head: Head


@dataclass
class _Memory:
    """What an open stream remembers between calls, in whichever transaction they run.

    Attributes:
        wanted: What the caller asked for, against which a stream that turns up later is checked.
        setup: Of the stream that was last found under the name.
        rule: The one in force at the last read or write.
        new: What the first write will create. None once the stream is known to be committed.
        head: The last one that was committed from here. It is never trusted to be current.
        alone: Whether nobody else had written just before that.
    """

    wanted: Wanted
    setup: Setup | None = None
    new: NewStream | None = None
    rule: Rule | None = None
    head: Head | None = None
    alone: bool = False


@dataclass
class Ledger:
    """One stream in one database.

    Attributes:
        on_model_due: Called after a write that completes the next model's data. By default it
            fits that model at once, so that it is ready before another writer needs it.
        fit_elsewhere: Asked first for the model that `refit` needs.
    """

    database: Database | Joined
    name: str
    _memory: _Memory
    on_model_due: Callable[[], Any] | None = None
    fit_elsewhere: Callable[[PendingWrite], FittedModel | None] | None = None
    # By process, as a fork can copy a lock that another thread holds.
    _fitting: dict[int, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))

    @classmethod
    def open(
        cls,
        database: Database | Joined,
        name: str,
        wanted: Wanted,
        plan_new: Callable[[], NewStream] | None,
    ) -> "Ledger":
        """Find a stream, and check it against what the caller wants.

        Args:
            plan_new: Gives the stream to create if there is none. That is stored only with its
                first write.

        Raises:
            NotFoundError: There is no such stream, and no `plan_new`.
            ConflictError: The stored settings contradict `wanted`.
        """
        ledger = cls(database, name, _Memory(wanted))
        for earlier in list(_unsent.values()):
            if earlier.name == name and repr(earlier.database) == repr(database):
                earlier.store_unsent()
        head = ledger._find_head()
        if head is not None:
            ledger._pending(head, read_apart(database, head), may_fit=False)
        elif plan_new is None:
            raise NotFoundError(f"there is no stream {name!r} in {database!r}")
        else:
            ledger._memory.new = plan_new()
            ledger._pending(head=None, read=None, may_fit=False)
        return ledger

    @property
    def rule(self) -> Rule:
        """The rule that was in force when the stream was last read or written."""
        assert self._memory.rule is not None
        return self._memory.rule

    @property
    def is_new(self) -> bool:
        """Whether the stream may not be stored yet."""
        return self._memory.new is not None

    def within(self, connection: object) -> "Ledger":
        """The same ledger, written in the caller's transaction.

        Raises:
            InputError: The connection leads to another database. A stored stream is known there by
                its first event's hash, and a new one by the database's address.
        """
        joined = Ledger(Joined(connection), self.name, self._memory)
        if self.is_new:
            theirs = joined.database.read(_address)
            same = theirs == self.database.read(_address)
        else:
            head = joined._find_head()
            setup = self._memory.setup
            same = head is not None and setup is not None and head.origin == setup.origin
        if not same:
            raise InputError("the connection is to another database than the stream's own")
        return joined

    def create(self) -> None:
        """Store a new stream now, with no test."""
        if self.is_new:
            self.write(lambda pending: None)

    def keep_unsent(self) -> None:
        """Have a new stream stored at the program's end, unless something is sent to it before.

        A program that only sets a stream up would otherwise lose its settings without a word.
        """
        if self.is_new:
            _unsent[id(self._memory)] = self

    def forget_unsent(self) -> None:
        """Something has been sent, so only a successful write stores the stream."""
        _unsent.pop(id(self._memory), None)

    def store_unsent(self) -> None:
        """Do now what `keep_unsent` asked for, if that still stands."""
        if _unsent.get(id(self._memory)) is self:
            self.forget_unsent()
            self.create()

    def begin(self, may_fit: bool = False) -> PendingWrite:
        """The stream as it stands now, to read or to try operations on. It holds no lock.

        Args:
            may_fit: Whether operations that are tried on it may fit a model that is due.
        """
        head = self._find_head()
        read = head and read_apart(self.database, head)
        return self._pending(head, read, may_fit)

    def write(self, work: Work[T], quick: bool = True, new_test: str | None = None) -> T:
        """Commit what the work adds, all or none, and return its answer.

        Args:
            work: It is run again if another writer comes first, so it must change nothing but
                the pending write.
            quick: Whether the work is short enough to be done under the stream's lock.
            new_test: The only test that the work reads, if that is probably not stored yet.
        """
        answer: T
        if self.database.joined:
            self.refit()  # now, as from the first write on the caller holds the lock
            answer = self._commit(work, quick).answer
            return answer
        committed = self._commit_as_sole_writer(work, new_test) or self._commit(work, quick)
        pending, answer, head = committed
        memory = self._memory
        memory.alone = pending.snapshot.head == memory.head
        memory.setup = pending.setup
        memory.new = None
        memory.rule = pending.rule
        memory.head = head
        if _completes_a_model(pending):
            # If the model cannot be stored now, the first test that needs it tries again.
            with contextlib.suppress(StorageError):
                (self.on_model_due or self.refit)()
        return answer

    def refit(self, needed: int | None = None) -> bool:
        """Fit and store the next model. Other writers go on during the fit.

        Args:
            needed: The model that a test waits for. If it has been stored meanwhile, nothing is
                fitted.

        Returns:
            False if the rule does not learn, or the log lacks some of the next model's data.
        """
        with self._fitting[os.getpid()]:
            now = self.begin(may_fit=True)
            learner = now.accounts.decider.learner
            number = now.tally.models
            if needed is not None and needed < number:
                return True
            if learner is None or learner.refit(number).cutoff > now.tally.tests:
                return False
            elsewhere = self.fit_elsewhere(now) if self.fit_elsewhere else None
            fitted = elsewhere or now.fit_next_model()

            def store_if_first(pending: PendingWrite) -> None:
                if pending.tally.models == number and pending.settings == now.settings:
                    pending.add_model(fitted)

            self._commit_locked(store_if_first, may_fit=False)
            return True

    def _commit(self, work: Work[object], quick: bool) -> _Committed:
        """Try under the lock if the work is quick, then with no lock, and last under the lock.

        Quick work never fits a model under the lock: it lets go, fits, and starts again.
        """
        while quick and not self.is_new:
            try:
                return self._commit_locked(work, may_fit=False)
            except FitNeeded as missing:
                quick = missing.number is not None and self.refit(missing.number)
        for _ in range(_UNLOCKED_ATTEMPTS):
            pending = self.begin(may_fit=True)
            try:
                answer = work(pending)
            except (ConflictError, NotFoundError):
                if self._find_head() in (None, pending.snapshot.head):
                    raise
                continue  # it may have read an index that was newer than its snapshot
            if not pending.snapshot.added:
                return _Committed(pending, answer, pending.snapshot.head)
            if head := self._commit_if_unmoved(pending):
                return _Committed(pending, answer, head)
        return self._commit_locked(work, may_fit=True)

    def _commit_locked(self, work: Work[object], may_fit: bool) -> _Committed:
        """Do the work and store it in one transaction, while other writers wait."""

        def transaction(connection: sa.Connection) -> _Committed:
            old = heads.find_head(connection, self.name, lock=True)
            log = Log(connection, old.id if old else 0)
            pending = self._pending(old, lambda query: query(log), may_fit)
            answer = work(pending)
            head = _store(connection, pending) if pending.snapshot.added else old
            if head is None:
                raise StorageError("the stream moved while it was locked; nothing was stored")
            return _Committed(pending, answer, head)

        return self.database.write(transaction)

    def _commit_if_unmoved(self, pending: PendingWrite, new_test: str | None = None) -> Head | None:
        """Store what was worked out with no lock. None if another writer came first."""
        if not pending.snapshot.is_stored:
            self.database.prepare(create=True)
        return self.database.write(lambda connection: _store(connection, pending, new_test))

    def _commit_as_sole_writer(self, work: Work[object], new_test: str | None) -> _Committed | None:
        """A sole writer's new test needs no reads: its commit checks what they would have told.

        Returns:
            None if this way does not apply or its guess was wrong. Nothing is stored then.
        """
        last = self._memory.head
        if new_test is None or last is None or not self._memory.alone:
            return None
        pending = self._pending(last, _refuse_to_read, may_fit=False)
        pending.snapshot.assume_new(new_test)
        try:
            answer = work(pending)
        except (InputError, ConflictError, FitNeeded, _ReadNeeded):
            return None  # perhaps only because the guess is wrong
        if pending.snapshot.added and (head := self._commit_if_unmoved(pending, new_test)):
            return _Committed(pending, answer, head)
        return None

    def _find_head(self) -> Head | None:
        """The stream's row as it is now, if there is one. Looking for it creates no tables."""
        may_lack_tables = self.is_new or self._memory.setup is None
        if may_lack_tables and not self.database.prepare(create=False):
            return None
        return self.database.read(lambda connection: heads.find_head(connection, self.name))

    def _pending(self, head: Head | None, read: Reader | None, may_fit: bool) -> PendingWrite:
        """A write that follows `head`, or that creates the stream if there is none."""
        memory = self._memory
        new = memory.new
        if head is not None:
            snapshot = Snapshot(head, read)
            pending = PendingWrite(self._setup_of(snapshot), snapshot, may_fit)
        elif new is not None:
            pending = new.begin(may_fit)
        else:
            raise StreamGoneError(self._gone("is no longer in"))
        memory.rule = pending.rule
        return pending

    def _setup_of(self, snapshot: Snapshot) -> Setup:
        """The setup of the stream that has the name now, which is read only once.

        Raises:
            StreamGoneError: The name has passed to another stream, as when a database is restored.
        """
        memory = self._memory
        setup = memory.setup
        if setup is None or setup.origin != snapshot.head.origin:
            if setup is not None and memory.new is None:
                raise StreamGoneError(self._gone("has been replaced by another of that name in"))
            setup = memory.setup = Setup.read(snapshot, memory.wanted)
        if not self.database.joined:
            memory.new = None
        return setup

    def _gone(self, what: str) -> str:
        return (
            f"stream {self.name!r} {what} {self.database!r}, as after a restore from a backup; "
            "nothing was stored. Open it again"
        )


_unsent: dict[int, Ledger] = {}
"""The new streams that nothing has been sent to, by the identity of their memory."""


@atexit.register
def _store_all_unsent() -> None:
    for ledger in list(_unsent.values()):
        try:
            ledger.store_unsent()
        except AlphaInvestError as error:
            logging.getLogger("alphainvest").warning("%s was not stored: %s", ledger.name, error)


class _ReadNeeded(Exception):
    """A write that began from a remembered head needs more than can be guessed."""


def _refuse_to_read(query: object) -> NoReturn:
    raise _ReadNeeded


def read_apart(database: Database | Joined, head: Head) -> Reader:
    """A reader of a stream's log that runs each query in a transaction of its own."""

    def read(query: Query[T]) -> T:
        return database.read(lambda connection: query(Log(connection, head.id)))

    return read


def _store(
    connection: sa.Connection, pending: PendingWrite, new_test: str | None = None
) -> Head | None:
    """Append a write's events, and bring the stream's row and indexes up to them.

    Returns:
        The new row. None, with nothing stored, if the log no longer ends where the write began,
        or if it has `new_test` after all.
    """
    snapshot = pending.snapshot
    old: Head | None = snapshot.head
    if not snapshot.is_stored:
        old = heads.add_head(connection, snapshot.head.name)
    if old is None:
        return None
    new = pending.head()._replace(id=old.id)  # a new stream had no key
    if not heads.move_head(connection, old, new, new_test):
        return None
    log = Log(connection, old.id)
    log.insert(snapshot.added)
    update_indexes(log, index_changes(snapshot.added))
    return new


def _completes_a_model(pending: PendingWrite) -> bool:
    """Whether the write started the test that fixes the next model's data."""
    learner = pending.accounts.decider.learner
    if learner is None:
        return False
    cutoff = learner.refit(pending.tally.models).cutoff
    return pending.started_before < cutoff <= pending.tally.tests


def _address(connection: sa.Connection) -> object:
    """What tells databases apart before they hold a stream: a SQLite file, or a database's name."""
    if connection.dialect.name == "sqlite":
        file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
        return file or id(connection.engine.pool)
    return connection.scalar(sa.select(sa.func.current_database()))
