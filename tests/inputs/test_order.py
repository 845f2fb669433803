import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alphainvest as ai
from alphainvest.inputs.order import order_events
from alphainvest.inputs.table import check_tests
from alphainvest.rules.events import ABANDON, FINISH, KINDS, START


def story(**columns):
    """The events as text: a lower-case letter starts that row's test, and its capital ends it."""
    count = len(next(iter(columns.values())))
    order = order_events(check_tests(pd.DataFrame({"p_value": [0.5] * count} | columns)))
    letters = pd.Series(list("abcdefghijklmnop"[:count])).iloc[order.rows].tolist()
    return "".join(
        letters[row] * bool(kind & START)
        + letters[row].upper() * (kind == ABANDON or kind >= FINISH)
        for row, kind in (divmod(event, KINDS) for event in order.events.tolist())
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"started_at": ["2024-03-01", "2024-01-01", "2024-01-01"]}, "bBcCaA"),
        ({"finished_at": [2, 1]}, "bBaA"),
        ({"started_at": [1, 2, 3], "finished_at": [None, 3, 3]}, "abBcCA"),
        ({"started_at": [1, 2], "finished_at": [None, None]}, "abAB"),
        ({"started_at": ["2024-01-01T01:00+02:00", "2024-01-01T00:00Z"]}, "aAbB"),
        ({"group": ["g", "g", None, "", 7, "7"]}, "abABcCdDefEF"),
        ({"batch": [1, 1, 2]}, "abABcC"),
        ({"group": ["g", "g"], "started_at": [1, 1], "finished_at": [1, 1]}, "abAB"),
        ({"decision_time": [2, 2, 9, 4]}, "abABcdCD"),
        ({"lag": [0, 1, 1, 0]}, "abAcBCdD"),
        ({"lag": [0, 1, 0], "decision_time": [1, 3, 3]}, "abAcBC"),
        (
            {"p_value": [None, None, None, 1], "status": ["running", "invalid", "Abandoned", 3]},
            "acCdD",
        ),
    ],
)
def test_the_order_comes_from_the_table(columns, expected):
    assert story(**columns) == expected


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=12))
def test_events_run_in_time_order_and_ties_keep_row_order(spans):
    moments = [(start, row, 0) for row, (start, _) in enumerate(spans)]
    moments += [(start + length, row, 1) for row, (start, length) in enumerate(spans)]
    expected = "".join(chr(97 + row - 32 * ends) for _, row, ends in sorted(moments))
    starts, finishes = [start for start, _ in spans], list(map(sum, spans))
    assert story(started_at=starts, finished_at=finishes) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"group": ["g", "h", "g"]}, "row 3: group 'g' .* row 1 has already ended"),
        ({"group": ["g", "g"], "started_at": [1, 3], "finished_at": [2, 4]}, "row 2: group 'g'"),
        ({"started_at": [1, 3], "finished_at": [2, 2]}, "row 2: finished_at 2 is before"),
        ({"started_at": [1, None]}, "row 2: started_at is missing"),
        ({"started_at": ["01/02/2024"]}, "row 1: started_at is '01/02/2024'"),
        ({"started_at": [1], "finished_at": ["2024-01-01"]}, "both be times"),
        ({"decision_time": [1, 1]}, "row 2: decision_time is 1"),
        ({"lag": [0, 0, 2]}, "row 3: lag is 2 after a lag of 0"),
        ({"lag": [0, 0.5]}, "row 2: lag is 0.5"),
    ],
)
def test_an_impossible_order_is_named(columns, message):
    with pytest.raises(ai.InputError, match=message):
        story(**columns)
