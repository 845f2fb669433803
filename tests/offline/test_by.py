import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.offline.by import replay_by


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 1)), min_size=1, max_size=40))
def test_each_stream_is_decided_as_if_alone_and_rows_keep_their_order(rows):
    frame = pd.DataFrame(rows, columns=["team", "p_value"], index=[7] * len(rows))
    result = replay_by(frame, "team", rule="saffron", alpha=0.2)
    pd.testing.assert_frame_equal(result[["team", "p_value"]], frame)
    for team, own in frame.groupby("team"):
        alone = ai.replay(own, rule="saffron", alpha=0.2)
        assert result[result.team == team].level.tolist() == alone.level.tolist()
    assert result.attrs["streams"] == frame.team.nunique()


def test_an_id_may_repeat_in_another_stream():
    frame = {"team": ["a", "b"], "id": ["x", "x"], "p_value": [1e-9, 0.5]}
    assert replay_by(frame, "team", rule="paced").rejected.tolist() == [True, False]


def test_an_error_names_the_stream_and_the_row_of_the_whole_table():
    frame = {"team": ["a", "a", "b", "b"], "p_value": [0.1, 0.2, 0.3, 1.5]}
    with pytest.raises(ai.InputError, match=r"row 4: p_value is 1.5"):
        replay_by(frame, "team", rule="paced")


def test_a_test_with_no_stream_is_refused():
    with pytest.raises(ai.InputError, match="row 2: team is empty"):
        replay_by({"team": ["a", None], "p_value": [0.1, 0.2]}, "team", rule="paced")
    with pytest.raises(ai.InputError, match="no column 'tem'"):
        replay_by({"team": ["a"], "p_value": [0.1]}, "tem", rule="paced")


def test_a_column_named_group_names_streams_and_forms_no_groups():
    frame = pd.DataFrame({"group": list("abab"), "p_value": [1e-9, 0.2, 0.3, 0.4]})
    result = replay_by(frame, "group", rule="paced")
    assert result.columns.tolist() == ["group", "p_value", "level", "rejected", "wealth"]
    assert result.attrs["guarantee"].controls == "FDR"


def test_the_guarantee_is_the_weakest_of_any_stream():
    frame = {"team": list("aabb"), "group": list("xyzz"), "p_value": [0.1] * 4}
    assert replay_by(frame, "team", rule="paced").attrs["guarantee"].controls == "mFDR"


def test_an_array_of_context_is_split_with_the_tests():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"team": list("ab") * 100, "p_value": random.random(200) ** 6})
    context = random.normal(size=(200, 2))
    result = replay_by(frame, "team", context=context)
    assert (
        result.level[1::2].tolist() == ai.replay(frame[1::2], context=context[1::2]).level.tolist()
    )


def test_no_rows_give_no_rows():
    result = replay_by(pd.DataFrame({"team": [], "p_value": []}), "team", rule="paced")
    assert (len(result), result.attrs["streams"]) == (0, 0)


def test_the_guarantee_says_that_it_holds_for_each_stream_alone():
    frame = pd.DataFrame({"team": ["a", "b", "c"], "p_value": [0.1, 0.2, 0.3]})
    guarantee = replay_by(frame, "team", rule="paced").attrs["guarantee"]
    assert str(guarantee).startswith("FDR (in each stream, and not over them all), if")
    assert guarantee.bound.allowance == 3
    assert replay_by(frame, "team", rule="lord3").attrs["guarantee"].bound is None
    assert replay_by(frame[:1], "team", rule="paced").attrs["guarantee"].limit == ""
