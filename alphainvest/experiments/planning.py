"""The level, size and days that an experiment can expect, worked out without a write."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from scipy import special
from scipy.optimize import brentq

from alphainvest import ab, stopping
from alphainvest.errors import InputError
from alphainvest.experiments import matching
from alphainvest.experiments.design import Design, checked_number
from alphainvest.experiments.records import Forecast
from alphainvest.experiments.state import State, Test
from alphainvest.experiments.writer import start_writing

if TYPE_CHECKING:
    from alphainvest.stream import Stream

_FIRST_GUESS = 20_000.0
_ROUNDS = 2
"""The level depends a little on the planned size, and the size on the level."""


@dataclass(frozen=True)
class Wish:
    """The arguments of `Experiment.plan` that are not the design's."""

    effect: float | None
    rate: float | None
    std: float | None
    power: float
    daily_units: float | None


def forecast(stream: "Stream", name: str, design: Design, wish: Wish) -> Forecast:
    """Start the experiment in a write that is never committed, and size it for its level."""
    if (wish.effect is None) == (design.planned_size is None):
        raise InputError(
            "give effect, to learn the size that it needs, or planned_size, to learn the effect "
            "that it detects; not both"
        )
    if wish.daily_units is not None and checked_number(wish.daily_units, "daily_units") <= 0:
        raise InputError(f"daily_units is {wish.daily_units}; it must be above 0")
    size = design.planned_size or max(_FIRST_GUESS, design.min_size or 0)
    for _ in range(1 if design.planned_size else _ROUNDS):
        test = _strictest(stream, name, replace(design, planned_size=size, planned_days=None))
        size, effect = _sized(test, design, wish)
    assert test.level is not None
    total = math.ceil(size * _total_over_pair(design))
    days = None if wish.daily_units is None else math.ceil(total / wish.daily_units)
    days = days and max(days, math.ceil(design.min_days))
    summary = (
        f"Expect a level of {test.level:.2g}. A true effect of {effect:+.3g} then wins "
        f"{wish.power:.0%} of the time with a planned size of {math.ceil(size):,}"
        + (f" ({total:,} units in all arms)" if total != math.ceil(size) else "")
        + ("." if days is None else f", which takes {days:,} days.")
    )
    return Forecast(test.level, math.ceil(size), total, days, effect, wish.power, summary)


def _strictest(stream: "Stream", name: str, design: Design) -> Test:
    """The arm that would get the lowest level."""
    writer = start_writing(stream.ledger.begin(may_fit=True))
    # A name that nobody has used, so that an experiment can be planned again for its restart.
    state = State(f"{name} (planned {time.time_ns()})"[-200:], design, time.time())
    state.tests = matching.declared_tests(state)
    writer.start(state)
    writer.flush()
    test = min(state.primaries, key=lambda test: test.level or 0.0)
    if not test.level:
        raise InputError("the stream has no wealth left, so no size can win; grant it some")
    return test


def _sized(test: Test, design: Design, wish: Wish) -> tuple[float, float]:
    """The planned size and the effect. Looks and stops change the size of a one-look test."""
    assert test.level is not None
    share = test.share or 0.5
    question: dict[str, Any] = {
        "rate": wish.rate,
        "std": wish.std,
        "power": wish.power,
        "split": (1 - share, share),
        "alternative": "greater" if test.side > 0 else "less",
        "margin": test.margin,
    }
    if wish.effect is not None:
        one_look = ab.sample_size(test.level, effect=wish.effect, **question)
        size: float = math.ceil(one_look * _inflation(test, wish.power))
        return max(size, (design.min_size or 0) / design.longest, 4), wish.effect
    assert design.planned_size is not None
    ab.detectable_effect(test.level, size=design.planned_size, **question)  # checks the question
    size = design.planned_size / _inflation(test, wish.power)
    return design.planned_size, ab.detectable_effect(test.level, size=size, **question)


def _inflation(test: Test, power: float) -> float:
    """The plan that has this power, as a multiple of the size of a test with one look."""
    plan, level = test.plan, test.level
    assert plan is not None
    assert level is not None
    prior = stopping.Prior(*test.prior or ())
    plan = replace(plan, min_days=0.0)

    def shortfall(shift: float) -> float:
        return power - stopping.prospect(plan, level, prior, shift).power

    shift = brentq(shortfall, 0.0, 20.0, xtol=1e-3)
    return float((shift / (special.ndtri(power) - special.ndtri(level))) ** 2)


def _total_over_pair(design: Design) -> float:
    """All arms' units over those of the smallest arm and the control."""
    if not isinstance(design.split, Mapping):
        return (max(len(design.arms), 1) + 1) / 2
    control = design.split[design.control or "control"]
    arms = [weight for arm, weight in design.split.items() if arm in design.arms]
    return sum(design.split.values()) / (
        control + min(arms or [sum(design.split.values()) - control])
    )
