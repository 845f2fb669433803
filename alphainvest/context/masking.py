"""What the learner of `contextual` may see. The FDR proof rests on this file."""

from dataclasses import dataclass

import numpy as np

from alphainvest.context.learning import Past
from alphainvest.context.table import Context
from alphainvest.rules.contextual import Learning
from alphainvest.rules.events import Floats, Ints
from alphainvest.rules.terms import AFTER_DEPENDENT, CAP, CHANCE, HIGH, LOW, NO_REFUND, SHARED


@dataclass(frozen=True)
class Seen:
    """Finished tests, with no place for a coin, a level, a decision or the wealth.

    Attributes:
        position: 0 for the tests of a separate history.
        p_value: NaN for a hidden test: one that had p ≤ cap or lost its stake.
        cap: 0 for a test that could not be hidden, and so is `chance`.
    """

    position: Ints
    p_value: Floats
    cap: Floats
    chance: Floats
    low: Floats
    high: Floats
    context: Context

    def __post_init__(self) -> None:
        if np.any((self.p_value <= self.cap) & (self.cap > 0)):
            raise ValueError("a p-value at or under its cap must be hidden")

    def __len__(self) -> int:
        return len(self.position)

    @classmethod
    def in_full(cls, position: Ints, p_value: Floats, context: Context) -> "Seen":
        """Tests of which nothing is hidden."""
        zeros = np.zeros(len(position))
        return cls(position, p_value, zeros, zeros, zeros, zeros + 1, context)

    def after(self, earlier: "Seen") -> "Seen":
        """The earlier tests, then these."""
        names = ("position", "p_value", "cap", "chance", "low", "high")
        joined = {n: np.concatenate([getattr(earlier, n), getattr(self, n)]) for n in names}
        return Seen(**joined, context=Context.concat([earlier.context, self.context]))


def shows_dependence(rule: Learning, past: Past) -> bool:
    """Whether these tests prove that the stream has only mFDR, which needs no mask."""
    if rule.version == 1 or not rule.masked:
        return False
    if past.dependent is not None and past.dependent.any():
        return True
    abandoned = np.isnan(past.p_value)
    if abandoned.any() or past.terms[:, AFTER_DEPENDENT].any():
        return True
    groups = [] if past.group is None else [each for each in past.group if each is not None]
    return len(set(groups)) < len(groups)


def mask(rule: Learning, past: Past, masked: bool = True) -> Seen:
    """The stream's own tests, without the abandoned ones."""
    usable = ~np.isnan(past.p_value)
    if masked and rule.version > 1:
        # A test with no refund is hidden whatever its p-value, so it says nothing.
        usable &= past.terms[:, SHARED + NO_REFUND] == 0
    rows = np.flatnonzero(usable)
    position, p_value, context = past.position[rows], past.p_value[rows], past.context.take(rows)
    if not masked:
        return Seen.in_full(position, p_value, context)
    terms = past.terms[rows]
    shown = np.where(rule.hidden(position, terms, p_value), np.nan, p_value)
    cap, chance, low, high = (terms[:, column].copy() for column in (CAP, CHANCE, LOW, HIGH))
    return Seen(position, shown, cap, chance, low, high, context)


def reveal(history: Past) -> Seen:
    """A separate history, which needs no mask."""
    rows = np.flatnonzero(~np.isnan(history.p_value))
    return Seen.in_full(np.zeros_like(rows), history.p_value[rows], history.context.take(rows))
