"""The smooth shapes that a key's effect can take, and the prior over them."""

import itertools
from functools import cache

import numpy as np
import scipy

from alphainvest.context.encoding import RANGES, Cells, Encoding
from alphainvest.rules.events import Floats, Ints

CURVES = 5
WIDTH = 1 + CURVES + 2
"""A key's columns: a line, some cosines, and the line times each of two functions of time."""
_FREQUENCIES = np.pi * np.arange(2, 2 + CURVES)

# For a key that is useful: each part's possible spreads in log odds, with their chances.
_LINE = ((0.0, 0.3), (0.4, 0.2), (1.5, 0.5))
_CURVE = ((0.0, 0.65), (0.3, 0.1), (1.0, 0.25))
_DRIFT = ((0.0, 0.8), (0.4, 0.1), (1.5, 0.1))


def usefulness(keys: int) -> float:
    """The prior chance that a key matters. It falls with their number, so noise costs little."""
    return 1.5 / (keys + 3)


def cell_shapes(encoding: Encoding, cells: Cells) -> Floats:
    """For each cell, a line and cosines in its normal score; 0 for a cell that holds no numbers.

    Each column has a mean of 0 over the tests, and the line a variance of 1.
    """
    counts = np.bincount(cells.ravel(), minlength=encoding.offsets[-1])
    shapes = np.zeros((len(counts), 1 + CURVES))
    for key, offset in zip(encoding.keys, encoding.offsets, strict=False):
        if len(key.starts) > 1:
            own = slice(offset + RANGES, offset + RANGES + len(key.starts))
            share = counts[own] / counts[own].sum()
            z = scipy.special.ndtri(np.clip(share.cumsum() - share / 2, 0.002, 0.998))
            z -= share @ z
            shapes[own, 0] = z / np.sqrt(max(share @ z**2, 0.1))
            curves = np.cos(scipy.special.ndtr(z / 1.3)[:, None] * _FREQUENCIES[: len(z) - 2])
            shapes[own, 1 : 1 + curves.shape[1]] = curves - share @ curves
    return shapes


def time_shapes(position: Ints, ahead: float) -> Floats:
    """A trend and a late bend: a row for each, a column for each test and one for `ahead`."""
    time = np.append(position, ahead) / max(ahead, position.max())
    shapes = np.array([2 * time, 4 * np.maximum(time - 0.5, 0)])
    centred: Floats = shapes - shapes[:, :-1].mean(1, keepdims=True)
    return centred


@cache
def hypotheses() -> tuple[Floats, Floats]:
    """Rows of prior variances for a key's columns, and each row's chance if the key is useful.

    The first row is all zeros: the key is useless.
    """
    variances, chances = [], []
    for (line, a), (curve, b), (drift, c) in itertools.product(_LINE, _CURVE, _DRIFT):
        curves = curve / np.arange(1, 1 + CURVES) ** 0.7
        variances.append([line, *curves, drift, drift / 2])
        chances.append(a * b * c)
    chances[0] = 0
    return np.square(variances), np.array(chances) / sum(chances)
