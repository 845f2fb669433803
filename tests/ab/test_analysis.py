import numpy as np
import pandas as pd
import pytest
import tea_tasting as tt
from hypothesis import given
from hypothesis import strategies as st

from alphainvest import InputError, ab, tables
from alphainvest.ab.columns import LABELS
from alphainvest.records import EvidenceGroup
from tests.ab.simulated import users
from tests.shared import shared

DATA = users(np.random.default_rng(0), arms=("control", "v2", "v10"), lift=0.02)


def arms(*rows, columns="experiment arm users conversions"):
    return pd.DataFrame(rows, columns=columns.split())


def real(name):
    return tables.read_table(shared(f"data/ab/{name}"), text_columns=LABELS)


def test_an_experiment_is_one_group_with_its_primary_metric_first():
    results = ab.analyse(DATA, ["Revenue", "orders/sessions"], guardrails="bought")
    assert isinstance(results, EvidenceGroup)
    names = ["revenue/v2", "revenue/v10", "orders/sessions/v2", "orders/sessions/v10"]
    assert [found.name for found in results.evidence] == names
    assert [found.name for found in results.guardrails] == ["bought/v2", "bought/v10"]


def test_unit_rows_give_what_the_single_tests_give():
    metrics = ["revenue", "bought", "orders/sessions"]
    metrics += [ab.Metric("c", "orders", covariate="before"), ab.Metric("r", "orders", rank=True)]
    a, b = (DATA[DATA.variant == arm] for arm in ("control", "v2"))
    expected = [
        ab.means(a.revenue, b.revenue),
        ab.proportions(a.bought, b.bought),
        ab.ratio((a.orders, a.sessions), (b.orders, b.sessions)),
        ab.cuped((a.orders, a.before), (b.orders, b.before)),
        ab.rank(a.orders, b.orders),
    ]
    for found, single in zip(ab.analyse(DATA, metrics).evidence[::2], expected, strict=True):
        assert found.method == single.method
        assert (found.p_value, *found.interval()) == pytest.approx(
            (single.p_value, *single.interval())
        )


def test_a_ratio_with_a_covariate_matches_tea_tasting():
    data = DATA[DATA.variant != "v10"]
    theirs = tt.Experiment(m=tt.RatioOfMeans("orders", "sessions", "before")).analyze(data)["m"]
    ours = ab.analyse(data, ab.Metric("m", "orders", "sessions", "before"), plain=True).evidence[0]
    assert ours.p_value == pytest.approx(theirs.pvalue, rel=0.01)


def test_a_large_mean_costs_no_digits_over_many_blocks():
    data = users(np.random.default_rng(1), 100_000)
    found = ab.analyse(data.assign(orders=data.orders + 10**9), "orders").evidence[0]
    expected = ab.means(*(arm.orders for _, arm in data.groupby("variant")))
    assert found.p_value == pytest.approx(expected.p_value, rel=1e-4)


@given(st.randoms())
def test_layouts_and_row_orders_agree(random):
    by_arm = DATA.groupby("variant").revenue.agg(["count", "mean", "var"]).reset_index()
    control = by_arm.iloc[0]
    wide = by_arm[1:].rename(columns={name: f"Test {name}" for name in ("count", "mean", "var")})
    wide = wide.assign(n_ctrl=control["count"], mean_c=control["mean"], var_control=control["var"])
    expected = ab.analyse(DATA, "revenue").table
    for table in (by_arm, wide):
        found = ab.analyse(
            table.sample(frac=1, random_state=random.getrandbits(8)), "revenue"
        ).table
        assert found.id.tolist() == expected.id.tolist()
        assert found.p_value.tolist() == pytest.approx(expected.p_value.tolist())


@pytest.mark.parametrize(
    ("names", "tests"),
    [
        (["New", "Old"], [("New", "Old")]),
        (["gate_40", "gate_30"], [("gate_40", "gate_30")]),
        (["B", "C", "A"], [("B", "A"), ("C", "A")]),
        (["A", "Control"], [("A", "Control")]),
        ([True, False], [("true", "false")]),
        ([1, 2, 3], [("any", "")]),
    ],
)
def test_the_control_is_known_by_its_name(names, tests):
    table = ab.analyse(arms(*[("x", name, 1000, 50) for name in names])).table
    assert (
        list(
            zip(
                table.arm.str.replace("True", "true"),
                table.control.fillna("").str.replace("False", "false"),
                strict=True,
            )
        )
        == tests
    )


def test_experiments_are_in_time_order():
    rows = [
        (name, arm, 900, 50, day)
        for name, day in (("b", "2024-03-01"), ("a", "2024-01-01"))
        for arm in "AB"
    ]
    table = ab.analyse(arms(*rows, columns="experiment arm users conversions date")).table
    assert (table.experiment.tolist(), "look" in table) == (["a", "b"], False)


def test_each_problem_is_named_and_the_others_go_on():
    table = arms(
        *[("fine", "A", 900, 5.0, 2.0), ("fine", "B", 900, 5.2, 2.0)],
        *[("flat", "A", 900, 5.0, 0.0), ("flat", "B", 900, 5.0, 0.0)],
        *[("bare", "A", 900, 5.0, None), ("bare", "B", 900, 5.2, 2.0)],
        *[("empty", "A", 5, 5.0, 2.0), ("empty", "B", 0, None, None)],
        *[("skewed", "A", 900, 5.0, 2.0), ("skewed", "B", 1200, 9.0, 2.0)],
        ("alone", "A", 900, 5.0, 2.0),
        columns="experiment arm users mean variance",
    )
    results = ab.analyse(table, "spend", split=[1, 1])
    found = results.table
    assert found.status.tolist() == ["finished", "invalid", "running", "invalid", "invalid"]
    assert found.p_value.notna().tolist() == [True] + [False] * 4
    assert "no other arm" in results.problems["alone"]
    causes = ["constant", "row 5: the variance is missing", "no units", "900 : 1200"]
    for row, cause in zip(found[1:].itertuples(), causes, strict=True):
        assert row.reason.startswith(f"experiment '{row.experiment}', metric 'spend': ")
        assert cause in row.reason


@pytest.mark.parametrize("split", [[9, 1], {"b": 10, "a": 90}, None])
def test_a_split_is_stated_in_order_by_name_or_in_a_column(split):
    rows = [("x", "B", 1000, 9, 0.1), ("x", "A", 9000, 90, 0.9)]
    rows += [("y", "B", 1200, 9, 0.1), ("y", "A", 8800, 90, 0.9)]
    table = arms(*rows, columns="experiment arm users conversions split")
    assert ab.analyse(table, split=split).table.status.tolist() == ["finished", "invalid"]


@pytest.mark.parametrize("metric", ["revenue", "revenue/sessions", ab.Metric("revenue", rank=True)])
def test_a_missing_value_is_never_dropped(metric):
    data = DATA.assign(revenue=DATA.revenue.mask(DATA.index == DATA.variant.eq("v2").idxmax()))
    table = ab.analyse(data, metric).table
    assert table.status.tolist() == ["running", "finished"]
    assert "missing" in table.reason[0]


TWO = arms(("x", "A", 900, 50), ("x", "B", 900, 60))
DAYS = "experiment arm users conversions day"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.concat([TWO, TWO]), {}, "row 3 repeats row 1"),
        (TWO.assign(arm=["A", "ａ."]), {}, "row 2 repeats row 1"),
        (TWO.assign(arm=["red", "blue"]), {}, "say which is the control"),
        (TWO.assign(arm=["A", None]), {}, "row 2: arm is empty"),
        (TWO.assign(conversions=[5, 901]), {}, "row 2, experiment 'x', metric 'conversions'"),
        (TWO.assign(users=["900", "lots"]), {}, "row 2: users is 'lots'"),
        (TWO.assign(visitors=[1, 2]), {}, "columns={.count.: .NAME.}"),
        (TWO.assign(mean=[4.0, 5.0], std=1), {}, "different metrics"),
        (TWO.drop(columns="conversions"), {}, "successes, mean or sum"),
        (TWO.drop(columns="arm"), {}, "no column gives the arm"),
        (TWO[:0], {}, "no rows"),
        (TWO, {"control": "Z"}, "there is no arm 'Z'"),
        (TWO, {"split": [1, 1, 1]}, "3 weights"),
        (TWO, {"context": ["conversions"]}, "is an outcome"),
        (TWO, {"guardrails": "conversions"}, "no metric to decide on"),
        (TWO, {"any_arm": True, "alternative": "less"}, "control="),
        (TWO, {"columns": {"colour": "arm"}}, "not a column's role"),
        (pd.concat([DATA, DATA[:1]]), {}, "1 row is an exact copy.*row 4001"),
        (DATA, {"metrics": "profit"}, "no column 'profit'"),
        (
            arms(*[("x", a, 900 - d, 5, d) for d in (1, 2, 3) for a in "AB"], columns=DAYS),
            {},
            "totals since the start",
        ),
    ],
)
def test_tables_that_cannot_be_read_say_why(table, options, message):
    with pytest.raises(InputError, match=message):
        ab.analyse(table, **options)


def test_looks_are_those_of_the_sequential_test_and_stop_at_the_plan():
    rows = [
        ("x", a, 1000 * d, (50 + 9 * at) * d, d) for d in (3, 1, 4, 2) for at, a in enumerate("AB")
    ]
    results = ab.analyse(arms(*rows, columns=DAYS), planned_size=5000)
    assert results.table.final.tolist() == [False, False, True]
    for day in (1, 2, 3):
        both = ({"count": 1000 * day, "successes": hits * day} for hits in (50, 59))
        found, single = results.evidence_at(day - 1), ab.sequential(*both, planned_size=5000)
        assert (found.p_value, found.e_value, found.look) == (
            single.p_value,
            single.e_value,
            single.look,
        )


def test_cookie_cats():
    table = ab.analyse(real("cookie_cats.csv.gz")).table.set_index("metric")
    assert f"{table.p_value.retention_1:.3} {table.p_value.retention_7:.3}" == "0.0744 0.00155"


def test_plain_tests_give_the_published_p_values():
    upworthy = ab.analyse(real("upworthy_packages.csv.gz"), plain=True).table.set_index(
        "experiment"
    )
    expected = real("upworthy_tests.csv.gz")
    assert upworthy.p_value[expected.id].tolist() == pytest.approx(expected.p_value.tolist(), 1e-6)
    asos = real("asos_final.csv")
    found = ab.analyse(asos, plain=True).table.set_index("id").p_value
    ids = asos.experiment_id + "/" + asos.metric_id + "/" + asos.variant_id
    assert found[ids].tolist() == pytest.approx(asos.p_value.tolist(), 1e-6)


@pytest.mark.parametrize(
    "spell",
    [
        lambda flags: flags.astype("bool[pyarrow]"),
        lambda flags: flags.astype("category"),
        lambda flags: flags.astype(object),
        lambda flags: flags.map({True: "Yes", False: "no"}),
    ],
)
def test_flags_of_any_type_are_a_rate(spell):
    users = pd.DataFrame({"arm": ["A", "B"] * 50, "bought": np.arange(100) % 7 < 2, "land": "no"})
    users.loc[50:, "land"] = "se"
    users["age"] = pd.cut(np.arange(100), 3)
    spelt = ab.analyse(users.assign(bought=spell(users.bought)))
    pd.testing.assert_frame_equal(spelt.table, ab.analyse(users[["arm", "bought"]]).table)


def test_a_pair_may_call_its_treatment_the_variant():
    row = {"Control Users": [900], "Control Conversions": [45]}
    row |= {"Variant Users": [800], "Variant Conversions": [70]}
    direct = ab.proportions({"count": 900, "successes": 45}, {"count": 800, "successes": 70})
    assert ab.analyse(row).table.p_value.item() == direct.p_value
