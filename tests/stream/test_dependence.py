import numpy as np
import pytest

import alphainvest as ai
from alphainvest.records import Look
from tests.simulated import CONTEXT, assert_replays, assert_same_decisions, simulated


def normal(effect, name="", **fields):
    from scipy.stats import norm

    def bounds(level):
        return effect - norm.isf(level / 2), effect + norm.isf(level / 2)

    return ai.Evidence(2 * norm.sf(abs(effect)), name, effect=effect, bounds=bounds, **fields)


def look(p_value, size, final=False, plan=100):
    return ai.Evidence(p_value, look=Look(size, final, {"plan": plan}))


def test_a_groups_levels_do_not_depend_on_its_p_values(opener):
    lucky = opener(name="lucky").test_group("g", {"a": 0, "b": 0, "c": 0})
    stream = opener()
    unlucky = stream.test_group("g", {"a": 1, "b": 1, "c": 1})
    assert [each.id for each in lucky] == ["g/a", "g/b", "g/c"]
    assert [each.level for each in lucky] == [each.level for each in unlucky]
    assert stream.status().guarantee.controls == "mFDR"
    assert_replays(stream)


def test_a_large_group_shares_the_wealth(opener):
    levels = [each.level for each in opener().start_group("g", list(range(50)))]
    assert min(levels) > max(levels) / 3


def test_a_member_that_comes_after_a_sibling_has_ended_is_refused_by_name(opener):
    stream = opener("paced")
    stream.start("a", group="g")
    stream.start("b", group="g")
    stream.finish("a", 0.5)
    with pytest.raises(ai.ConflictError, match=r"test 'c': group 'g' .* 'a' has already ended"):
        stream.start("c", group="g")
    assert_replays(stream)


def test_groups_that_span_a_refit_match_replay(opener):
    stream, frame = opener(), simulated(150).assign(group=np.arange(150) // 25)
    for _, members in frame.groupby("group"):
        stream.test_many(members, CONTEXT)
    assert_same_decisions(stream.history(), ai.replay(frame, context=CONTEXT))
    assert_replays(stream)


def test_a_rule_refuses_a_use_that_it_has_no_valid_form_for(opener):
    stream = opener("batch-bh")
    with pytest.raises(ai.InputError, match="no valid form"):
        stream.start("a")
    assert [each.rejected for each in stream.test_group("g", {"a": 1e-4, "b": 0.9})] == [
        True,
        False,
    ]
    assert stream.status().next_level is None


@pytest.mark.parametrize("rule", ["contextual", "saffron"])
def test_lags_hold_across_calls(opener, rule):
    stream, frame = opener(rule), simulated(90).assign(lag=np.arange(90) % 6)
    stream.test_many(frame[:40], CONTEXT)
    for row in frame[40:].itertuples():
        context = {"promise": row.promise, "team": row.team}
        answer = stream.test(row.id, row.p_value, context, lag=row.lag)
    assert_same_decisions(stream.test_many(frame, CONTEXT), ai.replay(frame, rule, context=CONTEXT))
    with pytest.raises(ai.ConflictError, match="has lag 9"):
        stream.test("late", 0.5, lag=9)
    status = stream.status()
    assert (status.running, status.discoveries) == (0, stream.history()["rejected"].sum())
    stream.test("independent", 0.5)
    assert stream.decision(answer.id) == answer
    assert_replays(stream)


def test_a_decision_has_the_interval_at_its_own_level(opener):
    members = [normal(5, "up"), normal(-5, "down"), normal(2.5, "near")]
    members.append(normal(-5, "latency", higher_is_better=False))
    members.append(normal(9, "broken", invalid="the split is off"))
    answers = opener().test_group("g", members)
    assert [each.direction for each in answers] == ["gain", "harm", None, "gain", None]
    assert (answers[-1].status, answers[-1].rejected) == ("invalid", False)
    for each in answers[:-1]:
        assert (each.group, each.rejected) == ("g", each.direction == "gain")
        assert bool(each.direction) == (each.interval[0] > 0 or each.interval[1] < 0)


def test_an_open_ended_interval_survives_the_ledger(opener):
    evidence = ai.Evidence(0.5, effect=0.1, bounds=lambda level: (-1.0, np.inf))
    assert opener().test("a", evidence).interval == (-1, np.inf)


def test_peeking_finishes_a_test_when_it_crosses_its_level(opener):
    stream = opener()
    level = stream.start("a").level
    first = stream.peek("a", look(2 * level, 10))
    assert (first.status, first.rejected) == ("running", False)
    assert stream.status().guarantee.controls == "mFDR"
    last = stream.peek("a", look(level, 20))
    assert (last.status, last.rejected) == ("finished", True)
    assert [stream.peek("a", look(*each)) for each in [(2 * level, 10), (level, 20), (1, 30)]] == [
        first,
        last,
        last,
    ]
    assert [each["size"] for each in stream.looks("a")] == [10, 20]
    assert_replays(stream)


def test_peeking_ends_with_the_plan_on_the_smallest_p_value(opener):
    stream = opener()
    stream.start("a")
    stream.peek("a", look(0.2, 10))
    answer = stream.peek("a", look(1.0, 100, final=True))
    assert (answer.status, answer.p_value, answer.rejected) == ("finished", 0.2, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.peek("a", look(0.5, 20, plan=50)), "plan that changes"),
        (lambda s: s.peek("a", look(0.5, 5)), "had 10 units"),
        (lambda s: s.peek("a", ai.Evidence(0.5)), "ab.sequential"),
        (lambda s: s.finish("a", 1e-9), "second chance"),
    ],
)
def test_what_would_void_a_peeked_test_is_refused(call, message):
    stream = ai.open_stream("s", "sqlite://")
    stream.start("a")
    stream.peek("a", look(0.9, 10))
    with pytest.raises(ai.AlphaInvestError, match=message):
        call(stream)
    assert stream.finish("a", look(0.8, 11)).status == "finished"


def test_e_values_and_weights_are_kept_and_replayed(opener):
    by_e = opener("e-lond", "e")
    assert [by_e.test(e, e_value=e).rejected for e in (1, 10**6)] == [False, True]
    by_e.test("infinite", e_value=np.inf)
    weighted = opener("weighted-gai++", "w")
    weighted.test("a", 1e-5, prior_weight=0.5, penalty_weight=2)
    weighted.test("b", 0.5)
    for stream in (by_e, weighted):
        assert_replays(stream)
    with pytest.raises(ai.InputError, match="takes no prior_weight"):
        by_e.test("a", 0.1, prior_weight=2)


@pytest.mark.parametrize(
    "use",
    [
        lambda s: (s.start("a"), s.peek("a", look(0, 10))),
        lambda s: (s.start("a"), s.finish("a", look(0.5, 10))),
        lambda s: s.test("a", look(0.5, 10)),
        lambda s: [s.test(name, 0.5, lag=lag) for lag, name in enumerate("abc")],
    ],
)
def test_a_history_claims_no_more_than_its_stream(use):
    stream, copy = (ai.open_stream("s", "sqlite://", "paced") for _ in range(2))
    stream.test("plain", 0.5)
    use(stream)
    history = stream.history()
    copy.test_many(history)
    guarantees = [each.status().guarantee for each in (stream, copy)]
    guarantees += [ai.replay(each.history(), "paced").attrs["guarantee"] for each in (stream, copy)]
    assert [each.controls for each in guarantees] == ["mFDR"] * 4
