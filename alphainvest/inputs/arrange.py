"""A user's table with the columns that play a role under their roles' names.

Arranging an arranged table again changes nothing, so a reader's result can go to any call.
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
    table: pd.DataFrame, context: Any, by: Any, reading: Reading, trust_context: bool
) -> tuple[pd.DataFrame, Layout]:
    """The table with its roles' columns read and renamed, and its other columns kept."""
    wanted = {name: _context_source(table, name) for name in _context_names(context)}
    ignored = [find_column(table, name) for name in reading.ignore]
    by_source = None if by is None else find_column(table, by)
    aside = ignored if by is None else [*ignored, by_source]
    id_parts = [find_column(table, name) for name in reading.id]
    named = {role: find_column(table, name) for role, name in reading.named.items()}
    if id_parts:
        named["id"] = id_parts[0]

    found = roles.find_roles(table, named, aside)
    for role in evidence.NUMBERS:
        if found.get(role) in wanted.values():  # What was known beforehand is no result.
            del found[role]
    is_guessed = "id" in found and not id_parts and not reading.has_retries
    if is_guessed and _names_experiments(table, found, by_source):
        id_parts = [found.pop("id")]
    changed = roles.parse_roles(table, found, reading.decimal, reading.day_first)
    if len(id_parts) > 1:
        del found["id"]
        changed["id"] = _joined(table, id_parts)
    if "p_value" in found and roles.is_rescaled(found["p_value"]):
        del found["p_value"]  # Its heading would mislead, so the column stays beside the new one.

    sources: dict[Any, Any] = dict(found)
    labels = [find_column(table, name) for name in reading.text_columns]
    keys = {}
    for name, source in wanted.items():
        column = _context_name(name, source, ignored)
        keys[check_key(str(name).removeprefix(CONTEXT_PREFIX))] = column
        sources[column] = source
        if reading.is_text and source not in labels:
            changed[column] = read_context(table[source], reading.day_first, trust_context)
    check_key_count(len(keys))
    for name in reading.columns:
        sources.setdefault(_spare(name), find_column(table, name))
    if by is not None:
        by = _spare(by)
        sources.setdefault(by, by_source)

    experiment = None
    if not found.keys() & {"group", "batch", "decision_time", "lag"}:
        experiment = _experiment_column(table, id_parts, [*aside, found.get("id")])
    if experiment is not None and not matching_columns([experiment], roles.EXPERIMENTS):
        sources |= {experiment: experiment, "experiment": experiment}
        experiment = "experiment"
    frame, headings = _assemble(table, sources, changed, ignored)
    if experiment is not None and experiment not in frame:
        experiment = next(name for name, heading in headings.items() if heading == experiment)
    return frame, Layout(keys, headings, by, experiment)


def _context_names(context: Any) -> list[Any]:
    if context is None:
        return []
    if isinstance(context, str):
        return [context]
    if not isinstance(context, Iterable) or isinstance(context, dict):
        raise InputError(f"context is {shown(context)}; it must be a list of column names")
    return list(context)


def _context_source(table: pd.DataFrame, name: Any) -> Any:
    """The column that holds a context key, which a stream's history may have marked."""
    if not isinstance(name, str | int | np.integer):
        raise no_column(name, list(table))
    marked = CONTEXT_PREFIX + str(name).removeprefix(CONTEXT_PREFIX)
    if marked in table and (name not in table or _is_reserved(name)):
        return marked
    return find_column(table, name)  # type: ignore[arg-type]


def _context_name(name: Any, source: Any, ignored: list[Any]) -> Any:
    """The column that will hold a context key: a marked one, if its name would give it a role."""
    if str(source).startswith(CONTEXT_PREFIX):
        return source
    if _is_reserved(name) or (source in ignored and roles.suggests_role(name)):
        return CONTEXT_PREFIX + name
    return name


def _is_reserved(name: Any) -> bool:
    return name in roles.NAMES or name in RESULTS


def _spare(name: Any) -> Any:
    """A name that will not be taken for a role's."""
    return f"{name}_input" if name in roles.NAMES else name


def _names_experiments(table: pd.DataFrame, found: dict[str, Any], by: Any) -> bool:
    """Whether the column that looks like the id has one value for several of a stream's tests."""
    column = found["id"]
    if column_key(column) == "id" or column == ROW_NAMES:
        return False
    parts = [name for name in matching_columns(table.columns, roles.PARTS) if name != by]
    if not parts and not matching_columns([column], roles.EXPERIMENTS):
        return False
    key = [column] if by is None else [column, by]
    outcomes = [found[role] for role in ("p_value", "e_value") if role in found]
    # A test that is there twice over is a slip, which the check of the ids will name.
    is_slip = table.duplicated([*key, *(parts or outcomes)]).any()
    return bool(table.duplicated(key).any() and not is_slip)


def _experiment_column(table: pd.DataFrame, id_parts: list[Any], taken: list[Any]) -> Any:
    """The column that says which experiment each test belongs to; None if there is none."""
    columns = {column_key(name): name for name in table.columns if name not in taken}
    for key in map(column_key, roles.EXPERIMENTS):
        if key in columns:
            return columns[key]
    parts = matching_columns(table.columns, roles.PARTS)
    others = [name for name in id_parts if name not in parts and name not in taken]
    is_named_with_parts = len(others) < len(id_parts) or len(id_parts) == 1
    return others[0] if len(others) == 1 and parts and is_named_with_parts else None


def _joined(table: pd.DataFrame, names: list[Any]) -> "pd.Series[Any]":
    parts = [series_text(table[name]).to_pandas().astype("string") for name in names]
    joined: pd.Series[Any] = parts[0].str.cat(parts[1:], sep="/")
    return joined.set_axis(table.index)


def _assemble(
    table: pd.DataFrame, sources: dict[Any, Any], changed: Columns, ignored: list[Any]
) -> tuple[pd.DataFrame, dict[Any, Any]]:
    """The columns in their order, with those in use under their new names; and their old names."""
    names: dict[Any, list[Any]] = {heading: [] for heading in table.columns}
    for name, heading in sources.items():
        names[heading].append(name)
    taken = {*sources, *changed}
    for heading, own in names.items():
        if not own:
            is_ignored = heading in ignored and roles.suggests_role(heading)
            name = f"{heading}_input" if is_ignored else _spare(heading)
            while name in taken or (name != heading and name in names):
                name = f"{name}_input"
            own.append(name)
    headings = {own[0]: heading for heading, own in names.items() if heading not in own}
    if not changed and not headings and all(len(own) == 1 for own in names.values()):
        return table, headings
    columns = {name: column for name, column in changed.items() if name not in sources}
    for heading, own in names.items():
        columns |= {name: changed.get(name, table[heading]) for name in own}
    arrays = {name: column.array for name, column in columns.items()}
    return pd.DataFrame(arrays, table.index, copy=False), headings
