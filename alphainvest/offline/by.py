"""Many streams in one table, each replayed with its own wealth."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.table import as_frame, fail_at, row_numbers
from alphainvest.inputs.values import shown
from alphainvest.offline.parallel import spread
from alphainvest.offline.replay import replay
from alphainvest.records import Progress
from alphainvest.rules import DEFAULT_RULE, Rule, register, rule_class

_ROLES = ("group", "batch")
"""A column with such a name loses its role when it names the streams."""
_ASIDE = "\0stream"


def replay_by(
    frame: Any,
    by: str,
    rule: str = DEFAULT_RULE,
    alpha: float = 0.05,
    context: Any = None,
    seed: int = 0,
    *,
    jobs: int | None = None,
    dask: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`replay` for each value of the column `by`. The error target holds for each stream alone.

    Args:
        jobs: How many processes to use. By default all cores, unless the work proves short.
        dask: A `distributed.Client` or a scheduler's address, to work on that cluster.

    Returns:
        The input's rows in their order, as from `replay`. `attrs` also has `by` and `streams`,
        their number. Its `guarantee` is the weakest of any stream, its `features` their mean.

    >>> tests = {"team": ["a", "b", "a"], "p_value": [0.0001, 0.5, 0.9]}
    >>> replay_by(tests, "team", rule="paced").rejected.tolist()
    [True, False, False]
    """
    frame = as_frame(frame)
    members = _members(frame, by)
    # Errors name rows by an index called "row", and so by their place in the whole table.
    whole = frame.set_axis(row_numbers(frame).rename("row"))
    whole.attrs = {}
    whole = whole.rename(columns={by: _ASIDE}) if by in _ROLES else whole
    if np.ndim(context) == 2 and len(context := pd.DataFrame(context)) != len(frame):
        raise InputError(f"context has {len(context):,} rows for {len(frame):,} tests")
    own = isinstance(context, pd.DataFrame)
    tasks = [
        (f"{by} {shown(name)}", whole.take(rows), context.take(rows) if own else context)
        for name, rows in members
    ]
    if callable(getattr(options.get("history"), "history", None)):
        options["history"] = options["history"].history()  # A stream cannot go to a worker.
    settings = {"rule": rule, "alpha": alpha, "seed": seed, **options}
    unused = replay(whole.iloc[:0], context=None if own else context, **settings)
    parts = spread(partial(_replay_one, rule_class(rule), settings), tasks, jobs, dask, progress)
    attrs = _merged([part.attrs for part in parts], unused.attrs)
    for part in parts:
        part.attrs = {}
    places = np.argsort(np.concatenate([rows for _, rows in members] or [[]]))
    result = pd.concat(parts or [unused]).take(places).set_axis(frame.index)
    result = result.rename(columns={_ASIDE: by})
    result.attrs = {**attrs, "tests": len(result), "by": by, "streams": len(parts)}
    return result


def _members(frame: pd.DataFrame, by: str) -> list[tuple[Any, Any]]:
    """Each stream's name and rows."""
    if by not in frame:
        columns = ", ".join(map(str, frame.columns[:40]))
        raise InputError(f"there is no column {shown(by)}; the columns are {columns}")
    codes, names = pd.factorize(frame[by])
    if (codes < 0).any():
        fail_at(frame, codes < 0, lambda _: f"{by} is empty; say which stream the test belongs to")
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return list(zip(names.tolist(), rows, strict=False))


def _replay_one(
    rule: type[Rule], settings: dict[str, Any], task: tuple[str, pd.DataFrame, Any]
) -> pd.DataFrame:
    name, tests, context = task
    if not rule.__module__.startswith("alphainvest."):
        register(rule)  # A worker does not know a user's own rule.
    try:
        return replay(tests, context=context, **settings)
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def _merged(streams: list[dict[Any, Any]], unused: dict[Any, Any]) -> dict[Any, Any]:
    # Overlap, groups and the like can only weaken what an unused rule promises.
    best = unused["guarantee"]
    weaker = [attrs["guarantee"] for attrs in streams if attrs["guarantee"] != best]
    weakest = min(weaker, key=lambda found: found.controls == best.controls, default=best)
    features = pd.DataFrame([attrs["features"] for attrs in streams]).fillna(0).mean()
    usefulness = features.sort_values(ascending=False).to_dict()
    return {**unused, "guarantee": weakest, "features": usefulness}
