"""Put changes to experiments into a stream's pending write."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import orjson

from alphainvest.errors import ConflictError, NotFoundError, VerificationError
from alphainvest.experiments import verdicts
from alphainvest.experiments.learning import Learner
from alphainvest.experiments.readings import known
from alphainvest.experiments.sources import Scheduled
from alphainvest.experiments.state import State, Test, loaded
from alphainvest.experiments.steps import Ending, Step
from alphainvest.inputs.values import check_name
from alphainvest.records import Evidence
from alphainvest.rules import Rule
from alphainvest.stream.events import FINISH, START, load, on_side
from alphainvest.stream.operations import Operation
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest.wording import shown
from alphainvest_storage.rows import Event

NO_GROUP = ""
"""The group of a test that is decided alone."""


@dataclass(slots=True)
class _Start:
    """A queued start. With `of_harm` it is of the test for a harm that goes with `test`."""

    test: Test
    operation: Operation
    of_harm: bool = False


@dataclass(slots=True)
class _Change:
    """An experiment's event to be, which waits until the ledger has answered for its tests."""

    state: State
    action: str
    data: dict[str, Any]


def stored_state(event: Event) -> State:
    """The state that an experiment's event holds.

    Raises:
        VerificationError: The event is damaged, or a later release wrote it.
    """
    try:
        return loaded(load(event.detail)["state"])
    except (KeyError, TypeError, ValueError):
        raise VerificationError(
            f"event {event.seq} holds no state that this release can read for the experiment "
            f"{shown(event.test_id)}; upgrade alphainvest, or run verify"
        ) from None


def find_state(snapshot: Snapshot, name: str) -> State:
    """An experiment's latest state."""
    event = snapshot.experiments([name]).get(name)
    if event is None:
        raise NotFoundError(f"there is no experiment {shown(name)}; start it first")
    return stored_state(event)


def start_writing(pending: PendingWrite) -> "Writer":
    """A writer for a stream in which a discovery of an experiment is a win."""
    if pending.settings.format < 2:
        raise ConflictError(
            f"stream {shown(pending.snapshot.head.name)} was stored by release 0.1, in which harms "
            "earn wealth too; upgrade it, or keep these experiments in a new stream"
        )
    return Writer(pending)


class Writer:
    """Starts and endings wait in a queue, so that a table's reach the rule in few runs.

    Call `close` last: an experiment's event holds what the ledger answered.

    The usual order is `load`, then `adopt` and `start` for new tests, `end` for those that ended,
    and `keep` for each state. The main and the side account have a queue each.
    """

    def __init__(self, pending: PendingWrite) -> None:
        self.pending = pending
        self._main: list[_Start | Ending] = []
        self._side: list[_Start | Ending] = []
        self._unsent_endings = 0  # how many of the main queue are endings
        self._changes: list[_Change] = []
        self._as_loaded: dict[str, str | None] = {}

    @cached_property
    def learner(self) -> Learner:
        """The stream's model of its experiments. It is read only when an arm starts."""
        return Learner(self.pending)

    def load(self, names: Iterable[str]) -> dict[str, State]:
        """Those of the experiments that the stream has."""
        events = self.pending.snapshot.experiments(names)
        self._as_loaded |= {name: event.detail for name, event in events.items()}
        return {name: stored_state(event) for name, event in events.items()}

    def find(self, name: str) -> State | None:
        """One experiment, if the stream has it."""
        return self.load([name]).get(name)

    def load_one(self, name: str) -> State:
        """An experiment that must be there."""
        return self.find(name) or find_state(self.pending.snapshot, name)

    def prefetch(self, table: Iterable[Scheduled]) -> None:
        """Read at once what the ledger has under the ids and groups that a table may need."""
        ids, groups = [], []
        for each in table:
            groups.append(each.name)
            for series in each.data.series:
                test = f"{each.name}/{series.metric}/{series.arm}"
                ids += [test, f"{test}/harm"]
        self.pending.snapshot.tests([*ids, *groups])
        self.pending.snapshot.groups(groups)

    def adopt(self, state: State) -> None:
        """Let the unstarted tests take over tickets that have their ids, or the experiment's name.

        Raises:
            ConflictError: An id belongs to a test that is no unused ticket.
        """
        new = _unstarted(state)
        ids = [check_name(test.id) for test in new]
        ids += [check_name(test.harm_id) for test in new if test.role == "primary"]
        is_new = not any(test.started for test in state.tests)
        stored = self.pending.snapshot.tests([*ids, state.prefix] if is_new else ids)
        if not stored:
            return
        first = state.first_arm
        if is_new and state.prefix in stored and first.id not in stored:
            first.id = state.prefix
        for test in new:
            if test.harm_id in stored:
                _refuse_id(state, test.harm_id, "is taken")
            if test.id in stored:
                _check_unused(state, test, stored[test.id])
        for test in new:
            if test.id in stored:
                opening = stored[test.id].opening
                test.started = True
                test.level = opening.level
                test.wealth = opening.wealth
                if not state.design.context:
                    state.design = replace(state.design, context=load(opening.context))

    def start(self, state: State, group: str | None = None, **detail: Any) -> None:
        """Start the tests that the ledger lacks, as one group.

        Args:
            group: The group's name, if it is not to be the experiment's own.
            detail: What else the primary tests declare, such as a weight.
        """
        new = _unstarted(state)
        unwatched = [
            test
            for test in state.primaries
            if test.running and not (test.seeks_harm or test.across or test.last)
        ]
        if not new and not unwatched:
            return
        outlooks = self._outlooks(state)
        state.groups += 1
        own_group = state.prefix
        if state.groups > 1:
            own_group += f"+{state.groups - 1}"
        main_group = own_group if group is None else group or None
        owner = {"experiment": state.name}
        for test in new:
            context = {**test.context, **state.design.context}
            if test.role == "primary":
                declared = detail | outlooks.get(test.id, {}) | owner
                operation = _opening(test.id, main_group, context, declared, side=False)
                self._main.append(_Start(test, operation))
            else:
                operation = _opening(test.id, own_group, context, owner, side=True)
                self._side.append(_Start(test, operation))
            test.started = True
        for test in unwatched:
            operation = _opening(test.harm_id, own_group, state.design.context, {}, side=True)
            self._side.append(_Start(test, operation, of_harm=True))
            test.seeks_harm = True

    def end(self, endings: Iterable[Ending]) -> None:
        """Queue endings, in the order in which they happened.

        Under a rule that cannot retract, a late veto of a win is not sent to the ledger.
        """
        can_retract = type(self.pending.rule).retract is not Rule.retract
        for ending in endings:
            if ending.kind == "retract" and ending.test.outcome == "vetoed" and not can_retract:
                continue  # the verdict changes, but this rule's reward cannot be taken back
            on_main = ending.test.role == "primary" and not ending.of_harm
            queue = self._main if on_main else self._side
            queue.append(ending)
            self._unsent_endings += on_main

    def keep(self, state: State, action: str, step: Step, **more: Any) -> None:
        """Have the state stored by `close`, if it has changed. `more` is kept beside its path.

        Args:
            action: What was done, such as "look". It names the event.
            step: The change, for the new points of its path. Its endings go to `end`.
        """
        path = {"path": step.path} if step.path else {}
        self._changes.append(_Change(state, action, path | more))

    def flush(self) -> None:
        """Send the queue to the ledger, and give each test its answer."""
        # The side account goes first, as a primary test's record tells of its harm.
        for queue in (self._side, self._main):
            if not queue:
                continue
            answers = self.pending.apply(_operations(queue))
            for item, event in zip(queue, answers, strict=True):
                if isinstance(item, _Start):
                    _take_level(item, event)
                elif item.kind == FINISH:
                    _take_decision(item, event)
            queue.clear()
        self._unsent_endings = 0

    def close(self) -> None:
        """Flush, and add an event for each experiment that has changed."""
        self.flush()
        for change in self._changes:
            state = change.state
            text = orjson.dumps(state, option=orjson.OPT_SERIALIZE_NUMPY)
            before = self._as_loaded.get(state.name)
            # The state comes last in an event's detail, so a retry shows without parsing that.
            if before is not None and before.endswith(text.decode() + "}"):
                continue
            self.pending.add_experiment(
                state.name,
                change.action,
                orjson.Fragment(text),
                verdict=verdicts.advice(state),
                started_at=verdicts.started_at(state),
                context=state.design.context,
                data=orjson.dumps(change.data) if change.data else None,
            )
        self._changes.clear()

    def finish(self, state: State, action: str, step: Step, **more: Any) -> None:
        """`end`, `keep` and `close`, for a write whose last change this is."""
        self.end(step.endings)
        self.keep(state, action, step, **more)
        self.close()

    def _outlooks(self, state: State) -> dict[str, dict[str, Any]]:
        """Give each new arm with looks its prior, and say what it declares at its start."""
        declared: dict[str, dict[str, Any]] = {}
        for test in state.primaries:
            if test.plan is None or test.prior or test.last or test.restatements:
                continue
            if self.learner.is_due(unsent=self._unsent_endings):
                self.flush()
                self.learner.fit()
            context = {**test.context, **state.design.context}
            prior, weight = self.learner.outlook(context, test.plan)
            test.prior = list(prior)
            declared[test.id] = {"peeked": True, "no_refund": 1, "learned_weight": weight}
            if test.plan.size:
                declared[test.id]["planned_size"] = test.plan.size
        return declared


def _unstarted(state: State) -> list[Test]:
    """The running tests that the ledger should have, and lacks."""
    return [
        test
        for test in state.tests
        if test.running and not test.started and test.role != "guardrail"
    ]


def _check_unused(state: State, test: Test, stored: StoredTest) -> None:
    """Refuse to take over a stored test unless it is a ticket that has had no data."""
    if stored.outcome is not None:
        _refuse_id(state, test.id, "has ended")
    if stored.peeked:
        _refuse_id(state, test.id, "has had looks of another kind")
    if on_side(stored.opening):
        _refuse_id(state, test.id, "is taken")
    if test.role != "primary":
        _refuse_id(
            state, test.id, "was started as one that can win, but is not of its primary metric"
        )


def _refuse_id(state: State, test: str, problem: str) -> None:
    raise ConflictError(
        f"experiment {shown(state.name)} needs the test {shown(test)}, which {problem}; "
        "run the experiment under another name"
    )


def _opening(
    test: str, group: str | None, context: Mapping[str, Any], detail: Mapping[str, Any], side: bool
) -> Operation:
    """A test's start, sent together with those beside it. With `side`, in the side account."""
    return Operation(
        START, test, group=group, context=context, detail=detail, joined=True, side=side
    )


def _operations(queue: list[_Start | Ending]) -> list[Operation]:
    """An ending that is sent together with its start must name the group itself."""
    groups = {}
    operations = []
    for item in queue:
        if isinstance(item, _Start):
            groups[item.operation.id] = item.operation.group
            operations.append(item.operation)
        else:
            group = groups.get(item.test_id)
            operations.append(_operation(item, group))
    return operations


def _operation(ending: Ending, group: str | None) -> Operation:
    """An ending as the ledger takes it, with the measured effect if the test has had a look."""
    test = ending.test
    detail: dict[str, Any] = {}
    if ending.reason is not None:
        detail["reason"] = ending.reason
    operation = partial(Operation, ending.kind, ending.test_id, ending.p_value, group=group)
    if test.last is None or ending.kind not in ("finish", "abandon"):
        return operation(detail=detail)
    if test.metric:
        detail["metric"] = test.metric
    if test.plan is not None:
        detail |= {"peeked": True, "progress": test.progress}
    if test.peeked:
        detail["peeked"] = True
    if test.outcome == "harm":
        detail["direction"] = "harm"
    evidence = Evidence(
        1.0 if ending.p_value is None else ending.p_value,
        method=test.method,
        effect=known(test.last.effect),
        relative_effect=known(test.last.relative_effect),
        std_error=known(test.last.std_error),
        null_value=test.margin,
        higher_is_better=None if test.across else test.side > 0,
        bounds=ending.bounds,
    )
    if ending.kind == FINISH:
        return operation(detail=detail, evidence=evidence)
    for name in ("effect", "relative_effect", "std_error", "higher_is_better"):
        if (value := getattr(evidence, name)) is not None:
            detail[name] = value
    return operation(detail=detail)


def _take_level(start: _Start, event: Event) -> None:
    """Give a test the level that the ledger gave its start."""
    if start.of_harm:
        start.test.harm_level = event.level
    else:
        start.test.level = event.level
        start.test.wealth = event.wealth


def _take_decision(ending: Ending, event: Event) -> None:
    """The ledger has the last word: some rules need more than a p-value under the level."""
    test = ending.test
    if ending.of_harm:
        if event.rejected and test.outcome == "no win":
            test.outcome = "harm"
        return
    detail = load(event.detail)
    ends = detail.get("interval")
    test.interval = ends and [end if math.isfinite(float(end)) else None for end in ends]
    test.wealth = event.wealth
    if test.role == "other":
        if event.rejected:
            test.outcome = detail.get("direction", "gain")
    elif test.outcome in ("win", "no win"):
        test.outcome = "win" if event.rejected else "no win"
