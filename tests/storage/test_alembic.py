"""The host's own Alembic, on a database that it shares with us."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import alphainvest as ai
from tests.storage.hosts import MODES, stored_ids

ENV = """
import sqlalchemy as sa
from alembic import context

with sa.create_engine({url!r}, poolclass=sa.NullPool).connect() as connection:
    context.configure(connection, target_metadata=sa.MetaData())
    with context.begin_transaction():
        context.run_migrations()
"""
MIGRATION = """
import sqlalchemy as sa
from alembic import op
import alphainvest as ai

revision, down_revision = "1", None

def upgrade():
    {before}
    ai.open_stream("s", {storage}, "lord++").test("a", 0)
    op.create_table("launches", sa.Column("id", sa.Text))
"""


@pytest.fixture
def engine(storage):
    engine = MODES[storage.partition(":")[0]]["default"](storage)
    yield engine
    engine.dispose()


@pytest.fixture
def host(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command.init(Config("alembic.ini"), "migrations")
    url = engine.url.render_as_string(hide_password=False)
    Path("migrations/env.py").write_text(ENV.format(url=url))
    return tmp_path / "migrations" / "versions"


def test_autogenerate_drops_the_hosts_tables_and_not_ours(host, engine, tmp_path):
    ai.open_stream("s", engine, "lord++").test("a", 0)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE outdated (id TEXT)")
    # What installing this checkout declares, whichever copy is in fact installed.
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"]["alembic.plugins"].items()
    (installed := tmp_path / "alphainvest-0.dist-info").mkdir()
    (installed / "entry_points.txt").write_text(f"[alembic.plugins]\n{name} = {target}")
    subprocess.run(
        [sys.executable, "-W", "error", "-m", "alembic", "revision", "--autogenerate"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        check=True,
    )
    (proposed,) = [file.read_text() for file in host.glob("*.py")]
    assert "drop_table('outdated')" in proposed
    assert "alphainvest" not in proposed


@pytest.mark.parametrize(
    ("before", "reach"),
    [
        ("pass", "op.get_bind().engine"),
        ("op.create_table('a', sa.Column('b', sa.Text))", "op.get_bind()"),
    ],
)
def test_a_stream_is_created_inside_a_migration(host, engine, before, reach):
    (host / "one.py").write_text(MIGRATION.format(before=before, storage=reach))
    command.upgrade(Config("alembic.ini"), "head")
    assert stored_ids(engine) == ["a"]
    with engine.connect() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM launches")) == 0
        assert connection.scalar(sa.text("SELECT * FROM alembic_version")) == "1"
