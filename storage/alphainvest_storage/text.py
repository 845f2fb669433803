"""Column types that hold any text, whatever the database's encoding.

In a database that is not Unicode, a character that the encoding lacks is stored as DEL and its code
in braces. All other text is stored as it is. This form is part of the stored format.
"""

import codecs
import functools
import re
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa

Convert = Callable[[Any], Any]

_ANY_TEXT = ("UTF8", "SQL_ASCII")  # the second stores the client's bytes unread
_LAST = chr(sys.maxunicode)
_MAY_NEED_ESCAPE = re.compile(r"[^\x00-\x7f]|\x7f(?=\{[0-9a-f]{6}\})")
_ESCAPE = re.compile(r"\x7f\{((?:0[0-9a-f]|10)[0-9a-f]{4})\}")


class _Escapes:
    """Converts between any text and the text that one encoding can hold."""

    def __init__(self, codec: str) -> None:
        self._codec = codec
        # A search by prefix ends its range with the last character, which must go on sorting last.
        highest = max(map(chr, range(0x10000)), key=lambda each: each.encode(codec, "ignore"))
        self._last = highest * 8 + _escape(_LAST)

    def store(self, text: str | None) -> str | None:
        return text and _MAY_NEED_ESCAPE.sub(self._store_character, text)

    def load(self, text: str | None) -> str | None:
        if text is None or "\x7f" not in text:
            return text
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text.replace(self._last, _LAST))

    def _store_character(self, found: re.Match[str]) -> str:
        character = found[0]
        if character == _LAST:
            return self._last
        kept = character.encode(self._codec, "ignore").decode(self._codec)
        return character if kept == character != "\x7f" else _escape(character)


def _escape(character: str) -> str:
    return f"\x7f{{{ord(character):06x}}}"


_escapes: WeakKeyDictionary[sa.Dialect, _Escapes] = WeakKeyDictionary()


def note_encoding(dialect: sa.Dialect, encoding: str) -> None:
    """Record PostgreSQL's `server_encoding`. It must come before any statement on our tables."""
    if encoding not in _ANY_TEXT:
        _escapes[dialect] = _escapes_for(encoding)


@functools.cache
def _escapes_for(encoding: str) -> _Escapes:
    codec = encoding.replace("WIN", "cp").replace("KOI8", "koi8_")
    try:
        codecs.lookup(codec)
    except LookupError:
        codec = "ascii"
    return _Escapes(codec)


class Text(sa.TypeDecorator[str]):
    """Any text but NUL. In a Unicode database it costs nothing."""

    impl = sa.Text
    cache_ok = True

    def bind_processor(self, dialect: sa.Dialect) -> Convert | None:
        return _escapes[dialect].store if dialect in _escapes else None

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Convert | None:
        return _escapes[dialect].load if dialect in _escapes else None


class Name(Text):
    """Text that is ordered by its bytes, so that a search by prefix is a range of the index."""

    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        return sa.Text(collation="C") if dialect.name == "postgresql" else sa.Text()
