"""Every stream's counts and wealth, from the streams' own rows alone."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from alphainvest.errors import VerificationError
from alphainvest.stream.accounts import from_bytes
from alphainvest.stream.events import Tally
from alphainvest.stream.snapshot import Snapshot
from alphainvest_storage import heads
from alphainvest_storage.database import Database

_PAGE = 1000


class Overview(NamedTuple):
    """Where one stream stands. `hash` is its last event's, so it changes with every write."""

    name: str
    hash: bytes
    tally: Tally
    wealth: float


def overviews(database: Database) -> Iterator[Overview]:
    """The streams in order of name, but for any whose row is damaged. No stream is opened."""
    after = ""
    while page := database.read(partial(heads.brief_heads, after=after, limit=_PAGE)):
        for head in page:
            try:
                tally = Snapshot(head, read=None).tally()
                (wealth,) = from_bytes(head.state)  # a brief head has only the first number
            except (VerificationError, ValueError):
                continue
            yield Overview(head.name, head.hash, tally, float(wealth))
        after = page[-1].name
