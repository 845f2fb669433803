"""The file options that every command which reads a table shares.

A command takes them as one parameter, which `with_file_options` spreads out for Typer:

    @commands.command()
    @reading.with_file_options
    def compare(file: reading.File, options: reading.HistoryOptions) -> None:
        table = options.read_tests(file, context=["team"])
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alphainvest.cli.options import split_names
from alphainvest.errors import InputError, about

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.inputs.arrange import Reading
    from alphainvest.inputs.table import TestTable

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, Excel, Parquet or JSON Lines; - for standard input; or a database for --query.",
    ),
]
Out = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Write every row to a .csv, .xlsx, .parquet or .jsonl file."),
]
Trust = Annotated[
    list[str] | None, typer.Option(metavar="order,context", help="Overrule these guards.")
]


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


class OptionGroup:
    """A dataclass of options that several commands take as one parameter."""


@dataclasses.dataclass(frozen=True)
class TableOptions(OptionGroup):
    """How to read any table."""

    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None
    query: Annotated[
        str | None, _option("SQL", "Read this query's rows; FILE is the database.")
    ] = None
    header_row: Annotated[int | None, _option("N", "The row that names the columns.")] = None
    separator: Annotated[str | None, _option("CHAR", "The character between fields.")] = None
    decimal: Annotated[str | None, _option("point|comma", "The decimal mark.")] = None
    encoding: Annotated[str | None, _option("NAME", "If not Unicode or Windows-1252.")] = None
    text: Annotated[list[str] | None, _option("A,B", "Columns that hold labels, not numbers.")] = (
        None
    )
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None

    def read_table(self, file: str, text_columns: Sequence[str] = ()) -> "pd.DataFrame":
        """`tables.read_table` with these options. Pass `day_first` to `parse_times` yourself."""
        from alphainvest.tables import find_column, read_table

        frame = read_table(file, **self._file_options(text_columns))
        for name in split_names(self.text):
            find_column(frame, name)
        return frame

    def _file_options(self, text_columns: Sequence[str] = ()) -> dict[str, Any]:
        names = ("sheet", "query", "header_row", "separator", "decimal", "encoding")
        labels = [*text_columns, *split_names(self.text)]
        return {name: getattr(self, name) for name in names} | {"text_columns": labels}


@dataclasses.dataclass(frozen=True)
class HistoryOptions(TableOptions):
    """How to read a table of tests."""

    p_value: Annotated[str | None, _option("COLUMN", "The p-values.")] = None
    e_value: Annotated[str | None, _option("COLUMN", "The e-values.")] = None
    id: Annotated[
        list[str] | None, _option("A,B", "The column or columns that name a test.", "--id")
    ] = None
    group: Annotated[str | None, _option("COLUMN", "Marks tests that share their data.")] = None
    started_at: Annotated[str | None, _option("COLUMN", "When each test started.")] = None
    finished_at: Annotated[str | None, _option("COLUMN", "When each test finished.")] = None
    ignore: Annotated[
        list[str] | None, _option("A,B", "Columns to give no role, whatever their names.")
    ] = None
    shuffle: Annotated[int | None, _option("SEED", "Shuffle rows that have no real order.")] = None
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave rows with no p-value untested.")
    ] = False
    trust: Trust = None
    trust_context: Annotated[
        bool, typer.Option("--trust-context", help="The same as --trust context.")
    ] = False

    def read_tests(
        self,
        file: str,
        context: Sequence[str] = (),
        by: str | None = None,
        columns: Sequence[str] = (),
    ) -> "TestTable":
        """The checked table in a file, for a call that will raise any `objection` of its guards."""
        from alphainvest.inputs.files import check_cells, experiment_name
        from alphainvest.tables.read import read_cells

        cells = read_cells(
            file, self.sheet, self.query, self.header_row, self.separator, self.encoding
        )
        name = None if self.query else experiment_name(file)
        return check_cells(cells, context, by, self.reading(columns), self.trusted(), name)

    def reading(self, columns: Sequence[str] = ()) -> "Reading":
        """What these options say about the columns and rows."""
        from alphainvest.inputs.arrange import Reading

        roles = ("p_value", "e_value", "group", "started_at", "finished_at")
        return Reading(
            named={role: getattr(self, role) for role in roles if getattr(self, role)},
            id=split_names(self.id),
            ignore=split_names(self.ignore),
            columns=columns,
            text_columns=split_names(self.text),
            day_first=self.day_first,
            decimal=self.decimal,
            shuffle=self.shuffle,
            skip_missing=self.skip_missing,
        )

    def trusted(self) -> list[str]:
        """The guards that these options overrule."""
        return split_names(self.trust) + ["context"] * self.trust_context


def check_out(out: str | None, file: str | None = None, json: bool = False) -> None:
    """Refuse a bad --out before any long work starts."""
    from alphainvest.tables import check_output

    if out == "-" and json:
        raise InputError("--out - and --json both print to standard output; choose one")
    if out and out != "-":
        check_output(out)
        if file and Path(out).expanduser().resolve() == Path(file).expanduser().resolve():
            raise InputError(f"--out would overwrite the input '{file}'; give it another name")


def load_history(settings: dict[str, Any], context: Sequence[str]) -> dict[str, Any]:
    """Rule settings in which `-o history=PATH` has become the tests in that file."""
    if "history" not in settings:
        return settings
    from alphainvest.tables import read_tests

    with about("in the file given as history"):
        # The guards run when the learner takes it, as they do on a frame.
        history = read_tests(str(settings["history"]), context=context, trust=True)
    return settings | {"history": history}


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each of a command's `OptionGroup` parameters into options, listed last."""
    parameters = dict(inspect.signature(command, eval_str=True).parameters)
    groups = {
        name: parameters.pop(name).annotation
        for name, parameter in list(parameters.items())
        if OptionGroup in getattr(parameter.annotation, "__mro__", ())
    }
    options = [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type
        )
        for kind in groups.values()
        for f in dataclasses.fields(kind)
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        chosen = {
            name: kind(**{f.name: arguments.pop(f.name) for f in dataclasses.fields(kind)})
            for name, kind in groups.items()
        }
        command(**arguments, **chosen)

    every = [*parameters.values(), *options]
    run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    return run
