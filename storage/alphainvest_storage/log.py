"""The statements that read or extend one stream's log."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
import sqlalchemy as sa

from alphainvest_storage.inserting import insert_events
from alphainvest_storage.rows import (
    FIRST_EXPERIMENT_STEP,
    FIRST_LOOK_STEP,
    FIRST_STEP,
    LAST_STEP,
    NO_TEST,
    RETRACT_STEP,
    Event,
    Search,
)
from alphainvest_storage.schema import events, experiments, open_tests, spellings
from alphainvest_storage.statements import Statement
from alphainvest_storage.text import Text

_KEYS_PER_STATEMENT = 10_000
_event = events.c
_open = open_tests.c
_experiment = experiments.c

# PostgreSQL takes a stream that is newer than its statistics to have one row, and then reads all
# its rows by whichever index is smallest. A subquery hides which stream is meant.
THE_STREAM = sa.select(sa.bindparam("stream", type_=sa.Integer)).scalar_subquery()
_EVENTS = sa.select(*(_event[name] for name in Event._fields)).where(_event.stream_id == THE_STREAM)


class _Lookup:
    """A query for the rows that have one of some keys in an indexed column."""

    def __init__(self, query: sa.Select[Any], column: sa.Column[Any]) -> None:
        self.for_one = Statement(query.where(column == sa.bindparam("key")))
        # Many keys go as one JSON list, which is quicker than a parameter for each.
        keys = sa.bindparam("keys", type_=Text)
        listed = sa.select(sa.func.json_each(keys).table_valued("value"))
        self.for_many = {
            "sqlite": query.where(column.in_(listed)),
            "postgresql": _probe_each(query, column, keys),
        }


def _probe_each(query: sa.Select[Any], column: sa.Column[Any], keys: Any) -> sa.Select[Any]:
    """One look in the index for each key.

    `nonce` goes into the text, so that no plan made while the table was small is used again.
    """
    nonce = sa.bindparam("nonce", type_=sa.BigInteger, literal_execute=True)
    listed = sa.func.json_array_elements_text(sa.cast(keys, sa.JSON)).table_valued("value")
    key_type = column.type if isinstance(column.type, sa.Integer) else sa.Text
    matching = query.where(column == sa.cast(listed.c.value, key_type))
    found = matching.correlate(listed).offset(0).lateral()
    return sa.select(found).select_from(listed.join(found, nonce >= 0))


_OF_TESTS = _Lookup(
    _EVENTS.where(_event.step.between(RETRACT_STEP, FIRST_LOOK_STEP)), _event.test_id
)
_OF_GROUPS = _Lookup(_EVENTS.where(_event.step.between(FIRST_STEP, LAST_STEP)), _event.group_id)
_AT_POSITIONS = _Lookup(_EVENTS.where(_event.step <= LAST_STEP), _event.position)
_NUMBERED = _Lookup(_EVENTS, _event.seq)
_NAMED = _EVENTS.where(_event.test_id == sa.bindparam("name"))
_AT_STEP = Statement(_NAMED.where(_event.step == sa.bindparam("step")))
_LOOKS = _NAMED.where(_event.step >= FIRST_LOOK_STEP)
_LOOKS_UP_TO = _LOOKS.where(_event.seq + 0 <= sa.bindparam("last"))
_LATEST_LOOK = Statement(_LOOKS_UP_TO.order_by(_event.step.desc()).limit(1))
_OF_EXPERIMENT = _NAMED.where(_event.step <= FIRST_EXPERIMENT_STEP).order_by(_event.step.desc())
_BETWEEN = _EVENTS.where(_event.seq.between(sa.bindparam("first"), sa.bindparam("last")))
_BETWEEN = _BETWEEN.order_by(_event.seq)
_LATEST = _EVENTS.join_from(experiments, events, _event.seq == _experiment.last_seq)
_LATEST = _LATEST.where(_experiment.stream_id == THE_STREAM)
_LATEST_OF = _Lookup(_LATEST, _experiment.name)
_RESPELT = _EVENTS.join_from(spellings, events, _event.seq == spellings.c.seq)
_RESPELT = _RESPELT.where(spellings.c.stream_id == THE_STREAM)
_RESPELT_AS = _Lookup(_RESPELT, spellings.c.id)


def may_hold(column: sa.Column[Any], text: str) -> sa.ColumnElement[bool]:
    """True wherever the column holds the text in any letter case, and in a few other rows."""
    # Databases agree on the case of plain letters only, so all else becomes a wildcard.
    pattern = re.sub(r"[^A-Za-z0-9 \":/.-]+", "%", text)
    return column.ilike(f"%{pattern}%")


class Log:
    """One stream's log, through one connection."""

    def __init__(self, connection: sa.Connection, stream: int) -> None:
        self.connection = connection
        self.stream = stream

    def of_tests(self, ids: Sequence[str]) -> list[Event]:
        """The openings, endings, retractions and first looks of these tests, in no order."""
        return self._look_up(_OF_TESTS, ids)

    def of_groups(self, groups: Sequence[str]) -> list[Event]:
        """The openings and endings of these groups' members, in no order."""
        return self._look_up(_OF_GROUPS, groups)

    def at_positions(self, positions: Sequence[int]) -> list[Event]:
        """The openings, endings and retractions of the tests at these positions, in no order."""
        return self._look_up(_AT_POSITIONS, positions)

    def numbered(self, numbers: Sequence[int]) -> list[Event]:
        """The events with these numbers, in no order."""
        return self._look_up(_NUMBERED, numbers)

    def at_step(self, step: int, name: str = NO_TEST) -> list[Event]:
        """The one event with this step and name, if there is one."""
        return self._few(_AT_STEP, name=name, step=step)

    def looks(
        self, test: str, first: int = FIRST_LOOK_STEP, p_value: float | None = None
    ) -> list[Event]:
        """The looks at a test from step `first` on, in order; or only those with this p-value."""
        query = _LOOKS.where(_event.step >= first).order_by(_event.step)
        if p_value is not None:
            query = query.where(_event.p_value == p_value)
        return self._events(query, name=test)

    def latest_look(self, test: str, last: int) -> list[Event]:
        """The latest look at a test up to event `last`, if there is one."""
        return self._few(_LATEST_LOOK, name=test, last=last)

    def of_experiment(self, name: str) -> list[Event]:
        """An experiment's events, in order."""
        return self._events(_OF_EXPERIMENT, name=name)

    def between(self, first: int, last: int) -> list[Event]:
        """The events with these numbers and all between, in order."""
        return self._events(_BETWEEN, first=first, last=last)

    def openings(
        self, search: Search, last: int, limit: int, newest_first: bool, after: int | None
    ) -> list[Event]:
        """Tests' first events up to event `last`, going on from event `after`."""
        query = _EVENTS.where(_event.step == FIRST_STEP, *_conditions(search))
        key: sa.Column[Any] = _event.seq
        mark: int | str | None = after
        if search.prefix:
            key = _event.test_id
            query = query.where(key >= search.prefix, key < search.prefix + "\U0010ffff")
            query = query.where(_event.seq + 0 <= last)  # the sum keeps the planner off `seq`
            if after is not None:
                mark = next((event.test_id for event in self.numbered([after])), NO_TEST)
        else:
            query = query.where(key <= last)
        if mark is not None:
            query = query.where(key < mark if newest_first else key > mark)
        return self._events(query.order_by(key.desc() if newest_first else key).limit(limit))

    def open_positions(
        self, held: bool, after: int, before: int, limit: int | None = None
    ) -> list[int]:
        """The positions of the running or the held tests between two positions, in order."""
        query = sa.select(_open.position).where(
            _open.stream_id == THE_STREAM,
            _open.held == int(held),
            _open.position > after,
            _open.position < before,
        )
        return list(self.execute(query.order_by(_open.position).limit(limit), {}).scalars())

    def respelt_openings(self, ids: Sequence[str]) -> list[Event]:
        """The first events of the tests that were stored under other spellings of these ids."""
        return self._look_up(_RESPELT_AS, ids)

    def latest_of_experiments(self, names: Sequence[str]) -> list[Event]:
        """The latest event of each of these experiments, in no order."""
        return self._look_up(_LATEST_OF, names)

    def list_experiments(
        self, search: Search, limit: int, newest_first: bool, after: str | None
    ) -> list[Event]:
        """Experiments' latest events, in order of their first, going on from the one named `after`.

        The search's `kinds` are verdicts here, and its times are the experiments' own starts.
        """
        query = _LATEST.where(*(may_hold(_event.context, text) for text in search.in_context))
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
            mark = sa.select(other.first_seq).where(
                other.stream_id == THE_STREAM, other.name == after
            )
            last = mark.scalar_subquery()
            query = query.where(key < last if newest_first else key > last)
        return self._events(query.order_by(key.desc() if newest_first else key).limit(limit))

    def count_verdicts(self) -> dict[str, int]:
        """How many experiments have each verdict."""
        query = sa.select(_experiment.verdict, sa.func.count()).group_by(_experiment.verdict)
        rows: Any = self.execute(query.where(_experiment.stream_id == THE_STREAM), {}).all()
        return dict(rows)

    def insert(self, added: Sequence[Event]) -> None:
        """Add events, without moving the stream's row."""
        insert_events(self.connection, self.stream, added)

    def _look_up(self, lookup: _Lookup, keys: Sequence[Any]) -> list[Event]:
        """The events that a lookup finds for these keys."""
        if len(keys) == 1:
            return self._few(lookup.for_one, key=keys[0])
        query = lookup.for_many[self.connection.dialect.name]
        found = []
        for first in range(0, len(keys), _KEYS_PER_STATEMENT):
            part = orjson.dumps(keys[first : first + _KEYS_PER_STATEMENT]).decode()
            found += self._events(query, keys=part, nonce=time.monotonic_ns())
        return found

    def _events(self, query: sa.Executable, **values: Any) -> list[Event]:
        """The events that a query of this stream finds."""
        return list(map(Event._make, self.execute(query, values).all()))

    def execute(self, statement: sa.Executable, values: Mapping[str, Any]) -> sa.Result[Any]:
        """Run a statement that has the parameter `stream`."""
        return self.connection.execute(statement, {"stream": self.stream, **values})

    def _few(self, query: Statement, **values: Any) -> list[Event]:
        rows = query.run(self.connection, {"stream": self.stream, **values}).fetchall()
        return [event._replace(rejected=bool(event.rejected)) for event in map(Event._make, rows)]


def _conditions(search: Search) -> list[sa.ColumnElement[bool]]:
    position = sa.func.coalesce(_event.position, 0)
    conditions = [position < 0 if search.side else position >= 0]
    if search.in_id:
        conditions.append(may_hold(_event.test_id, search.in_id))
    conditions += [may_hold(_event.context, text) for text in search.in_context]
    if search.since is not None:
        conditions.append(_event.at >= search.since)
    if search.until is not None:
        conditions.append(_event.at < search.until)
    other = events.alias().c
    of_the_test = sa.exists().where(
        other.stream_id == _event.stream_id,
        other.test_id == _event.test_id,
        other.step.between(RETRACT_STEP, LAST_STEP),
    )
    if search.kinds:
        conditions.append(of_the_test.where(other.kind.in_(search.kinds)))
    if search.rejected:
        conditions.append(of_the_test.where(other.rejected))
    return conditions
