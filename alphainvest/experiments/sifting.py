"""Which looks are new, and which of those can be trusted.

Passing over a look can only delay a decision, so no check here raises an error rate.
"""

import math
from dataclasses import dataclass

from alphainvest.experiments.readings import Data, Reading
from alphainvest.experiments.state import Test
from alphainvest.stopping import Plan

_JUMP = 3.0
"""Chance moves a cumulative effect by less than its earlier standard error."""
_STALE = 12.0
"""An arm that should have gained this many units, and gained none, was not refreshed."""
_MISMATCH_Z = 3.2905
"""Counts this many standard errors from the planned split have p < 0.001."""
_ROUNDING = 1 + 1e-9


@dataclass(slots=True)
class Look:
    """A new reading.

    Attributes:
        day: Its own day, or else the days since the run started by the clock.
        objection: Why it does not count.
        final: Whether no look will follow it.
        at_end: Whether it is at or past the test's declared end.
    """

    reading: Reading
    day: float
    objection: str | None
    final: bool
    at_end: bool


def sift(test: Test, readings: list[Reading], data: Data, elapsed: float) -> list[Look]:
    """The looks that a test has not had yet, each with any objection to it.

    Args:
        readings: The test's looks in this call, in time order. With no plan only the last is used.
        data: The whole call, which says whether it is a history and whether it has ended.
        elapsed: Days since the start by the clock, for a reading that has no day.
    """
    plan = test.plan
    if plan is None:
        readings = readings[-1:]
    latest = readings[-1]
    last, held = test.last, test.held
    looks: list[Look] = []
    past_end = False
    for reading in readings:
        final = reading is latest and (data.ended or plan is None)
        if not _is_new(reading, test, data.history, final):
            continue
        mismatch = _mismatch(reading, test.share)
        objection = mismatch or _objection(reading, last, held, final)
        day = elapsed if math.isnan(reading.day) else reading.day
        at_end = has_ended(plan, reading.units, day)
        looks.append(Look(reading, day, objection, final, at_end))
        if mismatch and not past_end and (reading is latest or at_end):
            # A mismatch that lasts casts doubt on the looks before it too.
            del looks[:-1]
        if objection is None:
            last, held = reading, None
            past_end = past_end or at_end
        else:
            held = reading
    return looks


def has_ended(plan: Plan | None, units: float, day: float) -> bool:
    """Whether a look is at or past the declared end."""
    if plan is None:
        return True
    if day < plan.min_days or units < (plan.min_size or 0):
        return False
    longest = plan.longest / _ROUNDING
    by_size = plan.size is not None and units >= plan.size * longest
    return by_size or (plan.days is not None and day >= plan.days * longest)


def _is_new(reading: Reading, test: Test, history: bool, final: bool) -> bool:
    """Whether a reading comes after all that the test has had.

    Days are compared with `not <`, so that a reading with no day passes. The same totals count
    again only when they are now declared final.
    """
    last, held = test.last, test.held
    if held is not None and reading.day < held.day:
        return False
    if last is None:
        return test.since is None or not reading.day < test.since
    if _repeats(reading, last):
        return final and test.plan is not None and test.outcome in ("running", "clear")
    if not history:
        return not reading.day < last.day
    # A backfill of a day that has counted is no new look: the next day's totals include it.
    if reading.day < last.day:
        return False
    return reading.day > last.day or reading.units > last.units


def _repeats(reading: Reading, other: Reading) -> bool:
    return reading.repeats(other) and not reading.day > other.day


def _mismatch(reading: Reading, share: float | None) -> str | None:
    """How the counts fail to fit the arm's planned `share` of the units; None if they fit."""
    if reading.problem is not None or share is None:
        return reading.problem if reading.mismatch else None
    expected = reading.units * share
    spread = (expected * (1 - share)) ** 0.5
    excess = reading.treatment_units - expected
    if not abs(excess) > _MISMATCH_Z * spread:
        return None
    return (
        f"sample-ratio mismatch: the control has {reading.control_units:,.0f} units and the "
        f"arm {reading.treatment_units:,.0f}, but the arm should have {share:.1%} of them"
    )


def _objection(
    reading: Reading, last: Reading | None, held: Reading | None, final: bool
) -> str | None:
    """Why a reading cannot be trusted beside the looks before it; None if it can.

    Args:
        last: The latest look that counted.
        held: A later one that did not, which this one may confirm.
        final: Whether no look will follow. A jump then counts, as nothing could confirm it.
    """
    if reading.problem is not None:
        return reading.problem
    if last is None:
        return None
    control_gain = reading.control_units - last.control_units
    treatment_gain = reading.treatment_units - last.treatment_units
    if control_gain < 0 or treatment_gain < 0:
        return (
            f"an arm has fewer units than at an earlier look ({_counts(reading)}, after "
            f"{_counts(last)}); send totals since the start, or restate the experiment if units "
            "were removed on purpose"
        )
    if control_gain == 0 and treatment_gain * last.control_units > _STALE * last.treatment_units:
        return "the control's totals were not refreshed, though the arm's were"
    if treatment_gain == 0 and control_gain * last.treatment_units > _STALE * last.control_units:
        return "the arm's totals were not refreshed, though the control's were"
    if final or not _jumps(reading, last) or _confirms(reading, held):
        return None
    return "the effect jumped by over 3 standard errors in one look, which the next must confirm"


def _jumps(reading: Reading, before: Reading) -> bool:
    """Whether the effect has moved further than chance would move it."""
    error = max(reading.std_error, before.std_error)
    return abs(reading.effect - before.effect) > _JUMP * error


def _confirms(reading: Reading, held: Reading | None) -> bool:
    """Whether the look before had jumped too: this one stays near it, or goes on the same way."""
    if held is None or held.problem is not None or not reading.units > held.units:
        return False
    goes_further = reading.effect * held.effect > held.effect**2
    return goes_further or not _jumps(reading, held)


def _counts(reading: Reading) -> str:
    return f"{reading.control_units:,.0f} : {reading.treatment_units:,.0f}"
