from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import alphainvest as ai
from tests.simulated import CONTEXT, assert_replays, assert_same_decisions, send_each, simulated


@pytest.fixture
def stream(engine):
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE launches (id TEXT)"))
    with ai.open_stream("checkout", engine) as stream:
        yield stream


def launches(engine):
    with engine.connect() as connection:
        return connection.scalars(sa.text("SELECT id FROM launches")).all()


@pytest.mark.parametrize("begin", [sa.Engine.connect, Session])
@pytest.mark.parametrize("ours_first", [True, False])
def test_a_decision_commits_or_rolls_back_with_the_callers_rows(stream, engine, begin, ours_first):
    for test, end in [("dropped", "rollback"), ("kept", "commit")]:
        with begin(engine) as connection:
            if ours_first:
                stream.within(connection).test(test, 0)
            connection.execute(sa.text("INSERT INTO launches VALUES (:id)"), {"id": test})
            assert stream.within(connection).test(test, 0).position == 1
            getattr(connection, end)()
    assert launches(engine) == stream.history()["id"].tolist() == ["kept"]


def test_a_model_from_a_rolled_back_transaction_is_forgotten(stream, engine):
    with engine.connect() as connection:
        send_each(stream.within(connection), simulated(100, seed=1))
    frame = simulated(110)
    ai.open_stream("checkout", engine).test_many(frame[:100], CONTEXT)
    send_each(stream, frame)
    assert_same_decisions(stream.history(), ai.replay(frame, context=CONTEXT))


def test_an_error_inside_leaves_the_callers_transaction_usable(stream, engine):
    with engine.begin() as connection:
        stream.within(connection).test("a", 0)
        with pytest.raises(ai.ConflictError):
            stream.within(connection).test("a", 1)
        connection.execute(sa.text("INSERT INTO launches VALUES ('a')"))
    assert launches(engine) == stream.history()["id"].tolist() == ["a"]


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_the_callers_isolation_level_does_not_weaken_the_lock(engine, isolation):
    own = sa.create_engine(engine.url, isolation_level=isolation)

    def work(number):
        send_each(ai.open_stream("s", own, "saffron"), simulated(20, seed=number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    stream = ai.open_stream("s", own)
    assert stream.status().tests == 80
    assert_replays(stream)
    own.dispose()


def test_a_connection_with_no_transaction_cannot_be_joined(stream, engine):
    with engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        with pytest.raises(ai.InputError, match="autocommit"):
            stream.within(connection).test("a", 0)
    with pytest.raises(ai.InputError, match="cannot join a Engine"):
        stream.within(engine)


def test_a_connection_to_another_database_cannot_be_joined(stream, tmp_path):
    other = sa.create_engine(f"sqlite:///{tmp_path / 'other.db'}")
    ai.open_stream("checkout", other, "saffron")
    with other.begin() as connection, pytest.raises(ai.InputError, match="another database"):
        stream.within(connection).test("a", 0)
