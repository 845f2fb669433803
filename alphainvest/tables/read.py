"""The one reader: any file or query in, a clean data frame out."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from alphainvest.errors import InputError
from alphainvest.pandas_versions import text_array
from alphainvest.tables import values
from alphainvest.tables.cells import Cells, Column, as_text, is_text
from alphainvest.tables.columns import matching_columns, names_in, unique_names
from alphainvest.tables.delimited import read_delimited
from alphainvest.tables.json_lines import is_json, read_json
from alphainvest.tables.layout import is_number
from alphainvest.tables.source import open_source
from alphainvest.wording import argument

TableSource = str | os.PathLike[str] | IO[bytes]

_WEB_PAGE = re.compile(r"\s*(<[?!][^>]*>\s*)*<(!doctype html|html|body|table)[\s>]", re.IGNORECASE)
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean|gesamt|summe):?", re.IGNORECASE)


def read_table(
    source: TableSource,
    *,
    text_columns: Iterable[str] = (),
    sheet: str | None = None,
    query: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    r"""Read CSV, Excel, Parquet or JSON Lines from a file or "-", or a query from a database.

    A column becomes numbers or booleans if all its cells are, and otherwise stays text: see
    `parse_numbers` and `parse_times`. The index, named "row", holds each row's number in the file.

    Args:
        source: A path, "-" for standard input, a binary file, or a database for `query`.
        text_columns: Columns to keep as labels, loosely named. Absent ones are passed over.
        sheet: The sheet of a workbook that has several tables.
        query: SQL to run, read-only, on the database URL or SQLite file in `source`.
        header_row: The number of the row that names the columns.
        separator: The character between fields.
        decimal: The decimal mark, "point" or "comma".
        encoding: For text that is not Unicode or Windows-1252.

    >>> import io
    >>> read_table(io.BytesIO(b"arm;rate\nA;4,35 %\n")).to_dict("list")
    {'arm': ['A'], 'rate': [0.0435]}
    """
    cells = read_cells(source, sheet, query, header_row, separator, encoding)
    return to_frame(cells, text_columns, decimal)


def read_cells(
    source: TableSource,
    sheet: str | None = None,
    query: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> Cells:
    """A table as its format carried it. The readers of rarer formats load only when needed."""
    if query is not None:
        from alphainvest.tables.query import read_query

        return read_query(str(source), query)
    if isinstance(source, str) and "://" in source:
        way_out = f"give {argument('query')} for a database, or download the file"
        raise InputError(f"the source is a URL: {way_out}")
    content = open_source(source)
    if content.kind == "workbook":
        from alphainvest.tables.workbook import read_workbook

        return read_workbook(content, sheet, header_row)
    if content.kind == "parquet":
        from alphainvest.tables.parquet import read_parquet

        return read_parquet(content)
    if content.head(16) == b"SQLite format 3\0":
        raise InputError(
            f"the file is a SQLite database; say what to read with {argument('query')}"
        )
    encoding = content.encoding(encoding)
    try:
        with content.text(encoding) as file:
            top = file.read(1 << 14)
        if _WEB_PAGE.match(top):
            raise InputError(
                "This is a web page, not a table, as a download gives when it needs a sign-in. "
                "Download the file itself, or save the page's table as CSV"
            )
        if is_json(top):
            return read_json(content, encoding)
        return read_delimited(content, encoding, separator, header_row)
    except UnicodeError as error:
        raise InputError(
            f"the file is not {encoding.removesuffix('-sig')} text ({error}); save it as CSV in "
            f"UTF-8, Excel, Parquet or JSON Lines, or name its encoding with {argument('encoding')}"
        ) from None


def to_frame(
    cells: Cells, text_columns: Iterable[str] = (), decimal: str | None = None
) -> pd.DataFrame:
    """Tidy and type the cells, which are used up so that their memory is freed."""
    index, columns = _tidy(cells)
    if all(map(is_number, columns)):
        raise InputError("the first row holds numbers; add a header row that names the columns")
    labels = matching_columns(columns, names_in(text_columns))
    for name in labels:
        columns[name] = as_text(columns[name])
    spelt = [name for name in columns if name not in labels and is_text(columns[name])]
    _read_text(columns, spelt, values.decimal_mark(decimal), cells.decimal)
    arrays = {name: to_pandas(columns.pop(name)) for name in list(columns)}
    frame = pd.DataFrame(arrays, index=index, copy=False)
    _refuse_totals(frame)
    pa.default_memory_pool().release_unused()
    return frame


def _tidy(cells: Cells) -> "tuple[pd.Index[int], dict[str, Column]]":
    """Drop the rows, and the columns with no heading, that hold nothing at all."""
    headings, columns = [], []
    for heading in cells.names:
        column = _plain_type(cells.columns.pop(0))
        column = values.tidy(column) if is_text(column) else column
        if heading.strip() or column.null_count < len(column):
            headings.append(heading)
            columns.append(column)
    if not columns:
        raise InputError("the file holds no table")
    index = pd.Index(cells.rows, name="row")
    if all(column.null_count for column in columns):
        used = np.zeros(len(index), bool)
        for column in columns:
            used |= np.asarray(column.is_valid())
        index, columns = index[used], [column.filter(used) for column in columns]
    return index, dict(zip(unique_names(headings), columns, strict=True))


def _plain_type(column: Column) -> Column:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain_type(column.cast(kind.value_type))
    if pa.types.is_date(kind):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_floating(kind):
        return column.cast(pa.float64())
    plain = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_timestamp(kind)
    return column if plain else as_text(column)


def _read_text(
    columns: dict[str, Column], names: list[str], given: str | None, usual: str | None
) -> None:
    """Turn text into numbers or booleans. A file has one decimal mark, which most columns show."""
    shown: Counter[str] = Counter()
    waiting = {}
    for name in names:
        text = columns[name]
        whole = values.to_integers(text)
        found = values.readings(text, given or ".,") if whole is None else {"": whole}
        if not found:
            booleans = values.to_booleans(text)
            columns[name] = text if booleans is None else booleans
        elif len(found) == 1 and "," not in found:
            shown.update(found.keys() - {""})
            columns[name] = values.as_quantity(text, *found.values())
        else:
            shown.update(found.keys() if len(found) == 1 else ())
            waiting[name] = found
    mark = given or (max(".,", key=shown.__getitem__) if shown else usual)
    # Semicolons hint at decimal commas, so there 1.234 stays in doubt whatever other columns show.
    doubt = not given and usual == "," and (mark == "." or not shown)
    for name, found in waiting.items():
        if mark in found and not (doubt and len(found) > 1):
            columns[name] = values.as_quantity(columns[name], found[mark])


def to_pandas(column: Column) -> Any:
    if is_text(column):
        return text_array(column)
    if pa.types.is_boolean(column.type) and column.null_count:
        return pd.array(column.to_pandas(), dtype="boolean")
    if pa.types.is_timestamp(column.type):
        return column.to_pandas().array
    return np.require(column.to_numpy(zero_copy_only=False), requirements="W")


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A last row that sums the others would be taken for data."""
    if len(frame) < 3:
        return
    above, last = frame.iloc[:-1], frame.iloc[-1]
    for name, value in last.items():
        if isinstance(value, str) and _TOTAL.fullmatch(value) and not above[name].eq(value).any():
            numbers = above.select_dtypes("number")
            summed = np.isclose(numbers.sum(), last[numbers.columns].astype(float), 1e-4, 0)
            if (summed & numbers.sum().ne(0)).any() or (last.isna() & above.notna().all()).any():
                raise InputError(
                    f"row {frame.index[-1]}: {name} is '{value}', so this looks like a row of "
                    "totals and not data; delete it, or rename it if it is data"
                )
