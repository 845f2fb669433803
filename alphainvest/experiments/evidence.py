"""What a single call sends for one test, as that test's series."""

import math
from dataclasses import replace

from alphainvest.experiments.readings import Data, Reading, Series
from alphainvest.experiments.state import Test
from alphainvest.records import Evidence, Look
from alphainvest.stream import events
from alphainvest.stream.operations import Operation

_SIGNS = {"greater": 1, "less": -1}
_TOO_FEW = "the data are too few for a test so far"


def series_of(operation: Operation, test: Test, data: Data) -> Series:
    """One test's evidence, or its bare p-value, as a series of one reading.

    Args:
        data: The call's data. If the evidence is a sequential test's look, this sets its `looks`
            and `ended`.
    """
    evidence = operation.evidence
    if evidence is None or evidence.look is None or not evidence.has_direction:
        return _of_one_look(operation, test)
    look = evidence.look
    data.looks = True
    data.ended = look.final or operation.kind in (events.TEST, events.FINISH)
    return Series(
        test.metric,
        test.arm,
        [_reading_of_look(evidence, look)],
        guardrail=test.role == "guardrail",
        lower_is_better=not evidence.higher_is_better,
        margin=look.design["margin"],
        sign=_SIGNS.get(look.design["alternative"], 0),
        planned_size=look.design["planned_size"],
        method=evidence.method.removeprefix("sequential "),
        context=test.context,
    )


def _reading_of_look(evidence: Evidence, look: Look) -> Reading:
    """A sequential test's look as if it were the only one: the experiment allows for the rest."""
    control = look.totals["control"]
    treatment = look.totals["treatment"]
    counts = control.get("count", 0.0), treatment.get("count", 0.0)
    greater, less = evidence.tails() if evidence.tails else (math.nan, math.nan)
    reading = _reading(evidence, *counts, greater, less)
    denominator = control.get("denominator_mean") or 1.0
    reading.baseline = control.get("mean", math.nan) / denominator
    if evidence.invalid:
        reading.mismatch = True
    elif math.isnan(greater):
        reading.problem = _TOO_FEW
        reading.early = True
    return reading


def _reading(
    evidence: Evidence, control_units: float, treatment_units: float, greater: float, less: float
) -> Reading:
    """Evidence as a reading, with these one-sided p-values. It has no day and no baseline."""

    def number(value: float | None) -> float:
        return math.nan if value is None else float(value)

    return Reading(
        day=math.nan,
        control_units=control_units,
        treatment_units=treatment_units,
        baseline=math.nan,
        effect=number(evidence.effect),
        relative_effect=number(evidence.relative_effect),
        std_error=number(evidence.std_error),
        p_greater=greater,
        p_less=less,
        problem=evidence.invalid,
    )


def _of_one_look(operation: Operation, test: Test) -> Series:
    """The series of a test that is decided at once. A bare p-value is taken to be for a gain."""
    p_value = _p_value(operation)
    evidence = operation.evidence or Evidence(p_value, higher_is_better=None)
    greater, less = _tails(evidence, p_value, test.side)
    units = evidence.context.get("units")
    total = float(units) if isinstance(units, int | float) else math.nan
    # Only the two arms' total is known, so it is all put down to the treatment.
    reading = _reading(evidence, 0.0, total, greater, less)
    reading.early = bool(evidence.invalid) and test.role == "guardrail"

    def bounds(_: int, below: float, above: float) -> tuple[float, float] | None:
        tails = 1 if evidence.alternative in _SIGNS else 2
        low = evidence.interval(min(tails * below, 0.999))
        high = evidence.interval(min(tails * above, 0.999))
        if low is None or high is None:
            return None
        return low[0], high[1]

    return Series(
        test.metric,
        test.arm,
        [reading],
        guardrail=test.role == "guardrail",
        lower_is_better=evidence.higher_is_better is False,
        margin=evidence.null_value if evidence.has_direction else test.margin,
        sign=_SIGNS.get(evidence.alternative or "", 0),
        method=evidence.method,
        context=test.context,
        bounds=bounds,
    )


def _p_value(operation: Operation) -> float:
    """An e-value alone gives the p-value 1 / e, by Markov's inequality."""
    if operation.p_value is not None:
        return operation.p_value
    return 1 / max(operation.e_value or 0.0, 1.0)


def _tails(evidence: Evidence, p_value: float, side: int) -> tuple[float, float]:
    """The one-sided p-values for a rise and a fall. Only one known to be two-sided is halved."""
    if not evidence.has_direction:
        return _facing(p_value, 1.0, side)
    if evidence.alternative in _SIGNS:
        # A guarded test's tails do not add up to 1, so the one not asked about finds nothing.
        return _facing(p_value, 1.0, _SIGNS[evidence.alternative])
    nearer = p_value / 2 if evidence.alternative == "two-sided" else p_value
    effect = evidence.relative_effect if evidence.effect is None else evidence.effect
    rises = (effect or 0.0) > evidence.null_value
    return _facing(nearer, 1 - p_value / 2, 1 if rises else -1)


def _facing(toward: float, away: float, side: int) -> tuple[float, float]:
    """The p-values for a rise and a fall, from those `toward` and `away` from a side of ±1."""
    return (toward, away) if side > 0 else (away, toward)


def one_sided(operation: Operation) -> Operation:
    """A test with a lag is no experiment, but it too earns only for a gain."""
    evidence = operation.evidence
    if evidence is None or not evidence.has_direction:
        return operation
    greater, less = _tails(evidence, _p_value(operation), 1)
    gain = greater if evidence.higher_is_better else less
    return operation._replace(p_value=gain, e_value=None, evidence=replace(evidence, bounds=None))
