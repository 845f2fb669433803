"""Decide each test as it arrives, and keep the false discovery rate under a target."""

import importlib
from typing import TYPE_CHECKING, Any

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

# Loaded on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    **dict.fromkeys(("Stream", "import_stream", "list_streams", "open_stream"), "stream"),
    **{name: f"offline.{name}" for name in ("compare", "replay", "report")},
    "simulate": "simulation.simulate",
    "Programme": "offline.programme",
    "ExperimentProgramme": "simulation.programme",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'alphainvest' has no attribute '{name}'")
    module = importlib.import_module(f"alphainvest.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
