"""What goes into a stream and what comes out of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, runtime_checkable

from alphainvest.errors import InputError

Interval = tuple[float, float]
Progress = Callable[[int, int], None]
"""Called during long work with how much is done, and how much there is in all."""

TestStatus = Literal["running", "finished", "abandoned", "cancelled", "retracted", "invalid"]


@dataclass(frozen=True)
class Look:
    """Where one look at a sequential test stands in the test's plan.

    Attributes:
        size: Units seen so far. It grows from look to look.
        final: Whether the test has reached its planned end.
        design: What must stay the same at every look for the p-value to stay valid.
        totals: The cumulative data of this look, kept in the ledger.
    """

    size: float
    final: bool
    design: Mapping[str, Any]
    totals: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """A p-value, with what its source knows about it.

    Attributes:
        name: The metric, arm or term. It tells the members of a group apart.
        null: The hypothesis that the p-value tests, in words.
        context: Facts for the learner, none of them a function of the outcome.
        null_value: The effect under the null: 0, or the margin.
        higher_is_better: Which sign of the effect is a gain; None if neither is.
        adjusted: Whether the p-value already allows for the other tests of its fit.
        refused: Why the method is not valid. Streams raise an error for such evidence.
        invalid: Why the data cannot be trusted. Streams record such a test and never reject it.
        look: Set if the p-value stays valid however often it is looked at.
        alternative: "two-sided", "greater" or "less", if it is known which the p-value is for.
        smallest_p_value: The method cannot give a p-value below this.
        as_released: The same data under the test of release 0.1, for the streams that it stored.
        tails: For a look, gives the fixed-size test's one-sided p-values, for a rise and a fall.
        bounds: Maps a level to the interval that excludes `null_value` just when p ≤ level.
    """

    p_value: float
    name: str = ""
    method: str = ""
    null: str = ""
    effect: float | None = None
    relative_effect: float | None = None
    std_error: float | None = None
    e_value: float | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    null_value: float = 0.0
    higher_is_better: bool | None = True
    adjusted: bool = False
    refused: str | None = None
    invalid: str | None = None
    look: Look | None = None
    bounds: Callable[[float], Interval | None] | None = field(
        default=None, repr=False, compare=False
    )
    smallest_p_value: float = 0.0
    as_released: Callable[[], "Evidence"] | None = field(default=None, repr=False, compare=False)
    alternative: str | None = None
    tails: Callable[[], tuple[float, float]] | None = field(default=None, repr=False, compare=False)

    @property
    def has_direction(self) -> bool:
        """Whether it tells a gain from a harm, so that only a gain may earn wealth."""
        if self.higher_is_better is None:
            return False
        if self.look is not None:
            return "planned_size" in self.look.design and "control" in self.look.totals
        return self.effect is not None or self.relative_effect is not None

    def interval(self, level: float = 0.05) -> Interval | None:
        """The effect's interval, if the test defines one. A level of 0.05 gives 95% coverage."""
        if not 0 < level < 1:
            raise InputError(f"level is {level}; it must be above 0 and below 1")
        return None if self.bounds is None else self.bounds(level)


@runtime_checkable
class EvidenceGroup(Protocol):
    """Several p-values from one data set, in an order that does not depend on them."""

    @property
    def evidence(self) -> Sequence[Evidence]: ...


@dataclass(frozen=True)
class Ticket:
    """A started test. Its level is fixed, whatever happens before it finishes."""

    id: str
    position: int
    level: float
    stake: float
    wealth: float
    started_at: datetime
    group: str | None = None


@dataclass(frozen=True)
class Decision:
    """The answer for one test. It is final unless `status` is "running", as after a peek.

    Attributes:
        rejected: Whether the test is a discovery.
        wealth: The stream's free wealth just after this answer.
        interval: For the effect, at the test's own level.
        direction: For a discovery with an effect, whether that is a gain or a harm.
        reason: Why the test has no result, or why it could not have been a discovery.
    """

    id: str
    p_value: float | None
    level: float
    rejected: bool
    wealth: float
    status: TestStatus = "finished"
    position: int | None = None
    group: str | None = None
    effect: float | None = None
    interval: Interval | None = None
    direction: Literal["gain", "harm"] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class ErrorBound:
    """E[false discoveries] ≤ alpha · (E[discoveries] + allowance). Such bounds add up.

    Attributes:
        alpha: The highest error target that the stream has had.
        allowance: 1 for each stream, plus the rewards granted and any debt from a retraction.
        assumptions: What the bound assumes.
    """

    alpha: float
    allowance: float
    assumptions: tuple[str, ...]

    def __str__(self) -> str:
        return f"E[false discoveries] ≤ {self.alpha:g} · (E[discoveries] + {self.allowance:.4g})"


@dataclass(frozen=True)
class Guarantee:
    """What a rule controls, and what that assumes.

    Attributes:
        controls: The error rate, such as "FDR" or "mFDR".
        assumption: What must be true of the p-values.
        limit: How far the rate is controlled, where that is not simply "at most alpha".
        bound: The bound on false discoveries that `rules.pool` adds up; None if there is none.
        any_dependence: Whether it holds however the p-values depend on each other.
        conservative_nulls: Whether it needs more of null p-values than that they are valid.
    """

    controls: str
    assumption: str
    limit: str = ""
    bound: ErrorBound | None = field(default=None, compare=False, repr=False)
    any_dependence: bool = field(default=False, compare=False, repr=False)
    conservative_nulls: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        limit = f" ({self.limit})" if self.limit else ""
        return f"{self.controls}{limit}, if {self.assumption}"


@dataclass(frozen=True)
class Status:
    """Where a stream stands.

    Attributes:
        next_level: What a test with no context would get now; None if the rule cannot say.
        guarantee: What holds, given how the stream has been used so far.
        advice: What needs the user's attention, such as wealth that is nearly gone.
        retracted: Discoveries that were taken back. They do not count in `discoveries`.
        granted: The wealth that grants have added, counted in what one discovery earns.
        version: Of the rule. A stream keeps its version until it is upgraded.
    """

    name: str
    rule: str
    alpha: float
    settings: Mapping[str, Any]
    tests: int
    discoveries: int
    running: int
    abandoned: int
    invalid: int
    wealth: float
    next_level: float | None
    guarantee: Guarantee
    advice: tuple[str, ...] = ()
    cancelled: int = 0
    retracted: int = 0
    granted: float = 0.0
    version: int = 1


@dataclass(frozen=True)
class Explanation:
    """Why a test got its level.

    Attributes:
        factors: The numbers behind the level, by name.
        features: How useful the learner found each context key; 0 is of no use.
        lines: The same in plain words.
    """

    id: str
    level: float
    factors: Mapping[str, float]
    features: Mapping[str, float]
    lines: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(self.lines)
