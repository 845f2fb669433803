"""What `Experiment.look` is given, as data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from alphainvest.errors import InputError
from alphainvest.experiments import listing, sources
from alphainvest.experiments.design import UNNAMED
from alphainvest.experiments.looking import Admitted
from alphainvest.experiments.readings import Data
from alphainvest.experiments.state import State
from alphainvest.inputs.values import check_name
from alphainvest.stream.snapshot import Snapshot
from alphainvest.wording import listed, shown


def read(given: Any, state: State, day: float, final: bool) -> Data:
    """Arms by name, metrics by name, or a table. Arms with a known control need no table.

    Args:
        given: The `data` of `Experiment.look`.
        day: The look's day, or NaN. A table with days of its own keeps them.
        final: Whether this is the experiment's last look.
    """
    declared = state.first_arm.control if state.tests else None
    if not isinstance(given, Mapping):
        return _of_table(given, state, declared, day, final)
    by_metric = _by_metric(given)
    control = declared or "control"
    if not all(control in arms for arms in by_metric.values()):
        results = _analysed(by_metric, state.name, declared)
        return _of_table(results, state, declared, day, final)
    series = []
    for metric, arms in by_metric.items():
        if len(arms) < 2:
            raise InputError(f"the look has only the control, {shown(control)}; give its arms too")
        series += sources.of_arms(arms, control, metric, day)
    return Data(series, ended=final)


def repeats_restatement(state: State, data: Data, reason: str) -> bool:
    """Whether a restatement is the last one, sent again."""
    counted = [test.last for test in state.primaries]
    latest = [series.readings[-1] for series in data.series if series.readings]
    is_known = any(reading.repeats(last) for reading in latest for last in counted)
    return state.restated[-1:] == [reason] and is_known


def is_older_look(snapshot: Snapshot, admitted: Admitted) -> bool:
    """Whether a look with fewer units than the latest is an earlier one, sent again."""
    state = admitted.state
    for test in state.primaries:
        series = admitted.matched.get(test.id)
        if series is None or test.last is None or admitted.data.history:
            continue
        reading = series.readings[-1]
        if reading.units < test.last.units:
            points = listing.points(snapshot, state.name)
            own = (test.arm, test.metric, state.run, reading.units, reading.effect, None)
            return any(
                own == (it.arm, it.metric, it.run, it.units, it.effect, it.passed_over)
                for it in points
            )
    return False


def _by_metric(given: Mapping[Any, Any]) -> dict[str, dict[str, Any]]:
    """Each metric's arms. Arms that come with no metric's name are put under `UNNAMED`."""
    if not given:
        raise InputError("the look has no arms")
    first = next(iter(given.values()))
    is_nested = isinstance(first, Mapping) and any(
        hasattr(cell, "__len__") and not isinstance(cell, str) for cell in first.values()
    )
    if not is_nested:
        return {UNNAMED: _by_arm(given)}
    return {check_name(metric, "a metric"): _by_arm(arms) for metric, arms in given.items()}


def _by_arm(arms: Any) -> dict[str, Any]:
    if not isinstance(arms, Mapping):
        raise InputError(f"a metric has {shown(arms)}; give each arm's totals by its name")
    return {check_name(arm, "an arm"): totals for arm, totals in arms.items()}


def _analysed(by_metric: Mapping[str, Mapping[str, Any]], name: str, control: str | None) -> Any:
    """As a table, in which a control is found by its name, and else no arm is one."""
    from alphainvest.ab import analyse

    rows = []
    for metric, arms in by_metric.items():
        for arm, totals in arms.items():
            if not isinstance(totals, Mapping):
                raise InputError("no arm is called 'control'; name the control when you start")
            row = {**totals, "arm": arm}
            if metric:
                row["metric"] = metric
            rows.append(row)
    return analyse(rows, name=name, control=control, layout="arms")


def _of_table(given: Any, state: State, control: str | None, day: float, final: bool) -> Data:
    """This experiment's data in a table, or in what `ab.analyse` made of one.

    A table that names no experiment is taken to be of this one.
    """
    from alphainvest.ab import Results, analyse

    results = given
    if not isinstance(given, Results):
        results = analyse(given, name=state.name, control=control, ended=final)
    found = {each.name: each.data for each in sources.of_results(results)}
    if state.name in results.problems:
        raise InputError(results.problems[state.name])
    if "metrics" in results.guesses and not (state.tests and state.first_arm.metric):
        raise InputError(
            "a decision is for good, so first start the experiment with its primary metric "
            f"(or else {results.guesses['metrics']})"
        )
    if state.name not in found and list(found) != ["experiment"]:
        raise InputError(
            f"the table has no experiment {shown(state.name)}, only {listed([*found])}"
        )
    data = found.get(state.name) or found["experiment"]
    data.ended |= final
    data.end_argument = "final"
    metrics = {series.metric for series in data.series}
    if len(metrics) == 1 and not _names_metric(state, data):
        for series in data.series:
            series.metric = UNNAMED
    if not data.history:
        for series in data.series:
            series.readings = [replace(reading, day=day) for reading in series.readings]
    return data


def _names_metric(state: State, data: Data) -> bool:
    """Whether a table's one metric has a name of the user's, and not that of a column of totals."""
    return not state.tests or data.series[0].metric not in ("metric", "successes")
