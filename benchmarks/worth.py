"""Expected effects beside the truth: in simulated programmes, and on halves of Upworthy's arms.

`--scale` multiplies the number of seeds, and `--first` moves them. It needs ../shared.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import norm

from alphainvest.worth import Estimates, estimate
from benchmarks.harness import SHARED, best_time, report, scale

LEVEL = 0.005
PRIORS = {
    "normal, no nulls": lambda random, n: random.normal(0, 1.5, n),
    "Laplace, no nulls": lambda random, n: random.laplace(0, 1, n),
    "t(3), half null": lambda random, n: 1.5 * random.standard_t(3, n) * (random.random(n) < 0.5),
    "one size, 80% null": lambda random, n: 3.0 * (random.random(n) < 0.2),
    "small gains, 70% null": lambda random, n: (
        random.exponential(1.5, n) * (random.random(n) < 0.3)
    ),
}


def scored(found: Estimates, wins: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """One run's sums, to be pooled over seeds."""
    table, total = found.table, found.total(wins).loc["all"]
    covered = (table["expected_low"] <= truth) & (truth <= table["expected_high"])
    return {
        "runs": wins.any(),
        "tests": len(truth),
        "wins": wins.sum(),
        "truth": truth[wins].sum(),
        "measured": total["measured"],
        "expected": total["expected"],
        "total covered": wins.any() and total["low"] <= truth[wins].sum() <= total["high"],
        "wins covered": covered[wins].sum(),
        "tests covered": covered.sum(),
        "said real": table["chance_real"][wins].sum(),
        "real": (truth[wins] > 0).sum(),
    }


def pooled(runs: list[dict[str, float]]) -> dict[str, float]:
    each = pd.DataFrame(runs)
    sums = each.sum()
    return {
        "measured/true": sums["measured"] / sums["truth"],
        "expected/true": sums["expected"] / sums["truth"],
        "runs within 10%": (abs(each["expected"] / each["truth"] - 1) <= 0.1).sum() / sums["runs"],
        "cover: total": sums["total covered"] / sums["runs"],
        "wins": sums["wins covered"] / sums["wins"],
        "all tests": sums["tests covered"] / sums["tests"],
        "said real": sums["said real"] / sums["wins"],
        "real": sums["real"] / sums["wins"],
    }


def programme(name: str, seed: int, stopping: bool) -> dict[str, float]:
    """At the planned size, or between a win line and a stop line up to three times the plan."""
    import programmes
    import stopping as sketch

    tests, z, _ = programmes.simulate(name, seed)
    last = np.full(len(tests), 9)
    wins = z[:, 9] > norm.isf(LEVEL)
    if stopping:
        sums = z * np.sqrt(programmes.TIMES)
        won = sums >= sketch.win_line(LEVEL, 30, 3)
        last = np.argmax(won | (sums < sketch.quit_line(0.02, 30, 3)), axis=1)
        wins = won[np.arange(len(tests)), last]
    progress, planned = programmes.TIMES[last], 2 / np.sqrt(tests["users"].to_numpy())
    error = planned / np.sqrt(progress)
    found = estimate(
        z[np.arange(len(tests)), last] * error,
        error,
        context=tests[["team"]],
        metric=tests["metric"],
        group=tests["group"],
        progress=progress,
    )
    primary = (tests["metric"] == "m0").to_numpy()
    return scored(found, wins & primary, tests["shift"].to_numpy() * planned)


def other_prior(name: str, seed: int) -> dict[str, float]:
    """500 independent tests, whose effects follow their errors."""
    random = np.random.default_rng(seed)
    error = random.lognormal(0, 0.5, 500)
    truth = PRIORS[name](random, 500) * error
    effect = random.normal(truth, error)
    return scored(estimate(effect, error), effect / error > norm.isf(LEVEL), truth)


def upworthy(seeds: range) -> Iterator[dict[str, float]]:
    """Each arm against its test's first. Wins are chosen on one half of the impressions."""
    arms = pd.read_csv(SHARED / "data/ab/upworthy_packages.csv.gz")
    control = np.arange(len(arms)) - arms.groupby("test_id").cumcount().to_numpy()
    treated = control != np.arange(len(arms))
    shown, clicks = arms["impressions"].to_numpy(), arms["clicks"].to_numpy()
    for seed in seeds:
        half = shown // 2
        hits = np.random.default_rng(seed).hypergeometric(clicks, shown - clicks, half)
        rate, other = hits / half, (clicks - hits) / (shown - half)
        variance = rate * (1 - rate) / half
        effect, error = (
            (rate - rate[control])[treated],
            np.sqrt(variance + variance[control])[treated],
        )
        context = arms.loc[treated, ["headline_chars", "headline_has_question"]]
        given = {"context": context, "group": control[treated]}
        wins = effect > norm.isf(LEVEL) * error
        total = estimate(effect, error, **given).total(wins).loc["all"]
        held_out = (other - other[control])[treated][wins].sum()
        baseline = rate[control][treated]
        wins &= baseline > 0
        lifts = estimate(effect, error, baseline=baseline, **given).table["expected_lift"]
        yield {
            "measured/held out": total["measured"] / held_out,
            "expected/held out": total["expected"] / held_out,
            "mean lift: measured": (effect[wins] / baseline[wins]).mean(),
            "expected": lifts[wins].mean(),
            "held out, pooled": held_out / other[control][treated][wins].sum(),
        }


def speed(count: int) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"effect": random.laplace(size=count) + random.normal(size=count)})
    frame["team"] = random.choice(list("abcde"), count)

    def work() -> pd.DataFrame:
        return estimate(frame["effect"], 1.0, context=frame[["team"]]).table

    table = work()
    ours = best_time(work, 1, time.process_time)
    floor = best_time(table.to_csv, 1, time.process_time)
    report(f"expected effects of {count:,} tests", ours, "pandas writes them", floor)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, default=1000)
    first = parser.parse_known_args()[0].first
    seeds = range(first, first + round(40 * scale()))
    for count in (1_000, 100_000):
        speed(count)
    rows = {name: pooled([other_prior(name, seed) for seed in seeds]) for name in PRIORS}
    if SHARED.exists():
        sys.path.insert(0, str(SHARED / "baseline"))
        for name in ("startup", "product", "mature", "risky", "platform", "metrics"):
            for stopping in (False, True):
                runs = [programme(name, seed, stopping) for seed in seeds]
                rows[name + ", stopped early" * stopping] = pooled(runs)
        print(pd.DataFrame(upworthy(seeds[:5])).agg(["mean", "min", "max"]).round(3).to_string())
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
