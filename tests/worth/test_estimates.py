import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from alphainvest import InputError
from alphainvest.worth import COLUMNS, FEWEST_TESTS, estimate
from alphainvest.worth.mixture import Mixtures
from benchmarks import worth as benchmark
from tests.shared import shared


def drawn(seed, count=1500, share=0.2):
    """True and measured effects, with errors of 1."""
    random = np.random.default_rng(seed)
    truth = (random.random(count) < share) * random.gamma(5, 0.5, count)
    return truth, truth + random.normal(size=count)


def test_it_comes_close_to_the_posterior_of_a_known_prior():
    random = np.random.default_rng(0)
    effect = random.normal(0, 2, 8000) + random.normal(size=8000)
    table = estimate(effect, 1.0).table[abs(effect).clip(3, 6) == abs(effect)]
    mean, margin = 0.8 * effect[table.index], norm.isf(0.05) * np.sqrt(0.8)
    assert np.allclose(table["expected_effect"], mean, atol=0.15)
    assert np.allclose(table["expected_low"], mean - margin, atol=0.3)
    assert np.allclose(table["expected_high"], mean + margin, atol=0.3)


@pytest.mark.parametrize("prior", ["Laplace, no nulls", "small gains, 70% null"])
def test_wins_add_up_to_the_truth_and_intervals_cover_it(prior):
    found = benchmark.pooled([benchmark.other_prior(prior, seed) for seed in range(40)])
    assert found["measured/true"] > 1.2
    assert found["expected/true"] == pytest.approx(1, abs=0.05)
    assert 0.85 <= found["wins"] <= 0.95
    assert found["cover: total"] >= 0.8
    assert found["said real"] == pytest.approx(found["real"], abs=0.04)


def test_stopping_early_biases_nothing(monkeypatch):
    monkeypatch.syspath_prepend(shared("baseline"))
    found = benchmark.pooled([benchmark.programme("product", seed, True) for seed in range(20)])
    assert found["expected/true"] == pytest.approx(1, abs=0.05)
    assert 0.85 <= found["wins"] <= 0.95


def test_upworthy_wins_match_the_other_half():
    shared("data/ab/upworthy_packages.csv.gz")
    (found,) = benchmark.upworthy(range(1))
    assert found["measured/held out"] > 1.5
    assert found["expected/held out"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("named", [True, False])
def test_metrics_on_different_scales_do_not_disturb_each_other(named):
    _, effect = drawn(1)
    scale = np.tile([1e-4, 1.0, 1e5], 500)
    mixed = estimate(effect * scale, scale, metric=scale if named else None).table
    alone = estimate(effect, 1.0).table
    wins = effect > 2.58
    ratio = (mixed["expected_effect"] / scale)[wins].sum() / alone["expected_effect"][wins].sum()
    assert ratio == pytest.approx(1, abs=0.02)


def test_context_that_matters_is_used_and_noise_is_not():
    team = np.tile(["lucky", "plain"], 750)
    _, effect = drawn(2, share=np.where(team == "lucky", 0.5, 0.02))
    effect[:2] = 2.5
    chance = estimate(effect, 1.0, context=pd.DataFrame({"team": team})).table["chance_real"]
    assert chance[0] > 0.85 > 0.6 > chance[1]

    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 30)))
    noise["id"], noise["day"] = noise.index.astype(str), pd.date_range("2024", periods=1500)
    noise["blank"], noise["mixed"] = None, [1, "a", None] * 500
    pd.testing.assert_frame_equal(
        estimate(effect, 1.0, context=noise).table, estimate(effect, 1.0).table
    )


def test_an_error_that_follows_the_result_is_not_taken_for_context():
    random = np.random.default_rng(0)
    truth = (random.random(3000) < 0.2) * random.gamma(5, 0.005, 3000)
    small, large = (
        random.binomial(1000, 0.1 + truth) / 1000,
        random.binomial(9000, 0.1, 3000) / 9000,
    )
    error = np.sqrt(small * (1 - small) / 1000 + large * (1 - large) / 9000)
    wins = small - large > 2.58 * error
    found = benchmark.scored(estimate(small - large, error), wins, truth)
    assert found["expected"] == pytest.approx(found["truth"], rel=0.06)
    assert found["tests covered"] > 0.88 * 3000


def test_where_lower_is_better_all_is_mirrored():
    _, effect = drawn(3)
    up, down = estimate(effect, 1.0), estimate(-effect, 1.0, higher_is_better=False)
    assert np.allclose(up.table["expected_low"], -down.table["expected_high"])
    assert np.allclose(up.table["chance_real"], down.table["chance_real"])
    pd.testing.assert_frame_equal(up.total(effect > 3), down.total(effect > 3))


def test_with_no_better_direction_either_sign_can_be_real():
    effect = np.r_[-8, 8, drawn(3)[1]]
    assert (estimate(effect, 1.0, higher_is_better=None).table["chance_real"][:2] > 0.99).all()
    assert estimate(effect, 1.0).table.loc[0, "chance_harm"] > 0.99


def test_no_effect_beats_a_margin():
    effect = np.r_[0.0, drawn(3)[1]]
    assert estimate(effect, 1.0).table["chance_real"][0] < 0.2
    assert estimate(effect, 1.0, null_value=-3).table["chance_real"][0] > 0.99


def test_totals_by_label_add_up_and_shared_controls_widen_them():
    _, effect = drawn(4)
    wins, team = effect > 2.58, np.tile(["a", "b", None], 500)
    found = estimate(effect, 1.0)
    whole, parts = found.total(wins).loc["all"], found.total(wins, by=team)
    assert whole["expected"] == pytest.approx(found.table["expected_effect"][wins].sum())
    assert (parts["wins"].sum(), len(parts)) == (wins.sum(), 3)
    assert parts["expected"].sum() == pytest.approx(whole["expected"])
    arms = estimate(effect, 1.0, group=np.argsort(np.argsort(effect)) // 4).total(wins).loc["all"]
    assert arms["high"] - arms["low"] > 1.1 * (whole["high"] - whole["low"])


def test_lifts_add_across_metrics_and_effects_do_not():
    _, effect = drawn(5)
    wins, scale = effect > 2.58, np.tile([1.0, 1000.0], 750)
    found = estimate(effect * scale, scale, metric=scale, baseline=100 * scale)
    total = found.total(wins).loc["all"]
    assert total["relative"]
    assert total["measured"] == pytest.approx(effect[wins].sum() / 100)
    assert total["expected"] == pytest.approx(found.table["expected_lift"][wins].sum())
    with pytest.raises(InputError, match="several metrics"):
        estimate(effect * scale, scale, metric=scale).total(wins)


def test_too_few_tests_is_said_plainly():
    effect = drawn(6, 100)[1]
    error = np.where(np.arange(100) < FEWEST_TESTS - 1, 1.0, np.nan)
    found = estimate(effect, error)
    assert "need 30 with an effect and a standard error, and 29 have both" in found.note
    assert found.table.isna().all(axis=None)
    assert found.total(effect > 0).loc["all", "wins"] == 0
    assert list(estimate([], []).table) == list(COLUMNS)
    assert estimate(effect, 1.0).note is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"std_error": [1, -1]}, "row 2: std_error is -1"),
        ({"std_error": [1, 1, 1]}, "std_error has shape"),
        ({"std_error": ["a", "b"]}, "std_error must hold numbers"),
        ({"std_error": 1, "context": pd.DataFrame({"a": [1]})}, "context has 1 rows"),
    ],
)
def test_bad_columns_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        estimate([1.0, 2.0], **given)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.floats(1e-12, 1e9)), min_size=1, max_size=30),
    st.booleans(),
)
@pytest.mark.filterwarnings("error")
def test_any_effects_get_sound_estimates(pairs, alone):
    usual = [] if alone else [(value, 1.0) for value in drawn(7, 40)[1]]
    effect, error = np.array(pairs * (30 if alone else 1) + usual).T
    table = estimate(effect, error).table.drop(columns="expected_lift")
    assert np.isfinite(table).all(axis=None)
    assert (table["expected_low"] <= table["expected_high"]).all()
    assert (table["chance_real"] + table["chance_harm"]).between(0, 1 + 1e-9).all()
    assert (abs(table["expected_effect"] - effect) <= 7 * error + 0.02 * abs(effect)).all()


def test_quantiles_match_draws_from_the_mixture():
    weights = np.array([[0.1, 0.6, 0.3], [0.97, 0.02, 0.01], [0.0, 0.06, 0.94]])
    means, spreads = np.array([0.0, 4.0, -3.0]), np.array([0.0, 1.0, 0.1])
    mixtures = Mixtures(weights, np.tile(means, (3, 1)), np.tile(spreads**2, (3, 1)))
    random = np.random.default_rng(0)
    which = np.array([random.choice(3, 200_000, p=row) for row in weights])
    draws = random.normal(means[which], spreads[which])
    for share in (0.05, 0.95):
        assert np.allclose(mixtures.quantile(share), np.quantile(draws, share, axis=1), atol=0.05)


def test_it_does_not_import_torch():
    code = "import sys, alphainvest.worth.appraisal; assert not 'torch' in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
