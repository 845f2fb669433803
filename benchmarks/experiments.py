"""Experiments on simulated programmes: their wins at the planned size, and their speed.

`wins` prints the share of real gains found and of wins that are false. `speed` times a look
beside a plain decision, and a table of looks beside pandas. With neither, both run.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import alphainvest as ai
from benchmarks import harness
from benchmarks.harness import COMMAND, SHARED, best_time, report

FIRST_SEED = 1000
"""Nothing was tuned on the seeds from here on."""
SEEDS = {"startup": 100, "product": 40, "mature": 16, "risky": 24, "platform": 4, "metrics": 12}
AT_PLAN = 9
ROWS = 1_000_000
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def at_the_plan(looks: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each arm's totals at its planned size: as its one look, and as a result with an end date."""
    table = looks[looks.groupby(["experiment", "arm", "metric"]).cumcount() == AT_PLAN]
    end_date = table["start_date"] + pd.to_timedelta(table["day"], "D")
    unplanned = table.assign(end_date=end_date).drop(columns=["day", "planned_size"])
    return {"planned": table, "unplanned": unplanned}


def wins() -> None:
    import programmes

    rows = []
    for name, seeds in SEEDS.items():
        for seed in range(FIRST_SEED, FIRST_SEED + max(round(seeds * harness.scale()), 2)):
            tests, _, looks = programmes.simulate(name, seed)
            ids = "e" + tests["group"].astype(str) + "/" + tests["metric"] + "/" + tests["arm"]
            won = {"offline BH": stats.false_discovery_control(stats.norm.sf(tests["z"])) <= 0.05}
            for policy, table in at_the_plan(looks).items():
                decided = ai.experiments.decide(ai.ab.analyse(table, context=["team"]))
                won[policy] = decided.set_index("id")["rejected"][ids]
            for policy, found in won.items():
                rows.append({"programme": name, "policy": policy} | programmes.score(tests, found))
    runs = pd.DataFrame(rows).groupby(["policy", "programme"], sort=False)[["found", "false"]]
    print(runs.agg(["mean", "sem"]).sort_index().round(3).to_string())
    one_metric = runs.mean().drop("metrics", level="programme")
    print("Means of the five programmes with one metric; the target is 0.50 found")
    print(one_metric.groupby("policy").mean().round(3).to_string())


def time_a_look(folder: Path, calls: int = 300) -> None:
    numbers = itertools.count(1)
    with ai.open_stream("looks", folder / "ledger.db", rule="paced") as stream:
        experiment = stream.experiment("long")
        experiment.start(["B"], planned_size=1e9)

        def look() -> None:
            for _ in range(calls):
                arm = {"count": 100_000 * next(numbers), "mean": 10.0, "variance": 4.0}
                experiment.look({"control": arm, "B": arm})

        def decide() -> None:
            for _ in range(calls):
                stream.test(str(next(numbers)), 0.5)

        plain = best_time(decide) / calls
        report("a look, from two arms' totals", best_time(look) / calls, "a decision", plain, 0.5)


def time_a_table(folder: Path) -> None:
    import programmes

    parts: list[pd.DataFrame] = []
    while sum(map(len, parts)) < ROWS * harness.scale():
        looks = programmes.simulate("platform", FIRST_SEED + len(parts)).looks
        looks["experiment"] += f"-{len(parts)}"
        looks["start_date"] += np.timedelta64(2000 * len(parts), "D")
        parts.append(looks)
    file, out = str(folder / "looks.csv"), str(folder / "out.csv")
    pd.concat(parts).to_csv(file, index=False)
    options = ["--context", "team", "--longest", "3", "--win-worth", "50", "--out", out]
    ours = best_time(lambda: harness.run([*COMMAND, "ab", file, *options]), 1)
    theirs = best_time(lambda: harness.run([sys.executable, "-c", PANDAS, file, out]), 1)
    job = f"alphainvest ab, {sum(map(len, parts)):,} rows of looks"
    report(job, ours, "pandas, read and write", theirs, 0.2)


def main() -> None:
    parts = {"wins", "speed"}.intersection(sys.argv) or {"wins", "speed"}
    has_programmes = (SHARED / "baseline" / "programmes.py").exists()
    sys.path.append(str(SHARED / "baseline"))
    if "wins" in parts and has_programmes:
        wins()
    if "speed" in parts:
        with tempfile.TemporaryDirectory() as folder:
            time_a_look(Path(folder))
            if has_programmes:
                time_a_table(Path(folder))


if __name__ == "__main__":
    main()
