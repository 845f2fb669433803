"""The book of `sums` as a tree, so that a long run costs a logarithm of the open tests.

Accounts that see different open tests have rows of their own in a book, and every event visits
every row. Here each row is a leaf, which counts only the ticks between it and the next row. A node
holds its leaves' accounts as they stand after its last leaf, so a change visits one path. The tree
lasts for one run, and gives the book's sums to within rounding.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from alphainvest.rules import sums, vectors
from alphainvest.rules.compiling import compile_lazily, step
from alphainvest.rules.events import FINISH, Floats, Ints
from alphainvest.rules.sums import AMOUNT, BOOK, CLOCK, HELD, LONE, LONE_MARK, OPEN, ROOM, ROWS
from alphainvest.rules.vectors import FRESH, PENDING, POOLED, SINCE, TOTAL

# A node is a pooled row. A leaf that is one account then has its amount and its earlier ticks.
_AMOUNT, _CLOCK, _WIDTH = POOLED, POOLED + 1, POOLED + 2
_TICKS = TOTAL
"""A node's open and settled ticks. A leaf's PENDING is how many of those are open."""
_COUNT = ROOM
"""How many leaves there are."""
# Node 0 is no node. It has the first leaf's number, and the ticks after the last leaf.
_FIRST_LEAF, _TAIL = ROWS, ROWS + 1
_ROOT = ROWS + _WIDTH

_FEWEST_ROWS, _FEWEST_EVENTS = 16, 1000


def is_worthwhile(schedule: Floats, state: Floats, events: Ints) -> bool:
    """Whether the rows and the events are enough to repay building a tree."""
    if len(events) < _FEWEST_EVENTS or state[BOOK + ROOM] <= 1:
        return False
    return _count_rows(schedule, state[BOOK:]) >= _FEWEST_ROWS


@contextmanager
def planted(schedule: Floats, state: Floats, events: Ints) -> Iterator[Floats]:
    """The state with a tree for its book. What is done to it goes back into `state`."""
    rows = _count_rows(schedule, state[BOOK:])
    most_leaves = rows + np.count_nonzero(events & FINISH) + 1
    first_leaf = 1 << int(most_leaves).bit_length()
    as_tree = np.empty(BOOK + ROWS + 2 * first_leaf * _WIDTH)
    as_tree[: BOOK + ROWS] = state[: BOOK + ROWS]
    as_tree[BOOK + _COUNT], as_tree[BOOK + _FIRST_LEAF] = rows, first_leaf
    _plant(schedule, state[BOOK:], as_tree[BOOK:])
    yield as_tree
    state[: BOOK + ROWS] = as_tree[: BOOK + ROWS]
    _harvest(schedule, as_tree[BOOK:], state[BOOK:])


@step
def start(schedule: Floats, tree: Floats, position: int) -> float:
    """The sum for the test that starts now, which then counts as a tick until it is settled."""
    if tree[HELD] > 0:
        last = int(tree[_COUNT]) - 1
        tree[_leaf(tree, last) + _TICKS], tree[_TAIL] = tree[_TAIL], 0.0
        new = tree[_leaf(tree, last + 1) :]
        vectors.clear(new)
        new[SINCE], new[FRESH] = position - 1, tree[HELD]
        new[_AMOUNT], new[_CLOCK] = tree[HELD], 0.0
        tree[HELD] = 0.0
        tree[_COUNT] += 1
        _update(schedule, tree, last, last + 1)
    total = vectors.read_ahead(schedule, tree[_ROOT:], int(tree[_TAIL]))
    tree[OPEN] += 1
    tree[_TAIL] += 1
    tree[_leaf(tree, int(tree[_COUNT]) - 1) + PENDING] += 1
    return float(total)


@step
def settle(schedule: Floats, tree: Floats, position: int, ticks: bool) -> None:
    """End a test, for the accounts that opened before its start. The first always did."""
    low, high = 0, int(tree[_COUNT])
    while high - low > 1:
        middle = (low + high) // 2
        if tree[_leaf(tree, middle) + SINCE] < position:
            low = middle
        else:
            high = middle
    tree[OPEN] -= 1
    tree[_leaf(tree, low) + PENDING] -= 1
    if ticks:
        return
    if low == tree[_COUNT] - 1:
        tree[_TAIL] -= 1
    else:
        tree[_leaf(tree, low) + _TICKS] -= 1
        _update(schedule, tree, low, low)


@step
def _leaf(tree: Floats, index: int) -> int:
    return ROWS + (int(tree[_FIRST_LEAF]) + index) * _WIDTH


@step
def _update(schedule: Floats, tree: Floats, first: int, last: int) -> None:
    """Work out again every node above the leaves from `first` to `last`."""
    leaves = int(tree[_FIRST_LEAF])
    first, last, end = leaves + first, leaves + last, leaves + int(tree[_COUNT]) - 1
    while first > 1:
        for index in range(first // 2, last // 2 + 1):
            node = tree[ROWS + index * _WIDTH :]
            vectors.clear(node)
            for child in range(2 * index, min(2 * index + 1, end) + 1):
                below = tree[ROWS + child * _WIDTH :]
                # A leaf's ticks come after its own accounts; a node has applied them to its own.
                if child >= leaves:
                    vectors.add(node, below)
                vectors.age(schedule, node, int(below[_TICKS]))
                if child < leaves:
                    vectors.add(node, below)
                node[_TICKS] += below[_TICKS]
        first, last, end = first // 2, last // 2, end // 2


@compile_lazily
def _count_rows(schedule: Floats, book: Floats) -> int:
    at, count = ROWS, 0
    while at < sums.end_of(schedule, book):
        at += sums.length_of(schedule, book, at)
        count += 1
    return count


@compile_lazily
def _plant(schedule: Floats, book: Floats, tree: Floats) -> None:
    count, at = int(tree[_COUNT]), ROWS
    for index in range(count):
        leaf, length = tree[_leaf(tree, index) :], sums.length_of(schedule, book, at)
        sums.as_pooled(schedule, book, at, leaf)
        leaf[_AMOUNT] = book[at + AMOUNT] if length == LONE else 0.0
        leaf[_CLOCK] = book[at + CLOCK]
        at += length
        if index < count - 1:
            leaf[PENDING] -= book[at + PENDING]
        leaf[_TICKS] = leaf[PENDING]
    last = _leaf(tree, count - 1)
    tree[_TAIL], tree[last + _TICKS] = tree[last + _TICKS], 0.0
    _update(schedule, tree, 0, count - 1)


@compile_lazily
def _harvest(schedule: Floats, tree: Floats, book: Floats) -> None:
    """Write the leaves as the book's rows, each with its settled ticks applied."""
    count = int(tree[_COUNT])
    tree[_leaf(tree, count - 1) + _TICKS] = tree[_TAIL]
    pending = settled = 0.0
    for index in range(count - 1, -1, -1):
        leaf = tree[_leaf(tree, index) :]
        settled += leaf[_TICKS] - leaf[PENDING]
        pending += leaf[PENDING]
        leaf[PENDING], leaf[_TICKS] = pending, settled
    first = end = ROWS  # The rows from `first` on see the same open tests.
    for index in range(count):
        leaf = tree[_leaf(tree, index) :]
        end += _write_row(schedule, leaf, book[end:])
        sums.end_at(schedule, book, end)
        if index == count - 1 or tree[_leaf(tree, index + 1) + PENDING] != leaf[PENDING]:
            sums.pool_if_shorter(schedule, book, first)
            first = end = sums.end_of(schedule, book)


@step
def _write_row(schedule: Floats, leaf: Floats, row: Floats) -> int:
    """A leaf whose ticks are all the settled ones after it, as a row. Returns the row's length."""
    if leaf[_AMOUNT] > 0:
        row[SINCE], row[PENDING] = leaf[SINCE] + LONE_MARK, leaf[PENDING]
        row[AMOUNT], row[CLOCK] = leaf[_AMOUNT], leaf[_CLOCK] + leaf[_TICKS]
        return LONE
    vectors.clear(row)
    vectors.add(row, leaf)
    vectors.age(schedule, row, int(leaf[_TICKS]))
    vectors.add_up(row)
    row[SINCE], row[PENDING] = leaf[SINCE], leaf[PENDING]
    return POOLED
