"""A platform's own Engine, in each of its transaction modes."""

import sqlite3
import sys

import pytest
import sqlalchemy as sa

import alphainvest as ai
from alphainvest_storage.database import Database
from tests.simulated import simulated
from tests.storage.hosts import MODES, stored_ids

NEEDS_312 = pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 has no autocommit yet")


@pytest.mark.parametrize(
    ("storage", "mode"),
    [(kind, mode) for kind, modes in MODES.items() for mode in modes],
    indirect=["storage"],
)
def test_what_is_answered_is_committed_and_what_fails_is_not(storage, mode):
    engine = MODES[storage.partition(":")[0]][mode](storage)
    stream, frame = ai.open_stream("s", engine, "lord++"), simulated(30)
    stream.test("a", 0)
    stream.test_many(frame)
    assert stored_ids(storage) == ["a", *frame["id"]]

    def fail_halfway(connection):
        connection.exec_driver_sql("DELETE FROM alphainvest_events")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        Database(engine).write(fail_halfway)
    stream.test("b", 0)
    assert len(stored_ids(storage)) == 32
    engine.dispose()


class _NeverCommits(sqlite3.Connection):
    """What autocommit=True makes of a connection, on any version of Python."""

    autocommit = True

    def commit(self):
        pass

    def rollback(self):
        pass


def test_a_driver_that_ignores_commit_still_commits_and_cannot_be_joined(tmp_path):
    url = f"sqlite:///{tmp_path / 'a.db'}"
    engine = sa.create_engine(url, connect_args={"factory": _NeverCommits})
    stream = ai.open_stream("s", engine, "lord++")
    stream.test("a", 0)
    with engine.begin() as connection, pytest.raises(ai.InputError, match="autocommit"):
        stream.within(connection).test("b", 0)
    assert stored_ids(url) == ["a"]


def test_a_platforms_autocommit_connection_is_handed_back_as_it_was(postgres):
    engine = MODES["postgresql"]["autocommit=True"](postgres.new_database())
    ai.open_stream("s", engine, "lord++").test("a", 0)
    with engine.connect() as connection:
        assert connection.connection.driver_connection.autocommit
    engine.dispose()


@pytest.mark.parametrize("pool", [sa.SingletonThreadPool, sa.StaticPool])
@pytest.mark.parametrize("driver", [{}, pytest.param({"autocommit": False}, marks=NEEDS_312)])
@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_the_callers_transaction_on_a_lone_connection_is_left_to_the_caller(pool, driver, end):
    engine = sa.create_engine("sqlite://", poolclass=pool, connect_args=driver)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE launches (id TEXT)")
    stream = ai.open_stream("s", engine, "lord++")
    stream.test("a", 0)
    with engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO launches VALUES ('b')")
        assert stream.status().tests == len(stream.history()) == 1
        assert ai.list_streams(engine) == ["s"]
        with pytest.raises(ai.InputError, match=r"stream\.within"):
            stream.test("b", 0)
        stream.within(connection).test("b", 0)
        getattr(connection, end)()
        launches = connection.exec_driver_sql("SELECT * FROM launches").all()
    assert len(launches) == stream.status().tests - 1 == (end == "commit")
    stream.test("c", 0)
