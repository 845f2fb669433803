"""A user's table with the columns that play a role under their roles' names.

Arranging an arranged table again changes nothing, so a reader's result can go to any call.

A *heading* is the user's name for a column. It is typed as text here, as in `tables.columns`,
though a frame's may be any label, such as 0.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs import evidence, roles
from alphainvest.inputs.context_cells import read_context
from alphainvest.inputs.names import CONTEXT_PREFIX, RESULTS
from alphainvest.inputs.roles import Columns
from alphainvest.inputs.values import check_key, check_key_count
from alphainvest.tables.columns import (
    ROW_NAMES,
    column_key,
    find_column,
    matching_columns,
    no_column,
)
from alphainvest.tables.values import series_text
from alphainvest.wording import shown


@dataclass(frozen=True)
class Reading:
    """What a user may say about a table's columns and rows. `read_tests` describes each.

    Attributes:
        named: The column for a role, where its name does not say.
        is_text: Whether the context's cells still have to be typed, as a file's have.
        has_retries: Whether a row may come again, as in a pipe.
    """

    named: Mapping[str, str] = field(default_factory=dict)
    id: Sequence[str] = ()
    ignore: Sequence[str] = ()
    columns: Sequence[str] = ()
    text_columns: Sequence[str] = ()
    day_first: bool | None = None
    decimal: str | None = None
    shuffle: int | None = None
    skip_missing: bool = False
    is_text: bool = False
    has_retries: bool = False


@dataclass(frozen=True)
class Layout:
    """Where things are in an arranged frame.

    Attributes:
        context: The column of each context key.
        headings: The user's own name for each column that was renamed.
        by: The column that tells several streams apart.
        experiment: The column whose rows share data, if the table names no groups itself.
    """

    context: dict[str, Any]
    headings: dict[Any, Any]
    by: Any = None
    experiment: Any = None


def arrange(
    table: pd.DataFrame, context: object, by: str | None, reading: Reading, trust_context: bool
) -> tuple[pd.DataFrame, Layout]:
    """The table with its roles' columns read and renamed, and its other columns kept.

    Args:
        table: The user's table, which is not changed.
        context: The names of the columns that a learner may use.
        by: The name of the column that tells several streams apart.
        reading: What the user says about the columns.
        trust_context: Take a file's context cells as they are, even those that look like slips.

    >>> table = pd.DataFrame({"P-Value": [0.2], "Team": ["search"]})
    >>> frame, layout = arrange(table, ["team"], None, Reading(), trust_context=False)
    >>> list(frame), layout.headings
    (['p_value', 'team'], {'p_value': 'P-Value', 'team': 'Team'})
    """
    plan = _Plan(table, reading)
    facts = {name: _context_source(table, name) for name in _context_names(context)}
    by_column = None if by is None else find_column(table, by)
    plan.add_roles(list(facts.values()), by_column)
    experiment = plan.add_experiment(by_column)
    keys = plan.add_context(facts, trust_context)
    for name in reading.columns:
        plan.add_column(name)
    if by is not None:
        by = plan.add_column(by)
    frame, headings = plan.assemble()
    if experiment is not None and experiment not in frame:  # It is context, under another name.
        experiment = next(name for name, heading in headings.items() if heading == experiment)
    return frame, Layout(keys, headings, by, experiment)


class _Plan:
    """What the arranged frame will hold. The `add_` methods fill it in, and `assemble` builds it.

    Attributes:
        ignored: The user's columns that are to play no role.
        id_parts: The user's columns that make up the id.
        sources: For each column that is in use, the user's column that it comes from.
        changed: The cells of the columns that had to be read, joined or rescaled.
    """

    def __init__(self, table: pd.DataFrame, reading: Reading) -> None:
        self.table = table
        self.reading = reading
        self.ignored = self._find(reading.ignore)
        self.id_parts = self._find(reading.id)
        self.sources: dict[Any, Any] = {}
        self.changed: Columns = {}

    def add_roles(self, context: list[Any], by: str | None) -> None:
        """Find each role's column and read its cells, given the columns of the context and `by`."""
        table = self.table
        reading = self.reading
        named = {role: find_column(table, name) for role, name in reading.named.items()}
        if self.id_parts:
            named["id"] = self.id_parts[0]
        found = roles.find_roles(table, named, aside=[*self.ignored, by])

        for role in evidence.NUMBERS:
            if role in found and found[role] in context:  # What was known beforehand is no result.
                del found[role]
        is_guessed = "id" in found and not self.id_parts and not reading.has_retries
        if is_guessed and _names_experiments(table, found, by):
            self.id_parts = [found.pop("id")]

        self.changed = roles.parse_roles(table, found, reading.decimal, reading.day_first)
        if len(self.id_parts) > 1:
            del found["id"]
            self.changed["id"] = _joined(table, self.id_parts)
        if "p_value" in found and roles.is_rescaled(found["p_value"]):
            del found["p_value"]  # Its heading would mislead, so it stays beside the new column.
        self.sources |= found

    def add_experiment(self, by: str | None) -> Any:
        """Find the column whose rows share data, and return its name in the arranged frame.

        Returns:
            None if there is no such column, or if the table says itself which tests depend on
            each other.
        """
        if self.sources.keys() & {"group", "batch", "decision_time", "lag"}:
            return None
        taken = [*self.ignored, by, self.sources.get("id")]
        column = _experiment_column(self.table, self.id_parts, taken)
        if column is None or matching_columns([column], roles.EXPERIMENTS):
            return column
        # A copy under the usual name says the same to a later call, which is not told the id.
        self.sources[column] = column
        self.sources["experiment"] = column
        return "experiment"

    def add_context(self, facts: dict[Any, Any], trusted: bool) -> dict[str, Any]:
        """Keep the context's columns, and return the one that will hold each key.

        Args:
            facts: For each name that the user asked for, the table's column.
            trusted: The `trust_context` of `arrange`.
        """
        check_key_count(len(facts))
        labels = self._find(self.reading.text_columns)
        keys = {}
        for name, source in facts.items():
            key = check_key(str(name).removeprefix(CONTEXT_PREFIX))
            column = _context_name(name, source, self.ignored)
            keys[key] = column
            self.sources[column] = source
            if self.reading.is_text and source not in labels:
                cells = self.table[source]
                self.changed[column] = read_context(cells, self.reading.day_first, trusted)
        return keys

    def add_column(self, name: str) -> Any:
        """Keep a loosely named column under that name, or one like it, which is returned."""
        column = _spare(name)
        self.sources.setdefault(column, find_column(self.table, name))
        return column

    def assemble(self) -> tuple[pd.DataFrame, dict[Any, Any]]:
        """The frame, and the user's own name for each column that was renamed.

        No cells are copied, and a table that needs no change is returned itself.
        """
        names = self._new_names()
        headings = {}
        for heading, new_names in names.items():
            if heading not in new_names:
                headings[new_names[0]] = heading
        has_copies = any(len(new_names) > 1 for new_names in names.values())
        if not (self.changed or headings or has_copies):
            return self.table, headings

        # Columns that were made here, such as a joined id, come first.
        arrays = {}
        for name, cells in self.changed.items():
            if name not in self.sources:
                arrays[name] = cells.array
        for heading, new_names in names.items():
            for name in new_names:
                arrays[name] = self.changed.get(name, self.table[heading]).array
        return pd.DataFrame(arrays, self.table.index, copy=False), headings

    def _new_names(self) -> dict[str, list[str]]:
        """What each of the user's columns will be called: one name for each use, or an idle one."""
        names: dict[str, list[str]] = {heading: [] for heading in self.table.columns}
        for name, heading in self.sources.items():
            names[heading].append(name)
        for heading, new_names in names.items():
            if not new_names:
                new_names.append(self._idle_name(heading))
        return names

    def _idle_name(self, heading: str) -> Any:
        """A name under which a column that plays no role will go on playing none."""
        name = _spare(heading)
        if heading in self.ignored and roles.suggests_role(heading):
            name = f"{heading}_input"
        while self._is_taken(name, heading):
            name = f"{name}_input"
        return name

    def _is_taken(self, name: str, heading: str) -> bool:
        """Whether a column other than `heading` has this name, or will have it."""
        if name in self.sources or name in self.changed:
            return True
        return name != heading and name in self.table

    def _find(self, names: Sequence[str]) -> list[Any]:
        return [find_column(self.table, name) for name in names]


def _context_names(context: object) -> list[Any]:
    """The user's `context`, which may be one name, several or None, as a list."""
    if context is None:
        return []
    if isinstance(context, str):
        return [context]
    if not isinstance(context, Iterable) or isinstance(context, dict):
        raise InputError(f"context is {shown(context)}; it must be a list of column names")
    return list(context)


def _context_source(table: pd.DataFrame, name: object) -> str:
    """The column that holds a context key, which a stream's history may have marked."""
    if not isinstance(name, str | int | np.integer):
        raise no_column(name, list(table))
    marked = CONTEXT_PREFIX + str(name).removeprefix(CONTEXT_PREFIX)
    if marked in table and (name not in table or _is_reserved(name)):
        return marked
    return find_column(table, name)  # type: ignore[arg-type]


def _context_name(name: str, source: str, ignored: list[Any]) -> Any:
    """The column that will hold a context key: a marked one, if its name would give it a role."""
    if str(source).startswith(CONTEXT_PREFIX):
        return source
    if _is_reserved(name) or (source in ignored and roles.suggests_role(name)):
        return CONTEXT_PREFIX + name
    return name


def _is_reserved(name: object) -> bool:
    """Whether a role or a result column has exactly this name."""
    return name in roles.NAMES or name in RESULTS


def _spare(name: str) -> Any:
    """A name that will not be taken for a role's."""
    return f"{name}_input" if name in roles.NAMES else name


def _names_experiments(table: pd.DataFrame, found: dict[str, Any], by: str | None) -> bool:
    """Whether the column that looks like the id has one value for several of a stream's tests.

    So it is with "experiment" in a table that has a row for each metric. The column then says
    which tests share data, and is no id.
    """
    column = found["id"]
    if column_key(column) == "id" or column == ROW_NAMES:
        return False
    parts = [name for name in matching_columns(table.columns, roles.PARTS) if name != by]
    if not parts and not matching_columns([column], roles.EXPERIMENTS):
        return False
    key = [column] if by is None else [column, by]
    if not table.duplicated(key).any():
        return False
    # A row that is there twice over is a slip, which the check of the ids will name.
    outcomes = [found[role] for role in ("p_value", "e_value") if role in found]
    suspects = table[table.duplicated([*key, *outcomes], keep=False)]
    return not suspects.astype(str).duplicated().any()


def _experiment_column(table: pd.DataFrame, id_parts: list[Any], taken: list[Any]) -> Any:
    """The column that says which experiment each test belongs to; None if there is none.

    It has one of the usual names, or else it is what remains of the id without the metric and arm.

    Args:
        table: The user's table.
        id_parts: The columns that make up the id.
        taken: Columns that cannot be it.
    """
    columns = {column_key(name): name for name in table.columns if name not in taken}
    for key in map(column_key, roles.EXPERIMENTS):
        if key in columns:
            return columns[key]
    parts = matching_columns(table.columns, roles.PARTS)
    others = [name for name in id_parts if name not in parts and name not in taken]
    is_named_with_parts = len(others) < len(id_parts) or len(id_parts) == 1
    if len(others) == 1 and parts and is_named_with_parts:
        return others[0]
    return None


def _joined(table: pd.DataFrame, names: list[Any]) -> "pd.Series[Any]":
    """An id made of several columns, such as "checkout/revenue"; missing if any part is."""
    parts = [series_text(table[name]).to_pandas().astype("string") for name in names]
    joined: pd.Series[Any] = parts[0].str.cat(parts[1:], sep="/")
    return joined.set_axis(table.index)
