"""Every error that the product raises on purpose."""

import difflib
import importlib.util
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from alphainvest.wording import printable


class AlphaInvestError(Exception):
    """The base of all our errors. The message names the thing, the value and the way out."""

    def __str__(self) -> str:
        """One line, in which users' text stays text when a terminal or a log shows it."""
        return printable(super().__str__())


class InputError(AlphaInvestError, ValueError):
    """A value, setting or file cannot be used. Nothing was changed."""


class LimitError(InputError):
    """Input is past a stated limit of size."""


class ConflictError(AlphaInvestError, ValueError):
    """A request contradicts what the ledger already holds. Nothing was changed."""


class NotFoundError(AlphaInvestError, LookupError):
    """There is no such stream or test."""


class StreamGoneError(NotFoundError):
    """An open stream has been removed or replaced, as by a restore. Open it again."""


class StorageError(AlphaInvestError):
    """The database could not do the work. It is safe to send the same request again."""


class DatabaseError(StorageError):
    """The fault lies with the database as a whole, and not with one stream."""


class VerificationError(AlphaInvestError):
    """The ledger differs from what its own log implies."""


class MissingExtraError(AlphaInvestError, ImportError):
    """An optional part is not installed."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Within the block, an error about input says first which input it is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{subject}: {error}") from None


def refuse_misspelt_keywords(function: Callable[..., object], extra: Iterable[str]) -> None:
    """Name a keyword that went among a function's open options, but is nearly one of its own."""
    for keyword in extra:
        own = inspect.signature(function).parameters
        for close in difflib.get_close_matches(keyword, own, n=1, cutoff=0.8):
            name = function.__name__
            raise InputError(f"{name} has no argument '{keyword}'; did you mean '{close}'?")


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise an error that names `extra` unless `module` is installed."""
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs the extra '{extra}'; "
            f"install it from your copy of the project with: pip install '.[{extra}]'"
        )
