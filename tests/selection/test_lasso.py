import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso as Theirs

import alphainvest as ai
from alphainvest.regression.matrices import standardise
from alphainvest.selection import parallel, solver
from alphainvest.selection.lasso import Lasso
from alphainvest.selection.problem import Problem
from tests.regression.data import reference, simulated

SHAPES = {
    "plain": lambda X, rng: X,
    "one factor": lambda X, rng: X + 100 * rng.standard_normal((len(X), 1)),
    "indicators": lambda X, rng: 1.0 * (X > 1.2),
    "near copies": lambda X, rng: X[:, rng.integers(X.shape[1], size=X.shape[1])] + 1e-8 * X,
}


@pytest.mark.parametrize("shape", SHAPES)
@given(n=st.integers(3, 70), p=st.integers(1, 250), power=st.floats(-4, 0), gram=st.booleans())
def test_solutions_meet_the_optimality_conditions(shape, n, p, power, gram):
    rng = np.random.default_rng(n * p)
    Z = standardise(SHAPES[shape](rng.standard_normal((n, p)), rng)).Z
    y, lasso, penalty = Z[:, 0] + rng.standard_normal(n), Lasso(Z, gram), 10**power
    coef = lasso.fit(lasso.target(y), penalty)
    slope = (y - Z @ coef) @ Z / n
    assert np.abs(slope).max() < penalty + 1e-8
    assert_allclose(slope[coef != 0], penalty * np.sign(coef[coef != 0]), atol=1e-8)


def test_a_given_penalty_is_scikit_learn_s_alpha_on_the_columns_as_given():
    frame = simulated()
    X, y = frame.iloc[:, :6] * [1, 10, 0.1, 100, 1, 0.01] + 5, frame["y"]
    theirs = Theirs(0.1, tol=1e-14, max_iter=100_000).fit(X, y).coef_
    table = ai.selection.polyhedral(X, y, penalty=0.1, sigma=1.0).table
    assert list(table.index) == list(X.columns[theirs != 0])
    assert_allclose(table["lasso"], theirs[theirs != 0], rtol=1e-8)


def test_sigma_on_wide_data_is_the_scaled_lasso_s():
    expected = reference("sigma_wide.json")
    problem = Problem(ai.regression.design(reference("sim_wide.csv"), "y"))
    assert_allclose(problem.noise(None).sigma, expected["scaled_lasso_sigma"], rtol=1e-3)
    coef = problem.coefficients(0.25, np.ones(100))
    rss = np.sum((problem.y - problem.Z @ coef) ** 2)
    assert_allclose(np.sqrt(rss / (59 - np.count_nonzero(coef))), expected["lasso_residual_sigma"])


@pytest.mark.parametrize("method", ["multi_split", "debiased_lasso", "residual_bootstrap"])
def test_threads_change_no_result_and_progress_reaches_its_end(monkeypatch, method):
    frame, calls = simulated(30, 70), []
    options = {"splits": 6} if method == "multi_split" else {}
    monkeypatch.setattr(parallel.numba.config, "NUMBA_NUM_THREADS", 1)
    alone = ai.selection.METHODS[method](frame, "y", **options)
    monkeypatch.setattr(parallel.numba.config, "NUMBA_NUM_THREADS", 2)
    shared = ai.selection.METHODS[method](
        frame, "y", progress=lambda *a: calls.append(a), **options
    )
    assert_allclose(shared.table["std_error"], alone.table["std_error"], rtol=1e-12)
    assert calls == [(done + 1, len(calls)) for done in range(len(calls))] != []


def test_the_solver_compiles_where_no_cache_can_be_written(monkeypatch):
    def no_place(self):
        raise RuntimeError("cannot cache function: no locator available")

    monkeypatch.setattr(solver.numba.core.dispatcher.Dispatcher, "enable_caching", no_place)
    assert solver.compiled(lambda numbers: numbers[1])(np.arange(3.0)) == 1
