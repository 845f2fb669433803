"""What kinds of test the learner favoured: levels and discoveries by the value of a column."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.inputs.table import TestTable
from alphainvest.offline.report.formats import context_value, count, looks_like_times, number, short
from alphainvest.offline.report.parts import Columns, Words
from alphainvest.rules.events import Bools, Floats, Ints

_RANGES = 5
_MOST_ROWS = 8


def breakdown(table: TestTable, key: str, level: Floats, rejected: Bools, known: Bools) -> Columns:
    """A small table, as cells under their headings, of the tests that are `known`."""
    context = table.context([key])
    numbers, codes = context.numbers[known, 0], context.codes[known, 0]
    kinds, names = _ranges(numbers, _speller(key, table.frame[table.columns[key]], numbers))
    ranges = len(names)
    kinds = np.where(codes >= 0, ranges + codes, kinds)
    names += [*map(short, context.labels[0]), "(missing)"]
    tests = pd.DataFrame({"level": level[known], "found": rejected[known]})
    rows = tests.groupby(kinds % len(names)).agg(
        tests=("found", "size"), found=("found", "mean"), level=("level", "median")
    )
    labels = rows[rows.index >= ranges].nlargest(_MOST_ROWS, "tests")
    rows = pd.concat([rows[rows.index < ranges], labels.sort_values("level", ascending=False)])
    common = " (the most common)" if len(rows) < len(np.unique(kinds)) else ""
    return {
        f"When {short(key)} is{common}": Words(names[kind] for kind in rows.index),
        "Tests": [count(size) for size in rows["tests"]],
        "Typical level": [number(typical) for typical in rows["level"]],
        "Became discoveries": [f"{share:.1%}" for share in rows["found"]],
    }


def _speller(key: str, given: "pd.Series[Any]", numbers: Floats) -> Callable[[float], str]:
    """The learner sees booleans and dates as numbers. This gives them back as they were given."""
    kind = pd.api.types.infer_dtype(given, skipna=True)
    if kind == "boolean":
        return lambda value: context_value(key, bool(value))
    if kind.startswith("date") or looks_like_times(key, numbers[~np.isnan(numbers)]):
        return lambda value: context_value(key, pd.Timestamp(int(value), unit="s"))
    return lambda value: context_value(key, float(f"{value:.4g}") if value % 1 else value)


def _ranges(numbers: Floats, spell: Callable[[float], str]) -> tuple[Ints, list[str]]:
    """The range of each number, or −1 for NaN, and the ranges in words."""
    present = np.sort(numbers[~np.isnan(numbers)])
    tops: Any = np.unique(present)
    if len(tops) > _MOST_ROWS:
        shares = np.arange(1, _RANGES + 1) / _RANGES
        tops = np.unique(np.quantile(present, shares, method="inverted_cdf"))
    bottoms = present[np.searchsorted(present, [-np.inf, *tops][: len(tops)], side="right")]
    spans = (dict.fromkeys(map(spell, ends)) for ends in zip(bottoms, tops, strict=True))
    kinds = np.where(np.isnan(numbers), -1, np.searchsorted(tops, numbers))
    return kinds, [" to ".join(span) for span in spans]
