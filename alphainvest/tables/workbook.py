"""Excel and OpenDocument workbooks."""

import zipfile
import zlib

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from alphainvest.errors import InputError, LimitError
from alphainvest.tables.cells import Cells
from alphainvest.tables.layout import HEAD_ROWS, filled, from_grid, is_number
from alphainvest.tables.package import check_package
from alphainvest.tables.source import Source
from alphainvest.wording import argument, listed


def read_workbook(source: Source, sheet: str | None, header_row: int | None) -> Cells:
    """The named sheet, or the only one that holds a table.

    Args:
        source: An Excel or OpenDocument file.
        sheet: The sheet's name, in any letter case.
        header_row: The number of the row that names the columns, as the spreadsheet shows it.
    """
    try:
        check_package(source)
        with source.open() as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = _named_sheet(book, sheet) if sheet is not None else _only_table(book)
            grid = chosen.to_python(empty_as_none=True)
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        if "limit exceeded" in str(error):
            raise LimitError(f"{error}; delete any stray cells far from the table") from None
        raise InputError(
            f"the file cannot be read as a workbook ({error}); save it again as .xlsx or CSV, "
            "with no password, and unpack it first if it is a zip archive"
        ) from None
    rows_above, _ = chosen.start or (0, 0)  # The grid begins at the first cell that is used.
    cells = from_grid(grid, header_row, first=rows_above + 1)
    cells.decimal = None
    return cells


def _named_sheet(book: CalamineWorkbook, sheet: str) -> CalamineSheet:
    for name in book.sheet_names:
        if name.strip().casefold() == sheet.strip().casefold():
            return book.get_sheet_by_name(name, load_merged_cells=False)
    raise InputError(f"there is no sheet '{sheet}'; the sheets are {listed(book.sheet_names)}")


def _only_table(book: CalamineWorkbook) -> CalamineSheet:
    """The one visible sheet that holds a table. Sheets of notes are passed over."""
    sheets = [
        book.get_sheet_by_name(about.name, load_merged_cells=False)
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet.start is not None]
    tables = [sheet for sheet in sheets if _holds_table(sheet)] or sheets
    if not tables:
        raise InputError("the workbook is empty")
    if len(tables) > 1:
        names = listed([sheet.name for sheet in tables])
        way_out = f"choose one, as with {argument('sheet', tables[0].name)}"
        raise InputError(f"the sheets {names} could each be the table; {way_out}")
    return tables[0]


def _holds_table(sheet: CalamineSheet) -> bool:
    """A sheet of notes has hardly any numbers."""
    head = map(filled, sheet.to_python(nrows=HEAD_ROWS))
    below = [row for row in head if row][1:]
    with_numbers = sum(any(map(is_number, row)) for row in below)
    return with_numbers > 1 or with_numbers == len(below) == 1
