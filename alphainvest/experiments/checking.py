"""Hold each experiment's events against the tests in the ledger, for `Stream.verify`."""

from collections.abc import Iterator

from alphainvest.experiments import verdicts
from alphainvest.experiments.state import State, Test
from alphainvest.experiments.writer import stored_state
from alphainvest.stream import events, search
from alphainvest.stream.hashes import differs
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest_storage.schema import Event

_PAGE = 500
_STATUS = {
    "running": "running",
    "abandoned": "abandoned",
    "cancelled": "cancelled",
    "retracted": "retracted",
}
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
    after = None
    while page := search.experiments(snapshot, search.Filter(), _PAGE, False, after):
        yield from (event.test_id for event in page)
        after = page[-1].test_id


def _problem(event: Event, state: State, stored: dict[str, StoredTest]) -> str | None:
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
    if stored is None or stored.opening.seq > seq or stored.opening.level != test.level:
        return False
    so_far = (stored.retraction, stored.ending, stored.opening)
    answer = next(event for event in so_far if event is not None and event.seq < seq)
    status = events.STATUS[answer.kind]
    if test.outcome == "vetoed":  # only some rules can retract a win that is vetoed later
        return status != "running"
    if test.outcome == "retracted":  # a veto leaves nothing to retract
        return status in ("abandoned", "retracted")
    if status != _STATUS.get(test.outcome, "finished"):
        return False
    is_found = test.outcome in _FOUND[test.role]
    return status != "finished" or (answer.p_value, bool(answer.rejected)) == (
        test.p_value,
        is_found,
    )
