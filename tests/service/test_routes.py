"""Each route gives what the library gives."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.inputs.values import normal_name
from alphainvest.rules import registry
from alphainvest.serialise import to_json
from tests.service.serving import Remote, path, problem

ARMS = {
    "control": {"count": 44_700, "successes": 8502},
    "treatment": {"count": 45_489, "successes": 7900},
}
ODD_NAMES = [
    "a/b",
    "/",
    "a/tests",
    "a/status/",
    "%2F",
    "a b?c#d&e+f",
    "実験 🧪",
    "line\nbreak",
    "../x",
]


@pytest.fixture
def local():
    with ai.open_stream("local", "sqlite://") as stream:
        yield stream


def plain(value):
    return json.loads(to_json(value))


def simulated(count):
    rng = np.random.default_rng(0)
    good = rng.random(count) < 0.4
    p_values = rng.random(count) ** np.where(good, 12, 1)
    return [
        {"id": f"t{n}", "p_value": p, "context": {"team": "ab"[int(g)], "users": 100 + n}}
        for n, (p, g) in enumerate(zip(p_values.tolist(), good, strict=True))
    ]


def test_decisions_are_those_of_a_replay_through_refits(remote):
    tests = simulated(80)
    answers = pd.DataFrame([remote.send("tests", **test) for test in tests])
    frame = pd.DataFrame([{"p_value": test["p_value"], **test["context"]} for test in tests])
    expected = ai.replay(frame, context=["team", "users"])
    assert answers["rejected"].tolist() == expected["rejected"].tolist()
    assert answers["rejected"].any()
    assert answers["level"].tolist() == pytest.approx(expected["level"].tolist())
    assert remote.read("verify")["events"] > 80
    assert set(remote.read("features")) == {"team", "users"}


def test_a_retry_gets_the_first_answer_and_other_data_a_conflict(remote):
    first = remote.send("tests", id="x", p_value=1e-6, context={"team": "a"})
    remote.send("tests", id="y", p_value=0.4)
    assert first["rejected"]
    assert remote.send("tests", id="x", p_value=1e-6, context={"team": "a"}) == first
    assert remote.read("decision", id="x") == first
    assert "1e-06" in problem(remote.post("tests", id="x", p_value=0.5, context={"team": "a"}), 409)
    assert remote.read("status")["tests"] == 2


def test_start_finish_and_abandon(remote, local):
    for test in "abc":
        ticket = remote.send("start", id=test, context={"id": test})
        assert ticket["level"] == local.start(test, {"id": test}).level
    running = remote.read("running")
    assert [(row["id"], row["context"]) for row in running] == [(x, {"id": x}) for x in "abc"]
    assert remote.send("finish", id="a", p_value=1e-5) == plain(local.finish("a", 1e-5))
    assert remote.send("abandon", id="b", reason="bug") == plain(local.abandon("b", "bug"))
    assert remote.send("abandon-stale", older_than_seconds=3600) == []
    assert [each["id"] for each in remote.send("abandon-stale", older_than_seconds=0)] == ["c"]
    assert remote.read("explain", id="a") == plain(local.explain("a"))
    assert remote.read("status")["abandoned"] == 2


def test_aggregates_are_tested_and_decided(remote, local):
    answer = remote.send("tests", id="x", ab=ARMS | {"alternative": "less"})
    assert answer == plain(local.test("x", ai.ab.from_aggregates(**ARMS, alternative="less")))
    assert answer["direction"] == "harm"
    assert answer["interval"][0] is None
    assert remote.send("tests", id="y", ab=ARMS | {"split": [1, 2]})["status"] == "invalid"


def test_a_planned_test_is_peeked_at_until_it_crosses(remote):
    level = remote.send("start", id="x")["level"]
    plan = {"effect": 0.01, "rate": 0.1, "sequential": True}
    size = remote.client.get("/ab/sample-size", params={"level": level, **plan}).json()["size"]
    assert size == ai.ab.sample_size(level, **plan)

    def look(count, hits, size=size):
        arms = [{"count": count, "successes": each} for each in (count // 10, hits)]
        ab = {"control": arms[0], "treatment": arms[1], "planned_size": size}
        return remote.post("peek", id="x", ab=ab)

    assert look(2000, 210).json()["status"] == "running"
    problem(look(3000, 310, size + 1), 409)
    problem(remote.post("finish", id="x", p_value=1e-9), 409)
    assert look(8000, 1000).json()["direction"] == "gain"
    assert [each["size"] for each in remote.read("looks", id="x")] == [4000, 16_000]


def test_a_platform_can_peek_with_its_own_always_valid_p_value(remote):
    remote.send("start", id="x")
    assert "stays valid" in problem(remote.post("peek", id="x", p_value=0.3), 422)
    assert remote.send("peek", id="x", p_value=0.3, look={"size": 10})["status"] == "running"
    last = remote.send("peek", id="x", p_value=0.2, look={"size": 20, "final": True})
    assert (last["status"], last["rejected"]) == ("finished", False)


def test_groups(remote, local):
    members = [{"name": "clicks", "p_value": 0.2}, {"name": "sales", "ab": ARMS}]
    expected = local.test_group("e1", {"clicks": 0.2, "sales": ai.ab.from_aggregates(**ARMS)})
    assert remote.send("groups", group="e1", tests=members) == plain(expected)
    assert "twice" in problem(remote.post("groups", group="e2", tests=members * 2), 422)
    ids = {"a": {"arm": 1}, "b": None}
    tickets = remote.send("start-group", group="e3", ids=ids)
    assert [each["level"] for each in tickets] == [t.level for t in local.start_group("e3", ids)]


def test_a_batch_is_the_same_as_its_tests_one_by_one(remote, local):
    tests = [*simulated(20), {"id": 7, "p_value": 0.5, "context": {"level": True, "big": 2**53}}]
    answers = remote.send("batch", tests=tests)
    for answer, test in zip(answers, tests, strict=True):
        assert answer.items() <= asdict(local.test(**test)).items()
        assert answer.items() <= remote.send("tests", **test).items()
    assert remote.send("batch", tests=tests) == answers


def test_a_batch_with_a_bad_row_stores_nothing(remote):
    tests = [*simulated(3), {"id": "bad", "p_value": 1.3}]
    assert "row 4: p_value is 1.3" in problem(remote.post("batch", tests=tests), 422)
    assert remote.read("status")["tests"] == 0


def test_a_batch_can_hold_overlapping_and_running_tests(remote, local):
    day = "2026-01-0{}T00:00:00{}".format
    tests = [
        {"id": "a", "p_value": 1e-8, "started_at": day(1, "Z"), "finished_at": day(3, "+02:00")},
        {"id": "b", "status": "running", "started_at": day(2, "-05:00")},
    ]
    levels = [local.start(test).level for test in "ab"]
    answers = remote.send("batch", tests=tests)
    assert [each["level"] for each in answers] == levels
    assert [each["status"] for each in answers] == ["finished", "running"]


def test_history_pages_cover_every_test_once(remote):
    tests = simulated(20)
    remote.send("batch", tests=tests)
    first = remote.read("history", limit=10)
    second = remote.read("history", limit=10, after=first["next"])
    assert second["next"] is None
    rows = first["tests"] + second["tests"]
    assert [{name: row[name] for name in tests[0]} for row in rows] == tests
    assert remote.read("history", limit=1, newest_first=True)["tests"][0]["id"] == "t19"
    assert len(remote.read("history", search="t1")["tests"]) == 11


def test_streams_are_created_once_and_listed_in_pages(server, name):
    settings = {"name": f"{name}a", "rule": "lord++", "alpha": 0.1, "options": {"horizon": 50}}
    first, again = (server.client.post("/streams", json=settings) for _ in range(2))
    assert (again.status_code, again.json()) == (201, first.json())
    assert first.json()["settings"]["horizon"] == 50
    assert "0.1" in problem(server.client.post("/streams", json=settings | {"alpha": 0.2}), 409)
    Remote(server, f"{name}b")
    query = {"search": name.upper(), "limit": 1}
    page = server.client.get("/streams", params=query).json()
    last = server.client.get("/streams", params=query | {"after": page["next"]}).json()
    assert [each["rule"] for each in page["streams"] + last["streams"]] == ["lord++", "contextual"]
    assert last["next"] is None


def test_a_stream_can_learn_from_another(remote, server, name):
    tests = simulated(200)
    remote.send("batch", tests=tests)
    heir = Remote(server, f"{name}heir", history=name)
    assert heir.read("features")["team"] > 0
    assert "in the history too" in problem(heir.post("tests", **tests[0]), 422)


def test_every_listed_rule_can_be_created(sqlite_server, name):
    listed = [rule["name"] for rule in sqlite_server.client.get("/rules").json()]
    assert {"contextual", "lord++"} <= set(listed)
    for rule in listed:
        assert Remote(sqlite_server, name + rule, rule=rule).read("history")["tests"] == []


def test_a_stream_whose_rule_the_server_lacks_does_not_hide_the_others(server, name, monkeypatch):
    own = type("Own", (ai.rules.rule_class("lond"),), {"name": "own"})
    monkeypatch.setitem(registry._RULES, "own", own)
    ai.open_stream(f"{name}own", server.storage, rule="own").close()
    Remote(server, name)
    page = server.client.get("/streams", params={"search": name}).json()
    assert [each["name"] for each in page["streams"]] == [name]
    assert "no rule 'own'" in page["unreadable"][f"{name}own"]


def test_an_export_can_be_imported(remote, tmp_path):
    remote.send("batch", tests=simulated(5))
    (tmp_path / "copy.jsonl.gz").write_bytes(remote.get("export").content)
    with ai.import_stream(tmp_path / "copy.jsonl.gz", "sqlite://" + f"/{tmp_path}/copy.db") as copy:
        assert plain(copy.status()) == remote.read("status")


@pytest.mark.parametrize("odd", ODD_NAMES)
def test_a_name_may_hold_any_text(server, odd):
    remote = Remote(server, odd, rule="lond")
    assert remote.send("tests", id=odd, p_value=0.5)["id"] == odd
    assert remote.read("status")["name"] == odd


def test_an_id_may_hold_any_text(remote):
    letters = st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("/.%+&")

    @given(st.text(letters, min_size=1).map(normal_name).filter(len))
    def round_trip(test):
        remote.send("tests", id=test, p_value=0.5)
        assert remote.read("explain", id=test)["id"] == test
        assert remote.read("history", search=test, limit=1)["tests"][0]["id"] == test

    round_trip()


def test_a_body_is_json_whatever_its_label(remote):
    body = '\ufeff{"id": "x", "p_value": 0.5}'.encode()
    label = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = remote.client.post(path(remote.name, "tests"), content=body, headers=label)
    assert answer.json()["p_value"] == 0.5
