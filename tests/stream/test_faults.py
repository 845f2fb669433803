import os
import signal

import pytest
import sqlalchemy as sa

import alphainvest as ai
from tests.postgres import PASSWORD
from tests.simulated import CONTEXT, assert_replays, assert_same_decisions, send_each, simulated
from tests.stream.test_writers import in_processes


def test_a_failed_fit_keeps_the_previous_model_and_says_so(opener, monkeypatch, caplog):
    stream = opener()
    with monkeypatch.context() as patch:
        patch.setattr(type(stream.ledger.begin().accounts.decider.learner), "fit", lambda *_: 1 / 0)
        send_each(stream, simulated(70))
    assert "ZeroDivisionError" in caplog.text
    assert "model fit failed" in " ".join(stream.status().advice)
    send_each(stream, simulated(70, seed=1))
    assert "model fit failed" not in " ".join(stream.status().advice)
    stream.verify()


@pytest.mark.parametrize(
    "feed", [send_each, lambda stream, frame: stream.test_many(frame, CONTEXT)]
)
def test_a_kill_during_a_fit_changes_no_decision(opener, feed):
    stream, frame = opener(), simulated(70)

    def work(_):
        learner = stream.ledger.begin().accounts.decider.learner
        type(learner).fit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        feed(stream, frame)

    (child,) = in_processes(1, work)
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert stream.status().tests < 70
    feed(stream, frame)
    assert_same_decisions(stream.history(), ai.replay(frame, context=CONTEXT))


@pytest.mark.parametrize("arrives", [True, False])
def test_a_connection_dropped_at_commit_decides_once(postgres, monkeypatch, arrives):
    stream = ai.open_stream("s", postgres.new_database(), "paced")
    dialect = stream.ledger.database.engine.dialect

    def drop(connection):
        monkeypatch.undo()
        if arrives:
            connection.commit()
        connection.dbapi_connection.close()
        connection.commit()

    monkeypatch.setattr(dialect, "do_commit", drop)
    assert stream.test("a", 0).rejected
    assert dialect.do_commit is not drop
    assert (stream.status().tests, stream.status().discoveries) == (1, 1)
    assert_replays(stream)


def test_a_server_that_is_down_gives_a_clear_error_and_is_used_again_once_up(postgres):
    stream = ai.open_stream("s", postgres.new_database(), "paced", timeout=0.3)
    stream.test("a", 0)
    postgres.stop()
    try:
        with pytest.raises(ai.StorageError, match="safe to send the same request again") as caught:
            stream.test("b", 0)
    finally:
        postgres.start()
    assert PASSWORD not in str(caught.value) + repr(stream)
    assert stream.test("b", 0).position == 2


def test_a_locked_stream_gives_a_clear_error_after_the_timeout(opener, engine):
    stream = opener("paced", timeout=0.2)
    with engine.begin() as connection:
        stream.within(connection).test("a", 0)
        with pytest.raises(ai.StorageError, match="locked too long"):
            stream.test("b", 0)
        assert opener().status().tests == 0
    assert stream.test("b", 0).position == 2


def test_a_read_only_database_is_read_and_refuses_decisions(opener, storage):
    opener("paced").test("a", 0)
    if storage.startswith("sqlite"):
        url = storage.replace(":///", ":///file:") + "?mode=ro&uri=true"
    else:
        url = storage + "?options=-cdefault_transaction_read_only%3Don"
    with ai.open_stream("checkout", url) as stream:
        with pytest.raises(ai.StorageError, match=r"read-?only"):
            stream.test("b", 0)
        assert (stream.verify(), len(stream.history())) == (2, 1)


def test_a_full_disk_stores_no_part_of_a_call(opener, engine):
    opener("paced").test("a", 0)
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA max_page_count = 30")
        else:
            connection.exec_driver_sql(
                "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS"
                " $$ BEGIN RAISE 'the disk is full' USING ERRCODE = 'disk_full'; END $$;"
                "CREATE TRIGGER fill BEFORE INSERT ON alphainvest_events"
                " FOR EACH ROW WHEN (NEW.seq = 500) EXECUTE FUNCTION full_disk()"
            )
    stream = ai.open_stream("checkout", engine)
    with pytest.raises(ai.StorageError, match="disk is full"):
        stream.test_many(simulated(3000))
    assert stream.test("b", 0).position == 2
    assert_replays(stream)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("id,p_value\n" * 100)
    with pytest.raises(ai.StorageError, match=r"notes\.txt: file is not a database"):
        ai.open_stream("s", path)
    assert path.read_text() == "id,p_value\n" * 100


def test_a_database_from_a_newer_release_is_refused(opener, engine):
    opener("paced", create=True)
    with engine.begin() as connection:
        connection.execute(sa.text("UPDATE alphainvest_version SET version_num = '9999'"))
    with pytest.raises(ai.StorageError, match="revision 9999, from a newer release"):
        opener()
