from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.stream import search
from alphainvest.stream.events import load
from tests.simulated import CONTEXT, simulated


def busy(stream):
    stream.test_many(simulated(40), CONTEXT)
    for number, team in enumerate(["cart", "mail", "Café", "cart", 7]):
        stream.start(f"Été_{number}%", {"team": team})
    stream.finish("Été_0%", 0)
    stream.abandon("Été_1%")
    stream.cancel("Été_2%")
    stream.test("bad", ai.Evidence(0.5, invalid="the split is off"), {"team": "cart"})
    stream.test("bug", 0, {"team": "cart"})
    stream.retract("bug", "counted twice")
    return stream


def test_filters_find_what_a_reader_of_the_whole_history_would(opener, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 6)
    stream = busy(opener("paced"))
    whole = stream.history()

    @given(
        st.sampled_from([None, *search.OUTCOMES]),
        st.sampled_from([None, "cart", "Cart", "Café", 7, "7", "ca%"]),
        st.sampled_from([None, " éTÉ_", "S0-1", "%", "_"]),
        st.integers(0, len(whole) - 1),
        st.integers(1, 50),
    )
    def check(outcome, team, matching, first, limit):
        rows = whole[first:]
        if outcome in ("discovery", "no discovery"):
            rows = rows[rows["status"] == "finished"]
            rows = rows[rows["rejected"] == (outcome == "discovery")]
        elif outcome:
            rows = rows[rows["status"] == outcome]
        if team:
            rows = rows[rows["team"].astype(str) == str(team)]
        if matching:
            rows = rows.loc[[matching.strip().lower() in test.lower() for test in rows["id"]]]
        filters = {"outcome": outcome, "matching": matching, "context": {"team": team}}
        found = stream.history(limit, since=whole["started_at"][first], **filters)
        assert found["id"].tolist() == rows["id"].tolist()[:limit]

    check()
    assert len(stream.history(until=whole["started_at"][5])) == 5
    assert stream.history(until="2001-01-01").empty
    with pytest.raises(ai.InputError, match="outcome is 'won'"):
        stream.history(outcome="won")
    with pytest.raises(ai.InputError, match="since is '1/2/24'"):
        stream.history(since="1/2/24")


def test_running_tests_and_streams_come_in_pages(opener, storage):
    stream = opener("paced")
    stream.start_group("g", list("abcde"))
    stream.finish("b", 0.5)
    page = stream.running(2)
    assert page["id"].tolist() == ["a", "c"]
    assert stream.running(5, after=page["position"].iloc[-1])["id"].tolist() == ["d", "e"]
    for name in ("Ärzte", "Örzte", "ärzte 2", "mail"):
        opener("paced", name, create=True)
    assert ai.list_streams(storage, after="checkout", limit=2) == ["mail", "Ärzte"]
    assert ai.list_streams(storage, matching=" ÄRZ", limit=2) == ["Ärzte", "ärzte 2"]


def test_the_path_of_wealth_ends_where_the_stream_stands(opener):
    stream = opener("paced")
    stream.start("late")
    stream.test_many({"id": range(50), "p_value": [0.9] * 50})
    stream.finish("late", 0)
    assert stream.wealth_path(5)["wealth"].iloc[-1] == stream.status().wealth


def test_a_history_with_a_key_for_each_test_stays_narrow():
    stream = ai.open_stream("s", "sqlite://", "paced")
    contexts = {number: {f"key{number}": number} for number in range(1500)}
    stream.start_group("g", contexts, {"team": "cart"})
    history = stream.history()
    assert history.attrs["context"] == ["team"]
    assert load(history["other_context"][1200]) == {"key1200": 1200}


def test_experiments_are_found_by_their_latest_event(opener):
    stream = opener("paced")

    def record(name, verdict, day):
        about = {"started_at": datetime(2024, 1, day, tzinfo=UTC), "context": {"team": name[0]}}
        stream.ledger.write(
            lambda it: it.add_experiment(name, "look", {}, verdict=verdict, **about)
        )

    def names(limit=9, after=None, **filters):
        snapshot, wanted = stream.ledger.begin().snapshot, search.Filter.of(**filters)
        return [each.test_id for each in search.experiments(snapshot, wanted, limit, True, after)]

    for day, name in enumerate(["a1", "b1", "a2", "a3"], 1):
        record(name, "keep running", day)
    record("a1", "ship", 1)
    stream.test("a1", 0.5)
    assert names() == ["a3", "a2", "b1", "a1"]
    assert names(2, "a3") == ["a2", "b1"]
    assert names(outcome="keep running", context={"team": "a"}, until="2024-01-04") == ["a2"]
    snapshot = stream.ledger.begin().snapshot
    assert search.verdict_counts(snapshot) == {"keep running": 3, "ship": 1}
    assert snapshot.experiments(["a1", "a2", "c"])["a1"] == snapshot.experiment_log("a1")[1]
    with pytest.raises(ai.VerificationError, match="holds no state"):
        stream.verify()  # the log and its index are sound, but these states are made up
