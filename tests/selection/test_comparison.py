"""What every method shares, and the methods side by side."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import alphainvest as ai
from alphainvest.selection import METHODS, compare
from benchmarks.calibration import calibrate
from tests.regression.data import reference, simulated

QUICK = {**METHODS, "multi_split": partial(METHODS["multi_split"], splits=10)}
EXAMPLES = Path(__file__).parents[2] / "examples"


def significant(fit):
    return {term for term, p in zip(fit.terms, fit.p_value, strict=True) if p <= 0.05}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_results_follow_the_units_of_the_data_and_intervals_follow_the_tests(method):
    frame, units = simulated(), np.array([1e4, 1, 1e-5, 3, 1, 7, 1e3])
    fit, moved = QUICK[method](frame, "y"), QUICK[method]((frame + 50) * units, "y")
    assert_allclose(moved.p_value, fit.p_value, rtol=1e-4)
    table = fit.table
    assert_allclose(moved.table["ci_low"], table["ci_low"] * 1e3 / units[fit.columns], rtol=1e-4)
    excluded = set(table.index[(table["ci_low"] > 0) | (table["ci_high"] < 0)])
    assert {"x1", "x3"} <= excluded or method == "stepwise"
    assert excluded == significant(fit) or "bootstrap" in method
    names = [evidence.name for evidence in fit.evidence]
    assert names == sorted(names)


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_duplicate_columns_are_named(method):
    frame = simulated()
    with pytest.raises(ai.InputError, match="constant columns: 'k'"):
        METHODS[method](frame.assign(k=3), "y")
    with pytest.raises(ai.InputError, match="'x2' and 'k'"):
        METHODS[method](frame.assign(k=1 - 2 * frame["x2"]), "y")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(3, 1), (4, 3), (8, 1), (9, 30), (12, 11), (30, 2)])
def test_tiny_data_give_a_result_or_our_own_error(method, shape):
    rng = np.random.default_rng(0)
    try:
        table = QUICK[method](rng.standard_normal(shape), rng.standard_normal(shape[0])).table
    except ai.InputError:
        assert shape != (30, 2)
    else:
        assert method == "aic_bootstrap" or table["p_value"].between(0, 1).all()


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        ("polyhedral", {"penalty": -1}),
        ("polyhedral", {"sigma": float("nan")}),
        ("polyhedral", {"family": "poisson"}),
        ("stepwise", {"steps": 7}),
        ("split", {"selector": "ridge"}),
        ("split", {"steps": 2}),
        ("split", {"seed": -1}),
        ("multi_split", {"splits": 10**9}),
        ("multi_split", {"gamma": "half"}),
        ("residual_bootstrap", {"resamples": 1.5}),
        ("aic_bootstrap", {"candidates": []}),
    ],
)
def test_a_bad_setting_is_named(method, setting):
    with pytest.raises(ai.InputError, match=next(iter(setting))):
        METHODS[method](simulated(), "y", **setting)


def test_streams_take_the_valid_methods_only(tmp_path):
    result = compare(simulated(), "y")
    assert list(result.fits) == list(METHODS)
    with ai.open_stream("s", tmp_path / "s.db", rule="paced") as stream:
        for name, fit in result.fits.items():
            if name in ("naive", "aic_bootstrap"):
                with pytest.raises(ai.AlphaInvestError, match=fit.refused):
                    stream.test_group(name, fit)
            else:
                assert stream.test_group(name, fit)[0].id == f"{name}/x1"
    assert result.table.loc[("split", "x1"), "p_value"] == result.p_values.loc["x1", "split"]
    assert sum(panel.get_visible() for panel in result.plot().axes) == len(METHODS)
    assert "multi_split" in result._repr_html_()


def test_on_wide_data_the_comparison_says_what_does_not_apply():
    result = compare(simulated(40, 50), "y")
    assert set(result.skipped) == {"residual_bootstrap", "posi", "scheffe", "aic_bootstrap"}
    assert "posi does not apply" in repr(result)


def test_titanic_comparison():
    frame, standard = reference("titanic_design.csv"), reference("titanic_std.csv")
    found = {"pclass", "age", "sibsp", "male", "embarkedS", "cabinE", "cabinF"}
    assert significant(METHODS["naive"](frame, "y")) == found
    assert significant(METHODS["naive"](frame, "y", penalty=0.01, standardize=True)) == found
    assert 2 <= len(significant(METHODS["split"](frame, "y"))) <= 6
    assert significant(METHODS["multi_split"](frame, "y")) == {"pclass", "male"}
    debiased = significant(METHODS["debiased_lasso"](frame, "y").holm())
    assert debiased - {"embarkedS"} == {"pclass", "age", "male"}
    posi = METHODS["posi"](standard, "y", selector=list(range(14)))
    assert significant(posi) == {"pclass", "male"}
    assert posi.settings["constant"] == pytest.approx(3.43, abs=0.02)
    assert len(significant(METHODS["polyhedral"](standard, "y", penalty=0.01, sigma=0.38))) == 5


@pytest.mark.parametrize(
    ("design", "method", "runs"),
    [
        ("noise", "stepwise", 100),
        ("noise", "polyhedral", 150),
        ("noise", "posi", 40),
        ("noise", "scheffe", 40),
        ("correlated", "residual_bootstrap", 30),
        ("correlated", "multi_split", 3),
        ("unequal", "split", 100),
        ("wide", "polyhedral", 60),
        ("wide-correlated", "debiased_lasso", 25),
        ("wide-strong", "ridge_projection", 40),
        ("binary-strong", "polyhedral", 100),
        ("binary", "split", 60),
        ("binary-strong", "debiased_lasso", 60),
    ],
)
def test_valid_methods_hold_their_level(design, method, runs):
    rates = calibrate(design, method, runs)
    assert (rates["claim"], rates["too high"]) == ("valid", "")


def test_the_same_check_fails_the_naive_refit():
    assert "far nulls" in calibrate("noise", "naive", 100)["too high"]


def test_examples_reproduce_the_known_rates():
    def rates(name, runs):
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))["simulate"](runs)

    trap = rates("forward_selection", 300)
    assert trap.pop("naive") == pytest.approx(1 - 0.95**10, abs=0.08)
    assert max(trap.values()) < 0.09
    pretest = rates("variance_pretest", 100_000)
    assert list(pretest.values())[:3] == pytest.approx([0.082, 0.0505, 0.071], abs=0.003)
    aic = rates("aic_selection", 60)
    assert aic["AIC picks x1 alone"] == pytest.approx(0.827, abs=0.12)
    assert aic["smoothed interval covers"] > 0.85
