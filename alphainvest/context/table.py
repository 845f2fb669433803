"""Tests' contexts as columns of numbers and labels, the same whichever way they came in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from alphainvest.rules.events import Floats, Ints

Record = Mapping[str, float | str]
"""One test's checked context. A missing value is an absent key; booleans count as 0 and 1."""

_MANY_KEYS, _MANY_CELLS = 1000, 2_000_000
"""More keys than one test or table may have, and more cells than are quick to fit."""
_KEPT_KEYS = 100


@dataclass(frozen=True, slots=True)
class Context:
    """A row for each test and a column for each key. A cell is a number, a label or missing.

    A learner must not depend on the order of the labels, on labels that no row uses, or on
    columns that are wholly missing: those differ between a live stream and its replay.

    Attributes:
        keys: Sorted.
        numbers: Finite, or NaN where the cell is a label or is missing. C-contiguous.
        codes: An index into the column's labels, or −1. C-contiguous.
    """

    keys: tuple[str, ...]
    numbers: Floats
    codes: NDArray[np.int32]
    labels: tuple[Sequence[str], ...]

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def blank(cls, rows: int, keys: Sequence[str] = ()) -> "Context":
        """A context in which every cell is missing."""
        shape = (rows, len(keys))
        codes = np.full(shape, -1, np.int32)
        return cls(tuple(keys), np.full(shape, np.nan), codes, tuple(() for _ in keys))

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> "Context":
        """Columns from one mapping for each test."""
        keys = sorted({key for record in records for key in record})
        blank = cls.blank(len(records), keys)
        column = {key: j for j, key in enumerate(keys)}
        labels: list[dict[str, int]] = [{} for _ in keys]
        for i, record in enumerate(records):
            for key, value in record.items():
                j = column[key]
                if isinstance(value, str):
                    blank.codes[i, j] = labels[j].setdefault(value, len(labels[j]))
                else:
                    blank.numbers[i, j] = value
        return cls(blank.keys, blank.numbers, blank.codes, tuple(map(list, labels)))

    @classmethod
    def for_fitting(cls, records: Sequence[Record]) -> "Context":
        """The same, but if keys hardly repeat, and so would fill memory, only the commonest."""
        counts = Counter(key for record in records for key in record)
        if len(counts) <= _MANY_KEYS or len(counts) * len(records) <= _MANY_CELLS:
            return cls.from_records(records)
        kept = set(sorted(counts, key=lambda key: (-counts[key], key))[:_KEPT_KEYS])
        return cls.from_records([{key: row[key] for key in kept & row.keys()} for row in records])

    @classmethod
    def concat(cls, parts: Sequence["Context"]) -> "Context":
        """The rows of all parts, with the keys of any."""
        keys = sorted({key for part in parts for key in part.keys})
        whole = cls.blank(sum(map(len, parts)), keys)
        column = {key: j for j, key in enumerate(keys)}
        labels: list[dict[str, int]] = [{} for _ in keys]
        first = 0
        for part in parts:
            rows = slice(first, first := first + len(part))
            for own, key in enumerate(part.keys):
                j = column[key]
                known = labels[j]
                recode = [known.setdefault(label, len(known)) for label in part.labels[own]]
                whole.numbers[rows, j] = part.numbers[:, own]
                whole.codes[rows, j] = np.array([*recode, -1])[part.codes[:, own]]
        return cls(whole.keys, whole.numbers, whole.codes, tuple(map(list, labels)))

    def take(self, rows: Ints | slice) -> "Context":
        """Some rows. A slice copies nothing."""
        return Context(self.keys, self.numbers[rows], self.codes[rows], self.labels)
