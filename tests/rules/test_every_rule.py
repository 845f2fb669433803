"""The checks that every registered rule must pass, each against its own declaration."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import alphainvest as ai
from alphainvest.records import Look
from alphainvest.rules import make_rule, names, rule_class
from tests.rules.declared import allows, learns, options_for
from tests.rules.driving import drive

pytestmark = pytest.mark.filterwarnings("ignore:.*level of 1 or more")

RULES = names()
LIVE = [name for name in RULES if rule_class(name).final]
USES = ["alone", "overlap", "groups", "lags"]


def cases(rules, uses):
    return [(name, use) for name in rules for use in uses if allows(name, use)]


def history(use, count=150, seed=0):
    """Simulated tests, with runs of zeros and p-values on the rules' thresholds."""
    random = np.random.default_rng(seed)
    x, row = random.random(count), np.arange(count)
    p = ndtr(-random.standard_normal(count) - 4 * (random.random(count) < x))
    p = np.where(random.random(count) < 0.15, random.choice([0, 0.25, 0.5, 1, 1e-300], count), p)
    p[60:85] = 0
    frame = pd.DataFrame({"id": row.astype(str), "p_value": p, "x": x})
    timing = {
        "alone": {},
        "overlap": {"decision_time": row + 1 + random.integers(0, 12, count)},
        "groups": {"group": np.sort(random.integers(0, count // 4, count)).astype(str)},
        "lags": {"lag": row % 5},
    }
    return frame.assign(**timing[use])


@pytest.mark.parametrize(("name", "use"), cases(RULES, USES))
def test_levels_are_probabilities_and_wealth_is_never_negative(name, use):
    for p in (None, 0.0, 1.0, 0.4):
        frame = history(use) if p is None else history(use).assign(p_value=p)
        result = ai.replay(frame, context=["x"], **options_for(name))
        assert result.level.between(0, 1).all()
        assert result.wealth.between(0, np.inf, inclusive="left").all()
        assert result.rejected.any() or p in (1.0, 0.4)


@pytest.mark.parametrize("name", RULES)
def test_an_empty_history_has_no_decisions(name):
    assert len(ai.replay(np.array([]), **options_for(name))) == 0


@pytest.mark.parametrize(("name", "use"), cases(LIVE, USES))
def test_no_level_uses_a_later_row_or_an_outcome_that_is_not_out_yet(name, use):
    frame, row = history(use), 108
    hidden = {
        "alone": lambda: frame.index >= row,
        "overlap": lambda: frame.decision_time > row,
        "groups": lambda: (frame.index >= row) | (frame.group == frame.group[row]),
        "lags": lambda: frame.index >= row - frame.lag[row],
    }[use]()
    levels = ai.replay(frame, context=["x"], **options_for(name)).level[: row + 1]
    for p in (0.0, 0.4, 0.9):
        other = frame.assign(p_value=frame.p_value.mask(hidden, p))
        other.loc[row + 1 :, "x"] = p
        changed = ai.replay(other, context=["x"], **options_for(name))
        np.testing.assert_array_equal(changed.level[: row + 1], levels)


@pytest.mark.parametrize("name", sorted(set(RULES) - set(LIVE)))
def test_a_rule_that_revises_only_adds_discoveries_and_is_never_stored(name, tmp_path):
    frame = history("overlap")
    whole, part = (ai.replay(rows, **options_for(name)) for rows in (frame, frame[:70]))
    np.testing.assert_array_equal(part.rejected, whole.rejected_at[:70].between(1, 70))
    with pytest.raises(ai.InputError, match="replay"):
        ai.open_stream("s", tmp_path / "tests.db", rule=name)


@pytest.mark.parametrize(
    "name", [name for name in LIVE if allows(name, "abandoning") and not learns(name)]
)
def test_splitting_the_events_changes_nothing(name):
    frame, rule = history("overlap"), make_rule(name, **rule_class(name).example)
    release = frame.decision_time if allows(name, "overlap") else None
    whole, split = (
        drive(rule, frame.p_value, release, range(3, 150, 11), together=1, **how)
        for how in ({}, {"pieces": 300, "fuse": False})
    )
    np.testing.assert_array_equal(whole[0].level, split[0].level)
    np.testing.assert_array_equal(whole[2], split[2])


def calls_for(name, use, frame):
    """The calls that send a frame to a stream, each a function of the stream."""
    if use == "groups":
        return [
            lambda stream, rows=rows: stream.test_many(rows, context=["x"])
            for _, rows in frame.groupby("group", sort=False)
        ]
    calls = []
    for row in frame.itertuples():
        if use == "alone":
            calls.append(lambda stream, r=row: stream.test(r.id, r.p_value, context={"x": r.x}))
            continue
        calls.append(lambda stream, r=row: stream.start(r.id, context={"x": r.x}))
        for r in frame[frame.decision_time.clip(upper=len(frame)) == row.Index + 1].itertuples():
            calls.append(
                lambda stream, r=r: (
                    stream.abandon(r.id) if np.isnan(r.p_value) else stream.finish(r.id, r.p_value)
                )
            )
    return calls


@pytest.mark.parametrize(("name", "use"), cases(LIVE, ["alone", "overlap", "groups"]))
def test_a_live_stream_equals_its_replay_however_often_it_is_reopened(name, use, tmp_path):
    frame, options = history(use)[:90], options_for(name)
    if use == "overlap":
        frame = frame.assign(p_value=frame.p_value.mask(frame.index % 9 == 4), status="abandoned")
    calls, storage = calls_for(name, use, frame), tmp_path / "tests.db"
    for part in np.array_split(calls, 5):
        with ai.open_stream("s", storage, **options) as stream:
            for call in part:
                call(stream)
    with ai.open_stream("s", storage, **rule_class(name).example) as stream:
        stream.verify()
        live, status = stream.history(), stream.status()
        assert stream.explain("70").level == live.level[70]
    for replayed in (frame, live.drop(columns=["level", "rejected", "wealth"])):
        result = ai.replay(replayed, context=["x"], **options)
        np.testing.assert_allclose(live.level, result.level, rtol=1e-9)
        np.testing.assert_array_equal(live.rejected, result.rejected)
        assert status.guarantee == result.attrs["guarantee"]


@pytest.mark.parametrize("name", [name for name in LIVE if allows(name, "peeking")])
def test_the_next_level_is_what_a_test_gets_and_a_peek_decides_as_a_finish_does(name, tmp_path):
    with ai.open_stream("s", tmp_path / "tests.db", **options_for(name)) as stream:
        expected, level = stream.status().next_level, stream.start("a").level
        assert level == expected
        assert stream.status().running == 1
        look = Look(size=10, final=False, design={})
        decision = stream.peek("a", ai.Evidence(level * 0.9, look=look))
        rejected = ai.replay([level * 0.9], **options_for(name)).rejected[0]
        assert decision.rejected == rejected
        assert decision.status == ("finished" if rejected else "running")


@pytest.mark.parametrize("name", ai.rules.names())
def test_a_guarantee_is_flagged_just_if_it_speaks_of_conservative_nulls(name):
    example = ai.rules.rule_class(name).example
    made = [ai.rules.make_rule(name, **example)]
    if hasattr(made[0], "conservative_nulls"):
        made.append(ai.rules.make_rule(name, conservative_nulls=True, **example))
    for rule in made:
        guarantee = rule.guarantee_for(ai.rules.StreamFacts())
        says_so = "conservative" in guarantee.assumption or "convex" in guarantee.assumption
        assert guarantee.conservative_nulls == says_so
