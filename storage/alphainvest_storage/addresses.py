"""Where a database is: from a URL or a path, and back to text with no password in it."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

from alphainvest.errors import InputError

Location = str | os.PathLike[str] | sa.URL
_SECRET = re.compile(r"pass|pwd|secret|token", re.IGNORECASE)
_MEMORY = (None, "", ":memory:", "file::memory:")
_DRIVERS = dict.fromkeys(("postgres", "postgresql"), "postgresql+psycopg")


def parse_url(location: Location) -> sa.URL:
    """A URL as it is, with PostgreSQL's default driver; anything else is a SQLite file."""
    if not isinstance(location, str | os.PathLike | sa.URL):
        raise InputError(f"storage is a {type(location).__name__}; give a URL, a path or an Engine")
    if not isinstance(location, sa.URL):
        location = _from_text(os.fspath(location))
    location = location.set(drivername=_DRIVERS.get(location.drivername, location.drivername))
    file = sqlite_file(location)
    if file is None or "uri" in location.query:
        return location
    # Absolute, so that a later change of folder cannot lead a reconnection to another file.
    return location.set(database=str(file.absolute()))


def _from_text(text: str) -> sa.URL:
    # Text that is not understood is never echoed: it may hold a password.
    unclear = InputError(
        "storage is neither a file path nor a URL such as postgresql://user:password@host/database"
        " (in a password, write @ as %40)"
    )
    if "://" not in text:
        if not text.strip() or re.search(r"password\s*=|^[\w+]{2,}:.*@", text):
            raise unclear
        return sa.URL.create("sqlite", database=os.path.expanduser(text))  # noqa: PTH111
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise unclear from None
    if url.password is not None and text.count("@") > 1 + (url.username or "").count("@"):
        raise unclear
    return url


def sqlite_file(url: sa.URL) -> Path | None:
    """The file behind a SQLite URL."""
    if url.get_backend_name() != "sqlite" or in_memory(url):
        return None
    name = url.database or ""
    return Path(unquote(urlsplit(name).path) if "uri" in url.query else name)


def in_memory(url: sa.URL) -> bool:
    """Whether the database lives only as long as its connection."""
    memory = url.database in _MEMORY or url.query.get("mode") == "memory"
    return url.get_backend_name() == "sqlite" and memory


def describe(location: Location) -> str:
    """A database's address with no secret in it."""
    url = parse_url(location)
    if in_memory(url):
        return "memory"
    if file := sqlite_file(url):
        return str(file)
    return url.set(query={}).render_as_string(hide_password=True)


def scrub(text: str, url: sa.URL) -> str:
    """A driver's message without the URL's secrets."""
    secrets = [url.password]
    for key, values in url.normalized_query.items():
        if _SECRET.search(key):
            secrets += values
    for secret in filter(None, secrets):
        text = text.replace(str(secret), "***")
    return text
