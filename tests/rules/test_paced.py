import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import binom

from alphainvest.errors import InputError
from alphainvest.rules.events import Usage
from alphainvest.rules.paced import Paced
from tests.rules.driving import drive


def p_values(count, share, seed=0):
    random = np.random.default_rng(seed)
    return ndtr(-random.normal(size=count) - 3 * (random.random(count) < share))


def test_version_1_follows_its_formula():
    p, wealth, found, expected = p_values(2000, 0.5), 0.04, 0, []
    for position, value in enumerate(p, 1):
        x = 2 * wealth / (1.4 * 0.05 * (position + 40))
        expected.append(level := min(0.05, wealth * x / (1 + x) / 2))
        wealth -= 2 * level * (value > 0.5)
        if value <= level:
            wealth, found = wealth + (0.05 if found else 0.01), found + 1
    assert drive(Paced(version=1), p)[0].level == pytest.approx(expected, rel=1e-10)


def test_lost_stakes_stay_within_the_rewards_and_the_rest_is_the_wealth():
    p = p_values(3000, 0.1)
    tests, wealth, _ = drive(Paced(), p)
    earned = 0.05 * (tests.rejected.cumsum() + 1)
    assert wealth == pytest.approx(earned - (tests.stake * (p > 0.5)).cumsum(), abs=1e-12)
    assert wealth.min() > 0


def test_a_long_run_of_losses_leaves_a_usable_level():
    assert drive(Paced(), np.full(20_000, 0.9))[0].level[-1] > 1e-10


@pytest.mark.parametrize(("given", "highest"), [(None, 0.05), (0.2, 0.2), (1, 0.5)])
def test_max_level_holds_a_rich_stream(given, highest):
    assert drive(Paced(max_level=given), np.zeros(3000))[0].level.max() == highest


def test_coarse_p_values_break_only_the_optional_assumption():
    def fdr(rule):
        proportions = []
        for random in map(np.random.default_rng, range(20)):
            true, heads = random.random(2000) < 0.1, random.binomial(6, 0.5, 2000)
            coarse = np.minimum(1, 2 * binom.cdf(np.minimum(heads, 6 - heads), 6, 0.5))
            found = drive(rule, np.where(true, 1e-6, coarse))[0].rejected
            proportions.append((found & ~true).sum() / found.sum())
        return np.mean(proportions)

    assert fdr(Paced()) <= 0.05 < fdr(Paced(conservative_nulls=True))


def test_dependent_use_keeps_only_mfdr():
    controls = {use: Paced().promise(use).controls for use in Usage}
    assert {use for use in Usage if controls[use] == "FDR"} == {
        Usage.OVERLAP,
        Usage.PENDING,
        Usage.UPGRADES,
        Usage.CONVEX,
    }
    assert "convex" in Paced(conservative_nulls=True).promise(Usage(0)).assumption


@pytest.mark.parametrize(
    ("option", "value"),
    [("max_level", 0), ("max_level", 1.5), ("max_level", True), ("horizon", 0), ("horizon", 2.5),
     ("conservative_nulls", "yes")],
)  # fmt: skip
def test_a_bad_option_is_named(option, value):
    with pytest.raises(InputError, match=option):
        Paced(**{option: value})


def test_levels_follow_the_formula():
    p, wealth, expected = p_values(2000, 0.5), 0.05, []
    for age, value in enumerate(p, 201):
        x = 2 * min(0.6 * wealth / 0.05 + 1.8, 70 * wealth / 0.05) / age
        expected.append(level := min(0.05, wealth * x / (1 + x) / 2))
        wealth += 0.05 * (value <= level) - 2 * level * (value > 0.5)
    assert drive(Paced(), p)[0].level == pytest.approx(expected, rel=1e-10)
