"""The tables' rows as Python values, and their hash. Nothing here needs a database."""

import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

# A test's events are told apart by their steps. Looks follow one another from FIRST_LOOK_STEP.
RETRACT_STEP, FIRST_STEP, LAST_STEP, FIRST_LOOK_STEP = -1, 0, 1, 2
FIRST_EXPERIMENT_STEP = -10
"""An experiment's events have its name as their `test_id`, and steps from here downwards."""

NO_TEST = ""
"""The `test_id` of an event about the stream itself."""


class Head(NamedTuple):
    """A stream's row: where its log ends, and the state that the log implies.

    Attributes:
        id: The key of the stream's other rows. A restored database may give it to another stream.
        origin: The hash of the first event, which no other stream has. None during an import.
    """

    id: int
    name: str
    seq: int
    hash: bytes
    state: bytes
    tally: str
    origin: bytes | None


class Event(NamedTuple):
    """One row of a stream's log.

    Attributes:
        seq: The event's number in the log, from 1.
        position: The test's number in order of start: from 1, or in the side account from −1.
        at: Microseconds since 1970.
        context: JSON, as is `detail`.
        hash: Of this event and the hash before it.
    """

    seq: int
    kind: str
    test_id: str
    step: int
    position: int | None
    group_id: str | None
    p_value: float | None
    e_value: float | None
    level: float
    stake: float
    rejected: bool
    wealth: float
    at: int
    context: str | None
    detail: str | None
    data: bytes | None
    hash: bytes = b""


class OpenTest(NamedTuple):
    """A test whose outcome the rule has not heard. If `held` is 1, it is decided and has a lag."""

    held: int
    position: int


class ExperimentRow(NamedTuple):
    """Where an experiment's first and latest events are, and what lists of them filter by."""

    name: str
    first_seq: int
    last_seq: int
    verdict: str
    started_at: int


class Spelling(NamedTuple):
    """The event that opened a test under another spelling of this id, as format 1 allowed."""

    id: str
    seq: int


@dataclass
class IndexChanges:
    """What some events do to the indexes. For a whole log, it is what the indexes hold."""

    opened: set[OpenTest] = field(default_factory=set)
    closed: set[OpenTest] = field(default_factory=set)
    experiments: dict[str, ExperimentRow] = field(default_factory=dict)
    spellings: set[Spelling] = field(default_factory=set)


@dataclass(frozen=True)
class Search:
    """Which tests to list. It may find more than were meant, so the caller checks each again.

    Attributes:
        prefix: Ids start with this, and come in their own order.
        in_id: Ids hold this text, in any letter case.
        in_context: The context's JSON holds each of these.
        since: Tests started at this time or later, and before `until`.
        kinds: The test has an event of one of these kinds.
        rejected: The test has an event that is a discovery.
        side: List the side account in place of the main one.
    """

    prefix: str | None = None
    in_id: str | None = None
    in_context: Sequence[str] = ()
    since: int | None = None
    until: int | None = None
    kinds: Collection[str] = ()
    rejected: bool = False
    side: bool = False


_pack = struct.Struct("<4q5d?5i").pack


def chain(previous: bytes, fields: tuple[Any, ...]) -> bytes:
    """The hash of an event, from all its other fields. This layout is part of the stored format."""
    (seq, kind, test, step, position, group, p, e, level, stake, rejected, wealth, at, context,
     detail, data) = fields  # fmt: skip
    group, context, detail = group or "", context or "", detail or ""
    numbers = _pack(
        seq, step, position or 0, at, -1.0 if p is None else p, -1.0 if e is None else e, level,
        stake, wealth, rejected, len(kind), len(test), len(group), len(context), len(detail),
    )  # fmt: skip
    text = f"{kind}{test}{group}{context}{detail}\0".encode()
    return sha256(previous + numbers + text + (data or b"")).digest()
