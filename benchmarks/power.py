"""Power and FDR of `contextual` beside its peers and an oracle, with every target.

    python -m benchmarks.power [--seeds 40] [--jobs 2] [--only power,cautious,history,...]

The scenarios are simulated. They and the real streams are read from ../shared. With 40 seeds this
takes about half an hour of CPU.
"""

import argparse
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import ndtr

import alphainvest as ai
from benchmarks.harness import SHARED

ALPHA = 0.05
PEERS = ("lord++", "saffron", "addis")
INFORMATIVE = ("logistic", "groups", "bump")
REAL = {
    "streams/airway": (5841, {}),
    "streams/pasilla": (805, {}),
    "streams/gtex_adipose_subcutaneous": (4119, {}),
    "ab/upworthy_tests": (2377, {"max_level": 0.2}),
}
POWER, FDP = range(2)


def scenarios() -> dict[str, Any]:
    """The names that ../shared/baseline/scenarios.py defines."""
    return runpy.run_path(str(SHARED / "baseline" / "scenarios.py"))


def simulated(name: str, count: int, seed: int) -> tuple[pd.DataFrame, list[str], Any]:
    """A frame of tests, its context columns, and the truth."""
    if name in ("correlated_blocks", "sign_tests"):
        p_value, context, signal = scenarios()[name](count, seed)
    else:
        p_value, context, signal, _ = scenarios()["simulate"](name, count, seed)
    columns = [f"x{j}" for j in range(context.shape[1])]
    return pd.DataFrame(context, columns=columns).assign(p_value=p_value), columns, signal


def trial(name: str, count: int, rule: str, seed: int, options: dict[str, Any]) -> list[float]:
    """The power and the false discovery proportion of one simulated stream."""
    frame, columns, signal = simulated(name, count, seed)
    options = dict(options)
    if size := options.pop("block", 0):
        frame["group"] = np.arange(count) // size
    if busy := options.pop("open", 0):
        frame["decision_time"] = np.arange(count) + busy
    if earlier := options.pop("history", 0):
        options["history"] = simulated(name, earlier, seed + 10**6)[0]
    if useless := options.pop("useless", 0):
        noise = pd.DataFrame(np.random.default_rng([seed, 1]).normal(size=(count, useless)))
        frame = frame.join(noise.add_prefix("noise"))
        columns += list(frame.columns[-useless:])
    if rule == "oracle":
        local_fdr = scenarios()["simulate"](name, count, seed).local_fdr
        found = scenarios()["oracle"](local_fdr, ALPHA)
    else:
        found = ai.replay(frame, rule, ALPHA, columns, seed, **options)["rejected"].to_numpy()
    true = int((found & signal).sum())
    return [true / max(signal.sum(), 1), (found.sum() - true) / max(found.sum(), 1)]


class Trials:
    """Runs each setting once over all seeds, and remembers it."""

    def __init__(self, seeds: int, jobs: int) -> None:
        self.seeds, self.parallel = range(seeds), Parallel(jobs)
        self._done: dict[str, Any] = {}

    def __call__(self, name: str, count: int, rule: str = "contextual", **options: Any) -> Any:
        """A row of power and a row of FDP, with a column for each seed."""
        key = repr((name, count, rule, options))
        if key not in self._done:
            runs = (delayed(trial)(name, count, rule, seed, options) for seed in self.seeds)
            self._done[key] = np.array(self.parallel(runs)).T
        return self._done[key]

    def best(self, name: str, count: int, rules: tuple[str, ...] = PEERS) -> Any:
        """The power, by seed, of the rule that has the most."""
        return max((self(name, count, rule)[POWER] for rule in rules), key=np.mean)


def error(values: Any) -> float:
    """The standard error of a mean."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def verdict(what: str, value: float, least: float) -> None:
    """Print a figure beside its target."""
    print(f"{what}: {value:.4g}, target {least:.4g} {'met' if value >= least else 'MISSED'}")


def show(title: str, rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Print a table."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)
    return table


def power(run: Trials) -> None:
    """The nine scenarios."""
    for count, target in ((200, 0.75), (1000, 0.8), (10_000, 0.92)):
        rows, behind = {}, []
        for name in scenarios()["NAMES"]:
            rules = ("cwlord", "paced", "contextual", "oracle")
            rows[name] = {"best peer": run.best(name, count).mean()}
            rows[name] |= {rule: run(name, count, rule)[POWER].mean() for rule in rules}
            lead = run(name, count)[POWER] - run.best(name, count, (*PEERS, "cwlord"))
            if lead.mean() < -2 * error(lead):
                behind.append(f"{name} ({lead.mean():.4f} ± {error(lead):.4f})")
        table = show(f"Power at {count:,} tests", rows)
        share = table.div(table["oracle"], axis=0).mean()
        print("mean share of the oracle:", share.round(3).to_dict())
        verdict("contextual's share", share["contextual"], target)
        missed = f"{', '.join(behind)} MISSED" if behind else "none, met"
        print("behind a peer by over two standard errors:", missed)
    for name in INFORMATIVE:
        ratio = run(name, 10_000)[POWER].mean() / run.best(name, 10_000).mean()
        verdict(f"{name} at 10,000, times the best peer", ratio, 2)


def history(run: Trials) -> None:
    """A history, a horizon, no mask, and useless columns."""
    rows = {
        name: {
            "best peer": run.best(name, 200).mean(),
            "contextual": run(name, 200)[POWER].mean(),
            "history of 5,000": run(name, 200, history=5000)[POWER].mean(),
        }
        for name in INFORMATIVE
    }
    table = show("Power at 200 tests", rows)
    verdict("times the best peer", (table["history of 5,000"] / table["best peer"]).mean(), 2)
    options: dict[str, dict[str, Any]] = {
        "default": {},
        "horizon": {"horizon": 1000},
        "mfdr": {"guarantee": "mfdr"},
        "50 useless columns": {"useless": 50},
        "50 open": {"open": 50},
    }
    rows = {
        name: {label: run(name, 1000, **own)[POWER].mean() for label, own in options.items()}
        for name in ("sparse", "flat", "logistic")
    }
    show("Power at 1,000 tests", rows)
    verdict("logistic with 50 open", rows["logistic"]["50 open"], 0.36)


def cautious(run: Trials) -> None:
    """The rule that keeps the FDR under any use, beside the published one that does."""
    rows = {}
    for name in scenarios()["NAMES"]:
        rows[name] = {
            "lond": run(name, 1000, "lond")[POWER].mean(),
            "cautious": run(name, 1000, "cautious")[POWER].mean(),
            "its FDR": run(name, 1000, "cautious")[FDP].mean(),
        }
    table = show("Power at 1,000 tests", rows)
    print(f"lond's mean power: {table['lond'].mean():.3f}")
    verdict("cautious's mean power", table["cautious"].mean(), 0.36)


def fits(run: Trials) -> None:
    """A regression's terms as one group with a horizon, beside Holm. Real ones have z = 3.4."""
    for terms, real_terms in ((20, 5), (500, 25)):
        one_fit = pd.DataFrame({"p_value": np.full(terms, 0.5), "group": "fit"})
        # No level depends on a p-value of its own group, so one replay gives them all.
        levels = ai.replay(one_fit, horizon=terms)["level"].to_numpy()
        z = np.random.default_rng(0).normal(size=(50 * len(run.seeds), terms))
        z[:, :real_terms] += 3.4
        p_value = 2 * ndtr(-np.abs(z))
        ordered = np.sort(p_value)
        passed = np.minimum.accumulate(ordered <= ALPHA / np.arange(terms, 0, -1), axis=1)
        holm = p_value <= np.where(passed, ordered, -1).max(1, keepdims=True)
        ours = p_value <= levels
        share = ours[:, :real_terms].sum() / holm[:, :real_terms].sum()
        verdict(f"share of what Holm finds at {terms} terms", share, 0.95)


def _discoveries(path: str, rule: str, seed: int, options: dict[str, Any]) -> int:
    frame = pd.read_csv(SHARED / "data" / f"{path}.csv.gz")
    columns = [name for name in frame if name not in ("id", "p_value", "created_at")]
    return int(ai.replay(frame, rule, 0.1, columns, seed, **options)["rejected"].sum())


def real(run: Trials) -> None:
    """Real streams at α = 0.1, with their raw columns, on up to 10 seeds."""
    rows = {}
    for path, (target, options) in REAL.items():
        seeds = run.seeds[:10]
        counts = run.parallel(delayed(_discoveries)(path, "contextual", s, options) for s in seeds)
        mean, spread = np.mean(counts), np.std(counts, ddof=1) / np.mean(counts)
        rows[path] = {rule: _discoveries(path, rule, 0, {}) for rule in (*PEERS, "cwlord")} | {
            "contextual": round(mean),
            "target": f"{target} {'met' if mean >= target else 'MISSED'}",
            "spread (under 3%)": f"{spread:.1%} {'met' if spread < 0.03 else 'MISSED'}",
        }
    show("Discoveries in real streams", rows)


def losses(run: Trials) -> None:
    """The two scenarios in which a peer is ahead of the safe default."""
    for count in (1000, 10_000):
        rows = {
            name: {rule: run(name, count, rule)[POWER].mean() for rule in (*PEERS, "contextual")}
            for name in ("bursts", "conservative")
        }
        show(f"Power at {count:,} tests", rows)
        ours = run("conservative", count, conservative_nulls=True)[POWER].mean()
        verdict("with conservative_nulls, against ADDIS", ours, rows["conservative"]["addis"])


def fdr(run: Trials) -> None:
    """FDR on every scenario. A miss is a mean over α by more than two standard errors."""
    names = (*scenarios()["NAMES"], *scenarios()["SPECIAL"], "sign_tests", "correlated_blocks")
    cases: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in names]
    cases += [("correlated_blocks", {"block": 10}), ("conservative", {"conservative_nulls": True})]
    cases += [(name, {"open": 50}) for name in ("null", "flat", "logistic")]
    rows, over = {}, []
    for name, options in cases:
        label, row = f"{name} {options or ''}", {}
        for rule in ("contextual", "paced"):
            for count in (1000, 10_000):
                fdp = run(name, count, rule, **options)[FDP]
                row[f"{rule} {count:,}"] = f"{fdp.mean():.3f} ± {error(fdp):.3f}"
                if fdp.mean() > ALPHA + 2 * error(fdp):
                    over.append(f"{label} {rule} {count:,}")
        rows[label] = row
    show("FDR ± its standard error", rows)
    print("over α:", f"{', '.join(over)} MISSED" if over else "none, met")


def close(run: Trials) -> None:
    """The cases whose FDR is too near α, or too noisy, to judge without ten times the seeds."""
    many = Trials(10 * len(run.seeds), run.parallel.n_jobs)
    rows = {}
    for name, count, options in (
        ("null", 1000, {}),
        ("null", 1000, {"open": 50}),
        ("correlated_blocks", 10_000, {}),
        ("correlated_blocks", 10_000, {"block": 10}),
    ):
        row = rows[f"{name} {count:,} {options or ''}"] = {}
        for rule in ("contextual", "paced"):
            fdp = many(name, count, rule, **options)[FDP]
            met = fdp.mean() <= ALPHA + 2 * error(fdp)
            row[rule] = f"{fdp.mean():.3f} ± {error(fdp):.3f} {'met' if met else 'MISSED'}"
    show(f"FDR over {len(many.seeds)} seeds", rows)


def main() -> None:
    parts: dict[str, Callable[[Trials], None]] = {
        part.__name__: part for part in (power, cautious, fits, history, real, losses, fdr, close)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default=",".join(parts))
    arguments, _ = parser.parse_known_args()
    if not (SHARED / "baseline").exists():
        print("skipped: ../shared is absent")
        return
    run = Trials(max(arguments.seeds, 2), arguments.jobs)
    for name in arguments.only.split(","):
        parts[name](run)


if __name__ == "__main__":
    main()
