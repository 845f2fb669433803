"""A null test keeps its level. The chances come from a plain integration on a fine grid."""

import numpy as np
import pytest
from scipy.special import ndtr

from alphainvest.stopping import Looks, Plan, Prior, anytime_p, anytime_z, judge, lines

SCHEDULES = {
    "even": np.arange(1, 31) / 30,
    "three": np.array([0.3, 0.6, 1.0]),
    "dense": np.arange(1, 301) / 300,
    "late": np.linspace(0.7, 1, 12),
    "irregular": np.append(np.sort(np.random.default_rng(0).beta(0.5, 0.7, 25)), 1.07),
}
FORGETTING = (0.5, 0.75, 1, 1.4, 2)
PLANS = {
    "plain": Plan(1000),
    "overtime": Plan(1000, longest=3),
    "thrifty": Plan(1000, longest=3, win_worth=8),
    "generous": Plan(1000, win_worth=1000),
}


def chance_of_a_win(progress, win_z, stop_z, forgetting):
    """Scores at sizes s < t have the correlation (s / t) ** (forgetting / 2)."""
    scores, mass, total, cell = np.zeros(1), np.ones(1), 0.0, 0.0
    correlations = np.append(0, (progress[:-1] / progress[1:]) ** (forgetting / 2))
    for correlation, high, low in zip(correlations, win_z, stop_z, strict=True):
        # Sheppard's correction takes off the variance that rounding to cells adds.
        variance = 1 - correlation**2
        noise = np.sqrt(max(variance - (correlation * cell) ** 2 / 12, variance / 2))
        centres = correlation * scores
        total += mass @ ndtr((centres - high) / noise)
        edges = np.linspace(max(low, -5), high, 121)
        mass = np.diff(ndtr(np.subtract.outer(edges, centres) / noise), axis=0) @ mass
        scores, cell = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    return total


@pytest.mark.parametrize("level", [0.005, 0.0005])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("plan", PLANS)
def test_the_level_is_kept_and_well_spent(plan, schedule, level):
    plan = PLANS[plan]
    drawn = lines(plan, level, Prior(), SCHEDULES[schedule] * plan.longest)
    used = [chance_of_a_win(*drawn, forgetting) / level for forgetting in FORGETTING]
    assert max(used) < 1
    assert max(used) > 0.6
    # A very high stop line leaves too few nulls to spend the level on.
    assert used[FORGETTING.index(1)] > 0.7 or plan.win_worth == 8


@pytest.mark.parametrize("level", [0.05, 0.005, 0.0005])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_test_without_memory_keeps_its_level(schedule, level):
    progress = SCHEDULES[schedule]
    line = anytime_z(level, progress, progress >= 1)
    assert anytime_p(line, progress, progress >= 1) == pytest.approx(level)
    assert 0.75 < chance_of_a_win(progress, line, -np.inf * line, forgetting=2) / level < 1


@pytest.mark.parametrize("plan", PLANS)
def test_the_last_p_value_is_valid_at_every_level(plan):
    plan, random = PLANS[plan], np.random.default_rng(3)
    progress = np.arange(1, 11) / 10 * plan.longest
    unknown = np.full(10, np.nan)
    scores = random.normal(size=(2000, 10)).cumsum(axis=1) / np.sqrt(np.arange(1, 11))
    p_values = np.array([
        judge(plan, 0.02, Prior(), Looks(z, 1000 * progress, unknown, unknown)).p_value[-1]
        for z in scores
    ])  # fmt: skip
    for level in (0.01, 0.05, 0.25, 0.5, 0.9):
        error = 3 * np.sqrt(level * (1 - level) / len(scores))
        assert 0.5 * level - error < np.mean(p_values <= level) < level + error


@pytest.mark.parametrize("shift", [-1.0, 0.5, 2.0, 4.0])
@pytest.mark.parametrize("plan", PLANS)
def test_each_end_of_the_last_interval_keeps_the_level(plan, shift):
    plan, level = PLANS[plan], 0.02
    progress, win_z, stop_z = lines(plan, level, Prior())
    gaps = np.diff(progress, prepend=0)
    noise = np.random.default_rng(4).normal(0, np.sqrt(gaps), (40_000, len(gaps)))
    errors = noise.cumsum(axis=1) / np.sqrt(progress)
    z = errors + shift * np.sqrt(progress)
    last = ((z >= win_z) | (z < stop_z)).argmax(axis=1)
    error = errors[np.arange(len(z)), last]
    assert np.mean(error > win_z[last]) < 1.1 * level
    assert np.mean(error < -win_z[last]) < 1.1 * level
