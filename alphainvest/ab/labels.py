"""A column of labels, and the error that names the experiments whose data is bad."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.ab.names import natural
from alphainvest.ab.totals import Indices, Mask
from alphainvest.errors import InputError
from alphainvest.pandas_versions import TEXT
from alphainvest.tables.rows import Labels


class BadExperiments(InputError):
    """Some experiments of a table cannot be analysed. `analyse` goes on without them.

    Attributes:
        problems: What is wrong, by the experiment's name.
    """

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        """The first problem, and how many more there are."""
        message = next(iter(self.problems.values()))
        if len(self.problems) > 1:
            message += f" ({len(self.problems):,} experiments have bad data)"
        return str(InputError(message))


class Coded(Labels):
    """Labels that are all text, such as each row's experiment."""

    def __getitem__(self, row: int | np.intp) -> str:
        return str(self.values[int(self.codes[row])])

    def take(self, rows: Indices | Mask) -> "Coded":
        """Some of the rows."""
        return Coded(self.codes[rows], self.values)

    def categorical(self) -> "pd.Categorical[Any]":
        """Each row's name, at the cost of a small number."""
        codes, distinct = self.codes, pd.Index(self.values, dtype=object)
        if not distinct.is_unique:
            merged, distinct = distinct.factorize()
            codes = np.append(merged, -1)[codes]
        return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(distinct))

    def text(self) -> Any:
        """Each row's name, as a column of pandas."""
        names = pd.array([*self.values, None], dtype=TEXT)
        return names.take(self.codes % len(names))

    def in_natural_order(self) -> "Coded":
        """With codes that ascend with the names, where v2 comes before v10."""
        order = sorted(range(len(self.values)), key=lambda code: natural(self.values[code]))
        return Coded(np.argsort(order)[self.codes], [self.values[code] for code in order])


def refuse(experiment: Coded, wrong: Mask, describe: Callable[[int], str]) -> None:
    """Raise `BadExperiments` if any row is wrong, describing the first of each experiment."""
    if not wrong.any():
        return
    rows = np.flatnonzero(wrong)
    first = np.unique(experiment.codes[rows], return_index=True)[1]
    raise BadExperiments({experiment[at]: describe(at) for at in np.sort(rows[first]).tolist()})
