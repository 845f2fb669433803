"""The calls that correct a ledger or change its settings, and the filters of its pages."""

from unittest.mock import ANY

import pytest

import alphainvest as ai
from tests.service.serving import path, problem
from tests.service.test_routes import plain


def test_each_call_answers_as_the_library_does_on_a_stream_made_by_its_first_write(server, name):
    local = ai.open_stream(name, "sqlite://")
    calls = [
        ("tests", {"id": "a", "p_value": 1e-9}, lambda: local.test("a", 1e-9)),
        ("start", {"id": "b"}, lambda: local.start("b")),
        ("cancel", {"id": "b", "reason": "unbuilt"}, lambda: local.cancel("b", "unbuilt")),
        ("retract", {"id": "a", "reason": "bots"}, lambda: local.retract("a", "bots")),
        ("grant", {"rewards": 2, "reason": "Q1"}, lambda: local.grant(2, "Q1")),
        (
            "change",
            {"alpha": 0.1, "options": {"horizon": 200}},
            lambda: local.change(0.1, horizon=200),
        ),
        ("upgrade", {}, local.upgrade),
        (
            "groups",
            {"group": "g", "tests": [{"name": "x", "p_value": 0.5}], "prior_weight": 2},
            lambda: local.test_group("g", {"x": 0.5}, prior_weight=2),
        ),
    ]
    for route, body, call in calls:
        expected = plain(call())
        if route == "start":
            expected["started_at"] = ANY
        for _ in range(2):
            assert server.client.post(path(name, route), json=body).json() == expected
    refused = server.client.post(path(name, "grant"), json={"rewards": 3, "reason": "Q1"})
    with pytest.raises(ai.ConflictError) as caught:
        local.grant(3, "Q1")
    assert problem(refused, 409) == str(caught.value)


def test_a_batch_passes_the_librarys_guards_or_overrules_them(remote):
    tests = [{"id": n, "p_value": (n + 1) / 100, "effect": 1.5} for n in range(50)]
    assert "order" in problem(remote.post("batch", tests=tests), 422)
    assert len(remote.send("batch", tests=tests, trust=["order"])) == 50
    assert remote.read("decision", id=7)["effect"] == 1.5


def test_the_history_is_filtered_and_running_tests_come_in_pages(remote):
    remote.send("tests", id="Cart-1", p_value=1e-9, context={"team": "cart", "users": 5})
    remote.send("tests", id="cart-2", p_value=0.9, context={"team": "cart", "users": 6})
    remote.send("start-group", group="g", ids=["a", "b", "c"], context={"team": "a=b"})

    def ids(**query):
        return [test["id"] for test in remote.read("history", **query)["tests"]]

    assert ids(matching="CART") == ids(context="team=cart") == ["Cart-1", "cart-2"]
    assert ids(outcome="discovery") == ids(context=["users=5", "team=cart"]) == ["Cart-1"]
    assert ids(context="team=a=b", since="2001-01-01") == ["a", "b", "c"]
    assert ids(until="2001-01-01") == ids(side=True) == []
    for wrong in ({"outcome": "won"}, {"since": "soon"}, {"context": "team"}):
        problem(remote.get("history", **wrong), 422)
    first = remote.read("running", limit=2)
    rest = remote.read("running", limit=2, after=first[-1]["position"])
    assert [test["id"] for test in first + rest] == ["a", "b", "c"]
