"""Keep a parent's connections out of a forked child.

A child that inherits an open SQLite connection believes that it holds the parent's locks on the
file, even on new connections. The parent may then delete the write-ahead log under it, and with the
log all that the child has committed.
"""

import os
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

import sqlalchemy as sa

from alphainvest import forks
from alphainvest.errors import StorageError
from alphainvest_storage import addresses

_engines: WeakSet[sa.Engine] = WeakSet()
_inherited: dict[int, os.stat_result] = {}
"""The files that were open when this process was forked, by descriptor."""


def watch(engine: sa.Engine) -> None:
    """Have every fork leave the child without this Engine's pooled connections."""
    if not addresses.in_memory(engine.url):
        _engines.add(engine)


def check_not_inherited(file: Path) -> None:
    """Refuse a SQLite file in WAL mode to which this process still has its parent's connection."""
    if not _inherited or not file.exists():
        return
    database = file.stat()
    for descriptor, status in list(_inherited.items()):
        if not os.path.samestat(status, database):
            continue
        if _has_log(descriptor, database):
            raise StorageError(
                f"{file}: this process was forked while a connection to the file was open, and "
                "SQLite could lose what it writes; close your own connections before the fork, "
                "or start processes with the method 'spawn'"
            )
        # The number may go to a connection of this process's own.
        _inherited.pop(descriptor, None)


def _has_log(descriptor: int, database: os.stat_result) -> bool:
    """Whether the descriptor is still the database's, and the file's header says WAL."""
    with suppress(OSError):
        same = os.path.samestat(os.fstat(descriptor), database)
        return same and os.pread(descriptor, 1, 18) == b"\x02"
    return False


def _close_sqlite() -> None:
    for engine in list(_engines):
        if engine.dialect.name == "sqlite":
            engine.dispose()


def _after_fork_in_child() -> None:
    for engine in list(_engines):
        engine.dispose(close=False)
    _inherited.clear()
    with suppress(OSError):
        for entry in Path("/dev/fd").iterdir():
            with suppress(OSError):
                _inherited[int(entry.name)] = os.fstat(int(entry.name))


forks.when_quiet.append(_close_sqlite)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
