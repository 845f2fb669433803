"""The tables.

`events` is the record. A stream's row and the three indexes hold only what its events imply.
"""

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
    # The migration limits it to rows with a group. Saying so here would import each dialect.
    sa.Index("alphainvest_events_group", "stream_id", "group_id"),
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
