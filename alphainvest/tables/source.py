"""The bytes of a file or of standard input, and the format that they are in."""

import codecs
import gzip
import io
import json
import math
import os
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, Literal

from alphainvest.errors import InputError
from alphainvest.tables.limits import check_size

_BLOCK = 1 << 22
_SAMPLE = 1 << 17

# The bytes with which each format begins.
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_PARQUET = b"PAR1"
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    """Content that can be read more than once. A plain file is left on disk."""

    content: Path | bytes

    def open(self) -> BinaryIO:
        """A new file, at the start of the content."""
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.content)

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def ends_line(self) -> bool:
        """Whether a line break comes last, in any encoding that is read."""
        with self.open() as file:
            file.seek(max(self.size - 4, 0))
            return file.read().rstrip(b"\0").endswith((b"\n", b"\r"))

    def text(self, encoding: str) -> io.TextIOWrapper:
        """A new file of text, with its line breaks as they were written."""
        return io.TextIOWrapper(self.open(), encoding, newline="")

    @property
    def size(self) -> int:
        if isinstance(self.content, Path):
            return self.content.stat().st_size
        return len(self.content)

    @property
    def kind(self) -> Literal["workbook", "parquet", "text"]:
        """Told from the content, because files are often misnamed."""
        magic = self.head(4)
        if magic in (_ZIP, _OLD_EXCEL):
            return "workbook"
        return "parquet" if magic == _PARQUET else "text"

    def encoding(self, given: str | None) -> str:
        """The name of the codec for the text, which drops any byte-order mark."""
        name = given or self._likeliest_encoding()
        try:
            name = codecs.lookup(name).name
            "".encode(name)
        except LookupError:
            raise InputError(f"there is no encoding '{name}'; try utf-8 or cp1252") from None
        return "utf-8-sig" if name in ("ascii", "utf-8") else name

    def _likeliest_encoding(self) -> str:
        # A table is mostly digits, so an open guess among all code pages is often wrong, and
        # changes as the file grows. Unicode and Windows-1252 can be told apart for certain.
        unicode = json.detect_encoding(self.head(4))
        if unicode != "utf-8":
            return unicode
        with self.open() as file:
            blocks = iter(lambda: file.read(_SAMPLE) + file.readline(), b"")
            accented = next((block for block in blocks if not block.isascii()), b"")
        if not accented:
            return unicode
        import charset_normalizer

        matches = charset_normalizer.from_bytes(
            accented,
            cp_isolation=[unicode, "cp1252"],
            threshold=math.inf,
            preemptive_behaviour=False,
        )
        # Its ranking would take some short texts in UTF-8, such as 5 °C, for Windows-1252.
        return "cp1252" if [match.encoding for match in matches] == ["cp1252"] else unicode


def open_source(source: "str | os.PathLike[str] | IO[bytes]") -> Source:
    """A path, "-" for standard input, or a binary file; unpacked if it is gzipped."""
    if not isinstance(source, str | os.PathLike):
        found = Source(_drain(source))
    elif source == "-":
        found = Source(_drain(sys.stdin.buffer))
    else:
        found = _from_path(Path(source).expanduser())
    if found.head(2) == _GZIP:
        try:
            with found.open() as packed, gzip.open(packed) as file:
                found = Source(_drain(file, found.size))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the gzip file is damaged or cut off: {error}") from None
    if not found.size:
        raise InputError("the file is empty")
    check_size(found.size)
    return found


def _from_path(path: Path) -> Source:
    """A plain file is left where it is. A named pipe can be read only once, so it is held whole."""
    if not path.exists():
        # A database's address given in place of a file may hold a password.
        secret = re.search(r"password\s*=|:.*@", str(path))
        raise InputError("there is no such file" if secret else f"there is no file '{path}'")
    if path.is_dir():
        raise InputError(f"'{path}' is a folder; name a file in it")
    if path.is_file():
        return Source(path)
    with path.open("rb") as pipe:
        return Source(_drain(pipe))


def _drain(file: IO[bytes] | gzip.GzipFile, packed: int | None = None) -> bytes:
    """All of a file, refused as soon as it passes the limits; `packed` is its size in gzip."""
    content = io.BytesIO()
    while block := file.read(_BLOCK):
        content.write(block)
        check_size(content.tell(), packed)
    return content.getvalue()
