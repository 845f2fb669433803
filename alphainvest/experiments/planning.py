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
_HIGHEST_POWER = 0.999
_ROUNDS = 2
"""The level depends a little on the planned size, and the size on the level."""


@dataclass(frozen=True)
class Wish:
    """The arguments of `Experiment.plan` that are not the design's.

    Attributes:
        effect: The true effect to detect. None if the design has a planned size instead.
        rate: The control's rate, for a proportion. For a mean, `std` is its spread.
        power: The chance of a win that is wanted at that effect.
        daily_units: The traffic in all arms, to turn sizes into days.
    """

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
        trial = replace(design, planned_size=size, planned_days=None)
        test = _strictest(stream, name, trial)
        shift = _needed_shift(test, wish.power)
        size, effect = _sized(test, shift, design, wish)
    assert test.level is not None
    total = math.ceil(size * _total_over_pair(design))
    if_real = total * _prospect(test, shift).progress
    if_null = total * _prospect(test, 0.0).progress
    longest = total * design.longest
    planned_size = math.ceil(size)

    def traffic(units: float) -> str:
        days = _days(units, design, wish)
        words = f"{math.ceil(units):,} units"
        return words if days is None else f"{words} ({days:,} days)"

    summary = (
        f"Expect a level of {test.level:.2g}. With a planned size of {planned_size:,}, a true "
        f"effect of {effect:+.3g} wins {wish.power:.0%} of the time. In all arms, the plan "
        f"is {traffic(total)}. Expect it to take {traffic(if_real)} if that effect is real, "
        f"{traffic(if_null)} if there is none, and at most {traffic(longest)}."
    )
    return Forecast(
        level=test.level,
        planned_size=planned_size,
        total_size=total,
        expected_size=math.ceil(if_real),
        longest_size=math.ceil(longest),
        days=_days(total, design, wish),
        effect=effect,
        power=wish.power,
        summary=summary,
    )


def _days(units: float, design: Design, wish: Wish) -> int | None:
    """How long so many units take to come, or the plan's minimum; None with no daily traffic."""
    if wish.daily_units is None:
        return None
    return math.ceil(max(units / wish.daily_units, design.min_days))


def _strictest(stream: "Stream", name: str, design: Design) -> Test:
    """The arm that would get the lowest level."""
    writer = start_writing(stream.ledger.begin(may_fit=True))
    # A name that nobody has used, so that an experiment can be planned again for its restart.
    unused_name = f"{name} (planned {time.time_ns()})"
    state = State(unused_name[-200:], design, time.time())
    state.tests = matching.declared_tests(state)
    writer.start(state)
    writer.flush()
    test = min(state.primaries, key=lambda test: test.level or 0.0)
    if not test.level:
        raise InputError("the stream has no wealth left, so no size can win; grant it some")
    return test


def _sized(test: Test, shift: float, design: Design, wish: Wish) -> tuple[float, float]:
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
    one_look_shift = float(special.ndtri(wish.power) - special.ndtri(test.level))
    inflation = (shift / one_look_shift) ** 2
    if design.planned_size is not None:
        size = design.planned_size / inflation
        return design.planned_size, ab.detectable_effect(test.level, size=size, **question)
    assert wish.effect is not None
    one_look = ab.sample_size(test.level, effect=wish.effect, **question)
    smallest = max((design.min_size or 0) / design.longest, 4)
    return max(math.ceil(one_look * inflation), smallest), wish.effect


def _needed_shift(test: Test, power: float) -> float:
    """The true gain that has this power, in standard errors at the planned size."""
    if not (test.level or 0) < checked_number(power, "power") <= _HIGHEST_POWER:
        raise InputError(
            f"power is {power}; it must be above the level, and {_HIGHEST_POWER} at most"
        )
    return float(brentq(lambda shift: power - _prospect(test, shift).power, 0, 20, xtol=1e-3))


def _prospect(test: Test, shift: float) -> stopping.Prospect:
    """The arm's power and expected size, if its true gain is `shift` standard errors."""
    assert test.plan is not None
    assert test.level is not None
    plan = replace(test.plan, min_days=0.0)
    return stopping.prospect(plan, test.level, test.effect_prior, shift)


def _total_over_pair(design: Design) -> float:
    """All arms' units over those of the smallest arm and the control."""
    if not isinstance(design.split, Mapping):
        return (max(len(design.arms), 1) + 1) / 2
    control = design.split[design.control or "control"]
    total = sum(design.split.values())
    smallest = min((design.split[arm] for arm in design.arms), default=total - control)
    return total / (control + smallest)
