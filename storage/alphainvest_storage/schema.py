"""The tables, and their rows as Python values.

`events` is the record. A stream's row and the three indexes hold only what its events imply.
"""

import struct
from hashlib import sha256
from typing import Any, NamedTuple

import sqlalchemy as sa

from alphainvest_storage.text import Name, Text

REVISION = "0002"
VERSION_TABLE = "alphainvest_version"

metadata = sa.MetaData()

streams = sa.Table(
    "alphainvest_streams",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", Name, nullable=False),
    sa.Column("seq", sa.BigInteger, nullable=False),
    sa.Column("hash", sa.LargeBinary, nullable=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
    sa.Column("totals", Text, nullable=False, key="tally"),
    sa.Column("origin", sa.LargeBinary),
    sa.UniqueConstraint("name", name="alphainvest_streams_name"),
)

events = sa.Table(
    "alphainvest_events",
    metadata,
    sa.Column("stream_id", sa.Integer, primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True),
    sa.Column("kind", Text, nullable=False),
    sa.Column("test_id", Name, nullable=False),
    sa.Column("step", sa.Integer, nullable=False),
    sa.Column("position", sa.BigInteger),
    sa.Column("group_id", Name),
    sa.Column("p_value", sa.Double),
    sa.Column("e_value", sa.Double),
    sa.Column("level", sa.Double, nullable=False),
    sa.Column("stake", sa.Double, nullable=False),
    sa.Column("rejected", sa.Boolean, nullable=False),
    sa.Column("wealth", sa.Double, nullable=False),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("context", Text),
    sa.Column("detail", Text),
    sa.Column("data", sa.LargeBinary),
    sa.Column("hash", sa.LargeBinary, nullable=False),
    sa.Index("alphainvest_events_test", "stream_id", "test_id", "step", unique=True),
    sa.Index("alphainvest_events_position", "stream_id", "position", "step", unique=True),
    sa.Index(
        "alphainvest_events_group",
        "stream_id",
        "group_id",
        sqlite_where=sa.text("group_id IS NOT NULL"),
        postgresql_where=sa.text("group_id IS NOT NULL"),
    ),
)

open_tests = sa.Table(
    "alphainvest_open_tests",
    metadata,
    sa.Column("stream_id", sa.Integer, primary_key=True),
    sa.Column("held", sa.Integer, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

experiments = sa.Table(
    "alphainvest_experiments",
    metadata,
    sa.Column("stream_id", sa.Integer, primary_key=True),
    sa.Column("name", Name, primary_key=True),
    sa.Column("first_seq", sa.BigInteger, nullable=False),
    sa.Column("last_seq", sa.BigInteger, nullable=False),
    sa.Column("verdict", Text, nullable=False),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Index("alphainvest_experiments_order", "stream_id", "first_seq"),
)

spellings = sa.Table(
    "alphainvest_spellings",
    metadata,
    sa.Column("stream_id", sa.Integer, primary_key=True),
    sa.Column("id", Name, primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True),
)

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
