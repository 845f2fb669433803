from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import ElasticNet

import alphainvest as ai
from alphainvest.regression.firth import FirthFit
from alphainvest.selection import naive
from tests.regression.data import simulated


def weak_effects(seed):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(40, 5)) + rng.normal(size=(40, 1))) * [1, 2, 3, 0.5, 1]
    return X, X @ [0.4, -0.15, 0.1, 0, 0] + rng.normal(size=40)


def least_squares(X, y, columns):
    return sm.OLS(y, np.column_stack([np.ones(len(y)), X[:, list(columns)]])).fit()


@pytest.mark.parametrize("seed", range(4))
def test_criteria_choose_the_best_of_all_subsets(seed):
    X, y = weak_effects(seed)
    fits = {m: least_squares(X, y, m) for k in range(6) for m in combinations(range(5), k)}
    variance = fits[0, 1, 2, 3, 4].scale
    scores = {
        "aic": lambda model: fits[model].aic,
        "bic": lambda model: fits[model].bic,
        "cp": lambda model: fits[model].ssr / variance + 2 * len(model),
    }
    for selector, score in scores.items():
        assert tuple(naive(X, y, selector=selector).columns) == min(fits, key=score)


@pytest.mark.parametrize("seed", range(4))
def test_backward_selection_drops_terms_while_aic_falls(seed):
    X, y = weak_effects(seed)
    model = tuple(range(5))
    while True:
        choices = [model, *combinations(model, max(len(model) - 1, 0))]
        best = min(choices, key=lambda columns: least_squares(X, y, columns).aic)
        if best == model:
            break
        model = best
    assert tuple(naive(X, y, selector="backward").columns) == model


def test_the_elastic_net_s_penalty_is_scikit_learn_s():
    X, y = weak_effects(0)
    for penalty in (0.2, 0.6, 1.0):
        expected = np.flatnonzero(ElasticNet(penalty).fit(X, y).coef_)
        assert naive(X, y, selector="elastic_net", penalty=penalty).columns.tolist() == list(
            expected
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("selector", ["elastic_net", "bic", "cp"])
def test_selectors_work_with_more_columns_than_rows(selector):
    table = ai.selection.split(simulated(80, 100), "y", selector=selector).table
    assert (table.loc[["x1", "x3"], "p_value"] < 0.01).all()


def test_backward_selection_needs_more_rows_than_columns():
    with pytest.raises(ai.InputError, match="starts from all 100 terms"):
        naive(simulated(80, 100), "y", selector="backward")


@pytest.mark.parametrize("noise", [0, 2])
def test_firth_s_fit_maximises_the_penalised_likelihood(noise):
    rng = np.random.default_rng(0)
    A = np.column_stack([np.ones(25), rng.normal(size=(25, 2))])
    y = 1.0 * (A[:, 1] + noise * rng.normal(size=25) > 0)

    def loss(coef):
        chance = special.expit(A @ coef)
        information = (A.T * chance * (1 - chance)) @ A
        likelihood = y @ special.log_expit(A @ coef) + (1 - y) @ special.log_expit(-A @ coef)
        return -likelihood - np.log(np.linalg.det(information)) / 2

    expected = optimize.minimize(loss, np.zeros(3)).x
    assert_allclose(FirthFit(A[:, 1:], y).estimate, expected, atol=1e-3)
