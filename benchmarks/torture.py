"""Kill writers and restart the database, then check that no answer was lost or given twice.

    python -m benchmarks.torture [--database sqlite] [--writers 8] [--kills 1000] [--restarts 20]

With --no-lock the stream's lock is taken out, and the run must fail.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

import alphainvest as ai
from alphainvest_storage import heads, sqlite
from tests.postgres import Postgres, find_programs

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


def write(stream, folder, writer, done):
    """Go on from the last job that was answered. Pairs of writers race to send the same tests."""
    answers = os.open(folder / "answers", os.O_WRONLY | os.O_APPEND)
    while True:
        try:
            lines = job(stream, done[writer] * 100_003 + writer // 2)
        except ai.StorageError as error:
            if "send the same request again" not in str(error):
                raise
            continue
        # The newline goes first, so that a line cut by a kill spoils no other.
        os.write(answers, f"\n{json.dumps(lines)}.".encode())
        done[writer] += 1


def torment(stream, folder, server, arguments):
    """The number of writers that died by themselves."""
    fork, draw = multiprocessing.get_context("fork"), random.Random(0)
    done = fork.RawArray("q", arguments.writers)

    def launch(writer):
        process = fork.Process(target=write, args=(stream, folder, writer, done), daemon=True)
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
        time.sleep(draw.uniform(0, 0.1))
        victim = draw.randrange(arguments.writers)
        crashed += kill(writers[victim])
        writers[victim] = launch(victim)
        if server and count in restarts:
            server.stop()
            server.start()
    return crashed + sum(map(kill, writers))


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--rule", default="contextual")
    parser.add_argument("--writers", type=int, default=8)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--restarts", type=int, default=20)
    parser.add_argument("--no-lock", action="store_true")
    arguments = parser.parse_args()
    if arguments.no_lock:
        heads._LOCKED = heads._NAMED
        sqlite._run = lambda connection, statement: None
    with ExitStack() as stack:
        folder, server = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        (folder / "answers").touch()
        if arguments.database == "postgresql":
            server = stack.enter_context(Postgres(find_programs()))
        # Load and compile everything before the forks, so that a new writer starts at once.
        with ai.open_stream(NAME, "sqlite://", arguments.rule) as rehearsal:
            for number in range(60):
                job(rehearsal, number)
        storage = server.new_database() if server else folder / "ledger.db"
        stream = stack.enter_context(ai.open_stream(NAME, storage, arguments.rule, create=True))
        crashed = torment(stream, folder, server, arguments)
        problems, checked = audit(stream, folder)
    problems += [f"{crashed} writers failed with an error"] if crashed else []
    print(*problems[:10], f"{'FAILED' if problems else 'passed'}: {checked}", sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
