"""The pass over the units of a data frame."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from alphainvest.ab.columns import DECIMAL_MARKS, Sheet
from alphainvest.ab.ranks import Histogram
from alphainvest.ab.sums import Sums, multiply
from alphainvest.ab.totals import Floats, Indices, members
from alphainvest.ab.units import Request
from alphainvest.errors import InputError
from alphainvest.tables.values import flags_as_numbers, numbers_or_labels, parse_numbers

_BLOCK = 1 << 15
"""Rows are added up in blocks that fit the processor's cache."""

_IDS_CHECKED = 200_000


class FrameUnits:
    """A data frame with a row for each unit."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet

    def measurable(self, columns: list[str]) -> list[str]:
        """Those of some columns that hold numbers, or yes and no."""
        return [name for name in columns if _is_measurable(self.sheet.frame[name])]

    def add_up(self, request: Request) -> "FrameGroups":
        """Make the pass over the units."""
        return FrameGroups(self.sheet, request)


class FrameGroups:
    """A data frame's units, in groups that are numbered in order of appearance."""

    def __init__(self, sheet: Sheet, request: Request) -> None:
        self._frame = sheet.frame
        self._values = {
            name: sheet.parse(name, _as_numbers, DECIMAL_MARKS) for name in request.variables
        }
        self._group, self._first = _groups(sheet.frame, request.keys)
        self.labels = sheet.frame[request.keys + request.carried].iloc[self._first]
        with np.errstate(all="ignore"):
            self.sums = self._add_up(request)

    def histograms(self, column: str) -> list[Histogram]:
        """Each group's values."""
        values = self._values[column].astype(np.float64)
        return [Histogram(values[rows], np.ones(len(rows))) for rows in members(self._group)]

    def first_blanks(self, column: str) -> Floats:
        """The number of each group's first row that has no finite value."""
        blank = np.flatnonzero(~np.isfinite(self._values[column]))
        groups, first = np.unique(self._group[blank], return_index=True)
        rows = np.full(len(self._first), np.nan)
        rows[groups] = self._frame.index[blank[first]]
        return rows

    def repeats(self, unit: str, arm: str, experiment: str | None) -> Mapping[int, str]:
        """What is wrong where units have several rows. A large frame is checked by a sample."""
        first_group = np.zeros(len(self._first), np.intp)
        if experiment is not None:
            codes, first = _groups(self.labels, [experiment])
            first_group = first[codes]
        if not self._repeated(unit, first_group, _sample(len(self._frame))).any():
            return {}
        from alphainvest.ab.repeats import describe_frame

        rows = self._repeated(unit, first_group, slice(None))
        return describe_frame(self._frame[rows], first_group[self._group[rows]], unit, arm)

    def _repeated(self, unit: str, experiment: Indices, rows: Indices | slice) -> NDArray[np.bool_]:
        ids, distinct = pd.factorize(self._frame[unit].iloc[rows])
        if len(distinct) == len(ids):
            return np.zeros(len(ids), bool)
        keys = pd.Index(experiment[self._group[rows]] * len(distinct) + ids)
        return np.asarray(keys.duplicated(keep=False) & (ids >= 0))

    def _add_up(self, request: Request) -> Sums:
        groups = len(self._first)
        origin = {name: x[self._first].astype(np.float64) for name, x in self._values.items()}
        count = np.zeros(groups)
        sums = {term: np.zeros(groups) for term in request.terms}
        binary = {name: np.ones(groups, bool) for name in request.binary}
        # numpy sorts small integers in linear time, and sums a run far faster than it scatters.
        small = np.min_scalar_type(groups)
        for start in range(0, len(self._group), _BLOCK):
            block = slice(start, start + _BLOCK)
            codes = self._group[block].astype(small)
            order = np.argsort(codes, kind="stable")
            codes = codes.take(order)
            changes = np.flatnonzero(codes[1:] != codes[:-1])
            runs = np.append(0, changes + 1)
            present, sizes = codes[runs], np.diff(runs, append=len(codes))
            count[present] += sizes
            centred = {}
            for name, column in self._values.items():
                values = column[block].take(order)
                centred[name] = values - origin[name][present].repeat(sizes)
                if name in binary and binary[name][present].any():
                    flags = (values == 0) | (values == 1)
                    binary[name][present] &= np.logical_and.reduceat(flags, runs)
            for term, products in multiply(centred, request.terms).items():
                sums[term][present] += np.add.reduceat(products, runs)
        return Sums(count, origin, sums, binary)


def spells_numbers(cells: "pd.Series[Any]") -> bool:
    """Whether a column of text holds numbers, perhaps with a few bad cells."""
    try:
        return numbers_or_labels(cells) is not cells
    except InputError:
        return True


def _groups(frame: pd.DataFrame, keys: list[str]) -> tuple[Indices, Indices]:
    """Each row's group, in order of appearance, and each group's first row."""
    distinct: Sized
    group, distinct = pd.factorize(frame[keys[0]], use_na_sentinel=False)
    for key in keys[1:]:
        codes, labels = pd.factorize(frame[key], use_na_sentinel=False)
        group, distinct = pd.factorize(group * len(labels) + codes)
    # Where the first block shows every group, the rest need not be searched.
    seen = np.maximum.accumulate(group[:_BLOCK])
    if seen[-1] + 1 < len(distinct):
        seen = np.maximum.accumulate(group)
    return group, np.searchsorted(seen, np.arange(len(distinct)))


def _sample(size: int) -> Indices | slice:
    if size <= _IDS_CHECKED:
        return slice(None)
    drawn = np.sort(np.random.default_rng(0).integers(size, size=_IDS_CHECKED))
    return drawn[np.diff(drawn, prepend=-1) > 0]


def _is_measurable(cells: "pd.Series[Any]") -> bool:
    return pd.api.types.is_numeric_dtype(flags_as_numbers(cells)) or spells_numbers(cells)


def _as_numbers(cells: "pd.Series[Any]", decimal: str | None) -> NDArray[Any]:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return cells.to_numpy()
    return parse_numbers(flags_as_numbers(cells), decimal).to_numpy()
