"""Every rule's replay beside online-fdr, and the main rules beside SciPy's offline BH.

online-fdr takes minutes at 10⁵ tests where it is quadratic. Its time there is estimated from two
short runs, as a·n + b·n², and marked "est."; `--full` measures it instead.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import online_fdr.p_values as peer
import pandas as pd
from online_fdr.e_values import ELond
from online_fdr.p_values.spending.functions import Bonferroni
from scipy.special import ndtr
from scipy.stats import false_discovery_control

import alphainvest as ai
from alphainvest.rules import names, rule_class
from benchmarks import harness

BATCH, DELAY = 20, 50
Peer = Callable[[pd.DataFrame], object]
cpu_time = partial(harness.best_time, clock=time.process_time)


def simulated(count: int, rule: str, overlap: bool = False) -> pd.DataFrame:
    """One test in ten is an effect of three standard errors."""
    random, row = np.random.default_rng(7), np.arange(count)
    z = random.standard_normal(count) + 3 * (random.random(count) < 0.1)
    if rule in ("e-lond", "online-ebh"):
        return pd.DataFrame({"e_value": np.exp(3 * z - 4.5)})
    frame = pd.DataFrame({"p_value": ndtr(-z)})
    if rule.startswith("batch"):
        frame["batch"] = row // BATCH
    if overlap or rule == "toad":
        frame["decision_time"] = row + 1 + DELAY
    return frame


def one_by_one(make: Callable[[], Any]) -> Peer:
    """A peer that takes one value at a time."""
    return lambda frame: list(map(make().test_one, frame.iloc[:, 0].tolist()))


def in_batches(make: Callable[[], Any]) -> Peer:
    """A peer that takes a batch at a time."""

    def run(frame: pd.DataFrame) -> None:
        rule, p = make(), frame.p_value.tolist()
        for first in range(0, len(p), BATCH):
            rule.test_batch(p[first : first + BATCH])

    return run


def overlapping(make: Callable[[], Any]) -> Peer:
    """A peer that starts and finishes tests apart."""

    def run(frame: pd.DataFrame) -> None:
        rule, p = make(), frame.p_value.tolist()
        for row in range(len(p) + DELAY):
            if row < len(p):
                rule.start_test(row)
            if row >= DELAY:
                rule.finish_test(row - DELAY, p[row - DELAY])

    return run


def toad(frame: pd.DataFrame) -> None:
    """The peer's TOAD."""
    rule = peer.Toad(0.05)
    for p, deadline in zip(frame.p_value.tolist(), frame.decision_time.tolist(), strict=True):
        rule.add_test(p, deadline)


LINEAR: dict[str, Peer] = {
    "lord3": one_by_one(lambda: peer.LordThree(0.05, 0.005, 0.045)),
    "lord-dep": one_by_one(lambda: peer.LordDependent(0.05, 0.005, 0.045)),
    "lond": one_by_one(lambda: peer.Lond(0.05)),
    "lond-max": one_by_one(lambda: peer.Lond(0.05, original=False)),
    "e-lond": one_by_one(lambda: ELond(0.05)),
    "alpha-spending": one_by_one(lambda: peer.AlphaSpending(0.05, Bonferroni(10**9))),
    "fallback": one_by_one(lambda: peer.OnlineFallback(0.05)),
    "batch-prds": in_batches(lambda: peer.BatchPRDS(0.05)),
}
QUADRATIC: dict[str, Peer] = {
    "lord++": one_by_one(lambda: peer.LordPlusPlus(0.05, 0.005)),
    "saffron": one_by_one(lambda: peer.Saffron(0.05, 0.025, 0.5)),
    "addis": one_by_one(lambda: peer.Addis(0.05, 0.025, 0.25, 0.5)),
    "alpha-investing": one_by_one(lambda: peer.Gai(0.05, 0.025)),
    "lord-discard": one_by_one(lambda: peer.LordDiscard(0.05, 0.005, 0.5)),
    "weighted-gai++": one_by_one(lambda: peer.WeightedGaiPlusPlus(0.05, gamma_horizon=10**5)),
    "decay-lord": one_by_one(lambda: peer.LORDMemoryDecay(0.05)),
    "batch-bh": in_batches(lambda: peer.BatchBH(0.05)),
    "batch-storey": in_batches(lambda: peer.BatchStoreyBH(0.05, 0.5)),
    "lond-dep": one_by_one(lambda: peer.Lond(0.05, dependent=True)),
    "toad": toad,
    "saffron, overlapping": overlapping(lambda: peer.SaffronAsync(0.05)),
    "addis, overlapping": overlapping(lambda: peer.AddisAsync(0.05)),
}


def peer_time(job: str, frame: pd.DataFrame) -> tuple[str, float]:
    """The peer's name for the report, and its time on a frame."""
    run = (LINEAR | QUADRATIC)[job]
    if job in LINEAR or "--full" in sys.argv:
        return "online-fdr", cpu_time(lambda: run(frame), repeats=1)
    short = 8000 if job.startswith("batch") else 1000
    # In a very short run the quadratic part is lost in the noise.
    while 8 * short < len(frame) and cpu_time(partial(run, frame[:short]), repeats=1) < 0.1:
        short *= 2
    once, twice = (cpu_time(partial(run, frame[:n]), repeats=2) for n in (short, 2 * short))
    square, times = max(twice - 2 * once, 0) / 2, len(frame) / short
    return "online-fdr, est.", (once - square) * times + square * times**2


def replay_time(rule: str, tests: Any, repeats: int = 4) -> float:
    """CPU seconds for `ai.replay`."""
    return cpu_time(lambda: ai.replay(tests, rule=rule, **rule_class(rule).example), repeats)


def main() -> None:
    """Print a line for each job."""
    warnings.simplefilter("ignore")
    count = int(10**5 * harness.scale())
    p = simulated(10 * count, "saffron").p_value.to_numpy()
    offline = cpu_time(lambda: false_discovery_control(p))
    for rule in ("lord++", "saffron", "addis", "paced"):
        harness.report(f"{rule}, {len(p):,} tests", replay_time(rule, p), "scipy BH", offline, 2)
    for rule in ("saffron", "addis"):
        ends = np.arange(count)
        few, many = ({"p_value": p[:count], "decision_time": ends + n} for n in (10, 10_000))
        seconds, floor = (replay_time(rule, pd.DataFrame(each)) for each in (many, few))
        harness.report(f"{rule}, 10,000 open", seconds, "4 × ours with 10 open", 4 * floor)
    ours_alone = ("contextual", "cautious", "paced", "cwlord")
    published = [name for name in names() if name not in ours_alone]
    for job in (*published, *(f"{name}, overlapping" for name in ("lord++", "saffron", "addis"))):
        rule, overlap = job.split(",")[0], "," in job
        frame = simulated(count, rule, overlap)
        ours = replay_time(rule, frame, 2 if rule == "gai" else 5)
        if job in LINEAR or job in QUADRATIC:
            target = 10 if job in LINEAR else 100
            harness.report(f"{job}, {count:,} tests", ours, *peer_time(job, frame), target)
        large = replay_time(rule, simulated(10 * count, rule, overlap), 1 if rule == "gai" else 2)
        harness.report(f"{job}, {10 * count:,} tests", large, f"10 × ours at {count:,}", 10 * ours)
    for rule in ("saffron", "lond"):
        frame = simulated(1000, rule)
        theirs = cpu_time(partial((LINEAR | QUADRATIC)[rule], frame))
        harness.report(f"{rule}, 1,000 tests", replay_time(rule, frame, 20), "online-fdr", theirs)
    listing = harness.best_time(lambda: harness.run([*harness.COMMAND, "rules"]))
    floor = harness.best_time(lambda: harness.run([sys.executable, "-c", "import numba"]))
    harness.report("alphainvest rules", listing, "import numba", floor)
    script = f"import alphainvest as a, numpy as n; a.replay(n.random.rand({len(p)})**3, 'saffron')"
    peak = harness.peak_megabytes([sys.executable, "-c", script])
    harness.report_memory(f"saffron, {len(p):,} tests", peak)


if __name__ == "__main__":
    main()
