"""The learner of experiments on a ledger: what it reads, when it is fitted and how it is kept.

A model is fitted when an arm with looks starts and enough tests have ended since the last fit. It
is stored as a note. Each arm keeps the prior and the weight that it got, so nothing is ever fitted
again to verify a stream or to go on with a test.
"""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import orjson
from scipy import special

from alphainvest.ab.results import Results
from alphainvest.context.outcomes import SAMPLE, Outcome, OutcomeModel, Outlook, is_due
from alphainvest.errors import InputError
from alphainvest.experiments.readings import Reading, Series
from alphainvest.experiments.sources import Scheduled, of_results
from alphainvest.stopping import Plan
from alphainvest.stream.awaitable import off_the_event_loop
from alphainvest.stream.events import EXPERIMENT_MODEL, load, note_step
from alphainvest.stream.models import FitNeeded
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import StoredTest, by_test
from alphainvest.wording import shown

_SIZES = ("planned_size", "units")
"""Context keys that the model takes as the test's size, in order of preference."""
_SURE = 1e-30


@dataclass(frozen=True)
class _Note:
    """A stored model. Its JSON is a stored format.

    Attributes:
        model: What `OutcomeModel.store` gave.
        ended: How many of the stream's tests had ended when it was fitted.
        history: How many outcomes the history has.
        history_note: The number of the note whose data are the history.
        history_hash: Tells whether a history that is given again is the same.
    """

    model: Mapping[str, Any]
    ended: int = 0
    history: int = 0
    history_note: int | None = None
    history_hash: str = ""


class Learner:
    """The latest model of a stream, for the length of one write."""

    def __init__(self, pending: PendingWrite) -> None:
        self._pending = pending
        self._note = _Note(OutcomeModel().store())
        if count := pending.tally.experiment_models:
            event = pending.snapshot.note(note_step(EXPERIMENT_MODEL, count - 1))
            self._note = _Note(**load(event.detail))
        self._model = OutcomeModel.load(self._note.model)

    def is_due(self, unsent: int) -> bool:
        """Whether to fit, counting `unsent` endings that the write is about to get.

        A rule that does not learn gets no learner here either, unless it was given a history.
        """
        note = self._note
        learns = self._pending.accounts.decider.learner is not None or note.history > 0
        return learns and is_due(note.history + self._ended() + unsent, note.history + note.ended)

    def fit(self) -> None:
        """Learn from the history and the stream's latest tests, and store the model."""
        history = []
        if (number := self._note.history_note) is not None:
            stored = self._pending.snapshot.note(note_step(EXPERIMENT_MODEL, number)).data or b""
            history = [Outcome(*each) for each in orjson.loads(_unpacked(stored))]
        self._fit(history, None)

    def take_history(self, history: Sequence[Outcome]) -> None:
        """Start from past experiments, in place of any that were given before."""
        text = orjson.dumps([tuple(outcome) for outcome in history])
        digest = hashlib.sha256(text).hexdigest()[:32]
        if digest != self._note.history_hash:
            number = self._pending.tally.experiment_models
            self._note = replace(
                self._note, history=len(history), history_note=number, history_hash=digest
            )
            self._fit(history, zlib.compress(text))

    def outlook(self, context: Mapping[str, Any], plan: Plan) -> Outlook:
        """The prior and the weight of an arm that starts now."""
        return self._model.outlook(_facts(context), plan.size, plan.longest)

    def _ended(self) -> int:
        return self._pending.tally.tests - self._pending.tally.running

    def _fit(self, history: Sequence[Outcome], data: bytes | None) -> None:
        pending = self._pending
        if not pending.may_fit:
            raise FitNeeded
        last = pending.tally.tests
        events = pending.snapshot.at_positions([*range(max(last - SAMPLE, 0) + 1, last + 1)])
        tests = sorted(by_test(events).values(), key=lambda test: test.opening.seq)
        own = [outcome for outcome in map(_of_stored, tests) if outcome is not None]
        self._model = off_the_event_loop(lambda: OutcomeModel.fit([*history, *own]))
        self._note = replace(self._note, model=self._model.store(), ended=self._ended())
        pending.add_note(
            EXPERIMENT_MODEL, pending.tally.experiment_models, asdict(self._note), data
        )


def read_history(history: Results, table: Iterable[Scheduled]) -> list[Outcome]:
    """The outcomes of past experiments, for a learner that is to serve those of `table`."""
    past = list(of_results(history))
    _check_apart(past, table)
    return outcomes_of(past)


def outcomes_of(table: Iterable[Scheduled]) -> list[Outcome]:
    """Where each arm of some past experiments ended, on its primary metric."""
    outcomes = []
    for _, series, last in _last_looks(table):
        p_gain, p_harm = last.p_greater, last.p_less
        if series.lower_is_better:
            p_gain, p_harm = p_harm, p_gain
        z = float(special.ndtri(max(min(p_gain, p_harm, 0.5), _SURE)))
        units = last.units if last.units > 0 else None
        size = series.planned_size or units
        progress = units / size if units and size else 1.0
        outcomes.append(
            Outcome(_facts(series.context), size, -z if p_gain < p_harm else z, progress)
        )
    if not outcomes:
        raise InputError("the history has no arm with a signed result against a control")
    return outcomes[-SAMPLE:]


def _check_apart(history: Iterable[Scheduled], table: Iterable[Scheduled]) -> None:
    """Refuse a history that holds results of the experiments that are to be decided."""
    past = {
        (last.units, last.effect): name for name, _, last in _last_looks(history) if last.effect
    }
    shared = [
        (experiment.name, past[reading.units, reading.effect])
        for experiment in table
        for series in experiment.data.series
        for reading in series.readings
        if (reading.units, reading.effect) in past
    ]
    # Small counts do coincide now and then, so results under other names must be many.
    renamed = len({old for _, old in shared}) > max(len(set(past.values())) / 4, 3)
    for name, old in shared:
        if renamed or name == old:
            raise InputError(
                f"a result of experiment {shown(name)} is in the history too. The history sets "
                "levels, so it must hold only other experiments"
            )


def _last_looks(table: Iterable[Scheduled]) -> Iterator[tuple[str, Series, Reading]]:
    for experiment in table:
        tested = [series for series in experiment.data.series if not series.guardrail]
        for series in tested:
            sound = (each for each in reversed(series.readings) if _is_sound(each))
            last = next(sound, None)
            if series.metric == tested[0].metric and not series.across and last is not None:
                yield experiment.name, series, last


def _is_sound(reading: Reading) -> bool:
    return reading.problem is None and not math.isnan(reading.p_greater + reading.p_less)


def _of_stored(test: StoredTest) -> Outcome | None:
    """None for a test that has not finished, was retracted, or has no signed effect."""
    ending = test.outcome
    if ending is None or ending.p_value is None or test.retraction is not None:
        return None
    found = load(ending.detail)
    if found.get("higher_is_better") is None or not found.get("std_error") or "effect" not in found:
        return None
    rise = (found["effect"] - found.get("null_value", 0.0)) / found["std_error"]
    context = load(test.opening.context)
    known = {**context, **load(test.opening.detail)}
    sizes = (known[key] for key in _SIZES if isinstance(known.get(key), int | float))
    size = next((size for size in sizes if size > 0), None)
    z = rise if found["higher_is_better"] else -rise
    return Outcome(_facts(context), size, z, found.get("progress") or 1.0)


def _facts(context: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in context.items() if key not in _SIZES}


def _unpacked(stored: bytes) -> bytes:
    """An imported file could hold anything, so the size is bounded."""
    return zlib.decompressobj().decompress(stored, 2**28)
