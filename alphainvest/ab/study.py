"""A table's arms, arranged as the tests that they call for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.ab import checks, series
from alphainvest.ab.columns import Sheet
from alphainvest.ab.layouts import Arms
from alphainvest.ab.looks import SMALLEST_PLAN, planned
from alphainvest.ab.pairing import Pairing, pair, planned_weights
from alphainvest.ab.schedule import Times, read_times
from alphainvest.ab.splits import TableSplit
from alphainvest.ab.totals import Floats, Mask, Texts, take
from alphainvest.errors import InputError
from alphainvest.tables.rows import place
from alphainvest.tables.times import parse_times
from alphainvest.wording import argument


@dataclass(frozen=True)
class Settings:
    """The arguments of `analyse` that shape the tests. An export can take none of them."""

    control: Any = None
    any_arm: bool = False
    split: TableSplit = None
    alternative: str = "two-sided"
    margin: float = 0.0
    planned_size: float | None = None
    ended: bool = False
    daily: bool | None = None
    plain: bool = False


@dataclass(frozen=True)
class Study:
    """Everything that the tests of a table need, checked.

    Attributes:
        sheet: The table.
        arms: Its entries, as totals since the start.
        times: When its experiments ran.
        tests: In order of experiment (by time), metric, arm and look.
        plan: For each entry, the planned size or NaN.
        stale: For each entry, whether it missed the refresh that the other arms had.
        weights: For each entry, its weight in the split or NaN; None if no split is stated.
        provisional: Whether the totals are those of one date, which may not be the last.
    """

    sheet: Sheet
    arms: Arms
    times: Times
    tests: Pairing
    plan: Floats
    stale: Mask
    weights: Floats | None
    provisional: bool

    def mismatches(self, covariates: bool) -> Texts:
        """For each cell, why its arms do not look randomised: by their counts, or `covariates`."""
        order = self.tests.controls_first(self.arms)
        totals = {name: self.arms.totals[name] for name in checks.FIELDS if covariates}
        # An arm whose partition is late has fewer units than the split says, and that is no fault.
        totals["count"] = np.where(self.stale, np.nan, self.arms.totals["count"])
        weights = None if self.weights is None else self.weights[order]
        return checks.mismatches(take(totals, order), weights, self.tests.cell[order])


def arrange(
    sheet: Sheet, arms: Arms, settings: Settings, units: bool, day_first: bool | None
) -> Study:
    """Check a table's arms against each other and over time. With `units`, it has no looks."""
    is_planned = settings.planned_size is not None or sheet.find("planned_size") is not None
    times = _read_times(sheet, arms, is_planned, units, day_first)
    rows = series.Series.of(arms, _days(arms, times))
    if settings.daily:
        arms = series.add_up_days(arms, rows)
    elif settings.daily is None and times.look is not None:
        series.refuse_daily(arms, rows)
    dated = not units and bool(sheet.candidates("date") or sheet.candidates("look"))
    if settings.daily and not is_planned:
        arms = series.last_looks(arms, rows, _days(arms, times))
        times = replace(times, look=None)
    tests = pair(sheet, arms, _days(arms, times), settings.control, settings.any_arm)
    weights = planned_weights(sheet, arms, tests, settings.split)
    if weights is not None and (unused := _unused(arms, tests, weights)).any():
        arms, weights = arms.take(~unused), weights[~unused]
        if times.look is not None:
            times = replace(times, look=times.look[~unused])
        tests = pair(sheet, arms, _days(arms, times), settings.control, settings.any_arm)
        rows = series.Series.of(arms, _days(arms, times))
    stale = np.zeros(len(arms.row), bool)
    if times.look is not None:
        _require_controls(arms, tests)
        stale = series.stale(arms, rows, tests.cell)
    return Study(
        sheet,
        arms,
        times,
        _in_order(arms, tests, times),
        _read_plans(sheet, arms, settings.planned_size),
        stale,
        weights,
        provisional=dated and times.look is None,
    )


def _days(arms: Arms, times: Times) -> Floats:
    return np.zeros(len(arms.row)) if times.look is None else times.look


def _read_times(
    sheet: Sheet, arms: Arms, is_planned: bool, units: bool, day_first: bool | None
) -> Times:
    """`read_times`; but a bad date leaves out only its own experiment."""
    try:
        return read_times(sheet, arms, is_planned, units, day_first)
    except InputError:
        look = sheet.find("look") or sheet.find("date")
        for column in filter(None, (sheet.find("started_at"), sheet.find("finished_at"), look)):
            check = partial(_check_times, stated=day_first, needed=column == look)
            sheet.parse(column, check, ways=(True, False))
        raise


def _check_times(
    cells: "pd.Series[Any]", day_first: bool | None, stated: bool | None, needed: bool
) -> None:
    """Refuse cells that are no times. Any `stated` order of day and month overrules the other."""
    times = parse_times(cells, day_first if stated is None else stated)
    if needed and times.isna().any():
        raise InputError(f"{place(times, int(times.isna().argmax()))} is empty; fill it in")


def _unused(arms: Arms, tests: Pairing, weights: Floats) -> Mask:
    """Arms that were to have no units, and have none."""
    empty = (weights == 0) & ~(arms.totals["count"] > 0)
    return np.asarray(empty & ~tests.is_control & (not arms.paired))


def _require_controls(arms: Arms, tests: Pairing) -> None:
    wrong = np.zeros(len(arms.row), bool)
    wrong[tests.head[tests.across]] = True
    arms.refuse(
        wrong,
        lambda at: (
            f"{arms.subject(at)}: a sequential test needs a control arm; "
            f"name it with {argument('control')}"
        ),
    )


def _in_order(arms: Arms, tests: Pairing, times: Times) -> Pairing:
    head = tests.head
    experiment = arms.experiment.codes[head]
    time = np.where(np.isnan(times.started), times.finished, times.started)[experiment]
    keys = (_days(arms, times)[head], arms.arm.codes[head], arms.metric[head], experiment, time)
    return tests.take(np.lexsort(keys))


def _read_plans(sheet: Sheet, arms: Arms, planned_size: float | None) -> Floats:
    if planned_size is not None:
        return np.full(len(arms.row), planned(planned_size))
    if (column := sheet.find("planned_size")) is None:
        return np.full(len(arms.row), np.nan)
    plan = sheet.numbers(column)[arms.row]
    arms.refuse(
        (plan < SMALLEST_PLAN) | np.isinf(plan),
        lambda at: (
            f"{arms.place(at)}: {column} is {plan[at]:g}; "
            "it must count the units of both arms together"
        ),
    )
    return plan
