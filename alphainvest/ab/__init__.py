"""A/B tests: from units' values or a warehouse's aggregates to Evidence for a stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from alphainvest.ab.planning import detectable_effect, sample_size
from alphainvest.ab.single import (
    any_arm,
    best_arm,
    cuped,
    from_aggregates,
    means,
    proportions,
    rank,
    ratio,
    sequential,
    welch,
)
from alphainvest.ab.totals import FIELDS

if TYPE_CHECKING:
    from alphainvest.ab.analysis import analyse
    from alphainvest.ab.metrics import Metric
    from alphainvest.ab.results import Results

__all__ = [
    "FIELDS",
    "Metric",
    "Results",
    "analyse",
    "any_arm",
    "best_arm",
    "cuped",
    "detectable_effect",
    "from_aggregates",
    "means",
    "proportions",
    "rank",
    "ratio",
    "sample_size",
    "sequential",
    "welch",
]

# These need pandas, which a single test does not.
_FOR_TABLES = {"Metric": "metrics", "Results": "results", "analyse": "analysis"}


def __getattr__(name: str) -> Any:
    if name not in _FOR_TABLES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_FOR_TABLES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
