"""Durable decisions beside a bare transaction, a bare bulk insert and Optuna, on both databases."""

import itertools
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import sqlalchemy as sa
from scipy.special import expit, ndtr

import alphainvest as ai
from alphainvest_storage.engines import open_engine
from benchmarks import harness
from tests.postgres import Postgres, find_programs

CONTEXT = ["users", "team", "prior"]
_ids = itertools.count()
_metadata = sa.MetaData()
_account = sa.Table(
    "bare_account",
    _metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("wealth", sa.Double),
)
_rows = sa.Table(
    "bare_rows",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, unique=True),
    sa.Column("p_value", sa.Double),
    sa.Column("level", sa.Double),
    sa.Column("rejected", sa.Boolean),
    sa.Column("wealth", sa.Double),
)


def simulated(count):
    """Simulated tests with fresh ids and three context columns."""
    rng = np.random.default_rng(count)
    prior = rng.normal(size=count)
    z = rng.normal(size=count) + 3 * (rng.random(count) < expit(prior - 2.5))
    return pd.DataFrame(
        {
            "id": [f"test-{next(_ids)}" for _ in range(count)],
            "p_value": ndtr(-z),
            "users": rng.integers(1000, 100_000, count),
            "team": rng.choice(["search", "cart", "mail"], count),
            "prior": prior,
        }
    )


def bare_row(p_value):
    number = next(_ids)
    row = {"position": number, "id": f"test-{number}", "p_value": p_value}
    return row | {"level": 0.01, "rejected": False, "wealth": 0.02}


def bare_transaction(engine):
    with engine.begin() as connection:
        wealth = connection.scalar(sa.select(_account.c.wealth).where(_account.c.id == 1))
        connection.execute(_rows.insert(), bare_row(0.5))
        connection.execute(_account.update().where(_account.c.id == 1), {"wealth": wealth + 1})


def decide_next(stream, count, context):
    tests = iter(simulated(count).to_dict("records"))

    def decide():
        test = next(tests)
        facts = {name: test[name] for name in CONTEXT} if context else None
        stream.test(test["id"], test["p_value"], facts)

    return decide


def in_turns(jobs, calls):
    """Each job's median seconds a call. Taking turns gives all of them the same disk and load."""
    times = {name: [] for name in jobs}
    for _ in range(calls // 10):
        for name, job in jobs.items():
            times[name].append(harness.best_time(lambda: [job() for _ in range(10)], 1) / 10)  # noqa: B023
    return {name: median(each) for name, each in times.items()}


def single_decisions(label, url, engine):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    jobs = {"bare": lambda: bare_transaction(engine)}
    for rule in ("saffron", "contextual"):
        stream = ai.open_stream(rule, url, rule)
        stream.test_many(simulated(2000), CONTEXT)
        jobs[rule] = decide_next(stream, 1000, rule == "contextual")
    seconds = in_turns(jobs, 1000)
    study = optuna.create_study(storage=engine.url.render_as_string(hide_password=False))
    peer = in_turns({"": lambda: study.tell(study.ask(), 0.5)}, 100)[""]
    for rule, target in (("saffron", 1 / 2), ("contextual", 1 / 3)):
        job = f"{label}: one {rule} decision"
        harness.report(job, seconds[rule], "bare transaction", seconds["bare"], target)
        harness.report(job, seconds[rule], "Optuna ask and tell", peer, 10)


def bulk(label, url, engine, count):
    def insert(p_values):
        rows = [bare_row(p_value) for p_value in p_values]
        began = time.perf_counter()
        with engine.begin() as connection:
            connection.execute(_rows.insert(), rows)
        return time.perf_counter() - began

    stream, ours, bare = ai.open_stream(f"bulk-{count}", url, "saffron"), [], []
    for _ in range(3):
        frame = simulated(count)
        ours.append(harness.best_time(lambda: stream.test_many(frame), 1))  # noqa: B023
        bare.append(insert(frame["p_value"].tolist()))
    harness.report(
        f"{label}: test_many, {count:,} rows", min(ours), "bare bulk insert", min(bare), 0.5
    )


def with_many_running(label, url, count):
    jobs = {}
    for running in (10, count):
        stream = ai.open_stream(f"running-{running}", url, "paced")
        stream.start_group("open", range(running))
        jobs[running] = decide_next(stream, 300, False)
    seconds = in_turns(jobs, 300)
    job = f"{label}: a decision with {count:,} running"
    harness.report(job, seconds[count], "the same with 10", seconds[10], 0.8)


def with_many_overlapping(label, url, rule, count):
    """Each call starts a test and finishes the oldest, so rewards come between the open tests."""
    jobs = {}
    for running in (10, count):
        tests = simulated(2 * count + 300)
        tests.loc[::10, "p_value"] = 1e-30  # a discovery, however low the open tests keep levels
        past = tests[: 2 * count].assign(started_at=range(2 * count))
        past = past.assign(finished_at=past["started_at"] + running + 0.5, status="finished")
        past.loc[2 * count - running :, ["p_value", "finished_at", "status"]] = (
            None,
            None,
            "running",
        )
        stream = ai.open_stream(f"{rule}-{running}", url, rule)
        stream.test_many(past)
        starting = iter(tests["id"][2 * count :])
        ending = tests[["id", "p_value"]][2 * count - running :].itertuples(index=False)
        jobs[running] = partial(start_and_finish, stream, starting, ending)
    seconds = in_turns(jobs, 300)
    job = f"{label}: {rule} with {count:,} overlapping"
    harness.report(job, seconds[count], "the same with 10", seconds[10], 0.5)


def start_and_finish(stream, starting, ending):
    stream.start(next(starting))
    stream.finish(*next(ending))


def growth(label, url, count, folder):
    for name, size in (("short", 1000), ("long", count)):
        with ai.open_stream(name, url, "saffron") as stream:
            for first in range(0, size, 200_000):
                stream.test_many(simulated(min(200_000, size - first)))

    def open_and_decide(name):
        with ai.open_stream(name, url) as stream:
            stream.test(f"test-{next(_ids)}", 0.5)

    seconds = in_turns({name: lambda n=name: open_and_decide(n) for name in ("short", "long")}, 60)
    job = f"{label}: open and decide at {count:,} tests"
    harness.report(job, seconds["long"], "the same at 1,000", seconds["short"], 0.8)
    for command in (["verify"], ["history", "--json"], ["export", str(folder / "long.jsonl")]):
        full = [*harness.COMMAND, command[0], "long", *command[1:], "--storage", url]
        began = time.perf_counter()
        megabytes = harness.peak_megabytes(full)
        job = f"{label}: {command[0]}, {count:,} tests, {time.perf_counter() - began:.1f} s"
        harness.report_memory(job, megabytes, 400)


def cold_starts(url):
    floor = "import sqlalchemy, numpy"
    numbers = {name: itertools.count() for name in ("test", "start", "finish")}

    def command(name, stream, *rest):
        test = [f"{'cold' if name == 'test' else 'open'}-{next(numbers[name])}"] if rest else []
        harness.run([*harness.COMMAND, name, stream, *test, *rest, "--storage", url])

    jobs = {
        floor: lambda: harness.run([sys.executable, "-c", floor]),
        "test": lambda: command("test", "contextual", "0.5", "-c", "team=cart"),
        "start": lambda: command("start", "contextual", "-c", "team=cart"),
        "finish": lambda: command("finish", "contextual", "0.5"),
        "status": lambda: command("status", "contextual"),
    }
    times = [[harness.best_time(job, 1) for job in jobs.values()] for _ in range(7)]
    seconds = dict(zip(jobs, np.min(times, axis=0), strict=True))
    for name in list(jobs)[1:]:
        harness.report(f"alphainvest {name}", seconds[name], floor, seconds[floor], 1 / 2)


def main():
    scale = harness.scale()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = {"SQLite": f"sqlite:///{folder / 'bench.db'}"}
        if programs := find_programs():
            urls["PostgreSQL"] = stack.enter_context(Postgres(programs)).new_database()
        for label, url in urls.items():
            engine = open_engine(url)
            _metadata.create_all(engine)
            with engine.begin() as connection:
                connection.execute(_account.insert(), {"id": 1, "wealth": 0.0})
            single_decisions(label, url, engine)
            for count in (1000, round(100_000 * scale)):
                bulk(label, url, engine, count)
            with_many_running(label, url, 99_000)
            for rule in ("saffron", "addis"):
                with_many_overlapping(label, url, rule, 10_000)
            growth(label, url, round(1_000_000 * scale), folder)
        cold_starts(urls["SQLite"])


if __name__ == "__main__":
    main()
