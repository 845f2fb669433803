"""The learner drops its mask just when the stream's use has left only mFDR."""

import numpy as np
import pytest

import alphainvest as ai
from alphainvest.context import learner
from alphainvest.context.masking import mask
from alphainvest.context.table import Context
from tests.context.streams import simulate

COUNT = 70
ROWS = np.arange(COUNT)
PAIR = np.where(np.isin(ROWS, (20, 21)), "pair", None)
APART = np.where(np.isin(ROWS, (20, 22)), "apart", None)
INDEPENDENT = {
    "alone": {},
    "overlap": {"decision_time": ROWS + 4},
    "groups of one": {"group": ROWS},
    "lags of 0": {"lag": 0},
}
DEPENDENT = {
    "a group": {"group": PAIR},
    "a group started apart": {"group": APART, "decision_time": ROWS + 4},
    "a lag": {"lag": (ROWS == 20) * 1},
    "a peek": {"peeked": ROWS == 20},
    "abandoning": {"status": np.where(ROWS == 20, "abandoned", "finished")},
}


def frame_for(use):
    frame = simulate(COUNT, 0).assign(id=ROWS, **(INDEPENDENT | DEPENDENT)[use])
    if use == "abandoning":
        frame.loc[20, "p_value"] = np.nan
    return frame


@pytest.fixture
def masks(monkeypatch):
    """Whether each fit was masked."""
    seen = []
    monkeypatch.setattr(learner, "mask", lambda *given: seen.append(given[2]) or mask(*given))
    return seen


@pytest.mark.parametrize("use", INDEPENDENT | DEPENDENT)
def test_the_mask_stays_just_as_long_as_fdr_does(use, masks):
    result = ai.replay(frame_for(use), context=["x0"])
    has_fdr = result.attrs["guarantee"].controls == "FDR"
    assert has_fdr == (use in INDEPENDENT)
    assert (masks[0], masks[-1]) == (True, has_fdr)


@pytest.mark.parametrize("use", ["groups of one", *DEPENDENT])
@pytest.mark.parametrize("size", [1, 16, COUNT])
def test_any_splitting_into_calls_gives_the_levels_of_a_replay(use, size):
    frame = frame_for(use)
    with ai.open_stream("s", "sqlite://") as stream:
        if "decision_time" in frame and size < COUNT:
            one_by_one(stream, frame)
        else:
            for _, rows in frame.groupby(np.where(ROWS == 21, 20, ROWS) // size):
                stream.test_many(rows, context=["x0"])
        levels = stream.history()["level"]
    np.testing.assert_array_equal(levels, ai.replay(frame, context=["x0"])["level"])


def one_by_one(stream, frame):
    for row in frame.itertuples():
        stream.start(row.id, {"x0": row.x0}, row.group if isinstance(row.group, str) else None)
        if row.id >= 3:
            stream.finish(row.id - 3, frame["p_value"][row.id - 3])


def test_a_change_before_any_test_keeps_fdr_and_the_mask_and_a_later_one_neither(masks):
    frame = frame_for("alone")
    with ai.open_stream("s", "sqlite://", create=True) as stream:
        stream.change(alpha=0.1)
        stream.test_many(frame[:30], context=["x0"])
        before = stream.status()
        assert (before.guarantee.controls, all(masks)) == ("FDR", True)
        stream.change(alpha=0.02)
        assert stream.status().next_level < before.next_level / 3
        stream.test_many(frame[30:], context=["x0"])
        assert (stream.status().guarantee.controls, masks[-1]) == ("mFDR", False)
        assert stream.verify()


def test_the_assumption_of_conservative_nulls_is_dropped_from_the_next_test_on():
    history = simulate(500, 1).assign(p_value=lambda frame: frame["p_value"] ** 0.3)
    options = {"history": history, "context": ["x0"], "conservative_nulls": True}
    with ai.open_stream("s", "sqlite://", **options) as stream:
        stream.start("before")
        stream.change(conservative_nulls=False)
        stream.start("after")
        before, after = (stream.explain(id).factors["window_high"] for id in ("before", "after"))
    assert before < after == 1


def test_a_long_history_lets_a_new_stream_spend_sooner():
    def first_level(count):
        history = simulate(count, 1, chance=lambda x: 0.1)[["p_value"]]
        return ai.replay([0.5], history=history)["level"][0]

    assert first_level(2000) > 1.5 * ai.replay([0.5])["level"][0]


def test_version_1_keeps_its_mask(masks):
    ai.replay(frame_for("a group"), context=["x0"], version=1)
    assert masks == [True] * 5


def test_keys_that_never_repeat_do_not_fill_memory():
    records = [{"team": "a", f"key{i}": 1.0} for i in range(20_000)]
    context = Context.for_fitting(records)
    assert (len(context.keys), "team" in context.keys) == (100, True)
