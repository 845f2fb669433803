"""A learner's models for a run that stores nothing."""

from collections.abc import Callable

from alphainvest.context.learning import Learner, Model, Past
from alphainvest.engine.decider import Decider, EventBatch, fit, past_in_batch


class ModelsInMemory:
    """Fits each model when the run reaches it.

    Args:
        history: Other, earlier tests to learn from.
        past: Gives the tests that a model learns from, if they are not all in the batch at hand.
    """

    def __init__(
        self,
        decider: Decider,
        history: Past | None,
        past: Callable[[Learner, int, EventBatch], Past] = past_in_batch,
    ) -> None:
        self.model: Model | None = None
        self._decider = decider
        self._history = history
        self._past = past
        self._number = -1
        self._stored = b""

    def get(self, number: int, batch: EventBatch) -> Model:
        """Model `number`. All earlier events of the batch have run."""
        learner = self._decider.require_learner()
        if self.model is None or number != self._number:
            if number == 0:
                self._stored = learner.initial(self._history)
            else:
                past = self._past(learner, number, batch)
                self._stored = fit(learner, number, self._stored, past, self._history).stored
            self._number = number
            self.model = learner.load(self._stored)
        return self.model
