"""Statements that run with every decision, and so are worth compiling only once.

SQLAlchemy's own work on a statement takes several times as long as SQLite's. A SQLite connection
that we opened has no listeners, schemas or conversions to honour, so these go to its driver.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

OUR_SQLITE = "alphainvest opened it"
"""The key, in a connection's `info`, of the driver's connection if it is such a one."""

_DIALECT = sqlite.dialect(paramstyle="named")


class Statement:
    """A statement whose values are numbers, text and bytes. SQLite gives a boolean as 0 or 1."""

    def __init__(self, statement: Any) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}

    def run(self, connection: sa.Connection, values: Mapping[str, Any]) -> Any:
        """Run it once. The result has `rowcount` and `fetchall`."""
        driver = connection.info.get(OUR_SQLITE)
        if driver is None:
            return connection.execute(self._statement, values)
        text, constants = self._compile(values)
        return driver.execute(text, {**constants, **values})

    def run_many(self, connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        """Run it for each row of values. All rows have the same keys."""
        driver = connection.info.get(OUR_SQLITE)
        if driver is None:
            connection.execute(self._statement, rows)
            return
        text, constants = self._compile(rows[0])
        driver.executemany(text, ({**constants, **row} for row in rows) if constants else rows)

    def _compile(self, values: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        keys = tuple(values)
        if keys not in self._compiled:
            compiled = self._statement.compile(dialect=_DIALECT, column_keys=keys)
            constants = {name: value for name, value in compiled.params.items() if name not in keys}
            self._compiled[keys] = compiled.string, constants
        return self._compiled[keys]
