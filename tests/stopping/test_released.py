"""Tests that release 0.1 started finish under its sequential test.

That release wrote the stored database: `look(n)` for n = 1 and 2, at the test "running".
"""

import gzip
from pathlib import Path

import pytest

import alphainvest as ai

# What release 0.1 answered to looks 1 to 4.
P_VALUES = [1.0, 1.0, 0.7152407582011964, 0.017549266120202474]


def look(number):
    control = {"count": 5000 * number, "successes": 500 * number}
    treatment = control | {"successes": 540 * number}
    return ai.ab.sequential(control, treatment, planned_size=40_000)


@pytest.fixture
def stream(tmp_path):
    stored = Path(__file__).parent / "stored" / "release-0.1.db.gz"
    (tmp_path / "old.db").write_bytes(gzip.decompress(stored.read_bytes()))
    with ai.open_stream("site", tmp_path / "old.db") as stream:
        yield stream


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_running_test_answers_retries_and_finishes_as_it_began(stream, upgraded):
    if upgraded:
        stream.upgrade()
    answers = [stream.peek("running", look(number)) for number in (1, 2, 3, 4)]
    assert [answer.p_value for answer in answers] == pytest.approx(P_VALUES, rel=1e-12)
    assert answers[-1].status == "finished"
    assert look(4).p_value < 0.7 * P_VALUES[-1]
    assert len(stream.looks("running")) == 4
    stream.verify()


def test_a_new_test_in_a_stream_that_was_not_upgraded_keeps_the_old_rules(stream):
    stream.start("new")
    assert stream.peek("new", look(4)).p_value == pytest.approx(P_VALUES[-1], rel=1e-12)
