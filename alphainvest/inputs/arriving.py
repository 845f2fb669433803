"""JSON Lines from a pipe, handed on as soon as they can be decided.

A file is sorted and checked whole. A pipe may never end, so its lines are decided in the order in
which they arrive, and the checks here make sure that this order is a valid one.
"""

import codecs
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from alphainvest.errors import InputError, LimitError
from alphainvest.inputs import guards, roles
from alphainvest.inputs.arrange import Reading, arrange
from alphainvest.inputs.files import typed_frame
from alphainvest.inputs.sortedness import MIN_ROWS
from alphainvest.inputs.table import TestTable, check_tests
from alphainvest.tables.cells import label
from alphainvest.tables.columns import matching_columns
from alphainvest.tables.json_lines import Record, from_records, parse_line
from alphainvest.tables.limits import MAX_ROW_BYTES

Lines = list[tuple[int, Record]]
"""Objects, each after the number of its line."""

Moment = pd.Timestamp | float
"""A time, or a number in its place."""

_CHUNK = 1 << 20
# The guards look at all rows so far on reaching these counts. Looking at every batch would in
# time stop a long feed by chance.
_CHECKPOINTS = (MIN_ROWS, 100, 1000)
_BY_NAME = "save the lines to a file and feed that by name"


class _Marks(NamedTuple):
    """The keys that the user gave for the group and the id, and those to pass over."""

    group: tuple[str, ...]
    id: tuple[str, ...]
    ignore: tuple[str, ...]


def is_json_lines(pipe: io.BufferedReader) -> bool:
    """Whether the input starts with a JSON object. Nothing is consumed."""
    return pipe.peek(1).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def arriving_tests(
    pipe: io.BufferedReader, context: Sequence[str], reading: Reading, trust: guards.Trust
) -> Iterator[TestTable]:
    """Tables of the tests that have arrived, each ending with a whole group.

    The other arguments are those of `check_tests`. The guards see the first thousand rows or so,
    at three fixed counts, and the tables that are handed on are not guarded again.

    Args:
        pipe: JSON Lines. It is read without waiting for more than one line.

    Raises:
        InputError: At a bad line, or at a time that contradicts the order of arrival.
    """
    keys: list[str] = []
    early = pd.DataFrame()
    clock = None
    reading = replace(reading, is_text=True, has_retries=True)
    for lines in _whole_groups(_available(pipe), reading):
        cells = from_records(lines, keys)
        keys = list(cells.names)
        frame = typed_frame(cells, None, reading)
        frame, layout = arrange(frame, context or cells.context, None, reading, trust_context=True)
        columns = list(layout.context.values())
        groups = _groups(frame, layout.experiment)
        clock = _check_order(frame, groups, clock)
        if len(early) < _CHECKPOINTS[-1]:
            before = len(early)
            early = pd.concat([early, frame])
            if any(before < count <= len(early) for count in _CHECKPOINTS):
                _guard(early, columns, trust)
        for part in _without_repeats(frame, groups):
            if not (reading.skip_missing and _is_untested(part)):
                again = Reading(skip_missing=reading.skip_missing)
                yield check_tests(part, columns, trust=True, reading=again)


def _is_untested(frame: pd.DataFrame) -> bool:
    """Whether `skip_missing` would leave no row, which is an error in a file but not here."""
    outcomes = frame.filter(["p_value", "e_value", "status"])
    return bool(outcomes.isna().all(axis=None))


def _guard(early: pd.DataFrame, context: list[str], trust: guards.Trust) -> None:
    """Run the guards on the tests that have finished so far, each taken once."""
    finished = early.dropna(subset=[guards.evidence_of(early)])
    if "id" in finished:
        finished = finished.drop_duplicates("id")
    # Lines that are already stored cannot be spelt again.
    check_tests(finished, context, trust=trust, reading=Reading(text_columns=context))


def _without_repeats(frame: pd.DataFrame, groups: Iterable[Any]) -> Iterator[pd.DataFrame]:
    """Cut before a line that is sent again, so that it is a retry however soon it arrives."""
    start = run = 0
    if "id" in frame and not frame["id"].is_unique:
        seen: dict[Any, int] = {}
        previous = None
        for at, (name, group) in enumerate(zip(frame["id"], groups, strict=True)):
            if pd.isna(group) or group != previous:
                run = at
            # A group is never cut, so the engine refuses a repeat within one.
            if start <= seen.get(name, -1) < run:
                yield frame.iloc[start:run]
                start = run
            seen[name] = at
            previous = group
    yield frame.iloc[start:]


def _groups(frame: pd.DataFrame, experiment: str | None) -> Iterable[Any]:
    """Each row's group, or its experiment if the lines name no groups; else None for each."""
    for name in ("group", "batch", experiment):
        if name is not None and name in frame:
            return frame[name]
    return [None] * len(frame)


def _available(pipe: io.BufferedReader) -> Iterator[Lines]:
    """All the whole lines that can be had without waiting, again and again.

    The good lines above a bad one are handed on before its error is raised.
    """
    rest = b""
    row = 0
    while True:
        chunk = pipe.read1(_CHUNK)
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        records: Lines = []
        try:
            for line in lines:
                row += 1
                record = parse_line(_decode(line, row), row)
                if record is not None:
                    records.append((row, record))
        except InputError:
            yield records
            raise
        yield records
        if len(rest) > MAX_ROW_BYTES:
            raise LimitError(f"row {row + 1} is over the limit of {MAX_ROW_BYTES >> 20} MiB")
        if not chunk:
            return


def _decode(line: bytes, row: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"row {row} is not UTF-8, as JSON Lines must be") from None


def _whole_groups(arrivals: Iterator[Lines], reading: Reading) -> Iterator[Lines]:
    """Hold back the last group until a line of another comes, or the input ends."""
    names = (reading.named["group"],) if "group" in reading.named else ("group", "batch")
    marks = _Marks(group=names, id=tuple(reading.id), ignore=tuple(reading.ignore))
    held: Lines = []
    for lines in filter(None, arrivals):
        last = _group(lines[-1], marks)
        cut = len(lines)
        while last and cut and _group(lines[cut - 1], marks) == last:
            cut -= 1
        if cut or (held and _group(held[-1], marks) != last):
            yield held + lines[:cut]
            held = []
        held += lines[cut:]
    if held:
        yield held


def _group(line: tuple[int, Record], marks: _Marks) -> str:
    """A line's group as text; empty if it has none."""
    _, record = line
    key = _group_key(tuple(record), marks)
    if not key:
        return ""
    return (label(record[key]) or "").strip()


@lru_cache(maxsize=64)
def _group_key(keys: tuple[str, ...], marks: _Marks) -> str | None:
    """Which of an object's keys holds its group. Lines mostly have the same keys."""
    ignored = matching_columns(keys, marks.ignore)
    usable = [key for key in keys if key not in ignored]
    has_own_id = not marks.id and matching_columns(usable, ["id", "test_id"])
    names = marks.group
    if len(marks.id) > 1 or has_own_id:
        names += roles.EXPERIMENTS  # An experiment that is not itself the id may have more tests.
    for name in names:
        if found := matching_columns(usable, [name]):
            return found[0]
    return None


def _check_order(frame: pd.DataFrame, groups: Iterable[Any], clock: Moment | None) -> Moment | None:
    """Refuse times that contradict the order of arrival.

    Args:
        frame: The new lines. A test with a result but no end is given its start as its end.
        groups: Each row's group. The members of one may overlap.
        clock: The latest time in earlier lines.

    Returns:
        The latest time so far, which is the next call's `clock`.
    """
    for name in ("decision_time", "lag"):
        if name in frame:
            raise InputError(f"{name} refers to other rows, so {_BY_NAME}")
    if "started_at" not in frame:
        return clock
    starts = frame["started_at"]
    ends = starts
    if "finished_at" in frame:
        ends = frame["finished_at"].fillna(starts)
        has_result = frame[guards.evidence_of(frame)].notna()
        frame["finished_at"] = ends.where(has_result)
    previous = None
    latest = clock
    for row, start, end, group in zip(frame.index, starts, ends, groups, strict=True):
        if pd.isna(group) or group != previous:
            clock = latest
        if clock is not None and start < clock:
            raise InputError(
                f"row {row} started at {start}, but a test above it ran at {clock}, and lines are "
                f"decided in the order that they arrive; {_BY_NAME}, or record overlapping tests "
                "with the start and finish commands"
            )
        previous = group
        latest = end if latest is None else max(latest, end)
    return latest
