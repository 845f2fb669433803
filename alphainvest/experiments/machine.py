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
        if tests[0].outcome in ("running", "win") or any(test.running for test in tests):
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
            test.held, test.reason = replace(reading, early=False), reading.problem


class _Arm:
    """One arm's tests, with their new looks."""

    def __init__(
        self, tests: list[Test], matched: Matched, looks: dict[str, list[Look]], step: Step
    ) -> None:
        self.primary = tests[0]
        self.others = [test for test in tests if test.role == "other"]
        self.guardrails = [test for test in tests if test.role == "guardrail"]
        self.matched, self.looks, self.step = matched, looks, step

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
        self._keep(primary, scoring.score_primary(primary, looks, self.matched.get(primary.id)))
        end = breach_day if primary.running else self._day_of_last(looks)
        for guardrail in self.guardrails:
            # The look that decides is held to the plain test, which is the more sensitive.
            self._score_guardrail(guardrail, -math.inf, end, GUARDRAIL_LEVEL, not primary.running)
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
        self._keep(test, scoring.score_other(test, looks, self.matched.get(test.id)))
        if not test.running:
            self._finish(test, self._day_of_last(looks, test))
            return
        held = test.held
        if self.primary.running or (held and held.problem is not None and not held.early):
            return
        day = max(end, looks[-1].day if looks else 0.0)
        if test.last is None:
            test.outcome, test.reason = "abandoned", "its arm ended before it had any data"
            self.step.give_up(test, "abandon", day)
        else:
            test.outcome, test.reason, test.held = "no change", None, None
            self._finish(test, day)

    def _finish(self, test: Test, day: float) -> None:
        self.step.finish(test, day, partial(scoring.interval_at, test, self.matched.get(test.id)))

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
        return [look for look in self.looks.get(guardrail.id, []) if after < look.day <= until]

    def _veto(self) -> bool:
        breached = [test.metric for test in self.guardrails if test.outcome == "breached"]
        if breached:
            self.primary.outcome = "vetoed"
            self.primary.reason = f"the guardrail {shown(breached[0])} was breached"
            self.primary.win_chance = self.primary.more_units = None
        return bool(breached)

    def _day_of_last(self, looks: list[Look], test: Test | None = None) -> float:
        last = (test or self.primary).last
        return next((look.day for look in looks if look.reading is last), math.inf)

    def _keep(self, test: Test, points: list[scoring.PointRow]) -> None:
        if points:
            self.step.path.setdefault(test.id, []).extend(points)


def _until(looks: list[Look], day: float) -> list[Look]:
    return looks if day == math.inf else [look for look in looks if look.day <= day]
