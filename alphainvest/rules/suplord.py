"""SupLORD: bounds the false discovery proportion at all times, with high probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Usage
from alphainvest.rules.gamma import OPTIONS, share
from alphainvest.rules.promises import CONDITIONAL, TOGETHER
from alphainvest.rules.steps import keep_stake, make_loop, rejects
from alphainvest.rules.sums import BOOK, Booked, deposit, due, tick

_EARLY, _LATE, _R, _ETA, _RHO = range(5)
# Three arrays of ρ numbers lie before the book: a ring of what fast accounts will spend on the
# next tests, log(γ(j) / γ(1)), and the shares of the newest fast account.
_WEALTH, _DISCOVERIES, _NEXT = range(3)


@step
def _open_account(constants: Floats, state: Floats, amount: float) -> None:
    rho = int(constants[_RHO])
    state[_WEALTH] += amount
    power = constants[_ETA] * state[_WEALTH] / constants[_EARLY]
    if power <= 1:
        deposit(state[BOOK + 3 * rho :], amount)
        return
    ring, logs, shares = state[BOOK:], state[BOOK + rho :], state[BOOK + 2 * rho :]
    total, at = 0.0, int(state[_NEXT])
    for j in range(rho):
        shares[j] = math.exp(power * logs[j])
        total += shares[j]
    for j in range(rho):
        ring[at + j if at + j < rho else at + j - rho] += amount / total * shares[j]


@step
def _start(constants: Floats, state: Floats, position: int, terms: Floats) -> tuple[float, float]:
    rho, at = int(constants[_RHO]), int(state[_NEXT])
    schedule, book = constants[OPTIONS:], state[BOOK + 3 * rho :]
    level = min(due(schedule, book, position) + state[BOOK + at], 1.0)
    tick(schedule, book)
    state[BOOK + at], state[_NEXT] = 0.0, at + 1 if at + 1 < rho else 0
    state[_WEALTH] = max(state[_WEALTH] - level, 0.0)
    return level, level


@step
def _finish(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if rejects(value, level):
        state[_DISCOVERIES] += 1
        early = state[_DISCOVERIES] < constants[_R]
        _open_account(constants, state, constants[_EARLY if early else _LATE])


@dataclass(frozen=True, kw_only=True)
class SupLord(Booked):
    """P(FDP > ε at any time from the r-th discovery on) ≤ δ, where δ is α unless it is given.

    The start and the first r − 1 discoveries earn β0, and later ones β1. An account that opens
    with wealth W is spent by γ or, if x = η·W/β0 is above 1, by γ^x over the next ρ tests.

    >>> SupLord().levels([1e-9, 0.9]).round(8).tolist()
    [0.00193015, 0.0023499]
    """

    name = "suplord"
    summary = "Keeps the share of false discoveries under epsilon at all times, with high chance."
    source = "Xu and Ramdas (2021)"
    refuses = TOGETHER
    instead = "lord++ (mFDR) or alpha-spending (FWER)"
    loop = make_loop(_start, _finish, keep_stake)

    delta: float | None = None
    epsilon: float = 0.15
    r: int = 30
    eta: float = 0.05
    rho: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fill("delta", self.alpha)
        self.check_number("delta", 0, 1)
        self.check_number("epsilon", 0, 1)
        self.check_whole("r", 1, 10**9)
        self.check_number("eta", 0, 10**6)
        self.check_whole("rho", 1, 10**4)
        if not self.options()[_EARLY] > 0:
            raise InputError(
                f"delta {self.delta:g}, epsilon {self.epsilon:g} and r {self.r} leave no wealth "
                "to start with; raise one of them"
            )

    def options(self) -> Sequence[float]:
        assert self.delta is not None
        log_delta, allowed = -math.log(self.delta), self.epsilon * self.r
        # Bisection for y = log(1 + L/a), in which the equation is y − 1 + exp(−y) = L/(εr).
        low, high = 0.0, min(log_delta / allowed + 1, 700.0)
        for _ in range(100):
            y = (low + high) / 2
            low, high = (y, high) if y + math.expm1(-y) < log_delta / allowed else (low, y)
        a, c = log_delta / math.expm1(y), math.expm1(y) / y
        return (allowed / c - a) / self.r, self.epsilon / c, self.r, self.eta, self.rho

    def book_start(self) -> int:
        return BOOK + 3 * self.rho

    def initial_state(self) -> Floats:
        state = self.new_state(0.0, 0.0)
        gamma = np.array([share(self.constants[OPTIONS:], j + 1) for j in range(self.rho)])
        logs = np.log(np.maximum(gamma / gamma[0], np.finfo(float).tiny))
        state[BOOK + self.rho : BOOK + 2 * self.rho] = logs
        _open_account(self.constants, state, self.constants[_EARLY])
        return state

    def promise(self, usage: Usage) -> Guarantee:
        return Guarantee("FDX", CONDITIONAL)
