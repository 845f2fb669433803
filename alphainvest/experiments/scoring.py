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
from alphainvest.stopping.layout import Floats

PointRow = tuple[Any, ...]
"""A `Point`'s fields from `day` on."""

_OUTCOMES: dict[int, Outcome] = {
    stopping.GO_ON: "running",
    stopping.WIN: "win",
    stopping.STOP: "stopped",
    stopping.END: "no win",
}
_LARGEST_Z = 37.0
_KEPT_ON_RESTATING = 0.5
"""Before its end, a test of the side account or a guardrail spends under half of its level."""


def score_primary(test: Test, looks: list[Look], series: Series | None) -> list[PointRow]:
    """Take looks until one finds a harm, or the stopping rule ends the arm."""
    if series is None or not looks:
        return []
    if test.plan is None:
        return _score_once(test, looks[-1], series)
    sound = [look for look in looks if look.objection is None]
    if not sound:
        return _note(test, looks, {})
    columns = _Columns(test, test.plan, sound)
    harm = columns.anytime_p(worse=True) / _side_share(test)
    count = _through_first(harm <= (test.harm_level or 0.0))
    judged = _judge(test, test.plan, columns, count, sound[count - 1].final)
    count = len(judged.outcome)
    _take_judgement(test, judged, columns.z[count - 1], sound[count - 1].reading)
    test.method = series.method
    test.harm_p_value = min(float(harm[:count].min()), test.harm_p_value or 1.0)
    if test.harm_level is not None and test.harm_p_value <= test.harm_level:
        _take_harm(test, columns, count - 1, sound[count - 1].reading)
    lines = zip(columns.z.tolist(), judged.win_z.tolist(), judged.stop_z.tolist(), strict=False)
    return _note(test, _through(looks, sound[count - 1], test), _by_look(sound, columns, lines))


def score_other(test: Test, looks: list[Look], series: Series | None) -> list[PointRow]:
    """Take looks until one finds a gain or a harm, or the plan ends."""
    looks = up_to_end(test, looks)
    sound = [look for look in looks if look.objection is None]
    if series is None or not sound:
        return _note(test, looks, {})
    test.method = series.method
    if test.plan is None:
        reading = sound[-1].reading
        better, worse = _tails(test, reading)
        test.p_value = min(min(better, worse) * (1 if test.across else 2), 1.0)
        test.outcome = "no change"
        return _note(test, looks, _at_one_look(test, sound[-1]))
    assert test.level is not None
    columns = _Columns(test, test.plan, sound)
    better_p, worse_p = columns.anytime_p(worse=False), columns.anytime_p(worse=True)
    p_values = 2 * np.minimum(better_p, worse_p) / _side_share(test)
    last = _through_first(p_values <= test.level) - 1
    test.p_value = min(float(p_values[: last + 1].min()), test.p_value or 1.0)
    test.progress = float(columns.progress[last])
    line = columns.line(test.level / 2 * _side_share(test), last)
    test.interval = _interval(test, sound[last].reading, float(columns.z[last]), line, line)
    if test.p_value <= test.level:
        test.outcome = "gain" if better_p[last] < worse_p[last] else "harm"
    return _note(test, _through(looks, sound[last], test), _by_look(sound, columns))


def breach_day(test: Test, looks: list[Look], level: float) -> float:
    """The day of the first look at which a guardrail is breached, or infinity."""
    sound = [look for look in looks if look.objection is None]
    if not sound:
        return math.inf
    if test.plan is None:
        breached = np.array([_tails(test, look.reading)[1] <= level for look in sound])
    else:
        breached = _Columns(test, test.plan, sound).anytime_p(worse=True, ends=False) <= level
    return sound[int(breached.argmax())].day if breached.any() else math.inf


def score_guardrail(
    test: Test, looks: list[Look], series: Series | None, level: float, plain: bool
) -> list[PointRow]:
    """Take all the looks. With `plain`, the latest is judged as if it were the only one."""
    sound = [look for look in looks if look.objection is None]
    lines: dict[int, PointRow] = {}
    if test.plan is None:
        lines = _at_one_look(test, sound[-1]) if sound else {}
    elif sound:
        columns = _Columns(test, test.plan, sound)
        lines = _by_look(sound, columns)
        test.progress = float(columns.progress[-1])
        test.p_value = float(columns.anytime_p(worse=True, ends=False)[-1])
        line = columns.line(level, len(sound) - 1, ends=False)
        test.interval = _interval(test, sound[-1].reading, float(columns.z[-1]), line, line)
    points = _note(test, looks, lines)
    if test.last is None or not (sound or plain):
        return points
    if plain or test.plan is None:
        test.p_value = _tails(test, test.last)[1]
        own = series if sound else None
        test.interval = _exact_interval(test, own, test.last, level, level)
    test.level, test.method = level, series.method if series else test.method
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
        if look.objection is None and has_ended(test.plan, look.reading.units, look.day):
            return looks[:count]
    return looks


def interval_at(test: Test, series: Series | None, level: float) -> Interval | None:
    """An ended test's interval. Each end is at the level at which its side finds an effect."""
    ends = test.interval
    if test.plan is None and test.last is not None and not test.across:
        better_level = test.harm_level or level
        levels = (level, better_level) if test.role == "primary" else (level / 2, level / 2)
        ends = _exact_interval(test, series, test.last, *levels)
    return opened(ends)


def forget_looks(test: Test) -> None:
    """Begin a test's path anew, at what is left of its level."""
    assert test.last is not None
    if test.plan is not None and test.role == "primary":
        test.unspent *= 1 - float(test.plan.spent(test.progress or 0.0))
    test.restatements += 1
    test.since = known(test.last.day)
    test.last = test.held = test.carried = test.reason = test.interval = None
    test.p_value = test.harm_p_value = test.progress = None
    test.win_z = test.win_chance = test.more_units = None


class _Columns:
    """Sound looks as arrays. Scores are signed so that positive is better."""

    def __init__(self, test: Test, plan: Plan, looks: list[Look]) -> None:
        rows = [
            (*_tails(test, look.reading), look.reading.units, look.day, look.reading.std_error)
            for look in looks
        ]
        table = np.array(rows).T
        self.units, self.day, self.std_error = table[2:]
        scores = -special.ndtri(table[:2])
        self.better_z, self.worse_z = np.minimum(np.maximum(scores, -_LARGEST_Z), _LARGEST_Z)
        # The smaller tail keeps its digits, so it gives the score that is shown.
        self.z = np.where(self.worse_z > self.better_z, -self.worse_z, self.better_z)
        self.progress = plan.progress(self.units, self.day)
        self.share = self.progress / plan.longest
        self.at_end = np.zeros(len(looks), bool)
        for place, look in enumerate(looks):
            if has_ended(plan, look.reading.units, look.day):
                self.at_end[place] = True
                break

    def anytime_p(self, worse: bool, ends: bool = True) -> Floats:
        scores = self.worse_z if worse else self.better_z
        return stopping.anytime_p(scores, self.share, self.at_end & ends)

    def line(self, level: float, place: int, ends: bool = True) -> float:
        return float(stopping.anytime_z(level, self.share[place], ends and self.at_end[place]))


def _score_once(test: Test, look: Look, series: Series) -> list[PointRow]:
    """With one look the p-values need no level, so the ledger is left to find a win or a harm."""
    if look.objection is not None:
        return _note(test, [look], {})
    better, test.harm_p_value = _tails(test, look.reading)
    test.p_value = better if test.can_win else 1.0
    test.method, test.ranking = series.method, series.ranking
    test.outcome = "no win"
    return _note(test, [look], _at_one_look(test, look))


def _judge(
    test: Test, plan: Plan, columns: _Columns, count: int, final: bool
) -> stopping.Judgement:
    assert test.level is not None
    z = columns.z if test.can_win else np.minimum(columns.z, 0.0)
    looks = stopping.Looks(
        z[:count], columns.units[:count], columns.day[:count], columns.std_error[:count]
    )
    prior = stopping.Prior(*test.prior or ())
    level = max(test.level * test.unspent, 1e-300)
    return stopping.judge(plan, level, prior, looks, test.carried, final)


def _take_judgement(test: Test, judged: stopping.Judgement, z: float, reading: Reading) -> None:
    assert test.level is not None
    test.outcome = _OUTCOMES[int(judged.outcome[-1])]
    p_value = min(float(judged.p_value[-1]) / test.unspent, 1.0)
    if test.outcome == "win":
        test.p_value = min(p_value, test.level)
    else:
        test.p_value = max(p_value, math.nextafter(test.level, 1))
    test.progress, test.win_z = float(judged.progress[-1]), _finite(judged.win_z[-1])
    test.carried = judged.carried if test.running else None
    test.win_chance = _finite(judged.win_chance[-1]) if test.running else None
    test.more_units = _finite(judged.more_size[-1]) if test.running else None
    # The far end must not show a harm that the side account has not found.
    high_z = max(float(judged.high_z[-1]), -z)
    test.interval = _interval(test, reading, float(z), float(judged.low_z[-1]), high_z)


def _take_harm(test: Test, columns: _Columns, place: int, reading: Reading) -> None:
    assert test.harm_level is not None
    if test.running:
        # The stopping rule did not end the arm, so it has no p-value for this end.
        test.p_value = 1.0
    test.outcome = "harm"
    test.carried = test.win_chance = test.more_units = None
    line = columns.line(test.harm_level * _side_share(test), place)
    test.interval = _interval(test, reading, float(columns.z[place]), line, line)


def _side_share(test: Test) -> float:
    return _KEPT_ON_RESTATING**test.restatements


def _tails(test: Test, reading: Reading) -> tuple[float, float]:
    """The one-sided p-values for a gain and for a harm."""
    if test.side > 0:
        return reading.p_greater, reading.p_less
    return reading.p_less, reading.p_greater


def _interval(
    test: Test, reading: Reading, z: float, worse_z: float, better_z: float
) -> list[float | None] | None:
    """So many errors to each side of the effect. The error is the one that gives the score z."""
    gain = test.side * (reading.effect - test.margin)
    error = gain / z if 1 < abs(z) < _LARGEST_Z else reading.std_error
    if not error > 0:
        return None
    worse, better = gain - worse_z * error, gain + better_z * error
    # Rounding must not put an end on the wrong side of the margin.
    worse = min(worse, 0.0) if z <= worse_z else worse
    better = max(better, 0.0) if -z <= better_z else better
    ends = sorted(test.margin + test.side * end for end in (worse, better))
    return [_finite(end) for end in ends]


def _exact_interval(
    test: Test, series: Series | None, reading: Reading, worse_level: float, better_level: float
) -> list[float | None] | None:
    """The interval of the test itself if its source has one, and else the normal one."""
    if not (0 < worse_level < 0.5 and 0 < better_level < 0.5):
        return None
    if series is not None and series.bounds is not None:
        below, above = (worse_level, better_level)[:: test.side]
        ends = series.bounds(reading.row, below, above)
        if ends is not None and not math.isnan(ends[0] + ends[1]):
            return [_finite(end) for end in ends]
    lines = -special.ndtri([worse_level, better_level])
    return _interval(test, reading, score(test, reading), *lines.tolist())


def score(test: Test, reading: Reading) -> float:
    """A look's normal score, signed so that positive is better."""
    better, worse = _tails(test, reading)
    z = -special.ndtri(better) if better <= worse else special.ndtri(worse)
    return min(max(float(z), -_LARGEST_Z), _LARGEST_Z)


def _through_first(crossed: Any) -> int:
    """How many looks there are up to the first that crosses, or in all."""
    return int(crossed.argmax()) + 1 if crossed.any() else len(crossed)


def _through(looks: list[Look], last: Look, test: Test) -> list[Look]:
    """An ended test has no use for the looks after the one that ended it."""
    if test.running:
        return looks
    return looks[: next(place for place, look in enumerate(looks) if look is last) + 1]


def _by_look(sound: list[Look], columns: _Columns, lines: Any = None) -> dict[int, PointRow]:
    """Each look's progress, score and two lines, by the look's identity."""
    if lines is None:
        lines = ((z, None, None) for z in columns.z.tolist())
    rows = zip(sound, columns.progress.tolist(), lines, strict=False)
    return {id(look): (progress, *line) for look, progress, line in rows}


def _at_one_look(test: Test, look: Look) -> dict[int, PointRow]:
    return {id(look): (None, score(test, look.reading), None, None)}


def _note(test: Test, looks: list[Look], scored: dict[int, PointRow]) -> list[PointRow]:
    """Remember the latest look, and give the path's new points."""
    points = []
    for look in looks:
        reading = look.reading
        again = look.objection is not None and reading.repeats(test.held)
        if look.objection is None:
            test.last, test.held = reading, None
        else:
            test.held = replace(reading, early=False) if look.final else reading
        test.reason = look.objection
        if not again:
            progress, *scores = scored.get(id(look), (None, None, None, None))
            points.append(
                (reading.day, reading.units, progress, reading.effect, *scores, look.objection)
            )
    return points


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None
