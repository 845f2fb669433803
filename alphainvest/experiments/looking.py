"""Take one experiment's data: the one path of a single look, a ticket and a table."""

import math
import time
from dataclasses import dataclass
from typing import Any

from alphainvest.experiments import machine, matching
from alphainvest.experiments.design import Design
from alphainvest.experiments.readings import SECONDS_PER_DAY, Data, Reading, Series
from alphainvest.experiments.records import GIVEN_UP
from alphainvest.experiments.state import State, Test
from alphainvest.experiments.steps import Step
from alphainvest.experiments.writer import Writer
from alphainvest.wording import shown


@dataclass(slots=True)
class Admitted:
    """Data that have been held against their experiment, and do not contradict its design.

    Attributes:
        conflicts: What was left out of them, and why.
    """

    state: State
    data: Data
    matched: matching.Matched
    conflicts: list[str]


def state_for(name: str, stored: State | None, design: Design) -> State:
    """The stored state, or a new one. One whose data never allowed a test counts as new."""
    if stored is None:
        return State(name, design, time.time())
    if stored.groups or not stored.running:
        return stored
    return State(name, design, stored.started_at)


def admit(writer: Writer, state: State, data: Data, may_guess: bool = False) -> Admitted:
    """Check data against an experiment. This adds nothing to the write, whatever it raises.

    Args:
        may_guess: Whether looks with no plan may be taken for a finished history.

    Raises:
        ConflictError: The data contradict the design, or need an id that is taken.
    """
    if state.tests and state.stage in GIVEN_UP:
        return Admitted(state, data, {}, [])
    matched, conflicts = matching.match(state, data, may_guess)
    series = [matched.get(test.id) for test in state.tests]
    writer.adopt(state)
    # A test that takes over a ticket takes its id too.
    matched = {test.id: each for test, each in zip(state.tests, series, strict=True) if each}
    for test in state.primaries:
        if test.id in matched and (changed := _changed_since(test, matched[test.id])):
            conflicts.append(
                f"test {shown(test.id)} was decided on {changed}. A decision is final: if its "
                "data were faulty, retract it"
            )
    return Admitted(state, data, matched, conflicts)


def take(writer: Writer, admitted: Admitted, group: str | None = None, **declared: Any) -> Step:
    """Start the tests that the ledger lacks, and take the new looks. Endings are not queued.

    Args:
        group: The name of the tests' group, if it is not to be the experiment's own.
        declared: What else the primary tests declare at their start, such as a weight.
    """
    begin(writer, admitted, group, **declared)
    return advance(writer, admitted)


def begin(writer: Writer, admitted: Admitted, group: str | None = None, **declared: Any) -> None:
    """The first half of `take`: queue the starts."""
    state = admitted.state
    if state.groups or not _allows_no_test(state, admitted.matched):
        writer.start(state, group, **declared)


def advance(writer: Writer, admitted: Admitted) -> Step:
    """The second half of `take`. Looks need their tests' levels, and one look alone does not."""
    state = admitted.state
    if not state.groups and _allows_no_test(state, admitted.matched):
        machine.hold(state, admitted.matched)
        return Step()
    if any(test.plan and test.running and _lacks_level(test) for test in state.tests):
        writer.flush()
    elapsed = max(time.time() - state.started_at, 0.0) / SECONDS_PER_DAY
    return machine.advance(state, admitted.matched, admitted.data, elapsed)


def _lacks_level(test: Test) -> bool:
    """Whether a test's start, or that of its test for a harm, is still in the writer's queue."""
    lacks_harm_level = test.seeks_harm and test.harm_level is None
    return test.started and (test.level is None or lacks_harm_level)


def _allows_no_test(state: State, matched: matching.Matched) -> bool:
    """Bad data for a single look need cost no stake, as a corrected file can start it later."""
    return all(
        not test.started
        and test.plan is None
        and test.id in matched
        and matched[test.id].readings[-1].problem is not None
        for test in state.primaries
    )


def _changed_since(test: Test, series: Series) -> str | None:
    """How the look that decided a test differs now, if by more than a backfill would explain."""
    old = test.last
    if old is None or test.running or test.outcome in GIVEN_UP:
        return None
    if test.plan is None:
        new = series.readings[-1]
        if new.repeats(old) or new.problem is not None:
            return None
        return f"{_shown(old)}, but now comes with {_shown(new)}"
    for new in series.readings:
        same_look = new.units == old.units if math.isnan(old.day) else new.day == old.day
        if same_look and abs(new.effect - old.effect) > old.std_error:
            return f"{_shown(old)}, but that look now has {_shown(new)}"
    return None


def _shown(reading: Reading) -> str:
    if math.isnan(reading.effect) or math.isnan(reading.units):
        return f"a one-sided p-value of {reading.p_greater:.6g}"
    return f"an effect of {reading.effect:.6g} in {reading.units:,.0f} units"
