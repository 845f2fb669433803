"""Decided tests in the order of time, and long series cut down to what a chart can show."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.pandas_versions import to_times
from alphainvest.rules.events import Floats, Ints

_LEAST_SPAN = pd.Timedelta(days=3)


@dataclass(frozen=True)
class Timeline:
    """A frame's rows in order, and where each goes on a chart.

    Attributes:
        x: Days since 1970 if `dated`, as matplotlib counts them; otherwise the test's number.
    """

    rows: Ints
    x: Floats
    dated: bool = False


def timeline(tests: pd.DataFrame, finishes: bool = False) -> Timeline:
    """By start, or by finish. Dates serve only if they spread the tests out."""
    times = times_of(tests, "started_at")
    ends = times_of(tests, "finished_at") if finishes or times is None else None
    if ends is not None and ends.notna().any():
        times = ends if times is None else ends.fillna(times)
    numbers = np.arange(1.0, len(tests) + 1)
    if times is None or times.isna().all():
        return Timeline(np.arange(len(tests)), numbers)
    times = times.ffill().bfill()
    if times.dtype.kind != "M":
        return Timeline(np.argsort(times.to_numpy(float), kind="stable"), numbers)
    moments = times.dt.tz_localize(None).to_numpy()
    order = np.argsort(moments, kind="stable")
    days = (moments[order] - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    low, high = np.quantile(days, [0.25, 0.75])
    dated = (high - low) * 10 > days[-1] - days[0] and times.max() - times.min() >= _LEAST_SPAN
    return Timeline(order, days if dated else numbers, bool(dated))


def times_of(tests: pd.DataFrame, name: str) -> "pd.Series[Any] | None":
    """A column of times in UTC, or of numbers; None if there is no such column."""
    if name not in tests:
        return None
    column = tests[name].infer_objects().reset_index(drop=True)
    if column.dtype.kind in "fiu":
        return column
    return to_times(column)


def numbers_of(tests: pd.DataFrame, name: str) -> Floats:
    """A column as floats. `p_value` is 1/e for a test that has only an e-value."""
    columns = tests.columns if isinstance(tests, pd.DataFrame) else ()
    has_e_values = name == "p_value" and "e_value" in columns
    if name not in columns and not has_e_values:
        raise InputError(f"there is no column '{name}'; give the result of replay or history")
    values = np.full(len(tests), np.nan)
    if name in tests:
        values = tests[name].to_numpy(float, na_value=np.nan)
    if has_e_values:
        bound = 1 / np.maximum(numbers_of(tests, "e_value"), 1)
        values = np.where(np.isnan(values), bound, values)
    return values


def outline(y: Floats, stretches: int = 300) -> Ints:
    """The points that draw the same line: the ends, and each stretch's lowest and highest."""
    if len(y) <= 3 * stretches:
        return np.arange(len(y))
    width = -(-len(y) // stretches)
    padded = np.pad(y, (0, -len(y) % width), "edge").reshape(-1, width)
    firsts = np.arange(0, len(y), width)
    kept = [[0, len(y) - 1], firsts + padded.argmin(1), firsts + padded.argmax(1)]
    return np.unique(np.concatenate(kept))


def distinct_dots(x: Floats, y: Floats, across: int = 500, down: int = 200) -> Ints:
    """One point from each cell of a grid that is finer than the dots."""
    if len(x) <= across:
        return np.arange(len(x))
    column, row = (
        ((v - v.min()) / (np.ptp(v) or 1) * (cells - 1)).astype(np.int64)
        for v, cells in ((x, across), (y, down))
    )
    grid = np.full(across * down, -1)
    grid[column * down + row] = np.arange(len(x))
    return grid[grid >= 0]
