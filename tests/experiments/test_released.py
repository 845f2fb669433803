"""Streams that release 0.1 stored, with simulated tests, and the answers that it gave."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import alphainvest as ai
from tests.experiments.simulated import arms, daily

STORED = Path(__file__).parent / "stored"
ANSWERS = pd.read_csv(STORED / "answers.csv")
COMMANDS = {"site": [STORED / "arms.csv", "--split", "equal"], "daily": [STORED / "looks.csv"]}


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "alphainvest.db"
    path.write_bytes(gzip.decompress((STORED / "release-0.1.db.gz").read_bytes()))
    return path


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("name", COMMANDS)
def test_the_daily_command_gives_the_answers_of_the_release(cli, database, name, upgraded):
    if upgraded:
        with ai.open_stream(name, database) as stream:
            stream.upgrade()
    expected = ANSWERS[ANSWERS.stream == name].drop(columns="stream").reset_index(drop=True)
    for _ in range(2):
        done = cli("ab", *COMMANDS[name], "--stream", name, "--json")
        assert done.returncode == 0, done.stderr
        found = pd.DataFrame(json.loads(done.stdout)["tests"])[list(expected)]
        pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected)
    assert cli("verify", name).returncode == 0


def test_a_harm_is_a_discovery_until_the_upgrade(database):
    harm = ai.ab.proportions(*arms(20_000, B=0.07).values())
    with ai.open_stream("daily", database) as stream:
        assert stream.test("before", harm).rejected
        with pytest.raises(ai.ConflictError, match="upgrade it"):
            stream.experiment("x").start()
        stream.upgrade()
        assert stream.test("before", harm).rejected
        assert not stream.test("after", harm).rejected
        table = ai.experiments.decide(ai.ab.analyse(daily("new", 10, B=0.07)), stream)
        assert (table.outcome[0], table.rejected[0]) == ("harm", False)


def test_a_restated_look_does_not_relabel_a_stored_decision(database):
    looks = pd.read_csv(STORED / "looks.csv")
    looks.loc[(looks.experiment == "search-ranking") & (looks.arm == "treatment"), "mean"] -= 1
    with ai.open_stream("daily", database) as stream:
        table = ai.experiments.decide(ai.ab.analyse(looks[:16]), stream)
        stored = stream.decision(table.id[0])
    assert (table.direction[0], table.effect[0]) == ("gain", stored.effect)


def test_units_are_a_repeat_although_their_sums_or_blanks_are_now_read_otherwise(database):
    units = pd.DataFrame({"arm": list("ABAB") * 5, "spend": range(20)})
    units["orders"] = units.spend.mask(units.index == 3)
    results = ai.ab.analyse(units, ["spend", "orders"], name="x")
    stored = results.table[["id"]].assign(
        group="x", p_value=results.table.p_value * (1 + 1e-12), status=["finished", "invalid"]
    )
    with ai.open_stream("site", database) as stream:
        stream.test_many(stored.join(results.context), context=list(results.context))
        assert ai.experiments.decide(results, stream).status.tolist() == ["finished", "invalid"]
        dated = {"arm": ["A", "B"], "users": 900, "conversions": [40, 50], "date": "2025-01-01"}
        assert len(ai.experiments.decide(ai.ab.analyse(dated, name="y"), stream)) == 1
