"""What an experiment answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from alphainvest.records import Interval
from alphainvest.stopping import Plan

Advice = Literal["ship", "do not ship", "keep running", "guardrail breached", "bad data"]
Stage = Literal["running", "ended", "cancelled", "abandoned", "retracted"]
Role = Literal["primary", "other", "guardrail"]
GIVEN_UP = ("abandoned", "cancelled", "retracted")
"""The outcomes, and the stages, that leave no decision standing."""
Outcome = Literal[
    "running",
    "win",
    "no win",
    "stopped",
    "harm",
    "vetoed",
    "gain",
    "no change",
    "clear",
    "breached",
    "abandoned",
    "cancelled",
    "retracted",
]


@dataclass(frozen=True)
class Result:
    """One arm on one metric, at the look that decided it or at its latest.

    Attributes:
        id: The test in the ledger. A guardrail is kept with its experiment, and is no test.
        outcome: On the primary metric "win", "no win", "stopped" (not worth more traffic), "harm"
            or "vetoed" (by a guardrail). On another "gain", "harm" or "no change". On a guardrail
            "clear" or "breached". Else "running", "abandoned", "cancelled" or "retracted".
        level: What `p_value` must reach.
        p_value: One-sided for a gain on the primary metric, and for a harm on a guardrail;
            two-sided on other metrics. With looks, it allows for all of them.
        effect: Treatment − control, in the metric's units.
        interval: It excludes `margin` just when a gain or a harm is found.
        margin: The effect under the null. It is not 0 in a test of non-inferiority.
        units: In the arm and its control together, as is `planned_size`.
        day: Days since the start, if the data say.
        progress: The size as a share of the plan.
        win_chance: The chance of a win if a running arm goes on.
        more_units: How many more units a running arm will probably take.
        leader: With no control, the arm that did best.
        best_arm: The leader, if it is clearly better than every other arm.
        reason: Why the latest look was passed over, or the test was given up.
    """

    id: str
    arm: str
    metric: str
    outcome: Outcome
    level: float | None
    p_value: float | None
    effect: float | None
    relative_effect: float | None
    std_error: float | None
    interval: Interval | None
    margin: float
    higher_is_better: bool
    units: int | None
    planned_size: float | None
    day: float | None
    progress: float | None
    win_chance: float | None
    more_units: float | None
    leader: str | None
    best_arm: str | None
    reason: str | None


@dataclass(frozen=True)
class Verdict:
    """Where an experiment stands, and what to do about it.

    Attributes:
        verdict: "ship", "do not ship", "keep running", "guardrail breached" or "bad data".
        summary: The same in a sentence or two.
        ship: The arm to ship, if there is one.
        status: "running" while any arm runs; then "ended", "cancelled", "abandoned" or "retracted".
        run: 1, and one more after each restart.
        plan: When the first arm ends; None if it is decided at one look.
        units: The most that any arm has, with its control. `day` and `progress` are that arm's.
        arms: Each arm on the primary metric.
        others: Each arm on the other metrics.
        guardrails: Each arm on the guardrails.
        problem: What is wrong with the latest data, if anything.
    """

    experiment: str
    verdict: Advice
    summary: str
    ship: str | None
    status: Stage
    run: int
    context: Mapping[str, Any]
    plan: Plan | None
    started_at: datetime
    units: int | None
    day: float | None
    progress: float | None
    arms: tuple[Result, ...]
    others: tuple[Result, ...]
    guardrails: tuple[Result, ...]
    problem: str | None

    def __str__(self) -> str:
        return f"{self.experiment}: {self.summary}"


@dataclass(frozen=True)
class Point:
    """One look at one arm on one metric.

    Attributes:
        z: The normal score, signed so that positive is better.
        win_z: The score that would have won at this look; only on the primary metric.
        stop_z: The score below which the arm would have been stopped.
        passed_over: Why the look did not count, if it did not.
    """

    arm: str
    metric: str
    run: int
    day: float | None
    units: int | None
    progress: float | None
    effect: float | None
    z: float | None
    win_z: float | None
    stop_z: float | None
    passed_over: str | None


@dataclass(frozen=True)
class Page:
    """Some experiments, newest first.

    Attributes:
        next: Give it as `after` for the next page. It is None on the last one.
    """

    experiments: list[Verdict]
    next: str | None


@dataclass(frozen=True)
class Forecast:
    """What an experiment can expect if it starts now.

    Attributes:
        level: The lowest that any of its arms would get.
        planned_size: The units that an arm and its control need together.
        total_size: The same for all arms, with the control counted once.
        expected_size: The units that all arms will take on average, if the effect is real.
        longest_size: The most that they can take.
        days: How long the plan takes, if the daily traffic was given.
        effect: The true effect that wins with the chance `power`.
        summary: The same in a sentence.
    """

    level: float
    planned_size: int
    total_size: int
    expected_size: int
    longest_size: int
    days: int | None
    effect: float
    power: float
    summary: str

    def __str__(self) -> str:
        return self.summary
