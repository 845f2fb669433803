"""Rules that can forget: old discoveries, and old errors, count for less by a factor δ a test."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Tests, Usage
from alphainvest.rules.gamma import OPTIONS, share
from alphainvest.rules.promises import ADAPTIVE, CONDITIONAL, INDEPENDENT, TOGETHER
from alphainvest.rules.steps import keep_stake, make_loop, rejects
from alphainvest.rules.sums import BOOK, Booked, deposit, due, tick

_ALPHA, _DECAY, _FIRST_WEALTH = range(3)
# ADVANCE is the first wealth until the first discovery, and 0 after it.
_WEALTH, _ADVANCE = range(2)
_PRIOR, _PENALTY = range(2)


@step
def _start_weighted(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    schedule, book, decay = constants[OPTIONS:], state[BOOK:], constants[_DECAY]
    bid = due(schedule, book, position)
    tick(schedule, book)
    if decay < 1:  # The first account does not decay, so it is kept out of the book.
        bid += constants[_FIRST_WEALTH] * share(schedule, position)
    available = decay * state[_WEALTH] + (1 - decay) * state[_ADVANCE]
    stake = min(bid, available)
    bound = constants[_ALPHA] - state[_ADVANCE] / terms[_PENALTY]
    state[_WEALTH] = available - stake
    return min(min(bid * terms[_PRIOR], stake / (1 - bound)) / terms[_PENALTY], 1.0), stake


@step
def _finish_weighted(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if rejects(value, level):
        penalty = terms[_PENALTY]
        gain = penalty * constants[_ALPHA] - state[_ADVANCE]
        reward = max(0.0, gain + min(stake, stake / level - penalty))
        state[_WEALTH] += reward
        state[_ADVANCE] = 0.0
        deposit(state[BOOK:], reward)


@step
def _start_decay(
    constants: Floats, state: Floats, position: int, terms: Floats
) -> tuple[float, float]:
    schedule, book, decay = constants[OPTIONS:], state[BOOK:], constants[_DECAY]
    base = constants[_FIRST_WEALTH]
    level = base * max(share(schedule, position), 1 - decay) + decay * due(schedule, book, position)
    tick(schedule, book)
    level = min(level, 1.0)
    state[_WEALTH] = max(decay * state[_WEALTH] + (1 - decay) * base - level, 0.0)
    return level, level


@step
def _finish_decay(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float,
    value: float,
) -> None:  # fmt: skip
    if rejects(value, level):
        state[_WEALTH] += constants[_ALPHA]
        deposit(state[BOOK:], constants[_ALPHA])


@dataclass(frozen=True, kw_only=True)
class WeightedGai(Booked):
    """LORD++ with a prior weight v on each level and a penalty weight u on each error.

    A test bids B = w0·γ(t) + Σ reward·δ^(age − 1)·γ(age), stakes at most that, and gets about
    B·min(v, 1/(1 − α))/u as its level. A discovery earns the most that the GAI++ bounds allow.
    It controls the FDR with each test counted u times, and discounted by δ^age.

    >>> WeightedGai().levels([0.9]).round(8).tolist()
    [0.00133792]
    """

    name = "weighted-gai++"
    summary = "LORD++ with prior and penalty weights for each test, and optional forgetting."
    source = "Ramdas, Yang, Wainwright and Jordan (2017)"
    terms = MappingProxyType({"prior_weight": 1.0, "penalty_weight": 1.0})
    refuses = TOGETHER
    loop = make_loop(_start_weighted, _finish_weighted, keep_stake)

    w0: float | None = None
    decay: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fill("w0", self.alpha / 2)
        self.check_share("w0", self.alpha)
        self.check_share("decay")

    def options(self) -> tuple[float, float, float]:
        assert self.w0 is not None
        return self.alpha, self.decay, self.w0

    def tick_decay(self) -> float:
        return self.decay

    def initial_state(self) -> Floats:
        _, decay, w0 = self.options()
        state = self.new_state(w0, w0 if decay == 1 else 0.0)
        state[_ADVANCE] = w0
        return state

    def check_tests(self, tests: Tests) -> None:
        super().check_tests(tests)
        alpha, _, w0 = self.options()
        prior, penalty = tests.terms.T
        for name, weight, valid, bound in (
            ("prior_weight", prior, prior > 0, "above 0"),
            (
                "penalty_weight",
                penalty,
                penalty >= w0 / alpha,
                f"w0/alpha ({w0 / alpha:g}) or more",
            ),
        ):
            if (bad := np.flatnonzero(~(valid & np.isfinite(weight)))).size:
                raise InputError(
                    f"test {tests.position[bad[0]]}: {name} is {weight[bad[0]]:g}; "
                    f"it must be finite, and {bound}"
                )

    def promise(self, usage: Usage) -> Guarantee:
        rate, assumption = ("mFDR", CONDITIONAL) if usage & ADAPTIVE else ("FDR", INDEPENDENT)
        return Guarantee(
            f"{'weighted' if self.decay == 1 else 'weighted, decayed'} {rate}",
            f"{assumption}, and no weight depends on a p-value",
        )


@dataclass(frozen=True, kw_only=True)
class DecayLord(Booked):
    """The level is α·η·max(γ(t), 1 − δ) + α·Σ δ^age·γ(age), over the discoveries.

    It controls E[V / (R + η)] ≤ α, with false (V) and all (R) discoveries discounted by δ^age.
    The level never falls below α·η·(1 − δ), so the FDR itself is not controlled.

    >>> DecayLord().levels([0.9, 0.9, 0.9]).round(8).tolist()
    [0.00133792, 0.00029096, 0.00025]
    """

    name = "decay-lord"
    summary = "LORD that forgets and never runs out of wealth, for endless anomaly detection."
    source = "Rebjock, Kurt, Januschowski and Callot (2021)"
    refuses = TOGETHER
    loop = make_loop(_start_decay, _finish_decay, keep_stake)

    decay: float = 0.99
    eta: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_share("decay")
        self.check_share("eta")

    def options(self) -> Sequence[float]:
        return self.alpha, self.decay, self.alpha * self.eta

    def tick_decay(self) -> float:
        return self.decay

    def initial_state(self) -> Floats:
        return self.new_state(self.alpha * self.eta, 0.0)

    def promise(self, usage: Usage) -> Guarantee:
        rate, assumption = ("mFDR", CONDITIONAL) if usage & ADAPTIVE else ("FDR", INDEPENDENT)
        return Guarantee(f"smoothed, decayed {rate}", f"{assumption}; it does not control the FDR")
