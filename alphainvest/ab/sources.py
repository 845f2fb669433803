"""Tables that stay where they are until their aggregates are asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.tables.columns import column_key

if TYPE_CHECKING:
    import narwhals as nw

_ENGINES = ("narwhals", "polars", "duckdb", "_duckdb", "ibis", "dask", "pyspark", "sqlframe")


@dataclass(frozen=True)
class LazyTable:
    """A table in an engine.

    Attributes:
        table: Its query.
        row: The column that numbers its rows from 1, if it has an order.
        read: Reads all its rows, if that is not for the engine to do.
    """

    table: "nw.LazyFrame[Any]"
    row: str | None = None
    read: Callable[[], pd.DataFrame] | None = None

    def header(self) -> pd.DataFrame:
        """Its columns, with no rows."""
        names = self.table.collect_schema().names()
        return pd.DataFrame(columns=[name for name in names if name != self.row])

    def has_p_values(self) -> bool:
        """Whether it may hold tests that were run elsewhere."""
        return any("pvalue" in column_key(name) for name in self.header().columns)

    def fetch(self) -> pd.DataFrame:
        """All its rows."""
        return fetch(self.table) if self.read is None else self.read()


def fetch(table: "nw.LazyFrame[Any]") -> pd.DataFrame:
    """Run a query."""
    options: dict[str, Any] = {"engine": "streaming"} if table.implementation.is_polars() else {}
    try:
        return table.collect(**options).to_pandas()
    except Exception as error:  # each engine has errors of its own
        reason = str(error).partition("\n")[0]
        raise InputError(f"the table's query failed: {type(error).__name__}: {reason}") from error


def as_lazy(data: Any) -> LazyTable | None:
    """The data, if it is the query of an engine; None if it is in memory."""
    if isinstance(data, LazyTable):
        return data
    if type(data).__module__.partition(".")[0] not in _ENGINES:
        return None
    import narwhals as nw

    table = nw.from_native(data, pass_through=True)
    return LazyTable(table) if isinstance(table, nw.LazyFrame) else None
