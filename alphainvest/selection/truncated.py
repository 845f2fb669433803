"""Tests and intervals for a normal estimate that selection has confined to a window."""

from typing import Any

import numpy as np
from scipy import special

from alphainvest.regression.encoding import Floats, Indices
from alphainvest.selection.roots import crossing


def window(slack: Floats, rates: Floats) -> tuple[Floats, Floats]:
    """How far each estimate can fall and rise before the selection changes.

    Constraint k holds with `slack[k]` to spare, and gains `rates[k, j]` per unit of estimate j.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.maximum(slack, 0)[:, None] / np.abs(rates)
    below = room.min(axis=0, where=rates > 0, initial=np.inf)
    return below, room.min(axis=0, where=rates < 0, initial=np.inf)


def truncated_tests(
    estimate: Floats, sd: Floats, below: Floats, above: Floats, doubt: tuple[float, float] = (1, 1)
) -> dict[str, Any]:
    """The fields of a `Fit` for N(θ, sd²) cut to [estimate − below, estimate + above].

    If sd may be off by the factors in `doubt`, each tail takes the less significant of them.
    Too large a σ is not always safe here: it thins the tail next to the window's edge.
    """
    sds = np.unique(doubt)[:, None] * sd

    def bounds(level: float, rows: Indices) -> tuple[Floats, Floats]:
        side, both = np.repeat([-1.0, 1.0], len(rows)), np.tile(rows, 2)
        unit, cut = sds[:, both], special.logit(level / 2)
        ratio, fall, rise = sd[both] / unit, below[both] / unit, above[both] / unit

        def rejected(distance: Floats) -> np.ndarray:
            odds = log_odds(-side * distance * ratio, fall, rise)
            return np.asarray((side * odds).max(axis=0) < cut)

        ends = estimate[both] + side * sd[both] * crossing(rejected, len(both))
        low, high = ends.reshape(2, -1)
        return low, high

    odds = log_odds(estimate / sds, below / sds, above / sds)
    tail = special.expit(np.minimum(odds.max(axis=0), -odds.min(axis=0)))
    p_value = np.minimum(2 * tail, 1)
    return {"estimate": estimate, "std_error": sd, "p_value": p_value, "bounds": bounds}


def log_odds(z: Floats, below: Floats, above: Floats) -> Floats:
    """log P(z − below < Z < z) − log P(z < Z < z + above), exact far into the tails."""
    flip = z > 0
    outer, inner = np.where(flip, above, below), np.where(flip, below, above)
    z = -np.abs(z)
    fall, rise = _growth(z, -np.clip(outer, 1e-12, 1e100)), _growth(z, np.clip(inner, 1e-12, 1e100))
    odds = np.log(np.expm1(fall) / np.expm1(-rise)) - rise
    return np.where(flip, -odds, odds)


def _growth(z: Floats, step: Floats) -> Floats:
    """log Φ(z + step) − log Φ(z) for z ≤ 0, without subtracting two huge logarithms."""
    inside = np.minimum(step, -z)
    scaled = special.erfcx(-(z + inside) / np.sqrt(2)) / special.erfcx(-z / np.sqrt(2))
    past_zero = np.log1p(special.erf((step - inside) / np.sqrt(2)))
    return np.asarray(np.log(scaled) - inside * (z + inside / 2) + past_zero)
