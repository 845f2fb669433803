"""`Stream`: what users call."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from alphainvest.errors import AlphaInvestError, ConflictError, InputError
from alphainvest.inputs import values
from alphainvest.records import (
    Decision,
    Evidence,
    EvidenceGroup,
    Explanation,
    Progress,
    Status,
    Ticket,
)
from alphainvest.stream import reading, steps, transfer
from alphainvest.stream.book import Book
from alphainvest.stream.entries import decision, load, moment, ticket
from alphainvest.stream.verify import verify

if TYPE_CHECKING:
    import pandas as pd

Context = Mapping[str, Any] | None


class Stream:
    """Tests decided one after another, with every decision in a ledger. See `open_stream`.

    Each call that writes returns only once it is committed, and is safe to send again: the same
    data gives the stored answer, and other data a `ConflictError`. Any number of threads and
    processes may share a stream.
    """

    def __init__(self, name: str, book: Book, owns: bool = False) -> None:
        self.name = name
        self.rule = book.decider.rule.name
        self.alpha = book.decider.rule.alpha
        self._book, self._owns = book, owns

    def __repr__(self) -> str:
        return (
            f"<Stream {self.name!r}: {self.rule}, alpha={self.alpha}, in {self._book.database!r}>"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the stream's own connections. Nothing is pending, so this is only tidiness."""
        if self._owns:
            self._book.database.close()

    def within(self, connection: Any) -> "Stream":
        """This stream, deciding inside the transaction of a SQLAlchemy Connection or Session.

        Such a decision is provisional, and holds the stream's lock, until the caller commits.
        A test that was rolled back must be sent again unchanged.
        """
        return Stream(self.name, self._book.within(connection))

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
            context: Facts known before the outcome: numbers, text, booleans or times.
            lag: How many of the tests just before it this one depends on.
        """
        step = self._whole_step(
            id, p_value, context, group, e_value, lag, prior_weight, penalty_weight
        )
        return decision(self._book.write([step])[0])

    def start(
        self,
        id: str,
        context: Context = None,
        group: str | None = None,
        *,
        prior_weight: float | None = None,
        penalty_weight: float | None = None,
    ) -> Ticket:
        """Fix a test's level before its data exists. Its stake is set aside until it ends."""
        step = steps.start_step(id, context, group, self._weights(prior_weight, penalty_weight))
        return ticket(self._book.write([step])[0])

    def finish(
        self,
        id: str | Ticket,
        p_value: float | Evidence | None = None,
        *,
        e_value: float | None = None,
    ) -> Decision:
        """Decide a started test at the level that it got."""
        return decision(self._book.write([steps.finish_step(id, p_value, e_value)])[0])

    def peek(self, id: str | Ticket, evidence: Evidence) -> Decision:
        """Log a look at a started test, and finish it if it crosses its level or its plan ends.

        Stopping early keeps mFDR, not FDR. Once the test has ended, a look returns its decision.
        """
        return decision(self._book.write([steps.look_step(id, evidence)])[0])

    def abandon(self, id: str | Ticket, reason: str | None = None) -> Decision:
        """Give up a started test. Its stake is lost."""
        return decision(self._book.write([steps.abandon_step(id, reason)])[0])

    def abandon_stale(self, older_than: timedelta) -> list[Decision]:
        """Abandon every test that has been running for longer than this."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise InputError(
                f"older_than is {values.shown(older_than)}; give a timedelta, 0 or more"
            )
        reason = f"running for over {older_than}"
        while True:
            running = self.running()
            stale = running["id"][running["age"] >= older_than]
            try:
                answers = self._book.write([steps.abandon_step(test, reason) for test in stale])
            except ConflictError:  # one finished meanwhile, so fewer are stale now
                continue
            return list(map(decision, answers))

    def start_group(
        self, group: str, ids: Sequence[str] | Mapping[str, Context], context: Context = None
    ) -> list[Ticket]:
        """Start tests that depend on each other, sharing the wealth among them.

        `ids` may map each id to a context of its own, which adds to `context`.
        """
        return list(map(ticket, self._book.write(steps.group_starts(group, ids, context))))

    def test_group(
        self,
        group: str,
        evidence: EvidenceGroup | Sequence[Evidence] | Mapping[str, float | Evidence],
        context: Context = None,
    ) -> list[Decision]:
        """Decide the p-values of one experiment or fit, under the ids "group/name"."""
        planned, members = steps.group_steps(group, evidence, context)
        answers = self._book.write(planned)
        return [decision(answers[index]) for index in members]

    def test_many(
        self, frame: Any, context: Any = None, progress: Progress | None = None
    ) -> "pd.DataFrame":
        """Decide a frame of tests, all or none. It has the columns that `replay` takes, and `id`.

        Returns its rows in their order, with `level`, `rejected`, `wealth` and `status`.
        """
        from alphainvest.stream import bulk

        table = bulk.read(frame, context)
        with bulk.collector_paused():
            rule = self._book.decider.rule
            return bulk.answers_frame(
                table, self._book.write(bulk.table_steps(table, rule), progress)
            )

    def test_each(self, calls: Sequence[Mapping[str, Any]]) -> list[Decision | AlphaInvestError]:
        """What `test(**call)` gives or raises for each call in turn, in one commit if it can."""
        if len(calls) > 1:
            with suppress(InputError, ConflictError):  # nothing was stored, so each goes alone
                planned = [self._whole_step(**call) for call in calls]
                if len({step.id for step in planned}) == len(planned):
                    return list(map(decision, self._book.write(planned)))
        answers: list[Decision | AlphaInvestError] = []
        for call in calls:
            try:
                answers.append(self.test(**call))
            except (InputError, ConflictError) as error:
                answers.append(error)
        return answers

    def history(
        self,
        limit: int | None = None,
        *,
        newest_first: bool = False,
        after: int | None = None,
        search: str | None = None,
    ) -> "pd.DataFrame":
        """The tests in order of start, with a column for each key in `attrs["context"]`.

        Args:
            after: Go on after the row with this `event`.
            search: Only ids that start with this text, in the order of the ids.
        """
        from alphainvest.stream import history

        return history.whole(
            self.history_pages(limit, newest_first=newest_first, after=after, search=search)
        )

    def history_pages(
        self,
        limit: int | None = None,
        *,
        newest_first: bool = False,
        after: int | None = None,
        search: str | None = None,
    ) -> Iterator["pd.DataFrame"]:
        """`history` in frames of at most 10,000 rows, for streams too long to hold in memory."""
        from alphainvest.stream import history

        return history.pages(
            self._book.view(),
            None if limit is None else values.check_count(limit, "limit"),
            newest_first,
            None if after is None else values.check_count(after, "after"),
            values.check_name(search, "search") if search and not search.isspace() else None,
        )

    def latest(self, limit: int, before: int | None = None) -> tuple["pd.DataFrame", int | None]:
        """The tests that ended last, newest first, and the `before` that gives the next ones.

        It reads a bounded part of the log, so it may find fewer than there are.
        """
        from alphainvest.stream import history

        return history.latest(self._book.view(), values.check_count(limit, "limit"), before)

    def outline(self, points: int = 500) -> "pd.DataFrame":
        """At most `points` evenly spaced rows of the history, with their `position`, for a plot."""
        from alphainvest.stream import history

        return history.outline(self._book.view(), values.check_count(points, "points"))

    def running(self) -> "pd.DataFrame":
        """The tests that have started and not ended, with their `age` and `stake`."""
        from alphainvest.stream import history

        return history.running(self._book.view())

    def decision(self, id: str) -> Decision:
        """A test's stored answer, or its latest look while it runs."""
        known = reading.find_test(self._book.view(), values.check_name(id))
        return decision(known.outcome or (known.looks or [known.opening])[-1])

    def looks(self, id: str) -> list[dict[str, Any]]:
        """Every look at a test: its time, p-value, e-value, size, design and totals."""
        known = reading.find_test(self._book.view(), values.check_name(id))
        return [
            {"at": moment(event.at), "p_value": event.p_value, "e_value": event.e_value}
            | load(event.detail)["look"]
            for event in known.looks
        ]

    def status(self) -> Status:
        """Counts, wealth, the next level, and the guarantee that holds for the use so far."""
        return reading.status(self._book)

    def explain(self, id: str) -> Explanation:
        """Why a test got its level."""
        return reading.explain(self._book, values.check_name(id))

    def features(self) -> dict[str, float]:
        """How useful the learner finds each context key, most useful first."""
        return reading.features(self._book)

    def verify(self, progress: Progress | None = None) -> int:
        """Recompute every decision from the log, and return the number of events.

        Raises:
            VerificationError: It names the first event that differs.
        """
        return verify(self._book.decider, self._book.view(), progress)

    def export(self, path: transfer.File, progress: Progress | None = None) -> None:
        """Write the whole stream, models included, for `import_stream`."""
        transfer.write_export(self._book.view(), path, progress)

    def _whole_step(
        self,
        id: str,
        p_value: float | Evidence | None = None,
        context: Context = None,
        group: str | None = None,
        e_value: float | None = None,
        lag: int | None = None,
        prior_weight: float | None = None,
        penalty_weight: float | None = None,
    ) -> steps.Step:
        inputs = self._weights(prior_weight, penalty_weight) | {"lag": lag}
        return steps.whole_step(id, p_value, e_value, context, group, inputs)

    def _weights(self, *given: float | None) -> dict[str, Any]:
        weights = dict(zip(values.WEIGHTS, given, strict=True))
        for name, value in weights.items():
            if value is not None and name not in self._book.decider.rule.terms:
                raise InputError(f"{self.rule} takes no {name}; weighted-gai++ does")
        return weights
