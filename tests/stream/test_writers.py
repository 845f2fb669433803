import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa

import alphainvest as ai
from tests.simulated import CONTEXT, assert_replays, assert_same_decisions, send_each, simulated

FORK = multiprocessing.get_context("fork")


def in_processes(count, work):
    barrier = FORK.Barrier(count)
    processes = [
        FORK.Process(target=lambda number=number: (barrier.wait(), work(number)))
        for number in range(count)
    ]
    for process in processes:
        process.start()
    return processes


def join(processes):
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * len(processes)


def test_threads_give_the_decisions_of_a_serial_order(opener):
    stream = opener()

    def work(number):
        frame = simulated(40, seed=number // 2)
        if number % 4 == 3:
            return stream.test_many(frame, CONTEXT)["level"].tolist()
        return [answer.level for answer in send_each(stream, frame)]

    with ThreadPoolExecutor(8) as pool:
        levels = list(pool.map(work, range(8)))
    assert levels[::2] == levels[1::2]
    assert stream.status().tests == 160
    assert_replays(stream)


def test_processes_create_the_schema_and_the_stream_at_once(storage, opener):
    ai.replay([0.5], "saffron")

    def work(number):
        send_each(ai.open_stream("checkout", storage, "saffron"), simulated(25, seed=number))

    join(in_processes(6, work))
    assert opener().status().tests == 150
    assert_replays(opener())


def test_a_stream_works_after_a_fork_even_if_the_parent_closes_it(opener):
    stream = opener()
    send_each(stream, simulated(60, seed=9))
    children = in_processes(3, lambda number: send_each(stream, simulated(40, seed=number)))
    send_each(stream, simulated(10, seed=8))
    stream.close()
    join(children)
    assert opener().status().tests == 190
    assert_replays(opener())


def test_no_lock_is_held_during_a_fit_and_the_first_model_stored_wins(opener, monkeypatch):
    stream, frame = opener(), simulated(120)
    rival, learner = opener(timeout=0.5), stream.ledger.begin().accounts.decider.learner
    fit, interrupted = type(learner).fit, []

    def fit_while_a_rival_writes(self, *arguments):
        if self is learner and not interrupted:
            interrupted.append(rival.test_many(frame[:80], CONTEXT))
        return fit(self, *arguments)

    monkeypatch.setattr(type(learner), "fit", fit_while_a_rival_writes)
    send_each(stream, frame)
    assert len(interrupted[0]) == 80
    assert_same_decisions(stream.history(), ai.replay(frame, context=CONTEXT))
    stream.verify()


def test_a_long_call_starts_over_if_the_stream_has_moved(opener):
    stream, rival, moves = opener(), opener(timeout=0.5), iter(["first", "second"])

    def move(done, total):
        if done == total and (test := next(moves, None)):
            rival.test(test, 0)

    stream.test_many(simulated(1100), CONTEXT, move)
    assert stream.history(3)["id"].tolist() == ["first", "second", "s0-0"]
    assert_replays(stream)


@pytest.mark.parametrize("stored", [1, 3000])
def test_a_decision_takes_four_statements_and_a_sole_writers_two(engine, stored):
    stream, statements = ai.open_stream("s", engine, "saffron"), []
    stream.test_many(simulated(stored))
    sa.event.listen(engine, "before_cursor_execute", lambda *event: statements.append(event[2]))
    stream.test("next", 0.5)
    stream.test("and the next", 0.5)
    verbs = [text.split()[0] for text in statements if "alphainvest_" in text]
    assert verbs == ["SELECT", "SELECT", "UPDATE", "INSERT", "UPDATE", "INSERT"]


def test_a_sole_writer_notices_a_repeat_and_a_newcomer(opener):
    stream = opener("lord++")
    first, *_ = [stream.test(name, 0) for name in "abc"]
    assert stream.test("a", 0) == first
    stream.test("d", 0.5)
    opener().test("e", 0)
    assert stream.test("f", 0.5).position == 6
    assert_replays(stream)


def everyday_calls(stream, seed):
    stream.test_many(simulated(30, seed))
    stream.test(f"one{seed}", 0.5, group=f"lone{seed}")
    stream.start_group(f"g{seed}", [f"a{seed}", f"b{seed}"])
    stream.running()
    stream.finish(f"a{seed}", 0.5)
    stream.abandon(f"b{seed}")
    stream.status()
    stream.explain("s0-7")
    stream.outline(5)
    stream.history(5, newest_first=True)
    stream.history(5, after=9)
    stream.history(5, search="s0-7")


def test_sqlite_does_no_more_work_on_a_long_stream(tmp_path):
    def instructions(stored):
        engine, counted = sa.create_engine(f"sqlite:///{tmp_path / str(stored)}"), []
        stream = ai.open_stream("s", engine, "saffron")
        stream.test_many(simulated(stored))
        with engine.begin() as connection:
            connection.connection.set_progress_handler(lambda: counted.append(1), 1)
            everyday_calls(stream.within(connection), 1)
        return len(counted)

    assert instructions(5000) < 1.1 * instructions(200)


def test_postgresql_reads_few_rows_of_a_stream_newer_than_its_statistics(postgres):
    engine = sa.create_engine(postgres.new_database().replace("ql:", "ql+psycopg:"))
    ai.open_stream("old", engine, "saffron").test_many(simulated(500))
    with engine.begin() as connection:
        connection.exec_driver_sql("ANALYZE alphainvest_events")
    stream = ai.open_stream("new", engine, "saffron")
    stream.test_many(simulated(3000))
    engine.dispose()
    with engine.begin() as connection:
        everyday_calls(stream.within(connection), 1)
        read = connection.exec_driver_sql(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"
            " WHERE relid = 'alphainvest_events'::regclass"
        ).scalar()
    engine.dispose()
    assert 0 < read < 1000


def torture(*options):
    command = [sys.executable, "-m", "benchmarks.torture", "--writers=4", "--restarts=2", *options]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_kills_and_restarts_lose_nothing(storage):
    result = torture(f"--database={storage.partition(':')[0]}", "--kills=30")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed" in result.stdout


def test_no_host_loses_anything_in_a_torture_with_a_restore(storage, require):
    require("pgbouncer")
    options = "--host=all", "--restore", "--rule=paced", "--kills=2", "--writers=2", "--restarts=0"
    result = torture(f"--database={storage.partition(':')[0]}", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("passed") >= 7


def test_the_torture_fails_without_the_lock(storage):
    result = torture(
        f"--database={storage.partition(':')[0]}", "--kills=15", "--rule=paced", "--no-lock"
    )
    assert (result.returncode, "FAILED" in result.stdout) == (1, True)
