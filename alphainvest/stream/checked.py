"""A user's call on single tests or on a group, as checked operations."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import asdict
from typing import Any

from alphainvest.errors import InputError, LimitError
from alphainvest.inputs import values
from alphainvest.inputs.sortedness import MIN_ROWS
from alphainvest.records import Evidence, EvidenceGroup, Look, Ticket
from alphainvest.stream.events import ABANDON, FINISH, HOLD, INVALID, LOOK, START, TEST, load
from alphainvest.stream.operations import NOTHING, Operation, bounded_json, check_valid
from alphainvest.wording import shown


def start(test: Any, context: Any, group: Any, **declared: Any) -> Operation:
    """Start a test. `declared` has its lag and weights, each None if it was not given."""
    detail: dict[str, Any] = {}
    for name, value in declared.items():
        if value is not None:
            check = values.check_count if name == "lag" else values.check_amount
            detail[name] = check(value, name)
    if group is not None:
        group = values.check_name(group, "group")
    return _about(test, START, group=group, context=values.check_context(context), detail=detail)


def finish(test: Any, outcome: Any, e_value: Any = None) -> Operation:
    """Finish a test with a p-value, an e-value or Evidence."""
    if hasattr(outcome, "evidence"):
        raise InputError("this result holds several p-values; send it with test_group")
    if not isinstance(outcome, Evidence):
        return _about(test, FINISH, **_result(outcome, e_value))
    if outcome.invalid or not isinstance(outcome.p_value, float) or math.isnan(outcome.p_value):
        check_valid(test, outcome)  # otherwise it is refused later, unless it is a repeat
    if outcome.invalid:
        return _about(test, INVALID, detail=_reason(outcome.invalid))
    result = _result(outcome.p_value, outcome.e_value if e_value is None else e_value)
    detail = NOTHING if outcome.look is None else _look(outcome.look)
    return _about(test, FINISH, **result, detail=detail, evidence=outcome)


def whole(
    id: Any,
    p_value: Any = None,
    context: Any = None,
    group: Any = None,
    *,
    e_value: Any = None,
    lag: Any = None,
    prior_weight: Any = None,
    penalty_weight: Any = None,
) -> Operation:
    """Start and finish a test at once. The caller's context wins over the evidence's own."""
    end = finish(id, p_value, e_value)
    if isinstance(p_value, Evidence) and p_value.context:
        context = {**p_value.context, **values.check_context(context)}
    weights = {"prior_weight": prior_weight, "penalty_weight": penalty_weight}
    begin = start(id, context, group, **weights, lag=lag)
    kind = TEST if lag is None else HOLD
    return end._replace(
        kind=INVALID if end.kind == INVALID else kind,
        group=begin.group,
        context=begin.context,
        detail={**begin.detail, **end.detail},
    )


def look(test: Any, evidence: Any) -> Operation:
    """Look at a running test's data so far."""
    operation = finish(test, evidence)
    if operation.kind == INVALID:
        return operation._replace(kind=ABANDON, evidence=evidence)
    if "look" not in operation.detail:
        raise InputError(
            "peek needs a p-value that stays valid however often it is looked at; "
            "get one from alphainvest.ab.sequential"
        )
    return operation._replace(kind=LOOK)


def give_up(kind: str, test: Any, reason: Any) -> Operation:
    """Abandon, cancel or retract a test."""
    return _about(test, kind, detail=_reason(reason))


def start_group(group: Any, ids: Any, context: Any, **weights: Any) -> list[Operation]:
    """Start tests together. `ids` may map each id to a context of its own."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Sized):
        raise InputError(f"ids is {shown(ids)}; it must be a list of ids")
    check_row_count(len(ids))
    shared = values.check_context(context)
    group = values.check_name(group, "group")
    listed: Any = ids
    members = ids.items() if isinstance(ids, Mapping) else [(member, None) for member in listed]
    starts = [
        start(member, shared | values.check_context(own), group, **weights)._replace(joined=True)
        for member, own in members
    ]
    _check_distinct(starts)
    return starts


def whole_group(
    group: Any, members: Any, context: Any, **weights: Any
) -> tuple[list[Operation], list[Operation]]:
    """The starts of a group's valid tests, and then an ending for each member."""
    spelt = group if isinstance(group, str) else values.check_name(group, "group")
    tests = [
        whole(f"{spelt}/{name}", outcome, context, spelt, **weights)
        for name, outcome in _named(members)
    ]
    _check_distinct(tests)
    starts, ends = [], []
    for member in tests:
        if member.kind == TEST:
            declared = {name: member.detail[name] for name in weights if name in member.detail}
            starts.append(member._replace(kind=START, detail=declared, joined=True))
            member = member._replace(kind=FINISH)
        ends.append(member)
    return starts, ends


def objection(members: list[Operation], trust: Any) -> InputError | None:
    """The order guard's refusal of a group, if it has one."""
    p_values = [member.p_value for member in members if member.p_value is not None]
    if len(p_values) < MIN_ROWS:
        return None
    from alphainvest.inputs.table import check_tests

    return check_tests({"p_value": p_values, "group": 0}, trust=trust, may_be_stored=True).objection


def check_row_count(count: int) -> None:
    """Refuse a call with too many tests."""
    if count > values.MAX_ROWS_PER_CALL:
        raise LimitError(
            f"there are {count:,} tests; one call takes at most {values.MAX_ROWS_PER_CALL:,}, "
            "so send them in parts"
        )


def _about(test: Any, kind: str, **fields: Any) -> Operation:
    given = test.id if isinstance(test, Ticket) else test
    name = values.check_name(given)
    spelling = given if isinstance(given, str) and given != name else None
    return Operation(kind, name, spelling=spelling, **fields)


def _result(p_value: Any, e_value: Any) -> dict[str, Any]:
    if e_value is not None:
        e_value = values.check_amount(e_value, "e_value")
    if p_value is not None or e_value is None:
        p_value = values.check_p_value(p_value)
    return {"p_value": p_value, "e_value": e_value}


def _named(members: Any) -> list[tuple[Any, Any]]:
    if isinstance(members, EvidenceGroup):
        members = members.evidence
    if isinstance(members, Sized):
        check_row_count(len(members))
    if hasattr(members, "items"):
        return list(members.items())
    if isinstance(members, Sequence) and all(isinstance(each, Evidence) for each in members):
        return [(each.name or number, each) for number, each in enumerate(members, 1)]
    raise InputError("a group is a fit, an experiment, a list of Evidence or a dict of p-values")


def _check_distinct(operations: list[Operation]) -> None:
    seen = set()
    for operation in operations:
        if operation.id in seen:
            raise InputError(f"id {shown(operation.id)} is in the group twice")
        seen.add(operation.id)


def _reason(reason: Any) -> Mapping[str, Any]:
    return NOTHING if reason is None else {"reason": values.check_text(str(reason), "reason")}


def _look(look: Look) -> Mapping[str, Any]:
    if values.check_amount(look.size, "the look's size") >= values.LARGEST:
        raise InputError(f"the look's size is {shown(look.size)}; it must be a finite number")
    fields = asdict(look) | {"size": _plain_number(look.size), "final": bool(look.final)}
    try:
        # Through JSON and back, so that it compares equal to the same look read from the log.
        return load(bounded_json({"look": fields}, "the look"))
    except TypeError as error:
        raise InputError(f"a look's design and totals must be plain JSON: {error}") from None


def _plain_number(number: Any) -> float:
    return number if type(number) is int and number < 2**53 else float(number)
