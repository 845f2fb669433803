"""Streaming feature selection on simulated data: false share, held-out error, context and speed.

    python -m benchmarks.streaming [--runs 12] [--parts designs,context,lasso] [--candidates 100000]

Every design has 1,000 rows and 20 real effects. The candidates are drawn once for each design, and
each run draws new effects and noise. The part `lasso` takes minutes, as scikit-learn's does.
"""

import argparse
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, special
from threadpoolctl import threadpool_limits

import alphainvest as ai
from benchmarks.harness import report, scale

ROWS, REAL, EFFECT, WEAK_EFFECT = 1000, 20, 0.5, 0.18
FAMILIES, RICH_FAMILIES = 50, 2


class Design(NamedTuple):
    """Columns j apart have the correlation `neighbours`^j, or all have the correlation `shared`."""

    neighbours: float = 0.0
    shared: float = 0.0
    noise: str = "gaussian"
    heavy_columns: bool = False

    def candidates(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Columns of variance 1."""
        X = rng.standard_normal((count, ROWS))
        if self.heavy_columns:
            X *= np.sqrt(1 / rng.gamma(1.5, 2, X.shape))
        if self.neighbours:
            fresh = np.sqrt(1 - self.neighbours**2)
            X = signal.lfilter([fresh], [1, -self.neighbours], X, axis=0)
        if self.shared:
            X *= np.sqrt(1 - self.shared)
            X += np.sqrt(self.shared) * rng.standard_normal(ROWS)
        return X.T

    def response(self, rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
        if self.noise == "binary":
            return 1.0 * (rng.random(ROWS) < special.expit(2 * mean))
        if self.noise == "heavy":
            return mean + rng.standard_t(3, ROWS) / np.sqrt(3)
        return mean + rng.standard_normal(ROWS)

    def error(self, columns: np.ndarray, misses: np.ndarray) -> float:
        """The mean squared error on new rows, if these columns have coefficients so far off."""
        apart = np.abs(np.subtract.outer(columns, columns))
        correlation = self.shared + (1 - self.shared) * self.neighbours**apart
        return float(1 + misses @ correlation @ misses)


DESIGNS = {
    "independent": Design(),
    "heavy-tailed noise": Design(noise="heavy"),
    "logistic": Design(noise="binary"),
    "heavy-tailed noise and columns": Design(noise="heavy", heavy_columns=True),
    "neighbours 0.5": Design(neighbours=0.5),
    "neighbours 0.9": Design(neighbours=0.9),
    "all 0.3": Design(shared=0.3),
}


def effects(rng: np.random.Generator, places: np.ndarray, count: int, size: float) -> np.ndarray:
    """Coefficients that are 0 but for 20 of these places."""
    beta = np.zeros(count)
    beta[rng.choice(places, REAL, replace=False)] = size * rng.choice([-1, 1], REAL)
    return beta


def mean_of(X: np.ndarray, beta: np.ndarray) -> np.ndarray:
    return X[:, beta != 0] @ beta[beta != 0]


def held_out(design: Design, beta: np.ndarray, estimate: np.ndarray, intercept: float) -> float:
    columns = np.flatnonzero(estimate != beta)
    return design.error(columns, (estimate - beta)[columns]) + intercept**2


def score(fit: ai.selection.StreamingFit, design: Design, beta: np.ndarray) -> dict[str, float]:
    real = beta[fit.columns] != 0
    estimate = np.zeros(len(beta))
    estimate[fit.columns] = fit.estimate
    error = np.nan if fit.logistic else held_out(design, beta, estimate, fit.intercept)
    return {"found": real.sum(), "false share": (~real).sum() / max(len(real), 1), "error": error}


def designs(names: list[str], count: int, runs: int, seed: int) -> Iterator[dict[str, object]]:
    for name in names:
        design, rng = DESIGNS[name], np.random.default_rng(seed)
        X = design.candidates(rng, count)
        family = "binomial" if design.noise == "binary" else "gaussian"
        for _ in range(runs):
            beta = effects(rng, np.arange(count), count, EFFECT)
            fit = ai.selection.streaming(X, design.response(rng, mean_of(X, beta)), family=family)
            yield {"case": name} | score(fit, design, beta)


def context(count: int, runs: int, seed: int) -> Iterator[dict[str, object]]:
    """Weak effects, all in 2 of 50 families whose members are mixed along the stream."""
    design, rng = Design(), np.random.default_rng(seed)
    X = design.candidates(rng, count)
    for _ in range(runs):
        family = rng.integers(FAMILIES, size=count)
        beta = effects(rng, np.flatnonzero(family < RICH_FAMILIES), count, WEAK_EFFECT)
        y = design.response(rng, mean_of(X, beta))
        labels = pd.Series(family).map("family {}".format)
        for case, facts in (("weak, no context", None), ("weak, with families", labels)):
            yield {"case": case} | score(ai.selection.streaming(X, y, context=facts), design, beta)


def lasso(count: int, seed: int) -> None:
    from sklearn.linear_model import LassoCV

    design, rng = Design(), np.random.default_rng(seed)
    X = design.candidates(rng, count)
    beta = effects(rng, np.arange(count), count, EFFECT)
    y = design.response(rng, mean_of(X, beta))
    began = time.process_time()
    fit = ai.selection.streaming(X, y)
    between = time.process_time()
    peer = LassoCV().fit(X, y)
    job = f"streaming, {ROWS:,} x {count:,} (CPU, first call)"
    report(job, between - began, "scikit-learn LassoCV", time.process_time() - between, 10)
    print("streaming:", score(fit, design, beta))
    error = held_out(design, beta, peer.coef_, peer.intercept_)
    print(f"LassoCV: {np.count_nonzero(peer.coef_)} terms, error {error:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--parts", default="designs,context,lasso")
    parser.add_argument("--designs", default=",".join(DESIGNS))
    parser.add_argument("--candidates", type=int, default=int(100_000 * scale()))
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_known_args()[0]
    size = (options.candidates, options.runs, options.seed)
    rows: list[dict[str, object]] = []
    with threadpool_limits(1):
        if "lasso" in options.parts:
            lasso(options.candidates, options.seed)
        if "designs" in options.parts:
            rows += designs(options.designs.split(","), *size)
        if "context" in options.parts:
            rows += context(*size)
    if rows:
        table = pd.DataFrame(rows).groupby("case", sort=False).agg(["mean", "sem"])
        print(table.round(3).to_string())


if __name__ == "__main__":
    main()
