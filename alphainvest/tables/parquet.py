"""Parquet files."""

import math
from datetime import date
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ColumnChunkMetaData, FileMetaData, ParquetFile, read_metadata

from alphainvest.errors import InputError
from alphainvest.tables.cells import Cells, Column, longest_bytes
from alphainvest.tables.limits import allowed_size, check_shape, check_size
from alphainvest.tables.source import Source

_BATCH = 1 << 20
# Arrow cannot leave these packed, so it is given few rows at a time.
_DELTAS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_DELTA_BATCH = 256
_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6}
_EPOCH = date(1970, 1, 1)
_FIRST_DAY = (date.min - _EPOCH).days
_LAST_DAY = (date.max - _EPOCH).days


def read_parquet(source: Source) -> Cells:
    """Rows are numbered from 1."""
    try:
        table = _read_within_limits(source)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is damaged or cut off: {error}") from None
    # pandas stores an index that has no name under a name of its own making.
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    columns = [_without_endless_times(column) for column in table.columns]
    return Cells(names, columns, range(1, table.num_rows + 1))


def _read_within_limits(source: Source) -> pa.Table:
    """The table, with repeated text left packed until its full size is known.

    Parquet stores a repeated text once, so a small file can unpack to more than the memory holds.
    If a quick bound shows that it will not, it is read at once; otherwise in batches, each counted.
    """
    with source.open() as file:
        about = read_metadata(file)
        check_shape(about.num_rows, about.num_columns)
        chunks = _column_chunks(about)
        widths = {column.path: max(column.length or 0, 8) for column in about.schema}
        size = sum(chunk.num_values * widths[chunk.path_in_schema] for chunk in chunks)
        uncompressed = sum(chunk.total_uncompressed_size for chunk in chunks)
        check_size(max(size, uncompressed), source.size)

        texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
        deltas = {chunk.path_in_schema for chunk in chunks if _DELTAS & set(chunk.encodings)}
        # Nanoseconds, the default for old writers' times, end in 2262.
        opened = partial(ParquetFile, file, metadata=about, coerce_int96_timestamp_unit="us")
        parquet = opened(read_dictionary=list(texts - deltas))
        if not deltas and size + _most_text(parquet, texts) <= allowed_size(source.size):
            return opened().read()
        batches = []
        for batch in parquet.iter_batches(_DELTA_BATCH if deltas else _BATCH):
            size += sum(map(_text_size, batch.columns))
            check_size(size, source.size)
            batches.append(batch)
        return pa.Table.from_batches(batches, parquet.schema_arrow)


def _column_chunks(about: FileMetaData) -> list[ColumnChunkMetaData]:
    """What the file says of each column in each group of rows."""
    groups = map(about.row_group, range(about.num_row_groups))
    return [group.column(at) for group in groups for at in range(about.num_columns)]


def _most_text(parquet: ParquetFile, texts: set[str]) -> float:
    """A quick bound on the text: the first row of each group brings the group's dictionaries."""
    most = 0.0
    for group in range(parquet.num_row_groups):
        rows = parquet.metadata.row_group(group).num_rows
        single_rows = parquet.iter_batches(batch_size=1, row_groups=[group], columns=list(texts))
        for first in islice(single_rows, 1):
            for column in first.columns:
                if not pa.types.is_dictionary(column.type) or not len(column.dictionary):
                    return math.inf
                most += rows * longest_bytes(column.dictionary)
    return most


def _text_size(column: Column) -> int:
    """The bytes that a column's text takes once each repeat is written out."""
    if pa.types.is_dictionary(column.type):
        lengths = pc.binary_length(column.dictionary)
        return int(pc.sum(lengths.take(column.indices)).as_py() or 0)
    if pa.types.is_struct(column.type):
        return sum(map(_text_size, column.flatten()))
    if pa.types.is_nested(column.type):
        return _text_size(column.values)
    if pa.types.is_primitive(column.type):
        return 0
    return int(column.nbytes)


def _without_endless_times(column: Column) -> Column:
    """A time outside the calendar, as databases write for "infinity", becomes a missing one."""
    if pa.types.is_date32(column.type):
        ticks = column.cast(pa.int32())
        per_day = 1
    elif pa.types.is_timestamp(column.type) and column.type.unit in _PER_DAY:
        ticks = column.cast(pa.int64())
        per_day = _PER_DAY[column.type.unit]
    else:
        return column
    start = _FIRST_DAY * per_day
    end = (_LAST_DAY + 1) * per_day
    is_time = pc.and_(pc.greater_equal(ticks, start), pc.less(ticks, end))
    return pc.if_else(is_time, column, None)
