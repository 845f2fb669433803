"""Hold data against an experiment's design: make its tests, name them, and find conflicts."""

import math
from dataclasses import replace
from typing import NoReturn

from alphainvest.errors import ConflictError, InputError, LimitError
from alphainvest.experiments.design import MAX_TESTS, UNNAMED, Design
from alphainvest.experiments.readings import Data, Reading, Series
from alphainvest.experiments.records import Role
from alphainvest.experiments.state import State, Test, refuse
from alphainvest.stopping import Plan
from alphainvest.wording import argument, listed, shown

Matched = dict[str, Series]
"""Each test's series, by the test's id."""

_ByName = dict[tuple[str, str], Series]
"""The data's series, by metric and arm."""
_SMALLEST_PLAN = 4.0


def declared_tests(state: State) -> list[Test]:
    """An experiment's tests as its design describes them, before any data."""
    arms = state.design.arms or [UNNAMED]
    roles = _roles(state.design)
    return [declared_test(state, metric, arm, role) for metric, role in roles for arm in arms]


def declared_test(state: State, metric: str, arm: str, role: Role) -> Test:
    """One test as the design describes it."""
    design = state.design
    return Test(
        state.id_of(metric, arm),
        arm,
        metric,
        role,
        control=design.control,
        side=-1 if metric in design.lower_is_better else 1,
        margin=design.margin_of(metric),
        share=design.share_of(arm, design.control or "control"),
        plan=design.plan(),
    )


def match(state: State, data: Data, may_guess: bool = False) -> tuple[Matched, list[str]]:
    """Find each test's series. Until a look has counted, the data may complete the design.

    Args:
        may_guess: Whether looks with no plan may be taken for a finished history.

    Returns:
        The series, and conflicts that leave the other arms free to go on.

    Raises:
        ConflictError: The data contradict the design.
        InputError: The experiment could not know when it ends.
    """
    by_name = _by_name(state, data)
    conflicts = _add_tests(state, by_name)
    metrics = list(dict.fromkeys(test.metric for test in state.tests))
    sent = list(dict.fromkeys(metric for metric, _ in by_name))
    if set(metrics).isdisjoint(sent):
        if not metrics:
            raise InputError(f"experiment {shown(state.name)} has only guardrails, and no metric")
        refuse(state, f"is on {listed(metrics)}, but now comes with {listed(sent)}")
    shift = _shift(state, data)
    matched = {}
    for test in state.tests:
        series = by_name.get((test.metric, test.arm))
        if series is None:
            continue
        series = _as_designed(test, series, by_name)
        series = _of_this_run(state, _shifted(series, shift), data)
        if series.readings:
            matched[test.id] = series
    for primary, *rest in state.arms():
        if (series := matched.get(primary.id)) is not None and primary.running:
            _settle_plan(state, primary, series, data, shift, may_guess)
            _check_added_arm(primary, series, matched, state)
        for test in rest:
            test.plan = primary.plan
    if state.first_day is None and not state.launched:
        days = [series.readings[0].day for series in matched.values()]
        known_days = [day for day in days if not math.isnan(day)]
        state.first_day = min(known_days, default=None)
    return matched, conflicts


def _roles(design: Design) -> list[tuple[str, Role]]:
    """Each declared metric with its role, the primary first."""
    roles: list[tuple[str, Role]] = [(design.primary, "primary")]
    roles += [(metric, "other") for metric in design.other_metrics]
    roles += [(metric, "guardrail") for metric in design.guardrails]
    return roles


def _by_name(state: State, data: Data) -> _ByName:
    """The series by metric and arm, after each side has taken the names that only the other has.

    An experiment may start with an unnamed arm or metric, and a look may come without names.
    """
    if len(data.series) > MAX_TESTS:
        raise LimitError(f"an experiment has at most {MAX_TESTS:,} arms times metrics")
    if not state.tests:
        return {(series.metric, series.arm): series for series in data.series}
    first = state.first_arm
    beside = {test.metric for test in state.tests if test.role != "primary"}
    free = [
        series for series in data.series if not series.guardrail and series.metric not in beside
    ]
    arms = list(dict.fromkeys(series.arm for series in data.series))
    if first.metric == UNNAMED and free:
        for test in state.primaries:
            test.metric = free[0].metric
    if first.arm == UNNAMED:
        if len(arms) > 1 and state.launched:
            refuse(state, f"has had looks at one arm, but now comes with {len(arms)}")
        for test in state.tests:
            test.arm = arms[0]
    elif arms == [UNNAMED] and len(state.primaries) > 1:
        raise InputError(f"experiment {shown(state.name)} has several arms; give each its name")
    return {
        (series.metric or first.metric, series.arm or first.arm): series for series in data.series
    }


def _add_tests(state: State, by_name: _ByName) -> list[str]:
    """Give a test to each series that has none, if that is not a choice made on the data.

    Returns:
        A conflict for each arm that came too late, and was left out.
    """
    tested = {(test.metric, test.arm) for test in state.tests}
    if tested.issuperset(by_name):
        return []
    roles = {test.metric: test.role for test in state.tests}
    _check_primary(state, by_name, roles)
    arms = {test.arm for test in state.primaries}
    controls = {test.control for test in state.tests}
    first_on = {test.metric: test for test in reversed(state.tests)}
    launched = state.launched
    all_run = all(test.running for test in state.primaries)
    conflicts = {}
    for (metric, arm), series in by_name.items():
        if (metric, arm) in tested or arm in controls:
            continue
        # Once an arm has ended, a new test's level would depend on that sibling's outcome.
        is_late = launched and not (all_run and _was_there_at_launch(state, series))
        role = roles.get(metric) or _role_of_new(series, roles, state.design, is_late)
        if role is None:
            continue
        if role == "primary" and is_late:
            conflicts[arm] = (
                f"experiment {shown(state.name)} has no arm {shown(arm)}, so its rows were left "
                "out; add the arm to the experiment, with a control of its own"
            )
            continue
        if role != "primary" and arm not in arms:
            continue
        roles[metric] = role
        arms.add(arm)
        test = declared_test(state, metric, arm, role)
        like = first_on.setdefault(metric, test)
        test.side = like.side
        test.margin = like.margin
        state.tests.append(test)
    return list(conflicts.values())


def _check_primary(state: State, by_name: _ByName, roles: dict[str, Role]) -> None:
    """The data's first metric was taken as primary. If its rows were late, that was another."""
    metrics = (metric for (metric, _), series in by_name.items() if not series.guardrail)
    first = next(metrics, None)
    if first is not None and first not in roles and state.running and not state.design.metric:
        refuse(
            state,
            f"has the primary metric {shown(state.first_arm.metric)}, but now comes with "
            f"{shown(first)} first; name the primary metric first, or restart the experiment",
        )


def _role_of_new(
    series: Series, roles: dict[str, Role], design: Design, is_late: bool
) -> Role | None:
    """A guardrail can only veto, so it may come at any time. A metric must come at the start."""
    if series.guardrail:
        return "guardrail"
    if not roles:
        return "primary"
    if design.metric or is_late:
        return None
    return "other"


def _was_there_at_launch(state: State, series: Series) -> bool:
    """Whether an arm's first rows are of the first day, and only reached the table late."""
    if state.first_day is None or not series.readings:
        return False
    return series.readings[0].day <= state.first_day


def _as_designed(test: Test, series: Series, by_name: _ByName) -> Series:
    """The series for the test's own question. What the data leave unsaid, the design settles."""
    if test.last is None and test.running:
        if series.lower_is_better:
            test.side = -1
        test.margin = test.margin or series.margin
        test.across = series.across
        test.peeked = series.peeked
        test.can_win = series.sign in (0, test.side)
        if not test.started:
            test.context = series.context
        if not test.added:
            test.control = test.control or series.control
    if not test.running:
        changed = series.margin != test.margin or test.added
        if changed and series.against:
            return _recompared(test, series, by_name)
        return series
    if series.lower_is_better and test.side > 0:
        _changed(test, "higher as better", "lower as better")
    if series.margin not in (0, test.margin):
        _changed(test, f"the margin {test.margin:g}", f"{series.margin:g}")
    other_control = series.control not in (None, test.control) and test.control is not None
    if series.margin == test.margin and not other_control:
        return series
    if series.against is None:
        _changed(test, "another margin or control", "a platform's own test")
    return _recompared(test, series, by_name)


def _recompared(test: Test, series: Series, by_name: _ByName) -> Series:
    """The series worked out anew from its totals, with the test's own control and margin.

    An added arm has no looks until its own control is in the data.
    """
    assert series.against is not None
    control = by_name.get((test.metric, test.control or UNNAMED))
    if control is None and series.control not in (None, test.control) and test.running:
        if not test.added:
            _changed(test, f"the control {shown(test.control)}", shown(series.control))
        return replace(series, readings=[])
    return series.against(series, control, test.margin)


def _shift(state: State, data: Data) -> float:
    """What to add to the data's days. A table of today's rows alone counts them from yesterday."""
    if data.origin is None:
        return 0.0
    if state.origin is None:
        state.origin = data.origin
        state.dated = data.dated
    return data.origin - state.origin


def _shifted(series: Series, shift: float) -> Series:
    if not shift:
        return series
    readings = [replace(reading, day=reading.day + shift) for reading in series.readings]
    return replace(series, readings=readings)


def _of_this_run(state: State, series: Series, data: Data) -> Series:
    """After a restart, only the looks since, with their days counted from it."""
    if state.earlier is None:
        return series
    last = state.earlier.last
    cut = last.day
    if state.earlier.origin is not None and state.origin is not None:
        cut += state.earlier.origin - state.origin
    if not data.history or not cut > 0:
        unseen = [each for each in series.readings if not each.repeats(last)]
        return replace(series, readings=unseen)
    state.offset = cut
    later = [each for each in series.readings if each.day > cut]
    readings = [replace(each, day=each.day - cut) for each in later]
    if readings and not state.launched and readings[0].units > last.units:
        refuse(
            state,
            f"was restarted at {last.units:,.0f} units, and its next look has "
            f"{readings[0].units:,.0f}; count only the units since the restart. If it does, "
            "send that look by itself",
        )
    return replace(series, readings=readings)


def _settle_plan(
    state: State, test: Test, series: Series, data: Data, shift: float, may_guess: bool
) -> None:
    """A plan is fixed by the first look that counts.

    Until then it comes from the design, or else from the data's planned size or end date. After
    that, data with another size are a conflict.

    Args:
        shift: What was added to the data's days.
        may_guess: As for `match`.
    """
    size = series.planned_size
    has_counted = test.last is not None
    if test.plan is not None and (has_counted or state.design.plan() is not None):
        cut_short = data.ended and state.design.plan() is None
        if size not in (None, test.plan.size) and not test.added and not cut_short:
            planned = "no size" if test.plan.size is None else f"{test.plan.size:,.0f} units"
            _changed(test, f"a plan of {planned}", f"{size or 0:,.0f}")
        return
    if not data.looks:
        return
    days = None
    if data.end_day is not None:
        days = data.end_day + shift - state.offset
    if data.ended or (size is None and days is None and may_guess):
        test.plan = _plan_of_history(state.design, series.readings, size)
    elif size is None and days is None:
        raise InputError(
            f"experiment {shown(state.name)} has no plan, and a decision is for good; give "
            f"{argument('planned_size')}, or {argument(data.end_argument, True)} if these are its "
            "last totals"
        )
    elif days is None:
        test.plan = state.design.plan(size)
    else:
        # An end date leaves no time beyond it.
        design = state.design if size else replace(state.design, longest=1.0)
        test.plan = design.plan(size, max(days, 1e-9) / design.longest)


def _plan_of_history(design: Design, readings: list[Reading], size: float | None) -> Plan | None:
    """An experiment that arrives ended is taken at its word: its last look was its planned end."""
    sizes = [each.units for each in readings if not math.isnan(each.units)]
    reached = max([*sizes, _SMALLEST_PLAN])
    if size is None and len(readings) == 1:
        return None
    size = min(size or math.inf, reached)
    longest = min(design.longest, reached / size)
    days = [each.day for each in readings if not math.isnan(each.day)]
    last_day = max(days, default=0.0)
    min_size = design.min_size and min(design.min_size, size)
    min_days = min(design.min_days, last_day)
    design = replace(design, longest=longest, min_size=min_size, min_days=min_days)
    return design.plan(size)


def _check_added_arm(test: Test, series: Series, matched: Matched, state: State) -> None:
    """An added arm's control may hold no unit that anybody had seen."""
    first = matched.get(state.first_arm.id)
    if not test.added or test.last is not None or first is None:
        return
    own = series.readings[-1]
    whole = first.readings[-1]
    if own.control_units == whole.control_units:
        refuse(
            state,
            f"has as many units in {shown(test.control)} as in its first control; that must hold "
            f"only the units since arm {shown(test.arm)} was added",
        )


def _changed(test: Test, stored: str, sent: str) -> NoReturn:
    raise ConflictError(
        f"test {shown(test.id)} has {stored}, but now comes with {sent}; a design that changes "
        "between looks voids the result, so send it as it was, or restart the experiment"
    )
