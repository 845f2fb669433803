"""Hold operations against the log: answer repeats, refuse contradictions, and keep what is new.

This is what makes every write safe to send again. A caller that lost its answer gets the same one,
and a table that has grown can be sent whole. No test ever gets a second chance at its level.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from alphainvest.errors import NotFoundError
from alphainvest.rules import Rule
from alphainvest.stream import looks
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
    Detail,
    was_peeked,
)
from alphainvest.stream.operations import OF_OPENINGS, Edit, Operations
from alphainvest.stream.sameness import (
    Sent,
    check_same_opening,
    check_same_result,
    conflict,
    refuse_final,
    result_in_words,
)
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest.wording import shown
from alphainvest_storage.rows import Event

Answer = Event | int
"""A stored event, or the index of the new operation whose event will answer."""

Changes = list[dict[str, Any]]
"""For each new operation that a sent one becomes, the cells in which it differs."""

_PEEKED = {"peeked": True}
_NOT_OF_ENDINGS = frozenset({*OF_OPENINGS, "look"})


def sort_out(
    sent: Operations, known: Mapping[str, StoredTest], snapshot: Snapshot, rule: Rule
) -> tuple[Operations, list[Answer] | None]:
    """Tell the operations that are new from those that the log has answered already.

    Args:
        known: What the log holds of the tests that the operations name.

    Returns:
        The new operations, and an answer for each sent one. In place of the answers it gives None
        if no test is known, as each operation then answers itself.

    Raises:
        ConflictError: An operation contradicts the log.
        NotFoundError: An operation continues a test that never started.
    """
    _check_started(sent, known)
    if not known:
        return sent, None
    edits: list[Edit] = []
    answers: list[Answer] = []
    columns = [getattr(sent, name) for name in Sent._fields]
    for index, cells in enumerate(zip(*columns, strict=True)):
        stored = known.get(sent.id[index])
        found: Event | Changes = [{}]
        if stored is not None:
            operation = Sent(*cells)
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
    """Refuse to start again a test that was abandoned, cancelled or retracted.

    Its stored ticket would look like leave to run it.
    """
    for test, stored in known.items():
        if stored.answer.kind in (ABANDON, CANCEL, RETRACT):
            refuse_final(test, stored.answer)


def _check_started(sent: Operations, known: Mapping[str, StoredTest]) -> None:
    """Refuse to continue a test that neither the log nor an earlier operation has started."""
    if OPENING.issuperset(sent.kind):
        return
    started = set()
    for kind, test in zip(sent.kind, sent.id, strict=True):
        if kind in OPENING:
            started.add(test)
        elif test not in started and test not in known:
            raise NotFoundError(f"there is no test {shown(test)}; start it first")


def _against(sent: Sent, stored: StoredTest, snapshot: Snapshot, rule: Rule) -> Event | Changes:
    """What an operation on a known test comes to: its stored answer, or what is left to do.

    A whole test that is sent for a running one, for instance, comes to only a finish.
    """
    if sent.kind in (ABANDON, CANCEL, INVALID):
        return _give_up(sent, stored)
    if sent.kind == RETRACT:
        return _retract(sent, stored)
    if sent.kind in STARTING:
        check_same_opening(sent, stored.opening, rule)
        if sent.kind == START:
            return stored.opening
    continues_looks = stored.peeked and "look" in sent.detail
    if sent.kind == LOOK or continues_looks:
        return _look(sent, stored, snapshot, rule)
    return _finish(sent, stored)


def _give_up(sent: Sent, stored: StoredTest) -> Event | Changes:
    """End a running test with no result. One that has ended without one keeps its answer."""
    if stored.outcome is None:
        if sent.kind == CANCEL and stored.peeked:
            conflict(sent.id, "has been looked at, so it was launched; abandon it instead")
        kind = CANCEL if sent.kind == CANCEL else ABANDON
        detail = _of_ending(sent.detail)
        return [{"kind": kind, "p_value": None, "e_value": None, "detail": detail}]
    if stored.status == "finished":
        conflict(
            sent.id,
            f"has finished with {result_in_words(stored.outcome)}, and a decision is final; "
            "if its data was faulty, retract it",
        )
    return stored.answer


def _retract(sent: Sent, stored: StoredTest) -> Event | Changes:
    """Take a decision back, naming its result. If none stands, the test keeps its answer."""
    outcome = stored.outcome
    if outcome is None:
        conflict(sent.id, "is still running, so it has no decision to retract; abandon it instead")
    if stored.status != "finished":
        return stored.answer
    if outcome.kind == HOLD and stored.ending is None:
        conflict(sent.id, "has a lag; retract it once a later test's lag no longer reaches it")
    return [{"p_value": outcome.p_value, "e_value": outcome.e_value}]


def _finish(sent: Sent, stored: StoredTest) -> Event | Changes:
    """Finish a running test. A finished one keeps its answer, if the result is the same."""
    outcome = stored.outcome
    if outcome is None:
        if stored.peeked:
            conflict(
                sent.id,
                "has been peeked at, so only its sequential test can finish it: "
                "another p-value would be a second chance at the same level",
            )
        return [{"kind": FINISH, "detail": _of_ending(sent.detail)}]
    if STATUS[outcome.kind] != "finished":
        refuse_final(sent.id, outcome)
    check_same_result(sent, outcome)
    return stored.answer


def _of_ending(detail: Detail) -> dict[str, Any]:
    """The details that an ending keeps. Of a look, it keeps only that there was one."""
    kept = {name: value for name, value in detail.items() if name not in _NOT_OF_ENDINGS}
    if was_peeked(detail):
        kept |= _PEEKED
    return kept


def _look(sent: Sent, stored: StoredTest, snapshot: Snapshot, rule: Rule) -> Event | Changes:
    """Log a new look, and finish the test too if it crosses its level or the look is final.

    A sequential result that is sent as a finish counts as a final look.
    """
    is_look = sent.kind == LOOK
    look = dict(sent.detail["look"])
    look["final"] = look["final"] or not is_look
    latest = None
    if stored.peeked:
        latest = snapshot.latest_look(sent.id)
        repeated = looks.find_repeated(sent, look, latest, snapshot)
        if stored.outcome and repeated == latest:
            return stored.answer
        if repeated:
            return repeated
    if stored.outcome is not None:
        given_up = STATUS[stored.outcome.kind] != "finished"
        if is_look and (stored.peeked or given_up):
            return stored.answer
        return _finish(sent, stored)

    detail = looks.next_detail(sent, look, latest, snapshot)
    changes: Changes = [{"kind": LOOK, "detail": detail}]
    # The smallest p-value so far is as valid as the last, and less often loses the stake.
    lowest = detail["lowest"]
    p_values = np.array([lowest], float)
    e_values = np.array([sent.e_value], float)
    (value,) = rule.values(p_values, e_values)
    if look["final"] or value <= stored.opening.level:
        changes.append({"kind": FINISH, "p_value": lowest, "detail": _PEEKED})
    return changes
