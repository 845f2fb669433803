"""Hold operations against the log: answer repeats, refuse contradictions, and keep what is new."""

import bisect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from alphainvest.errors import ConflictError, LimitError, NotFoundError
from alphainvest.inputs.values import MAX_LOOKS, WEIGHTS, normal_name
from alphainvest.rules import Rule
from alphainvest.stream.events import (
    ABANDON,
    CANCEL,
    FINISH,
    HOLD,
    INVALID,
    LOOK,
    OPENING,
    RETRACT,
    START,
    STARTING,
    STATUS,
    load,
    was_peeked,
)
from alphainvest.stream.operations import OF_OPENINGS, Edit, Operations
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest.wording import shown
from alphainvest_storage.schema import FIRST_LOOK_STEP, Event

Answer = Event | int
"""A stored event, or the index of the new operation whose event will answer."""

Changes = list[dict[str, Any]]
"""For each new operation that a sent one becomes, the cells in which it differs."""

_PEEKED = {"peeked": True}
_PEEKING = "To look at a running test more than once, use peek with a sequential test"


class _Sent(NamedTuple):
    kind: str
    id: str
    p_value: float | None
    e_value: float | None
    group: str | None
    context: str | None
    detail: Mapping[str, Any]


def sort_out(
    sent: Operations, known: Mapping[str, StoredTest], snapshot: Snapshot, rule: Rule
) -> tuple[Operations, list[Answer] | None]:
    """The operations that are new, and an answer for each sent one; None if all are new."""
    _check_started(sent, known)
    if not known:
        return sent, None
    edits: list[Edit] = []
    answers: list[Answer] = []
    columns = [getattr(sent, name) for name in _Sent._fields]
    for index, cells in enumerate(zip(*columns, strict=True)):
        stored = known.get(sent.id[index])
        found: Event | Changes = [{}]
        if stored is not None:
            operation = _Sent(*cells)
            if sent.implied_groups and stored.opening.group_id is None:
                operation = operation._replace(group=None)
            found = _against(operation, stored, snapshot, rule)
        if isinstance(found, list):
            edits += [Edit(index, changes) for changes in found]
            answers.append(len(edits) - 1)
        else:
            answers.append(found)
    return sent.edited(edits), answers


def refuse_ended(known: Mapping[str, StoredTest]) -> None:
    """A ticket for a test that was given up would look like leave to run it."""
    for test, stored in known.items():
        if stored.answer.kind in (ABANDON, CANCEL, RETRACT):
            _refuse_final(test, stored.answer)


def _check_started(sent: Operations, known: Mapping[str, StoredTest]) -> None:
    if OPENING.issuperset(sent.kind):
        return
    started = set()
    for kind, test in zip(sent.kind, sent.id, strict=True):
        if kind in OPENING:
            started.add(test)
        elif test not in started and test not in known:
            raise NotFoundError(f"there is no test {shown(test)}; start it first")


def _against(sent: _Sent, stored: StoredTest, snapshot: Snapshot, rule: Rule) -> Event | Changes:
    if sent.kind in (ABANDON, CANCEL, INVALID):
        return _give_up(sent, stored)
    if sent.kind == RETRACT:
        return _retract(sent, stored)
    if sent.kind in STARTING:
        _check_same_opening(sent, stored.opening, rule)
        if sent.kind == START:
            return stored.opening
    if sent.kind == LOOK or (stored.peeked and "look" in sent.detail):
        return _look(sent, stored, snapshot, rule)
    return _finish(sent, stored)


def _give_up(sent: _Sent, stored: StoredTest) -> Event | Changes:
    if stored.outcome is None:
        if sent.kind == CANCEL and stored.peeked:
            _conflict(sent.id, "has been looked at, so it was launched; abandon it instead")
        kind = CANCEL if sent.kind == CANCEL else ABANDON
        return [{"kind": kind, "p_value": None, "e_value": None, "detail": _of_ending(sent.detail)}]
    if STATUS[stored.answer.kind] == "finished":
        _conflict(
            sent.id,
            f"has finished with {_result(stored.outcome)}, and a decision is final; "
            "if its data was faulty, retract it",
        )
    return stored.answer


def _retract(sent: _Sent, stored: StoredTest) -> Event | Changes:
    outcome = stored.outcome
    if outcome is None:
        _conflict(sent.id, "is still running, so it has no decision to retract; abandon it instead")
    if STATUS[stored.answer.kind] != "finished":
        return stored.answer
    if outcome.kind == HOLD and stored.ending is None:
        _conflict(sent.id, "has a lag; retract it once a later test's lag no longer reaches it")
    return [{"p_value": outcome.p_value, "e_value": outcome.e_value}]


def _finish(sent: _Sent, stored: StoredTest) -> Event | Changes:
    outcome = stored.outcome
    if outcome is None:
        if stored.peeked:
            _conflict(
                sent.id,
                "has been peeked at, so only its sequential test can finish it: "
                "another p-value would be a second chance at the same level",
            )
        return [{"kind": FINISH, "detail": _of_ending(sent.detail)}]
    if STATUS[outcome.kind] != "finished":
        _refuse_final(sent.id, outcome)
    if not (_alike(sent.p_value, outcome.p_value) and _alike(sent.e_value, outcome.e_value)):
        problem = f"has {_result(outcome)}, but now comes with {_result(sent)}. {_PEEKING}"
        _conflict(sent.id, problem)
    return stored.answer


def _alike(sent: float | None, stored: float | None) -> bool:
    """The same data gives other last digits when its sums are taken in another order."""
    if sent is None or stored is None:
        return sent == stored
    return math.isclose(sent, stored, rel_tol=1e-9)


def _of_ending(detail: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in detail.items() if name not in (*OF_OPENINGS, "look")}
    return kept | _PEEKED if was_peeked(detail) else kept


def _look(sent: _Sent, stored: StoredTest, snapshot: Snapshot, rule: Rule) -> Event | Changes:
    look = dict(sent.detail["look"])
    look["final"] = look["final"] or sent.kind != LOOK
    latest = snapshot.latest_look(sent.id) if stored.peeked else None
    if latest and (repeated := _find_look(sent, look, latest, snapshot)):
        return stored.answer if stored.outcome and repeated == latest else repeated
    if stored.outcome is not None:
        ended_by_looks = stored.peeked or STATUS[stored.outcome.kind] != "finished"
        return stored.answer if sent.kind == LOOK and ended_by_looks else _finish(sent, stored)
    # The smallest p-value so far is as valid as the last, and less often loses the stake.
    lowest = sent.p_value
    if latest:
        _check_next_look(sent, look, latest)
        lowest = _lowest([sent.p_value, _lowest_so_far(latest, snapshot)])
    number = _number(latest) + 1 if latest else 1
    detail = {"look": look, "number": number, "lowest": lowest}
    changes: Changes = [{"kind": LOOK, "detail": detail}]
    (value,) = rule.values(np.array([lowest], float), np.array([sent.e_value], float))
    if look["final"] or value <= stored.opening.level:
        changes.append({"kind": FINISH, "p_value": lowest, "detail": _PEEKED})
    return changes


def _find_look(
    sent: _Sent, look: Mapping[str, Any], latest: Event, snapshot: Snapshot
) -> Event | None:
    """The stored look that this one repeats. Sizes never fall, so few looks need to be read."""
    if look["size"] > _size(latest):
        return None

    def look_at(step: int) -> Event:
        return latest if step == latest.step else snapshot.note(step, sent.id)

    steps = range(FIRST_LOOK_STEP, latest.step + 1)
    first = bisect.bisect_left(steps, look["size"], key=lambda step: _size(look_at(step)))
    if first == len(steps) or _size(look_at(steps[first])) > look["size"]:
        return None
    if first >= len(steps) - 1:
        candidates = [latest]
    else:
        candidates = snapshot.stored(lambda log: log.looks(sent.id, steps[first], sent.p_value))
    for event in candidates:
        if (load(event.detail)["look"], event.p_value) == (look, sent.p_value):
            return event
    return None


def _number(look: Event) -> int:
    return look.step - FIRST_LOOK_STEP + 1


def _size(look: Event) -> float:
    # Format 1 could store an infinite size, which JSON turned into null.
    return load(look.detail)["look"]["size"] or 0.0


def _lowest_so_far(latest: Event, snapshot: Snapshot) -> float | None:
    detail = load(latest.detail)
    if "lowest" in detail:
        return _lowest([detail["lowest"]])
    earlier = snapshot.stored(lambda log: log.looks(latest.test_id))  # format 1 did not keep it
    return _lowest([event.p_value for event in earlier])


def _lowest(p_values: list[float | None]) -> float | None:
    return min((p_value for p_value in p_values if p_value is not None), default=None)


def _check_next_look(sent: _Sent, look: Mapping[str, Any], latest: Event) -> None:
    if _number(latest) >= MAX_LOOKS and not look["final"]:
        raise LimitError(f"test {shown(sent.id)} has had {MAX_LOOKS:,} looks; send a final one")
    design = load(latest.detail)["look"]["design"]
    if look["design"] != design:
        _conflict(
            sent.id,
            f"was planned as {design}, but now comes as {look['design']}; "
            "a plan that changes between looks voids the p-value",
        )
    if look["size"] < _size(latest):
        _conflict(
            sent.id,
            f"had {_size(latest):g} units at its last look, but now has {look['size']:g}; "
            "send totals since the start, in time order",
        )


def _check_same_opening(sent: _Sent, opening: Event, rule: Rule) -> None:
    if opening.kind == INVALID:
        _refuse_final(sent.id, opening)
    if sent.group != opening.group_id and sent.group != normal_name(opening.group_id or ""):
        _conflict(sent.id, f"has group {opening.group_id!r}, but now comes with {sent.group!r}")
    if sent.context != opening.context:
        _check_same_context(sent, opening)
    if sent.detail or opening.detail:
        detail = load(opening.detail)
        for name in ("lag", *(weight for weight in WEIGHTS if weight in rule.terms)):
            old, new = detail.get(name), sent.detail.get(name)
            if old != new:
                _conflict(sent.id, f"has {name} {old}, but now comes with {new}")


def _check_same_context(sent: _Sent, opening: Event) -> None:
    stored = load(opening.context)
    context = load(sent.context)
    for key in sorted({*stored, *context}):
        old, new = stored.get(key), context.get(key)
        if not same_cell(old, new):
            hint = "; give the same context each time" if None in (old, new) else ""
            _conflict(sent.id, f"has context {key} = {old!r}, but now comes with {new!r}{hint}")


def same_cell(first: Any, second: Any) -> bool:
    """Whether two values of a context are the same data."""
    return bool(_loosely(first) == _loosely(second))


def is_word(cell: Any) -> bool:
    """Whether a value of a context is text that stands for no number."""
    return isinstance(_loosely(cell), str)


def _loosely(cell: Any) -> Any:
    """A column's type can change as its file grows, so 3 and "3" are the same data."""
    if not isinstance(cell, str):
        return cell
    try:
        number = float({"true": "1", "false": "0"}.get(cell.lower(), cell))
    except ValueError:
        return normal_name(cell)
    return cell if np.isnan(number) else number


def _result(test: Event | _Sent) -> str:
    values = {"p_value": test.p_value, "e_value": test.e_value}
    return " and ".join(f"{name} {value}" for name, value in values.items() if value is not None)


def _refuse_final(test: str, ending: Event) -> NoReturn:
    _conflict(test, f"is {STATUS[ending.kind]}, which is final; run it anew under another id")


def _conflict(test: str, problem: str) -> NoReturn:
    raise ConflictError(f"test {shown(test)} {problem}")
