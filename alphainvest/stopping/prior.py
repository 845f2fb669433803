"""What is expected of a test before it starts. A wrong prior costs power, never validity."""

from typing import NamedTuple

import numpy as np

QUANTILES = np.linspace(-2.5, 2.5, 11)
"""The normal scores of the sizes that stand for a log-normal distribution of effects."""
WEIGHTS = np.exp(-(QUANTILES**2) / 2) / np.exp(-(QUANTILES**2) / 2).sum()


class Prior(NamedTuple):
    """An arm has no effect, or a gain or a harm of log-normal size.

    Attributes:
        gain: The chance of a real gain.
        harm: The chance of a real harm.
        shift: The median size of either, in standard errors at the planned size.
        spread: The standard deviation of that size's logarithm.
        cost: What its planned traffic counts for, as a multiple of a typical experiment's.
    """

    gain: float = 0.15
    harm: float = 0.1
    shift: float = 2.5
    spread: float = 0.6
    cost: float = 1.0
