"""Keep up the tables that find open tests, experiments and ids' old spellings."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from alphainvest_storage.heads import upsert
from alphainvest_storage.log import THE_STREAM, Log
from alphainvest_storage.rows import ExperimentRow, IndexChanges, OpenTest, Spelling
from alphainvest_storage.schema import experiments, open_tests, spellings
from alphainvest_storage.statements import Statement

_open = open_tests.c
_OPEN = Statement(open_tests.insert())
_CLOSE = Statement(
    open_tests.delete().where(
        _open.stream_id == THE_STREAM,
        _open.held == sa.bindparam("was_held"),
        _open.position == sa.bindparam("at"),
    )
)


def update_indexes(log: Log, changes: IndexChanges) -> None:
    """Store the changes."""
    connection = log.connection
    if changes.closed:
        closed = [
            {"stream": log.stream, "was_held": test.held, "at": test.position}
            for test in sorted(changes.closed)
        ]
        _CLOSE.run_many(connection, closed)
    if changes.opened:
        _OPEN.run_many(connection, _own(log, sorted(changes.opened)))
    if changes.spellings:
        connection.execute(spellings.insert(), _own(log, sorted(changes.spellings)))
    if changes.experiments:
        _update_experiments(log, list(changes.experiments.values()))


def read_indexes(log: Log) -> IndexChanges:
    """All that the indexes hold of a stream."""

    def rows(table: sa.Table, record: Any) -> Any:
        query = sa.select(*(table.c[name] for name in record._fields))
        return map(record._make, log.execute(query.where(table.c.stream_id == THE_STREAM), {}))

    return IndexChanges(
        opened=set(rows(open_tests, OpenTest)),
        experiments={row.name: row for row in rows(experiments, ExperimentRow)},
        spellings=set(rows(spellings, Spelling)),
    )


_upserts: dict[str, Statement] = {}


def _update_experiments(log: Log, rows: list[ExperimentRow]) -> None:
    dialect = log.connection.dialect.name
    if dialect not in _upserts:
        insert = upsert(log.connection, experiments)
        moving = {name: insert.excluded[name] for name in ("last_seq", "verdict", "started_at")}
        key = list(experiments.primary_key)
        _upserts[dialect] = Statement(insert.on_conflict_do_update(index_elements=key, set_=moving))
    _upserts[dialect].run_many(log.connection, _own(log, rows))


def _own(log: Log, rows: Sequence[Any]) -> list[dict[str, Any]]:
    return [{"stream_id": log.stream, **row._asdict()} for row in rows]
