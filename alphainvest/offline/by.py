"""Many streams in one table, each replayed with its own wealth."""

from typing import Any

import pandas as pd

from alphainvest.offline.replay import replay


def replay_by(frame: Any, by: str, *arguments: Any, **keywords: Any) -> pd.DataFrame:
    """`replay` for each value of a column, as with its own argument `by`.

    Args:
        frame: The tests.
        by: The column that tells the streams apart.
        arguments: `rule`, `alpha`, `context` and `seed`, in that order.
        keywords: Any other arguments of `replay`.

    >>> tests = {"team": ["a", "b", "a"], "p_value": [0.0001, 0.5, 0.9]}
    >>> replay_by(tests, "team", "paced").rejected.tolist()
    [True, False, False]
    """
    return replay(frame, *arguments, by=by, **keywords)
