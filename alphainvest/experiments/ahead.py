"""Where a running experiment's win and stop lines will probably go."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from alphainvest import stopping
from alphainvest.experiments.records import Point
from alphainvest.experiments.writer import find_state

if TYPE_CHECKING:
    from alphainvest.stream import Stream

_LOOKS_PER_PLAN = 10
_NEAREST = 1.05
"""A look that follows the last more closely than this would not count."""


def lines_ahead(stream: "Stream", name: str, path: Sequence[Point]) -> dict[str, stopping.Lines]:
    """For each running arm, its lines past its latest look, if looks then come evenly.

    Args:
        path: The experiment's looks so far, on which the lines to come depend.
    """
    state = find_state(stream.ledger.begin().snapshot, name)
    found = {}
    for test in state.primaries:
        if not (test.running and test.plan and test.level and test.progress):
            continue
        own = (test.arm, test.metric, state.run)
        looks = [point for point in path if (point.arm, point.metric, point.run) == own]
        looks = [point for point in looks if not point.passed_over]
        past = [at.progress for at in looks if at.progress and at.progress <= test.progress]
        longest = test.plan.longest
        even = np.arange(0, longest - 0.01, 1 / _LOOKS_PER_PLAN)
        later = np.append(even, longest)
        soonest = min(_NEAREST * test.progress, longest - 1e-9)
        later = later[later > soonest]
        progress = np.unique([*past, *later])
        lines = stopping.lines(test.plan, test.level_left, test.effect_prior, progress)
        ahead = lines.progress > test.progress + 1e-9
        found[test.arm] = stopping.Lines(*(column[ahead] for column in lines))
    return found
