"""Fit new operations into the stream as it stands: groups, lags, and the use they make of it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from alphainvest.errors import ConflictError, LimitError
from alphainvest.inputs.groups import late_member, together
from alphainvest.inputs.values import MAX_RUNNING_TESTS
from alphainvest.rules import Usage
from alphainvest.stream.events import (
    ABANDON,
    CANCEL,
    ENDING,
    HOLD,
    RELEASE,
    STARTING,
    TEST,
    Tally,
    was_lagged,
    was_peeked,
)
from alphainvest.stream.operations import NOTHING, Edit, Operations
from alphainvest.wording import shown
from alphainvest_storage.schema import Event

_SHOWING_AN_OUTCOME = (ENDING | {HOLD}) - {CANCEL}


def check_groups(operations: Operations, stored: Sequence[Event]) -> Usage:
    """Refuse a member that comes after a sibling has ended. `stored` has the groups' events."""
    started = {event.group_id for event in stored if event.kind in STARTING}
    ended = {event.group_id: event.test_id for event in stored if event.kind in _SHOWING_AN_OUTCOME}
    usage = Usage(0)
    for kind, test, group in zip(operations.kind, operations.id, operations.group, strict=True):
        if group is None:
            continue
        if kind in STARTING:
            if group in ended:
                raise ConflictError(
                    f"test {shown(test)}: {late_member(group, shown(ended[group]))}"
                )
            if group in started:
                usage = Usage.GROUPS
            started.add(group)
        if kind in _SHOWING_AN_OUTCOME:
            ended[group] = test
    return usage


def count_together(operations: Operations) -> Operations:
    """Tell each member of a group how many start with it."""
    joined = []
    starting_group = None
    for kind, group, asked in zip(
        operations.kind, operations.group, operations.joined, strict=True
    ):
        joined.append(asked and kind in STARTING and group is not None and group == starting_group)
        starting_group = group if kind in STARTING else None
    counts = together(np.array(joined, bool)).tolist()
    details = [
        {**detail, "together": count} if count > 1 else detail
        for detail, count in zip(operations.detail, counts, strict=True)
    ]
    return replace(operations, joined=joined, detail=details)


def reach_of_releases(operations: Operations, tally: Tally) -> int:
    """The position before which held tests are released by one of these operations."""
    starts = [
        detail
        for kind, detail in zip(operations.kind, operations.detail, strict=True)
        if kind in STARTING
    ]
    positions = enumerate(starts, tally.tests + 1)
    return max((position - detail.get("lag", 0) for position, detail in positions), default=0)


def release_held(operations: Operations, tally: Tally, held: Sequence[Event]) -> Operations:
    """Before each start, release the held outcomes that the new test does not depend on."""
    waiting = deque(
        (event.position or 0, _release(event.test_id, event.p_value, event.e_value))
        for event in held
    )
    edits = []
    position, last_ended = tally.tests, tally.last_ended
    for index, kind in enumerate(operations.kind):
        if kind in STARTING:
            position += 1
            test, lag = operations.id[index], operations.detail[index].get("lag", 0)
            oldest = max(1, position - lag)
            while waiting and waiting[0][0] < oldest:
                released, release = waiting.popleft()
                last_ended = max(last_ended, released)
                edits.append(release)
            if oldest <= last_ended:
                raise ConflictError(
                    f"test {shown(test)} has lag {lag}, but the outcome of the "
                    f"test {position - last_ended} before it is already in use. Give every test "
                    "a lag, 0 if need be, that grows by at most 1 from one test to the next"
                )
            if kind == HOLD:
                release = _release(test, operations.p_value[index], operations.e_value[index])
                waiting.append((position, release))
            elif kind == TEST:
                last_ended = position
        edits.append(Edit(index))
    return operations.edited(edits)


def _release(test: str, p_value: float | None, e_value: float | None) -> Edit:
    outcome = {"kind": RELEASE, "id": test, "p_value": p_value, "e_value": e_value}
    blank = {"group": None, "context": None, "detail": NOTHING, "joined": False, "row": -1}
    return Edit(0, outcome | blank)


def usage_of(operations: Operations, tally: Tally) -> Usage:
    """The use that the operations make of the stream, groups apart."""
    usage = Usage(0)
    running = tally.running + tally.held
    overlap = False
    for kind in operations.kind:
        if kind in STARTING:
            overlap = overlap or running > 0
            running += 1
        if kind in ENDING:
            running -= 1
    if running > MAX_RUNNING_TESTS:
        raise LimitError(
            f"{running:,} tests would be running; the limit is {MAX_RUNNING_TESTS:,}, "
            "so finish or abandon some"
        )
    details = list(filter(None, operations.detail))
    for flag, applies in (
        (Usage.OVERLAP, overlap),
        (Usage.PENDING, running > 0),
        (Usage.ABANDONS, ABANDON in operations.kind),
        (Usage.CANCELS, CANCEL in operations.kind),
        (Usage.PEEKING, any(map(was_peeked, details))),
        (Usage.LAGS, any(map(was_lagged, details))),
    ):
        if applies:
            usage |= flag
    return usage
