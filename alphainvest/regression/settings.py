"""Checks of a method's settings."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

from alphainvest.errors import InputError, LimitError
from alphainvest.regression.encoding import listing

_Result = TypeVar("_Result")


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a setting that is not one of its choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {listing(choices, 20)}")


def require_flag(name: str, value: object) -> None:
    """Refuse a setting that is not true or false, as the word "no" would count as true."""
    if value not in (True, False):
        raise InputError(f"{name} is {value!r}; it must be true or false")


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


def settings_of(method: Callable[..., object]) -> list[str]:
    """The keywords that a method takes besides its data: X, y and data."""
    return list(inspect.signature(method).parameters)[3:]


def call_with(method: Callable[..., _Result], data: Any, settings: Mapping[str, Any]) -> _Result:
    """Call a method with settings whose names came from a user."""
    takes = settings_of(method)
    for name in settings:
        if name not in takes:
            offered = ", ".join(each for each in takes if each != "progress")
            raise InputError(f"{method.__name__} has no setting '{name}'; it has {offered}")
    return method(data, **settings)


def check_destination(stream: Any, storage: Any, settings: Mapping[str, Any]) -> None:
    """Refuse what would have no effect with this stream: none, a name or an open one."""
    if isinstance(stream, str):
        return
    if storage is not None:
        raise InputError("storage is only for a stream that is given by its name")
    if stream is not None and settings:
        raise InputError(f"an open stream has its own settings; leave out {', '.join(settings)}")
