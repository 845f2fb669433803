"""Users' files and queries as clean data frames, and results as files."""

import importlib
from typing import TYPE_CHECKING, Any

from alphainvest.tables.columns import column_key, find_column, matching_columns
from alphainvest.tables.read import read_table
from alphainvest.tables.times import parse_time_columns, parse_times, serial_dates
from alphainvest.tables.values import numbers_or_labels, parse_numbers
from alphainvest.tables.write import atomic_path, check_output, write_table

if TYPE_CHECKING:
    from alphainvest.inputs.files import as_in_file, read_tests

__all__ = [
    "as_in_file",
    "atomic_path",
    "check_output",
    "column_key",
    "find_column",
    "matching_columns",
    "numbers_or_labels",
    "parse_numbers",
    "parse_time_columns",
    "parse_times",
    "read_table",
    "read_tests",
    "serial_dates",
    "write_table",
]


def __getattr__(name: str) -> Any:
    # Users find these beside the other readers, though they belong to the layer above.
    if name in ("as_in_file", "read_tests"):
        return getattr(importlib.import_module("alphainvest.inputs.files"), name)
    raise AttributeError(f"module 'alphainvest.tables' has no attribute '{name}'")
