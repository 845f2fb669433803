"""One arm as a caller gives it: its units' values, or a record of its aggregates."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from alphainvest.ab import names
from alphainvest.ab.ranks import Histogram
from alphainvest.ab.sums import Sums, moments, multiply, terms_of
from alphainvest.ab.totals import FIELDS, Floats, Mask, Totals, complete, finite, stack
from alphainvest.errors import InputError

Arm = ArrayLike | Mapping[str, float | None]

_FIELD_OF = {names.key(name): field for field in FIELDS for name in names.AGGREGATES[field]}
# What comes with aggregates in a query's row, in pandas' `itertuples` and in its `describe`.
_LABELS = (*names.ROLES["experiment"], *names.ROLES["arm"], *names.ROLES["metric"], "index")
_BESIDE = frozenset(map(names.key, (*_LABELS, "min", "25%", "50%", "75%", "max")))
_MOST_LABELS = 50


def read_arms(arms: Mapping[str, Arm], roles: Sequence[str] = (), rates: bool = True) -> Totals:
    """The totals of some arms.

    Args:
        arms: Each arm, by the label that messages use for it.
        roles: What each arm gives beside the metric: "denominator", "covariate" or both.
        rates: Whether values that are all 0 or 1 count as successes.
    """
    records = {label: _as_record(arm) for label, arm in arms.items()}
    if all(record is None for record in records.values()):
        given = _from_values(arms, roles, rates)
    else:
        parts = []
        for label, record in records.items():
            if record is None:
                parts.append(_from_values({label: arms[label]}, roles, rates))
            else:
                parts.append(_from_record(record, label, roles))
        given = stack(parts)

    def refuse(wrong: Mask, describe: Callable[[int], str]) -> None:
        at = int(wrong.argmax())
        raise InputError(f"{list(arms)[at]}: {describe(at)}")

    return complete(given, refuse)


def read_histogram(arm: Any, label: str) -> Histogram:
    """An arm for a rank test: its units' values, or a mapping from each value to its units."""
    if not isinstance(arm, Mapping):
        distinct, units = np.unique(_read_values(arm, label), return_counts=True)
        return Histogram(distinct, units.astype(np.float64))
    found = Histogram(_read_values(list(arm), label), _read_values(list(arm.values()), label))
    if ((found.units < 0) | (found.units % 1 != 0)).any():
        raise InputError(f"{label}: each value's number of units must be a whole number, 0 or more")
    return found


def _read_values(arm: Any, label: str) -> Floats:
    """One finite number for each unit."""
    if _as_record(arm) is not None:
        raise InputError(f"{label}: these are aggregates, but this test needs each unit's value")
    try:
        values = np.asarray(arm, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{label}: the values must be numbers ({error})") from None
    if values.ndim != 1:
        raise InputError(f"{label}: give one value for each unit, not shape {values.shape}")
    if not np.isfinite(values).all():
        wrong = np.flatnonzero(~np.isfinite(values))
        raise InputError(
            f"{label}: {len(wrong)} of {len(values)} values are missing or infinite, the first at "
            f"position {wrong[0]}; fill them in (with 0, if nothing happened) or leave them out"
        )
    return values


def _as_record(arm: Any) -> Mapping[Any, Any] | None:
    """An arm whose numbers have names, such as a database's row; None for units' values."""
    if type(arm) in (np.ndarray, list, tuple):
        return None
    if isinstance(arm, Mapping):
        return arm
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(arm, pandas.Series):
        return dict(arm.items()) if _labels_aggregates(arm.index) else None
    if hasattr(arm, "columns"):
        return None
    if dataclasses.is_dataclass(arm):
        record = {field.name: getattr(arm, field.name) for field in dataclasses.fields(arm)}
    elif isinstance(arm, np.void):
        record = dict(zip(arm.dtype.names or (), arm.tolist(), strict=False))
    elif hasattr(arm, "_fields"):  # a named tuple, or SQLAlchemy's row
        record = dict(zip(arm._fields, arm, strict=True))
    elif hasattr(arm, "asDict"):  # Spark's row
        record = arm.asDict()
    elif hasattr(arm, "keys"):  # the rows of sqlite3, asyncpg and BigQuery
        record = dict(arm)
    else:
        return None
    # A named pair of sequences, such as (values, covariates), holds units.
    return None if any(np.ndim(value) for value in record.values()) else record


def _labels_aggregates(index: Sequence[Any]) -> bool:
    """Whether a Series is a row of `groupby().agg()` or the like, and not units."""
    if len(index) > _MOST_LABELS:
        return False
    fields = {_FIELD_OF.get(names.key(name)) for name in index if isinstance(name, str)}
    # One such label may be a unit's: units named a to z include n.
    return len(fields - {None}) > 1


def _from_record(record: Mapping[Any, Any], label: str, roles: Sequence[str]) -> Totals:
    given = {}
    for name, value in record.items():
        field = name if name in FIELDS else _FIELD_OF.get(names.key(str(name)))
        if field is None and names.key(str(name)) in _BESIDE:
            continue
        if field is None:
            raise InputError(f"{label}: {name!r:.40} is no aggregate; use {', '.join(FIELDS)}")
        if field in given:
            raise InputError(f"{label}: {name!r:.40} gives the {field} a second time")
        if not _is_missing(value):
            given[field] = np.array([finite(value, f"{label}: {name}")])
    needed = ["count"]
    for role in ("denominator", "covariate"):
        if role in roles or any(name.startswith(role) for name in given):
            needed.append(f"{role}_mean")
    for name in needed:
        if name not in given:
            raise InputError(f"{label}: {name} is missing")
    return given


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ == "NAType":
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _from_values(arms: Mapping[str, Any], roles: Sequence[str], rates: bool) -> Totals:
    variables = {role: role for role in ("metric", *roles)}
    terms = terms_of(variables)
    count, binary = np.empty(len(arms)), np.zeros(len(arms), bool)
    origin = {role: np.empty(len(arms)) for role in variables}
    sums = {term: np.empty(len(arms)) for term in terms}
    for at, (label, arm) in enumerate(arms.items()):
        columns = _columns(arm, label, roles)
        metric = columns["metric"]
        count[at] = len(metric)
        binary[at] = rates and ((metric == 0) | (metric == 1)).all()
        with np.errstate(all="ignore"):
            for role, column in columns.items():
                origin[role][at] = column.sum() / count[at]
            centred = {role: column - origin[role][at] for role, column in columns.items()}
            for term, products in multiply(centred, terms).items():
                sums[term][at] = products.sum()
    return moments(Sums(count, origin, sums, {"metric": binary} if rates else {}), variables)


def _columns(arm: Any, label: str, roles: Sequence[str]) -> dict[str, Floats]:
    """An arm's values, by role."""
    if not roles:
        return {"metric": _read_values(arm, label)}
    if hasattr(arm, "columns"):
        arm = [column for _, column in arm.items()]
    if not hasattr(arm, "__len__") or len(arm) != 1 + len(roles):
        raise InputError(f"{label}: give the sequences ({', '.join(['values', *roles])})")
    columns = [_read_values(column, label) for column in arm]
    if len(set(map(len, columns))) > 1:
        raise InputError(f"{label}: the sequences differ in length; each unit needs all its values")
    return dict(zip(("metric", *roles), columns, strict=True))
