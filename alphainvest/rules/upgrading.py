"""Rules under which later discoveries can turn an earlier test into a discovery.

With R discoveries, test i passes if p ≤ α·γ(i)·R. After each arrival, R is the largest number for
which R tests pass, among those that are rejected already or whose deadline has not gone by.
"""

from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from alphainvest.records import Guarantee
from alphainvest.rules.calibration import Calibrated
from alphainvest.rules.compiling import compile_lazily, step
from alphainvest.rules.events import ABANDON, KINDS, START, Floats, Ints, Tests, Usage
from alphainvest.rules.gamma import OPTIONS, Scheduled, share
from alphainvest.rules.promises import ADAPTIVE, POSITIVE


@compile_lazily
def _find_needs(constants: Floats, value: Floats, unit: Floats, need: Ints) -> None:
    """For each test, α·γ(i) and the least R at which it passes, or more than there are tests."""
    count = len(value)
    for i in range(count):
        unit[i] = constants[0] * share(constants[OPTIONS:], i + 1)
        need[i] = count + 1
        if unit[i] > 0 and value[i] <= unit[i] * count:
            need[i] = max(1, int(value[i] / unit[i]))
            while value[i] > unit[i] * need[i]:
                need[i] += 1


# A binary tree has a leaf for each R from 0, holding (tests that need R) − 1. A node has its
# leaves' sum and their largest running sum, so the last R whose running sum is ≥ −1 is found by
# one descent.
_SUM, _BEST = range(2)


@step
def _join(tree: Ints, node: int) -> None:
    left, right = 2 * node, 2 * node + 1
    tree[node, _SUM] = tree[left, _SUM] + tree[right, _SUM]
    tree[node, _BEST] = max(tree[left, _BEST], tree[left, _SUM] + tree[right, _BEST])


@step
def _count_need(tree: Ints, need: int, change: int) -> None:
    node = len(tree) // 2 + need
    tree[node, _SUM] += change
    tree[node, _BEST] += change
    while node > 1:
        node //= 2
        _join(tree, node)


@step
def _largest_passing(tree: Ints) -> int:
    node, before = 1, 0
    while node < len(tree) // 2:
        node *= 2
        if before + tree[node, _SUM] + tree[node + 1, _BEST] >= -1:
            before += tree[node, _SUM]
            node += 1
    return node - len(tree) // 2


@compile_lazily
def _count_discoveries(need: Ints, deadline: Ints, expiring: Ints, tree: Ints, found: Ints) -> None:
    """Fill in R after each arrival. `expiring` has the tests that could pass, by deadline."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        _join(tree, node)
    total = expired = 0
    for i in range(len(need)):
        if need[i] <= len(expiring):
            _count_need(tree, need[i], 1)
            total = _largest_passing(tree)
        found[i] = total
        while expired < len(expiring) and deadline[expiring[expired]] <= i + 1:
            if need[expiring[expired]] > total:
                _count_need(tree, need[expiring[expired]], -1)
            expired += 1


@dataclass(frozen=True, kw_only=True)
class _Upgrading(Scheduled):
    """A test's level and decision are those at its deadline, or at the stream's end.

    `rejected_at` is the position of the test whose arrival made it a discovery, or 0.
    """

    source = "Fischer, Xu and Ramdas (2024)"
    terms = MappingProxyType({"rejected_at": 0.0})
    outputs = ("rejected_at",)
    final = False
    flat = True
    restarts = False

    def initial_state(self) -> Floats:
        return np.array([self.alpha])

    def deadlines(self, release: Ints) -> Ints:
        """The last arrival that can change each test's decision, given when the tests finish."""
        return np.full(len(release), len(release))

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        self.check_tests(tests)
        rows, kinds = events // KINDS, events & (KINDS - 1)
        starts = (kinds & START).astype(bool)
        order, started = rows[starts], np.cumsum(starts)
        if not len(order):
            return state
        release = np.full(len(tests), len(order))
        release[rows[kinds != START]] = started[kinds != START]
        value = np.full(len(tests), np.inf)
        finished = rows[(kinds != START) & (kinds != ABANDON)]
        value[finished] = tests.value[finished]
        deadline = self.deadlines(release[order])
        unit, need, found = self._discoveries(value[order], deadline)

        final = found[deadline - 1]
        passed = np.flatnonzero(need <= final)
        tests.level[order] = np.minimum(unit * np.maximum(final, 1), 1)
        tests.stake[order] = unit
        tests.rejected[order] = need <= final
        tests.terms[order[passed], 0] = np.maximum(np.searchsorted(found, need[passed]), passed) + 1
        wealth[:] = (np.maximum(self.alpha - np.cumsum(unit), 0) * (found + 1))[started - 1]
        return wealth[-1:].copy()

    def _discoveries(self, value: Floats, deadline: Ints) -> tuple[Floats, Ints, Ints]:
        unit, need = np.empty(len(value)), np.empty(len(value), np.int64)
        _find_needs(self.constants, value, unit, need)
        # R cannot exceed the number of tests that could ever pass, which keeps the tree small.
        passing = np.cumsum(np.bincount(need, minlength=len(need) + 1))[: len(need) + 1]
        most = int(np.flatnonzero(passing >= np.arange(len(passing)))[-1])
        expiring = np.flatnonzero(need <= most)
        expiring = expiring[np.argsort(deadline[expiring], kind="stable")]
        tree, found = np.full((2 << most.bit_length(), 2), -1), np.empty_like(need)
        _count_discoveries(need, deadline, expiring, tree, found)
        return unit, need, found

    def promise(self, usage: Usage) -> Guarantee:
        assumption = POSITIVE
        if usage & ADAPTIVE:
            assumption += ", and no test ends early because of its data"
        return Guarantee("FDR", assumption)


@dataclass(frozen=True, kw_only=True)
class Toad(_Upgrading):
    """A test's deadline is its finish, or `delay` tests after its start if that is later.

    >>> Toad(delay=1).levels([0.004, 1e-9]).round(8).tolist()
    [0.00535168, 0.00116382]
    """

    name = "toad"
    summary = "LOND in which a test can still become a discovery until its deadline."
    source = "Fisher (2022)"

    delay: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_whole("delay", 0, 10**12)

    def deadlines(self, release: Ints) -> Ints:
        return np.clip(np.arange(1, len(release) + 1) + self.delay, release, len(release))


class OnlineBH(_Upgrading):
    """No test has a deadline. FDR ≤ α at a fixed time, under positive dependence (PRDS).

    >>> OnlineBH().levels([0.004, 1e-9]).round(8).tolist()
    [0.00535168, 0.00116382]
    """

    name = "online-bh"
    summary = "Weighted Benjamini–Hochberg on all the tests so far."


@dataclass(frozen=True, kw_only=True)
class OnlineEBH(Calibrated, _Upgrading):
    """`online-bh` on 1/e. FDR ≤ α at any stopping time, under any dependence.

    >>> OnlineEBH().levels([0.9, 1e-9]).round(8).tolist()
    [0.00267584, 0.00058191]
    """

    name = "online-ebh"
    summary = "Weighted Benjamini–Hochberg on all the e-values so far."
