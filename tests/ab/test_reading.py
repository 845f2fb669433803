"""Tables as teams really have them: each gives the right test, or says why it cannot."""

import collections
import dataclasses
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import alphainvest as ai
from alphainvest import InputError, ab
from tests.ab.simulated import users

USERS = users(np.random.default_rng(0), 600, arms="AB", lift=0.05)
SPEND = USERS[["user_id", "variant", "revenue"]]
TWO = pd.DataFrame({"variant": ["A", "B"], "visitors": 20_000, "conversions": [400, 402]})


def rate(successes, count):
    return {"count": count, "successes": successes}


def looks(days=5, **more):
    """Running totals of two arms. The row of day d and arm B has the label 2d − 1."""
    rows = [(d, arm, 1000 * d, hits * d) for d in range(1, days + 1) for arm, hits in HITS.items()]
    return pd.DataFrame(rows, columns=["day", "arm", "users", "conversions"]).assign(**more)


HITS = {"A": 50, "B": 56}


@pytest.mark.parametrize(
    "total",
    ["revenue", "Umsatz", "order_value", "order_total", "facebook", "sessions", "spend_mean"],
)
@pytest.mark.parametrize("role", ["metrics", "guardrails"])
def test_a_total_has_no_variance_and_is_no_number_of_successes(total, role):
    with pytest.raises(InputError, match=f"'{total}' has no variance"):
        ab.analyse(TWO.assign(**{total: [8000, 8600]}), **{role: [total]})


def test_a_mean_with_no_variance_is_refused():
    with pytest.raises(InputError, match="'mean' has no variance"):
        ab.analyse(TWO.rename(columns={"conversions": "mean"}))


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("purchases", {"metrics": "purchases"}),
        ("Sign-ups", {"metrics": "signups"}),
        ("d7", {"rates": "d7"}),
        ("d7", {"metrics": ab.Metric("d7", rate=True)}),
        ("d7", {"columns": {"successes": "d7"}}),
    ],
)
def test_a_count_of_units_is_a_rate_by_its_name_or_when_declared(column, options):
    found = ab.analyse(TWO.assign(**{column: [400, 560]}), **options).table
    assert found.p_value[found.metric == column].item() == pytest.approx(1.72e-7, rel=0.01)


def test_a_column_that_is_not_tested_is_named():
    table = TWO.assign(purchases=[400, 560], team=3)
    assert "not tested: 'purchases';" in ab.analyse(table, context="team").notes[0]
    assert not ab.analyse(table, "conversions").notes
    assert not ab.analyse(TWO).notes


@pytest.mark.parametrize(
    "names",
    [
        {"mean": "{}_mean", "var": "{}_variance", "count": "users"},
        {"mean": "avg_{}", "std": "stddev_{}", "count": "n"},
        {"mean": "{}Mean", "std": "{} SD", "count": "{}_count"},
        {"sum": "{}", "squares": "{}_sum_of_squares", "count": "visitors"},
    ],
)
def test_a_wide_table_gives_what_its_units_give(names):
    how = {"squares": lambda values: (values**2).sum()}
    wide = {
        name.format(metric): USERS.groupby("variant")[metric].agg(how.get(function, function))
        for metric in ("revenue", "orders")
        for function, name in names.items()
    }
    results = ab.analyse(pd.DataFrame(wide).reset_index())
    expected = ab.analyse(USERS, ["revenue", "orders"]).table
    assert results.table.id.tolist() == expected.id.tolist()
    assert results.table.p_value.tolist() == pytest.approx(expected.p_value.tolist())
    assert not results.notes


DAILY = pd.DataFrame(
    {
        "date": np.repeat(pd.date_range("2025-03-03", periods=7), 2),
        "variant": ["A", "B"] * 7,
        "visitors": 1000,
        "conversions": [52, 70, 47, 66, 55, 73, 49, 68, 51, 75, 46, 69, 54, 71],
    }
)


@pytest.mark.parametrize(
    "table",
    [
        DAILY,
        DAILY[:4],
        DAILY.assign(visitors=1000 + 10 * np.arange(14)),
        DAILY.rename(columns={"conversions": "mean"}).assign(std=30),
    ],
)
def test_each_days_own_totals_are_refused(table):
    with pytest.raises(InputError, match="daily=True"):
        ab.analyse(table)
    assert ab.analyse(table, daily=False).sequential


def test_each_days_own_totals_can_be_added_up():
    results = ab.analyse(DAILY, daily=True)
    assert results.table.p_value.item() == pytest.approx(9.84e-7, rel=0.01)
    assert "ended" in results.guesses
    running = ab.analyse(DAILY, daily=True, planned_size=50_000).estimates.table
    assert running.units.tolist() == list(range(2000, 14_001, 2000))
    with pytest.raises(InputError, match="'B' has no row for the last day"):
        ab.analyse(DAILY[:-1], daily=True)


@given(st.integers(0, 1000), st.sampled_from([0, 1e8]))
def test_days_added_up_give_what_their_units_give(seed, offset):
    rng = np.random.default_rng(seed)
    units = pd.DataFrame({"arm": ["A"] * 60 + ["B"] * 25, "x": rng.lognormal(size=85) + offset})
    days = units.assign(day=np.arange(85) % 5).groupby(["day", "arm"]).x
    table = days.agg(["count", "mean", "var", "skew"]).reset_index().sample(frac=1, random_state=1)
    found = ab.analyse(table, daily=True).table.p_value.item()
    assert found == pytest.approx(ab.analyse(units).table.p_value.item(), rel=1e-5)


Row = collections.namedtuple("Row", "variant count mean variance")
Record = dataclasses.make_dataclass("Record", Row._fields)
SELECT = "select 'A' as variant, 900 as count, {} as mean, 4.0 as variance"


def sqlite_row(mean):
    with sqlite3.connect(":memory:") as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(SELECT.format(mean)).fetchone()


def sqlalchemy_row(mean):
    with sa.create_engine("sqlite://").connect() as connection:
        return connection.execute(sa.text(SELECT.format(mean))).one()


@pytest.mark.parametrize(
    "make",
    [
        lambda mean: Row("A", 900, mean, 4.0),
        lambda mean: Record("A", 900, mean, 4.0),
        lambda mean: next(pd.DataFrame([Row("A", 900, mean, 4.0)]).itertuples()),
        lambda mean: pd.DataFrame([Row("A", 900, mean, 4.0)]).to_records()[0],
        sqlite_row,
        sqlalchemy_row,
    ],
)
def test_a_row_with_names_holds_aggregates(make):
    expected = stats.ttest_ind_from_stats(5.0, 2, 900, 5.3, 2, 900).pvalue
    assert ab.means(make(5.0), make(5.3)).p_value == pytest.approx(expected)


def test_a_row_with_unknown_names_is_not_taken_for_units():
    row = collections.namedtuple("Row", "cnt avg_1 var_1")(900, 5.0, 4.0)
    with pytest.raises(InputError, match="'cnt' is no aggregate"):
        ab.means(row, row)
    pair = collections.namedtuple("Pair", "values covariates")(USERS.revenue, USERS.before)
    assert ab.cuped(pair, pair).effect == 0


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (SPEND.iloc[[3, 6]], r"2 rows are exact copies of others \(see row 601\)"),
        (SPEND.iloc[[3]].replace({"A": "B", "B": "A"}), "user_id 3 is in A and B"),
        (SPEND.iloc[[3, 6]].assign(revenue=-1.0), "user_id 3 has several rows.*1 more.*add up"),
    ],
)
def test_a_unit_with_several_rows_says_which_kind_they_are(extra, message):
    with pytest.raises(InputError, match=message):
        ab.analyse(pd.concat([SPEND, extra]))


@pytest.mark.parametrize("cell", [np.nan, np.inf])
def test_a_blank_cell_is_named_and_the_corrected_table_goes_through(cell):
    blank = SPEND.assign(revenue=SPEND.revenue.mask(SPEND.index == 8, cell))
    results = ab.analyse(blank, name="x")
    assert results.table.status.item() == "running"
    assert "row 9: revenue is missing" in results.table.reason.item()
    with ai.open_stream("s", storage="sqlite://", rule="paced") as stream:
        ai.experiments.decide(results, stream)
        decided = ai.experiments.decide(ab.analyse(SPEND, name="x"), stream)
    assert decided.status.tolist() == ["finished"]


LATE = {
    "blank count": lambda t, row: t.assign(users=t.users.mask(t.index == row)),
    "blank result": lambda t, row: t.assign(conversions=t.conversions.mask(t.index == row)),
    "stale arm": lambda t, row: t.assign(
        **{name: t[name].mask(t.index == row, t[name].shift(2)) for name in t.columns[2:]}
    ),
    "absent control": lambda t, row: t.drop(row - 1),
    "absent treatment": lambda t, row: t.drop(row),
}


@pytest.mark.parametrize("fault", LATE)
@pytest.mark.parametrize("day", [3, 5])
def test_blank_or_late_data_delays_a_look_and_voids_nothing(fault, day):
    options = {"planned_size": 10_000, "split": "equal"}
    results = ab.analyse(LATE[fault](looks(), 2 * day - 1), **options)
    assert results.estimates.table.mismatch.isna().all()
    last = results.table.iloc[-1]
    if day == 5:
        assert (last.status, last.final) == ("running", False)
    else:
        whole = ab.analyse(looks(), **options).table.iloc[-1]
        assert (last.status, last.p_value) == ("finished", whole.p_value)


def test_an_arm_that_lags_for_good_is_a_mismatch():
    table = looks().eval("users = users - 150 * day * (arm == 'B')", engine="python")
    assert ab.analyse(table, split="equal").table.status.iloc[-1] == "invalid"


ZERO = pd.DataFrame(
    {"variant": ["control", "b", "c"], "users": [5000, 0, 5020], "conversions": [250, 0, 340]}
)


@pytest.mark.parametrize(
    ("table", "split"),
    [
        (ZERO, "control=50,b=0,c=50"),
        (ZERO, [50, 0, 50]),
        (ZERO.drop(1), {"control": 50, "b": 0, "c": 50}),
        (ZERO.assign(split=[0.5, 0, 0.5]), None),
    ],
)
def test_an_arm_with_no_weight_and_no_units_is_no_test(table, split):
    found = ab.analyse(table, split=split).table
    assert (found.arm.item(), found.p_value.item()) == ("c", pytest.approx(1.64e-4, rel=0.01))


def test_an_arm_with_no_weight_but_units_is_a_mismatch():
    found = ab.analyse(ZERO.assign(users=[5000, 30, 5020]), split="50:0:50").table
    assert set(found.status) == {"invalid"}


@pytest.mark.parametrize("column", ["ab_group", "A/B Test Group", "expVariant", "assigned arm"])
def test_the_arms_column_goes_by_many_names(column):
    table = SPEND.rename(columns={"variant": column}).assign(age_group="young")
    assert ab.analyse(table).table.p_value.item() == ab.analyse(SPEND).table.p_value.item()


@pytest.mark.parametrize(
    ("labels", "control"),
    [
        (["Test Campaign", "Control Campaign"], "Control Campaign"),
        (["A", "B (control)", "C"], "B (control)"),
        (["non-holdout", "global_holdout"], "global_holdout"),
        (["cruise control", "original"], "original"),
        (["control 2", "control 1"], "control 1"),
        (["They lost control of the car", "Watch this", "Wow"], None),
    ],
)
def test_a_label_may_name_the_control_among_other_words(labels, control):
    table = ab.analyse({"arm": labels, "users": 900, "conversions": 45}).table
    assert set(table.control.replace({np.nan: None})) == {control}


def test_labels_that_differ_in_case_are_one_arm():
    mixed = USERS.assign(
        variant=USERS.variant.mask(USERS.index % 3 == 1, USERS.variant.str.lower())
    )
    metrics = ["bought", "orders/sessions", ab.Metric("revenue", covariate="before")]
    metrics += [ab.Metric("orders", rank=True)]
    found, expected = (ab.analyse(table, metrics).table for table in (mixed, USERS))
    assert found.p_value.tolist() == pytest.approx(expected.p_value.tolist())


def test_a_covariate_that_differs_between_arms_is_invalid():
    shifted = USERS.assign(before=USERS.before + (USERS.variant == "B"))
    arms = [arm[["sessions", "before"]] for _, arm in shifted.groupby("variant")]
    assert "covariate mismatch" in ab.cuped(*arms).invalid
    assert "covariate mismatch" in ab.cuped(([1, 2, 4], [0] * 3), ([2, 3, 9], [1] * 3)).invalid
    for table, status in ((shifted, "invalid"), (USERS, "finished")):
        found = ab.analyse(table, ["sessions", "orders"], covariates={"sessions": "before"})
        assert set(found.table.status) == {status}
        assert set(found.as_released().table.status) == {"finished"}


def changed(table, **cells):
    """With other values in the last row."""
    table = table.astype(dict.fromkeys(cells, object))
    table.loc[table.index[-1], list(cells)] = list(cells.values())
    return table


GOOD = looks(planned_size=10_000, start_date="2025-01-01")
BAD = {
    "count is -5": changed(GOOD, users=-5),
    "users is 'lots'": changed(GOOD, users="lots"),
    "at most the count": changed(GOOD, conversions=9999),
    "arm is empty": changed(GOOD, arm=None),
    "day is empty": changed(GOOD, day=None),
    "'soon', which is not a date": changed(GOOD, start_date="soon"),
    "planned_size is 0": changed(GOOD, planned_size=0),
    "repeats row": pd.concat([GOOD, GOOD[-1:]]),
    "which is the control": GOOD.replace({"A": "red", "B": "blue"}),
    "needs a control": pd.concat([GOOD, GOOD[::2].assign(arm="C")]).replace({"A": "D"}),
    "totals since the start": GOOD.assign(users=9000 - GOOD.users),
    "no other arm": GOOD[::2],
}


def test_each_experiments_bad_data_is_named_and_stops_no_other():
    tables = {"first": GOOD, **{f"bad {at}": t for at, t in enumerate(BAD.values())}, "last": GOOD}
    results = ab.analyse(pd.concat(t.assign(experiment=name) for name, t in tables.items()))
    assert len(results.problems) == len(BAD)
    for at, cause in enumerate(BAD):
        assert cause in results.problems[f"bad {at}"]
    assert results.table.p_value.tolist() == ab.analyse(GOOD).table.p_value.tolist() * 2
    assert "left out 'bad 0'" in repr(results)


def test_one_bad_cell_casts_no_doubt_on_the_others_spelling():
    table = pd.DataFrame(
        {
            "experiment": list("xxyyzz"),
            "arm": list("AB") * 3,
            "users": ["1,200", "1,300", "1,200,000", "1,300,000", "lots", "900"],
            "conversions": 50,
            "start": np.repeat(["01/02/2024", "13/02/2024", "soon"], 2),
        }
    )
    for fixed in ({}, {"users": table.users.replace("lots", "800")}):
        results = ab.analyse(table.assign(**fixed))
        assert (list(results.problems), results.table.units[0]) == (["z"], 2500)


def test_bad_unit_rows_stop_no_other_experiment():
    tables = {
        "text": changed(SPEND, revenue="lots"),
        "fine": SPEND,
        "copied": pd.concat([SPEND, SPEND[:1]]),
        "unassigned": changed(SPEND, variant=None),
    }
    results = ab.analyse(pd.concat(t.assign(experiment=name) for name, t in tables.items()))
    assert results.problems.keys() == tables.keys() - {"fine"}
    assert results.problems["unassigned"].startswith("row 2401: variant is empty")
    assert results.table.p_value.item() == pytest.approx(ab.analyse(SPEND).table.p_value.item())


@pytest.mark.parametrize(
    ("table", "settled"),
    [
        (TWO, {"name": "x"}),
        (USERS.assign(experiment="x"), {"metrics": "revenue"}),
        (looks(experiment="x"), {"ended": True}),
        (TWO.assign(experiment="x", date="2025-01-01"), {"ended": True}),
    ],
)
def test_a_stream_takes_no_guess(table, settled):
    assert ab.analyse(table).guesses.keys() == settled.keys()
    with ai.open_stream("s", storage="sqlite://", rule="paced") as stream:
        with pytest.raises(InputError, match=f"for good.*{next(iter(settled))}="):
            ai.experiments.decide(ab.analyse(table), stream)
        assert len(ai.experiments.decide(ab.analyse(table, **settled), stream)) == 1


@pytest.mark.parametrize("lower", [False, True])
def test_with_no_control_the_best_arm_is_named(lower):
    clicks = {"long": 410, "question": 320, "short": 250}
    table = {"arm": list(clicks), "users": 10_000, "clicks": list(clicks.values())}
    row = ab.analyse(table, lower_is_better=["clicks"] * lower).estimates.table.iloc[0]
    leader = "short" if lower else "long"
    pair = ab.proportions(rate(320, 10_000), rate(clicks[leader], 10_000))
    assert (row.leader, row.runner_up) == (leader, "question")
    assert (row.p_best, row.effect, row.std_error) == (pair.p_value, pair.effect, pair.std_error)
    arms = {arm: rate(hits, 10_000) for arm, hits in clicks.items()}
    single = ab.best_arm(arms, higher_is_better=not lower)
    assert (single.name, single.p_value, single.interval()) == (leader, row.p_best, pair.interval())


def test_the_nearest_rival_may_be_a_small_arm_that_is_not_second():
    found = ab.best_arm([rate(5000, 10**5), rate(4500, 10**5), rate(8, 200)])
    assert found.p_value == ab.proportions(rate(8, 200), rate(5000, 10**5)).p_value


def test_signed_p_values_are_halved_on_the_side_of_their_effect():
    table = {"experiment": ["x", "y"], "P-value": [0.02, 0.1], "effect": [1.5, -0.2]}
    found = ab.analyse(table).estimates.table
    assert found.p_greater.tolist() == pytest.approx([0.01, 0.95])
    assert found.p_less.tolist() == pytest.approx([0.99, 0.05])


def test_a_column_may_have_no_name():
    assert ab.analyse(SPEND.rename(columns={"revenue": ""})).table.status.item() == "finished"


def test_a_misspelt_keyword_is_named():
    with pytest.raises(InputError, match="no argument 'alternativ'; did you mean 'alternative'"):
        ab.means([1, 2], [3, 5], alternativ="less")


def test_a_small_table_needs_no_compiler_and_one_test_no_pandas():
    script = (
        "import sys; from alphainvest import ab; ab.means([1, 2], [3, 5]);"
        "assert 'pandas' not in sys.modules;"
        "ab.analyse({'user_id': range(4), 'arm': list('AABB'), 'x': [1, 2, 3, 5]}).table;"
        "assert not {'numba', 'narwhals', 'sqlalchemy', 'scipy.stats'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
