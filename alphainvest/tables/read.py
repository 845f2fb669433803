"""The one reader: any file or query in, a clean data frame out.

It has two steps. `read_cells` tells the format from the content and hands it to that format's
module. `to_frame` then tidies and types the cells in one way, so all formats give the same frame.
"""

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
    cells = read_cells(
        source,
        sheet=sheet,
        query=query,
        header_row=header_row,
        separator=separator,
        encoding=encoding,
    )
    return to_frame(cells, text_columns, decimal)


def read_cells(
    source: TableSource,
    sheet: str | None = None,
    query: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> Cells:
    """A table as its format carried it. The readers of rarer formats load only when needed.

    The arguments are those of `read_table`.
    """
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
    """Tidy and type the cells, which are used up so that their memory is freed.

    Args:
        cells: What `read_cells` gave.
        text_columns: Columns to keep as labels, loosely named. Absent ones are passed over.
        decimal: The decimal mark, "point" or "comma".

    Raises:
        InputError: If the table has no header, or ends with a row of totals.
    """
    index, columns = _tidy(cells)
    if all(map(is_number, columns)):
        raise InputError("the first row holds numbers; add a header row that names the columns")
    labels = matching_columns(columns, names_in(text_columns))
    for name in labels:
        columns[name] = as_text(columns[name])
    spelt = [name for name in columns if name not in labels and is_text(columns[name])]
    _read_text(columns, spelt, given=values.decimal_mark(decimal), usual=cells.decimal)
    arrays = {name: to_pandas(columns.pop(name)) for name in list(columns)}
    frame = pd.DataFrame(arrays, index=index, copy=False)
    _refuse_totals(frame)
    pa.default_memory_pool().release_unused()
    return frame


def _tidy(cells: Cells) -> "tuple[pd.Index[int], dict[str, Column]]":
    """Drop the rows, and the columns with no heading, that hold nothing at all."""
    headings = []
    columns = []
    for heading in cells.names:
        column = _plain_type(cells.columns.pop(0))
        if is_text(column):
            column = values.tidy(column)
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
        index = index[used]
        columns = [column.filter(used) for column in columns]
    return index, dict(zip(unique_names(headings), columns, strict=True))


def _plain_type(column: Column) -> Column:
    """A column as one of the types that a frame gets: integer, float, boolean, time or text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain_type(column.cast(kind.value_type))
    if pa.types.is_date(kind):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_floating(kind):
        return column.cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_timestamp(kind):
        return column
    return as_text(column)


def _read_text(
    columns: dict[str, Column], names: list[str], given: str | None, usual: str | None
) -> None:
    """Turn text into numbers or booleans. A file has one decimal mark, which most columns show.

    A column that needs a decimal comma, or reads differently under each mark, waits until all
    have been seen. If the mark is still in doubt then, it stays text.

    Args:
        columns: The table, which is changed in place.
        names: Its columns of text that may hold something else.
        given: The decimal mark that the user chose.
        usual: The decimal mark that the format implies.
    """
    shown: Counter[str] = Counter()
    waiting = {}
    for name in names:
        text = columns[name]
        found = _readings(text, given)
        if not found:
            booleans = values.to_booleans(text)
            if booleans is not None:
                columns[name] = booleans
            continue
        if len(found) == 1:
            shown.update(found.keys() - {""})
        if "," in found:
            waiting[name] = found
        else:
            columns[name] = values.as_quantity(text, *found.values())

    commonest = max(".,", key=lambda mark: shown[mark]) if shown else usual
    mark = given or commonest
    # Semicolons hint at decimal commas, so there 1.234 stays in doubt whatever other columns show.
    doubt = not given and usual == "," and (mark == "." or not shown)
    for name, found in waiting.items():
        if mark in found and not (doubt and len(found) > 1):
            columns[name] = values.as_quantity(columns[name], found[mark])


def _readings(text: Column, given: str | None) -> dict[str, Column]:
    """As `values.readings`, with a quicker way for plain whole numbers."""
    whole = values.to_integers(text)
    if whole is not None:
        return {"": whole}
    return values.readings(text, given or ".,")


def to_pandas(column: Column) -> Any:
    """A column as an array for a frame, which the user can write to. Booleans may be missing."""
    if is_text(column):
        return text_array(column)
    if pa.types.is_boolean(column.type) and column.null_count:
        return pd.array(column.to_pandas(), dtype="boolean")
    if pa.types.is_timestamp(column.type):
        return column.to_pandas().array
    return np.require(column.to_numpy(zero_copy_only=False), requirements="W")


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A last row that sums the others would be taken for data.

    It is one with a word such as "Total" that no other row has, and that looks like a summary.
    """
    if len(frame) < 3:
        return
    above = frame.iloc[:-1]
    last = frame.iloc[-1]
    for name, value in last.items():
        says_total = isinstance(value, str) and _TOTAL.fullmatch(value)
        if not says_total or above[name].eq(value).any():
            continue
        if _is_summary(last, above):
            raise InputError(
                f"row {frame.index[-1]}: {name} is '{value}', so this looks like a row of "
                "totals and not data; delete it, or rename it if it is data"
            )


def _is_summary(last: "pd.Series[Any]", above: pd.DataFrame) -> bool:
    """Whether a row holds some column's sum, or has a gap in a column that has no other."""
    sums = above.select_dtypes("number").sum()
    is_sum = np.isclose(sums, last[sums.index].astype(float), rtol=1e-4, atol=0)
    is_only_gap = last.isna() & above.notna().all()
    return bool((is_sum & sums.ne(0)).any() or is_only_gap.any())
