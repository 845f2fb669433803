"""The estimates as tests that a stream can take one by one, each with one p-value and a status."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.ab.batch import Batch
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.estimates import Estimates
from alphainvest.ab.labels import Coded
from alphainvest.ab.layouts import describe
from alphainvest.ab.schedule import JUMP, Looks, jumps, select_looks
from alphainvest.ab.totals import Indices, Mask, Texts, has_text
from alphainvest.errors import InputError
from alphainvest.pandas_versions import TEXT
from alphainvest.wording import argument

_STATUSES = ["running", "finished", "invalid"]
_SHRUNK = "it has fewer units than an earlier look"


@dataclass(frozen=True)
class Tabulation:
    """The tests, or the looks that count.

    Attributes:
        table: What users see.
        rows: Where each of its rows is among the estimates.
        context: For each row, facts that are no function of the outcome.
        batch: For each row, its p-value and interval.
        mismatched: For each row, whether its experiment has failed a check by then.
        passed_over: Which looks have no test, and why.
    """

    table: pd.DataFrame
    rows: Indices
    context: pd.DataFrame
    batch: Batch
    mismatched: Mask
    passed_over: list[str] = field(default_factory=list)


def tabulate(estimates: Estimates, released: bool = False) -> Tabulation:
    """With looks, under the sequential test of `boundary`, or that of release 0.1."""
    every = estimates.table
    looks = _select_looks(estimates) if estimates.has_looks else None
    rows = np.arange(len(every)) if looks is None else looks.kept
    tests = every if looks is None else every.iloc[rows].reset_index(drop=True)
    batch = replace(_batch(estimates, tests, rows, looks), released=released)
    p_value = batch.p_value.copy()
    problem = tests["problem"].to_numpy(copy=True)
    last = tests["ended"].to_numpy() & ~tests["waiting"].to_numpy()
    context = estimates.context
    if looks is not None:
        last = looks.final
        sudden = jumps(batch, looks)
        p_value[sudden], problem[sudden] = np.nan, JUMP
        context = context.iloc[rows].reset_index(drop=True).assign(planned_size=looks.plan)
    invalid = last & has_text(problem)
    mismatched = _spread_mismatches(every, rows, last, problem)
    invalid |= mismatched
    p_value[invalid] = np.nan
    status = Coded(np.where(invalid, 2, last.astype(np.intp)), _STATUSES)
    table = _table(tests, batch, p_value, status, problem)
    if looks is None:
        return Tabulation(table, rows, context, batch, mismatched)
    table = table.assign(look=tests["day"], e_value=batch.e_value, final=looks.final)
    return Tabulation(table, rows, context, batch, mismatched, _passed_over(every, rows, table))


def _select_looks(estimates: Estimates) -> Looks:
    """A look whose data is blank or late ends nothing. It is listed only if it is the latest."""
    table = estimates.table
    test, waiting = table["test"].to_numpy(), table["waiting"].to_numpy()
    latest = np.diff(test, append=-1) != 0
    plan = table["planned_size"].groupby(test).transform("first").to_numpy()
    ended = table["ended"].to_numpy()
    if (unplanned := np.isnan(plan) & estimates.timing["running"].to_numpy() & ~ended).any():
        subject = _subjects(table, np.flatnonzero(unplanned)[:1])[0]
        raise InputError(f"{subject} has not ended; give {argument('planned_size')}")
    size = table["units"].to_numpy(np.float64)
    size = np.where(waiting, pd.Series(size).groupby(test).cummax(), size)
    rows = np.flatnonzero(~waiting | latest)
    looks = select_looks(test[rows], size[rows], plan[rows], ended[rows])
    kept = rows[looks.kept]
    ready = ~waiting[kept]
    return replace(looks, kept=kept, at_plan=looks.at_plan & ready, final=looks.final & ready)


def _batch(estimates: Estimates, tests: pd.DataFrame, rows: Indices, looks: Looks | None) -> Batch:
    contrasts = estimates.contrasts.take(rows)
    # The p-value of a test across arms is about no one effect.
    across = tests["across"].to_numpy()
    contrasts.put(across, Contrasts.blank(across.sum()))
    sign, null, p_value = (tests[name].to_numpy() for name in ("sign", "margin", "p_value"))
    if looks is None:
        return Batch(contrasts, sign, null, known=p_value)
    progress = tests["units"].to_numpy() / looks.plan
    return Batch(contrasts, sign, null, progress, looks.at_plan, known=p_value)


def _spread_mismatches(every: pd.DataFrame, rows: Indices, last: Mask, problem: Texts) -> Mask:
    """A mismatch in any metric spoils its whole experiment, from that look on."""
    mismatch = every["mismatch"].to_numpy()
    spoilt = np.flatnonzero(has_text(mismatch))
    if not len(spoilt):
        return np.zeros(len(rows), bool)
    experiment = every["experiment"].cat.codes.to_numpy()
    day = np.nan_to_num(every["day"].to_numpy())
    spoilt = spoilt[np.argsort(day[spoilt], kind="stable")]
    experiments, first = np.unique(experiment[spoilt], return_index=True)
    cause = np.full(int(experiment.max()) + 1, -1)
    cause[experiments] = spoilt[first]
    cause = cause[experiment[rows]]
    hit: Mask = (cause >= 0) & ((day[rows] >= day[cause]) | last)
    problem[hit] = mismatch[cause[hit]]
    return hit


def _table(
    tests: pd.DataFrame, batch: Batch, p_value: Any, status: Coded, problem: Texts
) -> pd.DataFrame:
    labels = {name: _text(tests[name]) for name in ("experiment", "metric", "arm", "control")}
    explained = np.flatnonzero(has_text(problem))
    for row, subject in zip(explained, _subjects(tests, explained), strict=True):
        problem[row] = f"{subject}: {problem[row]}"
    across = tests["across"].to_numpy()
    columns = {
        "id": labels["experiment"] + "/" + labels["metric"] + "/" + labels["arm"],
        **labels,
        "guardrail": tests["guardrail"],
        "units": tests["units"],
        "baseline": batch.contrasts.baseline,
        "effect": batch.contrasts.effect,
        "relative_effect": batch.relative_effect,
        "std_error": batch.contrasts.std_error,
        "p_value": p_value,
        "method": tests["method"].to_numpy(),
        "higher_is_better": pd.arrays.BooleanArray(tests["higher_is_better"].to_numpy(), across),
        "status": status.text(),
        "reason": pd.array(problem, dtype=TEXT),
    }
    if across.any():
        columns |= {"leader": _text(tests["leader"]), "p_best": tests["p_best"]}
    return pd.DataFrame(columns)


def _text(column: "pd.Series[Any]") -> Any:
    labels: Any = column.array
    return Coded(labels.codes.astype(np.intp), labels.categories.tolist()).text()


def _subjects(table: pd.DataFrame, rows: Indices) -> list[str]:
    if not len(rows):
        return []
    return list(map(describe, table["experiment"].iloc[rows], table["metric"].iloc[rows]))


def _passed_over(every: pd.DataFrame, rows: Indices, table: pd.DataFrame) -> list[str]:
    """A note for each cause, with the first look that it applies to."""
    most = every["units"].groupby(every["test"]).cummax()
    unusable = every["waiting"] | (every["units"] < most)
    left = every[unusable & ~every.index.isin(rows)]
    causes = left["problem"].where(
        left["waiting"], "row " + left["row"].astype(str) + f": {_SHRUNK}"
    )
    subjects = _subjects(left, np.arange(len(left)))
    reasons = [f"{subject}: {cause}" for subject, cause in zip(subjects, causes, strict=True)]
    reasons += table["reason"][table["status"] == "running"].dropna().tolist()
    by_cause: dict[str, list[str]] = {}
    for reason in reasons:
        by_cause.setdefault(reason.rpartition(": ")[2], []).append(reason)
    return [
        f"looks passed over: {len(alike):,} like that of {alike[0]}" for alike in by_cause.values()
    ]
