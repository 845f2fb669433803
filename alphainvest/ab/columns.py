"""Which column of a table of experiments plays which role, and what the table's layout is."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from alphainvest.ab import names
from alphainvest.ab.labels import BadExperiments, Coded, refuse
from alphainvest.ab.totals import FIELDS, Floats, Indices, Mask
from alphainvest.errors import InputError
from alphainvest.tables.columns import ROW_NAMES, column_key, find_column
from alphainvest.tables.frames import as_frame
from alphainvest.tables.rows import row_numbers
from alphainvest.tables.values import parse_numbers, series_text
from alphainvest.wording import argument, listed

UNNAMED = "experiment"
LAYOUTS = ("units", "arms", "pairs")
LABEL_ROLES = ("experiment", "arm", "metric")
LABELS = tuple(name for role in LABEL_ROLES for name in names.ROLES[role])
"""Columns to read as text, so that an id such as 0588 or 12e3 stays as it was written."""

DECIMAL_MARKS = ("point", "comma")

_ID_KEYS = ("id", "index", "unnamed0")
_ID_ENDINGS = ("_id", " id", "Id", "ID")

Parsed = TypeVar("Parsed")


def _role_keys() -> dict[str, list[str]]:
    spellings = names.ROLES | names.AGGREGATES
    keys = {role: list(map(column_key, usual)) for role, usual in spellings.items()}
    for side, marks in names.SIDES.items():
        for field in FIELDS:
            marked = [(key + mark, mark + key) for key in keys[field] for mark in marks]
            keys[f"{field}_{side}"] = [key for both in marked for key in both]
    return keys


_KEYS = _role_keys()


class Sheet:
    """A table whose columns are found by role.

    Attributes:
        frame: The table. Its index holds each row's number as the user sees it.
        chosen: The columns that the user gave a role, by role.
        name: The experiment, if no column names it.
        numbered: Whether rows have numbers; those of a database have none.
    """

    def __init__(
        self, frame: pd.DataFrame, chosen: Mapping[str, str], name: str, numbered: bool = True
    ) -> None:
        if not all(isinstance(column, str) for column in frame.columns):
            frame = as_frame(frame.rename(columns=str))
        self.frame = frame.copy(deep=False)
        self.frame.index = row_numbers(frame).rename("row")
        self.columns: list[str] = self.frame.columns.tolist()
        for role in chosen:
            if role not in _KEYS:
                raise InputError(
                    f"'{role}' is not a column's role; the roles are {', '.join(names.ROLES)}, "
                    f"and {', '.join(FIELDS)}, perhaps with _control or _treatment added"
                )
        self.chosen = {role: find_column(self.columns, name) for role, name in chosen.items()}
        self.name = name
        self.numbered = numbered
        self._whole: Sheet | None = None
        self._by_key = defaultdict(list)
        for column in self.columns:
            if column not in self.chosen.values():
                self._by_key[column_key(column)].append(column)

    @cached_property
    def position(self) -> Indices:
        """Where each row was, before any experiment was left out."""
        return np.arange(len(self.frame))

    @cached_property
    def experiment(self) -> Coded:
        """Each row's experiment. A row that names none could spoil any, so all are refused."""
        column = self.find("experiment")
        if column is None and self.holds_pairs:
            column = self.named("id")
        found = self._labels(column, self.name, fold=False)
        if (blank := found.codes < 0).any():
            raise InputError(f"{self.row(int(blank.argmax()))}: {column} is empty; fill it in")
        return found

    @property
    def holds_pairs(self) -> bool:
        """Whether the columns show that a row has both a control and its treatment."""
        return any(self.candidates(f"count_{side}") for side in names.SIDES)

    def without(self, experiments: Collection[str]) -> "Sheet":
        """The rows of all other experiments."""
        wanted = np.array([name not in experiments for name in self.experiment.values])
        kept = wanted[self.experiment.codes]
        rest = Sheet(self.frame[kept], self.chosen, self.name, self.numbered)
        rest.position = self.position[kept]
        rest._whole = self._whole or self
        return rest

    def candidates(self, role: str) -> list[str]:
        """The columns whose names suit a role."""
        if role in self.chosen:
            return [self.chosen[role]]
        found = [column for key in _KEYS[role] for column in self._by_key.get(key, ())]
        if role == "arm" and not found:
            free = [column for column in self.columns if column not in self.chosen.values()]
            return list(filter(names.may_name_arms, free))
        return found

    def named(self, name: str) -> str | None:
        """The first column of a name, however it is spelt."""
        return next(iter(self._by_key.get(column_key(name), ())), None)

    def spare(self, roles: Iterable[str] = _KEYS) -> list[str]:
        """The columns that suit none of some roles (by default, of any), and are no ids."""
        taken = {column for role in roles for column in self.candidates(role)}
        return [column for column in self.columns if column not in taken and not _is_id(column)]

    def numeric(self, columns: Iterable[str]) -> list[str]:
        """Those of some columns whose type is a number."""
        return [name for name in columns if pd.api.types.is_numeric_dtype(self.frame[name])]

    def find(self, role: str) -> str | None:
        """The column for a role, if there is one."""
        found = self.candidates(role)
        if len(found) > 1 and not self._interchangeable(role, found):
            raise InputError(
                f"the {role} could be any of the columns {listed(found)}; "
                f"say which with {naming(role)}"
            )
        return next(iter(found), None)

    def require(self, role: str) -> str:
        """The column for a role, or an error."""
        if (found := self.find(role)) is None:
            raise InputError(
                f"no column gives the {role}; the columns are {listed(self.columns)}. "
                f"Name it with {naming(role)}"
            )
        return found

    def labels(self, column: str | None, default: str = "", fold: bool = False) -> Coded:
        """A column's labels in order of appearance. With `fold`, letter case does not count."""
        found = self._labels(column, default, fold)
        self.refuse(found.codes < 0, f"{column} is empty; fill it in")
        return found

    def all_labels(self, role: str) -> list[str]:
        """If experiments were left out, a role's labels with theirs: options may name those too."""
        if self._whole is None or (column := self.find(role)) is None:
            return []
        return self._whole._labels(column, "", fold=False).values

    def numbers(self, column: str) -> Floats:
        """A column as floats, with NaN where it is empty."""
        return np.asarray(self.parse(column, parse_numbers, DECIMAL_MARKS), np.float64)

    def parse(self, column: str, parser: Callable[..., Parsed], ways: Sequence[Any]) -> Parsed:
        """A parsed column. If it has bad cells, the error says which experiments they are in.

        Args:
            column: Its name.
            parser: Takes cells, and one of the ways to read them, or None if they must show it.
            ways: Such as the decimal marks. One experiment's cells need not show which is meant.
        """
        try:
            return parser(self.frame[column], None)
        except InputError:
            problems = {}
            for code, cells in self.frame[column].groupby(self.experiment.codes):
                if error := _unreadable(cells, parser, ways):
                    problems[self.experiment.values[int(code)]] = error  # type: ignore[call-overload]
            if problems:
                raise BadExperiments(problems) from None
            raise

    def refuse(self, wrong: Mask, problem: str) -> None:
        """Leave out the experiments of the wrong rows, if there are any."""
        if wrong.any():
            refuse(self.experiment, wrong, lambda at: f"{self.row(at)}: {problem}")

    def row(self, at: int | np.intp) -> str:
        """A row as a message names it."""
        return f"row {self.frame.index[int(at)]}" if self.numbered else "a row"

    def _labels(self, column: str | None, default: str, fold: bool) -> Coded:
        if column is None:
            return Coded(np.zeros(len(self.frame), np.intp), [default])
        codes, distinct = pd.factorize(self.frame[column])
        if not fold and distinct.dtype.kind in "iu" and codes.min() >= 0:
            return Coded(codes, list(map(str, distinct.tolist())))
        code_of: dict[str, int] = {}
        merged: list[int] = []
        spellings: list[str] = []
        for label in series_text(pd.Series(distinct)).to_pylist():
            if label is None:
                merged.append(-1)
                continue
            merged.append(code_of.setdefault(names.folded(label) if fold else label, len(code_of)))
            if len(spellings) < len(code_of):
                spellings.append(label)
        if len(spellings) < len(distinct):
            codes = np.array([*merged, -1])[codes]
        return Coded(codes, spellings)

    def _interchangeable(self, role: str, found: list[str]) -> bool:
        """Whether the columns say the same, as an id and a name do."""
        if role == "unit":
            return True
        columns = self.frame[found]
        if role in LABEL_ROLES:
            return bool((columns.nunique() == len(columns.dropna().drop_duplicates())).all())
        return all(columns[name].equals(columns[found[0]]) for name in found)


def naming(role: str) -> str:
    """How the user names a role's column, for a message."""
    return argument("columns", {role: "NAME"})


def _unreadable(
    cells: "pd.Series[Any]", parser: Callable[..., Any], ways: Sequence[Any]
) -> str | None:
    """Why some cells cannot be read, if no way reads them."""
    first = None
    for way in (None, *ways):
        try:
            parser(cells, way)
        except InputError as error:
            first = first or str(error)
        else:
            return None
    return first


def _is_id(column: str) -> bool:
    return column == ROW_NAMES or column_key(column) in _ID_KEYS or column.endswith(_ID_ENDINGS)
