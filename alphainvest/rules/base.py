"""What every rule is: checked settings, a small state, and a way to run events."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from alphainvest.errors import InputError
from alphainvest.records import ErrorBound, Guarantee
from alphainvest.rules.events import KINDS, TEST, Floats, Ints, Tests, Usage
from alphainvest.rules.facts import StreamFacts
from alphainvest.rules.promises import AS_THEY_COME, CONDITIONAL, NOT_STEERED

INPUT_TERMS = (
    "prior_weight",
    "penalty_weight",
    "decision_time",
    "together",
    "learned_weight",
    "no_refund",
)
"""Terms that the engine fills for any rule that lists them.

`together` counts the members of a test's group that start with it: itself and those after it.
`learned_weight` replaces the weight from the rule's own learner. With `no_refund` at 1, a test
loses its stake unless it is a discovery. Both are for tests that are looked at as they run.
"""

_NEARLY_GONE = 1e-3
"""Below this share of alpha, few tests could reach the next level."""
_WITH_AN_ACCOUNT = "contextual, cautious or paced"

_USES = {
    Usage.GROUPS: "tests that share a group",
    Usage.LAGS: "tests with a lag",
    Usage.OVERLAP: "tests that overlap",
    Usage.PEEKING: "tests that stop early on their own data",
    Usage.ABANDONS: "abandoned tests",
    Usage.PENDING: "a test that starts apart from its finish",
}


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """A rule's fields are its options. It holds no state: that is an array, passed in and out.

    Attributes:
        source: Who published the rule, as "Authors (year)"; empty for one of our own.
        refuses: The uses for which the rule has no valid form.
        instead: The rules to name when it refuses.
        example: Values for the options that have no default, so that the rule can be described.
        version: Stored with each stream; the latest unless given. A class sets its latest, and
            raises it with any change that could move a level.
        oldest_version: The oldest version that the class can still run, if not just its latest.
        has_bound: Whether E[V] ≤ α · (E[R] + 1) under every use, so that streams can be pooled.
        terms: The numbers that belong to each test, by name, with their defaults.
        outputs: The terms that a replay shows as columns.
        final: False if a decision can change later; such a rule runs in replay only.
        decides_by: What must reach the level: the "p-value", one over the "e-value", or the
            p-values of a "batch" taken together.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    source: ClassVar[str] = ""
    refuses: ClassVar[Usage] = Usage(0)
    instead: ClassVar[str] = "lord++"
    example: ClassVar[Mapping[str, Any]] = {}
    oldest_version: ClassVar[int | None] = None
    has_bound: ClassVar[bool] = False
    terms: ClassVar[Mapping[str, float]] = {}
    outputs: ClassVar[tuple[str, ...]] = ()
    final: ClassVar[bool] = True
    decides_by: ClassVar[str] = "p-value"

    alpha: float = 0.05
    seed: int = 0
    version: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", self.version or self.versions()[-1])
        self.check_number("alpha", 0, 1)
        self.check_whole("seed", 0, 2**53)

    @classmethod
    def versions(cls) -> range:
        """The versions that this release can run, oldest first."""
        latest = cls.version or 1
        return range(cls.oldest_version or latest, latest + 1)

    @property
    def settings(self) -> dict[str, Any]:
        """Every option as plain JSON, defaults resolved: what a stream stores and reopens with."""
        options = [field.name for field in fields(self) if field.name != "version"]
        return {option: getattr(self, option) for option in options}

    @abstractmethod
    def initial_state(self) -> Floats:
        """The state before any test. Its first number is always the free wealth."""

    @abstractmethod
    def run(self, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> Floats:
        """Apply the events and return the new state; the old array may be overwritten.

        A start sets the row's level and stake, a finish its `rejected`, and each event its entry
        of `wealth`. Splitting the events over several runs changes nothing.
        """

    def comparable(self, state: Floats) -> Floats:
        """A state in one form, for a rule that can hold the same accounts in several."""
        return state

    @abstractmethod
    def promise(self, usage: Usage) -> Guarantee:
        """What the rule controls when used in this way.

        This is the one declaration behind `status`, `alphainvest rules` and the docs' table.
        """

    def promise_in_full(self, usage: Usage) -> Guarantee:
        """The promise, with the practices that void it and that no stream can see."""
        promised = self.promise(usage)
        assumptions = [promised.assumption, AS_THEY_COME]
        # A promise that peeking would weaken rests on independence, which steering breaks too.
        if promised != self.promise(usage | Usage.PEEKING):
            assumptions.append(NOT_STEERED)
        conservative = self.needs_conservative_nulls(usage)
        return replace(promised, assumption="; ".join(assumptions), conservative_nulls=conservative)

    def needs_conservative_nulls(self, usage: Usage) -> bool:
        """Whether the promise assumes more of null p-values than that they are valid."""
        return False

    def guarantee_for(self, facts: StreamFacts) -> Guarantee:
        """What holds for one stream, given how it has been used and corrected."""
        promised = self.promise_in_full(facts.usage)
        if not self.has_bound:
            return promised
        return replace(promised, bound=ErrorBound(self.alpha, 1.0, self.bound_assumptions()))

    def bound_assumptions(self) -> tuple[str, ...]:
        """What the bound of `has_bound` assumes."""
        return CONDITIONAL, AS_THEY_COME

    def advice(self, facts: StreamFacts) -> list[str]:
        """What needs the user's attention in one stream, in sentences."""
        level = facts.next_level
        if level is None or level >= _NEARLY_GONE * self.alpha:
            return []
        if level <= 0:
            opening = "The next test would get a level of 0, and could not be a discovery."
        elif facts.tests >= 10:
            opening = f"Levels are very low: the next test would need p ≤ {level:.2g}."
        else:
            return []
        return [" ".join([opening, *self.remedies(facts)])]

    def remedies(self, facts: StreamFacts) -> list[str]:
        """What can be done about a very low level, in sentences that are true of this rule."""
        return [
            "A new stream starts afresh, but the guarantee then holds for each stream apart, "
            "not for both together."
        ]

    def grant(self, state: Floats, rewards: float) -> Floats:
        """The state after adding as much wealth as `rewards` discoveries would earn."""
        raise InputError(
            f"{self.name} has no valid form with a grant; start a new stream, "
            f"and choose {_WITH_AN_ACCOUNT} if it should take grants"
        )

    def cancel(
        self, state: Floats, position: int, terms: Floats, level: float, stake: float
    ) -> Floats:
        """The state after an open test that never launched has got its stake back."""
        raise InputError(
            f"{self.name} cannot give a stake back, as only {_WITH_AN_ACCOUNT} can; "
            "abandon the test instead"
        )

    def retract(
        self, state: Floats, position: int, terms: Floats, level: float, stake: float
    ) -> Floats:
        """The state after a discovery's reward has been taken back."""
        raise InputError(
            f"{self.name} cannot take a reward back, as only {_WITH_AN_ACCOUNT} can; "
            "later levels rest on this discovery, so start a new stream"
        )

    def take_over(self, previous: "Rule", state: Floats) -> Floats:
        """The state from which this rule goes on, in place of another version or other settings.

        Tests may be open. Each keeps its level, its stake and its reward.
        """
        raise InputError(
            f"{previous.name} has no valid form whose settings change, as {_WITH_AN_ACCOUNT} "
            "has; start a new stream"
        )

    def usage_of_change(self, previous: "Rule") -> Usage:
        """The flags that `take_over` adds to a stream's usage."""
        usage = Usage(0)
        if self.version != previous.version:
            usage |= Usage.UPGRADES
        if self.settings != previous.settings:
            usage |= Usage.CHANGES
        return usage

    def check_usage(self, usage: Usage) -> None:
        """Refuse input for which the rule has no valid form, and name a rule that has one."""
        for flag, words in _USES.items():
            if flag & usage & self.refuses:
                raise InputError(f"{self.name} has no valid form for {words}; use {self.instead}")

    def values(self, p_value: Floats, e_value: Floats | None) -> Floats:
        """What to compare with the levels. Either input is NaN for a test that lacks it."""
        if e_value is None:
            return p_value
        # By Markov's inequality, 1/e is a valid p-value.
        return np.where(np.isnan(p_value), 1 / np.maximum(e_value, 1), p_value)

    def explain(self, facts: Mapping[str, float]) -> list[str]:
        """Why a test got its level, in sentences.

        `facts` has the test's terms, `position`, `level`, `stake`, and `wealth` before its start.
        """
        return [f"The rule {self.name}: {self.summary}"]

    def levels(self, p_values: Sequence[float]) -> Floats:
        """The levels of lone tests with these p-values, unchecked: for trying a rule by hand."""
        count = len(p_values)
        defaults = {**self.terms, "together": 1.0}
        tests = Tests(
            position=np.arange(1, count + 1),
            value=self.values(np.array(p_values, dtype=float), None),
            level=np.zeros(count),
            stake=np.zeros(count),
            rejected=np.zeros(count, dtype=bool),
            terms=np.tile([defaults[name] for name in self.terms], (count, 1)).astype(float),
        )
        self.run(self.initial_state(), np.arange(count) * KINDS + TEST, tests, np.zeros(count))
        return tests.level

    def fill(self, option: str, default: float) -> None:
        """Give an option that was left as None a default that depends on other options."""
        if getattr(self, option) is None:
            object.__setattr__(self, option, default)

    def check_number(self, option: str, low: float, high: float, closed: bool = False) -> None:
        """Make an option a float between the bounds, which count as inside if `closed`."""
        value = getattr(self, option)
        number = isinstance(value, Real) and not isinstance(value, bool)
        if not (number and (low <= value <= high if closed else low < value < high)):
            bounds = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
            raise InputError(f"{option} is {value!r}; it must be a number {bounds}")
        object.__setattr__(self, option, float(value))

    def check_share(self, option: str, high: float = 1.0) -> None:
        """Make an option a float above 0 and at most `high`."""
        value = getattr(self, option)
        number = isinstance(value, Real) and not isinstance(value, bool)
        if not (number and 0 < value <= high):
            raise InputError(f"{option} is {value!r}; it must be above 0 and at most {high:g}")
        object.__setattr__(self, option, float(value))

    def check_whole(self, option: str, low: int, high: int) -> None:
        """Make an option an int from `low` to `high`."""
        value: Any = getattr(self, option)
        whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
        if not (whole and low <= int(value) <= high):
            raise InputError(f"{option} is {value!r}; it must be a whole number, {low} to {high}")
        object.__setattr__(self, option, int(value))
