"""Every statement that reads or extends a stream's log."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from alphainvest.errors import StorageError
from alphainvest_storage.inserting import insert_events
from alphainvest_storage.schema import FIRST_STEP, LAST_STEP, NO_TEST, Event, Head, events, streams
from alphainvest_storage.text import Text

_ROWS_PER_STATEMENT = 10_000
_e = events.c

# PostgreSQL takes a stream that is newer than its statistics to have one row, and then reads all
# its rows by whichever index is smallest. A subquery hides which stream is meant.
_OF_STREAM = _e.stream_id == sa.select(sa.bindparam("stream", type_=sa.Integer)).scalar_subquery()
_HEAD = sa.select(streams).where(streams.c.id == sa.bindparam("stream"))
_LOCKED_HEAD = _HEAD.with_for_update()
_MOVE_HEAD = streams.update().where(
    streams.c.id == sa.bindparam("stream"), streams.c.seq == sa.bindparam("old")
)
_MOVE_HEAD_IF_NEW = _MOVE_HEAD.where(
    streams.c.hash == sa.bindparam("old_hash"),
    ~sa.exists().where(_OF_STREAM, _e.test_id == sa.bindparam("test")),
)
_EVENTS = sa.select(*(_e[name] for name in Event._fields)).where(_OF_STREAM)
_NOTE = _EVENTS.where(_e.test_id == NO_TEST, _e.step == sa.bindparam("step"))
_KEYED = {
    "test_id": _EVENTS,
    "group_id": _EVENTS,
    "position": _EVENTS.where(_e.step <= LAST_STEP),
}
_WITH_KEY = {name: query.where(_e[name] == sa.bindparam("key")) for name, query in _KEYED.items()}
# Many keys go as one JSON list, which is quicker than a parameter for each.
_KEYS = sa.bindparam("keys", type_=Text)
_SQLITE_KEYS = sa.select(sa.func.json_each(_KEYS).table_valued("value"))
_POSTGRESQL_KEYS = sa.func.json_array_elements_text(sa.cast(_KEYS, sa.JSON)).table_valued("value")


def _probe_each(query: sa.Select[Any], column: sa.Column[Any]) -> sa.Select[Any]:
    """One look in the index for each key.

    `nonce` goes into the text, so that no plan made while the table was small is used again.
    """
    nonce = sa.bindparam("nonce", type_=sa.BigInteger, literal_execute=True)
    key = sa.cast(_POSTGRESQL_KEYS.c.value, sa.Text if column.name != "position" else column.type)
    found = query.where(column == key).correlate(_POSTGRESQL_KEYS).offset(0).lateral()
    return sa.select(found).select_from(_POSTGRESQL_KEYS.join(found, nonce >= 0))


_WITH_KEYS = {
    "sqlite": {name: query.where(_e[name].in_(_SQLITE_KEYS)) for name, query in _KEYED.items()},
    "postgresql": {name: _probe_each(query, _e[name]) for name, query in _KEYED.items()},
}
_BETWEEN = _EVENTS.where(_e.seq.between(sa.bindparam("first"), sa.bindparam("last"))).order_by(
    _e.seq
)


def find_stream(connection: sa.Connection, name: str) -> int | None:
    """The key of the stream with this name."""
    key: int | None = connection.scalar(sa.select(streams.c.id).where(streams.c.name == name))
    return key


def stream_names(connection: sa.Connection) -> list[str]:
    """Every stream's name, in order."""
    return list(connection.scalars(sa.select(streams.c.name).order_by(streams.c.name)))


def add_stream(connection: sa.Connection, name: str) -> Head | None:
    """A new stream with an empty log; None if the name is taken."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    row = insert(streams).values(name=name, seq=0, hash=b"", state=b"", tally="{}")
    key = connection.scalar(row.on_conflict_do_nothing().returning(streams.c.id))
    return None if key is None else Log(connection, key).head()


class Log:
    """One stream's log, through one connection."""

    def __init__(self, connection: sa.Connection, stream: int) -> None:
        self._connection, self._stream = connection, stream

    def head(self, lock: bool = False) -> Head:
        """The stream's row. With `lock`, other writers wait until this transaction ends."""
        rows = self._rows(_LOCKED_HEAD if lock else _HEAD, {})
        if not rows:
            raise StorageError("the stream is no longer in the database")
        key, name, seq, digest, state, tally = rows[0]
        return Head(key, name, seq, bytes(digest), bytes(state), tally)

    def of_tests(self, ids: Sequence[str]) -> list[Event]:
        """All events of these tests, in no order."""
        return self._keyed("test_id", ids)

    def of_groups(self, groups: Sequence[str]) -> list[Event]:
        """All events of these groups' members, in no order."""
        return self._keyed("group_id", groups)

    def at_positions(self, positions: Sequence[int]) -> list[Event]:
        """The openings and endings of the tests at these positions, in no order."""
        return self._keyed("position", positions)

    def note(self, step: int) -> Event | None:
        """An event about the stream itself."""
        return next(iter(self._events(_NOTE, {"step": step})), None)

    def between(self, first: int, last: int) -> list[Event]:
        """The events with these numbers and all between, in order."""
        return self._events(_BETWEEN, {"first": first, "last": last})

    def openings(
        self, last: int, limit: int, newest_first: bool, after: int | None, prefix: str | None
    ) -> list[Event]:
        """Tests' first events up to number `last`, in the log's order, following event `after`.

        With `prefix`, those whose ids start with it, in the order of the ids.
        """
        # `seq + 0` keeps the planner on the index of ids.
        key, seq = (_e.test_id, _e.seq + 0) if prefix else (_e.seq, _e.seq)
        query = _EVENTS.where(_e.step == FIRST_STEP, seq <= last)
        if prefix:
            query = query.where(key >= prefix, key < prefix + "\U0010ffff")
        if after is not None:
            ids = [event.test_id for event in self.between(after, after)] if prefix else []
            mark = next(iter(ids), NO_TEST) if prefix else after
            query = query.where(key < mark if newest_first else key > mark)
        return self._events(query.order_by(key.desc() if newest_first else key).limit(limit), {})

    def append(self, old: Head, new: Head, added: Sequence[Event]) -> None:
        """Add events to the log that ends at `old`, and make `new` the stream's row."""
        self.insert(added)
        if not self._move(_MOVE_HEAD, old, new):
            raise StorageError("the stream moved while it was locked; nothing was stored")

    def append_if_new(self, test: str, old: Head, new: Head, added: Sequence[Event]) -> bool:
        """Append only if the log still ends at `old` and lacks this test. It takes the lock."""
        moved = self._move(_MOVE_HEAD_IF_NEW, old, new, old_hash=old.hash, test=test)
        if moved:
            self.insert(added)
        return moved

    def _move(self, update: sa.Executable, old: Head, new: Head, **values: Any) -> bool:
        values |= {"seq": new.seq, "hash": new.hash, "state": new.state, "tally": new.tally}
        values |= {"stream": old.id, "old": old.seq}
        return self._connection.execute(update, values).rowcount == 1

    def insert(self, added: Sequence[Event]) -> None:
        """Add events without moving the stream's row, by the driver's fastest way."""
        insert_events(self._connection, self._stream, added)

    def _keyed(self, column: str, keys: Sequence[Any]) -> list[Event]:
        if len(keys) == 1:
            return self._events(_WITH_KEY[column], {"key": keys[0]})
        query, found = _WITH_KEYS[self._connection.dialect.name][column], []
        for first in range(0, len(keys), _ROWS_PER_STATEMENT):
            part = orjson.dumps(keys[first : first + _ROWS_PER_STATEMENT]).decode()
            found += self._events(query, {"keys": part, "nonce": time.monotonic_ns()})
        return found

    def _events(self, query: sa.Executable, values: Mapping[str, Any]) -> list[Event]:
        return list(map(Event._make, self._rows(query, values)))

    def _rows(self, query: sa.Executable, values: Mapping[str, Any]) -> Sequence[Any]:
        return self._connection.execute(query, {"stream": self._stream, **values}).all()
