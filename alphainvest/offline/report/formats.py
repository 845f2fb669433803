"""Numbers and users' text as the report and the dashboard show them."""

import math
import re
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

_DAY = 86_400
_TIMES = (631_152_000, 4_102_444_800)
"""1990 and 2100, in seconds since 1970."""
_NAMES_A_TIME = re.compile(r"(?i:date|time)|(^|[\W_])(at|on|day)$|[a-z](At|On)$")


def count(value: int, one: str = "", many: str = "") -> str:
    """A whole number, with its noun if one is given.

    >>> count(1200, "test"), count(1, "discovery", "discoveries")
    ('1,200 tests', '1 discovery')
    """
    noun = one if value == 1 or not one else many or f"{one}s"
    return f"{value:,} {noun}".rstrip()


def number(value: Any, digits: int = 3) -> str:
    """A p-value or level, to a few digits and with no exponent unless it is tiny.

    >>> number(0.0000123456), number(3.2e-9), number(None)
    ('0.0000123', '3.2e-09', '')
    """
    if value is None or value != value:
        return ""
    if not 1e-6 <= abs(value) < 1e9:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def signed(value: Any, relative: bool = False, digits: int = 3) -> str:
    """An effect, with its sign. A `relative` one is a percentage.

    >>> signed(0.0512, relative=True), signed(-1234.5), signed(0)
    ('+5.12%', '-1,234', '0')
    """
    if not (text := number(value and value * (100 if relative else 1), digits)):
        return ""
    return "+" * bool(value > 0) + text + "%" * relative


def span(low: Any, high: Any, relative: bool = False) -> str:
    """An interval, with enough digits to tell its ends apart. Either end may be open.

    >>> span(12.31, 12.34), span(0.0119, math.inf), span(None, -2), span(None, None)
    ('+12.31 to +12.34', '+0.0119 or more', '-2 or less', '')
    """
    has_low, has_high = (end is not None and math.isfinite(end) for end in (low, high))
    if not has_high:
        return f"{signed(low, relative)} or more" if has_low else ""
    if not has_low:
        return f"{signed(high, relative)} or less"
    for digits in range(3, 18):
        ends = signed(low, relative, digits), signed(high, relative, digits)
        if ends[0] != ends[1]:
            return " to ".join(ends)
    return signed(low, relative)


def percent(share: float) -> str:
    """A share as a percentage.

    >>> percent(0.05), percent(0.0125)
    ('5%', '1.25%')
    """
    return f"{number(100 * share)}%"


def chance(share: Any) -> str:
    """An estimated probability, which never reads as certain.

    >>> chance(0.874), chance(0.9999), chance(0.0), chance(None)
    ('87%', 'over 99%', 'under 1%', '')
    """
    if share is None or share != share:
        return ""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def short(text: Any, longest: int = 512) -> str:
    """Users' text, cut in the middle if it would swamp the page, as names often differ at the end.

    >>> short("checkout-button-colour-b", 12)
    'checko…lour-b'
    """
    whole = str(text)
    return whole if len(whole) <= longest else f"{whole[: longest // 2]}…{whole[-longest // 2 :]}"


def looks_like_times(key: str, numbers: Any) -> bool:
    """Whether context was given as times, which the ledger keeps as seconds since 1970."""
    values = np.atleast_1d(numbers)
    if not len(values) or not ((_TIMES[0] <= values) & (values < _TIMES[1])).all():
        return False
    return bool((values % _DAY == 0).all() or _NAMES_A_TIME.search(key))


def context_value(key: str, value: Any) -> str:
    """A value of context as the user gave it.

    >>> [context_value("launch", value) for value in (True, 2022.0, 1640995200.0, 12500.5)]
    ['true', '2022', '2022-01-01', '12,500.5']
    """
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, date):
        return str(value).removesuffix("+00:00").removesuffix(" 00:00:00")
    if not isinstance(value, int | float | np.number):
        return short(value)
    if looks_like_times(key, value):
        return context_value(key, datetime.fromtimestamp(int(value), UTC))
    text = number(value, 6)
    return text.replace(",", "") if abs(float(value)) < 10_000 else text
