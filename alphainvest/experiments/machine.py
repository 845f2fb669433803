"""How new looks move an experiment on. Nothing here reads or writes a ledger.

An arm ends at the first look at which a guardrail is breached, a harm is found, or the stopping
rule ends it, in that order. Its other metrics end with it.
"""

import math
from dataclasses import replace
from functools import partial

from alphainvest.experiments import scoring
from alphainvest.experiments.matching import Matched
from alphainvest.experiments.readings import Data
from alphainvest.experiments.sifting import Look, sift
from alphainvest.experiments.state import State, Test
from alphainvest.experiments.steps import Step
from alphainvest.wording import shown

GUARDRAIL_LEVEL = 0.025
"""One-sided, and shared with no other test: a guardrail wants sensitivity."""
AFTER_WIN_LEVEL = 0.001
"""A breach after a win retracts it, which is dear, so it needs more evidence."""


def advance(state: State, matched: Matched, data: Data, elapsed: float) -> Step:
    """Take the new looks at every arm. The tests must have their levels.

    Args:
        elapsed: Days since the start by the clock, for looks that do not say.
    """
    step = Step()
    for tests in state.arms():
        has_won = tests[0].outcome == "win"
        if has_won or any(test.running for test in tests):
            looks = {
                test.id: sift(test, matched[test.id].readings, data, elapsed)
                for test in tests
                if test.id in matched
            }
            _Arm(tests, matched, looks, step).advance()
    return step


def hold(state: State, matched: Matched) -> None:
    """Note why an experiment whose data allow no test has not started any."""
    for test in state.tests:
        series = matched.get(test.id)
        if series is not None and (reading := series.readings[-1]).problem is not None:
            test.held = replace(reading, early=False)
            test.reason = reading.problem


class _Arm:
    """One arm's tests, with their new looks.

    A table may bring many days at once. They are taken as if they had come one by one, so a breach
    on one day hides the looks after it.
    """

    def __init__(
        self, tests: list[Test], matched: Matched, looks: dict[str, list[Look]], step: Step
    ) -> None:
        self.primary = tests[0]
        self.others = [test for test in tests if test.role == "other"]
        self.guardrails = [test for test in tests if test.role == "guardrail"]
        self.matched = matched
        self.looks = looks
        self.step = step

    def advance(self) -> None:
        end = self._run() if self.primary.running else -math.inf
        if self.primary.outcome == "win":
            self._watch_after_win(end)
        for test in self.others:
            if test.running:
                self._advance_other(test, end)

    def _run(self) -> float:
        """Take looks until the arm ends, and return the day on which it did, or infinity."""
        primary = self.primary
        looks = self.looks.get(primary.id, [])
        for guardrail in self.guardrails:
            self._wait_for(guardrail, looks)
        breach_day = self._first_breach(GUARDRAIL_LEVEL, -math.inf)
        looks = _until(looks, breach_day)
        series = self.matched.get(primary.id)
        self._keep(primary, scoring.score_primary(primary, looks, series))
        end = breach_day if primary.running else _day_of_last(primary, looks)
        for guardrail in self.guardrails:
            # The look that decides is held to the plain test, which is the more sensitive.
            self._score_guardrail(
                guardrail,
                after=-math.inf,
                until=end,
                level=GUARDRAIL_LEVEL,
                plain=not primary.running,
            )
        for guardrail in self.guardrails:
            if guardrail.running and not primary.running:
                guardrail.outcome = "clear"  # it never varied
        if self._veto():
            self.step.veto(primary, end)
        elif not primary.running:
            self._finish(primary, end)
        return end

    def _watch_after_win(self, won: float) -> None:
        """A win can come early, so its guardrails are watched to the end of the plan."""
        if self.primary.plan is None:
            return
        for guardrail in self.guardrails:
            looks = self.looks.get(guardrail.id, [])
            self.looks[guardrail.id] = scoring.up_to_end(guardrail, looks)
        breach_day = self._first_breach(AFTER_WIN_LEVEL, won)
        for guardrail in self.guardrails:
            self._score_guardrail(guardrail, won, breach_day, AFTER_WIN_LEVEL, plain=False)
        if self._veto():
            self.step.give_up(self.primary, "retract", breach_day, harm_too=False)

    def _advance_other(self, test: Test, end: float) -> None:
        """A metric ends with its arm, unless its latest data have a fault that can be corrected."""
        looks = self.looks.get(test.id, [])
        if test.plan is not None and end > -math.inf:
            looks = _until(looks, end)
        series = self.matched.get(test.id)
        self._keep(test, scoring.score_other(test, looks, series))
        if not test.running:
            self._finish(test, _day_of_last(test, looks))
            return
        held = test.held
        can_be_corrected = held and held.problem is not None and not held.early
        if self.primary.running or can_be_corrected:
            return
        day = max(end, looks[-1].day if looks else 0.0)
        if test.last is None:
            test.outcome = "abandoned"
            test.reason = "its arm ended before it had any data"
            self.step.give_up(test, "abandon", day)
        else:
            test.outcome = "no change"
            test.reason = test.held = None
            self._finish(test, day)

    def _finish(self, test: Test, day: float) -> None:
        """Ask the ledger to end a test. Its interval waits for the level that the ledger gives."""
        series = self.matched.get(test.id)
        bounds = partial(scoring.interval_at, test, series)
        self.step.finish(test, day, bounds)

    def _wait_for(self, guardrail: Test, looks: list[Look]) -> None:
        """No look decides an arm unless each guardrail has had a sound one that is as recent."""
        own = self.looks.get(guardrail.id, [])
        by_day = {look.day: look for look in own}
        for look in looks:
            beside = by_day.get(look.day)
            if beside is None:
                stored = guardrail.last
                current = stored is not None and (
                    stored.day >= look.reading.day or stored.units >= look.reading.units
                )
                problem = None if current else "it has no data for this look"
            else:
                problem = None if beside.reading.early else beside.objection
            if problem is not None and look.objection is None:
                look.objection = f"waiting for the guardrail {shown(guardrail.metric)}: {problem}"

    def _first_breach(self, level: float, after: float) -> float:
        """The first day past `after` on which any guardrail is breached, or infinity."""
        days = [
            scoring.breach_day(guardrail, self._watched(guardrail, after, math.inf), level)
            for guardrail in self.guardrails
        ]
        return min(days, default=math.inf)

    def _score_guardrail(
        self, guardrail: Test, after: float, until: float, level: float, plain: bool
    ) -> None:
        looks = self._watched(guardrail, after, until)
        series = self.matched.get(guardrail.id)
        self._keep(guardrail, scoring.score_guardrail(guardrail, looks, series, level, plain))

    def _watched(self, guardrail: Test, after: float, until: float) -> list[Look]:
        """A guardrail's new looks past the day `after`, up to and with the day `until`."""
        return [look for look in self.looks.get(guardrail.id, []) if after < look.day <= until]

    def _veto(self) -> bool:
        """Mark the arm as vetoed if a guardrail is breached, and say whether one is."""
        breached = [test.metric for test in self.guardrails if test.outcome == "breached"]
        if breached:
            self.primary.outcome = "vetoed"
            self.primary.reason = f"the guardrail {shown(breached[0])} was breached"
            self.primary.win_chance = self.primary.more_units = None
        return bool(breached)

    def _keep(self, test: Test, points: list[scoring.PointRow]) -> None:
        """Add a test's new points to the path that the step will store."""
        if points:
            self.step.path.setdefault(test.id, []).extend(points)


def _day_of_last(test: Test, looks: list[Look]) -> float:
    """The day of the test's latest look that counted; infinity if that is not among these."""
    days = (look.day for look in looks if look.reading is test.last)
    return next(days, math.inf)


def _until(looks: list[Look], day: float) -> list[Look]:
    if day == math.inf:
        return looks
    return [look for look in looks if look.day <= day]
