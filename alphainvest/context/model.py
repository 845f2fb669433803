"""A stored model of `contextual`: an effect for each cell, and terms for each sum of effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import orjson

from alphainvest.context import mixture
from alphainvest.context.crossing import Crossing
from alphainvest.context.encoding import Cells, Encoding
from alphainvest.context.pricing import REACH, SCORES, STEP
from alphainvest.context.table import Context, Record
from alphainvest.rules.compiling import compile_lazily
from alphainvest.rules.events import Floats, Ints
from alphainvest.rules.terms import LEARNED_TERMS


@partial(compile_lazily, work=lambda cells, effects, table, scores, terms: cells.size + len(scores))
def _score(cells: Cells, effects: Floats, table: Floats, scores: Floats, terms: Floats) -> None:
    """Add each test's effects to its score, and copy the table's row to its terms, if any."""
    for key in range(len(cells)):
        for row in range(len(scores)):
            scores[row] += effects[cells[key, row]]
    for row in range(len(terms)):
        nearest = int((min(max(scores[row], -REACH), REACH) + REACH) / STEP + 0.5)
        for column in range(table.shape[1]):
            terms[row, column] = table[nearest, column]


def all_cells(cells: Cells, encoding: Encoding, crossing: Crossing, context: Context) -> Cells:
    """The cells of the keys, followed by those of the pairs, which are numbered on from them."""
    if not crossing.pairs:
        return cells
    return np.concatenate([cells, crossing.cells(context) + int(encoding.offsets[-1])])


@dataclass(frozen=True)
class ScoreModel:
    """A test's score is `base` plus an effect for each key and pair. It tilts the mixture.

    Attributes:
        logits: The mixture's log weights at a score of 0.
        table: The terms for each of `pricing.SCORES`.
        usefulness: For each key, the standard deviation of its effect over the fitted tests.
        known: How many tests the model was fitted to.
        unmasked: Whether the stream's use had left only mFDR, so that no later fit needs the mask.
        alpha: The alpha at which the terms were priced; None in version 1.
    """

    encoding: Encoding
    crossing: Crossing
    effects: Floats
    base: float
    logits: Floats
    table: Floats
    usefulness: Mapping[str, float]
    known: int
    unmasked: bool = False
    alpha: float | None = None

    def __post_init__(self) -> None:
        # Compiled code checks no index, and the guarantee needs these bounds of any model.
        weight, cap, chance, low, high, usual = self.table.T
        bounds = (weight > 0) & (usual >= 0) & (cap > 0) & (cap <= low) & (high <= 1)
        bounds &= (chance > 0) & (chance <= high - low)
        numbers = (self.table, self.effects, self.base, self.logits)
        finite = all(np.isfinite(each).all() for each in numbers)
        size = self.encoding.offsets[-1] + self.crossing.offsets[-1]
        if not (bounds.all() and finite and self.effects.shape == (size,)):
            raise ValueError("the model's terms are out of bounds, or its parts do not fit")

    def store(self) -> bytes:
        """The model as JSON, in which each float reads back exactly."""
        plain = {
            "encoding": self.encoding.plain(),
            "crossing": self.crossing.plain(),
            "effects": self.effects.tolist(),
            "base": self.base,
            "logits": self.logits.tolist(),
            "table": self.table.tolist(),
            "usefulness": list(self.usefulness.items()),
            "known": self.known,
        }
        if self.alpha is not None:
            plain |= {"unmasked": self.unmasked, "alpha": self.alpha}
        return orjson.dumps(plain)

    @classmethod
    def load(cls, stored: bytes) -> "ScoreModel":
        plain = orjson.loads(stored)
        return cls(
            Encoding.from_plain(plain["encoding"]),
            Crossing.from_plain(plain["crossing"]),
            np.array(plain["effects"], float),
            float(plain["base"]),
            np.array(plain["logits"], float),
            np.array(plain["table"], float).reshape(len(SCORES), len(LEARNED_TERMS)),
            dict(plain["usefulness"]),
            plain["known"],
            plain.get("unmasked", False),
            plain.get("alpha"),
        )

    def scores(self, context: Context, terms: Floats | None = None) -> Floats:
        """Each test's score; its terms are written too, if given."""
        terms = np.empty((0, 0)) if terms is None else terms
        scores = np.full(len(context), self.base)
        _score(self._cells(context), self.effects, self.table, scores, terms)
        return scores

    def _cells(self, context: Context) -> Cells:
        return all_cells(self.encoding.cells(context), self.encoding, self.crossing, context)

    def fill(self, position: Ints, context: Context, terms: Floats) -> None:
        self.scores(context, terms)

    def features(self) -> Mapping[str, float]:
        return self.usefulness

    def explain(self, position: int, context: Record) -> list[str]:
        if not self.known:
            return ["The learner had no finished tests to learn from yet, so all tests were equal."]
        row = Context.from_records([context])
        scores = np.array([self.scores(row)[0], self.base])
        own, usual = mixture.weights(self.logits, scores) @ mixture.EFFECTS
        lines = [
            f"From {self.known:,} earlier tests, the learner put the chance of a true effect at "
            f"{own:.1%} for this context, and at {usual:.1%} for a typical one."
        ]
        effects = self.effects[self._cells(row)[:, 0]]
        causes = [_spell(key.name, context) for key in self.encoding.keys]
        for first, second in self.crossing.names():
            causes.append(f"{_spell(first, context)} together with {_spell(second, context)}")
        for index in np.argsort(-np.abs(effects), kind="stable")[:5]:
            if abs(effect := effects[index]) >= 0.05:
                verb = "multiplied" if effect > 0 else "divided"
                lines.append(f"{causes[index]} {verb} the odds by about {np.exp(abs(effect)):.3g}.")
        useful = [f"{name} ({size:.2f})" for name, size in self.usefulness.items() if size >= 0.05]
        if useful:
            lines.append(f"The most useful keys, by spread of log odds: {', '.join(useful[:5])}.")
        elif self.usefulness:
            lines.append("No context key had proved useful yet.")
        return lines


def _spell(name: str, context: Record) -> str:
    value = context.get(name)
    if value is None:
        return f"{name} missing"
    return f"{name} = {value!r}" if isinstance(value, str) else f"{name} = {value:,.6g}"
