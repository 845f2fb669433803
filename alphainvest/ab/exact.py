"""Exact comparison of two rates, for small counts.

At a difference of 0 this is Fisher's test. Other differences, and so intervals, use the melded
distribution of Fay, Proschan and Brittain (2015), whose tail at 0 is Fisher's.

`table` has four rows: the successes and the count of the arm that may be higher, then the other's.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from alphainvest.ab.totals import Floats, Indices, Mask

# A small table's hypergeometric law has a standard deviation under 6, so later terms vanish.
_TERMS = np.arange(64.0)
# Normal scores to integrate over. The integrand rises, so it is the upper end that matters; and
# it has a kink where a beta's density meets 0, which needs the finer grid if its shape is small.
_COARSE, _FINE = np.linspace(-4.5, 8.25, 18), np.linspace(-4.5, 8.25, 103)
_SMOOTH_SHAPE = 5
_BEYOND_NODES = 1e-16
_BLOCK = 20_000
_MOST_STEPS, _CLOSE_SCORE = 100, 1e-6


def upper_tail(table: Floats, difference: Floats) -> Floats:
    """The p-value against "the first rate exceeds the second by at most `difference`"."""
    tail = np.empty(len(difference))
    for rows in _blocks(np.flatnonzero(difference == 0)):
        tail[rows] = _fisher(*table[:, rows])
    for rows, nodes in _grids(table, difference != 0):
        tail[rows] = _melded(table[:, rows], nodes)(difference[rows], np.arange(len(rows)))
    return tail


def lower_bound(table: Floats, chance: Floats) -> Floats:
    """The difference at which `upper_tail` is `chance`."""
    bound = np.empty(len(chance))
    for rows, nodes in _grids(table, np.ones(len(chance), bool)):
        bound[rows] = _invert(table[:, rows], chance[rows], nodes)
    return bound


def _grids(table: Floats, wanted: Mask) -> Iterator[tuple[Indices, Floats]]:
    smooth = _betas(table)[0].min(axis=0) >= _SMOOTH_SHAPE
    for chosen, nodes in ((smooth, _COARSE), (~smooth, _FINE)):
        for rows in _blocks(np.flatnonzero(wanted & chosen)):
            yield rows, nodes


def _blocks(rows: Indices) -> list[Indices]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _fisher(x: Floats, n: Floats, y: Floats, m: Floats) -> Floats:
    def log_choose(total: Floats, part: Floats) -> Floats:
        return np.asarray(-np.log1p(total) - special.betaln(part + 1, total - part + 1))

    point = np.exp(log_choose(n, x) + log_choose(m, y) - log_choose(n + m, x + y))
    # Sum outwards from the observed table, on the side where the terms shrink.
    above = x * m >= y * n
    cells = np.where(above, [x, n - x, y, m - y], [y, m - y, x, n - x])[:, :, None]
    shrinking = np.maximum(cells[1] - _TERMS, 0) * np.maximum(cells[2] - _TERMS, 0)
    ratios = shrinking / ((cells[0] + 1 + _TERMS) * (cells[3] + 1 + _TERMS))
    beyond = point * ratios.cumprod(axis=1).sum(axis=1)
    return np.asarray(np.clip(np.where(above, point + beyond, 1 - beyond), 0, 1))


def _betas(table: Floats) -> tuple[Floats, Floats]:
    """The shapes of two betas, the wider first, whose difference has the law of A − B.

    A ~ Beta(x, n − x + 1) and B ~ Beta(y + 1, m − y), and A − B is also (1 − B) − (1 − A).
    """
    x, n, y, m = table
    # A shape of 0 is a point mass at 0 or 1.
    first, second = np.maximum([[x, n - x + 1], [y + 1, m - y]], 1e-200)
    swap = _beta_variance(*first) < _beta_variance(*second)
    return np.where(swap, second[::-1], first), np.where(swap, first[::-1], second)


def _melded(table: Floats, nodes: Floats) -> Callable[[Floats, Indices], Floats]:
    """P(A − B ≤ d) for some rows, as an integral over the narrower beta."""
    wide, narrow = (shapes[:, :, None] for shapes in _betas(table))
    points = special.betainccinv(*narrow, special.ndtr(-nodes))
    weights = special.softmax(-(nodes**2) / 2)

    def tail(difference: Floats, rows: Indices) -> Floats:
        reach = np.clip(points[rows] + difference[:, None], 0, 1)
        total = special.betainc(*wide[:, rows], reach) @ weights
        return np.asarray(np.minimum(total + _BEYOND_NODES, 1.0))

    return tail


def _beta_variance(a: Floats, b: Floats) -> Floats:
    return a * b / ((a + b) ** 2 * (a + b + 1))


def _invert(table: Floats, chance: Floats, nodes: Floats) -> Floats:
    tail, (wide, narrow) = _melded(table, nodes), _betas(table)
    # The arms' own exact bounds bracket the root: the tail is under `chance` at the low end.
    low, high = (
        special.betaincinv(*wide, share) - special.betainccinv(*narrow, share)
        for share in (chance / 2, np.sqrt(chance))
    )
    goal = special.ndtri(chance)

    def excess(difference: Floats, rows: Indices) -> Floats:
        """As a normal score, the tail is nearly a straight line in the difference."""
        below_one = np.minimum(tail(difference, rows), 1 - _BEYOND_NODES)
        return np.asarray(special.ndtri(below_one) - goal[rows])

    return _false_position(excess, low, high)


def _false_position(
    rising: Callable[[Floats, Indices], Floats], low: Floats, high: Floats
) -> Floats:
    """Each row's root between two ends, by the Illinois method; `low` where none is found.

    SciPy's `find_root` does this too, but importing it takes longer than the rest of a small job.
    """
    root, rows = low.copy(), np.arange(len(low))
    kept, latest = low, high
    at_kept, at_latest = rising(low, rows), rising(high, rows)
    going = (at_kept < 0) & (at_latest > 0)
    for _ in range(_MOST_STEPS):
        if not going.any():
            break
        rows, kept, latest = rows[going], kept[going], latest[going]
        at_kept, at_latest = at_kept[going], at_latest[going]
        guess = latest - at_latest * (latest - kept) / (at_latest - at_kept)
        at_guess = rising(guess, rows)
        crossed = (at_guess < 0) != (at_latest < 0)
        kept, at_kept = np.where(crossed, [latest, at_latest], [kept, at_kept / 2])
        latest, at_latest = guess, at_guess
        going = abs(at_guess) > _CLOSE_SCORE
        root[rows[~going]] = guess[~going]
    return root
