"""The calls of `Stream` that change nothing."""

from collections.abc import Iterator, Mapping
from datetime import date
from itertools import chain
from typing import TYPE_CHECKING, Any

from alphainvest.inputs.values import check_count
from alphainvest.records import Decision, Explanation, Progress, Status
from alphainvest.stream import queries, routing, transfer
from alphainvest.stream.ledger import Ledger
from alphainvest.stream.search import Filter, pages_of_tests
from alphainvest.stream.snapshot import Snapshot, StoredTest
from alphainvest.stream.verify import verify

if TYPE_CHECKING:
    import pandas as pd

    from alphainvest.worth.records import Period, Worth


class StreamReader:
    """Each call sees the stream as it stood at one moment, and keeps no writer waiting."""

    ledger: Ledger

    def status(self) -> Status:
        """Counts, wealth, the next level, and the guarantee that holds for the use so far.

        >>> stream.status().discoveries, stream.status().guarantee.controls
        (1, 'FDR')
        """
        return queries.status(self.ledger.begin())

    def decision(self, id: str) -> Decision:
        """A test's stored answer, or its latest look while it runs.

        Args:
            id: The test.

        Raises:
            NotFoundError: The stream has no such test.

        >>> stream.decision("exp-1").rejected
        True
        """
        return routing.decision(self.ledger.begin(), id)

    def looks(self, id: str) -> list[dict[str, Any]]:
        """Every `peek` at a test: its time, p-value, e-value, size, design and totals.

        Args:
            id: The test.

        >>> stream.looks("exp-3")
        []
        """
        return routing.looks(self.ledger.begin(), id)

    def explain(self, id: str) -> Explanation:
        """Why a test got its level. Print the answer to have it in words.

        Args:
            id: The test. For an experiment's name, the answer is that of `Experiment.explain`.

        >>> stream.explain("exp-2").factors["position"]
        2
        """
        return routing.explain(self, id)

    def features(self) -> dict[str, float]:
        """How useful the learner finds each context key, most useful first.

        >>> stream.features()  # its rule does not learn
        {}
        """
        return queries.features(self.ledger.begin())

    def history(
        self,
        limit: int | None = None,
        *,
        newest_first: bool = False,
        after: int | None = None,
        search: str | None = None,
        matching: str | None = None,
        outcome: str | None = None,
        context: Mapping[str, Any] | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        side: bool = False,
    ) -> "pd.DataFrame":
        """The tests in order of start, with a column for each key in `attrs["context"]`.

        Args:
            limit: At most this many tests.
            newest_first: Begin with the last test to start.
            after: Go on after the row with this `event`.
            search: Only ids that start with this text, in the order of the ids.
            matching: Only ids that hold this text, in any letter case.
            outcome: Only tests that are a "discovery", "no discovery", or have this status.
            context: Only tests with these facts, such as `{"team": "cart"}`.
            since: Only tests that started at this time or later. With no zone, it is in UTC.
            until: Only tests that started before this time.
            side: List the side account, which has experiments' harms and other metrics.

        Returns:
            A row for each test: `id`, `p_value`, `level`, `rejected`, `wealth`, `status`, `group`,
            `started_at`, `finished_at`, `stake` and `event`. Columns such as `effect` are there
            only if some test has a value for them.

        >>> stream.history(outcome="discovery")["id"].tolist()
        ['exp-1']
        """
        from alphainvest.stream import history

        wanted = Filter.of(
            search=search,
            matching=matching,
            outcome=outcome,
            context=context,
            since=since,
            until=until,
            side=side,
        )
        return history.frame(self._pages(wanted, limit, newest_first, after))

    def history_pages(
        self,
        limit: int | None = None,
        *,
        newest_first: bool = False,
        after: int | None = None,
        **filters: Any,
    ) -> Iterator["pd.DataFrame"]:
        """`history` in frames of at most 10,000 rows, for streams too long to hold in memory.

        Args:
            limit: At most this many tests in all.
            newest_first: Begin with the last test to start.
            after: Go on after the row with this `event`.
            filters: Any of the other arguments of `history`.

        >>> [len(page) for page in stream.history_pages()]
        [3]
        """
        from alphainvest.stream import history

        wanted = Filter.of(**filters)
        pages = filter(None, self._pages(wanted, limit, newest_first, after))
        first = next(pages, [])  # with no tests there is still a frame, which has the columns
        return (history.frame([page]) for page in chain([first], pages))

    def running(self, limit: int | None = None, *, after: int | None = None) -> "pd.DataFrame":
        """The tests that have started and not ended, oldest first, with their `age` and `stake`.

        Args:
            limit: At most this many tests.
            after: Go on after the row with this `position`.

        >>> stream.running()["id"].tolist()
        ['exp-3']
        """
        from alphainvest.stream import history

        limit = _count(limit, "limit")
        after = _count(after, "after")
        return history.running(self._snapshot(), limit, after or 0)

    def latest(self, limit: int, before: int | None = None) -> tuple["pd.DataFrame", int | None]:
        """The tests that ended last, newest first, and the `before` that gives the next ones.

        It reads a bounded part of the log, so it may find fewer than there are.

        Args:
            limit: At most this many tests.
            before: What the last call returned beside its tests.

        >>> tests, before = stream.latest(1)
        >>> tests["id"].tolist()
        ['exp-2']
        """
        from alphainvest.stream import history

        limit = check_count(limit, "limit")
        before = _count(before, "before")
        return history.latest(self._snapshot(), limit, before)

    def outline(self, points: int = 500) -> "pd.DataFrame":
        """Evenly spaced rows of the history, with their `position`, for a plot.

        Args:
            points: At most this many rows. The first and the last test are among them.

        >>> stream.outline(2)["position"].tolist()
        [1, 3]
        """
        from alphainvest.stream import history

        return history.outline(self._snapshot(), check_count(points, "points"))

    def wealth_path(self, points: int = 500) -> "pd.DataFrame":
        """The `wealth` after evenly spaced events, with their number (`event`) and time (`at`).

        Args:
            points: At most this many rows. The last has the stream's wealth now.

        >>> bool(stream.wealth_path()["wealth"].iloc[-1] == stream.status().wealth)
        True
        """
        from alphainvest.stream import history

        return history.wealth_path(self._snapshot(), check_count(points, "points"))

    def worth(self, by: str | None = None, period: "Period" = "quarter") -> "Worth":
        """What the wins add up to once luck is taken out: in all, by team and by period.

        Args:
            by: The context key to total them by; by default `team`, if there is one.
            period: "month", "quarter" or "year", of a win's decision.

        >>> print(stream.worth().note[:27])
        Too few tests to learn from
        """
        return routing.appraisal(self).worth(by, period)

    def expected_effects(self) -> "pd.DataFrame":
        """Each test that has an effect and a standard error, with the effect to expect.

        The columns are `id`, `rejected`, `effect`, `std_error` and those of `worth.Estimates`.
        With too few tests to learn from, the last are empty, and `attrs["note"]` says so.

        >>> len(stream.expected_effects())  # its tests have only p-values
        0
        """
        return routing.appraisal(self).expected_effects()

    def verify(self, progress: Progress | None = None) -> int:
        """Recompute every decision from the log, and return the number of events.

        Args:
            progress: Called with the number of events checked, and the number in all.

        Raises:
            VerificationError: It names the first event that differs.

        >>> stream.verify()
        5
        """
        now = self.ledger.begin()
        count = verify(now.setup, now.snapshot, progress)
        routing.verify_experiments(now)
        return count

    def export(self, path: transfer.File, progress: Progress | None = None) -> None:
        """Write the whole stream, models included. See `import_stream` for an example.

        Args:
            path: The file, which has JSON Lines, gzipped if its name ends in `.gz`.
            progress: Called with the number of events written, and the number in all.
        """
        transfer.write_export(self._snapshot(), path, progress)

    def _snapshot(self) -> Snapshot:
        """The log as it stands now."""
        return self.ledger.begin().snapshot

    def _pages(
        self, wanted: Filter, limit: int | None, newest_first: bool, after: int | None
    ) -> Iterator[list[StoredTest]]:
        limit = _count(limit, "limit")
        after = _count(after, "after")
        return pages_of_tests(self._snapshot(), wanted, limit, newest_first, after)


def _count(value: object, what: str) -> int | None:
    """A checked count that may be left out."""
    if value is None:
        return None
    return check_count(value, what)
