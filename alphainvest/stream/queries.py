"""Where a stream stands, what became of a test, and why it got its level.

Each function takes `now`, the stream at one moment, which is never committed.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any

from alphainvest.context.learning import Model
from alphainvest.engine.decider import EventBatch
from alphainvest.errors import InputError, NotFoundError
from alphainvest.inputs.values import check_name
from alphainvest.records import Decision, Explanation, Status
from alphainvest.rules import StreamFacts, Usage
from alphainvest.stream import events, plan
from alphainvest.stream.accounts import Accounts, terms_of
from alphainvest.stream.events import INVALID, MODEL, START, load, moment, note_step
from alphainvest.stream.models import LoggedModels
from alphainvest.stream.operations import Operation, Operations
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import StoredTest
from alphainvest.wording import shown


def find_test(now: PendingWrite, given: str) -> StoredTest:
    """What the log holds of a test, under the id as a caller spelt it.

    Raises:
        NotFoundError: The stream has no such test.
    """
    test = check_name(given)
    test = now.stored_ids({test: given}).get(test, test)
    found = now.snapshot.tests([test]).get(test)
    if found is None:
        stream = now.snapshot.head.name
        raise NotFoundError(f"there is no test {shown(test)} in stream {stream!r}")
    return found


def decision(now: PendingWrite, test: str) -> Decision:
    """A test's stored answer, or its latest look while it runs."""
    stored = find_test(now, test)
    if stored.peeked and stored.outcome is None:
        look = now.snapshot.latest_look(stored.opening.test_id)
        return events.decision(look)
    return events.decision(stored.answer)


def looks(now: PendingWrite, test: str) -> list[dict[str, Any]]:
    """Every look at a test, oldest first: its time and result, and the fields of its `Look`."""
    test = find_test(now, test).opening.test_id
    found = []
    for event in now.snapshot.stored(lambda log: log.looks(test)):
        result = {"at": moment(event.at), "p_value": event.p_value, "e_value": event.e_value}
        look = load(event.detail)["look"]
        found.append(result | look)
    return found


def status(now: PendingWrite) -> Status:
    """Counts, wealth, the guarantee that holds, and what needs attention."""
    next_level = _next_level(now)
    tally = now.tally
    rule = now.rule
    facts = StreamFacts(
        usage=Usage(tally.usage),
        granted=tally.granted,
        retracted=tally.retracted,
        highest_alpha=tally.highest_alpha,
        tests=tally.tests,
        running=tally.running,
        wealth=now.accounts.wealth,
        next_level=next_level,
    )
    advice = rule.advice(facts)
    if tally.models:
        step = note_step(MODEL, tally.models - 1)
        last_model = now.snapshot.note(step)
        error = load(last_model.detail).get("error")
        if error:
            advice.append(f"The last model fit failed, so the one before it is in use ({error}).")
    return Status(
        name=now.snapshot.head.name,
        rule=rule.name,
        alpha=rule.alpha,
        settings=rule.settings,
        tests=tally.tests,
        discoveries=tally.discoveries,
        running=tally.running,
        abandoned=tally.abandoned,
        invalid=tally.invalid,
        wealth=facts.wealth,
        next_level=next_level,
        guarantee=rule.guarantee_for(facts),
        advice=tuple(advice),
        cancelled=tally.cancelled,
        retracted=tally.retracted,
        granted=tally.granted,
        version=rule.version,
    )


def features(now: PendingWrite) -> dict[str, float]:
    """How useful each context key is to the model that serves the latest test."""
    decider = now.accounts.decider
    if decider.learner is None:
        return {}
    number = decider.model_number(max(now.tally.tests, 1))
    return dict(_stored_models(now).get(number).features())


def explain(now: PendingWrite, test: str) -> Explanation:
    """The numbers behind a test's level, and the same in words.

    It uses the rule and the model that were in force when the test started, not today's.
    """
    snapshot = now.snapshot
    stored = find_test(now, test)
    opening = stored.opening
    test = opening.test_id
    position = opening.position or 0
    if opening.kind == INVALID:
        reason = load(opening.detail).get("reason", "its data could not be trusted")
        line = f"Test {test} is invalid and got no level: {reason}"
        return Explanation(test, level=0.0, factors={}, features={}, lines=(line,))
    facts: dict[str, Any] = {"position": position, "level": opening.level, "stake": opening.stake}
    if events.on_side(opening):
        line = "It is in the side account, which neither earns nor spends the stream's wealth."
        lines = [*_verdict(stored), line]
        return Explanation(test, opening.level, facts, features={}, lines=tuple(lines))
    decider = now.setup.decider_at(snapshot, opening.seq)
    before = opening.seq - 1  # the level rests on the wealth that this event left
    (previous,) = snapshot.stored(lambda log: log.numbered([before]))
    facts["wealth"] = previous.wealth
    rule = decider.rule
    terms = terms_of(opening, rule).tolist()
    facts |= zip(rule.terms, terms, strict=True)
    lines = [*_verdict(stored), *rule.explain(facts)]
    useful: Mapping[str, float] = {}
    if decider.learner is not None:
        models = LoggedModels(decider, now.setup, snapshot, now.tally)
        model = models.get(decider.model_number(position))
        lines += model.explain(position, load(opening.context))
        useful = dict(model.features())
    return Explanation(test, opening.level, facts, useful, tuple(lines))


def _verdict(stored: StoredTest) -> list[str]:
    """The first lines of an explanation: the level, what came of it, and any reason on record."""
    answer = events.decision(stored.answer)
    opening = f"Test {answer.id} got the level {answer.level:.3g}"
    if answer.status == "finished":
        if answer.p_value is None:
            result = f"e = {stored.answer.e_value:.3g}"
        else:
            result = f"p = {answer.p_value:.3g}"
        verdict = "a discovery" if answer.rejected else "no discovery"
        lines = [f"{opening}. With {result} it is {verdict}."]
    else:
        lines = [f"{opening}, and is {answer.status}."]
    if answer.reason:
        lines.append(f"The reason on record: {answer.reason}")
    return lines


class _StoredModels(LoggedModels):
    """Stands in the latest model for one that is due: reading a stream never starts a fit."""

    def get(self, number: int, batch: EventBatch | None = None) -> Model:
        latest = self._tally.models - 1
        return super().get(min(number, latest))


def _stored_models(now: PendingWrite) -> LoggedModels:
    return _StoredModels(now.accounts.decider, now.setup, now.snapshot, now.tally)


def _next_level(now: PendingWrite) -> float | None:
    """The level of a test with no context that started now; None if the rule cannot say."""
    if now.rule.refuses & Usage.PENDING:
        return None
    held = now.held(before=now.tally.tests + 1)
    start = Operations.of([Operation(START, id="")])
    operations = plan.release_held(start, now.tally, held)
    openings = {event.test_id: event for event in held}
    trial = Accounts(now.setup, copy(now.tally), now.accounts.state.copy())
    try:
        outcomes = trial.run(operations, openings, side=False, models=_stored_models(now))
    except InputError:  # the rule is past its horizon, or lacks its policy
        return None
    return outcomes.level[-1]
