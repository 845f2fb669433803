"""The statements on streams' own rows."""

import importlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from alphainvest_storage.log import THE_STREAM, Log, may_hold
from alphainvest_storage.rows import Head
from alphainvest_storage.schema import events, experiments, open_tests, spellings, streams
from alphainvest_storage.statements import Statement

_stream = streams.c
_HEADS = sa.select(*(_stream[name] for name in Head._fields))
_BY_NAME = _HEADS.where(_stream.name == sa.bindparam("wanted"))
_NAMED = Statement(_BY_NAME)
_LOCKED = Statement(_BY_NAME.with_for_update())
_IF_UNMOVED = streams.update().where(
    _stream.id == sa.bindparam("stream"),
    _stream.name == sa.bindparam("old_name"),
    _stream.hash == sa.bindparam("old_hash"),
)
_HAS_TEST = sa.exists().where(
    events.c.stream_id == THE_STREAM, events.c.test_id == sa.bindparam("test")
)
_MOVE = Statement(_IF_UNMOVED)
_MOVE_IF_NEW = Statement(_IF_UNMOVED.where(~_HAS_TEST))


def find_head(connection: sa.Connection, name: str, lock: bool = False) -> Head | None:
    """A stream's row. With `lock`, other writers wait until this transaction ends."""
    rows = (_LOCKED if lock else _NAMED).run(connection, {"wanted": name}).fetchall()
    return _head(rows[0]) if rows else None


def last_seq(log: Log) -> int | None:
    """The number of the log's last event, as it is now."""
    query = sa.select(_stream.seq).where(_stream.id == sa.bindparam("stream"))
    found: int | None = log.execute(query, {}).scalar()
    return found


def stream_names(
    connection: sa.Connection, after: str | None, limit: int | None, part: str | None
) -> list[str]:
    """Streams' names in order. With `part`, those that may hold it in some letter case."""
    query = sa.select(_stream.name).where(_stream.origin.is_not(None))
    if after:
        query = query.where(_stream.name > after)
    if part:
        query = query.where(may_hold(_stream.name, part))
    return list(connection.scalars(query.order_by(_stream.name).limit(limit)))


def brief_heads(connection: sa.Connection, after: str, limit: int) -> list[Head]:
    """The rows that follow a name, each with only the first number of its state, the wealth."""
    wealth = sa.func.substr(_stream.state, 1, 8, type_=sa.LargeBinary)
    query = sa.select(*(wealth if name == "state" else _stream[name] for name in Head._fields))
    query = query.where(_stream.origin.is_not(None), _stream.name > after)
    return [_head(row) for row in connection.execute(query.order_by(_stream.name).limit(limit))]


def unfinished_imports(connection: sa.Connection) -> list[Head]:
    """The rows of imports that are under way, or were cut off."""
    return [_head(row) for row in connection.execute(_HEADS.where(_stream.origin.is_(None)))]


def add_head(connection: sa.Connection, name: str) -> Head | None:
    """The row of a new stream with an empty log; None if the name is taken."""
    row = upsert(connection, streams).values(name=name, seq=0, hash=b"", state=b"", tally="{}")
    key = connection.scalar(row.on_conflict_do_nothing().returning(_stream.id))
    return None if key is None else Head(key, name, 0, b"", b"", "{}", None)


def move_head(connection: sa.Connection, old: Head, new: Head, new_test: str | None = None) -> bool:
    """Replace a stream's row, and take its lock.

    Returns False, and changes nothing, if the log no longer ends at `old` or has `new_test`.
    """
    values = {"seq": new.seq, "hash": new.hash, "state": new.state, "tally": new.tally}
    if new.origin != old.origin:
        values |= {"name": new.name, "origin": new.origin}
    values |= {"stream": old.id, "old_name": old.name, "old_hash": old.hash}
    if new_test is None:
        return bool(_MOVE.run(connection, values).rowcount)
    return bool(_MOVE_IF_NEW.run(connection, values | {"test": new_test}).rowcount)


def drop_import(connection: sa.Connection, name: str, page: int) -> bool:
    """Remove the last `page` events of an unfinished import. True once all of it is gone."""
    head = find_head(connection, name, lock=True)
    if head is None or head.origin is not None:
        return True
    kept = max(head.seq - page, 0)
    connection.execute(events.delete().where(events.c.stream_id == head.id, events.c.seq > kept))
    if kept:
        move_head(connection, head, head._replace(seq=kept, hash=b""))
        return False
    for table in (open_tests, experiments, spellings):
        connection.execute(table.delete().where(table.c.stream_id == head.id))
    connection.execute(streams.delete().where(_stream.id == head.id))
    return True


def upsert(connection: sa.Connection, table: sa.Table) -> Any:
    """An insert that can say what to do about a row that is already there."""
    # PostgreSQL's dialect is slow to import, so only the one in use is.
    dialect = importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    return dialect.insert(table)


def _head(row: Sequence[object]) -> Head:
    # Some drivers give a memoryview for bytes.
    return Head._make(bytes(cell) if isinstance(cell, memoryview) else cell for cell in row)
