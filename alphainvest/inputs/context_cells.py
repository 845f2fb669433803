"""A file's context, typed so that a test's values never depend on other rows or the format."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from alphainvest.errors import InputError
from alphainvest.tables import values
from alphainvest.tables.cells import Column, anywhere
from alphainvest.tables.times import parse_times
from alphainvest.wording import argument

_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[ -]\pL{3,9}[ -]\d{4})($|[ T])"
_PLAIN_NUMBER = r"^[-+]?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?$"


def read_context(
    column: "pd.Series[Any]", day_first: bool | None, trusted: bool
) -> "pd.Series[Any]":
    """A context column of a file as numbers, booleans, times or labels.

    Args:
        column: The cells. If they are not text, they are returned as they are.
        day_first: Whether 01/02/2024 is in February, if no other date shows it.
        trusted: Accept a few words among numbers, which would otherwise be refused as slips.
    """
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    text = values.series_text(column)
    distinct = pc.unique(text).drop_null()
    dated = pc.match_substring_regex(values.without_missing(distinct), _DATE)
    if pc.all(dated).as_py():
        return parse_times(column, day_first)
    try:
        column = values.numbers_or_labels(column)
    except InputError as error:
        # Doubt about the decimal mark is not a matter of trust.
        if values.readings(text):
            raise
        if not trusted:
            way_out = argument("trust", "context")
            raise InputError(f"{error}, or {way_out} to take each cell as it is") from None
    if column.dtype == float:
        return column
    return _cell_by_cell(column, text, distinct)


def _cell_by_cell(column: "pd.Series[Any]", text: Column, distinct: Column) -> "pd.Series[Any]":
    """A 3 stays a number when a later row says 3b, so a grown file still matches its ledger."""
    typed = pc.or_(
        pc.match_substring_regex(distinct, _PLAIN_NUMBER),
        pc.match_substring_regex(distinct, "^(true|false)$", ignore_case=True),
    )
    if not anywhere(typed):
        return column
    labels = values.without_missing(distinct).to_pylist()
    cells = [
        _number_or_boolean(label) if is_typed else label
        for label, is_typed in zip(labels, typed.to_pylist(), strict=True)
    ]
    by_code = np.array([*cells, None], object)
    codes = pc.index_in(text, distinct).fill_null(-1).to_numpy()
    return pd.Series(by_code[codes], column.index, name=column.name)


def _number_or_boolean(label: str) -> float | bool:
    word = label.lower()
    if word in ("true", "false"):
        return word == "true"
    return float(label)
