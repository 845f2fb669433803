"""Tables for people, JSON for programs, and progress bars."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from alphainvest.records import Progress
from alphainvest.wording import printable

if TYPE_CHECKING:
    import pandas as pd

_GAP = "   "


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
    """Print a table. Cells are wrapped only in a terminal that is too narrow for them."""
    from rich.cells import cell_len, set_cell_size

    lines = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    width = sum(widths) + len(_GAP) * (len(widths) - 1)
    if sys.stdout.isatty() and width > shutil.get_terminal_size().columns:
        _print_wrapped(*lines)
        return
    names, *body = (_GAP.join(map(set_cell_size, line, widths)).rstrip() for line in lines)
    if names:
        click.secho(names, bold=True)
        print("-" * width)
    for line in body:
        print(line)


def _print_wrapped(header: list[str], *rows: list[str]) -> None:
    """Rich's tables are slow to load and to draw, so they are kept for wrapping."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)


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
