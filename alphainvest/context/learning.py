"""What the engine asks of a rule that learns.

Model number k is fitted to a fixed prefix of the log and takes effect at a fixed later position,
so the time at which a fit runs never changes a decision. Model 0 serves from the first test.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from alphainvest.context.table import Context, Record
from alphainvest.rules.events import Bools, Floats, Ints

Groups = NDArray[np.object_]


class Refit(NamedTuple):
    """A model learns from what had ended when test `cutoff` started, and serves from `first` on.

    `cutoff` is below `first`, and at least the previous model's `first`.
    """

    cutoff: int
    first: int


@dataclass(frozen=True)
class Past:
    """Ended tests in order of start, with the terms that they had. `p_value` is NaN if abandoned.

    The tests of a separate history have positions from 1, and no terms.

    Attributes:
        dependent: Which tests had a lag or were peeked at. One such test leaves a stream only
            mFDR, and so frees its learner of the mask.
        group: Each test's group as any hashable value, or None. Two of one group do the same.
    """

    position: Ints
    p_value: Floats
    terms: Floats
    context: Context
    dependent: Bools | None = None
    group: Groups | None = None


class Model(Protocol):
    """Stored weights, ready to score. Nothing here imports torch."""

    def fill(self, position: Ints, context: Context, terms: Floats) -> None:
        """Write the model's columns of `terms`. A row gets the same bits alone or in a batch."""

    def features(self) -> Mapping[str, float]:
        """How useful each context key is to the model, most useful first."""

    def explain(self, position: int, context: Record) -> list[str]:
        """Sentences on what the model makes of one context."""


class Learner(Protocol):
    """Fits and loads one rule's models. A model is stored as plain numbers, never as a pickle."""

    def refit(self, number: int) -> Refit:
        """When model `number` (from 1) learns and serves. It depends on the settings alone."""

    def sample(self, number: int) -> Ints:
        """A bounded, sorted set of positions below the cutoff: to learn from, if they ended."""

    def initial(self, history: Past | None) -> bytes:
        """Model 0. With no history it is instant and imports no torch."""

    def fit(self, number: int, previous: bytes, past: Past, history: Past | None) -> bytes:
        """Model `number`. The same arguments give the same bytes."""

    def load(self, stored: bytes) -> Model:
        """A model from its stored form."""
