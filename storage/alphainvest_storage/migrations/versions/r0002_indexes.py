"""Each stream's origin, and indexes of open tests, of experiments and of ids' spellings."""

import json
import unicodedata
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from alphainvest_storage.text import Name, Text

if TYPE_CHECKING:
    from alembic.operations import Operations

_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b"


def upgrade(op: "Operations") -> None:
    streams = "alphainvest_streams"
    # Alembic's own ALTER statements do not follow a `schema_translate_map`.
    schema = op.get_bind().schema_for_object(sa.Table(streams, sa.MetaData()))
    # The tally changes its form. Under a new name, a writer of format 1 that is still running
    # gets an error, and cannot put the old form back.
    op.alter_column(streams, "tally", new_column_name="totals", schema=schema)
    op.add_column(streams, sa.Column("origin", sa.LargeBinary), schema=schema)
    open_tests = op.create_table(
        "alphainvest_open_tests",
        sa.Column("stream_id", sa.Integer, primary_key=True),
        sa.Column("held", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "alphainvest_experiments",
        sa.Column("stream_id", sa.Integer, primary_key=True),
        sa.Column("name", Name, primary_key=True),
        sa.Column("first_seq", sa.BigInteger, nullable=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
        sa.Column("verdict", Text, nullable=False),
        sa.Column("started_at", sa.BigInteger, nullable=False),
    )
    op.create_index(
        "alphainvest_experiments_order", "alphainvest_experiments", ["stream_id", "first_seq"]
    )
    spellings = op.create_table(
        "alphainvest_spellings",
        sa.Column("stream_id", sa.Integer, primary_key=True),
        sa.Column("id", Name, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
    )
    _convert_streams(op.get_bind(), open_tests, spellings)


def _convert_streams(connection: sa.Connection, open_tests: sa.Table, spellings: sa.Table) -> None:
    tables = sa.MetaData()
    streams = sa.Table(
        "alphainvest_streams",
        tables,
        sa.Column("id", sa.Integer),
        sa.Column("totals", Text),
        sa.Column("origin", sa.LargeBinary),
    )
    events = sa.Table(
        "alphainvest_events",
        tables,
        sa.Column("stream_id", sa.Integer),
        sa.Column("seq", sa.BigInteger),
        sa.Column("test_id", Text),
        sa.Column("step", sa.Integer),
        sa.Column("hash", sa.LargeBinary),
    )
    for stream, text in connection.execute(sa.select(streams.c.id, streams.c.totals)).all():
        own = events.c.stream_id == stream
        origin = connection.scalar(sa.select(events.c.hash).where(own, events.c.seq == 1))
        openings = sa.select(events.c.seq, events.c.test_id).where(own, events.c.step == 0)
        respelt = [
            {"stream_id": stream, "id": _plain(test), "seq": seq}
            for seq, test in connection.execute(openings)
            if _plain(test) != test
        ]
        try:
            tally = json.loads(text)
            opened = convert_tally(tally)
            text = json.dumps(tally | {"spellings": len(respelt)})
        except (ValueError, TypeError, KeyError, AttributeError):
            opened = []  # one damaged row must not lock the other streams out
        if opened:
            connection.execute(open_tests.insert(), [{"stream_id": stream} | row for row in opened])
        if respelt:
            connection.execute(spellings.insert(), respelt)
        update = streams.update().where(streams.c.id == stream)
        connection.execute(update.values(totals=text, origin=origin or b""))


def convert_tally(tally: dict[str, Any]) -> list[dict[str, int]]:
    """Turn the tally's lists of open tests into counts, and return those tests as rows."""
    positions, held = tally.pop("open"), set(tally["held"])
    tally["running"] = len(positions) - len(held)
    tally["held"] = len(held)
    return [{"held": int(position in held), "position": position} for position in positions]


def _plain(test: str) -> str:
    return unicodedata.normalize("NFC", test.strip(_PADDING))
