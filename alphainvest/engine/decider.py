"""Run a rule over events, with the right model in effect for each test."""

import bisect
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from alphainvest.context import learner_for
from alphainvest.context.learning import Groups, Learner, Model, Past
from alphainvest.context.table import Context
from alphainvest.errors import InputError
from alphainvest.records import Progress
from alphainvest.rules import Rule
from alphainvest.rules.events import KINDS, START, Bools, Floats, Ints, Tests

_CHUNK = 50_000
_log = logging.getLogger("alphainvest")


@dataclass(frozen=True, slots=True)
class EventBatch:
    """Events and their tests: first `carried` that started earlier, then new ones in order.

    Attributes:
        dependent: For each test that ends here, what `Past.dependent` is to say; None for none.
        group: The same for `Past.group`.
    """

    events: Ints
    tests: Tests
    context: Context
    carried: int = 0
    dependent: Bools | None = None
    group: Groups | None = None


@dataclass(frozen=True)
class FittedModel:
    """A model's stored form. After a failed fit it is the previous model, and `error` says why."""

    stored: bytes
    error: str | None = None


class Models(Protocol):
    """Where a run finds its models."""

    def get(self, number: int, batch: EventBatch) -> Model:
        """Model `number`, fitted now if need be. All earlier events of the batch have run."""


class Decider:
    """A rule with its learner, if it has one."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.learner: Learner | None = learner_for(rule)
        self._defaults = np.array(list(rule.terms.values()), float)
        self._column = {name: j for j, name in enumerate(rule.terms)}
        self._firsts: tuple[int, ...] = (1,)

    def require_learner(self) -> Learner:
        """The learner, for work that makes no sense without one."""
        if self.learner is None:
            raise InputError(f"{self.rule.name} does not learn, so it takes no history")
        return self.learner

    def new_tests(self, position: Ints, value: Floats, inputs: Mapping[str, Floats]) -> Tests:
        """Rows for a run. Inputs that the rule has no term for are left out, as are their NaNs."""
        count = len(position)
        terms = np.repeat(self._defaults[None], count, axis=0)
        for name, values in inputs.items():
            if name in self._column:
                np.copyto(terms[:, self._column[name]], values, where=~np.isnan(values))
        return Tests(
            position, value, np.zeros(count), np.zeros(count), np.zeros(count, bool), terms
        )

    def model_number(self, position: int) -> int:
        """Which model serves the test at this position."""
        return bisect.bisect_right(self._schedule(position), position) - 1

    def run(
        self, state: Floats, batch: EventBatch, models: Models, progress: Progress | None = None
    ) -> tuple[Floats, Floats]:
        """The new state, and the wealth after each event. The results are in `batch.tests`."""
        events, tests = batch.events, batch.tests
        wealth = np.empty(len(events))
        if self.learner is None or batch.carried == len(tests):
            return self.rule.run(state, events, tests, wealth), wealth
        starts = np.flatnonzero(events & START)
        row, done = batch.carried, 0
        while row < len(tests):
            position = int(tests.position[row])
            number = self.model_number(position)
            until_next_model = self._schedule(position)[number + 1] - position
            end = min(len(tests), row + _CHUNK, row + until_next_model)
            rows = slice(row, end)
            model = models.get(number, batch)
            model.fill(tests.position[rows], batch.context.take(rows), tests.terms[rows])
            stop = int(starts[end - batch.carried]) if end < len(tests) else len(events)
            state = self.rule.run(state, events[done:stop], tests, wealth[done:stop])
            row, done = end, stop
            if progress:
                progress(row, len(tests))
        return state, wealth

    def _schedule(self, position: int) -> tuple[int, ...]:
        """The first position of each model, up to one that serves only after `position`."""
        firsts = self._firsts
        while self.learner is not None and firsts[-1] <= position:
            firsts = self._firsts = (*firsts, self.learner.refit(len(firsts)).first)
        return firsts


def fit(
    learner: Learner, number: int, previous: bytes, past: Past, history: Past | None
) -> FittedModel:
    """Fit a model. Any earlier model is as valid as a new one, so a failure costs only power."""
    try:
        stored = learner.fit(number, previous, past, history)
        learner.load(stored)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"[:500]
        _log.warning("fitting model %d failed, so the previous one stays (%s)", number, reason)
        return FittedModel(previous, reason)
    return FittedModel(stored)


def past_in_batch(learner: Learner, number: int, batch: EventBatch) -> Past:
    """The tests of a batch that model `number` learns from."""
    tests, events = batch.tests, batch.events
    cutoff = learner.refit(number).cutoff - int(tests.position[batch.carried])
    before = events[: np.flatnonzero(events & START)[cutoff]] if cutoff >= 0 else events[:0]
    ended = np.zeros(len(tests), bool)
    ended[before[before % KINDS != START] // KINDS] = True
    rows = np.flatnonzero(ended & np.isin(tests.position, learner.sample(number), kind="table"))
    return Past(
        position=tests.position[rows],
        p_value=tests.value[rows],
        terms=tests.terms[rows],
        context=batch.context.take(rows),
        dependent=None if batch.dependent is None else batch.dependent[rows],
        group=None if batch.group is None else batch.group[rows],
    )


def join_pasts(first: Past, second: Past) -> Past:
    """The tests of both, in order of start."""
    position = np.concatenate([first.position, second.position])
    order = np.argsort(position)
    return Past(
        position[order],
        np.concatenate([first.p_value, second.p_value])[order],
        np.concatenate([first.terms, second.terms])[order],
        Context.concat([first.context, second.context]).take(order),
        np.concatenate([_dependent(first), _dependent(second)])[order],
        np.concatenate([_group(first), _group(second)])[order],
    )


def _dependent(past: Past) -> Bools:
    return np.zeros(len(past.position), bool) if past.dependent is None else past.dependent


def _group(past: Past) -> Groups:
    return np.full(len(past.position), None) if past.group is None else past.group
