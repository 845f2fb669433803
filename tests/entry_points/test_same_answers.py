"""Python, files, the command line and HTTP store, answer and refuse the same."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import alphainvest as ai
from tests.entry_points.doors import Call, Doors, Refused
from tests.simulated import simulated

P = [1e-6, 0.5, 1e-7, 0.9, 0.004, 0.25]
NULLS = np.random.default_rng(0).random(300)
BULK = Doors.TABLES + Doors.REPLAYS


@pytest.fixture
def doors(cli, monkeypatch):
    doors = Doors(cli, monkeypatch)
    with doors.http:
        yield doors


def records(p_value=P, **columns):
    """A record for each test, without its empty cells."""
    columns = {"id": [f"t{n}" for n in range(len(p_value))], "p_value": p_value} | columns
    rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
    return [{key: cell for key, cell in row if cell is not None} for row in rows]


def days(*numbers):
    first = datetime(2024, 1, 1, tzinfo=UTC)
    return [None if number is None else first + timedelta(number) for number in numbers]


ONE_BY_ONE = {
    "plain": Call(records()),
    "odd ids": Call(records(id=["007", " a ", "cafe\u0301", "=1+1", 'x,"y"', "7"])),
    "context": Call(
        records(team=["cart", "é", None] * 2, users=[10, 2.5, 3, None, 0, -1], on=[True] * 6),
        ("team", "users", "on"),
    ),
    "lags": Call(records(lag=[0, 0, 1, 2, 2, 0]), rule="saffron"),
    "weights": Call(records(prior_weight=[1, 2, 0.5] * 2), rule="weighted-gai++"),
    "e-values": Call(records([None] * 3, e_value=[5000, 0.5, 2]), rule="e-lond"),
}
TABLES = {
    "groups": Call(records(group=["a", "a", None, "b ", "b", "c"])),
    "overlap": Call(
        records(started_at=days(3, 1, 2, 0, 4, 5), finished_at=days(9, 1, 6, 3, None, 7))
    ),
    "no results": Call(
        records(
            [1e-6, None, None, None, 0.2], status=[None, "running", "abandoned", "invalid", None]
        )
    ),
    "evidence": Call(
        records(
            effect=[1.5, 0.1, -2.0, None, 1.0, 0.3],
            std_error=[0.3, 0.2, 0.4, None, 0.35, 0.25],
            higher_is_better=[True, True, False, True, False, True],
            peeked=[True, False] * 3,
        )
    ),
    "a trusted order": Call(records(sorted(NULLS[:30])), trust=("order",)),
    "a learner": Call(simulated(150).to_dict("records"), ("promise", "team"), "contextual"),
}


def assert_same(found, expected, door):
    assert not isinstance(found, str), f"{door}: {found}"
    left, right = (pd.DataFrame(answers, dtype=float) for answers in (found, expected))
    pd.testing.assert_frame_equal(left, right, rtol=1e-9, atol=0, obj=door)


@pytest.mark.parametrize("case", ONE_BY_ONE | TABLES)
def test_every_entry_point_stores_and_answers_the_same(doors, case):
    call = (ONE_BY_ONE | TABLES)[case]
    expected = doors.send("frame", call)
    assert len(expected) == len(call.tests), expected
    events = doors.stored("frame")
    for door in BULK + Doors.SINGLES * (case in ONE_BY_ONE):
        if (door, case) == ("pipe", "lags"):
            continue
        assert_same(doors.send(door, call), expected, door)
        assert doors.stored(door) == (None if door in Doors.REPLAYS else events), door


@pytest.mark.parametrize("case", ["odd ids", "context", "lags"])
def test_what_one_entry_point_stored_is_a_retry_at_any_other(doors, case):
    call = ONE_BY_ONE[case]
    doors.one("s", call)
    events = doors.stored("s")
    for door in (*Doors.TABLES, "one_command", "one_request"):
        getattr(doors, door)("s", call)
    assert doors.cli("history", "s", "--out", "history.csv").returncode == 0
    if case != "lags":
        again = doors.cli("feed", "s", "history.csv", "--context", ",".join(call.context))
        assert "0 new" in again.stdout, again.stderr
    assert doors.stored("s") == events


BAD_TESTS = {
    "p": (Call(records([1.5])), "p_value is 1.5; it must be a number between 0 and 1"),
    "weight": (Call(records([0.5], prior_weight=[2]), rule="saffron"), "takes no prior_weight"),
    "negative": (Call(records([0.5], e_value=[-1.5])), "e_value is -1.5; it must be a number, 0"),
    "long id": (Call(records([0.5], id=["x" * 513])), "id has 513 characters"),
}
BAD_TABLES = {
    "sorted": (Call(records(sorted(NULLS))), "sorted by p_value.*<shuffle>.*<trust>"),
    "outcome": (Call(records(NULLS, z=ndtri(NULLS)), ("z",)), "the context 'z' has.*<trust>"),
    "ends alone": (
        Call(records(NULLS, finished_at=days(*np.where(NULLS < 0.05, 3, 30).tolist()))),
        "add a column of start dates",
    ),
    "missing": (Call(records([0.1, None])), "p_value is missing.*<skip_missing>"),
    "repeat": (Call(records([0.1, 0.2], id=["a", "a "])), "id 'a' is also on row"),
    "spelling": (Call(records([0.1, 0.2], team=["a", "A"]), ("team",)), "team is 'A', but"),
    "late member": (Call(records(P[:3], group=list("aba"))), "cannot take another member"),
    "early end": (Call(records([0.5], started_at=days(2), finished_at=days(1))), "is before"),
    "rule": (Call(records(group=list("aabbcc")), rule="lord3"), "no valid form"),
}


def cause(message):
    """Files count their header among the rows, and a pipe says what it has stored."""
    message = re.sub(r"^row \d+: |\. Nothing was stored.*", "", message)
    return re.sub(r"row \d+", "row", message)


@pytest.mark.parametrize("case", BAD_TESTS | BAD_TABLES)
def test_every_entry_point_refuses_the_same_and_stores_nothing(doors, case):
    call, words = (BAD_TESTS | BAD_TABLES)[case]
    expected = cause(doors.send("frame", call))
    assert re.search(words, expected)
    for door in BULK + Doors.SINGLES * (case in BAD_TESTS):
        assert cause(str(doors.send(door, call))) == expected, door
        # Over HTTP a stream is created by a request of its own.
        assert doors.stored(door) == ([] if door in ("batch", "one_request") else None), door


def test_a_guard_refuses_no_retry_but_any_new_test(doors):
    call = Call(records(sorted(NULLS)))
    doors.frame("s", replace(call, tests=call.tests[:-1], trust=("order",)))
    for door in (doors.frame, doors.csv, doors.batch):
        assert len(door("s", replace(call, tests=call.tests[:-1]))) == 299
        with pytest.raises((ai.InputError, Refused), match="sorted by p_value"):
            door("s", call)


def test_a_sorted_group_is_refused_as_a_sorted_table_is(doors):
    members = dict(enumerate(sorted(NULLS)))
    with ai.open_stream("s", doors.storage, "saffron") as stream:
        with pytest.raises(ai.InputError, match="sorted by p_value"):
            stream.test_group("g", members)
        assert stream.test_group("g", members, trust="order") == stream.test_group("g", members)
    body = {"group": "h", "tests": [{"name": n, "p_value": p} for n, p in members.items()]}
    assert "sorted by p_value" in doors.http.post("/streams/s/groups", json=body).text
    assert doors.http.post("/streams/s/groups", json=body | {"trust": "order"}).is_success


def test_experiments_sorted_by_their_results_are_refused_everywhere(doors):
    counts = np.random.default_rng(0).binomial(10_000, 0.1, (40, 2))
    counts = counts[np.argsort(counts[:, 0] - counts[:, 1])]
    arms = pd.DataFrame({"experiment": np.arange(80) // 2, "arm": ["A", "B"] * 40})
    arms = arms.assign(users=10_000, conversions=counts.ravel())
    arms.to_csv("arms.csv", index=False)
    with pytest.raises(ai.InputError, match="sorted by their results") as error:
        ai.experiments.decide(ai.ab.analyse(arms), rule="paced")
    command = ["ab", "arms.csv", "--stream", "s", "--rule", "paced"]
    response = doors.http.post("/streams/s/experiments", json={"rows": arms.to_dict("records")})
    messages = (str(error.value), doors.cli(*command).stderr, response.json()["detail"])
    assert len({str(Refused(message)) for message in messages}) == 1
    assert doors.stored("s") is None
    assert doors.cli(*command, "--trust", "order").returncode == 0
    assert doors.cli(*command).returncode == 0


def test_trust_reaches_a_history_too(doors):
    tests = pd.DataFrame(records(NULLS, z=ndtri(NULLS)))
    earlier, later = tests[:250], tests[250:255]
    earlier.to_csv("earlier.csv", index=False)
    later.to_csv("later.csv", index=False)
    with pytest.raises(ai.InputError, match="history: the context 'z'"):
        ai.replay(later, context="z", history=earlier)
    expected = ai.replay(later, context="z", history=earlier, trust="context").level.tolist()
    command = ["feed", "s", "later.csv", "--context", "z", "-o", "history=earlier.csv", "--json"]
    assert "history: the context 'z'" in doors.cli(*command).stderr
    decided = json.loads(doors.cli(*command, "--trust", "context").stdout)["decisions"]
    assert [test["level"] for test in decided] == pytest.approx(expected)


def test_a_contradiction_is_the_same_conflict_everywhere_and_stays_text(doors):
    first, second = (Call(records([p], id=["a\x1b]0;title\x07"])) for p in (0.1, 0.2))
    messages = set()
    for door in Doors.TABLES + Doors.SINGLES:
        doors.send(door, first)
        events = doors.stored(door)
        messages.add(cause(doors.send(door, second)))
        assert doors.stored(door) == events != []
    (message,) = messages
    assert "has p_value 0.1, but now comes with p_value 0.2" in message
    assert message.isprintable()
