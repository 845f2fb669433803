"""JSON Lines from a pipe, handed on as soon as they can be decided."""

import codecs
import io
from collections.abc import Iterator, Sequence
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

    The arguments are those of `check_tests`.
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
        clock = _check_order(frame, _groups(frame, layout.experiment), clock)
        if len(early) < _CHECKPOINTS[-1]:
            before, early = len(early), pd.concat([early, frame])
            if any(before < count <= len(early) for count in _CHECKPOINTS):
                _guard(early, columns, trust)
        for part in _without_repeats(frame, _groups(frame, layout.experiment)):
            if not (reading.skip_missing and _is_untested(part)):
                again = Reading(skip_missing=reading.skip_missing)
                yield check_tests(part, columns, trust=True, reading=again)


def _is_untested(frame: pd.DataFrame) -> bool:
    return bool(frame.filter(["p_value", "e_value", "status"]).isna().all(axis=None))


def _guard(early: pd.DataFrame, context: list[str], trust: guards.Trust) -> None:
    """Run the guards on the tests that have finished so far, each taken once."""
    finished = early.dropna(subset=[guards.evidence_of(early)])
    if "id" in finished:
        finished = finished.drop_duplicates("id")
    # Lines that are already stored cannot be spelt again.
    check_tests(finished, context, trust=trust, reading=Reading(text_columns=context))


def _without_repeats(frame: pd.DataFrame, groups: Any) -> Iterator[pd.DataFrame]:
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
            seen[name], previous = at, group
    yield frame.iloc[start:]


def _groups(frame: pd.DataFrame, experiment: Any) -> Any:
    names = [name for name in ("group", "batch", experiment) if name in frame]
    return frame[names[0]] if names else [None] * len(frame)


def _available(pipe: io.BufferedReader) -> Iterator[Lines]:
    """All the whole lines that can be had without waiting, again and again."""
    rest, row = b"", 0
    while True:
        chunk = pipe.read1(_CHUNK)
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        records: Lines = []
        try:
            for line in lines:
                row += 1
                if (record := parse_line(_decode(line, row), row)) is not None:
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
    marks = _Marks(names, tuple(reading.id), tuple(reading.ignore))
    held: Lines = []
    for lines in filter(None, arrivals):
        last = _group(lines[-1][1], marks)
        cut = len(lines)
        while last and cut and _group(lines[cut - 1][1], marks) == last:
            cut -= 1
        if cut or (held and _group(held[-1][1], marks) != last):
            yield held + lines[:cut]
            held = []
        held += lines[cut:]
    if held:
        yield held


def _group(record: Record, marks: _Marks) -> str:
    key = _group_key(tuple(record), marks)
    return (label(record[key]) or "").strip() if key else ""


@lru_cache(maxsize=64)
def _group_key(keys: tuple[str, ...], marks: _Marks) -> str | None:
    usable = [key for key in keys if key not in matching_columns(keys, marks.ignore)]
    names = marks.group
    if len(marks.id) > 1 or (not marks.id and matching_columns(usable, ["id", "test_id"])):
        names += roles.EXPERIMENTS  # An experiment that is not itself the id may have more tests.
    return next((key for name in names for key in matching_columns(usable, [name])), None)


def _check_order(frame: pd.DataFrame, groups: Any, clock: Any) -> Any:
    """Refuse times that contradict the order of arrival. Returns the latest time so far."""
    for name in ("decision_time", "lag"):
        if name in frame:
            raise InputError(f"{name} refers to other rows, so {_BY_NAME}")
    if "started_at" not in frame:
        return clock
    starts = frame["started_at"]
    ends = frame["finished_at"].fillna(starts) if "finished_at" in frame else starts
    if "finished_at" in frame:
        frame["finished_at"] = ends.where(frame[guards.evidence_of(frame)].notna())
    previous, latest = None, clock
    for row, start, end, group in zip(frame.index, starts, ends, groups, strict=True):
        if pd.isna(group) or group != previous:
            clock = latest
        if clock is not None and start < clock:
            raise InputError(
                f"row {row} started at {start}, but a test above it ran at {clock}, and lines are "
                f"decided in the order that they arrive; {_BY_NAME}, or record overlapping tests "
                "with the start and finish commands"
            )
        previous, latest = group, end if latest is None else max(latest, end)
    return latest
