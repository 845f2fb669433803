"""The win line: Lan and DeMets's error spending, by numerical integration from look to look.

A test carries the distribution of the null scores that have crossed neither line so far. Each
look moves it on, and puts the win line where the share that crosses uses up the level due by then.
Nulls that the stop line has ended cannot cross, which lowers the win line; so a stop is final.

When outcomes keep accruing, looks are not as correlated as their sizes say: less so if each day's
outcomes are new, and more so if users keep their habits. A restless score sends more nulls over the
win line, but more under the stop line too, so no one case is always the worst. Three models of the
null are carried, and the line is the highest of theirs: scores that forget the past at half the
pace of independent arrivals, at that pace, and at twice the pace or more.
"""

import math

import numpy as np

from alphainvest.rules.compiling import compile_lazily, step, vector_step
from alphainvest.stopping import layout
from alphainvest.stopping.layout import HIGH, LOW, MODELS, NODES, SPENT, SURVIVAL, Floats

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(NODES)
_LOWEST, _HIGHEST = -3.5, 8.5
"""The scores that are followed. Next to no null reaches the win line from outside them."""
_LEAST_GAP = 0.03
"""Looks closer than this, in the logarithm of their sizes, would slip between the nodes."""
_CAUTION = 0.94
"""What each model may spend of the level, as nulls between them can cross a little more."""
_REACH = 7.0
"""A node more standard deviations away than this adds nothing."""
_ROOT_TAU = math.sqrt(2 * math.pi)
_DIGITS = 1e6
"""Survival is rounded to what is stored, so that a table and live looks give the same bits."""

# The rows of the work space: each model's centres, then each model's masses, then its noise.
_CENTRES, _MASSES, _NOISE = 0, MODELS, 2 * MODELS
WORK_SHAPE = (2 * MODELS + 1, NODES)


@step
def _node(state: Floats, index: int) -> float:
    return float((state[LOW] + state[HIGH] + (state[HIGH] - state[LOW]) * _POINTS[index]) / 2)


@step
def _density(score: float) -> float:
    return math.exp(-score * score / 2) / _ROOT_TAU


@step
def _move_on(state: Floats, model: int, gap: float, work: Floats) -> None:
    """Describe the next look's null scores as a mixture of normals, one for each node."""
    started = state[HIGH] > state[LOW]
    correlation = math.exp(-gap / 2) if started else 0.0
    work[_NOISE, model] = math.sqrt(1 - correlation**2)
    half_width = (state[HIGH] - state[LOW]) / 2
    for index in range(NODES):
        score = _node(state, index)
        survivors = state[SURVIVAL + model * NODES + index] * _density(score) * half_width
        work[_CENTRES + model, index] = correlation * score
        work[_MASSES + model, index] = _WEIGHTS[index] * (survivors if started else 0.5)


@step
def _tail(work: Floats, model: int, score: float) -> float:
    """The chance that a null reaches this look, and has this score or more."""
    total = 0.0
    nearest = max((score - work[_CENTRES + model, NODES - 1]) / work[_NOISE, model], 0.0)
    for index in range(NODES):
        distance = (score - work[_CENTRES + model, index]) / work[_NOISE, model]
        if distance < -_REACH:
            total += work[_MASSES + model, index]
        elif distance < nearest + _REACH:
            total += work[_MASSES + model, index] * math.erfc(distance / math.sqrt(2)) / 2
    return total


@step
def _height(work: Floats, model: int, score: float) -> float:
    """The density of the nulls that reach this look."""
    total = 0.0
    for index in range(NODES):
        distance = (score - work[_CENTRES + model, index]) / work[_NOISE, model]
        if abs(distance) < _HIGHEST:
            total += work[_MASSES + model, index] * _density(distance)
    return float(total / work[_NOISE, model])


@vector_step
def _survival(work: Floats, model: int, score: float) -> float:
    """The chance that a null with this score has crossed no line before.

    Most of a look's time is spent here. `math.exp` would keep the loop from using vector
    instructions, so it squares a series; where a term matters, that is right to six digits.
    """
    centres, masses = work[_CENTRES + model], work[_MASSES + model]
    precision = 1 / work[_NOISE, model]
    total = 0.0
    for index in range(NODES):
        distance = (score - centres[index]) * precision
        small = max((score * score - distance * distance) / 2, -100.0) / 256
        term = 1 + small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small / 120))))
        for _ in range(8):
            term *= term
        total += masses[index] * term
    return float(total * precision)


@step
def _line(work: Floats, model: int, due: float, least: float) -> float:
    """The lowest score, from `least` up, that nulls pass with a chance of at most `due`."""
    if due <= 0:
        return math.inf
    if _tail(work, model, least) <= due:
        return least
    # Newton's steps on the tail's logarithm, kept within a bracket. At `high`, even a test with no
    # earlier look would have too small a tail.
    low, high = least, math.sqrt(-2 * math.log(due))
    score = min(least + 0.5, high)
    for _ in range(60):
        tail, height = _tail(work, model, score), _height(work, model, score)
        if tail > due:
            low = score
        else:
            high = score
        move = math.log(tail / due) * tail / height if tail > 0 and height > 0 else math.inf
        if abs(move) < 1e-5:
            return score + move
        score = score + move if low < score + move < high else (low + high) / 2
    return high


@step
def _keep(state: Floats, work: Floats, stop_z: float, win_z: float) -> None:
    """Carry on the nulls that lie between the lines."""
    state[LOW], state[HIGH] = max(stop_z, _LOWEST), min(win_z, _HIGHEST)
    for model in range(MODELS):
        state[SPENT + model] += _tail(work, model, win_z)
        for index in range(NODES):
            score = _node(state, index)
            survival = _survival(work, model, score)
            state[SURVIVAL + model * NODES + index] = np.ceil(survival * _DIGITS) / _DIGITS


@step
def _gaps(state: Floats, look: Floats) -> tuple[float, float]:
    """How much independent arrivals forget since the last counted look, and the fastest model."""
    growth = look[layout.LOG_SIZE] - state[layout.LAST_SIZE]
    accruing = 2 * growth
    # When few new units arrive, the totals' variance and the calendar still show what is new.
    # An unknown one is NaN, and so never the larger.
    for other in (
        look[layout.LOG_VARIANCE] - state[layout.LAST_VARIANCE],
        look[layout.LOG_DAY] - state[layout.LAST_DAY],
    ):
        if 1.5 * other > accruing:
            accruing = 1.5 * other
    return growth, accruing


@step
def _is_settled(state: Floats, work: Floats, level: float, least: float, stop_z: float) -> bool:
    """Whether the level that is left can pay for every null that would go on."""
    settled = stop_z >= least
    for model in range(MODELS):
        settled = settled and _tail(work, model, stop_z) <= _CAUTION * level - state[SPENT + model]
    return settled


@step
def _judge_look(state: Floats, work: Floats, look: Floats, level: float, least: float) -> None:
    z, role, stop_z = look[layout.Z], look[layout.ROLE], look[layout.STOP_Z]
    growth, accruing = _gaps(state, look)
    is_new = accruing >= 2 * _LEAST_GAP or state[HIGH] <= state[LOW]
    counted = role > layout.DUE or (role == layout.DUE and is_new)
    _move_on(state, 0, max(growth, _LEAST_GAP) / 2, work)
    _move_on(state, 1, max(growth, _LEAST_GAP), work)
    _move_on(state, 2, max(accruing, 2 * _LEAST_GAP), work)

    is_last = role == layout.AT_END or (counted and _is_settled(state, work, level, least, stop_z))
    share = 1.0 if is_last else look[layout.DUE_SHARE]
    caution = 1.0 if is_last and state[HIGH] <= state[LOW] else _CAUTION
    budget = caution * share * level
    # The p-value orders outcomes stagewise: wins from first to last, then scores at this look.
    win_z, p_value = least, math.erfc(z / math.sqrt(2)) / 2
    for model in range(MODELS - 1, -1, -1):
        win_z = _line(work, model, budget - state[SPENT + model], win_z)
        p_value = max(p_value, (state[SPENT + model] + _tail(work, model, z)) / caution)

    outcome = layout.GO_ON
    if counted and z >= win_z:
        outcome = layout.WIN
    elif role == layout.AT_END:
        outcome = layout.END
    elif counted and (is_last or z < stop_z or stop_z >= win_z):
        outcome = layout.STOP
    else:
        p_value /= share
    look[layout.OUTCOME], look[layout.COUNTED] = outcome, counted
    look[layout.WIN_Z], look[layout.P_VALUE] = win_z, p_value
    if counted and outcome == layout.GO_ON:
        _keep(state, work, stop_z, win_z)
        state[layout.LAST_SIZE] = look[layout.LOG_SIZE]
        state[layout.LAST_VARIANCE] = look[layout.LOG_VARIANCE]
        state[layout.LAST_DAY] = look[layout.LOG_DAY]


@compile_lazily
def walk(state: Floats, work: Floats, table: Floats, level: float, least: float) -> int:
    """Judge looks in turn until one ends the test, and say how many were read.

    No score under `least`, the fixed-size test's line, is a win.
    """
    for index in range(table.shape[1]):
        if not math.isnan(table[layout.Z, index]):
            _judge_look(state, work, table[:, index], level, least)
            if table[layout.OUTCOME, index] != layout.GO_ON:
                return index + 1
    return int(table.shape[1])
