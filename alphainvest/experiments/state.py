"""All that is kept of an experiment from one call to the next. Its JSON is a stored format."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from alphainvest.errors import ConflictError
from alphainvest.experiments.design import UNNAMED, Design
from alphainvest.experiments.readings import Ranking, Reading
from alphainvest.experiments.records import GIVEN_UP, Outcome, Role, Stage
from alphainvest.records import Interval
from alphainvest.stopping import Plan, Prior
from alphainvest.wording import shown


@dataclass(slots=True)
class Test:
    """One arm on one metric.

    Attributes:
        side: 1 if higher is better, and else −1.
        can_win: False if only the worse direction was asked about.
        across: Whether the test is of all arms at once, for want of a control.
        peeked: Whether a platform looked at it more than once, though it has no plan here.
        share: The arm's planned share of the units that it and its control get.
        added: Whether the arm came later, with a control of its own.
        context: Facts for the learner, beside the experiment's own.
        started: Whether the ledger has the test. It never has a guardrail.
        seeks_harm: Whether the side account has a test for a harm that goes with this one.
        harm_level: On the primary metric, the level at which a harm is found.
        prior: What the learner expected of the effect at the start.
        carried: What the stopping rule keeps between looks.
        unspent: The share of its level that the test has left after its totals were restated.
        since: After a restatement, the first day whose totals count.
        last: The latest look that counted.
        held: A later look that did not count, and `reason` says why.
        wealth: The stream's free wealth just after the test's latest event.
    """

    id: str
    arm: str
    metric: str
    role: Role
    control: str | None = None
    side: int = 1
    margin: float = 0.0
    can_win: bool = True
    across: bool = False
    peeked: bool = False
    share: float | None = None
    added: bool = False
    plan: Plan | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    started: bool = False
    seeks_harm: bool = False
    level: float | None = None
    harm_level: float | None = None
    prior: list[float] | None = None
    carried: Any = None
    unspent: float = 1.0
    restatements: int = 0
    since: float | None = None
    outcome: Outcome = "running"
    last: Reading | None = None
    held: Reading | None = None
    reason: str | None = None
    method: str = ""
    p_value: float | None = None
    harm_p_value: float | None = None
    interval: list[float | None] | None = None
    progress: float | None = None
    win_z: float | None = None
    win_chance: float | None = None
    more_units: float | None = None
    ranking: Ranking | None = None
    wealth: float | None = None

    @property
    def running(self) -> bool:
        """Whether the test has no outcome yet."""
        return self.outcome == "running"

    @property
    def harm_id(self) -> str:
        """The side account's test for a harm on the primary metric."""
        return f"{self.id}/harm"

    @property
    def level_left(self) -> float:
        """What restatements have left of a started test's level. It is never quite 0."""
        assert self.level is not None
        return max(self.level * self.unspent, 1e-300)

    @property
    def effect_prior(self) -> Prior:
        """The stored `prior` as the stopping rule takes it, or the default if there is none."""
        return Prior(*self.prior or ())

    @property
    def troubled(self) -> bool:
        """Whether the test waits for better data than its latest."""
        return self.running and self.held is not None and not self.held.early


@dataclass(slots=True)
class EarlierRun:
    """Where the run before a restart had come to, so that its looks are not used again."""

    origin: float | None
    last: Reading


@dataclass(slots=True)
class State:
    """One run of an experiment.

    Attributes:
        tests: In order of metric, the primary first, and then of arm.
        started_at: When the run started, in seconds since 1970.
        origin: The start that its data state, in days since 1970. Looks count their days from it.
        dated: Whether `origin` is a date, and not a number on the data's own clock.
        first_day: The day of its first look, if the data say.
        groups: How many times it has started tests. Those of one time are a group.
        offset: After a restart, the data's day from which this run counts its own.
        restated: The reason for each restatement of its totals.
    """

    name: str
    design: Design
    started_at: float
    tests: list[Test] = field(default_factory=list)
    run: int = 1
    origin: float | None = None
    dated: bool = False
    first_day: float | None = None
    groups: int = 0
    earlier: EarlierRun | None = None
    offset: float = 0.0
    restated: list[str] = field(default_factory=list)

    @property
    def prefix(self) -> str:
        """What the ids of this run's tests begin with."""
        return self.name if self.run == 1 else f"{self.name}#{self.run}"

    @property
    def primaries(self) -> list[Test]:
        """Each arm's test on the primary metric."""
        return [test for test in self.tests if test.role == "primary"]

    @property
    def first_arm(self) -> Test:
        """The first of `primaries`."""
        return next(test for test in self.tests if test.role == "primary")

    @property
    def running(self) -> bool:
        """Whether any arm has no outcome yet."""
        return any(test.running for test in self.primaries)

    @property
    def stage(self) -> Stage:
        """How far the run has come. It has "ended" if any arm has a decision that stands."""
        outcomes = {test.outcome for test in self.primaries}
        if "running" in outcomes:
            return "running"
        if outcomes.difference(GIVEN_UP):
            return "ended"
        if "retracted" in outcomes:
            return "retracted"
        return "abandoned" if "abandoned" in outcomes else "cancelled"

    @property
    def launched(self) -> bool:
        """Whether any look has counted."""
        return bool(self.restated) or any(test.last is not None for test in self.tests)

    def arms(self) -> Iterator[list[Test]]:
        """The tests of each arm, the primary first."""
        by_arm: dict[str, list[Test]] = {test.arm: [test] for test in self.primaries}
        for test in self.tests:
            if test.role != "primary":
                by_arm[test.arm].append(test)
        return iter(by_arm.values())

    def id_of(self, metric: str, arm: str) -> str:
        """The id of a new test."""
        return "/".join(part for part in (self.prefix, metric, arm) if part != UNNAMED)


def refuse(state: State, problem: str) -> NoReturn:
    """Raise a conflict. `problem` goes on from the words "experiment 'name'"."""
    raise ConflictError(f"experiment {shown(state.name)} {problem}")


def opened(ends: list[float | None] | None) -> Interval | None:
    """An interval from its stored ends. JSON has no infinity, so an open end is kept as None."""
    if ends is None:
        return None
    low, high = ends
    if low is None:
        low = -math.inf
    if high is None:
        high = math.inf
    return low, high


def loaded(stored: Mapping[str, Any]) -> State:
    """A state from its JSON."""
    state = State(**stored)
    state.design = Design(**stored["design"])
    state.tests = [_test(each) for each in stored["tests"]]
    if earlier := stored["earlier"]:
        state.earlier = EarlierRun(earlier["origin"], _reading(earlier["last"]))
    return state


def _test(stored: Mapping[str, Any]) -> Test:
    """A test from its JSON, with the records that it holds."""
    test = Test(**stored)
    test.plan = stored["plan"] and Plan(**stored["plan"])
    test.last = stored["last"] and _reading(stored["last"])
    test.held = stored["held"] and _reading(stored["held"])
    test.ranking = stored["ranking"] and Ranking(**stored["ranking"])
    return test


def _reading(stored: Mapping[str, Any]) -> Reading:
    """A reading from its JSON, in which an unknown number is null."""
    fields: dict[str, Any] = {
        name: math.nan if value is None else value for name, value in stored.items()
    }
    fields["problem"] = stored["problem"]
    return Reading(**fields)
