"""Tests across arms that have no control: whether any differs, and whether one is the best.

Arms come as flat arrays, and `test` numbers, from 0, the test that each belongs to.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from alphainvest.ab import contrasts
from alphainvest.ab.adjust import adjusted
from alphainvest.ab.batch import compare
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.totals import Floats, Indices, Texts, Totals, has_text, take

NULL = "all arms are alike"
NOT_BEST = "another arm is at least as good"
_FEW = 5
_SMALLER = 0.9


class Differences(NamedTuple):
    """For each test, its p-value against "all arms are alike", its method and its problem."""

    p_value: Floats
    method: Texts
    problem: Texts


class Leaders(NamedTuple):
    """For each test, the arm that did best, and the evidence that it is the best.

    Attributes:
        leader: Its position among the arms.
        runner_up: The position of the arm that it beats least clearly.
        contrasts: The leader against the runner-up.
        p_value: Against "some other arm is at least as good". It allows for the leader's choice.
    """

    leader: Indices
    runner_up: Indices
    contrasts: Contrasts
    p_value: Floats


def any_arm(totals: Totals, test: Indices, plain: bool) -> Differences:
    """Test whether any arm differs from the others."""
    mean, variance, problem = adjusted(totals, test)
    count, successes = totals["count"], totals["successes"]
    p_value = np.full(len(problem), np.nan)
    method = np.full(len(problem), "", object)
    rates = np.bincount(test, np.isnan(successes)) == 0
    for is_rate in (True, False):
        chosen = (rates == is_rate) & ~has_text(problem)
        if not chosen.any():
            continue
        arms = chosen[test]
        renumbered = (chosen.cumsum() - 1)[test[arms]]
        if is_rate:
            found = _of_rates(count[arms], successes[arms], renumbered, plain)
        else:
            found = of_means(count[arms], mean[arms], variance[arms], renumbered, plain)
        p_value[chosen], method[chosen] = found
    return Differences(p_value, method, problem)


def best_arm(totals: Totals, test: Indices, better: Floats, plain: bool) -> Leaders:
    """Test whether the leading arm is the best. `better` is 1 or −1 for each test.

    The p-value is the largest two-sided one of the leader against another arm. For independent
    normal estimates it needs no correction for the number of arms, although the data chose the
    leader (Sood 2025, arXiv:2503.01065).
    """
    mean = adjusted(totals, test)[0]
    leader = _highest(better[test] * mean, test)
    others = np.setdiff1d(np.arange(len(test)), leader)
    contest = test[others]
    null = np.zeros(len(others))
    pairs = take(totals, np.concatenate([others, leader[contest]]))
    against = compare(pairs, null, plain)[0]
    # Two arms that allow no test, such as two with no clicks, are not told apart.
    tail = np.nan_to_num(against.tail(better[contest], null), nan=1.0)
    nearest = _highest(tail, contest)
    p_value = np.minimum(2 * tail[nearest], 1)
    return Leaders(leader, others[nearest], against.take(nearest), p_value)


def of_means(
    count: Floats, mean: Floats, variance: Floats, test: Indices, plain: bool
) -> tuple[Floats, Texts]:
    """The p-value and the name of Welch's ANOVA, with Fisher's beside it unless `plain`."""
    groups, total = np.bincount(test), np.bincount(test, count)
    within = np.bincount(test, (count - 1) * variance) / (total - groups)
    # A skewed metric's variance is low just where its mean is, so a smaller arm gets at least the
    # pooled variance. So must an arm that does not vary, even in the plain test.
    smaller = count < _SMALLER * (total / groups)[test]
    floor = 0.0 if plain else smaller * within[test]
    weight = count / np.where(variance > floor, variance, within[test])
    share = weight / np.bincount(test, weight)[test]
    doubt = np.bincount(test, (1 - share) ** 2 / (count - 1)) / (groups**2 - 1)
    welch = _between(mean, weight, test) / (groups - 1) / (1 + 2 * (groups - 2) * doubt)
    p_value = special.fdtrc(groups - 1, 1 / (3 * doubt), welch)
    if plain:
        return p_value, np.full(len(groups), "Welch ANOVA", object)
    classic = _between(mean, count, test) / (groups - 1) / within
    p_value = np.maximum(p_value, special.fdtrc(groups - 1, total - groups, classic))
    return p_value, np.full(len(groups), "Welch-Fisher ANOVA", object)


def _of_rates(count: Floats, successes: Floats, test: Indices, plain: bool) -> tuple[Floats, Texts]:
    freedom = np.bincount(test) - 1
    total = np.bincount(test, count)[test]
    hits = np.bincount(test, successes)[test]
    observed = np.array([successes, count - successes])
    expected = count * np.array([hits, total - hits]) / total
    pearson = np.bincount(test, ((observed - expected) ** 2 / expected).sum(axis=0))
    if plain:
        return special.chdtrc(freedom, pearson), np.full(len(freedom), "chi-square", object)
    # Pearson's statistic overstates an excess of rare events, and the likelihood ratio a shortfall.
    likelihood = np.bincount(test, 2 * special.kl_div(observed, expected).sum(axis=0))
    p_value = special.chdtrc(freedom, np.clip(likelihood, 0, pearson))
    few = np.bincount(test, expected.min(axis=0) < _FEW) > 0
    if (rows := few[test]).any():
        against_rest = contrasts.of_rates(
            count=np.array([total - count, count])[:, rows],
            successes=np.array([hits - successes, successes])[:, rows],
            null=np.zeros(rows.sum()),
            plain=False,
        )
        p_value[few] = _bonferroni(against_rest, test[rows], freedom + 1)[few]
    return p_value, np.where(few, "exact", "chi-square-G").astype(object)


def _highest(values: Floats, test: Indices) -> Indices:
    """Where each test's highest value is; of equal ones, the first."""
    order = np.lexsort((-values, test))
    return order[np.diff(test[order], prepend=-1) > 0]


def _between(mean: Floats, weight: Floats, test: Indices) -> Floats:
    centre = np.bincount(test, weight * mean) / np.bincount(test, weight)
    return np.asarray(np.bincount(test, weight * (mean - centre[test]) ** 2), np.float64)


def _bonferroni(against_rest: Contrasts, test: Indices, arms: Indices) -> Floats:
    sign = np.where(against_rest.effect < 0, -1.0, 1.0)
    least = np.ones(len(arms))
    np.minimum.at(least, test, 2 * against_rest.tail(sign, np.zeros(len(sign))))
    # With two arms, each against the rest is the same test twice.
    return np.asarray(np.minimum(least * np.where(arms == 2, 1, arms), 1.0))
