"""From a table of decided tests to its wins, its harms and their worth."""

from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.table import TestTable
from alphainvest.wording import listed, shown
from alphainvest.worth.estimates import Estimates, estimate
from alphainvest.worth.mixture import Bools, Floats, Ints
from alphainvest.worth.records import Period, Total, Traffic, Worth

NO_VALUE = "(none)"
_VOID = ("invalid", "retracted", "cancelled")
"""The statuses of tests whose data teach nothing."""


class Appraisal:
    """Decided tests, seen by their effects.

    The table's frame has `rejected`. Beside the columns of evidence it may have `metric`,
    `progress`, `units`, `planned_size` and `role`, as the decisions of experiments do.

    Attributes:
        side: 1 for a test that measured a gain, −1 for a harm, and 0 if that is not known.
        primary: Whether a test is on its experiment's primary metric, as any lone test is.
    """

    def __init__(self, table: TestTable) -> None:
        self._table, self._frame = table, table.frame.reset_index(drop=True)
        self.rejected: Bools = self._frame["rejected"].to_numpy(bool)
        self.side = self._sides()
        self.primary = ~self._is("role", "other", "guardrail")
        self.wins = self.rejected & self.primary & (self.side > 0)
        self.harms = self.rejected & self.primary & (self.side < 0)

    @cached_property
    def estimates(self) -> Estimates:
        """Learnt from every test whose data are sound."""
        evidence, frame = self._table.evidence, self._frame
        if evidence is None:
            return estimate(np.full(len(frame), np.nan), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            baseline = evidence.effect / evidence.relative_effect
        return estimate(
            np.where(self._is("status", *_VOID), np.nan, evidence.effect),
            evidence.std_error,
            context=frame[list(self._table.columns.values())],
            metric=frame.get("metric"),
            group=self._groups,
            progress=self._numbers("progress"),
            higher_is_better=np.where(evidence.better == 0, np.nan, evidence.better > 0),
            baseline=baseline,
            null_value=evidence.null_value,
        )

    def worth(self, by: str | None = None, period: Period = "quarter") -> Worth:
        """The wins' totals. `by` is a context key: by default `team`, if there is one."""
        if period not in get_args(Period):
            raise InputError(f"period is {shown(period)}; it must be month, quarter or year")
        keys = self._table.columns
        if by is None:
            by = next((key for key in keys if key.casefold() == "team"), None)
        elif by not in keys:
            known = f"the keys are {listed(list(keys))}" if keys else "they have no context"
            raise InputError(f"the tests have no context key {shown(by)}; {known}")

        counted = self._counted()
        several = "metric" in self._frame and self._frame["metric"][counted].nunique(False) > 1
        note = self._why_no_total(counted, several)
        metrics = self._by_metric(counted) if several else ()
        if note is not None:
            counted = np.zeros_like(counted)
        labels = None if by is None else self._frame[keys[by]]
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
            traffic=self._traffic(),
        )

    @property
    def _groups(self) -> Floats | None:
        groups = self._table.groups
        return None if groups is None else np.where(groups.codes < 0, np.nan, groups.codes)

    def _sides(self) -> Ints:
        evidence = self._table.evidence
        side = np.zeros(len(self._frame), np.intp)
        if evidence is not None:
            effect = np.where(np.isnan(evidence.effect), evidence.relative_effect, evidence.effect)
            side = np.nan_to_num(np.sign(effect - evidence.null_value)).astype(np.intp)
            side *= evidence.better
        stated = [self._is("direction", "gain"), self._is("direction", "harm")]
        return np.select(stated, [1, -1], side)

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
        rows = np.flatnonzero(self.wins)
        gains = self.estimates.at(rows)["expected_effect"].dropna()
        rows = gains.index.to_numpy()
        if self._groups is not None and "metric" in self._frame and len(rows):
            assert self._table.evidence is not None
            rows = rows[np.argsort(-gains.to_numpy() * self._table.evidence.better[rows])]
            arms = self._frame[["metric"]].assign(group=self._groups).iloc[rows]
            rows = rows[~arms.duplicated() | arms.isna().any(axis=1)]
        return np.isin(np.arange(len(self._frame)), rows)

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
        times = pd.Series(pd.NaT, self._frame.index[counted], "datetime64[us, UTC]")
        for name in ("finished_at", "started_at"):
            if name in self._frame and self._frame[name].infer_objects().dtype.kind not in "fiu":
                given = self._frame[name][counted]
                given = pd.to_datetime(given, utc=True, format="ISO8601", errors="coerce")
                times = times.fillna(given.dt.as_unit("us"))
        spans = times.dropna().dt.tz_localize(None).dt.to_period(period[0].upper())
        return pd.Series(spans.astype(str).str.replace("Q", " Q"))

    def _traffic(self) -> Traffic | None:
        """An arm's units include its control's. Half are taken to be the control's."""
        if self._groups is None:
            return None
        sizes = {"used": self._numbers("units"), "planned": self._numbers("planned_size")}
        arms = pd.DataFrame({**sizes, "group": self._groups})[self.primary]
        unended = self._is("status", "running", "abandoned", *_VOID)[self.primary]
        arms = arms[~arms["group"].isin(arms["group"][unended])].dropna()
        if not arms["planned"].sum() > 0:
            return None
        experiments = arms.groupby("group")
        total = (experiments.sum() + experiments.max()).sum() / 2
        return Traffic(experiments.ngroups, float(total["used"]), float(total["planned"]))


def _texts(values: "pd.Series[Any]") -> "pd.Series[str]":
    def text(value: Any) -> str:
        if pd.isna(value):
            return NO_VALUE
        return f"{value:.15g}" if isinstance(value, float) else str(value)

    return values.astype(object).map(text).astype(str)
