"""The file options that every command which reads a table shares."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from alphainvest.cli.options import split_names
from alphainvest.cli.parsing import Argument, Option
from alphainvest.errors import InputError, about

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.inputs.arrange import Reading
    from alphainvest.inputs.table import TestTable

File = Annotated[
    str,
    Argument(
        "CSV, Excel, Parquet or JSON Lines; - for standard input; or a database for --query.",
        "FILE",
    ),
]
Out = Annotated[
    str | None,
    Option("Write every row to a .csv, .xlsx, .parquet or .jsonl file.", "FILE"),
]
Trust = Annotated[list[str] | None, Option("Overrule these guards.", "order,context")]


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """How to read any table."""

    sheet: Annotated[str | None, Option("The sheet of a workbook.", "NAME")] = None
    query: Annotated[str | None, Option("Read this query's rows; FILE is the database.", "SQL")] = (
        None
    )
    header_row: Annotated[int | None, Option("The row that names the columns.", "N")] = None
    separator: Annotated[str | None, Option("The character between fields.", "CHAR")] = None
    decimal: Annotated[str | None, Option("The decimal mark.", "point|comma")] = None
    encoding: Annotated[str | None, Option("If not Unicode or Windows-1252.", "NAME")] = None
    text: Annotated[list[str] | None, Option("Columns that hold labels, not numbers.", "A,B")] = (
        None
    )
    day_first: Annotated[
        bool | None, Option("How to read 01/02/2024.", flags="--day-first/--month-first")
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

    p_value: Annotated[str | None, Option("The p-values.", "COLUMN")] = None
    e_value: Annotated[str | None, Option("The e-values.", "COLUMN")] = None
    id: Annotated[list[str] | None, Option("The column or columns that name a test.", "A,B")] = None
    group: Annotated[str | None, Option("Marks tests that share their data.", "COLUMN")] = None
    started_at: Annotated[str | None, Option("When each test started.", "COLUMN")] = None
    finished_at: Annotated[str | None, Option("When each test finished.", "COLUMN")] = None
    ignore: Annotated[
        list[str] | None, Option("Columns to give no role, whatever their names.", "A,B")
    ] = None
    shuffle: Annotated[int | None, Option("Shuffle rows that have no real order.", "SEED")] = None
    skip_missing: Annotated[bool, Option("Leave rows with no p-value untested.")] = False
    trust: Trust = None
    trust_context: Annotated[bool, Option("The same as --trust context.")] = False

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
