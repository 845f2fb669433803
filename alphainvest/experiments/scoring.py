"""One test's new looks, turned into its p-value, its interval and its outcome."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from alphainvest import stopping
from alphainvest.experiments.readings import Reading, Series, known
from alphainvest.experiments.records import Outcome
from alphainvest.experiments.sifting import Look, has_ended
from alphainvest.experiments.state import Test, opened
from alphainvest.records import Interval
from alphainvest.stopping import Plan
from alphainvest.stopping.layout import LARGEST_Z, Floats

PointRow = tuple[Any, ...]
"""A `Point`'s fields from `day` on."""

StoredInterval = list[float | None]
"""An interval as a `Test` keeps it, with None for an open end."""
_OUTCOMES: dict[int, Outcome] = {
    stopping.GO_ON: "running",
    stopping.WIN: "win",
    stopping.STOP: "stopped",
    stopping.END: "no win",
}
_KEPT_ON_RESTATING = 0.5
"""Before its end, a test of the side account or a guardrail spends under half of its level."""


def score_primary(test: Test, looks: list[Look], series: Series | None) -> list[PointRow]:
    """Take looks until one finds a harm, or the stopping rule ends the arm.

    Like the other `score_` functions, it changes `test` in place and returns the new points of its
    path.

    Args:
        looks: The new ones, with those that were objected to: the path shows them too.
        series: Their source, or None if the call has no data for this test.
    """
    if series is None or not looks:
        return []
    if test.plan is None:
        return _score_once(test, looks[-1], series)
    sound = _sound(looks)
    if not sound:
        return _note(test, looks, {})
    columns = _Columns(test, test.plan, sound)
    harm_p = columns.anytime_p(worse=True) / _side_share(test)
    until_harm = _through_first(harm_p <= (test.harm_level or 0.0))
    judged = _judge(test, test.plan, columns, until_harm, sound[until_harm - 1].final)
    place = len(judged.outcome) - 1
    latest = sound[place]
    _take_judgement(test, judged, columns.z[place], latest.reading)
    test.method = series.method
    lowest_harm_p = float(harm_p[: place + 1].min())
    test.harm_p_value = min(lowest_harm_p, test.harm_p_value or 1.0)
    if test.harm_level is not None and test.harm_p_value <= test.harm_level:
        _take_harm(test, columns, place, latest.reading)
    lines = zip(
        columns.z.tolist(),
        judged.win_z.tolist(),
        judged.stop_z.tolist(),
        strict=False,  # the judgement stops at the look that ends the arm
    )
    scored = _by_look(sound, columns, lines)
    return _note(test, _through(looks, latest, test), scored)


def score_other(test: Test, looks: list[Look], series: Series | None) -> list[PointRow]:
    """Take looks until one finds a gain or a harm, or the plan ends.

    The test is two-sided. Its outcome stays "running" if neither is found, as it ends with its arm.
    """
    looks = up_to_end(test, looks)
    sound = _sound(looks)
    if series is None or not sound:
        return _note(test, looks, {})
    test.method = series.method
    if test.plan is None:
        nearer_tail = min(_tails(test, sound[-1].reading))
        sides = 1 if test.across else 2
        test.p_value = min(nearer_tail * sides, 1.0)
        test.outcome = "no change"
        return _note(test, looks, _at_one_look(test, sound[-1]))
    assert test.level is not None
    columns = _Columns(test, test.plan, sound)
    better_p = columns.anytime_p(worse=False)
    worse_p = columns.anytime_p(worse=True)
    p_values = 2 * np.minimum(better_p, worse_p) / _side_share(test)
    last = _through_first(p_values <= test.level) - 1
    lowest_p = float(p_values[: last + 1].min())
    test.p_value = min(lowest_p, test.p_value or 1.0)
    test.progress = float(columns.progress[last])
    each_side = test.level / 2 * _side_share(test)
    test.interval = columns.interval(sound[last].reading, each_side, last)
    if test.p_value <= test.level:
        test.outcome = "gain" if better_p[last] < worse_p[last] else "harm"
    taken = _through(looks, sound[last], test)
    return _note(test, taken, _by_look(sound, columns))


def breach_day(test: Test, looks: list[Look], level: float) -> float:
    """The day of the first look at which a guardrail is breached, or infinity.

    It changes nothing, so an arm can ask it before it takes any look.
    """
    sound = _sound(looks)
    if not sound:
        return math.inf
    if test.plan is None:
        harm_p = np.array([_tails(test, look.reading)[1] for look in sound])
    else:
        harm_p = _Columns(test, test.plan, sound).anytime_p(worse=True, ends=False)
    breached = harm_p <= level
    if not breached.any():
        return math.inf
    return sound[int(breached.argmax())].day


def score_guardrail(
    test: Test, looks: list[Look], series: Series | None, level: float, plain: bool
) -> list[PointRow]:
    """Take all the looks, and find the guardrail "breached" or "clear".

    Args:
        level: One-sided, for a harm. It is shared among the looks.
        plain: Judge the latest look as if it were the only one, as when it ends the arm.
    """
    sound = _sound(looks)
    lines: dict[int, PointRow] = {}
    if test.plan is None:
        lines = _at_one_look(test, sound[-1]) if sound else {}
    elif sound:
        columns = _Columns(test, test.plan, sound)
        lines = _by_look(sound, columns)
        last = len(sound) - 1
        test.progress = float(columns.progress[last])
        harm_p = columns.anytime_p(worse=True, ends=False)
        test.p_value = float(harm_p[last])
        test.interval = columns.interval(sound[last].reading, level, last, ends=False)
    points = _note(test, looks, lines)
    if test.last is None or not (sound or plain):
        return points
    if plain or test.plan is None:
        test.p_value = _tails(test, test.last)[1]
        own = series if sound else None
        test.interval = _exact_interval(test, own, test.last, level, level)
    test.level = level
    if series is not None:
        test.method = series.method
    # Across arms there is no control to fall below.
    breached = test.p_value is not None and test.p_value <= level and not test.across
    test.outcome = "breached" if breached else "clear"
    return points


def up_to_end(test: Test, looks: list[Look]) -> list[Look]:
    """The looks up to the first sound one at the test's declared end."""
    last = test.last
    if last is not None and has_ended(test.plan, last.units, last.day):
        return []
    for count, look in enumerate(looks, 1):
        if look.objection is None and look.at_end:
            return looks[:count]
    return looks


def interval_at(test: Test, series: Series | None, level: float) -> Interval | None:
    """An ended test's interval. Each end is at the level at which its side finds an effect."""
    ends = test.interval
    if test.plan is None and test.last is not None and not test.across:
        if test.role == "primary":
            worse_level, better_level = level, test.harm_level or level
        else:
            worse_level = better_level = level / 2
        ends = _exact_interval(test, series, test.last, worse_level, better_level)
    return opened(ends)


def forget_looks(test: Test) -> None:
    """Begin a test's path anew after a restatement, at what is left of its level.

    The old looks had their chance to win, so the primary test loses the share that they spent. A
    test of the side account loses half: see `_side_share`.
    """
    assert test.last is not None
    if test.plan is not None and test.role == "primary":
        spent = float(test.plan.spent(test.progress or 0.0))
        test.unspent *= 1 - spent
    test.restatements += 1
    test.since = known(test.last.day)
    test.last = test.held = test.carried = test.reason = test.interval = None
    test.p_value = test.harm_p_value = test.progress = None
    test.win_z = test.win_chance = test.more_units = None


class _Columns:
    """Sound looks as arrays. Scores are signed so that positive is better.

    Attributes:
        better_z: The score of the p-value for a gain, as `worse_z` is of that for a harm.
        progress: Each look's size as a share of the plan.
        share: The same as a share of the longest that the test may run.
        at_end: True at the first look that reaches the declared end.
    """

    def __init__(self, test: Test, plan: Plan, looks: list[Look]) -> None:
        self._test = test
        readings = [look.reading for look in looks]
        self.units = np.array([reading.units for reading in readings], float)
        self.day = np.array([look.day for look in looks], float)
        self.std_error = np.array([reading.std_error for reading in readings], float)
        rise_p = [reading.p_greater for reading in readings]
        fall_p = [reading.p_less for reading in readings]
        tails = [rise_p, fall_p] if test.side > 0 else [fall_p, rise_p]
        scores = -special.ndtri(np.array(tails))
        scores = np.minimum(np.maximum(scores, -LARGEST_Z), LARGEST_Z)
        self.better_z, self.worse_z = scores
        # The smaller tail keeps its digits, so it gives the score that is shown.
        self.z = np.where(self.worse_z > self.better_z, -self.worse_z, self.better_z)
        self.progress = plan.progress(self.units, self.day)
        self.share = self.progress / plan.longest
        self.at_end = np.zeros(len(looks), bool)
        for place, look in enumerate(looks):
            if look.at_end:
                self.at_end[place] = True
                break

    def anytime_p(self, worse: bool, ends: bool = True) -> Floats:
        """Each look's p-value for a harm (`worse`) or a gain, allowing for the looks before it.

        With `ends`, the look at the declared end gets all that is left of the level.
        """
        scores = self.worse_z if worse else self.better_z
        return stopping.anytime_p(scores, self.share, self.at_end & ends)

    def interval(
        self, reading: Reading, level: float, place: int, ends: bool = True
    ) -> StoredInterval | None:
        """The interval at one look, with `level` for each side, allowing for the other looks."""
        at_end = ends and self.at_end[place]
        line = float(stopping.anytime_z(level, self.share[place], at_end))
        return _interval(self._test, reading, float(self.z[place]), line, line)


def _sound(looks: list[Look]) -> list[Look]:
    """The looks that count: those to which `sift` had no objection."""
    return [look for look in looks if look.objection is None]


def _score_once(test: Test, look: Look, series: Series) -> list[PointRow]:
    """With one look the p-values need no level, so the ledger is left to find a win or a harm."""
    if look.objection is not None:
        return _note(test, [look], {})
    better, test.harm_p_value = _tails(test, look.reading)
    test.p_value = better if test.can_win else 1.0
    test.method = series.method
    test.ranking = series.ranking
    test.outcome = "no win"
    return _note(test, [look], _at_one_look(test, look))


def _judge(
    test: Test, plan: Plan, columns: _Columns, count: int, final: bool
) -> stopping.Judgement:
    """What the stopping rule makes of the first `count` looks, up to one that ends the arm."""
    z = columns.z if test.can_win else np.minimum(columns.z, 0.0)
    looks = stopping.Looks(
        z[:count],
        columns.units[:count],
        columns.day[:count],
        columns.std_error[:count],
    )
    return stopping.judge(plan, test.level_left, test.effect_prior, looks, test.carried, final)


def _take_judgement(test: Test, judged: stopping.Judgement, z: float, reading: Reading) -> None:
    """Copy the stopping rule's word on its last look into the test.

    The ledger decides by p ≤ level, so the p-value is kept on the side of the level that the
    outcome is on, whatever the rounding.
    """
    assert test.level is not None
    test.outcome = _OUTCOMES[int(judged.outcome[-1])]
    p_value = min(float(judged.p_value[-1]) / test.unspent, 1.0)
    if test.outcome == "win":
        test.p_value = min(p_value, test.level)
    else:
        test.p_value = max(p_value, math.nextafter(test.level, 1))
    test.progress = float(judged.progress[-1])
    test.win_z = _finite(judged.win_z[-1])
    if test.running:
        test.carried = judged.carried
        test.win_chance = _finite(judged.win_chance[-1])
        test.more_units = _finite(judged.more_size[-1])
    else:
        test.carried = test.win_chance = test.more_units = None
    # The far end must not show a harm that the side account has not found.
    high_z = max(float(judged.win_z[-1]), -z)
    low_z = float(judged.low_z[-1])
    test.interval = _interval(test, reading, float(z), low_z, high_z)


def _take_harm(test: Test, columns: _Columns, place: int, reading: Reading) -> None:
    """End an arm for the harm found at the look in this `place`."""
    assert test.harm_level is not None
    if test.running:
        # The stopping rule did not end the arm, so it has no p-value for this end.
        test.p_value = 1.0
    test.outcome = "harm"
    test.carried = test.win_chance = test.more_units = None
    test.interval = columns.interval(reading, test.harm_level * _side_share(test), place)


def _side_share(test: Test) -> float:
    """The share of its level that a test for a harm, or of another metric, has after restating."""
    return _KEPT_ON_RESTATING**test.restatements


def _tails(test: Test, reading: Reading) -> tuple[float, float]:
    """The one-sided p-values for a gain and for a harm."""
    if test.side > 0:
        return reading.p_greater, reading.p_less
    return reading.p_less, reading.p_greater


def _interval(
    test: Test, reading: Reading, z: float, worse_z: float, better_z: float
) -> StoredInterval | None:
    """So many errors to each side of the effect. The error is the one that gives the score z.

    Args:
        worse_z: How many errors the interval reaches to the worse side, and `better_z` to the
            better.
    """
    gain = test.side * (reading.effect - test.margin)
    error = gain / z if 1 < abs(z) < LARGEST_Z else reading.std_error
    if not error > 0:
        return None
    worse = gain - worse_z * error
    better = gain + better_z * error
    # Rounding must not put an end on the wrong side of the margin.
    if z <= worse_z:
        worse = min(worse, 0.0)
    if -z <= better_z:
        better = max(better, 0.0)
    ends = sorted(test.margin + test.side * end for end in (worse, better))
    return [_finite(end) for end in ends]


def _exact_interval(
    test: Test, series: Series | None, reading: Reading, worse_level: float, better_level: float
) -> StoredInterval | None:
    """The interval of the test itself if its source has one, and else the normal one."""
    if not (0 < worse_level < 0.5 and 0 < better_level < 0.5):
        return None
    if series is not None and series.bounds is not None:
        below, above = worse_level, better_level
        if test.side < 0:
            below, above = above, below
        ends = series.bounds(reading.row, below, above)
        if ends is not None and not math.isnan(ends[0] + ends[1]):
            return [_finite(end) for end in ends]
    worse_z, better_z = (-special.ndtri([worse_level, better_level])).tolist()
    return _interval(test, reading, score(test, reading), worse_z, better_z)


def score(test: Test, reading: Reading) -> float:
    """A look's normal score, signed so that positive is better."""
    better, worse = _tails(test, reading)
    z = -special.ndtri(better) if better <= worse else special.ndtri(worse)
    return min(max(float(z), -LARGEST_Z), LARGEST_Z)


def _through_first(crossed: Any) -> int:
    """How many looks there are up to the first that crosses, or in all."""
    if not crossed.any():
        return len(crossed)
    return int(crossed.argmax()) + 1


def _through(looks: list[Look], last: Look, test: Test) -> list[Look]:
    """An ended test has no use for the looks after the one that ended it."""
    if test.running:
        return looks
    place = next(place for place, look in enumerate(looks) if look is last)
    return looks[: place + 1]


def _by_look(sound: list[Look], columns: _Columns, lines: Any = None) -> dict[int, PointRow]:
    """Each look's progress, score and two lines, by the look's identity."""
    if lines is None:
        lines = ((z, None, None) for z in columns.z.tolist())
    rows = zip(sound, columns.progress.tolist(), lines, strict=False)
    return {id(look): (progress, *line) for look, progress, line in rows}


def _at_one_look(test: Test, look: Look) -> dict[int, PointRow]:
    """As `_by_look`, for a test with no plan: it has a score, but no progress or lines."""
    return {id(look): (None, score(test, look.reading), None, None)}


def _note(test: Test, looks: list[Look], scored: dict[int, PointRow]) -> list[PointRow]:
    """Remember the latest look, and give the path's new points.

    Args:
        scored: From `_by_look` or `_at_one_look`. A look that is not in it was passed over.
    """
    points = []
    for look in looks:
        reading = look.reading
        is_repeated_fault = look.objection is not None and reading.repeats(test.held)
        if look.objection is None:
            test.last, test.held = reading, None
        else:
            test.held = replace(reading, early=False) if look.final else reading
        test.reason = look.objection
        if not is_repeated_fault:
            progress, *scores = scored.get(id(look), (None, None, None, None))
            point = (reading.day, reading.units, progress, reading.effect, *scores, look.objection)
            points.append(point)
    return points


def _finite(number: float) -> float | None:
    """None for NaN and infinity, which JSON cannot hold."""
    return float(number) if math.isfinite(number) else None
