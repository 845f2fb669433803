"""An experiment's life gives the same answers in Python, on the command line and over HTTP."""

import json

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import alphainvest as ai
from alphainvest.serialise import to_json
from alphainvest.service.app import create_app
from alphainvest.service.settings import Settings
from tests.experiments.simulated import arms, daily

DESIGN = {"arms": ["B"], "metric": "orders", "guardrails": ["paid"], "split": "equal"}
DESIGN |= {"planned_size": 40_000, "margin": {"paid": -0.005}, "context": {"team": "cart"}}
UNEVEN = {"control": arms(5000)["control"], "B": arms(7000)["B"]}
LIFE = [
    ("plan", DESIGN | {"rate": 0.1, "daily_units": 4000}),
    ("start", DESIGN),
    ("start", DESIGN | {"planned_size": 9}),
    ("cancel", {"reason": "too early"}),
    ("start", DESIGN),
    ("restart", {"reason": "now", "longest": 2}),
    ("look", {"data": {"orders": arms(4000), "paid": arms(4000)}, "day": 2}),
    ("cancel", {}),
    ("look", {"data": {"orders": UNEVEN, "paid": UNEVEN}, "day": 3}),
    ("restate", {"reason": "bots", "data": {"orders": arms(3000), "paid": arms(3000)}, "day": 3}),
    ("add_arm", {"arm": "C", "control": "later"}),
    ("abandon", {"arm": "C"}),
    ("look", {"data": {"orders": arms(30_000, B=0.115), "paid": arms(30_000)}, "day": 15}),
    ("explain", {}),
    ("path", {}),
    ("retract", {"reason": "a bug"}),
    ("verdict", {}),
]


def timeless(answer):
    return {k: v for k, v in answer.items() if k != "started_at"} if "run" in answer else answer


def flags(verb, arguments):
    for name, value in arguments.items():
        if name == "data":
            for metric, totals in value.items():
                for arm, cells in totals.items():
                    yield from ("--totals", f"{metric}/{arm}:{pairs(cells)}")
        elif (verb, name) == ("add_arm", "arm"):
            yield value
        else:
            text = pairs(value) if isinstance(value, dict) else value
            yield f"--{name.replace('_', '-')}={','.join(text) if isinstance(text, list) else text}"


def pairs(cells):
    return ",".join(f"{name}={value}" for name, value in cells.items())


@pytest.fixture
def client(tmp_path):
    app = create_app(Settings("the-token-that-writes", storage=str(tmp_path / "served.db")))
    with TestClient(app, headers={"Authorization": "Bearer the-token-that-writes"}) as served:
        assert served.post("/streams", json={"name": "s", "rule": "paced"}).is_success
        yield served


def test_one_life_three_ways(stream, cli, client):
    ai.open_stream("s", "alphainvest.db", "paced", create=True).close()
    seen = []
    for verb, arguments in LIFE:
        done = cli(
            "experiment", verb.replace("_", "-"), "s", "x", *flags(verb, arguments), "--json"
        )
        route, body = f"/streams/s/experiment-{verb.replace('_', '-')}", {"experiment": "x"}
        if verb in ("explain", "path", "verdict"):
            served = client.get(route, params=body)
        else:
            served = client.post(route, json=body | arguments)
        try:
            answer = json.loads(to_json(getattr(stream.experiment("x"), verb)(**arguments)))
        except ai.ConflictError as error:
            assert (done.returncode, done.stderr) == (1, f"error: {error}\n")  # noqa: PT017
            assert (served.status_code, served.json()["detail"]) == (409, str(error))  # noqa: PT017
            seen.append("refused")
            continue
        assert timeless(json.loads(done.stdout)) == timeless(served.json()) == timeless(answer)
        seen.append(answer.get("verdict") if isinstance(answer, dict) else None)
        assert done.returncode == (3 if verb == "look" and seen[-1] == "bad data" else 0)
    assert seen.count("refused") == 3
    assert (seen[8], seen[12], seen[16]) == ("bad data", "ship", "bad data")


def test_one_daily_table_three_ways(stream, cli, client):
    table = pd.concat([daily("a", 8, B=0.12), daily("b", 3, planned_size=None)], ignore_index=True)
    table = table.assign(date=table.date.dt.strftime("%Y-%m-%d"), team="cart")
    table.to_csv("looks.csv", index=False)
    options = ["--stream", "s", "--rule", "paced", "--longest", "2", "--context", "team"]
    done = cli("ab", "looks.csv", *options, "--json")
    assert (done.returncode, done.stderr[:37]) == (3, "problem: b: experiment 'b' has no pla")
    body = {"rows": json.loads(to_json(table)), "longest": 2, "context": ["team"]}
    served = client.post("/streams/s/experiments", json=body).json()
    report = ai.experiments.decide(ai.ab.analyse(table, context=["team"]), stream, longest=2)
    assert json.loads(done.stdout)["tests"] == served["tests"] == json.loads(to_json(report))
    assert list(served["problems"]) == list(report.attrs["problems"]) == ["b"]
    wanted = {"verdict": "ship", "context": "team=cart", "since": "2024-03-01"}
    listed = cli("experiment", "list", "s", *flags("list", wanted), "--json")
    page = client.get("/streams/s/experiments", params=wanted).json()
    assert json.loads(listed.stdout) == page
    assert [each["ship"] for each in page["experiments"]] == ["B"]
    pool = json.loads(cli("experiment", "pool", "s", "--json").stdout)
    assert pool["summary"] == client.post("/pool", json={"streams": ["s"]}).json()["summary"]


def test_a_refused_call_leaves_no_stream(cli):
    assert cli("experiment", "plan", "s", "x", "--effect", "0.01", "--rate", "0.1").returncode == 0
    assert cli("experiment", "start", "s", "x", "--alpha", "0.1", "--longest", "0").returncode == 1
    assert ai.list_streams("alphainvest.db") == []
