"""A table's estimates, or one look's arms, as the data of experiments."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from alphainvest.ab import adjust, checks
from alphainvest.ab.arms import read_arms
from alphainvest.ab.batch import compare
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.totals import Indices, Totals, take
from alphainvest.experiments.readings import SECONDS_PER_DAY, Data, Ranking, Reading, Series, known
from alphainvest.inputs.values import check_context
from alphainvest.records import Interval

if TYPE_CHECKING:
    from alphainvest.ab.estimates import Estimates
    from alphainvest.ab.results import Results

OWN_CONTEXT = ("metric", "arms", "units", "planned_size")
"""The facts that `ab` adds to a test's context, beside the user's."""
_DAYS_LATE = 2.0
"""A table that has gone this far past an experiment's end date will bring no more of its looks."""
_FIRST_DATE = 7_000
"""A start beyond this is a date, in days since 1970, and not a day of the table's own clock."""
_UNSIGNED = "the p-value has no effect beside it, so a gain cannot be told from a harm"


@dataclass(frozen=True)
class _Pairs:
    """The arms behind some readings. `places` has each row's control and treatment in `totals`."""

    contrasts: Contrasts
    totals: Totals | None
    places: Indices | None
    plain: bool

    def bounds(self, row: int, below: float, above: float) -> Interval:
        """The interval at one row, which misses with the chances `below` and `above`."""
        twice = self.contrasts.take(np.array([row, row]))
        sides = np.array([1.0, -1.0])
        chances = np.array([below, above])
        low, high = twice.bound(sides, chances).tolist()
        return low, high

    def against(self, series: Series, control: Series | None, margin: float) -> Series:
        """The same looks under another margin, or against an arm that was taken for a treatment."""
        assert self.totals is not None
        assert self.places is not None
        readings = series.readings
        controls = [self.places[0, reading.row] for reading in readings]
        if control is not None:
            # Days are matched as text, so that one unknown day equals another.
            row_on = {str(reading.day): reading.row for reading in control.readings}
            readings = [reading for reading in readings if str(reading.day) in row_on]
            controls = [self.places[1, row_on[str(reading.day)]] for reading in readings]
        if not readings:
            return replace(series, readings=[])
        treatments = [self.places[1, reading.row] for reading in readings]
        places = np.array([controls, treatments])
        days = [reading.day for reading in readings]
        pairs, fresh = _compared(self.totals, places, margin, days, self.plain)
        for old, new in zip(readings, fresh, strict=True):
            if old.mismatch and control is None:
                new.problem = old.problem
                new.mismatch = True
        return replace(series, readings=fresh, margin=margin, bounds=pairs.bounds, against=None)


@dataclass(slots=True)
class Scheduled:
    """One experiment of a table.

    Attributes:
        started: In days on the table's clock, as is `finished`; NaN if the table does not say.
    """

    name: str
    data: Data
    started: float
    finished: float


def shared_context(contexts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The user's context that all of an experiment's tests have in common, such as its team."""
    first, *rest = contexts
    return {
        key: value
        for key, value in first.items()
        if key not in OWN_CONTEXT and all(other.get(key) == value for other in rest)
    }


def of_arms(arms: Mapping[str, Any], control: str, metric: str, day: float) -> list[Series]:
    """One look at one metric: each arm's units or aggregates, by its name.

    Returns:
        A series of one reading for each arm but the control.
    """
    names = [control, *(name for name in arms if name != control)]
    totals = read_arms({name: arms[name] for name in names})
    treatments = range(1, len(names))
    controls = [0] * len(treatments)
    places = np.array([controls, treatments])
    days = [day] * len(treatments)
    pairs, readings = _compared(totals, places, 0.0, days, plain=False)
    if (mismatch := checks.mismatch(totals, None)) is not None:
        for reading in readings:
            reading.problem = mismatch
            reading.mismatch = True
    context: dict[str, Any] = {"metric": metric} if metric else {}
    context["arms"] = len(names)
    found = []
    for name, reading in zip(names[1:], readings, strict=True):
        series = Series(
            metric,
            name,
            [reading],
            control,
            method=pairs.contrasts.method[reading.row],
            context=context,
            bounds=pairs.bounds,
            against=pairs.against,
        )
        found.append(series)
    return found


def of_results(results: "Results") -> Iterator[Scheduled]:
    """Each experiment of a table, in order of start."""
    estimates = results.estimates
    if estimates.table.empty:
        return
    # Rows with no looks may still be totals so far, if they have a date.
    is_provisional = "ended" in results.guesses
    look_times = estimates.timing["started"] + estimates.table["day"]
    clock = float(np.fmax.reduce(look_times.to_numpy()))
    for name, members in groupby(_tests(estimates), key=lambda test: test[0].experiment):
        heads, series = zip(*members, strict=True)
        started = heads[0].started
        finished = heads[0].finished
        has_no_end = math.isnan(finished)
        data = Data(
            list(series),
            looks=estimates.has_looks or (is_provisional and has_no_end),
            history=estimates.has_looks,
            ended=estimates.has_looks and heads[0].ended and has_no_end,
            origin=known(started),
            dated=started > _FIRST_DATE,
        )
        if data.history and not has_no_end:
            _set_end(data, finished - started, is_over=clock > finished + _DAYS_LATE)
        yield Scheduled(str(name), data, started, finished)


def _tests(estimates: "Estimates") -> Iterator[tuple[Any, Series]]:
    """Each test's first row, with its experiment's times, and its series."""
    table = estimates.table
    pairs = _Pairs(estimates.contrasts, estimates.totals, estimates.pairs, estimates.plain)
    starts_test = np.diff(table["test"].to_numpy(), prepend=-1)
    firsts = np.flatnonzero(starts_test)
    ends = np.append(firsts[1:], len(table))
    heads = table.iloc[firsts].join(estimates.timing.iloc[firsts])
    heads["planned_size"] = np.fmax.reduceat(table["planned_size"].to_numpy(), firsts)
    heads["method"] = table["method"].to_numpy()[ends - 1]
    rows: Any = heads.itertuples()
    contexts = estimates.context.iloc[firsts].to_dict("records")
    readings = _readings(estimates)
    tomorrow = time.time() / SECONDS_PER_DAY + 1
    if (heads["started"] > tomorrow).any():
        tomorrow = math.inf  # data from the future show that the table does not keep our clock
    for head, context, first, end in zip(rows, contexts, firsts, ends, strict=True):
        waits = not estimates.has_looks and (head.running or head.finished > tomorrow)
        series = _series(head, [] if waits else readings[first:end], context)
        if pairs.totals is not None:
            series.bounds = pairs.bounds
            series.against = None if series.across else pairs.against
        elif series.across:
            for reading in series.readings:
                reading.problem = reading.problem or _UNSIGNED
        yield head, series


def _set_end(data: Data, end_day: float, is_over: bool) -> None:
    """An end date is the declared end while looks can still reach it, and after that the end.

    Args:
        is_over: Whether the table's latest look, at any experiment, is well past that date.
    """
    if not end_day > 0:
        data.ended = True
        return
    days = [series.readings[-1].day for series in data.series if series.readings]
    data.end_day = end_day
    data.ended = is_over or max(days, default=0.0) >= end_day


def _series(head: Any, readings: list[Reading], context: Mapping[Any, Any]) -> Series:
    """One test's series. `head` is its first row in the table, which tells its design."""
    series = Series(
        str(head.metric),
        str(head.arm),
        readings,
        control=head.control if isinstance(head.control, str) and not head.across else None,
        guardrail=head.guardrail,
        lower_is_better=not head.higher_is_better,
        margin=head.margin,
        sign=int(head.sign),
        across=head.across,
        peeked=getattr(head, "peeked", False),
        planned_size=known(head.planned_size),
        method=head.method if isinstance(head.method, str) else "",
        context=check_context(context),
    )
    if head.across and isinstance(head.leader, str):
        series.ranking = Ranking(head.leader, head.runner_up, head.p_best)
    return series


def _readings(estimates: "Estimates") -> list[Reading]:
    """A reading for each row of the table, with its problem. A mismatch outranks any other."""
    table = estimates.table
    columns = [
        table["day"].to_numpy(),
        *(table[name].to_numpy(np.float64) for name in ("control_units", "treatment_units")),
        *(table[name].to_numpy() for name in _NUMBERS),
    ]
    readings = _of_columns(columns)
    for row, problem in _texts(table["problem"]):
        _set_problem(readings[row], problem)
    for row, mismatch in _texts(table["mismatch"]):
        reading = readings[row]
        reading.problem = mismatch
        reading.mismatch = True
        reading.early = False
    return readings


_NUMBERS = ("baseline", "effect", "relative_effect", "std_error", "p_greater", "p_less")


def _of_columns(columns: Sequence[Any]) -> list[Reading]:
    """From an array for each of a reading's numbers, in their order."""
    numbers = [column.tolist() for column in columns]
    rows = range(len(columns[0]))
    return list(map(Reading, *numbers, rows))


def _texts(column: Any) -> Iterator[tuple[int, str]]:
    """The place and the text of each cell that is not blank."""
    rows = np.flatnonzero(column.notna().to_numpy())
    return zip(rows.tolist(), column.iloc[rows].tolist(), strict=True)


def _set_problem(reading: Reading, problem: str | None) -> None:
    reading.problem = problem
    reading.early = problem is not None and problem.endswith(adjust.EARLY)


def _compared(
    totals: Totals, places: Indices, margin: float, days: Sequence[float], plain: bool
) -> tuple[_Pairs, list[Reading]]:
    """Test pairs of arms against a margin.

    Args:
        places: Two rows of places in `totals`: each pair's control, and its treatment.
        days: The day of each pair's look.
    """
    size = places.shape[1]
    null = np.full(size, margin)
    ones = np.ones(size)
    contrasts, problems = compare(take(totals, places.ravel()), null, plain)
    baseline = abs(contrasts.baseline)
    columns = (
        np.array(days),
        *totals["count"][places],
        contrasts.baseline,
        contrasts.effect,
        contrasts.effect / np.where(baseline > 0, baseline, np.nan),
        contrasts.std_error,
        contrasts.tail(ones, null),
        contrasts.tail(-ones, null),
    )
    readings = _of_columns(columns)
    for reading, problem in zip(readings, problems, strict=True):
        _set_problem(reading, problem)
    return _Pairs(contrasts, totals, places, plain), readings
