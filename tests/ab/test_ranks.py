"""The rank test where few units decide it."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alphainvest import ab

values = st.lists(st.integers(0, 4), min_size=2, max_size=6)


def test_arms_that_do_not_overlap_get_the_exact_p_value():
    assert ab.rank([5] * 3, [6] * 3).p_value == pytest.approx(0.1)
    found = ab.rank([0] * 58, [1, 1])
    assert found.p_value == pytest.approx(2 / math.comb(60, 2))
    low, high = found.interval()
    assert 0 < low < high == 0.5


def test_a_table_needs_no_more_than_the_ranked_metric():
    table = {"variant": ["control"] * 58 + ["new"] * 2, "errors": [0] * 58 + [1] * 2}
    results = ab.analyse(table, rank="errors")
    assert results.table.p_value.item() == pytest.approx(2 / math.comb(60, 2))
    assert results.as_released().table.p_value.item() == pytest.approx(2.6e-14, rel=0.05)


@given(values, values, st.sampled_from(["greater", "less"]))
def test_no_p_value_is_below_that_of_all_assignments(control, treatment, side):
    both = control + treatment
    if len(set(both)) == 1:
        return
    ranks = stats.rankdata(both) * (1 if side == "greater" else -1)
    sums = np.array([sum(c) for c in itertools.combinations(ranks, len(treatment))])
    exact = (sums >= ranks[len(control) :].sum()).mean()
    found = ab.rank(control, treatment, alternative=side).p_value
    assert found >= min(exact, 0.5) - 1e-9


@pytest.mark.parametrize(("hits", "units"), [(3, 100), (9, 40), (25, 3000)])
def test_a_rare_value_among_many_units_gets_fishers_test(hits, units):
    found = ab.rank({0: 99_700, 7: 300}, {0: units - hits, 7: hits}, alternative="greater")
    table = [[hits, units - hits], [300, 99_700]]
    assert found.p_value >= stats.fisher_exact(table, "greater").pvalue * (1 - 1e-6)
    assert found.method.startswith("exact")


def test_small_arms_with_no_ties_match_scipy():
    rng = np.random.default_rng(3)
    control, treatment = rng.normal(size=14), rng.normal(1.5, size=11)
    exact = stats.mannwhitneyu(treatment, control, method="exact").pvalue
    assert exact > stats.brunnermunzel(treatment, control).pvalue
    assert ab.rank(control, treatment).p_value == pytest.approx(exact)


def test_rounded_ranks_stay_close_to_the_exact_test():
    rng = np.random.default_rng(4)
    control, treatment = rng.normal(size=3000), rng.normal(0.6, 0.7, size=25)
    normal = stats.mannwhitneyu(treatment, control).pvalue
    assert np.log(ab.rank(control, treatment).p_value) == pytest.approx(np.log(normal), rel=0.15)
