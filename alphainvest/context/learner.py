"""The learner of `contextual`: mask, fit, price."""

import itertools
import math
from dataclasses import replace

import numpy as np

from alphainvest.context import mixture, schedule
from alphainvest.context.crossing import Crossing
from alphainvest.context.encoding import RANGES, UNKNOWN, Encoding, Key
from alphainvest.context.learning import Past, Refit
from alphainvest.context.masking import Seen, mask, reveal, shows_dependence
from alphainvest.context.model import ScoreModel, all_cells
from alphainvest.context.pricing import TUNINGS, Market, price
from alphainvest.rules.contextual import Learning
from alphainvest.rules.events import Floats, Ints
from alphainvest.rules.terms import HIGH, USUAL

_NEGLIGIBLE = 0.005
"""A key or label whose effect is smaller than this is not stored."""
_FEWEST_FOR_PAIRS = 300
_ROUNDS, _COLD_ROUNDS = 2, 8
"""Rounds of fitting when the previous model gives a start, and when there is none."""


class ContextualLearner:
    """The only part that holds the rule, and so the seed. What it calls gets masked tests only."""

    def __init__(self, rule: Learning) -> None:
        self._rule = rule
        tuning = TUNINGS[rule.version]
        self._market = Market(
            rule.alpha, rule.highest, rule.conservative_nulls, rule.masked, tuning
        )

    def refit(self, number: int) -> Refit:
        return schedule.refit(number, self._market.tuning.lead)

    def sample(self, number: int) -> Ints:
        return schedule.sample(self.refit(number).cutoff)

    def initial(self, history: Past | None) -> bytes:
        model = _blank(self._market, 0)
        if history is not None:
            seen = reveal(history)
            model = _learn(self._market._replace(history=len(seen)), 0, model, seen)
        return self._store(model)

    def fit(self, number: int, previous: bytes, past: Past, history: Past | None) -> bytes:
        model = self.load(previous)
        unmasked = model.unmasked or shows_dependence(self._rule, past)
        market = self._market._replace(masked=self._rule.masked and not unmasked)
        seen = mask(self._rule, past, market.masked)
        if history is not None:
            earlier = reveal(history)
            market, seen = market._replace(history=len(earlier)), seen.after(earlier)
        return self._store(replace(_learn(market, number, model, seen), unmasked=unmasked))

    def load(self, stored: bytes) -> ScoreModel:
        model = ScoreModel.load(stored)
        # A model outlives a change of settings, which must act from the next test on.
        if model.alpha is not None:
            model.table[:, USUAL] *= self._rule.alpha / model.alpha
        if not self._rule.conservative_nulls:
            model.table[:, HIGH] = 1.0
        return model

    def _store(self, model: ScoreModel) -> bytes:
        if self._rule.version > 1:
            model = replace(model, alpha=self._rule.alpha)
        return model.store()


def _middle(number: int) -> float:
    """The middle of the positions that a model serves."""
    return (schedule.first_position(number) + schedule.first_position(number + 1)) / 2


def _blank(market: Market, number: int) -> ScoreModel:
    table = price(market, mixture.PRIOR, np.zeros(1), 0, _middle(number))
    none = Encoding([])
    return ScoreModel(none, Crossing(none, []), np.zeros(0), 0.0, mixture.PRIOR, table, {}, 0)


def _learn(market: Market, number: int, previous: ScoreModel, seen: Seen) -> ScoreModel:
    if not len(seen):
        return _blank(market, number)
    from alphainvest.context.fitting import Start, fit

    encoding = Encoding.fit(seen.context)
    cells = encoding.cells(seen.context)
    ranked = sorted(
        (key.name for key in encoding.keys), key=lambda name: -previous.usefulness.get(name, 0)
    )
    crossing = Crossing.fit(encoding, cells, ranked if len(seen) >= _FEWEST_FOR_PAIRS else [])
    cells = all_cells(cells, encoding, crossing, seen.context)
    offsets = np.append(encoding.offsets, encoding.offsets[-1] + crossing.offsets[1:])
    rounds = _ROUNDS if previous.known > len(seen) / 2 else _COLD_ROUNDS
    start = Start(previous.scores(seen.context), previous.logits, rounds)
    effects, base, logits = fit(seen, encoding, offsets, cells, start, _middle(number))

    # Centre each part, so that `base` is the score of a typical test.
    parts = [effects[first:last] for first, last in itertools.pairwise(offsets)]
    scores, spreads = np.full(len(seen), base), np.zeros(len(parts))
    for index in [index for index, part in enumerate(parts) if part.any()]:
        own = effects.take(cells[index])
        scores += own
        spreads[index] = own.std()
        parts[index] -= own.mean()
    table = price(market, logits, scores, len(seen), _middle(number))
    usefulness = _usefulness(encoding, crossing, spreads)
    encoding, crossing, effects = _prune(encoding, crossing, parts, spreads)
    base = float(scores.mean())
    return ScoreModel(encoding, crossing, effects, base, logits, table, usefulness, len(seen))


def _usefulness(encoding: Encoding, crossing: Crossing, spreads: Floats) -> dict[str, float]:
    """The spread of each key's effect, its pairs included, widest first."""
    totals = dict.fromkeys((key.name for key in encoding.keys), 0.0)
    parts = [*((name,) for name in totals), *crossing.names()]
    for names, spread in zip(parts, spreads, strict=True):
        for name in names:
            totals[name] = math.hypot(totals[name], spread)
    return {name: round(totals[name], 3) for name in sorted(totals, key=lambda name: -totals[name])}


def _prune(
    encoding: Encoding, crossing: Crossing, parts: list[Floats], spreads: Floats
) -> tuple[Encoding, Crossing, Floats]:
    """Drop the keys and pairs that do nothing, and the labels that act as an unknown one does."""
    keys, pairs, kept = [], [], [np.zeros(0)]
    for index in np.flatnonzero(spreads >= _NEGLIGIBLE).tolist():
        own = parts[index]
        if index >= len(encoding.keys):
            pairs.append(index - len(encoding.keys))
            kept.append(own)
            continue
        key = encoding.keys[index]
        first = RANGES + len(key.starts)
        distinct = np.flatnonzero(np.abs(own[first:] - own[UNKNOWN]) >= _NEGLIGIBLE).tolist()
        keys.append(Key(key.name, key.starts, [key.labels[i] for i in distinct]))
        kept += [own[:first], own[first:][distinct]]
    return Encoding(keys), crossing.only(pairs), np.concatenate(kept).round(4)
