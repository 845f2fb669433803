"""Batch rules: Benjamini–Hochberg (BH) within each batch, at a level set by the earlier batches.

A batch is a group, and a lone test is a batch of one. A test's `level` is its batch's: BH then
decides, so a p-value under that level need not be a discovery.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules.compiling import compile_lazily, step
from alphainvest.rules.events import ABANDON, KINDS, START, Bools, Floats, Ints, Tests, Usage
from alphainvest.rules.gamma import OPTIONS, SAFFRON, Scheduled, share
from alphainvest.rules.promises import INDEPENDENT

_ALPHA, _FORM, _LAMBDA = range(3)
_PRDS, _BH, _STOREY = range(3)
# A batch's charge is level·R⁺ / (gap + D), where gap = R⁺ − R is fixed and D counts all
# discoveries so far. So batches with one gap share a pair (gap, Σ level·R⁺) at the state's end.
_WEALTH, _BATCHES, _DISCOVERIES, _SHARED, _CHARGED, _GAPS, _PAIRS = range(7)


@step
def _bh_count(p: Floats, level: float, scale: float, zeroed: int, counts: Ints) -> int:
    """The largest k with k p-values at or under k·level/scale, with p[zeroed] read as 0."""
    size = len(p)
    counts[: size + 1] = 0
    for i in range(size):
        value = 0.0 if i == zeroed else p[i]
        if value <= size * level / scale:
            # The least k at which this p-value passes; the division may round either way.
            k = max(1, min(int(value * scale / level), size))
            while value > k * level / scale:
                k += 1
            counts[k] += 1
    found = passed = 0
    for k in range(1, size + 1):
        passed += counts[k]
        if passed >= k:
            found = k
    return found


@step
def _charge(state: Floats, gap: int, amount: float) -> None:
    at, end = _PAIRS, _PAIRS + 2 * int(state[_GAPS])
    while at < end and state[at] != gap:
        at += 2
    if at == end:
        state[_GAPS] += 1
        state[at], state[at + 1] = gap, 0.0
    state[at + 1] += amount


@step
def _decide(constants: Floats, state: Floats, p: Floats, level: float, counts: Ints) -> float:
    """Book a batch, and return the cut-off at or under which its p-values are rejected."""
    size, largest, above = len(p), 0, 0
    for i in range(size):
        above += p[i] > constants[_LAMBDA]
        if p[i] > p[largest]:
            largest = i
    scale = scale_if_zeroed = float(size)
    if constants[_FORM] == _STOREY:
        scale = (1 + above) / (1 - constants[_LAMBDA])
        scale_if_zeroed = max(above, 1) / (1 - constants[_LAMBDA])
    found = _bh_count(p, level, scale, -1, counts) if level > 0 else 0
    state[_DISCOVERIES] += found
    if constants[_FORM] == _PRDS:
        state[_CHARGED] = state[_SHARED]
    else:
        if level > 0 and (constants[_FORM] == _BH or above):
            most = _bh_count(p, level, scale_if_zeroed, largest, counts)
            _charge(state, most - found, level * most)
        state[_CHARGED] = 0.0
        for at in range(_PAIRS, _PAIRS + 2 * int(state[_GAPS]), 2):
            state[_CHARGED] += state[at + 1] / (state[at] + state[_DISCOVERIES])
    state[_WEALTH] = max(constants[_ALPHA] - state[_CHARGED], 0.0)
    return found * level / scale if found else -1.0


@compile_lazily
def _run_batches(
    constants: Floats, state: Floats, events: Ints, together: Floats, value: Floats, level: Floats,
    stake: Floats, rejected: Bools, wealth: Floats, rows: Ints, p: Floats, counts: Ints,
) -> int:  # fmt: skip
    """Returns −1, or the row of a test that starts or ends out of turn."""
    first = 0
    while first < len(events):
        size = int(together[events[first] // KINDS])
        last, started, ended = first, 0, 0
        while ended < size:
            if last == len(events):
                return int(events[first] // KINDS)
            row, kind = events[last] // KINDS, events[last] % KINDS
            if kind & START:
                if together[row] != size - started or started == size:
                    return int(row)
                started += 1
            if kind != START:
                if started < size:
                    return int(row)
                rows[ended], p[ended] = row, np.inf if kind == ABANDON else value[row]
                ended += 1
            last += 1
        state[_BATCHES] += 1
        part = constants[_ALPHA] * share(constants[OPTIONS:], int(state[_BATCHES]))
        state[_SHARED] += part
        budget = part if constants[_FORM] == _PRDS else max(state[_SHARED] - state[_CHARGED], 0.0)
        batch_level = budget * (size + state[_DISCOVERIES]) / size
        before = state[_WEALTH]
        cutoff = _decide(constants, state, p[:size], batch_level, counts)
        for i in range(size):
            level[rows[i]], stake[rows[i]] = min(batch_level, 1.0), budget / size
            rejected[rows[i]] = p[i] <= cutoff
        for i in range(first, last):
            wealth[i] = before if events[i] % KINDS == START else state[_WEALTH]
        first = last
    return -1


@dataclass(frozen=True, kw_only=True)
class _Batched(Scheduled):
    """`gamma` and `horizon` count batches, not tests."""

    form: ClassVar[int]
    source = "Zrnic, Jiang, Ramdas and Jordan (2020)"
    terms = MappingProxyType({"together": 1.0})
    decides_by = "batch"
    refuses = Usage.LAGS | Usage.PEEKING | Usage.PENDING
    instead = "saffron, or send each batch whole, as one group"
    shape = SAFFRON
    restarts = False

    def options(self) -> Sequence[float]:
        return self.alpha, self.form

    def initial_state(self) -> Floats:
        return np.array([self.alpha, 0, 0, 0, 0, 0], dtype=float)

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        together = np.maximum(tests.terms[:, 0], 1)
        most = int(together.max(initial=1))
        state = np.concatenate([state, np.zeros(2 * most + 2)])
        row = _run_batches(
            self.constants, state, events, together, tests.value, tests.level, tests.stake,
            tests.rejected, wealth, np.empty(most, np.int64), np.empty(most),
            np.empty(most + 1, np.int64),
        )  # fmt: skip
        if row >= 0:
            raise InputError(
                f"test {tests.position[row]} overlaps a test of another batch, and {self.name} "
                "has no valid form for that; use saffron"
            )
        self.check_count(int(state[_BATCHES]), "batch")
        if tests.level.max(initial=0) >= 1:
            warnings.warn(
                f"{self.name} gave a batch a level of 1 or more, so it may reject any p-value, as "
                "the published rule does after many discoveries; larger batches avoid this",
                stacklevel=2,
            )
        return state[: _PAIRS + 2 * int(state[_GAPS])].copy()

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FDR", f"{INDEPENDENT}, in a batch too; the proof assumes monotone levels")

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        return [
            f"The rule {self.name}: {self.summary}",
            f"The test's batch had the level {facts['level']:.4g}. Benjamini–Hochberg at that "
            "level decided which of its tests are discoveries.",
        ]


class BatchBH(_Batched):
    """A batch of n gets (α·Σ γ − the earlier batches' charges)·(n + D)/n.

    >>> BatchBH().levels([1e-9, 0.9]).round(8).tolist()
    [0.02187451, 0.01443179]
    """

    name = "batch-bh"
    summary = "Benjamini–Hochberg in each batch, reusing what earlier batches did not need."
    form = _BH


class BatchPRDS(_Batched):
    """Batch b, of n tests, gets α·γ(b)·(n + D)/n.

    >>> BatchPRDS().levels([1e-9, 0.9]).round(8).tolist()
    [0.02187451, 0.01443179]
    """

    name = "batch-prds"
    summary = "Benjamini–Hochberg in each batch, for tests that move together within a batch."
    form = _PRDS

    def promise(self, usage: Usage) -> Guarantee:
        assumption = "p-values are valid, independent between batches, and PRDS within each"
        if usage & Usage.ABANDONS:
            assumption += ", and no test is abandoned because of its data"
        return Guarantee("FDR", assumption)


@dataclass(frozen=True, kw_only=True)
class BatchStorey(_Batched):
    """`batch-bh` with Storey's estimate of each batch's nulls: (1 + #{p > λ}) / (1 − λ).

    >>> BatchStorey().levels([1e-9, 0.9]).round(8).tolist()
    [0.02187451, 0.05818081]
    """

    name = "batch-storey"
    summary = "Batch BH that estimates each batch's share of nulls."
    form = _STOREY

    lambda_: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("lambda_", 0, 1)

    def options(self) -> Sequence[float]:
        return self.alpha, self.form, self.lambda_
