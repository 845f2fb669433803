"""A/B tests beside tea-tasting and scipy, on simulated experiments."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tea_tasting as tt
from scipy import stats
from tea_tasting.aggr import Aggregates

from alphainvest import ab
from benchmarks import harness
from benchmarks.harness import COMMAND, best_time, report

METRICS = ["sessions", "orders/sessions", ab.Metric("revenue", covariate="before")]
OPTIONS = ["--metrics", "sessions,orders/sessions,revenue", "--covariate", "revenue=before"]
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[1] + '.out')"
PEER = """
import sys, pandas, tea_tasting as tt
print(tt.Experiment(
    sessions=tt.Mean("sessions"),
    ratio=tt.RatioOfMeans("orders", "sessions"),
    revenue=tt.Mean("revenue", "before"),
).analyze(pandas.read_csv(sys.argv[1], engine="pyarrow")))
"""
PEER_ON_TOTALS = """
import sys, pandas
from benchmarks.ab import tea_tasting_on_totals
tea_tasting_on_totals(pandas.read_csv(sys.argv[1]))
"""


def units(rows: int, labels: list[str] | list[int]) -> pd.DataFrame:
    rng = np.random.default_rng(rows)
    sessions = 1 + rng.poisson(1, rows)
    orders = rng.binomial(sessions, 0.2)
    revenue = (orders * rng.lognormal(2, 1, rows)).round(2)
    return pd.DataFrame(
        {
            "user_id": rng.permutation(rows),
            "variant": pd.Series(labels).take(rng.integers(2, size=rows)).array,
            "sessions": sessions,
            "orders": orders,
            "revenue": revenue,
            "before": (revenue * rng.random(rows) + rng.exponential(3, rows)).round(2),
        }
    )


def totals(experiments: int, rates: bool) -> pd.DataFrame:
    """Two arms for each experiment. Among rates, about a quarter need the exact test."""
    rng, size = np.random.default_rng(experiments), 2 * experiments
    count = rng.integers(500, 10_000, experiments).repeat(2) + rng.integers(50, size=size)
    keys = {"experiment": np.arange(size) // 2, "arm": np.arange(size) % 2, "count": count}
    if rates:
        return pd.DataFrame(keys | {"successes": rng.binomial(count, 0.01)})
    moments = {"mean": rng.normal(5, 3 / np.sqrt(count)), "variance": rng.gamma(90, 0.1, size)}
    return pd.DataFrame(keys | moments)


def looks(experiments: int, days: int) -> pd.DataFrame:
    """Each arm's totals on each day."""
    table = totals(experiments, rates=False)
    day = np.tile(np.arange(1, days + 1), len(table))
    table = table.loc[table.index.repeat(days)].assign(day=day)
    return table.assign(count=table["count"] * day)


def tea_tasting_on_totals(table: pd.DataFrame) -> None:
    if "successes" in table:
        rate = table["successes"] / table["count"]
        table, metric = table.assign(mean=rate, variance=rate * (1 - rate)), tt.Proportion("x")
    else:
        metric = tt.Mean("x")  # type: ignore[assignment]
    rows = table[["count", "mean", "variance"]].itertuples(index=False)
    arms = [Aggregates(count, {"x": mean}, {"x": variance}) for count, mean, variance in rows]
    for control, treatment in zip(arms[::2], arms[1::2], strict=True):
        metric.analyze_aggregates(control, treatment)


def with_intervals(table: pd.DataFrame, metrics: list[str | ab.Metric] | None = None) -> None:
    ab.analyse(table, metrics).intervals()


def from_units(scale: float) -> None:
    peer = tt.Experiment(
        sessions=tt.Mean("sessions"),
        ratio=tt.RatioOfMeans("orders", "sessions"),
        revenue=tt.Mean("revenue", "before"),
    )
    large = int(1e7 * scale)
    cases: list[tuple[int, list[str] | list[int]]]
    cases = [(10_000, [0, 1]), (large, [0, 1]), (large, ["control", "treatment"])]
    for rows, labels in cases:
        frame = units(rows, labels)
        ours = best_time(partial(with_intervals, frame, METRICS))  # type: ignore[arg-type]
        theirs = best_time(partial(peer.analyze, frame), 2)
        report(f"3 metrics, {rows:,} rows, arms {labels[0]!r}", ours, "tea-tasting", theirs, 2)


def from_totals(scale: float) -> None:
    size = int(10_000 * scale)
    for rates in (False, True):
        table, kind = totals(size, rates), "rates" if rates else "means"
        theirs = best_time(partial(tea_tasting_on_totals, table[:2000]), 1) * size / 1000
        peer = "tea-tasting (1,000, scaled)"
        ours = best_time(partial(with_intervals, table))
        report(f"{size:,} experiments, {kind}, with intervals", ours, peer, theirs, 50)
    a, b = np.random.default_rng(0).lognormal(size=(2, 1000))
    ours = best_time(lambda: ab.welch(a, b).interval(), 200)
    theirs = best_time(lambda: stats.ttest_ind(b, a, equal_var=False).confidence_interval(), 200)
    report("one Welch test of 2,000 values, with its interval", ours, "scipy", theirs, 2)


def command_line(scale: float, folder: Path) -> None:
    large, many = int(2e6 * scale), int(10_000 * scale)
    for job, table, extra, peer in (
        ("10,000 rows", units(10_000, [0, 1]), OPTIONS, PEER),
        (f"{large:,} rows", units(large, [0, 1]), OPTIONS, PEER),
        (f"{many:,} experiments", totals(many, rates=False), [], PEER_ON_TOTALS),
    ):
        table.to_csv(path := folder / "experiments.csv", index=False)
        ours = [*COMMAND, "ab", str(path), *extra]
        took, theirs = harness.time_commands(ours, [sys.executable, "-c", peer, str(path)])
        report(f"alphainvest ab, {job}, decided", took, "tea-tasting script", theirs, 2)
        harness.report_memory(f"alphainvest ab, {job}", harness.peak_megabytes(ours))


def small_files(folder: Path) -> None:
    """1,000 rows of each kind. Looks need numba, and learning from many experiments needs torch."""
    rare = units(1000, [0, 1]).assign(bought=lambda table: table["orders"] > 1)
    plans = ["--planned-size", "600000"]
    for job, table, extra in (
        ("units", units(1000, [0, 1]), OPTIONS),
        ("units with a rare rate", rare, ["--metrics", "bought"]),
        ("10 experiments' looks", looks(10, days=50), plans),
        ("500 experiments, saffron", totals(500, rates=False), ["--rule", "saffron"]),
        ("500 experiments", totals(500, rates=False), []),
    ):
        table.to_csv(path := folder / "small.csv", index=False)
        copy = [sys.executable, "-c", PANDAS, str(path)]
        ours, floor = harness.time_commands([*COMMAND, "ab", str(path), *extra], copy, 7)
        job = f"alphainvest ab, 1,000 rows: {job}"
        report(job, ours, "pandas reads and writes", floor, 1 / 1.5)


def from_looks(scale: float, folder: Path) -> None:
    """Reading and testing 30 looks at each experiment, with nothing decided."""
    table = looks(int(1e6 * scale / 60), days=30)
    table.to_csv(path := folder / "looks.csv", index=False)
    ours = best_time(partial(ab.analyse, table), 2)
    floor = best_time(lambda: pd.read_csv(path).to_csv(folder / "copy.csv"), 1)
    report(f"analyse, {len(table):,} rows of looks", ours, "pandas reads and writes", floor, 1)


def main() -> None:
    scale = harness.scale()
    from_units(scale)
    from_totals(scale)
    with tempfile.TemporaryDirectory() as folder:
        from_looks(scale, Path(folder))
        small_files(Path(folder))
        command_line(scale, Path(folder))


if __name__ == "__main__":
    main()
