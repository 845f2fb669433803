"""The account that `paced`, `contextual` and `cautious` share. docs/guarantees.md proves it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import ClassVar

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import ErrorBound, Guarantee
from alphainvest.rules.base import Rule
from alphainvest.rules.events import Floats, Ints, Tests, Usage
from alphainvest.rules.facts import StreamFacts
from alphainvest.rules.pacing import Pace, drop_test, reward_of
from alphainvest.rules.promises import fdr_or_mfdr
from alphainvest.rules.steps import Loop
from alphainvest.rules.terms import (
    DEPENDENT,
    DISCOVERIES,
    OLD_REWARD,
    SHARED_TERMS,
    TOP_ALPHA,
    WEALTH,
)
from alphainvest.rules.version_1 import OPENING

MAX_GRANT = 1e6
"""The most rewards that one grant may add."""

_CONVEX = "nulls have a convex distribution function"
_NEVER_LAUNCHED = "no test was cancelled after any of its data was seen"
_UPGRADE_IN_TIME = "the time of the upgrade did not depend on the results"


@dataclass(frozen=True, kw_only=True)
class Account(Rule):
    """A rule that keeps lost stakes + open stakes ≤ α · (discoveries + 1).

    Version 1 keeps them within α · max(discoveries, 1), and takes no grant or correction.

    Attributes:
        max_level: No test gets a higher level. It is α unless given, and never acts above 0.5.
        horizon: The expected number of tests. Wealth is spent by then; later tests go on with
            what they earn.
        conservative_nulls: Assume that null p-values have a convex distribution function.
        first_terms: The terms of version 1, which those of version 2 begin with.
        first_state: How many numbers the state of version 1 has.
        loops: The compiled steps of each version.
        paces: For lone tests; and for groups and tests with no refund, whose losses are steadier.
    """

    first_terms: ClassVar[Mapping[str, float]] = {}
    first_state: ClassVar[int] = 2
    loops: ClassVar[Mapping[int, Loop]]
    paces: ClassVar[tuple[Pace, Pace]]
    oldest_version = 1
    has_bound = True

    version: int = 2
    max_level: float | None = None
    horizon: int | None = None
    conservative_nulls: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.version == 1:
            object.__setattr__(self, "terms", self.first_terms)
        self.fill("max_level", self.alpha)
        self.check_number("max_level", 0, 1, closed=True)
        if self.max_level == 0:
            raise InputError("max_level is 0, so nothing could be found; it must be above 0")
        if self.horizon is not None:
            self.check_whole("horizon", 1, 2**53)
        if not isinstance(self.conservative_nulls, bool):
            raise InputError(
                f"conservative_nulls is {self.conservative_nulls!r}; it must be true or false"
            )

    @property
    def highest(self) -> float:
        """The highest level that any test can get."""
        return min(self.max_level or self.alpha, 0.5)

    @property
    def window(self) -> tuple[float, float]:
        """Where a p-value loses the stake, if no learner chooses. Levels are then exact."""
        return (0.25, 0.5) if self.conservative_nulls else (0.5, 1.0)

    @cached_property
    def constants(self) -> Floats:
        """What the compiled steps read, in the order that `pacing` gives."""
        own = [self.alpha, self.highest, self.horizon or 0, self.seed, *self.window]
        return np.array([*own, *self.paces[0], *self.paces[1]], float)

    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        self.loops[self.version](self.constants, state, events, tests, wealth)
        return state

    def initial_state(self) -> Floats:
        if self.version == 1:
            state = np.zeros(self.first_state)
            state[WEALTH] = OPENING * self.alpha
            return state
        state = np.zeros(OLD_REWARD + 1)
        state[WEALTH] = state[TOP_ALPHA] = self.alpha
        return state

    def grant(self, state: Floats, rewards: float) -> Floats:
        state = self._correcting(state, "take a grant")
        number = isinstance(rewards, Real) and not isinstance(rewards, bool)
        if not (number and 0 < rewards <= MAX_GRANT):
            raise InputError(
                f"rewards is {rewards!r}; it must be above 0 and at most {MAX_GRANT:,.0f}"
            )
        state[WEALTH] += rewards * self.alpha * self.grant_scale(state)
        state[DEPENDENT] = 1
        return state

    def grant_scale(self, state: Floats) -> float:
        """The wealth that a grant of one reward adds, in units of α."""
        return 1.0

    def cancel(
        self, state: Floats, position: int, terms: Floats, level: float, stake: float
    ) -> Floats:
        state = self._correcting(state, "cancel a test")
        drop_test(state, self.shared(terms))
        state[WEALTH] += stake
        return state

    def retract(
        self, state: Floats, position: int, terms: Floats, level: float, stake: float
    ) -> Floats:
        state = self._correcting(state, "retract a discovery")
        state[WEALTH] -= reward_of(state, self.shared(terms))
        state[DISCOVERIES] -= 1
        state[DEPENDENT] = 1
        return state

    def take_over(self, previous: Rule, state: Floats) -> Floats:
        self._check_successor(previous)
        state = self._upgraded(previous, state) if previous.version == 1 else state.copy()
        if self.settings != previous.settings:
            state[DEPENDENT] = 1
        # Only an alpha that the stream has never had adds wealth, or going back and forth would.
        if self.alpha < previous.alpha:
            scale = self.alpha / previous.alpha
        else:
            scale = max(self.alpha / state[TOP_ALPHA], 1.0)
        if state[WEALTH] > 0:
            state[WEALTH] *= scale
        state[TOP_ALPHA] = max(state[TOP_ALPHA], self.alpha)
        return state

    def usage_of_change(self, previous: Rule) -> Usage:
        usage = super().usage_of_change(previous)
        if isinstance(previous, Account) and previous.conservative_nulls:
            usage |= Usage.CONVEX
        return usage

    def shared(self, terms: Floats) -> Floats:
        """The part of a test's terms that `pacing` reads."""
        first = list(self.terms).index("together")
        return terms[first : first + len(SHARED_TERMS)]

    def _correcting(self, state: Floats, action: str) -> Floats:
        if self.version == 1:
            raise InputError(
                f"version 1 of {self.name} cannot {action}; upgrade the stream, then try again"
            )
        return state.copy()

    def _check_successor(self, previous: Rule) -> None:
        if previous.name != self.name:
            raise InputError(
                f"a stream cannot change its rule from {previous.name} to {self.name}; "
                "start a new stream, with this one as its history"
            )
        if self.version == 1:
            raise InputError(
                f"version 1 of {self.name} cannot take over a stream or change its settings; "
                "upgrade the stream, then try again"
            )
        if self.seed != previous.seed:
            raise InputError(
                f"seed is {self.seed}, but the coins of earlier tests were made from "
                f"{previous.seed}; leave the seed as it is"
            )

    def _upgraded(self, previous: Rule, old: Floats) -> Floats:
        """The state of version 1, with the wealth that version 2 would have had on top."""
        state = np.zeros(OLD_REWARD + 1)
        withheld = 1.0 if old[DISCOVERIES] else 1 - OPENING
        state[WEALTH] = old[WEALTH] + withheld * previous.alpha
        state[DISCOVERIES] = old[DISCOVERIES]
        state[TOP_ALPHA] = state[OLD_REWARD] = previous.alpha
        return state

    def promise(self, usage: Usage) -> Guarantee:
        found = fdr_or_mfdr(usage)
        assumptions = [found.assumption, *self.further_assumptions(usage)]
        if found.controls == "FDR" and usage & Usage.UPGRADES:
            assumptions.append(_UPGRADE_IN_TIME)
        return Guarantee(found.controls, ", and ".join(assumptions))

    def needs_conservative_nulls(self, usage: Usage) -> bool:
        return self.conservative_nulls or Usage.CONVEX in usage

    def further_assumptions(self, usage: Usage) -> list[str]:
        """What every guarantee of the account assumes, beside valid p-values."""
        assumptions = []
        if self.needs_conservative_nulls(usage):
            assumptions.append(_CONVEX)
        if usage & Usage.CANCELS:
            assumptions.append(_NEVER_LAUNCHED)
        return assumptions

    def guarantee_for(self, facts: StreamFacts) -> Guarantee:
        usage = facts.usage | (Usage.CHANGES if facts.granted or facts.retracted else 0)
        promised, bound = self.promise_in_full(usage), self.error_bound(facts)
        plain = bound.alpha == self.alpha and bound.allowance == 1
        return replace(promised, limit="" if plain else str(bound), bound=bound)

    def error_bound(self, facts: StreamFacts) -> ErrorBound:
        """The bound on the expected number of false discoveries, which every use keeps."""
        alpha = max(self.alpha, facts.highest_alpha)
        debt = max(-facts.wealth, 0.0) / alpha
        assumptions = (*self.bound_assumptions(), *self.further_assumptions(facts.usage))
        return ErrorBound(alpha, 1 + facts.granted + debt, assumptions)

    def advice(self, facts: StreamFacts) -> list[str]:
        lines = super().advice(facts)
        if self.horizon and facts.tests >= self.horizon:
            first = "Upgrade the stream, then change" if self.version == 1 else "Change"
            lines.append(
                f"The stream has reached its horizon of {self.horizon:,} tests, so later tests "
                f"have only the wealth that is left or earned. {first} the horizon if more are "
                "to come."
            )
        return lines

    def remedies(self, facts: StreamFacts) -> list[str]:
        lines = []
        if facts.wealth < 0:
            lines.append(f"A retraction left a debt of {-facts.wealth:.3g}.")
        if facts.running:
            lines.append(
                f"Running tests ({facts.running:,}) hold stakes, and can earn wealth when they "
                "finish."
            )
        if facts.wealth > 0:
            lines.append("A discovery earns more, so run your most promising tests next.")
        if self.version == 1:
            lines.append("Upgrading the stream adds wealth, and allows a grant of more.")
        else:
            lines.append("A grant adds wealth, and the guarantee then says what that allows.")
        return lines

    def explain_level(self, facts: Mapping[str, float], cap: float) -> list[str]:
        """Sentences on the wealth, the pace and the cap."""
        position, level, wealth = int(facts["position"]), facts["level"], facts["wealth"]
        lines = [
            f"Test {position:,} started with a free wealth of {wealth:.3g}, which is "
            f"{wealth / self.alpha:.3g} times alpha. More wealth gives a "
            "higher level; an older stream spreads it over more tests."
        ]
        if facts.get("prior_weight", 1) != 1:
            lines.append(f"It was given a prior_weight of {facts['prior_weight']:.3g}.")
        if facts["together"] > 1:
            lines.append(f"It shared that with {facts['together'] - 1:,.0f} more of its group.")
        if self.horizon and position <= self.horizon:
            left = self.horizon - position
            lines.append(f"The horizon was {left:,} tests away; wealth is spent by then.")
        elif self.horizon:
            lines.append(f"The horizon of {self.horizon:,} tests had passed and had no effect.")
        if level >= cap:
            name = "max_level" if cap == self.max_level else "its cap"
            lines.append(f"The wealth allowed more, but {name} held the level at {level:.3g}.")
        else:
            lines.append(f"That gave a level of {level:.3g}.")
        return lines

    def explain_stake(self, facts: Mapping[str, float], lost_if: str) -> str:
        """When the test loses its stake, given the condition that its window sets."""
        when = "unless it is a discovery" if facts.get("no_refund") else f"if {lost_if}"
        return f"It staked {facts['stake']:.3g}, to be lost {when}."
