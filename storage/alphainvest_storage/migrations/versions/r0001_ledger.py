"""Streams and their events."""

import sqlalchemy as sa
from alembic.operations import Operations


def upgrade(op: Operations) -> None:
    name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "alphainvest_streams",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", name, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("hash", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Column("tally", sa.Text, nullable=False),
        sa.UniqueConstraint("name", name="alphainvest_streams_name"),
    )
    table = "alphainvest_events"
    op.create_table(
        table,
        sa.Column("stream_id", sa.Integer, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("test_id", name, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger),
        sa.Column("group_id", name),
        sa.Column("p_value", sa.Double),
        sa.Column("e_value", sa.Double),
        sa.Column("level", sa.Double, nullable=False),
        sa.Column("stake", sa.Double, nullable=False),
        sa.Column("rejected", sa.Boolean, nullable=False),
        sa.Column("wealth", sa.Double, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("context", sa.Text),
        sa.Column("detail", sa.Text),
        sa.Column("data", sa.LargeBinary),
        sa.Column("hash", sa.LargeBinary, nullable=False),
    )
    op.create_index(f"{table}_test", table, ["stream_id", "test_id", "step"], unique=True)
    op.create_index(f"{table}_position", table, ["stream_id", "position", "step"], unique=True)
    grouped = sa.text("group_id IS NOT NULL")
    op.create_index(
        f"{table}_group",
        table,
        ["stream_id", "group_id"],
        sqlite_where=grouped,
        postgresql_where=grouped,
    )
