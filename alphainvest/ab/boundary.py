"""The p-value and the e-value of a look that is judged alone, with no memory of earlier ones.

The p-value is that of `stopping.anytime`; two-sided, it is twice the nearer side's.

With z the fixed test's normal score and s = 20 · size / planned size, the e-value

    e = exp(z² · s / (2 · (1 + s))) / √(1 + s)

is a martingale of mean 1 under the null, if the running sum is Gaussian. A one-sided test mixes
over one sign, which multiplies e by 2 · Φ(z · √(s / (1 + s))).

Tests that release 0.1 started finish on its p-value. That gives half of the level to e, by Ville's
inequality, and half to the fixed test at the plan.
"""

import numpy as np
from scipy import special

from alphainvest.ab.totals import Floats, Mask
from alphainvest.stopping.anytime import anytime_p, anytime_z

# For levels near 0.001 this makes the boundary lowest at about three quarters of the plan.
_MIXTURE = 20.0
_TINY = 1e-300
_NEWTON_STEPS = 8


def p_value(fixed: Floats, progress: Floats, one_sided: Mask, at_plan: Mask) -> Floats:
    """The sequential p-value from the fixed test's and the share of the planned size."""
    one_side = anytime_p(_score(fixed, one_sided), progress, at_plan)
    return np.asarray(np.minimum(one_side * np.where(one_sided, 1, 2), 1.0))


def fixed_level(level: Floats, progress: Floats, one_sided: Mask, at_plan: Mask) -> Floats:
    """What the fixed test's p-value must reach for the sequential one to reach `level`."""
    sides = np.where(one_sided, 1, 2)
    return np.asarray(sides * special.ndtr(-anytime_z(level / sides, progress, at_plan)))


def e_value(fixed: Floats, progress: Floats, one_sided: Mask) -> Floats:
    """The e-value from the fixed test's p-value and the share of the planned size."""
    z = _score(fixed, one_sided)
    s = _MIXTURE * progress
    return np.asarray(np.exp(_log_mixture(z * np.sqrt(s / (1 + s)), one_sided) - np.log1p(s) / 2))


def released_p_value(fixed: Floats, progress: Floats, one_sided: Mask, at_plan: Mask) -> Floats:
    """As `p_value`, under the test of release 0.1. Ledgers hold its bits, so it must not change."""
    e = e_value(fixed, progress, one_sided)
    return np.asarray(np.minimum(2 * np.minimum(1 / e, np.where(at_plan, fixed, 1.0)), 1.0))


def released_level(level: Floats, progress: Floats, one_sided: Mask, at_plan: Mask) -> Floats:
    """As `fixed_level`, under the test of release 0.1."""
    s = _MIXTURE * progress
    goal = np.log(2 / level) + np.log1p(s) / 2
    score = np.sqrt(2 * goal)
    for _ in range(_NEWTON_STEPS if one_sided.any() else 0):
        hazard = np.exp(-(score**2) / 2 - special.log_ndtr(score)) / np.sqrt(2 * np.pi)
        score = score - (_log_mixture(score, one_sided) - goal) / (score + one_sided * hazard)
    with np.errstate(divide="ignore"):
        crossing = special.ndtr(-score * np.sqrt(1 + 1 / s)) * np.where(one_sided, 1, 2)
    return np.asarray(np.maximum(crossing, np.where(at_plan, level / 2, _TINY)))


def _score(fixed: Floats, one_sided: Mask) -> Floats:
    tail = np.where(one_sided, fixed, fixed / 2)
    return np.asarray(-special.ndtri(np.clip(tail, _TINY, 1 - 1e-16)))


def _log_mixture(score: Floats, one_sided: Mask) -> Floats:
    return np.asarray(score**2 / 2 + np.where(one_sided, np.log(2) + special.log_ndtr(score), 0))
