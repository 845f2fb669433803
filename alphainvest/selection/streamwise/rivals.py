"""Candidates that a stand-in may have kept out of the model.

Once a near copy of a real feature has entered, the feature itself adds too little to pass its test.
So the likeliest such candidates are kept, for the end of the run to give each place to the best.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from alphainvest.regression.encoding import Floats
from alphainvest.regression.matrices import standardise

_ALIKE = 0.5
"""A rival is correlated above this with the term whose place it may take."""
_PROMISING = 0.2
"""A candidate with a higher p-value adds so little to the model that it is no rival."""
_MOST = 8


class Rival(NamedTuple):
    """A candidate that did not enter."""

    name: str
    values: Floats
    p_value: float


class Rivals:
    """For each term that entered, its best rivals so far."""

    def __init__(self) -> None:
        self.of: dict[str, list[Rival]] = {}
        self._standardised: list[Floats] = []

    def watch(self, name: str, values: Floats) -> None:
        """Look out for rivals of this term from now on."""
        self.of[name] = []
        self._standardised.append(standardise(values[:, None]).Z[:, 0])

    def consider(self, names: Sequence[str], values: Floats, p_values: Floats) -> None:
        """Keep each of these candidates that is a good rival of the term that it is most like."""
        promising = np.flatnonzero(p_values <= _PROMISING)
        if not self.of or not len(promising):
            return
        products = np.array(self._standardised) @ standardise(values[:, promising]).Z
        likeness = np.abs(products) / len(values)
        for place in np.flatnonzero(likeness.max(axis=0) > _ALIKE):
            column = int(promising[place])
            rivals = list(self.of.values())[int(np.argmax(likeness[:, place]))]
            rivals.append(Rival(names[column], values[:, column].copy(), p_values[column]))
            rivals.sort(key=lambda rival: rival.p_value)
            del rivals[_MOST:]
