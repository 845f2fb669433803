"""What is declared about an experiment before its data exist."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from alphainvest.errors import InputError, LimitError
from alphainvest.inputs.values import check_context, check_name
from alphainvest.stopping import Plan
from alphainvest.wording import shown

UNNAMED = ""
"""An arm or a metric that takes its name from the first data that give one."""

MAX_TESTS = 10_000
"""The most arms times metrics in one experiment."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """The arguments of `Experiment.start` and `Experiment.plan`. All are optional.

    Attributes:
        arms: The treatment arms, without the control. By default one, named by the first look.
        control: The control's name, if it is not one such as "control" or "A".
        metric: The primary metric: only a gain on it is a win. By default the data's first.
        other_metrics: Metrics on which gains and harms are found, but which win nothing.
        guardrails: Metrics on which a harm vetoes the win.
        lower_is_better: The metrics whose fall is a gain.
        margin: The primary metric's effect under the null; −0.01 asks whether an arm is at most
            0.01 worse. A mapping gives margins by metric, such as a guardrail's tolerance.
        split: The planned weight of each arm by name, the control too, or "equal".
        planned_size: Units in one arm and its control together. With no plan, one look decides.
        planned_days: The day on which the experiment ends, if its size has not ended it.
        longest: A promising arm may run to this multiple of the plan.
        win_worth: What one real win is worth, in planned experiments' traffic. With it, an arm
            ends when going on is not worth the traffic.
        min_size: No arm wins or is stopped with fewer units than this.
        min_days: No arm wins or is stopped before this day.
        context: Facts known before the outcome, such as the team.
    """

    arms: Sequence[str] = ()
    control: str | None = None
    metric: str | None = None
    other_metrics: Sequence[str] = ()
    guardrails: Sequence[str] = ()
    lower_is_better: Sequence[str] = ()
    margin: float | Mapping[str, float] = 0.0
    split: Mapping[str, float] | str | None = None
    planned_size: float | None = None
    planned_days: float | None = None
    longest: float = 1.0
    win_worth: float | None = None
    min_size: float | None = None
    min_days: float = 0.0
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def primary(self) -> str:
        """The primary metric's name."""
        return self.metric or UNNAMED

    def margin_of(self, metric: str) -> float:
        """One metric's effect under the null."""
        if isinstance(self.margin, Mapping):
            return self.margin.get(metric, 0.0)
        return self.margin if metric == self.primary else 0.0

    def share_of(self, arm: str, control: str | None) -> float | None:
        """The arm's planned share of the units that it and its control get, if that is stated."""
        if not isinstance(self.split, Mapping):
            return None if self.split is None else 0.5
        if control is None or arm not in self.split or control not in self.split:
            return None
        return self.split[arm] / (self.split[arm] + self.split[control])

    def plan(self, size: float | None = None, days: float | None = None) -> Plan | None:
        """The plan, with a size or days that the data give if the design has none."""
        size = self.planned_size or size
        days = self.planned_days or days
        if size is None and days is None:
            return None
        return Plan(size, days, self.longest, self.win_worth, self.min_size, self.min_days)


def checked_design(given: Mapping[str, Any]) -> Design:
    """A design from a caller's keywords, in the form in which it is stored."""
    if unknown := given.keys() - Design.__dataclass_fields__.keys():
        known = ", ".join(Design.__dataclass_fields__)
        raise InputError(f"an experiment has no option {shown(min(unknown))}; it has {known}")
    values = {name: value for name, value in given.items() if value is not None}
    for name in values.keys() & {"arms", "other_metrics", "guardrails", "lower_is_better"}:
        values[name] = _names(values[name], name)
    for name in values.keys() & {"control", "metric"}:
        values[name] = check_name(values[name], name)
    for name in values.keys() & _STOPPING:
        values[name] = checked_number(values[name], name)
    for name in values.keys() & {"margin", "split"}:
        values[name] = _numbers_by_name(values[name], name)
    values["context"] = check_context(values.get("context"))
    design = Design(**values)
    _check_metrics(design)
    _check_arms(design)
    _check_plan(design)
    return design


_STOPPING = {"planned_size", "planned_days", "longest", "win_worth", "min_size", "min_days"}


def _names(names: Any, what: str) -> list[str]:
    """A list of checked names. One name may stand alone."""
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, Sequence):
        raise InputError(f"{what} is {shown(names)}; it must be a list of names")
    return [check_name(name, f"a name in {what}") for name in names]


def checked_number(value: Any, what: str) -> float:
    """A caller's number as a finite float."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{what} is {shown(value)}; it must be a finite number")
    return float(value)


def _numbers_by_name(value: Any, what: str) -> Any:
    """A checked `margin` or `split`: numbers by name, or the one value that each may be."""
    if isinstance(value, Mapping):
        return {
            check_name(name, f"a name in {what}"): checked_number(
                number, f"{what} of {shown(name)}"
            )
            for name, number in value.items()
        }
    if what == "margin":
        return checked_number(value, what)
    if not isinstance(value, str) or value != "equal":
        raise InputError(f"split is {shown(value)}; give 'equal', or each arm's weight by name")
    return value


def _check_metrics(design: Design) -> None:
    """Each metric has one role, and each direction or margin is of a declared metric."""
    metrics = [design.primary, *design.other_metrics, *design.guardrails]
    _check_distinct(metrics, "a metric")
    margins = design.margin if isinstance(design.margin, Mapping) else ()
    for name in (*design.lower_is_better, *margins):
        if name not in metrics:
            raise InputError(
                f"{shown(name)} has a direction or a margin, but is not among the metrics; "
                "name it as the metric, another metric or a guardrail"
            )
    if len(metrics) * max(len(design.arms), 1) > MAX_TESTS:
        raise LimitError(f"an experiment has at most {MAX_TESTS:,} arms times metrics")


def _check_arms(design: Design) -> None:
    """The arms are distinct, and a split by name gives a weight to every one."""
    _check_distinct([*design.arms, design.control or "control"], "an arm or the control")
    if not isinstance(design.split, Mapping):
        return
    if min(design.split.values(), default=0) <= 0:
        raise InputError("every weight in split must be above 0")
    for arm in (*design.arms, design.control or "control"):
        if arm not in design.split:
            raise InputError(
                f"split has no weight for {shown(arm)}; name every arm and the control"
            )


def _check_plan(design: Design) -> None:
    """`Plan` checks its own numbers. The options are checked even if the size comes later."""
    size = design.planned_size
    if size is None and design.planned_days is None:
        size = max(design.min_size or 0, 1e15)
    Plan(
        size,
        design.planned_days,
        design.longest,
        design.win_worth,
        design.min_size,
        design.min_days,
    )


def _check_distinct(names: list[str], what: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{shown(name)} is named twice as {what}; each has one role")
        seen.add(name)
