"""The result of a SQL query, which can read but never write."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from alphainvest.errors import InputError, StorageError
from alphainvest.tables.cells import Cells, join_columns, to_column
from alphainvest.tables.limits import MAX_LOOSE_CELLS, check_shape
from alphainvest_storage.addresses import describe, parse_url, scrub
from alphainvest_storage.engines import open_engine

_BATCH = 50_000
_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_ONE_SELECT = "the query must be one SELECT statement, which writes nothing"


def read_query(database: str, query: str) -> Cells:
    """Rows are numbered from 1. `database` is a SQLite file, or a SQLite or PostgreSQL URL."""
    url = parse_url(database)
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql"):
        raise InputError(
            f"a query can read SQLite and PostgreSQL, not {backend}; "
            "have that database's client print CSV, and pipe it in as the file -"
        )
    run = _run_sqlite if backend == "sqlite" else _run_postgresql
    with run(url, query) as (names, result):
        parts: list[list[Any]] = [[] for _ in names]
        count = 0
        while rows := result.fetchmany(_BATCH):
            count += len(rows)
            check_shape(count, len(names), MAX_LOOSE_CELLS)
            for chunks, values in zip(parts, zip(*rows, strict=True), strict=True):
                chunks.append(to_column(values))
    columns = [join_columns(chunks) for chunks in parts]
    return Cells(names, columns, rows=range(1, count + 1))


@contextmanager
def _run_sqlite(url: sa.URL, query: str) -> Iterator[tuple[list[str], Any]]:
    """The names of the result's columns, and a cursor to fetch its rows from."""
    # A ledger's engine would create a missing file and change its journal mode.
    path = Path(url.database or "").absolute()
    if not path.is_file():
        raise InputError(f"there is no database file '{url.database or ''}'")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            # A read-only connection still lets ATTACH and VACUUM INTO make other files.
            connection.set_authorizer(_allow_only_reading)
            cursor = connection.execute(query)
            yield [column[0] for column in cursor.description or ()], cursor
    except sqlite3.Error as error:
        raise InputError(f"the query failed on {url.database}: {error}; {_ONE_SELECT}") from None


def _allow_only_reading(action: int, *_: object) -> int:
    return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY


@contextmanager
def _run_postgresql(url: sa.URL, query: str) -> Iterator[tuple[list[str], Any]]:
    """As `_run_sqlite`. Errors are scrubbed of the URL's password."""
    engine = open_engine(url)
    try:
        # A server-side cursor takes one statement only, so the query cannot end the read-only
        # transaction and go on.
        options = {"postgresql_readonly": True, "stream_results": True, "no_parameters": True}
        with engine.connect().execution_options(**options) as connection:
            result = connection.exec_driver_sql(query)
            yield list(result.keys()), result
    except sa.exc.DBAPIError as error:
        reason = scrub(str(error.orig).partition("\n")[0], url)
        if error.statement is None:
            raise StorageError(f"{describe(url)}: {reason}") from None
        raise InputError(f"the query failed on {describe(url)}: {reason}; {_ONE_SELECT}") from None
    finally:
        engine.dispose()
