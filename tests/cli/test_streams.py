import json
import subprocess
import sys

import pytest


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_tests_life_on_the_command_line(cli):
    assert answer(cli("test", "s", "a", "1e-6", "-c", "team=cart", "--json"))["rejected"]
    ticket = answer(cli("start", "s", "b", "--context", '{"users": 20}', "--json"))
    assert len(answer(cli("start", "s", "c", "d", "--group", "g", "--json"))) == 2
    assert [row["id"] for row in answer(cli("running", "s", "--json"))] == ["b", "c", "d"]
    assert answer(cli("finish", "s", "b", "--p-value", "0.5", "--json"))["level"] == ticket["level"]
    assert answer(cli("abandon", "s", "c", "--json"))["status"] == "abandoned"
    assert [row["id"] for row in answer(cli("abandon", "s", "--older-than", 0, "--json"))] == ["d"]
    status = answer(cli("status", "s", "--json"))
    assert (status["tests"], status["discoveries"], status["abandoned"]) == (4, 1, 2)
    history = answer(cli("history", "s", "--json"))
    assert [(row["team"], row["users"]) for row in history[:2]] == [("cart", None), (None, 20)]
    assert "is a discovery" in cli("explain", "s", "a").stdout
    assert answer(cli("verify", "s", "--json"))["verified"]
    assert "The last 2 of 4" in cli("history", "s", "--limit", 2).stdout
    assert "mFDR" in cli("status", "s").stdout


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx"])
def test_a_saved_history_replays_with_the_same_levels(cli, suffix):
    cli("start", "s", "a", "--rule", "saffron")
    cli("test", "s", "007", 0)
    cli("start", "s", "c")
    cli("finish", "s", "a", 0)
    cli("test", "s", "d", 0.3)
    assert cli("history", "s", "--out", f"h.{suffix}").returncode == 0
    assert cli("replay", f"h.{suffix}", "--rule", "saffron", "--out", "again.jsonl").returncode == 0
    with open("again.jsonl") as lines:  # noqa: PTH123
        again = [(row["id"], row["level"]) for row in map(json.loads, lines)]
    assert again == [(row["id"], row["level"]) for row in answer(cli("history", "s", "--json"))]


def test_export_and_import_move_a_stream(cli, storage):
    cli("test", "s", "a", 0, "--rule", "lord++", "--alpha", 0.1)
    assert cli("export", "s", "s.jsonl.gz").returncode == 0
    assert cli("import", "s.jsonl.gz", "--storage", storage).returncode == 0
    (status,) = answer(cli("streams", "--storage", storage, "--json"))
    assert (status["name"], status["alpha"], status["discoveries"]) == ("s", 0.1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["test", "s", "a", "1.3"], "p_value is 1.3"),
        (["test", "s", "a", "-0.1"], "p_value is -0.1"),
        (["test", "s", "a", "nan"], "p_value is nan"),
        (["test", "s", "a"], "p-value is missing"),
        (["test", "s", "", "0.1"], "id is empty"),
        (["test", "s", "a", "0.1", "--rule", "nope"], "no rule 'nope'"),
        (["test", "s", "a", "0.1", "-c", "team"], "NAME=VALUE"),
        (["test", "s", "a", "0.1", "-o", "storage=x"], "no option 'storage'"),
        (["test", "s", "--jsn", "0.1"], "--jsn"),
        (["start", "s", "a", "b"], "--group"),
        (["finish", "s", "a", "0.1"], "no stream 's'"),
        (["status", "s"], "no stream 's'"),
        (["import", "nothing.jsonl"], "cannot read nothing.jsonl"),
    ],
)
def test_an_error_is_one_line_and_creates_nothing(cli, tmp_path, arguments, message):
    result = cli(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_context_may_be_repeated_or_joined_by_commas(cli, tmp_path):
    cli("test", "s", "a", 0.5, "--context", "team=cart, mail,users=3", "-c", "app=true")
    (tmp_path / "t.csv").write_text("id,p_value,team,users\nb,0.5,x,4\n")
    cli("feed", "s", "t.csv", "--context", "team", "--context", "users")
    rows = [
        (row["team"], row["users"], row["app"]) for row in answer(cli("history", "s", "--json"))
    ]
    assert rows == [("cart, mail", 3, True), ("x", 4, None)]


def test_the_version_is_shown(cli):
    assert cli("--version").stdout.startswith("alphainvest 0.")


def test_users_text_cannot_style_or_drive_the_terminal(cli):
    cli("test", "s", "[bold]a\x1b[2J", 0.5)
    assert "[bold]a\\x1b[2J" in cli("history", "s").stdout


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "sqlalchemy", "rich.console"}),
        (["test", "s", "a", "0.5"], {"torch", "pandas"}),
        (["replay", "tests.csv", "--rule", "saffron"], {"torch", "matplotlib", "statsmodels"}),
        (["ab", "arms.csv"], {"sqlalchemy", "torch", "numba", "scipy.stats", "scipy.optimize"}),
    ],
)
def test_a_command_imports_only_what_it_needs(tmp_path, arguments, unwanted):
    (tmp_path / "tests.csv").write_text("id,p_value\na,0.5\n")
    (tmp_path / "arms.csv").write_text("arm,users,orders\nA,900,4\nB,900,26\n")
    command = [sys.executable, "-X", "importtime", "-m", "alphainvest", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & unwanted
