"""The one pass over the candidates."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from alphainvest.regression.encoding import Floats
from alphainvest.regression.inputs import MAX_SIZE
from alphainvest.selection.streamwise.accounts import Account, Decided
from alphainvest.selection.streamwise.candidates import Block
from alphainvest.selection.streamwise.model import Model
from alphainvest.selection.streamwise.rivals import Rivals

_HEADROOM = 30
"""A candidate may enter if its p-value is within this factor of the highest recent level."""
_RECENT = 512


class Term(NamedTuple):
    """A candidate that entered.

    Attributes:
        factors: The names of the given candidates whose product it is; its own if it is one.
    """

    name: str
    values: Floats
    factors: tuple[str, ...]
    p_value: float
    level: float


class Sweep:
    """Tests candidates against the model, and adds those that the account lets in.

    The account decides for good, and an entry changes the p-values that follow. So it gets
    stretches of candidates, each of which ends at the first one that may enter. Should another
    enter all the same, it joins the model at the end of its stretch, which is no less valid.

    Args:
        products: Whether each entry brings its products with the terms so far.
        given: The names of the given candidates, which no product may take.
    """

    def __init__(
        self, model: Model, account: Account, products: bool, given: Collection[str]
    ) -> None:
        self.terms: list[Term] = []
        self.names: list[str] = []
        self.rivals = Rivals()
        self._model = model
        self._account = account
        self._products = products
        self._given = set(given) if products else set()
        self._p_values: list[Floats] = []
        self._answers: list[Decided] = []
        self._recent_levels = np.empty(0)
        self._waiting: list[tuple[Term, Term]] = []
        self._factors: dict[str, tuple[str, ...]] = {}

    def take(self, block: Block) -> None:
        """Test a block's candidates, and any products as soon as their factors are in."""
        start = 0
        while start < len(block.names):
            start = self._until_entry(block, start)
            while products := self._next_products():
                tested = 0
                while tested < len(products.names):
                    tested = self._until_entry(products, tested)

    def tests(self) -> pd.DataFrame:
        """Every candidate so far, in order: p_value, level and whether it entered."""
        levels, entered = zip(*self._answers, strict=True)
        columns = {
            "p_value": np.concatenate(self._p_values),
            "level": np.concatenate(levels),
            "entered": np.concatenate(entered),
        }
        return pd.DataFrame(columns, pd.Index(self.names, name="term", dtype=str))

    def _until_entry(self, block: Block, start: int) -> int:
        """Decide candidates from `start` until one enters, and return where the next begins."""
        p_values = self._model.p_values(block.values[:, start:])
        while len(p_values):
            highest = self._recent_levels.max() if len(self._recent_levels) else 1
            may_enter = p_values <= _HEADROOM * highest
            length = int(np.argmax(may_enter)) + 1 if may_enter.any() else len(p_values)
            stretch, p_values = np.split(p_values, [length])
            rows = slice(start, start + length)
            decided = self._account.decide(block.names[rows], stretch, block.facts[rows])
            self._record(block.names[rows], stretch, decided)
            left_out = np.where(decided.entered, 1, stretch)
            self.rivals.consider(block.names[rows], block.values[:, rows], left_out)
            for row in np.flatnonzero(decided.entered).tolist():
                values = block.values[:, start + row].copy()
                self._enter(block.names[start + row], values, stretch[row], decided.level[row])
            start += length
            if decided.entered.any():
                break
        return start

    def _record(self, names: Sequence[str], p_value: Floats, decided: Decided) -> None:
        self.names.extend(names)
        self._p_values.append(p_value)
        self._answers.append(decided)
        self._recent_levels = np.append(self._recent_levels, decided.level)[-_RECENT:]

    def _enter(self, name: str, values: Floats, p_value: float, level: float) -> None:
        term = Term(name, values, self._factors.get(name, (name,)), p_value, level)
        self.terms.append(term)
        self._model.add([values])
        self.rivals.watch(name, values)
        # A reward can raise the levels by any factor, so the next candidate goes alone.
        self._recent_levels = np.empty(0)
        if self._products:
            self._waiting.extend((other, term) for other in self.terms)

    def _next_products(self) -> Block | None:
        """The waiting products that were not tested before."""
        columns = {}
        for first, second in self._waiting:
            factors = tuple(sorted(first.factors + second.factors))
            name = ":".join(factors)
            values = first.values * second.values
            is_new = name not in self._factors and name not in self._given
            if is_new and np.abs(values).max() < MAX_SIZE:
                self._factors[name] = factors
                columns[name] = values
        self._waiting.clear()
        if not columns:
            return None
        facts = [{"factors": float(len(self._factors[name]))} for name in columns]
        return Block(list(columns), np.column_stack(list(columns.values())), facts)
