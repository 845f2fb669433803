import numpy as np
import pytest
from scipy.special import ndtr

import alphainvest as ai
from alphainvest.errors import InputError
from alphainvest.rules.contextual import Contextual
from alphainvest.rules.events import Usage
from alphainvest.rules.terms import CHANCE
from tests.context.streams import run, simulate
from tests.rules.driving import drive, make_tests

TERMS = {"cap": 0.02, "chance": 0.1, "usual_level": 0.005}


def coins(seed, p, version=2, **terms):
    """Which tests pay."""
    rule = Contextual(seed=seed, version=version)
    tests = make_tests(rule, p, **{**TERMS, "reward": 0.05, "cap": 0.0, **terms})
    return rule.hidden(tests.position, tests.terms, tests.value)


def test_version_1_follows_its_formula():
    p = simulate(3000, 0)["p_value"].to_numpy().copy()
    p[:600] = 0.9
    weights = np.random.default_rng(0).exponential(size=3000)
    wealth, found, expected = 0.04, 0, []
    for t, value, weight, pays in zip(range(181, 3181), p, weights, coins(0, p, 1), strict=True):
        pace = min(wealth / (2 * 0.05 * t) + 1.25 * 0.1**0.75 / t**0.5, 20 * wealth / (0.05 * t))
        x = weight / 0.1 * pace
        expected.append(level := min(0.02, 0.1 * wealth * x / (1 + x)))
        wealth -= level / 0.1 * pays
        if value <= level:
            wealth, found = wealth + (0.05 if found else 0.01), found + 1
    assert found > 50
    levels = drive(Contextual(version=1), p, weight=weights, **TERMS)[0].level
    assert levels == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("low", [0.05, 0.5, 0.75])
def test_a_uniform_p_value_pays_with_the_stated_chance(low):
    p = np.random.default_rng(0).random(400_000)
    pays = coins(0, p, window_low=low)
    assert pays.mean() == pytest.approx(0.1, abs=0.002)
    assert p[pays].min() > low
    assert p[pays].mean() == pytest.approx((1 + low) / 2, abs=0.005)


def test_coins_are_unrelated_across_positions_and_seeds():
    first, second = (coins(seed, np.ones(200_000), chance=0.25) for seed in (0, 1))
    for other in (second, np.roll(first, 1), np.roll(second, 1), np.roll(second, -1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.01


def test_streams_with_one_seed_do_not_share_their_coins():
    random = np.random.default_rng(0)
    first, second = (coins(0, random.uniform(0.5, 1, 200_000), chance=0.25) for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.01


def test_a_run_of_losses_does_not_ruin_a_stream_that_looks_promising():
    tests, _, _ = drive(Contextual(), np.full(5000, 0.9), cap=0.05, chance=0.1, usual_level=0.02)
    assert tests.level[-1] > 1e-8


def test_open_tests_raise_the_chance_but_not_past_the_window():
    tests, _, _ = drive(Contextual(), np.full(200, 0.3), np.full(200, 200), **TERMS)
    chance = tests.terms[:, CHANCE]
    assert (chance[0], chance[-1]) == (0.1, 0.5)
    assert tests.level == pytest.approx(chance * tests.stake)


def test_the_seed_decides_the_coins_unless_only_mfdr_is_wanted():
    def levels(**options):
        return run(Contextual(**options), simulate(150, 0))[0].level.tolist()

    assert levels(seed=1) == levels(seed=1) != levels(seed=2)
    assert levels(seed=1, guarantee="mfdr") == levels(seed=2, guarantee="mFDR")


def test_fdr_holds_when_context_steers_wealth_to_nulls():
    history, proportions = simulate(2000, 0), []
    for seed in range(60):
        random = np.random.default_rng(seed)
        frame = simulate(60, seed + 1)
        true = frame["x0"] < -0.5
        frame["p_value"] = ndtr(-random.normal(size=60) - 5 * true)
        found = ai.replay(frame, alpha=0.2, context=["x0"], seed=seed, history=history[:300])
        found = found["rejected"]
        proportions.append((found & ~true).sum() / max(found.sum(), 1))
    assert 0.02 < np.mean(proportions) <= 0.2 + 2 * np.std(proportions) / 60**0.5


def test_the_guarantee_is_checked_and_declared():
    assert Contextual().promise(Usage.OVERLAP).controls == "FDR"
    assert Contextual().promise(Usage.GROUPS).controls == "mFDR"
    with pytest.raises(InputError, match="guarantee is 'fwer'"):
        Contextual(guarantee="fwer")


def test_a_stored_stream_explains_a_level(tmp_path):
    with ai.open_stream("s", tmp_path / "s.db", horizon=1000) as stream:
        stream.test_many(simulate(400, 0).assign(id=range(400)), context=["x0", "x1"])
        ticket = stream.start("new", context={"x0": 2.0, "x1": 0.0})
        text = str(stream.explain("new"))
    for words in ("x0 = 2 multiplied", "599 tests away", f"{ticket.level:.3g}", "weight of"):
        assert words in text
