"""Create, reopen, list and import streams."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from alphainvest.engine.decider import Decider, FittedModel
from alphainvest.engine.prior import Prior
from alphainvest.errors import ConflictError, InputError, NotFoundError, StorageError
from alphainvest.inputs import values
from alphainvest.records import Progress
from alphainvest.rules import DEFAULT_RULE, make_rule, rule_class
from alphainvest.stream import entries
from alphainvest.stream.api import Stream
from alphainvest.stream.book import Book
from alphainvest.stream.draft import Draft
from alphainvest.stream.models import Memory
from alphainvest.stream.transfer import File, read_export
from alphainvest.stream.verify import check_link, verify
from alphainvest.stream.view import View
from alphainvest_storage import log
from alphainvest_storage.database import Database
from alphainvest_storage.engines import DEFAULT_TIMEOUT, Location

Storage = Location | sa.Engine | Database | None


def open_stream(
    name: str,
    storage: Storage = None,
    rule: str | None = None,
    alpha: float | None = None,
    seed: int | None = None,
    *,
    history: Any = None,
    context: Any = None,
    create: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Any,
) -> Stream:
    """Open a stream, creating it if need be. Settings that contradict stored ones are an error.

    Args:
        storage: A URL, a SQLite file or an Engine; by default `alphainvest.db` in this folder.
        rule: For a new stream, `contextual` unless given; alpha is then 0.05 and the seed 0.
        history: A frame or stream of other, earlier tests for the learner to start from.
        context: Which of the history's columns are context; by default all that are not ours.
        create: If False, a stream that does not exist is an error.
        timeout: How many seconds to wait for another writer.
        options: The rule's own, such as `horizon` or `guarantee`.
    """
    name = values.check_exact_name(name, "the stream's name")
    if context is not None and history is None:
        raise InputError("context names a history's columns; a test's context goes with the test")
    given = options | {key: v for key, v in (("alpha", alpha), ("seed", seed)) if v is not None}
    prior = None if history is None else Prior.read(history, context)
    source = None if prior is None else _describe_history(history, prior)
    with _database(storage, timeout) as database:
        key = (
            database.read(lambda each: log.find_stream(each, name))
            if database.prepare(False)
            else None
        )
        if key is None:
            if not create:
                raise NotFoundError(f"there is no stream {name!r} in {database!r}")
            key = _create(database, name, rule, given, prior, source)
        view = View.over(database, key)
        book = Book(database, key, *_reopen(view, rule, given, source))
        return Stream(name, book, owns=database is not storage)


def list_streams(storage: Storage = None) -> list[str]:
    """The names of the streams in a database."""
    with _database(storage, DEFAULT_TIMEOUT) as database:
        names = database.read(log.stream_names) if database.prepare(False) else []
        if database is not storage:
            database.close()
        return names


def import_stream(
    path: File,
    storage: Storage = None,
    name: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Stream:
    """Copy an exported stream into a database, verified and whole, or not at all.

    Importing the same file again changes nothing. `options` are those that cannot be stored,
    such as the policy of `gai`.
    """
    with read_export(path) as (head, _):
        name = values.check_exact_name(head.name if name is None else name, "the stream's name")

    def copy(connection: sa.Connection) -> None:
        empty = log.add_stream(connection, name)
        if empty is None:
            stored = log.Log(connection, log.find_stream(connection, name) or 0)
            if [event.hash for event in stored.between(head.seq, head.seq)] != [head.hash]:
                raise ConflictError(f"another stream is named {name!r}; import under a new name")
            return
        ledger, last = log.Log(connection, empty.id), empty.hash
        with read_export(path) as (_, pages):
            for page in pages:
                for event in page:
                    last = check_link(name, last, event)
                ledger.insert(page)
        if last != head.hash:
            raise InputError(f"{path} is cut short: it does not end at event {head.seq}")
        ledger.append(empty, head, [])
        view = View.inside(ledger)
        verify(_reopen(view, None, options, None)[0], view, progress)

    with _database(storage, DEFAULT_TIMEOUT) as database:
        database.prepare(True)
        database.write(copy)
        if database is not storage:
            database.close()
    return open_stream(name, storage, create=False, **options)


@contextmanager
def _database(storage: Storage, timeout: float) -> Iterator[Database]:
    """The database, closed again on an error if it was opened here."""
    if isinstance(storage, Database):
        yield storage
        return
    database = Database(storage, min(values.check_amount(timeout, "timeout"), 86_400))
    try:
        yield database
    except BaseException:
        database.close()
        raise


def _describe_history(history: Any, prior: Prior) -> str:
    # A stream may have grown by the time the same program opens this one again.
    if isinstance(history, Stream):
        return f"the stream {history.name!r}"
    digest = hashlib.sha256(prior.text()).hexdigest()[:12]
    return f"a table of {len(prior.p_values):,} tests ({digest})"


def _create(
    database: Database,
    name: str,
    rule: str | None,
    given: Mapping[str, Any],
    prior: Prior | None,
    source: str | None,
) -> int:
    decider = Decider(make_rule(DEFAULT_RULE if rule is None else rule, **given))
    made = decider.rule
    if not made.final:
        raise InputError(
            f"{made.name} can change a decision later, but a stored stream's decisions are final; "
            "use it in replay, or choose another rule"
        )
    learner = decider.learner if prior is None else decider.require_learner()
    model = None if learner is None else learner.initial(prior.past if prior else None)
    record = {"rule": made.name, "version": made.version, "settings": made.settings}

    def add(connection: sa.Connection) -> int:
        empty = log.add_stream(connection, name)
        if empty is None:
            return log.find_stream(connection, name) or 0
        ledger = log.Log(connection, empty.id)
        draft = Draft(decider, View.inside(ledger, empty))
        draft.state = made.initial_state()
        draft.add_note(entries.CREATE, entries.CREATE_STEP, record | {"history": source})
        if prior is not None:
            draft.add_note(entries.HISTORY, entries.HISTORY_STEP, {}, prior.dump())
        if model is not None:
            draft.add_model(FittedModel(model))
        ledger.append(empty, draft.head(), draft.events)
        return empty.id

    database.prepare(True)
    return database.write(add)


def _reopen(
    view: View, rule: str | None, given: Mapping[str, Any], source: str | None
) -> tuple[Decider, Memory, bytes]:
    name, creation = view.head.name, view.note(entries.CREATE_STEP)
    check_link(name, b"", creation)
    record = entries.load(creation.detail)
    stored = record["settings"]

    def check_same(setting: str, old: Any, new: Any) -> None:
        if new is not None and new != old:
            raise ConflictError(
                f"stream {name!r} has {setting} {values.shown(old)}, not {values.shown(new)}; "
                "settings are fixed when a stream is created, so leave it out or use another name"
            )

    check_same("rule", record["rule"], rule and rule_class(rule).name)
    check_same("alpha", stored["alpha"], given.get("alpha"))
    check_same("history", record["history"], source)
    if record["version"] not in rule_class(record["rule"]).versions():
        raise StorageError(
            f"stream {name!r} uses version {record['version']} of {record['rule']}, "
            "which this release of alphainvest does not have; upgrade alphainvest"
        )
    options = stored | {k: v for k, v in given.items() if v is not None}
    made = make_rule(record["rule"], record["version"], **options)
    for setting, value in entries.load(entries.dump(made.settings)).items():
        check_same(setting, stored.get(setting, value), value)
    return Decider(made), Memory(record["history"] is not None), creation.hash
