"""False positives and coverage of every regression and selection method, on simulated data.

    python -m benchmarks.calibration [--scale 10] [--designs a,b] [--methods a,b] [--seed N]
    python -m benchmarks.calibration --twins

It fails if a method breaks its level, beyond simulation error, on a design that meets its
assumptions. Each run draws new columns and new noise. A rate from under 100 tests is left blank.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import alphainvest as ai
from benchmarks.harness import SHARED, scale

LEVEL, SMALL_LEVEL = 0.05, 0.005
FEWEST_TRIALS = 100


@dataclass(frozen=True)
class Scenario:
    """Gaussian columns with correlation `rho`^|i−j|, and effects spread evenly among them."""

    n: int
    p: int
    rho: float
    effects: tuple[float, ...]
    response: str = "gaussian"

    @property
    def beta(self) -> np.ndarray:
        beta = np.zeros(self.p)
        beta[1 + np.arange(len(self.effects)) * self.p // max(len(self.effects), 1)] = self.effects
        return beta

    @property
    def covariance(self) -> np.ndarray:
        return self.rho ** np.abs(np.subtract.outer(np.arange(self.p), np.arange(self.p)))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        X = rng.standard_normal((self.n, self.p)) @ np.linalg.cholesky(self.covariance).T
        if self.response == "binary":
            return X, 1.0 * (rng.random(self.n) < special.expit(X @ self.beta))
        # The variance follows a column that has no effect, the worst case for classical errors.
        spread = np.abs(X[:, 0]) if self.response == "unequal" else 1
        return X, X @ self.beta + spread * rng.standard_normal(self.n)


DESIGNS = {
    "noise": Scenario(100, 10, 0.0, ()),
    "independent": Scenario(200, 12, 0.0, (1, -0.5, 0.2)),
    "correlated": Scenario(200, 12, 0.8, (1, -0.5, 0.2)),
    "small": Scenario(30, 12, 0.5, (1, -1)),
    "wide": Scenario(100, 200, 0.5, (1, -1, 1, -1, 1)),
    "wide-correlated": Scenario(100, 200, 0.9, (1, -1, 0.5, -0.3)),
    "wide-strong": Scenario(100, 200, 0.5, (50, -50, 1)),
    "unequal": Scenario(200, 12, 0.5, (1, -0.5, 0.2), "unequal"),
    "binary": Scenario(600, 12, 0.5, (1, -0.7, 0.5), "binary"),
    "binary-strong": Scenario(600, 12, 0.5, (2.5, -2, 0.5), "binary"),
    "binary-wide": Scenario(200, 300, 0.5, (1.5, -1), "binary"),
}
ANY_VARIANCE = {"ols", "split", "debiased_lasso"}


def methods_for(scenario: Scenario) -> dict[str, Callable[..., ai.selection.Fit]]:
    """The methods that apply, all at their defaults."""
    methods = {"ols": ai.regression.ols, **ai.selection.METHODS}
    if scenario.response == "binary":
        names = ("split", "multi_split", "debiased_lasso", "polyhedral")
        methods = {name: partial(methods[name], family="binomial") for name in names}
        methods["logistic"] = ai.regression.logistic
    if scenario.p >= scenario.n:
        for name in ("ols", "logistic", "posi", "scheffe", "aic_bootstrap", "residual_bootstrap"):
            methods.pop(name, None)
    return methods


def truth(fit: ai.selection.Fit, scenario: Scenario, columns: np.ndarray) -> np.ndarray:
    """The coefficients that a fit is about; missing where there is no closed form."""
    beta = scenario.beta
    if fit.null != "selected" or not np.delete(beta, columns).any():
        return beta[columns]
    if scenario.response == "binary":
        return np.full(len(columns), np.nan)
    moments = scenario.covariance if fit.method == "split" else np.cov(fit.design.X.T)
    target = np.linalg.solve(moments[np.ix_(columns, columns)], moments[columns] @ beta)
    return np.where(np.abs(target) < 1e-10, 0, target)


def score(fit: ai.selection.Fit, scenario: Scenario) -> dict[str, tuple[int, int]]:
    """Events and trials for each rate. For an adjusted method, a fit is one trial."""
    table, columns = fit.table[fit.columns >= 0], fit.columns[fit.columns >= 0]
    target, p = truth(fit, scenario, columns), table["p_value"].to_numpy()
    real = scenario.beta != 0
    beside = (np.roll(real, 1) | np.roll(real, -1))[columns]
    null, effect = (target == 0) & ~np.isnan(p), np.abs(target) > 0
    missed = (target < table["ci_low"].to_numpy()) | (target > table["ci_high"].to_numpy())
    events = {
        "far nulls": p[null & ~beside] <= LEVEL,
        "near nulls": p[null & beside] <= LEVEL,
        "nulls at 0.5%": p[null] <= SMALL_LEVEL,
        "missed effects": missed[effect],
    }
    counts = {
        name: (int(found.any()), 1) if fit.adjusted else (int(found.sum()), len(found))
        for name, found in events.items()
    }
    found = int((p[real[columns]] <= LEVEL).sum())
    return counts | {"power": (found, int(real.sum()) * (fit.null != "none"))}


def calibrate(design: str, method: str, runs: int, seed: int = 0) -> dict[str, object]:
    """One method's rates on one design, and which are too high by over three standard errors."""
    scenario, rng = DESIGNS[design], np.random.default_rng(seed)
    fits = (methods_for(scenario)[method](*scenario.draw(rng)) for _ in range(runs))
    scores = [(score(fit, scenario), fit.flaw) for fit in fits]
    row: dict[str, object] = {"design": design, "method": method}
    broken = []
    for name in scores[0][0]:
        events, trials = np.array([counts[name] for counts, _ in scores]).T
        total = trials.sum()
        rate = events.sum() / max(total, 1)
        row[name] = rate if total >= min(runs, FEWEST_TRIALS) else np.nan
        if total and name != "power":
            limit = SMALL_LEVEL if name == "nulls at 0.5%" else LEVEL
            # A run's tests are dependent, so the error is also taken between runs.
            error = max(np.linalg.norm(events - rate * trials), np.sqrt(limit * total)) / total
            broken += [name] * bool(rate > limit + 3 * error)
    assumed = scenario.response != "unequal" or method in ANY_VARIANCE
    claim = "refused" if scores[0][1] else "valid" if assumed else "assumes one variance"
    return row | {"claim": claim, "too high": ", ".join(broken)}


def twins(runs: int, seed: int) -> None:
    """How often `multi_split` credits a wrong gene, for simulated effects on riboflavin's genes."""
    path = SHARED / "data/regression/riboflavin.csv.gz"
    if not path.exists():
        print("../shared is absent, so there are no genes")
        return
    genes = pd.read_csv(path).drop(columns=["sample", "y"])
    real = ["YXLE_at", "XHLA_at"]
    mean = (genes[real] / genes[real].std()) @ [-0.5, 0.45]
    rng = np.random.default_rng(seed)
    wrong = pd.Series(0, ["p_value", "p_or_twin"])
    for _ in range(runs):
        fit = ai.selection.multi_split(genes, mean + rng.normal(0, 0.5, len(mean)))
        p_values = pd.DataFrame({"p_value": fit.p_value, **fit.extras}, fit.terms)
        wrong += p_values.drop(real)[wrong.index].min() <= LEVEL
    print(f"Of {runs} runs, a wrong gene was significant in:\n{wrong.to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--designs", default=",".join(DESIGNS))
    parser.add_argument("--methods", default="")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--twins", action="store_true")
    options = parser.parse_known_args()[0]
    if options.twins:
        twins(int(30 * scale()), options.seed)
        return
    failed = False
    for design in options.designs.split(","):
        rows = []
        for method in methods_for(DESIGNS[design]):
            if not options.methods or method in options.methods.split(","):
                slow = method in ("multi_split", "aic_bootstrap")
                runs = max(int((10 if slow else 100) * scale()), 2)
                rows.append(calibrate(design, method, runs, options.seed) | {"runs": runs})
        if rows:
            table = pd.DataFrame(rows).drop(columns="design")
            print(f"\n{design}: {DESIGNS[design]}")
            print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""), flush=True)
            failed |= bool(((table["claim"] == "valid") & (table["too high"] != "")).any())
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
