"""Any table that is already in memory, as a data frame."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from alphainvest.errors import InputError, LimitError
from alphainvest.wording import shown

MAX_SPARSE_CELLS = 20_000_000
_MOST_CELLS_A_VALUE = 10


def as_frame(data: object, column: str | None = None) -> pd.DataFrame:
    """A frame from a frame of any library, a list of records or a dict of columns.

    Args:
        data: The table. It may also be a platform's result, or a mapping from metrics to results.
        column: The name to give a plain sequence of values.
    """
    frame = data if isinstance(data, pd.DataFrame) else _convert(data, column)
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"there are two columns named {shown(twice)}; rename or drop one")
    return frame


def from_records(records: list[dict[Any, Any]], dtype: type | None = None) -> pd.DataFrame:
    """A column for each key, unless that makes a huge table of a few values.

    Raises:
        LimitError: If it would, as when every record has a key of its own.
    """
    keys = set[Any]().union(*records)
    cells = len(keys) * len(records)
    values = sum(map(len, records))
    if cells > max(MAX_SPARSE_CELLS, _MOST_CELLS_A_VALUE * values):
        raise LimitError(
            f"{len(records):,} rows with {len(keys):,} keys among them make over "
            f"{MAX_SPARSE_CELLS:,} cells, nearly all empty; send them in parts"
        )
    return pd.DataFrame(records, dtype=dtype)


def _convert(data: Any, column: str | None) -> pd.DataFrame:
    """A frame from anything else that `as_frame` takes.

    Polars, Arrow and tea-tasting have `to_pandas`. A result of gbstats is a dataclass, which
    becomes a row.
    """
    if isinstance(data, str | bytes | os.PathLike):
        raise InputError(
            f"{shown(data)} is a name, not a table; give a DataFrame, such as "
            "alphainvest.tables.read_tests or read_table makes of a file"
        )
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        return data
    data = _records_of_results(data) or data
    if not isinstance(data, Iterable):
        raise InputError(f"{shown(data)} is not a table; give a DataFrame")
    has_records = isinstance(data, Sequence) and len(data) > 0 and isinstance(data[0], dict)
    if column is not None and not has_records and not isinstance(data, dict):
        data = {column: data}
    if has_records and all(isinstance(record, dict) for record in data):
        return from_records(list(data))
    try:
        return pd.DataFrame(data, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the data is not a table or one column: {error}") from None


def _records_of_results(data: Any) -> list[dict[str, Any]]:
    """A record for one dataclass, or for each in a mapping from metrics; none for other data."""
    results = data if isinstance(data, Mapping) else {"metric": data}
    if not all(map(dataclasses.is_dataclass, results.values())):
        return []
    return [{"metric": name, **dataclasses.asdict(each)} for name, each in results.items()]
