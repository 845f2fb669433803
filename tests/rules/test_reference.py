"""The published rules against answers computed elsewhere; reference/README.md says where."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import alphainvest as ai

STREAMS = ["sparse", "dense", "edge"]
FORMS = {"-async": "decision_time", "-lag": "lag", "-minibatch": "batch"}
TINY = 1e-9


@functools.cache
def reference(name):
    (path,) = (Path(__file__).parent / "reference").glob(f"{name}.csv*")
    return pd.read_csv(path, dtype=str).apply(lambda column: column.map(float))


COLUMNS = [name.removesuffix("_level") for name in reference("edge") if name.endswith("_level")]


def call_for(column):
    """The rule, the input columns and the options behind a reference column."""
    for suffix, timing in FORMS.items():
        if column.endswith(suffix):
            return column.removesuffix(suffix), ["p_value", timing], {}
    if column.startswith("weighted"):
        options = {"decay": 0.99} if column.endswith("decay") else {}
        return "weighted-gai++", ["p_value", "prior_weight", "penalty_weight"], options
    if column in ("e-lond", "online-ebh"):
        return column, ["e_value"], {}
    extra = ["batch"] if "batch" in column else ["decision_time"] if column == "toad" else []
    return column, ["p_value", *extra], {}


def assert_matches(result, expected, column):
    np.testing.assert_allclose(result.level, expected[f"{column}_level"], rtol=1e-12)
    np.testing.assert_array_equal(result.rejected, expected[f"{column}_rejected"])


def test_there_are_39_columns():
    assert len(COLUMNS) == 39


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("column", COLUMNS)
def test_levels_and_decisions_match(column, stream):
    expected, (rule, inputs, options) = reference(stream), call_for(column)
    frame = expected[inputs].astype({name: int for name in FORMS.values() if name in inputs})
    result = ai.replay(frame, rule=rule, **options)
    assert_matches(result, expected, column)
    if f"{column}_rejected_at" in expected:
        np.testing.assert_array_equal(result.rejected_at, expected[f"{column}_rejected_at"])


def lord3_policy(past):
    j = past.position - past.last_discovery
    gamma = 0.07720838 * np.log(max(j, 2)) / (j * np.exp(np.sqrt(np.log(j))))
    level = gamma * past.wealth_at_discovery
    return level, level, past.b0


def foster_stine_policy(past):
    most = 0.75 * past.wealth / (1 + 0.75 * past.wealth)
    level = min(past.wealth / (1 + past.position - past.last_discovery), most)
    cost = level / (1 - level)
    return level, cost, cost + 0.05


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("lord3", {"policy": lord3_policy}),
        ("foster-stine", {"policy": foster_stine_policy, "w0": 0.0475, "b0": 0.05}),
    ],
)
def test_gai_reproduces_rules_written_as_policies(column, options, stream):
    expected = reference(stream)
    assert_matches(ai.replay(expected.p_value, rule="gai", **options), expected, column)


@pytest.mark.parametrize("rule", ["lord++", "saffron", "addis"])
def test_the_long_stream_matches_onlinefdr(rule):
    random = np.random.default_rng(0)
    signal = random.random(100_000) < 0.1
    p = ndtr(-(random.standard_normal(100_000) + 3 * signal))
    expected = reference("long")
    rows = expected.position.astype(int).to_numpy() - 1
    np.testing.assert_allclose(p[rows], expected.p_value, rtol=1e-12)
    result = ai.replay(p, rule=rule)
    np.testing.assert_allclose(result.level[rows], expected[f"{rule}_level"], rtol=1e-11)
    np.testing.assert_array_equal(result.rejected.cumsum()[rows], expected[f"{rule}_discoveries"])


@pytest.mark.parametrize(
    ("rule", "columns", "level"),
    [
        ("lord3", {"p_value": [TINY, 0.9, TINY, 0.9]}, 0.00489636),
        ("lord3", {"p_value": [TINY, 0.9, 0.9, TINY, 0.9]}, 0.00486998),
        ("lord-dep", {"p_value": [0.9]}, 0.00232394),
        ("addis", {"p_value": [0.3, TINY, 0.9], "decision_time": [3, 2, 3]}, 0.00180397),
        ("addis", {"p_value": [0.9, TINY, 0.9], "decision_time": [3, 2, 3]}, 0.00180397),
        ("addis", {"p_value": [0.2, 0.9], "decision_time": [1, 2]}, 0.00273431),
        ("addis-spending", {"p_value": [0.9, 0.3, 0.9], "lag": [0, 1, 1]}, 0.00180397),
        ("suplord", {"p_value": [TINY, 0.9]}, 0.00234990),
        ("suplord", {"p_value": [TINY] * 30 + [0.9]}, 0.04545852),
        ("weighted-gai++", {"p_value": [0.9]}, 0.00133792),
    ],
)
def test_the_last_level_where_a_peer_goes_wrong(rule, columns, level):
    assert ai.replay(pd.DataFrame(columns), rule=rule).level.iloc[-1] == pytest.approx(
        level, abs=5e-9
    )


def test_lord_dep_does_not_depend_on_the_length_of_its_input():
    one, two = (ai.replay([0.9] * n, rule="lord-dep", w0=0.03, b0=0.02) for n in (1, 2))
    assert one.level[0] == two.level[0] < 0.03


def test_lord_dep_with_a_horizon_keeps_its_bound():
    result = ai.replay([0.9, 0.9], rule="lord-dep", horizon=2)
    np.testing.assert_allclose(result.level / 0.005, 0.41257, atol=5e-6)


@pytest.mark.parametrize(
    ("rule", "zeros", "last", "rejected"),
    [("batch-storey", 34, 0.9, False), ("batch-bh", 138, 1, True), ("batch-prds", 138, 1, True)],
)
def test_a_batch_level_above_one_warns(rule, zeros, last, rejected):
    frame = pd.DataFrame({"p_value": [0.0] * zeros + [last], "batch": [1] * zeros + [2]})
    with pytest.warns(UserWarning, match="level of 1 or more"):
        result = ai.replay(frame, rule=rule)
    assert (result.level.iloc[-1], result.rejected.iloc[-1]) == (1, rejected)


def test_toad_rejects_a_tie():
    assert ai.replay([0.025], rule="toad", gamma=[0.5]).rejected[0]


def test_tests_on_one_date_keep_their_order():
    frame = pd.DataFrame({"p_value": [TINY, 0.001], "started_at": pd.Timestamp("2020-01-02")})
    assert ai.replay(frame, rule="lord++").rejected.all()


def test_a_missing_p_value_is_refused_rather_than_dropped():
    frame = pd.DataFrame({"p_value": [np.nan, TINY, 0.9], "decision_time": [1, 2, 3]})
    with pytest.raises(ai.InputError, match="row 1"):
        ai.replay(frame, rule="lord++")
