"""What each experimentation platform's export holds.

Each reader names a platform's columns and avoids its trap: rows that are no tests, failed tests
that look like results, or many rows for one test.
"""

import functools
import re
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.pandas_versions import TEXT
from alphainvest.tables.columns import ROW_NAMES, column_key, find_column, matching_columns
from alphainvest.tables.rows import EMPTY, YES, answers, fail_at, place
from alphainvest.tables.times import parse_times, serial_dates
from alphainvest.tables.values import parse_numbers, series_text
from alphainvest.wording import shown

_MISMATCH_LEVEL = 0.001
_EXPERIMENT = ("experiment", "experiment_id", "experiment_name", "experiment_key")
_METRIC = ("metric", "metric_name", "metric_id")
_TEST = ["experiment", "metric", "arm"]
_INTERVAL = ("ci_lower", "ci_upper")
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}"
_TIME_WORD = re.compile(r"^ds$|(^|[\W_])(date|day|time|hour|week|month)s?($|[\W_])", re.IGNORECASE)
_CONFIDENCE_RESULTS = (
    *("absolute", "difference", "cilower", "ciupper", "pvalue", "adjusted", "issignificant"),
    *("power", "required", "noninferiority", "nullhypothesis", "alternativehypothesis"),
    *("preference", "methodcolumnname", "currenttotal", "stderr", "alpha"),
)

TEXT_COLUMNS = (
    *_EXPERIMENT,
    *_METRIC,
    *("variation", "testGroupName", "controlGroupName", "experiment_group", "level_1", "level_2"),
)
"""The platforms' columns of labels, which may look like numbers."""


class Columns:
    """An export's columns, loosely named. One that is absent reads as empty."""

    def __init__(
        self, frame: pd.DataFrame, name: str, day_first: bool | None, experiment: tuple[str, ...]
    ) -> None:
        self.frame, self.day_first = frame, day_first
        self.named = bool(self.find(*experiment))
        self.experiment = self.labels(*experiment).fillna(name)

    def find(self, *names: str) -> str | None:
        found = (name for name in names if matching_columns(self.frame.columns, [name]))
        return next((find_column(self.frame, name) for name in found), None)

    def text(self, *names: str) -> "pd.Series[Any]":
        column = self.find(*names)
        values = series_text(self.frame[column]).to_pandas().array if column else None
        return pd.Series(values, self.frame.index, dtype=TEXT)

    def labels(self, *names: str) -> "pd.Series[Any]":
        """Text that tells tests apart, and so may have no empty cell."""
        text = self.text(*names)
        if (column := self.find(*names)) and text.isna().any():
            at = int(text.isna().argmax())
            raise InputError(f"{place(self.frame[column], at)} is empty; fill it in")
        return text

    def times(self, column: str) -> "pd.Series[Any]":
        return serial_dates(parse_times(self.frame[column], self.day_first))

    def numbers(self, name: str) -> "pd.Series[float]":
        column = self.find(name)
        return parse_numbers(self.frame[column]) if column else pd.Series(np.nan, self.frame.index)

    def hints(self, name: str) -> "pd.Series[float]":
        """Numbers that no decision rests on, so that a cell which is none is passed over."""
        return pd.to_numeric(self.text(name), errors="coerce").astype(float)

    def flag(self, name: str, default: bool) -> "pd.Series[bool]":
        said = answers(self.text(name))
        return pd.Series((said == YES) | ((said == EMPTY) & default), self.frame.index, bool)

    def before(self, name: str, results: tuple[str, ...]) -> list[str]:
        """The columns ahead of one, where platforms put what the results are broken down by.

        `results` are the beginnings of the platform's other columns, in case they were moved.
        """
        ahead = self.frame.columns[: list(self.frame).index(find_column(self.frame, name))]
        known = matching_columns(ahead, (*_EXPERIMENT, *_METRIC, ROW_NAMES, "Unnamed: 0"))
        own = [column for column in ahead if column_key(column).startswith(results)]
        return [column for column in ahead if column not in known + own]

    def tests(self, p_value: Any, arm: "pd.Series[Any]", **more: Any) -> pd.DataFrame:
        """A test for each row, from the p-values or their column's name, and any other columns."""
        p = self.numbers(p_value) if isinstance(p_value, str) else p_value
        if (wrong := (p < 0) | (p > 1)).any():
            at = int(wrong.argmax())
            raise InputError(f"{place(p, at)} is {p.iloc[at]:g}; it must be between 0 and 1")
        usual = {
            "experiment": self.experiment,
            "metric": self.labels(*_METRIC).fillna("metric"),
            "arm": arm.fillna("treatment"),
            "p_value": p,
            **dict.fromkeys(("effect", "relative_effect", "std_error"), np.nan),
            "null_value": 0.0,
            "higher_is_better": True,
            "alternative": "two-sided",
            "status": "finished",
            "reason": pd.Series(None, p.index, dtype=TEXT),
            "position": np.arange(len(p)),
        }
        tests = pd.DataFrame(usual | more)
        return tests.assign(std_error=tests["std_error"].fillna(_implied_errors(tests)))


def _tea_tasting(export: Columns) -> pd.DataFrame:
    """A constant metric's p-value is NaN, and the sample-ratio check is a row like any other."""
    effect, statistic = export.numbers("effect_size"), export.numbers("statistic")
    pair = export.text("variants", "comparison").replace("-", np.nan)
    low, high = (export.numbers(f"effect_size_ci_{end}") for end in ("lower", "upper"))
    tests = export.tests(
        "pvalue",
        pair.str.replace(r"[()' ]", "", regex=True).str.replace(",", "-"),
        effect=effect,
        relative_effect=export.numbers("rel_effect_size"),
        std_error=(effect / statistic).where(lambda error: error > 0),
        alternative=np.select([high == np.inf, low == -np.inf], ["greater", "less"], "two-sided"),
    )
    check = effect.isna() & tests["p_value"].notna() & (export.numbers("control") % 1 == 0)
    failed = tests["experiment"][check & (tests["p_value"] < _MISMATCH_LEVEL)]
    tests.loc[tests["experiment"].isin(failed), "reason"] = "sample-ratio mismatch"
    tests.loc[np.isinf(statistic), "reason"] = "the metric does not vary"
    return tests[~check]


def _gbstats(export: Columns) -> pd.DataFrame:
    """A failed test has p = 1 and an error message."""
    # Whether `expected` is relative or absolute is a setting that the result does not carry.
    arm, effect = export.text("variation", "variant", "arm"), export.numbers("expected")
    return export.tests("p_value", arm, effect=effect, reason=export.text("error_message"))


def _growthbook(export: Columns) -> pd.DataFrame:
    """The control has rows too, and a failed test has p = 1 with no interval."""
    variation, change = export.labels("variation"), export.numbers("percentChange")
    own = ("variation", "users", "totalvalue", "peruser", "percent", "chanceto", "riskof")
    segments = [export.text(column).fillna("") for column in export.before("metric", own)]
    arm = _joined(variation, *segments)
    # The control is the first row with no test, and each change is a share of its value.
    untested = export.hints("perUserValue").where(export.numbers("percentChangePValue").isna())
    compared = [export.experiment, export.text("metric"), *segments]
    baseline = untested.groupby(compared).transform("first").abs()
    effect = change * baseline.replace(0, np.nan)
    tests = export.tests("percentChangePValue", arm, effect=effect, relative_effect=change)
    if tests["p_value"].isna().all():
        raise InputError("the GrowthBook export has no p-values; use its frequentist engine")
    blank = change.isna() & export.numbers("percentChangeCIUpper").isna()
    tests.loc[blank & (tests["p_value"] == 1), "p_value"] = np.nan
    tested = tests["p_value"].notna().groupby([tests["experiment"], variation]).transform("any")
    control = variation.mask(tested).groupby(tests["experiment"]).transform("first")
    return tests[variation != control]


def _statsig(export: Columns) -> pd.DataFrame:
    """Every reload adds a row for the same test. One counts: the first since the end."""
    metric = _told_apart(export, export.labels(*_METRIC), "metricType")
    arm = _told_apart(export, export.text("testGroupName").fillna("treatment"), "controlGroupName")
    tests = export.tests(
        "absoluteDeltaPValue",
        arm,
        metric=metric,
        effect=export.numbers("absoluteDelta"),
        relative_effect=export.numbers("relativeDelta"),
        higher_is_better=export.flag("higherIsBetter", True),
        peeked=export.flag("useSequential", False),
    )
    # A sequential experiment may have been stopped on its result, which the plain p-value ignores.
    sequential = export.numbers("sequentialTestingAbsoluteDeltaPValue")
    tests["p_value"] = tests["p_value"].mask(tests["peeked"], sequential)
    for name, column in (("started_at", "experimentStartTs"), ("finished_at", "experimentEndTs")):
        if export.find(column):
            stamp = export.numbers(column).replace(0, np.nan).groupby(tests["experiment"])
            tests[name] = pd.to_datetime(stamp.transform("max"), unit="ms", utc=True)
    if "finished_at" in tests:
        has_ended = tests["finished_at"] <= pd.Timestamp.now("UTC")
        tests["finished_at"] = tests["finished_at"].where(has_ended)
        tests.loc[~has_ended, "status"] = "running"
    if not (ds := export.find("ds")):
        return tests
    written, after = export.times(ds), np.zeros(len(tests), bool)
    if "finished_at" in tests and pd.api.types.is_datetime64_any_dtype(written):
        after = (written >= tests["finished_at"]).to_numpy()
    age = written.rank().to_numpy()
    best_last = tests.iloc[np.lexsort((np.where(after, -age, age), after))]
    return best_last.drop_duplicates(_TEST, keep="last")


def _statsig_summary(export: Columns) -> pd.DataFrame:
    """A row is one group's mean and its standard error, so the tests are Welch's, run here."""
    from scipy.special import stdtr

    dimension = export.text("metric_dimension").replace("!statsig_topline", np.nan)
    metric = _told_apart(export, export.labels("metric_name"), "metric_type")
    metric = metric.mask(dimension.notna(), metric + "/" + dimension)
    group = export.labels("experiment_group")
    arms = pd.DataFrame({name: export.numbers(name) for name in ("units", "mean", "stderr")})
    is_control = group.str.casefold().isin(["control", "fail"])  # A gate's control is "Fail".
    compared = [export.experiment, metric, export.text("rule").fillna("")]
    if (unclear := (is_control.groupby(compared).transform("sum") != 1).to_numpy()).any():
        advice = "one row in the group Control; rename that group, or remove the repeats"
        fail_at(group, unclear, lambda row: f"the metric {shown(metric.iloc[row])} needs {advice}")
    control = arms[is_control].reindex(arms.index).groupby(compared).transform("first")

    effect = arms["mean"] - control["mean"]
    variance = arms["stderr"] ** 2 + control["stderr"] ** 2
    spread = sum(arm["stderr"] ** 4 / (arm["units"] - 1) for arm in (arms, control))
    error = variance.where(variance > 0) ** 0.5
    tests = export.tests(
        2 * stdtr(variance**2 / spread, -effect.abs() / error),
        _told_apart(export, group, "rule"),
        metric=metric,
        effect=effect,
        relative_effect=effect / control["mean"].abs().replace(0, np.nan),
        std_error=error,
    )
    for name, column in (("started_at", "start_date"), ("finished_at", "end_date")):
        if found := export.find(column):
            tests[name] = export.times(found)
    return tests[~is_control]


def _confidence(export: Columns) -> pd.DataFrame:
    """An experiment has a row for each metric and segment, and perhaps for each look."""
    if export.numbers("p-value").isna().all():
        raise InputError(
            "the Spotify confidence export has no p-value, as its sequential tests give only "
            "intervals; export a test of fixed size, or give the arms' totals at each look"
        )
    ahead = export.before("level_1", _CONFIDENCE_RESULTS)
    ahead = [column for column in ahead if not str(column).endswith(("_1", "_2"))]
    ordinal = next((column for column in ahead if _counts_looks(export, column, ahead)), None)
    segments = [export.text(column) for column in ahead if column != ordinal]
    absolute, difference = export.flag("absolute_difference", True), export.numbers("difference")
    preference = export.text("preference").str.casefold()
    # Some corrections test both sides whatever the preference; the interval shows what was done.
    is_two_sided = np.isfinite(export.numbers("ci_upper") - export.numbers("ci_lower"))
    alternative = preference.map({"increase": "greater", "decrease": "less"}).mask(is_two_sided)
    tests = export.tests(
        "p-value",
        _joined(export.text("level_1") + "-" + export.text("level_2"), *segments),
        effect=difference.where(absolute),
        relative_effect=difference.mask(absolute),
        null_value=export.numbers("null_hypothesis").fillna(0.0),
        higher_is_better=preference != "decrease",
        alternative=alternative.fillna("two-sided"),
    )
    if ordinal is None:
        return tests
    written = export.times(ordinal).rank().to_numpy()
    return tests.iloc[np.argsort(written, kind="stable")].drop_duplicates(_TEST, keep="last")


def _counts_looks(export: Columns, column: str, ahead: list[str]) -> bool:
    """Whether a column says when each row's data was cut, and not which segment it is."""
    cells = export.frame[column]
    if cells.dtype.kind not in "fiu":
        return cells.dtype.kind == "M" or bool(export.text(column).str.match(_DATE).all())
    if _TIME_WORD.search(str(column)):
        return True
    # Looks add data, so each is more precise than the one before.
    rest = [export.text(name).fillna("") for name in (*ahead, "metric", "level_1", "level_2")]
    rest = [export.experiment, *(text for text in rest if not text.equals(export.text(column)))]
    ends = [export.numbers(name).replace([np.inf, -np.inf], np.nan) for name in _INTERVAL]
    reach = (ends[0].fillna(ends[1]) - export.numbers("difference")).abs()
    steps = reach.iloc[np.argsort(cells, kind="stable")].groupby(rest).diff().dropna()
    return cells.nunique() > 2 and not (steps >= 0).mean() > 0.1


def _told_apart(export: Columns, names: "pd.Series[Any]", column: str) -> "pd.Series[Any]":
    """Names, with a further column added to those that it splits within one experiment."""
    detail = export.text(column)
    is_split = detail.groupby([export.experiment, names]).transform("nunique") > 1
    return names.mask(is_split, _joined(names, detail))


def _joined(*parts: "pd.Series[Any]") -> "pd.Series[Any]":
    return functools.reduce(lambda joined, part: joined + "/" + part.fillna(""), parts)


def _implied_errors(tests: pd.DataFrame) -> "pd.Series[float]":
    """The standard errors at which z-tests give these p-values for these effects."""
    tail = tests["p_value"].mask(tests["alternative"] == "two-sided", tests["p_value"] / 2)
    usable = (tail > 0) & (tail < 1) & (tail != 0.5)
    z = tail[usable].map(NormalDist().inv_cdf).astype(float)
    errors: pd.Series[float] = ((tests["effect"] - tests["null_value"]) / z).abs()
    return errors.where(errors > 0)


class Platform(NamedTuple):
    """A kind of export.

    Attributes:
        needs: The columns by which it is recognised.
        experiment: The columns that may name the experiment.
    """

    name: str
    needs: tuple[str, ...]
    read: Callable[[Columns], pd.DataFrame]
    experiment: tuple[str, ...] = _EXPERIMENT


PLATFORMS = (
    Platform(
        "tea-tasting", ("metric", "control", "treatment", "effect_size", "pvalue"), _tea_tasting
    ),
    Platform("gbstats", ("expected", "p_value", "error_message"), _gbstats),
    Platform("GrowthBook", ("metric", "variation", "percentChangePValue"), _growthbook),
    Platform("Statsig", ("experimentName", "metricName", "absoluteDeltaPValue"), _statsig),
    Platform(
        "Statsig",
        ("name", "experiment_group", "metric_name", "units", "mean", "stderr"),
        _statsig_summary,
        ("name",),
    ),
    Platform("Spotify confidence", ("level_1", "level_2", "difference", "p-value"), _confidence),
)
