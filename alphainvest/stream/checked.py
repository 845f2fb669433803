"""A user's call on single tests or on a group, as checked operations.

This is the edge of the package: an argument typed `object` may be anything that a caller passed,
and what comes out can be trusted. Nothing here reads the log, so a bad call takes no lock.
`Stream` documents what each argument means.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

from alphainvest.errors import InputError, LimitError
from alphainvest.inputs import values
from alphainvest.inputs.sortedness import MIN_ROWS
from alphainvest.records import Evidence, EvidenceGroup, Look, Ticket
from alphainvest.stream.events import (
    ABANDON,
    FINISH,
    HOLD,
    INVALID,
    LOOK,
    START,
    TEST,
    Detail,
    load,
)
from alphainvest.stream.operations import NOTHING, Operation, bounded_json, check_valid
from alphainvest.wording import shown

if TYPE_CHECKING:
    from alphainvest.inputs.guards import Trust


def start(test: object, context: object, group: object, **declared: object) -> Operation:
    """Start a test. `declared` has its lag and weights, each None if it was not given."""
    detail: dict[str, float] = {}
    for name, value in declared.items():
        if value is not None:
            check = values.check_count if name == "lag" else values.check_amount
            detail[name] = check(value, name)
    if group is not None:
        group = values.check_name(group, "group")
    facts = values.check_context(context)
    return _about(test, START, group=group, context=facts, detail=detail)


def finish(test: object, outcome: object, e_value: object = None) -> Operation:
    """Finish a test. Evidence that calls its own data invalid gives an `INVALID` operation.

    Args:
        test: An id or a ticket.
        outcome: A p-value or `Evidence`. It may be None if there is an e-value.
        e_value: It wins over the evidence's own.
    """
    if hasattr(outcome, "evidence"):
        raise InputError("this result holds several p-values; send it with test_group")
    if not isinstance(outcome, Evidence):
        return _about(test, FINISH, **_result(outcome, e_value))
    has_p_value = isinstance(outcome.p_value, float) and not math.isnan(outcome.p_value)
    if outcome.invalid or not has_p_value:
        check_valid(_id_of(test), outcome)  # otherwise it is refused later, unless it is a repeat
    if outcome.invalid:
        return _about(test, INVALID, detail=_reason(outcome.invalid))
    if e_value is None:
        e_value = outcome.e_value
    result = _result(outcome.p_value, e_value)
    detail = _look(outcome.look)
    return _about(test, FINISH, **result, detail=detail, evidence=outcome)


def whole(
    id: object,
    p_value: object = None,
    context: object = None,
    group: object = None,
    *,
    e_value: object = None,
    lag: object = None,
    prior_weight: object = None,
    penalty_weight: object = None,
) -> Operation:
    """Start and finish a test at once. The arguments are those of `Stream.test`.

    The caller's context wins over the evidence's own. A test with a lag becomes a `HOLD`: it is
    decided now, but the rule hears the outcome only once later tests no longer depend on it.
    """
    end = finish(id, p_value, e_value)
    if isinstance(p_value, Evidence) and p_value.context:
        context = {**p_value.context, **values.check_context(context)}
    begin = start(
        id, context, group, prior_weight=prior_weight, penalty_weight=penalty_weight, lag=lag
    )
    if end.kind == INVALID:
        kind = INVALID
    elif lag is None:
        kind = TEST
    else:
        kind = HOLD
    detail = {**begin.detail, **end.detail}
    return end._replace(kind=kind, group=begin.group, context=begin.context, detail=detail)


def look(test: object, evidence: Evidence) -> Operation:
    """Look at a running test's data so far. If the data is invalid, the test is abandoned."""
    operation = finish(test, evidence)
    if operation.kind == INVALID:
        return operation._replace(kind=ABANDON, evidence=evidence)
    if "look" not in operation.detail:
        raise InputError(
            "peek needs a p-value that stays valid however often it is looked at; "
            "get one from alphainvest.ab.sequential"
        )
    return operation._replace(kind=LOOK)


def give_up(kind: str, test: object, reason: object) -> Operation:
    """Abandon, cancel or retract a test."""
    return _about(test, kind, detail=_reason(reason))


def start_group(group: object, ids: object, context: object, **weights: object) -> list[Operation]:
    """Start tests together. `ids` may map each id to a context of its own."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Sized):
        raise InputError(f"ids is {shown(ids)}; it must be a list of ids")
    check_row_count(len(ids))
    shared = values.check_context(context)
    group = values.check_name(group, "group")
    members: Iterable[tuple[object, object]]
    if isinstance(ids, Mapping):
        members = ids.items()
    else:
        members = [(member, None) for member in cast(Iterable[object], ids)]
    starts = []
    for member, own in members:
        facts = shared | values.check_context(own)
        operation = start(member, facts, group, **weights)
        starts.append(operation._replace(joined=True))
    _check_distinct(starts)
    return starts


def whole_group(
    group: object, members: object, context: object, **weights: object
) -> tuple[list[Operation], list[Operation]]:
    """Decide a group whose results are in, under the ids "group/name".

    All members start before any ends, so that no level depends on a sibling's outcome.

    Returns:
        The starts of the valid members, and an ending for every member.
    """
    spelt = group if isinstance(group, str) else values.check_name(group, "group")
    tests = [
        whole(f"{spelt}/{name}", outcome, context, spelt, **weights)
        for name, outcome in _named(members)
    ]
    _check_distinct(tests)
    starts = []
    ends = []
    for member in tests:
        if member.kind == TEST:
            detail = member.detail
            declared = {name: detail[name] for name in weights if name in detail}
            starts.append(member._replace(kind=START, detail=declared, joined=True))
            member = member._replace(kind=FINISH)
        ends.append(member)
    return starts, ends


def objection(members: list[Operation], trust: "Trust") -> InputError | None:
    """The order guard's refusal of a group whose p-values look sorted, if it has one.

    It is returned and not raised, because a group that is stored already still gets its answers.
    """
    p_values = [member.p_value for member in members if member.p_value is not None]
    if len(p_values) < MIN_ROWS:
        return None
    from alphainvest.inputs.table import check_tests

    one_group = {"p_value": p_values, "group": 0}
    return check_tests(one_group, trust=trust, may_be_stored=True).objection


def check_row_count(count: int) -> None:
    """Refuse a call with too many tests."""
    if count > values.MAX_ROWS_PER_CALL:
        raise LimitError(
            f"there are {count:,} tests; one call takes at most {values.MAX_ROWS_PER_CALL:,}, "
            "so send them in parts"
        )


def _id_of(test: object) -> object:
    """The id as the caller spelt it, whether it came alone or in a ticket."""
    return test.id if isinstance(test, Ticket) else test


def _about(test: object, kind: str, **fields: Any) -> Operation:
    """An operation on the test that an id or a ticket names, with these other fields."""
    test = _id_of(test)
    name = values.check_name(test)
    if isinstance(test, str) and test != name:
        fields["spelling"] = test
    return Operation(kind, name, **fields)


def _result(p_value: object, e_value: object) -> dict[str, object]:
    """A test's checked p-value and e-value. Either may be missing, but not both."""
    if e_value is not None:
        e_value = values.check_amount(e_value, "e_value")
    if p_value is not None or e_value is None:
        p_value = values.check_p_value(p_value)
    return {"p_value": p_value, "e_value": e_value}


def _named(members: object) -> list[tuple[object, object]]:
    """The name and the outcome of each member. Evidence with no name is numbered from 1."""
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
    """Refuse an id that a group has twice. Ids that differ only in spelling are the same by now."""
    seen = set()
    for operation in operations:
        if operation.id in seen:
            raise InputError(f"id {shown(operation.id)} is in the group twice")
        seen.add(operation.id)


def _reason(reason: object) -> Detail:
    if reason is None:
        return NOTHING
    return {"reason": values.check_text(str(reason), "reason")}


def _look(look: Look | None) -> Detail:
    """What an event keeps of a sequential test's look, to recognise it if it is sent again."""
    if look is None:
        return NOTHING
    if values.check_amount(look.size, "the look's size") >= values.LARGEST:
        raise InputError(f"the look's size is {shown(look.size)}; it must be a finite number")
    fields = asdict(look)
    fields["size"] = _plain_number(look.size)
    fields["final"] = bool(look.final)
    try:
        # Through JSON and back, so that it compares equal to the same look read from the log.
        return load(bounded_json({"look": fields}, "the look"))
    except TypeError as error:
        raise InputError(f"a look's design and totals must be plain JSON: {error}") from None


def _plain_number(number: float) -> float:
    """A number that JSON keeps exactly, whichever numeric type it came as."""
    if type(number) is int and number < 2**53:
        return number
    return float(number)
