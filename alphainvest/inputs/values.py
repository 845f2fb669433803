"""The stated limits, and checks of single values at the edge.

Each check takes whatever a user passed and returns it as a plain Python value, or raises an
`InputError` that names it by `what`. A value past a limit raises a `LimitError`.
"""

import math
import sys
import unicodedata
from collections.abc import Container, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, SupportsFloat, TypeGuard
from uuid import UUID

import numpy as np

from alphainvest.errors import InputError, LimitError
from alphainvest.wording import PADDING, shown

MAX_NAME_CHARACTERS = 512
MAX_TEXT_CHARACTERS = 4096
MAX_CONTEXT_KEYS = 1000
MAX_JSON_CHARACTERS = 65_536
MAX_ROWS_PER_CALL = 2_000_000
MAX_RUNNING_TESTS = 100_000
MAX_LOOKS = 10_000

LARGEST = sys.float_info.max
WEIGHTS = ("prior_weight", "penalty_weight")


def normal_name(text: str) -> str:
    r"""The one spelling of a name, as a file's reader gives it: no padding, accents composed.

    >>> normal_name(" cafe\u0301\t") == "caf\u00e9"
    True
    """
    return unicodedata.normalize("NFC", text.strip(PADDING))


def check_name(value: object, what: str = "id") -> str:
    """An id or a group in its one spelling. A whole number counts as its digits.

    >>> check_name(" a "), check_name(7.0)
    ('a', '7')
    """
    # Nearly every name is short, plain and not padded, and needs no more work.
    if type(value) is str and value.isascii() and value.isprintable():
        fits = 0 < len(value) <= MAX_NAME_CHARACTERS
        if fits and value[0] != " " != value[-1]:
            return value
    name = normal_name(check_exact_name(value, what))
    if not name:
        raise InputError(f"{what} is empty; give it some text")
    return name


def check_exact_name(value: object, what: str) -> str:
    """A stream's name or a context key, spelt just as it was given."""
    if not isinstance(value, str):
        return _spelt_out(value, what)
    if not value or value.isspace():
        raise InputError(f"{what} is empty; give it some text")
    if "\0" in value:
        raise InputError(f"{what} {shown(value)} holds a NUL character, which no database stores")
    return check_text(value, what, MAX_NAME_CHARACTERS)


def _spelt_out(value: Any, what: str) -> str:
    """The text of a name that was given as a UUID or a whole number."""
    if isinstance(value, UUID):
        return str(value)
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or abs(value) > 2**128:
        raise InputError(f"{what} is {shown(value)}; it must be text or a whole number")
    return str(int(value))


def check_text(value: str, what: str, limit: int = MAX_TEXT_CHARACTERS) -> str:
    """Text that is short enough and can be stored."""
    if len(value) > limit:
        raise LimitError(f"{what} has {len(value):,} characters; the limit is {limit:,}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InputError(f"{what} {shown(value)} is not valid Unicode text") from None
    return str(value)


def check_p_value(value: object) -> float:
    """A number from 0 to 1, as a float. Adding 0 turns −0 into 0, so that both are stored alike."""
    if not (_is_number(value) and 0 <= value <= 1):
        raise InputError(f"p_value is {shown(value)}; it must be a number between 0 and 1")
    return float(value) + 0.0


def check_amount(value: object, what: str) -> float:
    """A number that is not negative, such as an e-value. Infinity becomes the largest float."""
    if not (_is_number(value) and value >= 0):
        raise InputError(f"{what} is {shown(value)}; it must be a number, 0 or more")
    return float(min(value, LARGEST)) + 0.0


def check_count(value: object, what: str) -> int:
    """A whole number that is not negative."""
    if _is_number(value) and 0 <= value < 2**62:
        count = int(value)
        if count == value:
            return count
    raise InputError(f"{what} is {shown(value)}; it must be a whole number, 0 or more")


def check_weight_is_taken(weight: str, rule: str, terms: Container[str]) -> None:
    """Refuse a weight that a rule would pass over.

    Args:
        weight: One of `WEIGHTS`.
        rule: The rule's name.
        terms: What the rule takes of each test.
    """
    if weight not in terms:
        others = "weighted-gai++ does"
        if weight == "prior_weight":
            others = "version 2 of contextual and paced do, and so do cautious and weighted-gai++"
        raise InputError(f"{rule} takes no {weight}; {others}")


def check_context(context: Any) -> dict[str, float | str]:
    """One test's context with plain values, sorted keys and no missing values.

    Args:
        context: A mapping, a row of a frame, or None.

    >>> check_context({"team": "search", "size": np.int64(3), "age": None})
    {'size': 3, 'team': 'search'}
    """
    if context is None:
        return {}
    if not isinstance(context, Mapping) and not hasattr(context, "to_dict"):
        raise InputError(f"context is {shown(context)}; it must map names to numbers or text")
    check_key_count(len(context))
    cells = {check_key(key): check_cell(value, key) for key, value in context.items()}
    return {key: cell for key in sorted(cells) if (cell := cells[key]) is not None}


def check_key(key: object) -> str:
    """The name of a context column."""
    if key in ("p_value", "e_value"):
        raise InputError(f"context holds {key}, the outcome; it must be known before the test")
    return check_exact_name(key, "a context key")


def check_key_count(count: int) -> None:
    """Refuse a context that is too wide."""
    if count > MAX_CONTEXT_KEYS:
        raise LimitError(f"context has {count:,} keys; the limit is {MAX_CONTEXT_KEYS:,}")


def check_cell(value: object, key: object) -> float | str | None:
    """A context value as a number or text; None if it is missing or infinite.

    A time becomes seconds since 1970, in UTC if it has no zone, and a duration its seconds.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return check_text(value, f"context {shown(key)}")
    if isinstance(value, int) and abs(value) <= 2**53:
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | Decimal | Real):
        return float(value) if math.isfinite(_as_float(value)) else None
    if isinstance(value, date):
        return _seconds_since_1970(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, UUID):
        return str(value)
    raise InputError(
        f"context {shown(key)} is {shown(value)}; it must be a number, text, a boolean or a time"
    )


def _seconds_since_1970(moment: date) -> float:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if not moment.tzinfo:
        moment = moment.replace(tzinfo=UTC)
    return moment.timestamp()


def _as_float(value: SupportsFloat) -> float:
    """The float nearest to a number; infinity if it is too large for one."""
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _is_number(value: object) -> TypeGuard[float]:
    """Whether a value compares and converts as a float does. A boolean is more likely a slip."""
    if isinstance(value, Decimal):
        return not value.is_nan()
    return isinstance(value, float | Real) and not isinstance(value, bool)
