"""Users' files and queries as clean data frames, and results as files."""

from typing import TYPE_CHECKING

from alphainvest.lazy import on_first_use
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

# Users find these beside the other readers, though they belong to the layer above.
__getattr__, _ = on_first_use(__name__, {"..inputs.files": "as_in_file read_tests"})
