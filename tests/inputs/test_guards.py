"""Orders that follow the outcome are refused, and the patterns of real streams are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr
from scipy.stats import false_discovery_control

import alphainvest as ai
from alphainvest.inputs.table import check_tests
from tests.shared import shared


def two_sided(z):
    return 2 * ndtr(-np.abs(z))


def genes(random, count):
    z = random.normal(size=count) + 3 * (random.random(count) < 0.1) * random.choice([-1, 1], count)
    return pd.DataFrame({"p_value": two_sided(z), "score": z})


def chunks(tests, size):
    return np.arange(len(tests)) // size


SORTS = {
    "p": lambda t, r: [t.p_value],
    "falling p": lambda t, r: [-t.p_value],
    "a signed statistic": lambda t, r: [t.score],
    "adjusted p": lambda t, r: [false_discovery_control(t.p_value)],
    "rounded p": lambda t, r: [t.p_value.round(1)],
    "significance": lambda t, r: [t.p_value > 0.05],
    "p within threes": lambda t, r: [t.p_value, chunks(t, 3)],
    "p within fifties": lambda t, r: [t.p_value, chunks(t, 50)],
    "a statistic within tens": lambda t, r: [t.score, chunks(t, 10)],
    "rounded p within clusters": lambda t, r: [t.p_value.round(1), chunks(t, 100)],
    "the size of the effect": lambda t, r: [-t.score.abs() * r.lognormal(0, 0.3, len(t))],
    "the best thirty first": lambda t, r: [t.p_value.rank().clip(upper=31)],
}


@pytest.mark.parametrize("count", [1000, 50_000])
@pytest.mark.parametrize("sort", SORTS)
def test_an_order_that_follows_the_outcome_is_refused(sort, count):
    random = np.random.default_rng(0)
    tests = genes(random, count)
    p = tests.p_value.to_numpy()[np.lexsort(SORTS[sort](tests, random))]
    with pytest.raises(ai.InputError, match=r"sorted by p_value.*shuffle=1.*trust='order'"):
        check_tests(p)
    assert len(check_tests(p, trust="order")) == count


def test_a_sort_by_a_named_effect_is_refused_however_weakly_p_follows():
    random = np.random.default_rng(0)
    tests = genes(random, 40)
    tests["log2FoldChange"] = tests.pop("score") * random.lognormal(0, 2, 40)
    with pytest.raises(ai.InputError, match="sorted by log2FoldChange"):
        check_tests(tests.sort_values("log2FoldChange"))


def test_experiments_in_order_of_their_best_metric_are_refused():
    tests = genes(np.random.default_rng(0), 200).assign(group=np.arange(200) // 5)
    best = tests.groupby("group").p_value.transform("min")
    with pytest.raises(ai.InputError, match="sorted by p_value"):
        check_tests(tests.iloc[np.argsort(best, kind="stable")])


def shifted(random, shift):
    return {"p_value": ndtr(-random.normal(size=len(shift)) - shift)}


def blocks(random, count, size, correlation):
    group = np.arange(count) // size
    z = correlation**0.5 * random.normal(size=count)[group]
    z += (1 - correlation) ** 0.5 * random.normal(size=count)
    return {"p_value": two_sided(z), "group": group}


STREAMS = {
    "nulls": lambda r, n: r.random(n),
    "rounded": lambda r, n: r.random(n).round(2),
    "bursts": lambda r, n: shifted(r, 3 * (r.random(n) < 0.8 * (np.arange(n) % 200 < 30))),
    "real effects first": lambda r, n: shifted(r, 4 * (np.arange(n) < n / 4)),
    "drift": lambda r, n: shifted(r, np.linspace(3, 0, n)),
    "primary metric first": lambda r, n: shifted(r, np.resize([3, 1, 0], n)),
    "undeclared blocks": lambda r, n: blocks(r, n, 10, 0.8)["p_value"],
    "large groups": lambda r, n: blocks(r, n, n // 4, 0.99),
    "a moving control": lambda r, n: two_sided(lfilter([0.44], [1, -0.9], r.normal(size=n))),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_the_patterns_of_real_streams_pass(stream):
    random = np.random.default_rng(0)
    for count in (30, 100, 1000) * 15:
        assert len(check_tests(STREAMS[stream](random, count))) == count


@pytest.mark.parametrize("name", ["airway", "estrogen", "fmri_auditory", "pasilla"])
def test_real_streams_pass_in_the_order_of_any_covariate(name):
    tests = pd.read_csv(shared(f"data/streams/{name}.csv.gz"))
    for column in tests.columns.drop("p_value"):
        assert len(check_tests(tests.sort_values(column, kind="stable"))) == len(tests)


def test_ends_that_follow_the_outcome_need_start_dates():
    random = np.random.default_rng(0)
    p, start = random.random(400), random.uniform(0, 40, 400)
    tests = pd.DataFrame({"p_value": p, "end_date": start + np.where(p < 0.05, 3, 30)})
    with pytest.raises(ai.InputError, match=r"end_date is the only time.*start dates"):
        check_tests(tests)
    with pytest.raises(ai.InputError, match="start dates"):  # A shuffle moves no end.
        ai.tables.read_tests(tests, shuffle=1)
    assert len(check_tests(tests.assign(start_date=start))) == 400
    assert len(check_tests(tests.assign(end_date=start + 14))) == 400


def test_an_observed_lift_is_no_context_but_a_planned_one_is():
    random = np.random.default_rng(0)
    tests = genes(random, 500)
    observed = tests.assign(lift=tests.score * random.lognormal(0, 0.4, 500))
    with pytest.raises(ai.InputError, match="the context 'lift' is named as a result"):
        check_tests(observed, ["lift"])
    planned = random.choice([0.0, 1, 2, 4], 500)
    assert check_tests(shifted(random, planned) | {"effect": planned}, ["effect"]).evidence is None


def test_a_guard_that_does_not_exist_is_named():
    with pytest.raises(ai.InputError, match="no guard 'sort'"):
        ai.replay([0.5], "paced", trust="sort")
