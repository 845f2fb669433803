"""The size of a zipped workbook once it is read, found before it is read.

A workbook stores a repeated text once, and its reader makes a copy for each cell.
"""

import re
import zipfile
from collections.abc import Iterator

from alphainvest.tables.limits import MAX_WORKBOOK_BYTES, allowed_size, check_size
from alphainvest.tables.source import Source

_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s>/]")
_USE_OF_SHARED_TEXT = re.compile(rb"""\st\s*=\s*["']s["'][^<]*<[^<>]*>\s*(\d{1,10})""")
_SHORTEST_USE = len(b'<c t="s"><v>0</v></c>')

_ROW = re.compile(rb"<table:table-row[\s>]")
_ROW_REPEATS = re.compile(rb"""[^<>]*rows-repeated=["'](\d{1,18})""")
_REPEATED_CELL = re.compile(
    rb"""columns-repeated=["'](\d{1,18})["']([^<>]*[^/<>]|)>(.*?)(?:</table:table-cell>|\Z)""", re.S
)


def check_package(source: Source) -> None:
    """Refuse an Excel or OpenDocument package that would fill the memory."""
    if source.head(2) != b"PK":
        return
    with source.open() as file, zipfile.ZipFile(file) as package:
        size = sum(part.file_size for part in package.infolist())
        check_size(size, source.size, MAX_WORKBOOK_BYTES)
        spare = allowed_size(source.size, MAX_WORKBOOK_BYTES) - size
        size += sum(_shared_copies(package, spare))
        size += sum(_repeated_cells(package))
        check_size(size, source.size, MAX_WORKBOOK_BYTES)


def _shared_copies(package: zipfile.ZipFile, spare: int) -> Iterator[int]:
    """For each of Excel's sheets, the bytes of the shared texts that its cells refer to.

    The sheets are not read if they would fit in `spare` bytes even with the longest text in every
    cell, which is the usual case.
    """
    parts = package.infolist()
    shared = [part for part in parts if part.filename.lower().endswith("sharedstrings.xml")]
    if not shared:
        return
    lengths = _text_lengths(package.read(shared[0]))
    sheets = [part for part in parts if part not in shared]
    most_uses = sum(part.file_size for part in sheets) // _SHORTEST_USE
    if max(lengths, default=0) * most_uses <= spare:
        return
    for sheet in sheets:
        uses = (int(use[1]) for use in _USE_OF_SHARED_TEXT.finditer(package.read(sheet)))
        yield sum(lengths[use] for use in uses if use < len(lengths))


def _text_lengths(shared_strings: bytes) -> list[int]:
    """The size of each shared text with its markup, in the order by which cells refer to them."""
    return [len(text) for text in _SHARED_TEXT.split(shared_strings)[1:]]


def _repeated_cells(package: zipfile.ZipFile) -> Iterator[int]:
    """For each of OpenDocument's rows that holds text, its bytes with every repeat written out."""
    if "content.xml" not in package.namelist():
        return
    for row in _ROW.split(package.read("content.xml"))[1:]:
        written = row.rfind(b"</table:table-cell>")  # bytes up to the end of its last text
        if written < 0:
            continue
        copies = 0
        for count, tag, body in _REPEATED_CELL.findall(row):
            copies += int(count) * (len(tag) + len(body))
        if repeats := _ROW_REPEATS.match(row):
            yield int(repeats[1]) * (copies + written)
        else:
            yield copies
