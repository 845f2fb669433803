"""A p-value that needs no memory of earlier looks, however many there were.

Guardrails and harms use it, and so does a look that no stream has seen. With τ the share of the
way to the end, a look's p-value is z·φ(z) / (τ / 4). So the line for a level ℓ is the c(τ) with
c·φ(c) = ℓ·τ / 4. Let the scores at τ < τ' have a correlation of τ / τ' or more, which allows
for outcomes that keep accruing. The line is concave on the scale of the running sum, so its
tangents bound the chance of ever crossing it by ∫ c·φ(c) dτ / τ = ℓ / 4, plus the tail beyond
its last point. The look at the end moves that point down to where the tail is 3ℓ / 4.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from alphainvest.stopping.layout import LARGEST_Z, Floats

AT_END = 0.75
"""The share of the level that is kept for the look at the end."""
_BEFORE_END = 1 - AT_END
_ROOT_TAU = np.sqrt(2 * np.pi)
_TINY = 1e-300


def anytime_p(z: ArrayLike, progress: ArrayLike, at_end: ArrayLike) -> Floats:
    """The one-sided p-value of a look. The least of them over all looks is valid too.

    Args:
        z: The look's normal score.
        progress: The share of the way to the end, from 0 to 1.
        at_end: Whether this is the first look at or past the declared end.

    >>> anytime_p(3.0, [0.5, 1.0], [False, True]).round(4).tolist()
    [0.1064, 0.0018]
    """
    score = np.minimum(z, LARGEST_Z)
    crossing_rate = score * np.exp(-(score**2) / 2) / _ROOT_TAU
    interim = crossing_rate / (_BEFORE_END * np.clip(progress, _TINY, 1.0))
    interim = np.where(score <= 1, 1.0, interim)
    last = special.ndtr(-score) / AT_END
    return np.asarray(np.minimum(np.where(at_end, last, interim), 1.0))


def anytime_z(level: ArrayLike, progress: ArrayLike, at_end: ArrayLike) -> Floats:
    """The score at which `anytime_p` reaches a level.

    Args:
        level: The one-sided level.
        progress: The share of the way to the end, from 0 to 1.
        at_end: Whether this is the first look at or past the declared end.

    >>> round(float(anytime_z(0.1064, 0.5, False)), 3)
    3.0
    """
    rate = np.multiply(level, _BEFORE_END * _ROOT_TAU) * np.clip(progress, 0.0, 1.0)
    # z·exp(−z²/2) = rate, squared, is Lambert's equation in −z². Its left side peaks at z = 1.
    squared = np.clip(rate**2, _TINY, np.exp(-1.000001))
    interim = np.sqrt(-special.lambertw(-squared, -1).real)
    return np.asarray(np.where(at_end, -special.ndtri(np.multiply(level, AT_END)), interim))
