"""What the log's rows mean: the kinds of event, what they add up to, and the answers they give.

A test's life is one of these, and a decision may be followed by a `RETRACT`:

    TEST                        decided at once
    START, LOOK..., FINISH      decided later, with any number of looks
    START, LOOK..., ABANDON     given up, and its stake lost
    START, CANCEL               never launched, and its stake returned
    HOLD, RELEASE               decided at once, but heard by the rule later
    INVALID                     never given a level

Its first event is its *opening*, and the one at which the rule hears its outcome is its *ending*.
An event that is about no test is a *note*.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from alphainvest.inputs.values import normal_name
from alphainvest.records import Decision, TestStatus, Ticket
from alphainvest_storage.rows import (
    FIRST_STEP,
    Event,
    ExperimentRow,
    IndexChanges,
    OpenTest,
    Spelling,
)

Detail = Mapping[str, Any]
"""What an event keeps as JSON beside its columns, such as a weight, a reason or an effect."""

# Events about a test. TEST is a start and a finish at once.
TEST = "test"
START = "start"
LOOK = "look"
FINISH = "finish"
ABANDON = "abandon"
CANCEL = "cancel"
RETRACT = "retract"
INVALID = "invalid"
# A test with a lag is decided at once, but the rule hears its outcome only at its release.
HOLD = "hold"
RELEASE = "release"

STARTING = frozenset({TEST, START, HOLD})
OPENING = STARTING | {INVALID}
ENDING = frozenset({TEST, FINISH, ABANDON, CANCEL, RELEASE})
DECIDING = frozenset({TEST, FINISH, HOLD})
CORRECTIONS = frozenset({CANCEL, RETRACT})

STATUS: dict[str, TestStatus] = {
    TEST: "finished",
    FINISH: "finished",
    HOLD: "finished",
    RELEASE: "finished",
    START: "running",
    LOOK: "running",
    ABANDON: "abandoned",
    CANCEL: "cancelled",
    RETRACT: "retracted",
    INVALID: "invalid",
}

# Notes: events about the stream itself, or about an experiment.
CREATE = "create"
HISTORY = "history"
USAGE = "usage"
CHANGE = "change"
MODEL = "model"
GRANT = "grant"
EXPERIMENT = "experiment"
EXPERIMENT_MODEL = "experiment model"

_FIRST_STEPS = {
    CREATE: -1,
    HISTORY: -2,
    GRANT: -3,
    USAGE: -1000,
    CHANGE: -500_000,
    MODEL: -1_000_000,
    EXPERIMENT_MODEL: -2_000_000,
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def note_step(kind: str, number: int = 0) -> int:
    """The step under which a note is found again.

    The log finds an event by its name and step. A test's events have steps that follow its life;
    each kind of note has a range of negative steps, in which `number` counts down.
    """
    return _FIRST_STEPS[kind] - number


@dataclass(slots=True)
class Tally:
    """What the log adds up to. It is kept in the stream's row, and never grows.

    Attributes:
        tests: Those that have started in the main account, and so the last one's position.
        invalid: Tests whose data could not be trusted. They got no level and no position.
        usage: The `Usage` flags so far, on which the stream's guarantee depends.
        retracted: Discoveries that were taken back. They no longer count in `discoveries`.
        retractions: Decisions of any kind and account that were taken back.
        held: Decided tests whose outcome the rule has not heard yet, because of a lag.
        last_ended: The highest position whose outcome the rule has heard.
        models: How many are stored; `model_hash` covers them all.
        clock: The time of the last event. It only rises, so times give the order of events.
        granted: The wealth that was granted, in rewards.
        settings: What the last of the `changes` set; None while those of the creation hold.
        highest_alpha: The highest that a change has replaced.
        spellings: How many tests format 1 stored under an id that is spelt otherwise today.
        side_state: The state of the side account's rule; empty until its first test.
    """

    tests: int = 0
    discoveries: int = 0
    running: int = 0
    abandoned: int = 0
    cancelled: int = 0
    retracted: int = 0
    retractions: int = 0
    invalid: int = 0
    held: int = 0
    last_ended: int = 0
    usage: int = 0
    models: int = 0
    model_hash: str = ""
    clock: int = 0
    granted: float = 0.0
    changes: int = 0
    settings: dict[str, Any] | None = None
    highest_alpha: float = 0.0
    spellings: int = 0
    experiments: int = 0
    experiment_models: int = 0
    side_tests: int = 0
    side_discoveries: int = 0
    side_state: list[float] = field(default_factory=list)


def dump(value: object) -> str | None:
    """JSON for the log; None for an empty mapping."""
    if not value:
        return None
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def load(text: str | None) -> dict[str, Any]:
    """A mapping from what `dump` gave."""
    return orjson.loads(text) if text else {}


def on_side(event: Event) -> bool:
    """Whether an event belongs to a test of the side account."""
    return event.position is not None and event.position < 0


def was_peeked(detail: Detail) -> bool:
    """Whether an event's detail shows that its test could stop on its own data.

    A look has the look itself. An ending, or a table's row, has only the mark.
    """
    return "look" in detail or "peeked" in detail


def was_lagged(detail: Detail) -> bool:
    """Whether an event's detail shows that its test depends on the ones before it."""
    return bool(detail.get("lag")) or "lagged" in detail


def shows_dependence(detail: Detail) -> bool:
    """Whether an event makes its test one that frees the learner of its mask."""
    return was_peeked(detail) or was_lagged(detail)


def moment(at: int) -> datetime:
    """An event's time."""
    return _EPOCH + timedelta(microseconds=at)


def microseconds(time: datetime) -> int:
    """A time as events keep it. One with no zone is in UTC."""
    if time.tzinfo is None:
        time = time.replace(tzinfo=UTC)
    return (time - _EPOCH) // timedelta(microseconds=1)


def index_changes(events: Iterable[Event], changes: IndexChanges | None = None) -> IndexChanges:
    """What these events do to the indexes of open tests and of experiments.

    A test that both starts and ends among them never reaches the index.

    Args:
        events: In the log's order.
        changes: Those of the events before, which are then added to in place.
    """
    changes = changes or IndexChanges()
    for event in events:
        kind = event.kind
        if kind == TEST:
            continue
        if kind in STARTING:
            changes.opened.add(_open_test(event))
        elif kind in ENDING:
            test = _open_test(event)
            if test in changes.opened:
                changes.opened.remove(test)
            else:
                changes.closed.add(test)
        elif kind == EXPERIMENT:
            name = event.test_id
            detail = load(event.detail)
            earlier = changes.experiments.get(name)
            first = earlier.first_seq if earlier else event.seq
            changes.experiments[name] = ExperimentRow(
                name, first, event.seq, detail["verdict"], detail["started_at"]
            )
    return changes


def _open_test(event: Event) -> OpenTest:
    """The entry that a start or a hold adds to the index, and that its ending takes out."""
    held = event.kind in (HOLD, RELEASE)
    return OpenTest(int(held), event.position or 0)


def old_spellings(events: Iterable[Event]) -> set[Spelling]:
    """The tests among these events whose ids are spelt otherwise today.

    Format 1 stored an id as it was given, and today it is normalised first. These entries let a
    retry find the test that it repeats.
    """
    spellings = set()
    for event in events:
        if event.step == FIRST_STEP:
            plain = normal_name(event.test_id)
            if plain != event.test_id:
                spellings.add(Spelling(plain, event.seq))
    return spellings


def ticket(event: Event) -> Ticket:
    """The answer to a start."""
    return Ticket(
        id=event.test_id,
        position=event.position or 0,
        level=event.level,
        stake=event.stake,
        wealth=event.wealth,
        started_at=moment(event.at),
        group=event.group_id,
    )


def decision(event: Event) -> Decision:
    """The answer to anything else that is done to a test."""
    detail = load(event.detail)
    interval = detail.get("interval")
    if interval:
        low, high = interval
        interval = float(low), float(high)  # an open end is stored as text
    return Decision(
        id=event.test_id,
        p_value=event.p_value,
        level=event.level,
        rejected=bool(event.rejected),
        wealth=event.wealth,
        status=STATUS[event.kind],
        position=event.position,
        group=event.group_id,
        effect=detail.get("effect"),
        interval=interval,
        direction=detail.get("direction"),
        reason=detail.get("reason"),
    )
