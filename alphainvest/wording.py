"""How a message names an argument or shows a user's value, whichever way the user came in."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Speller = Callable[[str, Any], str | None]
"""Writes an argument and its value as a user would type them; None if it has no such argument."""

PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b"
"""What a cell or a name may have around it without meaning anything else."""

_speller: ContextVar[Speller | None] = ContextVar("speller", default=None)

# Users' text must not move the cursor, retitle the terminal or reverse the rest of the line.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_CONTROLS |= {code: f"\\u{code:04x}" for code in (*range(0x2028, 0x202F), *range(0x2066, 0x206A))}


def argument(name: str, value: Any = ..., *, of: str | None = None) -> str:
    """An argument for a message: a keyword in Python, and the flag on the command line.

    Args:
        name: The keyword.
        value: What to give it, if the message is to say.
        of: The function that takes it, if the user may have called another.

    >>> argument("trust", "order"), argument("shuffle", 1, of="read_tests")
    ("trust='order'", 'read_tests(..., shuffle=1)')
    """
    speller = _speller.get()
    if speller is not None and (spelt := speller(name, value)) is not None:
        return spelt
    keyword = f"{name}=" if value is ... else f"{name}={value!r}"
    return keyword if of is None else f"{of}(..., {keyword})"


@contextmanager
def arguments_spelt_by(speller: Speller) -> Iterator[None]:
    """Within the block, messages name arguments as `speller` writes them."""
    token = _speller.set(speller)
    try:
        yield
    finally:
        _speller.reset(token)


def printable(text: str) -> str:
    r"""Text with its control characters written out.

    >>> print(printable("red\x1b[31m"))
    red\x1b[31m
    """
    return text.translate(_CONTROLS)


def shown(value: Any) -> str:
    """A value for a message, cut short if it is long."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 80
    is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", None) == ()
    return short.repr(value.item() if is_numpy_scalar else value)


def listed(names: Sequence[object], most: int = 30) -> str:
    """Names for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)[:60]) for name in names[:most]) + more
