"""Tests' measured effects, checked once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.worth.mixture import Bools, Floats, Ints


@dataclass(frozen=True)
class Measured:
    """Columns of one length, with effects turned so that a gain is above zero.

    Attributes:
        sign: What turned them: −1 where lower is better, and otherwise 1.
        directed: Whether anyone has said which way is better.
        planned_error: The error at the planned size, which stopping early cannot change.
        metric: A number for each metric, and `group` one for each experiment.
    """

    effect: Floats
    error: Floats
    planned_error: Floats
    null_value: Floats
    baseline: Floats
    sign: Floats
    directed: Bools
    metric: Ints
    group: Ints

    @property
    def usable(self) -> Bools:
        """Whether a test has both an effect and an error."""
        return np.isfinite(self.effect) & np.isfinite(self.error) & (self.error > 0)


def numbers(values: Any, name: str, count: int) -> Floats:
    """One number, or one for each test, with NaN where there is none."""
    given = column(values, name, count if np.ndim(values) else 1)
    try:
        return np.full(count, given.astype("Float64").to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None


def column(values: Any, name: str, count: int) -> "pd.Series[Any]":
    """One value, or one for each test, as a column. Tests are matched by place, not by index."""
    if np.ndim(values) == 0:
        return pd.Series([values]).repeat(count).reset_index(drop=True)
    if np.shape(values) != (count,):
        raise InputError(
            f"{name} has shape {np.shape(values)}; give one value, or {count:,}: one for each test"
        )
    return pd.Series(values).reset_index(drop=True)


def codes(values: Any, name: str, count: int) -> Ints:
    """A number for each distinct label, and −1 for none."""
    given = column(values, name, count if np.ndim(values) else 1)
    return np.full(count, pd.factorize(given, sort=True)[0])


def refuse_negative(values: Floats, name: str) -> None:
    if (wrong := np.flatnonzero(values < 0)).size:
        row = wrong[0]
        raise InputError(f"row {row + 1}: {name} is {values[row]:g}; it must not be negative")
