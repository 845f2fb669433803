"""compare, simulate and report, beside online-fdr and plain pandas and matplotlib.

python -m benchmarks.offline [--scale 10]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import alphainvest as ai
from alphainvest.offline.programme import Programme
from benchmarks import harness

RULES = ["lord++", "saffron", "addis"]

# What a user of the peer writes. Each script runs as a process, and in this one.
PEER = """
import numpy as np
from online_fdr.p_values import Addis, LordPlusPlus, Saffron

def decide(p):
    rules = LordPlusPlus(0.05, 0.005), Saffron(0.05, 0.025, 0.5), Addis(0.05, 0.025, 0.25, 0.5)
    return [np.array([rule.test_one(value) for value in p.tolist()]) for rule in rules]

def simulate(runs):
    from scipy.special import ndtr
    random, power = np.random.default_rng(0), []
    for _ in range(runs):
        real = random.random(1000) < 0.1
        p = 2 * ndtr(-abs(random.normal(size=1000) + 2.8 * real))
        power.append([found[real].mean() for found in decide(p)])
    return np.mean(power, axis=0)

def compare(file):
    import pandas as pd
    return [found.sum() for found in decide(pd.read_csv(file).p_value)]
"""
# The least that a page needs: read the file, and draw four charts. It decides nothing.
FLOOR = """
def draw(file):
    import io, pandas as pd
    from matplotlib.figure import Figure
    p = pd.read_csv(file).p_value
    figures = [Figure(figsize=(8.4, 3.5), layout="constrained") for _ in range(4)]
    dots, wealth, found, spread = (figure.add_subplot() for figure in figures)
    dots.scatter(p.index, p, 3)
    dots.set_yscale("log")
    wealth.plot((0.5 - p).cumsum())
    found.plot((p < 0.05).cumsum())
    spread.hist(p, 20)
    for figure in figures:
        figure.savefig(io.BytesIO(), format="png", dpi=170)
"""


def beside(job, ours, command, peer, script, call, target=None, repeats=2):
    """Time one job in Python and as a command, each beside the peer's script."""
    space = {}
    exec(script, space)
    theirs = harness.best_time(lambda: eval(call, space), repeats)
    harness.report(f"{job}, Python", harness.best_time(ours), peer, theirs, target)
    as_script = [sys.executable, "-c", f"{script}\n{call}"]
    whole, theirs = harness.time_commands([*harness.COMMAND, *command], as_script)
    harness.report(f"{job}, command", whole, peer, theirs, target)


def saved(count, folder):
    """A file of simulated tests."""
    tests = Programme(tests=count, context=2).draw(7).drop(columns="truth")
    tests.insert(0, "id", [f"test-{n}" for n in range(count)])
    ai.tables.write_table(tests, path := folder / f"{count}.csv")
    return str(path)


def comparing(folder, scale):
    for count in (500, 15_000):
        file = saved(count, folder)
        beside(
            f"compare 3 rules, {count:,} tests",
            lambda file=file: ai.compare(ai.tables.read_tests(file), RULES),
            ["compare", file, "--rules", ",".join(RULES)],
            "online-fdr",
            PEER,
            f"compare({file!r})",
            target=2,
        )
    count = int(1e6 * scale)
    from scipy.stats import false_discovery_control

    p = Programme(tests=count).draw(7)["p_value"].to_numpy()
    ours = harness.best_time(lambda: ai.compare(p, RULES))
    theirs = harness.best_time(lambda: false_discovery_control(p))
    harness.report(f"compare 3 rules and BH, {count:,} tests", ours, "scipy, BH alone", theirs)
    command = [*harness.COMMAND, "compare", saved(count, folder), "--rules", ",".join(RULES)]
    harness.report_memory(f"compare, {count:,} tests, command", harness.peak_megabytes(command))


def simulating(scale):
    runs = max(2, int(200 * scale))
    beside(
        f"simulate 3 rules, {runs:,} x 1,000 tests",
        lambda: ai.simulate(RULES, runs=runs),
        ["simulate", "--rules", ",".join(RULES), "--runs", str(runs)],
        "online-fdr",
        PEER,
        f"simulate({runs})",
        target=2,
        repeats=1,
    )
    learn = partial(ai.simulate, "contextual", context=2, runs=runs // 4 + 2)
    learn(jobs=-1, runs=2)
    every, one = (harness.best_time(partial(learn, jobs=jobs), 1) for jobs in (-1, 1))
    harness.report("simulate contextual, all cores, workers warm", every, "one core", one)


def reporting(folder, scale):
    page = folder / "report.html"
    for count in (500, int(300_000 * scale)):
        file = saved(count, folder)
        beside(
            f"report, 3 rules, {count:,} tests",
            lambda file=file: ai.report(
                ai.tables.read_tests(file), page, rule=RULES[0], rules=RULES
            ),
            ["report", file, "--rule", RULES[0], "--rules", ",".join(RULES), "--out", str(page)],
            "pandas and 4 plain charts",
            FLOOR,
            f"draw({file!r})",
        )
    command = [*harness.COMMAND, "report", file, "--context", "promise,noise", "--out", str(page)]
    harness.report_memory(f"default report, {count:,} tests", harness.peak_megabytes(command))
    print(f"its page has {page.stat().st_size / 1e6:.2f} MB; the limit is 3 MB")


def main():
    with tempfile.TemporaryDirectory() as folder:
        comparing(Path(folder), harness.scale())
        simulating(harness.scale())
        reporting(Path(folder), harness.scale())


if __name__ == "__main__":
    main()
