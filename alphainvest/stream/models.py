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
from alphainvest.engine.prior import Prior
from alphainvest.stream.advance import from_bytes
from alphainvest.stream.entries import ENDING, HISTORY_STEP, STARTING, load, model_step
from alphainvest.stream.view import View
from alphainvest_storage.schema import Head


class FitNeeded(Exception):
    """A test needs a model that is not stored yet, and this is no place to fit one."""

    def __init__(self, number: int) -> None:
        self.number = number


class Memory:
    """What an open stream remembers between calls. None of it is trusted to be current.

    The history never changes, and a model is remembered under a hash of the stored models, so
    one from a transaction that was rolled back is never taken for another. `head` is the last one
    that this object committed, and `alone` says that nobody else had written just before.
    """

    def __init__(self, has_history: bool) -> None:
        self._has_history = has_history
        self._prior: Prior | None = None
        self.head: Head | None = None
        self.alone = False
        self.model: tuple[tuple[str, int], Model] | None = None

    def prior(self, view: View) -> Prior | None:
        """The separate history that the stream was created with."""
        if self._has_history and self._prior is None:
            self._prior = Prior.load(view.note(HISTORY_STEP).data or b"")
        return self._prior


class LoggedModels:
    """The models of one view. Those that had to be fitted gather in `fitted`, to be stored."""

    def __init__(self, decider: Decider, view: View, memory: Memory, may_fit: bool = False) -> None:
        self._decider, self._view, self._memory, self._may_fit = decider, view, memory, may_fit
        self.fitted: list[FittedModel] = []

    def get(self, number: int, batch: EventBatch | None = None) -> Model:
        """Model `number`, fitted now if need be and allowed."""
        learner, tally = self._decider.require_learner(), self._view.tally()
        if number >= tally.models:
            if number >= tally.models + len(self.fitted):
                self.fit(number, batch)
            return learner.load(self.fitted[number - tally.models].stored)
        key, remembered = (tally.model_hash, number), self._memory.model
        if remembered is None or remembered[0] != key:
            remembered = self._memory.model = key, learner.load(self._stored(number))
        return remembered[1]

    def fit(self, number: int, batch: EventBatch | None = None) -> None:
        """Fit the next model to the log, and to the batch that is about to extend it."""
        if not self._may_fit:
            raise FitNeeded(number)
        learner, past = self._decider.require_learner(), self._past(number)
        if batch is not None:
            past = join_pasts(past, past_in_batch(learner, number, batch))
        previous = self.fitted[-1].stored if self.fitted else self._stored(number - 1)
        prior = self._memory.prior(self._view)
        self.fitted.append(fit(learner, number, previous, past, prior.past if prior else None))

    def _stored(self, number: int) -> bytes:
        return self._view.note(model_step(number)).data or b""

    def _past(self, number: int) -> Past:
        learner, rule, view = self._decider.require_learner(), self._decider.rule, self._view
        cutoff, sample = learner.refit(number).cutoff, learner.sample(number)
        wanted = [*sample[sample <= view.tally().tests].tolist(), cutoff]
        events = view.events(lambda log: log.at_positions(wanted))
        openings = {event.position: event for event in events if event.kind in STARTING}
        limit = openings[cutoff].seq if cutoff in openings else view.head.seq + 1
        ends = [event for event in events if event.kind in ENDING and event.seq < limit]
        ends.sort(key=lambda event: event.position or 0)
        starts = [openings[event.position] for event in ends]
        terms = from_bytes(b"".join(event.data or b"" for event in starts))
        return Past(
            np.array([event.position for event in ends], np.int64),
            rule.values(
                np.array([event.p_value for event in ends], float),
                np.array([event.e_value for event in ends], float),
            ),
            terms.reshape(len(ends), len(rule.terms)),
            Context.from_records([load(event.context) for event in starts]),
        )
