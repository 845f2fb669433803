import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import alphainvest as ai
from tests.regression.data import simulated


@pytest.fixture
def frame(cli):
    frame = simulated().round(5).assign(zone=list("abc") * 40)
    frame.to_csv("data.csv", index=False)
    return frame


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def p_values(result):
    return [term["p_value"] for term in answer(result)["terms"]]


def test_regress_prints_the_table_joint_tests_and_diagnostics(cli, frame):
    out = cli("regress", "data.csv", "y ~ x1 + zone", "--joint", "zone").stdout
    joint = ai.regression.ols("y ~ x1 + zone", frame).f_test("zone").p_value
    for text in ("zone[b]", "r_squared", "Breusch-Pagan", f"Joint test of zone: p = {joint:.4g}"):
        assert text in out


def test_regress_gives_the_library_s_numbers(cli, frame):
    result = cli("regress", "data.csv", "Y", "--exclude", "x6", "--errors", "classical", "--json")
    fit = ai.regression.ols("y ~ . - x6", frame, errors="classical")
    assert p_values(result) == pytest.approx(fit.p_value)
    assert answer(result)["diagnostics"]["vif"] == pytest.approx(fit.diagnostics().vif.to_dict())


def test_a_spreadsheet_s_file_gives_the_clean_result(cli, frame):
    Path("saved.csv").write_text("House sales\n\n" + frame.to_csv(sep=";", decimal=","))
    clean, saved = (cli("regress", name, "y", "--json") for name in ("data.csv", "saved.csv"))
    assert p_values(saved) == pytest.approx(p_values(clean))


def test_logistic_models(cli, frame):
    frame = frame.assign(y=np.where(frame["y"] + 3 * frame["x6"] > 0, "won", "lost"))
    frame.drop(columns="x6").to_csv("data.csv", index=False)
    fit = ai.regression.logistic("y ~ . - x6", frame)
    assert p_values(cli("regress", "data.csv", "y", "--logistic", "--json")) == pytest.approx(
        fit.p_value
    )
    selected = answer(cli("select", "data.csv", "y", "--logistic", "--json"))
    assert selected["method"] == "polyhedral (logistic)"


def test_files_are_written(cli, frame):
    cli("regress", "data.csv", "y", "--plot", "a.svg", "--residual-plot", "b.png", "--out", "t.csv")
    assert "<svg" in Path("a.svg").read_text()
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv("t.csv")["term"].tolist() == ai.regression.ols(frame, "y").terms


def test_select_compares_or_runs_one_method(cli, frame):
    compared = cli("select", "data.csv", "y", "--method", "naive,debiased-lasso")
    assert "debiased_lasso   full" in compared.stdout
    one = ("--method", "multi-split", "--selector", "forward", "--set", "splits=20", "--seed", 3)
    fit = ai.selection.multi_split(frame, "y", selector="forward", splits=20, seed=3)
    assert p_values(cli("select", "data.csv", "y", *one, "--json")) == pytest.approx(fit.p_value)
    assert len(answer(cli("select", "data.csv", "y ~ x1 + x2", "--json"))["methods"]) == 10


@pytest.mark.parametrize("command", [("regress",), ("select", "--method", "polyhedral")])
def test_a_stream_decides_the_terms_once(cli, frame, command):
    arguments = (*command, "data.csv", "y", "--stream", "s", "--rule", "paced", "--group", "fit")
    first, again = (answer(cli(*arguments, "--json"))["terms"] for _ in range(2))
    assert first == again
    assert [term["term"] for term in first if term["rejected"]] == ["x1", "x3"]
    with ai.open_stream("s") as stream:
        assert stream.history()["id"].tolist() == [f"fit/{t['term']}" for t in first if t["level"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("select", "--stream", "s"), "needs one --method"),
        (("select", "--method", "best"), "--method is 'best'"),
        (("select", "--method", "split", "--sigma", 1), "split has no setting 'sigma'"),
        (("select", "--method", "posi", "--logistic"), "posi has no logistic form"),
        (("regress", "--alpha", 0.1), "use --level"),
        (("select", "--stream", "s", "--method", "naive"), "the same rows chose the terms"),
        (("regress", "--stream", "s", "--rule", "lord3"), "lord3 has no valid form"),
        (("regress", "--stream", "s", "--correct", "holm"), "before the correction"),
        (("regress", "--logistic", "--errors", "HC3"), "logistic has no setting 'errors'"),
        (("regress", "--stream", "s", "--level", 95), "level is 95"),
        (("regress", "--stream", "s", "--plot", "a.txt"), "no known format"),
    ],
)
def test_mistakes_are_named_and_write_nothing(cli, frame, arguments, message):
    result = cli(*arguments, "data.csv", "y")
    assert result.returncode == 1
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_a_bad_cell_is_named_by_its_row_in_the_file(cli, frame):
    frame.assign(x2=frame["x2"].where(frame.index != 4)).to_csv("data.csv", index=False)
    assert "row 6" in cli("regress", "data.csv", "y", "--missing", "error").stderr
    assert "Left out 1 of 120 rows" in cli("regress", "data.csv", "y").stdout


def test_a_column_s_name_is_never_run(cli, frame):
    name = "__import__('pathlib').Path('ran').touch()"
    frame.rename(columns={"x2": name}).to_csv("data.csv", index=False)
    assert answer(cli("regress", "data.csv", "y ~ .", "--json"))["terms"][2]["term"] == name
    assert not Path("ran").exists()


def test_clusters_pruning_and_corrections_match_the_library(cli, frame):
    frame = frame.assign(shop=np.arange(120) // 6, copy=frame["x2"] + 0.01 * frame["x4"])
    frame.to_csv("data.csv", index=False)
    flags = ("--cluster", "Shop", "--max-vif", 5, "--correct", "BH", "--json")
    pruned = ai.regression.prune(frame.drop(columns="shop"), "y", vif=5)
    fit = ai.regression.ols(pruned, cluster=frame["shop"]).benjamini_hochberg()
    assert p_values(cli("regress", "data.csv", "y", *flags)) == pytest.approx(fit.p_value)


@pytest.mark.parametrize("wide", [False, True])
def test_streaming_matches_the_library_stored_or_not(cli, frame, wide, monkeypatch):
    monkeypatch.setattr("alphainvest.selection.streamwise.wide.MAX_COLUMNS", 3 if wide else 99)
    facts = pd.DataFrame({"name": ["x1", "x2", "x3"], "family": list("aba")})
    facts.to_csv("facts.csv", index=False)
    X = frame.drop(columns="zone")
    fit = ai.selection.streaming(X, "y", alpha=0.1, context=facts.set_index("name"))
    command = ("select", "data.csv", "y", "--method", "streaming", "--exclude", "zone")
    command += ("--alpha", 0.1, "--facts", "facts.csv", "--json")
    for more in ([], ["--stream", "s"], ["--stream", "s"]):
        terms = pd.DataFrame(answer(cli(*command, *more))["terms"])
        assert terms["term"].tolist() == fit.terms != []
        assert terms["level"].tolist() == pytest.approx(fit.table["level"].tolist())


def test_a_level_that_the_bootstrap_cannot_reach_is_explained(cli, frame):
    command = ("select", "data.csv", "y", "--method", "residual-bootstrap", "--stream", "s")
    out = cli(*command, "--set", "resamples=50", "--rule", "paced").stdout
    assert "For 8 of the terms, such as x1: " in out
    assert "0.0196" in out
