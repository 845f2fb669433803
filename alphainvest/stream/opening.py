"""Open a stream, new or stored, and list a database's streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from alphainvest.errors import refuse_misspelt_keywords
from alphainvest.inputs import values
from alphainvest.stream import creating
from alphainvest.stream.ledger import Ledger
from alphainvest.stream.settings import Wanted
from alphainvest.stream.stream import Stream
from alphainvest_storage import heads
from alphainvest_storage.addresses import Location
from alphainvest_storage.database import Database, Joined, connect
from alphainvest_storage.engines import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from alphainvest.inputs.guards import Trust

Storage = Location | sa.Engine | sa.Connection | Database | Joined | None

_LONGEST_TIMEOUT = 86_400


def open_stream(
    name: str,
    storage: Storage = None,
    rule: str | None = None,
    alpha: float | None = None,
    seed: int | None = None,
    *,
    history: object = None,
    context: object = None,
    trust: "Trust" = (),
    create: bool | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Any,
) -> Stream:
    """Open a stream. Settings that contradict stored ones are an error.

    A new stream is stored with its first successful write, so input that is refused leaves none.
    If nothing is ever sent to it, it is stored when it is closed or opened again, or when the
    program ends.

    Args:
        name: Any text. It tells the streams of one database apart.
        storage: A URL, a SQLite file or an Engine; by default `alphainvest.db` in this folder.
        rule: For a new stream, `contextual` unless given.
        alpha: The error target; for a new stream, 0.05 unless given.
        seed: Of the rule's coins and fits; for a new stream, 0 unless given.
        history: A frame or stream of other, earlier tests for the learner to start from.
        context: Which of the history's columns are context; by default all that are not ours.
        trust: "context", to overrule the guard on the history's context.
        create: True stores a new stream at once. False makes a missing stream an error.
        timeout: How many seconds to wait for another writer.
        options: The rule's own, such as `horizon` or `guarantee`.

    Returns:
        The stream. Close it, or use it in a `with` block, to let go of its connections.

    Raises:
        ConflictError: The stream is stored with another rule, alpha, history or option.
        NotFoundError: There is no such stream, and `create` is False.

    >>> stream = open_stream("checkout", storage="sqlite://", alpha=0.1)
    >>> stream.test("exp-1", p_value=0.00001).rejected
    True
    """
    name = values.check_exact_name(name, "the stream's name")
    refuse_misspelt_keywords(open_stream, options)
    wanted = creating.read_wanted(rule, alpha, seed, history, context, trust, options)
    plan_new = None
    if create is not False:
        plan_new = partial(creating.plan_new, name, wanted, options)

    with database_of(storage, timeout) as database:
        ledger = Ledger.open(database, name, wanted, plan_new)
        stream = Stream(ledger, owns_database=database is not storage)
        if create or database.joined:
            ledger.create()
        else:
            ledger.keep_unsent()
        return stream


def open_to_write(name: str, database: Database) -> Stream:
    """A stored stream, or one with the default settings that only a successful write stores."""
    name = values.check_exact_name(name, "the stream's name")
    wanted = Wanted(options={})
    plan_new = partial(creating.plan_new, name, wanted, options={})
    return Stream(Ledger.open(database, name, wanted, plan_new))


def list_streams(
    storage: Storage = None,
    *,
    after: str | None = None,
    limit: int | None = None,
    matching: str | None = None,
) -> list[str]:
    """The names of the streams in a database, in order.

    Args:
        storage: A URL, a SQLite file or an Engine; by default `alphainvest.db` in this folder.
        after: Only the names that follow this one.
        limit: At most this many.
        matching: Only the names that hold this text, in any letter case.

    >>> list_streams("sqlite://")
    []
    """
    if limit is not None:
        limit = values.check_count(limit, "limit")
    part = values.normal_name(matching or "").lower()
    found: list[str] = []
    with database_of(storage) as database:
        while database.prepare(create=False) and (limit is None or len(found) < limit):
            # The database may let more names through than match, so a page can fall short.
            names = database.read(lambda each: heads.stream_names(each, after, limit, part))  # noqa: B023
            found += [name for name in names if part in values.normal_name(name).lower()]
            if limit is None or len(names) < limit:
                break
            after = names[-1]
        if database is not storage:
            database.close()
    return found[:limit]


@contextmanager
def database_of(storage: Storage, timeout: float = DEFAULT_TIMEOUT) -> Iterator[Database | Joined]:
    """The database, closed again on an error if it was opened here."""
    if isinstance(storage, Database | Joined):
        yield storage
        return
    seconds = values.check_amount(timeout, "timeout")
    database = connect(storage, min(seconds, _LONGEST_TIMEOUT))
    try:
        yield database
    except BaseException:
        database.close()
        raise
