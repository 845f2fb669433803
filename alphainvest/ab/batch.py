"""Many tests at once: their p-values, their intervals, and each one as Evidence."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from alphainvest.ab import boundary, contrasts
from alphainvest.ab.adjust import adjusted
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.totals import Floats, Indices, Mask, Texts, Totals, has_text
from alphainvest.errors import InputError
from alphainvest.records import Evidence, Interval

_SIGNS = {"two-sided": 0.0, "greater": 1.0, "less": -1.0}
_ALTERNATIVES = {sign: name for name, sign in _SIGNS.items()}
_NULLS = {0.0: "is", 1.0: "is at most", -1.0: "is at least"}


def sign_of(alternative: str) -> float:
    """1 for "greater", −1 for "less" and 0 for "two-sided"."""
    if not isinstance(alternative, str) or alternative not in _SIGNS:
        raise InputError(f"alternative is {alternative!r}; it must be one of {', '.join(_SIGNS)}")
    return _SIGNS[alternative]


def compare(totals: Totals, null: Floats, plain: bool) -> tuple[Contrasts, Texts]:
    """Contrast the second half of the arms, the treatments, with the first, their controls.

    Returns:
        The contrasts, and for each why it has no test, or None.
    """
    size = len(null)
    mean, variance, problems = adjusted(totals, np.arange(2 * size) % size)

    def paired(values: Floats) -> Floats:
        return values.reshape(2, size)

    usable = ~has_text(problems)
    ratio = ~np.isnan(totals["denominator_mean"][:size])
    cuped = ~np.isnan(totals["covariate_mean"][:size])
    simple = ~ratio & ~cuped
    rates = simple & ~np.isnan(paired(totals["successes"])).any(axis=0)
    if (wrong := rates & (abs(null) >= 1)).any():
        raise InputError(f"margin is {null[wrong][0]:g}; for a rate it must be between -1 and 1")
    count, successes = paired(totals["count"]), paired(totals["successes"])
    # The metric's skewness is not that of a ratio, nor of what a covariate leaves.
    skewness = np.where(simple, paired(totals["skewness"]), np.nan)
    moments = count, paired(mean), paired(variance), skewness
    of_rates, of_means = usable & rates, usable & ~rates
    if of_rates.all():
        return contrasts.of_rates(count, successes, null, plain), problems
    if (of_means & simple).all():
        return contrasts.of_means(*moments, plain), problems
    result = Contrasts.blank(size)
    if of_rates.any():
        counts = count[:, of_rates], successes[:, of_rates]
        result.put(of_rates, contrasts.of_rates(*counts, null[of_rates], plain))
    if of_means.any():
        count, mean, variance, skewness = (values[:, of_means] for values in moments)
        result.put(of_means, contrasts.of_means(count, mean, variance, skewness, plain))
    result.method[usable & ratio] += ", delta method"
    result.method[usable & cuped] += ", CUPED"
    return result, problems


def stated_p_value(tail: Floats, sign: Floats) -> Floats:
    """The p-value from the tail on the alternative's side; two-sided, from the nearer tail."""
    return np.asarray(np.minimum(np.where(sign == 0, 2 * tail, tail), 1.0))


def facing(effect: Floats, sign: Floats, null: Floats) -> Floats:
    """The side whose tail counts: the alternative's, or for a two-sided test the effect's."""
    nearer = np.where(effect < null, -1.0, 1.0)
    return np.where(sign == 0, nearer, sign)


@dataclass(frozen=True)
class Batch:
    """Contrasts with their hypotheses.

    Attributes:
        contrasts: The estimates.
        sign: The side of the alternative, as `sign_of` gives it.
        null: The effect under the null.
        progress: For sequential tests, the size as a share of the planned size.
        at_plan: For sequential tests, whether this is the look at the planned end.
        known: The fixed-size p-values, if they have been computed.
        released: Whether the sequential test is that of release 0.1.
    """

    contrasts: Contrasts
    sign: Floats
    null: Floats
    progress: Floats | None = None
    at_plan: Mask | None = None
    known: Floats | None = None
    released: bool = False

    def take(self, rows: Indices) -> "Batch":
        """Some of the tests."""
        parts = [self.progress, self.at_plan, self.known]
        optional_parts: list[Any] = [None if part is None else part[rows] for part in parts]
        taken = Batch(self.contrasts.take(rows), self.sign[rows], self.null[rows], *optional_parts)
        return replace(taken, released=self.released)

    @cached_property
    def fixed_p_value(self) -> Floats:
        """Valid at one look chosen in advance. Two-sided, it is twice the nearer tail."""
        if self.known is not None:
            return self.known
        side = facing(self.contrasts.effect, self.sign, self.null)
        return stated_p_value(self.contrasts.tail(side, self.null), self.sign)

    @cached_property
    def e_value(self) -> Floats | None:
        """For sequential tests only."""
        if self.progress is None:
            return None
        return boundary.e_value(self.fixed_p_value, self.progress, self.sign != 0)

    @cached_property
    def p_value(self) -> Floats:
        """NaN where there is no estimate."""
        if self.progress is None or self.at_plan is None:
            return self.fixed_p_value
        sequential = boundary.released_p_value if self.released else boundary.p_value
        return sequential(self.fixed_p_value, self.progress, self.sign != 0, self.at_plan)

    @cached_property
    def relative_effect(self) -> Floats:
        """The effect as a share of the size of the control's value."""
        return self.contrasts.relative_effect

    def intervals(self, level: Floats) -> tuple[Floats, Floats]:
        """Lower and upper bounds, which exclude the null just where p ≤ level."""
        chance = np.clip(level, 1e-100, 1 - 1e-12)
        if self.progress is not None and self.at_plan is not None:
            fixed_level = boundary.released_level if self.released else boundary.fixed_level
            chance = fixed_level(chance, self.progress, self.sign != 0, self.at_plan)
        chance = np.where(self.sign == 0, chance / 2, chance)
        # Both ends in one call: the exact test's root finder costs most to set up.
        size = len(chance)
        side = np.repeat([1.0, -1.0], size)
        twice = np.arange(2 * size) % size
        ends = self.contrasts.take(twice).bound(side, chance[twice])
        is_open = (side == -self.sign[twice]) & ~np.isnan(ends)
        ends = np.where(is_open, -side * self.contrasts.limit[twice], ends)
        return self._agreeing(ends[:size], ends[size:], self.p_value <= level)

    def _agreeing(self, low: Floats, high: Floats, rejected: Mask) -> tuple[Floats, Floats]:
        """Settle bounds that rounding left on the wrong side of the null."""
        above = facing(self.contrasts.effect, self.sign, self.null) > 0
        over, under = np.nextafter(self.null, np.inf), np.nextafter(self.null, -np.inf)
        return (
            np.where(rejected & above, np.maximum(low, over), np.minimum(low, self.null)),
            np.where(rejected & ~above, np.minimum(high, under), np.maximum(high, self.null)),
        )

    def alternative(self, row: int) -> str:
        """One test's alternative, in the words that `sign_of` takes."""
        return _ALTERNATIVES[self.sign[row]]

    def evidence(self, row: int, **facts: Any) -> Evidence:
        """One test. `facts` are further fields of Evidence."""
        null = float(self.null[row])
        method = self.contrasts.method[row]
        return Evidence(
            p_value=float(self.p_value[row]),
            method=method if self.e_value is None else f"sequential {method}",
            null=f"the effect {_NULLS[self.sign[row]]} {null:g}",
            effect=optional(self.contrasts.effect[row]),
            relative_effect=optional(self.relative_effect[row]),
            std_error=optional(self.contrasts.std_error[row]),
            e_value=None if self.e_value is None else float(self.e_value[row]),
            null_value=null,
            alternative=self.alternative(row),
            bounds=partial(self._interval, row),
            tails=None if self.progress is None else partial(self._tails, row),
            **facts,
        )

    def _tails(self, row: int) -> tuple[float, float]:
        twice = np.array([row, row])
        greater, less = self.contrasts.take(twice).tail(np.array([1.0, -1.0]), self.null[twice])
        return float(greater), float(less)

    def _interval(self, row: int, level: float) -> Interval:
        alone = self if len(self.null) == 1 else self.take(np.array([row]))
        low, high = alone.intervals(np.array([level]))
        return float(low[0]), float(high[0])


def optional(value: float) -> float | None:
    """A plain float, or None for NaN."""
    return None if value != value else float(value)
