"""Cells for pairs of keys, for effects that neither key shows alone."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from alphainvest.context.encoding import RANGES, Cells, Encoding, Key
from alphainvest.context.table import Context
from alphainvest.rules.events import Ints

_MOST_KEYS = 10
_MOST_LABELS = 12
_CUTS = np.array([-np.inf, -1.1, -0.4, 0.4, 1.1])
"""Where a number's ranges begin, as normal scores."""


class Crossing:
    """Each pair has a cell for every combination of its two keys' coarse cells."""

    def __init__(self, coarse: Encoding, pairs: Sequence[Sequence[int]]) -> None:
        self.coarse, self.pairs = coarse, [(first, second) for first, second in pairs]
        if not all(0 <= first < second < len(coarse.keys) for first, second in self.pairs):
            raise ValueError("a pair names a key that the model lacks")
        sizes = [coarse.keys[first].size * coarse.keys[second].size for first, second in self.pairs]
        self.offsets: Ints = np.cumsum([0, *sizes])

    @classmethod
    def fit(cls, encoding: Encoding, cells: Cells, names: Sequence[str]) -> "Crossing":
        """Every pair among the first few of the named keys."""
        keys = [
            _coarsen(key, np.bincount(own - offset, minlength=key.size))
            for key, own, offset in zip(encoding.keys, cells, encoding.offsets, strict=False)
            if key.name in names[:_MOST_KEYS]
        ]
        return cls(Encoding(keys), list(itertools.combinations(range(len(keys)), 2)))

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> "Crossing":
        return cls(Encoding.from_plain(plain[0]), plain[1])

    def plain(self) -> list[Any]:
        """The crossing as JSON values."""
        return [self.coarse.plain(), self.pairs]

    def names(self) -> list[tuple[str, str]]:
        """The two keys of each pair."""
        return [(self.coarse.keys[a].name, self.coarse.keys[b].name) for a, b in self.pairs]

    def only(self, kept: Sequence[int]) -> "Crossing":
        """Some of the pairs, with the keys that they need."""
        used = sorted({key for index in kept for key in self.pairs[index]})
        pairs = [[used.index(key) for key in self.pairs[index]] for index in kept]
        return Crossing(Encoding([self.coarse.keys[key] for key in used]), pairs)

    def cells(self, context: Context) -> Cells:
        """Each test's cell, with a row for each pair and a column for each test."""
        cells = np.empty((len(self.pairs), len(context)), np.int32)
        if self.pairs:
            own = self.coarse.cells(context) - self.coarse.offsets[:-1, None].astype(np.int32)
            for row, (first, second), offset in zip(cells, self.pairs, self.offsets, strict=False):
                row[:] = own[first] * self.coarse.keys[second].size + own[second] + int(offset)
        return cells


def _coarsen(key: Key, counts: Ints) -> Key:
    """The key with at most five ranges, and its commonest labels."""
    numbers, labels = np.split(counts[RANGES:], [len(key.starts)])
    starts = key.starts
    if len(starts) > len(_CUTS):
        below = (numbers.cumsum() - numbers / 2) / numbers.sum()
        cuts = np.searchsorted(below, scipy.special.ndtr(_CUTS))
        starts = starts[np.unique(cuts.clip(max=len(starts) - 1))]
    common = sorted(np.argsort(-labels, kind="stable")[:_MOST_LABELS].tolist())
    return Key(key.name, starts, [key.labels[index] for index in common])
