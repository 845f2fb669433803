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
    """The answer to each operation.

    Evidence with a direction makes an experiment, and an operation that continues a test may
    concern one that exists. All others go straight to the rule, together.
    """
    continues = any(operation.kind not in events.OPENING for operation in operations)
    may_continue_experiment = continues and pending.tally.experiments
    if _has_direction(pending, operations) or may_continue_experiment:
        from alphainvest.experiments import tickets

        return [tickets.answer(pending, operation) for operation in operations]
    answers = pending.apply(operations)
    return list(map(events.decision, answers))


def decide_group(
    pending: PendingWrite,
    starts: list[Operation],
    ends: list[Operation],
    guardrails: Sequence[Evidence],
) -> list[Decision]:
    """The answer to each member of a group.

    Args:
        starts: With `ends`, what `checked.whole_group` gave.
        guardrails: Metrics that must not get worse. They count only if the group is an experiment.
    """
    if _has_direction(pending, ends):
        from alphainvest.experiments import tickets

        decisions = tickets.answer_group(pending, ends, guardrails)
        if decisions is not None:
            return decisions
    answers = pending.apply(starts + ends)
    endings = answers[len(starts) :]
    return list(map(events.decision, endings))


def start(pending: PendingWrite, operations: Sequence[Operation]) -> list[Ticket]:
    """A ticket for each start. An experiment that is there already gives its own.

    Raises:
        ConflictError: A test was given up. In format 1 it got its old ticket, and still does.
    """
    ids = [operation.id for operation in operations]
    of_experiments = {}
    if pending.tally.experiments:
        from alphainvest.experiments import tickets

        of_experiments = tickets.openings(pending, ids)
    if pending.settings.format > 1:
        tests = [of_experiments[id].test_id if id in of_experiments else id for id in ids]
        refuse_ended(pending.snapshot.tests(tests))
    others = [each for each in operations if each.id not in of_experiments]
    answers = iter(pending.apply(others))
    openings = [of_experiments.get(id) or next(answers) for id in ids]
    return list(map(events.ticket, openings))


def refuse_ending_arms(pending: PendingWrite, operations: Operations) -> None:
    """A table of p-values must not end a test behind its experiment's back."""
    if not pending.tally.experiments:
        return
    from alphainvest.experiments import tickets

    pairs = zip(operations.id, operations.kind, strict=True)
    ending = [test for test, kind in pairs if kind != events.START]
    tickets.refuse_running(pending, ending)


def decision(now: PendingWrite, test: str) -> Decision:
    """A test's stored answer, or its latest look while it runs."""
    found = queries.decision(now, test)
    if not now.tally.experiments:
        return found
    from alphainvest.experiments import tickets

    return tickets.stored_decision(now, found.id) or found


def looks(now: PendingWrite, test: str) -> list[dict[str, Any]]:
    """Every look at a test."""
    found = queries.looks(now, test)
    if found or not now.tally.experiments:
        return found
    from alphainvest.experiments import tickets

    stored = queries.find_test(now, test)
    return tickets.looks_at(now, stored.opening.test_id)


def explain(stream: "StreamReader", test: str) -> Explanation:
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
