"""`Stream`: what users call."""

import functools
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, overload

from alphainvest.errors import AlphaInvestError, ConflictError, InputError
from alphainvest.records import Decision, Evidence, EvidenceGroup, Progress, Status, Ticket
from alphainvest.stream import adjustments, checked, routing, search
from alphainvest.stream.awaitable import AwaitableStream, is_async
from alphainvest.stream.events import ABANDON, CANCEL, RETRACT
from alphainvest.stream.ledger import Ledger, Work
from alphainvest.stream.operations import Operation
from alphainvest.stream.pending import PendingWrite
from alphainvest.stream.reading import StreamReader
from alphainvest.stream.snapshot import collector_paused
from alphainvest.wording import shown
from alphainvest_storage.rows import Event

if TYPE_CHECKING:
    import pandas as pd
    from sqlalchemy import Connection
    from sqlalchemy.orm import Session

    from alphainvest.experiments import Experiment
    from alphainvest.inputs.guards import Trust

P = ParamSpec("P")
S = TypeVar("S", bound="Stream")
T = TypeVar("T")
Context = Mapping[str, Any] | None

QUICK_OPERATIONS = 1000
"""A call with no more than these is worked out under the stream's lock."""


def _sends(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Marks a call that writes. If a new stream refuses it, closing does not store the stream."""

    @functools.wraps(method)
    def send(stream: S, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        stream.ledger.forget_unsent()
        return method(stream, *arguments, **keywords)

    return send


class Stream(StreamReader):
    """Tests decided one after another, with every decision in a ledger. See `open_stream`.

    Each call that writes returns only once it is committed, and is safe to send again: the same
    data gives the stored answer, and other data a `ConflictError`. Any number of threads and
    processes may share a stream.

    Each method's example goes on from this one:

    >>> import alphainvest as ai
    >>> stream = ai.open_stream("checkout", storage="sqlite://", rule="paced")
    >>> decision = stream.test("exp-1", p_value=0.00001)
    >>> decision = stream.test("exp-2", p_value=0.3)
    >>> ticket = stream.start("exp-3")
    """

    def __init__(self, ledger: Ledger, owns_database: bool = False) -> None:
        self.name = ledger.name
        self.ledger = ledger
        self.owns_database = owns_database

    @property
    def rule(self) -> str:
        """The name of the stream's rule."""
        return self.ledger.rule.name

    @property
    def alpha(self) -> float:
        """The error target, as it was when the stream was last read or written."""
        return self.ledger.rule.alpha

    def __repr__(self) -> str:
        settings = f"{self.rule}, alpha={self.alpha}"
        return f"<Stream {self.name!r}: {settings}, in {self.ledger.database!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self.ledger.forget_unsent()
        self.close()

    def close(self) -> None:
        """Close the stream's own connections. Every decision has been committed already."""
        try:
            self.ledger.store_unsent()
        finally:
            if self.owns_database:
                self.ledger.database.close()

    @overload
    def within(self, connection: "Connection | Session") -> "Stream": ...
    @overload
    def within(self, connection: object) -> Any: ...
    def within(self, connection: object) -> "Stream | AwaitableStream":
        """This stream, deciding inside your own transaction.

        Such a decision is provisional, and holds the stream's lock, until you commit.
        A test that was rolled back must be sent again unchanged.

        Args:
            connection: A SQLAlchemy Connection or Session on the stream's database. With an
                AsyncConnection or AsyncSession, await each call.

        >>> import sqlalchemy as sa
        >>> engine = sa.create_engine("sqlite://")
        >>> shared = ai.open_stream("checkout", engine, rule="paced")
        >>> with engine.begin() as connection:
        ...     shared.within(connection).test("exp-1", 0.3).rejected
        False
        """
        if is_async(connection):
            return AwaitableStream(connection, self, self.within)
        return Stream(self.ledger.within(connection))

    def experiment(self, name: str) -> "Experiment":
        """One experiment of this stream, to plan, start, look at and correct.

        Args:
            name: The experiment. It need not exist yet.

        >>> stream.experiment("one-click").start(["B"], planned_size=80_000).verdict
        'keep running'
        """
        return routing.experiment(self, name)

    @_sends
    def test(
        self,
        id: str,
        p_value: float | Evidence | None = None,
        context: Context = None,
        group: str | None = None,
        *,
        e_value: float | None = None,
        lag: int | None = None,
        prior_weight: float | None = None,
        penalty_weight: float | None = None,
    ) -> Decision:
        """Decide a test whose result is in.

        Args:
            id: The test's name, which no other test of the stream has.
            p_value: A p-value, or `Evidence` from an A/B test or a regression.
            context: Facts known before the outcome: numbers, text, booleans or times.
            group: A name shared by tests that depend on each other.
            e_value: An e-value, in place of the p-value or beside it.
            lag: How many of the tests just before it this one depends on.
            prior_weight: How much to favour the test; 1 is usual. Choose it before the outcome.
            penalty_weight: What a false discovery here would cost, for `weighted-gai++`.

        Returns:
            The decision: `rejected` says whether the test is a discovery, and `level` what its
            p-value had to reach.

        Raises:
            InputError: An argument is not valid. Nothing is stored.
            ConflictError: The stream has this id with other data.

        >>> stream.test("exp-4", 0.0001, context={"team": "cart"}).rejected
        True
        """
        operation = checked.whole(
            id,
            p_value,
            context,
            group,
            e_value=e_value,
            lag=lag,
            prior_weight=prior_weight,
            penalty_weight=penalty_weight,
        )
        return self._decide(operation, new_test=operation.id)

    @_sends
    def start(
        self,
        id: str,
        context: Context = None,
        group: str | None = None,
        *,
        prior_weight: float | None = None,
        penalty_weight: float | None = None,
    ) -> Ticket:
        """Fix a test's level before its data exists. Its stake is set aside until it ends.

        Args:
            id: The test's name. One that was abandoned, cancelled or retracted is a conflict.
            context: Facts known before the outcome: numbers, text, booleans or times.
            group: A name shared by tests that depend on each other.
            prior_weight: How much to favour the test; 1 is usual.
            penalty_weight: What a false discovery here would cost, for `weighted-gai++`.

        Returns:
            A ticket with the test's `level`, for which to plan its size. Give the ticket or the
            id to `finish`, `peek`, `abandon` or `cancel`.

        >>> 0 < stream.start("exp-4").level < 0.05
        True
        """
        operation = checked.start(
            id, context, group, prior_weight=prior_weight, penalty_weight=penalty_weight
        )
        (started,) = self._write(routing.start, [operation], new_test=operation.id)
        return started

    @_sends
    def finish(
        self,
        id: str | Ticket,
        p_value: float | Evidence | None = None,
        *,
        e_value: float | None = None,
    ) -> Decision:
        """Decide a started test at the level that it got.

        Args:
            id: The test, or its ticket.
            p_value: A p-value, or `Evidence` from an A/B test or a regression.
            e_value: An e-value, in place of the p-value or beside it.

        Raises:
            NotFoundError: No test with this id has started.
            ConflictError: The test has another result or was given up; or it has been peeked at,
                and this result is not from its sequential test.

        >>> stream.finish("exp-3", 0.2).rejected
        False
        """
        return self._decide(checked.finish(id, p_value, e_value))

    @_sends
    def peek(self, id: str | Ticket, evidence: Evidence) -> Decision:
        """Log a look at a started test, and finish it if it crosses its level or its plan ends.

        Once the test has ended, a look returns its decision.

        Args:
            id: The test, or its ticket.
            evidence: From `ab.sequential`, on the totals since the start.

        Raises:
            InputError: The evidence is not from a sequential test.
            ConflictError: Its plan differs from the last look's, or it has fewer units.

        >>> control, treatment = {"count": 900, "successes": 90}, {"count": 900, "successes": 95}
        >>> look = ai.ab.sequential(control, treatment, planned_size=20_000)
        >>> stream.peek("exp-3", look).status
        'running'
        """
        return self._decide(checked.look(id, evidence))

    @_sends
    def abandon(self, id: str | Ticket, reason: str | None = None) -> Decision:
        """Give up a started test. Its stake is lost.

        Args:
            id: The test, or its ticket.
            reason: Kept in the ledger.

        Raises:
            ConflictError: The test has finished. If its data was faulty, `retract` it.

        >>> stream.abandon("exp-3", "the page was redesigned").status
        'abandoned'
        """
        return self._decide(checked.give_up(ABANDON, id, reason))

    @_sends
    def cancel(self, id: str | Ticket, reason: str | None = None) -> Decision:
        """Withdraw a started test that never launched, and get its stake back.

        Once anyone has seen any of its data, abandon it instead.

        Args:
            id: The test, or its ticket.
            reason: Kept in the ledger.

        Raises:
            ConflictError: The test has finished, or has been peeked at.

        >>> stream.cancel("exp-3", "the feature was never built").status
        'cancelled'
        """
        return self._decide(checked.give_up(CANCEL, id, reason))

    @_sends
    def retract(self, id: str | Ticket, reason: str) -> Decision:
        """Take back a decision that came from faulty data. A discovery's reward is taken back too.

        Args:
            id: The test, or its ticket.
            reason: What was wrong. It is kept in the ledger.

        Raises:
            ConflictError: The test is still running, or a lag still holds its outcome back.

        >>> stream.retract("exp-1", "orders were counted twice").rejected
        False
        """
        if reason is None or not str(reason).strip():
            raise InputError("a retraction needs a reason; say what was wrong with the data")
        return self._decide(checked.give_up(RETRACT, id, reason))

    @_sends
    def abandon_stale(self, older_than: timedelta) -> list[Decision]:
        """Abandon every test that has been running for too long.

        Args:
            older_than: How long a test may run.

        >>> stream.abandon_stale(timedelta(days=90))
        []
        """
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise InputError(f"older_than is {shown(older_than)}; give a timedelta, 0 or more")
        reason = f"running for over {older_than}"

        def abandon(pending: PendingWrite) -> list[Decision]:
            latest_start = pending.now() - older_than // timedelta(microseconds=1)
            running = search.running_tests(pending.snapshot, limit=None, after=0)
            starts = [test.opening for test in running]
            stale = [start.test_id for start in starts if start.at <= latest_start]
            operations = [checked.give_up(ABANDON, test, reason) for test in stale]
            return routing.decide(pending, operations)

        return self.ledger.write(abandon, quick=False)

    @_sends
    def start_group(
        self,
        group: str,
        ids: Sequence[str] | Mapping[str, Context],
        context: Context = None,
        *,
        prior_weight: float | None = None,
        penalty_weight: float | None = None,
    ) -> list[Ticket]:
        """Start tests that depend on each other, sharing the wealth among them.

        Args:
            group: The name that they share.
            ids: The tests. A mapping gives each a context of its own, which adds to `context`.
            context: Facts that they share, known before the outcome.
            prior_weight: How much to favour each of them; 1 is usual.
            penalty_weight: What a false discovery would cost, for `weighted-gai++`.

        Returns:
            A ticket for each test, in their order.

        Raises:
            ConflictError: A member of the group has ended already, so no more can join it.

        >>> len(stream.start_group("exp-4", ["exp-4/a", "exp-4/b"]))
        2
        """
        starts = checked.start_group(
            group, ids, context, prior_weight=prior_weight, penalty_weight=penalty_weight
        )
        return self._write(routing.start, starts)

    @_sends
    def test_group(
        self,
        group: str,
        evidence: EvidenceGroup | Sequence[Evidence] | Mapping[str, float | Evidence],
        context: Context = None,
        *,
        prior_weight: float | None = None,
        penalty_weight: float | None = None,
        trust: "Trust" = (),
    ) -> list[Decision]:
        """Decide the p-values of one experiment or fit, under the ids "group/name".

        Args:
            group: The name that they share.
            evidence: A fit, A/B results, a list of `Evidence`, or p-values by name. Their order
                must not depend on their p-values.
            context: Facts that they share, known before the outcome.
            prior_weight: How much to favour each of them; 1 is usual.
            penalty_weight: What a false discovery would cost, for `weighted-gai++`.
            trust: "order", to overrule the guard that refuses p-values in sorted order.

        Returns:
            A decision for each member, in their order.

        >>> answers = stream.test_group("exp-4", {"orders": 0.00001, "revenue": 0.4})
        >>> [(answer.id, answer.rejected) for answer in answers]
        [('exp-4/orders', True), ('exp-4/revenue', False)]
        """
        starts, ends = checked.whole_group(
            group, evidence, context, prior_weight=prior_weight, penalty_weight=penalty_weight
        )
        objection = None
        if not isinstance(evidence, EvidenceGroup):  # a fit's order is its method's own
            objection = checked.objection(ends, trust)

        def decide(pending: PendingWrite) -> list[Decision]:
            if objection:
                stored = pending.snapshot.tests(end.id for end in ends)
                if len(stored) < len(ends):
                    raise objection
            guardrails = getattr(evidence, "guardrails", ())
            return routing.decide_group(pending, starts, ends, guardrails)

        count = 2 * len(ends)  # each member starts and ends
        return self.ledger.write(decide, quick=count <= QUICK_OPERATIONS)

    @_sends
    def test_many(
        self,
        frame: object,
        context: object = None,
        progress: Progress | None = None,
        *,
        trust: "Trust" = (),
    ) -> "pd.DataFrame":
        """Decide a table of tests, all or none.

        Args:
            frame: Has `id`, and the columns that `replay` takes.
            context: The columns that hold facts known before the outcome.
            progress: Called with the number of tests decided, and the number in all.
            trust: The guards to overrule: "order", "context", both in a list, or True for all.

        Returns:
            The table's rows in their order, with `level`, `rejected`, `wealth` and `status`.

        >>> table = {"id": ["exp-4", "exp-5"], "p_value": [0.5, 0.00001]}
        >>> stream.test_many(table)["rejected"].tolist()
        [False, True]
        """
        from alphainvest.inputs.table import check_tests
        from alphainvest.stream import from_table

        if isinstance(frame, Sized):
            checked.check_row_count(len(frame))  # before the time that checking it would take
        table = check_tests(frame, context, trust=trust, may_be_stored=True)
        checked.check_row_count(len(table))
        with collector_paused():
            operations = from_table.table_operations(table)

            def decide(pending: PendingWrite) -> list[Event]:
                routing.refuse_ending_arms(pending, operations)
                answers = pending.apply_columns(operations, progress)
                return from_table.last_answers(operations, answers, pending.snapshot)

            answers = self.ledger.write(decide, quick=len(operations) <= QUICK_OPERATIONS)
            return from_table.answers_frame(table, answers)

    def test_each(self, calls: Sequence[Mapping[str, Any]]) -> list[Decision | AlphaInvestError]:
        """What `test` gives or raises for each of several calls, in one commit if it can.

        Args:
            calls: The keyword arguments of each call.

        Returns:
            For each call its decision, or the error that refused it. One call's error does not
            keep the others from being decided.

        >>> answers = stream.test_each([{"id": "a", "p_value": 0.5}, {"id": "b"}])
        >>> [type(answer).__name__ for answer in answers]
        ['Decision', 'InputError']
        """
        if len(calls) > 1:
            self.ledger.forget_unsent()
            with suppress(InputError, ConflictError):  # nothing was stored, so each goes alone
                operations = [checked.whole(**call) for call in calls]
                ids = {operation.id for operation in operations}
                if len(ids) == len(operations):
                    return [*self._write(routing.decide, operations)]
        answers: list[Decision | AlphaInvestError] = []
        for call in calls:
            try:
                answers.append(self.test(**call))
            except (InputError, ConflictError) as error:
                answers.append(error)
        return answers

    def grant(self, rewards: float, reason: str) -> Status:
        """Add wealth, for a cold start or a stream that has run dry.

        The guarantee then allows for the false discoveries that the grant could pay for.

        Args:
            rewards: How much, counted in what one discovery earns.
            reason: Why. It names the grant, so sending the same one again adds nothing.

        Returns:
            The stream's status after the grant.

        Raises:
            ConflictError: An earlier grant had this reason and another amount.

        >>> stream.grant(2, "first quarter").granted
        2.0
        """
        return self._adjust(lambda pending: adjustments.grant(pending, rewards, reason))

    def change(self, alpha: float | None = None, **options: object) -> Status:
        """Change settings from the next test on. The stream needs no new cold start.

        Args:
            alpha: A new error target. The guarantee is stated at the highest that the stream has
                had, so choose that ceiling beforehand.
            options: New values for the rule's options, such as `horizon` or `max_level`.

        >>> stream.change(alpha=0.1, horizon=200).alpha
        0.1
        """
        if alpha is not None:
            options["alpha"] = alpha
        return self._adjust(lambda pending: adjustments.change(pending, options))

    def upgrade(self) -> Status:
        """Move a stream from an earlier release to today's version of its rule and defaults.

        Stored decisions, and the levels of running tests, stay as they are.

        >>> stream.upgrade().version
        2
        """
        return self._adjust(adjustments.upgrade)

    def _write(
        self,
        route: Callable[[PendingWrite, list[Operation]], T],
        operations: list[Operation],
        new_test: str | None = None,
    ) -> T:
        """Commit operations as one write. For `new_test`, see `Ledger.write`."""
        quick = len(operations) <= QUICK_OPERATIONS
        return self.ledger.write(lambda pending: route(pending, operations), quick, new_test)

    def _decide(self, operation: Operation, new_test: str | None = None) -> Decision:
        (decision,) = self._write(routing.decide, [operation], new_test)
        return decision

    @_sends
    def _adjust(self, work: Work[None]) -> Status:
        """Commit a grant or a change, and say where the stream then stands."""
        self.ledger.write(work)
        return self.status()
