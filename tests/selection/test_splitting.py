import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import alphainvest as ai
from alphainvest.selection import multi_split, naive, split
from alphainvest.selection.multisplit import aggregate
from tests.regression.data import reference, simulated
from tests.shared import shared


def test_one_split_matches_r():
    frame, expected = reference("diabetes_std.csv"), reference("split_diabetes.csv")
    table = split(frame, "y", penalty=4, rows=range(221), errors="classical").table
    assert list(table.index) == list(expected["name"])
    assert_allclose(table[["estimate", "std_error", "p_value"]], expected.iloc[:, 1:], rtol=1e-8)


def test_many_splits_match_r():
    frame, halves = reference("sim_correlated.csv"), reference("multisplit_rows.csv").to_numpy()
    each, expected = reference("multisplit_per_split.csv"), reference("multisplit_expected.csv")
    for rows, (_, theirs) in zip(halves, each.iterrows(), strict=True):
        fit = split(frame, "y", penalty=0.15, rows=rows, errors="classical")
        assert_allclose(np.minimum(fit.p_value * len(fit.terms), 1), theirs[fit.terms], rtol=1e-8)
    for gamma, name in ((None, "p_adaptive"), (0.5, "p_twice_median")):
        assert_allclose(aggregate(each.to_numpy(), gamma), expected[name], rtol=1e-10)
        fit = multi_split(frame, "y", penalty=0.15, splits=halves, gamma=gamma)
        assert_allclose(fit.p_value, expected[name], rtol=1e-8)


@pytest.mark.parametrize("answer", [["x3", "x1"], np.array([2, 0]), np.isin(range(6), [0, 2])])
def test_a_user_s_selector_sees_only_the_rows_that_are_not_tested(answer):
    frame, seen = simulated(), []
    fit = split(frame, "y", selector=lambda X, y: seen.append(y) or answer)
    rest = frame[~frame["y"].isin(seen[0])]
    assert len(rest) == 60
    assert_allclose(fit.p_value, ai.regression.ols("y ~ x1 + x3", rest).p_value[1:])


@pytest.mark.parametrize("shape", [(120, 6), (80, 300)])
def test_forward_selection_stops_by_itself(shape):
    terms = naive(simulated(*shape), "y", selector="forward").terms
    assert {"x1", "x3"} <= set(terms)
    assert len(terms) <= 3


def test_a_term_that_the_testing_rows_cannot_estimate_has_p_of_one():
    frame = simulated().assign(rare=np.arange(120) < 3)
    fit = split(frame, "y", selector=["x1", "rare"], rows=range(60))
    assert fit.p_value[0] < 1e-6
    assert [e.p_value for e in fit.evidence][1] == 1
    assert "'rare' could not be tested" in fit.notes[0]


def test_a_selection_too_large_to_test_is_an_error():
    with pytest.raises(ai.InputError, match="chose 30 terms"):
        multi_split(simulated(40, 30), "y", selector=lambda X, y: range(30))


def test_a_near_copy_is_not_credited_with_its_twin_s_effect():
    found = {0.8: 0, 1: 0}
    for seed in range(12):
        frame = simulated(seed=seed)
        frame["x2"] = frame["x1"] + 0.05 * frame["x2"]
        for twins in found:
            fit = multi_split(frame, "y", selector="forward", splits=20, twins=twins)
            found[twins] += fit.p_value[1] < 0.005
    assert found[0.8] == 0 < 4 < found[1]


def test_the_seed_decides_the_split():
    first, again, other = (split(simulated(), "y", seed=seed).p_value[0] for seed in (1, 1, 2))
    assert first == again != other


def test_riboflavin_gives_the_gene_that_hdi_finds_and_names_its_twins():
    genes = pd.read_csv(shared("data/regression/riboflavin.csv.gz")).drop(columns="sample")
    published = multi_split(genes, "y", twins=1).table["p_value"]
    assert published.index[published <= 0.05].tolist() == ["YXLD_at"]
    guarded = multi_split(genes, "y")
    assert_allclose(guarded.table["p_or_twin"], published)
    assert guarded.notes[0].startswith("Found 'YXLD_at'")
    assert "'YXLG_at', 'YXLC_at'" in guarded.notes[0]


def test_a_binary_split_is_a_logistic_fit_of_the_other_rows():
    frame = simulated(4000).assign(y=lambda frame: frame["y"] + 3 * frame["x6"] > 0)
    ours = split(frame, "y", family="binomial", selector=["x1", "x3"], rows=range(2000))
    theirs = ai.regression.logistic("y ~ x1 + x3", frame[2000:])
    assert_allclose(ours.estimate, theirs.estimate[1:], rtol=0.005)
    assert_allclose(ours.std_error, theirs.std_error[1:], rtol=0.005)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["split", "multi_split", "debiased_lasso", "polyhedral"])
def test_a_column_that_separates_the_outcomes_has_a_finite_estimate(method):
    frame = simulated(300).assign(y=lambda frame: frame["x1"] > 0)
    settings = {"splits": 10} if method == "multi_split" else {}
    fit = ai.selection.METHODS[method](frame, "y", family="binomial", **settings)
    assert 1 < fit.table.loc["x1", "estimate"] < 1000
