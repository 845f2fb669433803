"""What `replay` and `feed` print: a short summary for people, every decision for programs."""

import sys
from typing import Any

import pandas as pd

from alphainvest.cli.output import print_frame, print_text
from alphainvest.inputs.files import as_in_file
from alphainvest.inputs.guards import evidence_of
from alphainvest.inputs.table import TestTable
from alphainvest.records import Status
from alphainvest.serialise import to_json
from alphainvest.tables import write_table
from alphainvest.tables.write import write_json_array, write_json_lines

_SHOWN = 10


def present(
    tests: TestTable, decided: pd.DataFrame, about: dict[str, Any], out: str | None, json: bool
) -> None:
    """Write and print the decisions on a file's tests."""
    if out:
        write_table(as_in_file(decided, tests), out)
    about = {"tests": len(decided), "discoveries": int(decided["rejected"].sum())} | about
    if tests.origin.untested:
        about["untested"] = tests.origin.untested
    answers = _answers(decided, tests.layout.by)
    if json:
        sys.stdout.buffer.write(to_json(about)[:-1] + b',"decisions":')
        write_json_array(answers, sys.stdout.buffer)
        sys.stdout.buffer.write(b"}\n")
        sys.stdout.flush()
    elif out != "-":
        print_text(*_summary(answers, about, tests), "")
        _print_tables(answers, tests.layout.by)
        print_text(f"Every row is in {out}." if out else "For every row, add --out FILE or --json.")


def print_each(decided: pd.DataFrame, json: bool) -> None:
    """Print a line for each decision, at once."""
    answers = _answers(decided)
    if json:
        write_json_lines(answers, sys.stdout.buffer)
    else:
        evidence = evidence_of(answers)
        print_text(*(_line(row, evidence) for row in answers.to_dict("records")))
    sys.stdout.flush()


def order_in_words(tests: TestTable) -> str:
    """In what order the tests are decided."""
    times = [tests.heading(name) for name in ("started_at", "finished_at") if name in tests.frame]
    shuffle = tests.origin.shuffle
    rows = "as in the file" if shuffle is None else f"shuffled with seed {shuffle}"
    if len(times) == 2:
        return f"as the tests ran, from {times[0]} to {times[1]}, with ties {rows}"
    return f"by {times[0]}, with ties {rows}" if times else rows


def stream_lines(status: Status) -> list[str]:
    """Where a stream now stands."""
    running = f"{status.running:,} running, " if status.running else ""
    totals = f"{_totals(status.tests, status.discoveries)}, {running}wealth {status.wealth:.4g}"
    return [f"Stream {status.name}: {totals}", *status.advice]


def _answers(decided: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """The columns that say which test it is and how it was decided, in the file's order."""
    names = ["id", by, "group", "p_value", "e_value", "level", "rejected", "wealth"]
    names += ["status"] if decided[evidence_of(decided)].hasnans else []
    answers = decided[[name for name in dict.fromkeys(names) if name in decided]]
    if not answers.index.is_monotonic_increasing:
        answers = answers.sort_index(kind="stable")
    return answers if "id" in decided else answers.reset_index(allow_duplicates=True)


def _line(row: dict[Any, Any], evidence: str) -> str:
    if pd.isna(row[evidence]):
        return f"{row['id']}: {row['status']}"
    verdict = "discovery" if row["rejected"] else "no discovery"
    return f"{row['id']}: {verdict} ({evidence[0]} {row[evidence]:.4g}, level {row['level']:.4g})"


def _totals(tests: int, found: int) -> str:
    return f"{tests:,} test{'s' * (tests != 1)}, {found:,} discover{'y' if found == 1 else 'ies'}"


def _summary(answers: pd.DataFrame, about: dict[str, Any], tests: TestTable) -> list[str]:
    alpha = about["alpha"]
    lines = [f"{_totals(about['tests'], about['discoveries'])} ({about['rule']}, alpha {alpha:g})"]
    if evidence_of(answers) == "p_value":
        wins = answers["p_value"].to_numpy() <= alpha
        kept = (wins & answers["rejected"].to_numpy()).sum()
        more = f" and adds {about['discoveries'] - kept:,}" if about["discoveries"] > kept else ""
        plain = f"With no correction: {wins.sum():,} at p <= {alpha:g}"
        lines.append(f"{plain}; the rule keeps {kept:,}{more}")
    lines += [f"Guarantee: {about['guarantee']}", f"Order: {about['order']}"]
    if tests.origin.platform:
        lines.append(
            f"Read as an export of {tests.origin.platform}. Each p-value is taken as it is, so a "
            "discovery may be a harm; `alphainvest ab` counts wins alone"
        )
    elif tests.implied_groups:
        lines.append(f"Groups: the tests of each {tests.heading(tests.group_column)} share data")
    if tests.origin.untested:
        lines.append(f"Rows left untested, as they have no p-value: {tests.origin.untested:,}")
    if "stream" in about:
        added, ended = about["added"], about["ended"]
        now = f"{ended:,} no longer running, " if ended else ""
        lines.append(f"Stored: {added:,} new, {now}{len(answers) - added - ended:,} as before")
        lines += stream_lines(about["stream"])
    return lines


def _print_tables(answers: pd.DataFrame, by: str | None) -> None:
    if by:
        streams = answers.groupby(by, sort=False).agg(
            tests=("rejected", "size"), discoveries=("rejected", "sum")
        )
        largest = streams.sort_values("tests", ascending=False, kind="stable")
        _print_some(largest.reset_index(allow_duplicates=True), len(streams), "largest", "streams")
    found = answers["rejected"].to_numpy().nonzero()[0]
    first = answers.iloc[found[:_SHOWN]].drop(columns=["rejected", "wealth"])
    _print_some(first.dropna(axis=1, how="all"), len(found), "first", "discoveries")


def _print_some(rows: pd.DataFrame, total: int, which: str, things: str) -> None:
    if total:
        print_text(
            f"The {which} {_SHOWN} of {total:,} {things}:" if total > _SHOWN else f"The {things}:"
        )
        print_frame(rows.head(_SHOWN))
        print_text("")
