"""Raw context to cells. Each key has a cell for each range of numbers and for each label.

Only the order of a key's numbers matters, so scale, skew and outliers do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from alphainvest.context.table import Context
from alphainvest.rules.compiling import compile_lazily
from alphainvest.rules.events import Floats, Ints

Cells = NDArray[np.int32]

MISSING, UNKNOWN, RANGES = range(3)
"""A key's cells: no value, a value unlike any that was fitted, then its ranges, then its labels."""

_BINS = 64
_REPEATS = 3
"""Numbers that occur this often on average may be codes, so each value gets its own cell."""


@dataclass(frozen=True)
class Key:
    """One key's cells. A number's range is the last one whose start is not above it."""

    name: str
    starts: Floats
    labels: Sequence[str]

    @property
    def size(self) -> int:
        return RANGES + len(self.starts) + len(self.labels)

    @cached_property
    def label_cells(self) -> dict[str, int]:
        first = RANGES + len(self.starts)
        return {label: cell for cell, label in enumerate(self.labels, first)}

    @classmethod
    def fit(cls, context: Context, column: int) -> "Key":
        """Cells for what a column holds. Labels are sorted, as their given order is arbitrary."""
        codes, labels = context.codes[:, column], context.labels[column]
        used = _worth_a_cell(codes[codes >= 0]) if len(labels) else []
        numbers = np.sort(context.numbers[:, column])
        numbers = numbers[: np.searchsorted(numbers, np.inf)] + 0.0
        starts = _distinct(numbers)
        if len(starts) > max(_BINS, len(numbers) / _REPEATS):
            # Narrower in the tails, where effects tend to be.
            quantiles = scipy.special.ndtr(1.25 * scipy.special.ndtri(np.arange(1, _BINS) / _BINS))
            ranks = (quantiles * len(numbers)).astype(np.int64)
            starts = _distinct(np.concatenate([numbers[:1], numbers[ranks]]))
        return cls(context.keys[column], starts, sorted(labels[code] for code in used))


def _worth_a_cell(codes: Cells) -> list[int]:
    """Every label, unless they hardly ever repeat, as with ids: then only those that do."""
    used, counts = np.unique(codes, return_counts=True)
    kept: list[int] = (used[counts > 1] if len(used) > 0.95 * len(codes) else used).tolist()
    return kept


def _distinct(ordered: Floats) -> Floats:
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


class Encoding:
    """The cells of several keys, numbered in one sequence."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys = tuple(keys)
        self.offsets: Ints = np.cumsum([0, *(key.size for key in keys)])
        self._counts = np.array([len(key.starts) for key in keys], np.int64)
        self._starts = np.zeros(self.offsets[-1])
        for key, offset in zip(keys, self.offsets, strict=False):
            self._starts[offset + RANGES : offset + RANGES + len(key.starts)] = key.starts

    @classmethod
    def fit(cls, context: Context) -> "Encoding":
        """Cells for every key that has a value."""
        keys = (Key.fit(context, column) for column in range(len(context.keys)))
        return cls([key for key in keys if key.size > RANGES])

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> "Encoding":
        return cls([Key(name, np.array(starts, float), labels) for name, starts, labels in plain])

    def plain(self) -> list[Any]:
        """The encoding as JSON values."""
        return [[key.name, key.starts.tolist(), list(key.labels)] for key in self.keys]

    def span(self, index: int) -> slice:
        """The cells of one key."""
        return slice(self.offsets[index], self.offsets[index + 1])

    def cells(self, context: Context) -> Cells:
        """Each test's cell, with a row for each key and a column for each test."""
        place = {name: column for column, name in enumerate(context.keys)}
        columns = [place.get(key.name, -1) for key in self.keys]
        cells = np.empty((len(columns), len(context)), np.int32)
        _find_ranges(
            context.numbers, context.codes, np.array(columns, np.int64), self.offsets,
            self._counts, self._starts, cells,
        )  # fmt: skip
        for index, (key, column) in enumerate(zip(self.keys, columns, strict=True)):
            if key.labels and column >= 0 and len(context.labels[column]):
                codes, labels = context.codes[:, column], context.labels[column]
                _find_labels(key, codes, labels, int(self.offsets[index]), cells[index])
        return cells


def _find_labels(key: Key, codes: Cells, labels: Sequence[str], offset: int, cells: Cells) -> None:
    rows = (codes >= 0).nonzero()[0]
    codes = codes[rows]
    if len(labels) > len(codes):
        labels, codes = [labels[code] for code in codes.tolist()], np.arange(len(codes), dtype="i4")
    known = key.label_cells
    cells[rows] = np.array([offset + known.get(label, UNKNOWN) for label in labels])[codes]


@partial(compile_lazily, work=lambda *arrays: arrays[-1].size)
def _find_ranges(
    numbers: Floats, codes: Cells, columns: Ints, offsets: Ints, counts: Ints, starts: Floats,
    cells: Cells,
) -> None:  # fmt: skip
    for row in range(len(numbers)):
        for index in range(len(columns)):
            column, cell, count = columns[index], offsets[index], counts[index]
            if column < 0 or np.isnan(numbers[row, column]):
                cell += UNKNOWN if column >= 0 and codes[row, column] >= 0 else MISSING
            elif count == 0:
                cell += UNKNOWN
            else:
                # A binary search with no branch that depends on the number.
                cell += RANGES
                while count > 1:
                    half = count // 2
                    cell += half * (starts[np.uint64(cell + half)] <= numbers[row, column])
                    count -= half
            cells[index, row] = cell
