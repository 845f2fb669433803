"""Rules whose level is a share of the wealth: Foster and Stine's, LORD 3 and dependent LORD."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules.base import Rule
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Ints, Tests, Usage
from alphainvest.rules.gamma import (
    DEPENDENT_LORD,
    FLAT,
    OPTIONS,
    SLACK,
    Scheduled,
    make_schedule,
    share,
)
from alphainvest.rules.promises import ANY, CONDITIONAL, TOGETHER
from alphainvest.rules.steps import keep_stake, make_loop, rejects

_REWARD, _RESTARTS = range(2)
# LAST is the number of tests that had started at the latest discovery, and BASE the wealth then.
_WEALTH, _LAST, _STARTED, _BASE = range(4)


@step
def _start_foster_stine(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    wealth = state[_WEALTH]
    level = min(wealth / (1 + position - state[_LAST]), 0.75 * wealth / (1 + 0.75 * wealth))
    stake = level / (1 - level)
    state[_WEALTH], state[_STARTED] = max(wealth - stake, 0.0), position
    return level, stake


@step
def _finish_foster_stine(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if rejects(value, level):
        state[_WEALTH] += stake + constants[_REWARD]
        state[_LAST] = state[_STARTED]


@step
def _start_lord(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    index = position - int(state[_LAST]) if constants[_RESTARTS] else position
    level = min(share(constants[OPTIONS:], index) * state[_BASE], 1.0)
    state[_WEALTH] = max(state[_WEALTH] - level, 0.0)
    return level, level


@step
def _finish_lord(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if rejects(value, level):
        state[_WEALTH] += constants[_REWARD]
        state[_LAST], state[_BASE] = position, state[_WEALTH]


_foster_stine = make_loop(_start_foster_stine, _finish_foster_stine, keep_stake)


def investing_promise(alpha: float, w0: float, reward: float) -> Guarantee:
    """What follows from E[false discoveries] ≤ reward · E[discoveries] + w0, with reward ≤ α."""
    if w0 + reward <= alpha * (1 + SLACK):
        return Guarantee("mFDR", f"{CONDITIONAL}; FDR control is not proved")
    return Guarantee(
        "mFDR_η", f"{CONDITIONAL}; η is {w0 / alpha:.3g}, and FDR control is not proved"
    )


@dataclass(frozen=True, kw_only=True)
class FosterStine(Rule):
    """With wealth W and the latest discovery at ℓ, the level is min(W/(1 + t − ℓ), 3W/(4 + 3W)).

    A test stakes level / (1 − level) at its start. A discovery gets that back and earns α. This is
    a `gai` policy, so E[false discoveries] ≤ α·(E[discoveries] + η) with η = w0/α.

    >>> FosterStine().levels([1e-9, 0.9]).round(8).tolist()
    [0.02375, 0.04875]
    """

    name = "foster-stine"
    summary = "The original alpha-investing: bets much of its wealth just after a discovery."
    source = "Foster and Stine (2008)"

    w0: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fill("w0", self.alpha * (1 - self.alpha))
        self.check_share("w0", self.alpha)

    def initial_state(self) -> Floats:
        return np.array([self.w0, 0, 0], dtype=float)

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        _foster_stine(np.array([self.alpha]), state, events, tests, wealth)
        return state

    def promise(self, usage: Usage) -> Guarantee:
        assert self.w0 is not None
        return investing_promise(self.alpha, self.w0, self.alpha)


@dataclass(frozen=True, kw_only=True)
class Lord3(Scheduled):
    """The level is γ(t − ℓ) times the wealth just after the latest discovery ℓ, which earned b0.

    It is a `gai` policy, so mFDR ≤ w0 + b0. It is not monotone, and FDR control is not proved.

    >>> Lord3().levels([1e-9, 0.9, 1e-9, 0.9]).round(8).tolist()[-1]
    0.00489636
    """

    name = "lord3"
    summary = "Spends the wealth that it had at the latest discovery on a fixed schedule."
    source = "Javanmard and Montanari (2018)"
    refuses = TOGETHER
    loop = make_loop(_start_lord, _finish_lord, keep_stake)

    w0: float | None = None
    b0: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fill("w0", self.alpha / 10)
        self.check_number("w0", 0, self.alpha)
        assert self.w0 is not None
        self.fill("b0", self.alpha - self.w0)
        self.check_share("b0", (self.alpha - self.w0) * (1 + SLACK))

    def options(self) -> Sequence[float]:
        assert self.b0 is not None
        return self.b0, self.restarts

    def initial_state(self) -> Floats:
        return np.array([self.w0, 0, 0, self.w0], dtype=float)

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("mFDR", f"{CONDITIONAL}; FDR control is not proved")


class LordDep(Lord3):
    """The level is ξ(t) times the wealth just after the latest discovery. `gamma` is ξ.

    FDR ≤ α under any dependence if Σ ξ(t)·(1 + log t) ≤ α / max(w0, b0).

    >>> LordDep().levels([0.9]).round(8).tolist()
    [0.00232394]
    """

    name = "lord-dep"
    summary = "LORD on a schedule that never restarts, for dependence of any kind."
    restarts = False
    instead = "lond-dep or e-lond"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None:
            listed = np.asarray(self.gamma)
            total = listed @ (1 + np.log(np.arange(1, len(listed) + 1)))
            if total > self._bound() * (1 + SLACK):
                raise InputError(
                    f"the sum of gamma(t) · (1 + log t) is {total:.6g}; for lord-dep it must be "
                    f"at most alpha / max(w0, b0), which is {self._bound():.6g}"
                )

    def _bound(self) -> float:
        assert self.w0 is not None
        assert self.b0 is not None
        return self.alpha / max(self.w0, self.b0)

    def schedule(self) -> Floats:
        # Both defaults also keep Σ ξ ≤ 1, so that the wealth cannot be overspent.
        if self.gamma is not None:
            return super().schedule()
        if self.horizon is None:
            return make_schedule(DEPENDENT_LORD, min(self._bound(), 1 / 0.7062))
        weighted = self.horizon + math.lgamma(self.horizon + 1)
        return make_schedule(FLAT, min(self._bound() / weighted, 1 / self.horizon))

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FDR", ANY, any_dependence=True)
