"""Every test by name, in one of a few lists, with its verdict beside it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.inputs.table import TestTable
from alphainvest.offline.lineup import p_values
from alphainvest.offline.report import formats
from alphainvest.offline.report.parts import (
    Columns,
    Words,
    bar_column,
    expected_columns,
    measured_column,
    outcome_of,
    tag,
    without_blanks,
)
from alphainvest.offline.timeline import numbers_of, times_of
from alphainvest.rules.events import Bools, Floats, Ints
from alphainvest.tables.rows import row_numbers
from alphainvest.worth.appraisal import Appraisal

MOST_LISTED = 3000
UNDECIDED = ("running", "abandoned", "cancelled", "invalid", "retracted")
_CHANGES = ("gain", "harm", "breached")


@dataclass(frozen=True)
class Listing:
    """Of `total` tests, the `listed` that have the smallest p-values."""

    columns: Columns
    listed: int
    total: int


def statuses(table: TestTable, rows: Ints) -> "np.ndarray[Any, Any]":
    """The status of some tests: "finished", or one of `UNDECIDED`."""
    words = np.full(len(rows), "finished", object)
    unknown = np.isnan(p_values(table)[rows])
    if unknown.any():
        given = table.frame["status"].iloc[rows[unknown]]
        words[unknown] = given.astype(str).str.strip().str.lower()
    return words


def claimed_wins(appraisal: Appraisal, usual: float) -> Bools:
    """The tests that would be called wins with no correction."""
    return (p_values(appraisal.table) <= usual) & (appraisal.side >= 0) & appraisal.primary


def wrong_way(appraisal: Appraisal, usual: float) -> int:
    """How many tests would be called harms with no correction."""
    small = p_values(appraisal.table) <= usual
    return int((small & (appraisal.side < 0) & appraisal.primary).sum())


class Lists:
    """The tests of one report, ready to be listed."""

    def __init__(self, appraisal: Appraisal, usual: float, decides_by: str, dated: bool) -> None:
        self._table, self._appraisal = appraisal.table, appraisal
        self._decides_by, self._dated = decides_by, dated
        self._p = p_values(self._table)
        self._lost = claimed_wins(appraisal, usual) & ~appraisal.rejected

    def all(self) -> dict[str, Listing]:
        """Each test is in exactly one."""
        appraisal = self._appraisal
        undecided = np.isnan(self._p)
        undecided[undecided] = statuses(self._table, np.flatnonzero(undecided)) != "finished"
        changed = appraisal.rejected | appraisal.outcomes.isin(_CHANGES).to_numpy()
        chosen = {
            "found": appraisal.rejected & appraisal.primary & ~appraisal.harms,
            "harms": appraisal.harms,
            "side": changed & ~appraisal.primary,
            "lost": self._lost,
            "undecided": undecided & ~changed,
            "rest": ~(changed | self._lost | undecided),
        }
        estimated = ("found", "harms", "side", "lost")
        return {name: self._listing(tests, name in estimated) for name, tests in chosen.items()}

    def _listing(self, chosen: Bools, estimated: bool) -> Listing:
        rows = np.flatnonzero(chosen)
        if not len(rows):
            return Listing({}, 0, 0)
        rows = rows[_smallest(self._p[rows], MOST_LISTED)]
        tests = self._table.frame.iloc[rows]
        status = statuses(self._table, rows)
        void = status == "invalid"
        level = np.where(void, np.nan, numbers_of(tests, "level"))
        e_value = self._table.e_value
        heading, names = self._names(rows)
        columns: Columns = {
            heading: names,
            "Verdict": self._verdicts(rows, status),
            "Group": self._groups(rows, names),
            "Started": self._dates(tests),
            **self._effects(rows, void, estimated),
            "p-value": _numbers(self._table.p_value[rows]),
            "E-value": [] if e_value is None else _numbers(e_value[rows]),
            **bar_column(self._decides_by, level.tolist()),
            "Reason": _texts(() if estimated else tests.get("reason", ())),
        }
        return Listing(without_blanks(columns), len(rows), int(chosen.sum()))

    def _names(self, rows: Ints) -> tuple[str, Words]:
        """The first column's heading and cells."""
        frame = self._table.frame
        if "id" in frame:
            return "Test", _texts(frame["id"].iloc[rows].tolist())
        return "Row", _texts(row_numbers(frame)[rows])

    def _verdicts(self, rows: Ints, status: Iterable[str]) -> Words:
        appraisal = self._appraisal
        facts = status, appraisal.rejected[rows], appraisal.side[rows]
        words = np.array(list(map(outcome_of, *facts)), object)
        words[(words == "win") & ~appraisal.primary[rows]] = "gain"
        outcomes = appraisal.outcomes.iloc[rows]
        words = np.where(outcomes.isna() | (words == "invalid"), words, outcomes)
        words[self._lost[rows] & (words != "vetoed")] = "does not hold up"
        tags = {word: tag(word) for word in set(words)}
        return Words(tags[word] for word in words)

    def _groups(self, rows: Ints, ids: Words) -> Words:
        groups = self._table.groups
        if groups is None:
            return Words()
        names = _texts([groups.values[code] if code >= 0 else None for code in groups.codes[rows]])
        # An id such as experiment/metric/arm names its group already.
        pairs = zip(ids, names, strict=True)
        return Words("" if test.startswith(f"{name}/") else name for test, name in pairs)

    def _dates(self, tests: pd.DataFrame) -> list[str]:
        times = times_of(tests, "started_at") if self._dated else None
        return [] if times is None else times.dt.strftime("%Y-%m-%d").fillna("").tolist()

    def _effects(self, rows: Ints, void: Bools, estimated: bool) -> Columns:
        evidence = self._table.evidence
        if evidence is None:
            return {}
        effect = np.where(void, np.nan, evidence.effect[rows])
        lift = np.where(void, np.nan, evidence.relative_effect[rows])
        columns = measured_column(effect.tolist(), lift.tolist())
        if estimated:
            harmful = self._appraisal.side[rows] < 0
            columns |= expected_columns(self._appraisal.estimates.at(rows), harmful)
        return columns


def _smallest(p: Floats, most: int) -> Ints:
    """The first places of a stable sort, in which NaN comes last, without sorting the rest.

    >>> _smallest(np.array([np.nan, 0.5, 0.1, 0.5]), 2).tolist()
    [2, 1]
    """
    last = min(most, len(p)) - 1
    is_beyond = p > np.partition(p, last)[last]
    places = np.flatnonzero(~is_beyond)
    return places[np.argsort(p[places], kind="stable")[:most]]


def _numbers(values: Floats) -> list[str]:
    return [formats.number(value) for value in values.tolist()]


def _texts(values: Any) -> Words:
    return Words("" if pd.isna(value) else formats.short(value) for value in values)
