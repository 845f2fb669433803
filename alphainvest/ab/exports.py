"""Tests that were run elsewhere, as Results: a platform's export, or a table of signed p-values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.ab.batch import Batch, sign_of
from alphainvest.ab.columns import Sheet, naming
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.estimates import Estimates, texts
from alphainvest.ab.metrics import Choice, spelt
from alphainvest.ab.results import Results
from alphainvest.ab.schedule import in_days
from alphainvest.ab.tabulate import Tabulation
from alphainvest.ab.totals import Floats
from alphainvest.errors import InputError
from alphainvest.inputs.exports import Export
from alphainvest.pandas_versions import TEXT
from alphainvest.tables.columns import find_column

_LABELS = ("experiment", "metric", "arm")
_READ_BY_NAME = ("started_at", "finished_at", "null_value", "alternative", "peeked")


def export_results(
    found: Export, choice: Choice, lower_is_better: Sequence[str], context: Sequence[str]
) -> Results:
    """From what `read_export` gives. A platform's intervals fit no other level."""
    export = found.tests
    known = dict.fromkeys(export["metric"])
    chosen = choice.among(known)
    if any(metric.alternative or metric.margin for metric in chosen.metrics):
        raise InputError("an export's tests are already run, so a metric cannot change them")
    position = export["metric"].map({metric.name: at for at, metric in enumerate(chosen.metrics)})
    rows = np.flatnonzero(position.notna())
    if not chosen.assumed:
        experiment = pd.factorize(export["experiment"])[0]
        rows = rows[np.lexsort((position.to_numpy()[rows], experiment[rows]))]
    tests = export.iloc[rows].reset_index(drop=True)
    lower = tests["metric"].isin([spelt(name, known) for name in lower_is_better])
    table = tests[["id", *_LABELS]].assign(
        guardrail=position.to_numpy()[rows] >= chosen.decisive,
        **{name: tests[name] for name in ("effect", "relative_effect", "p_value")},
        method=found.platform,
        higher_is_better=tests["higher_is_better"] & ~lower,
        status=tests["status"],
        reason=tests["reason"],
    )
    columns = ["metric", *(find_column(tests, name) for name in context)]
    estimates = _estimates(tests, table, tests[list(dict.fromkeys(columns))])
    return Results(estimates, tabulator=partial(_as_given, table))


def _as_given(table: pd.DataFrame, estimates: Estimates) -> Tabulation:
    size = len(table)
    batch = Batch(estimates.contrasts, np.zeros(size), estimates.table["margin"].to_numpy())
    return Tabulation(table, np.arange(size), estimates.context, batch, np.zeros(size, bool))


def _estimates(tests: pd.DataFrame, table: pd.DataFrame, context: pd.DataFrame) -> Estimates:
    """A two-sided p-value is halved on the side of its effect. With no effect, it has no side."""
    size = len(tests)

    def numbers(column: str) -> Floats:
        if column not in tests:
            return np.full(size, np.nan)
        return in_days(tests[column])

    margin = np.nan_to_num(numbers("null_value"))
    stated: Any = tests.get("alternative", pd.Series("two-sided", tests.index))
    sign = stated.fillna("two-sided").map(sign_of).to_numpy(np.float64)
    effect, relative, p_value = numbers("effect"), numbers("relative_effect"), numbers("p_value")
    rise = np.where(np.isnan(effect), relative, effect) - margin
    side = np.where(sign == 0, np.sign(rise), sign)
    # A platform's sequential p-value covers both sides at once, and half of it is not valid.
    peeked = np.nan_to_num(numbers("peeked")) > 0
    tail = np.where((sign == 0) & ~peeked, p_value / 2, p_value)
    far_tail = np.where(peeked & ~np.isnan(tail), 1.0, 1 - tail)
    unsigned = np.isnan(side) & ~np.isnan(p_value)
    running = (table["status"] == "running").to_numpy()
    no_label = pd.Categorical([None] * size)
    no_units = np.zeros(size, np.intp)
    columns = {
        "test": np.arange(size),
        **{name: table[name].astype("category") for name in _LABELS},
        "control": no_label,
        "row": np.arange(1, size + 1),
        "guardrail": table["guardrail"],
        "higher_is_better": table["higher_is_better"].fillna(True).astype(bool),
        "across": unsigned,
        "margin": margin,
        "sign": sign,
        "day": np.nan,
        "planned_size": np.nan,
        "ended": ~running,
        **dict.fromkeys(("control_units", "treatment_units", "units"), no_units),
        "baseline": np.nan,
        "effect": effect,
        "relative_effect": relative,
        "std_error": numbers("std_error"),
        "method": texts(table["method"].tolist()),
        "p_greater": np.select([unsigned, side > 0], [p_value, tail], far_tail),
        "p_less": np.select([unsigned, side < 0], [p_value, tail], far_tail),
        "p_value": p_value,
        "problem": texts([None if pd.isna(reason) else reason for reason in table["reason"]]),
        "waiting": False,
        "peeked": peeked,
        "mismatch": texts([None] * size),
        "leader": no_label,
        "runner_up": no_label,
        "p_best": np.nan,
    }
    times = {"started": numbers("started_at"), "finished": numbers("finished_at")}
    timing = pd.DataFrame(times | {"running": running})
    pairs = np.zeros((2, size), np.intp)
    return Estimates(pd.DataFrame(columns), context, timing, Contrasts.blank(size), None, pairs)


def is_signed(sheet: Sheet) -> bool:
    """Whether a table holds p-values and their effects, and no aggregates to test afresh."""
    outcomes = any(sheet.candidates(field) for field in ("successes", "mean", "sum"))
    given = sheet.named("p_value") and sheet.named("effect")
    return bool(given) and not outcomes and not sheet.holds_pairs


def read_signed(sheet: Sheet) -> Export:
    """A table of two-sided p-values and their effects, in the form of a platform's export."""
    p_values = str(sheet.named("p_value"))
    p_value = sheet.numbers(p_values)
    sheet.refuse((p_value < 0) | (p_value > 1), f"{p_values} must be between 0 and 1")
    experiment = sheet.experiment
    tests = pd.DataFrame(
        {
            "experiment": experiment.text(),
            "metric": sheet.labels(sheet.find("metric"), "metric").text(),
            "arm": sheet.labels(sheet.find("arm"), "treatment").text(),
            "p_value": p_value,
            "higher_is_better": True,
            "status": np.where(np.isnan(p_value), "running", "finished"),
            "reason": pd.Series(None, range(len(p_value)), dtype=TEXT),
        }
    )
    for name in ("effect", "relative_effect", "std_error"):
        column = sheet.named(name)
        tests[name] = np.nan if column is None else sheet.numbers(column)
    tests["id"] = tests["experiment"] + "/" + tests["metric"] + "/" + tests["arm"]
    sheet.refuse(
        tests["id"].duplicated().to_numpy(),
        f"it repeats a test; remove it, or tell the two apart, as with {naming('experiment')}",
    )
    taken = [*tests.columns, *_READ_BY_NAME]
    others = sheet.frame.reset_index(drop=True).drop(columns=taken, errors="ignore")
    export = tests.join(others).iloc[np.argsort(experiment.codes, kind="stable")]
    return Export(export, "given", named=experiment.values != [sheet.name])
