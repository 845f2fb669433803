"""Decide a table of experiments, or of their daily looks, in time order."""

import heapq
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alphainvest.ab.results import Results
from alphainvest.ab.totals import Indices, finite
from alphainvest.errors import InputError
from alphainvest.records import Decision, Progress

if TYPE_CHECKING:
    from alphainvest.stream import Stream

GUARDRAIL_LEVEL = 0.05
"""The level of a guardrail's interval."""

_ANSWERS = ("status", "level", "rejected", "wealth")


def decide(
    results: Results,
    stream: "Stream | None" = None,
    *,
    stagger: float = 7.0,
    progress: Progress | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Send each experiment's tests to a stream as one group. It is safe to run again.

    Args:
        results: From `ab.analyse`.
        stream: Where the decisions are kept. With none, nothing is stored.
        stagger: Days between the starts of experiments that have looks but no start time.
        settings: With no stream, the rule and its options, as for `replay`.

    Returns:
        A row for each test, with `level`, `rejected`, `wealth`, the interval (`low`, `high`) at
        that level, and `direction`. A sequential test's row is the look that decided it, or its
        latest, and has `days_early`. Guardrails have the status "guardrail", no level, and a 95%
        interval. `attrs` has the `rule`, `alpha` and `guarantee`.

    >>> from alphainvest import ab
    >>> arms = {"arm": ["A", "B"], "users": [9000, 9000], "conversions": [400, 560]}
    >>> decide(ab.analyse(arms), rule="paced").direction.tolist()
    ['gain']
    """
    if not isinstance(results, Results):
        raise InputError(f"decide takes the result of ab.analyse, not a {type(results).__name__}")
    if stream is not None and not hasattr(stream, "test_many"):
        raise InputError(
            f"stream is {stream!r:.40}; give one from open_stream, or rule= for a rule"
        )
    if stream is not None and settings:
        raise InputError(f"the stream has its own settings, so {next(iter(settings))} cannot apply")
    if stream is not None:
        results.refuse_guesses()
    if finite(stagger, "stagger") < 0:
        raise InputError(f"stagger is {stagger}; it must be 0 days or more")
    if (early := results.timing["finished"] < results.timing["started"]).any():
        name = results.table["experiment"][early].iloc[0]
        raise InputError(f"experiment '{name}' ends before it starts; correct its dates")
    if not results.sequential:
        answers = _decide_at_once(results, stream, progress, settings)
    elif stream is not None:
        _rehearse(results, stream, stagger)
        answers = _decide_by_looks(results, stream, stagger, progress)
    else:
        from alphainvest.stream import open_stream

        with open_stream("experiments", storage="sqlite://", **settings) as scratch:
            answers = _decide_by_looks(results, scratch, stagger, progress)
    return _report(results, answers)


def _rehearse(results: Results, stream: "Stream", stagger: float) -> None:
    """Looks are stored one by one, so a rule that would refuse a later one must do so first."""
    from alphainvest.rules import rule_class

    status = stream.status()
    if rule_class(status.rule).refuses:
        decide(results, stagger=stagger, rule=status.rule, alpha=status.alpha)


def _decide_at_once(
    results: Results, stream: "Stream | None", progress: Progress | None, settings: dict[str, Any]
) -> pd.DataFrame:
    """The answers, indexed by their rows of the results."""
    table, timing = results.table, results.timing
    tests = table[["id", "status"]].assign(
        group=table["experiment"], p_value=table["p_value"].where(table["status"] == "finished")
    )
    if timing["finished"].notna().any() and timing["started"].notna().all():
        tests = tests.assign(started_at=timing["started"], finished_at=timing["finished"])
    context = results.context.add_prefix("context.")
    tests = tests.join(context)[~table["guardrail"]]
    if stream is None:
        from alphainvest.offline.replay import replay

        answers = replay(tests, context=list(context), progress=progress, **settings)
        about: dict[Any, Any] = {
            name: answers.attrs[name] for name in ("rule", "alpha", "guarantee")
        }
    else:
        answers = stream.test_many(tests, context=list(context), progress=progress)
        about = _about(stream)
    answers = answers[list(_ANSWERS)].set_axis(tests.index)
    answers.attrs = about
    return answers


def _decide_by_looks(
    results: Results, stream: "Stream", stagger: float, progress: Progress | None
) -> pd.DataFrame:
    """Start each experiment on its day, and send each test's deciding look on that look's day.

    The looks before that one change nothing in the stream, so they are not sent.
    """
    table = results.table
    day, p_value = table["look"].to_numpy(), table["p_value"].to_numpy()
    invalid, ids = (table["status"] == "invalid").to_numpy(), table["id"].to_numpy()
    due: list[tuple[float, int]] = []
    decisions: dict[int, Decision] = {}
    total = table["id"][~table["guardrail"]].nunique()

    def send_until(time: float) -> None:
        while due and due[0][0] <= time:
            row = heapq.heappop(due)[1]
            decisions[row] = stream.peek(ids[row], results.evidence_at(row))
            if progress:
                progress(len(decisions), total)

    for name, started, tests in _experiments(results, stagger):
        send_until(started)
        members = {ids[looks[0]]: results.evidence_at(looks[0]).context for looks in tests}
        for ticket, looks in zip(stream.start_group(name, members), tests, strict=True):
            # Once a mismatch is known, the looks before it cannot be trusted either.
            spoilt = results.mismatched[looks].any()
            stops = invalid[looks] if spoilt else p_value[looks] <= ticket.level
            row = int(looks[stops.argmax() if stops.any() else -1])
            heapq.heappush(due, (started + day[row], row))
    send_until(np.inf)
    answers = pd.DataFrame(
        [[getattr(decision, name) for name in _ANSWERS] for decision in decisions.values()],
        index=list(decisions),
        columns=list(_ANSWERS),
    )
    answers.attrs = _about(stream)
    return answers


def _experiments(results: Results, stagger: float) -> Iterator[tuple[str, float, list[Indices]]]:
    """Each experiment's name and start, and the rows of each of its tests."""
    table, starts = results.table, results.timing["started"].to_numpy()
    first = np.flatnonzero(~table["id"].duplicated())
    names, guardrail = table["experiment"].to_numpy(), table["guardrail"].to_numpy()
    tests: dict[str, list[Indices]] = {}
    for looks in np.split(np.arange(len(table)), first[1:]):
        if not guardrail[looks[0]]:
            tests.setdefault(names[looks[0]], []).append(looks)
    started = 0.0
    for name, members in tests.items():
        stated = starts[members[0][0]]
        started = started + stagger if np.isnan(stated) else float(stated)
        yield name, started, members


def _about(stream: "Stream") -> dict[Any, Any]:
    status = stream.status()
    return {"rule": status.rule, "alpha": status.alpha, "guarantee": status.guarantee}


def _report(results: Results, answers: pd.DataFrame) -> pd.DataFrame:
    table = results.table
    latest = ~table["id"].duplicated(keep="last")
    rows = np.union1d(answers.index, np.flatnonzero(table["guardrail"] & latest)).astype(np.intp)
    report, found = table.iloc[rows], answers.reindex(rows)
    rejected = found["rejected"].eq(True).to_numpy(bool, na_value=False)
    level = found["level"].where(found["status"] != "invalid")
    batch = results.batch.take(rows)
    shown = report["p_value"].notna() & (results.sequential | (report["status"] != "running"))
    # A batch's level, or an e-value's, is no threshold for p, so its interval could contradict.
    agrees = level.isna() | ((report["p_value"] <= level) == rejected)
    low, high = np.where(
        shown & agrees, batch.intervals(level.fillna(GUARDRAIL_LEVEL).to_numpy()), np.nan
    )
    # One-sided or not, a discovery lies on the side of the null where its estimate is.
    rise = report["effect"].fillna(report["relative_effect"]) - batch.null
    known = rejected & report["higher_is_better"].notna() & rise.notna()
    gain = (rise > 0) == report["higher_is_better"].fillna(True).astype(bool)
    report = report.assign(
        **{name: report[name].where(shown) for name in ("effect", "relative_effect", "p_value")},
        status=found["status"].fillna("guardrail"),
        level=level,
        rejected=rejected,
        wealth=found["wealth"].where(level.notna()),
        low=low,
        high=high,
        direction=pd.Series(np.where(gain, "gain", "harm"), rows, "str").where(known),
    )
    if results.sequential:
        ends = table[latest & table["final"]].set_index("id")["look"]
        report["days_early"] = (report["id"].map(ends) - report["look"]).where(rejected)
    dropped = ["guardrail", "higher_is_better", "final"]
    report = report.drop(columns=dropped, errors="ignore").reset_index(drop=True)
    report = report[[*report.columns.drop("reason"), "reason"]]
    report.attrs = answers.attrs
    return report
