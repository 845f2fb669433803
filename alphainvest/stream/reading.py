"""Where a stream stands, and why a test got its level."""

from collections.abc import Mapping
from typing import Any

from alphainvest.errors import InputError, NotFoundError
from alphainvest.inputs.values import shown
from alphainvest.records import Explanation, Status
from alphainvest.rules import Usage
from alphainvest.stream.advance import advance, from_bytes
from alphainvest.stream.arrange import release_held
from alphainvest.stream.book import Book
from alphainvest.stream.entries import INVALID, START, STATUS, load, model_step
from alphainvest.stream.models import LoggedModels
from alphainvest.stream.reconcile import Known
from alphainvest.stream.steps import Step
from alphainvest.stream.view import View

_NEARLY_GONE = 1e-3
"""Below this share of alpha, few tests could reach the next level."""


def find_test(view: View, test: str) -> Known:
    """What the log holds of a test that must be there."""
    events = view.events(lambda log: log.of_tests([test]))
    if not events:
        raise NotFoundError(f"there is no test {shown(test)} in stream {view.head.name!r}")
    return Known(events)


def status(book: Book) -> Status:
    """Counts, wealth, the guarantee that holds, and what needs attention."""
    view, rule = book.view(), book.decider.rule
    tally, next_level = view.tally(), _next_level(book, view)
    running, advice = len(tally.running()), []
    if tally.tests >= 10 and next_level is not None and next_level < _NEARLY_GONE * rule.alpha:
        advice.append(_low_wealth(next_level, running))
    if tally.models and (
        error := load(view.note(model_step(tally.models - 1)).detail).get("error")
    ):
        advice.append(f"The last model fit failed, so the model before it is in use ({error}).")
    return Status(
        name=view.head.name,
        rule=rule.name,
        alpha=rule.alpha,
        settings=rule.settings,
        tests=tally.tests,
        discoveries=tally.discoveries,
        running=running,
        abandoned=tally.abandoned,
        invalid=tally.invalid,
        wealth=float(from_bytes(view.head.state)[0]),
        next_level=next_level,
        guarantee=rule.promise(Usage(tally.usage)),
        advice=tuple(advice),
    )


def features(book: Book) -> dict[str, float]:
    """How useful each context key is to the model that serves the latest test."""
    if book.decider.learner is None:
        return {}
    view = book.view()
    number = book.decider.model_number(max(view.tally().tests, 1))
    return dict(LoggedModels(book.decider, view, book.memory).get(number).features())


def explain(book: Book, test: str) -> Explanation:
    """The numbers behind a test's level, and the same in words."""
    view, rule = book.view(), book.decider.rule
    known = find_test(view, test)
    opening, position = known.opening, known.opening.position or 0
    if opening.kind == INVALID:
        reason = load(opening.detail).get("reason", "its data could not be trusted")
        return Explanation(
            test, 0.0, {}, {}, (f"Test {test} is invalid and got no level: {reason}",)
        )
    (previous,) = view.events(lambda log: log.between(opening.seq - 1, opening.seq - 1))
    facts: dict[str, Any] = {"position": position, "level": opening.level, "stake": opening.stake}
    facts["wealth"] = previous.wealth
    facts |= dict(zip(rule.terms, from_bytes(opening.data).tolist(), strict=True))
    lines = [_verdict(test, known), *rule.explain(facts)]
    useful: Mapping[str, float] = {}
    if book.decider.learner is not None:
        model = LoggedModels(book.decider, view, book.memory).get(
            book.decider.model_number(position)
        )
        lines += model.explain(position, load(opening.context))
        useful = dict(model.features())
    return Explanation(test, opening.level, facts, useful, tuple(lines))


def _verdict(test: str, known: Known) -> str:
    level, outcome = f"Test {test} got the level {known.opening.level:.3g}", known.outcome
    if outcome is None or STATUS[outcome.kind] != "finished":
        return f"{level}, and is {STATUS[(outcome or known.opening).kind]}."
    name, value = ("e", outcome.e_value) if outcome.p_value is None else ("p", outcome.p_value)
    return (
        f"{level}. With {name} = {value:.3g} it is {'a' if outcome.rejected else 'no'} discovery."
    )


class _LatestStored(LoggedModels):
    """Stands in the latest model for one that is due: asking for a status never starts a fit."""

    def get(self, number: int, batch: Any = None) -> Any:
        return super().get(min(number, self._view.tally().models - 1))


def _next_level(book: Book, view: View) -> float | None:
    if book.decider.rule.refuses & Usage.PENDING:
        return None
    tally = view.tally()
    held = view.events(lambda log: log.at_positions(tally.held))
    steps = release_held([Step(START, "")], tally, held)
    models, state = _LatestStored(book.decider, view, book.memory), from_bytes(view.head.state)
    try:
        openings = {event.test_id: event for event in held}
        _, outcomes = advance(book.decider, state, tally, steps, openings, models)
    except InputError:  # the rule is past its horizon, or lacks its policy
        return None
    _, level, *_ = outcomes[-1]
    return level


def _low_wealth(next_level: float, running: int) -> str:
    remedy = f"Finishing the {running:,} running tests can free their stakes. " if running else ""
    return (
        f"Wealth is nearly gone: the next test would need p ≤ {next_level:.2g}. {remedy}"
        "Only a discovery earns more, so run your most promising tests next, sized for that level. "
        "A new stream starts with fresh wealth, but the guarantee then holds for each stream "
        "apart, not for both together."
    )
