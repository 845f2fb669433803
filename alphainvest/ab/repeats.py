"""Why a unit has several rows. They are not independent, so a test of them would be invalid."""

from typing import Any

import narwhals as nw
import pandas as pd

from alphainvest.ab.sources import fetch
from alphainvest.ab.totals import Indices

EXPERIMENT, UNIT, ARM, ROW = "experiment", "unit", "arm", "position"
"""The columns that `describe` reads by name. Any others only tell rows apart."""

_COPIES, _EVENTS, _CROSSED = range(3)


def describe_frame(rows: pd.DataFrame, experiment: Indices, unit: str, arm: str) -> dict[int, str]:
    """`describe` for the repeated rows of a data frame, with a number for each experiment."""
    text = rows.astype(str).reset_index(drop=True)
    table = pd.DataFrame({EXPERIMENT: experiment, UNIT: text[unit], ARM: text[arm].str.strip()})
    table[ROW] = rows.index
    table["content"] = pd.util.hash_pandas_object(text, index=False)
    return describe(nw.from_native(table).lazy(), unit)


def describe(table: "nw.LazyFrame[Any]", unit: str, least: str = "") -> dict[Any, str]:
    """The gravest kind of repeat in each experiment that has one.

    Args:
        table: Rows of units. Only a few figures for each experiment leave its engine.
        unit: The user's name for the column of ids.
        least: "at least ", if the table is a sample.
    """
    keys = [EXPERIMENT, UNIT]
    counts = table.group_by(keys).agg(rows=nw.len(), last=nw.col(ROW).max())
    repeated = counts.filter(nw.col("rows") > 1)
    distinct = table.drop(ROW).join(repeated.select(keys), on=keys).unique()
    variety = distinct.group_by(keys).agg(
        kinds=nw.len(), one=nw.col(ARM).min(), other=nw.col(ARM).max()
    )
    crossed = nw.col("one").str.to_lowercase() != nw.col("other").str.to_lowercase()
    differs = (nw.col("kinds") > 1).cast(nw.Int32)
    arms = nw.concat_str([nw.col("one"), nw.col("other")], separator=" and ")
    name = nw.col(UNIT).cast(nw.String)
    units = repeated.join(variety, on=keys).with_columns(
        kind=differs + crossed.fill_null(False).cast(nw.Int32),
        name=name,
        where=nw.concat_str([name, arms], separator=" is in "),
    )
    found = units.group_by(EXPERIMENT, "kind").agg(
        nw.col("rows").sum(), nw.col("last", "name", "where").min(), units=nw.len()
    )
    kinds = fetch(found).sort_values("kind").to_dict("records")
    return {kind[EXPERIMENT]: _message(kind, unit, least) for kind in kinds}


def _message(found: dict[Any, Any], unit: str, least: str) -> str:
    units, extra = int(found["units"]), int(found["rows"] - found["units"])
    others = f" (and so for {least}{units - 1:,} more)" * (units > 1)
    if found["kind"] == _CROSSED:
        return (
            f"{unit} {found['where']}{others}; a unit must be in one arm only, "
            "so find out why, and remove all rows of such units"
        )
    if found["kind"] == _EVENTS:
        return (
            f"{unit} {found['name']} has several rows in one experiment{others}; "
            "add up each unit's rows into one, and test a per-event metric as a ratio"
        )
    copies = f"{extra:,} rows are exact copies" if extra > 1 else "1 row is an exact copy"
    example = f"row {found['last']}" if found["last"] else f"{unit} {found['name']}"
    return f"{least}{copies} of others (see {example}); remove the copies"
