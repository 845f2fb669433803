"""Real gains against traffic, and the level that a null test keeps.

`curve` decides five simulated programmes from their tables of looks, beside p < .05, SAFFRON and
the same stopping with no correction. `targets` runs only the settings that have one. `nulls`
simulates tests with no effect from their units, and `asos` decides real looks. With none, all run.
"""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import alphainvest as ai
from alphainvest import stopping
from benchmarks import harness
from benchmarks.harness import SHARED

FIRST_SEED = 3000
"""Nothing was tuned on the seeds from here on."""
SEEDS = {"startup": 40, "product": 16, "mature": 8, "risky": 16, "platform": 2}
PAST_EXPERIMENTS = 1000
NULL_TESTS, NULL_SEED = 400_000, 2000


class Setting(NamedTuple):
    """Options of `decide`. A target is the least share of gains, and the most traffic."""

    longest: int
    win_worth: float
    rule: str = "contextual"
    history: bool = False
    target: tuple[float, float] | None = None


SETTINGS = [
    Setting(3, 7),
    Setting(3, 16, target=(0.714, 0.55)),
    Setting(3, 45, target=(0.78, 0.75)),
    Setting(3, 100),
    Setting(3, 11, history=True, target=(0.714, 0.5)),
    Setting(1, 70, target=(0.47, 0.45)),
    Setting(3, 70, "cautious", target=(0.71, 0.8)),
]


@cache
def past(name: str, seed: int) -> ai.ab.Results:
    """Other experiments of the same programme, each of which ran to its plan."""
    import programmes

    programmes.SHAPES["past"] = programmes.SHAPES[name]._replace(experiments=PAST_EXPERIMENTS)
    looks = programmes.simulate("past", seed).looks
    at_plan = looks[looks.groupby(["experiment", "arm"]).cumcount() == 9]
    return ai.ab.analyse(at_plan, context=["team"])


def references(tests: pd.DataFrame, z: np.ndarray) -> Iterator[tuple[str, Any, Any]]:
    """Each reference's name, wins and lengths."""
    import programmes

    p_value, gained = 2 * special.ndtr(-tests["z"].abs()), tests["z"] > 0
    yield "p < .05 at the plan", gained & (p_value < 0.05), 1.0
    frame = tests[["started_at", "finished_at", "group"]].assign(p_value=p_value)
    yield "SAFFRON at the plan", gained & ai.replay(frame, "saffron", trust=True)["rejected"], 1.0
    size, unknown = 1000 * programmes.TIMES, programmes.TIMES * np.nan
    for win_worth in (16, 45):
        plan = stopping.Plan(1000, longest=3, win_worth=win_worth)
        looks = (stopping.Looks(path, size, unknown, unknown) for path in z)
        found = [stopping.judge(plan, 0.025, stopping.Prior(), each) for each in looks]
        won = [each.outcome[-1] == stopping.WIN for each in found]
        lengths = np.array([each.progress[-1] for each in found])
        yield f"no correction, longest=3, win_worth={win_worth}", won, lengths


def label(setting: Setting) -> str:
    name = f"{setting.rule}, longest={setting.longest}, win_worth={setting.win_worth}"
    return f"{name}, history" if setting.history else name


def curve(settings: list[Setting], with_references: bool) -> None:
    import programmes

    rows = []
    for name, seeds in SEEDS.items():
        for seed in range(FIRST_SEED, FIRST_SEED + max(round(seeds * harness.scale()), 1)):
            tests, z, looks = programmes.simulate(name, seed)
            ids = "e" + tests["group"].astype(str) + "/m0/" + tests["arm"]
            results = ai.ab.analyse(looks, context=["team"])
            outcomes = list(references(tests, z)) if with_references else []
            for setting in settings:
                options = {key: getattr(setting, key) for key in ("longest", "win_worth", "rule")}
                if setting.history:
                    options["history"] = past(name, 10 * FIRST_SEED + seed % 8)
                decided = ai.experiments.decide(results, **options).set_index("id").loc[ids]
                lengths = decided["units"].to_numpy(float) / tests["users"].to_numpy()
                outcomes.append((label(setting), decided["rejected"], lengths))
            rows += [
                {"policy": policy, "programme": name, **programmes.score(tests, won, lengths)}
                for policy, won, lengths in outcomes
            ]
    runs = pd.DataFrame(rows).groupby(["policy", "programme"], sort=False)
    each = runs.mean()
    means = each.groupby("policy", sort=False).mean()
    errors = (runs["found"].sem() ** 2).groupby("policy").sum() ** 0.5 / len(SEEDS)
    means.insert(1, "error", errors)
    targets = {label(setting): setting.target for setting in settings if setting.target}
    for policy, (found, traffic) in targets.items():
        met = means.loc[policy, "found"] >= found and means.loc[policy, "traffic"] <= traffic
        means.loc[policy, "target"] = f"{found} on {traffic}: {'met' if met else 'MISSED'}"
    print(means.round(3).to_string(na_rep=""))
    false = each["false"].map("{:.3f}".format) + runs["false"].sem().map(" ±{:.3f}".format)
    print("\nWins that are false, in each programme\n" + false.unstack(sort=False).to_string())


def independent(random: np.random.Generator, count: int, sizes: np.ndarray) -> Iterator[Any]:
    """Conversions at a rate of 5%, each known when its unit arrives."""
    for _ in range(2):
        hits = random.binomial(np.diff(sizes, prepend=0) // 2, 0.05, (count, len(sizes)))
        yield {"count": sizes // 2, "successes": hits.cumsum(axis=1)}


def accruing(random: np.random.Generator, count: int, sizes: np.ndarray) -> Iterator[Any]:
    """Each unit adds a fresh amount at every look after it has joined."""
    units, joined = sizes // 2, np.diff(sizes // 2, prepend=0)
    ages = np.tril(np.subtract.outer(*[np.arange(len(sizes))] * 2) + 1)
    for _ in range(2):
        totals = random.normal(0, np.sqrt(units), (count, len(sizes))).cumsum(axis=1)
        yield {"count": units, "mean": 10 + totals / units, "variance": ages @ joined / units}


def converting(random: np.random.Generator, count: int, sizes: np.ndarray) -> Iterator[Any]:
    """A unit that has not converted yet has a chance of 2% between any two looks."""
    for _ in range(2):
        hits = np.zeros((count, len(sizes) + 1), np.int64)
        for look, units in enumerate(sizes // 2):
            hits[:, look + 1] = hits[:, look] + random.binomial(units - hits[:, look], 0.02)
        yield {"count": sizes // 2, "successes": hits[:, 1:]}


def skewed(random: np.random.Generator, count: int, sizes: np.ndarray) -> Iterator[Any]:
    """3% of the units spend a log-normal amount. The control, the smaller arm, has a tenth."""
    for share in (0.1, 0.9):
        units = (sizes * share).astype(np.int64)
        buyers = random.binomial(np.diff(units, prepend=0), 0.03, (count, len(sizes)))
        cells = np.repeat(np.arange(buyers.size), buyers.ravel())
        spent = random.lognormal(3, 1, len(cells))
        mean, square = (
            np.bincount(cells, power, buyers.size).reshape(buyers.shape).cumsum(axis=1) / units
            for power in (spent, spent**2)
        )
        yield {"count": units, "mean": mean, "variance": (square - mean**2) * units / (units - 1)}


def null_scores(kind: Any, sizes: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, ...]:
    """Each look's score and standard error, by the fixed-size tests of `ab`."""
    table = {"experiment": np.arange(count)[:, None], "day": sizes}
    for suffix, arm in zip("ct", kind(np.random.default_rng(seed), count, sizes), strict=True):
        table |= {f"{name}_{suffix}": values for name, values in arm.items()}
    shape = (count, len(sizes))
    frame = pd.DataFrame({name: np.broadcast_to(table[name], shape).ravel() for name in table})
    found = ai.ab.analyse(frame, planned_size=int(sizes[-1]), daily=False).estimates.table
    z = -special.ndtri(found["p_greater"].to_numpy())
    return z.reshape(shape), found["std_error"].to_numpy().reshape(shape)


def count_wins(plan: stopping.Plan, level: float, sizes: np.ndarray, z: Any, errors: Any) -> int:
    # No win is under the fixed-size line, so few paths need to be judged.
    hopeful = np.flatnonzero((z > -special.ndtri(level)).any(axis=1))
    looks = (stopping.Looks(z[at], sizes * 1.0, sizes / 1000, errors[at]) for at in hopeful)
    found = (stopping.judge(plan, level, stopping.Prior(), each) for each in looks)
    return sum(each.outcome[-1] == stopping.WIN for each in found)


def nulls(batch: int = 10_000) -> None:
    even = np.arange(1, 21) * 1500
    irregular = (
        np.array([2, 3, 4, 30, 31, 33, 34, 70, 71, 72, 73, 74, 110, 140, 142, 149, 150]) * 200
    )
    cases = {
        "independent arrivals": (independent, even),
        "irregular looks": (independent, irregular),
        "amounts that keep accruing": (accruing, even),
        "conversions that keep accruing": (converting, even),
        "skewed revenue, arms of 10% and 90%": (skewed, even),
    }
    plans = {
        "longest=1": stopping.Plan(30_000),
        "longest=3, win_worth=47": stopping.Plan(10_000, longest=3, win_worth=47),
    }
    batches = max(round(NULL_TESTS * harness.scale() / batch), 1)
    rows = []
    for case, (kind, sizes) in cases.items():
        for seed in range(batches):
            z, errors = null_scores(kind, sizes, batch, NULL_SEED + seed)
            rows += [
                (case, name, level, count_wins(plan, level, sizes, z, errors) / (batch * level))
                for name, plan in plans.items()
                for level in (0.005, 0.0005)
            ]
    table = pd.DataFrame(rows, columns=["case", "plan", "level", "used"])
    count = batch * batches
    print(f"\nThe wins of {count:,} null tests, as a multiple of their level. Standard errors are")
    print(
        f"about {(count * 0.005) ** -0.5:.2f} at 0.005 and {(count * 0.0005) ** -0.5:.2f} at 0.0005"
    )
    print(table.pivot_table("used", "case", ["plan", "level"], sort=False).round(2).to_string())


def asos() -> None:
    """Each metric is taken for an experiment of its own, whose plan is its last look."""
    looks = pd.read_csv(SHARED / "data" / "ab" / "asos_checkpoints.csv.gz").dropna()
    looks["experiment_id"] += "-" + looks.pop("metric_id").astype(str)
    results = ai.ab.analyse(looks, ended=True)
    last = looks.sort_index().groupby(["experiment_id", "variant_id"]).tail(1)
    whole = ai.experiments.decide(ai.ab.analyse(last, ended=True))
    wins = set(whole["id"][whole["rejected"]])
    print("\nASOS's real looks, with longest=1, beside one look at the full length")
    for win_worth in (100, 300):
        decided = ai.experiments.decide(results, win_worth=win_worth)
        found, traffic = set(decided["id"][decided["rejected"]]), decided.attrs["traffic"]
        share = traffic["used"] / traffic["planned"]
        say_kept(f"the default rule, win_worth={win_worth}", wins, found, share)

    tests = results.estimates.table.dropna(subset="p_greater")
    tests = tests.assign(z=-special.ndtri(tests["p_greater"])).groupby("test")
    wins = {test for test, rows in tests if rows["p_greater"].iloc[-1] <= 0.005}
    for win_worth in (100, 300):
        found, used = set(), 0.0
        for test, rows in tests:
            path = stopping.Looks(*rows[["z", "units", "day", "std_error"]].to_numpy(float).T)
            plan = stopping.Plan(path.size.max(), win_worth=win_worth)
            judged = stopping.judge(plan, 0.005, stopping.Prior(), path)
            used += path.size[len(judged.outcome) - 1]
            found |= {test} if judged.outcome[-1] == stopping.WIN else set()
        share = used / tests["units"].max().sum()
        say_kept(f"a level of 0.005, win_worth={win_worth}", wins, found, share)


def say_kept(setting: str, wins: set[Any], found: set[Any], traffic: float) -> None:
    kept = f"keeps {len(found & wins)} of {len(wins)} wins and adds {len(found - wins)}"
    print(f"{setting}: {kept}, on {traffic:.0%} of the traffic")


def main() -> None:
    parts = {"curve", "targets", "nulls", "asos"}.intersection(sys.argv)
    parts = parts or {"curve", "nulls", "asos"}
    sys.path.append(str(SHARED / "baseline"))
    if "curve" in parts and SHARED.exists():
        curve(SETTINGS, with_references=True)
    if "targets" in parts and SHARED.exists():
        curve([setting for setting in SETTINGS if setting.target], with_references=False)
    if "nulls" in parts:
        nulls()
    if "asos" in parts and SHARED.exists():
        asos()


if __name__ == "__main__":
    main()
