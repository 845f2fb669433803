"""A sequential test's looks: know one that is sent again, and let a new one follow the last.

A test's looks have consecutive steps in the log, and their sizes never fall.
"""

import bisect
from collections.abc import Iterable, Mapping
from typing import Any

from alphainvest.errors import LimitError
from alphainvest.inputs.values import MAX_LOOKS
from alphainvest.stream.events import load
from alphainvest.stream.sameness import Sent, conflict
from alphainvest.stream.snapshot import Snapshot
from alphainvest.wording import shown
from alphainvest_storage.rows import FIRST_LOOK_STEP, Event

LookFields = Mapping[str, Any]
"""A `Look` as its event keeps it: its size, design and totals, and whether it is final."""


def find_repeated(sent: Sent, look: LookFields, latest: Event, snapshot: Snapshot) -> Event | None:
    """The stored look that this one repeats, if any. It is found by size, so few are read.

    Args:
        latest: The test's latest stored look.
    """
    size = look["size"]
    if size > _size(latest):
        return None

    def size_at(step: int) -> float:
        if step == latest.step:
            return _size(latest)
        return _size(snapshot.note(step, sent.id))

    steps = range(FIRST_LOOK_STEP, latest.step + 1)
    first = FIRST_LOOK_STEP + bisect.bisect_left(steps, size, key=size_at)
    if first > latest.step or size_at(first) > size:
        return None
    if first == latest.step:
        candidates = [latest]
    else:
        candidates = snapshot.stored(lambda log: log.looks(sent.id, first, sent.p_value))
    for event in candidates:
        if _look_of(event) == look and event.p_value == sent.p_value:
            return event
    return None


def next_detail(
    sent: Sent, look: LookFields, latest: Event | None, snapshot: Snapshot
) -> dict[str, Any]:
    """What the event of a new look keeps: the look, its number, and the lowest p-value so far.

    Args:
        latest: The test's latest stored look; None if this is its first.

    Raises:
        ConflictError: The test's plan has changed, or its size has fallen.
        LimitError: The test has had too many looks, and this one is not final.
    """
    number = 1
    lowest = sent.p_value
    if latest:
        _check_follows(sent, look, latest)
        number = _number(latest) + 1
        lowest = _lowest([lowest, _lowest_so_far(latest, snapshot)])
    return {"look": look, "number": number, "lowest": lowest}


def _check_follows(sent: Sent, look: LookFields, latest: Event) -> None:
    if _number(latest) >= MAX_LOOKS and not look["final"]:
        raise LimitError(f"test {shown(sent.id)} has had {MAX_LOOKS:,} looks; send a final one")
    design = _look_of(latest)["design"]
    if look["design"] != design:
        conflict(
            sent.id,
            f"was planned as {design}, but now comes as {look['design']}; "
            "a plan that changes between looks voids the p-value",
        )
    last_size = _size(latest)
    if look["size"] < last_size:
        conflict(
            sent.id,
            f"had {last_size:g} units at its last look, but now has {look['size']:g}; "
            "send totals since the start, in time order",
        )


def _look_of(event: Event) -> LookFields:
    look: LookFields = load(event.detail)["look"]
    return look


def _number(event: Event) -> int:
    """Which of its test's looks an event is, from 1."""
    return event.step - FIRST_LOOK_STEP + 1


def _size(event: Event) -> float:
    # Format 1 could store an infinite size, which JSON turned into null.
    return _look_of(event)["size"] or 0.0


def _lowest_so_far(latest: Event, snapshot: Snapshot) -> float | None:
    """Each look keeps the lowest p-value up to it. In format 1 none did, so all are read."""
    detail = load(latest.detail)
    if "lowest" in detail:
        return _lowest([detail["lowest"]])
    earlier = snapshot.stored(lambda log: log.looks(latest.test_id))
    return _lowest(event.p_value for event in earlier)


def _lowest(p_values: Iterable[float | None]) -> float | None:
    known = [p_value for p_value in p_values if p_value is not None]
    return min(known, default=None)
