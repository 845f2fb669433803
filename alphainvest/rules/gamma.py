"""Spending sequences: the share γ(j) of an amount that goes to the j-th test after it.

Compiled steps read a sequence from a *schedule*: `constants[OPTIONS:]`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from alphainvest.errors import InputError, LimitError
from alphainvest.rules.base import Rule
from alphainvest.rules.compiling import step
from alphainvest.rules.events import Floats, Ints, Tests, Usage
from alphainvest.rules.exponentials import LORD_WEIGHTS, RATES, SAFFRON_WEIGHTS
from alphainvest.rules.facts import StreamFacts
from alphainvest.rules.steps import Loop

OPTIONS = 8
SHAPE, SCALE, FIRST, DECAY, TABLE = range(5)
LORD, SAFFRON, DEPENDENT_LORD, FLAT, LISTED = range(5)
WEIGHTS = {LORD: LORD_WEIGHTS, SAFFRON: SAFFRON_WEIGHTS}

MAX_HORIZON = 10**10
MAX_LISTED = 10**7
SLACK = 1e-9
"""How far a sum may pass its bound by rounding. SAFFRON's published sequence sums to 1 + 6e-11."""


@step
def share(schedule: Floats, j: int) -> float:
    """γ(j), for j from 1."""
    shape = schedule[SHAPE]
    if shape == LORD:
        log = math.log(j)
        value = 0.07720838 * max(log, math.log(2)) / (j * math.exp(math.sqrt(log)))
    elif shape == SAFFRON:
        value = 0.4374901658 / j**1.6
    elif shape == DEPENDENT_LORD:
        log = math.log(max(j, 2))
        value = 0.139307 / (j * (log * log * log))
    elif shape == FLAT:
        value = 1.0
    else:
        value = schedule[TABLE + j - 1] if j <= len(schedule) - TABLE else 0.0
    return float(schedule[SCALE] * value)


@dataclass(frozen=True, kw_only=True)
class Scheduled(Rule):
    """A rule that spends by a sequence γ, and runs on the shared loop.

    Attributes:
        gamma: The user's own sequence. A function of j needs `horizon`, and is stored as numbers.
        horizon: The most tests that there will be. The default sequence then sums to 1 over them.
        shape: The default sequence.
        flat: Whether a horizon shares the budget equally, rather than in the default's shape.
        restarts: Whether outcomes choose the index j. Then γ may not rise, and is 0 past its end.
    """

    shape: ClassVar[int] = LORD
    flat: ClassVar[bool] = False
    restarts: ClassVar[bool] = True
    loop: ClassVar[Loop]

    gamma: Sequence[float] | Callable[[int], float] | None = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is not None:
            self.check_whole("horizon", 1, MAX_HORIZON)
        if self.gamma is not None:
            listed = _read_gamma(self.gamma, self.horizon, self.restarts)
            object.__setattr__(self, "gamma", listed.tolist())

    def options(self) -> Sequence[float]:
        """The numbers that the steps find at the front of `constants`."""
        return (self.alpha,)

    def schedule(self) -> Floats:
        """The sequence, as `share` reads it."""
        if self.gamma is not None:
            return make_schedule(LISTED, 1.0, np.asarray(self.gamma))
        if self.horizon is None:
            return make_schedule(self.shape, 1.0)
        if self.flat:
            return make_schedule(FLAT, 1 / self.horizon)
        return make_schedule(self.shape, 1 / _sum_to(self.shape, self.horizon))

    @cached_property
    def constants(self) -> Floats:
        """The options, then the schedule."""
        options = self.options()
        return np.concatenate([options, np.zeros(OPTIONS - len(options)), self.schedule()])

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        self.check_tests(tests)
        type(self).loop(self.constants, state, events, tests, wealth)
        return state

    def check_tests(self, tests: Tests) -> None:
        """Refuse tests that the rule cannot decide."""
        if self.horizon is not None or self.gamma is not None:
            self.check_count(int(tests.position.max(initial=0)), "test")

    def check_count(self, count: int, unit: str) -> None:
        """Refuse to go past the stated number of tests or batches."""
        if self.horizon is not None and count > self.horizon:
            raise InputError(
                f"{unit} {self.horizon + 1} is past the horizon of {self.horizon}, which shared "
                "out the whole budget; use a larger horizon, or none, for a new stream"
            )
        if isinstance(self.gamma, list) and not self.restarts and count > len(self.gamma):
            raise InputError(
                f"gamma has {len(self.gamma)} numbers, so there is none for {unit} "
                f"{len(self.gamma) + 1}; use a longer gamma for a new stream"
            )

    def advice(self, facts: StreamFacts) -> list[str]:
        # A rule that takes only whole batches has its horizon in batches, which no fact counts.
        counts_tests = not self.refuses & Usage.PENDING
        if counts_tests and self.horizon is not None and facts.tests >= self.horizon:
            return [
                f"The stream has reached its horizon of {self.horizon:,} tests, and will refuse "
                "any more. Start a new stream, with a larger horizon or none."
            ]
        return super().advice(facts)

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        return [
            *super().explain(facts),
            f"Test {facts['position']:.0f} found {facts['wealth']:.4g} of unspent wealth, got "
            f"the level {facts['level']:.4g} and staked {facts['stake']:.4g}.",
        ]


def make_schedule(shape: int, scale: float, table: Floats | None = None) -> Floats:
    """A schedule for a shape times a scale; `table` has the numbers of a LISTED one."""
    schedule = np.concatenate([[shape, scale, 0.0, 1.0], [] if table is None else table])
    schedule[FIRST] = share(schedule, 1)
    return schedule


def _sum_to(shape: int, last: int) -> float:
    """γ(1) + … + γ(last), in constant time: each exponential is a geometric series."""
    series = -np.expm1((last - 1) * np.log(RATES)) / (1 - RATES)
    return float(make_schedule(shape, 1.0)[FIRST]) + math.fsum(WEIGHTS[shape] * series)


def _read_gamma(gamma: Any, horizon: int | None, restarts: bool) -> Floats:
    if callable(gamma):
        if horizon is None or horizon > MAX_LISTED:
            raise InputError(f"gamma is a function, so it needs a horizon of at most {MAX_LISTED}")
        gamma = [gamma(j) for j in range(1, horizon + 1)]
    try:
        listed = np.asarray(gamma)
    except ValueError:
        listed = np.empty(0)
    if listed.ndim != 1 or not len(listed) or listed.dtype.kind not in "fiu":
        raise InputError("gamma must be a list of numbers, such as [0.5, 0.3, 0.2]")
    if len(listed) > MAX_LISTED:
        raise LimitError(f"gamma has {len(listed)} numbers; the limit is {MAX_LISTED}")
    listed = listed.astype(float)
    if (bad := np.flatnonzero(~(listed >= 0))).size:
        raise InputError(f"number {bad[0] + 1} of gamma is {listed[bad[0]]}; it must be 0 or more")
    if not 0 < listed.sum() <= 1 + SLACK:
        raise InputError(f"gamma sums to {listed.sum():.10g}; it must be above 0 and at most 1")
    if restarts and (bad := np.flatnonzero(listed[1:] > listed[:-1] * (1 + 1e-12))).size:
        raise InputError(f"gamma rises at number {bad[0] + 2}; for this rule it must never rise")
    return listed
