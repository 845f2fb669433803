"""Rules that control the chance of even one false discovery (FWER), by sharing out α once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Usage
from alphainvest.rules.gamma import OPTIONS, SAFFRON, Scheduled, share
from alphainvest.rules.promises import ANY, CONDITIONAL, CONVEX, INDEPENDENT, TOGETHER
from alphainvest.rules.steps import keep_stake, make_loop

# A test keeps its stake, and uses up a term of γ, if LOW < p ≤ HIGH.
_ALPHA, _FORM, _LOW, _HIGH = range(4)
_PLAIN, _FALLBACK, _ADAPTIVE, _EXHAUSTIVE = range(4)
_WEALTH, _USED, _CARRY, _LATEST, _SHARE_AT, _SHARE = range(6)


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    state[_USED] += 1
    if state[_SHARE_AT] != state[_USED]:
        state[_SHARE_AT] = state[_USED]
        state[_SHARE] = share(constants[OPTIONS:], int(state[_USED]))
    level = stake = constants[_ALPHA] * state[_SHARE] + state[_CARRY]
    if constants[_FORM] >= _ADAPTIVE:
        level *= constants[_HIGH] - constants[_LOW]
    if constants[_FORM] == _EXHAUSTIVE:
        level /= 1 - state[_WEALTH]
    state[_CARRY], state[_LATEST] = 0.0, position
    state[_WEALTH] = max(state[_WEALTH] - stake, 0.0)
    return level, stake


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if constants[_FORM] >= _ADAPTIVE:
        free = (value <= constants[_LOW]) | (value > constants[_HIGH])
        state[_USED] -= free
        state[_WEALTH] += stake * free
    elif constants[_FORM] == _FALLBACK and value <= level and position == state[_LATEST]:
        state[_CARRY] = level
        state[_WEALTH] += level


@dataclass(frozen=True, kw_only=True)
class _Spending(Scheduled):
    form: ClassVar[int]
    restarts = False
    source = "Tian and Ramdas (2021)"
    loop = make_loop(_start, _finish, keep_stake)

    def options(self) -> Sequence[float]:
        return self.alpha, self.form

    def initial_state(self) -> Floats:
        return np.array([self.alpha, 0, 0, 0, 0, 0], dtype=float)

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FWER", ANY, any_dependence=True)


class AlphaSpending(_Spending):
    """The level is α·γ(t). FWER ≤ α under any dependence, by the union bound.

    >>> AlphaSpending(horizon=10).levels([1e-9, 0.9]).round(8).tolist()
    [0.005, 0.005]
    """

    name = "alpha-spending"
    summary = "Bonferroni for a stream: each test gets a fixed share of alpha."
    form = _PLAIN
    flat = True


class Fallback(_Spending):
    """The level is α·γ(t), plus the level of test t − 1 if that was rejected before t started.

    FWER ≤ α under any dependence. Overlap only lowers levels, so it keeps the guarantee.

    >>> Fallback().levels([1e-9, 0.9]).round(8).tolist()
    [0.00267584, 0.00325775]
    """

    name = "fallback"
    summary = "Alpha-spending in which a discovery passes its level on to the next test."
    form = _FALLBACK


@dataclass(frozen=True, kw_only=True)
class AddisSpending(_Spending):
    """The level is α·(τ − λ)·γ(1 + m), where m tests are open, abandoned or had λ < p ≤ τ.

    FWER ≤ α for uniformly conservative nulls: each null's chance of rejection is at most its
    expected loss, and the losses sum to at most α.

    >>> AddisSpending().levels([0.9, 0.3, 0.9]).round(8).tolist()
    [0.00546863, 0.00546863, 0.00180397]
    """

    name = "addis-spending"
    summary = "Alpha-spending that pays only for p-values between lambda and tau."
    form = _ADAPTIVE
    shape = SAFFRON
    restarts = True

    lambda_: float = 0.25
    tau: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_share("tau")
        self.check_number("lambda_", 0, self.tau)

    def options(self) -> Sequence[float]:
        return self.alpha, self.form, self.lambda_, self.tau

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FWER", (CONDITIONAL if usage & ~Usage.PENDING else INDEPENDENT) + CONVEX)

    def needs_conservative_nulls(self, usage: Usage) -> bool:
        return True


class AddisExhaustive(AddisSpending):
    """The level of `addis-spending` divided by 1 − wealth. It needs λ ≥ τα and lone tests.

    >>> AddisExhaustive().levels([0.3, 0.9]).round(8).tolist()
    [0.00575645, 0.00185618]
    """

    name = "addis-exhaustive"
    summary = "ADDIS-spending with the slack of the union bound given back."
    source = "Fischer, Bofill Roig and Brannath (2024)"
    form = _EXHAUSTIVE
    refuses = TOGETHER
    instead = "addis-spending"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lambda_ < self.tau * self.alpha:
            raise InputError(
                f"lambda_ is {self.lambda_:g}; it must be at least tau · alpha, which is "
                f"{self.tau * self.alpha:g}"
            )
