"""What a stream is told about one look at a sequential test."""

from typing import Any

from alphainvest.ab.batch import Batch
from alphainvest.ab.totals import Totals, finite
from alphainvest.errors import InputError
from alphainvest.records import Evidence, Look

SMALLEST_PLAN = 4
"""Two units in each arm."""


def planned(size: Any) -> float:
    """A planned size, checked."""
    plan = finite(size, "planned_size")
    if plan < SMALLEST_PLAN:
        raise InputError(f"planned_size is {plan:g}; it counts the units of both arms together")
    return plan


def look_of(pair: Totals, plan: float, final: bool, batch: Batch, row: int, plain: bool) -> Look:
    """The look at one row of a batch, whose control and treatment are `pair`."""
    totals = {
        label: {name: float(both[at]) for name, both in pair.items() if both[at] == both[at]}
        for at, label in enumerate(("control", "treatment"))
    }
    design: dict[str, Any] = {
        "planned_size": plan,
        "alternative": batch.alternative(row),
        "margin": float(batch.null[row]),
        "ratio": "denominator_mean" in totals["control"],
        "cuped": "covariate_mean" in totals["control"],
        "plain": plain,
    }
    if not batch.released:
        design["version"] = 2
    return Look(sum(arm.get("count", 0.0) for arm in totals.values()), final, design, totals)


def too_early(problem: str, facts: dict[str, Any]) -> Evidence:
    """A look whose data allow no test. The test goes on, unless this look is its last."""
    if facts["look"].final and not facts["invalid"]:
        subject = f"metric '{facts['name']}': " if facts["name"] else ""
        facts = facts | {"invalid": subject + problem}
    return Evidence(1.0, method="sequential", e_value=0.0, **facts)
