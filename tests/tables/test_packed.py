"""Small files that would fill the memory are refused quickly, and their honest kin are read."""

import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from alphainvest.tables import read_table

LONG = "x" * 30_000
CAPPED = """
import resource, sys
import alphainvest as ai
read = ai.tables.read_table
resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
for path in sys.argv[1:]:
    try:
        read(path)
    except ai.LimitError:
        print("refused")
"""


def repeats(rows, text=LONG):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])


def parquet(path, column, **options):
    pyarrow.parquet.write_table(pa.table({"x": column}), path, store_schema=False, **options)
    return path


def excel(path, rows):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write_column(0, 0, ["x", LONG])
    with zipfile.ZipFile(path) as package:
        parts = {name: package.read(name) for name in package.namelist()}
    more = b'<row><c t="s"><v>1</v></c></row>' * (rows - 1) + b"</sheetData>"
    sheet = "xl/worksheets/sheet1.xml"
    return zipped(path, parts | {sheet: parts[sheet].replace(b"</sheetData>", more)})


def open_document(path, rows, columns):
    cell = '<table:table-cell office:value-type="string" table:number-columns-repeated="{}">'
    cell += "<text:p>{}</text:p></table:table-cell>"
    row = '<table:table-row table:number-rows-repeated="{}">{}</table:table-row>'
    table = row.format(1, cell.format(columns, "x")) + row.format(rows, cell.format(columns, LONG))
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="a">{table}</table:table>',
    }
    return zipped(path, parts)


def zipped(path, parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        for name, content in parts.items():
            package.writestr(name, content)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory that is enforced")
def test_a_repeated_text_cannot_fill_the_memory(tmp_path):
    lists = pa.ListArray.from_arrays([0, 100_000], repeats(100_000))
    late = pa.array([None, 0, *[1] * 100_000], pa.int32())
    deltas = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "compression": "zstd"}
    paths = [
        parquet(tmp_path / "a", repeats(100_000)),
        parquet(tmp_path / "b", lists),
        parquet(tmp_path / "f", pa.DictionaryArray.from_arrays(late, ["short", LONG])),
        parquet(tmp_path / "c", pa.chunked_array([[LONG] * 100] * 60), **deltas),
        excel(tmp_path / "d", 100_000),
        open_document(tmp_path / "e", 300, 300),
    ]
    run = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert run.stdout.split() == ["refused"] * len(paths), run.stderr


def test_text_that_repeats_within_reason_is_read(tmp_path):
    for path in (
        parquet(tmp_path / "a", repeats(50)),
        parquet(
            tmp_path / "b", [LONG] * 50, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
        ),
        excel(tmp_path / "c", 50),
        open_document(tmp_path / "d", 50, 1),
    ):
        assert read_table(path)["x"].tolist() == [LONG] * 50


@pytest.mark.skipif(pd.__version__ < "2", reason="pandas 1 has no time after 2262")
def test_times_at_the_end_of_the_calendar_are_read(tmp_path):
    last = pd.Timestamp("9999-12-31")
    times = pa.array([last.to_pydatetime()], pa.timestamp("us"))
    old = parquet(tmp_path / "a", times, use_deprecated_int96_timestamps=True)
    assert read_table(old)["x"].tolist() == [last]
    days = pa.array([0, 2**31 - 1, 1], pa.int32()).cast(pa.date32())
    assert read_table(parquet(tmp_path / "b", days))["x"].dropna().dt.day.tolist() == [1, 2]
