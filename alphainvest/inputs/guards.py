"""Tables that would void the guarantee, because their order or context gives away the outcome."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from alphainvest.errors import InputError, about
from alphainvest.inputs import sortedness
from alphainvest.inputs.names import CONTEXT_PREFIX
from alphainvest.inputs.roles import TIMES
from alphainvest.inputs.sortedness import MIN_DISTINCT, MIN_ROWS
from alphainvest.rules.events import Bools, Floats, Ints
from alphainvest.tables.columns import column_key, matching_columns
from alphainvest.tables.rows import Labels, place
from alphainvest.wording import argument, shown

if TYPE_CHECKING:
    from alphainvest.inputs.table import TestTable

Trust = str | Collection[str] | bool | None
"""The guards to overrule: "order", "context", both in a list, or True for all."""

GUARDS = ("order", "context")
MAX_CORRELATION = 0.99

# What tools call the numbers that they work out from a test's own data.
_OUTCOMES = (
    *("effect", "relative_effect", "lift", "uplift", "estimate", "log2_fold_change", "log_fc"),
    *("z", "z_score", "z_value", "t_value", "t_stat", "stat", "statistic", "chisq"),
    *("padj", "adj_p_val", "q_value", "fdr"),
)
_CONTEXT_SAMPLE = 2000
_MAX_SPELLINGS = 1000
# A column that splits p in two counts only if luck would do so less often than this.
_LUCK = 1e-3


def check_trust(trust: Trust) -> set[str]:
    """The names of the guards that are overruled."""
    if trust is None or isinstance(trust, bool):
        return set(GUARDS) if trust else set()
    names: Any = trust if isinstance(trust, list | tuple | set | frozenset) else [trust]
    for name in names:
        if name not in GUARDS:
            raise InputError(f"there is no guard {shown(name)} to overrule; name order or context")
    return set(names)


def evidence_of(frame: pd.DataFrame) -> str:
    """The column that holds each test's outcome."""
    if "p_value" in frame and "e_value" in frame:
        return "p_value" if frame["p_value"].notna().any() else "e_value"
    return "p_value" if "p_value" in frame else "e_value"


def _outcomes(table: "TestTable") -> tuple[str, Floats]:
    if table.e_value is not None and np.isnan(table.p_value).all():
        return "e_value", table.e_value
    return "p_value", table.p_value


def refuse_sorted(table: "TestTable") -> None:
    """Refuse tests whose order plainly comes from their outcomes."""
    if len(table) < MIN_ROWS:
        return
    if table.layout.by is not None:
        _refuse_sorted_streams(table)
        return
    order = table.order
    rows = _sampled(order.rows, len(table))
    joined = order.joined
    if joined is not None:
        joined = joined[sortedness.sample_rows(len(joined))]
    times = [name for name in TIMES if name in table.frame]
    leaders = _leaders(table, rows, joined)
    column = _sorted_by(table, rows) or _trend_in(table, leaders)
    if times == ["finished_at"] and (column or sortedness.wins_come_early(_known(table, leaders))):
        _refuse_by_end(table)
    if column and times:
        _refuse_order(table, column, f" once they are put in order of {table.heading(times[0])}")
    # Tests of one moment, and an experiment's scattered rows, keep the order of the table.
    if not column and not isinstance(order.rows, slice):
        column = _sorted_by(table, _sampled(slice(None), len(table)))
        if column and times and table.frame[times[0]].is_unique:
            column = None
    if not column and joined is not None:
        column = _sorted_groups(table, rows, joined)
    if column:
        _refuse_order(table, column, "")


def _refuse_sorted_streams(table: "TestTable") -> None:
    for part in table.streams:
        with about(part.title):
            refuse_sorted(part.table)
    # Streams that are too short to judge one by one may still all be sorted.
    rows = np.concatenate([part.rows[part.table.order.rows] for part in table.streams])
    if column := _sorted_by(table, _sampled(rows, len(table))):
        _refuse_order(table, column, f" within each {table.heading(table.layout.by)}")


def _sampled(rows: Ints | slice, count: int) -> Ints:
    if isinstance(rows, slice):
        sample = sortedness.sample_rows(count)
        return np.arange(count) if isinstance(sample, slice) else sample
    return rows[sortedness.sample_rows(len(rows))]


def _known(table: "TestTable", rows: Ints) -> Floats:
    return _present(table.p_value[rows])


def _present(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _leaders(table: "TestTable", rows: Ints, joined: Bools | None) -> Ints:
    """Rows that should not depend on each other: one of each group, or of each span of lag."""
    if joined is not None:
        rows = rows[~joined]
    lags = table.numbers("lag")
    longest = 0 if lags is None else np.nan_to_num(lags).max()
    return rows[:: int(min(longest, len(rows))) + 1]


def _sorted_by(table: "TestTable", rows: Ints) -> Any:
    """The outcome by which these rows are sorted, wholly or in stretches; None if there is none."""
    name, outcomes = _outcomes(table)
    if sortedness.runs_one_way(_present(outcomes[rows])):
        return name
    if sortedness.leans_one_way(_known(table, rows)):
        return name
    for column in matching_columns(table.frame.columns, _OUTCOMES):
        cells = table.frame[column]
        if cells.dtype.kind in "fiu":
            values = _present(cells.take(rows).to_numpy(float, na_value=np.nan))
            values = values[np.isfinite(values)]
            if sortedness.runs_one_way(values) or sortedness.runs_one_way(np.abs(values)):
                return column
    return None


def _trend_in(table: "TestTable", rows: Ints) -> str | None:
    p = _known(table, rows)
    split = sortedness.small_ones_first(p) or sortedness.small_ones_first(p[::-1])
    return "p_value" if split or sortedness.middle_trends(p) else None


def _sorted_groups(table: "TestTable", rows: Ints, joined: Bools) -> str | None:
    """Whether whole groups are in order of their first or their best p-value."""
    firsts = np.flatnonzero(~joined)
    if len(firsts) < MIN_ROWS:
        return None
    best = _present(np.fmin.reduceat(table.p_value[rows], firsts))
    return "p_value" if sortedness.runs_one_way(best) else _sorted_by(table, rows[firsts])


def _refuse_order(table: "TestTable", column: Any, how: str) -> NoReturn:
    raise InputError(
        f"the rows are sorted by {table.heading(column)}{how}, or by something that follows it. "
        "An order that comes from the outcomes voids the guarantee. Restore the order in which "
        "the tests ran, or add exact start times; if they have no real order, shuffle them with "
        f"{argument('shuffle', 1, of='read_tests')}. If this order was fixed before any result "
        f"was known, say so with {argument('trust', 'order')}"
    )


def _refuse_by_end(table: "TestTable") -> NoReturn:
    raise InputError(
        f"{table.heading('finished_at')} is the only time, and when the tests ended follows their "
        "p-values, as when wins are read out sooner. Deciding them in that order would void the "
        "guarantee: add a column of start dates, such as started_at. If each test's end was "
        f"fixed before it began, say so with {argument('trust', 'order')}"
    )


def refuse_outcome(table: "TestTable") -> None:
    """Refuse context that is plainly the outcome: a function of p's rank, or a threshold of p."""
    if not table.columns or len(table) < MIN_DISTINCT:
        return
    name, outcomes = _outcomes(table)
    known = np.flatnonzero(~np.isnan(outcomes))
    if len(known) < MIN_DISTINCT:
        return
    rows = slice(None) if len(known) == len(table) else known
    sample = known[:: max(1, len(known) // _CONTEXT_SAMPLE)]
    for key, cells in table.context_columns.items():
        numbers = _as_numbers(cells, sample)
        sign = _follows(numbers, outcomes[sample], name) or _splits(cells, rows, outcomes, name)
        if not sign and matching_columns([key], _OUTCOMES):
            sign = _follows_nulls(numbers, table.p_value[sample])
        if sign:
            raise InputError(
                f"the context {shown(key)} {sign}, so it looks like the outcome itself, which "
                "would void the guarantee. Leave it out, or if it really was known before each "
                f"test's data, say so with {argument('trust', 'context')}"
            )


def _as_numbers(cells: Any, rows: Ints) -> Floats:
    """Some rows of a context column, with NaN for what is no number."""
    if not isinstance(cells, Labels):
        return np.asarray(cells[rows], float)
    codes, places = np.unique(cells.codes[rows], return_inverse=True)
    values = [cells.values[code] if code >= 0 else None for code in codes.tolist()]
    return np.array([None if isinstance(value, str) else value for value in values], float)[places]


def _follows(numbers: Floats, outcomes: Floats, name: str) -> str | None:
    present = ~np.isnan(numbers)
    numbers, outcomes = numbers[present], outcomes[present]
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


def _follows_nulls(numbers: Floats, p: Floats) -> str | None:
    """What was known beforehand may foretell small p-values, but not a middling one."""
    middle = sortedness.is_middling(p) & ~np.isnan(numbers)
    count = np.count_nonzero(middle)
    if count < MIN_DISTINCT:
        return None
    for candidate in (numbers[middle], np.abs(numbers[middle])):
        if abs(_rank_correlation(candidate, p[middle])) > 0.2 + 3 / math.sqrt(count):
            return "is named as a result is, and follows even the middling p-values"
    return None


def _rank_correlation(first: Floats, second: Floats) -> float:
    left, right = _centred_ranks(first), _centred_ranks(second)
    scale = math.sqrt((left @ left) * (right @ right))
    return float(left @ right / scale) if scale else 0.0


def _centred_ranks(values: Floats) -> Floats:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = np.cumsum(counts) - counts / 2 - len(values) / 2
    return ranks[codes]


def _splits(cells: Any, rows: Ints | slice, outcomes: Floats, name: str) -> str | None:
    """Whether the value found at either end of p is found just where p is past some threshold."""
    column = cells.codes[rows] if isinstance(cells, Labels) else cells[rows]
    outcomes = outcomes[rows]
    for end, side in ((outcomes.argmin(), "at most"), (outcomes.argmax(), "at least")):
        value = column[end]
        inside = column == value if value == value else np.isnan(column)
        n, k = len(column), np.count_nonzero(inside)
        # Up to n / k values are this common, and any of them might have landed at the end.
        ways = math.lgamma(n) - math.lgamma(k) - math.lgamma(n - k + 1)
        if ways < math.log(2 / _LUCK):
            continue
        if side == "at most":
            edge = outcomes.max(where=inside, initial=-np.inf)
            reached = np.count_nonzero(outcomes <= edge)
        else:
            edge = outcomes.min(where=inside, initial=np.inf)
            reached = np.count_nonzero(outcomes >= edge)
        # The few tests of one strong experiment may share a size or date that no other has.
        if reached == k and (10 * k >= n or len(np.unique(column)) <= MIN_DISTINCT + 1):
            cell = [*cells.values, None][value] if isinstance(cells, Labels) else value
            words = "empty" if cell is None or cell != cell else shown(cell)
            return f"is {words} exactly where {name} is {side} {edge:.4g}"
    return None


def refuse_misspelt(table: "TestTable", as_they_are: Sequence[str]) -> None:
    """Labels that differ only in letter case or a full stop are most likely one label."""
    columns = {
        table.columns[key]: cells.values
        for key, cells in table.context_columns.items()
        if isinstance(cells, Labels)
    }
    if (by := table.layout.by) is not None:
        columns[by] = table.frame[by].unique().tolist()
    exempt = set(map(column_key, as_they_are))
    for name, labels in columns.items():
        if (pair := alike(labels)) is None:
            continue
        column = table.frame[name].rename(str(table.heading(name)).removeprefix(CONTEXT_PREFIX))
        if column.dtype != "category" and not exempt & {column_key(name), column_key(column.name)}:
            first, second = (place(column, int(column.eq(label).argmax())) for label in pair)
            raise InputError(
                f"{second} is {shown(pair[1])}, but {first} is {shown(pair[0])}; spell them alike. "
                f"If they do differ, say so with {argument('trust', 'context')}"
            )


def alike(labels: Sequence[Any]) -> tuple[str, str] | None:
    """Two labels that look like spellings of one, if there are few enough to be categories."""
    seen: dict[str, str] = {}
    for label in labels if len(labels) <= _MAX_SPELLINGS else ():
        if isinstance(label, str):
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if (first := seen.setdefault(key, label)) != label:
                return first, label
    return None
