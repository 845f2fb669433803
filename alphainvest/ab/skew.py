"""Welch's test corrected for skewness, for arms of unequal size.

A skewed metric's sample variance moves with its sample mean, and a small arm's moves most. With g
the skewness of the difference of means, Welch's t is then off by about g·t²/3 (the first term of
its Edgeworth expansion). So a small arm that missed the rare large values looks significantly low,
and one that has them can hardly look high. Adding g·t²/3 removes that term. A symmetric metric has
g near 0, and keeps Welch's power.

Skewness is hard to estimate just when it is large, so the correction is held between Welch's test
and a mostly pooled one. `benchmarks/ab_errors.py` measures the level and the power.
"""

import numpy as np

from alphainvest.ab.totals import Floats, Mask

_UNEQUAL = 1.25
"""Below this ratio of arms' sizes, Welch's and Student's tests hardly differ."""

_FEWEST = 15
"""With fewer units in an arm, Welch's test needs the whole guard even for normal data."""

# For arms with one distribution, a third of the unpooled variance and two thirds of the pooled
# cancel the t² term. Half of that third is given up for arms that differ in shape.
_UNPOOLED_SHARE = 1 / 6

# Beyond this, one term of an expansion is no guide, and may not be used to gain power.
_LARGEST_GAIN = 1.0


def matters(count: Floats, skewness: Floats) -> Mask:
    """Whether both arms' skewness is known, and their sizes are unequal and not tiny."""
    smaller = count.min(axis=0)
    unequal = count.max(axis=0) > _UNEQUAL * smaller
    return np.asarray(unequal & (smaller >= _FEWEST) & np.isfinite(skewness).all(axis=0))


def blend(unpooled: Floats, pooled: Floats) -> Floats:
    """The standard error of the test that limits the correction."""
    return np.asarray(np.sqrt(_UNPOOLED_SHARE * unpooled**2 + (1 - _UNPOOLED_SHARE) * pooled**2))


def bends(count: Floats, variance: Floats, skewness: Floats, unpooled: Floats) -> Floats:
    """The g to use for a gain and for a fall: negative where Welch's test rejects too often.

    A small arm's own skewness is lowest when it has missed the tail, so the guard uses that of
    both arms together. Power is gained only as far as the arms' own skewness agrees with it.
    """
    cubed = (np.sqrt(variance) / unpooled) ** 3
    sides = np.array([[1.0], [-1.0]])
    weight = -sides / count**2
    share = count / count.sum(axis=0)
    own = (skewness * cubed * weight).sum(axis=0)
    common = (share * skewness * cubed).sum(axis=0) * weight.sum(axis=0)
    # Even a normal sample's skewness has the variance 6 / count, and noise must gain no power.
    own_noise = np.hypot(*(np.sqrt(6 / count) * cubed * weight))
    guard = np.minimum(sides * common, 0)
    gain = np.clip(np.minimum(sides * common, sides * own - own_noise), 0, _LARGEST_GAIN)
    return np.asarray(guard + gain)


def straighten(t: Floats, bend: Floats) -> Floats:
    """Welch's t as a score with no skew: t + g·t²/3 for small g, and always rising with t."""
    step = np.maximum(t, 0) * abs(bend) / 3
    guarded = t / np.sqrt(1 + 2 * step)
    raised = t * (1 + step)
    return np.where(bend < 0, guarded, raised)


def curve(score: Floats, bend: Floats) -> Floats:
    """The inverse of `straighten`."""
    step = np.maximum(score, 0) * abs(bend) / 3
    guarded = step + np.hypot(1, step)
    raised = 2 / (1 + np.sqrt(1 + 4 * step))
    return score * np.where(bend < 0, guarded, raised)
