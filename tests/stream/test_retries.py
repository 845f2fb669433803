import numpy as np
import pytest

import alphainvest as ai
from tests.simulated import CONTEXT, assert_replays, assert_same_decisions, simulated


def test_a_repeat_gets_the_first_answer_and_earns_nothing(opener):
    stream = opener()
    stream.start_group("f", ["gone", "unbuilt"])
    calls = [
        lambda: stream.test("a", 0, {"users": 3}),
        lambda: stream.start("b", {"team": "cart"}),
        lambda: stream.finish("b", 0),
        lambda: stream.start_group("g", ["c", "d"]),
        lambda: stream.abandon("gone"),
        lambda: stream.cancel("unbuilt"),
        lambda: stream.test_group("h", {"x": 0, "y": 0.7}),
        lambda: stream.test("e", ai.Evidence(0, invalid="the split is off")),
    ]
    answers = [call() for call in calls]
    before = stream.status(), stream.verify()
    assert [call() for call in calls] == answers
    assert stream.test("a", 0.0, {"users": "3", "gap": None}) == answers[0]
    assert (stream.status(), stream.verify()) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.test("done", 0.2, {"n": 1}), r"p_value 0\.1, but now .* 0\.2\. .* peek"),
        (lambda s: s.finish("done", 0.2), r"p_value 0\.1, but now comes with p_value 0\.2"),
        (lambda s: s.test("done", 0.1, {"n": 2}), "context n = 1, but now comes with 2"),
        (lambda s: s.start("open", {"n": 2}), "context n = None, but now comes with 2"),
        (lambda s: s.start("open", group="g"), "group None, but now comes with 'g'"),
        (lambda s: s.abandon("done"), "a decision is final"),
        (lambda s: s.finish("dropped", 0.1), "is abandoned"),
        (lambda s: s.start("dropped"), "is abandoned"),
        (lambda s: s.test("invalid", 0.1), "is invalid"),
        (lambda s: s.test_many({"id": ["new", "done"], "p_value": [0, 0.1]}), "context n"),
    ],
)
def test_other_data_is_a_conflict_that_shows_both(opener, call, message):
    stream = opener("paced")
    stream.test("done", 0.1, {"n": 1})
    stream.start("open")
    stream.start("dropped")
    stream.abandon("dropped")
    stream.test("invalid", ai.Evidence(0.1, invalid="the split is off"))
    events = stream.verify()
    with pytest.raises(ai.ConflictError, match=message):
        call(stream)
    assert stream.verify() == events


def test_an_unknown_test_cannot_end(opener):
    for call in (lambda s: s.finish("a", 0.1), lambda s: s.abandon("a")):
        with pytest.raises(ai.NotFoundError, match="no test 'a'"):
            call(opener("paced"))


def test_a_table_that_has_grown_is_simply_sent_again(opener):
    stream, frame = opener(), simulated(120)
    stream.test_many(frame[:50], CONTEXT)
    assert_same_decisions(stream.test_many(frame, CONTEXT), ai.replay(frame, context=CONTEXT))


def test_rows_that_were_running_finish_when_sent_again(opener):
    stream, frame = opener(), simulated(120)
    frame["started_at"] = np.arange(120)
    frame["finished_at"] = frame["started_at"] + np.arange(120) % 7 + 0.5
    early = frame[frame["started_at"] <= 60].assign(status="running")
    early.loc[early["finished_at"] > 60, ["p_value", "finished_at"]] = np.nan
    assert (stream.test_many(early, CONTEXT)["status"] == "running").sum() == 4
    assert_same_decisions(stream.test_many(frame, CONTEXT), ai.replay(frame, context=CONTEXT))
    assert_replays(stream)


def test_a_history_feeds_into_another_stream_as_it_is(opener):
    stream = opener()
    stream.start_group("g", ["a", "b", "c"], {"status": "beta"})
    stream.test("invalid", ai.Evidence(0.1, invalid="the split is off"))
    stream.test_many(simulated(60), CONTEXT)
    stream.finish("b", 0)
    stream.abandon("a")
    stream.test("last", 0.01)
    history = stream.history()
    for target in (stream, opener(name="copy")):
        copied = target.test_many(history, history.attrs["context"])
        assert_same_decisions(copied, history)
        assert copied["status"].tolist() == history["status"].tolist()
