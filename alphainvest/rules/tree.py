"""The book of `sums` as a tree, so that a long run costs a logarithm of the open tests.

A book has a row for each set of accounts that see the same open tests, and every event visits
every row. Here each row is a leaf, which counts only the ticks between it and the next row. A node
holds its leaves' accounts as they stand after its last leaf, so a change visits one path. The tree
lasts for one run, and gives the book's sums to within rounding.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from alphainvest.rules.compiling import compile_lazily, step
from alphainvest.rules.events import FINISH, Floats, Ints
from alphainvest.rules.exponentials import TERMS
from alphainvest.rules.gamma import FIRST, TABLE, share
from alphainvest.rules.lanes import sum_of_products
from alphainvest.rules.sums import (
    BOOK,
    COUNT,
    FLOOR,
    FRESH,
    HELD,
    OPEN,
    PENDING,
    POWERS,
    RADIX,
    ROWS,
    SINCE,
    TOTAL,
    VECTOR,
    read_ahead,
)

_WIDTH = VECTOR + TERMS
_TICKS = TOTAL
"""A node's open and settled ticks. A leaf's PENDING is how many of those are open."""
# Node 0 is no node. It has the first leaf's number, and the ticks after the last leaf.
_FIRST_LEAF, _TAIL = ROWS, ROWS + 1
_ROOT = ROWS + _WIDTH
_TABLED = RADIX**3

_FEWEST_ROWS, _FEWEST_EVENTS = 16, 1000


def is_worthwhile(state: Floats, events: Ints) -> bool:
    """Whether the rows and the events are enough to repay building a tree."""
    return bool(state[BOOK + COUNT] >= _FEWEST_ROWS and len(events) >= _FEWEST_EVENTS)


@contextmanager
def planted(schedule: Floats, state: Floats, events: Ints) -> Iterator[Floats]:
    """The state with a tree for its book. What is done to it goes back into `state`."""
    most_leaves = int(state[BOOK + COUNT]) + np.count_nonzero(events & FINISH) + 1
    first_leaf = 1 << int(most_leaves).bit_length()
    as_tree = np.empty(BOOK + ROWS + 2 * first_leaf * _WIDTH)
    as_tree[: BOOK + ROWS] = state[: BOOK + ROWS]
    as_tree[BOOK + _FIRST_LEAF] = first_leaf
    _plant(schedule, state[BOOK:], as_tree[BOOK:])
    yield as_tree
    state[: BOOK + ROWS] = as_tree[: BOOK + ROWS]
    _harvest(schedule, as_tree[BOOK:], state[BOOK:])


@step
def start(schedule: Floats, tree: Floats, position: int) -> float:
    """The sum for the test that starts now, which then counts as a tick until it is settled."""
    if tree[HELD] > 0:
        last = int(tree[COUNT]) - 1
        tree[_leaf(tree, last) + _TICKS], tree[_TAIL] = tree[_TAIL], 0.0
        new = tree[_leaf(tree, last + 1) :]
        _clear(new)
        new[SINCE], new[FRESH], tree[HELD] = position - 1, tree[HELD], 0.0
        tree[COUNT] += 1
        _update(schedule, tree, last, last + 1)
    root, ticks = tree[_ROOT:], int(tree[_TAIL])
    if ticks == 0:
        total = root[FRESH] * schedule[FIRST] + sum_of_products((root[VECTOR:],))
    else:
        total = read_ahead(schedule, root[VECTOR:], ticks)
        if root[FRESH] > 0:
            total += root[FRESH] * share(schedule, 1 + ticks)
    tree[OPEN] += 1
    tree[_TAIL] += 1
    tree[_leaf(tree, int(tree[COUNT]) - 1) + PENDING] += 1
    return float(total)


@step
def settle(schedule: Floats, tree: Floats, position: int, ticks: bool) -> None:
    """End a test, for the accounts that opened before its start. The first always did."""
    low, high = 0, int(tree[COUNT])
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
    if low == tree[COUNT] - 1:
        tree[_TAIL] -= 1
    else:
        tree[_leaf(tree, low) + _TICKS] -= 1
        _update(schedule, tree, low, low)


@step
def _leaf(tree: Floats, index: int) -> int:
    return ROWS + (int(tree[_FIRST_LEAF]) + index) * _WIDTH


@step
def _clear(node: Floats) -> None:
    for k in range(_WIDTH):
        node[k] = 0.0


@step
def _update(schedule: Floats, tree: Floats, first: int, last: int) -> None:
    """Work out again every node above the leaves from `first` to `last`."""
    leaves = int(tree[_FIRST_LEAF])
    first, last, end = leaves + first, leaves + last, leaves + int(tree[COUNT]) - 1
    while first > 1:
        for index in range(first // 2, last // 2 + 1):
            node = tree[ROWS + index * _WIDTH :]
            _clear(node)
            for child in range(2 * index, min(2 * index + 1, end) + 1):
                below = tree[ROWS + child * _WIDTH :]
                # A leaf's ticks come after its own accounts; a node has applied them to its own.
                if child >= leaves:
                    _add(node, below)
                _age(schedule, node, int(below[_TICKS]))
                if child < leaves:
                    _add(node, below)
                node[_TICKS] += below[_TICKS]
        first, last, end = first // 2, last // 2, end // 2


@step
def _add(target: Floats, source: Floats) -> None:
    target[FRESH] += source[FRESH]
    for k in range(VECTOR, _WIDTH):
        target[k] += source[k]


@step
def _age(schedule: Floats, node: Floats, ticks: int) -> None:
    """Move a node's accounts on by some ticks. A node with none stays as it is."""
    if ticks == 0 or (node[FRESH] == 0 and node[VECTOR] == 0):
        return
    vector, fresh, later = node[VECTOR:], node[FRESH], ticks - 1
    weights, rates = schedule[TABLE:], schedule[POWERS + TERMS :]
    low = schedule[POWERS + later % RADIX * TERMS :]
    middle = schedule[POWERS + (RADIX + later // RADIX % RADIX) * TERMS :]
    high = schedule[POWERS + (2 * RADIX + later // RADIX // RADIX % RADIX) * TERMS :]
    for k in range(TERMS):
        once = vector[k] * rates[k] + fresh * weights[k]
        vector[k] = once * low[k] * middle[k] * high[k] + FLOOR
    beyond = later // _TABLED * _TABLED
    if beyond > 0:
        for k in range(TERMS):
            vector[k] = vector[k] * math.pow(rates[k], beyond * 1.0) + FLOOR
    node[FRESH] = 0.0


@compile_lazily
def _plant(schedule: Floats, book: Floats, tree: Floats) -> None:
    count, later = int(book[COUNT]), 0.0
    for index in range(count - 1, -1, -1):
        row, leaf = book[ROWS + index * _WIDTH :], tree[_leaf(tree, index) :]
        _clear(leaf)
        _add(leaf, row)
        leaf[SINCE] = row[SINCE]
        leaf[PENDING] = leaf[_TICKS] = row[PENDING] - later
        later = row[PENDING]
    last = _leaf(tree, count - 1)
    tree[_TAIL], tree[last + _TICKS] = tree[last + _TICKS], 0.0
    _update(schedule, tree, 0, count - 1)


@compile_lazily
def _harvest(schedule: Floats, tree: Floats, book: Floats) -> None:
    """Apply each leaf's settled ticks, and merge the leaves that no open test lies between."""
    count = int(tree[COUNT])
    tree[_leaf(tree, count - 1) + _TICKS] = tree[_TAIL]
    pending = settled = 0.0
    for index in range(count - 1, -1, -1):
        leaf = tree[_leaf(tree, index) :]
        settled += leaf[_TICKS] - leaf[PENDING]
        pending += leaf[PENDING]
        leaf[PENDING] = pending
        _age(schedule, leaf, int(settled))
    at = ROWS - _WIDTH
    for index in range(count):
        leaf = tree[_leaf(tree, index) :]
        if index == 0 or leaf[PENDING] != book[at + PENDING]:
            at += _WIDTH
            _clear(book[at:])
            book[at + SINCE], book[at + PENDING] = leaf[SINCE], leaf[PENDING]
        _add(book[at:], leaf)
        book[at + TOTAL] = sum_of_products((book[at + VECTOR :],))
    book[COUNT] = (at - ROWS) // _WIDTH + 1
