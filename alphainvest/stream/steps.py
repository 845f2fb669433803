"""A user's call as checked steps."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import asdict
from typing import Any, NamedTuple

from alphainvest.context.table import Record
from alphainvest.errors import InputError, LimitError
from alphainvest.inputs import values
from alphainvest.records import Evidence, EvidenceGroup, Ticket
from alphainvest.stream.entries import ABANDON, FINISH, HOLD, INVALID, LOOK, START, TEST, dump, load

INPUTS = ("lag", *values.WEIGHTS)
"""What a test may declare at its start, beside its group and context."""

_NOTHING: Mapping[str, Any] = {}


class Step(NamedTuple):
    """One thing that should happen to one test.

    Attributes:
        detail: The test's inputs, a reason, or a look: whatever the event keeps as JSON.
        joined: Whether the test starts together with the one before it, as one group.
    """

    kind: str
    id: str
    p_value: float | None = None
    e_value: float | None = None
    group: str | None = None
    context: Record = _NOTHING
    detail: Mapping[str, Any] = _NOTHING
    joined: bool = False
    evidence: Evidence | None = None


def start_step(test: Any, context: Any, group: Any, inputs: Mapping[str, Any] = _NOTHING) -> Step:
    """Start a test. Inputs that are None are left out."""
    detail = {
        name: (values.check_count if name == "lag" else values.check_amount)(value, name)
        for name, value in inputs.items()
        if value is not None
    }
    group = None if group is None else values.check_name(group, "group")
    return Step(START, values.check_name(test), None, None, group, _context(context), detail)


def finish_step(test: Any, outcome: Any, e_value: Any = None) -> Step:
    """Finish a test with a p-value, an e-value or Evidence."""
    test = _started(test)
    evidence = _single(outcome)
    if evidence is not None:
        if evidence.refused:
            raise InputError(f"test {values.shown(test)} has no valid p-value: {evidence.refused}")
        if evidence.invalid:
            return Step(INVALID, test, detail=_reason(evidence.invalid))
        outcome, e_value = evidence.p_value, evidence.e_value if e_value is None else e_value
    e = None if e_value is None else values.check_amount(e_value, "e_value")
    p = None if outcome is None and e is not None else values.check_p_value(outcome)
    look = _NOTHING if evidence is None or evidence.look is None else _look(evidence)
    return Step(FINISH, test, p, e, detail=look, evidence=evidence)


def whole_step(
    test: Any, outcome: Any, e_value: Any, context: Any, group: Any, inputs: Mapping[str, Any]
) -> Step:
    """Start and finish a test at once. The caller's context wins over the evidence's own."""
    end = finish_step(test, outcome, e_value)
    if (evidence := _single(outcome)) is not None and evidence.context:
        context = {**evidence.context, **values.check_context(context)}
    begin = start_step(test, context, group, inputs)
    kind = INVALID if end.kind == INVALID else HOLD if "lag" in begin.detail else TEST
    detail = {**begin.detail, **end.detail}
    return Step(
        kind, end.id, end.p_value, end.e_value, begin.group, begin.context, detail, False, evidence
    )


def look_step(test: Any, evidence: Any) -> Step:
    """Look at a running test's data so far."""
    step = finish_step(test, evidence)
    if step.kind != INVALID and "look" not in step.detail:
        raise InputError(
            "peek needs a p-value that stays valid however often it is looked at; "
            "get one from alphainvest.ab.sequential"
        )
    return step._replace(kind=ABANDON if step.kind == INVALID else LOOK)


def abandon_step(test: Any, reason: Any) -> Step:
    """Give up a running test."""
    return Step(ABANDON, _started(test), detail=_reason(reason))


def group_starts(group: Any, ids: Any, context: Any) -> list[Step]:
    """Start tests together. `ids` may map each id to a context of its own."""
    if isinstance(ids, str | bytes) or not hasattr(ids, "__len__"):
        raise InputError(f"ids is {values.shown(ids)}; it must be a list of ids")
    check_row_count(len(ids))
    shared, group = values.check_context(context), values.check_name(group, "group")
    own = ids.items() if isinstance(ids, Mapping) else [(test, None) for test in ids]
    steps = [start_step(test, shared | values.check_context(each), group) for test, each in own]
    return [step._replace(joined=True) for step in _distinct(steps)]


def group_steps(group: Any, members: Any, context: Any) -> tuple[list[Step], list[int]]:
    """Start a group's tests, then finish them; also, which step answers for each member."""
    group = values.check_name(group, "group")
    whole = _distinct(
        [
            whole_step(f"{group}/{name}", outcome, None, context, group, _NOTHING)
            for name, outcome in _named(members)
        ]
    )
    starts = [
        Step(START, step.id, group=group, context=step.context, joined=True)
        for step in whole
        if step.kind == TEST
    ]
    ends = [step._replace(kind=FINISH) if step.kind == TEST else step for step in whole]
    return starts + ends, list(range(len(starts), len(starts) + len(ends)))


def check_row_count(count: int) -> None:
    """Refuse a call with too many tests."""
    if count > values.MAX_ROWS_PER_CALL:
        raise LimitError(
            f"there are {count:,} tests; one call takes at most {values.MAX_ROWS_PER_CALL:,}, "
            "so send them in parts"
        )


def _started(test: Any) -> str:
    return test.id if isinstance(test, Ticket) else values.check_name(test)


def _named(members: Any) -> list[tuple[Any, Any]]:
    members = members.evidence if isinstance(members, EvidenceGroup) else members
    if isinstance(members, Sized):
        check_row_count(len(members))
    if hasattr(members, "items"):
        return list(members.items())
    if isinstance(members, Sequence) and all(isinstance(each, Evidence) for each in members):
        return [(each.name or number, each) for number, each in enumerate(members, 1)]
    raise InputError("a group is a fit, an experiment, a list of Evidence or a dict of p-values")


def _distinct(steps: list[Step]) -> list[Step]:
    seen = set()
    for step in steps:
        if step.id in seen:
            raise InputError(f"id {values.shown(step.id)} is in the group twice")
        seen.add(step.id)
    return steps


def _single(outcome: Any) -> Evidence | None:
    if isinstance(outcome, Evidence):
        return outcome
    if hasattr(outcome, "evidence"):
        raise InputError("this result holds several p-values; send it with test_group")
    return None


def _context(context: Any) -> Record:
    record = values.check_context(context)
    context_text(record)
    return record


def context_text(record: Record) -> str | None:
    """A context as the log keeps it."""
    return _bounded(dump(record), "context")


def _bounded(text: str | None, what: str) -> str | None:
    if text is not None and len(text) > values.MAX_JSON_CHARACTERS:
        raise LimitError(
            f"{what} takes {len(text):,} characters as JSON; "
            f"the limit is {values.MAX_JSON_CHARACTERS:,}"
        )
    return text


def _reason(reason: Any) -> Mapping[str, Any]:
    return _NOTHING if reason is None else {"reason": values.check_text(str(reason), "reason")}


def _look(evidence: Evidence) -> Mapping[str, Any]:
    assert evidence.look is not None
    values.check_amount(evidence.look.size, "the look's size")
    try:
        # Through JSON and back, so that it compares equal to the same look read from the log.
        return load(_bounded(dump({"look": asdict(evidence.look)}), "the look"))
    except TypeError as error:
        raise InputError(f"a look's design and totals must be plain JSON: {error}") from None


def findings(evidence: Evidence, level: float, rejected: bool) -> dict[str, Any]:
    """What the log keeps of evidence, once its level is known."""
    found: dict[str, Any] = {"method": evidence.method, "null": evidence.null}
    found["adjusted"] = evidence.adjusted
    found = {name: value for name, value in found.items() if value}
    if evidence.effect is not None and math.isfinite(evidence.effect):
        found["effect"] = float(evidence.effect)
        if rejected and evidence.higher_is_better is not None:
            higher = evidence.effect > evidence.null_value
            found["direction"] = "gain" if higher == evidence.higher_is_better else "harm"
    # A rule that decides by e-values or by batch has no level at which the interval would agree.
    agrees = 0 < level < 1 and rejected == (evidence.p_value <= level)
    if agrees and (interval := evidence.interval(level)) is not None:
        # JSON has no infinity, so an open end is kept as text.
        found["interval"] = [float(end) if math.isfinite(end) else str(end) for end in interval]
    return found
