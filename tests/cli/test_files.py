import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import alphainvest as ai

EXAMPLE = Path(__file__).parents[2] / "examples" / "history.csv"
SAFFRON = ("--rule", "saffron")


@pytest.fixture
def history():
    return pd.read_csv(EXAMPLE, nrows=120, dtype={"p_value": str}).astype({"p_value": float})


@pytest.fixture
def pipe(monkeypatch):
    """Put pieces of text on standard input, to arrive one at a time."""

    class Pieces(io.RawIOBase):
        def __init__(self, pieces):
            self.pieces = iter(pieces)

        def readable(self):
            return True

        def readinto(self, buffer):
            piece = next(self.pieces, "").encode()
            buffer[: len(piece)] = piece
            return len(piece)

    def send(*pieces):
        reader = io.BufferedReader(Pieces(pieces), 1 << 20)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(reader))

    return send


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def levels(result):
    return {row["id"]: row["level"] for row in answer(result)["decisions"]}


def lines(*records):
    return [json.dumps(record) + "\n" for record in records]


def stored(name="s"):
    with ai.open_stream(name, create=False) as stream:
        return stream.history()


def test_replay_gives_the_librarys_decisions(cli, history):
    history.to_csv("h.csv", index=False)
    expected = ai.replay(history, rule="saffron", alpha=0.1)
    result = answer(cli("replay", "h.csv", *SAFFRON, "--alpha", 0.1, "--json"))
    assert (result["tests"], result["discoveries"]) == (120, expected.rejected.sum())
    assert [row["level"] for row in result["decisions"]] == expected.level.tolist()


def test_the_summary_is_short(cli):
    out = cli("replay", EXAMPLE, *SAFFRON).stdout
    assert out.startswith("1,000 tests, ")
    assert "Guarantee: FDR" in out
    assert len(out.splitlines()) < 25


def test_dates_give_the_order_and_the_output_keeps_the_files(cli, history):
    history["started_at"] = pd.date_range("2024-01-01", periods=120).strftime("%d.%m.%Y")
    names = {"p_value": "P-Value", "started_at": "Start date", "team": "level"}
    history[::-1].rename(columns=names).to_csv("new.csv", index=False, sep=";", decimal=",")
    assert cli("replay", "new.csv", *SAFFRON, "--out", "out.parquet").returncode == 0
    out = pd.read_parquet("out.parquet")
    assert list(out)[:4] == ["id", "P-Value", "Start date", "level_input"]
    assert out["id"].tolist() == history["id"][::-1].tolist()
    expected = ai.replay(history["p_value"].to_numpy(), rule="saffron")
    assert out["level"].tolist() == expected.level[::-1].tolist()


def test_a_shuffled_file_is_written_in_its_own_order(cli, history):
    ranked = history[["id", "p_value"]].sort_values("p_value")
    ranked.to_csv("h.csv", index=False)
    assert "--shuffle" in cli("replay", "h.csv", *SAFFRON).stderr
    out = cli("replay", "h.csv", *SAFFRON, "--shuffle", 1, "--out", "-").stdout
    assert pd.read_csv(io.StringIO(out))["id"].tolist() == ranked["id"].tolist()


def test_by_replays_each_stream_apart(cli, history):
    history.rename(columns={"team": "Group"}).to_csv("h.csv", index=False)
    found = levels(cli("replay", "h.csv", *SAFFRON, "--by", "group", "--json"))
    for _, tests in history.groupby("team"):
        assert [found[id] for id in tests["id"]] == ai.replay(tests, rule="saffron").level.tolist()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0.1\n\nb,1.3\n", "row 6: p_value is 1.3"),
        ("a,0.1\n\na,0.2\n", "row 6: id 'a' is also on row 4"),
    ],
)
@pytest.mark.parametrize("command", [("replay",), ("feed", "s")])
def test_errors_name_the_row_of_the_file(cli, command, rows, message):
    Path("h.csv").write_text(f"Our tests\n\nid,p\n{rows}")
    result = cli(*command, "h.csv", *SAFFRON, "--out", "out.csv")
    assert result.returncode == 1
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["h.csv"]


def test_the_input_is_never_overwritten(cli):
    Path("h.csv").write_text("p\n0.1\n")
    assert "overwrite" in cli("replay", "h.csv", "--out", "./h.csv").stderr


def test_a_history_file_starts_the_learner(cli, history):
    history.to_csv("h.csv", index=False)
    earlier = pd.read_csv(EXAMPLE)[500:].sort_values("p_value")
    earlier.rename(columns=str.upper).to_csv("earlier.csv", index=False)
    command = ("replay", "h.csv", "--context", "team", "--json")
    assert levels(cli(*command, "-o", "history=earlier.csv")) != levels(cli(*command))


def test_a_history_file_means_the_same_for_one_test_and_for_a_file(cli):
    pd.read_csv(EXAMPLE)[500:].to_csv("earlier.csv", index=False)
    pd.DataFrame({"id": ["a"], "p_value": 0.5, "team": "search"}).to_csv("one.csv", index=False)
    option = ("-o", "history=earlier.csv", "--json")
    single = answer(cli("test", "s", "a", "0.5", "-c", "team=search", *option))
    answer(cli("feed", "t", "one.csv", "--context", "team", *option))
    assert answer(cli("history", "t", "--json"))[0]["level"] == single["level"]
    assert answer(cli("test", "s", "b", "0.5", *option))["position"] == 2


def test_a_grown_file_is_fed_again_from_any_format(cli, history):
    history.loc[100, "users"] = None
    history[:80].astype({"users": int}).to_excel("h.xlsx", index=False)
    history.to_csv("h.csv", index=False)
    options = ("--context", "team,users", "--json")
    assert answer(cli("feed", "s", "h.xlsx", *SAFFRON, *options))["added"] == 80
    assert answer(cli("feed", "s", "h.csv", *options))["added"] == 40
    again = cli("feed", "s", "h.csv", *options)
    assert answer(again)["added"] == 0
    assert levels(again) == levels(cli("replay", "h.csv", *SAFFRON, "--json"))


def test_feeding_needs_ids(cli):
    Path("h.csv").write_text("p\n0.1\n")
    assert "--id" in cli("feed", "s", "h.csv").stderr
    assert not Path("alphainvest.db").exists()


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_a_streams_history_replays_and_feeds_as_it_is(cli, suffix):
    with ai.open_stream("s", rule="paced") as stream:
        stream.test("007", 1 / 3000, context={"team": "cart", "status": "new", "users": 5})
        stream.start("=b", context={"team": "Cart", "users": "many"})
        stream.start("c")
        stream.test_group("g", [ai.Evidence(0.0001, "x"), ai.Evidence(0.7, "y")])
        stream.finish("=b", 0.002)
        stream.abandon("c")
        stream.start("d")
        stream.test("e", 0.01)
    expected = dict(zip(stored()["id"], stored()["level"], strict=True))
    ai.tables.write_table(stored(), f"h.{suffix}")
    options = (f"h.{suffix}", "--rule", "paced", "--context", "team,status,users", "--json")
    for command in (("replay",), ("feed", "copy"), ("feed", "s")):
        assert levels(cli(*command, *options)) == pytest.approx(expected, rel=1e-9)
    assert len(stored()) == len(expected)


@pytest.mark.parametrize("size", [7, 200, 1 << 19])
def test_piped_lines_give_the_files_decisions_however_they_arrive(cli, pipe, history, size):
    history = history[:40].assign(group=[f"g{n // 3}" if n % 9 < 6 else None for n in range(40)])
    text = history.to_json(orient="records", lines=True, double_precision=15)
    Path("h.jsonl").write_text(text)
    pipe(*(text[at : at + size] for at in range(0, len(text), size)))
    result = cli("feed", "s", "-", "--rule", "paced", "--json")
    found = {row["id"]: row["level"] for row in map(json.loads, result.stdout.splitlines())}
    assert found == pytest.approx(levels(cli("replay", "h.jsonl", "--rule", "paced", "--json")))


def test_part_of_a_group_is_never_stored(cli, pipe):
    good = lines({"id": "a", "p": 0.1}, {"id": "b", "p": 0.2, "Group": "g"})
    pipe(*good, '{"id": "c", "p": ')
    result = cli("feed", "s", "-", "--rule", "paced")
    assert "row 3 is not valid JSON" in result.stderr
    assert "up to 1 are stored" in result.stderr
    assert stored()["id"].tolist() == ["a"]


def test_piped_lines_carry_their_context(cli, pipe):
    pipe(*lines({"id": "a", "p": 0.1, "context": {"team": "cart"}}, {"id": "b", "p": 0.2}))
    assert "a: no discovery" in cli("feed", "s", "-", *SAFFRON).stdout
    assert stored()["team"].fillna("").tolist() == ["cart", ""]


def test_piped_lines_must_be_in_time_order_and_not_sorted_by_p(cli, pipe):
    pipe(*lines(*({"id": day, "p": 0.5, "date": day} for day in ("2024-01-02", "2024-01-01"))))
    assert "row 2 started at 2024-01-01" in cli("feed", "s", "-", *SAFFRON).stderr
    pipe("".join(lines(*({"id": n, "p": n / 100} for n in range(50)))))
    assert "sorted by p_value" in cli("feed", "sorted", "-", *SAFFRON).stderr
    assert len(stored()) == 1


def test_a_line_is_answered_before_the_next_is_sent(tmp_path):
    command = [sys.executable, "-m", "alphainvest", "feed", "s", "-", *SAFFRON, "--json"]
    command += ["--storage", tmp_path / "live.db"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as feed:
        for id, p, rejected in (("a", 1e-9, True), ("b", 0.9, False)):
            feed.stdin.write(*lines({"id": id, "p_value": p}))
            feed.stdin.flush()
            assert json.loads(feed.stdout.readline())["rejected"] is rejected
    assert feed.returncode == 0
