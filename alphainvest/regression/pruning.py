"""Leave out the columns that the others nearly give."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.regression.encoding import listing
from alphainvest.regression.inputs import Design, design
from alphainvest.regression.matrices import require_varying, standardise
from alphainvest.regression.settings import require_positive

_RIDGE = 1e-9
"""Gives exactly collinear columns a huge factor in place of an infinite one."""


def prune(X: Any, y: Any = None, *, data: pd.DataFrame | None = None, vif: float = 10.0) -> Design:
    """Drop the term with the largest variance inflation factor, until none is above `vif`.

    The response plays no part, so p-values of the pruned model need no correction for the choice.
    A term that stays may stand in for one that was dropped. Of terms that tie, the last goes.

    Args:
        X: The predictors or a formula, as in `design`.
        y: The response, or its name.
        data: The frame that a formula refers to.
        vif: The largest factor that may remain.

    Returns:
        A design to pass to any method. Its notes name the terms that were dropped.

    >>> frame = pd.DataFrame({"a": [1, 2, 4, 3, 6], "b": [5, 1, 2, 4, 3], "y": [1, 3, 2, 5, 4]})
    >>> prune(frame.assign(total=frame["a"] + frame["b"]), "y").terms
    ('a', 'b')
    """
    require_positive("vif", vif)
    if vif < 1:
        raise InputError(f"vif is {vif}; no factor is below 1, so it must be 1 or more")
    model = design(X, y, data=data)
    rows, count = model.X.shape
    if count >= rows:
        raise InputError(f"{rows:,} rows are too few to give {count:,} terms a factor each")
    columns = standardise(model.X)
    require_varying(columns, model.terms)
    correlation = columns.Z.T @ columns.Z / rows + _RIDGE * np.eye(count)
    kept = list(range(count))
    dropped: list[str] = []
    while len(kept) > 1:
        factors = np.diag(np.linalg.inv(correlation[np.ix_(kept, kept)]))
        if factors.max() <= vif:
            break
        # Every column of an exactly collinear set ties at infinity.
        worst = np.flatnonzero(factors >= min(factors.max() * (1 - 1e-6), 1e-3 / _RIDGE))[-1]
        dropped.append(model.terms[kept.pop(worst)])
    if not dropped:
        return model
    note = f"Left out {listing(dropped, 20)}, to bring every VIF down to {vif:g}."
    return replace(model.only(kept), notes=(*model.notes, note))
