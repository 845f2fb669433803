import gzip
import io
import itertools
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from alphainvest import InputError, LimitError
from alphainvest.tables import find_column, limits, read_table

CLEAN = "id,p,team,users\n007,0.25,café,1200\n008,0.0435,cart,35\n009,1e-7,cart,990\n"
EXPECTED = {
    "id": ["007", "008", "009"],
    "p": [0.25, 0.0435, 1e-7],
    "team": ["café", "cart", "cart"],
    "users": [1200, 35, 990],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "".join(f" {'   '.join(line.split(','))} \n" for line in CLEAN.splitlines()),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "percentages": CLEAN.replace("0.25", "25%").replace("0.0435", "4.35 %"),
    "whole floats": CLEAN.replace("1200", "1.2e3").replace("990", "990.0"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",", ", ").replace("cart", '"cart"'),
    "title": "Tests of 2024, by team\n\n" + CLEAN,
    "padded title": "Tests of 2024,,,\n,,,\n" + CLEAN,
    "export details": "# Exported: 2024-01-01\nRows:,3\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "two header rows": "Test,,Who,\n" + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "blank rows": CLEAN.replace("\n008", "\n\n  \n,,,\n008") + "\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "separators after data only": CLEAN.replace("\n", ",\n").replace("users,", "users"),
    "no final newline": CLEAN.rstrip(),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_table(save, form):
    frame = read_table(save(SAVED_AS[form]))
    assert frame.to_dict("list") == EXPECTED
    assert frame["users"].dtype == "int64"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_the_file_is_read(save, encoding):
    frame = read_table(save("n,team\n" + "1,cart\n" * 100_000 + "2,Größe €\n", encoding=encoding))
    assert frame["team"].iloc[-1] == "Größe €"


def test_another_code_page_can_be_named(save):
    path = save("n,team\n1,поиск\n", encoding="cp1251")
    assert read_table(path, encoding="cp1251")["team"].tolist() == ["поиск"]


def test_rows_have_the_numbers_that_a_spreadsheet_shows(save):
    text = 'Title\n\nid,p\na,0.1\n\n"b\nb",0.2\n \nc,0.3\n'
    assert read_table(save(text)).index.tolist() == [4, 6, 8]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p\n0,05\n0,5\n", {"p": [0.05, 0.5]}),
        ("My tests\n\np value\n0.05\n0.5\n", {"p value": [0.05, 0.5]}),
        ("id,p\na,NA\nb,0.5\n", {"id": ["a", "b"]}),
        ("id,p\na,b\nc,d\n", {"id": ["a", "c"]}),
        ("id,p\na,0.1,\nb,0.2,\n", {"p": [0.1, 0.2]}),
        ("id,p,\na,0.1,odd\nb,0.2,\n", {"p": [0.1, 0.2]}),
        ("name,2023,2024\na,1,2\n", {"2023": [1]}),
        ('"","p"\n"g1",0.1\n', {"row_name": ["g1"], "p": [0.1]}),
        ('"n"\t"p"\n"g1"\t4\t0.1\n', {"row_name": ["g1"], "p": [0.1]}),
        ("id,note\n1,a;b\n2,c;d\n", {"note": ["a;b", "c;d"]}),
        ('p,arms\n0.5,"1,2"\n0.1,"2,3"\n', {"arms": ["1,2", "2,3"]}),
        ("n,region\n1,NA\n2,EU\n", {"region": ["NA", "EU"]}),
        ("n,key\n1,12345678901234567891\n", {"key": ["12345678901234567891"]}),
        ("n,on\n1,TRUE\n2,false\n", {"on": [True, False]}),
    ],
)
def test_awkward_tables(save, text, expected):
    assert read_table(save(text))[list(expected)].to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n\n", "no table"),
        ("0.1,5\n0.2,6\n", "add a header"),
        ("id,p\na,0.1\nb,0,2\nc,0.3\n", "row 3 has 3 fields.*quotes"),
        ("id,p\na,0,1\nb,0,2\n", "row 2 has 3 fields"),
        ("id,p,n\na,0.1,3\nb,0.2,4\nc,0.", "row 4 has 2 fields"),
        ('p,note\n0.1,ok\n0.2,"5 inch\n0.3,ok\n', "row 3: a quote opens"),
        ("id,p,n\na,0.1,3\nb,0.2,4\nTotal,0.3,7\n", "row 4: id is 'Total'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut off"),
        ('<!DOCTYPE html>\n<html lang="en">\n<p>a, b</p>\n', "This is a web page"),
        (b"PAR1 and no more", "Parquet"),
        (b"PK\x03\x04 and no more", "workbook"),
        ('{"id": "a"}\n{"id": \n', "row 2 is not valid JSON"),
        ('{"id": "a"}\n[1]\n', "row 2 .*not a single object"),
    ],
)
def test_a_broken_file_gets_a_message_with_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content))


def test_columns_are_found_loosely_but_never_by_accident(save):
    frame = read_table(save("Total Users,n,n\n1,2,3\n"))
    assert find_column(frame, "total_users") == "Total Users"
    assert frame[find_column(frame, "n (2)")].tolist() == [3]
    with pytest.raises(InputError, match="could be any of"):
        find_column(frame, "n")
    with pytest.raises(InputError, match=r"no column 'x'.*'Total Users'"):
        find_column(frame, "x")


def test_labels_are_the_same_in_every_format(save, workbook, tmp_path):
    columns = {"id": [7.0, 8.5, None], "day": [date(2024, 1, 2)] * 3, "on": [True, False, True]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    rows = list(zip(*columns.values(), strict=True))
    lines = [json.dumps(dict(zip(columns, row, strict=True)), default=str) for row in rows]
    for path in (
        save("id,day,on\n7,2024-01-02,true\n8.5,2024-01-02,false\n,2024-01-02,true\n"),
        save("\n".join(lines), "t.jsonl"),
        save(f"[\n{','.join(lines)}]", "t.json"),
        workbook(tests=[list(columns), *rows]),
        tmp_path / "t.parquet",
    ):
        frame = read_table(path, text_columns=["ID", "day", "on", "absent"])
        assert frame.fillna("").to_dict("list") == {
            "id": ["7", "8.5", ""],
            "day": ["2024-01-02"] * 3,
            "on": ["true", "false", "true"],
        }


def test_parquet_decimals_and_categories_are_read():
    file = io.BytesIO()
    pd.DataFrame({"p": [Decimal("0.05")], "team": pd.Categorical(["a"])}).to_parquet(file)
    assert read_table(io.BytesIO(file.getvalue())).to_dict("list") == {"p": [0.05], "team": ["a"]}


@pytest.mark.parametrize(
    "last", ['{"id": "x", "n": 2.5}', '{"n": "3", "id": 4}', '\n{"id": "x", "n": NaN, "new": 1}']
)
def test_a_late_line_of_another_shape_is_read_like_an_early_one(save, last):
    lines = "".join(f'{{"id": "2024-01-0{n % 9 + 1}", "n": {n}}}\n' for n in range(1500))
    late, early = read_table(save(lines + last)), read_table(save(f"{last.strip()}\n{lines}"))
    assert late.index[-1] == 1501 + last.count("\n")
    assert late["id"].iloc[0] == "2024-01-01"
    assert late.iloc[-1].dropna().to_dict() == early.iloc[0].dropna().to_dict()


def test_the_table_is_found_in_a_workbook(workbook):
    rows = [[], [None, "Title"], [], [None, "id", "p", "at"], [None, "007", 0.1, date(2024, 1, 2)]]
    rows += [[], [None, 8, "0.2", datetime(2024, 1, 3, 9)]]
    frame = read_table(workbook(notes=[["Read me"]], tests=rows), text_columns=["id"])
    assert frame.index.tolist() == [5, 7]
    assert frame.to_dict("list") == {
        "id": ["007", "8"],
        "p": [0.1, 0.2],
        "at": [datetime(2024, 1, 2), datetime(2024, 1, 3, 9)],
    }


def test_two_sheets_of_data_need_a_choice(workbook):
    path = workbook(a=[["p"], [0.1], [0.2]], b=[["p"], [0.3]], notes=[["Made", 2024], ["By", "me"]])
    with pytest.raises(InputError, match=r"'a', 'b'.*sheet='a'"):
        read_table(path)
    assert read_table(path, sheet="B")["p"].tolist() == [0.3]


def test_input_past_a_limit_is_refused(save, workbook, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_PACKED_BYTES", 1 << 20)
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(9 << 20))
    for content, message in [
        (gzip.compress(bytes(9 << 20), mtime=0), "250 times"),
        (package.getvalue(), "250 times"),
        (",".join(["x"] * 30_001) + "\n", "30,001 columns"),
        ("p\n" + "1" * (9 << 20), "4 MiB"),
        ('{"a": ' + "[" * 40 + "]" * 40 + "}", "nested"),
        ('{"a": ' + "[" * 100_000, "nested"),
    ]:
        with pytest.raises(LimitError, match=message):
            read_table(save(content))
    with pytest.raises(LimitError, match="stray cells"):
        read_table(workbook(far=[["p"], *[[]] * 9000, {16_000: 1}]))


COLUMN_KINDS = {
    "labels": ["x", "y", "z"],
    "numbers": [0.5, 0.25, 2.0],
    "late numbers": ["n/a", 0.25, 2.0],
    "late labels": [None, "y", "z"],
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_header_with_nothing_above_the_rows_names_is_found(tmp_path, suffix, width):
    for kinds in itertools.product(COLUMN_KINDS, repeat=width):
        columns = {f"column{at}": COLUMN_KINDS[kind] for at, kind in enumerate(kinds)}
        frame = pd.DataFrame(columns, index=["g0", "g1", "g2"])
        save = frame.to_csv if suffix == "csv" else frame.to_excel
        save(path := tmp_path / f"facts.{suffix}")
        found = read_table(path)
        assert list(found.columns[1:]) == list(columns), kinds
        assert found.iloc[:, 0].tolist() == ["g0", "g1", "g2"], kinds


def test_a_header_with_nothing_above_two_levels_of_names_is_found():
    found = read_table(io.BytesIO(b",,chromosome\ng0,a,X\ng1,b,Y\n"))
    assert found["chromosome"].tolist() == ["X", "Y"]
