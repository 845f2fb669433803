import pytest


@pytest.fixture
def workbook(tmp_path):
    """Write sheets, each a list of rows, and give the workbook's path."""
    import openpyxl

    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "tests.xlsx")
        return tmp_path / "tests.xlsx"

    return write
