import pytest

import alphainvest as ai
from alphainvest.stream.settings import Settings
from tests.simulated import CONTEXT, assert_same_decisions, simulated


def test_the_default_is_a_contextual_stream_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ai.open_stream("s") as stream:
        assert (stream.rule, stream.alpha) == ("contextual", 0.05)
    assert ai.list_streams(tmp_path / "alphainvest.db") == ["s"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "lord++"}, "rule 'paced', not 'lord\\+\\+'"),
        ({"alpha": 0.05}, "alpha 0.1, not 0.05"),
        ({"seed": 1}, "seed 0, not 1"),
        ({"horizon": 9}, "horizon None, not 9"),
        ({"max_level": 0.1}, "max_level 0.2, not 0.1"),
    ],
)
def test_settings_that_contradict_the_stored_ones_are_refused(tmp_path, options, message):
    path = tmp_path / "a.db"
    ai.open_stream("s", path, "paced", 0.1, max_level=0.2).close()
    with pytest.raises(ai.ConflictError, match=message):
        ai.open_stream("s", path, **options)
    with ai.open_stream("s", path, "paced", 0.1, 0, max_level=0.2) as stream:
        assert stream.status().settings["max_level"] == 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "safron"}, "did you mean 'saffron'"),
        ({"alpha": 5}, "alpha is 5"),
        ({"horizn": 5}, "no option 'horizn'"),
        ({"rule": "online-bh"}, "decisions are final"),
        ({"rule": "lord++", "history": simulated(5)}, "does not learn"),
        ({"create": False}, "there is no stream 's'"),
    ],
)
def test_a_refused_opening_leaves_no_file(tmp_path, options, message):
    with pytest.raises(ai.AlphaInvestError, match=message):
        ai.open_stream("s", tmp_path / "a.db", **options)
    assert not list(tmp_path.iterdir())


def test_streams_in_one_database_are_apart(opener, storage):
    first, second = opener("lord++", "b"), opener("lord++", "a")
    first.test("x", 0)
    assert not second.test("x", 0.5).rejected
    assert ai.list_streams(storage) == ["a", "b"]


def test_a_stream_from_another_version_of_its_rule_is_refused(opener, monkeypatch):
    def newer(rule, history):
        return Settings(rule.name, 99, rule.settings)

    with monkeypatch.context() as patch:
        patch.setattr("alphainvest.stream.settings.Settings.of", newer)
        opener("paced", create=True)
    with pytest.raises(ai.StorageError, match="version 99 of paced"):
        opener()


def test_a_history_is_stored_and_its_tests_are_refused(opener):
    past, frame = simulated(600, seed=1), simulated(90)
    opener(history=past).test_many(frame[:30], CONTEXT)
    stream = opener()
    stream.test_many(frame, CONTEXT)
    assert_same_decisions(stream.history(), ai.replay(frame, context=CONTEXT, history=past))
    assert next(iter(stream.features())) == "promise"
    with pytest.raises(ai.InputError, match=r"'s1-3' .* is in the history too"):
        stream.test("s1-3", past["p_value"][3])
    stream.test("s1-3", 0.5)
    opener(history=past)
    with pytest.raises(ai.ConflictError, match="has history"):
        opener(history=past[1:])


def test_another_stream_serves_as_history_even_once_it_has_grown():
    past, frame = ai.open_stream("past", "sqlite://", "paced"), simulated(20)
    past.test_many(simulated(300, seed=1), CONTEXT)
    past.start("running")
    expected = ai.replay(frame, context=CONTEXT, history=simulated(300, seed=1))
    stream = ai.open_stream("new", past.ledger.database, history=past)
    past.test("later", 0.5)
    ai.open_stream("new", past.ledger.database, history=past)
    assert_same_decisions(stream.test_many(frame, CONTEXT), expected)
