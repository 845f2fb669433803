"""A table with a row for each unit, reduced to a list of arms.

The table's own engine makes the pass over the units: numpy for a data frame (`in_memory`), and
through Narwhals any other (`in_engine`). Everything before and after that pass is here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from alphainvest.ab import names
from alphainvest.ab.columns import Sheet, naming
from alphainvest.ab.labels import BadExperiments
from alphainvest.ab.layouts import Arms, checked
from alphainvest.ab.metrics import Choice, Chosen, Metric
from alphainvest.ab.ranks import Histogram
from alphainvest.ab.sums import Sums, Term, moments, running_totals, terms_of
from alphainvest.ab.totals import MOMENTS, Floats, Indices, Totals, numbered, stack, take
from alphainvest.errors import InputError
from alphainvest.tables.columns import find_column, matching_columns

_CARRIED_ROLES = ("started_at", "planned_size", "split")


@dataclass(frozen=True)
class Request:
    """What to compute in the pass over the units.

    Attributes:
        keys: The columns that tell groups of units apart: those of the experiment and the arm.
        carried: Columns that should have one value in each group.
        terms: The sums to take.
        binary: The columns that are rates wherever all their values are 0 or 1.
    """

    keys: list[str]
    carried: list[str]
    terms: list[Term]
    binary: list[str]

    @property
    def variables(self) -> list[str]:
        """The columns whose values are summed."""
        return [term[0] for term in self.terms if len(term) == 1]


class Groups(Protocol):
    """A table's units, grouped and added up.

    Attributes:
        labels: A row for each group, with its keys and carried columns.
        sums: Each group's sums.
    """

    labels: pd.DataFrame
    sums: Sums

    def histograms(self, column: str) -> list[Histogram]:
        """Each group's values."""

    def first_blanks(self, column: str) -> Floats:
        """The number of each group's first row that has no finite value; NaN if it is unknown."""

    def repeats(self, unit: str, arm: str, experiment: str | None) -> Mapping[int, str]:
        """What is wrong where units have several rows, by one group of each such experiment."""


class Units(Protocol):
    """A table of units.

    Attributes:
        sheet: Its columns by role. Its rows need not be there.
    """

    sheet: Sheet

    def measurable(self, columns: list[str]) -> list[str]:
        """Those of some columns that hold numbers, or yes and no."""

    def add_up(self, request: Request) -> Groups:
        """Make the pass over the units."""


@dataclass(frozen=True)
class Summary:
    """All that is kept of a table of units.

    Attributes:
        sheet: A row for each group of units.
        chosen: The metrics.
        totals: For each metric, the aggregates of each group.
        histograms: For each column of a rank test, each group's values.
        blanks: A message by column and group, where units lack values.
        repeats: A message by group, where an experiment has several rows for one unit.
    """

    sheet: Sheet
    chosen: Chosen
    totals: list[Totals]
    histograms: Mapping[str, list[Histogram]]
    blanks: Mapping[tuple[str, int], str]
    repeats: Mapping[int, str]


def summarise(units: Units, choice: Choice, context: Sequence[str]) -> Summary:
    """Add up the units. With no metrics declared, each column of numbers is one."""
    sheet = units.sheet
    if sheet.candidates("metric"):
        raise InputError(
            f"the table has the column '{sheet.candidates('metric')[0]}' but no count of units; "
            f"name that with {naming('count')}, or give each unit one row and each metric a column"
        )
    if not sheet.candidates("arm"):
        sheet.require("arm")
    spare = [column for column in sheet.spare(names.ROLES) if column not in context]
    available = [] if choice.decisive else units.measurable(spare)
    chosen = choice.settle(available, lambda metric: _spelt(sheet, metric))
    groups = units.add_up(_request(sheet, chosen.metrics, context))
    roles = {role: column for role, column in sheet.chosen.items() if column in groups.labels}
    small = Sheet(groups.labels, roles, sheet.name, sheet.numbered)
    repeats: Mapping[int, str] = {}
    if unit := next(iter(sheet.candidates("unit")), None):
        repeats = groups.repeats(unit, small.require("arm"), small.find("experiment"))
    ranked = {str(metric.column) for metric in chosen.metrics if metric.rank}
    return Summary(
        small,
        chosen,
        [_totals(groups.sums, metric) for metric in chosen.metrics],
        {column: groups.histograms(column) for column in ranked},
        _blanks(groups),
        repeats,
    )


def read_summary(summary: Summary, sheet: Sheet) -> Arms:
    """The arms in `sheet`, which is the summary's own, perhaps without some experiments."""
    groups = sheet.position.tolist()
    repeated = [at for at, group in enumerate(groups) if group in summary.repeats]
    if repeated:
        raise BadExperiments({sheet.experiment[at]: summary.repeats[groups[at]] for at in repeated})
    label = sheet.labels(sheet.require("arm"), fold=True).in_natural_order()
    arm, first = numbered(sheet.experiment.codes, label.codes)
    metrics = summary.chosen.metrics
    totals = [_pooled(take(each, sheet.position), arm) for each in summary.totals]
    histograms: dict[tuple[int, int], Histogram] = {}
    blanks = {}
    for at, metric in enumerate(metrics):
        if not (metric.rank or summary.blanks):
            continue
        for group, row in zip(groups, first[arm].tolist(), strict=True):
            if metric.rank:
                found = summary.histograms[str(metric.column)][group]
                histograms[at, row] = found.joined(histograms.get((at, row)))
            for column in _variables(metric).values():
                if (column, group) in summary.blanks:
                    blanks[at, row] = summary.blanks[column, group]
    rows = np.tile(first, len(metrics))
    arms = Arms(
        sheet,
        sheet.experiment.take(rows),
        label.take(rows),
        metric=np.arange(len(metrics)).repeat(len(first)),
        chosen=summary.chosen,
        totals=stack(totals),
        row=rows,
        outcomes=[column for m in metrics for column in (m.column, m.denominator) if column],
        histograms=histograms,
        blanks=blanks,
    )
    return checked(arms)


def _spelt(sheet: Sheet, metric: Metric) -> Metric:
    """With its columns found. A name such as "orders/sessions" is a ratio."""
    column, denominator = metric.column or metric.name, metric.denominator
    if "/" in column and column not in sheet.columns and not denominator:
        column, _, denominator = column.partition("/")
    if metric.rank and (denominator or metric.covariate):
        raise InputError(f"metric '{metric.name}': a rank test takes no denominator or covariate")
    column = find_column(sheet.columns, column)
    return replace(
        metric,
        name=next(iter(matching_columns([column], [metric.name])), metric.name),
        column=column,
        denominator=denominator and find_column(sheet.columns, denominator),
        covariate=metric.covariate and find_column(sheet.columns, metric.covariate),
    )


def _variables(metric: Metric) -> dict[str, str]:
    variables = {"metric": str(metric.column)}
    if metric.denominator:
        variables["denominator"] = metric.denominator
    if metric.covariate:
        variables["covariate"] = metric.covariate
    return variables


def _request(sheet: Sheet, metrics: list[Metric], context: Sequence[str]) -> Request:
    keys = list(dict.fromkeys(sheet.candidates("experiment") + sheet.candidates("arm")))
    wanted = [*context, *(column for role in _CARRIED_ROLES for column in sheet.candidates(role))]
    variables = list(map(_variables, metrics))
    return Request(
        keys,
        carried=[column for column in dict.fromkeys(wanted) if column not in keys],
        terms=list(dict.fromkeys(term for each in variables for term in terms_of(each))),
        binary=list(dict.fromkeys(each["metric"] for each in variables if len(each) == 1)),
    )


def _totals(sums: Sums, metric: Metric) -> Totals:
    """A group that lacks a value has no result, and the other groups keep theirs."""
    variables = _variables(metric)
    fields = moments(sums, variables)
    needed = [sums.of[term] for term in terms_of(variables) if len(term) < 3]
    whole = np.isfinite(needed).all(axis=0)
    for name in fields.keys() - {"count"}:
        values = fields[name]
        fields[name] = np.where(whole & np.isfinite(values), values, np.nan)
    return fields


def _blanks(groups: Groups) -> dict[tuple[str, int], str]:
    found = {}
    for term, sums in groups.sums.of.items():
        broken = np.flatnonzero(~np.isfinite(sums))
        if len(term) > 1 or not len(broken):
            continue
        column, rows = term[0], groups.first_blanks(term[0])
        for group in broken.tolist():
            where = "a row" if np.isnan(rows[group]) else f"row {rows[group]:.0f}"
            found[column, group] = (
                f"{where}: {column} is missing or infinite; "
                "fill it in (with 0, if nothing happened) or remove the unit"
            )
    return found


def _pooled(totals: Totals, arm: Indices) -> Totals:
    """Groups in order of `arm`. Those of one arm, whose label has several spellings, become one."""
    order = np.argsort(arm, kind="stable")
    totals, arm = take(totals, order), arm[order]
    last = np.diff(arm, append=-1) != 0
    if last.all():
        return totals
    absent = dict.fromkeys(MOMENTS, np.full(len(arm), np.nan))
    return take(running_totals(absent | totals, arm), last)
