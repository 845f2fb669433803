"""Refuse context that is plainly the outcome, or plainly misspelt.

A learner gives higher levels where the context promises a discovery. That is valid only if the
context says nothing of a null test's p-value, so a column worked out from the test's own data,
such as its z-score, would void the guarantee. Each sign of that returns words for the error, or
None if it does not show.
"""

import math
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.cells import ContextColumn
from alphainvest.inputs.names import CONTEXT_PREFIX, OUTCOMES
from alphainvest.inputs.sortedness import MIN_DISTINCT, is_middling
from alphainvest.rules.events import Bools, Floats, Ints
from alphainvest.tables.columns import matching_columns
from alphainvest.tables.rows import Labels, place
from alphainvest.wording import argument, shown

if TYPE_CHECKING:
    from alphainvest.inputs.table import TestTable

MAX_CORRELATION = 0.99

_SAMPLE = 2000
_MAX_SPELLINGS = 1000
# A column that splits p in two counts only if luck would do so less often than this.
_LUCK = 1e-3


def refuse_outcome(table: "TestTable") -> None:
    """Refuse context that is a function of p's rank, or marks one side of a threshold of p."""
    if not table.columns:
        return
    name, outcomes = table.outcomes
    known = np.flatnonzero(~np.isnan(outcomes))
    if len(known) < MIN_DISTINCT:
        return
    rows = slice(None) if len(known) == len(table) else known
    sample = known[:: max(1, len(known) // _SAMPLE)]
    for key, cells in table.context_columns.items():
        numbers = _as_numbers(cells, sample)
        sign = _follows(numbers, outcomes[sample], name)
        sign = sign or _splits(cells, rows, outcomes[rows], name)
        if not sign and matching_columns([key], OUTCOMES):
            sign = _follows_nulls(numbers, table.p_value[sample])
        if sign:
            raise InputError(
                f"the context {shown(key)} {sign}, so it looks like the outcome itself, which "
                "would void the guarantee. Leave it out, or if it really was known before each "
                f"test's data, say so with {argument('trust', 'context')}"
            )


def _as_numbers(cells: ContextColumn, rows: Ints) -> Floats:
    """Some rows of a context column, with NaN for what is no number."""
    if not isinstance(cells, Labels):
        return np.asarray(cells[rows], float)
    codes, places = np.unique(cells.codes[rows], return_inverse=True)
    numbers = np.full(len(codes), np.nan)
    for index, code in enumerate(codes.tolist()):
        if code >= 0 and isinstance(cells.values[code], int | float):
            numbers[index] = cells.values[code]
    return numbers[places]


def _follows(numbers: Floats, outcomes: Floats, name: str) -> str | None:
    """Whether the numbers, or their sizes, put the tests in almost the order of their outcomes."""
    present = ~np.isnan(numbers)
    numbers = numbers[present]
    outcomes = outcomes[present]
    if len(np.unique(outcomes)) < MIN_DISTINCT:
        return None
    candidates = {"has": numbers}
    if numbers.min() < 0:
        candidates["has, in size,"] = np.abs(numbers)
    for words, candidate in candidates.items():
        correlation = _rank_correlation(candidate, outcomes)
        if abs(correlation) > MAX_CORRELATION:
            return f"{words} a rank correlation of {correlation:.3f} with {name}"
    return None


def _follows_nulls(numbers: Floats, p_values: Floats) -> str | None:
    """What was known beforehand may foretell small p-values, but hardly a middling one."""
    middle = is_middling(p_values) & ~np.isnan(numbers)
    numbers = numbers[middle]
    p_values = p_values[middle]
    if len(numbers) < MIN_DISTINCT:
        return None
    # Knowing each test's true effect gives about 0.2; the rest allows for chance.
    limit = 0.2 + 3 / math.sqrt(len(numbers))
    for candidate in (numbers, np.abs(numbers)):
        if abs(_rank_correlation(candidate, p_values)) > limit:
            return "is named as a result is, and follows even the middling p-values"
    return None


def _rank_correlation(first: Floats, second: Floats) -> float:
    """Spearman's correlation; 0 if either side is constant."""
    left = _centred_ranks(first)
    right = _centred_ranks(second)
    scale = np.linalg.norm(left) * np.linalg.norm(right)
    return float(left @ right / scale) if scale else 0.0


def _centred_ranks(values: Floats) -> Floats:
    """Ranks with a mean of 0, in which equal values share the mean of their ranks."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = np.cumsum(counts) - counts / 2
    return ranks[codes] - len(values) / 2


def _splits(cells: ContextColumn, rows: Ints | slice, outcomes: Floats, name: str) -> str | None:
    """Whether the value found at either end of p is found just where p is past some threshold."""
    column = cells.codes[rows] if isinstance(cells, Labels) else cells[rows]
    for side, signed in (("at most", outcomes), ("at least", -outcomes)):
        value = column[signed.argmin()]
        inside = np.isnan(column) if np.isnan(value) else column == value
        edge = _edge(inside, signed)
        if edge is None:
            continue
        # The few tests of one strong experiment may share a size or date that no other has.
        is_rare = inside.mean() < 0.1
        if is_rare and len(np.unique(column)) > MIN_DISTINCT + 1:
            continue
        if isinstance(cells, Labels):
            value = [*cells.values, None][value]
        words = "empty" if value is None or value != value else shown(value)
        return f"is {words} exactly where {name} is {side} {abs(edge):.4g}"
    return None


def _edge(inside: Bools, values: Floats) -> float | None:
    """The highest value inside, if all the others are higher and that is no mere luck."""
    count = len(inside)
    members = int(np.count_nonzero(inside))
    # Up to count / members values are this common, and any of them might have landed at the end.
    if _log_choose(count - 1, members - 1) < math.log(2 / _LUCK):
        return None
    edge = float(values[inside].max())
    return edge if np.count_nonzero(values <= edge) == members else None


def _log_choose(count: int, chosen: int) -> float:
    """The logarithm of the binomial coefficient."""
    log_orders = math.lgamma(count + 1) - math.lgamma(chosen + 1)
    return log_orders - math.lgamma(count - chosen + 1)


def refuse_misspelt(table: "TestTable", as_they_are: Sequence[str]) -> None:
    """Labels that differ only in letter case or a full stop are most likely one label.

    Categorical columns, and those named in `as_they_are`, are taken as meant.
    """
    for name, labels in _labels(table).items():
        pair = alike(labels)
        if pair is None:
            continue
        heading = str(table.heading(name)).removeprefix(CONTEXT_PREFIX)
        column = table.frame[name].rename(heading)
        if column.dtype == "category" or matching_columns([name, heading], as_they_are):
            continue
        first, second = (_first_use(column, label) for label in pair)
        raise InputError(
            f"{second}, but {first}; spell them alike. "
            f"If they do differ, say so with {argument('trust', 'context')}"
        )


def _first_use(column: "pd.Series[Any]", label: str) -> str:
    """For a message: the first cell that holds a label, and the label."""
    at = int(column.eq(label).argmax())
    return f"{place(column, at)} is {shown(label)}"


def _labels(table: "TestTable") -> dict[Any, list[Any]]:
    """The distinct values of each column that sorts the tests into kinds."""
    labels = {}
    for key, cells in table.context_columns.items():
        if isinstance(cells, Labels):
            labels[table.columns[key]] = cells.values
    by = table.layout.by
    if by is not None:
        labels[by] = table.frame[by].unique().tolist()
    return labels


def alike(labels: Sequence[Any]) -> tuple[str, str] | None:
    """Two labels that look like spellings of one, if there are few enough to be categories.

    >>> alike(["Search", "checkout", "search."])
    ('Search', 'search.')
    """
    if len(labels) > _MAX_SPELLINGS:
        return None
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        key = unicodedata.normalize("NFKC", label).casefold()
        first = seen.setdefault(key.rstrip("."), label)
        if first != label:
            return first, label
    return None
