"""LOND and its variants: level = α · γ(t) · (a multiplier that grows with the discoveries D).

D counts only tests that have finished. If test t is rejected there are at least D + 1 discoveries,
so its term of the FDR is at most E[1{p ≤ level} / (D + 1)] ≤ α·γ(t), provided only that p is valid
given what was known at its start. Overlap, groups, peeking and abandoning therefore keep the FDR.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar

import numpy as np

from alphainvest.records import Guarantee
from alphainvest.rules.calibration import Calibrated
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Usage
from alphainvest.rules.gamma import OPTIONS, Scheduled, share
from alphainvest.rules.promises import ANY, CONDITIONAL, POSITIVE
from alphainvest.rules.steps import make_loop, rejects

_ALPHA, _FORM = range(2)
_PLUS_ONE, _PLUS_ONE_IF_ALONE, _MAX, _HARMONIC = range(4)
_WEALTH, _UNSHARED, _DISCOVERIES, _OPEN, _OVERLAPPED, _HARMONIC_SUM = range(6)


@step
def _multiplier(constants: Floats, state: Floats) -> float:
    form, discoveries = constants[_FORM], float(state[_DISCOVERIES])
    if form == _MAX or (form == _PLUS_ONE_IF_ALONE and state[_OVERLAPPED]):
        return max(discoveries, 1.0)
    if form == _HARMONIC:
        return (discoveries + 1) / float(state[_HARMONIC_SUM])
    return discoveries + 1


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    if state[_OPEN] > 0 or (len(terms) > 0 and terms[0] > 1):
        state[_OVERLAPPED] = 1.0
    state[_OPEN] += 1
    state[_HARMONIC_SUM] += 1 / position
    part = constants[_ALPHA] * share(constants[OPTIONS:], position)
    multiplier = _multiplier(constants, state)
    state[_UNSHARED] = max(state[_UNSHARED] - part, 0.0)
    state[_WEALTH] = state[_UNSHARED] * multiplier
    level = min(part * multiplier, 1.0)
    return level, level


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    state[_OPEN] -= 1
    if rejects(value, level):
        state[_DISCOVERIES] += 1
        state[_WEALTH] = state[_UNSHARED] * _multiplier(constants, state)


@step
def _abandon(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    state[_OPEN] -= 1


@dataclass(frozen=True, kw_only=True)
class _Lond(Scheduled):
    form: ClassVar[int]
    flat = True
    restarts = False
    loop = make_loop(_start, _finish, _abandon)

    def options(self) -> Sequence[float]:
        return self.alpha, self.form

    def initial_state(self) -> Floats:
        return np.array([self.alpha, self.alpha, 0, 0, 0, 0], dtype=float)

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FDR", CONDITIONAL)


class Lond(_Lond):
    """The multiplier is D + 1 and, from the first overlap on, max(D, 1) as in LOND*.

    >>> Lond().levels([1e-9, 0.9]).round(8).tolist()
    [0.00267584, 0.00116382]
    """

    name = "lond"
    summary = "Gives each test a fixed share of alpha, times the discoveries so far plus one."
    source = "Javanmard and Montanari (2015)"
    terms = MappingProxyType({"together": 1.0})
    form = _PLUS_ONE_IF_ALONE


class LondMax(_Lond):
    """The multiplier is max(D, 1). FDR ≤ α under positive dependence (PRDS) too.

    >>> LondMax().levels([1e-9, 0.9]).round(8).tolist()
    [0.00267584, 0.00058191]
    """

    name = "lond-max"
    summary = "LOND with the discoveries so far, or one if there are none."
    source = "Zrnic, Ramdas and Jordan (2021)"
    form = _MAX

    def promise(self, usage: Usage) -> Guarantee:
        if usage & ~Usage.PENDING:
            return super().promise(usage)
        return Guarantee("FDR", POSITIVE)


class LondDep(_Lond):
    """The multiplier is (D + 1) / (1 + 1/2 + … + 1/t). FDR ≤ α under any dependence.

    >>> LondDep().levels([1e-9, 0.9]).round(8).tolist()
    [0.00267584, 0.00077588]
    """

    name = "lond-dep"
    summary = "LOND divided by a harmonic sum, for dependence of any kind."
    source = "Javanmard and Montanari (2015)"
    form = _HARMONIC

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FDR", ANY, any_dependence=True)


@dataclass(frozen=True, kw_only=True)
class ELond(Calibrated, _Lond):
    """The multiplier is D + 1, and a test is rejected if e ≥ 1 / level.

    FDR ≤ α under any dependence, since 1{e ≥ 1/level} / (D + 1) ≤ e·α·γ(t).

    >>> ELond().levels([1e-9, 0.9]).round(8).tolist()
    [0.00267584, 0.00116382]
    """

    name = "e-lond"
    summary = "LOND on e-values, for dependence of any kind; p-values are calibrated first."
    source = "Xu and Ramdas (2024)"
    form = _PLUS_ONE
