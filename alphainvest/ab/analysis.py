"""From a table of one experiment or of many to its tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from alphainvest.ab import layouts, sources, units
from alphainvest.ab.columns import LAYOUTS, UNNAMED, Sheet
from alphainvest.ab.estimates import Estimates, estimate
from alphainvest.ab.exports import export_results, is_signed, read_signed
from alphainvest.ab.in_memory import FrameUnits
from alphainvest.ab.labels import BadExperiments
from alphainvest.ab.metrics import Choice, Metrics, Names, as_names
from alphainvest.ab.results import Results
from alphainvest.ab.splits import TableSplit
from alphainvest.ab.study import Settings, Study, arrange
from alphainvest.errors import InputError
from alphainvest.inputs.exports import Export, read_export
from alphainvest.tables.columns import find_column
from alphainvest.tables.frames import as_frame
from alphainvest.wording import argument, listed

Answer = TypeVar("Answer")


def analyse(
    data: Any,
    metrics: Metrics = None,
    *,
    guardrails: Metrics = None,
    covariates: Mapping[str, str] | None = None,
    rank: Names = (),
    rates: Names = (),
    control: Any = None,
    any_arm: bool = False,
    split: TableSplit = None,
    alternative: str = "two-sided",
    margin: float = 0.0,
    lower_is_better: Names = (),
    planned_size: float | None = None,
    ended: bool = False,
    daily: bool | None = None,
    context: Names = (),
    name: str | None = None,
    columns: Mapping[str, str] | None = None,
    layout: str | None = None,
    day_first: bool | None = None,
    plain: bool = False,
) -> Results:
    """Run every test that a table of experiments calls for.

    Args:
        data: A table whose rows are units, arms or pairs of arms, perhaps at several looks; a
            platform's export; or a result of tea-tasting or gbstats. A lazy table (Polars,
            DuckDB, Ibis, Dask or Spark) adds up its units in its own engine.
        metrics: Those to decide on, primary first; by default, all. "a/b" is a ratio of columns.
        guardrails: Metrics that must not get worse. They spend no wealth.
        covariates: Metric -> a column measured before the experiment, for CUPED.
        rank: Metrics to compare by their ranks.
        rates: In a table of arms, columns that count the units which did something.
        control: The control arm, if its name does not show it.
        any_arm: Compare the arms with each other, even if one is named like a control.
        split: The planned weights of the arms: "equal", a sequence (control first) or a mapping.
        alternative: "two-sided", "greater" or "less", for metrics that state none of their own.
        margin: The effect under the null, for metrics that state none of their own.
        lower_is_better: Metrics whose fall is a gain.
        planned_size: Makes each row a look at a sequential test; see `sequential`.
        ended: Whether each experiment's last look in the table is its last.
        daily: True if a row holds one day's new units, which are then added up. False if rows are
            totals since the start, although they often fall.
        context: Columns that were known before the outcome.
        name: The experiment, if no column names it.
        columns: Role -> column, for names that are not recognised.
        layout: "units", "arms" or "pairs", if the columns do not show what a row is.
        day_first: Whether 01/02/2024 is in February.
        plain: Use the textbook tests alone.

    Returns:
        The tests. An experiment with bad data is left out, and named in their `problems`.

    Raises:
        InputError: If the table as a whole cannot be read, or all its experiments have bad data.

    >>> arms = {"arm": ["A", "B"], "users": [44700, 45489], "conversions": [8502, 8279]}
    >>> [(e.name, round(e.p_value, 5)) for e in analyse(arms).evidence]
    [('conversions/B', 0.00155)]
    """
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"layout is '{layout}'; it must be one of {', '.join(LAYOUTS)}")
    job = _Job(
        Choice.of(metrics, guardrails, covariates or {}, rank, rates),
        Settings(control, any_arm, split, alternative, margin, planned_size, ended, daily, plain),
        as_names(lower_is_better),
        as_names(context),
        name,
        day_first,
    )
    open_sheet = partial(Sheet, chosen=columns or {}, name=name or UNNAMED)
    if (lazy := sources.as_lazy(data)) is not None:
        header = open_sheet(lazy.header(), numbered=lazy.row is not None)
        if (layout or layouts.layout_of(header)) == "units" and not lazy.has_p_values():
            from alphainvest.ab.in_engine import EngineUnits

            return job.of_units(header, partial(EngineUnits, lazy.table, row=lazy.row))
        data = lazy.fetch()
    frame = as_frame(data)
    if frame.empty:
        raise InputError("the table has no rows")
    if not (columns or layout):
        export = read_export(frame, name, day_first)
        if export is not None:
            return job.of_export(export)
    sheet = open_sheet(frame)
    if layout is None and is_signed(sheet):
        return job.of_export(job.salvaging(read_signed, sheet))
    layout = layout or layouts.layout_of(sheet)
    if layout == "units":
        return job.of_units(sheet, FrameUnits)
    return job.of_aggregates(sheet, layout)


@dataclass
class _Job:
    """One call of `analyse`, and the experiments that it has left out so far."""

    choice: Choice
    settings: Settings
    lower_is_better: Sequence[str]
    context: Sequence[str]
    name: str | None
    day_first: bool | None
    problems: dict[str, str] = field(default_factory=dict)

    def of_export(self, export: Export) -> Results:
        if replace(self.settings, control=None) != Settings():
            raise InputError(
                "this table holds p-values, so its tests are already run; "
                "options that choose a test or check a split need the arms' totals"
            )
        results = export_results(export, self.choice, self.lower_is_better, self.context)
        guesses = {}
        if self.name is None and not export.named:
            guesses["name"] = f"the experiment is called '{UNNAMED}'"
        return replace(results, guesses=guesses, problems=self.problems)

    def of_units(self, sheet: Sheet, open_units: Callable[[Sheet], units.Units]) -> Results:
        if self.settings.daily:
            raise InputError(f"a row is one unit, so {argument('daily', True)} has no days to add")
        self.context = [find_column(sheet.columns, column) for column in self.context]

        def summarise(rest: Sheet) -> units.Summary:
            return units.summarise(open_units(rest), self.choice, self.context)

        summary = self.salvaging(summarise, sheet)
        results = self._run(summary.sheet, partial(units.read_summary, summary), of_units=True)
        if len(assumed := summary.chosen.assumed) < 2:
            return results
        guess = {"metrics": f"each of {listed(assumed)} is a metric to decide on"}
        return replace(results, guesses=guess | dict(results.guesses))

    def of_aggregates(self, sheet: Sheet, layout: str) -> Results:
        self.context = [find_column(sheet.columns, column) for column in self.context]
        reader = layouts.read_pair_rows if layout == "pairs" else layouts.read_arm_rows
        return self._run(sheet, partial(reader, choice=self.choice), of_units=False)

    def salvaging(self, work: Callable[[Sheet], Answer], sheet: Sheet) -> Answer:
        """Do some work, and again without the experiments that it refuses, while any are left."""
        while True:
            try:
                return work(sheet)
            except BadExperiments as refused:
                self.problems |= refused.problems
                sheet = sheet.without(refused.problems)
                if sheet.frame.empty:
                    raise InputError(str(BadExperiments(self.problems))) from None

    def _run(self, sheet: Sheet, read: Callable[[Sheet], layouts.Arms], of_units: bool) -> Results:
        def work(rest: Sheet) -> Results:
            arms = read(rest)
            if not len(arms.row):
                absent = "it has none of the chosen metrics"
                raise BadExperiments(dict.fromkeys(rest.experiment.values, absent))
            if leaks := [column for column in self.context if column in arms.outcomes]:
                raise InputError(f"the column '{leaks[0]}' is an outcome, so it cannot be context")
            study = arrange(rest, arms, self.settings, of_units, self.day_first)
            run = partial(estimate, study, self.settings, self.lower_is_better, self.context)
            estimates = run()
            refined = np.isfinite([arms.totals["skewness"], arms.totals["covariate_mean"]]).any()
            return Results(
                estimates,
                self.problems,
                self._notes(study),
                self._guesses(study, estimates),
                as_in_release=partial(run, released=True) if refined else None,
            )

        return self.salvaging(work, sheet)

    def _notes(self, study: Study) -> list[str]:
        """A column of numbers that has no role may be a metric that the user expects to see."""
        if self.choice.decisive:
            return []
        used = {*study.arms.columns, *self.context}
        unused = study.sheet.numeric(name for name in study.sheet.spare() if name not in used)
        if not unused:
            return []
        return [f"columns not tested: {listed(unused)}; name a metric with {argument('metrics')}"]

    def _guesses(self, study: Study, estimates: Estimates) -> dict[str, str]:
        guesses = {}
        table, timing = estimates.table, estimates.timing
        undated = timing["finished"].isna() & ~timing["running"]
        unsettled = undated.to_numpy() & (not self.settings.ended)
        advice = f"one that is still running needs {argument('planned_size')}"
        if estimates.has_looks:
            plan = table["planned_size"].groupby(table["test"]).transform("first")
            if (unsettled & plan.isna()).any():
                guesses["ended"] = f"each test was planned to end at its last look; {advice}"
        elif study.provisional and unsettled.any():
            guesses["ended"] = f"each experiment ended on the date of its totals; {advice}"
        if self.name is None and study.arms.experiment.values == [UNNAMED] and not self.problems:
            guesses["name"] = f"the experiment is called '{UNNAMED}'"
        return guesses
