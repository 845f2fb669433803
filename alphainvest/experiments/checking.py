"""Hold each experiment's events against the tests in the ledger, for `Stream.verify`."""

from collections.abc import Iterator

from alphainvest.experiments import verdicts
from alphainvest.experiments.records import GIVEN_UP
from alphainvest.experiments.state import State, Test
from alphainvest.experiments.writer import stored_state
from alphainvest.stream import events, search
from alphainvest.stream.hashes import differs
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest_storage.rows import Event

_PAGE = 500
_OWN_STATUS = ("running", *GIVEN_UP)
"""The outcomes that the ledger has as a status. With any other, a test is "finished"."""
_FOUND = {"primary": ("win",), "other": ("gain", "harm")}


def check_experiments(snapshot: Snapshot) -> None:
    """Each stored state must say what the ledger said of its tests at that time.

    Raises:
        VerificationError: It names the first event that differs.
    """
    for name in _names(snapshot):
        log = snapshot.experiment_log(name)
        states = [stored_state(event) for event in log]
        ids = {test.id for state in states for test in state.tests}
        stored = snapshot.tests([*ids, *(f"{each}/harm" for each in ids)])
        for event, state in zip(log, states, strict=True):
            if (problem := _problem(event, state, stored)) is not None:
                differs(snapshot.head.name, event, problem)


def _names(snapshot: Snapshot) -> Iterator[str]:
    """Every experiment's name, read a page at a time."""
    after = None
    while page := search.experiments(
        snapshot, search.Filter(), _PAGE, newest_first=False, after=after
    ):
        yield from (event.test_id for event in page)
        after = page[-1].test_id


def _problem(event: Event, state: State, stored: dict[str, StoredTest]) -> str | None:
    """How one event's state contradicts itself or the ledger's tests; None if it does not."""
    if events.load(event.detail)["verdict"] != verdicts.advice(state):
        return "has a verdict that does not follow from its arms"
    for test in state.tests:
        if test.started and not _agrees(test, stored.get(test.id), event.seq):
            return f"says {test.outcome!r} of the test {test.id!r}, which the ledger does not"
        harm = stored.get(test.harm_id)
        if test.seeks_harm and (harm is None or harm.opening.level != test.harm_level):
            return f"has a level for a harm to {test.id!r} that the ledger did not give"
    return None


def _agrees(test: Test, stored: StoredTest | None, seq: int) -> bool:
    """Whether the ledger, as it stood at the event `seq`, gave a test this level and outcome."""
    if stored is None or stored.opening.seq > seq or stored.opening.level != test.level:
        return False
    so_far = (stored.retraction, stored.ending, stored.opening)
    answer = next(event for event in so_far if event is not None and event.seq < seq)
    status = events.STATUS[answer.kind]
    if test.outcome == "vetoed":  # only some rules can retract a win that is vetoed later
        return status != "running"
    if test.outcome == "retracted":  # a veto leaves nothing to retract
        return status in ("abandoned", "retracted")
    if test.outcome in _OWN_STATUS:
        return status == test.outcome
    if status != "finished":
        return False
    is_found = test.outcome in _FOUND[test.role]
    return answer.p_value == test.p_value and bool(answer.rejected) == is_found
