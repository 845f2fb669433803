"""A stream joins one rule to one ledger.

A call becomes `operations`. A `pending` write holds them against the log (`retries`), fits them
into the stream (`plan`), runs them through the rule (`accounts`) and turns them into `events`,
which the `ledger` commits.
"""

from alphainvest.stream.importing import import_stream
from alphainvest.stream.opening import list_streams, open_stream
from alphainvest.stream.stream import Stream

__all__ = ["Stream", "import_stream", "list_streams", "open_stream"]
