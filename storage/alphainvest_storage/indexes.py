"""Tables that find open tests, experiments and ids' old spellings without reading the log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from alphainvest_storage.heads import upsert
from alphainvest_storage.log import EVENTS, THE_STREAM, Log, Lookup, Search, may_hold
from alphainvest_storage.schema import (
    Event,
    ExperimentRow,
    OpenTest,
    Spelling,
    events,
    experiments,
    open_tests,
    spellings,
)
from alphainvest_storage.statements import Statement

_open, _experiment = open_tests.c, experiments.c
_OPEN = Statement(open_tests.insert())
_CLOSE = Statement(
    open_tests.delete().where(
        _open.stream_id == THE_STREAM,
        _open.held == sa.bindparam("was_held"),
        _open.position == sa.bindparam("at"),
    )
)
_LATEST = EVENTS.join_from(experiments, events, events.c.seq == _experiment.last_seq)
_LATEST = _LATEST.where(_experiment.stream_id == THE_STREAM)
_LATEST_OF = Lookup(_LATEST, _experiment.name)
_RESPELT = EVENTS.join_from(spellings, events, events.c.seq == spellings.c.seq)
_RESPELT = _RESPELT.where(spellings.c.stream_id == THE_STREAM)
_RESPELT_AS = Lookup(_RESPELT, spellings.c.id)


@dataclass
class IndexChanges:
    """What some events do to the indexes. For a whole log, it is what the indexes hold."""

    opened: set[OpenTest] = field(default_factory=set)
    closed: set[OpenTest] = field(default_factory=set)
    experiments: dict[str, ExperimentRow] = field(default_factory=dict)
    spellings: set[Spelling] = field(default_factory=set)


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


def open_positions(
    log: Log, held: bool, after: int, before: int, limit: int | None = None
) -> list[int]:
    """The positions of the running or the held tests between two positions, in order."""
    query = sa.select(_open.position).where(
        _open.stream_id == THE_STREAM,
        _open.held == int(held),
        _open.position > after,
        _open.position < before,
    )
    return list(log.execute(query.order_by(_open.position).limit(limit), {}).scalars())


def respelt_openings(log: Log, ids: Sequence[str]) -> list[Event]:
    """The first events of the tests that were stored under other spellings of these ids."""
    return log.look_up(_RESPELT_AS, ids)


def latest_of_experiments(log: Log, names: Sequence[str]) -> list[Event]:
    """The latest event of each of these experiments, in no order."""
    return log.look_up(_LATEST_OF, names)


def list_experiments(
    log: Log, search: Search, limit: int, newest_first: bool, after: str | None
) -> list[Event]:
    """Experiments' latest events, in order of their first, going on from the one named `after`.

    The search's `kinds` are verdicts here, and its times are the experiments' own starts.
    """
    query = _LATEST.where(*(may_hold(events.c.context, text) for text in search.in_context))
    if search.in_id:
        query = query.where(may_hold(_experiment.name, search.in_id))
    if search.kinds:
        query = query.where(_experiment.verdict.in_(search.kinds))
    if search.since is not None:
        query = query.where(_experiment.started_at >= search.since)
    if search.until is not None:
        query = query.where(_experiment.started_at < search.until)
    key = _experiment.first_seq
    if after is not None:
        other = experiments.alias().c
        mark = sa.select(other.first_seq).where(other.stream_id == THE_STREAM, other.name == after)
        last = mark.scalar_subquery()
        query = query.where(key < last if newest_first else key > last)
    return log.events(query.order_by(key.desc() if newest_first else key).limit(limit))


def count_verdicts(log: Log) -> dict[str, int]:
    """How many experiments have each verdict."""
    query = sa.select(_experiment.verdict, sa.func.count()).group_by(_experiment.verdict)
    rows: Any = log.execute(query.where(_experiment.stream_id == THE_STREAM), {}).all()
    return dict(rows)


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
