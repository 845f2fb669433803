"""A whole stream as a file: JSON Lines, a header and then each event, gzipped if named .gz."""

import base64
import gzip
import itertools
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import orjson

from alphainvest.errors import InputError, LimitError
from alphainvest.records import Progress
from alphainvest.stream.hashes import chained_pages
from alphainvest.stream.snapshot import Snapshot
from alphainvest_storage.migrations.versions.r0002_indexes import convert_tally
from alphainvest_storage.rows import Event, Head

File = str | os.PathLike[str]
Row = TypeVar("Row", Head, Event)

_FORMAT = "alphainvest stream"
_VERSION = 2
_BYTES = ("state", "data", "hash")
_PAGE_EVENTS = 5000
_PAGE_BYTES = 2**23

# Limits on how far a file may unpack: up to the free bytes in any case, and beyond them up to a
# multiple of its size. Real exports stay well inside: every event has a hash, which does not pack,
# and a long line holds a model or a history that is packed already.
_FREE_BYTES = 2**26
_PACKING = 250
_FREE_LINE_BYTES = 2**23
_LINE_PACKING = 20
_MAX_LINE_BYTES = 2**29


def write_export(snapshot: Snapshot, path: File, progress: Progress | None = None) -> None:
    """Write the stream. The file appears whole or not at all, and only if the chain is unbroken."""
    from alphainvest.tables import atomic_path

    with atomic_path(Path(path)) as draft, _open(draft, "wb", _zipped(path)) as file:
        write_lines(snapshot, file.write, progress)


def write_lines(
    snapshot: Snapshot, write: Callable[[bytes], object], progress: Progress | None = None
) -> None:
    """Hand an export's lines to `write`, a page at a time."""
    head = snapshot.head
    header = {"format": _FORMAT, "version": _VERSION} | head._asdict()
    del header["id"], header["origin"]
    write(_line(header))
    for page in chained_pages(snapshot):
        write(b"".join(_line(event._asdict()) for event in page))
        if progress and page:
            progress(page[-1].seq, head.seq)


@contextmanager
def read_export(path: File) -> Iterator[tuple[Head, Iterator[list[Event]]]]:
    """Open an export. Its pages are read as they are asked for, so use them inside the block.

    Only the form of each line is checked here, not the chain of hashes or the decisions.

    Yields:
        The stream's row, which has no `id` or `origin` yet, and its events in pages.

    Raises:
        InputError: The file is missing, damaged, or no export.
        LimitError: It unpacks to far more than an export of its size could.
    """
    try:
        file = _open(Path(path), "rb", _zipped(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with file:
        lines = _lines(file, path)
        first_line = next(lines, b"{}")
        header = _record(first_line, 1, path)
        yield _head(header, path), _pages(lines, path)


def _head(header: dict[str, Any], path: File) -> Head:
    """The stream's row from an export's first line. A tally of version 1 gets today's form."""
    if header.pop("format", None) != _FORMAT:
        raise InputError(f"{path} is not a stream written by `alphainvest export`")
    version = header.pop("version", None)
    if version not in (1, _VERSION):
        raise InputError(f"{path} is from a newer release of alphainvest; upgrade to import it")
    head = _typed(Head, header | {"id": 0, "origin": None}, path)
    try:
        tally = dict(orjson.loads(head.tally))
        if version == 1:
            convert_tally(tally)
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path}: its first line is damaged") from None
    return head._replace(tally=orjson.dumps(tally).decode())


def _pages(lines: Iterator[bytes], path: File) -> Iterator[list[Event]]:
    """The events in pages, which are bounded in bytes too, as one event may hold a model."""
    page: list[Event] = []
    size = 0
    for number, line in enumerate(lines, 2):
        record = _record(line, number, path)
        page.append(_typed(Event, record, path))
        size += len(line)
        if len(page) == _PAGE_EVENTS or size > _PAGE_BYTES:
            yield page
            page = []
            size = 0
    if page:
        yield page


def _zipped(path: File) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _open(path: Path, mode: str, zipped: bool) -> IO[bytes]:
    if zipped:
        return cast(IO[bytes], gzip.open(path, mode, compresslevel=1))
    return path.open(mode)


def _line(record: dict[str, Any]) -> bytes:
    return orjson.dumps(record, default=_base64) + b"\n"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _lines(file: IO[bytes], path: File) -> Iterator[bytes]:
    """The file's lines. A small file that unpacks to a huge one is refused in good time."""
    packed = os.fstat(file.fileno()).st_size
    longest = max(_FREE_LINE_BYTES, _LINE_PACKING * packed)
    longest = min(longest, _MAX_LINE_BYTES)
    most = float("inf")
    if _zipped(path):
        most = max(_FREE_BYTES, _PACKING * packed)
    unpacked = 0
    for number in itertools.count(1):
        try:
            line = file.readline(longest)
        except (OSError, EOFError, zlib.error):
            raise _not_an_export(number, path) from None
        unpacked += len(line)
        if len(line) == longest:
            raise LimitError(
                f"{path}: line {number} is over {longest:,} bytes, the limit for a file of its size"
            )
        if unpacked > most:
            raise LimitError(
                f"{path} unpacks to over {_PACKING} times its size, which is the limit"
            )
        if not line:
            return
        yield line


def _record(line: bytes, number: int, path: File) -> dict[str, Any]:
    """The fields on line `number`, with those in base64 as bytes again."""
    try:
        record = dict(orjson.loads(line))
        for name in _BYTES:
            if record.get(name) is not None:
                record[name] = base64.b64decode(record[name], validate=True)
    except (ValueError, TypeError):
        raise _not_an_export(number, path) from None
    return record


def _not_an_export(number: int, path: File) -> InputError:
    return InputError(f"{path}: line {number} is not part of an exported stream")


def _typed(kind: type[Row], record: dict[str, Any], path: File) -> Row:
    """A row from a record that has exactly its fields, each of the annotated type."""
    types = kind.__annotations__
    if record.keys() == types.keys():
        expected = map(types.__getitem__, record)
        if all(map(isinstance, record.values(), expected)):
            return kind(**record)
    raise InputError(f"{path}: event {record.get('seq')!r} is damaged")
