from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.power import tt_ind_solve_power

from alphainvest import InputError, Ticket, ab, stopping
from tests.ab.simulated import events, p_values, pairs


@pytest.mark.parametrize(("effect", "ratio"), [(0.02, 1), (0.5, 1), (0.05, 9)])
def test_the_size_for_means_matches_statsmodels(effect, ratio):
    expected = tt_ind_solve_power(effect, None, 0.002, 0.9, ratio) * (1 + ratio)
    ticket = Ticket("a", 1, 0.002, 0.004, 0.02, datetime.now(UTC))
    found = ab.sample_size(ticket, effect=effect * 3, std=3, power=0.9, split=[1, ratio])
    assert found == pytest.approx(expected, rel=0.002, abs=3)


@pytest.mark.parametrize(
    ("rate", "effect", "share"),
    [(0.1, 0.01, 0.5), (0.001, 0.004, 0.5), (0.05, 0.02, 0.1)],
)
def test_the_planned_size_gives_the_planned_power(rate, effect, share):
    split, rng = [1 - share, share], np.random.default_rng(0)
    size = ab.sample_size(0.002, effect=effect, rate=rate, split=split)
    arms = (
        events(rng, round(size * weight), 4000, rate + effect * at)
        for at, weight in enumerate(split)
    )
    assert 0.78 < (p_values(pairs(*arms)) <= 0.002).mean() < 0.88


@pytest.mark.parametrize("level", [0.025, 0.0005])
def test_a_sequential_plan_gives_the_planned_power_over_many_looks(level):
    size = ab.sample_size(level, effect=0.02, std=1, alternative="greater", sequential=True)
    found = stopping.prospect(stopping.Plan(size), level, stopping.Prior(), 0.01 * size**0.5)
    assert found.power == pytest.approx(0.8, abs=0.01)


@given(
    st.floats(0.001, 0.04),
    st.sampled_from([{"rate": 0.05}, {"std": 0.3}]),
    st.sampled_from([("two-sided", 1), ("greater", 1), ("less", -1)]),
    st.sampled_from([0, -0.0005]),
)
def test_the_detectable_effect_inverts_the_size(effect, metric, side, margin):
    options = metric | {"alternative": side[0], "margin": margin}
    size = ab.sample_size(0.001, effect=side[1] * effect, **options)
    assert ab.detectable_effect(0.001, size=size, **options) == pytest.approx(
        side[1] * effect, 0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 0.1}, "give rate"),
        ({"effect": 0, "std": 1}, "no sample size"),
        ({"effect": -1, "std": 1, "alternative": "greater"}, "no sample size"),
        ({"effect": 1e-200, "std": 1}, "too small"),
        ({"effect": 0.6, "rate": 0.5}, "rate \\+ effect"),
        ({"effect": 0.1, "rate": 5}, "rate is 5"),
        ({"effect": 0.1, "std": 1, "power": 80}, "power is 80"),
    ],
)
def test_impossible_plans_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ab.sample_size(0.01, **options)
