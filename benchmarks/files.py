"""Files in and out, on simulated tests: `python -m benchmarks.files [--scale 10]`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from alphainvest import tables
from benchmarks.harness import (
    COMMAND,
    best_time,
    peak_megabytes,
    report,
    report_memory,
    scale,
    time_commands,
)

PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def history(rows: int, wide: bool = True) -> pd.DataFrame:
    """Ids and p-values, and if `wide` also start times, a label and a count."""
    random = np.random.default_rng(rows)
    p = random.random(rows) ** np.where(random.random(rows) < 0.1, 12, 1)
    ids = "exp-" + pd.Series(random.permutation(rows)).astype(str)
    frame = pd.DataFrame({"id": ids, "p_value": p})
    if wide:
        seconds = np.cumsum(random.integers(0, 20, rows))
        frame["started_at"] = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(seconds, "s")
        teams = ["search", "checkout", "growth", "email"]
        frame["team"] = pd.Categorical.from_codes(random.integers(0, 4, rows), pd.Index(teams))
        frame["users"] = random.integers(1_000, 200_000, rows)
    return frame


def replay(source: Path) -> list[str]:
    out = source.with_name("out.csv")
    return [*COMMAND, "replay", str(source), "--rule", "saffron", "--out", str(out)]


def file_to_file(folder: Path, rows: int, wide: bool, target: float | None) -> None:
    source = folder / "in.csv"
    tables.write_table(history(rows, wide), source)
    copy = [sys.executable, "-c", PANDAS, str(source), str(folder / "copy.csv")]
    job = f"replay CSV to CSV, {rows:,} rows, {5 if wide else 2} columns"
    ours, theirs = time_commands(replay(source), copy)
    report(job, ours, "pandas read and write", theirs, target)


def formats(folder: Path, rows: int) -> None:
    exact_json = partial(pd.read_json, lines=True, precise_float=True)
    peers: dict[str, tuple[Callable[..., object], str, dict[str, object]]] = {
        "csv": (pd.read_csv, "to_csv", {"index": False}),
        "parquet": (pd.read_parquet, "to_parquet", {}),
        "jsonl": (
            exact_json,
            "to_json",
            {"orient": "records", "lines": True, "date_format": "iso"},
        ),
        "xlsx": (partial(pd.read_excel, engine="calamine"), "to_excel", {"engine": "xlsxwriter"}),
    }
    for suffix, (read, write, settings) in peers.items():
        count = min(rows // 20, 1_000_000) if suffix == "xlsx" else rows
        frame, path = history(count), folder / f"table.{suffix}"
        frame["started_at"] = frame["started_at"].dt.tz_localize(None)
        theirs = best_time(partial(getattr(frame, write), path, **settings), 1)
        ours = best_time(partial(tables.write_table, frame, path), 2)
        report(f"write_table, {count:,} rows of {suffix}", ours, f"pandas {write}", theirs)
        ours = best_time(partial(tables.read_table, path), 2)
        report(
            f"read_table, {count:,} rows of {suffix}",
            ours,
            "pandas",
            best_time(partial(read, path), 2),
        )


def feed(folder: Path, rows: int) -> None:
    """Piped lines, decided as they arrive, beside the same file fed by name."""
    source = folder / "feed.jsonl"
    tables.write_table(history(rows), source)

    def work(file: str, stream: str) -> None:
        command = [*COMMAND, "feed", stream, file, "--rule", "saffron"]
        command += ["--storage", str(folder / "ledger.db")]
        subprocess.run(command, input=source.read_bytes(), check=True, stdout=subprocess.DEVNULL)

    named = best_time(partial(work, str(source), "named"), 1)
    piped = best_time(partial(work, "-", "piped"), 1)
    report(f"feed {rows:,} JSON Lines from a pipe", piped, "the same file by name", named)
    again = best_time(partial(work, str(source), "named"), 1)
    report(f"feed {rows:,} rows again", again, "the first feed", named)


def main() -> None:
    million = int(1_000_000 * scale())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file_to_file(folder, 1_000, True, 1 / 1.5)
        file_to_file(folder, million, False, 1)
        file_to_file(folder, million, True, 1)
        formats(folder, million // 4)
        feed(folder, million // 20)
        for wide in (False, True):
            tables.write_table(history(10_000_000, wide), folder / "in.csv")
            job = f"replay CSV to CSV, 10,000,000 rows, {5 if wide else 2} columns"
            report_memory(job, peak_megabytes(replay(folder / "in.csv")), 2000)


if __name__ == "__main__":
    main()
