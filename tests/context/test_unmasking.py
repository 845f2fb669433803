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


def test_version_1_keeps_its_mask(masks):
    ai.replay(frame_for("a group"), context=["x0"], version=1)
    assert masks == [True] * 5


def test_keys_that_never_repeat_do_not_fill_memory():
    records = [{"team": "a", f"key{i}": 1.0} for i in range(20_000)]
    context = Context.for_fitting(records)
    assert (len(context.keys), "team" in context.keys) == (100, True)
