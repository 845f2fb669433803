"""Columns found by the names that people give them."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.wording import listed, shown

ROW_NAMES = "row_name"
"""The name given to a first column that has no heading, as R and pandas write one."""

_REPEAT = re.compile(r" \(\d+\)$")


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    """A name without its letter case, spaces and punctuation.

    >>> column_key(" P-Value ")
    'pvalue'
    """
    text = unicodedata.normalize("NFKC", _REPEAT.sub("", str(name))).casefold()
    return re.sub(r"[\W_]", "", text) or text.strip()


def column_keys(names: Iterable[object]) -> set[str]:
    """The `column_key` of each name."""
    return set(map(column_key, names))


def matching_columns(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The columns that loosely match any of `names`.

    >>> matching_columns(["Test ID", "P-Value"], ["p_value", "e_value"])
    ['P-Value']
    """
    keys = column_keys(names)
    return [column for column in columns if column_key(column) in keys]


def names_in(names: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


def find_column(frame: "pd.DataFrame | Sequence[str]", name: str) -> str:
    """The frame's own spelling of a loosely named column. An exact match comes first.

    Raises:
        InputError: If no column matches, or several do.
    """
    if name in frame:
        return name
    columns = list(frame.columns if isinstance(frame, pd.DataFrame) else frame)
    found = matching_columns(columns, [name])
    if len(found) > 1:
        raise InputError(f"'{name}' could be any of the columns {listed(found)}; name one exactly")
    if not found:
        raise no_column(name, columns)
    return found[0]


def no_column(name: object, columns: Sequence[object]) -> InputError:
    """The error for a column that a table lacks."""
    close = difflib.get_close_matches(str(name), list(map(str, columns)), n=1)
    hint = f"did you mean {shown(close[0])}? " if close else ""
    return InputError(f"there is no column {shown(name)}; {hint}the columns are {listed(columns)}")


def unique_names(headings: Sequence[str]) -> list[str]:
    """Tidy headings. Repeats are all numbered, so that none is ever chosen by accident.

    >>> unique_names(["", "p", " p ", ""])
    ['row_name', 'p (1)', 'p (2)', 'column_4']
    """
    names = [_tidy_heading(heading, at) for at, heading in enumerate(headings)]
    while len(set(names)) < len(names):
        total = Counter(names)
        seen: Counter[str] = Counter()
        for at, name in enumerate(names):
            if total[name] > 1:
                seen[name] += 1
                names[at] = f"{name} ({seen[name]})"
    return names


def _tidy_heading(heading: str, at: int) -> str:
    """A heading with single spaces and composed accents, or a name for a column with none."""
    words = unicodedata.normalize("NFC", heading).strip("\ufeff").split()
    if words:
        return " ".join(words)
    return f"column_{at + 1}" if at else ROW_NAMES
