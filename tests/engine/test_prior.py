import zlib

import numpy as np
import pandas as pd
import pytest

import alphainvest as ai
from alphainvest.engine import prior
from alphainvest.engine.prior import Prior


def table(seed, count=300):
    random = np.random.default_rng(seed)
    p_value = random.random(count) ** random.choice([1, 40], count)
    return pd.DataFrame({"id": range(count), "p_value": p_value})


@pytest.mark.parametrize(("digits", "columns"), [(10, ["id"]), (3, ["id"]), (10, [])])
def test_a_rounded_copy_of_the_tests_is_no_history(digits, columns):
    frame = pd.DataFrame({"id": range(300), "p_value": np.random.default_rng(0).random(300)})
    frame = frame[[*columns, "p_value"]]
    with pytest.raises(ai.InputError, match="in the history too"):
        ai.replay(frame, history=frame.round(digits))


def test_one_test_that_was_rounded_is_found():
    earlier = Prior(["a"], [0.1234567891], [{}])
    with pytest.raises(ai.InputError, match="'a' with p_value"):
        earlier.check_apart(["a"], np.array([0.12345678912345]))


@pytest.mark.parametrize("columns", [["id"], []])
def test_other_tests_may_reuse_the_ids(columns):
    ours, earlier = (table(seed, 5000)[[*columns, "p_value"]] for seed in (0, 1))
    ids = [str(each) for each in ours["id"]] if columns else None
    assert Prior.read(earlier).check_apart(ids, ours["p_value"].to_numpy()) is None


def test_a_stored_history_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(prior, "MAX_HISTORY_BYTES", 1 << 20)
    with pytest.raises(ai.LimitError, match="more than 1 MB"):
        Prior.load(zlib.compress(b" " * (2 << 20)))
