"""`cautious` against its formula, and against streams that were built to break it."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from alphainvest.rules import make_rule
from tests.rules.driving import drive
from tests.rules.test_wealth import LEARNED, ByHand, p_values

ALPHA, COUNT, STREAMS = 0.2, 12, 1500


def test_levels_follow_the_formula():
    p, budget, found, expected = p_values(2000, 0.3), 0.05, 0, []
    for age, value in enumerate(p, 3001):
        x = 2 * 9 / age / (1 + 1.5 * np.log(age / 3000))
        share = budget * x / (1 + x)
        expected.append(level := share * (found + 1) / 2)
        budget -= share * (value > 0.5)
        found += value <= level
    assert found > 100
    assert drive(make_rule("cautious"), p, **LEARNED)[0].level == pytest.approx(expected, rel=1e-9)


def test_a_horizon_spreads_the_budget_evenly():
    nulls = np.random.default_rng(0).random(50_000)
    levels = drive(make_rule("cautious", horizon=50_000), nulls, **LEARNED)[0].level
    assert levels[:45_000] == pytest.approx(0.05 / 50_000, rel=0.1)


def test_a_refund_returns_the_share_of_the_budget_that_was_taken():
    hand = ByHand(make_rule("cautious"))
    first, second = hand.start(), hand.start()
    hand.finish(second, 0.0)
    hand.finish(first, 0.0)
    assert hand.state[0] == pytest.approx(3 * 0.05)
    hand.correct("retract", first)
    assert hand.state[0] == pytest.approx(2 * 0.05)
    assert hand.rule.grant(hand.state, 1)[0] == pytest.approx(4 * 0.05)


def disjoint_group(hand, random):
    """Nulls that exclude each other, the worst negative dependence."""
    rows, shift = [hand.start() for _ in range(COUNT)], random.random()
    for row in rows:
        hand.finish(row, (shift + row / COUNT) % 1)
        yield row, False


def real_wins_then_nulls(hand, random):
    """Real wins raise the levels of the nulls that follow."""
    for index in range(COUNT):
        hand.finish(row := hand.start(), 0.0 if index % 4 == 0 else random.random())
        yield row, index % 4 == 0


def copies_of_a_test_going_well(hand, random):
    """Follow-ups on fresh data are started for whichever open test looks best."""
    rows = [hand.start() for _ in range(4)]
    interim = random.normal(size=4)
    copies = [hand.start() for _ in range(COUNT - 4 if interim.max() > 1 else 0)]
    shared = random.random()
    for row in rows:
        hand.finish(row, ndtr(-(interim[row] + random.normal()) / 2**0.5))
        yield row, False
    for row in copies:
        hand.finish(row, shared)
        yield row, False


def winners_finish_first(hand, random):
    """Tests end as soon as they cross their level, and real wins are held back."""
    rows = [hand.start() for _ in range(COUNT)]
    p = ndtr(ndtri(random.random(COUNT)) - 9 * (np.arange(COUNT) < 2))
    for row in sorted(rows, key=lambda row: (row < 2, p[row])):
        hand.finish(row, p[row])
        yield row, row < 2


@pytest.mark.parametrize(
    "use", [disjoint_group, real_wins_then_nulls, copies_of_a_test_going_well, winners_finish_first]
)
def test_the_highest_false_share_at_any_time_averages_at_most_alpha(use):
    """The highest share covers every stopping time, such as the first win."""
    rule, random = make_rule("cautious", alpha=ALPHA, horizon=COUNT), np.random.default_rng(0)
    highest = np.zeros(STREAMS)
    for stream in range(STREAMS):
        hand, found, false = ByHand(rule, COUNT, no_refund=1), 0, 0
        for row, real in use(hand, random):
            found += hand.tests.rejected[row]
            false += hand.tests.rejected[row] and not real
            highest[stream] = max(highest[stream], false / max(found, 1))
    assert ALPHA / 4 < highest.mean() <= ALPHA + 2 * highest.std() / STREAMS**0.5
