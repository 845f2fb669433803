"""Σ amount · γ(1 + clock) over a stream's accounts, in constant time and space.

Each reward opens an account, whose clock ticks with later tests. A default γ is a sum of
exponentials, so any number of accounts fit in one vector, which a tick multiplies by the rates.

An open test counts as a tick, but may turn out not to be one, and a tick cannot be divided out
again. So the *book* has a row for each set of accounts that see the same open tests. Open tests
are applied when a row is read, and only a settled tick changes it. Rows merge when no open test
lies between them. Under a user's own γ a row is one account, until γ runs out.

A rule's steps pass `constants[OPTIONS:]` as the schedule and `state[BOOK:]` as the book:

    start:   total = due(schedule, book, position); then `tick`, or `hold` if the outcome decides
    finish:  `settle` after `hold`; `deposit` a reward
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Ints, Tests
from alphainvest.rules.exponentials import RATES, TERMS
from alphainvest.rules.gamma import (
    DECAY,
    FIRST,
    LISTED,
    OPTIONS,
    SCALE,
    SHAPE,
    TABLE,
    WEIGHTS,
    Scheduled,
    share,
)
from alphainvest.rules.lanes import sum_of_products

BOOK = 4
"""A rule's own numbers come before this index of its state, wealth first."""
EVER = 2**62
"""A position after every account's opening."""

# The book: its number of rows, the rewards since the last start, the open tests, and the rows.
COUNT, HELD, OPEN, ROWS = range(4)
# A row: tests started before it, open tests that it sees, the amount that has had no settled
# tick, and the sum of its vector. Under a listed γ the last two are the amount and its clock.
SINCE, PENDING, FRESH, TOTAL, VECTOR = range(5)
_CLOCK = TOTAL
# The schedule's table: the weights, then RATES ** (digit · 64 ** place) for three places.
POWERS, RADIX = TABLE + TERMS, 64
# Arithmetic on subnormal numbers is many times slower, so nothing may decay into them.
FLOOR = 1e-70
_CHUNK = 4096


@step
def deposit(book: Floats, amount: float) -> None:
    """Open an account for the tests that start from now on."""
    book[HELD] += amount


@step
def due(schedule: Floats, book: Floats, position: int, inherit: bool = False) -> float:
    """The sum for the test that starts now. With `inherit`, new accounts see older open tests."""
    if _is_simple(schedule, book) and book[OPEN] == 0:
        book[ROWS + FRESH] += book[HELD]
        book[HELD] = 0.0
        return max(float(book[ROWS + FRESH] * schedule[FIRST] + book[ROWS + TOTAL]), 0.0)
    width = _width(schedule)
    if book[HELD] > 0:
        _open_row(book, width, position - 1, book[OPEN] if inherit else 0.0)
    total = 0.0
    for at in range(ROWS, ROWS + int(book[COUNT]) * width, width):
        pending, fresh = int(book[at + PENDING]), book[at + FRESH]
        if width == VECTOR:
            total += fresh * share(schedule, 1 + pending + int(book[at + _CLOCK]))
        elif pending == 0:
            total += fresh * schedule[FIRST] + book[at + TOTAL]
        else:
            total += read_ahead(schedule, book[at + VECTOR :], pending)
            if fresh > 0:
                total += fresh * share(schedule, 1 + pending)
    return max(total, 0.0)


@step
def tick(schedule: Floats, book: Floats) -> None:
    """Move every clock on, for a test that ticks whatever its outcome."""
    _advance(schedule, book, EVER, 0, True)


@step
def hold(schedule: Floats, book: Floats) -> None:
    """Count the test that has just started as a tick, until it is settled."""
    book[OPEN] += 1
    if book[COUNT] == 1:
        book[ROWS + PENDING] += 1
        return
    width = _width(schedule)
    for at in range(ROWS, ROWS + int(book[COUNT]) * width, width):
        book[at + PENDING] += 1


@step
def settle(schedule: Floats, book: Floats, position: int, ticks: bool) -> None:
    """End a held test, for the accounts that opened before `position`."""
    book[OPEN] -= 1
    _advance(schedule, book, position, 1, ticks)


@step
def _is_simple(schedule: Floats, book: Floats) -> bool:
    """Whether the book is one vector, as it is for lone tests. Its fixed indices are faster."""
    return bool(book[COUNT] == 1 and schedule[SHAPE] != LISTED)


@step
def _width(schedule: Floats) -> int:
    return VECTOR if schedule[SHAPE] == LISTED else VECTOR + TERMS


@step
def _open_row(book: Floats, width: int, since: int, pending: float) -> None:
    at = ROWS + (int(book[COUNT]) - 1) * width
    if at < ROWS or width == VECTOR or book[at + PENDING] != pending:
        at += width
        book[COUNT] += 1
        for k in range(width):
            book[at + k] = 0.0
        book[at + SINCE], book[at + PENDING] = since, pending
    book[at + FRESH] += book[HELD]
    book[HELD] = 0.0


@step
def _advance(schedule: Floats, book: Floats, position: int, closed: int, ticks: bool) -> None:
    if _is_simple(schedule, book):
        book[ROWS + PENDING] -= closed
        if ticks:
            book[ROWS + TOTAL] = _age(schedule, book[ROWS + VECTOR :], book[ROWS + FRESH])
            book[ROWS + FRESH] = 0.0
        return
    width = _width(schedule)
    at, end = ROWS, ROWS + int(book[COUNT]) * width
    while at < end and book[at + SINCE] < position:
        book[at + PENDING] -= closed
        if ticks and width == VECTOR:
            book[at + _CLOCK] += 1
            book[at + FRESH] *= schedule[DECAY]
        elif ticks:
            book[at + TOTAL] = _age(schedule, book[at + VECTOR :], book[at + FRESH])
            book[at + FRESH] = 0.0
        at += width
    if width == VECTOR:
        if end > ROWS and book[ROWS + _CLOCK] >= len(schedule) - TABLE:
            _drop_row(book, ROWS, end, width)
    elif ROWS < at < end and book[at + PENDING] == book[at - width + PENDING]:
        _add(book[at - width + FRESH :], book[at + FRESH :], width - FRESH)
        _drop_row(book, at, end, width)


@step
def _add(target: Floats, source: Floats, length: int) -> None:
    for k in range(length):
        target[k] += source[k]


@step
def _drop_row(book: Floats, at: int, end: int, width: int) -> None:
    rest = book[at:end]
    later = rest[width:]
    for k in range(len(later)):
        rest[k] = later[k]
    book[COUNT] -= 1


@step
def _age(schedule: Floats, vector: Floats, fresh: float) -> float:
    """Tick a vector, take in the amount that now has its first tick, and return the new sum."""
    weights, rates = schedule[TABLE:], schedule[POWERS + TERMS :]
    if fresh > 0:
        for k in range(TERMS):
            vector[k] = vector[k] * rates[k] + fresh * weights[k]
    else:
        for k in range(TERMS):
            vector[k] = vector[k] * rates[k] + FLOOR
    return sum_of_products((vector,))


@step
def read_ahead(schedule: Floats, vector: Floats, ticks: int) -> float:
    """The sum that a vector would have after some more ticks."""
    if ticks >= RADIX**3:
        total = 0.0
        for k in range(TERMS):
            total += vector[k] * math.pow(schedule[POWERS + TERMS + k], ticks * 1.0)
        return total
    low = schedule[POWERS + ticks % RADIX * TERMS :]
    middle = schedule[POWERS + (RADIX + ticks // RADIX % RADIX) * TERMS :]
    high = schedule[POWERS + (2 * RADIX + ticks // RADIX**2) * TERMS :]
    return sum_of_products((vector, low, middle, high))


@functools.lru_cache(maxsize=8)
def _powers(decay: float) -> Floats:
    exponents = np.outer([1, RADIX, RADIX**2], np.arange(RADIX)).reshape(-1, 1)
    with np.errstate(under="ignore"):
        powers: Floats = np.maximum((RATES * decay) ** exponents, FLOOR)
    return powers.ravel()


@dataclass(frozen=True, kw_only=True)
class Booked(Scheduled):
    """A rule whose state ends with a book of accounts."""

    def book_start(self) -> int:
        """Where the book begins in the state."""
        return BOOK

    def tick_decay(self) -> float:
        """What each tick multiplies every account by. Only `tick` may be used if it is below 1."""
        return 1.0

    def new_state(self, wealth: float, first_account: float) -> Floats:
        """A state whose own numbers, but for the wealth, are 0."""
        state = np.zeros(self.book_start() + ROWS)
        state[0] = wealth
        deposit(state[self.book_start() :], first_account)
        return state

    def schedule(self) -> Floats:
        schedule, decay = super().schedule(), self.tick_decay()
        schedule[DECAY] = decay
        if schedule[SHAPE] == LISTED:
            return schedule
        weights = WEIGHTS[self.shape] * schedule[SCALE] * decay
        return np.concatenate([schedule, weights, _powers(decay)])

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        self.check_tests(tests)
        start, width = self.book_start(), _width(self.constants[OPTIONS:])

        def size(spare_rows: int) -> int:
            return start + ROWS + (int(state[start + COUNT]) + spare_rows) * width

        # Steps cannot allocate, and an event adds at most one row, so room is made in between.
        for first in range(0, len(events), _CHUNK):
            part = events[first : first + _CHUNK]
            if len(state) < size(len(part)):
                used, roomy = size(0), np.empty(size(2 * len(part)))
                roomy[:used] = state[:used]
                state = roomy
            self.run_part(state, part, tests, wealth[first : first + _CHUNK])
        return state[: size(0)].copy()

    def run_part(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> None:
        """Apply events in place, to a state that has room for a row for each."""
        type(self).loop(self.constants, state, events, tests, wealth)
