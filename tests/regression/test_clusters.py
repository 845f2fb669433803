import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import alphainvest as ai
from alphainvest.regression import logistic, ols
from tests.regression.data import simulated


def schools():
    return simulated().assign(school=np.random.default_rng(1).integers(15, size=120))


def test_the_errors_are_those_of_leaving_out_each_cluster():
    frame = schools()
    fit = ols(frame, "y", cluster="school")
    assert "school" not in fit.terms
    others = [frame[frame["school"] != school].drop(columns="school") for school in range(15)]
    changes = np.array([ols(rest, "y").estimate - fit.estimate for rest in others])
    assert_allclose(fit.std_error, np.linalg.norm(changes, axis=0))
    assert (fit.table["df"] <= 14).all()


def test_logistic_errors_are_near_those_of_leaving_out_each_cluster():
    frame = simulated(1000, 3).assign(school=np.arange(1000) // 25)
    frame["y"] = frame["y"] + 2 * frame["x2"] > 0
    fit = logistic("y ~ x1 + x3", frame, cluster="school")
    others = [frame[frame["school"] != school] for school in range(40)]
    changes = [logistic("y ~ x1 + x3", rest).estimate - fit.estimate for rest in others]
    assert_allclose(fit.std_error, np.linalg.norm(changes, axis=0), rtol=0.03)
    assert fit.wald_test().p_value < 1e-6


def test_labels_follow_the_rows_that_are_kept():
    frame = schools()
    gappy = frame.assign(x1=frame["x1"].where(frame.index != 3))
    by_labels = ols(gappy.drop(columns="school"), "y", cluster=gappy["school"].tolist())
    assert_allclose(by_labels.p_value, ols(frame.drop(3), "y", cluster="school").p_value)


def test_a_term_of_a_single_cluster_has_no_test():
    fit = ols("y ~ x1 + C(school)", schools(), cluster="school")
    assert [e.p_value for e in fit.evidence][1:] == [1] * 14
    assert fit.table.loc["x1", "p_value"] < 1e-4
    assert "rests on a single cluster" in fit.notes[0]


@pytest.mark.parametrize("treated", [3, 10])
def test_a_treatment_of_whole_clusters_holds_its_level(treated):
    rng = np.random.default_rng(treated)
    labels = np.repeat(np.arange(20), rng.integers(2, 30, 20))
    rejected = pd.DataFrame(index=range(300), columns=["clustered", "joint", "plain"], dtype=float)
    for run in rejected.index:
        X = np.column_stack([labels < treated, rng.normal(size=len(labels))])
        y = rng.normal(size=20)[labels] + rng.normal(size=len(labels))
        fit = ols(X, y, cluster=labels)
        p_values = np.array([fit.p_value[1], fit.f_test().p_value, ols(X, y).p_value[1]])
        rejected.loc[run] = 1.0 * (p_values <= 0.05)
    rates = rejected.mean()
    assert max(rates["clustered"], rates["joint"]) < 0.075
    assert rates["plain"] > 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cluster": [1, 2]}, "120 rows"),
        ({"cluster": [1] * 120}, "one cluster"),
        ({"cluster": [None, 1, 2] * 40}, "missing in 40"),
        ({"cluster": "class"}, "no column"),
        ({"cluster": "school", "errors": "classical"}, "errors of their own"),
    ],
)
def test_bad_clusters_are_named(settings, message):
    with pytest.raises(ai.InputError, match=message):
        ols(schools(), "y", **settings)
