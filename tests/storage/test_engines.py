import traceback

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import alphainvest as ai
from alphainvest_storage import schema
from alphainvest_storage.addresses import describe
from alphainvest_storage.database import Database
from alphainvest_storage.engines import open_engine
from tests.postgres import free_port


def test_sqlite_uses_a_fully_synced_write_ahead_log(tmp_path):
    with open_engine(tmp_path / "a.db").connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2


def test_postgresql_commits_synchronously_whatever_its_default(postgres):
    engine = open_engine(postgres.url() + "?options=-csynchronous_commit%3Doff")
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
    engine.dispose()


def test_the_migrations_give_the_schema_and_only_our_own_tables(storage):
    database = Database(storage)
    database.prepare(create=True)
    with database.engine.connect() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION
        assert all(
            name.startswith("alphainvest_") for name in sa.inspect(connection).get_table_names()
        )
    database.close()


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://user:hunter2@127.0.0.1:{port}/db",
        "postgres://user@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://user:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://user:hunter2/db",
        "postgresql:/user:hunter2@127.0.0.1:{port}/db",
        "postgresql+nothing://user:hunter2@127.0.0.1:{port}/db",
        "mysql://user:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
def test_no_error_shows_a_password(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = template.format(port=free_port())
    with pytest.raises(ai.AlphaInvestError) as caught:
        ai.open_stream("s", url, timeout=0.05)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not list(tmp_path.iterdir())


def test_a_wrong_password_is_named_but_not_shown(postgres):
    url = sa.make_url(postgres.url()).set(password="hunter2")
    with pytest.raises(ai.StorageError, match="authentication failed") as caught:
        ai.open_stream("s", url)
    assert "hunter2" not in str(caught.value) + describe(url)


def test_a_stream_stays_with_its_file_when_the_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stream = ai.open_stream("s", "a #1?.db", "paced")
    stream.close()
    monkeypatch.chdir(tmp_path.parent)
    stream.test("a", 0)
    assert ai.open_stream("s", tmp_path / "a #1?.db").status().tests == 1


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ai.MissingExtraError, match=r"\[postgres\]"):
        open_engine("postgresql://user@127.0.0.1/db")
