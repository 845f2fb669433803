"""Which failures pass, and what the others say."""

from typing import Any

import sqlalchemy as sa

from alphainvest.errors import DatabaseError
from alphainvest_storage import addresses

LOCKED = "another writer has kept the database locked too long; send the same request again"
NOTHING_TO_JOIN = "the connection is in autocommit mode: it has no transaction to join"
TRANSACTION_IS_OPEN = (
    "the Engine's connection is in a transaction of yours, which this write would commit; "
    "end that first, or join it with stream.within(connection)"
)

_SQLITE_BUSY = (5, 6)
_DEADLOCK_OR_SERIALISATION = ("40P01", "40001")
_LOCK_TIMEOUT = "55P03"


def raised_by(dialect: sa.Dialect) -> tuple[type[Exception], ...]:
    """The errors that mean that the database or its driver could not do the work."""
    errors = (sa.exc.SQLAlchemyError, dialect.loaded_dbapi.Error)
    return (*errors, UnicodeEncodeError) if dialect.name == "postgresql" else errors


def is_busy(error: Exception) -> bool:
    """Whether SQLite found another connection in its way."""
    cause = getattr(error, "orig", error)
    return bool(getattr(cause, "sqlite_errorcode", 0) & 0xFF in _SQLITE_BUSY)


def is_passing(error: Exception) -> bool:
    """Whether the connection was lost or refused, or the server gave up the transaction."""
    cause = getattr(error, "orig", error)
    if getattr(error, "connection_invalidated", False):
        return True
    if hasattr(cause, "sqlite_errorcode") or "authentication failed" in str(cause):
        return False
    code = _sqlstate(cause)
    if code is None:
        return type(cause).__name__ in ("OperationalError", "ConnectionTimeout")
    return code in _DEADLOCK_OR_SERIALISATION or code.startswith(("08", "57P"))


def explain(error: Exception, url: sa.URL) -> DatabaseError:
    """The error for users, with no secret in it."""
    cause = getattr(error, "orig", None) or error
    reason = addresses.scrub(str(cause).strip().partition("\n")[0], url)
    if is_busy(error) or _sqlstate(cause) == _LOCK_TIMEOUT:
        reason = LOCKED
    elif isinstance(cause, UnicodeEncodeError):
        reason += "; connect with client_encoding=utf8"
    elif is_passing(error):
        reason += ". It is safe to send the same request again"
    return DatabaseError(f"{addresses.describe(url)}: {reason}")


def _sqlstate(cause: Any) -> str | None:
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
