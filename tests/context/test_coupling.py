"""Steps 2 and 3 of the proof in docs/guarantees.md, on whole streams with the real learner."""

import numpy as np
import pytest

from alphainvest.context import learner
from alphainvest.context.learning import Past
from alphainvest.context.masking import Seen, mask
from alphainvest.rules.contextual import Contextual
from alphainvest.rules.terms import CAP, HIGH, LOW
from tests.context.streams import context_of, run, simulate

COUNT = 130
ROWS = np.arange(COUNT)
USES = {
    "alone": ({}, {}),
    "overlapping": ({}, {"release": ROWS + np.random.default_rng(0).integers(1, 9, COUNT)}),
    "weighted": ({}, {"prior_weight": 0.5 + ROWS % 3}),
    "version 1": ({"version": 1}, {}),
    "horizon": ({"horizon": 100}, {}),
    "conservative": ({"conservative_nulls": True}, {}),
}


def paying(rule, tests):
    hidden = rule.hidden(tests.position, tests.terms, tests.value)
    return np.flatnonzero(hidden & (tests.value > tests.terms[:, CAP]))


def with_p_value(frame, row, value):
    return frame.assign(p_value=np.where(row == ROWS, value, frame["p_value"]))


def worlds(use, seed):
    """A stream in which an early test pays, and the same stream with that p-value at 0."""
    options, timing = USES[use]
    rule, frame = Contextual(alpha=0.2, seed=seed, **options), simulate(COUNT, seed)
    pays, _ = run(rule, frame, **timing)
    row = paying(rule, pays)[0]
    assert row < COUNT / 2
    return pays, run(rule, with_p_value(frame, row, 0.0), **timing)[0]


@pytest.fixture
def unmasked(monkeypatch):
    """The same account and terms, with a learner that sees every p-value."""

    def peek(rule, past, masked):
        return mask(rule, past, False)

    monkeypatch.setattr(learner, "mask", peek)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("seed", range(3))
def test_turning_a_payment_into_a_discovery_lowers_no_level(use, seed):
    pays, rejects = worlds(use, seed)
    assert np.array_equal(pays.terms, rejects.terms)
    assert np.all(rejects.level >= pays.level * (1 - 1e-12))
    assert rejects.rejected.sum() > pays.rejected.sum()


@pytest.mark.parametrize("use", ["alone", "overlapping"])
def test_without_the_mask_some_level_falls(use, unmasked):
    pairs = (worlds(use, seed) for seed in range(3))
    assert any(np.any(rejects.level < 0.99 * pays.level) for pays, rejects in pairs)


def redrawn(use, seed):
    """A stream, and the same with its first discovery's p-value redrawn under the level."""
    options, timing = USES[use]
    rule, frame = Contextual(alpha=0.2, seed=seed, **options), simulate(COUNT, seed)
    before, models = run(rule, frame, **timing)
    row = np.flatnonzero(before.rejected)[0]
    value = np.random.default_rng(seed).uniform(0, before.level[row])
    return (before, models), run(rule, with_p_value(frame, row, value), **timing)


@pytest.mark.parametrize("use", USES)
def test_a_discovery_s_exact_p_value_changes_nothing(use):
    (before, models), (after, later_models) = redrawn(use, 4)
    assert models == later_models
    assert np.array_equal(before.terms, after.terms)
    assert np.array_equal(before.level, after.level)


def test_without_the_mask_a_discovery_s_exact_p_value_changes_later_terms(unmasked):
    (before, _), (after, _) = redrawn("alone", 4)
    assert not np.array_equal(before.terms, after.terms)


def test_a_discovery_s_coin_changes_neither_the_wealth_nor_what_the_learner_sees():
    frame = simulate(COUNT, 0)
    tests, _ = run(Contextual(alpha=0.2), frame)
    rows = np.flatnonzero(tests.rejected)
    found = Past(rows + 1, tests.value[rows], tests.terms[rows], context_of(frame).take(rows))
    finishes, wealths = rows * 4 + 2, set()
    for seed in range(30):
        rule = Contextual(alpha=0.2, seed=seed)
        assert np.isnan(mask(rule, found).p_value).all()
        wealths.add(rule.run(rule.initial_state(), finishes, tests, np.empty(len(rows)))[0])
    assert len(rows) > 5
    assert len(wealths) == 1


def test_the_learner_sees_every_p_value_but_the_hidden_and_the_abandoned():
    rule, frame = Contextual(alpha=0.2), simulate(COUNT, 1)
    tests, _ = run(rule, frame, abandoned=[7])
    seen = mask(rule, Past(tests.position, tests.value, tests.terms, context_of(frame)))
    assert seen.position.tolist() == [i for i in range(1, COUNT + 1) if i != 8]
    p_value, terms = tests.value[seen.position - 1], tests.terms[seen.position - 1]
    hidden, small = np.isnan(seen.p_value), p_value <= terms[:, CAP]
    inside = (p_value > terms[:, LOW]) & (p_value <= terms[:, HIGH])
    assert hidden[small].all()
    assert 0 < hidden[inside].mean() < 1
    assert np.array_equal(seen.p_value[~small & ~inside], p_value[~small & ~inside])


def test_the_learner_s_input_cannot_hold_a_small_p_value():
    one = np.ones(1)
    with pytest.raises(ValueError, match="must be hidden"):
        Seen(np.array([1]), one / 1000, one / 100, one / 4, one / 2, one, None)
