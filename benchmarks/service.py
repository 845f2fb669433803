"""The service beside a bare FastAPI route that does one synced transaction. Tests are simulated.

The client shares the machine with the servers, so it is as small as HTTP allows.
"""

import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import orjson
import psutil
import sqlalchemy as sa
from fastapi import FastAPI
from pydantic import BaseModel

from alphainvest_storage.engines import open_engine
from benchmarks import harness
from tests.postgres import Postgres, find_programs
from tests.service.serving import TOKEN, Remote, Server

ROUNDS = 5


class BareTest(BaseModel):
    id: str
    p_value: float
    context: dict[str, Any]


def bare_app() -> FastAPI:
    """The floor: one row inserted and synced, with the ledger's own database settings."""
    engine, app = open_engine(os.environ["BARE_STORAGE"]), FastAPI()
    columns = sa.Column("id", sa.Text, primary_key=True), sa.Column("p_value", sa.Double)
    table = sa.Table("bare", sa.MetaData(), *columns)
    table.create(engine)
    insert = table.insert()

    @app.post("/streams/{name}/tests")
    def test(name: str, body: BareTest) -> dict[str, str]:
        with engine.begin() as connection:
            connection.execute(insert, {"id": f"{name}/{body.id}", "p_value": body.p_value})
        return {"id": body.id}

    return app


@contextmanager
def bare_server(storage: str) -> Iterator[int]:
    """The port of a process that serves `bare_app`."""
    run = (
        "import socket, uvicorn; listener = socket.create_server(('127.0.0.1', 0));"
        "print(listener.getsockname()[1], flush=True);"
        "config = uvicorn.Config('benchmarks.service:bare_app', factory=True, log_level='warning');"
        "uvicorn.Server(config).run([listener])"
    )
    variables = os.environ | {"BARE_STORAGE": storage}
    with subprocess.Popen([sys.executable, "-c", run], stdout=-1, env=variables) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.terminate()


def simulated(first: int, count: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng(first)
    teams, users = rng.integers(8, size=count), rng.integers(1000, 100_000, count)
    p_values = rng.random(count) ** np.where(rng.random(count) < teams / 16, 10, 1)
    rows = zip(p_values.tolist(), teams.tolist(), users.tolist(), strict=True)
    return [
        {"id": f"t{n}", "p_value": p, "context": {"team": f"team {team}", "users": size}}
        for n, (p, team, size) in enumerate(rows, first)
    ]


def load(port: int, stream: str, tests: list[Any], clients: int) -> tuple[float, Any]:
    """The seconds to post each test once, and the latencies. Each client waits for its answer."""
    head = (
        f"POST /streams/{stream}/tests HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nContent-Length: "
    ).encode()
    waiting = [b"%b%d\r\n\r\n%b" % (head, len(body), body) for body in map(orjson.dumps, tests)]
    waiting.reverse()
    sent, received, latencies = {}, {}, []

    def send(client: socket.socket) -> None:
        if waiting:
            sent[client], received[client] = time.perf_counter(), b""
            client.sendall(waiting.pop())

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        began = time.perf_counter()
        for _ in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(client, selectors.EVENT_READ)
            send(client)
        while len(latencies) < len(tests):
            ready = selector.select(120)
            assert ready, "the server has stopped answering"
            for key, _ in ready:
                chunk = key.fileobj.recv(65_536)
                answer = received[key.fileobj] = received[key.fileobj] + chunk
                assert chunk, answer
                assert answer.startswith(b"HTTP/1.1 200"), answer
                if answer.endswith(b"}"):
                    latencies.append(time.perf_counter() - sent[key.fileobj])
                    send(key.fileobj)
        return time.perf_counter() - began, np.array(latencies)


def port_of(server: Server) -> int:
    return int(server.url.rpartition(":")[2])


def throughput(kind: str, server: Server, bare: int, count: int) -> None:
    """Both sides take turns, so that they meet the same machine. Times are per request."""
    for rule in ("contextual", "lord++"):
        for clients in (1, 32):
            name = f"{rule}-{clients}"
            Remote(server, name, rule=rule).send("batch", tests=simulated(0, 10_000))
            load(bare, name, simulated(0, 50), clients)
            rounds = [
                [load(port, name, tests, clients)[0] for port in (port_of(server), bare)]
                for tests in (simulated(10_000 + n * count, count) for n in range(ROUNDS))
            ]
            ours, theirs = np.sum(rounds, axis=0) / (ROUNDS * count)
            job = f"POST a test: {kind}, {rule}, {clients} at once"
            harness.report(job, ours, "bare FastAPI route", theirs, 0.7)


def tail(kind: str, server: Server, count: int) -> None:
    for clients in (1, 32):
        name = f"tail-{clients}"
        Remote(server, name).send("batch", tests=simulated(0, 1000))
        latencies = load(port_of(server), name, simulated(1000, count), clients)[1]
        median, slow, slowest = np.quantile(latencies, [0.5, 0.99, 1])
        job = f"99th percentile: {kind}, {clients} at once (max {slowest:.2g} s)"
        harness.report(job, slow, "3 times the median", 3 * median, 1)


def dashboard(kind: str, server: Server, count: int) -> None:
    """The first drawing of a stream's page, and each refresh after it."""
    times = {}
    for size in (1001, 1000, count):  # the first only warms the caches
        stream = Remote(server, f"page-{size}")
        posting = 0.0
        for first in range(0, size, 100_000):
            tests = simulated(first, min(100_000, size - first))
            posting += harness.best_time(lambda: stream.send("batch", tests=tests), 1)  # noqa: B023

        def draw(name: str = stream.name) -> None:
            parts = ("overview", ""), ("wealth", ""), ("listing", ""), ("listing", "t9")
            for part, search in parts:
                place = {"stream": name, "search": search}
                server.client.get(f"/dashboard/{part}", params=place).raise_for_status()

        times[size] = harness.best_time(draw, 1), harness.best_time(draw, 10)
    floor = harness.best_time(lambda: library_batch(server, tests), 1) / len(tests)
    harness.report(f"POST a batch, per test: {kind}", posting / count, "test_many", floor)
    for job, long, short in zip(("opens", "refreshes"), times[count], times[1000], strict=True):
        job = f"Dashboard {job}: {kind}, {count:,} tests"
        harness.report(job, long, "at 1,000 tests", short, 0.7)


def library_batch(server: Server, tests: list[Any]) -> None:
    import alphainvest as ai

    rows = [{"id": test["id"], "p_value": test["p_value"], **test["context"]} for test in tests]
    with ai.open_stream("library", server.storage) as stream:
        stream.test_many(rows, context=["team", "users"])


def main() -> None:
    import alphainvest as ai

    ai.replay(np.random.default_rng(0).random(100))  # loads the learner, as a server does
    scale = harness.scale()
    with ExitStack() as stack:
        storages = {"SQLite": f"{stack.enter_context(tempfile.TemporaryDirectory())}/ledger.db"}
        if programs := find_programs():
            storages["PostgreSQL"] = stack.enter_context(Postgres(programs)).new_database()
        for kind, storage in storages.items():
            with Server(storage) as server, bare_server(storage) as bare:
                throughput(kind, server, bare, int(400 * scale))
                tail(kind, server, int(10_000 * scale))
                resident = psutil.Process(server.process.pid).memory_info().rss / 2**20
                harness.report_memory(f"Resident after those requests: {kind}", resident)
                dashboard(kind, server, max(2000, int(100_000 * scale)))


if __name__ == "__main__":
    main()
