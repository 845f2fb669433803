"""The table that `decide` returns: a row for each arm and metric."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from alphainvest import worth
from alphainvest.experiments import listing, verdicts
from alphainvest.experiments.readings import NO_READING, Data, Reading, Series
from alphainvest.experiments.records import GIVEN_UP
from alphainvest.experiments.sources import OWN_CONTEXT, Scheduled
from alphainvest.experiments.state import State, Test, opened
from alphainvest.pandas_versions import TEXT
from alphainvest.stream import queries
from alphainvest.stream.pending import PendingWrite

COLUMNS = {
    "id": TEXT,
    "experiment": TEXT,
    "metric": TEXT,
    "arm": TEXT,
    "control": TEXT,
    "role": TEXT,
    "verdict": TEXT,
    "outcome": TEXT,
    "status": TEXT,
    "rejected": "bool",
    "direction": TEXT,
    "best_arm": TEXT,
    "look": "float64",
    "units": "Int64",
    "planned_size": "float64",
    "progress": "float64",
    "baseline": "float64",
    "effect": "float64",
    "relative_effect": "float64",
    "std_error": "float64",
    "low": "float64",
    "high": "float64",
    "margin": "float64",
    "higher_is_better": "boolean",
    "two_sided_p": "float64",
    "p_value": "float64",
    "level": "float64",
    "wealth": "float64",
    "method": TEXT,
    "win_chance": "float64",
    "more_units": "float64",
    "days_early": "float64",
    "expected_effect": "float64",
    "chance_real": "float64",
    "reason": TEXT,
}
"""Each column's type, in their order. They are the same for every table."""

_DIRECTIONS = {"win": "gain", "gain": "gain", "harm": "harm", "breached": "harm"}


class _Sentences(dict[str, str]):
    """A sentence for each experiment. Quick to copy, as pandas copies `attrs` at each step."""

    def __deepcopy__(self, memo: object) -> "_Sentences":
        return _Sentences(self)


def report(
    pending: PendingWrite, states: list[State], table: list[Scheduled], problems: Mapping[str, str]
) -> pd.DataFrame:
    """The rows of some experiments. The stream's others help to estimate their effects.

    Args:
        table: What the call brought, whose later looks show how early a win came.
        problems: What held an experiment up, by its name.
    """
    frame = rows_of(states, table)
    notes = _add_worth(frame, states, listing.other_states(pending, states))
    frame.attrs = about(pending) | {
        "verdicts": _Sentences((state.name, verdicts.summary_of(state)) for state in states),
        "problems": _Sentences(problems),
        "traffic": traffic_of(states),
        "notes": notes,
    }
    return frame


def rows_of(states: list[State], table: Sequence[Scheduled] = ()) -> pd.DataFrame:
    """The rows without what only a fit can tell. With no `table`, `days_early` is blank too."""
    sent = {
        (each.name, series.metric, series.arm): (each.data, series)
        for each in table
        for series in each.data.series
    }
    rows = []
    for state in states:
        verdict = verdicts.advice(state)
        for test in state.tests:
            source = sent.get((state.name, test.metric, test.arm))
            days_early = _days_early(state, test, *source) if source else math.nan
            rows.append(_row(state, test, verdict, days_early))
    return typed(pd.DataFrame(rows, columns=list(COLUMNS)))


def context_of(pairs: list[tuple[State, Test]]) -> pd.DataFrame:
    """The user's own facts about each test."""
    records = [
        {key: value for key, value in test.context.items() if key not in OWN_CONTEXT}
        | dict(state.design.context)
        for state, test in pairs
    ]
    return pd.DataFrame(records, index=range(len(pairs)))


def typed(frame: pd.DataFrame) -> pd.DataFrame:
    """With all the columns, in order, each of its type."""
    return frame.reindex(columns=list(COLUMNS)).astype(COLUMNS)


def about(pending: PendingWrite) -> dict[Any, Any]:
    """What holds for a stream, and the other attributes of a table that has nothing to add."""
    status = queries.status(pending)
    facts = {"rule": status.rule, "alpha": status.alpha, "guarantee": status.guarantee}
    return facts | {"verdicts": {}, "problems": {}, "traffic": None, "notes": []}


def _row(state: State, test: Test, verdict: str, days_early: float) -> tuple[Any, ...]:
    """One test's cells, in the order of `COLUMNS`. `_add_worth` fills in the two left blank."""
    last = test.last or NO_READING
    low, high = opened(test.interval) or (math.nan, math.nan)
    ranking = test.ranking
    return (
        test.id,
        state.name,
        test.metric,
        ranking.leader if ranking else test.arm,
        ranking.runner_up if ranking else test.control,
        test.role,
        verdict,
        test.outcome,
        _status(test),
        test.outcome == "win",
        None if test.across else _DIRECTIONS.get(test.outcome),
        verdicts.best_arm(test),
        last.day,
        last.whole_units,
        test.plan and test.plan.size,
        test.progress,
        last.baseline,
        last.effect,
        last.relative_effect,
        last.std_error,
        low,
        high,
        test.margin,
        test.side > 0,
        _two_sided_p(test, last),
        test.p_value,
        test.level,
        test.wealth,
        test.method or None,
        test.win_chance,
        test.more_units,
        days_early,
        None,
        None,
        test.reason,
    )


def _two_sided_p(test: Test, reading: Reading) -> float:
    """A look's plain p-value. One across arms, or from a platform's own looks, is not doubled."""
    nearer_tail = min(reading.p_greater, reading.p_less)
    sides = 1 if test.across or test.peeked else 2
    return min(nearer_tail * sides, 1.0)


def _status(test: Test) -> str:
    """A test's outcome in the words that the ledger has for any test."""
    if test.role == "guardrail":
        return "guardrail"
    if test.running:
        return "invalid" if test.troubled and test.plan is None else "running"
    return test.outcome if test.outcome in GIVEN_UP else "finished"


def _days_early(state: State, test: Test, data: Data, series: Series) -> float:
    """For a win, how long before the table's look at the planned size, if it has one."""
    size = test.plan.size if test.plan else None
    if test.outcome != "win" or test.last is None or size is None:
        return math.nan
    # A test counts its days from the start of its run, and a table from its own start.
    run_start = state.offset
    if state.origin is not None and data.origin is not None:
        run_start += state.origin - data.origin
    for reading in series.readings:
        day = reading.day - run_start
        is_of_this_run = state.earlier is None or day > 0
        if is_of_this_run and reading.units >= size:
            return day - test.last.day
    return math.nan


def traffic_of(states: list[State]) -> dict[str, int] | None:
    """The units that ended experiments used, and would have used by running to their plans."""
    used = planned = 0.0
    for state in states:
        arms = [
            (test.last, test.plan.size / test.last.units)
            for test in state.primaries
            if test.plan and test.plan.size and test.last and test.last.units > 0
        ]
        if arms and not state.running:
            # A control runs as long as any of its arms.
            used += sum(last.treatment_units for last, _ in arms)
            used += max(last.control_units for last, _ in arms)
            planned += sum(last.treatment_units * scale for last, scale in arms)
            planned += max(last.control_units * scale for last, scale in arms)
    return {"used": round(used), "planned": round(planned)} if planned else None


def _add_worth(frame: pd.DataFrame, states: list[State], others: list[State]) -> list[str]:
    """Fill in the expected effects. Returns a note if there are too few tests to learn from."""
    pairs = [(state, test) for state in (*states, *others) for test in state.tests]
    if not pairs:
        return []
    readings = [
        test.last if test.last and test.started and test.outcome != "retracted" else NO_READING
        for _, test in pairs
    ]
    estimates = worth.estimate(
        [reading.effect for reading in readings],
        [reading.std_error for reading in readings],
        context=context_of(pairs),
        metric=[test.metric for _, test in pairs],
        group=[state.name for state, _ in pairs],
        progress=[math.nan if test.progress is None else test.progress for _, test in pairs],
        higher_is_better=[test.side > 0 for _, test in pairs],
        baseline=[reading.baseline for reading in readings],
        null_value=[test.margin for _, test in pairs],
    )
    found = estimates.at(np.arange(len(frame)))
    for name in ("expected_effect", "chance_real"):
        frame[name] = found[name].to_numpy()
    return [estimates.note] if estimates.note else []
