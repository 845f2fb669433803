import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import alphainvest as ai
from alphainvest.inputs import values
from tests.simulated import CONTEXT, assert_replays, assert_same_decisions, send_each, simulated

FIRST_LORD_LEVEL = 0.005 * 0.07720838 * math.log(2)


def test_a_decision_is_stored_when_it_is_returned(opener):
    decision = opener("lord++").test("a", 1e-6, {"team": "cart"})
    assert (decision.rejected, decision.level) == (True, pytest.approx(FIRST_LORD_LEVEL))
    other = opener()
    assert other.decision("a") == decision
    row = other.history().iloc[0]
    assert (row.id, row.p_value, row.wealth, row.team) == ("a", 1e-6, decision.wealth, "cart")


def test_p_values_of_zero_and_one_are_ordinary(opener):
    stream = opener()
    answers = [stream.test(name, p) for name, p in [("a", 0), ("b", 1), ("c", -0.0)]]
    assert [answer.rejected for answer in answers] == [True, False, True]
    assert_replays(stream)


@pytest.mark.parametrize("rule", ["contextual", "saffron"])
def test_one_by_one_in_bulk_reopened_and_replayed_agree(opener, rule):
    frame = simulated(160)
    for first in range(0, 160, 40):
        with opener(rule, "single") as single:
            send_each(single, frame[first : first + 40])
    bulk = opener(rule, "bulk")
    parts = [bulk.test_many(frame[first : first + 70], CONTEXT) for first in range(0, 160, 70)]
    replayed = ai.replay(frame, rule, context=CONTEXT)
    assert replayed["rejected"].sum() > 5
    for result in (opener(name="single").history(), pd.concat(parts)):
        assert_same_decisions(result, replayed)
        np.testing.assert_allclose(result["wealth"], replayed["wealth"], rtol=1e-9)


def test_a_started_test_keeps_its_level_and_its_stake_is_set_aside(opener):
    stream = opener("paced")
    before = stream.status()
    ticket = stream.start("a")
    assert ticket.level == before.next_level
    assert ticket.wealth == pytest.approx(before.wealth - ticket.stake)
    stream.test("b", 0)
    assert stream.running()[["id", "stake"]].to_numpy().tolist() == [["a", ticket.stake]]
    assert stream.finish("a", ticket.level).rejected
    assert stream.running().empty


def test_an_abandoned_test_loses_its_stake_and_the_fdr_guarantee(opener):
    stream = opener("paced")
    ticket = stream.start("a")
    assert stream.status().guarantee.controls == "FDR"
    answer = stream.abandon("a", "the feature was cancelled")
    assert (answer.status, answer.wealth) == ("abandoned", ticket.wealth)
    assert stream.history()["reason"].tolist() == ["the feature was cancelled"]
    assert stream.status().guarantee.controls == "mFDR"


def test_only_stale_tests_are_abandoned(opener, monkeypatch):
    week_ago = round((datetime.now(UTC) - timedelta(days=7)).timestamp() * 1e9)
    with monkeypatch.context() as patch:
        patch.setattr("alphainvest.stream.pending.time.time_ns", lambda: week_ago)
        stream = opener("paced")
        stream.start("old")
    stream.start("new")
    assert stream.running()["age"].dt.days.tolist() == [7, 0]
    assert [each.id for each in stream.abandon_stale(timedelta(days=3))] == ["old"]
    assert stream.running()["id"].tolist() == ["new"]


def test_a_clock_that_steps_back_does_not_reorder_the_history(opener, monkeypatch):
    stream = opener("saffron")
    stream.start("a")
    monkeypatch.setattr("alphainvest.stream.pending.time.time_ns", lambda: 0)
    stream.test("b", 0.9)
    stream.finish("a", 0)
    stream.test("c", 0.9)
    assert_replays(stream)


def test_status_says_what_to_do_when_wealth_is_nearly_gone(opener):
    stream = opener("lord++")
    assert stream.status().advice == ()
    stream.test_many({"id": range(300), "p_value": [0.9] * 300})
    assert "Levels are very low" in stream.status().advice[0]


def test_explain_gives_the_wealth_before_the_start(opener):
    stream = opener()
    first = stream.test("a", 0)
    second = stream.test("b", 0.5, {"team": "cart"})
    explanation = stream.explain("b")
    assert (explanation.level, explanation.factors["wealth"]) == (second.level, first.wealth)
    assert "no discovery" in str(explanation)
    with pytest.raises(ai.NotFoundError, match="no test 'c'"):
        stream.explain("c")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", 1.3), "p_value is 1.3"),
        (("a", -1e-9), "between 0 and 1"),
        (("a", math.nan), "p_value is nan"),
        (("a", "0.1"), "p_value is '0.1'"),
        (("a", True), "p_value is True"),
        (("a", None), "p_value is None"),
        (("", 0.1), "id is empty"),
        (("  ", 0.1), "id is empty"),
        ((None, 0.1), "id is None"),
        (("a\0", 0.1), "NUL"),
        (("\ud800", 0.1), "not valid Unicode"),
        (("a" * 513, 0.1), "the limit is 512"),
        (("a", 0.1, ["team"]), "must map names"),
        (("a", 0.1, {"team": {"name": "cart"}}), "context 'team'"),
        (("a", 0.1, {"p_value": 0.1}), "the outcome"),
        (("a", 0.1, dict.fromkeys(range(1001), 1)), "1,001 keys"),
        (("a", 0.1, dict.fromkeys(range(20), "x" * 4000)), "the limit is 65,536"),
        (("a", ai.Evidence(0.1, refused="it is naive")), "it is naive"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, message):
    stream = ai.open_stream("s", "sqlite://", "paced")
    with pytest.raises(ai.InputError, match=message):
        stream.test(*arguments)
    assert stream.verify() == 0


def test_one_bad_row_stores_none(opener):
    stream, frame = opener("paced"), simulated(30)
    frame.loc[16, "p_value"] = 1.3
    with pytest.raises(ai.InputError, match=r"row 17: p_value is 1\.3"):
        stream.test_many(frame)
    with pytest.raises(ai.InputError, match="no column 'tema'; did you mean 'team'"):
        stream.test_many(simulated(30), ["tema"])
    with pytest.raises(ai.InputError, match="needs an 'id' column"):
        stream.test_many([0.1, 0.2])
    assert stream.test_many(simulated(0)).empty
    assert stream.history().empty


def test_too_many_rows_or_running_tests_are_refused(monkeypatch):
    stream = ai.open_stream("s", "sqlite://", "paced")
    with pytest.raises(ai.LimitError, match="at most 2,000,000"):
        stream.test_many(np.zeros(values.MAX_ROWS_PER_CALL + 1))
    monkeypatch.setattr("alphainvest.stream.plan.MAX_RUNNING_TESTS", 2)
    with pytest.raises(ai.LimitError, match="3 tests would be running"):
        stream.start_group("g", ["a", "b", "c"])


def test_any_text_stays_text(opener):
    names = ["'; DROP TABLE alphainvest_events; --", "007", "7", "100%", "a/b\\N", "é\t\n😀", '"']
    stream = opener("paced", name=names[0])
    frame = pd.DataFrame({"id": [f"{a}{b}" for a in names for b in "xyz"], "p_value": 0.5})
    stream.test_many(frame.assign(note=frame["id"] + "\0"), ["note"])
    for name in names:
        stream.test(name, 0.5, {name: name}, group=name)
    assert stream.history()["id"].tolist() == [*frame["id"], *names]
    assert stream.test_many(frame.assign(note=frame["id"] + "\0"), ["note"])["level"].all()
    assert stream.history(search="100%")["id"].tolist() == ["100%", "100%x", "100%y", "100%z"]
    assert_replays(stream)


def test_context_is_the_same_from_a_dict_and_from_a_frame(opener):
    cells = {
        "count": [3, 2**60],
        "flag": [True, False],
        "day": [date(1970, 1, 2), None],
        "time": pd.to_datetime(["1970-01-01 01:00", None]),
        "money": [Decimal("1.5"), math.inf],
        "mixed": ["a", 2],
        "level": pd.Categorical(["high", None]),
        "gaps": pd.array([None, 4], "Int64"),
    }
    frame, stream = pd.DataFrame({"id": ["a", "b"], "p_value": 0.5, **cells}), opener()
    stream.test_many(frame, list(cells))
    for row in frame.to_dict("records"):
        stream.test(row["id"], 0.5, {name: row[name] for name in cells})
    first = stream.history().iloc[0]
    assert first[["day", "time", "money", "context.level"]].tolist() == [86_400, 3600, 1.5, "high"]
    assert stream.status().tests == 2


def test_history_comes_in_pages_and_an_outline(opener, monkeypatch):
    monkeypatch.setattr("alphainvest.stream.search.PAGE", 7)
    stream, frame = opener("paced"), simulated(21)
    stream.test_many(frame[:10])
    stream.test_many(frame[10:], CONTEXT)
    whole, ids = stream.history(), frame["id"].tolist()
    assert (whole["id"].tolist(), whole.attrs["context"]) == (ids, CONTEXT)
    assert max(map(len, stream.history_pages())) == 7
    assert stream.history(9, after=whole["event"][2])["id"].tolist() == ids[3:12]
    assert stream.history(2, newest_first=True)["id"].tolist() == ids[:-3:-1]
    assert stream.history(search="s0-1")["id"].tolist() == [ids[1], *ids[10:20]]
    assert stream.outline(3)["id"].tolist() == ids[::10]


@pytest.mark.parametrize("count", [1, 2])
def test_a_misspelt_argument_is_refused_in_a_bundle_as_it_is_alone(count):
    stream = ai.open_stream("s", "sqlite://", "paced")
    with pytest.raises(TypeError, match="grop"):
        stream.test_each([{"id": n, "p_value": 0.5, "grop": "g"} for n in range(count)])
    assert stream.status().tests == 0


@pytest.mark.parametrize("p_value", [0.1, math.nan])
def test_refused_evidence_names_the_test_of_a_ticket(p_value):
    stream = ai.open_stream("s", "sqlite://", "paced")
    ticket = stream.start("a")
    with pytest.raises(ai.InputError, match=r"^test 'a' has no valid p-value: it is naive"):
        stream.finish(ticket, ai.Evidence(p_value, refused="it is naive"))


def test_a_page_of_no_latest_tests_skips_none():
    stream = ai.open_stream("s", "sqlite://", "paced")
    stream.test_many({"id": ["a", "b", "c"], "p_value": [0.5, 0.2, 0.7]})
    page, before = stream.latest(0)
    assert page.empty
    assert stream.latest(5, before)[0]["id"].tolist() == ["c", "b", "a"]
