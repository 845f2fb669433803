"""A file, a query or a frame of tests, read as the user says its columns are meant."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs import guards, roles
from alphainvest.inputs.arrange import Reading
from alphainvest.inputs.context_guard import alike
from alphainvest.inputs.guards import Trust
from alphainvest.inputs.names import RESULTS
from alphainvest.inputs.platforms import TEXT_COLUMNS
from alphainvest.inputs.table import TestTable, check_tests
from alphainvest.tables.cells import Cells
from alphainvest.tables.columns import ROW_NAMES, matching_columns, names_in
from alphainvest.tables.read import TableSource, read_cells, to_frame

_COMPARED_ROWS = 20


def read_tests(
    source: TableSource | pd.DataFrame,
    *,
    context: str | Sequence[str] | None = None,
    by: str | None = None,
    columns: Sequence[str] = (),
    p_value: str | None = None,
    e_value: str | None = None,
    id: str | Sequence[str] = (),
    group: str | None = None,
    started_at: str | None = None,
    finished_at: str | None = None,
    ignore: str | Sequence[str] = (),
    skip_missing: bool = False,
    shuffle: int | None = None,
    trust: Trust = (),
    trust_context: bool = False,
    text_columns: str | Sequence[str] = (),
    day_first: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    query: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    r"""Read and check a table of tests, for `replay`, `compare`, `report` or `Stream.test_many`.

    Columns are named loosely here: letter case, spaces and punctuation do not count.

    Args:
        source: A path, "-" for standard input, a binary file, a database for `query`, or a frame.
        context: Columns known before each outcome. They come back under the names given here.
        by: The column that tells several streams apart.
        columns: Any other columns that should come back under the names given here.
        p_value: The column of p-values, if its name does not say so.
        e_value: Likewise, of e-values.
        id: The column that names each test, or several to be joined with "/".
        group: The column that says which tests share data.
        started_at: The column that says when each test started.
        finished_at: The column that says when each test finished.
        ignore: Columns that play no role, whatever their names.
        skip_missing: Leave out the rows that have neither a p-value nor a status.
        shuffle: A seed, to put rows that have no real order in a random one.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        trust_context: The same as `trust="context"`.
        text_columns: Columns that hold labels, even if these look like numbers.
        day_first: Whether 01/02/2024 is in February, if no other date shows it.
        decimal: The decimal mark, "point" or "comma", if no number shows it.
        sheet: The sheet of a workbook that has several tables.
        query: SQL to run, read-only, on the database URL or SQLite file in `source`.
        header_row: The number of the row that names the columns.
        separator: The character between fields.
        encoding: For text that is not Unicode or Windows-1252.

    Returns:
        Every column, with those that play a role renamed to `p_value`, `id`, `started_at` and so
        on. A file's index holds each row's number in it.

    >>> import io
    >>> tests = read_tests(io.BytesIO(b"Test ID;P-Value\n007;0,01\n008;0,4\n"))
    >>> tests.to_dict("list")
    {'id': ['007', '008'], 'p_value': [0.01, 0.4]}
    """
    named = {
        "p_value": p_value,
        "e_value": e_value,
        "group": group,
        "started_at": started_at,
        "finished_at": finished_at,
    }
    reading = Reading(
        named={role: name for role, name in named.items() if name},
        id=names_in(id),
        ignore=names_in(ignore),
        columns=names_in(columns),
        text_columns=names_in(text_columns),
        day_first=day_first,
        decimal=decimal,
        shuffle=shuffle,
        skip_missing=skip_missing,
    )
    trusted = guards.check_trust(trust)
    if trust_context:
        trusted.add("context")
    if isinstance(source, pd.DataFrame):
        table = check_tests(source, context, trust=trusted, by=by, reading=reading)
    else:
        cells = read_cells(
            source,
            sheet=sheet,
            query=query,
            header_row=header_row,
            separator=separator,
            encoding=encoding,
        )
        name = None if query else experiment_name(source)
        table = check_cells(cells, names_in(context), by, reading, trust=trusted, name=name)
        if table.objection:
            raise table.objection
    return _for_later_calls(table, reading.text_columns)


def _for_later_calls(table: TestTable, text_columns: Sequence[str]) -> pd.DataFrame:
    """The table's frame, carrying what the user said of it so that they need not say it again."""
    frame = table.frame.copy(deep=False)
    for label in matching_columns(frame.columns, text_columns):
        if alike(frame[label].unique().tolist()):
            frame[label] = frame[label].astype("category")  # so that later calls take them as meant
    frame.attrs = {
        "headings": table.layout.headings,
        "context": list(table.columns.values()),
        "by": table.layout.by,
    }
    return frame


def as_in_file(decided: pd.DataFrame, tests: pd.DataFrame | TestTable) -> pd.DataFrame:
    r"""Decisions in the file's order and under its own column names.

    Args:
        decided: What `replay` or `Stream.test_many` made of `tests`.
        tests: What `read_tests` made of the file.

    >>> import io
    >>> from alphainvest import replay
    >>> tests = read_tests(io.BytesIO(b"P-Value\n0.01\n"))
    >>> list(as_in_file(replay(tests, "paced"), tests))
    ['P-Value', 'level', 'rejected', 'wealth']
    """
    if isinstance(tests, TestTable):
        headings = tests.layout.headings
    else:
        headings = tests.attrs.get("headings", {})
    names = {new: old for new, old in headings.items() if old not in RESULTS}
    frame = decided.rename(columns=names)
    if not frame.columns.is_unique:
        frame = decided
    if frame.index.is_monotonic_increasing:
        return frame
    return frame.sort_index(kind="stable")


def check_cells(
    cells: Cells,
    context: Sequence[str],
    by: str | None,
    reading: Reading,
    trust: Trust,
    name: str | None = None,
) -> TestTable:
    """The table in a file's cells, as from `check_tests` with `may_be_stored`.

    The other arguments are those of `check_tests`. With no `context`, the file's own counts.

    Raises:
        InputError: Also if the file seems to have been cut off within its last p-value.
    """
    cut = _cut_cell(cells)
    frame = typed_frame(cells, by, reading)
    reading = replace(reading, is_text=True)
    context = context or cells.context
    table = check_tests(
        frame, context, trust=trust, by=by, reading=reading, name=name, may_be_stored=True
    )
    last = frame.columns[-1]
    if cut and last in (table.heading("p_value"), table.heading("e_value")):
        raise InputError(
            f"row {frame.index[-1]}: the file stops at {last} '{cut}', which is much shorter than "
            "the others, so it looks cut off; if it is whole, add a line break"
        )
    return table


def typed_frame(cells: Cells, by: str | None, reading: Reading) -> pd.DataFrame:
    """A file's cells as a frame in which ids and groups are text, whatever they look like."""
    labels = [*roles.usual_names(*roles.LABELS), *roles.EXPERIMENTS, *TEXT_COLUMNS]
    labels += [ROW_NAMES, *reading.id, *reading.text_columns]
    labels += filter(None, (by, reading.named.get("group")))
    frame = to_frame(cells, labels, reading.decimal)
    if frame.empty:
        raise InputError("the table has a header but no rows")
    return frame


def experiment_name(source: object) -> str | None:
    """A file's name without the endings that say its format.

    >>> experiment_name("exports/checkout.v2.csv.gz")
    'checkout.v2'
    """
    if not isinstance(source, str | os.PathLike) or source == "-":
        return None
    path = Path(source)
    if path.suffix.lower() == ".gz":
        path = path.with_suffix("")
    return path.stem


def _cut_cell(cells: Cells) -> str | None:
    """The last cell, if it ends the file with no line break and is far shorter than those above.

    Cut from 0.0412 to 0.0, a p-value would become a discovery, and a stream would keep it.
    """
    if not (cells.open_end and cells.columns and len(cells.rows) >= _COMPARED_ROWS):
        return None
    last_column = cells.columns[-1]
    *above, last = last_column[-_COMPARED_ROWS:].to_pylist()
    if not last:
        return None
    # Whole values can be short too, such as 1, and a spreadsheet drops trailing zeros.
    shortest = min((len(cell) for cell in above if cell), default=0)
    if len(last) > shortest - 3 or last in ("1", "1.0"):
        return None
    return str(last)
