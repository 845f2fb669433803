"""A stream's models: read from its log, or fitted to a fixed prefix of it."""

import numpy as np

from alphainvest.context.learning import Model, Past
from alphainvest.context.table import Context
from alphainvest.engine.decider import (
    Decider,
    EventBatch,
    FittedModel,
    fit,
    join_pasts,
    past_in_batch,
)
from alphainvest.stream.accounts import terms_of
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
from alphainvest_storage.schema import Event


class FitNeeded(Exception):
    """A test needs a model that is not stored yet, and this is no place to fit one."""

    def __init__(self, number: int) -> None:
        self.number = number


class LoggedModels:
    """The models of one snapshot. Those that had to be fitted gather in `fitted`, to be stored.

    `tally` is that of the snapshot with its added events.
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
        """Model `number`, fitted now if need be and allowed."""
        learner, stored = self._decider.require_learner(), self._tally.models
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
        learner, past = self._decider.require_learner(), self._past(number)
        if batch is not None:
            past = join_pasts(past, past_in_batch(learner, number, batch))
        previous = self.fitted[-1].stored if self.fitted else self._stored(number - 1)
        prior = self._setup.load_prior(self._snapshot)
        earlier = prior.past if prior else None
        self.fitted.append(
            off_the_event_loop(lambda: fit(learner, number, previous, past, earlier))
        )

    def _stored(self, number: int) -> bytes:
        return self._snapshot.note(note_step(MODEL, number)).data or b""

    def _past(self, number: int) -> Past:
        """The logged tests that had ended when the model's cutoff started."""
        learner, rule = self._decider.require_learner(), self._decider.rule
        cutoff, sample = learner.refit(number).cutoff, learner.sample(number)
        events = self._snapshot.at_positions(
            [*sample[sample <= self._tally.tests].tolist(), cutoff]
        )
        openings = {event.position: event for event in events if event.kind in STARTING}
        ends = [event for event in events if event.kind in ENDING and event.kind != CANCEL]
        if cutoff in openings:
            ends = [event for event in ends if event.seq < openings[cutoff].seq]
        ends.sort(key=lambda event: event.position or 0)
        starts = [openings[event.position] for event in ends]
        p_value = np.array([event.p_value for event in ends], float)
        e_value = np.array([event.e_value for event in ends], float)
        terms = np.array([terms_of(event, rule) for event in starts])
        return Past(
            position=np.array([event.position for event in ends], np.int64),
            p_value=rule.values(p_value, e_value),
            terms=terms.reshape(len(ends), len(rule.terms)),
            context=Context.for_fitting([load(event.context) for event in starts]),
            dependent=np.array(list(map(_is_dependent, starts, ends)), bool),
            group=np.array([event.group_id for event in starts], object),
        )


def _is_dependent(start: Event, end: Event) -> bool:
    if start.detail and shows_dependence(load(start.detail)):
        return True
    return end is not start and shows_dependence(load(end.detail))
