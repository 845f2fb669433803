"""The work of a call grows no faster than its experiments and arms."""

import itertools
import sys

import pytest

import alphainvest as ai

ARM = {"count": 1000, "mean": 1.0, "variance": 1.0}


def starts_on_one_day(count):
    same = {"start_date": "2020-01-01", "planned_size": 80_000, **ARM}
    rows = [
        {"experiment": f"x{number}", "arm": arm, "day": day, **same}
        for number in range(count)
        for arm in ("control", "B")
        for day in (1, 2)
    ]
    ai.experiments.decide(ai.ab.analyse(rows), rule="paced", trust=True)


def experiment():
    return ai.open_stream("s", "sqlite://", "paced").experiment("x")


def many_arms(count):
    names = [f"arm-{number}" for number in range(count)]
    experiment().look(dict.fromkeys(["control", *names], ARM), final=True)


def many_metrics(count):
    data = {f"metric-{number}": {"control": ARM, "B": ARM} for number in range(count)}
    experiment().look(data, final=True)


def a_large_group(count):
    members = {f"arm-{number}": ai.Evidence(0.5, effect=1.0) for number in range(count)}
    experiment().stream.test_group("g", members, trust=True)


def lines_run(job, count):
    """How many lines of the package `experiments` a job runs."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("alphainvest.experiments"):
            return None
        next(lines)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        job(count)
    finally:
        sys.settrace(before)
    return next(lines)


@pytest.mark.parametrize("job", [starts_on_one_day, many_arms, many_metrics, a_large_group])
def test_four_times_as_many_take_four_times_the_work(job):
    job(2)
    assert lines_run(job, 200) < 4.1 * lines_run(job, 50)
