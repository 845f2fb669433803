import numpy as np
import pytest

from alphainvest.rules import make_rule, tree
from alphainvest.rules.exponentials import LORD_WEIGHTS, RATES, SAFFRON_WEIGHTS
from tests.rules.driving import drive, events_for, make_tests
from tests.rules.formulas import accounts, lord_gamma, saffron_gamma


@pytest.mark.parametrize(
    ("weights", "gamma"), [(LORD_WEIGHTS, lord_gamma), (SAFFRON_WEIGHTS, saffron_gamma)]
)
def test_the_exponentials_equal_the_sequence(weights, gamma):
    j = np.concatenate([np.arange(2.0, 3000), np.geomspace(3000, 1e10, 3000).round()])
    np.testing.assert_allclose(RATES ** (j[:, None] - 2) @ weights, gamma(j), rtol=2e-13)


@pytest.mark.parametrize(("name", "gamma"), [("lord++", lord_gamma), ("saffron", saffron_gamma)])
def test_no_history_is_cut_off_in_a_million_tests(name, gamma):
    levels = make_rule(name).levels(np.ones(10**6))
    np.testing.assert_allclose(
        levels / levels[0], gamma(np.arange(1.0, 10**6 + 1)) / gamma(1.0), rtol=1e-10
    )


def test_levels_stay_exact_with_very_many_open_tests():
    count = 64**3 + 50
    p = np.append([1, 1], np.zeros(count - 2))
    tests, _, _ = drive(make_rule("saffron"), p, np.append([1, 2], np.full(count - 2, count)))
    expected = 0.0125 * saffron_gamma(np.arange(1.0, count + 1))
    np.testing.assert_allclose(tests.level, expected, rtol=1e-11)


@pytest.mark.parametrize("name", ["lord++", "saffron", "addis", "alpha-investing", "lord-discard"])
def test_the_state_grows_only_with_open_tests(name):
    random = np.random.default_rng(0)
    p, release = random.random(20_000) ** 9, np.arange(1, 20_001) + random.integers(0, 9, 20_000)
    _, _, state = drive(make_rule(name), p, release, abandoned=range(0, 20_000, 7))
    assert len(state) == len(drive(make_rule(name), [0.9])[2])


def test_a_test_that_never_finishes_costs_one_row():
    rule, p = make_rule("saffron"), np.random.default_rng(0).random(5000) ** 9
    tests, _, _ = drive(rule, p)
    state = rule.run(rule.initial_state(), np.array([1]), tests, np.zeros(1))
    state = rule.run(state, np.arange(1, 5000) * 4 + 3, tests, np.zeros(4999))
    assert tests.rejected.sum() > 1000
    assert len(state) < 2 * len(drive(rule, [0.9])[2])


def test_a_reward_among_open_tests_takes_four_numbers():
    count, rule = 3000, make_rule("saffron")
    tests = make_tests(rule, np.where(np.arange(count) % 5, 0.9, 0))
    events = events_for(np.arange(1, count + 1) + 1000)[:-1001]
    state = rule.run(rule.initial_state(), events, tests, np.empty(len(events)))
    assert len(state) == len(drive(rule, [0.9])[2]) + 4 * 200


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("compiled", [False, True])
def test_pooling_accounts_changes_no_level(seed, compiled, monkeypatch):
    """A few tests stay open for long, so rewards pile up between them and are pooled."""
    monkeypatch.setattr("alphainvest.rules.compiling.INTERPRETED_WORK", 0 if compiled else 10**9)
    count, random = 220, np.random.default_rng(seed)
    p = np.where(random.random(count) < 0.6, 0, random.random(count))
    delay = np.where(random.random(count) < 0.03, 200, 4)
    release = np.minimum(np.arange(1, count + 1) + random.integers(0, delay), count)
    tests, _, _ = drive(make_rule("saffron"), p, release, abandoned=[9], pieces=40)
    expected = accounts("saffron", p, release, [9], 0.05, 0.025, 0.5, 1, saffron_gamma)
    np.testing.assert_allclose(tests.level, expected, rtol=1e-11)


def test_accounts_close_when_a_listed_gamma_runs_out():
    tests, _, state = drive(make_rule("lord++", gamma=[0.5, 0.5]), np.zeros(1000))
    assert tests.rejected.all()
    assert len(state) < 20


def test_abandoned_tests_do_not_starve_later_addis_rewards():
    rule = make_rule("addis")
    tests, _, _ = drive(rule, [0.9] * 200 + [0, 0.9], abandoned=range(200))
    assert tests.level[-1] > 0.25 * 0.025 * saffron_gamma(1)


@pytest.mark.parametrize("name", ["saffron", "alpha-investing", "lord-discard"])
def test_the_tree_gives_the_levels_and_the_state_of_the_rows(name, monkeypatch):
    count, random = 6000, np.random.default_rng(0)
    p = np.where(random.random(count) < 0.2, 0, random.random(count))
    release = np.arange(1, count + 1) + random.integers(0, 900, count) * (p < 0.9)
    release[-200:] = count

    def run():
        rule, tests = make_rule(name), make_tests(make_rule(name), p)
        events = events_for(release, range(0, count, 17))[:-500]
        return tests.level, rule.run(rule.initial_state(), events, tests, np.empty(len(events)))

    planted, plant = [], tree.planted
    monkeypatch.setattr(tree, "planted", lambda *given: planted.append(1) or plant(*given))
    in_tree = run()
    monkeypatch.setattr(tree, "is_worthwhile", lambda *_: False)
    assert len(planted) >= 2
    for ours, expected in zip(in_tree, run(), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-11, atol=1e-60)
