"""One experiment, from its plan to its correction."""

import numpy as np
import pytest
from scipy import stats

import alphainvest as ai
from tests.ab.simulated import users
from tests.experiments.simulated import arms


def started(stream, name="x", names=("B",), **design):
    experiment = stream.experiment(name)
    experiment.start(names, **{"metric": "orders", "planned_size": 40_000} | design)
    return experiment


def wealth(stream):
    return stream.status().wealth


def test_a_gain_is_shipped_and_earns(stream):
    experiment = started(stream)
    before = wealth(stream)
    assert experiment.look(arms(3000, B=0.105)).verdict == "keep running"
    verdict = experiment.look(arms(10_000, B=0.125))
    assert (verdict.verdict, verdict.ship, verdict.status) == ("ship", "B", "ended")
    assert verdict.arms[0].interval[0] > 0
    assert wealth(stream) > before + 0.04
    assert verdict == experiment.verdict() == experiment.look(arms(10_000, B=0.125))
    assert stream.decision("x/orders/B").direction == "gain"


@pytest.mark.parametrize("planned_size", [None, 40_000])
def test_a_harm_is_found_and_earns_nothing(stream, planned_size):
    experiment = started(stream, planned_size=planned_size)
    verdict = experiment.look(arms(10_000, B=0.07))
    assert (verdict.verdict, verdict.arms[0].outcome) == ("do not ship", "harm")
    assert verdict.arms[0].interval[1] < 0
    assert stream.status().discoveries == 0
    assert wealth(stream) < 0.05


def test_a_fall_wins_where_lower_is_better(stream):
    experiment = started(stream, lower_is_better=["orders"])
    assert experiment.look(arms(10_000, B=0.07)).ship == "B"


def test_one_look_has_the_one_sided_p_value(stream):
    result = stream.experiment("x").look(arms(30_000, B=0.105)).arms[0]
    two_sided = stats.chi2_contingency([[3000, 27_000], [3150, 26_850]], correction=False).pvalue
    assert result.p_value == pytest.approx(two_sided / 2)


def test_other_metrics_are_found_and_fund_no_wins(stream):
    experiment = started(stream, other_metrics=["clicks"])
    verdict = experiment.look({"orders": arms(20_000), "clicks": arms(20_000, B=0.14)})
    assert (verdict.verdict, verdict.others[0].outcome) == ("do not ship", "gain")
    assert wealth(stream) < 0.05


def test_non_inferiority_shows_its_margin(stream):
    verdict = started(stream, margin=-0.02).look(arms(20_000, B=0.099))
    assert (verdict.verdict, verdict.arms[0].margin) == ("ship", -0.02)
    assert "no worse than the margin of -0.02" in verdict.summary
    assert -0.02 < verdict.arms[0].interval[0] < 0


def test_a_breach_vetoes_the_win_and_its_reward(stream):
    experiment = started(stream, guardrails=["paid"])
    verdict = experiment.look({"orders": arms(10_000, B=0.13), "paid": arms(10_000, B=0.072)})
    assert (verdict.verdict, verdict.ship) == ("guardrail breached", None)
    assert "paid (-28.0%)" in verdict.summary
    assert (stream.status().discoveries, wealth(stream) < 0.05) == (0, True)


def test_a_breach_is_announced_before_the_minimum(stream):
    experiment = started(stream, guardrails=["paid"], min_days=7)
    look = {"orders": arms(2000), "paid": arms(2000, B=0.05)}
    assert experiment.look(look, day=1).verdict == "guardrail breached"


def test_no_win_comes_without_its_guardrail(stream):
    experiment = started(stream, guardrails=["paid"])
    gain = arms(10_000, B=0.13)
    assert "guardrail 'paid'" in experiment.look({"orders": gain}).problem
    assert experiment.look({"orders": gain, "paid": arms(10_000)}).verdict == "ship"


@pytest.mark.parametrize(("rule", "rewards"), [("paced", 0), ("saffron", 1)])
def test_a_breach_after_an_early_win_takes_it_back(rule, rewards):
    stream = ai.open_stream("s", "sqlite://", rule)
    experiment = started(stream, guardrails=["paid"])
    experiment.look({"orders": arms(6000, B=0.14), "paid": arms(6000, B=0.095)})
    assert stream.status().discoveries == 1
    later = experiment.look({"orders": arms(18_000, B=0.14), "paid": arms(18_000, B=0.083)})
    assert (later.verdict, stream.status().discoveries) == ("guardrail breached", rewards)
    assert stream.verify()


@pytest.mark.parametrize(
    ("late", "cause"),
    [
        ({"control": arms(5000)["control"], "B": arms(8000)["B"]}, "not refreshed"),
        (arms(8000) | {"B": {"count": 8000, "successes": None}}, "missing"),
        (arms(6000, B=0.15), "jumped"),
        (arms(4000), "fewer units"),
    ],
)
def test_a_faulty_look_delays_and_voids_nothing(stream, late, cause):
    experiment = started(stream)
    experiment.look(arms(5000))
    verdict = experiment.look(late)
    assert (verdict.verdict, verdict.status) == ("bad data", "running")
    assert cause in verdict.problem
    assert experiment.look(arms(9000)).verdict == "keep running"
    assert [point.passed_over is None for point in experiment.path()] == [True, False, True]


def test_the_stated_split_is_checked(stream):
    uneven = {"control": arms(9000)["control"], "B": arms(10_000, B=0.13)["B"]}
    assert "sample-ratio mismatch" in started(stream, split="equal").look(uneven).problem


def test_an_earlier_look_sent_again_changes_nothing(stream):
    experiment = started(stream)
    experiment.look(arms(5000, B=0.104))
    latest = experiment.look(arms(7000, B=0.104))
    events = stream.verify()
    assert experiment.look(arms(5000, B=0.104)) == latest
    assert stream.verify() == events


def test_cancelling_gives_the_stake_back_until_there_are_data(stream):
    experiment = started(stream, names=["B", "C"])
    assert wealth(stream) < 0.05
    assert experiment.cancel("never launched").status == experiment.cancel().status == "cancelled"
    assert wealth(stream) == pytest.approx(0.05)
    launched = started(stream, "y")
    launched.look(arms(100))
    with pytest.raises(ai.ConflictError, match="Abandon it instead"):
        launched.cancel()


def test_starting_an_abandoned_experiment_is_no_success(stream):
    experiment = started(stream)
    assert experiment.abandon("the feature was cut").verdict == "do not ship"
    for call in (lambda: started(stream), lambda: experiment.look(arms(10_000, B=0.2))):
        with pytest.raises(ai.ConflictError, match="was abandoned; restart it"):
            call()


def test_a_start_with_another_design_is_a_conflict(stream):
    assert started(stream).verdict() == started(stream).verdict()
    with pytest.raises(ai.ConflictError, match="planned_size 40000"):
        started(stream, planned_size=50_000)


def test_a_restart_pays_again_and_keeps_the_design(stream):
    experiment = started(stream, guardrails=["paid"], longest=2)
    experiment.look({"orders": arms(5000), "paid": arms(5000)})
    before = wealth(stream)
    verdict = experiment.restart("the flag was wrong", planned_size=60_000)
    assert (verdict.run, verdict.units, verdict.plan.size, verdict.plan.longest) == (
        2,
        None,
        6e4,
        2,
    )
    assert wealth(stream) < before
    assert experiment.restart("the flag was wrong", planned_size=60_000) == verdict
    look = {"orders": arms(30_000, B=0.12), "paid": arms(30_000)}
    assert experiment.look(look).arms[0].id == "x#2/orders/B"
    with pytest.raises(ai.ConflictError, match="has a win"):
        experiment.restart()


def test_an_added_arm_is_judged_only_on_units_that_nobody_has_seen(stream):
    experiment = started(stream)
    experiment.look(arms(5000, control=0.09, B=0.09))
    with pytest.raises(ai.ConflictError, match="has no arm 'C'"):
        experiment.look(arms(6000, B=0.1, C=0.1))
    with pytest.raises(ai.ConflictError, match="control of its own"):
        experiment.add_arm("C")
    experiment.add_arm("C", control="control since C")
    since = {"control since C": arms(8000)["control"], "C": arms(8000, C=0.13)["C"]}
    verdict = experiment.look(arms(13_000, control=0.096, B=0.096) | since)
    assert (verdict.ship, verdict.arms[1].units) == ("C", 16_000)
    assert verdict.arms[1].effect == pytest.approx(0.03)


def test_restated_totals_go_on_at_what_is_left_of_the_level(stream):
    experiment, twin = started(stream), ai.open_stream("t", "sqlite://", rule="paced")
    experiment.look(arms(10_000))
    restated = experiment.restate("bots removed", arms(8000, B=0.102))
    assert (restated.verdict, restated.units) == ("keep running", 16_000)
    assert experiment.restate("bots removed", arms(8000, B=0.102)) == restated
    final = arms(20_000, B=0.106)
    plain = started(twin)
    plain.look(arms(8000, B=0.102))
    expected = plain.look(final).arms[0].p_value / (1 - restated.plan.spent(0.5))
    assert experiment.look(final).arms[0].p_value == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("by", ["experiment", "name", "id"])
def test_a_retraction_takes_the_reward_back(stream, by):
    experiment = started(stream)
    experiment.look(arms(10_000, B=0.13))
    for _ in range(2):
        if by == "experiment":
            experiment.retract("orders were counted twice")
        else:
            stream.retract({"name": "x", "id": "x/orders/B"}[by], "orders were counted twice")
    verdict = experiment.verdict()
    assert (verdict.verdict, verdict.status, verdict.ship) == ("bad data", "retracted", None)
    assert "counted twice" in verdict.summary
    assert (stream.status().discoveries, wealth(stream) <= 0.05) == (0, True)


def test_a_plan_stores_nothing_and_has_its_power(stream):
    experiment = stream.experiment("x")
    forecast = experiment.plan(["B", "C"], effect=0.01, rate=0.1, daily_units=5000)
    assert stream.status().tests == 0
    assert forecast.total_size == pytest.approx(1.5 * forecast.planned_size, abs=2)
    assert forecast.days == np.ceil(forecast.total_size / 5000)
    longer = experiment.plan(["B", "C"], effect=0.01, rate=0.1, longest=3)
    assert longer.total_size < longer.expected_size < longer.longest_size == 3 * longer.total_size
    assert forecast.expected_size < forecast.total_size
    verdict = experiment.start(["B", "C"], planned_size=forecast.planned_size)
    assert min(arm.level for arm in verdict.arms) == pytest.approx(forecast.level)
    one_look = 2 * (stats.norm.isf(forecast.level) + 0.8416) ** 2 * 2 * 0.105 * 0.895 / 0.01**2
    assert one_look < forecast.planned_size < 1.15 * one_look
    detectable = experiment.plan(["B", "C"], planned_size=forecast.planned_size, rate=0.1).effect
    assert detectable == pytest.approx(0.01, rel=0.05)


def test_explain_says_why_a_small_p_value_is_no_win(stream):
    experiment = stream.experiment("x")
    experiment.look(arms(30_000, B=0.1064))
    words = str(experiment.explain())
    assert "(two-sided, 0.01)" in words
    assert "times as many as it has" in words
    assert "stake" not in words
    assert str(stream.explain("x")) == words
    assert "stake" in str(experiment.explain(stakes=True))


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"planned_sise": 10}, "no option 'planned_sise'"),
        ({"metric": "a", "guardrails": ["a"]}, "named twice"),
        ({"lower_is_better": ["latency"]}, "not among the metrics"),
        ({"longest": 0.5}, "longest is 0.5"),
        ({"split": {"control": 1}}, "no weight for 'B'"),
        ({"planned_size": float("nan")}, "finite"),
    ],
)
def test_a_bad_design_stores_nothing(stream, design, message):
    with pytest.raises(ai.InputError, match=message):
        stream.experiment("x").start(["B"], **design)
    with pytest.raises(ai.NotFoundError):
        stream.experiment("x").verdict()


def test_pages_filter_by_verdict_and_team(stream):
    for number in range(5):
        experiment = started(stream, f"e{number}", context={"team": "ab"[number % 2]})
        experiment.look(arms(20_000, B=0.13 if number < 3 else 0.1))

    def names(**wanted):
        return [each.experiment for each in ai.experiments.page(stream, **wanted).experiments]

    assert names(verdict="ship", context={"team": "a"}) == ["e2", "e0"]
    assert names(after=ai.experiments.page(stream, limit=3).next) == ["e1", "e0"]
    assert ai.experiments.counts(stream)["do not ship"] == 2


def test_pooled_streams_add_their_allowances(stream):
    other = ai.open_stream("t", "sqlite://", rule="paced")
    for each in (stream, other):
        started(each).look(arms(10_000, B=0.13))
    pool = ai.experiments.pooled([stream, other])
    assert (pool.wins, pool.guarantee.bound.allowance) == (2, 2)
    with pytest.raises(ai.InputError, match="named twice"):
        ai.experiments.pooled([stream, stream])


def test_a_look_at_a_table_of_units_needs_the_primary_metric(stream):
    table = users(np.random.default_rng(1))[["variant", "sessions", "orders"]]
    experiment = stream.experiment("x")
    with pytest.raises(ai.InputError, match="with its primary metric"):
        experiment.look(table)
    experiment.start(metric="orders", guardrails=["sessions"])
    verdict = experiment.look(table)
    assert (verdict.arms[0].metric, verdict.units) == ("orders", len(table))
    assert verdict.guardrails[0].outcome == "clear"


def test_explain_does_not_call_a_retracted_gain_no_change():
    experiment = ai.open_stream("shop", "sqlite://", rule="paced").experiment("font")
    experiment.look({"orders": arms(20_000, B=0.13), "visits": arms(20_000, B=0.13)})
    experiment.retract("the logging was faulty")
    words = str(experiment.explain())
    assert "That result was retracted." in words
    assert "no clear change" not in words
