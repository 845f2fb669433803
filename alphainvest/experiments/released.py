"""A table's tests as release 0.1 decided them: two-sided, with every metric in one account.

Only for the streams that it stored, and after an upgrade for the experiments that it began.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alphainvest.ab.results import Results
from alphainvest.ab.totals import Indices, Mask
from alphainvest.errors import InputError
from alphainvest.experiments import reporting
from alphainvest.experiments.sources import Scheduled
from alphainvest.pandas_versions import TEXT
from alphainvest.records import Decision, Progress
from alphainvest.stream import checked
from alphainvest.stream.events import INVALID
from alphainvest.stream.pending import PendingWrite

if TYPE_CHECKING:
    from alphainvest.stream import Stream

_GUARDRAIL_LEVEL = 0.05
_ANSWERS = ["status", "level", "rejected", "wealth"]


def begun_before_upgrade(pending: PendingWrite, table: list[Scheduled]) -> set[str]:
    """Those of a table's experiments that have a test from before the stream's upgrade."""
    if pending.setup.first.format > 1:
        return set()
    owners = {
        f"{each.name}/{series.metric}/{series.arm}": each.name
        for each in table
        for series in each.data.series
    }
    stored = pending.snapshot.tests(owners)
    return {
        owners[name] for name, test in stored.items() if pending.is_before_upgrade(test.opening)
    }


def decide(
    results: Results,
    stream: "Stream",
    stagger: float,
    progress: Progress | None,
    only: Collection[str] | None = None,
) -> pd.DataFrame:
    """Send each experiment's tests to a stream as one group, or `only` those of some.

    Args:
        stagger: Days between the starts of experiments that have looks but no start time.
        only: The names of the experiments to take. The table's other rows are left out.

    Returns:
        A table with the columns of `table.decide`. Those that release 0.1 lacked are blank.
    """
    results = results.as_released()
    table = results.table
    early = results.timing["finished"] < results.timing["started"]
    if early.any():
        name = table["experiment"][early].iloc[0]
        raise InputError(f"experiment '{name}' ends before it starts; correct its dates")
    chosen = np.ones(len(table), bool)
    if only is not None:
        chosen = table["experiment"].isin(only).to_numpy()
    if results.sequential:
        answers = _decide_by_looks(results, chosen, stream, stagger)
    else:
        answers = _decide_at_once(results, chosen, stream, progress)
    report = _report(results, chosen, answers)
    report.attrs = reporting.about(stream.ledger.begin())
    report.attrs["problems"] = dict(results.problems)
    report.attrs["notes"] = [
        *results.notes,
        *results.passed_over,
        "release 0.1 began these tests, so harms count as discoveries too; see the changelog",
    ]
    return report


def _decide_at_once(
    results: Results, chosen: Mask, stream: "Stream", progress: Progress | None
) -> pd.DataFrame:
    """The answers, indexed by their rows of the results."""
    table, timing = results.table, results.timing
    p_value = table["p_value"].where(table["status"] == "finished")
    tests = table[["id", "status"]].assign(group=table["experiment"], p_value=p_value)
    # A test with a blank cell now waits, but release 0.1 stored it as invalid.
    is_waiting = (table["status"] == "running") & table["reason"].notna()
    waiting = table["id"][is_waiting]
    stored = stream.ledger.begin().snapshot.tests(waiting.tolist())
    voided = [name for name, test in stored.items() if test.opening.kind == INVALID]
    tests.loc[tests["id"].isin(voided), "status"] = "invalid"
    if timing["finished"].notna().any() and timing["started"].notna().all():
        tests = tests.assign(started_at=timing["started"], finished_at=timing["finished"])
    context = results.context.add_prefix("context.")
    tests = tests.join(context)[chosen & ~table["guardrail"]]
    answers = stream.test_many(tests, context=list(context), progress=progress, trust=True)
    return answers[_ANSWERS].set_axis(tests.index)


def _decide_by_looks(
    results: Results, chosen: Mask, stream: "Stream", stagger: float
) -> pd.DataFrame:
    """Start each experiment on its day, and send each test's deciding look on that look's day."""
    table = results.table
    day = table["look"].to_numpy()
    p_value = table["p_value"].to_numpy()
    invalid = (table["status"] == "invalid").to_numpy()
    ids = table["id"].to_numpy()
    due: list[tuple[float, int]] = []
    decisions: dict[int, Decision] = {}

    def send_until(time: float) -> None:
        while due and due[0][0] <= time:
            row = heapq.heappop(due)[1]
            decisions[row] = stream.peek(ids[row], results.evidence_at(row))

    for name, started, tests in _experiments(results, stagger):
        if not chosen[tests[0][0]]:
            continue
        send_until(started)
        first_looks = [looks[0] for looks in tests]
        members = {ids[row]: results.evidence_at(row).context for row in first_looks}
        for level, looks in zip(_levels(stream, name, members), tests, strict=True):
            # Once a mismatch is known, the looks before it cannot be trusted either.
            spoilt = results.mismatched[looks].any()
            stops = invalid[looks] if spoilt else p_value[looks] <= level
            row = int(looks[stops.argmax() if stops.any() else -1])
            heapq.heappush(due, (started + day[row], row))
    send_until(np.inf)
    answers = pd.DataFrame(map(vars, decisions.values()), index=list(decisions))
    no_interval = (np.nan, np.nan)
    intervals = [ends or no_interval for ends in answers["interval"]]
    answers[["low", "high"]] = intervals
    # The row may have been restated since, so the stored look speaks for the test.
    return answers[[*_ANSWERS, "p_value", "effect", "direction", "low", "high"]]


def _levels(stream: "Stream", group: str, members: dict[str, Mapping[str, Any]]) -> list[float]:
    """As `start_group`, which after an upgrade would refuse a test that was abandoned."""
    starts = checked.start_group(group, members, None)
    return [event.level for event in stream.ledger.write(lambda pending: pending.apply(starts))]


def _experiments(results: Results, stagger: float) -> Iterator[tuple[str, float, list[Indices]]]:
    """Each experiment's name and start, and the rows of each of its tests."""
    table = results.table
    starts = results.timing["started"].to_numpy()
    first = np.flatnonzero(~table["id"].duplicated())
    names = table["experiment"].to_numpy()
    guardrail = table["guardrail"].to_numpy()
    tests: dict[str, list[Indices]] = {}
    for looks in np.split(np.arange(len(table)), first[1:]):
        if not guardrail[looks[0]]:
            tests.setdefault(names[looks[0]], []).append(looks)
    started = 0.0
    for name, members in tests.items():
        stated = starts[members[0][0]]
        started = started + stagger if np.isnan(stated) else float(stated)
        yield name, started, members


def _report(results: Results, chosen: Mask, answers: pd.DataFrame) -> pd.DataFrame:
    """The table that `decide` returns: each answered test, and each guardrail's last look."""
    table = results.table
    guardrails = chosen & table["guardrail"] & ~table["id"].duplicated(keep="last")
    rows = np.union1d(answers.index, np.flatnonzero(guardrails)).astype(np.intp)
    report = table.iloc[rows]
    found = answers.reindex(rows)
    rejected = found["rejected"].eq(True).to_numpy(bool, na_value=False)
    level = found["level"].where(found["status"] != "invalid")
    batch = results.batch.take(rows)
    has_result = results.sequential | (report["status"] != "running")
    known = report["p_value"].notna() & has_result
    # A batch's level, or an e-value's, is no threshold for p, so its interval could contradict.
    agrees = level.isna() | ((report["p_value"] <= level) == rejected)
    ends = batch.intervals(level.fillna(_GUARDRAIL_LEVEL).to_numpy())
    low, high = np.where(known & agrees, ends, np.nan)
    rise = report["effect"].fillna(report["relative_effect"]) - batch.null
    has_direction = rejected & report["higher_is_better"].notna() & rise.notna()
    gain = (rise > 0) == report["higher_is_better"].fillna(True).astype(bool)
    report = report.assign(
        **{name: report[name].where(known) for name in ("effect", "relative_effect", "p_value")},
        role=report["guardrail"].map({True: "guardrail"}),
        status=found["status"].fillna("guardrail"),
        level=level,
        rejected=rejected,
        wealth=found["wealth"].where(level.notna()),
        low=low,
        high=high,
        direction=pd.Series(np.where(gain, "gain", "harm"), rows, TEXT).where(has_direction),
    )
    if results.sequential:
        _show_stored_looks(report, answers)
        last_days = table[table["final"]].groupby("id")["look"].last()
        days_early = report["id"].map(last_days) - report["look"]
        report["days_early"] = days_early.where(rejected)
    return reporting.typed(report).reset_index(drop=True)


def _show_stored_looks(report: pd.DataFrame, answers: pd.DataFrame) -> None:
    """Put the stored look in each finished row, and blank what a restated row cannot tell."""
    stored = answers[answers["status"] == "finished"]
    is_same = np.isclose(report["effect"][stored.index], stored["effect"].astype(float))
    restated = stored.index[~is_same]
    report.loc[restated, ["relative_effect", "std_error", "baseline"]] = np.nan
    for name in ("p_value", "effect", "direction", "low", "high"):
        report.loc[stored.index, name] = stored[name].astype(report[name].dtype)
