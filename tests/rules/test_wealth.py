"""The account of `paced`, `contextual` and `cautious`: its bound, its pace and its corrections."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

import alphainvest as ai
from alphainvest.errors import InputError
from alphainvest.rules import StreamFacts, Usage, make_rule, pool
from alphainvest.rules.events import ABANDON, FINISH, KINDS, START
from alphainvest.rules.terms import OPEN
from tests.rules.driving import drive, make_tests, release_by_batch

ALL = ("paced", "contextual", "cautious")
EARNING = ("paced", "contextual")
LEARNED = {"cap": 0.02, "chance": 0.2, "usual_level": 0.003}


def p_values(count, share, seed=0):
    random = np.random.default_rng(seed)
    return ndtr(-random.normal(size=count) - 3 * (random.random(count) < share))


class ByHand:
    """Runs one event at a time, as a ledger does."""

    def __init__(self, rule, count=50, **terms):
        self.rule, self.state, self.started = rule, rule.initial_state(), 0
        self.tests = make_tests(rule, np.ones(count), **LEARNED, **terms)

    def run(self, row, kind):
        events = np.array([row * KINDS + kind])
        self.state = self.rule.run(self.state, events, self.tests, np.empty(1))

    def start(self):
        self.started += 1
        self.run(self.started - 1, START)
        return self.started - 1

    def finish(self, row, p_value):
        self.tests.value[row] = p_value
        self.run(row, FINISH)

    def correct(self, action, row):
        test = (row + 1, self.tests.terms[row], self.tests.level[row], self.tests.stake[row])
        self.state = getattr(self.rule, action)(self.state, *test)

    def change(self, rule):
        self.state, self.rule = rule.take_over(self.rule, self.state), rule
        stored = self.tests.terms
        padding = np.tile(list(rule.terms.values())[stored.shape[1] :], (len(stored), 1))
        self.tests.terms = np.hstack([stored, padding])


@pytest.mark.parametrize("name", ALL)
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    wealth=st.floats(1e-6, 1e3), position=st.integers(1, 10**6), busy=st.floats(0, 1),
    together=st.sampled_from([1, 1, 2, 500]), weight=st.floats(0.02, 50),
    horizon=st.sampled_from([None, 1, 100, 10**6]), no_refund=st.booleans(),
)  # fmt: skip
def test_the_stake_and_what_remains_rise_with_the_wealth_and_no_term_moves(
    name, wealth, position, busy, together, weight, horizon, no_refund
):
    rule, worlds = make_rule(name, horizon=horizon), []
    for each in (wealth, 1.1 * wealth):
        hand = ByHand(rule, 1, together=together, prior_weight=weight, no_refund=no_refund)
        hand.state[0], hand.state[OPEN] = each, int(busy * (position - 1))
        hand.tests.position[0] = position
        hand.start()
        worlds.append(hand)
    poor, rich = worlds
    assert 0 < poor.tests.level[0] <= rich.tests.level[0] <= 0.05
    assert poor.tests.stake[0] <= rich.tests.stake[0]
    assert 0 <= poor.state[0] <= rich.state[0]
    assert np.array_equal(poor.tests.terms, rich.tests.terms)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("terms", [{}, {"no_refund": 1}, {"window_low": 0.1}])
def test_a_null_is_expected_to_lose_at_least_its_level(name, terms):
    count, rule = 100_000, make_rule(name, alpha=0.5)
    hand = ByHand(rule, 1, prior_weight=30, **terms)
    hand.start()
    level, stake, before = hand.tests.level[0], hand.tests.stake[0], hand.state[0]
    nulls = make_tests(rule, level + (1 - level) * (np.arange(count) + 0.5) / count)
    nulls.terms[:], nulls.level[:], nulls.stake[:] = hand.tests.terms, level, stake
    state = rule.run(hand.state, np.arange(count) * KINDS + FINISH, nulls, np.empty(count))
    loss_if_not_found = stake - (state[0] - before) / count
    assert (1 - level) * loss_if_not_found == pytest.approx(level, rel=0.02)


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["start"] * 4 + ["win", "lose", "abandon", "cancel", "retract", "change"]),
        st.sampled_from([0.01, 0.05, 0.1]),
    ),
    max_size=50,
)


@pytest.mark.parametrize("name", EARNING)
@pytest.mark.parametrize("version", [1, 2])
@settings(max_examples=60, derandomize=True, deadline=None)
@given(steps=STEPS)
def test_spending_stays_within_the_stated_bound_through_any_corrections(name, version, steps):
    hand = ByHand(make_rule(name, version), 51, no_refund=1, prior_weight=20)
    running, found, highest, spent = [hand.start()], [], 0.05, 0.0
    hand.change(make_rule(name))
    for action, alpha in steps:
        if action == "start":
            running.append(hand.start())
        elif action == "change":
            hand.change(make_rule(name, alpha=alpha))
            highest = max(highest, alpha)
        elif action == "retract" and found:
            hand.correct("retract", found.pop())
        elif action == "cancel" and running:
            hand.correct("cancel", running.pop(0))
        elif action == "abandon" and running:
            spent += hand.tests.stake[running[0]]
            hand.run(running.pop(0), ABANDON)
        elif action in ("win", "lose") and running:
            row = running.pop()
            hand.finish(row, 0.0 if action == "win" else 0.3)
            found += [row] * int(hand.tests.rejected[row])
            pays = not hand.tests.rejected[row] and (row > 0 or version == 2)
            spent += hand.tests.stake[row] * pays
        facts = StreamFacts(highest_alpha=highest, wealth=hand.state[0])
        bound = hand.rule.guarantee_for(facts).bound
        allowed = bound.alpha * (len(found) + bound.allowance)
        assert spent + hand.tests.stake[running].sum() <= allowed + 1e-12


@pytest.mark.parametrize("name", ALL)
def test_a_cancelled_test_gets_its_stake_back(name):
    hand = ByHand(make_rule(name))
    hand.correct("cancel", hand.start())
    assert (hand.state[0], hand.state[OPEN]) == (pytest.approx(0.05), 0)


@pytest.mark.parametrize("name", EARNING)
def test_a_debt_gives_levels_of_0_until_a_grant(name):
    hand = ByHand(make_rule(name), prior_weight=1000, no_refund=1)
    hand.finish(hand.start(), 0.0)
    for _ in range(3):
        hand.finish(hand.start(), 0.9)
    hand.correct("retract", 0)
    debt = hand.state[0]
    assert debt < 0
    hand.finish(row := hand.start(), 0.0)
    assert (hand.tests.level[row], hand.tests.rejected[row], hand.state[0]) == (0, False, debt)
    facts = StreamFacts(retracted=1, wealth=debt, next_level=0.0)
    assert "debt" in hand.rule.advice(facts)[0]
    assert hand.rule.guarantee_for(facts).bound.allowance == pytest.approx(1 - debt / 0.05)
    hand.state = hand.rule.grant(hand.state, 2)
    assert hand.state[0] == pytest.approx(debt + 0.1)
    assert hand.tests.level[hand.start()] > 0


@pytest.mark.parametrize("name", EARNING)
@pytest.mark.parametrize("first", [0.0, 0.3])
def test_an_upgrade_gives_the_wealth_that_version_2_would_have(name, first):
    hand = ByHand(make_rule(name, 1))
    hand.finish(hand.start(), first)
    running = hand.start()
    hand.change(make_rule(name))
    hand.finish(running, 0.0)
    assert hand.state[0] == pytest.approx(0.05 * (hand.tests.rejected.sum() + 1))
    assert hand.state[OPEN] == 0


@pytest.mark.parametrize("name", EARNING)
def test_an_open_test_earns_the_alpha_of_its_start(name):
    hand = ByHand(make_rule(name, alpha=0.1))
    row = hand.start()
    hand.change(make_rule(name, alpha=0.01))
    before = hand.state[0]
    hand.finish(row, 0.0)
    assert hand.state[0] - before == pytest.approx(0.1 + hand.tests.stake[row])


@pytest.mark.parametrize(
    ("name", "version", "words"), [("saffron", 1, "contextual"), ("paced", 1, "upgrade")]
)
def test_a_correction_with_no_valid_form_says_what_to_do(name, version, words):
    hand = ByHand(rule := make_rule(name, version))
    row = hand.start()
    for attempt in (
        lambda: rule.grant(hand.state, 1),
        lambda: hand.correct("cancel", row),
        lambda: hand.correct("retract", row),
        lambda: hand.change(make_rule(name, version, alpha=0.1)),
    ):
        with pytest.raises(InputError, match=words):
            attempt()


@pytest.mark.parametrize("rewards", [0, -1, np.nan, np.inf, True, "2"])
def test_a_bad_grant_is_refused(rewards):
    with pytest.raises(InputError, match="rewards is"):
        make_rule("paced").grant(make_rule("paced").initial_state(), rewards)


def test_neither_the_rule_nor_the_seed_can_change():
    old = make_rule("contextual")
    for new, words in ((make_rule("cautious"), "its rule"), (make_rule(old.name, seed=1), "seed")):
        with pytest.raises(InputError, match=words):
            new.take_over(old, old.initial_state())


@pytest.mark.parametrize(("name", "version"), [("paced", 3), ("cautious", 1), ("lond", "1")])
def test_an_unknown_version_is_refused(name, version):
    with pytest.raises(InputError, match="has no version"):
        make_rule(name, version)


def test_the_guarantee_says_what_a_correction_costs():
    def said(name, **facts):
        return str(make_rule(name).guarantee_for(StreamFacts(**facts)))

    assert said("paced").startswith("FDR, if")
    assert said("paced", granted=2).startswith("mFDR (E[false discoveries] ≤ 0.05 · (E[disc")
    assert "+ 3)" in said("paced", granted=2)
    assert "≤ 0.1 ·" in said("paced", usage=Usage.CHANGES, highest_alpha=0.1)
    assert said("contextual", retracted=1).startswith("mFDR, if")
    assert "cancelled" in said("paced", usage=Usage.CANCELS)
    assert "the time of the upgrade" in said("paced", usage=Usage.UPGRADES)
    assert said("cautious", granted=1).startswith("FDR (at most 0.1)")
    assert "retracted" in said("cautious", retracted=1)


@pytest.mark.parametrize("name", ["contextual", "cautious", "saffron", "fallback"])
def test_the_guarantee_names_the_practices_that_void_it(name):
    assumption = ai.replay([0.5], name).attrs["guarantee"].assumption
    assert "ordered, left out or marked invalid by its own result" in assumption
    assert ("sized from its level" in assumption) == (name in ("contextual", "saffron"))


def test_an_assumption_outlasts_the_option_that_made_it():
    usage = make_rule("paced").usage_of_change(make_rule("paced", conservative_nulls=True))
    guarantee = make_rule("paced").guarantee_for(StreamFacts(usage=usage))
    assert (guarantee.controls, "convex" in guarantee.assumption) == ("mFDR", True)


def test_pooled_streams_add_their_allowances():
    own = [
        make_rule("paced", alpha=0.1).guarantee_for(StreamFacts(granted=2)),
        make_rule("addis").guarantee_for(StreamFacts()),
    ]
    pooled = pool(own)
    assert (pooled.controls, pooled.bound.alpha, pooled.bound.allowance) == ("mFDR", 0.1, 3.5)
    assert "conservative" in pooled.assumption
    with pytest.raises(InputError, match="stream 3 controls FDX"):
        pool([*own, make_rule("suplord").guarantee_for(StreamFacts())])


def test_advice_is_true_of_the_rule_and_the_stream():
    def advice(name, version=None, horizon=None, **facts):
        rule = make_rule(name, version, horizon=horizon)
        low = {"tests": 100, "wealth": 1e-4, "next_level": 1e-6}
        return " ".join(rule.advice(StreamFacts(**low | facts)))

    assert advice("paced", next_level=0.001) == ""
    assert "A grant" in advice("paced")
    assert "Running" not in advice("paced")
    assert "Running tests (3)" in advice("paced", running=3)
    assert "Upgrading" in advice("paced", 1)
    assert not any(word in advice("alpha-spending") for word in ("earns", "grant", "Running"))
    assert "horizon of 100" in advice("contextual", horizon=100, next_level=0.01)
    assert "horizon of 100" in advice("lond", horizon=100, next_level=None)
    assert advice("contextual", horizon=101, next_level=0.01) == ""


@pytest.mark.parametrize("name", ALL)
def test_prior_weight_scales_a_level_and_a_learned_weight_replaces_the_learner_s(name):
    def level(**terms):
        return drive(make_rule(name), [0.3], **LEARNED, **terms)[0].level[0]

    assert level(prior_weight=2) == pytest.approx(2 * level(), rel=0.1)
    assert level(prior_weight=0) == 0
    assert level(prior_weight=1e300) <= 0.05
    assert level(weight=5, learned_weight=2, prior_weight=3) == level(prior_weight=6)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("horizon", [None, 50, 80])
def test_a_group_shares_the_wealth_equally(name, horizon):
    rule, release = make_rule(name, horizon=horizon), release_by_batch(np.zeros(50))
    together = np.arange(50, 0, -1)
    tests, wealth, _ = drive(rule, np.full(50, 0.9), release, together=together, **LEARNED)
    assert tests.level == pytest.approx(tests.level[0], rel=1e-9)
    assert wealth.min() > 0


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("terms", [1, 20, 500])
def test_a_group_that_fills_the_horizon_gets_about_bonferroni_s_level(name, terms):
    frame = pd.DataFrame({"p_value": np.full(terms, 0.5), "group": "fit"})
    levels = ai.replay(frame, name, horizon=terms).level
    assert levels.between((0.93 if terms == 1 else 0.99) * 0.05 / terms, 0.05 / terms).all()


@pytest.mark.parametrize("name", ALL)
def test_the_last_of_many_experiments_opened_together_keeps_half_the_first_s_level(name):
    frame = pd.DataFrame({"p_value": 0.5, "group": np.arange(60) // 2, "decision_time": 60})
    levels = ai.replay(frame, name).level
    assert levels[59] >= levels[0] / 2


@pytest.mark.parametrize("name", ALL)
def test_a_horizon_spends_the_wealth_and_later_tests_still_get_levels(name):
    p = np.append(p_values(450, 0.1, 1), p_values(150, 0, 2))
    (_, unspent, _), (tests, wealth, _) = (
        drive(make_rule(name, horizon=horizon), p, **LEARNED) for horizon in (None, 500)
    )
    assert wealth[499] < unspent[499] / 20
    assert tests.level[500:].min() > 0
