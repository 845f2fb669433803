"""Σ amount · γ(1 + clock) over a stream's accounts, in constant time and space.

Each reward opens an account, whose clock ticks with later tests. A default γ is a sum of
exponentials, so any number of accounts fit in one pooled row (see `vectors`).

An open test counts as a tick, but may turn out not to be one, and a tick cannot be divided out
again. So only accounts that see the same open tests can be pooled. The *book* gives each account
a short *lone* row, and pools such neighbours once that saves room. Open tests are applied when a
row is read, and only a settled tick changes it. Under a user's own γ every row is lone, and lasts
until γ runs out.

A rule's steps pass `constants[OPTIONS:]` as the schedule and `state[BOOK:]` as the book:

    start:   total = due(schedule, book, position); then `tick`, or `hold` if the outcome decides
    finish:  `settle` after `hold`; `deposit` a reward
"""

from dataclasses import dataclass

import numpy as np

from alphainvest.rules import vectors
from alphainvest.rules.compiling import long_step, step
from alphainvest.rules.events import Floats, Ints, Tests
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
from alphainvest.rules.vectors import FRESH, PENDING, POOLED, SINCE, TOTAL, VECTOR

BOOK = 4
"""A rule's own numbers come before this index of its state, wealth first."""
EVER = 2**62
"""A position after every account's opening."""

# The book: the room that its rows take, the rewards since the last start, the open tests, and the
# rows. Room is counted in pooled rows, or under a user's own γ in lone ones.
ROOM, HELD, OPEN, ROWS = range(4)
# A lone row begins as a pooled one does, and then has the account's amount and its settled ticks.
AMOUNT, CLOCK, LONE = FRESH, TOTAL, 4
LONE_MARK = 0.5
"""Added to SINCE, it tells a lone row from a pooled one, and upsets no comparison of positions."""

_SCRATCH = 2 * POOLED
"""What pooling writes past the last row."""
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
    if book[HELD] > 0:
        _open_account(schedule, book, position - 1, book[OPEN] if inherit else 0.0)
    total = 0.0
    at, end = ROWS, end_of(schedule, book)
    while at < end:
        pending, length = int(book[at + PENDING]), length_of(schedule, book, at)
        if length == LONE:
            total += book[at + AMOUNT] * share(schedule, 1 + pending + int(book[at + CLOCK]))
        elif pending == 0:
            total += book[at + FRESH] * schedule[FIRST] + book[at + TOTAL]
        else:
            total += vectors.read_ahead(schedule, book[at:], pending)
        at += length
    return max(total, 0.0)


@step
def tick(schedule: Floats, book: Floats) -> None:
    """Move every clock on, for a test that ticks whatever its outcome."""
    _advance(schedule, book, EVER, 0, True)


@step
def hold(schedule: Floats, book: Floats) -> None:
    """Count the test that has just started as a tick, until it is settled."""
    book[OPEN] += 1
    if book[ROOM] == 1:
        book[ROWS + PENDING] += 1
        return
    at, end = ROWS, end_of(schedule, book)
    while at < end:
        book[at + PENDING] += 1
        at += length_of(schedule, book, at)


@step
def settle(schedule: Floats, book: Floats, position: int, ticks: bool) -> None:
    """End a held test, for the accounts that opened before `position`."""
    book[OPEN] -= 1
    _advance(schedule, book, position, 1, ticks)


@step
def end_of(schedule: Floats, book: Floats) -> int:
    """The index that follows the book's last row."""
    return ROWS + int(book[ROOM] * _unit_of_room(schedule) + 0.5)


@step
def end_at(schedule: Floats, book: Floats, end: int) -> None:
    """Say where the book's rows end."""
    book[ROOM] = (end - ROWS) / _unit_of_room(schedule)


@step
def length_of(schedule: Floats, book: Floats, at: int) -> int:
    """LONE or POOLED, for the row at an index."""
    since = book[at + SINCE]
    return LONE if schedule[SHAPE] == LISTED or since != int(since) else POOLED


@long_step
def as_pooled(schedule: Floats, book: Floats, at: int, row: Floats) -> None:
    """Write the accounts of the book's row at an index into a pooled row."""
    vectors.clear(row)
    if length_of(schedule, book, at) == POOLED:
        vectors.add(row, book[at:])
    else:
        row[FRESH] = book[at + AMOUNT]
        vectors.age(schedule, row, int(book[at + CLOCK]))
    row[SINCE], row[PENDING] = int(book[at + SINCE]), book[at + PENDING]


@long_step
def pool_if_shorter(schedule: Floats, book: Floats, first: int) -> None:
    """Pool the row at an index with the later ones that see the same open tests, to save room."""
    end, pending = end_of(schedule, book), book[first + PENDING]
    last = first
    while last < end and book[last + PENDING] == pending:
        last += length_of(schedule, book, last)
    if last - first <= POOLED:
        return
    pool, part = book[end:], book[end + POOLED :]
    as_pooled(schedule, book, first, pool)
    at = first + length_of(schedule, book, first)
    while at < last:
        as_pooled(schedule, book, at, part)
        vectors.add(pool, part)
        at += length_of(schedule, book, at)
    vectors.add_up(pool)
    _copy(book[first:], pool, POOLED)
    _cut(schedule, book, first + POOLED, last)


@step
def _unit_of_room(schedule: Floats) -> int:
    return LONE if schedule[SHAPE] == LISTED else POOLED


@step
def _is_simple(schedule: Floats, book: Floats) -> bool:
    """Whether the book is one pooled row, as it is for lone tests. Its fixed indices are faster."""
    return bool(book[ROOM] == 1 and schedule[SHAPE] != LISTED)


@long_step
def _open_account(schedule: Floats, book: Floats, since: int, pending: float) -> None:
    """Give the held rewards a row. Under a default γ the first row is always a pooled one."""
    at, listed = end_of(schedule, book), schedule[SHAPE] == LISTED
    amount, book[HELD] = book[HELD], 0.0
    if _is_simple(schedule, book) and book[ROWS + PENDING] == pending:
        book[ROWS + FRESH] += amount
        return
    length = POOLED if at == ROWS and not listed else LONE
    for k in range(length):
        book[at + k] = 0.0
    book[at + SINCE], book[at + PENDING], book[at + AMOUNT] = since, pending, amount
    end_at(schedule, book, at + length)
    if length == LONE and not listed:
        book[at + SINCE] += LONE_MARK
        _pool_those_that_see(schedule, book, pending)


@step
def _advance(schedule: Floats, book: Floats, position: int, closed: int, ticks: bool) -> None:
    if _is_simple(schedule, book):
        book[ROWS + PENDING] -= closed
        if ticks:
            vectors.tick_once(schedule, book[ROWS:])
    else:
        _advance_rows(schedule, book, position, closed, ticks)


@long_step
def _advance_rows(schedule: Floats, book: Floats, position: int, closed: int, ticks: bool) -> None:
    at, end, pending = ROWS, end_of(schedule, book), -1.0
    while at < end and book[at + SINCE] < position:
        book[at + PENDING] -= closed
        pending, length = book[at + PENDING], length_of(schedule, book, at)
        if ticks and length == LONE:
            book[at + CLOCK] += 1
            book[at + AMOUNT] *= schedule[DECAY]
        elif ticks:
            vectors.tick_once(schedule, book[at:])
        at += length
    if schedule[SHAPE] == LISTED:
        if end > ROWS and book[ROWS + CLOCK] >= len(schedule) - TABLE:
            _cut(schedule, book, ROWS, ROWS + LONE)
    elif at < end and book[at + PENDING] == pending:
        _pool_those_that_see(schedule, book, pending)


@long_step
def _pool_those_that_see(schedule: Floats, book: Floats, pending: float) -> None:
    """`pool_if_shorter`, from the first row that sees this many open tests. There must be one."""
    first = ROWS
    while book[first + PENDING] != pending:
        first += length_of(schedule, book, first)
    pool_if_shorter(schedule, book, first)


@step
def _cut(schedule: Floats, book: Floats, first: int, last: int) -> None:
    """Take out what lies between two indices."""
    rest = end_of(schedule, book) - last
    _copy(book[first:], book[last:], rest)
    end_at(schedule, book, first + rest)


@step
def _copy(target: Floats, source: Floats, length: int) -> None:
    for k in range(length):
        target[k] = source[k]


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
        return np.concatenate([schedule, weights, vectors.powers(decay)])

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        self.check_tests(tests)
        start, schedule = self.book_start(), self.constants[OPTIONS:]

        def used() -> int:
            return start + end_of(schedule, state[start:])

        # Steps cannot allocate, and an event adds at most one row, so room is made in between.
        for first in range(0, len(events), _CHUNK):
            part = events[first : first + _CHUNK]
            spare = POOLED + LONE * len(part) + _SCRATCH
            if len(state) < used() + spare:
                state = np.append(state[: used()], np.empty(2 * spare))
            self.run_part(state, part, tests, wealth[first : first + _CHUNK])
        return state[: used()].copy()

    def comparable(self, state: Floats) -> Floats:
        """With one pooled row for each set of accounts that see the same open tests."""
        start, schedule = self.book_start(), self.constants[OPTIONS:]
        if schedule[SHAPE] == LISTED:
            return state
        book, at = state[start:], ROWS
        pools: dict[float, Floats] = {}
        while at < len(book):
            as_pooled(schedule, book, at, row := np.empty(POOLED))
            length = length_of(schedule, book, at)
            row[TOTAL] = row[VECTOR:].sum() if length == LONE else book[at + TOTAL]
            pool = pools.setdefault(row[PENDING], row)
            if pool is not row:
                pool[FRESH:] += row[FRESH:]
            at += length
        stray = len(book) - end_of(schedule, book)
        return np.concatenate([state[:start], [stray], book[HELD:ROWS], *pools.values()])

    def run_part(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> None:
        """Apply events in place, to a state that has room for a row for each."""
        type(self).loop(self.constants, state, events, tests, wealth)
