import csv
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from alphainvest import InputError, LimitError
from alphainvest.serialise import to_json
from alphainvest.tables import atomic_path, parse_times, read_table, write_table

FORMATS = ["csv", "tsv", "csv.gz", "parquet", "jsonl", "json", "xlsx"]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=1", "{=1}", "<r><t>x</t></r>", "http://a.example"]


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(
        st.tuples(
            st.text("a0=+-@',;\"\\é<&\n", min_size=1).filter(lambda text: text == text.strip()),
            st.floats(0, 1),
            st.integers(0, 2**51),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_what_is_written_reads_back_exactly(tmp_path, suffix, rows):
    frame = pd.DataFrame(rows, columns=["id", "p", "at"])
    frame["at"] = pd.to_datetime(frame["at"], unit="us", utc=True)
    write_table(frame, tmp_path / f"out.{suffix}")
    back = read_table(tmp_path / f"out.{suffix}", text_columns=["id"])
    back["at"] = parse_times(back["at"])
    assert back.to_dict("list") == frame.to_dict("list")


@pytest.mark.filterwarnings("error")
def test_times_with_a_zone_are_written_in_utc_with_no_warning(tmp_path):
    times = pd.to_datetime(["2024-01-31 00:00"]).tz_localize("Europe/Paris")
    write_table(pd.DataFrame({"at": times}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["at", "2024-01-30T23:00:00Z"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    frame = pd.DataFrame({"=name": [*FORMULAS, "-1.5"]})
    write_table(frame, tmp_path / "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active]
    assert [cell.value for cell in cells] == ["=name", *frame["=name"]]
    assert {cell.data_type for cell in cells} == {"s"}
    write_table(frame, tmp_path / "out.csv")
    texts = [row[0] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert texts == ["'=name", *(f"'{text}" for text in FORMULAS[:5]), *FORMULAS[5:], "-1.5"]


def test_missing_and_mixed_values_in_json(tmp_path):
    frame = pd.DataFrame({"x": [np.nan, np.inf], "y": [3, "b"], "z": [None, "a\tb"]})
    write_table(frame, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"x": None, "y": "3", "z": None},
        {"x": None, "y": "b", "z": "a\tb"},
    ]


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_long_table_keeps_its_order(tmp_path, suffix):
    write_table(pd.DataFrame({"n": range(260_000)}), tmp_path / f"out.{suffix}")
    read = pd.read_csv if suffix == "csv" else pd.read_json
    assert read(tmp_path / f"out.{suffix}")["n"].tolist() == list(range(260_000))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.xlsx"
    path.write_text("old")
    with pytest.raises(LimitError, match="row 3 has a text of 40,000"):
        write_table(pd.DataFrame({"note": ["fine", "x" * 40_000]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_replaced_file_stays_as_private_as_it_was(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(mode=0o600)
    with atomic_path(path) as draft:
        draft.write_text("new")
        assert path.read_text() == ""
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("name", "message"), [("a.doc", "no known format"), ("x/a.csv", "no folder")]
)
def test_a_bad_name_is_explained(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_table(pd.DataFrame({"n": [1]}), tmp_path / name)


def test_a_duration_is_in_seconds_in_a_file_as_in_an_answer(tmp_path):
    frame = pd.DataFrame({"age": pd.to_timedelta(["90.5s", None])})
    write_table(frame, tmp_path / "a.json")
    assert (tmp_path / "a.json").read_bytes() == to_json(frame) == b'[{"age":90.5},{"age":null}]'
