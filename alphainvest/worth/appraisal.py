"""From a table of decided tests to its wins, its harms and their worth."""

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, get_args

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.table import TestTable
from alphainvest.pandas_versions import TEXT, to_times
from alphainvest.wording import listed, shown
from alphainvest.worth.estimates import Estimates, estimate
from alphainvest.worth.mixture import Bools, Floats, Ints
from alphainvest.worth.records import Period, Total, Traffic, Worth

NO_VALUE = "(none)"
_VOID = ("invalid", "retracted", "cancelled")
"""The statuses of tests whose data teach nothing."""


class Appraisal:
    """Decided tests, seen by their effects.

    Attributes:
        table: Its frame has `rejected`. Beside the columns of evidence it may have `metric`,
            `baseline`, `progress` and `role`, as the decisions of experiments do.
        outcomes: For the arm of an experiment, its outcome; NaN for any other test.
        side: 1 for a test that measured a gain, −1 for a harm, and 0 if that is not known.
        primary: Whether a test is on its experiment's primary metric, as any lone test is.
        wins: The discoveries that are gains on a primary metric.
        harms: The harms that were found on one, as discoveries or by an experiment.
    """

    def __init__(
        self,
        table: TestTable,
        outcomes: "pd.Series[Any] | None" = None,
        traffic: Traffic | None = None,
    ) -> None:
        self.table, self._frame = table, table.frame.reset_index(drop=True)
        self.outcomes = pd.Series(outcomes, self._frame.index, object)
        self._traffic = traffic
        self.rejected: Bools = self._frame["rejected"].to_numpy(bool)
        self.side = self._sides()
        self.primary = ~self._is("role", "other", "guardrail")
        self.wins = self.rejected & self.primary & (self.side > 0)
        harmed = (self.rejected & (self.side < 0)) | (self.outcomes == "harm").to_numpy()
        self.harms: Bools = harmed & self.primary
        self._worths: dict[tuple[str | None, Period], Worth] = {}

    @property
    def keys(self) -> list[str]:
        """The context's keys."""
        return list(self.table.columns)

    @property
    def teams_key(self) -> str | None:
        """The context key named team, in any letter case."""
        return next((key for key in self.keys if key.casefold() == "team"), None)

    def values_of(self, key: str, most: int) -> dict[str, Any]:
        """A context key's most common values, in order, each under its text."""
        if key not in self.table.columns:
            return {}
        common = self._frame[self.table.columns[key]].value_counts().index[:most].to_series()
        return dict(sorted(zip(_texts(common), common.tolist(), strict=True), key=itemgetter(0)))

    def expected_effects(self) -> pd.DataFrame:
        """A row for each test with an effect and an error. `attrs["note"]` is the estimates'."""
        tests = self._frame.reindex(columns=["id", "rejected", "effect", "std_error"])
        table = pd.concat([tests, self.estimates.table], axis=1)
        table = table.dropna(subset=["effect", "std_error"]).reset_index(drop=True)
        table.attrs = {"note": self.estimates.note}
        return table

    def estimates_of(self, ids: Sequence[str]) -> pd.DataFrame:
        """The rows of `estimates.table` for some tests; NaN for one that is not here."""
        rows = self._ids.get_indexer(pd.Index(ids, dtype=object))
        return self.estimates.at(np.unique(rows[rows >= 0])).reindex(rows)

    def experiment_of(self, id: str) -> str | None:
        """The experiment of which a test is an arm, if it is one."""
        if id not in self._ids or pd.isna(self.outcomes[row := self._ids.get_loc(id)]):
            return None
        return str(self._frame["group"][row])

    @cached_property
    def _ids(self) -> "pd.Index[Any]":
        ids: pd.Index[Any] = pd.Index(self._frame["id"], dtype=object)
        return ids

    @cached_property
    def estimates(self) -> Estimates:
        """Learnt from every test whose data are sound."""
        evidence, frame = self.table.evidence, self._frame
        if evidence is None:
            return estimate(np.full(len(frame), np.nan), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            implied = evidence.effect / evidence.relative_effect
        given = self._numbers("baseline")
        return estimate(
            np.where(self._is("status", *_VOID), np.nan, evidence.effect),
            evidence.std_error,
            context=frame[list(self.table.columns.values())],
            metric=frame.get("metric"),
            group=self._groups,
            progress=self._numbers("progress"),
            higher_is_better=np.where(evidence.better == 0, np.nan, evidence.better > 0),
            baseline=np.where(np.isnan(given), implied, given),
            null_value=evidence.null_value,
        )

    def worth(self, by: str | None = None, period: Period = "quarter") -> Worth:
        """The wins' totals. `by` is a context key: by default `team`, if there is one."""
        if period not in get_args(Period):
            raise InputError(f"period is {shown(period)}; it must be month, quarter or year")
        if by is not None and by not in self.keys:
            known = f"the keys are {listed(self.keys)}" if self.keys else "they have no context"
            raise InputError(f"the tests have no context key {shown(by)}; {known}")
        asked = (by or self.teams_key, period)
        if asked not in self._worths:
            self._worths[asked] = self._worth(*asked)
        return self._worths[asked]

    def _worth(self, by: str | None, period: Period) -> Worth:
        counted = self._counted()
        several = "metric" in self._frame and self._frame["metric"][counted].nunique(False) > 1
        note = self._why_no_total(counted, several)
        metrics = self._by_metric(counted) if several else ()
        if note is not None:
            counted = np.zeros_like(counted)
        labels = None if by is None else self._frame[self.table.columns[by]]
        return Worth(
            wins=int(self.wins.sum()),
            harms=int(self.harms.sum()),
            learnt_from=self.estimates.learnt_from,
            note=note,
            total=None if note else self._totals(counted, None)[0],
            by=by,
            groups=() if labels is None else self._totals(counted, _texts(labels[counted])),
            metrics=metrics,
            period=period,
            periods=self._totals(counted, self._periods(counted, period)),
            traffic=self._traffic,
        )

    @cached_property
    def _groups(self) -> Floats | None:
        groups = self.table.groups
        return None if groups is None else np.where(groups.codes < 0, np.nan, groups.codes)

    def _sides(self) -> Ints:
        evidence = self.table.evidence
        measured = 0 if evidence is None else evidence.sides()
        stated = [self._is("direction", "gain"), self._is("direction", "harm")]
        return np.select(stated, [1, -1], measured)

    def _is(self, column: str, *values: str) -> Bools:
        if column not in self._frame:
            return np.zeros(len(self._frame), bool)
        return self._frame[column].isin(values).to_numpy()

    def _numbers(self, column: str) -> Floats:
        """An optional column. One of words, which a user happened to give its name, is ignored."""
        values = self._frame[column].infer_objects() if column in self._frame else None
        if values is None or values.dtype.kind not in "fiu":
            return np.full(len(self._frame), np.nan)
        return np.asarray(values.to_numpy(float, na_value=np.nan), np.float64)

    def _counted(self) -> Bools:
        """The wins that have an estimate. Only one arm of an experiment can ship: the best."""
        rows = np.flatnonzero(self.wins & self.estimates.estimated)
        if self._groups is not None and "metric" in self._frame and len(rows):
            evidence = self.table.evidence
            assert evidence is not None
            rows = rows[np.argsort(-(evidence.effect * evidence.better)[rows], kind="stable")]
            arms = self._frame[["metric"]].assign(group=self._groups).iloc[rows]
            rows = rows[~arms.duplicated() | arms.isna().any(axis=1)]
        counted = np.zeros(len(self._frame), bool)
        counted[rows] = True
        return counted

    def _why_no_total(self, counted: Bools, several_metrics: bool) -> str | None:
        if self.estimates.note is not None:
            return self.estimates.note
        if not counted.any():
            return "There is no win with an effect and a standard error to add up."
        if several_metrics and self.estimates.at(np.flatnonzero(counted))["expected_lift"].hasnans:
            return "The wins are on several metrics and lack baselines, so they have no one total."
        return None

    def _by_metric(self, counted: Bools) -> tuple[Total, ...]:
        names = _texts(self._frame["metric"])
        each = [counted & (names == name).to_numpy() for name in sorted(set(names[counted]))]
        return tuple(self._totals(wins, names)[0] for wins in each)

    def _totals(self, counted: Bools, labels: "pd.Series[Any] | None") -> tuple[Total, ...]:
        """One for each label. `labels` need have only the counted rows."""
        if labels is not None:
            labels = labels.reindex(self._frame.index)
        totals = self.estimates.total(counted, labels)
        return tuple(Total(*row) for row in totals[totals.index.notna()].itertuples())

    def _periods(self, counted: Bools, period: Period) -> "pd.Series[Any]":
        """When each counted win was decided, or failing that, started."""
        times = to_times(pd.Series(None, self._frame.index[counted], object))
        for name in ("finished_at", "started_at"):
            if name in self._frame and self._frame[name].infer_objects().dtype.kind not in "fiu":
                times = times.fillna(to_times(self._frame[name][counted]))
        spans = times.dropna().dt.tz_localize(None).dt.to_period(period[0].upper())
        return pd.Series([str(span).replace("Q", " Q") for span in spans], spans.index, TEXT)


def _texts(values: "pd.Series[Any]") -> "pd.Series[str]":
    def text(value: Any) -> str:
        if pd.isna(value):
            return NO_VALUE
        return f"{value:.15g}" if isinstance(value, float) else str(value)

    return values.astype(object).map(text).astype(str)
