"""The learner of experiments: how often each kind wins, and by how much.

A test's context gives four scores, each a sum of coefficients: the log odds of a gain and of a
harm against no effect, and the logarithms of an effect's median size and of its spread. They are
the test's `Prior`, which sets its stop line and the weight of its level.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from alphainvest.context.table import Record
from alphainvest.rules.events import Floats
from alphainvest.stopping.prior import QUANTILES, WEIGHTS, Prior

SAMPLE = 4000
"""A fit reads this many of the latest tests, which also lets it follow a team that changes."""
_FIRST_FIT, _GROWTH, _LONGEST_WAIT = 10, 1.2, 2000
_MOST_KEYS, _MOST_LABELS, _MOST_FEATURES = 40, 60, 160
_SHARES = (np.arange(9) + 0.5) / 9
_USUAL_Z = 2.65
"""The score at which a typical level is met."""
_EVEN_SHARE = 0.05
"""The weight that a test keeps however hopeless it looks."""
_MOST_COST = 3.0
"""A test far larger than the rest is likely to be on a surface where traffic is cheaper."""
_MOST_PATIENCE = 3.0
_USUAL = Prior()
_LIMITS = np.array([[-5.5, -6.0, -2.0, -1.5], [3.0, 3.0, 3.5, 0.4]])
"""The lowest and the highest of each score."""


class Outcome(NamedTuple):
    """Where one test ended. Its likelihood depends on nothing else, however it was stopped.

    Attributes:
        context: What was known of it at its start.
        size: Its planned units, if it had any.
        z: The score at its last look, positive for a gain.
        progress: The multiple of its plan at that look.
    """

    context: Record
    size: float | None
    z: float
    progress: float


class Outlook(NamedTuple):
    """What is expected of a new test, and its level's weight, which is 1 on average."""

    prior: Prior
    weight: float


def is_due(ended: int, fitted: int) -> bool:
    """Whether to fit again, now that `ended` tests have ended, of which the last fit saw `fitted`.

    >>> is_due(110, 100), is_due(120, 100)
    (False, True)
    """
    wait = min(max((_GROWTH - 1) * fitted, _FIRST_FIT), _LONGEST_WAIT)
    return ended - fitted >= round(wait)


@dataclass(frozen=True)
class Features:
    """A context as a few numbers. Only the order of a key's numbers matters.

    Attributes:
        log_size: The mean logarithm of the planned sizes.
        labels: For each key, the column of each label that has repeated.
        numbers: For each key, its first column, and values with their normal scores.
        owners: Each column's key, by number; −1 for the constant and the planned size.
    """

    log_size: float = 0.0
    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    numbers: dict[str, tuple[int, list[float], list[float]]] = field(default_factory=dict)
    owners: list[int] = field(default_factory=lambda: [-1, -1])

    @classmethod
    def fit(cls, outcomes: Sequence[Outcome]) -> "Features":
        """Columns for the most common keys and labels."""
        values: dict[str, list[float | str]] = defaultdict(list)
        for outcome in outcomes:
            for key, value in outcome.context.items():
                values[key].append(value)
        sizes = [math.log(outcome.size) for outcome in outcomes if outcome.size]
        features = cls(float(np.mean(sizes)) if sizes else 0.0)
        keys = sorted(values, key=lambda key: (-len(values[key]), key))[:_MOST_KEYS]
        # Keys with few values go first, so that an id cannot take all the room.
        for key in sorted(keys, key=lambda key: len(set(values[key]))):
            features._add(key, values[key])
        return features

    def _add(self, key: str, values: list[float | str]) -> None:
        owner = self.owners[-1] + 1
        numbers = np.array([value for value in values if not isinstance(value, str)], np.float64)
        counts = Counter(value for value in values if isinstance(value, str))
        repeated = sorted((-count, label) for label, count in counts.items() if count > 1)
        room = min(_MOST_LABELS, max(_MOST_FEATURES - len(self.owners), 0))
        if len(counts) > 1 and repeated[:room]:
            columns = enumerate(repeated[:room], len(self.owners))
            self.labels[key] = {label: column for column, (_, label) in columns}
            self.owners.extend([owner] * len(self.labels[key]))
        if len(numbers) and numbers.min() < numbers.max():
            numbers.sort()
            knots = np.unique(numbers[[0, *(_SHARES * len(numbers)).astype(int), -1]])
            ranks = np.searchsorted(numbers, knots) + np.searchsorted(numbers, knots, "right")
            scores = np.clip(ndtri(ranks / (2 * len(numbers))), -2, 2)
            self.numbers[key] = (len(self.owners), knots.tolist(), scores.round(4).tolist())
            self.owners.extend([owner, owner])

    def row(self, context: Record, size: float | None) -> Floats:
        """One test's features. A key or label that was never seen adds nothing."""
        row = np.zeros(len(self.owners))
        row[0] = 1
        if size and self.log_size:
            row[1] = math.log(size) - self.log_size
        for key, value in context.items():
            if isinstance(value, str):
                if column := self.labels.get(key, {}).get(value):
                    row[column] = 1
            elif key in self.numbers:
                column, knots, scores = self.numbers[key]
                score = np.interp(value, knots, scores)
                row[column : column + 2] = score / 1.5, (score**2 - 1) / 4
        return row


@dataclass(frozen=True)
class OutcomeModel:
    """A fitted model, in plain numbers. Using it does not import torch.

    Attributes:
        features: How a context becomes a row.
        coefficients: For each column, what it adds to each of the four scores. None before a fit.
        typical: The prior of a test of unknown context.
    """

    features: Features = field(default_factory=Features)
    coefficients: Floats | None = None
    typical: Prior = _USUAL

    @classmethod
    def fit(cls, outcomes: Sequence[Outcome]) -> "OutcomeModel":
        """Learn from tests that have ended, oldest first."""
        outcomes = outcomes[-SAMPLE:]
        if not outcomes:
            return cls()
        from alphainvest.context.outcome_fitting import fit_coefficients

        features = Features.fit(outcomes)
        rows = np.array([features.row(outcome.context, outcome.size) for outcome in outcomes])
        z, progress = np.array([(outcome.z, outcome.progress) for outcome in outcomes]).T
        coefficients = fit_coefficients(rows, np.array(features.owners), z, progress).round(4)
        gain, harm, shift, spread = _priors(rows @ coefficients)
        typical = Prior(
            gain=float(gain.mean()),
            harm=float(harm.mean()),
            shift=math.exp(np.log(shift).mean()),
            spread=math.sqrt((spread**2).mean() + np.log(shift).var()),
        )
        return cls(features, coefficients, typical)

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> "OutcomeModel":
        """The model that `store` described."""
        coefficients = None if stored["coefficients"] is None else np.array(stored["coefficients"])
        return cls(Features(**stored["features"]), coefficients, Prior(*stored["typical"]))

    def store(self) -> dict[str, Any]:
        """The model as JSON values. This form is stored in ledgers."""
        coefficients = None if self.coefficients is None else self.coefficients.tolist()
        features = asdict(self.features)
        return {"features": features, "coefficients": coefficients, "typical": list(self.typical)}

    def outlook(self, context: Record, size: float | None, longest: float = 1.0) -> Outlook:
        """The prior and the weight of a new test.

        Args:
            context: What is known of it.
            size: Its planned units, if it has any.
            longest: The multiple of its plan that it may run to.
        """
        if self.coefficients is None:
            return Outlook(self.typical, 1.0)
        row = self.features.row(context, size)
        terms = (*_priors(row @ self.coefficients), self._cost(math.exp(row[1])))
        prior = Prior(*(round(float(term), 5) for term in terms))
        merit = _merit(prior, longest) / _merit(self.typical, longest)
        return Outlook(prior, round(_EVEN_SHARE + (1 - _EVEN_SHARE) * merit, 5))

    def _cost(self, relative_size: float) -> float:
        """What a test's traffic counts for, against a typical experiment's.

        Where gains seem rarer than the default prior has them, traffic counts for less, so that
        the stream as a whole is not stopped sooner. Duds end first, which makes gains seem rare,
        and tests that are stopped at once would do little to correct that.
        """
        patience = min(max(_USUAL.gain / self.typical.gain, 1), _MOST_PATIENCE)
        return min(max(relative_size, 1 / _MOST_COST), _MOST_COST) / patience


def _priors(scores: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    gain, harm, shift, spread = np.exp(np.clip(scores, *_LIMITS)).T
    total = 1 + gain + harm
    return gain / total, harm / total, shift, spread


def _merit(prior: Prior, longest: float) -> float:
    """How many real wins a little more level would bring: the density of gains at the win line."""
    shifts = prior.shift * math.sqrt(longest) * np.exp(prior.spread * QUANTILES)
    # The width stands for the line's own range, and keeps very large tests from being starved.
    density = WEIGHTS @ (1 / (1 + (shifts - _USUAL_Z) ** 2 / 2))
    return prior.gain * float(density)
