import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import alphainvest as ai
from alphainvest.selection import WideFile, streaming
from alphainvest.selection.streamwise import candidates, wide
from alphainvest.selection.streamwise.model import Model

REAL = ["x11", "x151", "x291"]


def wide_data(seed=0, rows=200, columns=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)))
    frame.columns = [f"x{j + 1}" for j in range(columns)]
    return frame, (frame[REAL] @ [1, -1, 1] + rng.normal(size=rows)).rename("y")


def paced(X, y=None, **settings):
    return streaming(X, y, rule="paced", alpha=0.005, **settings)


def assert_same_run(first, second):
    pd.testing.assert_frame_equal(first.tests, second.tests, rtol=1e-7)
    assert first.terms == second.terms


def test_each_candidate_is_tested_once_against_the_model_so_far():
    X, y = wide_data()
    fit = paced(X, y, errors="classical")
    assert fit.terms == REAL == X.columns[fit.columns].tolist()
    assert fit.tests.index.tolist() == X.columns.tolist()
    for name in ["x1", "x11", "x12", "x151", "x200", "x300"]:
        before = [term for term in REAL if int(term[1:]) < int(name[1:])]
        expected = sm.OLS(y, sm.add_constant(X[[*before, name]])).fit().pvalues[name]
        assert fit.tests.loc[name, "p_value"] == pytest.approx(expected, rel=1e-7)
    final = sm.OLS(y, sm.add_constant(X[REAL])).fit().params
    assert_allclose([fit.intercept, *fit.estimate], final)


@pytest.mark.parametrize("rule", ["cautious", "contextual", "lond"])
def test_the_rule_decides_as_it_would_in_a_replay(rule):
    X, y = wide_data()
    family = np.resize(["a", "b", "c"], 300)
    fit = streaming(X, y, rule=rule, context=family)
    tests = fit.tests[["p_value"]].assign(family=family)
    replayed = ai.replay(tests, rule, context="family", horizon=300)
    assert fit.tests["level"].tolist() == replayed["level"].tolist()
    assert fit.tests["entered"].tolist() == replayed["rejected"].tolist()


@pytest.mark.parametrize("source", ["columns", "pairs", "blocks", "parquet", "csv"])
def test_every_source_gives_the_same_run(source, tmp_path, monkeypatch):
    X, y = wide_data()
    y[7] = np.nan
    expected = paced(X, y)
    monkeypatch.setattr(wide, "SLAB_CELLS", 20_000)
    monkeypatch.setattr(candidates, "SLAB_CELLS", 20_000)
    monkeypatch.setattr(wide, "MAX_COLUMNS", 100)
    monkeypatch.setattr(candidates, "_BLOCK_CELLS", 7_000)
    reused = np.empty(200)

    def pairs():
        for name in X:
            reused[:] = X[name]
            yield name, reused

    if source in ("parquet", "csv"):
        path = tmp_path / f"wide.{source}"
        getattr(X.assign(y=y), f"to_{source}")(path)
        assert wide.too_wide(path)
        fit = paced(path, "Y")
    else:
        items = {
            "columns": iter(X.to_numpy().T),
            "pairs": pairs(),
            "blocks": (X.iloc[:, start : start + 70] for start in range(0, 300, 70)),
        }
        fit = paced(items[source], y, horizon=300)
    assert_same_run(fit, expected)
    assert_allclose(fit.table["ci_low"], expected.table["ci_low"])


def test_context_may_come_by_name_in_order_or_with_each_candidate():
    X, y = wide_data()
    family = pd.Series(np.resize(["a", "b", "c", "d"], 300), X.columns, name="family")
    in_order = streaming(X, y, context=family.to_numpy())
    assert_same_run(streaming(X, y, context=family[::-1].to_frame()), in_order)
    items = ((name, X[name], {"family": family[name]}) for name in X)
    assert_same_run(streaming(items, y, horizon=300), in_order)
    assert list(in_order.features) == ["family"]


def test_products_of_chosen_terms_are_candidates():
    X, y = wide_data(rows=400)
    fit = paced(X, y + X["x11"] * X["x151"], products=True)
    assert fit.terms == ["x11", "x151", "x11:x151", "x291"]
    assert fit.tests.index.is_unique
    assert {"x11:x11", "x11:x11:x151", "x151:x291"} <= set(fit.tests.index)
    assert_allclose(fit.design.X[:, fit.columns[2]], X["x11"] * X["x151"])


def test_a_stand_in_is_dropped_once_the_real_term_has_entered():
    X, y = wide_data(rows=500)
    X["x3"] = X["x11"] + 0.8 * X["x3"]
    assert paced(X, y, prune=False).terms == ["x3", *REAL]
    fit = paced(X, y)
    assert fit.terms == REAL
    assert "'x3' entered" in fit.notes[0]


def test_a_close_stand_in_makes_way_for_the_real_term_that_it_kept_out():
    X, y = wide_data(rows=500)
    X["x3"] = X["x11"] + 0.15 * X["x3"]
    assert paced(X, y, prune=False).terms == ["x3", *REAL[1:]]
    fit = paced(X, y)
    assert fit.terms == REAL == X.columns[fit.columns].tolist()
    assert "'x11' fits better than 'x3'" in fit.notes[0]


def test_logistic_selection_finds_the_terms_and_survives_separation():
    X, _ = wide_data(rows=600)
    chance = special.expit(X[REAL] @ [1, -1, 1])
    events = np.random.default_rng(1).random(600) < chance
    fit = paced(X, events, family="binomial")
    assert fit.terms == REAL
    assert_allclose(fit.estimate, ai.regression.logistic(X[REAL], events).estimate[1:], rtol=0.02)
    assert paced(X, X["x11"] > 0, family="binomial").terms == ["x11"]


@pytest.mark.filterwarnings("error")
def test_candidates_that_can_add_nothing_have_p_of_one():
    X, y = wide_data()
    fit = paced(X.assign(x20=7.0, x21=1e15 - 1e9 * X["x11"]), y)
    assert fit.tests.loc[["x20", "x21"], "p_value"].tolist() == [1, 1]
    assert paced(X, 2 * X["x11"]).terms == ["x11"]
    nothing = paced(X.iloc[:, 20:100], y)
    assert nothing.table.empty
    assert nothing.intercept == pytest.approx(y.mean())


@pytest.mark.parametrize("draw", ["heavy", "skewed", "rare"])
def test_small_levels_hold_where_the_t_test_fails(draw):
    rng = np.random.default_rng(0)
    draws = {
        "heavy": lambda size: rng.standard_t(2.5, size),
        "skewed": lambda size: rng.lognormal(size=size),
        "rare": lambda size: 1.0 * (rng.random(size) < 0.05),
    }
    X = draws[draw]((200, 5000))
    rates = np.zeros(2)
    for _ in range(10):
        y = draws[draw](200)
        rates += [np.mean(Model(y, [], False, robust).p_values(X) < 5e-4) / 10 for robust in (1, 0)]
    assert rates[0] <= 5e-4 < rates[1] / 2


def test_the_false_share_is_within_alpha_with_heavy_tailed_noise():
    shares = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(150, 200))
        real = rng.choice(200, 4, replace=False)
        y = X[:, real].sum(axis=1) + rng.standard_t(3, 150)
        found = streaming(X, y, rule="lond", alpha=0.2, prune=False).columns
        shares.append(len(set(found) - set(real)) / max(len(found), 1))
    assert 0 < np.mean(shares) <= 0.2


def test_a_stream_keeps_the_run_and_resumes_it(tmp_path):
    X, y = wide_data()
    family = np.resize(["a", "b"], 300)
    place = {"stream": "genes", "storage": tmp_path / "s.db", "context": family}

    def interrupted():
        yield X.iloc[:, :200]
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(candidates, "_BLOCK_CELLS", 10_000)
        streaming(interrupted(), y, horizon=300, **place)
    with ai.open_stream("genes", tmp_path / "s.db") as stream:
        assert stream.status().tests == 192
        resumed = streaming(X, y, stream=stream, context=family)
        assert_same_run(resumed, streaming(X, y, context=family))
        assert_same_run(streaming(X, y, **place), resumed)
        with pytest.raises(ai.ConflictError, match="name another run"):
            streaming(X, y + X["x1"].rename("y"), **place)
        assert stream.history()["id"].tolist() == [f"y/{name}" for name in X]
        assert stream.verify()


def test_the_result_cannot_be_corrected_or_decided_again(tmp_path):
    fit = paced(*wide_data())
    with pytest.raises(ai.InputError, match="already decided"):
        fit.holm()
    with ai.open_stream("s", tmp_path / "s.db") as stream, pytest.raises(ai.InputError):
        stream.test_group("again", fit)
    assert fit.guarantee.controls == "mFDR"


def test_an_order_or_a_context_that_comes_from_the_response_is_refused():
    X, y = wide_data()
    strength = X.corrwith(y).abs()
    by_strength = X[strength.sort_values(ascending=False).index]
    with pytest.raises(ai.InputError, match="sorted by their correlation"):
        paced(by_strength, y)
    assert set(REAL) <= set(paced(by_strength, y, trust="order").terms)
    assert paced(X[[*REAL, *X.columns.drop(REAL)]], y).terms[:3] == REAL
    with pytest.raises(ai.InputError, match="strength"):
        streaming(X, y, context=strength.rename("strength"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prodcts": True}, "did you mean 'products'"),
        ({"rule": "online-bh"}, "hindsight"),
        ({"context": ["a", "b"]}, "2 rows for 300"),
        ({"context": {"gene": "a"}}, "context is about 'gene'"),
        ({"products": "no"}, "true or false"),
        ({"stream": 5}, "open stream or its name"),
        ({"run": "first"}, "only in a stream"),
        ({"X": iter([])}, "no candidate"),
        ({"X": iter([np.ones(3)])}, "y has 200 rows"),
        ({"X": iter([("a", np.arange(200))] * 2)}, "named 'a'"),
        ({"X": iter([("a", np.full(200, np.nan))])}, "missing in 'a'"),
    ],
)
def test_mistakes_are_named(settings, message):
    X, y = wide_data()
    with pytest.raises(ai.InputError, match=message):
        streaming(**{"X": X, "y": y} | settings)


def test_a_product_that_was_given_is_tested_once():
    X, y = wide_data()
    fit = paced("y ~ x11 * x151", X.assign(y=y), products=True)
    assert fit.tests.index.tolist().count("x11:x151") == 1


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_wide_file_s_words_and_excess_rows_are_named(tmp_path, kind, monkeypatch):
    X, y = wide_data()
    path = tmp_path / f"wide.{kind}"
    getattr(X.assign(y=y, sample="s"), f"to_{kind}")(path, index=False)
    with pytest.raises(ai.InputError, match=r"row 2: sample|'sample' must hold numbers"):
        paced(WideFile(path), "y")
    assert paced(WideFile(path, exclude=["sample"]), "y").terms == REAL
    monkeypatch.setattr(wide, "MAX_ROWS", 199)
    with pytest.raises(ai.LimitError, match="199 rows"):
        paced(WideFile(path, exclude=["sample"]), "y")
