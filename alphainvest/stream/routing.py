"""Hand the calls that concern an experiment to `experiments`, and apply the others as they are.

This is the only place where a stream reaches up to that package, and it does so only when needed.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from alphainvest.errors import NotFoundError
from alphainvest.inputs.values import check_name
from alphainvest.records import Decision, Evidence, Explanation, Ticket
from alphainvest.stream import events, queries
from alphainvest.stream.operations import Operation, Operations
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.retries import refuse_ended

if TYPE_CHECKING:
    from alphainvest.experiments import Experiment
    from alphainvest.stream.reading import StreamReader
    from alphainvest.stream.stream import Stream
    from alphainvest.worth.appraisal import Appraisal


def experiment(stream: "Stream", name: str) -> "Experiment":
    """One experiment of a stream."""
    from alphainvest.experiments.experiment import Experiment

    return Experiment(stream, name)


def appraisal(stream: "StreamReader") -> "Appraisal":
    """A stream's tests and experiments, seen by their effects."""
    from alphainvest.experiments.appraising import appraise

    return appraise(stream)


def decide(pending: PendingWrite, operations: Sequence[Operation]) -> list[Decision]:
    """The answer to each operation."""
    continues = any(operation.kind not in events.OPENING for operation in operations)
    if not _has_direction(pending, operations) and not (continues and pending.tally.experiments):
        return list(map(events.decision, pending.apply(operations)))
    from alphainvest.experiments import tickets

    return [tickets.answer(pending, operation) for operation in operations]


def decide_group(
    pending: PendingWrite,
    starts: list[Operation],
    ends: list[Operation],
    guardrails: Sequence[Evidence],
) -> list[Decision]:
    """The answer to each member of a group."""
    if _has_direction(pending, ends):
        from alphainvest.experiments import tickets

        if (answers := tickets.answer_group(pending, ends, guardrails)) is not None:
            return answers
    return list(map(events.decision, pending.apply(starts + ends)[len(starts) :]))


def start(pending: PendingWrite, operations: Sequence[Operation]) -> list[Ticket]:
    """A ticket for each start. An experiment that is there already gives its own."""
    held = {}
    if pending.tally.experiments:
        from alphainvest.experiments import tickets

        held = tickets.openings(pending, [operation.id for operation in operations])
    if pending.settings.format > 1:
        ids = (held[each.id].test_id if each.id in held else each.id for each in operations)
        refuse_ended(pending.snapshot.tests(ids))
    fresh = iter(pending.apply([each for each in operations if each.id not in held]))
    return [events.ticket(held.get(each.id) or next(fresh)) for each in operations]


def refuse_ending_arms(pending: PendingWrite, operations: Operations) -> None:
    """A table of p-values must not end a test behind its experiment's back."""
    if not pending.tally.experiments:
        return
    from alphainvest.experiments import tickets

    pairs = zip(operations.id, operations.kind, strict=True)
    tickets.refuse_running(pending, [test for test, kind in pairs if kind != events.START])


def decision(now: PendingWrite, test: Any) -> Decision:
    """A test's stored answer, or its latest look while it runs."""
    found = queries.decision(now, test)
    if not now.tally.experiments:
        return found
    from alphainvest.experiments import tickets

    return tickets.stored_decision(now, found.id) or found


def looks(now: PendingWrite, test: Any) -> list[dict[str, Any]]:
    """Every look at a test."""
    found = queries.looks(now, test)
    if found or not now.tally.experiments:
        return found
    from alphainvest.experiments import tickets

    return tickets.looks_at(now, queries.find_test(now, test).opening.test_id)


def explain(stream: "StreamReader", test: Any) -> Explanation:
    """Why a test got its level, or why an experiment has its verdict."""
    now = stream.ledger.begin()
    try:
        return queries.explain(now, test)
    except NotFoundError:
        if not now.snapshot.experiments([check_name(test)]):
            raise
    from alphainvest.experiments import explaining

    return explaining.explain(stream, check_name(test), stakes=False)


def verify_experiments(now: PendingWrite) -> None:
    """Check that each experiment's events agree with its tests."""
    if now.tally.experiments:
        from alphainvest.experiments.checking import check_experiments

        check_experiments(now.snapshot)


def _has_direction(pending: PendingWrite, operations: Sequence[Operation]) -> bool:
    """A stream of format 1 keeps its meaning, in which either direction is a discovery."""
    directed = any(each.evidence and each.evidence.has_direction for each in operations)
    return directed and pending.settings.format > 1
