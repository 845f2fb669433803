"""False-positive rates under the null, down to the small levels that streams give."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from alphainvest import ab
from tests.ab.simulated import POWERS, events, holds, p_values, pairs, revenue, summed

SIDES = ["two-sided", "greater", "less"]
SPLITS = [(1000, 1000), (4500, 500)]


@pytest.mark.parametrize("sizes", SPLITS)
def test_skewed_revenue(sizes):
    rng = np.random.default_rng(1)
    table = pairs(*(revenue(rng, size, 20_000) for size in sizes))
    assert all(holds(p_values(table, alternative=side)) for side in SIDES)
    assert holds(p_values(table, plain=True)) == (sizes[0] == sizes[1])


@pytest.mark.parametrize("sizes", [(4500, 500), (100, 2000), (2000, 1000)])
def test_skewed_revenue_whose_skewness_is_known(sizes):
    rng = np.random.default_rng(6)
    table = pairs(*(revenue(rng, size, 15_000, cubes=True) for size in sizes))
    tests = ab.analyse(table).estimates.table
    assert set(tests.method) == {"Welch, skew-corrected"}
    assert holds(tests.p_greater)
    assert holds(tests.p_less)


@pytest.mark.parametrize("spreads", [(1, 3), (3, 1), (1, 1)])
def test_normal_unequal_arms_keep_the_level_and_nearly_welchs_power(spreads):
    rng = np.random.default_rng(7)
    small, large = (rng.normal(0, s, (10_000, n)) for s, n in zip(spreads, (20, 100), strict=True))
    assert holds(p_values(pairs(summed(small), summed(large))))
    table = pairs(summed(small), summed(large + 1))
    ours, welch = ((p_values(table, plain=plain) <= 0.05).mean() for plain in (False, True))
    assert ours > 0.9 * welch


@pytest.mark.parametrize("sizes", [(20, 5), (25, 15), (100, 20)])
@pytest.mark.parametrize("sigma", [0.3, 1.0])
def test_small_skewed_arms(sizes, sigma):
    rng = np.random.default_rng(10)
    table = pairs(*(summed(rng.lognormal(0, sigma, (10_000, size))) for size in sizes))
    tests = ab.analyse(table).estimates.table
    assert holds(tests.p_greater)
    assert holds(tests.p_less)


def test_a_small_arms_revenue_gains_power_from_its_skewness():
    rng = np.random.default_rng(8)
    control, treatment = (revenue(rng, size, 3000, cubes=True) for size in (9000, 1000))
    for factor in (2, 0.5):
        scaled = treatment | {name: treatment[name] * factor**k for name, k in POWERS.items()}
        table = pairs(control, scaled)
        without = table.drop(columns=["sum_cubes_c", "sum_cubes_t"])
        assert (p_values(table) <= 0.05).mean() > 1.3 * (p_values(without) <= 0.05).mean()


@pytest.mark.parametrize(
    "arms",
    [
        [(3000, 0.03)] * 6,
        [(3000, 0.03), (3000, 0.03), (3000, 0.01)],
        [(20_000, 0.01), (1000, 0.01), (500, 0.01), (500, 0.01)],
    ],
)
def test_an_arm_that_ties_for_best_is_seldom_called_the_best(arms):
    rng = np.random.default_rng(9)
    frames = [
        pd.DataFrame(events(rng, n, 10_000, rate)).assign(arm=at + 1)
        for at, (n, rate) in enumerate(arms)
    ]
    assert holds(ab.analyse(pd.concat(frames).reset_index(names="experiment")).table.p_best)


@pytest.mark.parametrize(
    ("sizes", "rate", "margin"),
    [
        *[((5000, 5000), rate, 0) for rate in (0.0005, 0.004, 0.007, 0.02)],
        *[((9000, 1000), rate, 0) for rate in (0.002, 0.02, 0.035)],
        ((200, 200), 0.5, 0),
        ((9000, 1000), 0.04, -0.005),
        ((300, 300), 0.02, -0.01),
    ],
)
def test_rates_by_enumeration(sizes, rate, margin):
    laws = stats.binom(sizes[0], rate), stats.binom(sizes[1], rate + margin)
    grid = np.meshgrid(*(np.arange(law.ppf(1e-7), law.isf(1e-7) + 1) for law in laws))
    chance = (laws[0].pmf(grid[0]) * laws[1].pmf(grid[1])).ravel()
    arms = (
        {"count": np.full(x.size, n), "successes": x.ravel()}
        for n, x in zip(sizes, grid, strict=True)
    )
    table = pairs(*arms)
    for side in SIDES:
        p = p_values(table, alternative=side, margin=margin)
        assert all(chance[p <= level].sum() <= 1.02 * level for level in (0.05, 0.001, 0.0001))


@pytest.mark.parametrize("draw", [revenue, events])
@pytest.mark.parametrize("sizes", [(500,) * 6, (4000, 300, 300, 300, 300)])
def test_any_arm(draw, sizes):
    rng = np.random.default_rng(2)
    arms = [pd.DataFrame(draw(rng, n, 20_000)).assign(arm=at) for at, n in enumerate(sizes)]
    assert holds(p_values(pd.concat(arms).reset_index(names="experiment"), any_arm=True))


@pytest.mark.parametrize("draw", [revenue, events])
@pytest.mark.parametrize("daily", [(200, 200), (360, 40)])
def test_daily_peeking(draw, daily):
    rng = np.random.default_rng(3)
    table = pairs(*(draw(rng, size, (6000, 14)) for size in daily))
    assert all(holds(p_values(table, alternative=side)) for side in SIDES)


def test_daily_peeking_at_a_normal_metric_breaks_only_the_fixed_test():
    rng, shape = np.random.default_rng(4), (8000, 30)

    def arm():
        total = rng.normal(0, 10, shape)
        squares = rng.chisquare(99, shape) + total**2 / 100
        return {"count": np.full(shape, 100), "sum": total, "sum_squares": squares}

    looks = ab.analyse(pairs(arm(), arm()))
    assert holds(looks.batch.p_value.reshape(shape).min(axis=1))
    assert holds(1 / looks.batch.e_value.reshape(shape).max(axis=1))
    assert not holds(looks.batch.fixed_p_value.reshape(shape).min(axis=1))


@pytest.mark.parametrize("sizes", [(500, 500), (900, 100)])
def test_ratios_cuped_and_ranks_of_skewed_revenue(sizes):
    rng, runs, size = np.random.default_rng(5), 600, sum(sizes)
    habit = rng.gamma(1, 1, runs * size)
    table = {
        "experiment": np.arange(runs).repeat(size),
        "arm": np.tile(np.repeat([0, 1], sizes), runs),
        "revenue": (rng.random(len(habit)) < 0.05 * habit) * rng.lognormal(0, 1.5, len(habit)),
        "sessions": 1 + rng.poisson(habit),
        "before": habit,
    }
    metrics = [
        "revenue",
        "revenue/sessions",
        ab.Metric("cuped", "revenue", covariate="before"),
        ab.Metric("ranks", "revenue", rank=True),
    ]
    tests = ab.analyse(table, metrics).table
    assert all(holds(p.fillna(1).to_numpy()) for _, p in tests.groupby("metric").p_value)
