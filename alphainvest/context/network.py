"""The learner of `cwlord`, and its stored network: one hidden layer over the cells' inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import orjson

from alphainvest.context import schedule
from alphainvest.context.encoding import MISSING, RANGES, Cells, Encoding, Key
from alphainvest.context.learning import Past, Refit
from alphainvest.context.shapes import cell_shapes
from alphainvest.context.table import Context, Record
from alphainvest.rules.compiling import compile_lazily
from alphainvest.rules.cwlord import UNWEIGHTED, WEIGHT, CwLord
from alphainvest.rules.events import Floats, Ints

_FEWEST = 100
"""With fewer tests than this, every weight is 1."""
_MOST_LABELS = 16
"""Only a key's commonest labels have an input of their own."""
_MOST_ROWS = 20_000
_SKIP = 3
"""The network is refitted at every third step of the shared schedule."""


@compile_lazily
def _weigh(
    cells: Cells, slot: Ints, value: Floats, inner: Floats, outer: Floats, shift: float,
    weights: Floats,
) -> None:  # fmt: skip
    for row in range(len(weights)):
        output = 0.0
        for unit in range(len(outer)):
            hidden = inner[0, unit]
            for key in range(len(cells)):
                hidden += value[cells[key, row]] * inner[slot[cells[key, row]], unit]
            output += max(hidden, 0.0) * outer[unit]
        weights[row] = np.exp(3 * np.tanh(output / 3) + shift)


@dataclass(frozen=True)
class Network:
    """weight = exp(3 · tanh(output / 3) + shift).

    Attributes:
        slot: The input that each cell feeds, with its `value`. Input 0 is the constant 1.
        inner: A row for each input and a column for each hidden unit.
        shift: Makes the mean weight of the fitted tests 1.
    """

    encoding: Encoding = field(default_factory=lambda: Encoding([]))
    slot: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    value: Floats = field(default_factory=lambda: np.zeros(0))
    inner: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    outer: Floats = field(default_factory=lambda: np.zeros(1))
    shift: float = 0.0
    usefulness: Mapping[str, float] = field(default_factory=dict)

    def store(self) -> bytes:
        arrays = [each.tolist() for each in (self.slot, self.value, self.inner, self.outer)]
        plain = [self.encoding.plain(), *arrays, self.shift, list(self.usefulness.items())]
        return orjson.dumps(plain)

    @classmethod
    def load(cls, stored: bytes) -> "Network":
        keys, slot, value, inner, outer, shift, usefulness = orjson.loads(stored)
        encoding, slot = Encoding.from_plain(keys), np.array(slot, np.int64)
        value, inner, outer = (np.array(each, float) for each in (value, inner, outer))
        fits = slot.shape == value.shape == (encoding.offsets[-1],) and outer.ndim == 1
        fits = fits and inner.shape[1:] == outer.shape and len(inner) > slot.max(initial=0)
        fits = fits and all(np.isfinite(each).all() for each in (value, inner, outer))
        if not (fits and slot.min(initial=0) >= 0):
            raise ValueError("the stored network's parts do not fit together")
        return cls(encoding, slot, value, inner, outer, float(shift), dict(usefulness))

    def weights(self, context: Context) -> Floats:
        """Each test's weight."""
        weights, cells = np.empty(len(context)), self.encoding.cells(context)
        _weigh(cells, self.slot, self.value, self.inner, self.outer, self.shift, weights)
        return weights

    def fill(self, position: Ints, context: Context, terms: Floats) -> None:
        terms[:, WEIGHT] = self.weights(context)

    def features(self) -> Mapping[str, float]:
        return self.usefulness

    def explain(self, position: int, context: Record) -> list[str]:
        if not self.usefulness:
            return ["The network had nothing to learn from yet, so all tests were equal."]
        useful = ", ".join(f"{name} ({size:.2f})" for name, size in [*self.usefulness.items()][:5])
        return [f"The keys that move the network's log weight most: {useful}."]


class NetworkLearner:
    """Trains the network on every p-value, unmasked."""

    def __init__(self, rule: CwLord) -> None:
        self._rule = rule

    def refit(self, number: int) -> Refit:
        return schedule.refit(_SKIP * number, lead=100)

    def sample(self, number: int) -> Ints:
        return schedule.sample(self.refit(number).cutoff, _MOST_ROWS)

    def initial(self, history: Past | None) -> bytes:
        return self._learn([] if history is None else [history], self._rule.alpha / 100).store()

    def fit(self, number: int, previous: bytes, past: Past, history: Past | None) -> bytes:
        recent = past.terms[len(past.terms) // 2 :, UNWEIGHTED]
        level = max(float(recent.mean()), 1e-12) if len(recent) else self._rule.alpha / 100
        return self._learn([past] if history is None else [history, past], level).store()

    def load(self, stored: bytes) -> Network:
        return Network.load(stored)

    def _learn(self, parts: list[Past], level: float) -> Network:
        p_value = np.concatenate([np.zeros(0), *(part.p_value for part in parts)])
        rows = np.flatnonzero(~np.isnan(p_value))[-_MOST_ROWS:]
        if len(rows) < _FEWEST:
            return Network()
        context = Context.concat([part.context for part in parts]).take(rows)
        encoding = _common_labels(context)
        if not encoding.keys:
            return Network()
        from alphainvest.context.training import train

        cells = encoding.cells(context)
        slot, value, owner = _inputs(encoding, cells)
        inputs = np.zeros((len(rows), len(owner)))
        inputs[np.arange(len(rows)), slot[cells]] = value[cells]
        inputs[:, 0] = 1
        inner, outer, shift, moves = train(inputs, owner, p_value[rows], level, self._rule.seed)
        order = np.argsort(-moves, kind="stable")
        usefulness = {encoding.keys[i].name: round(float(moves[i]), 3) for i in order}
        return Network(encoding, slot, value, inner, outer, shift, usefulness)


def _common_labels(context: Context) -> Encoding:
    full = Encoding.fit(context)
    counts = np.bincount(full.cells(context).ravel(), minlength=full.offsets[-1])
    keys = []
    for index, key in enumerate(full.keys):
        own = counts[full.span(index)][RANGES + len(key.starts) :]
        common = np.sort(np.argsort(-own, kind="stable")[:_MOST_LABELS])
        keys.append(Key(key.name, key.starts, [key.labels[i] for i in common if own[i] > 1]))
    return Encoding([key for key in keys if key.size > RANGES])


def _inputs(encoding: Encoding, cells: Cells) -> tuple[Ints, Floats, Ints]:
    """Each cell's input and value, and each input's key: a normal score, "missing" and labels."""
    value = cell_shapes(encoding, cells)[:, 0].copy()
    slot, owner = np.zeros(len(value), np.int64), [-1]
    for index, key in enumerate(encoding.keys):
        span = encoding.span(index)
        flags = [span.start + MISSING, *range(span.stop - len(key.labels), span.stop)]
        slot[span] = len(owner)
        slot[flags], value[flags] = len(owner) + 1 + np.arange(len(flags)), 1
        owner += [index] * (1 + len(flags))
    return slot, value, np.array(owner)
