"""The one function that decides stopping, for a single live look and for a table of looks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from alphainvest.errors import InputError
from alphainvest.stopping import layout
from alphainvest.stopping.layout import END, GO_ON, LARGEST_Z, WIN, Floats
from alphainvest.stopping.plan import EARLIEST, Plan
from alphainvest.stopping.prior import Prior

_NEARLY = 0.98
"""A test that is ended this far along has its last look counted, however close the one before."""
_ROUNDING = 1 + 1e-9
"""Lets a look that is meant to be at a limit reach it, whatever the division rounded off."""
_TINY = 1e-12
_UNKNOWN = 1e6
"""Stands for an unknown clock, as JSON has no NaN. No later logarithm can be ahead of it."""


class Looks(NamedTuple):
    """One test's looks, in time order.

    Attributes:
        z: The normal score of the fixed-size test, positive for a gain. NaN passes a look over.
        size: The units so far, of the arm and its control together.
        day: The days since the start, or NaN.
        std_error: The effect's standard error, or NaN.
    """

    z: Floats
    size: Floats
    day: Floats
    std_error: Floats


class Judgement(NamedTuple):
    """What each look says, up to the one that ends the test.

    Attributes:
        outcome: `GO_ON`, `WIN`, `STOP` or `END`.
        p_value: At most the level just for a win. At the look that ends the test it is a valid
            p-value for any rule. Before, it is about the level that the look would have needed.
        progress: The multiple of the plan that the look has reached.
        counted: Whether the look could end the test. It cannot before the plan's minimum, nor
            within 3% of the last look that counted.
        win_z: The win line.
        stop_z: The stop line, or −∞ where there is none.
        low_z: The interval starts this many standard errors on the worse side of the estimate.
            It excludes the null just for a win. On the better side it reaches `win_z` of them.
        win_chance: The chance, under the prior, that the test ends as a win.
        more_size: The further units that it is expected to take.
        carried: What the next look needs to know of these. Its length is fixed.
    """

    outcome: NDArray[np.int64]
    p_value: Floats
    progress: Floats
    counted: NDArray[np.bool_]
    win_z: Floats
    stop_z: Floats
    low_z: Floats
    win_chance: Floats
    more_size: Floats
    carried: list[float]


def judge(
    plan: Plan,
    level: float,
    prior: Prior,
    looks: Looks,
    carried: Sequence[float] | None = None,
    final: bool = False,
) -> Judgement:
    """Decide a test's new looks. One at a time or all at once, the answers are the same.

    Args:
        plan: The test's plan. It, the level and the prior must be the same at every look.
        level: The one-sided level.
        prior: What was expected of the test. It sets the stop line and the forecasts.
        looks: One or more looks that have not been judged.
        carried: From the judgement of the looks before these, if there were any.
        final: End the test at the last of these looks, although its plan has not. That look
            gets only the level due by then, and if it is no win its p-value is 1.

    >>> size = np.array([5_000.0, 10_000.0, 15_000.0])
    >>> looks = Looks(np.array([1.9, 4.2, 4.0]), size, size * np.nan, size * np.nan)
    >>> judge(Plan(size=20_000), 0.005, Prior(), looks).outcome.tolist() == [GO_ON, WIN]
    True
    """
    from alphainvest.stopping import stop_line, win_line  # They import numba, which is slow.

    progress = plan.progress(looks.size, looks.day)
    table = _tabulate(plan, looks, progress, final)
    stop_line.fill_in(table, plan, level, prior)
    state = np.array(carried, np.float64) if carried else np.zeros(layout.CARRIED)
    least = -float(special.ndtri(level))
    read = win_line.walk(state, np.empty(win_line.WORK_SHAPE), table, float(level), least)
    table = table[:, :read]
    progress = progress[:read]
    outcome = table[layout.OUTCOME].astype(np.int64)
    if final and outcome[-1] == GO_ON:
        outcome[-1] = END
        # An end that may have been chosen on the data leaves no other valid p-value.
        if table[layout.ROLE, -1] != layout.NEAR_END or np.isnan(table[layout.Z, -1]):
            table[layout.P_VALUE, -1] = 1.0

    won = outcome == WIN
    p_value = np.clip(table[layout.P_VALUE], math.nextafter(level, 1), 1.0)
    z = table[layout.Z]
    win_z = table[layout.WIN_Z]
    low_z = np.maximum(win_z, z)
    more_size = table[layout.MORE] * plan.longest * looks.size[:read] / np.maximum(progress, _TINY)
    if outcome[-1] != GO_ON:
        table[layout.WIN_CHANCE, -1] = won[-1]
        more_size[-1] = 0.0
    if won[-1]:
        p_value[-1] = min(table[layout.P_VALUE, -1], level)
        low_z[-1] = min(win_z[-1], z[-1] / _ROUNDING)
    return Judgement(
        outcome=outcome,
        p_value=p_value,
        progress=progress,
        counted=table[layout.COUNTED] == 1,
        win_z=win_z,
        stop_z=np.fmin(table[layout.STOP_Z], win_z),
        low_z=low_z,
        win_chance=table[layout.WIN_CHANCE],
        more_size=more_size,
        carried=np.where(np.isfinite(state), state, _UNKNOWN).tolist(),
    )


def _tabulate(plan: Plan, looks: Looks, progress: Floats, final: bool) -> Floats:
    """The table that the compiled steps read and fill in."""
    needs_days = plan.size is None or plan.min_days > 0
    if needs_days and np.isnan(looks.day).any():
        raise InputError("the test's plan counts days, so each look needs its day or date")
    table = np.full((layout.ROWS, len(progress)), np.nan)
    table[layout.Z] = np.clip(looks.z, -LARGEST_Z, LARGEST_Z)
    table[layout.OUTCOME] = GO_ON
    with np.errstate(divide="ignore", invalid="ignore"):
        table[layout.LOG_SIZE] = np.log(looks.size)
        table[layout.LOG_VARIANCE] = 2 * np.log(looks.size * looks.std_error)
        table[layout.LOG_DAY] = np.log(looks.day)
    table[np.isinf(table)] = np.nan
    share = progress * (_ROUNDING / plan.longest)
    table[layout.SHARE] = np.fmin(np.fmax(share, _TINY), 1.0)
    table[layout.DUE_SHARE] = plan.spent(table[layout.SHARE] * plan.longest)

    if plan.min_size is None:
        is_due = progress * _ROUNDING >= EARLIEST
    else:
        is_due = looks.size >= plan.min_size
    if plan.min_days:
        is_due &= looks.day * _ROUNDING >= plan.min_days
    table[layout.ROLE] = is_due * np.where(share >= 1, layout.AT_END, layout.DUE)
    if final and table[layout.ROLE, -1] == layout.DUE and share[-1] >= _NEARLY:
        table[layout.ROLE, -1] = layout.NEAR_END
    return table
