"""What a server keeps between requests: open streams, fits under way, and next levels."""

import sqlite3
import threading
from contextlib import closing

import httpx
import pytest

import alphainvest as ai
from alphainvest.service import metrics
from alphainvest.stream import models
from tests.service.serving import TOKEN, bearer, in_this_process, path
from tests.service.test_routes import simulated
from tests.service.test_server import metric, wait_until
from tests.simulated import assert_replays


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
def client(file):
    options = {"headers": bearer(TOKEN), "timeout": 120, "trust_env": False}
    with (
        in_this_process(file) as (_, port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        yield client


def send(client, stream, **test):
    return client.post(path(stream, "tests"), json=test).raise_for_status().json()


def test_tests_are_decided_while_a_model_is_fitted(client, file, monkeypatch):
    stream, tests = ai.open_stream("s", file, create=True), simulated(1200)
    learner = stream.ledger.begin().accounts.decider.learner
    number = next(n for n in range(1, 99) if learner.refit(n).first - learner.refit(n).cutoff > 3)
    cutoff, first = learner.refit(number)
    client.post(path("s", "batch"), json={"tests": tests[: cutoff - 1]}).raise_for_status()
    fit, begun, go_on = models.fit, threading.Event(), threading.Event()
    monkeypatch.setattr(models, "fit", lambda *it: (begun.set(), go_on.wait(60), fit(*it))[-1])
    try:
        send(client, "s", **tests[cutoff - 1])
        assert begun.wait(60)
        for test in tests[cutoff : first - 1]:
            send(client, "s", **test)
        assert stream.ledger.begin().tally.models == number
    finally:
        go_on.set()
    wait_until(lambda: stream.ledger.begin().tally.models == number + 1)
    assert send(client, "s", **tests[first - 1])["position"] == first
    assert_replays(stream, trust=True)


def test_after_a_restore_each_name_leads_to_the_stream_that_has_it_now(client, file):
    with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(":memory:")) as dump:
        live.backup(dump)
        for name in ("a", "b", "a", "b"):
            send(client, name, id="before", p_value=0.5)
        dump.backup(live)
    ai.open_stream("b", file, "lond", create=True).close()
    assert send(client, "b", id="after", p_value=0.5)["position"] == 1
    assert client.get(path("a", "status")).status_code == 404
    assert client.get(path("b", "status")).json()["rule"] == "lond"


def test_a_scrape_opens_only_so_many_streams_and_only_those_that_moved(client, file, monkeypatch):
    names, opened, open_stream = list("abcde"), [], metrics.open_stream
    for name in names:
        with ai.open_stream(name, file, "lord++") as stream:
            stream.test("x", 0.5)
    monkeypatch.setattr(metrics, "MAX_LEVELS_A_SCRAPE", 2)
    monkeypatch.setattr(
        metrics,
        "open_stream",
        lambda name, *a, **k: opened.append(name) or open_stream(name, *a, **k),
    )
    assert metric(client, "alphainvest_wealth", stream="e") == stream.status().wealth
    assert opened == ["a", "b"]
    for _ in range(3):
        client.get("/metrics")
    stream.test("y", 0)
    assert metric(client, "alphainvest_next_level", stream="e") == stream.status().next_level
    assert opened == [*names, "e"]
