"""A stream joins one rule to one ledger.

A call becomes `operations`. A `pending` write holds them against the log (`retries`), fits them
into the stream (`plan`), runs them through the rule (`accounts`) and turns them into `events`,
which the `ledger` commits.
"""

from typing import TYPE_CHECKING

from alphainvest.lazy import on_first_use

if TYPE_CHECKING:
    from alphainvest.stream.importing import import_stream
    from alphainvest.stream.opening import list_streams, open_stream
    from alphainvest.stream.stream import Stream

__all__ = ["Stream", "import_stream", "list_streams", "open_stream"]

__getattr__, __dir__ = on_first_use(
    __name__,
    {".importing": "import_stream", ".opening": "list_streams open_stream", ".stream": "Stream"},
)
