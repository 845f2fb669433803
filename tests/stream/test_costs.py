"""What a call reads and writes does not grow with what the stream holds."""

import gzip
import sqlite3

import pytest
import sqlalchemy as sa

import alphainvest as ai
from alphainvest.stream import transfer
from alphainvest_storage import schema
from tests.simulated import simulated
from tests.stream.test_dependence import look


def instructions(engine, stream, call):
    """How many steps SQLite takes for a call."""
    counted = []
    with engine.begin() as connection:
        connection.connection.set_progress_handler(lambda: counted.append(1), 1)
        call(stream.within(connection))
        connection.connection.set_progress_handler(None, 1)
    return len(counted)


@pytest.mark.parametrize("rule", ["paced", "saffron"])
def test_a_decision_writes_as_much_with_many_tests_running_as_with_few(postgres, rule):
    def logged_bytes(running):
        engine = sa.create_engine(postgres.new_database().replace("ql:", "ql+psycopg:"))
        stream = ai.open_stream("s", engine, rule)
        stream.start_group("g", list(range(running)))
        written = []
        for number in range(9):
            with engine.begin() as connection:
                before = connection.scalar(sa.text("SELECT pg_current_wal_insert_lsn()"))
                stream.within(connection).finish(number, 0.6)
                since = sa.text("SELECT pg_current_wal_insert_lsn() - CAST(:before AS pg_lsn)")
                written.append(connection.scalar(since, {"before": before}))
        engine.dispose()
        return min(written)

    assert logged_bytes(5000) < 1.2 * float(logged_bytes(10))


def test_a_look_and_a_lagged_test_cost_the_same_after_many(tmp_path):
    def cost(count):
        engine = sa.create_engine(f"sqlite:///{tmp_path / str(count)}")
        stream = ai.open_stream("s", engine, "paced")
        stream.start("a")
        with engine.begin() as connection:
            for size in range(count):
                stream.within(connection).peek("a", look(0.2 if size == 3 else 0.9, size))
        stream.test_many(simulated(count).assign(lag=range(count)))

        def calls(stream):
            stream.peek("a", look(0.9, count))
            stream.test("lagged", 0.5, lag=count - 1)
            stream.running(5)

        counted = instructions(engine, stream, calls)
        assert stream.peek("a", look(0.2, 3)).status == "running"
        assert stream.finish("a", look(0.9, count + 1)).p_value == 0.2
        assert len(stream.looks("a")) == count + 2
        stream.verify()
        return counted

    assert cost(300) < 1.1 * cost(10)


@pytest.mark.parametrize("size", [float("inf"), float("nan"), 10**400, -1])
def test_a_look_of_no_finite_size_is_refused_and_the_test_goes_on(size):
    stream = ai.open_stream("s", "sqlite://", "paced")
    stream.start("a")
    with pytest.raises(ai.InputError, match="the look's size is"):
        stream.peek("a", look(0.5, size))
    assert stream.peek("a", look(0.5, 10)).status == "running"


@pytest.fixture
def exported(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_PAGE_EVENTS", 20)
    stream = ai.open_stream("moved", "sqlite://", "paced")
    stream.start("running")
    stream.test_many(simulated(70))
    stream.export(tmp_path / "moved.jsonl.gz")
    return tmp_path / "moved.jsonl.gz"


def test_others_write_during_an_import_and_do_not_see_it_early(exported, opener, storage):
    other, seen = opener("paced", timeout=0.2), []

    def meanwhile(done, total):
        other.test("meanwhile", 0.5)
        seen.append(ai.list_streams(storage))

    with ai.import_stream(exported, storage, progress=meanwhile) as moved:
        assert seen == [["checkout"]]
        assert moved.running()["id"].tolist() == ["running"]
        moved.verify()


def test_an_import_that_is_cut_off_leaves_no_rows(exported, storage, engine, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    def rows():
        with engine.connect() as connection:
            counts = [
                sa.select(sa.func.count()).select_from(t) for t in schema.metadata.sorted_tables
            ]
            return sum(map(connection.scalar, counts))

    monkeypatch.setattr("alphainvest.stream.importing._DROPPED_AT_ONCE", 30)
    with pytest.raises(KeyboardInterrupt):
        ai.import_stream(exported, storage, progress=stop)
    assert rows() == 0
    with monkeypatch.context() as killed:  # nothing is tidied up
        killed.setattr("alphainvest.stream.importing._drop", lambda *_: None)
        with pytest.raises(KeyboardInterrupt):
            ai.import_stream(exported, storage, progress=stop)
    left = rows()
    assert (left > 70, ai.list_streams(storage)) == (True, [])
    monkeypatch.setattr("alphainvest.stream.importing._GIVEN_UP_SECONDS", 0)
    ai.import_stream(exported, storage).close()
    assert rows() == left


def test_a_small_export_that_unpacks_to_a_huge_line_is_refused(tmp_path):
    path = tmp_path / "bomb.jsonl.gz"
    with gzip.open(path, "wb") as file:
        file.write(b"[" + b"[]," * 2**22)
    with pytest.raises(ai.LimitError, match="line 1 is over"):
        ai.import_stream(path, tmp_path / "a.db")
    assert not (tmp_path / "a.db").exists()


def test_verify_finds_an_edited_index(tmp_path):
    with ai.open_stream("s", tmp_path / "a.db", "paced") as stream:
        stream.start("a")
    with sqlite3.connect(tmp_path / "a.db") as connection:
        connection.execute("DELETE FROM alphainvest_open_tests")
    connection.close()
    with pytest.raises(ai.VerificationError, match="index of open tests"):
        ai.open_stream("s", tmp_path / "a.db").verify()
