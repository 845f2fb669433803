"""Tables for people, JSON for programs, and progress bars."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from alphainvest.records import Progress
from alphainvest.wording import printable

if TYPE_CHECKING:
    import pandas as pd


def print_json(value: Any) -> None:
    """Print one line of JSON. A data frame becomes a list of rows, and NaN becomes null."""
    from alphainvest.serialise import to_json

    print_bytes(to_json(value) + b"\n")


def print_bytes(text: bytes) -> None:
    """Print UTF-8 as it is, whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def print_text(*lines: str) -> None:
    """Print lines that may hold users' text."""
    for line in lines:
        print(printable(line))


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table. In a pipe no cell is wrapped or cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(cell(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_frame(frame: "pd.DataFrame") -> None:
    """Print a data frame's columns, without its index."""
    print_rows([str(name) for name in frame.columns], frame.itertuples(index=False))


def print_fields(fields: Mapping[str, Any]) -> None:
    """Print one record, a line for each field that has a value."""
    print_rows(["", ""], [(name, value) for name, value in fields.items() if cell(value)])


def cell(value: Any) -> str:
    """A value as a person would like to read it."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if type(value).__name__ == "bool":
        return "yes" if value else "no"
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:.4g}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(cell, value))}]"
    return printable(str(value))


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """A callback that draws a bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
