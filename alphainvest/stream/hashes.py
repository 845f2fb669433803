"""Check the log's chain of hashes, which shows any event that was edited, moved or removed."""

import struct
from collections.abc import Iterator
from operator import methodcaller
from typing import NoReturn

from alphainvest.errors import VerificationError
from alphainvest.stream.snapshot import Snapshot
from alphainvest.wording import shown
from alphainvest_storage.rows import Event, chain

_PAGE = 10_000


def chained_pages(snapshot: Snapshot) -> Iterator[list[Event]]:
    """The whole log in order, a page at a time.

    Raises:
        VerificationError: At a broken link. The events before it are yielded first, so that a
            caller that checks more than the chain still reports the earliest fault.
    """
    if not snapshot.is_stored:
        yield snapshot.added
        return
    head = snapshot.head
    digest = b""
    for first in range(1, head.seq + 1, _PAGE):
        last = min(first + _PAGE - 1, head.seq)
        page = snapshot.stored(methodcaller("between", first, last))
        for count, seq in enumerate(range(first, last + 1)):
            try:
                if count == len(page) or page[count].seq != seq:
                    damaged(head.name, f"event {seq} has been removed")
                digest = check_link(head.name, digest, page[count])
            except VerificationError:
                yield page[:count]
                raise
        yield page
    if digest != head.hash:
        damaged(head.name, "the log does not end where its row says")


def check_link(stream: str, previous: bytes, event: Event) -> bytes:
    """The event's hash, if it follows from the one before.

    Args:
        stream: The stream's name, for the message.
        previous: The hash of the event before; empty for the first.
    """
    try:
        intact = chain(previous, event[:-1]) == event.hash
    except (TypeError, struct.error):  # SQLite lets an edit put any type in any column
        intact = False
    if not intact:
        differs(stream, event, "has been edited or moved: its hash does not match")
    return event.hash


def differs(stream: str, event: Event, problem: str) -> NoReturn:
    """Raise the error for an event that is not what it should be."""
    subject = event.kind
    if event.test_id:
        subject += f" {shown(event.test_id)}"
    damaged(stream, f"event {event.seq} ({subject}) {problem}")


def damaged(stream: str, problem: str) -> NoReturn:
    """Raise the error for a stream that fails verification."""
    raise VerificationError(f"stream {stream!r}: {problem}") from None
