"""`cautious`: the learner of `contextual`, on a budget that keeps the FDR under any use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from alphainvest.records import ErrorBound, Guarantee
from alphainvest.rules import contextual
from alphainvest.rules.compiling import step
from alphainvest.rules.contextual import Learning
from alphainvest.rules.events import Floats, Usage
from alphainvest.rules.facts import StreamFacts
from alphainvest.rules.pacing import Pace
from alphainvest.rules.promises import CONDITIONAL
from alphainvest.rules.steps import Loop, make_loop, rejects
from alphainvest.rules.terms import (
    DISCOVERIES,
    HIGH,
    LEARNED_TERMS,
    LOW,
    NO_REFUND,
    OPEN,
    SHARED,
    SHARED_TERMS,
    WEALTH,
)

_EARLIER = len(LEARNED_TERMS) + len(SHARED_TERMS)
"""The term that holds the count of discoveries at the test's start."""
_PACE = Pace(head_start=3000, even=9, fading=1.5)
"""Spends up to nine tenths of the budget on the first 1,000 tests, unless there is a horizon."""


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    terms[_EARLIER] = state[DISCOVERIES]
    return contextual.open_test(constants, state, position, terms)


@step
def _refund(state: Floats, terms: Floats, stake: float) -> None:
    """Put a stake's share back in the budget, which is the wealth over discoveries + 1."""
    state[WEALTH] += stake * (state[DISCOVERIES] + 1) / (terms[_EARLIER] + 1)


@step
def _count(state: Floats, change: int) -> None:
    """Change the count of discoveries, and keep the budget."""
    before = state[DISCOVERIES] + 1
    state[WEALTH] *= (before + change) / before
    state[DISCOVERIES] += change


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    rejected = rejects(value, level)
    in_window = (value > terms[LOW]) & (value <= terms[HIGH])
    pays = not rejected if terms[SHARED + NO_REFUND] else in_window
    if not pays:
        _refund(state, terms, stake)
    if rejected:
        _count(state, 1)
    state[OPEN] -= 1


@dataclass(frozen=True, kw_only=True)
class Cautious(Learning):
    """Keeps the FDR under peeking, dependent groups, abandoning and follow-ups.

    A budget starts at α and never grows. With R discoveries the wealth is budget · (R + 1), so a
    stake takes stake / (R + 1) from the budget. A false discovery makes the final count at least
    its own R + 1. So the expected highest share of false discoveries, over all times, is at most
    α, if each null p-value is valid given all that was known at its start (docs/guarantees.md).

    >>> Cautious().promise(Usage.GROUPS | Usage.PEEKING).controls
    'FDR'
    """

    name = "cautious"
    summary = "Learns from context, and keeps the FDR under peeking, groups and follow-ups."
    oldest_version = 2
    terms: ClassVar[Mapping[str, float]] = {
        **LEARNED_TERMS,
        **SHARED_TERMS,
        "earlier_discoveries": 0.0,
    }
    loops: ClassVar[Mapping[int, Loop]] = {2: make_loop(_start, _finish, contextual.abandon)}
    paces = (_PACE, _PACE)

    def grant_scale(self, state: Floats) -> float:
        return float(state[DISCOVERIES] + 1)

    def cancel(
        self, state: Floats, position: int, terms: Floats, level: float, stake: float
    ) -> Floats:
        state = super().cancel(state, position, terms, level, 0.0)
        _refund(state, terms, stake)
        return state

    def retract(
        self, state: Floats, position: int, terms: Floats, level: float, stake: float
    ) -> Floats:
        state = state.copy()
        _count(state, -1)
        return state

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FDR", ", and ".join([CONDITIONAL, *self.further_assumptions(usage)]))

    def guarantee_for(self, facts: StreamFacts) -> Guarantee:
        target = max(self.alpha, facts.highest_alpha) * (1 + facts.granted)
        limits = []
        if target != self.alpha:
            limits.append(f"at most {target:.3g}")
        if facts.retracted:
            limits.append("with retracted discoveries counted as true ones")
        promised = self.promise_in_full(facts.usage)
        return replace(promised, limit=", ".join(limits), bound=self.error_bound(facts))

    def error_bound(self, facts: StreamFacts) -> ErrorBound:
        bound = super().error_bound(facts)
        target = bound.alpha * (1 + facts.granted)
        return ErrorBound(target, 1 + facts.retracted, bound.assumptions)
