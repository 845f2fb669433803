"""Decide each test as it arrives, and keep the false discovery rate under a target."""

from typing import TYPE_CHECKING

from alphainvest import forks as _forks  # noqa: F401 (its hooks must precede any lazy import)
from alphainvest.errors import (
    AlphaInvestError,
    ConflictError,
    InputError,
    LimitError,
    MissingExtraError,
    NotFoundError,
    StorageError,
    VerificationError,
)
from alphainvest.lazy import on_first_use
from alphainvest.records import Decision, Evidence, Explanation, Guarantee, Status, Ticket

if TYPE_CHECKING:
    from alphainvest import (
        ab,
        experiments,
        plots,
        regression,
        rules,
        screening,
        selection,
        stopping,
        tables,
        worth,
    )
    from alphainvest.offline.compare import compare
    from alphainvest.offline.programme import Programme
    from alphainvest.offline.replay import replay
    from alphainvest.offline.report import report
    from alphainvest.simulation.programme import ExperimentProgramme
    from alphainvest.simulation.simulate import simulate
    from alphainvest.stream import Stream, import_stream, list_streams, open_stream

__all__ = [
    "AlphaInvestError",
    "ConflictError",
    "Decision",
    "Evidence",
    "ExperimentProgramme",
    "Explanation",
    "Guarantee",
    "InputError",
    "LimitError",
    "MissingExtraError",
    "NotFoundError",
    "Programme",
    "Status",
    "StorageError",
    "Stream",
    "Ticket",
    "VerificationError",
    "ab",
    "compare",
    "experiments",
    "import_stream",
    "list_streams",
    "open_stream",
    "plots",
    "regression",
    "replay",
    "report",
    "rules",
    "screening",
    "selection",
    "simulate",
    "stopping",
    "tables",
    "worth",
]

__getattr__, __dir__ = on_first_use(
    __name__,
    {
        ".stream": "Stream import_stream list_streams open_stream",
        ".offline.compare": "compare",
        ".offline.programme": "Programme",
        ".offline.replay": "replay",
        ".offline.report": "report",
        ".simulation.programme": "ExperimentProgramme",
        ".simulation.simulate": "simulate",
    },
)
