"""Tables that stay where they are until their aggregates are asked for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from alphainvest.ab.columns import Sheet
from alphainvest.ab.units import Units
from alphainvest.tables.columns import column_key

if TYPE_CHECKING:
    from alphainvest.ab.in_engine import Lazy

_ENGINES = ("narwhals", "polars", "duckdb", "_duckdb", "ibis", "dask", "pyspark", "sqlframe")


@dataclass(frozen=True)
class LazyTable:
    """A table in an engine.

    Attributes:
        table: Its query.
        row: The column that numbers its rows from 1, if it has an order.
    """

    table: "Lazy"
    row: str | None = None

    def header(self) -> pd.DataFrame:
        """Its columns, with no rows."""
        names = self.table.collect_schema().names()
        return pd.DataFrame(columns=[name for name in names if name != self.row])

    def has_p_values(self) -> bool:
        """Whether it may hold tests that were run elsewhere."""
        return any("pvalue" in column_key(name) for name in self.header().columns)

    def units(self, sheet: Sheet) -> Units:
        """As a table of units, whose header is `sheet`."""
        from alphainvest.ab.in_engine import EngineUnits

        return EngineUnits(self.table, sheet, self.row)

    def fetch(self) -> pd.DataFrame:
        """All its rows."""
        from alphainvest.ab.in_engine import fetch

        return fetch(self.table if self.row is None else self.table.drop(self.row))


def as_lazy(data: Any) -> LazyTable | None:
    """The data, if it is the query of an engine; None if it is in memory."""
    if isinstance(data, LazyTable):
        return data
    if type(data).__module__.partition(".")[0] not in _ENGINES:
        return None
    import narwhals as nw

    table = nw.from_native(data, pass_through=True)
    return LazyTable(table) if isinstance(table, nw.LazyFrame) else None
