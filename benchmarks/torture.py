"""Kill writers and restart the database, then check that no answer was lost or given twice.

    python -m benchmarks.torture [--database sqlite] [--writers 8] [--kills 1000] [--restarts 20]

Each new writer is forked while a thread reads the stream, and the parent then closes its own
connections. --host reaches the database as a platform would, and --host all tries every way.
With --restore the database goes back to an older dump halfway, in which another stream then takes
this one's key. With --no-lock the stream's lock is taken out, and the run must fail.
"""

import argparse
import gc
import itertools
import json
import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd

import alphainvest as ai
from alphainvest_storage import heads, sqlite
from tests.postgres import Postgres, find_programs
from tests.storage.hosts import MODES

NAME = "torture"


def simulated(test):
    """A simulated p-value and context that depend on the id alone, so that a retry repeats them."""
    draw = random.Random(test)
    promise = draw.random()
    return draw.random() ** (1 + 8 * promise**4), {"promise": promise}


def job(stream, number):
    """One call or two, and the answers as (id, level, rejected)."""
    test = f"t{number}"
    if number % 10 == 0:
        rows = [(f"{test}.{i}", *simulated(f"{test}.{i}")) for i in range(30)]
        frame = pd.DataFrame([{"id": each, "p_value": p} | facts for each, p, facts in rows])
        return stream.test_many(frame, ["promise"])[["id", "level", "rejected"]].to_numpy().tolist()
    p_value, context = simulated(test)
    if number % 3 == 0:
        stream.start(test, context)
        answer = stream.finish(test, p_value)
    else:
        answer = stream.test(test, p_value, context)
    return [[answer.id, answer.level, answer.rejected]]


def write(stream, storage, folder, writer, done):
    """Go on from the last job that was answered. Pairs of writers race to send the same tests."""
    answers = os.open(folder / "answers", os.O_WRONLY | os.O_APPEND)
    while True:
        try:
            lines = job(stream, done[writer] * 100_003 + writer // 2)
        except ai.StorageError as error:
            if "send the same request again" not in str(error):
                raise
            continue
        except ai.NotFoundError as error:
            if "Open it again" not in str(error):
                raise
            stream = reopen(storage)
            continue
        # The newline goes first, so that a line cut by a kill spoils no other.
        os.write(answers, f"\n{json.dumps(lines)}.".encode())
        done[writer] += 1


def reopen(storage):
    while True:
        with suppress(ai.StorageError):  # the server may be restarting
            return ai.open_stream(NAME, storage, create=False)


@contextmanager
def reading(stream):
    """A thread reads the stream for as long as the block lasts, from before it begins."""
    begun, ended = threading.Event(), threading.Event()

    def read():
        while not ended.is_set():
            begun.set()
            with suppress(ai.StorageError, ai.NotFoundError):
                stream.history(300, newest_first=True)

    reader = threading.Thread(target=read)
    reader.start()
    begun.wait()
    try:
        yield
    finally:
        ended.set()
        reader.join()


def torment(stream, storage, folder, server, arguments):
    """The number of writers that died by themselves."""
    fork, draw = multiprocessing.get_context("fork"), random.Random(0)
    done = fork.RawArray("q", arguments.writers)

    def launch(writer):
        given = stream, storage, folder, writer, done
        process = fork.Process(target=write, args=given, daemon=True)
        with reading(stream):
            time.sleep(draw.uniform(0, 0.002))
            process.start()
        return process

    def kill(process):
        process.kill()
        process.join()
        return process.exitcode != -9

    writers, crashed = [launch(writer) for writer in range(arguments.writers)], 0
    restarts = set(np.linspace(0, arguments.kills, arguments.restarts + 2, dtype=int)[1:-1])
    for count in range(arguments.kills):
        # Wait for some progress, so that a slow machine still does work between the kills.
        deadline, before = time.monotonic() + 2, sum(done)
        while sum(done) == before and time.monotonic() < deadline:
            time.sleep(0.005)
        stream.close()
        gc.collect()
        time.sleep(draw.uniform(0, 0.1))
        victim = draw.randrange(arguments.writers)
        crashed += kill(writers[victim])
        writers[victim] = launch(victim)
        if server and count in restarts:
            server.stop()
            server.start()
    return crashed + sum(map(kill, writers))


def dump(url, file, server):
    """Save the database, and return what puts it back while others stay connected."""
    if server:
        save = [server.programs / "pg_dump", "--clean", "--table=alphainvest_*", "-f", file, url]
        subprocess.run(save, check=True)
        load = [server.programs / "psql", "-1", "-v", "ON_ERROR_STOP=1", "-f", file, url]
        return lambda: subprocess.run(load, check=True, stdout=subprocess.DEVNULL)

    def copy(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    copy(live := url.removeprefix("sqlite:///"), file)
    return lambda: copy(file, live)


def audit(stream, folder):
    """What is wrong, if anything, and how much was checked."""
    lines = [
        line[:-1] for line in (folder / "answers").read_text().split("\n") if line.endswith("].")
    ]
    answers = list(itertools.chain.from_iterable(map(json.loads, lines)))
    history = stream.history()
    stored = {row.id: [row.id, row.level, row.rejected] for row in history.itertuples()}
    problems = [
        f"answer {each} is not in the ledger" for each in answers if stored.get(each[0]) != each
    ]
    if len(stored) < len(history) or not answers:
        problems.append("a test is in the ledger twice, or nothing was answered")
    sizes = history["id"][history["id"].str.contains(".", regex=False)].str.split(".").str[0]
    if (sizes.value_counts() != 30).any():
        problems.append("part of a test_many call is stored")
    serial = ai.replay(history, stream.rule, context=["promise"])
    if not np.allclose(serial["level"], history["level"], rtol=1e-9, atol=0):
        problems.append("the levels are not those of a serial order")
    return problems, f"{len(answers):,} answers, {len(history):,} tests, {stream.verify():,} events"


def run(host, server, arguments):
    """One torture in a new database: what is wrong, and how much was checked."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = server.new_database() if server else f"sqlite:///{folder / 'ledger.db'}"

        def create(name):
            ai.open_stream(name, url, arguments.rule, create=True).close()

        create("older")
        restore = dump(url, folder / "dump", server) if arguments.restore else None
        create(NAME)
        storage = url
        if host == "pgbouncer":
            storage = stack.enter_context(server.pgbouncer(url))
        elif host != "url":
            storage = MODES[arguments.database][host](url)
            stack.callback(storage.dispose)
        stream = stack.enter_context(ai.open_stream(NAME, storage))

        def torment_and_audit():
            (folder / "answers").write_text("")
            crashed = torment(stream, storage, folder, server, arguments)
            with ai.open_stream(NAME, url) as stored:
                problems, checked = audit(stored, folder)
            return problems + [f"{crashed} writers failed with an error"] * bool(crashed), checked

        problems, checked = torment_and_audit()
        if restore and not problems:
            restore()
            create("newcomer")
            create(NAME)
            problems, checked = torment_and_audit()
            with ai.open_stream("newcomer", url) as newcomer:
                problems += ["tests went to another stream"] * bool(newcomer.status().tests)
        return problems, checked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=list(MODES), default="postgresql")
    parser.add_argument("--host", default="url", help="url, pgbouncer, an Engine's mode, or all")
    parser.add_argument("--rule", default="contextual")
    parser.add_argument("--writers", type=int, default=8)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--restarts", type=int, default=20)
    parser.add_argument("--restore", action="store_true")
    parser.add_argument("--no-lock", action="store_true")
    arguments = parser.parse_args()
    postgres = arguments.database == "postgresql"
    hosts = ["url", *["pgbouncer"] * postgres, *MODES[arguments.database]]
    if arguments.host not in [*hosts, "all"]:
        parser.error(f"--host is one of: {', '.join(hosts)}, all")
    if arguments.no_lock:
        heads._LOCKED = heads._NAMED
        sqlite._run = lambda connection, statement: None
    # Load and compile everything before the forks, so that a new writer starts at once.
    with ai.open_stream(NAME, "sqlite://", arguments.rule) as rehearsal:
        for number in range(60):
            job(rehearsal, number)
        rehearsal.history()
    gc.freeze()
    failed = False
    with Postgres(find_programs()) if postgres else nullcontext() as server:
        for host in hosts if arguments.host == "all" else [arguments.host]:
            problems, checked = run(host, server, arguments)
            verdict = f"{'FAILED' if problems else 'passed'}: {host}: {checked}"
            print(*problems[:10], verdict, sep="\n", flush=True)
            failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
