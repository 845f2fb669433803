import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import alphainvest as ai
from alphainvest.records import EvidenceGroup
from tests.regression.data import simulated


def test_a_fit_enters_a_stream_as_one_group_in_column_order(tmp_path):
    fit = ai.regression.ols(simulated(), "y")
    assert isinstance(fit, EvidenceGroup)
    assert {e.higher_is_better for e in fit.evidence} == {None}
    with ai.open_stream("s", tmp_path / "s.db", rule="paced") as stream:
        decisions = stream.test_group("fit", fit)
    assert [d.id for d in decisions] == [f"fit/x{j}" for j in range(1, 7)]
    assert [d.rejected for d in decisions] == [True, False, True, False, False, False]
    at_level = fit.table_at(decisions[0].level).loc["x1", ["ci_low", "ci_high"]]
    assert decisions[0].interval == pytest.approx(tuple(at_level))


def test_holm_matches_statsmodels_and_is_never_applied_twice():
    fit = ai.regression.ols(simulated(), "y")
    adjusted = fit.holm()
    assert_allclose(adjusted.p_value, multipletests(fit.p_value[1:], method="holm")[1])
    assert_allclose(adjusted.table["ci_low"], fit.table_at(0.05 / 6)["ci_low"][1:])
    assert adjusted.holm() is adjusted
    assert adjusted.evidence[0].adjusted


def test_names_stay_text_in_notebooks_and_plots():
    frame = simulated().rename(columns={"x1": "<b>$\\oops{$", "y": "<i>$\\no{$"})
    fit = ai.regression.ols(frame, "<i>$\\no{$")
    page = fit._repr_html_() + fit.diagnostics()._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<i>" not in page
    figure = fit.plot()
    figure.savefig(io.BytesIO(), format="svg")
    assert figure.axes[0].get_yticklabels()[0].get_text() == "<b>$\\oops{$"


def test_plots_show_the_fit_s_own_numbers():
    frame = simulated()
    fit = ai.regression.ols(frame, "y")
    points = fit.plot().axes[0].collections[1].get_offsets()
    assert_allclose(points[:, 0], fit.estimate[1:] * frame.iloc[:, :6].std(ddof=0))
    points = fit.plot_residuals().axes[0].collections[0].get_offsets()
    assert_allclose(np.sort(points[:, 0]), np.sort(fit.statsmodels.fittedvalues))
    binary = ai.regression.logistic("y ~ x1", frame.assign(y=frame["y"] > 0))
    bins = binary.plot_residuals().axes[0].collections[1].get_offsets()
    assert abs(bins[:, 1].mean()) < 1e-8


@pytest.mark.parametrize(
    ("ours", "theirs"), [("benjamini_hochberg", "fdr_bh"), ("benjamini_yekutieli", "fdr_by")]
)
def test_fdr_corrections_match_statsmodels_and_their_own_intervals(ours, theirs):
    fit = ai.regression.ols(simulated(60, 25), "y")
    corrected = getattr(fit.holm(), ours)()
    assert_allclose(corrected.p_value, multipletests(fit.p_value[1:], method=theirs)[1])
    assert_allclose(corrected.holm().p_value, fit.holm().p_value)
    for level in (0.05, 0.5, 0.9):
        table = corrected.table_at(level)
        excluded = (table["ci_low"] > 0) | (table["ci_high"] < 0)
        assert excluded.tolist() == (corrected.p_value <= level).tolist()


@pytest.mark.parametrize("correction", ["holm", "benjamini_hochberg", "benjamini_yekutieli"])
def test_a_stream_refuses_p_values_that_were_corrected_by_choice(tmp_path, correction):
    corrected = getattr(ai.regression.ols(simulated(), "y"), correction)()
    with ai.open_stream("s", tmp_path / "s.db", rule="paced") as stream:
        with pytest.raises(ai.InputError, match="before the correction"):
            stream.test_group("fit", corrected)
        by_nature = getattr(ai.selection.scheffe(simulated(), "y"), correction)()
        assert stream.test_group("fit", by_nature)[0].rejected


def test_plots_have_standardised_and_percent_scales():
    frame = simulated().assign(y=lambda frame: 10 ** (frame["y"] / 20))
    fit = ai.regression.ols("log10(y) ~ x1 + x3", frame)

    def points(scale):
        return fit.plot(scale=scale).axes[0].collections[1].get_offsets()[:, 0]

    data = frame[["x1", "x3"]].assign(y=np.log10(frame["y"]))
    betas = ai.regression.ols((data - data.mean()) / data.std(), "y").estimate[1:]
    assert_allclose(points("standardised"), betas)
    assert_allclose(points("unit"), fit.estimate[1:])
    assert_allclose(points("percent"), 100 * (10 ** points("sd") - 1))


@pytest.mark.filterwarnings("error")
def test_statsmodels_results_keep_a_column_of_timestamps():
    frame = simulated()
    frame["time"] = 1.7e15 + 1e12 * frame["x1"]
    events = frame.assign(y=frame["y"] > 0)
    for fit in (
        ai.regression.ols("y ~ time", frame, errors="HC3"),
        ai.regression.ols("y ~ time", frame, cluster=np.arange(120) // 4),
        ai.regression.logistic("y ~ time", events),
        ai.regression.logistic("y ~ time", events, cluster=np.arange(120) // 4),
    ):
        assert_allclose(fit.statsmodels.params, fit.estimate, rtol=1e-6)
        assert_allclose(fit.statsmodels.bse, fit.std_error, rtol=1e-6)
        assert "time" in str(fit.statsmodels.summary())


def test_pruning_drops_the_worst_column_until_every_vif_is_low():
    frame = simulated()
    frame.insert(6, "near", frame["x1"] + frame["x2"] + 0.1 * frame.pop("x6"))
    frame.insert(6, "exact", frame["x3"] - 2 * frame["x4"])
    pruned = ai.regression.prune(frame, "y")
    assert pruned.terms == ("x1", "x2", "x3", "x4", "x5")
    assert "Left out 'exact', 'near'" in ai.regression.ols(pruned).notes[0]
    shuffled = ai.regression.prune(frame.assign(y=pd.Series(range(120))), "y", vif=1000)
    assert shuffled.terms == (*pruned.terms, "near")
