"""When a table's experiments ran, and which of their looks count."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.ab.batch import Batch
from alphainvest.ab.columns import Sheet
from alphainvest.ab.layouts import Arms
from alphainvest.ab.looks import SMALLEST_PLAN
from alphainvest.ab.totals import Floats, Indices, Mask, numbered
from alphainvest.errors import InputError
from alphainvest.tables.rows import place
from alphainvest.tables.times import parse_time_columns, serial_dates

_EPOCH = pd.Timestamp(0, tz="UTC")
_JUMP = 3.0
_CONFIRMED = 0.001
JUMP = "the effect jumped by over 3 standard errors in one look, which the next look must confirm"


@dataclass(frozen=True)
class Times:
    """Times in days (since 1970, if they are dates), and NaN where the table has none.

    Attributes:
        started: For each experiment, as is `finished`.
        running: For each experiment, whether the table has end times and its own is empty.
        look: For each arm, the days since its start; None if the table has no looks.
    """

    started: Floats
    finished: Floats
    running: Mask
    look: Floats | None


@dataclass(frozen=True)
class Looks:
    """The looks that count, as positions among those given, and what each is to its test."""

    kept: Indices
    test: Indices
    plan: Floats
    at_plan: Mask
    final: Mask


def read_times(sheet: Sheet, arms: Arms, looks: bool, units: bool, day_first: bool | None) -> Times:
    """With `looks`, even a table with no time for them holds one look at each test."""
    roles = ["started_at", "finished_at", "look" if sheet.find("look") else "date"]
    if units:
        # A unit's own dates say nothing of the experiment, but the first's orders experiments.
        roles = roles[:1] if len(arms.experiment.values) > 1 else []
    found = {role: column for role in roles if (column := sheet.find(role))}
    rows, inverse = np.unique(arms.row, return_inverse=True) if found else (arms.row, arms.row)
    parsed = parse_time_columns([sheet.frame[c].iloc[rows] for c in found.values()], day_first)
    days, dated = {}, set()
    for role, series in zip(found, parsed, strict=True):
        series = serial_dates(series)
        if role in ("look", "date") and series.isna().any():
            raise InputError(f"{place(series, int(series.isna().argmax()))} is empty; fill it in")
        if pd.api.types.is_datetime64_any_dtype(series):
            dated.add(role)
        days[role] = in_days(series)[inverse]
    experiment, size = arms.experiment.codes, len(arms.experiment.values)

    def extreme(choose: np.ufunc, role: str) -> Floats:
        result = np.full(size, np.nan)
        if role in days:
            choose.at(result, experiment, days[role])
        return result

    started, finished = extreme(np.fmin, "started_at"), extreme(np.fmax, "finished_at")
    role = "look" if "look" in days else "date"
    look = days.get(role)
    if look is not None and (role == "date" or role in dated):
        started = np.where(np.isnan(started), extreme(np.fmin, role) - 1, started)
        look = look - started[experiment]
        if (
            role == "date"
            and not looks
            and (extreme(np.fmin, role) == extreme(np.fmax, role)).all()
        ):
            look = None
    if looks and look is None:
        look = np.zeros(len(experiment))
    return Times(started, finished, np.isnan(finished) & ("finished_at" in days), look)


def in_days(series: "pd.Series[Any]") -> Floats:
    """Times as days since 1970; numbers as they are."""
    if pd.api.types.is_datetime64_any_dtype(series):
        series = (series - _EPOCH) / pd.Timedelta(days=1)
    return series.to_numpy(np.float64, na_value=np.nan)


def select_looks(test: Indices, size: Floats, plan: Floats, ended: Mask) -> Looks:
    """Drop looks past the plan, and those with fewer units than an earlier one.

    Looks come in order of test and time. A test with no plan was planned to end at its last look.
    """
    size = np.nan_to_num(size)
    first_look = numbered(test)[1][test]
    shrunk = size < pd.Series(size).groupby(test).cummax().to_numpy()
    reached = pd.Series(size >= plan[first_look]).groupby(test).cumsum().to_numpy()
    past = reached - (size >= plan[first_look]) > 0
    kept = np.flatnonzero(~shrunk & ~past)
    test, size, plan = test[kept], size[kept], plan[first_look][kept]
    last = np.diff(test, append=-1) != 0
    at_plan = last & (np.isnan(plan) | (size >= plan))
    plan = np.where(np.isnan(plan), np.maximum(size[last], SMALLEST_PLAN)[test], plan)
    final = at_plan | (last & ended[kept])
    return Looks(kept, test, plan, at_plan, final)


def jumps(batch: Batch, looks: Looks) -> Mask:
    """Looks that might cross only because one arm's totals were refreshed before the other's.

    Chance moves a cumulative effect by less than its earlier standard error, so a larger step is
    far likelier a fault. Passing over a look can only delay a discovery, so the level still holds.
    """
    effect, error = batch.contrasts.effect - batch.null, batch.contrasts.std_error
    before = np.roll(effect, 1)
    sudden = abs(effect - before) > _JUMP * np.maximum(error, np.roll(error, 1))
    confirmed = (np.roll(batch.fixed_p_value, 1) < _CONFIRMED) & (effect * before > 0)
    later = np.diff(looks.test, prepend=-1) == 0
    return np.asarray(later & sudden & ~confirmed & ~looks.final & (batch.p_value < 1))
