"""A/B tests: from units' values or a warehouse's aggregates to Evidence for a stream."""

from typing import TYPE_CHECKING

from alphainvest.ab.totals import FIELDS
from alphainvest.lazy import on_first_use

if TYPE_CHECKING:
    from alphainvest.ab.analysis import analyse
    from alphainvest.ab.metrics import Metric
    from alphainvest.ab.planning import detectable_effect, sample_size
    from alphainvest.ab.results import Results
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

__getattr__, __dir__ = on_first_use(
    __name__,
    {
        ".analysis": "analyse",
        ".metrics": "Metric",
        ".planning": "detectable_effect sample_size",
        ".results": "Results",
        ".single": (
            "any_arm best_arm cuped from_aggregates means proportions rank ratio sequential welch"
        ),
    },
)
