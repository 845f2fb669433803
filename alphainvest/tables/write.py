"""Tables written as CSV, Parquet, JSON Lines or Excel, whole or not at all."""

import gzip
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from alphainvest.errors import InputError
from alphainvest.tables.cells import (
    Column,
    as_text,
    from_series,
    holds_any,
    is_text,
    text_bytes,
)

Writer = Callable[[pd.DataFrame, IO[bytes]], None]

_BATCH = 50_000
_THREADS = min(4, os.cpu_count() or 1)
_UNESCAPED = bytes(byte for byte in range(32, 256) if byte not in b'"\\')
# Text that a spreadsheet would run. A lone sign or a signed number is harmless.
_FORMULA = r"^'*[=+\-@\t\r]"
_HARMLESS = r"^[+\-][\d.,]*([eE][+\-]?\d+)?%?$"


def write_table(frame: pd.DataFrame, path: "str | os.PathLike[str]") -> None:
    """Write a frame's columns to a file, which appears whole or not at all.

    Args:
        frame: The table. Its index is not written.
        path: A name that ends in .csv, .tsv, .xlsx, .parquet, .jsonl or .json, and then perhaps
            .gz; or "-" for CSV on standard output.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     write_table(pd.DataFrame({"id": ["a"], "p_value": [0.5]}), f"{folder}/tests.csv")
    ...     Path(folder, "tests.csv").read_text().split()
    ['id,p_value', 'a,0.5']
    """
    if path == "-":
        sys.stdout.flush()
        _write_delimited(frame, sys.stdout.buffer)
        return
    writer = check_output(path)
    with atomic_path(path) as draft, draft.open("wb") as file:
        if Path(path).suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
                writer(frame, packed)  # type: ignore[arg-type]
        else:
            writer(frame, file)


def check_output(path: "str | os.PathLike[str]") -> Writer:
    """The writer for a path. Call it before long work, to fail early on a wrong name."""
    target = Path(path).expanduser()
    unpacked_name = target.name.lower().removesuffix(".gz")
    writer = _WRITERS.get(Path(unpacked_name).suffix)
    if writer is None:
        raise InputError(f"'{path}' has no known format; end its name with {', '.join(_WRITERS)}")
    _check_place(target)
    return writer


@contextmanager
def atomic_path(path: "str | os.PathLike[str]") -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block succeeds.

    The draft is in the same folder, so that it can be renamed in one step, and it gets the
    permissions of the file that it replaces.
    """
    target = Path(path).expanduser()
    _check_place(target)
    if target.exists() and not target.is_file():
        yield target  # A pipe or a device must be written to, never replaced.
        return
    target = target.resolve()
    draft = target.with_name(f".draft-{secrets.token_hex(6)}{target.suffix}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise InputError(f"'{path}' cannot be written: {error.strerror}") from None
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _check_place(target: Path) -> None:
    if target.is_dir():
        raise InputError(f"'{target}' is a folder; name a file")
    if not target.parent.is_dir():
        raise InputError(f"there is no folder '{target.parent}' to write '{target.name}' in")


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """The columns as an Arrow table."""
    columns = [from_series(series) for _, series in frame.items()]
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _batches(frame: pd.DataFrame) -> Iterator[pa.Table]:
    """Arrow tables of some thousand rows, with times as text."""
    units = {
        at: _coarsest_unit(series)
        for at, (_, series) in enumerate(frame.items())
        if pd.api.types.is_datetime64_any_dtype(series)
    }
    width = max(10, frame.shape[1])  # A wider table goes in shorter batches.
    rows = max(1, 10 * _BATCH // width)
    for start in range(0, len(frame), rows):
        table = to_arrow(frame.iloc[start : start + rows])
        for at, unit in units.items():
            text = _iso(table.column(at), unit)
            table = table.set_column(at, table.column_names[at], text)
        yield table


def _write_delimited(frame: pd.DataFrame, file: IO[bytes], separator: str = ",") -> None:
    """CSV or TSV. The header is written as a row of data, so that it is quoted and guarded too."""
    headings = [[str(name)] for name in frame.columns]
    header = pa.table(headings, names=[""] * len(headings))
    tables = chain([header], _batches(frame))
    # Arrow spells numbers without the GIL, so a few batches are done side by side.
    with ThreadPoolExecutor(_THREADS) as pool:
        while some := list(islice(tables, _THREADS)):
            file.writelines(pool.map(partial(_csv_lines, separator=separator), some))


def _csv_lines(table: pa.Table, separator: str) -> pa.Buffer:
    """A batch as text. Arrow quotes all text or none, so it is told to only if a cell needs it."""
    columns = [_for_csv(column) for column in table.columns]
    special = f'"\r\n{separator}'.encode()
    quoted = any(is_text(column) and holds_any(column, special) for column in columns)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
    )
    lines = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), lines, options)
    return lines.getvalue()


def _for_csv(column: Column) -> Column:
    """Put an apostrophe before text that a spreadsheet would run. Our reader takes it off again."""
    if not is_text(column):
        return column
    initials = pc.utf8_slice_codeunits(column, 0, 1)
    if not holds_any(initials, b"'=+-@\t\r"):
        return column
    formula = pc.match_substring_regex(column, _FORMULA)
    formula = pc.and_not(formula, pc.match_substring_regex(column, _HARMLESS))
    return pc.if_else(formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _coarsest_unit(series: "pd.Series[Any]") -> str:
    """The unit that shows every time in full: days, seconds or the column's own."""
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)  # in UTC
    times = np.asarray(series.dropna().values)
    for unit in ("D", "s"):
        if (times.astype(f"datetime64[{unit}]") == times).all():
            return unit
    own_unit, _ = np.datetime_data(times.dtype)
    return own_unit


def _iso(times: Column, unit: str) -> Column:
    """Times as ISO 8601 text, in UTC if they have a zone."""
    if unit == "D":
        days = times.cast(pa.timestamp("s")).cast(pa.date32())
        return days.cast(pa.string())
    spaced = times.cast(pa.timestamp(unit)).cast(pa.string())
    text = pc.binary_replace_slice(spaced, start=10, stop=11, replacement="T")
    if times.type.tz:
        return _run_together(text, "Z")
    return text


def _run_together(*parts: Column | str) -> Column:
    """Row by row, columns of text and fixed strings joined with nothing between them."""
    return pc.binary_join_element_wise(*parts, "")


def _json_objects(frame: pd.DataFrame, ending: str) -> Iterator[bytes]:
    """An object for each row, built a column at a time."""
    keys = [orjson.dumps(str(name)).decode() for name in frame.columns]
    for table in _batches(frame):
        parts = []
        opening = "{"
        for key, column in zip(keys, table.columns, strict=True):
            parts.append(f"{opening}{key}:")
            parts.append(_json_values(column).fill_null("null"))
            opening = ","
        yield from text_bytes(_run_together(*parts, "}" + ending))


def _json_values(column: Column) -> Column:
    """Each cell as JSON text; null where it is missing or infinite."""
    if pa.types.is_duration(column.type):  # In seconds, as in the commands' and service's answers.
        microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        column = pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None).cast(pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.string())
    text = as_text(column).cast(pa.string())
    if not any(piece.translate(None, _UNESCAPED) for piece in text_bytes(text)):
        return _run_together('"', text, '"')
    return pa.array([orjson.dumps(value) for value in text.to_pylist()], pa.string())


def write_json_lines(frame: pd.DataFrame, file: IO[bytes]) -> None:
    """An object a line, with null for a missing or infinite value."""
    file.writelines(_json_objects(frame, "\n"))


def write_json_array(frame: pd.DataFrame, file: IO[bytes]) -> None:
    """One array of objects."""
    file.write(b"[")
    comma = b""
    for piece in _json_objects(frame, ","):
        # Each piece's last comma is held back until another piece follows.
        file.write(comma + piece[:-1])
        comma = b","
    file.write(b"]")


def _write_parquet(frame: pd.DataFrame, file: IO[bytes]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(to_arrow(frame), file)


def _write_excel(frame: pd.DataFrame, file: IO[bytes]) -> None:
    from alphainvest.tables.excel import write_excel

    write_excel(to_arrow(frame), file)


_WRITERS: dict[str, Writer] = {
    ".csv": _write_delimited,
    ".tsv": partial(_write_delimited, separator="\t"),
    ".parquet": _write_parquet,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".json": write_json_array,
    ".xlsx": _write_excel,
}
