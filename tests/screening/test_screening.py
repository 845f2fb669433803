import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import alphainvest as ai
from alphainvest.screening import KnownNegatives, screen


def simulated(count, seed, positives=0.3):
    """Scores run higher at the north site; age bears on who is positive, not on the score."""
    rng = np.random.default_rng(seed)
    site, age = rng.choice(["north", "south"], count), rng.integers(20, 80, count)
    positive = rng.random(count) < positives * age / 50
    score = rng.normal(size=count) + 3 * positive + (site == "north")
    ids = [f"{seed}-{row}" for row in range(count)]
    return pd.DataFrame({"id": ids, "site": site, "age": age, "score": score, "ill": positive})


NEGATIVES = simulated(6000, 0, positives=0)


@pytest.mark.parametrize("count", [1, 7, 400])
def test_nearly_every_set_of_negatives_makes_all_p_values_valid(count):
    bounds = KnownNegatives(np.arange(count), risk=0.1).p_values(np.arange(count)[::-1] + 0.5)
    # With uniform scores, the chance of beating the i-th highest negative is the i-th least draw.
    chances = np.sort(np.random.default_rng(0).random((10_000, count)), axis=1)
    assert 0.06 < (chances > bounds).any(axis=1).mean() <= 0.106
    plain_ranks = np.arange(1, count + 1) / (count + 1)
    assert (chances > plain_ranks).any(axis=1).mean() > 0.45


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.integers(-1, 10))
def test_a_p_value_is_at_least_the_share_of_negatives_that_tie_or_beat_it(negatives, score):
    known = KnownNegatives(negatives)
    p_value, next_higher = known.p_values([score, score + 1])
    assert np.mean(np.array(negatives) >= score) <= p_value <= 1
    assert known.smallest_p_value() <= next_higher <= p_value


def test_smoothing_spreads_a_step_evenly_and_repeats_for_an_id():
    smooth = KnownNegatives(np.arange(100), smooth=3)
    p_values = smooth.p_values(np.full(5000, 100), ids=range(5000))
    step = KnownNegatives(np.arange(100)).smallest_p_value()
    assert_allclose(np.sort(p_values) / step, np.linspace(0, 1, 5000), atol=0.025)
    assert smooth.evidence(100, id="17").p_value == p_values[17]


def test_the_advice_asks_for_enough_negatives():
    cases = simulated(200, 1)
    result = screen(cases, NEGATIVES[:50], rule="paced")
    assert not result["rejected"].any()
    assert result["reason"].notna().all()
    assert result.attrs["advice"].startswith("200 of 200 cases could not be found")
    needed = KnownNegatives([0]).needed_for(0.002)
    smallest = [KnownNegatives(np.arange(n)).smallest_p_value() for n in (needed, needed - 2)]
    assert smallest[0] <= 0.002 < smallest[1]


def test_the_false_share_is_within_alpha_at_each_site():
    cases = simulated(3000, 2)
    result = screen(cases, NEGATIVES, strata="site", context="age", alpha=0.2)
    found = result[result["rejected"]]
    assert 0.1 < 1 - found["ill"].mean() < 0.22
    assert found["ill"].sum() > 0.85 * cases["ill"].sum()
    nulls = result[~result["ill"]]
    assert ((nulls["p_value"] <= 0.1).groupby(nulls["site"]).mean() < 0.11).all()


def test_context_on_which_negatives_scores_depend_is_refused():
    cases = simulated(100, 1)
    with pytest.raises(ai.InputError, match="depends on 'site'"):
        screen(cases, NEGATIVES, context="site")
    with pytest.raises(ai.InputError, match="no column 'age'"):
        screen(cases, NEGATIVES["score"], context="age")
    assert (
        len(screen(cases, NEGATIVES["score"], context="age", trust="context", rule="paced")) == 100
    )


def test_a_table_one_case_at_a_time_and_the_command_agree(cli):
    cases = simulated(150, 3).assign(group="clinic", status="new")
    # The first case is at a site with few negatives.
    negatives = NEGATIVES.assign(site=NEGATIVES["site"].where(NEGATIVES.index > 20, "west"))
    cases.loc[0, "site"] = "west"
    expected = screen(cases, negatives, strata="site", alpha=0.2)
    known = KnownNegatives(negatives["score"], negatives["site"])
    with ai.open_stream("live", alpha=0.2) as stream:
        for case, level in zip(cases.itertuples(), expected["level"], strict=True):
            evidence = known.evidence(case.score, case.site)
            assert stream.test(case.id, evidence, {"site": case.site}).level == level
    cases.to_csv("cases.csv", index=False)
    negatives.to_parquet("negatives.parquet")
    command = ("screen", "cases.csv", "negatives.parquet", "--strata", "Site", "--alpha", 0.2)
    for more in ([], ["--stream", "s"], ["--stream", "s"]):
        answer = json.loads(cli(*command, *more, "--json").stdout)
        assert [case["level"] for case in answer["cases"]] == expected["level"].tolist()
    with ai.open_stream("live") as live, ai.open_stream("s") as table:
        reasons = [each.decision(cases["id"][0]).reason for each in (live, table)]
    assert reasons == [expected["reason"][0]] * 2
    assert "no p-value under" in reasons[0]
    assert f"{expected['rejected'].sum()} discoveries among 150" in cli(*command).stdout


@pytest.mark.parametrize("name", ["p_value", "level", "rejected", "reason"])
def test_a_column_with_the_name_of_a_result_is_kept(name):
    cases = simulated(10, 5)
    plain = screen(cases, NEGATIVES, rule="paced")
    result = screen(cases.assign(**{name: cases["site"]}), NEGATIVES, rule="paced")
    assert result.pop(f"{name}_input").tolist() == cases["site"].tolist()
    pd.testing.assert_frame_equal(result, plain)


def test_an_earlier_screening_is_a_history_in_memory_and_in_a_stream(tmp_path):
    earlier = screen(simulated(300, 4), NEGATIVES, strata="site", rule="paced")
    cases, settings = simulated(10, 5), {"strata": "site", "history": earlier}
    warm = screen(cases, NEGATIVES, **settings)["level"].tolist()
    assert warm != screen(cases, NEGATIVES, strata="site")["level"].tolist()
    stored = screen(cases, NEGATIVES, **settings, stream="s", storage=tmp_path / "s.db")
    assert stored["level"].tolist() == warm


def test_the_example_finds_twice_what_lord_does_on_real_tumours():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/screening.py"))
    means = example["compare"](example["tumours"](), 3).loc["smooth"].xs("mean", axis=1, level=1)
    assert means.loc["contextual", "power"] > 2 * means.loc["lord++", "power"]
    assert means.loc["contextual", "false share"] <= 0.2
    study = example["prescriptions" if example["RAND"].is_file() else "tumours"]()
    cases, negatives = example["scored"](study, 0)
    assert not set(cases["id"]) & set(negatives["id"])


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda cases: cases.sort_values("score", ascending=False), {}, "sorted"),
        (lambda cases: cases.assign(score=np.nan), {}, "row 1: score is missing"),
        (lambda cases: cases.assign(site="east"), {"strata": "site"}, "no negative is in 'east'"),
        (lambda cases: cases.drop(columns="id"), {"smooth": 1}, "need an id"),
        (lambda cases: cases, {"risk": 5}, "risk is 5"),
        (lambda cases: cases, {"stata": "site"}, "did you mean 'strata'"),
    ],
)
def test_mistakes_are_named(change, settings, message):
    with pytest.raises(ai.InputError, match=message):
        screen(change(simulated(100, 1)), NEGATIVES, **settings)
