"""Experiments on top of a stream: their life from plan to verdict, singly or from a daily table."""

from typing import TYPE_CHECKING

from alphainvest.lazy import on_first_use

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

__getattr__, __dir__ = on_first_use(
    __name__,
    {
        ".design": "Design",
        ".experiment": "Experiment",
        ".listing": "VERDICTS Pool counts page pooled",
        ".records": "Forecast Page Point Result Verdict",
        ".table": "decide",
    },
)
