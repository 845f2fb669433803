"""What each experimentation platform's export holds.

Each reader names a platform's columns and avoids its trap: rows that are no tests, failed tests
that look like results, or many rows for one test. To add a platform, write a reader that returns
`export.tests(...)`, and list it in `PLATFORMS`.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.export_columns import EXPERIMENT_NAMES, METRIC_NAMES, ExportColumns
from alphainvest.tables.rows import fail_if_any
from alphainvest.wording import shown

_MISMATCH_LEVEL = 0.001
_TEST = ["experiment", "metric", "arm"]
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}"
_TIME_WORD = re.compile(r"^ds$|(^|[\W_])(date|day|time|hour|week|month)s?($|[\W_])", re.IGNORECASE)
# How the keys of each platform's own columns begin.
_GROWTHBOOK_RESULTS = (
    "variation",
    "users",
    "totalvalue",
    "peruser",
    "percent",
    "chanceto",
    "riskof",
)
_CONFIDENCE_RESULTS = (
    *("absolute", "difference", "cilower", "ciupper", "pvalue", "adjusted", "issignificant"),
    *("power", "required", "noninferiority", "nullhypothesis", "alternativehypothesis"),
    *("preference", "methodcolumnname", "currenttotal", "stderr", "alpha"),
)

TEXT_COLUMNS = (
    *EXPERIMENT_NAMES,
    *METRIC_NAMES,
    *("variation", "testGroupName", "controlGroupName", "experiment_group", "level_1", "level_2"),
)
"""The platforms' columns of labels, which may look like numbers."""


def _tea_tasting(export: ExportColumns) -> pd.DataFrame:
    """A constant metric's p-value is NaN, and the sample-ratio check is a row like any other."""
    effect = export.numbers("effect_size")
    statistic = export.numbers("statistic")
    pair = export.text("variants", "comparison").replace("-", np.nan)
    pair = pair.str.replace(r"[()' ]", "", regex=True)  # "('A', 'B')" becomes "A,B"
    open_below = export.numbers("effect_size_ci_lower") == -np.inf
    open_above = export.numbers("effect_size_ci_upper") == np.inf
    error = effect / statistic
    tests = export.tests(
        relative_effect=export.numbers("rel_effect_size"),
        p_value=export.numbers("pvalue"),
        arm=pair.str.replace(",", "-"),
        effect=effect,
        std_error=error.where(error > 0),
        alternative=np.select([open_above, open_below], ["greater", "less"], "two-sided"),
    )
    # The check has a p-value but no effect, and counts of units in place of means.
    holds_count = export.numbers("control") % 1 == 0
    is_check = effect.isna() & tests["p_value"].notna() & holds_count
    has_failed = is_check & (tests["p_value"] < _MISMATCH_LEVEL)
    experiment = tests["experiment"]
    tests.loc[experiment.isin(experiment[has_failed]), "reason"] = "sample-ratio mismatch"
    tests.loc[np.isinf(statistic), "reason"] = "the metric does not vary"
    return tests[~is_check]


def _gbstats(export: ExportColumns) -> pd.DataFrame:
    """A failed test has p = 1 and an error message."""
    return export.tests(
        arm=export.text("variation", "variant", "arm"),
        # Whether it is relative or absolute is a setting that the result does not carry.
        effect=export.numbers("expected"),
        reason=export.text("error_message"),
        p_value=export.numbers("p_value"),
    )


def _growthbook(export: ExportColumns) -> pd.DataFrame:
    """The control has rows too, and a failed test has p = 1 with no interval."""
    variation = export.labels("variation")
    change = export.numbers("percentChange")
    p_value = export.numbers("percentChangePValue")
    dimensions = export.before("metric", _GROWTHBOOK_RESULTS)
    segments = [export.text(column).fillna("") for column in dimensions]

    # The control is the first row with no test, and each change is a share of its value.
    untested = export.hints("perUserValue").where(p_value.isna())
    compared = [export.experiment, export.text("metric"), *segments]
    baseline = untested.groupby(compared).transform("first").abs()
    tests = export.tests(
        p_value=p_value,
        arm=_joined(variation, *segments),
        effect=change * baseline.replace(0, np.nan),
        relative_effect=change,
    )
    if p_value.isna().all():
        raise InputError("the GrowthBook export has no p-values; use its frequentist engine")
    blank = change.isna() & export.numbers("percentChangeCIUpper").isna()
    tests.loc[blank & (p_value == 1), "p_value"] = np.nan

    experiment = tests["experiment"]
    has_result = tests["p_value"].notna()
    is_tested = has_result.groupby([experiment, variation]).transform("any")
    control = variation.mask(is_tested).groupby(experiment).transform("first")
    return tests[variation != control]


def _statsig(export: ExportColumns) -> pd.DataFrame:
    """Every reload adds a row for the same test. One counts: the first since the end."""
    metric = export.labels(*METRIC_NAMES)
    arm = export.text("testGroupName").fillna("treatment")
    tests = export.tests(
        metric=_told_apart(export, metric, "metricType"),
        arm=_told_apart(export, arm, "controlGroupName"),
        effect=export.numbers("absoluteDelta"),
        relative_effect=export.numbers("relativeDelta"),
        higher_is_better=export.flag("higherIsBetter", default=True),
        peeked=export.flag("useSequential", default=False),
        p_value=export.numbers("absoluteDeltaPValue"),
    )
    # A sequential experiment may have been stopped on its result, which the plain p-value ignores.
    sequential = export.numbers("sequentialTestingAbsoluteDeltaPValue")
    tests["p_value"] = tests["p_value"].mask(tests["peeked"], sequential)

    if export.find("experimentStartTs"):
        tests["started_at"] = _latest_stamp(export, "experimentStartTs")
    if export.find("experimentEndTs"):
        end = _latest_stamp(export, "experimentEndTs")
        has_ended = end <= pd.Timestamp.now("UTC")
        tests["finished_at"] = end.where(has_ended)
        tests.loc[~has_ended, "status"] = "running"
    if reload_date := export.find("ds"):
        return _first_since_end(tests, written=export.times(reload_date))
    return tests


def _latest_stamp(export: ExportColumns, column: str) -> "pd.Series[Any]":
    """For each row, its experiment's latest time in a column of milliseconds, where 0 is none."""
    stamps = export.numbers(column).replace(0, np.nan)
    latest = stamps.groupby(export.experiment).transform("max")
    return pd.to_datetime(latest, unit="ms", utc=True)


def _first_since_end(tests: pd.DataFrame, written: "pd.Series[Any]") -> pd.DataFrame:
    """One row for each test: the first written since it ended, or failing that the latest."""
    since_end = np.zeros(len(tests), bool)
    if "finished_at" in tests and pd.api.types.is_datetime64_any_dtype(written):
        since_end = (written >= tests["finished_at"]).to_numpy()
    lateness = written.rank().to_numpy()
    merit = np.where(since_end, -lateness, lateness)
    best_last = np.lexsort((merit, since_end))
    return tests.iloc[best_last].drop_duplicates(_TEST, keep="last")


def _statsig_summary(export: ExportColumns) -> pd.DataFrame:
    """A row is one group's mean and its standard error, so the tests are Welch's, run here."""
    dimension = export.text("metric_dimension").replace("!statsig_topline", np.nan)
    metric = _told_apart(export, export.labels("metric_name"), "metric_type")
    metric = metric.mask(dimension.notna(), metric + "/" + dimension)
    group = export.labels("experiment_group")
    arms = pd.DataFrame({name: export.numbers(name) for name in ("units", "mean", "stderr")})

    def problem(row: int) -> str:
        return (
            f"the metric {shown(metric.iloc[row])} needs one row in the group Control; "
            "rename that group, or remove the repeats"
        )

    is_control = group.str.casefold().isin(["control", "fail"])  # A gate's control is "Fail".
    compared = [export.experiment, metric, export.text("rule").fillna("")]
    controls = is_control.groupby(compared).transform("sum")
    fail_if_any(group, (controls != 1).to_numpy(), problem)
    control = arms[is_control].reindex(arms.index)
    control = control.groupby(compared).transform("first")

    effect, error, p_value = _welch(arms, control)
    baseline = control["mean"].abs().replace(0, np.nan)
    tests = export.tests(
        p_value=p_value,
        arm=_told_apart(export, group, "rule"),
        metric=metric,
        effect=effect,
        relative_effect=effect / baseline,
        std_error=error,
    )
    if start := export.find("start_date"):
        tests["started_at"] = export.times(start)
    if end := export.find("end_date"):
        tests["finished_at"] = export.times(end)
    return tests[~is_control]


def _welch(arm: pd.DataFrame, control: pd.DataFrame) -> "tuple[pd.Series[float], ...]":
    """Row by row, the difference of means, its standard error and its two-sided p-value."""
    from scipy.special import stdtr

    effect = arm["mean"] - control["mean"]
    variance = arm["stderr"] ** 2 + control["stderr"] ** 2
    error = variance.where(variance > 0) ** 0.5
    arm_term = arm["stderr"] ** 4 / (arm["units"] - 1)
    control_term = control["stderr"] ** 4 / (control["units"] - 1)
    degrees_of_freedom = variance**2 / (arm_term + control_term)  # Satterthwaite's
    p_value = 2 * stdtr(degrees_of_freedom, -effect.abs() / error)
    return effect, error, p_value


def _confidence(export: ExportColumns) -> pd.DataFrame:
    """An experiment has a row for each metric and segment, and perhaps for each look."""
    p_value = export.numbers("p-value")
    if p_value.isna().all():
        raise InputError(
            "the Spotify confidence export has no p-value, as its sequential tests give only "
            "intervals; export a test of fixed size, or give the arms' totals at each look"
        )
    ahead = export.before("level_1", _CONFIDENCE_RESULTS)
    ahead = [column for column in ahead if not str(column).endswith(("_1", "_2"))]
    look = next((column for column in ahead if _counts_looks(export, column, ahead)), None)
    segments = [export.text(column) for column in ahead if column != look]
    pair = export.text("level_1") + "-" + export.text("level_2")
    is_absolute = export.flag("absolute_difference", default=True)
    difference = export.numbers("difference")

    # Some corrections test both sides whatever the preference; the interval shows what was done.
    preference = export.text("preference").str.casefold()
    preferred_side = preference.map({"increase": "greater", "decrease": "less"})
    width = export.numbers("ci_upper") - export.numbers("ci_lower")
    alternative = preferred_side.mask(np.isfinite(width))
    tests = export.tests(
        p_value=p_value,
        arm=_joined(pair, *segments),
        effect=difference.where(is_absolute),
        relative_effect=difference.mask(is_absolute),
        null_value=export.numbers("null_hypothesis").fillna(0.0),
        higher_is_better=preference != "decrease",
        alternative=alternative.fillna("two-sided"),
    )
    if look is None:
        return tests
    lateness = export.times(look).rank().to_numpy()
    latest_last = np.argsort(lateness, kind="stable")
    return tests.iloc[latest_last].drop_duplicates(_TEST, keep="last")


def _counts_looks(export: ExportColumns, column: str, ahead: list[str]) -> bool:
    """Whether a column says when each row's data was cut, and not which segment it is.

    Dates do, and so do numbers under a heading such as "day". Other numbers do if the intervals
    narrow as they rise, since each look adds data.

    Args:
        export: An export of Spotify confidence.
        column: One of `ahead`.
        ahead: All the columns by which the results are broken down.
    """
    cells = export.frame[column]
    if cells.dtype.kind == "M":
        return True
    own_text = export.text(column)
    if cells.dtype.kind not in "fiu":
        return bool(own_text.str.match(_DATE).all())
    if _TIME_WORD.search(str(column)):
        return True

    same_test = [export.experiment]
    for name in (*ahead, "metric", "level_1", "level_2"):
        text = export.text(name).fillna("")
        if not text.equals(own_text):
            same_test.append(text)
    reach = _interval_reach(export).iloc[np.argsort(cells, kind="stable")]
    steps = reach.groupby(same_test).diff().dropna()
    often_widens = (steps >= 0).mean() > 0.1
    return cells.nunique() > 2 and not often_widens


def _interval_reach(export: ExportColumns) -> "pd.Series[float]":
    """How far each interval reaches from its estimate, on a side where it has an end."""
    endless = [np.inf, -np.inf]
    low = export.numbers("ci_lower").replace(endless, np.nan)
    high = export.numbers("ci_upper").replace(endless, np.nan)
    end = low.fillna(high)
    return (end - export.numbers("difference")).abs()


def _told_apart(export: ExportColumns, names: "pd.Series[Any]", column: str) -> "pd.Series[Any]":
    """Names, with a further column added to those that it splits within one experiment."""
    detail = export.text(column)
    is_split = detail.groupby([export.experiment, names]).transform("nunique") > 1
    return names.mask(is_split, _joined(names, detail))


def _joined(name: "pd.Series[Any]", *details: "pd.Series[Any]") -> "pd.Series[Any]":
    """Names with details after slashes, such as "B/mobile"."""
    for detail in details:
        name = name + "/" + detail.fillna("")
    return name


class Platform(NamedTuple):
    """A kind of export.

    Attributes:
        name: What messages and the column `method` call it.
        needs: The columns by which it is recognised.
        read: Makes a row for each test.
        experiment: The columns that may name the experiment.
    """

    name: str
    needs: tuple[str, ...]
    read: Callable[[ExportColumns], pd.DataFrame]
    experiment: tuple[str, ...] = EXPERIMENT_NAMES


PLATFORMS = (
    Platform(
        name="tea-tasting",
        needs=("metric", "control", "treatment", "effect_size", "pvalue"),
        read=_tea_tasting,
    ),
    Platform(
        name="gbstats",
        needs=("expected", "p_value", "error_message"),
        read=_gbstats,
    ),
    Platform(
        name="GrowthBook",
        needs=("metric", "variation", "percentChangePValue"),
        read=_growthbook,
    ),
    Platform(
        name="Statsig",
        needs=("experimentName", "metricName", "absoluteDeltaPValue"),
        read=_statsig,
    ),
    Platform(
        name="Statsig",
        needs=("name", "experiment_group", "metric_name", "units", "mean", "stderr"),
        read=_statsig_summary,
        experiment=("name",),
    ),
    Platform(
        name="Spotify confidence",
        needs=("level_1", "level_2", "difference", "p-value"),
        read=_confidence,
    ),
)
