"""Adding events to the log, by each driver's fastest way."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from alphainvest_storage.rows import Event
from alphainvest_storage.schema import events
from alphainvest_storage.statements import Statement
from alphainvest_storage.text import Text

_ROWS_PER_STATEMENT = 10_000
_BULK = 25
_INSERT = Statement(events.insert())


def insert_events(connection: sa.Connection, stream: int, added: Sequence[Event]) -> None:
    """Add events to the stream with this key, without moving the stream's row."""
    dialect = connection.dialect
    if len(added) >= _BULK and dialect.name == "sqlite":
        for first in range(0, len(added), _ROWS_PER_STATEMENT):
            _insert_into_sqlite(connection, stream, added[first : first + _ROWS_PER_STATEMENT])
    elif len(added) >= _BULK and dialect.driver == "psycopg" and not dialect.is_async:
        _copy(connection, stream, added)
    elif added:
        _INSERT.run_many(connection, [{"stream_id": stream, **event._asdict()} for event in added])


def _table(connection: sa.Connection) -> str:
    """The table's name in SQL, in the schema to which the host may have mapped it."""
    schema = connection.schema_for_object(events)
    if schema is None:
        return events.name
    return f"{connection.dialect.identifier_preparer.quote_schema(schema)}.{events.name}"


def _copy(connection: sa.Connection, stream: int, added: Sequence[Event]) -> None:
    rows: Iterable[Sequence[Any]] = added
    if store := Text().bind_processor(connection.dialect):
        rows = ([store(cell) if isinstance(cell, str) else cell for cell in row] for row in added)
    cursor: Any = connection.connection.cursor()
    command = f"COPY {_table(connection)} (stream_id, {', '.join(Event._fields)}) FROM STDIN"
    with cursor, cursor.copy(command) as copy:
        for row in rows:
            copy.write_row((stream, *row))


def _insert_into_sqlite(connection: sa.Connection, stream: int, added: Sequence[Event]) -> None:
    # The driver binds int, float, str and bytearray directly, and all else, even None, through
    # a search for an adapter that costs as much as the insert.
    columns: dict[str, Iterable[Any]] = {}
    for name, cells in zip(Event._fields, zip(*added, strict=True), strict=True):
        if cells[0] is not None or cells.count(None) < len(cells):
            columns[name] = cells
    columns["rejected"] = map(int, columns["rejected"])
    columns["hash"] = map(bytearray, columns["hash"])
    # OR FAIL spares SQLite a journal for each statement; an error rolls all back in any case.
    insert = f"INSERT OR FAIL INTO {_table(connection)} (stream_id, {', '.join(columns)}) VALUES "
    marks = f"({stream:d}{', ?' * len(columns)})"
    values = itertools.chain.from_iterable(zip(*columns.values(), strict=True))
    # SQLite opens the table and its indexes anew for each statement, so each takes many rows.
    for rows, statements in ((_BULK, len(added) // _BULK), (1, len(added) % _BULK)):
        width = rows * len(columns)
        if parameters := [tuple(itertools.islice(values, width)) for _ in range(statements)]:
            connection.exec_driver_sql(insert + ", ".join([marks] * rows), parameters)
