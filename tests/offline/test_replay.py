import numpy as np
import pandas as pd
import pytest

import alphainvest as ai
from tests.shared import shared
from tests.simulated import CONTEXT, assert_same_decisions, simulated


def test_results_keep_the_inputs_rows_index_and_columns():
    frame = simulated(50).assign(started_at=np.arange(50), level="own")
    shuffled = frame.sample(frac=1, random_state=0)
    result = ai.replay(shuffled, "saffron")
    assert result.index.equals(shuffled.index)
    assert result["level_input"].eq("own").all()
    assert_same_decisions(result.sort_index(), ai.replay(frame["p_value"].to_numpy(), "saffron"))
    assert shuffled["level"].eq("own").all()


def test_the_result_shares_no_memory_with_the_input():
    p_values = np.array([0.1, 0.2])
    frame = pd.DataFrame({"p_value": p_values, "users": [1.0, 2.0]})
    from_array, from_frame = ai.replay(p_values, "paced"), ai.replay(frame, "paced")
    p_values[0] = from_frame.loc[0, "users"] = 0
    assert (from_array["p_value"][0], frame["users"][0]) == (0.1, 1)


def test_only_the_named_columns_are_context():
    frame = simulated(200)
    named = ai.replay(frame.assign(leak=frame["p_value"]), context=CONTEXT)
    assert_same_decisions(named, ai.replay(frame["p_value"], context=frame[CONTEXT]))
    assert set(named.attrs["features"]) <= set(CONTEXT)
    assert not np.allclose(named["level"], ai.replay(frame)["level"])


def test_no_tests_give_no_rows():
    assert list(ai.replay([]).columns) == ["p_value", "level", "rejected", "wealth"]


@pytest.mark.parametrize(
    ("tests", "options", "message"),
    [
        ([0.1, 1.3], {}, r"row 2: p_value is 1\.3"),
        ([0.1, np.nan], {}, "row 2: p_value is missing"),
        ([0.1, "<0.001"], {}, "row 2: p_value is '<0.001'"),
        ([True, False], {}, "row 1: p_value is True"),
        (np.zeros((2, 2)), {}, "one column"),
        ("tests.csv", {}, "read_tests"),
        ({"size": [0.1]}, {}, "no column is named p_value; the columns are 'size'"),
        ({"id": ["a", "b", "a"], "p_value": 0.1}, {}, "row 3: id 'a' is also on row 1"),
        ({"id": ["a", ""], "p_value": 0.1}, {}, "row 2: id is empty"),
        ({"p_value": [0.1], "tags": [["a"]]}, {"context": ["tags"]}, "row 1: context 'tags'"),
        ([0.1], {"context": ["p_value"]}, "the outcome"),
        ([0.1], {"context": np.zeros((2, 1))}, "2 rows for 1 tests"),
        ([0.1], {"rule": "lord"}, "no rule 'lord'"),
        (pd.DataFrame({"p_value": [2]}, pd.Index([9], name="row")), {}, "row 9"),
    ],
)
def test_bad_input_is_named(tests, options, message):
    with pytest.raises(ai.InputError, match=message):
        ai.replay(tests, **options)


@pytest.mark.parametrize("drop", [[], ["id"]])
def test_a_history_that_shares_tests_is_refused(drop):
    frame = simulated(200).drop(columns=drop)
    with pytest.raises(ai.InputError, match="in the history too"):
        ai.replay(frame[95:], context=CONTEXT, history=frame[:100])
    assert len(ai.replay(frame[100:], context=CONTEXT, history=frame[:100])) == 100


def test_rounded_p_values_that_coincide_are_no_shared_tests():
    past, new = (simulated(500, seed)["p_value"].round(3) for seed in (1, 2))
    assert len(ai.replay(new, history=past)) == 500
    with pytest.raises(ai.InputError, match="in the history too"):
        ai.replay(new, history=new)


def test_real_streams_give_the_published_rules_known_counts():
    upworthy = pd.read_csv(shared("data/ab/upworthy_tests.csv.gz"))
    airway = pd.read_csv(shared("data/streams/airway.csv.gz"))
    assert ai.replay(upworthy, "lord++", 0.1)["rejected"].sum() == 1159
    assert ai.replay(airway, "saffron", 0.1)["rejected"].sum() == 3613
    assert ai.replay(airway, "addis", 0.1)["rejected"].sum() == 4565
