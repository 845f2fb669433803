"""The compiled lasso solver.

The methods here solve thousands of lassos on one matrix, and exact inference needs the exact
support. So coordinate descent runs on the Gram matrix of a small working set, and Newton steps
on the nonzero coefficients finish where correlated columns would make it crawl.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np

from alphainvest.regression.encoding import Floats, Indices

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk if possible, and let other threads run."""
    flags = {"reassoc", "contract", "nsz", "arcp"}
    jit = partial(numba.njit, nogil=True, fastmath=flags, error_model="numpy")
    try:
        return cast(_Function, jit(cache=True)(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return cast(_Function, jit()(function))


@compiled
def solve_path(
    columns: Floats,
    gram: Floats,
    target: Floats,
    weights: Floats,
    penalties: Floats,
    start: Floats,
    tolerance: float,
) -> tuple[Floats, bool]:
    """Minimise b'Gb/2 − target'b + penalty·Σ weights·|b| for each penalty in turn.

    G is columns·columns'/n; `gram` holds it, or is empty. Also returns whether all converged.
    """
    path = np.empty((len(penalties), len(target)))
    coef, gradient = start.copy(), np.empty(len(target))
    _gradient(columns, gram, target, coef, gradient)
    for step, penalty in enumerate(penalties):
        for _ in range(1000):
            working, excess = _working_set(gradient, coef, weights, penalty)
            if excess <= tolerance:
                break
            size = len(working)
            part, slope, limits = np.empty(size), np.empty(size), np.empty(size)
            for a, j in enumerate(working):
                part[a], slope[a], limits[a] = coef[j], gradient[j], penalty * weights[j]
            # While columns are still coming in, an exact answer on the others is wasted.
            goal = 0.1 * excess if excess > 0.1 * penalty > tolerance else 0.1 * tolerance
            _descend(_block(columns, gram, working), slope, part, limits, goal)
            for a, j in enumerate(working):
                coef[j] = part[a]
            _gradient(columns, gram, target, coef, gradient)
        else:
            return path, False
        for j in range(len(coef)):
            path[step, j] = coef[j]
    return path, True


@compiled
def _dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@compiled
def _gradient(columns: Floats, gram: Floats, target: Floats, coef: Floats, out: Floats) -> None:
    p, n = columns.shape
    rows = gram if len(gram) else columns
    total = np.zeros(rows.shape[1])
    for j in range(p):
        value = coef[j]
        if value != 0:
            for i in range(len(total)):
                total[i] += value * rows[j, i]
    for j in range(p):
        out[j] = target[j] - (total[j] if len(gram) else _dot(columns[j], total, n) / n)


@compiled
def _working_set(
    gradient: Floats, coef: Floats, weights: Floats, penalty: float
) -> tuple[Indices, float]:
    """The nonzero columns and those most likely to join, and the worst breach of optimality."""
    found, gaps = np.empty(len(coef), np.intp), np.empty(len(coef))
    count, active, excess, highest = 0, 0, 0.0, 0.0
    for j in range(len(coef)):
        limit = penalty * weights[j]
        if coef[j] != 0:
            active += 1
            excess = max(excess, abs(gradient[j] - np.sign(coef[j]) * limit))
            found[count], gaps[count] = j, 1e300
            count += 1
        elif abs(gradient[j]) > 0.85 * limit:
            found[count], gaps[count] = j, abs(gradient[j]) - limit
            highest = max(highest, gaps[count])
            count += 1
    # Bisect for a cut that lets in about as many columns as are in already.
    room, low, high, cut = 2 * active + 40, -penalty, highest, -1e300
    for _ in range(12 if count > room else 0):
        cut, passing = (low + high) / 2, 0
        for a in range(count):
            passing += gaps[a] >= cut
        if passing > room:
            low = cut
        elif passing < room - 20:
            high = cut
        else:
            break
    kept = 0
    for a in range(count):
        if gaps[a] >= cut or gaps[a] == highest or (highest == 0 and gaps[a] > 0):
            found[kept] = found[a]
            kept += 1
    return found[:kept], max(excess, highest)


@compiled
def _block(columns: Floats, gram: Floats, working: Indices) -> Floats:
    size, n = len(working), columns.shape[1]
    block = np.empty((size, size))
    for a in range(size):
        if len(gram):
            row = gram[working[a]]
            for b in range(size):
                block[a, b] = row[np.uintp(working[b])]
        else:
            for b in range(a + 1):
                block[a, b] = block[b, a] = _dot(columns[working[a]], columns[working[b]], n) / n
    return block


@compiled
def _descend(block: Floats, slope: Floats, coef: Floats, limits: Floats, goal: float) -> None:
    size, spent = len(coef), 0.0
    for _ in range(1000):
        largest, active = 0.0, 0
        for j in range(size):
            pull = slope[j] + block[j, j] * coef[j]
            over = abs(pull) - limits[j]
            new = np.sign(pull) * over / block[j, j] if over > 0 else 0.0
            active += new != 0
            change = new - coef[j]
            if change != 0:
                coef[j] = new
                largest = max(largest, abs(change) * block[j, j])
                for k in range(size):
                    slope[k] -= change * block[j, k]
        if largest <= goal:
            return
        # Sweep until that has cost as much as a Newton step would.
        spent += active * (size + 30.0)
        if spent > active * active * (active / 3 + 30):
            spent = 0.0
            while not _newton(block, slope, coef, limits):
                pass


@compiled
def _newton(block: Floats, slope: Floats, coef: Floats, limits: Floats) -> bool:
    """Move to the optimum for the present signs; False if a coefficient reached 0 on the way."""
    active = np.nonzero(coef)[0]
    size = len(active)
    lower, step = np.empty((size, size)), np.empty(size)
    for a, j in enumerate(active):
        for b in range(a):
            lower[a, b] = (block[j, active[b]] - _dot(lower[a], lower[b], b)) / lower[b, b]
        # The ridge turns a singular system into a long step along its null direction.
        ridge = 1e-10 * block[j, j]
        lower[a, a] = np.sqrt(max(block[j, j] + ridge - _dot(lower[a], lower[a], a), ridge))
        pull = slope[j] - np.sign(coef[j]) * limits[j]
        step[a] = (pull - _dot(lower[a], step, a)) / lower[a, a]
    length, blocked = 1.0, -1
    for a in range(size - 1, -1, -1):
        step[a] = value = step[a] / lower[a, a]
        for b in range(a):
            step[b] -= value * lower[a, b]
        if value * coef[active[a]] < 0 and -coef[active[a]] / value < length:
            length, blocked = -coef[active[a]] / value, a
    for a, j in enumerate(active):
        change = -coef[j] if a == blocked else length * step[a]
        coef[j] += change
        for k in range(len(coef)):
            slope[k] -= change * block[j, k]
    return blocked < 0
