"""What is known of tests beside their p-values, as columns, and what a decision makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alphainvest.records import Evidence
from alphainvest.rules.events import Floats, Ints

Texts = NDArray[np.object_]
PerTest = ArrayLike | Sequence[float | None]

Bounds = Callable[[Ints, Floats], tuple[Floats, Floats]]
"""Maps rows, and a level for each, to the low and high ends of their effects' intervals.

An interval excludes the null value just when p ≤ level. A row with no interval gets NaN.
"""

NUMBERS = ("effect", "relative_effect", "std_error", "null_value")
COLUMNS = (*NUMBERS, "higher_is_better", "method")
"""The columns of a table that carry evidence."""

_BETTER_SIDES = {True: 1, False: -1, None: 0}
_NO_INTERVAL = (np.nan, np.nan)
_DIRECTIONS = np.array([None, "gain", "harm"], object)  # indexed by 0, 1 and −1


@dataclass(frozen=True)
class EvidenceColumns:
    """A row for each test. A number that is not known is NaN, and a text None.

    Attributes:
        null_value: The effect under the null: 0, or the margin.
        better: 1 where a higher effect is a gain, −1 where a lower one is, 0 where neither is.
        bounds: The intervals, if the tests' source can give them at any level.
    """

    effect: Floats
    relative_effect: Floats
    std_error: Floats
    null_value: Floats
    better: Ints
    method: Texts
    bounds: Bounds | None = None

    @classmethod
    def of(cls, tests: Sequence[Evidence]) -> "EvidenceColumns":
        """The columns of one `Evidence` or of several."""

        def bounds(rows: Ints, levels: Floats) -> tuple[Floats, Floats]:
            pairs = zip(rows.tolist(), levels.tolist(), strict=True)
            ends = [tests[row].interval(level) or _NO_INTERVAL for row, level in pairs]
            low, high = np.array(ends, float).T
            return low, high

        def column(name: str) -> Floats:
            return _finite([getattr(test, name) for test in tests])

        sides = [_BETTER_SIDES[test.higher_is_better] for test in tests]
        methods = [test.method or None for test in tests]
        return cls(
            **{name: column(name) for name in NUMBERS},
            better=np.array(sides, np.int64),
            method=np.array(methods, object),
            bounds=bounds,
        )

    def sides(self, rows: Ints | slice = slice(None)) -> Ints:
        """1 for a test that measured a gain, −1 for a harm, and 0 if that is not known."""
        effect = self.effect[rows]
        estimate = np.where(np.isnan(effect), self.relative_effect[rows], effect)
        sign = np.nan_to_num(np.sign(estimate - self.null_value[rows]))
        return sign.astype(np.int64) * self.better[rows]


class Findings(NamedTuple):
    """What decided tests say of their effects.

    Attributes:
        direction: "gain" or "harm" for a discovery whose better side is known; otherwise None.
        low: With `high`, the interval at the test's own level; NaN where there is none.
    """

    direction: Texts
    low: Floats
    high: Floats


def findings(
    evidence: EvidenceColumns,
    rows: ArrayLike,
    p_value: PerTest,
    level: PerTest,
    rejected: PerTest,
) -> Findings:
    """The direction of each decided test, and the interval that agrees with its decision.

    Args:
        evidence: The columns of all tests.
        rows: Which of them were decided. The other arguments have a value for each of these.
        p_value: NaN for a test with no result.
        level: The threshold that the test got.
        rejected: Whether it is a discovery.

    >>> fall = EvidenceColumns.of([Evidence(0.001, effect=-2.0)])
    >>> findings(fall, [0], [0.001], [0.01], [True]).direction.tolist()
    ['harm']
    """
    rows = np.asarray(rows, np.int64)
    p_value = np.asarray(p_value, float)
    level = np.asarray(level, float)
    rejected = np.asarray(rejected, bool)

    # One-sided or not, a discovery lies on the side of the null where its estimate is.
    direction = _DIRECTIONS[evidence.sides(rows) * rejected]

    # A rule that decides by e-values or by batch has no level at which the interval would agree.
    agrees = np.where(rejected, p_value <= level, p_value > level)
    agrees &= (level > 0) & (level < 1)
    low, high = np.full((2, len(rows)), np.nan)
    if evidence.bounds is not None and agrees.any():
        low[agrees], high[agrees] = evidence.bounds(rows[agrees], level[agrees])
    return Findings(direction, low, high)


def _finite(cells: list[float | None]) -> Floats:
    numbers = np.array(cells, float)
    return np.where(np.isinf(numbers), np.nan, numbers)


def out_of_reach(smallest_p_value: float, level: float) -> str | None:
    """Why a test could not have been a discovery, if its method cannot reach its level.

    A permutation test with 999 draws, for one, gives no p-value under 0.001.
    """
    if not smallest_p_value > level > 0:
        return None
    return (
        f"its method gives no p-value under {smallest_p_value:.3g}, "
        f"so it could not have reached its level of {level:.3g}"
    )
