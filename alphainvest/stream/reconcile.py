"""Hold steps against the log: answer repeats, refuse contradictions, and keep what is new."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from alphainvest.errors import ConflictError, LimitError, NotFoundError
from alphainvest.inputs.values import MAX_LOOKS, shown
from alphainvest.rules import Rule
from alphainvest.stream.entries import (
    ABANDON,
    FINISH,
    INVALID,
    LOOK,
    START,
    STARTING,
    STATUS,
    load,
    was_peeked,
)
from alphainvest.stream.steps import INPUTS, Step
from alphainvest_storage.schema import FIRST_STEP, LAST_STEP, Event

Answer = Event | int
"""A stored event, or the index of the new step whose event will answer."""

_PEEKED = {"peeked": True}
_PEEKING = "To look at a running test more than once, use peek with a sequential test"


class Known:
    """What the log holds of one test."""

    def __init__(self, events: Iterable[Event]) -> None:
        by_step = {event.step: event for event in events}
        self.opening = by_step[FIRST_STEP]
        self.outcome = by_step.get(LAST_STEP) if self.opening.kind == START else self.opening
        self.looks = [by_step[step] for step in sorted(by_step) if step > LAST_STEP]


def by_test(events: Iterable[Event]) -> dict[str, Known]:
    """Events sorted into their tests."""
    tests = defaultdict(list)
    for event in events:
        tests[event.test_id].append(event)
    return {test: Known(own) for test, own in tests.items()}


def reconcile(
    steps: list[Step], known: Mapping[str, Known], rule: Rule
) -> tuple[list[Step], list[Answer]]:
    """The steps that are new, and an answer for every step."""
    fresh: list[Step] = []
    answers: list[Answer] = []
    starting = set()
    for step in steps:
        if step.id in known:
            found = _against(step, known[step.id], rule)
            if isinstance(found, Event):
                answers.append(found)
                continue
            fresh += found
        elif step.kind in STARTING or step.kind == INVALID or step.id in starting:
            if step.kind == START:
                starting.add(step.id)
            fresh.append(step)
        else:
            raise NotFoundError(f"there is no test {shown(step.id)}; start it first")
        answers.append(len(fresh) - 1)
    return fresh, answers


def _against(step: Step, known: Known, rule: Rule) -> Event | list[Step]:
    if step.kind in (ABANDON, INVALID):
        return _abandon(step, known)
    if step.kind in STARTING:
        _check_same_opening(step, known.opening)
        if step.kind == START:
            return known.opening
    if step.kind == LOOK or (known.looks and "look" in step.detail):
        return _look(step, known, rule)
    return _finish(step, known)


def _abandon(step: Step, known: Known) -> Event | list[Step]:
    if known.outcome is None:
        return [Step(ABANDON, step.id, detail=step.detail)]
    if STATUS[known.outcome.kind] == "finished":
        _conflict(step, f"has finished with {_result(known.outcome)}, and a decision is final")
    return known.outcome


def _finish(step: Step, known: Known) -> Event | list[Step]:
    outcome = known.outcome
    if outcome is None:
        if known.looks:
            _conflict(
                step,
                "has been peeked at, so only its sequential test can finish it: "
                "another p-value would be a second chance at the same level",
            )
        return [step._replace(kind=FINISH, detail=_PEEKED if was_peeked(step.detail) else {})]
    if STATUS[outcome.kind] != "finished":
        _conflict(step, f"is {STATUS[outcome.kind]}, which is final; run it anew under another id")
    if (step.p_value, step.e_value) != (outcome.p_value, outcome.e_value):
        _conflict(step, f"has {_result(outcome)}, but now comes with {_result(step)}. {_PEEKING}")
    return outcome


def _look(step: Step, known: Known, rule: Rule) -> Event | list[Step]:
    look = step.detail["look"] | ({} if step.kind == LOOK else {"final": True})
    earlier = [load(event.detail)["look"] for event in known.looks]
    for event, stored in zip(known.looks, earlier, strict=True):
        if (stored, event.p_value) == (look, step.p_value):
            return known.outcome if known.outcome and event is known.looks[-1] else event
    if known.outcome is not None:
        ended_by_looks = known.looks or STATUS[known.outcome.kind] != "finished"
        return known.outcome if step.kind == LOOK and ended_by_looks else _finish(step, known)
    if earlier:
        _check_next_look(step, look, earlier)
    # The smallest p-value so far is as valid as the last, and less often loses the stake.
    seen: list[Event | Step] = [*known.looks, step]
    p_value = min((each.p_value for each in seen if each.p_value is not None), default=None)
    value = rule.values(np.array([p_value], float), np.array([step.e_value], float))[0]
    steps = [step._replace(kind=LOOK, detail={"look": look})]
    if look["final"] or value <= known.opening.level:
        steps.append(step._replace(kind=FINISH, p_value=p_value, detail=_PEEKED))
    return steps


def _check_next_look(step: Step, look: Mapping[str, Any], earlier: list[Any]) -> None:
    last = earlier[-1]
    if len(earlier) >= MAX_LOOKS and not look["final"]:
        raise LimitError(f"test {shown(step.id)} has had {MAX_LOOKS:,} looks; send a final one")
    if look["design"] != last["design"]:
        _conflict(
            step,
            f"was planned as {last['design']}, but now comes as {look['design']}; "
            "a plan that changes between looks voids the p-value",
        )
    if look["size"] < last["size"]:
        _conflict(
            step,
            f"had {last['size']:g} units at its last look, but now has {look['size']:g}; "
            "send totals since the start, in time order",
        )


def _check_same_opening(step: Step, opening: Event) -> None:
    if opening.kind == INVALID:
        _conflict(step, "is invalid, which is final; run it anew under another id")
    if step.group != opening.group_id:
        _conflict(step, f"has group {opening.group_id!r}, but now comes with {step.group!r}")
    context, detail = load(opening.context), load(opening.detail)
    if step.context != context:
        for key in sorted({*context, *step.context}):
            stored, sent = context.get(key), step.context.get(key)
            if _loosely(stored) != _loosely(sent):
                hint = "; give the same context each time" if None in (stored, sent) else ""
                _conflict(
                    step, f"has context {key} = {stored!r}, but now comes with {sent!r}{hint}"
                )
    for name in INPUTS:
        stored, sent = detail.get(name), step.detail.get(name)
        if stored != sent:
            _conflict(step, f"has {name} {stored}, but now comes with {sent}")


def _loosely(cell: Any) -> Any:
    """A column's type can change as its file grows, so 3 and "3" are the same data."""
    if not isinstance(cell, str):
        return cell
    try:
        number = float({"true": "1", "false": "0"}.get(cell.lower(), cell))
    except ValueError:
        return cell
    return number if number == number else cell


def _result(test: Event | Step) -> str:
    values = {"p_value": test.p_value, "e_value": test.e_value}
    return " and ".join(f"{name} {value}" for name, value in values.items() if value is not None)


def _conflict(step: Step, problem: str) -> NoReturn:
    raise ConflictError(f"test {shown(step.id)} {problem}")
