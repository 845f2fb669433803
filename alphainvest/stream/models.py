"""A stream's models: read from its log, or fitted to a fixed prefix of it."""

import numpy as np

from alphainvest.context.learning import Model, Past
from alphainvest.engine.decider import (
    Decider,
    EventBatch,
    FittedModel,
    fit,
    join_pasts,
    past_in_batch,
)
from alphainvest.stream.accounts import contexts_of, terms_of
from alphainvest.stream.awaitable import off_the_event_loop
from alphainvest.stream.events import (
    CANCEL,
    ENDING,
    MODEL,
    STARTING,
    Tally,
    load,
    note_step,
    shows_dependence,
)
from alphainvest.stream.settings import Setup
from alphainvest.stream.snapshot import Snapshot
from alphainvest_storage.rows import Event

_LEARNT_FROM = ENDING - {CANCEL}
"""A cancelled test never ran, so it says nothing about its context."""


class FitNeeded(Exception):
    """A test needs a model that is not stored yet, and this is no place to fit one.

    It never reaches a user: the ledger lets go of the stream's lock, fits, and tries again.

    Args:
        number: Which of the rule's models. None for one that the write fits itself, once it runs
            with no lock.
    """

    def __init__(self, number: int | None = None) -> None:
        self.number = number


class LoggedModels:
    """The models of one snapshot. Those that had to be fitted gather in `fitted`, to be stored.

    Each model learns from a prefix of the log that its number fixes, so it comes out the same
    whichever writer fits it, and whenever.

    Args:
        tally: That of the snapshot with its added events.
        may_fit: Whether a missing model is fitted. If not, asking for it raises `FitNeeded`.
    """

    def __init__(
        self,
        decider: Decider,
        setup: Setup,
        snapshot: Snapshot,
        tally: Tally,
        may_fit: bool = False,
    ) -> None:
        self._decider = decider
        self._setup = setup
        self._snapshot = snapshot
        self._tally = tally
        self._may_fit = may_fit
        self.fitted: list[FittedModel] = []

    def get(self, number: int, batch: EventBatch | None = None) -> Model:
        """Model `number`, fitted now if need be and allowed.

        The last stored model that was loaded is remembered, as it serves many tests in a row.

        Args:
            batch: The tests that are being decided, some of which the model may have to learn from.
        """
        learner = self._decider.require_learner()
        stored = self._tally.models
        if number >= stored:
            if number >= stored + len(self.fitted):
                self.fit(number, batch)
            return learner.load(self.fitted[number - stored].stored)
        key = (self._decider, self._tally.model_hash, number)
        model = self._setup.models.get(key)
        if model is None:
            model = learner.load(self._stored(number))
            self._setup.models = {key: model}
        return model

    def fit(self, number: int, batch: EventBatch | None = None) -> None:
        """Fit the next model to the log, and to the batch that is about to extend it."""
        if not self._may_fit:
            raise FitNeeded(number)
        learner = self._decider.require_learner()
        past = self._past(number)
        if batch is not None:
            past = join_pasts(past, past_in_batch(learner, number, batch))
        previous = self._previous(number)
        prior = self._setup.load_prior(self._snapshot)
        earlier = prior.past if prior else None
        model = off_the_event_loop(lambda: fit(learner, number, previous, past, earlier))
        self.fitted.append(model)

    def _previous(self, number: int) -> bytes:
        """The model before this one, from which its fit starts. It may not be stored yet."""
        if self.fitted:
            return self.fitted[-1].stored
        return self._stored(number - 1)

    def _stored(self, number: int) -> bytes:
        note = self._snapshot.note(note_step(MODEL, number))
        return note.data or b""

    def _past(self, number: int) -> Past:
        """What model `number` learns from: a sample of the tests that had ended at its cutoff.

        Going by the log's order, and not by what has ended by now, makes the fit repeatable.
        """
        learner = self._decider.require_learner()
        rule = self._decider.rule
        cutoff = learner.refit(number).cutoff
        sample = learner.sample(number)
        logged = sample[sample <= self._tally.tests]
        events = self._snapshot.at_positions([*logged.tolist(), cutoff])
        openings = {event.position: event for event in events if event.kind in STARTING}
        ends = [event for event in events if event.kind in _LEARNT_FROM]
        if cutoff in openings:
            deadline = openings[cutoff].seq
            ends = [event for event in ends if event.seq < deadline]
        ends.sort(key=lambda event: event.position or 0)
        starts = [openings[event.position] for event in ends]
        p_value = np.array([event.p_value for event in ends], float)
        e_value = np.array([event.e_value for event in ends], float)
        terms = np.array([terms_of(event, rule) for event in starts])
        return Past(
            position=np.array([event.position for event in ends], np.int64),
            p_value=rule.values(p_value, e_value),
            terms=terms.reshape(len(ends), len(rule.terms)),
            context=contexts_of(starts),
            dependent=np.array(list(map(_is_dependent, starts, ends)), bool),
            group=np.array([event.group_id for event in starts], object),
        )


def _is_dependent(start: Event, end: Event) -> bool:
    """Whether either event shows that a test was peeked at or lagged. They may be one event."""
    if start.detail and shows_dependence(load(start.detail)):
        return True
    return end is not start and shows_dependence(load(end.detail))
