"""Work out a new stream from the caller's settings, before any database has it."""

import hashlib
from typing import TYPE_CHECKING, Any, NamedTuple

from alphainvest.engine.decider import Decider, FittedModel
from alphainvest.engine.prior import Prior
from alphainvest.errors import InputError
from alphainvest.rules import DEFAULT_RULE, make_rule
from alphainvest.stream.accounts import to_bytes
from alphainvest.stream.events import CREATE, HISTORY, Tally
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.settings import Settings, Setup, Wanted, check_storable, without_none
from alphainvest.stream.snapshot import Snapshot
from alphainvest_storage.rows import Event, Head

if TYPE_CHECKING:
    from alphainvest.inputs.guards import Trust


class NewStream(NamedTuple):
    """A stream that is not stored yet: its first events, and the row that follows them."""

    setup: Setup
    head: Head
    events: list[Event]

    def begin(self, may_fit: bool) -> PendingWrite:
        """The stream's first write, which holds the events that create it."""
        pending = PendingWrite(self.setup, Snapshot(self.head, None), may_fit)
        pending.snapshot.added += self.events
        return pending


def scratch_write(
    name: str,
    rule: str | None = None,
    alpha: float | None = None,
    seed: int | None = None,
    history: object = None,
    context: object = None,
    **options: Any,
) -> PendingWrite:
    """A write to a new stream that will never be stored. The arguments are `open_stream`'s."""
    wanted = read_wanted(rule, alpha, seed, history, context, (), options)
    return plan_new(name, wanted, options).begin(may_fit=True)


def read_wanted(
    rule: str | None,
    alpha: float | None,
    seed: int | None,
    history: object,
    context: object,
    trust: "Trust",
    options: dict[str, Any],
) -> Wanted:
    """What the arguments of `open_stream` ask of a stream, with any history read and checked."""
    if context is not None and history is None:
        raise InputError("context names a history's columns; a test's context goes with the test")
    given = without_none(options | {"alpha": alpha, "seed": seed})
    wanted = Wanted(options=given, rule=rule)
    if history is not None:
        prior = Prior.read(history, context, trust)
        wanted = wanted._replace(history=_describe_history(prior), prior=prior)
    return wanted


def _describe_history(prior: Prior) -> str:
    """The words under which the settings record a history, and by which it is known again."""
    # A stream may have grown by the time the same program opens this one again.
    if prior.stream is not None:
        return f"the stream {prior.stream!r}"
    digest = hashlib.sha256(prior.text()).hexdigest()[:12]
    return f"a table of {len(prior.p_values):,} tests ({digest})"


def plan_new(name: str, wanted: Wanted, options: dict[str, Any]) -> NewStream:
    """The events that begin a stream's log: its settings, any history, and any first model.

    Args:
        options: The rule's options as they were given. Unlike `wanted`, it keeps those set to None.
    """
    prior = wanted.prior
    rule = make_rule(wanted.rule or DEFAULT_RULE, **(options | wanted.options))
    check_storable(rule)
    settings = Settings.of(rule, wanted.history)
    setup = Setup(origin=b"", first=settings, prior=prior)
    decider = setup.remember(Tally(), Decider(rule))
    learner = decider.learner if prior is None else decider.require_learner()

    state = to_bytes(rule.initial_state())
    empty = Head(id=0, name=name, seq=0, hash=b"", state=state, tally="{}", origin=None)
    pending = PendingWrite(setup, Snapshot(empty, read=None), may_fit=False)
    creation = pending.add_note(CREATE, number=0, detail=settings._asdict())
    setup.origin = creation.hash
    past = None
    if prior is not None:
        pending.add_note(HISTORY, number=0, detail={}, data=prior.dump())
        past = prior.past
    if learner is not None:
        pending.add_model(FittedModel(learner.initial(past)))
    return NewStream(setup, pending.head(), pending.snapshot.added)
