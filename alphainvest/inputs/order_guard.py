"""Refuse tests whose order plainly comes from their outcomes.

A rule earns wealth from early discoveries and spends it on later tests. If the smallest p-values
are put first, it earns wealth that no real stream would have, and its error rate is not held.
`sortedness` has the signs of such an order; this module chooses the sequences to show them.
"""

from typing import TYPE_CHECKING

import numpy as np

from alphainvest.errors import InputError, about
from alphainvest.inputs import sortedness
from alphainvest.inputs.names import OUTCOMES
from alphainvest.inputs.roles import TIMES, set_aside
from alphainvest.inputs.sortedness import MIN_ROWS
from alphainvest.rules.events import Floats, Ints
from alphainvest.tables.columns import matching_columns
from alphainvest.wording import argument

if TYPE_CHECKING:
    from alphainvest.inputs.table import TestTable


def refuse_sorted(table: "TestTable") -> None:
    """Look at the order in which the tests would be decided, and at what settles its ties."""
    if len(table) < MIN_ROWS:
        return
    if table.layout.by is not None:
        _refuse_sorted_streams(table)
        return

    decided = _Sequence.as_decided(table)
    column = decided.sorted_by() or decided.trend() or decided.groups_sorted_by()
    times = [name for name in TIMES if name in table.frame]
    if times == ["finished_at"] and (column or decided.wins_come_early()):
        raise _ends_follow(table)
    if column and times:
        raise _times_follow(table, column, times[0])
    if column:
        raise _rows_follow(table, column)

    # Tests of one moment, and an experiment's scattered rows, keep the order of the table.
    if isinstance(table.order.rows, slice):
        return
    column = _Sequence(table, sortedness.sample_rows(len(table))).sorted_by()
    if column and not (times and table.frame[times[0]].is_unique):
        raise _rows_follow(table, column)


def _refuse_sorted_streams(table: "TestTable") -> None:
    """Judge each stream of a table that holds several, and then all of them end to end."""
    for part in table.streams:
        with about(part.title):
            refuse_sorted(part.table)
    # Streams that are too short to judge one by one may still all be sorted.
    each_in_order = [part.rows[part.table.order.rows] for part in table.streams]
    rows = np.concatenate(each_in_order)
    sample = rows[sortedness.sample_rows(len(rows))]
    if column := _Sequence(table, sample).sorted_by():
        by = table.heading(table.layout.by)
        raise _rows_follow(table, column, f" within each {by}")


class _Sequence:
    """Some of a table's rows, in an order.

    Attributes:
        firsts: The places in `rows` where a group, or a test with no group, begins.
    """

    def __init__(self, table: "TestTable", rows: Ints, firsts: Ints | None = None) -> None:
        self.table = table
        self.rows = rows
        self.firsts = np.arange(len(rows)) if firsts is None else firsts

    @classmethod
    def as_decided(cls, table: "TestTable") -> "_Sequence":
        """A sample of bounded size, in the order in which the rule would meet the tests."""
        order = table.order
        if isinstance(order.rows, slice):
            rows = places = sortedness.sample_rows(len(table))
        else:
            places = sortedness.sample_rows(len(order.rows))
            rows = order.rows[places]
        if order.joined is None:
            return cls(table, rows)
        begins_group = ~order.joined[places]
        return cls(table, rows, np.flatnonzero(begins_group))

    def sorted_by(self) -> str | None:
        """The outcome by which the rows are sorted, wholly or in stretches; None if none is."""
        name, outcomes = self.table.outcomes
        if sortedness.runs_one_way(_finite(outcomes[self.rows])):
            return name
        p_values = _finite(self.table.p_value[self.rows])
        if sortedness.leans_one_way(p_values):
            return name
        for column in matching_columns(self.table.frame.columns, OUTCOMES):
            values = self._numbers(column)
            if sortedness.runs_one_way(values) or sortedness.runs_one_way(np.abs(values)):
                return column
        return None

    def groups_sorted_by(self) -> str | None:
        """The same for whole groups, by their first member or their best."""
        if not MIN_ROWS <= len(self.firsts) < len(self.rows):
            return None
        p_values = self.table.p_value[self.rows]
        best = np.fmin.reduceat(p_values, self.firsts)
        if sortedness.runs_one_way(_finite(best)):
            return "p_value"
        return _Sequence(self.table, self.rows[self.firsts]).sorted_by()

    def trend(self) -> str | None:
        """The p-value's name, if it follows the order from one end to the other."""
        p_values = self._independent_p_values()
        follows = (
            sortedness.small_ones_first(p_values)
            or sortedness.small_ones_first(p_values[::-1])
            or sortedness.middle_trends(p_values)
        )
        return "p_value" if follows else None

    def wins_come_early(self) -> bool:
        return sortedness.wins_come_early(self._independent_p_values())

    def _independent_p_values(self) -> Floats:
        """One of each group, and of each stretch that a lag spans."""
        rows = self.rows[self.firsts]
        lags = self.table.numbers("lag")
        if lags is not None:
            longest = min(np.nan_to_num(lags).max(), len(rows))
            rows = rows[:: int(longest) + 1]
        return _finite(self.table.p_value[rows])

    def _numbers(self, name: str) -> Floats:
        """A column's finite numbers in this order; none if it holds something else."""
        column = self.table.frame[name]
        if column.dtype.kind not in "fiu":
            return np.zeros(0)
        cells = column.take(self.rows)
        return _finite(cells.to_numpy(float, na_value=np.nan))


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _rows_follow(table: "TestTable", column: str, where: str = "") -> InputError:
    """The refusal when the order comes from the rows' places in the table."""
    shuffle = argument("shuffle", 1, of="read_tests")
    return InputError(
        f"the rows are sorted by {table.heading(column)}{where}, or by something that follows it. "
        "An order that comes from the outcomes voids the guarantee. Restore the order in which "
        "the tests ran, or add exact start times; if they have no real order, shuffle them with "
        f"{shuffle}. {_overrule('this order was fixed before any result was known')}"
    )


def _times_follow(table: "TestTable", column: str, time: str) -> InputError:
    """The refusal when the order comes from the column `time`, so moving rows would not help."""
    heading = table.heading(time)
    shuffle = argument("shuffle", 1, of="read_tests")
    return InputError(
        f"the rows are sorted by {table.heading(column)} once they are put in order of {heading}, "
        "or by something that follows it. An order that comes from the outcomes voids the "
        f"guarantee. Give exact start times, or shuffle the tests of each moment with {shuffle}; "
        f"if {heading} is not when they started, also set it aside with {set_aside(heading)}. "
        + _overrule("this order was fixed before any result was known")
    )


def _ends_follow(table: "TestTable") -> InputError:
    """The refusal when the tests are ordered by their ends, and wins end sooner."""
    return InputError(
        f"{table.heading('finished_at')} is the only time, and when the tests ended follows their "
        "p-values, as when wins are read out sooner. Deciding them in that order would void the "
        "guarantee: add a column of start dates, such as started_at. "
        + _overrule("each test's end was fixed before it began")
    )


def _overrule(condition: str) -> str:
    return f"If {condition}, say so with {argument('trust', 'order')}"
