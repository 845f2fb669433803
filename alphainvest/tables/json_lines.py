"""JSON Lines, or one JSON array of objects."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.json

from alphainvest.errors import InputError, LimitError
from alphainvest.tables.cells import Cells, Column, join_columns, to_column, whole_if_possible
from alphainvest.tables.limits import MAX_LOOSE_CELLS, MAX_NESTING, MAX_ROW_BYTES, check_shape
from alphainvest.tables.source import Source

Record = dict[str, Any]

_HEAD = 1000
_BATCH = 50_000
_decode = json.JSONDecoder().raw_decode


def is_json(top: str) -> bool:
    """Whether text starts with an object or an array of them, below any fence or comments."""
    lines = filterfalse(_is_aside, map(str.strip, top.splitlines()))
    opening = "".join(islice(lines, 3))
    start = "".join(opening.split())
    return start.startswith(('{"', "{'", "{}", "[{", "[]"))


def read_json(source: Source, encoding: str) -> Cells:
    """A row for each object. Lines number the rows, or places in the array."""
    with source.text(encoding) as file:
        first = next((line for line in file if not _is_aside(line.strip())), "")
        file.seek(0)
        if first.lstrip().startswith("["):
            return from_records(enumerate(_parse_array(file.read()), 1))
        lines = ((row, parse_line(line, row)) for row, line in enumerate(file, 1))
        records = (pair for pair in lines if pair[1] is not None)
        head = list(islice(records, _HEAD))
        is_long = len(head) == _HEAD
        if is_long and encoding == "utf-8-sig" and (cells := _read_like(head, source)):
            return cells
        return from_records(chain(head, records))


def _read_like(head: list[tuple[int, Any]], source: Source) -> Cells | None:
    """The whole file at Arrow's speed, if every line is flat and typed like the first ones.

    Otherwise None, and the caller reads it line by line, which can also name a bad row.
    """
    first = from_records(head)
    kinds = [column.type for column in first.columns]
    schema = pa.schema(zip(first.names, kinds, strict=True))
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    with source.open() as file:
        rows = range(1, _count_lines(file) + 1)
        check_shape(len(rows), len(schema))
        file.seek(0)
        try:
            table = pyarrow.json.read_json(
                file, pyarrow.json.ReadOptions(use_threads=False), options
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
    if table.num_rows != len(rows):  # Arrow passes over blank lines, which would shift the numbers.
        return None
    columns = [whole_if_possible(column) for column in table.columns]
    return Cells(first.names, columns, rows)


def _count_lines(file: BinaryIO) -> int:
    """How many lines a file has, of which the last may lack its line break."""
    breaks = 0
    is_open = True
    while block := file.read(MAX_ROW_BYTES):
        breaks += block.count(b"\n")
        is_open = not block.endswith(b"\n")
    return breaks + is_open


def parse_line(line: str, row: int) -> Record | None:
    """The object on a line, or None if the line is blank or a comment.

    Args:
        line: The text. A comma after the object is allowed, as in lines cut from an array.
        row: The line's number, for errors.
    """
    line = line.strip()
    try:
        record, end = _decode(line)
    except RecursionError:
        raise LimitError(f"row {row} is nested more than {MAX_NESTING} deep, the limit") from None
    except ValueError as error:
        if _is_aside(line):
            return None
        problem = getattr(error, "msg", "a number is too long")
    else:
        if type(record) is dict and line[end:] in ("", ","):
            return record
        problem = "it is not a single object"
    raise InputError(
        f"row {row} is not valid JSON Lines ({problem}): {line[:80]!r}; "
        'each line must hold one whole object, such as {"id": "a", "p_value": 0.01}'
    )


def from_records(numbered: Iterable[tuple[int, Any]], known: Sequence[str] = ()) -> Cells:
    """Objects as columns. The keys of an object under "context" become columns too.

    Args:
        numbered: Each object, after the number of its row.
        known: Keys that get a column even if no object has them.
    """
    parts: dict[str, list[Column]] = {}
    context: dict[str, None] = {}
    rows: list[int] = []
    pairs = iter(numbered)
    while batch := list(islice(pairs, _BATCH)):
        records = [_flatten(record, row, context) for row, record in batch]
        keys = dict.fromkeys(chain(known, parts, chain.from_iterable(records)))
        check_shape(len(rows) + len(batch), len(keys), MAX_LOOSE_CELLS)
        for key in keys:
            column = to_column([record.get(key) for record in records])
            parts.setdefault(key, [pa.nulls(len(rows))]).append(column)
        rows.extend(row for row, _ in batch)
    if not parts:
        raise InputError("the file holds no records")
    columns = [join_columns(chunks) for chunks in parts.values()]
    return Cells(list(parts), columns, np.array(rows), context=tuple(context))


def _is_aside(line: str) -> bool:
    """Whether a stripped line is blank, a comment or the fence of a Markdown code block."""
    return not line or line.startswith(("//", "```"))


def _parse_array(text: str) -> list[Any]:
    try:
        return list(json.loads(text))
    except RecursionError:
        raise LimitError(f"the file is nested more than {MAX_NESTING} deep, the limit") from None
    except ValueError as error:
        raise InputError(f"the file is not valid JSON: {error}") from None


def _flatten(record: object, row: int, context: dict[str, None]) -> Record:
    """An object with the keys of its "context" moved to the top, and noted in `context`."""
    if type(record) is not dict:
        raise InputError(f"row {row} is not a JSON object: {str(record)[:80]!r}")
    inner = record.get("context")
    if type(inner) is not dict:
        return record
    outer = {key: value for key, value in record.items() if key != "context"}
    if both := sorted(inner.keys() & outer.keys()):
        raise InputError(f"row {row} has '{both[0]}' both inside and outside its context")
    context.update(dict.fromkeys(inner))
    return outer | inner
