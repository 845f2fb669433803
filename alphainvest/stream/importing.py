"""Copy an exported stream into a database, without keeping other writers waiting.

The events go in page by page under a hidden name. They are verified there, and one last short
transaction gives the stream its name.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

import sqlalchemy as sa

from alphainvest.errors import ConflictError, InputError, StorageError
from alphainvest.inputs import values
from alphainvest.records import Progress
from alphainvest.stream.events import dump, index_changes, load, old_spellings
from alphainvest.stream.hashes import check_link
from alphainvest.stream.ledger import read_apart
from alphainvest.stream.opening import Storage, database_of, open_stream
from alphainvest.stream.settings import Setup, Wanted, without_none
from alphainvest.stream.snapshot import Snapshot
from alphainvest.stream.stream import Stream
from alphainvest.stream.transfer import File, read_export
from alphainvest.stream.verify import verify
from alphainvest_storage import heads
from alphainvest_storage.database import Database, Joined
from alphainvest_storage.indexes import update_indexes
from alphainvest_storage.log import Log
from alphainvest_storage.rows import Event, Head

_GIVEN_UP_SECONDS = 86_400
_DROPPED_AT_ONCE = 20_000
_REMOVED = "the unfinished import has been removed; import the file again"


def import_stream(
    path: File,
    storage: Storage = None,
    name: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Stream:
    """Copy an exported stream into a database, verified and whole, or not at all.

    Importing the same file again changes nothing.

    Args:
        path: A file that `Stream.export` wrote.
        storage: A URL, a SQLite file or an Engine; by default `alphainvest.db` in this folder.
        name: A new name for the stream.
        progress: Called with the number of events verified, and the number in all.
        options: Those of the rule that cannot be stored, such as the policy of `gai`.

    Returns:
        The copy, open and ready for its next test.

    Raises:
        ConflictError: Another stream has the name.
        InputError: The file is no export, or is damaged or cut short.
        VerificationError: An event in it has been edited.

    >>> import tempfile
    >>> stream = open_stream("shop", "sqlite://", rule="paced")
    >>> _ = stream.test("exp-1", 0.3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     stream.export(f"{folder}/shop.jsonl")
    ...     with import_stream(f"{folder}/shop.jsonl", f"{folder}/other.db") as copy:
    ...         copy.status().tests
    1
    """
    with database_of(storage) as database, read_export(path) as (head, pages):
        if name is None:
            name = head.name
        name = values.check_exact_name(name, "the stream's name")
        head = head._replace(name=name)
        database.prepare(create=True)
        if not database.read(partial(_is_imported, head=head)):
            _drop_given_up(database)
            hidden = f" import {uuid.uuid4()}"
            try:
                staged, whole = _stage(database, hidden, head, pages, path)
                snapshot = Snapshot(whole, read_apart(database, staged))
                wanted = Wanted(options=without_none(options))
                setup = Setup.read(snapshot, wanted)
                verify(setup, snapshot, progress)
                setup.load_prior(snapshot)
                _publish(database, staged, whole._replace(origin=setup.origin))
            finally:
                with contextlib.suppress(StorageError):
                    _drop(database, hidden)
        stream = open_stream(name, database, create=False, **options)
        stream.owns_database = database is not storage
        return stream


def _is_imported(connection: sa.Connection, head: Head) -> bool:
    """Whether the stream is there already. It may have gone on since."""
    stored = heads.find_head(connection, head.name)
    if stored is None:
        return False
    same_number = Log(connection, stored.id).numbered([head.seq])
    if [event.hash for event in same_number] != [head.hash]:
        raise ConflictError(f"another stream is named {head.name!r}; import under a new name")
    return True


def _stage(
    database: Database | Joined, hidden: str, head: Head, pages: Iterator[list[Event]], path: File
) -> tuple[Head, Head]:
    """Store the events under a hidden name, a page in each transaction, checking their chain.

    The hidden row's tally holds only the time of the last page, by which an import that was killed
    is told from one that is under way.

    Returns:
        The hidden row, and the one that is to take its place.
    """

    def add_head(connection: sa.Connection) -> Head | None:
        return heads.add_head(connection, hidden) or heads.find_head(connection, hidden)

    staged = database.write(add_head)
    assert staged is not None
    spellings = 0
    for page in pages:
        digest = staged.hash
        for seq, event in enumerate(page, staged.seq + 1):
            digest = check_link(head.name, digest, event)
            if event.seq != seq:
                raise InputError(f"{path}: event {event.seq} is out of order")
        spellings += len(old_spellings(page))
        now = time.time_ns() // 1000
        touched = dump({"clock": now}) or ""
        moved = staged._replace(seq=page[-1].seq, hash=digest, tally=touched)
        database.write(partial(_add_page, old=staged, new=moved, page=page))
        staged = moved
    if staged.seq != head.seq or staged.hash != head.hash:
        raise InputError(f"{path} is cut short: it does not end at event {head.seq}")
    tally = dump({"spellings": spellings} | load(head.tally)) or ""
    return staged, head._replace(id=staged.id, tally=tally)


def _add_page(connection: sa.Connection, old: Head, new: Head, page: list[Event]) -> None:
    """Store a page with its index entries, and move the hidden row from `old` to `new`."""
    if not heads.move_head(connection, old, new):
        if heads.find_head(connection, new.name) == new:
            return  # the commit arrived, and only its answer was lost
        raise StorageError(_REMOVED)
    log = Log(connection, new.id)
    log.insert(page)
    changes = index_changes(page)
    changes.spellings = old_spellings(page)
    update_indexes(log, changes)


def _publish(database: Database | Joined, staged: Head, whole: Head) -> None:
    """Give the verified stream its name, unless another import of the same file came first."""

    def rename(connection: sa.Connection) -> None:
        if _is_imported(connection, whole):
            return
        if not heads.move_head(connection, staged, whole):
            raise StorageError(_REMOVED)

    database.write(rename)


def _drop_given_up(database: Database | Joined) -> None:
    """Remove what is left of imports that were killed."""
    for head in database.read(heads.unfinished_imports):
        touched = load(head.tally).get("clock")
        if touched is None:
            continue
        idle_seconds = time.time() - touched / 1e6
        if idle_seconds > _GIVEN_UP_SECONDS:
            _drop(database, head.name)


def _drop(database: Database | Joined, hidden: str) -> None:
    """Remove a hidden stream in short transactions. There is none once it has been published."""
    gone = False
    while not gone:
        gone = database.write(lambda each: heads.drop_import(each, hidden, _DROPPED_AT_ONCE))
