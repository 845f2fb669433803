"""A fork while other threads read, import, compile or fit."""

import gc
import multiprocessing
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
import sqlalchemy as sa

import alphainvest as ai
from tests.storage.hosts import stored_ids

FORK = multiprocessing.get_context("fork")


@pytest.mark.parametrize("theirs", [False, True])
def test_a_child_forked_during_a_read_loses_nothing_when_the_parent_closes(tmp_path, theirs):
    file = tmp_path / "a.db"
    with ai.open_stream("s", file, "lord++") as stream:
        stream.test("first", 0.5)
    engine = sa.create_engine(f"sqlite:///{file}")
    stream = ai.open_stream("s", engine if theirs else file)
    reading, halfway, closed = threading.Event(), FORK.Event(), FORK.Event()

    def linger(*_):
        if threading.current_thread() is reader and not reading.is_set():
            reading.set()
            time.sleep(0.3)

    def write():
        for number in range(20):
            if number == 5:
                halfway.set()
                closed.wait()
            stream.test(f"t{number}", 0.5)

    reader, child = threading.Thread(target=stream.history), FORK.Process(target=write)
    sa.event.listen(sa.Engine, "after_cursor_execute", linger)
    try:
        reader.start()
        reading.wait()
        child.start()
        reader.join()
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", linger)
    assert halfway.wait(60)
    stream.close()
    engine.dispose()
    gc.collect()
    stored_ids(file)
    closed.set()
    child.join()
    assert (child.exitcode, len(stored_ids(file))) == (0, 21)


def test_a_child_with_the_hosts_own_open_connection_answers_nothing(tmp_path):
    stream = ai.open_stream("s", tmp_path / "a.db", "lord++")
    stream.test("first", 0.5)

    def write():
        with pytest.raises(ai.StorageError, match="forked while a connection"):
            stream.test("second", 0.5)

    with closing(sqlite3.connect(tmp_path / "a.db")) as hosts:
        hosts.execute("SELECT * FROM alphainvest_streams").fetchall()
        (child := FORK.Process(target=write)).start()
        child.join()
    assert (child.exitcode, stored_ids(tmp_path / "a.db")) == (0, ["first"])


FORK_DURING = """
import faulthandler, os, sys, threading, time
import alphainvest as ai

def work():
    with ai.open_stream("s", "sqlite://") as stream:
        for number in range(130):
            stream.test(f"t{number}", (number % 9 / 9) ** 9, {"x": number % 9})

def fork_at(place):
    # The other thread stays at this place for long enough to be caught there.
    def trace(frame, event, _):
        if place in f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}":
            sys.settrace(None)
            there.set()
            time.sleep(0.2)

    there = threading.Event()
    thread = threading.Thread(target=lambda: (sys.settrace(trace), work(), there.set()))
    thread.start()
    there.wait()
    assert thread.is_alive(), f"it never came to {place}"
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(200, exit=True)
        work()
        os._exit(0)
    thread.join()
    sys.exit(bool(os.waitpid(child, 0)[1]))

fork_at(sys.argv[1])
"""


@pytest.mark.parametrize("place", ["torch.nn:<module>", "numba.core.caching:load_overload"])
def test_a_child_forked_during_the_first_fit_or_compilation_goes_on(place):
    done = subprocess.run(
        [sys.executable, "-c", FORK_DURING, place], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_fork_does_not_wait_for_the_hosts_own_import(tmp_path, monkeypatch):
    (tmp_path / "endless.py").write_text("import builtins; builtins.meet(); builtins.meet()")
    barrier = threading.Barrier(2, timeout=30)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.meet", barrier.wait, raising=False)
    threading.Thread(target=__import__, args=["endless"]).start()
    barrier.wait()
    (child := FORK.Process(target=int)).start()
    child.join()
    assert not barrier.broken
    barrier.wait()
