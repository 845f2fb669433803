"""Any number of accounts as one *pooled* row, whose vector has a number for each exponential of γ.

A tick multiplies the vector by the exponentials' rates, and its sum is what the accounts pay.
"""

import functools
import math

import numpy as np

from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats
from alphainvest.rules.exponentials import RATES, TERMS
from alphainvest.rules.gamma import TABLE, share
from alphainvest.rules.lanes import sum_of_products

# A row: tests started before it, open tests that it sees, the amount that has had no settled
# tick, the sum of its vector, and the vector.
SINCE, PENDING, FRESH, TOTAL, VECTOR = range(5)
POOLED = VECTOR + TERMS
"""The length of a row."""

# The schedule's table: the weights, then RATES ** (digit · 64 ** place) for three places.
_POWERS, _RADIX = TABLE + TERMS, 64
_TABLED = _RADIX**3
# Arithmetic on subnormal numbers is many times slower, so nothing may decay into them.
_FLOOR = 1e-70


@functools.lru_cache(maxsize=8)
def powers(decay: float) -> Floats:
    """The part of a schedule's table that follows the weights."""
    exponents = np.outer([1, _RADIX, _RADIX**2], np.arange(_RADIX)).reshape(-1, 1)
    with np.errstate(under="ignore"):
        table: Floats = np.maximum((RATES * decay) ** exponents, _FLOOR)
    return table.ravel()


@step
def clear(row: Floats) -> None:
    """Make a row that has no accounts."""
    for k in range(POOLED):
        row[k] = 0.0


@step
def add(target: Floats, source: Floats) -> None:
    """Give one row another's accounts too. Its TOTAL is left as it was."""
    target[FRESH] += source[FRESH]
    for k in range(VECTOR, POOLED):
        target[k] += source[k]


@step
def add_up(row: Floats) -> None:
    """Bring a row's TOTAL up to date."""
    row[TOTAL] = sum_of_products((row[VECTOR:],))


@step
def tick_once(schedule: Floats, row: Floats) -> None:
    """Move a row's accounts on by one tick, and keep its TOTAL."""
    vector, fresh = row[VECTOR:], row[FRESH]
    weights, rates = schedule[TABLE:], schedule[_POWERS + TERMS :]
    if fresh > 0:
        for k in range(TERMS):
            vector[k] = vector[k] * rates[k] + fresh * weights[k]
    else:
        for k in range(TERMS):
            vector[k] = vector[k] * rates[k] + _FLOOR
    row[FRESH] = 0.0
    add_up(row)


@step
def age(schedule: Floats, row: Floats, ticks: int) -> None:
    """Move a row's accounts on by some ticks. Its TOTAL is left as it was."""
    if ticks == 0 or (row[FRESH] == 0 and row[VECTOR] == 0):
        return
    vector, fresh, later = row[VECTOR:], row[FRESH], ticks - 1
    weights, rates = schedule[TABLE:], schedule[_POWERS + TERMS :]
    low, middle, high = _powers_of(schedule, later % _TABLED)
    for k in range(TERMS):
        once = vector[k] * rates[k] + fresh * weights[k]
        vector[k] = once * low[k] * middle[k] * high[k] + _FLOOR
    beyond = later // _TABLED * _TABLED
    if beyond > 0:
        for k in range(TERMS):
            vector[k] = vector[k] * math.pow(rates[k], beyond * 1.0) + _FLOOR
    row[FRESH] = 0.0


@step
def read_ahead(schedule: Floats, row: Floats, ticks: int) -> float:
    """What a row's accounts would pay after some more ticks."""
    vector, total = row[VECTOR:], 0.0
    if ticks < _TABLED:
        low, middle, high = _powers_of(schedule, ticks)
        total = sum_of_products((vector, low, middle, high))
    else:
        for k in range(TERMS):
            total += vector[k] * math.pow(schedule[_POWERS + TERMS + k], ticks * 1.0)
    if row[FRESH] > 0:
        total += row[FRESH] * share(schedule, 1 + ticks)
    return total


@step
def _powers_of(schedule: Floats, ticks: int) -> tuple[Floats, Floats, Floats]:
    """Three vectors whose product is the rates to the power `ticks`."""
    low = schedule[_POWERS + ticks % _RADIX * TERMS :]
    middle = schedule[_POWERS + (_RADIX + ticks // _RADIX % _RADIX) * TERMS :]
    high = schedule[_POWERS + (2 * _RADIX + ticks // _RADIX**2) * TERMS :]
    return low, middle, high
