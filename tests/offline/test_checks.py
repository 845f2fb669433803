import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

from alphainvest.offline.programme import Programme
from alphainvest.offline.report.checks import check_p_values
from tests.shared import shared


def seen(p, **settings):
    return {found.name: found.serious for found in check_p_values(np.asarray(p), **settings)}


@pytest.mark.parametrize("tests", [60, 1000, 20_000])
@pytest.mark.parametrize(("share", "effect"), [(0, 3), (0.1, 3), (0.4, 1.5), (0.4, 3)])
def test_sound_p_values_are_rarely_flagged(tests, share, effect):
    programme = Programme(tests=tests, share=share, effect=effect)
    histories = [programme.draw(seed) for seed in range(40)]
    assert sum(bool(seen(h.p_value, real=h.truth.to_numpy())) for h in histories) <= 1


@pytest.mark.parametrize("two_sided", [True, False])
def test_many_real_effects_are_no_alarm(two_sided):
    for share, effect in ((0.8, 2), (0.95, 3), (1, 2)):
        p = Programme(tests=20_000, share=share, effect=effect, two_sided=two_sided).draw().p_value
        assert seen(p) == {"dense": False}


def test_stopping_at_the_first_win_is_seen():
    looks = np.random.default_rng(0).normal(size=(1000, 20)).cumsum(1) / np.sqrt(np.arange(1, 21))
    p = 2 * norm.sf(abs(looks))
    stop = np.where((p < 0.05).any(1), (p < 0.05).argmax(1), -1)
    assert seen(p[np.arange(1000), stop])["bunched"]


def peeked(seed, count):
    looks = np.random.default_rng(seed).normal(size=(count, 40)).cumsum(1)
    p = 2 * norm.sf(abs(looks) / np.sqrt(np.arange(1, 41)))
    return p[np.arange(count), np.where((p < 0.05).any(1), (p < 0.05).argmax(1), -1)]


def test_bunching_is_seen_in_short_and_in_rounded_histories():
    assert sum("bunched" in seen(peeked(seed, 60)) for seed in range(20)) >= 10
    assert seen(np.maximum(peeked(0, 500).round(2), 0.01))["bunched"]


@pytest.mark.parametrize("name", ["b500r2", "b200", "peek60"])
def test_histories_that_once_passed_are_flagged(name):
    assert seen(pd.read_csv(shared(f"faults/report/{name}.csv")).p_value)["bunched"]


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounding_alone_is_no_bunching(decimals):
    for tests in (200, 20_000):
        programme = Programme(tests=tests, share=0.4, effect=2)
        rounded = [programme.draw(seed).p_value.round(decimals) for seed in range(30)]
        assert sum("bunched" in seen(p) for p in rounded) <= 1


def test_a_file_of_winners_and_a_direction_chosen_afterwards_are_seen():
    p = Programme(tests=2000).draw().p_value
    assert seen(p[p < 0.05])["cut"]
    assert seen(p / 2)["cut"]


def test_rounding_is_serious_only_when_it_gives_zeros():
    p = Programme(tests=2000).draw().p_value
    assert seen(p.round(2)) == {"rounded": True}
    assert seen(np.maximum(p.round(2), 0.01)) == {}
    assert seen([0.0, *p]) == {}


def test_known_nulls_that_win_too_often_are_seen():
    p = 2 * norm.sf(abs(np.random.default_rng(0).normal(0, 1.4, 500)))
    assert seen(p, real=np.zeros(500, bool))["nulls"]


def test_valid_but_odd_shapes_are_cautions():
    random = np.random.default_rng(0)
    assert seen(norm.sf(random.normal(-0.5, 1, 3000))) == {"leaning": False}
    assert seen(random.beta(2, 2, 3000)) == {"hump": False}
    assert seen(binom.cdf(random.binomial(6, 0.5, 3000), 6, 0.5)) == {"coarse": False}


def test_a_few_tests_say_nothing():
    assert seen([0.01, np.nan, 0.04]) == seen([]) == {}
