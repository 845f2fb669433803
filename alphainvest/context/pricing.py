"""From scores to terms: what a discovery may cost, and what each test is worth at that price."""

from typing import NamedTuple

import numpy as np

from alphainvest.context import mixture
from alphainvest.rules.events import Floats

REACH, STEP = 10.0, 0.125
SCORES = np.arange(-REACH, REACH + STEP, STEP)
"""The scores for which a model stores terms. A test takes the nearest."""

_TOP_WINDOWS = [(0.5, 1.0), (0.75, 1.0), (0.25, 1.0), (0.1, 1.0), (0.05, 1.0)]
_INNER_WINDOWS = [(0.25, 0.5), (0.1, 0.3), (0.25, 0.75), (0.05, 0.2)]
_LEVELS = np.geomspace(1e-9, 0.5, 60)
_PLACES = np.arange(len(_LEVELS))
_LOG_PRICES = np.linspace(-4, 17, 64)

_EVEN_SHARE = 0.02
"""The weight that a test keeps however hopeless it looks."""
_BOLDNESS = 1.15
"""Weights are this power of the ideal levels, as the prior and small stakes both flatten them."""
_RICH = 0.3
"""The usual level, over alpha, from which a stream counts as rich."""


class Tuning(NamedTuple):
    """The constants in which the versions of the learner differ.

    Attributes:
        least_size: The share of the usual level from which a cap is made, if a test's own is less.
        least_cap: The lowest cap, as a share of alpha. A low cap hides fewer true effects.
        young_chance: Scales the chance of a young stream.
        heavy_chance: Raises it with the weight, so that a heavy test can afford its stake.
        history_boost: How much more a new stream may spend if a long history vouches for it.
        rich_boost: How much more a stream may spend if most of its effects are real.
        lead: How early a model learns; see `schedule.refit`.
    """

    least_size: float
    least_cap: float
    young_chance: float
    heavy_chance: float
    history_boost: float
    rich_boost: float
    lead: int


TUNINGS = {
    1: Tuning(
        least_size=1.0,
        least_cap=0.1,
        young_chance=0.55,
        heavy_chance=0.0,
        history_boost=0.0,
        rich_boost=0.0,
        lead=100,
    ),
    2: Tuning(
        least_size=0.4,
        least_cap=0.03,
        young_chance=0.38,
        heavy_chance=0.35,
        history_boost=1.5,
        rich_boost=5.0,
        lead=16,
    ),
}


class Market(NamedTuple):
    """The settings that prices depend on. The seed is not one of them.

    Attributes:
        history: How many tests a separate history has.
    """

    alpha: float
    highest: float
    conservative_nulls: bool
    masked: bool
    tuning: Tuning
    history: int = 0


def price(market: Market, logits: Floats, scores: Floats, known: int, position: float) -> Floats:
    """A row for each of `SCORES`: weight, cap, chance, the window's ends, and the usual level.

    Args:
        scores: Those of past tests, which stand for the tests to come.
        known: How many tests the model was fitted to.
        position: The middle of the stretch that the model will serve.
    """
    nearest = np.rint((np.clip(scores, -REACH, REACH) + REACH) / STEP).astype(np.int64)
    share = np.bincount(nearest, minlength=len(SCORES)) / len(scores)
    weights = mixture.weights(logits, SCORES)
    windows = np.array(_TOP_WINDOWS + _INNER_WINDOWS * market.conservative_nulls)
    width = windows[:, 1] - windows[:, 0]
    ends = mixture.cdf(windows)
    costs = weights @ (ends[:, 1] - ends[:, 0]).T / width

    ideal = _break_even(market, weights, costs.min(1), share)
    usual = np.full(len(SCORES), share @ ideal)
    bold = (ideal / ideal.max()) ** _BOLDNESS
    weight = _EVEN_SHARE + (1 - _EVEN_SHARE) * bold / (share @ bold)
    size = np.maximum(ideal, usual)
    tuning = market.tuning
    # Where discoveries are this common they need little reserve, and the mask hides little.
    boost = 1 + tuning.rich_boost * max(usual[0] / market.alpha - _RICH, 0.0)
    cap = 2.5 * np.maximum(ideal, tuning.least_size * boost * usual)
    cap = np.minimum(np.maximum(cap, tuning.least_cap * market.alpha), market.highest)

    # The cheapest window above the cap; (0.5, 1] wins a near tie.
    rank = np.log(costs) + 0.01 * np.abs(np.log(width / 0.5))
    low, high = windows[np.where(windows[:, 0] >= cap[:, None], rank, np.inf).argmin(1)].T
    if market.masked:
        chance = _chance(tuning, size / market.alpha, usual[0] / market.alpha, known, position)
        heavy = tuning.heavy_chance * weight * np.sqrt(max(known, position) + 10) / (position + 10)
        chance = np.maximum(chance, heavy)
    else:
        cap, chance = np.minimum(low, market.highest), high - low
    usual *= boost * (1 + tuning.history_boost * _trust(market.history, position))
    return np.column_stack([weight, cap, np.minimum(chance, high - low), low, high, usual])


def _trust(history: int, position: float) -> float:
    """From 0 to 1: a history stands in for the savings that a young stream has yet to make."""
    return history / (history + 300) * 200 / (200 + position)


def _chance(tuning: Tuning, size: Floats, richness: float, known: int, position: float) -> Floats:
    """A low chance hides few nulls from the learner; a high one keeps each loss small.

    So it is high while the stream is young, and higher if a history has done the teaching.
    """
    scale = tuning.young_chance + 5 * richness
    young = scale * np.sqrt(max(known, position) + 10) / (position + 10)
    chance: Floats = np.maximum(0.18 * np.sqrt(size), max(young, 0.03))
    return chance


def _break_even(market: Market, weights: Floats, cost: Floats, share: Floats) -> Floats:
    """Each score's level at the price where expected losses equal expected rewards.

    A level is ideal where the density of true effects, per unit of cost, falls to the price.
    """
    density = mixture.density(_LEVELS).T * mixture.EFFECTS[:, None]
    gain = np.log(weights @ density / cost[:, None] + 1e-300)
    used = share > 0
    place = _crossings(gain[used], _LOG_PRICES)
    place = np.minimum(place, np.interp(np.log(market.highest), np.log(_LEVELS), _PLACES))
    below = np.minimum(place.astype(np.int64), len(_LEVELS) - 2)
    found = np.log(weights[used] @ mixture.cdf(_LEVELS).T)
    start = np.take_along_axis(found, below, 1)
    found = np.exp(start + (place - below) * (np.take_along_axis(found, below + 1, 1) - start))
    thrift = np.log(market.alpha * share[used] @ found / ((share * cost)[used] @ _level(place)))
    log_price = np.interp(0, np.maximum.accumulate(thrift), _LOG_PRICES)
    return np.minimum(_level(_crossings(gain, np.array([log_price]))[:, 0]), market.highest)


def _crossings(gain: Floats, log_prices: Floats) -> Floats:
    """Where along `_LEVELS` each row of falling gains meets each price, as a fractional index."""
    above = np.clip((gain[:, None, :] > log_prices[:, None]).sum(2), 1, len(_LEVELS) - 1)
    before, after = np.take_along_axis(gain, above - 1, 1), np.take_along_axis(gain, above, 1)
    place: Floats = above - 1 + np.clip((before - log_prices) / (before - after + 1e-12), 0, 1)
    return place


def _level(place: Floats) -> Floats:
    level: Floats = _LEVELS[0] * np.exp(place * np.log(_LEVELS[1] / _LEVELS[0]))
    return level
