"""The pass over units that stay in their own engine: Polars, DuckDB, SQL (Ibis), Dask or Spark.

Narwhals turns the queries here into the engine's own. Each answer has a row for each experiment
and arm, or for a rank test for each of their distinct values. Columns go by names of our making,
so that no user's name can clash with a result or mean something to an engine.
"""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from alphainvest.ab import repeats
from alphainvest.ab.columns import Sheet
from alphainvest.ab.names import natural
from alphainvest.ab.ranks import Histogram
from alphainvest.ab.sources import fetch
from alphainvest.ab.sums import Sums, multiply
from alphainvest.ab.totals import Floats, Indices
from alphainvest.ab.units import Request
from alphainvest.errors import InputError
from alphainvest.pandas_versions import TEXT

Lazy = nw.LazyFrame[Any]

_YES, _NO = ["true", "yes"], ["false", "no"]

_MOST_CANCELLED = 1e4
"""If a group's squares are this many times its spread, they are summed again about its minimum."""

_IDS_CHECKED = 1_000_000
_ROWS_SEEN = 100_000


class EngineUnits:
    """A lazy table with a row for each unit.

    Attributes:
        table: The table.
        sheet: Its columns by role, with no rows.
        row: The column that numbers its rows from 1, if it has an order.
    """

    def __init__(self, table: Lazy, sheet: Sheet, row: str | None) -> None:
        self.table = table
        self.sheet = sheet
        self.row = row
        self.types = table.collect_schema()

    def measurable(self, columns: list[str]) -> list[str]:
        """Those of some columns that hold numbers, or yes and no."""
        flags = self._flag_columns(columns)
        return [name for name in columns if name in flags or self._is_number(name)]

    def add_up(self, request: Request) -> "EngineGroups":
        """Make the pass over the units."""
        flags = self._flag_columns(request.variables)
        values: dict[str, nw.Expr] = {}
        for name in request.variables:
            if name in flags:
                is_yes = _as_number(_word(name).is_in(_YES))
                values[name] = nw.when(_is_flag(name)).then(is_yes)
            elif self.types[name] == nw.Boolean:
                values[name] = _as_number(nw.col(name))
            elif self._is_number(name):
                values[name] = nw.col(name).cast(nw.Float64)
            else:
                raise InputError(
                    f"the column '{name}' has the type {self.types[name]}; "
                    "cast it to a number in the table or its query"
                )
        return EngineGroups(self, request, values)

    def plain(self, column: str) -> nw.Expr:
        """A column in a type that every engine can group, compare and return."""
        kind = self.types[column]
        if kind == nw.Boolean:
            return nw.col(column).cast(nw.Int32)
        if kind.is_numeric() or kind.is_temporal():
            return nw.col(column)
        return nw.col(column).cast(nw.String)

    def _is_number(self, column: str) -> bool:
        return self.types[column].is_numeric() or self.types[column] == nw.Boolean

    def _flag_columns(self, columns: list[str]) -> list[str]:
        """Columns of text that holds nothing but yes and no, or true and false."""
        text = [name for name in columns if self.types[name] in (nw.String, nw.Categorical)]
        # The first rows rule out nearly every other column, at no cost.
        for part in (self.table.head(_ROWS_SEEN), self.table):
            if not text:
                break
            counts = {}
            for at, name in enumerate(text):
                counts[f"flags{at}"] = _as_number(_is_flag(name)).sum()
                counts[f"all{at}"] = _as_number(_word(name) != "").sum()
            found = fetch(part.select(**counts)).astype(float)
            flags, filled = found.to_numpy().reshape(-1, 2).T
            text = list(compress(text, (flags > 0) & (flags == filled)))
        return text


class EngineGroups:
    """A lazy table's units, in groups: in order of appearance if it has one, or else of name."""

    def __init__(self, units: EngineUnits, request: Request, values: Mapping[str, nw.Expr]) -> None:
        self._units = units
        self._request = request
        self._keys = {name: f"key{at}" for at, name in enumerate(request.keys)}
        self._carried = {name: f"carried{at}" for at, name in enumerate(request.carried)}
        self._values = {name: f"value{at}" for at, name in enumerate(values)}
        self._by = list(self._keys.values())
        labels = self._keys | self._carried
        self._table = units.table.select(
            **{alias: units.plain(name) for name, alias in labels.items()},
            **{alias: values[name] for name, alias in self._values.items()},
            row=nw.col(units.row) if units.row else nw.lit(0),
        )
        self._add_up(centred=False)
        if self._lost_digits():
            self._add_up(centred=True)
        found = self._found[list(labels.values())].set_axis(list(labels), axis=1)
        types: dict[Any, str] = dict.fromkeys(found.select_dtypes("string"), TEXT)
        types |= {name: "boolean" for name in labels if units.types[name] == nw.Boolean}
        self.labels = found.astype(types).set_axis(pd.Index(self._found["row"], name="row"))

    def histograms(self, column: str) -> list[Histogram]:
        """Each group's distinct values, and their units."""
        value = self._values[column]
        found = fetch(self._table.group_by(*self._by, value).agg(units=nw.len()))
        parts = found[[value, "units"]].astype(float).groupby(self._group_of(found))
        return [Histogram(*part.to_numpy().T) for _, part in parts]

    def first_blanks(self, column: str) -> Floats:
        """The number of each group's first row that has no finite value; NaN if it is unknown."""
        rows = np.full(len(self._found), np.nan)
        if self._units.row is not None:
            value = nw.col(self._values[column])
            blank = self._table.filter(value.is_null() | ~value.is_finite())
            found = fetch(blank.group_by(self._by).agg(nw.col("row").min()))
            rows[self._group_of(found)] = found["row"]
        return rows

    def repeats(self, unit: str, arm: str, experiment: str | None) -> Mapping[int, str]:
        """What is wrong where units have several rows. Of a large table, some units are checked."""
        units = self._units
        others = [n for n, kind in units.types.items() if n != units.row and not kind.is_nested()]
        named = {
            repeats.EXPERIMENT: units.plain(experiment) if experiment else nw.lit(0),
            repeats.UNIT: units.plain(unit),
            repeats.ARM: nw.col(arm).cast(nw.String).str.strip_chars(),
            repeats.ROW: nw.col(units.row) if units.row else nw.lit(0),
        }
        content = {f"content{at}": units.plain(name) for at, name in enumerate(others)}
        table = units.table.select(**named, **content).filter(~nw.col(repeats.UNIT).is_null())
        share = _IDS_CHECKED / self.sums.count.sum()
        if share < 1:
            table = _some_units(table, share)
        keys = [repeats.EXPERIMENT, repeats.UNIT]
        counts = table.select(keys).group_by(keys).agg(rows=nw.len())
        most = fetch(counts.select(nw.col("rows").max()))
        if not most["rows"].gt(1).any():
            return {}
        found = repeats.describe(table, unit, least="at least " * bool(share < 1))
        groups = self._found[self._keys[experiment]] if experiment else [0]
        return {group: found[name] for group, name in enumerate(groups) if name in found}

    def _add_up(self, centred: bool) -> None:
        table, aliases = self._table, self._values
        values = {name: nw.col(alias) for name, alias in aliases.items()}
        lowest = ["row", *self._carried.values()]
        if centred:
            origins = {f"origin_{alias}": nw.col(alias).min() for alias in aliases.values()}
            table = table.join(table.group_by(self._by).agg(**origins), on=self._by, how="left")
            values = {name: x - nw.col(f"origin_{aliases[name]}") for name, x in values.items()}
            lowest += origins
        products = multiply(values, self._request.terms)
        summed = {f"term{at}": product for at, product in enumerate(products.values())}
        for name in self._request.binary:
            value = nw.col(aliases[name])
            summed[f"graded_{aliases[name]}"] = (value * (value - 1)).abs()  # 0 just for 0 and 1
        groups = table.with_columns(**summed).group_by(self._by)
        query = groups.agg(
            *(nw.col(name).sum() for name in summed),
            *(nw.col(name).min() for name in lowest),
            *(nw.col(alias).count() for alias in aliases.values()),
            units=nw.len(),
        )
        found = self._in_order(fetch(query))
        if not centred:
            found = found.assign(**{f"origin_{alias}": 0.0 for alias in aliases.values()})
        self._found = found
        self.sums = self._read_sums()

    def _in_order(self, found: pd.DataFrame) -> pd.DataFrame:
        if found.empty:
            raise InputError("the table has no rows")
        labels = found[self._by].astype(object).to_numpy()
        names = [[natural(str(label)) for label in group] for group in labels]
        keys = list(zip(found["row"], names, strict=True))
        return found.iloc[sorted(range(len(found)), key=keys.__getitem__)].reset_index(drop=True)

    def _read_sums(self) -> Sums:
        def numbers(column: str) -> Floats:
            return np.asarray(self._found[column].astype(float))

        count, aliases = numbers("units"), self._values
        # An engine's sum passes over empty cells, which must not go unnoticed.
        whole = {name: numbers(alias) == count for name, alias in aliases.items()}
        sums = {}
        for at, term in enumerate(self._request.terms):
            complete = np.all([whole[name] for name in term], axis=0)
            sums[term] = np.where(complete, numbers(f"term{at}"), np.nan)
        origin = {name: numbers(f"origin_{alias}") for name, alias in aliases.items()}
        binary = {name: numbers(f"graded_{aliases[name]}") == 0 for name in self._request.binary}
        return Sums(count, origin, sums, binary)

    def _lost_digits(self) -> bool:
        sums = self.sums
        for name in self._values:
            with np.errstate(all="ignore"):
                squares = sums.of[name, name]
                spread = squares - sums.of[name,] ** 2 / sums.count
            exact = (sums.count == 1) | sums.binary.get(name, False)
            if (~exact & (squares > _MOST_CANCELLED * spread)).any():
                return True
        return False

    def _group_of(self, found: pd.DataFrame) -> Indices:
        """For each row of another answer, the position of its group."""
        groups = self._found[self._by].reset_index(names="group")
        return found[self._by].merge(groups, how="left")["group"].to_numpy()


def _as_number(flag: nw.Expr) -> nw.Expr:
    """PostgreSQL casts a boolean to no other type than this integer."""
    return flag.cast(nw.Int32).cast(nw.Float64)


def _is_flag(column: str) -> nw.Expr:
    return _word(column).is_in(_YES + _NO)


def _word(column: str) -> nw.Expr:
    return nw.col(column).cast(nw.String).str.strip_chars().str.to_lowercase()


def _some_units(table: Lazy, share: float) -> Lazy:
    """All rows of about a share of the units, so that checking them takes bounded memory."""
    unit = nw.col(repeats.UNIT)
    if table.collect_schema()[repeats.UNIT].is_integer():
        # Ids often go up in tens, or in powers of two.
        return table.filter(unit % (10 * int(0.1 / share) + 3) == 0)
    ending = unit.cast(nw.String).str.tail(2)
    seen = table.select(ending=ending).head(_ROWS_SEEN)
    found = fetch(seen.group_by("ending").agg(rows=nw.len())).sort_values("ending")
    before = found["rows"].cumsum() - found["rows"]
    chosen = found["ending"][before < share * found["rows"].sum()]
    return table.filter(ending.is_in(chosen.tolist()))
