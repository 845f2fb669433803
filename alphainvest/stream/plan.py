"""Fit new operations into the stream as it stands: groups, lags, and the use they make of it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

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
from alphainvest_storage.rows import Event

_SHOWING_AN_OUTCOME = (ENDING | {HOLD}) - {CANCEL}
_BLANK = {"group": None, "context": None, "detail": NOTHING, "joined": False, "row": -1}


class _Held(NamedTuple):
    """A held test, and the operation that will let the rule hear its outcome."""

    position: int
    release: Edit


def check_groups(operations: Operations, stored: Sequence[Event]) -> Usage:
    """Refuse a member that comes after a sibling has ended, as its level would depend on that.

    Args:
        stored: The earlier events of the groups that the operations start tests in.

    Returns:
        `Usage.GROUPS` if a group gets a second member, and otherwise no flag.
    """
    started = {event.group_id for event in stored if event.kind in STARTING}
    endings = [event for event in stored if event.kind in _SHOWING_AN_OUTCOME]
    ended = {event.group_id: event.test_id for event in endings}
    usage = Usage(0)
    rows = zip(operations.kind, operations.id, operations.group, strict=True)
    for kind, test, group in rows:
        if group is None:
            continue
        if kind in STARTING:
            if group in ended:
                problem = late_member(group, shown(ended[group]))
                raise ConflictError(f"test {shown(test)}: {problem}")
            if group in started:
                usage = Usage.GROUPS
            started.add(group)
        if kind in _SHOWING_AN_OUTCOME:
            ended[group] = test
    return usage


def count_together(operations: Operations) -> Operations:
    """Tell each member of a group how many start with it, so that they can share the wealth.

    A member stays joined only if a start of its own group comes just before it. That one may have
    dropped out as a repeat.
    """
    joined = []
    starting_group = None
    rows = zip(operations.kind, operations.group, operations.joined, strict=True)
    for kind, group, asked in rows:
        if kind not in STARTING:
            group = None
        joined.append(asked and group is not None and group == starting_group)
        starting_group = group
    counts = together(np.array(joined, bool)).tolist()
    details = [
        {**detail, "together": count} if count > 1 else detail
        for detail, count in zip(operations.detail, counts, strict=True)
    ]
    return replace(operations, joined=joined, detail=details)


def reach_of_releases(operations: Operations, tally: Tally) -> int:
    """The position before which held tests are released by one of these operations."""
    pairs = zip(operations.kind, operations.detail, strict=True)
    lags = [detail.get("lag", 0) for kind, detail in pairs if kind in STARTING]
    positions = enumerate(lags, tally.tests + 1)
    return max((position - lag for position, lag in positions), default=0)


def release_held(operations: Operations, tally: Tally, held: Sequence[Event]) -> Operations:
    """Before each start, release the held outcomes that the new test does not depend on.

    A test with lag L depends on the L tests before it, so its level must not use their outcomes.

    Args:
        held: The openings of earlier tests that wait for their release, in order.

    Raises:
        ConflictError: A lag reaches back to an outcome that the rule has already heard.
    """
    waiting: deque[_Held] = deque()
    for event in held:
        release = _release(event.test_id, event.p_value, event.e_value)
        waiting.append(_Held(event.position or 0, release))
    edits = []
    position = tally.tests
    last_ended = tally.last_ended
    for index, kind in enumerate(operations.kind):
        if kind in STARTING:
            position += 1
            test = operations.id[index]
            lag = operations.detail[index].get("lag", 0)
            oldest = max(1, position - lag)
            while waiting and waiting[0].position < oldest:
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
                waiting.append(_Held(position, release))
            elif kind == TEST:
                last_ended = position
        edits.append(Edit(index))
    return operations.edited(edits)


def _release(test: str, p_value: float | None, e_value: float | None) -> Edit:
    """A release. It stems from no operation, so every cell is set, and its row is −1."""
    outcome = {"kind": RELEASE, "id": test, "p_value": p_value, "e_value": e_value}
    return Edit(0, outcome | _BLANK)


def usage_of(operations: Operations, tally: Tally) -> Usage:
    """The use that the operations make of the stream, groups apart. Its guarantee depends on that.

    Raises:
        LimitError: They would leave too many tests running.
    """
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
    if overlap:
        usage |= Usage.OVERLAP
    if running > 0:
        usage |= Usage.PENDING
    if ABANDON in operations.kind:
        usage |= Usage.ABANDONS
    if CANCEL in operations.kind:
        usage |= Usage.CANCELS
    if any(map(was_peeked, details)):
        usage |= Usage.PEEKING
    if any(map(was_lagged, details)):
        usage |= Usage.LAGS
    return usage
