"""Fit new steps into the stream as it stands: groups, lags, and the use that they make of it."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from alphainvest.errors import ConflictError, LimitError
from alphainvest.inputs.groups import late_member, together
from alphainvest.inputs.values import MAX_RUNNING_TESTS, shown
from alphainvest.rules import Usage
from alphainvest.stream.entries import (
    ABANDON,
    ENDING,
    HOLD,
    RELEASE,
    STARTING,
    TEST,
    Tally,
    was_lagged,
    was_peeked,
)
from alphainvest.stream.steps import Step
from alphainvest_storage.schema import Event


def check_groups(steps: list[Step], stored: Sequence[Event]) -> Usage:
    """Refuse a member that comes after a sibling has ended. `stored` has the groups' events."""
    members = {event.group_id for event in stored if event.kind in STARTING}
    ended = {event.group_id: event.test_id for event in stored if event.kind in {*ENDING, HOLD}}
    usage = Usage(0)
    for step in steps:
        if step.group is None:
            continue
        if step.kind in STARTING:
            if step.group in ended:
                reason = late_member(step.group, shown(ended[step.group]))
                raise ConflictError(f"test {shown(step.id)}: {reason}")
            usage |= Usage.GROUPS if step.group in members else 0
            members.add(step.group)
        if step.kind in ENDING or step.kind == HOLD:
            ended[step.group] = step.id
    return usage


def count_together(steps: list[Step]) -> list[Step]:
    """Tell each member of a group how many start with it."""
    before = [Step(TEST, ""), *steps]
    joined = np.array(
        [
            step.joined
            and step.kind in STARTING
            and last.kind in STARTING
            and last.group == step.group
            for last, step in zip(before, steps, strict=False)
        ],
        bool,
    )
    return [
        step._replace(joined=flag, detail={**step.detail, "together": count})
        if count > 1
        else step._replace(joined=flag)
        for step, flag, count in zip(steps, joined.tolist(), together(joined).tolist(), strict=True)
    ]


def release_held(steps: list[Step], tally: Tally, held: Sequence[Event]) -> list[Step]:
    """Before each start, release the held outcomes that the new test does not depend on."""
    waiting = deque(
        (event.position or 0, Step(RELEASE, event.test_id, event.p_value, event.e_value))
        for event in sorted(held)
    )
    arranged, position, last_ended = [], tally.tests, tally.last_ended
    for step in steps:
        if step.kind in STARTING:
            position += 1
            oldest = max(1, position - step.detail.get("lag", 0))
            while waiting and waiting[0][0] < oldest:
                released, release = waiting.popleft()
                last_ended = max(last_ended, released)
                arranged.append(release)
            if oldest <= last_ended:
                raise ConflictError(
                    f"test {shown(step.id)} has lag {step.detail['lag']}, but the outcome of the "
                    f"test {position - last_ended} before it is already in use. Give every test "
                    "a lag, 0 if need be, that grows by at most 1 from one test to the next"
                )
            if step.kind == HOLD:
                waiting.append((position, Step(RELEASE, step.id, step.p_value, step.e_value)))
            elif step.kind == TEST:
                last_ended = position
        arranged.append(step)
    return arranged


def usage_of(steps: list[Step], tally: Tally) -> Usage:
    """The use that the steps make of the stream, groups apart."""
    usage, running = 0, len(tally.open)
    for step in steps:
        kind = step.kind
        if kind in STARTING:
            if running:
                usage |= Usage.OVERLAP
            running += 1
        if kind in ENDING:
            running -= 1
        if kind == ABANDON:
            usage |= Usage.ABANDONS
        if step.detail:
            usage |= Usage.PEEKING if was_peeked(step.detail) else 0
            usage |= Usage.LAGS if was_lagged(step.detail) else 0
    if running > MAX_RUNNING_TESTS:
        raise LimitError(
            f"{running:,} tests would be running; the limit is {MAX_RUNNING_TESTS:,}, "
            "so finish or abandon some"
        )
    return Usage(usage | (Usage.PENDING if running else 0))
