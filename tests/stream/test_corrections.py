import pytest

import alphainvest as ai
from alphainvest.stream.events import ABANDON, CANCEL, FINISH, RETRACT, START
from alphainvest.stream.operations import Operation
from tests.simulated import CONTEXT, assert_same_decisions, simulated
from tests.stream.test_dependence import look


def test_a_cancelled_test_gets_its_stake_back(opener):
    stream = opener()
    stream.test("first", 0.3)
    before = stream.status().wealth
    stream.start("a")
    answer = stream.cancel("a", "never built")
    assert (answer.status, answer.reason) == ("cancelled", "never built")
    assert answer.wealth == pytest.approx(before)
    status = stream.status()
    assert (status.running, status.cancelled, len(stream.running())) == (0, 1, 0)
    with pytest.raises(ai.ConflictError, match="is cancelled"):
        stream.start("a")
    stream.verify()


def test_a_test_that_was_looked_at_cannot_be_cancelled(opener):
    stream = opener("paced")
    stream.start("a")
    stream.peek("a", look(0.9, 10))
    with pytest.raises(ai.ConflictError, match="abandon it instead"):
        stream.cancel("a")


def test_a_retraction_takes_the_reward_back_and_may_leave_a_debt(opener):
    stream = opener("paced", horizon=12)
    stream.test("bug", 0)
    stream.test_many({"id": range(11), "p_value": [0.9] * 11})
    before = stream.status().wealth
    answer = stream.retract("bug", "orders were counted twice")
    assert (answer.status, answer.rejected) == ("retracted", False)
    assert answer.wealth == pytest.approx(before - 0.05)
    assert answer.wealth < 0
    assert stream.retract("bug", "again") == stream.test("bug", 0) == stream.decision("bug")
    assert stream.decision("bug") == answer
    status = stream.status()
    assert (status.discoveries, status.retracted, status.guarantee.controls) == (0, 1, "mFDR")
    assert not stream.test("in debt", 0).rejected
    assert stream.history()["status"][0] == "retracted"
    assert stream.history(outcome="discovery").empty
    stream.grant(3, "after the bug")
    assert stream.test("funded", 0).rejected
    stream.verify()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.retract("open", "a bug"), "still running"),
        (lambda s: s.retract("found", " "), "needs a reason"),
        (lambda s: s.retract("found", "a bug"), "cannot take a reward back"),
        (lambda s: s.cancel("open"), "cannot give a stake back"),
        (lambda s: s.cancel("found"), "a decision is final"),
        (lambda s: s.grant(1, "why"), "no valid form"),
        (lambda s: s.change(alpha=0.1), "no valid form"),
    ],
)
def test_a_correction_that_cannot_be_valid_says_what_to_do(call, message):
    stream = ai.open_stream("s", "sqlite://", "saffron")
    stream.test("found", 0)
    stream.start("open")
    events = stream.verify()
    with pytest.raises(ai.AlphaInvestError, match=message):
        call(stream)
    assert stream.verify() == events


def test_a_grant_adds_wealth_once_and_the_guarantee_allows_for_it(opener):
    stream = opener()
    stream.test("a", 0.3)
    before = stream.status()
    after = stream.grant(4, "a cold start")
    assert after.wealth == pytest.approx(before.wealth + 4 * 0.05)
    assert after.guarantee.bound.allowance == 5
    assert stream.grant(4, "a cold start") == after
    with pytest.raises(ai.ConflictError, match="was of 4 rewards, not 5"):
        stream.grant(5, "a cold start")
    for rewards in (0, -1, float("inf"), "2"):
        with pytest.raises(ai.InputError, match="rewards is"):
            stream.grant(rewards, "another")
    stream.verify()


def test_a_change_holds_from_the_next_test_for_every_writer(opener, tmp_path):
    stream, frame = opener(), simulated(90)
    first = stream.test_many(frame[:45], CONTEXT)
    ticket, other = stream.start("open"), opener()
    wealth = stream.status().wealth
    changed = stream.change(alpha=0.1, horizon=200)
    assert (changed.alpha, changed.settings["max_level"]) == (0.1, 0.1)
    assert changed.wealth >= wealth
    assert stream.change(alpha=0.1) == changed
    assert other.status() == changed
    assert other.finish("open", 0.5).level == ticket.level
    assert_same_decisions(other.test_many(frame, CONTEXT)[:45], first)
    assert stream.explain("s0-3").level == first["level"][3]
    with pytest.raises(ai.ConflictError, match=r"has alpha 0\.1, not 0\.05"):
        opener(alpha=0.05)
    with pytest.raises(ai.InputError, match="no option 'horizn'"):
        stream.change(horizn=3)
    stream.export(tmp_path / "s.jsonl")
    assert ai.import_stream(tmp_path / "s.jsonl", "sqlite://").status() == stream.status()


def test_the_side_account_neither_earns_nor_spends_the_streams_wealth(opener):
    plain, stream, frame = opener(name="plain"), opener(), simulated(30)
    starts = [Operation(START, name, group="g", joined=True, side=True) for name in "wxyz"]
    ends = [Operation(FINISH, "w", 0.0), Operation(ABANDON, "x"), Operation(CANCEL, "y")]
    ends += [Operation(FINISH, "z", 0.0), Operation(RETRACT, "z")]
    stream.ledger.write(lambda pending: pending.apply(starts))
    stream.test_many(frame[:10], CONTEXT)
    stream.ledger.write(lambda pending: pending.apply(ends))
    assert_same_decisions(stream.test_many(frame, CONTEXT), plain.test_many(frame, CONTEXT))
    assert stream.history()["id"].tolist() == frame["id"].tolist()
    assert stream.status().guarantee.controls == "FDR"
    side = stream.history(side=True)
    assert side["status"].tolist() == ["finished", "abandoned", "cancelled", "retracted"]
    assert side["rejected"].tolist() == [True, False, False, False]
    stream.verify()


def test_a_write_sees_its_own_events(opener):
    stream, frame = opener(), simulated(60)

    def one_by_one(pending):
        for row in frame.to_dict("records"):
            context = {name: row[name] for name in CONTEXT}
            with pytest.raises(ai.NotFoundError):
                pending.apply([Operation(FINISH, row["id"], 0.0)])
            pending.apply([Operation(START, row["id"], context=context)])
            pending.apply([Operation(FINISH, row["id"], row["p_value"])])

    stream.ledger.write(one_by_one, quick=False)
    assert_same_decisions(stream.history(), ai.replay(frame, context=CONTEXT))
    stream.verify()
