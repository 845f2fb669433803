"""The distribution of a p-value, as a mixture of shifted z-tests that one score tilts."""

import numpy as np
import scipy

from alphainvest.context.masking import Seen
from alphainvest.rules.events import Floats

SHIFTS = np.array([0.0, -1.0, -2.5, 1.0, 2.0, 3.0, 4.5, 7.0])
"""The null, two conservative nulls, and five sizes of effect."""
EFFECTS = SHIFTS > 0
TILT = np.array([0.0, -0.3, -0.3, 0.7, 1.0, 1.0, 1.1, 1.2])
"""What one unit of score adds to each component's log weight."""
PRIOR = np.array([0.0, -3.5, -4.5, -4.0, -3.5, -3.3, -4.5, -5.0])
"""The log weights before any test is seen."""
PRECISION = np.array([1.5, 0.3, 0.5, 1.5, 1.5, 1.5, 1.5, 1.5])
"""How firmly the prior holds each log weight."""


def weights(logits: Floats, score: Floats) -> Floats:
    """The components' weights, in a row for each score."""
    odds = np.exp(logits + score[:, None] * TILT)
    normalised: Floats = odds / odds.sum(1, keepdims=True)
    return normalised


def cdf(p_value: Floats) -> Floats:
    """Each component's chance of a p-value at most this, along a new last axis."""
    chance: Floats = scipy.special.ndtr(scipy.special.ndtri(p_value)[..., None] + SHIFTS)
    return chance


def density(p_value: Floats) -> Floats:
    """Each component's density, along a new last axis. The ends are blunted, for p of 0 and 1."""
    z = -scipy.special.ndtri(np.clip(p_value, 1e-15, 0.999))
    ratio: Floats = np.exp(z[..., None] * SHIFTS - SHIFTS**2 / 2)
    return ratio


def hiding(seen: Seen) -> tuple[Floats, Floats]:
    """For each test and component, the chance of p ≤ cap and the chance of losing the stake."""
    capped, low, high = (_repeated_cdf(edge) for edge in (seen.cap, seen.low, seen.high))
    return capped, (high - low) * (seen.chance / (seen.high - seen.low))[:, None]


def _repeated_cdf(edges: Floats) -> Floats:
    distinct = np.unique(edges)
    return cdf(distinct).take(np.searchsorted(distinct, edges), 0)
