import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from alphainvest.errors import InputError
from alphainvest.stopping import END, GO_ON, STOP, WIN, Looks, Plan, Prior, judge, lines, prospect

SIZE = 10_000


def looks_at(progress, z, days=np.nan):
    progress = np.asarray(progress, float)
    size = progress * SIZE
    return Looks(np.broadcast_to(z, size.shape).astype(float), size, progress * days, size**-0.5)


def walk(random, progress, shift):
    gaps = np.diff(progress, prepend=0)
    return np.cumsum(random.normal(shift * gaps, np.sqrt(gaps))) / np.sqrt(progress)


@pytest.mark.parametrize("z", [-2.0, 0.3, 2.57, 2.58, 9.0, 30.0])
def test_one_look_at_the_end_is_the_fixed_size_test(z):
    found = judge(Plan(SIZE), 0.005, Prior(), looks_at([1.0], z))
    assert found.p_value[0] == pytest.approx(norm.sf(z), rel=1e-9)
    assert found.outcome[0] == (WIN if z > norm.isf(0.005) else END)
    assert found.win_z[0] == pytest.approx(norm.isf(0.005))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 80),
    longest=st.sampled_from([1, 1.5, 3, 10]),
    win_worth=st.sampled_from([None, 1, 15, 1e6]),
    level=st.sampled_from([0, 1e-30, 1e-7, 0.0005, 0.05, 0.5]),
    shift=st.sampled_from([-3, 0, 2, 5, 60]),
    final=st.booleans(),
)
def test_live_looks_and_a_table_agree_and_so_do_their_parts(
    seed, count, longest, win_worth, level, shift, final
):
    random = np.random.default_rng(seed)
    progress = np.sort(random.uniform(0.01, 1.1 * longest, count))
    z = np.where(random.random(count) < 0.1, np.nan, walk(random, progress, shift))
    looks = looks_at(progress, z)._replace(day=np.arange(count) * random.choice([1, np.nan]))
    plan = Plan(SIZE, longest=longest, win_worth=win_worth)
    prior = Prior(*random.uniform([0.001, 0.001, 0.05, 0.1], [0.6, 0.3, 30, 1.5]))
    table = judge(plan, level, prior, looks, final=final)

    carried = None
    for index in range(len(table.outcome)):
        one = Looks(*(column[index : index + 1] for column in looks))
        live = judge(plan, level, prior, one, carried, final and index == count - 1)
        carried = json.loads(json.dumps(live.carried, allow_nan=False))
        for ours, theirs in zip(live[:-1], table[:-1], strict=True):
            np.testing.assert_array_equal(ours[0], theirs[index])

    z = z[: len(table.outcome)]
    won, seen = table.outcome == WIN, ~np.isnan(z)
    assert (table.outcome[:-1] == GO_ON).all()
    assert ((table.p_value <= level) == won).all()
    assert ((np.minimum(z, 37) - table.low_z > 0) == won).all()
    assert (norm.sf(z[won]) <= level).all()
    assert ((table.win_chance[seen] >= 0) & (table.win_chance[seen] <= 1 + 1e-9)).all()
    assert (table.more_size[seen] >= 0).all()
    assert table.outcome[-1] != GO_ON or not final


def test_a_dud_stops_early_only_with_a_win_worth():
    looks = looks_at(np.arange(1, 31) / 10, -1.0)

    def ending(**options):
        found = judge(Plan(SIZE, **options), 0.005, Prior(), looks)
        return found.outcome[-1], found.progress[-1]

    assert ending() == (END, 1.0)
    assert ending(longest=3) == (STOP, 1.0)
    assert ending(win_worth=50) == (STOP, 0.2)
    assert ending(win_worth=50, min_size=0.5 * SIZE) == (STOP, 0.5)


def test_a_promising_test_runs_past_its_plan():
    progress = np.arange(1, 31) / 10
    looks = looks_at(progress, 2.2 * np.sqrt(progress))
    assert judge(Plan(SIZE), 0.005, Prior(), looks).outcome[-1] == END
    found = judge(Plan(SIZE, longest=3), 0.005, Prior(), looks)
    assert found.outcome[-1] == WIN
    assert 1 < found.progress[-1] < 3


def test_a_hopeful_prior_lowers_the_stop_line():
    plan = Plan(SIZE, longest=3, win_worth=30)
    hopeful, bleak = (lines(plan, 0.005, Prior(gain)).stop_z[:5] for gain in (0.4, 0.02))
    assert (hopeful < bleak - 0.5).all()


def test_no_verdict_comes_before_the_minimum_days_even_past_the_size():
    looks = looks_at(np.arange(1, 11) / 2, 6.0, days=2)
    found = judge(Plan(SIZE, min_days=7), 0.005, Prior(), looks)
    assert found.outcome.tolist() == [GO_ON] * 6 + [WIN]


def test_an_end_on_its_date_short_of_the_size_spends_the_whole_level():
    looks = Looks(*np.array([[2.6], [0.7 * SIZE], [14.0], [0.01]]))
    assert judge(Plan(SIZE, days=14), 0.005, Prior(), looks).outcome[0] == WIN
    ended_by_hand = judge(Plan(SIZE), 0.005, Prior(), looks, final=True)
    assert (ended_by_hand.outcome[0], ended_by_hand.p_value[0]) == (END, 1.0)


def test_an_end_just_short_of_the_size_loses_next_to_nothing():
    short, whole = (
        judge(Plan(SIZE), 0.005, Prior(), looks_at([0.5, 0.99, end], [1, 2, 3.7]), final=True)
        for end in (0.999, 1.0)
    )
    assert short.outcome[-1] == WIN
    assert short.p_value[-1] == pytest.approx(whole.p_value[-1], rel=0.05)


def test_what_is_carried_does_not_grow():
    few, many = (
        judge(Plan(SIZE), 0.005, Prior(), looks_at(np.linspace(0.1, 0.9, count), 0.0))
        for count in (2, 5000)
    )
    assert len(few.carried) == len(many.carried)
    assert many.counted.sum() < 60


def test_forecasts_come_true_when_the_prior_is_right():
    random, prior = np.random.default_rng(1), Prior(0.3, 0.1, 2.0, 0.5)
    plan, progress = Plan(SIZE, longest=3, win_worth=30), np.arange(1, 31) / 10
    rows = []
    for _ in range(3000):
        sign = random.choice([1, -1, 0], p=[0.3, 0.1, 0.6])
        z = walk(random, progress, sign * 2.0 * random.lognormal(0, 0.5))
        found = judge(plan, 0.005, prior, looks_at(progress, z))
        if len(found.outcome) > 4:
            more = (found.progress[-1] - 0.4) * SIZE
            rows.append([found.win_chance[3], found.outcome[-1] == WIN, found.more_size[3], more])
    chance, won, expected, more = np.array(rows).T
    for part in (chance < 0.3, (chance >= 0.3) & (chance < 0.7), chance >= 0.7):
        assert chance[part].mean() == pytest.approx(won[part].mean(), abs=0.06)
        assert expected[part].mean() == pytest.approx(more[part].mean(), rel=0.12)


def test_the_prospect_matches_simulated_tests():
    random, progress = np.random.default_rng(2), np.arange(1, 31) / 10
    plan = Plan(SIZE, longest=3, win_worth=20)
    found = [
        judge(plan, 0.003, Prior(), looks_at(progress, walk(random, progress, 2.0)))
        for _ in range(2000)
    ]
    expected = prospect(plan, 0.003, Prior(), 2.0)
    assert np.mean([f.outcome[-1] == WIN for f in found]) == pytest.approx(expected.power, abs=0.03)
    assert np.mean([f.progress[-1] for f in found]) == pytest.approx(expected.progress, abs=0.05)


def test_a_plan_survives_json():
    plan = Plan(np.int64(20_000), 14, 3, 50, 1000, 7)
    assert Plan(**json.loads(json.dumps(asdict(plan)))) == plan


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs its end"),
        ({"size": 2}, "planned_size is 2"),
        ({"size": np.nan}, "planned_size is nan"),
        ({"days": 0}, "days is 0"),
        ({"size": 100, "longest": 0.5}, "longest is 0.5"),
        ({"size": 100, "longest": True}, "longest is True"),
        ({"size": 100, "win_worth": "50"}, "win_worth is '50'"),
        ({"size": 100, "min_size": 101}, "ends at 100 units"),
        ({"days": 5, "min_days": 7}, "ends at 5 days"),
    ],
)
def test_a_bad_plan_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Plan(**options)


def test_a_plan_in_days_needs_each_looks_day():
    with pytest.raises(InputError, match="needs its day"):
        judge(Plan(days=14), 0.005, Prior(), looks_at([0.5], 1.0))
