"""Where a stream stands, what became of a test, and why it got its level."""

from collections.abc import Mapping
from typing import Any

from alphainvest.context.learning import Model
from alphainvest.engine.decider import EventBatch
from alphainvest.errors import InputError, NotFoundError
from alphainvest.inputs.values import check_name
from alphainvest.records import Decision, Explanation, Status
from alphainvest.rules import StreamFacts, Usage
from alphainvest.stream import events, plan
from alphainvest.stream.accounts import terms_of
from alphainvest.stream.events import INVALID, MODEL, START, STATUS, load, moment, note_step
from alphainvest.stream.models import LoggedModels
from alphainvest.stream.operations import Operation, Operations
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import StoredTest
from alphainvest.wording import shown


def find_test(now: PendingWrite, given: Any) -> StoredTest:
    """What the log holds of a test that must be there."""
    test = check_name(given)
    test = now.stored_ids({test: given}).get(test, test)
    found = now.snapshot.tests([test]).get(test)
    if found is None:
        raise NotFoundError(f"there is no test {shown(test)} in stream {now.snapshot.head.name!r}")
    return found


def decision(now: PendingWrite, test: Any) -> Decision:
    """A test's stored answer, or its latest look while it runs."""
    stored = find_test(now, test)
    if stored.peeked and stored.outcome is None:
        return events.decision(now.snapshot.latest_look(stored.opening.test_id))
    return events.decision(stored.answer)


def looks(now: PendingWrite, test: Any) -> list[dict[str, Any]]:
    """Every look at a test."""
    test = find_test(now, test).opening.test_id
    return [
        {"at": moment(event.at), "p_value": event.p_value, "e_value": event.e_value}
        | load(event.detail)["look"]
        for event in now.snapshot.stored(lambda log: log.looks(test))
    ]


def status(now: PendingWrite) -> Status:
    """Counts, wealth, the guarantee that holds, and what needs attention."""
    with now.trial():
        next_level = _next_level(now)
    tally, rule = now.tally, now.rule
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
        last_model = now.snapshot.note(note_step(MODEL, tally.models - 1))
        if error := load(last_model.detail).get("error"):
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


def explain(now: PendingWrite, test: Any) -> Explanation:
    """The numbers behind a test's level, and the same in words."""
    stored, snapshot = find_test(now, test), now.snapshot
    opening = stored.opening
    test, position = opening.test_id, opening.position or 0
    if opening.kind == INVALID:
        reason = load(opening.detail).get("reason", "its data could not be trusted")
        line = f"Test {test} is invalid and got no level: {reason}"
        return Explanation(test, 0.0, {}, {}, (line,))
    facts: dict[str, Any] = {"position": position, "level": opening.level, "stake": opening.stake}
    if events.on_side(opening):
        line = "It is in the side account, which neither earns nor spends the stream's wealth."
        return Explanation(test, opening.level, facts, {}, (*_verdict(stored), line))
    decider = now.setup.decider_at(snapshot, opening.seq)
    (previous,) = snapshot.stored(lambda log: log.numbered([opening.seq - 1]))
    facts["wealth"] = previous.wealth
    facts |= zip(decider.rule.terms, terms_of(opening, decider.rule).tolist(), strict=True)
    lines = [*_verdict(stored), *decider.rule.explain(facts)]
    useful: Mapping[str, float] = {}
    if decider.learner is not None:
        models = LoggedModels(decider, now.setup, snapshot, now.tally)
        model = models.get(decider.model_number(position))
        lines += model.explain(position, load(opening.context))
        useful = dict(model.features())
    return Explanation(test, opening.level, facts, useful, tuple(lines))


def _verdict(stored: StoredTest) -> list[str]:
    answer = events.decision(stored.answer)
    opening = f"Test {answer.id} got the level {answer.level:.3g}"
    because = [f"The reason on record: {answer.reason}"] if answer.reason else []
    if answer.status != "finished":
        return [f"{opening}, and is {STATUS[stored.answer.kind]}.", *because]
    result = (
        f"e = {stored.answer.e_value:.3g}"
        if answer.p_value is None
        else f"p = {answer.p_value:.3g}"
    )
    verdict = "a discovery" if answer.rejected else "no discovery"
    return [f"{opening}. With {result} it is {verdict}.", *because]


class _StoredModels(LoggedModels):
    """Stands in the latest model for one that is due: reading a stream never starts a fit."""

    def get(self, number: int, batch: EventBatch | None = None) -> Model:
        return super().get(min(number, self._tally.models - 1))


def _stored_models(now: PendingWrite) -> LoggedModels:
    return _StoredModels(now.accounts.decider, now.setup, now.snapshot, now.tally)


def _next_level(now: PendingWrite) -> float | None:
    if now.rule.refuses & Usage.PENDING:
        return None
    held = now.snapshot.held(before=now.tally.tests + 1) if now.tally.held else []
    start = plan.release_held(Operations.of([Operation(START, "")]), now.tally, held)
    openings = {event.test_id: event for event in held}
    try:
        return now.accounts.run(start, openings, False, _stored_models(now)).level[-1]
    except InputError:  # the rule is past its horizon, or lacks its policy
        return None
