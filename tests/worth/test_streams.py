import json
import re

import numpy as np
import pandas as pd
import pytest

import alphainvest as ai
from alphainvest.serialise import to_json
from tests.offline.test_report import words
from tests.service.serving import Server, path, problem
from tests.worth import programme


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A database with the stream shop, and what `decide` said of it."""
    storage = tmp_path_factory.mktemp("worth") / "ledger.db"
    with ai.open_stream("shop", storage, rule="paced") as stream:
        yield stream, storage, programme.decide(stream)


def test_a_stream_gives_the_expected_effects_that_decide_gave(stored):
    stream, _, decided = stored
    decided = decided[decided["role"] == "primary"]
    found = stream.expected_effects().set_index("id").loc[decided["id"]]
    for name in ("expected_effect", "chance_real"):
        assert np.allclose(found[name], decided[name], rtol=1e-6)


def test_the_total_counts_one_arm_of_each_experiment_that_won(stored):
    stream, _, decided = stored
    wins = decided[decided["rejected"]]
    shipped = wins.sort_values("effect").drop_duplicates("experiment", keep="last")
    worth = stream.worth()
    lifts = stream.expected_effects().set_index("id")["expected_lift"]
    assert (worth.wins, worth.total.wins) == (len(wins), len(shipped))
    assert worth.harms == ((decided["outcome"] == "harm") & (decided["role"] == "primary")).sum()
    assert worth.total.measured == pytest.approx(shipped["relative_effect"].sum())
    assert worth.total.expected == pytest.approx(lifts[shipped["id"]].sum())
    assert worth.total.low < worth.total.expected < min(worth.total.high, worth.total.measured)
    assert [each.label for each in worth.groups] == list(programme.TEAMS)
    assert [each.label for each in worth.periods] == ["2024 Q1", "2024 Q2"]
    for parts in (worth.groups, worth.periods, stream.worth(period="month").periods):
        assert sum(each.expected for each in parts) == pytest.approx(worth.total.expected)
    assert worth.traffic.used == pytest.approx(decided.attrs["traffic"]["used"])


def test_python_the_command_and_the_service_agree(stored, cli):
    stream, storage, _ = stored
    expected = json.loads(to_json(stream.worth("team", "month")))
    asked = ("worth", "shop", "--storage", storage, "--by", "team", "--period", "month")
    assert json.loads(cli(*asked, "--json").stdout) == expected
    assert str(stream.worth().total) in cli(*asked, "--out", "effects.csv").stdout
    pd.testing.assert_frame_equal(pd.read_csv("effects.csv"), stream.expected_effects())
    assert "no context key 'tema'" in cli(*asked, "--by", "tema").stderr
    assert "it must be month, quarter or year" in cli(*asked, "--period", "week").stderr
    with Server(storage) as server:
        route = path("shop", "worth")
        assert server.client.get(route, params={"period": "month"}).json() == expected
        assert "no context key" in problem(server.client.get(route, params={"by": "x"}), 422)
        rows = server.client.get(path("shop", "expected-effects")).json()
        assert rows == json.loads(to_json(stream.expected_effects()))


def test_a_report_on_experiments_names_every_arm_with_its_outcome(stored):
    stream, _, decided = stored
    report = ai.report(stream, rules=[])
    assert report.summary.worth == stream.worth()
    assert report.summary.findings == ()
    text = words(report)
    for test in decided.itertuples():
        assert re.search(rf"{test.id} ({test.outcome}|does not hold up) ", text), test
    assert "of the traffic saved" in text
    assert "Experiments have a learner of their own" in text


def test_lone_tests_count_and_a_retracted_one_does_not():
    z = np.r_[6, 7, -6, np.random.default_rng(0).normal(size=40)]
    tests = {"id": range(43), "p_value": np.exp(-(z**2) / 2), "effect": z, "std_error": 1.0}
    with ai.open_stream("s", "sqlite://", rule="paced") as stream:
        assert "Too few tests" in stream.worth().note
        stream.test_many(pd.DataFrame(tests), trust=True)
        worth = stream.worth()
        assert (worth.wins, worth.harms, worth.total.relative) == (2, 1, False)
        assert worth.total.measured == 13
        stream.retract("1", "a bug in the logging")
        assert stream.worth().total.measured == 6
        assert re.search(r"1 retracted .* a bug in the logging", words(ai.report(stream, rules=[])))


def test_wins_on_metrics_with_no_baselines_are_totalled_apart():
    z = np.r_[6, 7, np.random.default_rng(0).normal(size=40)]
    scale = np.tile([1.0, 100.0], 21)
    tests = {"p_value": np.exp(-(z**2) / 2), "effect": z * scale, "std_error": scale}
    tests["metric"] = np.tile(["orders", "revenue"], 21)
    worth = ai.report(tests, rule="paced", rules=[], trust=True).summary.worth
    assert (worth.total, "several metrics" in worth.note) == (None, True)
    assert {each.label: each.measured for each in worth.metrics} == {"orders": 6, "revenue": 700}
