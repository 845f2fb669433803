"""The tests of one experiment or of many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from alphainvest.ab import omnibus
from alphainvest.ab.batch import Batch, optional
from alphainvest.ab.estimates import ANY, Estimates
from alphainvest.ab.labels import BadExperiments
from alphainvest.ab.looks import look_of
from alphainvest.ab.tabulate import Tabulation, tabulate
from alphainvest.ab.totals import Floats, Mask, take
from alphainvest.errors import InputError
from alphainvest.records import Evidence
from alphainvest.wording import argument

_SHOWN = ("id", "look", "effect", "relative_effect", "p_value", "method", "status", "leader")


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What `analyse` found. For one experiment it is a group, for `stream.test_group`.

    Attributes:
        estimates: Every comparison at every look, from which `table` is made.
        problems: The experiments that were left out for bad data, and why, by name.
        notes: What else of the input was not used.
        guesses: What was assumed, by the argument of `analyse` that would settle it.
        tabulator: Makes the table from the estimates.
        as_in_release: Makes the estimates as release 0.1 did, if they may differ.

    >>> from alphainvest import ab
    >>> results = ab.analyse({"arm": ["A", "B"], "users": [900, 900], "conversions": [45, 70]})
    >>> results.table[["arm", "control", "units", "status"]].values.tolist()
    [['B', 'A', 1800, 'finished']]
    """

    estimates: Estimates
    problems: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    guesses: Mapping[str, str] = field(default_factory=dict)
    tabulator: Callable[[Estimates], Tabulation] = tabulate
    as_in_release: Callable[[], Estimates] | None = None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test, or for each look that counts.

        Experiments are in time order, and their tests in the order of the metrics.
        """
        return self._tests.table

    @property
    def context(self) -> pd.DataFrame:
        """For each row of the table, facts that are no function of the outcome."""
        return self._tests.context

    @cached_property
    def timing(self) -> pd.DataFrame:
        """For each row of the table, in days or NaN, when its experiment started and finished."""
        return self.estimates.timing.iloc[self._tests.rows].reset_index(drop=True)

    @property
    def batch(self) -> Batch:
        """The rows of the table, with their hypotheses."""
        return self._tests.batch

    @property
    def mismatched(self) -> Mask:
        """For each row of the table, whether its experiment's arms have failed a check."""
        return self._tests.mismatched

    @property
    def passed_over(self) -> list[str]:
        """Which looks have no test in the table, and why."""
        return self._tests.passed_over

    @property
    def sequential(self) -> bool:
        """Whether the rows are looks."""
        return self.estimates.has_looks

    @property
    def evidence(self) -> list[Evidence]:
        """The tests to decide, primary first; for sequential tests, their latest looks."""
        return self._latest(guardrail=False)

    @property
    def guardrails(self) -> list[Evidence]:
        """The tests of the guardrails."""
        return self._latest(guardrail=True)

    def intervals(self, level: ArrayLike = 0.05) -> tuple[Floats, Floats]:
        """Each row's lower and upper bound.

        Args:
            level: One for all rows, or one for each. 0.05 gives 95% coverage.
        """
        levels = np.broadcast_to(np.asarray(level, np.float64), len(self.table))
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError("a level must be above 0 and below 1")
        return self.batch.intervals(levels)

    def refuse_guesses(self) -> None:
        """Raise an error if anything was assumed. What a stream stores must rest on no guess."""
        if self.guesses:
            wanted = [f"{argument(name)} (or else {what})" for name, what in self.guesses.items()]
            raise InputError(
                f"a stream keeps its decisions for good, so first give {'; '.join(wanted)}"
            )

    def as_released(self) -> "Results":
        """With the p-values of release 0.1, which the streams that it stored hold."""
        return self._released

    @cached_property
    def _released(self) -> "Results":
        results = self
        if self.as_in_release is not None:
            results = replace(self, estimates=self.as_in_release(), as_in_release=None)
        if self.sequential:
            return replace(results, tabulator=partial(tabulate, released=True))
        # Totals with one date were taken to be final.
        guesses = {name: guess for name, guess in self.guesses.items() if name != "ended"}
        return replace(results, guesses=guesses)

    def evidence_at(self, row: int) -> Evidence:
        """One test, or one look.

        Args:
            row: Its position in the table.
        """
        value = {name: column[row] for name, column in self._columns.items()}
        facts = self._facts(row, value)
        if self.as_in_release is not None or (self.sequential and not self.batch.released):
            facts["as_released"] = lambda: self.as_released().evidence_at(row)
        if np.isnan(value["p_value"]):
            return Evidence(1.0, e_value=0.0 if self.sequential else None, **facts)
        if not np.isnan(self.batch.contrasts.effect[row]):
            return self.batch.evidence(row, **facts)
        found = Evidence(float(value["p_value"]), method=value["method"], **facts)
        if value["arm"] == ANY:
            return replace(found, null=omnibus.NULL)
        effect, relative = optional(value["effect"]), optional(value["relative_effect"])
        sides = self.batch.alternative(row)
        found = replace(found, null_value=float(self.batch.null[row]), alternative=sides)
        return replace(found, effect=effect, relative_effect=relative)

    def __repr__(self) -> str:
        table = self.table[[name for name in _SHOWN if name in self.table]]
        left_out = [f"left out '{name}': {problem}" for name, problem in self.problems.items()]
        return "\n".join([repr(table), *left_out, *self.notes])

    @cached_property
    def _tests(self) -> Tabulation:
        return self.tabulator(self.estimates)

    @cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        return {str(name): column.to_numpy() for name, column in self.table.items()}

    @cached_property
    def _context(self) -> dict[str, list[Any]]:
        return {str(name): column.tolist() for name, column in self.context.items()}

    def _facts(self, row: int, value: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of Evidence that no test computes."""
        better = value["higher_is_better"]
        context = {name: column[row] for name, column in self._context.items()}
        facts: dict[str, Any] = {
            "name": value["id"][len(value["experiment"]) + 1 :],
            "higher_is_better": None if pd.isna(better) else bool(better),
            "context": {name: cell for name, cell in context.items() if not pd.isna(cell)},
        }
        if value["status"] == "invalid":
            facts["invalid"] = value["reason"]
        estimates = self.estimates
        if self.sequential and estimates.totals is not None:
            pair = take(estimates.totals, estimates.pairs[:, self._tests.rows[row]])
            plan, final = context["planned_size"], bool(value["final"])
            facts["look"] = look_of(pair, plan, final, self.batch, row, estimates.plain)
        elif value["status"] == "running":
            unended = f"experiment '{value['experiment']}' has not ended"
            facts["refused"] = unended if pd.isna(value["reason"]) else value["reason"]
        return facts

    def _latest(self, guardrail: bool) -> list[Evidence]:
        if self.problems:
            raise InputError(str(BadExperiments(self.problems)))
        if (experiments := self.table["experiment"].nunique()) > 1:
            raise InputError(
                f"the table has {experiments:,} experiments, and a group is one; "
                "decide them all with alphainvest.experiments.decide"
            )
        latest = ~self.table["id"].duplicated(keep="last")
        wanted = latest & (self.table["guardrail"] == guardrail)
        return [self.evidence_at(int(row)) for row in np.flatnonzero(wanted)]
