"""Differences between a treatment and its control, for many comparisons at once.

With unequal arms and a skewed metric, the unpooled standard error (Welch, Wald) gives too many
rejections in one tail, and the pooled one (Student, score) in the other. A contrast keeps both,
and its p-value is the larger of the two. Where the arms' skewness is known, the p-value lies
between the two, as far from Welch's as that skewness calls for (see `skew`).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from alphainvest.ab import exact, skew
from alphainvest.ab.totals import Floats, Indices, Mask, Texts

FEW = 30
"""Counts are compared exactly if any expected number of successes or failures is below this."""
_ALIKE = 1.001
_SMOOTH = 20_000
_SWAPPED = [2, 3, 0, 1]


@dataclass(frozen=True)
class Contrasts:
    """Estimated differences, and their laws under the null. The last axis counts comparisons.

    Attributes:
        effect: Treatment − control.
        baseline: The control's value.
        std_error: The one that is reported.
        errors: Two standard errors, the unpooled and the pooled.
        freedom: The degrees of freedom of each error.
        slack: A continuity correction for each error.
        bend: The skewness that the upper and the lower tail allow for; NaN if it is not used.
        table: For exact tests, the treatment's successes and count, then the control's; else NaN.
        limit: The largest size that an effect can have.
        method: The test's name.
    """

    effect: Floats
    baseline: Floats
    std_error: Floats
    errors: Floats
    freedom: Floats
    slack: Floats
    bend: Floats
    table: Floats
    limit: Floats
    method: Texts

    @classmethod
    def blank(cls, size: int) -> Self:
        """Comparisons that have no estimate yet."""
        effect, baseline, std_error = np.full((3, size), np.nan)
        errors, bend = np.full((2, 2, size), np.nan)
        return cls(
            effect,
            baseline,
            std_error,
            errors,
            freedom=np.full((2, size), np.inf),
            slack=np.zeros((2, size)),
            bend=bend,
            table=np.full((4, size), np.nan),
            limit=np.full(size, np.inf),
            method=np.full(size, "", object),
        )

    @classmethod
    def normal(cls, effect: Floats, baseline: Floats, std_error: Floats, method: str) -> Self:
        """Estimates that are normal, with a known standard error."""
        result = cls.blank(len(effect))
        result.effect[:] = effect
        result.baseline[:] = baseline
        result.std_error[:] = result.errors[:] = std_error
        result.method[:] = method
        return result

    def take(self, rows: Indices | Mask) -> Self:
        """Some of the comparisons."""
        return type(self)(*(values[..., rows] for values in vars(self).values()))

    def put(self, rows: Indices | Mask, other: "Contrasts") -> None:
        """Fill in some of the comparisons."""
        for name, values in vars(self).items():
            values[..., rows] = getattr(other, name)

    @property
    def relative_effect(self) -> Floats:
        """The effect as a share of the size of the control's value."""
        baseline = abs(self.baseline)
        return self.effect / np.where(baseline > 0, baseline, np.nan)

    def tail(self, sign: Floats, null: Floats) -> Floats:
        """The one-sided p-value for sign · (effect − null) > 0."""
        scores = (sign * (self.effect - null) - self.slack) / self.errors
        both = special.stdtr(self.freedom, -scores)
        tail: Floats = both.max(axis=0)
        if (bent := self._is_bent).any():
            score = skew.straighten(scores[0], self._bend_facing(sign))
            tail[bent] = _between(special.stdtr(self.freedom[0], -score), both)[bent]
        if (few := self._is_exact).any():
            table = self._table_facing(sign)[:, few]
            tail[few] = exact.upper_tail(table, (sign * null)[few])
        return tail

    def bound(self, sign: Floats, chance: Floats) -> Floats:
        """The null at which `tail` is `chance`: a lower bound for sign 1, an upper one for −1."""
        scores = -special.stdtrit(self.freedom, chance)
        both = scores * self.errors + self.slack
        reach = both.max(axis=0)
        if (bent := self._is_bent).any():
            score = skew.curve(scores[0], self._bend_facing(sign))
            reach[bent] = _between(score * self.errors[0], both)[bent]
        bound: Floats = self.effect - sign * reach
        if (few := self._is_exact).any():
            table = self._table_facing(sign)[:, few]
            bound[few] = sign[few] * exact.lower_bound(table, chance[few])
        return np.asarray(np.clip(bound, -self.limit, self.limit))

    @property
    def _is_exact(self) -> Mask:
        return np.asarray(~np.isnan(self.table[0]))

    @property
    def _is_bent(self) -> Mask:
        return np.asarray(~np.isnan(self.bend[0]))

    def _table_facing(self, sign: Floats) -> Floats:
        return np.where(sign > 0, self.table, self.table[_SWAPPED])

    def _bend_facing(self, sign: Floats) -> Floats:
        return np.asarray(np.where(sign > 0, self.bend[0], self.bend[1]))


def of_means(
    count: Floats, mean: Floats, variance: Floats, skewness: Floats, plain: bool
) -> Contrasts:
    """Welch's test and, unless `plain`, its guard. Arguments have a control and a treatment row."""
    unpooled, freedom = welch_error(count, variance)
    result = Contrasts.normal(mean[1] - mean[0], mean[0], unpooled, "Welch")
    result.freedom[:] = freedom
    if plain:
        return result
    result.freedom[1] = count.sum(axis=0) - 2
    within = ((count - 1) * variance).sum(axis=0) / result.freedom[1]
    result.errors[1] = np.sqrt(within * (1 / count).sum(axis=0))
    result.method[:] = "Welch-Student"
    if (known := skew.matters(count, skewness)).any():
        result.bend[:, known] = skew.bends(count, variance, skewness, unpooled)[:, known]
        result.errors[1, known] = skew.blend(*result.errors[:, known])
        result.method[known] = "Welch, skew-corrected"
    return result


def of_rates(count: Floats, successes: Floats, null: Floats, plain: bool) -> Contrasts:
    """The score test (at a null of 0, the uncorrected chi-square) and, unless `plain`, its guards.

    The guards are Wald's test, a continuity correction, and the exact test for small counts.
    """
    rate = successes / count
    null_rate = _rates_under_null(count, rate, null)
    wald = _binomial_error(count, rate)
    score = _binomial_error(count, null_rate)
    result = Contrasts.normal(rate[1] - rate[0], rate[0], wald, "chi-square")
    result.errors[:] = score
    if plain:
        return result
    guarded = wald > _ALIKE * score
    result.errors[0, guarded] = wald[guarded]
    result.method[guarded] = "Wald"
    # Near a rate of 1/2 the statistic's steps do not average out, unless they are tiny.
    larger = count.max(axis=0)
    steps = (abs(null_rate - 0.5).min(axis=0) < 0.25) & (larger < _SMOOTH)
    result.slack[:] = steps * 0.5 / larger
    result.method[steps] += ", continuity-corrected"
    expected = count * np.minimum(null_rate, 1 - null_rate)
    few = expected.min(axis=0) < FEW
    table = np.array([successes[1], count[1], successes[0], count[0]])
    result.table[:, few] = table[:, few]
    result.method[few] = "exact"
    return result


def welch_error(count: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The unpooled standard error of a difference of means, and its degrees of freedom."""
    parts = variance / count
    total = parts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        freedom = 1 / ((parts / total) ** 2 / (count - 1)).sum(axis=0)
    return np.sqrt(total), freedom


def _between(values: Floats, ends: Floats) -> Floats:
    return np.asarray(np.clip(values, ends.min(axis=0), ends.max(axis=0)))


def _binomial_error(count: Floats, rate: Floats) -> Floats:
    return np.asarray(np.sqrt((rate * (1 - rate) / count).sum(axis=0)))


def _rates_under_null(count: Floats, rate: Floats, null: Floats) -> Floats:
    """The likeliest rates that differ by `null`: the root of Farrington and Manning's cubic."""
    pooled = (count * rate).sum(axis=0) / count.sum(axis=0)
    if not null.any():
        return np.array([pooled, pooled])
    ratio = count[0] / count[1]
    a = 1 + ratio
    b = -(a + rate[1] + ratio * rate[0] + null * (ratio + 2)) / a
    c = (null**2 + null * (2 * rate[1] + a) + rate[1] + ratio * rate[0]) / a
    d = -rate[1] * null * (1 + null) / a
    radius = np.sqrt(b**2 / 9 - c / 3)
    height = b**3 / 27 - b * c / 6 + d / 2
    angle = np.arccos(np.clip(height / radius**3, -1, 1))
    root = 2 * radius * np.cos((np.pi + angle) / 3) - b / 3
    treated = np.where(null == 0, pooled, root)
    return np.asarray(np.clip([treated - null, treated], 0, 1))
