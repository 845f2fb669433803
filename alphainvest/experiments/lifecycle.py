"""What can be done to an experiment apart from looking at it. Nothing here touches a ledger."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from alphainvest.errors import InputError, LimitError
from alphainvest.experiments import matching, scoring
from alphainvest.experiments.design import MAX_TESTS, UNNAMED, Design
from alphainvest.experiments.records import GIVEN_UP, Outcome
from alphainvest.experiments.state import EarlierRun, State, Test, refuse
from alphainvest.experiments.steps import Kind, Step
from alphainvest.wording import listed, shown

GivingUp = Callable[[State, Any, list[Test]], Step]
"""`cancel`, `abandon` or `retract`: each takes a state, a reason, and the tests from `tests_of`."""

_OUTCOMES: dict[Kind, Outcome] = {
    "abandon": "abandoned",
    "cancel": "cancelled",
    "retract": "retracted",
}


def cancel(state: State, reason: str | None, tests: list[Test]) -> Step:
    """Withdraw an experiment, or an arm, that never launched. Its stakes come back."""
    step = Step()
    deciding = [test for test in tests if _decides(test)]
    if all(test.outcome == "cancelled" for test in deciding):
        return step
    seen = any(test.last or test.held or not test.running for test in deciding)
    if seen or state.restated:
        refuse(
            state,
            "has launched, so its stake cannot come back: a choice to cancel could follow the "
            "data. Abandon it instead",
        )
    for test in deciding:
        _give_up(step, test, "cancel", reason)
    return step


def abandon(state: State, reason: str | None, tests: list[Test]) -> Step:
    """Give up what is still running of an experiment, or of an arm. Its stakes are lost."""
    step = Step()
    running = [test for test in tests if test.running]
    if not running and not any(test.outcome in GIVEN_UP for test in tests):
        refuse(state, "has ended, and a decision is final; if its data were faulty, retract it")
    for test in running:
        _give_up(step, test, "abandon", reason)
    return step


def retract(state: State, reason: str, tests: list[Test]) -> Step:
    """Take back decisions that came from faulty data, and give up what still runs on them."""
    step = Step()
    if all(test.running for test in tests if _decides(test)):
        refuse(state, "has no decision to retract yet; abandon it, or restate its totals")
    for test in tests:
        if test.running:
            _give_up(step, test, "abandon", reason)
        elif _decides(test) and test.outcome not in GIVEN_UP:
            _give_up(step, test, "retract", reason)
    return step


def restart(state: State, design: Design, reason: str | None, now: float) -> tuple[State, Step]:
    """The next run of an experiment, and the end of this one. The next has new tests and levels.

    The next run remembers the last look of this one, so that its units are not used again.

    Args:
        design: That of the next run.
        now: When it starts, in seconds since 1970.
    """
    if any(test.outcome == "win" for test in state.primaries):
        refuse(state, "has a win; retract that first, or run a follow-up under another name")
    step = Step()
    if any(test.running for test in state.tests):
        step = abandon(state, reason, state.tests)
    following = State(state.name, design, now, run=state.run + 1, earlier=state.earlier)
    following.tests = matching.declared_tests(following)
    seen = [test.held or test.last for test in state.primaries]
    if readings := [reading for reading in seen if reading is not None]:
        last = max(readings, key=lambda reading: (reading.day, reading.units))
        last = replace(last, day=last.day + state.offset)
        following.earlier = EarlierRun(state.origin, last)
    return following, step


def design_so_far(state: State) -> Design:
    """The design, with all that the data have added to it.

    A restart begins from it, and a start that is sent again is held against it.
    """
    first = state.first_arm
    metrics = {test.metric: test for test in state.tests}
    design = replace(
        state.design,
        arms=[test.arm for test in state.primaries if test.arm != UNNAMED],
        control=first.control,
        metric=first.metric or None,
        other_metrics=[name for name, test in metrics.items() if test.role == "other"],
        guardrails=[name for name, test in metrics.items() if test.role == "guardrail"],
        planned_size=first.plan.size if first.plan else None,
    )
    if first.metric == UNNAMED:
        return design
    return replace(
        design,
        lower_is_better=[name for name, test in metrics.items() if test.side < 0],
        margin={name: test.margin for name, test in metrics.items() if test.margin},
    )


def add_arm(state: State, arm: str, control: str | None, planned_size: float | None) -> None:
    """Give a running experiment another arm. After its launch, the arm needs its own control.

    The arm gets a test on each metric, like those of the first arm. Adding it again changes
    nothing.

    Args:
        control: The name of a row that holds only the control's units since the arm joined.
        planned_size: The arm's own plan. By default it has the first arm's.
    """
    first = state.first_arm
    same = next((test for test in state.primaries if test.arm == arm), None)
    if same is not None:
        if control not in (None, same.control) or same.outcome in GIVEN_UP:
            refuse(state, f"has had an arm {shown(arm)}; give the new one another name")
        return
    _check_running(state)
    if first.arm == UNNAMED or first.across:
        refuse(state, "has no named arm with a control yet; restart it with all of its arms")
    names = {test.arm for test in state.tests} | {first.control or "control"}
    if arm in names | {test.control for test in state.tests}:
        raise InputError(f"{shown(arm)} is a control; give the new arm another name")
    if state.launched and (control is None or control in {*names, arm}):
        refuse(
            state,
            "has been looked at, and a new arm is valid only on data that nobody has seen. Give "
            "it a control of its own: a new name, for the control's units from now on",
        )
    if len(state.tests) >= MAX_TESTS:
        raise LimitError(f"an experiment has at most {MAX_TESTS:,} arms times metrics")
    plan = first.plan
    if planned_size is not None:
        plan = replace(state.design, planned_size=planned_size).plan()
    for like in next(state.arms()):
        test = matching.declared_test(state, like.metric, arm, like.role)
        test.side = like.side
        test.margin = like.margin
        test.can_win = like.can_win
        test.context = like.context
        test.plan = plan
        test.share = None
        test.control = control or first.control
        test.added = control is not None
        state.tests.append(test)


def restate(state: State, reason: str) -> None:
    """Let the totals shrink. What the looks so far have spent of each level stays spent."""
    _check_running(state)
    looked_at = [test for test in state.tests if test.last is not None]
    if not looked_at and not state.restated:
        refuse(state, "has had no look that counted, so send the new totals as they are")
    for tests in state.arms():
        if not tests[0].running:
            continue
        for test in tests:
            if test.last is not None and test.outcome in ("running", "clear"):
                scoring.forget_looks(test)
    if looked_at:
        state.restated.append(reason)


def check_same_start(state: State, design: Design) -> None:
    """A start that is sent again gets the stored answer, unless that would mislead."""
    check_not_given_up(state)
    so_far = vars(design_so_far(state))
    default = vars(Design())
    for name, wanted in vars(design).items():
        stored = getattr(state.design, name)
        is_stated = wanted and wanted != default[name]
        if is_stated and wanted not in (stored, so_far[name]):
            refuse(
                state,
                f"was started with {name} {shown(stored)}, but now comes with {shown(wanted)}; "
                "restart it to change its design",
            )


def check_not_given_up(state: State) -> None:
    """Refuse to go on with an experiment that was cancelled, abandoned or retracted."""
    if state.tests and state.stage in GIVEN_UP:
        refuse(state, f"was {state.stage}; restart it, or run it under another name")


def is_fresh_restart(state: State, design: Design) -> bool:
    """Whether a restart would only repeat the last one, which has had no look yet."""
    unused = all(test.running and not (test.last or test.held) for test in state.tests)
    return state.run > 1 and unused and not state.restated and design == state.design


def tests_of(state: State, arm: str | None) -> list[Test]:
    """The tests of one arm, or of all."""
    tests = [test for test in state.tests if arm in (None, test.arm)]
    if not tests:
        arms = listed([test.arm for test in state.primaries])
        raise InputError(f"experiment {shown(state.name)} has no arm {shown(arm)}; it has {arms}")
    return tests


def _decides(test: Test) -> bool:
    """Whether a test has a stake and a decision of its own. A guardrail only vetoes."""
    return test.role != "guardrail"


def _give_up(step: Step, test: Test, kind: Kind, reason: str | None) -> None:
    test.outcome = _OUTCOMES[kind]
    test.reason = reason
    test.win_chance = test.more_units = None
    step.give_up(test, kind)


def _check_running(state: State) -> None:
    if not state.running:
        refuse(state, f"is {state.stage}; restart it, or retract a decision that was faulty")
