import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import alphainvest as ai
from alphainvest import ab
from alphainvest.experiments import decide
from tests.ab.simulated import events, pairs, users
from tests.experiments.simulated import daily, programme

EXAMPLES = Path(__file__).parents[2] / "examples"
ARMS = pd.read_csv(Path(__file__).parent / "stored" / "arms.csv")
LOOKS = pd.read_csv(EXAMPLES / "simulated_ab_looks.csv")
EFFECTS = ("effect", "expected_effect")


def test_a_stream_decides_as_replay_does_and_only_once(stream):
    results = ab.analyse(ARMS, split="equal")
    first = decide(results, stream)
    pd.testing.assert_frame_equal(first, decide(results, rule="paced"))
    pd.testing.assert_frame_equal(first, decide(results, stream))
    assert (stream.status().discoveries, *first.attrs["problems"]) == (
        first.rejected.sum(),
        "upsell",
    )


def test_a_table_decides_as_its_groups_do_one_by_one(stream):
    data = users(np.random.default_rng(0), 9000, arms="ABC", lift=0.04)
    results = ab.analyse(
        data, ["orders", "bought"], guardrails="sessions", lower_is_better="bought"
    )
    report = decide(results, rule="paced")
    for row, decision in zip(
        report[:4].itertuples(), stream.test_group("experiment", results), strict=True
    ):
        assert (row.id, row.level, row.direction) == (
            decision.id,
            decision.level,
            decision.direction,
        )
        assert (row.low, row.high) == pytest.approx(decision.interval)
    assert report.direction[:4].tolist() == ["gain", "gain", "harm", "harm"]
    assert report.status[4:].tolist() == ["guardrail"] * 2
    assert (report.low[4], report.high[4]) == pytest.approx(results.guardrails[0].interval(0.05))


def test_a_mismatch_is_no_discovery_and_costs_nothing():
    upsell = ARMS.experiment == "upsell"
    data = ARMS.assign(start_date=ARMS.start_date.mask(upsell, "2023-01-01"))
    data.loc[upsell & (data.arm == "treatment"), "conversions"] *= 2
    assert decide(ab.analyse(data), rule="paced").rejected[0]
    report = decide(ab.analyse(data, split="equal"), rule="paced")
    assert (report.status[0], report.rejected[0]) == ("invalid", False)
    assert (
        report.level[1:].tolist() == decide(ab.analyse(data[~upsell]), rule="paced").level.tolist()
    )


def test_wins_and_harms_are_the_intervals_that_exclude_zero():
    rng = np.random.default_rng(0)
    table = pairs(events(rng, 2000, 300, 0.01), events(rng, 2000, 300, rng.uniform(0, 0.03, 300)))
    report = decide(ab.analyse(table), rule="paced")
    assert 30 < report.rejected.sum() < 270
    assert (report.rejected == (report.low > 0)).all()
    assert (report.direction.eq("harm") == (report.high < 0)).all()


@pytest.mark.parametrize(("short", "status"), [(1, "finished"), (0.9, "invalid")])
def test_an_experiment_with_no_end_yet_waits_for_it(stream, short, status):
    data = ARMS[:4].assign(end_date=["2024-02-01"] * 2 + [None] * 2)
    interim = decide(ab.analyse(data, split="equal"), stream)
    assert interim.status.tolist() == ["finished", "running"]
    assert interim.loc[1, ["p_value", "low"]].isna().all()
    data = data.assign(end_date="2024-02-01", users=(data.users * [1, 1, 2, 2 * short]).round())
    final = decide(ab.analyse(data, split="equal"), stream)
    assert (final.status[1], final.level[1]) == (status, interim.level[1])


def test_a_later_file_may_add_an_experiment_that_overlaps_stored_ones(stream):
    data = ARMS.assign(end_date="2024-06-01")
    first = decide(ab.analyse(data[:4]), stream)
    later = decide(ab.analyse(data), stream)
    pd.testing.assert_frame_equal(later[:2], first)
    assert stream.status().tests == 8
    with pytest.raises(ai.InputError, match="'one-click' ends before it starts"):
        decide(ab.analyse(data.assign(end_date="2020-01-01")))


def test_a_table_decides_as_single_looks_do(stream):
    report = decide(ab.analyse(LOOKS), rule="paced", longest=2, win_worth=30).set_index(
        "experiment"
    )
    for (_, name), day in LOOKS.groupby(["date", "experiment"], sort=True):
        experiment = stream.experiment(name)
        experiment.start(planned_size=24_000, longest=2, win_worth=30)
        arms = day.set_index("arm")[["users", "mean", "variance"]].to_dict("index")
        experiment.look(arms, day=day.users.iloc[0] / 1500)
    for name, row in report.iterrows():
        (arm,) = stream.experiment(name).verdict().arms
        assert (row.outcome, row.units, row.level) == (arm.outcome, arm.units, arm.level)
        assert (row.p_value, row.low, row.high) == pytest.approx((arm.p_value, *arm.interval))
    assert report.days_early["search-ranking"] == 8 - report.look["search-ranking"] > 0


def test_a_file_that_grows_each_day_ends_as_the_whole_file_does(stream):
    for today in sorted(set(LOOKS.date)):
        report = decide(ab.analyse(LOOKS[LOOKS.date <= today]), stream)
    whole = decide(ab.analyse(LOOKS), rule="paced")
    columns = ["id", "look", "p_value", "level", "rejected", "status"]
    pd.testing.assert_frame_equal(report[columns], whole[columns])
    stream.verify()


def test_a_late_mismatch_holds_the_test_although_it_had_crossed(stream):
    data = LOOKS[LOOKS.experiment == "search-ranking"].copy()
    data.loc[data.index[-1], "users"] += 2000
    for _ in range(2):
        report = decide(ab.analyse(data, split="equal"), stream)
        assert (report.status[0], report.rejected[0]) == ("running", False)
    assert "sample-ratio mismatch" in report.reason[0]
    mended = LOOKS[LOOKS.experiment == "search-ranking"]
    assert decide(ab.analyse(mended, split="equal"), stream).rejected[0]


@pytest.mark.parametrize(("extra", "day"), [([0, 0, 150, 0, 0], None), ([0, 0, 150, 200, 250], 4)])
def test_a_sudden_jump_counts_only_once_the_next_look_confirms_it(extra, day):
    days = np.arange(1, 6)
    table = {"day": days, "n_c": 1000 * days, "n_t": 1000 * days, "clicks_c": 50 * days}
    report = decide(ab.analyse(table | {"clicks_t": 50 * days + extra}), rule="paced")
    assert (report.rejected[0], report.look[0]) == (day is not None, day or 5)


def test_a_changed_plan_is_a_conflict(stream):
    running = LOOKS[LOOKS.experiment == "cart-reminder"]
    decide(ab.analyse(running[:4]), stream)
    with pytest.raises(ai.ConflictError):
        decide(ab.analyse(running, planned_size=12_000), stream)


def test_the_platform_example_runs(capsys):
    runpy.run_path(str(EXAMPLES / "ab_platform.py"))
    assert "gain" in capsys.readouterr().out


@pytest.mark.parametrize("rule", ["e-lond", "batch-bh"])
def test_no_interval_contradicts_its_decision(rule):
    arms = {"arm": list("ABCDE"), "users": 1000, "conversions": [50, 90, 72, 50, 140]}
    table = decide(ab.analyse(arms), rule=rule)
    assert ((table.p_value <= table.level) & ~table.rejected).any()
    assert (table.low > 0).equals(table.rejected)


def test_decide_names_what_it_takes():
    arms = pd.DataFrame({"arm": ["A", "B"], "users": 1000, "conversions": [50, 90]})
    with pytest.raises(ai.InputError, match="takes the result of ab"):
        decide(arms)
    with pytest.raises(ai.InputError, match="open_stream"):
        decide(ab.analyse(arms), "paced")


def test_one_experiment_s_conflict_blocks_no_other(stream):
    decide(ab.analyse(pd.concat([daily("a", 2), daily("b", 2, B=0.125)])), stream)
    blank = daily("c", 1).assign(conversions=[200, None])
    unplanned = daily("d", 2, planned_size=None)
    table = [daily("a", 6, planned_size=9000), daily("b", 6, B=0.125), blank, unplanned]
    report = decide(ab.analyse(pd.concat(table, ignore_index=True)), stream)
    problems = report.attrs["problems"]
    assert sorted(problems) == ["a", "c", "d"]
    assert "a plan of 40,000 units, but now comes with 9,000" in problems["a"]
    assert ("is missing" in problems["c"], "has no plan" in problems["d"]) == (True, True)
    assert stream.experiment("a").verdict().units == 8000
    assert stream.experiment("b").verdict().verdict == "ship"


def test_a_table_of_today_s_rows_counts_its_days_from_the_start(stream):
    table = daily("x", 5, B=0.14)
    for _, today in table.groupby("date"):
        report = decide(ab.analyse(today), stream, min_days=4)
    assert (report.rejected[0], report.look[0]) == (True, 4)


def test_a_late_partition_delays_a_look(stream):
    table = daily("x", 10, B=0.11)
    late = table[:8].copy()
    late.loc[6, ["users", "conversions"]] = late.loc[4, ["users", "conversions"]]
    assert decide(ab.analyse(late, split="equal"), stream).verdict[0] == "bad data"
    report = decide(ab.analyse(table, split="equal"), stream)
    assert report.attrs["problems"] == {}
    assert report.p_value[0] == decide(ab.analyse(table), rule="paced").p_value[0]


def test_a_restated_decision_is_a_conflict_and_keeps_its_row(stream):
    first = decide(ab.analyse(daily("x", 1, 20_000, 80_000, B=0.08)), stream)
    second = decide(ab.analyse(daily("x", 1, 20_000, 80_000, B=0.10005)), stream)
    assert (second.direction[0], second.effect[0]) == ("harm", first.effect[0])
    assert "retract it" in second.attrs["problems"]["x"]
    stream.experiment("x").retract("a bug in the join")
    third = decide(ab.analyse(daily("x", 1, 20_000, 80_000, B=0.10005)), stream)
    assert (third.status[0], third.attrs["problems"]) == ("retracted", {})


def test_a_stream_takes_no_guess_at_a_plan(stream):
    first_day = ab.analyse(daily("x", 1).drop(columns="planned_size"))
    with pytest.raises(ai.InputError, match="has no plan"):
        decide(first_day, stream)
    stream.experiment("x").start(planned_size=40_000)
    assert decide(first_day, stream).progress[0] == 0.1


@pytest.mark.parametrize("end", ["ended", "end_date", "running"])
def test_an_end_just_short_of_the_plan_loses_nothing(stream, end):
    full = decide(ab.analyse(daily("x", 1, 100_000, 200_000, B=0.105)), rule="paced").p_value[0]
    table = daily("x", 1, 99_900, 200_000, B=0.105)
    if end == "end_date":
        table = table.assign(start_date="2024-03-01", end_date="2024-03-02")
    if end == "running":
        stream.experiment("x").start(planned_size=200_000)
    report = decide(ab.analyse(table, ended=end != "end_date"), stream)
    assert (report.rejected[0], report.p_value[0]) == (True, pytest.approx(full, rel=0.1))


def test_an_end_chosen_on_the_data_gets_no_more_of_the_level(stream):
    table = daily("x", 4, B=0.1155)
    assert decide(
        ab.analyse(table.drop(columns="planned_size"), ended=True), rule="paced"
    ).rejected[0]
    decide(ab.analyse(table[:2]), stream)
    assert decide(ab.analyse(table, ended=True), stream).outcome[0] == "no win"


def test_a_restarted_experiment_goes_on_in_the_table_with_new_units(stream):
    old = daily("x", 3)
    decide(ab.analyse(old), stream)
    stream.experiment("x").restart("the flag was wrong")
    with pytest.raises(ai.ConflictError, match="only the units since the restart"):
        decide(ab.analyse(daily("x", 4)), stream)
    table = pd.concat([old, daily("x", 5, start="2024-03-04", B=0.13)], ignore_index=True)
    report = decide(ab.analyse(table, daily=False), stream)
    assert (report.id[0], report.rejected[0]) == ("x#2/conversions/B", True)
    assert report.units[0] == 4000 * report.look[0]


def test_an_added_arm_has_its_own_control_in_the_table(stream):
    decide(ab.analyse(daily("x", 2, control=0.08, B=0.08)), stream)
    stream.experiment("x").add_arm("C", control="later")
    added = daily("x", 6, start="2024-03-03", C=0.13).replace({"arm": {"control": "later"}})
    table = pd.concat([daily("x", 8, control=0.08, B=0.08), added], ignore_index=True)
    report = decide(ab.analyse(table, control="control"), stream)
    assert report.arm.tolist() == ["B", "C"]
    assert (report.rejected[1], report.effect[1]) == (True, pytest.approx(0.03))


def test_a_corrected_file_goes_through(stream):
    data = users(np.random.default_rng(0), 400)[["variant", "revenue"]]
    blank = data.assign(revenue=data.revenue.mask(data.index == 7))
    report = decide(ab.analyse(blank, name="x"), stream)
    assert (report.status[0], report.verdict[0], stream.status().tests) == (
        "invalid",
        "bad data",
        0,
    )
    assert decide(ab.analyse(data, name="x"), stream).status[0] == "finished"


def test_a_signed_two_sided_p_value_is_converted_exactly():
    table = {"experiment": ["up", "down"], "p_value": 0.0001, "effect": [1.0, -1.0]}
    report = decide(ab.analyse(table), rule="paced")
    assert report.p_value.tolist() == pytest.approx([0.00005, 0.99995])
    assert report.two_sided_p.tolist() == pytest.approx([0.0001, 0.0001])
    assert report.outcome.tolist() == ["win", "harm"]


@pytest.mark.parametrize(("second", "best"), [(100, "z"), (195, None)])
def test_arms_with_no_control_name_the_best_if_it_is_clear(second, best):
    arms = {"arm": ["x", "y", "z"], "users": 5000, "conversions": [100, second, 200]}
    row = decide(ab.analyse(arms), rule="paced").iloc[0]
    assert (row.verdict, row.arm, None if pd.isna(row.best_arm) else row.best_arm) == (
        "ship",
        "z",
        best,
    )


@pytest.mark.parametrize("looks", [1, 5])
def test_harms_fund_no_false_wins(looks):
    """With no gains, the chance of any win is at most alpha, however many harms there are."""
    runs_with_a_win = harms = 0
    for seed in range(20):
        table, _ = programme(np.random.default_rng(seed), 40, gains=0, harms=0.5, looks=looks)
        report = decide(ab.analyse(table), rule="paced", seed=seed)
        runs_with_a_win += report.rejected.any()
        harms += report.outcome.eq("harm").sum()
        assert report.level.max() < 0.005 or report.rejected.any()
    assert harms > 150
    assert runs_with_a_win <= 3


def test_past_looks_say_what_the_options_would_have_saved():
    table, shift = programme(np.random.default_rng(0), 60, gains=0.3, harms=0.1, looks=10)
    plain, thrifty = (decide(ab.analyse(table), rule="paced", win_worth=it) for it in (None, 20))
    assert thrifty.attrs["traffic"] == {"used": thrifty.units.sum(), "planned": 60 * 20_000}
    assert thrifty.units.sum() < 0.7 * plain.units.sum()
    errors = {name: abs(thrifty[name] - shift * np.sqrt(2e-4)).mean() for name in EFFECTS}
    assert errors["expected_effect"] < errors["effect"]
    assert thrifty.chance_real[thrifty.rejected].min() > 0.8


@pytest.mark.parametrize(("start", "status"), [("2024", "running"), ("2199", "finished")])
def test_an_end_date_that_is_still_to_come_decides_nothing(start, status):
    table = ARMS[:2].assign(start_date=f"{start}-01-01", end_date="2200-01-01")
    assert decide(ab.analyse(table), rule="paced").status[0] == status


def test_a_platform_s_sequential_p_value_counts_as_peeking():
    export = {"experimentName": "x", "metricName": "m", "absoluteDelta": [1.0]}
    export |= {"absoluteDeltaPValue": 0.001, "sequentialTestingAbsoluteDeltaPValue": 0.01}
    for sequential, controls, p_value in ((True, "mFDR", 0.01), (False, "FDR", 0.0005)):
        report = decide(ab.analyse(export | {"useSequential": sequential}), rule="paced")
        assert (report.attrs["guarantee"].controls, report.p_value[0]) == (controls, p_value)


def with_metrics(days, **rates):
    parts = [daily("x", days, B=rate).assign(metric=name) for name, rate in rates.items()]
    return pd.concat(parts, ignore_index=True)


def test_a_late_primary_metric_does_not_leave_another_in_its_place(stream):
    decide(ab.analyse(with_metrics(1, b=0.14)), stream)
    with pytest.raises(ai.ConflictError, match="has the primary metric 'b'"):
        decide(ab.analyse(with_metrics(9, a=0.1, b=0.14)), stream)


def test_another_metric_may_come_late_or_be_corrected_after_its_arm_ends(stream):
    decide(ab.analyse(with_metrics(1, a=0.1)), stream)
    table = with_metrics(10, a=0.1, b=0.112)
    blank = table.assign(conversions=table.conversions.mask(table.index == 39))
    assert decide(ab.analyse(blank), stream).outcome.tolist() == ["no win", "running"]
    assert decide(ab.analyse(table), stream).outcome.tolist() == ["no win", "gain"]


def test_a_guardrail_that_never_varies_holds_nothing_up():
    table = {"arm": ["A", "B"], "users": 9000, "orders": [400, 560], "errors": 0}
    results = ab.analyse(table, ["orders"], guardrails=["errors"], rates=["orders", "errors"])
    report = decide(results, rule="paced")
    assert (report.outcome.tolist(), report.attrs["problems"]) == (["win", "clear"], {})


def test_days_early_are_counted_in_the_run_that_won(stream):
    old = daily("x", 3)
    decide(ab.analyse(old), stream)
    stream.experiment("x").restart("the flag was wrong")
    table = pd.concat([old, daily("x", 10, start="2024-03-04", B=0.13)], ignore_index=True)
    report = decide(ab.analyse(table, daily=False), stream)
    assert report.days_early[0] == 10 - report.look[0] > 0
