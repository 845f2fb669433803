"""A stream's calls on single tests and groups, when they concern an experiment.

Evidence with a better direction makes its test an arm of an experiment, so that only a gain earns
wealth. A call on a test that an experiment holds changes that experiment.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import orjson

from alphainvest.errors import ConflictError
from alphainvest.experiments import lifecycle, looking, single, sources
from alphainvest.experiments.design import UNNAMED, Design
from alphainvest.experiments.evidence import one_sided, series_of
from alphainvest.experiments.readings import Data
from alphainvest.experiments.records import Role
from alphainvest.experiments.state import State, Test, opened
from alphainvest.experiments.writer import NO_GROUP, Writer
from alphainvest.inputs.values import WEIGHTS
from alphainvest.records import Decision, Evidence
from alphainvest.stream import events
from alphainvest.stream.operations import Operation, check_valid
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import StoredTest
from alphainvest.wording import shown
from alphainvest_storage.rows import Event

_GIVING_UP: dict[str, lifecycle.GivingUp] = {
    events.ABANDON: lifecycle.abandon,
    events.CANCEL: lifecycle.cancel,
    events.INVALID: lifecycle.abandon,
    events.RETRACT: lifecycle.retract,
}
_MOST_ARMS = 50
"""The tickets of a larger group are taken for experiments of their own."""


def answer(pending: PendingWrite, operation: Operation) -> Decision:
    """Apply one operation, to an experiment if it concerns one.

    The operation goes to the ledger as it is unless an experiment holds its test, or its evidence
    has a better direction and so begins one.
    """
    writer = Writer(pending)
    stored = pending.snapshot.tests([operation.id]).get(operation.id)
    evidence = operation.evidence
    if operation.kind == events.HOLD:
        return _plain(pending, one_sided(operation))
    if stored is None and operation.kind == events.TEST and not _has_direction(evidence):
        return _plain(pending, operation)
    state, tests = find(writer, operation.id, stored)
    if operation.kind in _GIVING_UP and not _has_direction(evidence):
        if state is None:
            return _plain(pending, operation)
        return _give_up(writer, state, tests, operation)
    if state is None:
        if not _has_direction(evidence) or not _can_join(pending, operation, stored):
            return _plain(pending, operation)
        state, tests = _new(writer, operation, stored)
    if len(tests) > 1:
        raise ConflictError(
            f"experiment {shown(state.name)} has several arms; send the id of one, such as "
            f"{shown(tests[0].id)}"
        )
    if operation.id == tests[0].harm_id:
        raise ConflictError(
            f"test {shown(operation.id)} is the test for a harm that goes with an arm, and ends "
            f"with it; send the data to {shown(tests[0].id)}"
        )
    if operation.kind == events.TEST and stored is not None:
        _check_same_start(pending, operation)
    _take(writer, state, {tests[0].id: operation}, operation.group)
    return decision_of(pending, tests[0])


def answer_group(
    pending: PendingWrite, ends: list[Operation], guardrails: Sequence[Evidence]
) -> list[Decision] | None:
    """Decide a group whose first member is of the primary metric. None if it is no experiment.

    Args:
        ends: Each member's finish, or its being invalid.
        guardrails: Evidence that can veto an arm. The ledger has no test for it.

    Returns:
        A decision for each of `ends`, in their order.
    """
    valid = [end for end in ends if end.kind == events.FINISH]
    stored = pending.snapshot.tests(end.id for end in ends)
    writer = Writer(pending)
    name = ends[0].group or ""
    state = writer.find(name)
    if state is None and any(_is_used(pending, each) for each in stored.values()):
        return None
    primary = ends[0].context.get("metric")
    members = [_member(end, name, primary) for end in valid]
    # With no valid primary test an arm cannot win, so its other members are not tested either.
    arms = {test.arm for test in members if test.role == "primary"}
    if state is None or not state.groups:
        context = sources.shared_context(end.context for end in ends)
        state = State(name, Design(context=context), time.time())
        state.tests = [test for test in members if test.arm in arms]
        state.tests += _guardrails(state, guardrails)
    else:
        _check_members(state, [it.id for it in members if it.arm in arms or it.id not in stored])
    by_id = {end.id: end for end in valid}
    by_id |= {
        f"{name}/{each.name}": Operation(events.FINISH, name, each.p_value, evidence=each)
        for each in guardrails
    }
    tests = {test.id: test for test in state.tests}
    if tests:
        sent = {key: by_id[key] for key in tests if key in by_id}
        _take(writer, state, sent, name)
    decisions = []
    for end in ends:
        if end.id in tests:
            decisions.append(decision_of(pending, tests[end.id]))
        else:
            decisions.append(_plain(pending, _untested(end)))
    return decisions


def find(
    writer: Writer, test_id: str, stored: StoredTest | None
) -> tuple[State | None, list[Test]]:
    """The experiment that holds a test, with that test; or that has its name, with all its arms.

    Args:
        stored: What the ledger has under this id, if anything.
    """
    names = [test_id]
    if stored is not None:
        opening = stored.opening
        owner = events.load(opening.detail).get("experiment")
        if owner:
            names = [owner]
        else:
            # A ticket was started before its experiment, so only its id or its group can tell.
            prefix = test_id.rsplit("/", 2)[0]
            names = [test_id, prefix, opening.group_id or ""]
    for state in writer.load(filter(None, names)).values():
        if stored is None and state.groups:
            return state, state.primaries
        for test in state.tests:
            if test_id in (test.id, test.harm_id) and test.started:
                return state, [test]
    return None, []


def decision_of(pending: PendingWrite, test: Test) -> Decision:
    """A test's stored answer, with its latest look while it runs."""
    found = events.decision(_stored(pending, test.id).answer)
    if not test.running or not (test.last or test.held):
        return replace(found, rejected=found.rejected and test.role == "primary")
    return replace(
        found,
        p_value=1.0 if test.p_value is None else test.p_value,
        effect=test.last.effect if test.last else None,
        interval=opened(test.interval),
        reason=test.reason,
    )


def openings(pending: PendingWrite, ids: list[str]) -> dict[str, Event]:
    """For those ids that name an experiment, or a test that it started: its (first) arm's start."""
    writer = Writer(pending)
    stored = pending.snapshot.tests(ids)
    pending.snapshot.experiments(ids)
    found = {}
    for test_id in ids:
        own = stored.get(test_id)
        if own is not None and "experiment" not in events.load(own.opening.detail):
            continue
        _, tests = find(writer, test_id, own)
        if tests:
            found[test_id] = _stored(pending, tests[0].id).opening
    return found


def refuse_running(pending: PendingWrite, ids: list[str]) -> None:
    """Refuse these ids if one of them is a running test of an experiment."""
    writer = Writer(pending)
    for test_id, stored in pending.snapshot.tests(ids).items():
        if stored.outcome is not None:
            continue
        state, _ = find(writer, test_id, stored)
        if state is not None:
            raise ConflictError(
                f"test {shown(test_id)} is an arm of the running experiment {shown(state.name)}, "
                "which a table of p-values cannot end; send its data to the experiment"
            )


def stored_decision(pending: PendingWrite, test_id: str) -> Decision | None:
    """As `decision_of`, for a test of the ledger. None if no experiment holds it."""
    _, tests = find(Writer(pending), test_id, _stored(pending, test_id))
    if tests and tests[0].id == test_id:
        return decision_of(pending, tests[0])
    return None


def looks_at(pending: PendingWrite, test_id: str) -> list[dict[str, Any]]:
    """Every look at a test. One that came by `peek` has its p-value, design and totals too."""
    state, tests = find(Writer(pending), test_id, _stored(pending, test_id))
    if state is None or tests[0].plan is None:
        return []
    test = tests[0]
    found = []
    for event in pending.snapshot.experiment_log(state.name):
        data = orjson.loads(event.data or b"{}")
        sent = data.get("looks", {}).get(test.id, {})
        for day, size, *_ in data.get("path", {}).get(test.id, []):
            look = {"at": events.moment(event.at), "day": day, "size": size}
            found.append(look | sent)
    return found


def _stored(pending: PendingWrite, test_id: str) -> StoredTest:
    """A test that the ledger is known to have."""
    return pending.snapshot.tests([test_id])[test_id]


def _has_direction(evidence: Evidence | None) -> bool:
    return evidence is not None and evidence.has_direction


def _plain(pending: PendingWrite, operation: Operation) -> Decision:
    """Apply an operation that concerns no experiment."""
    return events.decision(pending.apply([operation])[0])


def _untested(end: Operation) -> Operation:
    """The ending of a member that is invalid, or whose arm is, as one that decides nothing."""
    if end.kind == events.INVALID:
        return end
    detail = {"reason": "the experiment's primary metric is invalid"}
    return end._replace(
        kind=events.INVALID, p_value=None, e_value=None, detail=detail, evidence=None
    )


def _can_join(pending: PendingWrite, operation: Operation, stored: StoredTest | None) -> bool:
    """Whether a test may become an arm: it is new and comes whole, or is an unused ticket."""
    if stored is None:
        return operation.kind == events.TEST
    return not _is_used(pending, stored)


def _is_used(pending: PendingWrite, stored: StoredTest) -> bool:
    """Whether a test has had data outside any experiment, or was started by release 0.1."""
    return stored.outcome is not None or stored.peeked or pending.is_before_upgrade(stored.opening)


def _new(
    writer: Writer, operation: Operation, stored: StoredTest | None
) -> tuple[State, list[Test]]:
    """An experiment for a new test or for a ticket. The tickets of a group are its arms."""
    pending = writer.pending
    name, members = operation.id, [operation.id]
    context = operation.context if stored is None else events.load(stored.opening.context)
    if stored is not None and (group := stored.opening.group_id) and not writer.find(group):
        starts = pending.snapshot.groups([group])
        siblings = pending.snapshot.tests(start.test_id for start in starts)
        unused = [each for each, test in siblings.items() if not _is_used(pending, test)]
        if len(unused) <= _MOST_ARMS:
            name, members = group, unused
    if writer.find(name):
        raise ConflictError(f"there is an experiment {shown(name)}; give the test another id")
    state = State(name, Design(context=context), time.time())
    metrics = {_names(member, name)[0] for member in members}
    for member in members:
        if len(metrics) == 1:
            metric, arm = _names(member, name)
        else:
            metric, arm = UNNAMED, member
        state.tests.append(Test(member, arm, metric, "primary"))
    writer.adopt(state)
    return state, [test for test in state.tests if test.id == operation.id]


def _names(test_id: str, experiment: str) -> tuple[str, str]:
    """The metric and the arm in an id of the form experiment/metric/arm."""
    if test_id == experiment:
        return UNNAMED, UNNAMED
    metric, _, arm = test_id.removeprefix(f"{experiment}/").rpartition("/")
    return metric, arm


def _member(end: Operation, name: str, primary: Any) -> Test:
    """Members that do not say their metric are all taken for arms."""
    metric = end.context.get("metric")
    arm = end.id.removeprefix(f"{name}/")
    if not isinstance(metric, str) or not arm.startswith(f"{metric}/"):
        return Test(end.id, arm, UNNAMED, "primary", context=end.context)
    role: Role = "primary" if metric == primary else "other"
    return Test(end.id, arm.removeprefix(f"{metric}/"), metric, role, context=end.context)


def _guardrails(state: State, guardrails: Sequence[Evidence]) -> list[Test]:
    """A test for each guardrail's evidence whose arm has a valid primary test."""
    arms = {test.arm for test in state.primaries}
    tests = []
    for evidence in guardrails:
        metric = str(evidence.context.get("metric"))
        arm = evidence.name.removeprefix(f"{metric}/")
        if arm in arms:
            test_id = f"{state.name}/{evidence.name}"
            tests.append(Test(test_id, arm, metric, "guardrail"))
    return tests


def _check_members(state: State, members: list[str]) -> None:
    if strangers := set(members) - {test.id for test in state.tests}:
        raise ConflictError(
            f"experiment {shown(state.name)} has no test {shown(min(strangers))}, and a member "
            "cannot join after its siblings' data were seen"
        )


def _check_same_start(pending: PendingWrite, operation: Operation) -> None:
    """Send the start again, so that the ledger refuses it if it is not the stored one."""
    start = operation._replace(kind=events.START, p_value=None, evidence=None)
    pending.apply([start])


def _take(writer: Writer, state: State, sent: dict[str, Operation], group: str | None) -> None:
    """Give each of some tests its outcome or its look.

    This is the whole write: it checks the data, starts what is new, and stores the state.

    Args:
        sent: The operation for each test, by the test's id.
        group: The group in which new tests start. With None they start alone.
    """
    data = Data([])
    tests = [test for test in state.tests if test.id in sent]
    arms = {arm[0].arm: arm for arm in state.arms()}
    for test in tests:
        operation = sent[test.id]
        if not test.started:
            check_valid(test.id, operation.evidence)
        series = series_of(operation, test, data)
        if not data.looks:
            _check_single_look(test, operation)
            for each in arms.pop(test.arm, ()):
                each.plan = None
        data.series.append(series)
    admitted = looking.admit(writer, state, data)
    if admitted.conflicts:
        raise ConflictError(admitted.conflicts[0])
    if single.is_older_look(writer.pending.snapshot, admitted):
        return
    _check_grown(admitted)
    first = next(iter(sent.values()))
    weights = {name: first.detail[name] for name in WEIGHTS if name in first.detail}
    step = looking.take(writer, admitted, group or NO_GROUP, **weights)
    more = {}
    if data.looks:
        more["looks"] = {test.id: _record_of_look(test, sent[test.id]) for test in tests}
    writer.finish(state, "look", step, **more)


def _record_of_look(test: Test, operation: Operation) -> dict[str, Any]:
    """What `looks_at` gives back of a look that came by `peek`."""
    sent: dict[str, Any] = operation.detail.get("look", {})
    return {"p_value": test.p_value, "e_value": None} | sent


def _check_single_look(test: Test, operation: Operation) -> None:
    """A p-value for one look may end a planned test only if that has had no other."""
    if test.outcome in ("abandoned", "cancelled"):
        raise ConflictError(f"test {shown(test.id)} is {test.outcome}, which is final; restart it")
    has_had_looks = test.plan is not None and (test.last or test.restatements)
    if has_had_looks or operation.kind == events.LOOK:
        raise ConflictError(
            f"test {shown(test.id)} is an arm of an experiment with looks, so only its sequential "
            "test can finish it: another p-value would be a second chance at the same level"
        )


def _check_grown(admitted: looking.Admitted) -> None:
    """Refuse totals that have shrunk. A table's would only be passed over."""
    for test in admitted.state.tests:
        series = admitted.matched.get(test.id)
        if not (series and test.running and test.last):
            continue
        units = series.readings[-1].units
        if units < test.last.units:
            raise ConflictError(
                f"test {shown(test.id)} had {test.last.units:g} units at its last look, but now "
                f"has {units:g}; send totals since the start, in time order, "
                "or restate the experiment"
            )


def _give_up(writer: Writer, state: State, tests: list[Test], operation: Operation) -> Decision:
    """An arm's other tests go with it. A test of another metric goes alone."""
    arms = {test.arm for test in tests if test.role == "primary"}
    chosen = [test for test in state.tests if test.arm in arms] or tests
    kind = events.ABANDON if operation.kind == events.INVALID else operation.kind
    step = _GIVING_UP[kind](state, operation.detail.get("reason"), chosen)
    writer.finish(state, kind, step)
    return decision_of(writer.pending, tests[0])
