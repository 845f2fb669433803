"""Users' files and queries as clean data frames, and results as files."""

import importlib
from typing import TYPE_CHECKING, Any

from alphainvest.tables.columns import find_column as find_column
from alphainvest.tables.columns import matching_columns as matching_columns
from alphainvest.tables.read import read_table
from alphainvest.tables.times import parse_times as parse_times
from alphainvest.tables.values import numbers_or_labels as numbers_or_labels
from alphainvest.tables.values import parse_numbers as parse_numbers
from alphainvest.tables.write import atomic_path as atomic_path
from alphainvest.tables.write import check_output as check_output
from alphainvest.tables.write import write_table

if TYPE_CHECKING:
    from alphainvest.inputs.files import as_in_file, read_tests

__all__ = ["as_in_file", "read_table", "read_tests", "write_table"]


def __getattr__(name: str) -> Any:
    # Users find these beside the other readers, though they belong to the layer above.
    if name in ("as_in_file", "read_tests"):
        return getattr(importlib.import_module("alphainvest.inputs.files"), name)
    raise AttributeError(f"module 'alphainvest.tables' has no attribute '{name}'")
