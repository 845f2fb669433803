"""The coin that decides whether a p-value in the window loses its stake."""

import numpy as np

from alphainvest.rules.compiling import compile_lazily, step
from alphainvest.rules.events import Bools, Floats, Ints
from alphainvest.rules.terms import CAP, CHANCE, HIGH, LOW, REWARD, SHARED

_COIN_DOMAIN = 0x5A17_C0DE_9B3D_71E5
"""Keeps the coins apart from data that was simulated with the same seed."""


@step
def _scramble(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@step
def pays(seed: float, position: int, terms: Floats, value: float) -> bool:
    """Whether p is in the window and the test's coin, uniform on [0, 1), comes up."""
    key = _scramble(np.uint64(seed) ^ np.uint64(_COIN_DOMAIN))
    bits = _scramble(key + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15))
    if len(terms) > SHARED + REWARD and terms[SHARED + REWARD] > 0:
        # From version 2 on, streams with one seed do not share their coins.
        bits = _scramble(bits ^ np.float64(value).view(np.uint64))
    coin = float(bits >> np.uint64(11)) * 2.0**-53
    low, high = terms[LOW], terms[HIGH]
    return bool((value > low) & (value <= high) & (coin < terms[CHANCE] / (high - low)))


@compile_lazily
def find_hidden(seed: float, position: Ints, terms: Floats, value: Floats, hidden: Bools) -> None:
    """Mark the tests that had p ≤ cap or lost their stake."""
    for i in range(len(value)):
        hidden[i] = value[i] <= terms[i, CAP] or pays(seed, position[i], terms[i], value[i])
