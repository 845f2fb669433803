"""Tables line up, and wrap only where they must."""

import sys

from alphainvest.cli import output

ROWS = [("購入", 0.5, True), ("a-long-name", None, False)]


def test_columns_line_up_under_wide_characters(capsys):
    output.print_rows(["id", "p", "won"], ROWS)
    assert capsys.readouterr().out.splitlines() == [
        "id            p     won",
        "-" * 23,
        "購入          0.5   yes",
        "a-long-name         no",
    ]


def test_a_narrow_terminal_wraps_cells_and_a_pipe_does_not(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    output.print_fields({"note": "one two three four five six"})
    assert capsys.readouterr().out == "note   one two three four five six\n"

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.print_fields({"note": "one two three four five six"})
    wrapped = capsys.readouterr().out
    assert wrapped.split() == ["note", "one", "two", "three", "four", "five", "six"]
    assert max(map(len, wrapped.splitlines())) <= 20
