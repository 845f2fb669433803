"""Experiments on top of a stream: their life from plan to verdict, singly or from a daily table."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alphainvest.experiments.design import Design
    from alphainvest.experiments.experiment import Experiment
    from alphainvest.experiments.listing import VERDICTS, Pool, counts, page, pooled
    from alphainvest.experiments.records import Forecast, Page, Point, Result, Verdict
    from alphainvest.experiments.table import decide

__all__ = [
    "VERDICTS",
    "Design",
    "Experiment",
    "Forecast",
    "Page",
    "Point",
    "Pool",
    "Result",
    "Verdict",
    "counts",
    "decide",
    "page",
    "pooled",
]

# Loaded on first use, so that a single look does not pay for what a table needs.
_HOMES = {
    "Design": "design",
    "Experiment": "experiment",
    "decide": "table",
    **dict.fromkeys(("VERDICTS", "Pool", "counts", "page", "pooled"), "listing"),
    **dict.fromkeys(("Forecast", "Page", "Point", "Result", "Verdict"), "records"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'alphainvest.experiments' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
