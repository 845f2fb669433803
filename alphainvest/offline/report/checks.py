"""Shapes in a set of p-values that valid tests rarely give.

No such check can prove p-values valid: too-small null p-values can look just like real effects.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from alphainvest.rules.events import Bools, Floats

LEAST_TESTS = 50
_LUCK = 1e-3
"""Each check speaks only if luck would give its pattern less often than this."""
_HINT = 0.01
"""Bunching voids the guarantee, so it gets a caution at this weaker evidence."""
_WINDOWS = (1.25, 1.5, 2.0)
"""Bunching is looked for within each of these factors of the threshold."""
_FEWEST_VALUES = 30
_MARGIN = 1.25
"""How far a count must pass its due, so that a long history is not flagged for a trifle."""


@dataclass(frozen=True)
class Finding:
    """What a check saw. If `serious`, it casts doubt on the guarantee."""

    name: str
    serious: bool
    title: str
    detail: str


def check_p_values(p: Floats, usual: float = 0.05, real: Bools | None = None) -> list[Finding]:
    """What looks wrong in these p-values, the serious first. NaN is a test with no result."""
    known = ~np.isnan(p)
    nulls = None if real is None else p[known & ~real]
    p = np.sort(p[known])
    found = [_rounded(p), None if nulls is None else _known_nulls(nulls, usual)]
    if len(p) >= LEAST_TESTS:
        # Tests with few possible p-values give cliffs and humps, and are none the less valid.
        if coarse := _coarse(p):
            found += [coarse, _cut(p) if p[-1] <= 0.5 else None]
            found += [_bunched(p, usual) if _rounding(p) else None]
        else:
            found += [_bunched(p, usual), _cut(p) or _dense(p) or _uneven(p)]
    return sorted(filter(None, found), key=lambda finding: not finding.serious)


def _between(p: Floats, low: float, high: float) -> int:
    return int(np.diff(np.searchsorted(p, [low + 1e-12, high + 1e-12]))[0])


def _exceeds(count: int, other: int, ratio: float = 1.0, looks: int = 1) -> bool:
    """Whether `count` is clearly more than `ratio` times `other`."""
    return count > _MARGIN * ratio * other and _chance(count, other, ratio) < _LUCK / looks


def _chance(count: int, other: int, ratio: float) -> float:
    """Of so large a `count`, if it is due to be `ratio` times `other`."""
    return float(bdtrc(count - 1, count + other, ratio / (1 + ratio))) if count else 1.0


def _rounding(p: Floats) -> float:
    """The step to which p-values that could take any value were rounded; 0 if it is too fine."""
    for decimals in (2, 3):
        if np.allclose(p, p.round(decimals), rtol=0, atol=1e-12):
            return 10.0**-decimals if len(np.unique(p)) >= _FEWEST_VALUES else 0.0
    return 0.0


def _rounded(p: Floats) -> Finding | None:
    zeros = int(np.count_nonzero(p == 0))
    if not zeros or zeros == len(p) or not np.allclose(p, p.round(4), rtol=0, atol=1e-12):
        return None
    return Finding(
        "rounded",
        True,
        "Some p-values were rounded to 0",
        f"No p-value has more than four decimals, and {zeros:,} of them are 0. A 0 passes every "
        "level, while the unrounded value might not. Export the p-values with all their digits.",
    )


def _known_nulls(nulls: Floats, usual: float) -> Finding | None:
    small = int(np.count_nonzero(nulls <= usual))
    if not _exceeds(small, len(nulls) - small, usual / (1 - usual)):
        return None
    return Finding(
        "nulls",
        True,
        "Tests known to have no effect win too often",
        f"{small / len(nulls):.1%} of them have p ≤ {usual:g}, where valid tests allow "
        f"{usual:.1%}. Check how their standard errors are computed.",
    )


def _bunched(p: Floats, usual: float) -> Finding | None:
    if usual > 0.25:
        return None
    step = _rounding(p)
    luck, under, over = min(_step_down(p, usual, factor, step) for factor in _WINDOWS)
    if luck * len(_WINDOWS) >= _HINT:
        return None
    serious = luck * len(_WINDOWS) < _LUCK
    return Finding(
        "bunched",
        serious,
        f"P-values {'bunch' if serious else 'may bunch'} just under {usual:g}",
        f"{under:,} lie at it or just under, and only {over:,} just over. That happens when tests "
        "are stopped as soon as they win, or when losing tests go unrecorded. Either voids the "
        "guarantee: record every test, and use a fixed size or a sequential test.",
    )


def _step_down(p: Floats, usual: float, factor: float, step: float) -> tuple[float, int, int]:
    """The chance of so steep a fall at `usual`, and the counts within `factor` under and over."""
    edges = np.array([usual / factor, usual, usual * factor])
    if step:  # A rounded value stands for all that lie within half a step of it.
        edges = (np.floor(edges / step + 1e-9) + 0.5) * step
    low, middle, high = edges
    if not low < middle < high:
        return 1.0, 0, 0
    under, over = _between(p, low, middle), _between(p, middle, high)
    # Real effects make the density fall about as 1/p, and strong ones hardly faster than 1/p².
    ratio = math.log(middle / low) / math.log(high / middle)
    steep = under > max(_MARGIN, factor) * ratio * over
    return _chance(under, over, ratio) if steep else 1.0, under, over


def _cut(p: Floats) -> Finding | None:
    large = _between(p, 0.5, 1)
    if large and not _exceeds(_between(p, 0.4, 0.5), _between(p, 0.5, 0.6), 2):
        return None
    return Finding(
        "cut",
        True,
        "Large p-values are missing",
        f"Of {len(p):,} p-values, {large:,} lie above 0.5, where half of all tests with no effect "
        "belong. Perhaps losing tests were left out, or each one-sided test's direction was "
        "chosen after seeing the data. Either voids the guarantee.",
    )


def _dense(p: Floats) -> Finding | None:
    large = _between(p, 0.5, 1)
    if not _exceeds(len(p) - large, large, 3):
        return None
    return Finding(
        "dense",
        False,
        "Most tests look like real effects",
        f"The large p-values suggest that only about {2 * large / len(p):.0%} of tests have "
        "no effect. That may be so, but p-values that are too small look just the same. "
        "Some A/A tests, which compare a version with itself, would tell the two apart.",
    )


def _uneven(p: Floats) -> Finding | None:
    """Valid, continuous p-values thin out from 0, and may thicken again towards 1."""
    counts = [_between(p, n / 10 if n else -1, (n + 1) / 10) for n in range(10)]
    for n in range(1, 9):
        if all(_exceeds(counts[n], min(side), looks=8) for side in (counts[:n], counts[n + 1 :])):
            return Finding(
                "hump",
                False,
                "The p-values have a hump",
                f"There are more between {n / 10:g} and {(n + 1) / 10:g} than on either side. "
                "Tests on small counts do that, and so does a test that does not fit its data. "
                "Check the test before you rely on addis, which assumes that there is none.",
            )
    if _exceeds(counts[9], min(counts[:9]), looks=9):
        return Finding(
            "leaning",
            False,
            "P-values lean towards 1",
            "That is safe, but it costs discoveries. It is usual for one-sided tests of changes "
            "that do harm, for sequential tests and for small counts.",
        )
    return None


def _coarse(p: Floats) -> Finding | None:
    values, counts = np.unique(p[(p > 0.01) & (p < 1)], return_counts=True)
    share = counts.max(initial=0) / len(p)
    if counts.max(initial=0) < 10 or share < 0.05:
        return None
    return Finding(
        "coarse",
        False,
        "Many tests share the same p-value",
        f"{share:.0%} of them have p = {values[counts.argmax()]:.3g}, as happens with very small "
        "samples or heavy rounding. Do not use addis, lord-discard or conservative_nulls on such "
        "p-values: they can give far more false discoveries than their target.",
    )
