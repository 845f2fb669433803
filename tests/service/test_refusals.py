"""What the service refuses, and how it says so."""

import re

import httpx
import pytest
import sqlalchemy as sa

from alphainvest.service.dispatch import MAX_BODY_BYTES, MAX_BULK_BODY_BYTES
from alphainvest_storage.database import Database
from tests.service.serving import READ_TOKEN, TOKEN, Remote, bearer, path, problem


@pytest.fixture
def one(sqlite_server, name):
    return Remote(sqlite_server, name)


def guarded_routes(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    routes = [(method, route) for route, methods in paths.items() for method in methods]
    parts = ("streams", "summary", "wealth", "tests", "test")
    routes += [("get", f"/dashboard/{part}") for part in parts]
    return [(method, route) for method, route in routes if route not in ("/health", "/ready")]


@pytest.mark.parametrize(
    "headers",
    [{}, bearer("wrong"), bearer(TOKEN[:-1]), {"Authorization": "Bearer"}, {"Cookie": TOKEN}],
)
def test_every_route_needs_the_token(sqlite_server, one, headers):
    routes = guarded_routes(sqlite_server)
    assert len(routes) > 25
    with httpx.Client(base_url=sqlite_server.url, headers=headers, trust_env=False) as stranger:
        for method, route in routes:
            answer = stranger.request(method, route.format(name=one.name), params={"token": TOKEN})
            problem(answer, 401)
            assert answer.headers["www-authenticate"] == "Bearer"
        for route in ("/", "/health", "/ready", "/openapi.json"):
            assert one.name not in stranger.get(route).raise_for_status().text


def test_the_second_token_only_reads(sqlite_server, one):
    for method, route in guarded_routes(sqlite_server):
        answer = one.client.request(method, route.format(name=one.name), headers=bearer(READ_TOKEN))
        assert answer.status_code in ((403,) if method == "post" else (200, 404, 422)), route
    assert one.client.get(path(one.name, "status"), headers=bearer(READ_TOKEN)).is_success


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"id": "x", "p_value": 1.3}', "p_value is 1.3; it must be a number between 0 and 1"),
        ('{"id": "x", "p_value": NaN}', "p_value is nan"),
        ('{"id": "x", "p_value": "0.01"}', "p_value is '0.01'"),
        ('{"id": "x", "p_value": true}', "p_value is True"),
        ('{"id": "x"}', "give the outcome"),
        ('{"p_value": 0.5}', "id is missing"),
        ('{"id": " ", "p_value": 0.5}', "id is empty"),
        ('{"id": "a\\u0000", "p_value": 0.5}', "NUL"),
        ('{"id": "\\ud800", "p_value": 0.5}', "not JSON"),
        ('{"id": "x", "p_value": 0.5, "contxt": {}}', "contxt is not a field"),
        ('{"id": "x", "p_value": 0.5, "context": {"a": [1]}}', "context 'a' is [1]"),
        ('{"id": "x", "ab": {"control": {"count": 5}}}', "ab.treatment is missing"),
        ("", "not JSON"),
        ("[]", "the body is []"),
        (b"\xff", "not JSON"),
        pytest.param('{"context": ' * 50_000, "not JSON", id="deep"),
        pytest.param(f'{{"id": "{"x" * 600}", "p_value": 0.5}}', "limit is 512", id="long"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(one, body, words):
    assert words in problem(one.client.post(path(one.name, "tests"), content=body), 422)
    assert one.read("status")["tests"] == 0


def test_a_bad_query_is_named(one):
    assert "limit is '0'" in problem(one.get("history", limit=0), 422)
    assert "serach is not a field" in problem(one.get("history", serach="x"), 422)


def test_what_does_not_exist_is_not_found_and_not_made(server, remote):
    problem(server.client.post(path("nowhere", "tests"), json={"id": "x", "p_value": 2}), 422)
    problem(server.client.post(path("nowhere", "finish"), json={"id": "x", "p_value": 0.5}), 404)
    answer = server.client.get(path("nowhere", "status"))
    assert problem(answer, 404) == "there is no stream 'nowhere'"
    assert "start it first" in problem(remote.post("finish", id="x", p_value=0.5), 404)
    assert "no test 'x'" in problem(remote.get("explain", id="x"), 404)
    assert "/openapi.json" in problem(server.client.get("/stream"), 404)
    problem(remote.get("tests"), 405)


@pytest.mark.parametrize(
    ("route", "limit"), [("tests", MAX_BODY_BYTES), ("batch", MAX_BULK_BODY_BYTES)]
)
def test_a_body_past_the_limit_is_refused_with_or_without_a_length(one, route, limit):
    test = '{"id": "x", "p_value": 0.5}'
    body = (test if route == "tests" else f'{{"tests": [{test}]}}').encode().ljust(limit)
    for content in (body + b" ", iter([body, b" "])):
        assert f"{limit:,}" in problem(one.client.post(path(one.name, route), content=content), 413)
    assert one.client.post(path(one.name, route), content=body).is_success


def test_a_small_batch_cannot_become_a_huge_table(one):
    tests = [{"id": n, "p_value": 0.5, "context": {f"k{n % 1000}": 1}} for n in range(20_001)]
    assert "cells" in problem(one.post("batch", tests=tests), 422)


def test_no_request_can_name_a_file_or_code(sqlite_server, name, tmp_path):
    file = tmp_path / "history.csv"
    file.write_text("p_value\n0.5\n")

    def create(**settings):
        return sqlite_server.client.post("/streams", json={"name": name, **settings})

    for option in ("history", "storage", "policy", "create", "timeout", "context", "name"):
        assert option in problem(create(options={option: str(file)}), 422)
    assert "no stream" in problem(create(history=str(file)), 404)
    assert "no rule" in problem(create(rule="json:loads"), 422)
    problem(create(rule="gai"), 422)
    problem(create(rule="lord++", options={"gamma": str(file)}), 422)
    problem(sqlite_server.client.get(path(name, "status")), 404)
    remote = Remote(sqlite_server, name)
    for option in ("policy", "self", "alpha", "version", "name", "rule", "history"):
        assert option in problem(remote.post("change", options={option: str(file)}), 422)


def test_an_endless_look_is_refused_and_spoils_no_later_one(remote):
    remote.send("start", id="x")
    look = '{"id": "x", "p_value": 0.5, "look": {"size": 1e999}}'
    problem(remote.client.post(path(remote.name, "peek"), content=look), 422)
    assert remote.send("peek", id="x", p_value=0.5, look={"size": 10})["status"] == "running"


def test_an_edited_ledger_does_not_verify(server, remote):
    remote.send("tests", id=remote.name, p_value=0.5)
    edit = sa.text("UPDATE alphainvest_events SET p_value = 0.4 WHERE test_id = :id")
    database = Database(server.storage)
    database.write(lambda connection: connection.execute(edit, {"id": remote.name}))
    database.close()
    assert re.search(r"event \d", problem(remote.get("verify"), 409))


def test_a_clients_text_in_an_error_stays_text(remote):
    hostile = "\x1b[2J\x9b\r\n"
    remote.send("tests", id=f"a{hostile}b", p_value=0.5)
    answers = [
        remote.post("tests", id=f"a{hostile}b", p_value=0.6),
        remote.post("tests", id="a", p_value=0.5, **{hostile: 1}),
        remote.post("tests", id="a", ab={"control": {hostile: "x"}, "treatment": {}}),
        remote.get("history", **{hostile: 1}),
        remote.client.get(path(f"a{hostile}b", "status")),
        remote.client.get(path(hostile, "nothing")),
    ]
    for answer in answers:
        detail = problem(answer, answer.status_code)
        assert detail.isprintable()
        assert r"\x1b[2J" in detail
