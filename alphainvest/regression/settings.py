"""Checks of a method's settings."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from alphainvest.errors import InputError, LimitError
from alphainvest.regression.encoding import listing


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a setting that is not one of its choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {listing(choices, 20)}")


def require_positive(name: str, value: Any) -> None:
    """Refuse a setting that is not a finite number above 0."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; it must be a number above 0")


def require_share(name: str, value: Any) -> None:
    """Refuse a setting that is not a number between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} is {value!r}; it must be above 0 and below 1")


def require_count(name: str, value: Any, least: int, most: int) -> None:
    """Refuse a setting that is not a whole number in its range."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        error = LimitError if isinstance(value, Integral) and int(value) > most else InputError
        raise error(f"{name} is {value!r}; it must be a whole number from {least:,} to {most:,}")
