"""A stored stream's tests and experiments as one table, for what its wins are worth."""

import sys
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from alphainvest.experiments import reporting, verdicts
from alphainvest.experiments.sources import OWN_CONTEXT
from alphainvest.experiments.state import State
from alphainvest.experiments.writer import stored_state
from alphainvest.inputs.names import CONTEXT_PREFIX
from alphainvest.inputs.table import check_tests
from alphainvest.stream import search
from alphainvest.worth import Traffic
from alphainvest.worth.appraisal import Appraisal

if TYPE_CHECKING:
    from alphainvest.stream.reading import StreamReader

_KEPT = (
    *("id", "p_value", "e_value", "level", "rejected", "status", "reason", "group", "role"),
    *("effect", "relative_effect", "baseline", "std_error", "null_value", "higher_is_better"),
    *("direction", "metric", "progress", "started_at", "finished_at", "outcome"),
)


def appraise(stream: "StreamReader", latest: int | None = None) -> Appraisal:
    """Every arm of every experiment at its latest look, and every lone test.

    Args:
        stream: Where they are kept.
        latest: Take only this many tests, those that started last, and their experiments.
    """
    history = stream.history(latest, newest_first=True)
    snapshot = stream.ledger.begin().snapshot
    events = search.experiments(
        snapshot, search.Filter(), latest or sys.maxsize, newest_first=True, after=None
    )
    states = [stored_state(event) for event in reversed(events)]
    if len(history) == latest:
        ids = set(history["id"])
        states = [state for state in states if any(test.id in ids for test in state.primaries)]

    arms = _arms(states)
    lone = _lone(history[::-1])
    not_arms = lone[~lone["id"].isin(arms["id"])]
    parts = [part for part in (arms, not_arms) if len(part)]
    tests = pd.concat(parts or [lone], ignore_index=True)
    context = sorted(name for name in tests.columns if name.startswith(CONTEXT_PREFIX))
    outcomes = tests.pop("outcome") if "outcome" in tests else None
    return Appraisal(check_tests(tests, context, trust=True), outcomes, _traffic(states))


def _lone(history: pd.DataFrame) -> pd.DataFrame:
    """A history under the names that `_arms` gives. A/B evidence has its metric as context."""
    keys = {name: name.removeprefix(CONTEXT_PREFIX) for name in history.attrs["context"]}
    own = [name for name in _KEPT if name in history and name not in keys]
    names = {name: CONTEXT_PREFIX + key for name, key in keys.items() if key not in OWN_CONTEXT}
    names |= {name: key for name, key in keys.items() if key == "metric"}
    return history[[*own, *names]].rename(columns=names)


def _arms(states: list[State]) -> pd.DataFrame:
    """The experiments' tests, under the column names of a table of tests."""
    rows = reporting.rows_of(states).rename(columns={"experiment": "group", "margin": "null_value"})
    pairs = [(state, test) for state in states for test in state.tests]
    starts = [verdicts.started_at(state) for state, _ in pairs]
    rows["started_at"] = pd.to_datetime(starts, utc=True)
    duration = rows["look"].fillna(0) * timedelta(days=1)
    rows["finished_at"] = rows["started_at"] + duration
    # The ledger never had a guardrail, nor an arm whose data were bad from the first.
    in_ledger = np.array([test.started for _, test in pairs], bool)
    rows["std_error"] = rows["std_error"].where(in_ledger)
    # A table of tests has a p-value just where it has a result.
    has_result = rows["status"].isin(["finished", "guardrail"])
    settled = has_result & (rows["outcome"] != "running")
    rows["status"] = rows["status"].mask(settled, "finished").replace("guardrail", "running")
    rows["p_value"] = rows["p_value"].fillna(1.0).where(settled)
    rows["finished_at"] = rows["finished_at"].where(settled)
    context = reporting.context_of(pairs).add_prefix(CONTEXT_PREFIX)
    kept = [name for name in _KEPT if name in rows]
    return pd.concat([rows[kept], context], axis=1)


def _traffic(states: list[State]) -> Traffic | None:
    """The units that ended experiments used and had planned; None if none had a planned size."""
    each = [sizes for state in states if (sizes := reporting.traffic_of([state]))]
    if not each:
        return None
    used = sum(sizes["used"] for sizes in each)
    planned = sum(sizes["planned"] for sizes in each)
    return Traffic(len(each), used, planned)
