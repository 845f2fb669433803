"""Simulated exports, with the columns that each platform's source or documentation gives."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
import tea_tasting as tt
from scipy.stats import ttest_ind_from_stats

import alphainvest as ai
from alphainvest import InputError, ab, replay, tables
from alphainvest.inputs import exports
from alphainvest.inputs.evidence import findings
from alphainvest.inputs.platforms import TEXT_COLUMNS
from alphainvest.inputs.table import check_tests
from tests.ab.simulated import users

GROWTHBOOK = """\
metric,variation,users,percentChange,percentChangePValue,percentChangeCIUpper
Revenue,Control,1000,,,
Revenue,Blue,1000,0.2,0.001,0.3
Revenue,Green,0,,1,
Clicks,Control,1000,,,
Clicks,Blue,1000,-0.01,1,0.4
Clicks,Green,0,,,
"""
STATSIG = """\
ds,experimentName,experimentStartTs,experimentEndTs,testGroupName,useSequential,metricName,\
higherIsBetter,absoluteDelta,absoluteDeltaPValue,sequentialTestingAbsoluteDeltaPValue
2024-02-03,late,1706745600000,1706918400000,Test,true,latency,false,-3,0.000001,0.00002
2024-01-04,early,1704067200000,1704240000000,Test,false,orders,true,0.1,0.04,
2024-01-02,early,1704067200000,,Test,false,orders,true,0.9,0.0001,
2024-01-03,early,1704067200000,1704240000000,Test,false,orders,true,0.1,0.3,
2024-03-02,open,1709251200000,,Test,false,orders,true,0.9,0.0001,
"""
CONFIDENCE = """\
metric,country,date,level_1,level_2,absolute_difference,difference,p-value,adjusted p-value
plays,SE,2024-01-02,control,test,True,0.5,0.2,0.6
plays,SE,2024-01-01,control,test,True,0.9,0.001,0.003
plays,US,2024-01-02,control,test,True,0.7,0.01,0.03
skips,SE,2024-01-02,control,test,True,-0.1,0.4,1
"""


def table(text):
    return tables.read_table(io.BytesIO(text.encode()), text_columns=TEXT_COLUMNS)


def read_export(frame, name=None):
    return exports.read_export(frame, name).tests


def summary(tests):
    return list(zip(tests.id, tests.status, tests.p_value.fillna(-1), strict=True))


def test_other_tables_are_left_alone():
    assert exports.read_export(table("metric,pvalue\na,0.1\n")) is None


def test_growthbook_loses_its_control_rows_and_keeps_its_failures():
    assert summary(read_export(table(GROWTHBOOK), "x")) == [
        ("x/Revenue/Blue", "finished", 0.001),
        ("x/Revenue/Green", "invalid", -1),
        ("x/Clicks/Blue", "finished", 1),
        ("x/Clicks/Green", "invalid", -1),
    ]


def test_the_order_of_columns_does_not_matter():
    frame = table(GROWTHBOOK)
    assert summary(read_export(frame[frame.columns[::-1]])) == summary(read_export(frame))


def test_statsig_dates_may_be_a_spreadsheets_numbers():
    frame = table(STATSIG)
    serial = (pd.to_datetime(frame.ds) - pd.Timestamp("1899-12-30")).dt.days
    assert summary(read_export(frame.assign(ds=serial))) == summary(read_export(frame))


def test_growthbook_without_p_values_says_why():
    with pytest.raises(InputError, match="frequentist"):
        read_export(table(GROWTHBOOK).assign(percentChangePValue=np.nan))


def test_statsig_gives_one_row_for_each_test_and_none_before_its_end():
    tests = read_export(table(STATSIG))
    assert summary(tests) == [
        ("early/orders/Test", "finished", 0.3),
        ("late/latency/Test", "finished", 0.00002),
        ("open/orders/Test", "running", -1),
    ]
    assert tests.higher_is_better.tolist() == [True, False, True]
    assert tests.finished_at.iloc[0] == pd.Timestamp("2024-01-03", tz="UTC")


def test_confidence_gives_one_group_at_its_last_date():
    tests = read_export(table(CONFIDENCE), "x")
    assert tests.p_value.tolist() == [0.2, 0.01, 0.4]
    assert (tests.id.iloc[1], set(tests.group)) == ("x/plays/control-test/US", {"x"})


def test_a_failed_gbstats_result_is_invalid():
    result = dataclasses.make_dataclass("Result", ["expected", "ci", "p_value", "error_message"])
    results = {"a": result(0.1, [0, 1], 0.02, None), "b": result(0, [0, 0], 1, "ZERO_VARIANCE")}
    good, failed = ab.analyse(results).evidence
    assert (good.p_value, good.effect, good.invalid) == (0.02, 0.1, None)
    assert "metric 'b': gbstats reports ZERO_VARIANCE" in failed.invalid


def tea(data, **options):
    metrics = {"orders": tt.Mean("orders"), "flat": tt.Mean("flat"), "split": tt.SampleRatio()}
    return tt.Experiment(metrics).analyze(data.assign(flat=1.0), **options)


def test_tea_tasting_results_and_their_files():
    result = tea(users(np.random.default_rng(0)))
    for source in (result, table(result.to_pandas().to_csv())):
        orders, flat = ab.analyse(source).evidence
        assert (orders.p_value, orders.effect) == (
            result["orders"].pvalue,
            result["orders"].effect_size,
        )
        assert "metric 'flat'" in flat.invalid


def test_tea_tasting_with_several_arms_and_guardrails():
    result = tea(users(np.random.default_rng(0), arms="abc"), control="a", all_variants=True)
    found = ab.analyse(result, "orders", guardrails="flat")
    assert [e.name for e in found.evidence] == ["orders/a-b", "orders/a-c"]
    assert found.evidence[1].p_value == result["a", "c"]["orders"].pvalue
    assert len(found.guardrails) == 2


def test_tea_tastings_own_mismatch_check_spoils_the_experiment():
    result = tea(users(np.random.default_rng(0), arms="aab"))
    assert "sample-ratio mismatch" in ab.analyse(result).evidence[0].invalid


def test_a_repeated_test_is_refused():
    with pytest.raises(InputError, match="twice"):
        read_export(table(GROWTHBOOK + GROWTHBOOK.splitlines()[2]))


def test_read_tests_takes_an_export_as_it_is(tmp_path):
    (tmp_path / "x.csv").write_text(GROWTHBOOK)
    assert tables.read_tests(tmp_path / "x.csv").p_value.dropna().tolist() == [0.001, 1]


def test_a_files_name_loses_only_its_format(tmp_path):
    (tmp_path / "x.v2.csv").write_text(GROWTHBOOK)
    assert set(tables.read_tests(tmp_path / "x.v2.csv").group) == {"x.v2"}


def test_a_frame_of_an_export_is_decided_as_its_file_is(tmp_path):
    (tmp_path / "x.csv").write_text(STATSIG)
    from_file = replay(tables.read_tests(tmp_path / "x.csv"), "paced")
    from_frame = replay(pd.read_csv(tmp_path / "x.csv"), "paced")
    assert from_frame[["id", "level"]].equals(from_file[["id", "level"]].set_axis(from_frame.index))
    assert from_frame.peeked.tolist() == [False, True, False]


def test_statsigs_metric_type_and_control_are_part_of_a_test():
    rows = ["e,Control,Test,buy,count,1e-6", "e,Control,Test,buy,dau,0.8", "e,Old,Test,buy,dau,0.5"]
    header = "experimentName,controlGroupName,testGroupName,metricName,metricType"
    tests = read_export(table("\n".join([f"{header},absoluteDeltaPValue", *rows])))
    assert tests.p_value.tolist() == [1e-6, 0.8, 0.5]
    assert tests.id.iloc[0] == "e/buy/count/Test/Control"


def test_statsigs_summary_gets_welchs_test():
    text = "name,experiment_group,metric_name,metric_dimension,units,mean,stderr\n"
    text += "e,Test,buy,!statsig_topline,30,1.5,0.2\ne,Control,buy,!statsig_topline,50,1,0.1\n"
    (test,) = read_export(table(text)).itertuples()
    welch = ttest_ind_from_stats(1.5, 0.2 * 30**0.5, 30, 1, 0.1 * 50**0.5, 50, equal_var=False)
    assert (test.id, test.effect) == ("e/buy/Test", 0.5)
    assert test.p_value == pytest.approx(welch.pvalue)
    with pytest.raises(InputError, match="row 2: the metric 'buy' needs one row in the group"):
        read_export(table(text.replace("Control", "Old")))


def spotify(**columns):
    usual = {"level_1": "control", "level_2": "test", "difference": 0.02, "p-value": 0.0455}
    ahead = {name: columns.pop(name) for name in list(columns) if name.startswith("x")}
    return pd.DataFrame(ahead | usual | columns, index=None if ahead else [0])


@pytest.mark.parametrize(
    ("difference", "null", "preference"), [(-0.0004, -0.005, "increase"), (-0.006, 0, "decrease")]
)
def test_spotifys_preference_and_margin_say_what_a_success_is(difference, null, preference):
    export = spotify(difference=difference, null_hypothesis=null, preference=preference)
    evidence = check_tests(export.assign(**{"p-value": 0.02275})).evidence
    assert findings(evidence, [0], [0.02275], [0.05], [True]).direction.tolist() == ["gain"]
    assert evidence.std_error[0] == pytest.approx(abs(difference - null) / 2, rel=1e-4)


def test_spotifys_looks_are_one_test_under_any_name_and_its_segments_are_not():
    assert read_export(spotify(x=[1, 3, 2], ci_lower=[0, 0.015, 0.01])).index.tolist() == [2]
    assert len(read_export(spotify(x=[1, 2, 3], ci_lower=[0.01, 0, 0.015]))) == 3


def test_spotifys_verbose_columns_stay_out_of_the_ids():
    verbose = spotify(x_1=[50_000], x=["SE"])
    assert read_export(verbose, "e").id.tolist() == ["e/metric/control-test/SE"]


def test_spotifys_sequential_export_says_that_it_has_no_p_value():
    with pytest.raises(InputError, match="has no p-value"):
        read_export(spotify(**{"p-value": np.nan}))


def test_tea_tastings_adjusted_results_give_their_raw_p_values():
    result = tea(users(np.random.default_rng(0), arms="abc"), control="a", all_variants=True)
    tests = read_export(tt.adjust_fdr(result, metrics=["orders"]).to_pandas())
    assert tests.p_value.tolist() == [result["a", arm]["orders"].pvalue for arm in "bc"]
    assert tests.arm.tolist() == ["a-b", "a-c"]


def test_a_result_of_gbstats_itself_is_decided():
    pytest.importorskip("gbstats", reason="it needs pandas 1, so only `make bounds` installs it")
    from gbstats.frequentist.tests import TwoSidedTTest
    from gbstats.models.statistics import ProportionStatistic

    arms = ProportionStatistic(n=20_000, sum=2000), ProportionStatistic(n=20_000, sum=2400)
    result = TwoSidedTTest(*arms).compute_result()
    with ai.open_stream("s", "sqlite://") as stream:
        (decision,) = stream.test_group("cart", ai.ab.analyse({"orders": result}, name="cart"))
    assert (decision.rejected, decision.direction) == (True, "gain")
