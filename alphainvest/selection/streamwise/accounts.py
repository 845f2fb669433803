"""What decides the candidates: a rule in memory, or a stored stream."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from alphainvest.context.learning import Learner, Past
from alphainvest.context.table import Context
from alphainvest.engine.decider import Decider, EventBatch
from alphainvest.engine.fitted import ModelsInMemory
from alphainvest.errors import ConflictError, InputError, NotFoundError
from alphainvest.inputs.names import CONTEXT_PREFIX
from alphainvest.inputs.table import check_tests
from alphainvest.records import Guarantee
from alphainvest.regression.encoding import Floats
from alphainvest.rules import make_rule, rule_class
from alphainvest.rules.events import KINDS, TEST, Usage
from alphainvest.selection.streamwise.candidates import Facts
from alphainvest.wording import shown

if TYPE_CHECKING:
    from alphainvest.stream import Stream

DEFAULT_RULE = "cautious"
"""It keeps the FDR although each test depends on which earlier candidates entered."""
_PRODUCTS_AHEAD = 200
"""The horizon allows for this many products, as their number is not known beforehand."""


class Decided(NamedTuple):
    """The answers for some candidates."""

    level: Floats
    entered: np.ndarray


class Summary(NamedTuple):
    """What a result says of the rule."""

    rule: str
    alpha: float
    guarantee: Guarantee
    features: Mapping[str, float]


class Account(Protocol):
    """Decides tests in order, for good."""

    def decide(self, names: Sequence[str], p_value: Floats, facts: Sequence[Facts]) -> Decided:
        """Decide the next candidates."""

    def summary(self) -> Summary:
        """The rule, once all are decided."""


def with_defaults(settings: Mapping[str, Any], count: int | None, products: bool) -> dict[str, Any]:
    """The settings of a new account: the user's, over the default rule and its horizon."""
    chosen = {"rule": DEFAULT_RULE, **settings}
    rule = rule_class(chosen["rule"])
    if count is None or "horizon" not in {field.name for field in fields(rule)}:
        return chosen
    if not products:
        return {"horizon": count, **chosen}
    # The published rules take no test past their horizon, so they cannot be given a guess.
    return chosen if rule.source else {"horizon": count + _PRODUCTS_AHEAD, **chosen}


class InMemory:
    """A rule and its learner, deciding exactly as a new stream would."""

    def __init__(self, rule: str, **options: Any) -> None:
        self._rule = make_rule(rule, **options)
        if not self._rule.final:
            raise InputError(f"{rule} decides in hindsight, so it cannot let candidates enter")
        self._decider = Decider(self._rule)
        self._state = self._rule.initial_state()
        self._count = 0
        self._batches: list[EventBatch] = []
        self._models = ModelsInMemory(self._decider, None, self._past)

    def decide(self, names: Sequence[str], p_value: Floats, facts: Sequence[Facts]) -> Decided:
        rows = np.arange(len(names))
        values = self._rule.values(p_value.copy(), None)
        tests = self._decider.new_tests(self._count + 1 + rows, values, {})
        self._count += len(rows)
        learns = self._decider.learner is not None
        context = Context.from_records(facts) if learns and any(facts) else Context.blank(len(rows))
        batch = EventBatch(rows * KINDS + TEST, tests, context)
        if learns:
            self._batches.append(batch)
        self._state, _ = self._decider.run(self._state, batch, self._models)
        return Decided(tests.level, tests.rejected)

    def summary(self) -> Summary:
        model = self._models.model
        features = {} if model is None else model.features()
        # Each test is chosen in the light of earlier ones, which is no better than peeking.
        return Summary(
            self._rule.name, self._rule.alpha, self._rule.promise(Usage.PEEKING), features
        )

    def _past(self, learner: Learner, number: int, _: EventBatch) -> Past:
        positions = learner.sample(number)
        rows = positions - 1
        p_value = np.concatenate([batch.tests.value for batch in self._batches])
        terms = np.concatenate([batch.tests.terms for batch in self._batches])
        context = Context.concat([batch.context for batch in self._batches])
        return Past(positions, p_value[rows], terms[rows], context.take(rows))


class Stored:
    """A stream, in which a candidate's id is "run/name". What it holds is not sent again."""

    def __init__(self, stream: "Stream", run: str) -> None:
        from alphainvest.stream import Stream

        if not isinstance(stream, Stream):
            raise InputError(f"stream is {shown(stream)}; give an open stream or its name")
        self._stream = stream
        self._run = run
        self._known: dict[str, tuple[float, float, bool]] = {}
        for page in stream.history_pages(search=f"{run}/"):
            answers = page[["p_value", "level", "rejected"]].itertuples(index=False, name=None)
            self._known.update(zip(page["id"].tolist(), answers, strict=True))

    def decide(self, names: Sequence[str], p_value: Floats, facts: Sequence[Facts]) -> Decided:
        ids = [f"{self._run}/{name}" for name in names]
        unknown = (np.nan, np.nan, False)
        stored, level, entered = np.array([self._known.get(each, unknown) for each in ids]).T
        new = np.flatnonzero(np.isnan(level)).tolist()
        # Another machine may round differently, so a resumed run need not give the same bits.
        changed = ~np.isnan(level) & ~np.isclose(stored, p_value, rtol=1e-4, atol=0)
        if changed.any():
            at = int(np.argmax(changed))
            raise ConflictError(
                f"the stream has p = {stored[at]:.4g} for '{ids[at]}', but now it is "
                f"{p_value[at]:.4g}. To resume a run, give the same data in the same order; "
                "for other data, name another run"
            )
        if new:
            context = pd.DataFrame([facts[row] for row in new], range(len(new)))
            context = context.rename(columns=lambda key: CONTEXT_PREFIX + key)
            tests = context.assign(id=[ids[row] for row in new], p_value=p_value[new])
            # The run has had its own guards, and a stretch ends with a small p-value by design.
            decided = self._stream.test_many(check_tests(tests, list(context.columns), trust=True))
            level[new] = decided["level"]
            entered[new] = decided["rejected"]
        return Decided(level, entered.astype(bool))

    def summary(self) -> Summary:
        status = self._stream.status()
        guarantee = status.guarantee
        promised = make_rule(status.rule, **status.settings).promise(Usage.PEEKING)
        if promised.controls != guarantee.controls:
            guarantee = promised
        return Summary(status.rule, status.alpha, guarantee, self._stream.features())


def open_named(
    name: str, storage: Any, settings: Mapping[str, Any], if_new: Mapping[str, Any]
) -> "Stream":
    """The stream of this name. Defaults must not contradict the settings of one that exists."""
    from alphainvest.stream import open_stream

    try:
        return open_stream(name, storage, create=False, **settings)
    except NotFoundError:
        return open_stream(name, storage, **if_new)
