"""Starting, stopping, failing and watching the server."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import alphainvest as ai
from alphainvest.service.app import create_app
from alphainvest.service.settings import Settings
from alphainvest_storage.database import Database
from tests.postgres import PASSWORD, Postgres, free_port
from tests.service.serving import TOKEN, TOKENS, Remote, Server, bearer, path, problem
from tests.service.test_routes import simulated
from tests.simulated import assert_replays

DOCS = Path(__file__).parents[2] / "docs" / "service.md"


def need(program):
    if shutil.which(program) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    (value,) = [each.value for each in samples if labels.items() <= each.labels.items()]
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_curl_examples_run(postgresql_server):
    need("curl")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", DOCS.read_text(), re.DOTALL))
    variables = {"PATH": os.environ["PATH"], "URL": postgresql_server.url, **TOKENS}
    command = ["bash", "-euo", "pipefail", "-c", script]
    lines = subprocess.check_output(command, env=variables, text=True).splitlines()
    assert json.loads(lines[1])["rejected"]
    assert json.loads(lines[4])["direction"] == "gain"
    assert 'alphainvest_decisions_total{outcome="discovery",stream="checkout"} 2.0' in lines


def test_metrics_count_what_any_program_wrote(server, name):
    name += '"\n\\'
    with ai.open_stream(name, server.storage) as stream:
        for test, p_value in enumerate([1e-9, 0.5, 0.6]):
            stream.test(test, p_value)
        stream.start_group("g", ["a", "b", "c"])
        stream.abandon("a")
        stream.start("never launched")
        stream.cancel("never launched")
        stream.retract(0, "counted twice")
        wealth = stream.status().wealth
    assert metric(server.client, "alphainvest_retractions_total", stream=name) == 1
    counts = {"discovery": 1, "no_discovery": 2, "abandoned": 1, "cancelled": 1, "invalid": 0}
    for outcome, count in counts.items():
        labels = {"stream": name, "outcome": outcome}
        assert metric(server.client, "alphainvest_decisions_total", **labels) == count
    assert metric(server.client, "alphainvest_wealth", stream=name) == wealth
    assert metric(server.client, "alphainvest_open_tests", stream=name) == 2
    assert metric(
        server.client, "alphainvest_request_seconds_sum", route="prometheus", status="200"
    )


def test_workers_share_a_made_token_and_their_latencies_over_tls(tmp_path):
    need("openssl")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out tls.pem -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=tmp_path / "tls.pem")
    options = "--workers", 2, "--certificate", tmp_path / "tls.pem", "--key", tmp_path / "key.pem"
    with Server(tmp_path / "a.db", *options, variables={}, verify=trust) as server:
        assert server.url.startswith("https://127.0.0.1:")
        assert server.announced["login"] == f"{server.url}/#token={server.token}"
        assert len(server.token) > 40
        problem(server.client.get("/streams", headers=bearer(TOKEN)), 401)
        for _ in range(20):
            server.client.get("/streams", headers={"Connection": "close"}).raise_for_status()
        seen = {"route": "streams", "status": "200"}
        wait_until(lambda: metric(server.client, "alphainvest_request_seconds_count", **seen) == 20)
        server.client.close()  # asyncio would wait 30 s for an idle client to end its TLS session
        server.process.terminate()
        assert server.process.wait(60) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread fits")
def test_a_second_process_fits_the_models_and_the_server_outlives_it(tmp_path):
    with Server(tmp_path / "a.db") as server:
        (fitter,) = psutil.Process(server.process.pid).children()
        remote, tests = Remote(server, "s"), simulated(70)
        assert not fitter.net_connections()
        for test in tests[:30]:
            remote.send("tests", **test)
        assert fitter.io_counters().write_chars > 200  # it has answered with models
        assert server.log() == ""
        fitter.kill()
        for test in tests[30:]:
            remote.send("tests", **test)
        assert "the server now fits them" in server.log()
    with ai.open_stream("s", tmp_path / "a.db") as stream:
        assert_replays(stream)


def test_a_shutdown_finishes_the_requests_in_flight(tmp_path):
    with Server(tmp_path / "a.db") as server:
        assert server.announced["token"] is None  # a token that was chosen is never printed
        Remote(server, "s")
        begun = threading.Event()

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.client.base_url.port)) != 0

        def slowly():
            yield b'{"id": "x", '
            begun.set()
            wait_until(refuses_connections)
            yield b'"p_value": 0.5}'

        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(server.client.post, path("s", "tests"), content=slowly())
            assert begun.wait(60)
            server.client.get("/health")
            server.process.terminate()
            assert answer.result().json()["status"] == "finished"
        assert (server.process.wait(60), server.log()) == (0, "")
    with ai.open_stream("s", tmp_path / "a.db") as stream:
        assert stream.decision("x").p_value == 0.5


def test_a_worker_that_starts_during_an_outage_outlasts_it():
    storage = f"postgresql://nobody@127.0.0.1:{free_port()}/down"
    settings = Settings(TOKEN, storage=storage, timeout=0.05)
    with pytest.raises(ai.StorageError):
        create_app(settings)
    with TestClient(create_app(settings, needs_database=False), headers=bearer(TOKEN)) as client:
        assert [client.get(each).status_code for each in ("/health", "/streams")] == [200, 503]


def test_a_database_that_goes_away_is_503_until_it_is_back(postgres):
    variables = TOKENS | {"ALPHAINVEST_TIMEOUT": "1"}
    with Postgres(postgres.programs) as own, Server(own.url(), variables=variables) as server:
        remote = Remote(server, "s")
        first = remote.send("tests", id="x", p_value=0.5)
        own.stop()
        try:
            with ThreadPoolExecutor(12) as pool:
                answers = list(pool.map(lambda n: remote.post("tests", id=n, p_value=1), range(12)))
            answers += [remote.get("status"), *map(server.client.get, ("/ready", "/streams"))]
            for answer in answers:
                assert PASSWORD not in problem(answer, 503)
                assert answer.headers["retry-after"]
            assert server.client.get("/health").is_success
            assert metric(server.client, "alphainvest_database_up") == 0
        finally:
            own.start()
        wait_until(lambda: server.client.get("/ready").is_success)
        assert remote.send("tests", id="x", p_value=0.5) == first
        assert remote.send("tests", id="y", p_value=0.5)["position"] == 2
        assert PASSWORD not in server.log()


def test_a_locked_stream_holds_up_no_other(postgresql_server, name):
    busy, other = Remote(postgresql_server, name), Remote(postgresql_server, f"{name}other")
    database = Database(postgresql_server.storage)
    with ThreadPoolExecutor(40) as pool, database.engine.connect() as connection:
        ai.open_stream(name, database).within(connection).test("held", 0.5)
        waiting = [pool.submit(busy.send, "tests", id=n, p_value=0.5) for n in range(40)]
        for n in range(20):
            other.send("tests", id=n, p_value=0.5)
            assert busy.read("status")["tests"] == 0
        assert not any(each.done() for each in waiting)
        connection.commit()
        assert sorted(each.result()["position"] for each in waiting) == list(range(2, 42))
    database.close()


def test_two_servers_lose_and_repeat_nothing_when_one_is_killed(postgresql_server, name):
    clients, each = 32, 12
    remote, answers, failures = Remote(postgresql_server, name), {}, []

    def send(client, route, body):
        try:
            return client.post(path(name, route), json=body).raise_for_status().json()
        except httpx.TransportError as error:
            failures.append(error)
            return remote.send(route, **body)

    def work(number):
        client = doomed.client if number % 2 else remote.client
        for test in (f"{number}/{n}" for n in range(each)):
            outcome = {"id": test, "p_value": (len(test) / 7) ** (number * 2)}
            opening = {"id": test, "context": {"client": number}}
            if number % 4 < 2:
                answers[test] = send(client, "tests", opening | outcome)
            else:
                send(client, "start", opening)
                answers[test] = send(client, "finish", outcome)

    with Server(postgresql_server.storage) as doomed, ThreadPoolExecutor(clients) as pool:
        done = pool.map(work, range(clients))
        wait_until(lambda: len(answers) >= clients * each // 3)
        helpers = psutil.Process(doomed.process.pid).children()
        doomed.process.kill()
        list(done)
    wait_until(lambda: not any(map(is_alive, helpers)))
    assert failures
    positions = sorted(answer["position"] for answer in answers.values())
    assert positions == list(range(1, clients * each + 1))
    stored = remote.read("history", limit=1000)["tests"]
    assert len(stored) == len(answers)
    for row in stored:
        assert all(row[key] == answers[row["id"]][key] for key in ("level", "rejected", "wealth"))
    assert remote.read("verify")["events"] > len(answers)


@pytest.mark.parametrize(
    ("variables", "arguments", "words"),
    [
        ({"ALPHAINVEST_TOKEN": "two words"}, [], "no spaces"),
        (dict.fromkeys(TOKENS, TOKEN), [], "the same"),
        ({"ALPHAINVEST_TIMEOUT": "soon"}, [], "number of seconds"),
        ({"ALPHAINVEST_TOKEN": "short"}, ["--host", "0.0.0.0"], "16 or more"),
        ({}, ["--key", "key.pem"], "needs --certificate"),
        ({}, ["--certificate", "missing.pem"], "cannot use the certificate"),
    ],
)
def test_unsafe_settings_stop_the_start(cli, monkeypatch, variables, arguments, words):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listens"))
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    result = cli("serve", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_taken_port_or_an_unreachable_database_stops_the_start(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another" in cli("serve", "--port", taken.getsockname()[1]).stderr
    assert not list(Path().iterdir())
    monkeypatch.setenv("ALPHAINVEST_TIMEOUT", "0.1")
    gone = f"postgresql://user:{PASSWORD}@127.0.0.1:{free_port()}/db"
    result = cli("serve", "--port", 0, "--storage", gone)
    assert result.returncode == 1
    assert "connection" in result.stderr
    assert PASSWORD not in result.stderr


def test_without_the_extra_the_error_names_it():
    run = "import sys; sys.modules['fastapi'] = None; from alphainvest.cli.app import main; main()"
    result = subprocess.run([sys.executable, "-c", run, "serve"], capture_output=True, text=True)
    assert "pip install '.[server]'" in result.stderr
    assert "Traceback" not in result.stderr
