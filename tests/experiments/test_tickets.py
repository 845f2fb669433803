"""A stream's single calls reach the same experiments as looks and tables do."""

from datetime import timedelta

import pytest

import alphainvest as ai
from alphainvest import ab
from alphainvest.experiments import decide
from tests.experiments.simulated import arms, daily


def look(count, rate, **options):
    return ab.sequential(*arms(count, B=rate).values(), planned_size=40_000, **options)


@pytest.mark.parametrize("how", ["test", "finish", "group", "lag"])
def test_only_a_gain_earns(stream, how):
    def send(name, evidence):
        if how == "finish":
            return stream.finish(stream.start(name), evidence)
        if how == "group":
            return stream.test_group(name, {"B": evidence})[0]
        return stream.test(name, evidence, lag=0 if how == "lag" else None)

    harm, gain = (ab.proportions(*arms(20_000, B=rate).values()) for rate in (0.08, 0.12))
    first = send("harm", harm)
    assert not first.rejected
    assert first.direction == (None if how == "lag" else "harm")
    assert stream.status().wealth < 0.05
    second = send("gain", gain)
    assert (second.rejected, second.p_value) == (True, pytest.approx(gain.p_value / 2))
    assert (send("harm", harm), stream.decision(second.id)) == (first, second)


def test_evidence_with_no_better_direction_is_a_plain_test(stream):
    change = ab.proportions(*arms(20_000, B=0.08).values(), higher_is_better=None)
    assert stream.test("x", change).rejected
    assert ai.experiments.page(stream).experiments == []


def test_a_p_value_of_unknown_sides_is_not_halved(stream):
    assert stream.test("x", ai.Evidence(0.004, effect=1.0)).p_value == 0.004
    signed = ai.Evidence(0.004, effect=1.0, alternative="two-sided")
    assert stream.test("y", signed).p_value == 0.002


def test_changed_evidence_or_context_is_a_conflict(stream):
    evidence = ab.proportions(*arms(20_000, B=0.104).values())
    stream.test("x", evidence, {"team": "a"})
    with pytest.raises(ai.ConflictError, match="context"):
        stream.test("x", evidence, {"team": "b"})
    with pytest.raises(ai.ConflictError, match="final"):
        stream.test("x", ab.proportions(*arms(20_000, B=0.12).values()), {"team": "a"})


def test_a_ticket_a_peek_a_look_and_the_table_are_one_experiment(stream):
    ticket = stream.start("x", {"team": "cart"})
    assert stream.peek("x", look(2000, 0.109)).status == "running"
    stream.experiment("x").look(arms(4000, B=0.109))
    row = decide(ab.analyse(daily("x", 4, B=0.109)), stream).iloc[0]
    assert (row.id, row.level, row.units, row.arm) == ("x", ticket.level, 16_000, "B")
    decision = stream.peek("x", look(20_000, 0.115))
    assert (decision.rejected, stream.status().tests) == (True, 1)
    verdict = stream.experiment("x").verdict()
    assert (verdict.ship, verdict.context) == ("B", {"team": "cart"})
    assert [each["size"] for each in stream.looks("x")] == [4000, 8000, 12_000, 16_000, 40_000]


def test_a_table_s_experiment_can_be_peeked_at_by_name_or_id(stream):
    level = decide(ab.analyse(daily("x", 2)), stream).level[0]
    assert stream.start("x").level == level
    assert stream.peek("x", look(6000, 0.1)).id == "x/conversions/B"
    assert stream.peek("x/conversions/B", look(8000, 0.1)) == stream.decision("x/conversions/B")
    assert (stream.experiment("x").verdict().units, stream.status().tests) == (16_000, 1)
    with pytest.raises(ai.ConflictError, match="second chance"):
        stream.finish("x/conversions/B", 0.0)
    with pytest.raises(ai.ConflictError, match="a table of p-values cannot end"):
        stream.test_many({"id": ["x/conversions/B"], "p_value": [0.0]})


def test_a_group_s_tickets_are_the_arms(stream):
    tickets = stream.start_group("x", ["x/conversions/B", "x/conversions/C"])
    stream.peek(tickets[0], look(2000, 0.1))
    table = decide(ab.analyse(daily("x", 10, B=0.1, C=0.13)), stream)
    assert table.level.tolist() == [ticket.level for ticket in tickets]
    assert table.rejected.tolist() == [False, True]


def test_a_stale_arm_delays_a_peek(stream):
    stream.start("x")
    stream.peek("x", look(5000, 0.1, split="equal"))
    stale = ab.sequential(
        arms(5000)["control"], arms(9000)["B"], planned_size=40_000, split="equal"
    )
    assert stream.peek("x", stale).status == "running"
    assert stream.peek("x", look(20_000, 0.113, split="equal")).rejected


def test_a_changed_plan_or_a_shrinking_count_is_a_conflict(stream):
    stream.start("x")
    stream.peek("x", look(5000, 0.1))
    for evidence in (look(4000, 0.1), ab.sequential(*arms(6000).values(), planned_size=9e4)):
        with pytest.raises(ai.ConflictError):
            stream.peek("x", evidence)


def test_a_group_of_results_is_decided_as_its_table_is(stream):
    rates = {"orders": (0.13, 0.13), "clicks": (0.13, 0.07), "paid": (0.1, 0.07)}
    rows = [
        {"metric": metric, "arm": arm, **totals}
        for metric, (b, c) in rates.items()
        for arm, totals in arms(20_000, B=b, C=c).items()
    ]
    results = ab.analyse(rows, ["orders", "clicks"], guardrails=["paid"], name="x")
    table = decide(results, rule="paced")
    assert table.outcome.tolist() == ["win", "vetoed", "gain", "harm", "clear", "breached"]
    decisions = stream.test_group("x", results)
    assert [each.rejected for each in decisions] == table.rejected[:4].tolist()
    assert [each.level for each in decisions] == table.level[:4].tolist()
    assert decisions[0].interval == pytest.approx((table.low[0], table.high[0]))
    assert decide(results, stream).outcome.equals(table.outcome)


def test_giving_up_a_test_gives_up_its_arm(stream):
    stream.experiment("x").start(["B", "C"], metric="m", planned_size=1000)
    assert stream.cancel("x/m/B").status == "cancelled"
    assert [each.id for each in stream.abandon_stale(timedelta(0))] == ["x/m/C"]
    verdict = stream.experiment("x").verdict()
    assert [arm.outcome for arm in verdict.arms] == ["cancelled", "abandoned"]
    with pytest.raises(ai.ConflictError, match="which is final"):
        stream.start("x")


def test_a_p_value_sent_for_a_harm_cannot_win_its_arm():
    stream = ai.open_stream("shop", "sqlite://", rule="paced")
    experiment = stream.experiment("font")
    experiment.start(["B"], metric="orders")
    with pytest.raises(ai.ConflictError, match="test for a harm"):
        stream.finish("font/orders/B/harm", 1e-9)
    assert experiment.verdict().verdict == "keep running"


def test_explain_gives_a_p_value_that_rounds_to_zero_as_zero():
    experiment = ai.open_stream("shop", "sqlite://", rule="paced").experiment("colour")
    successes = {"red": 50_000, "green": 70_000, "blue": 90_000}
    experiment.look({arm: {"count": 1_000_000, "successes": n} for arm, n in successes.items()})
    assert "alike has p = 0;" in str(experiment.explain())


@pytest.mark.parametrize("empty", ["B", "C"])
def test_an_arm_whose_primary_metric_is_invalid_holds_up_no_other_arm(stream, empty):
    rows = [
        {"metric": metric, "arm": arm, "count": 1000, "mean": 1.0, "variance": 1.0}
        for metric in ("orders", "clicks")
        for arm in ("control", "B", "C")
    ]
    rows["ABC".index(empty)]["count"] = 1
    results = ab.analyse(rows, metrics=["orders", "clicks"])
    decisions = stream.test_group("x", results)
    invalid = [decision.id for decision in decisions if decision.status == "invalid"]
    assert invalid == [f"x/orders/{empty}", f"x/clicks/{empty}"]
    assert [decision.status for decision in decisions].count("finished") == 2
    assert stream.test_group("x", results) == decisions
    assert stream.experiment("x").verdict().verdict == "do not ship"
