"""A simulated team's experiments, as a warehouse's table of looks."""

import numpy as np
import pandas as pd

import alphainvest as ai

TEAMS = ("cart", "pricing", "search")
PLAN = 40_000


def looks(count, seed=0):
    """One experiment starts every third day. The last few are still running."""
    random, rows = np.random.default_rng(seed), []
    for n in range(count):
        for arm in ("control", "b", "c")[: 2 + (n % 4 == 0)]:
            lift = random.choice([0, 1, -1], p=[0.55, 0.35, 0.1]) * random.gamma(6, 0.02)
            rates = {"orders": 0.1 * (1 + lift), "returns": 0.05 * (1 + 0.4 * (n % 17 == 5))}
            for metric, rate in rates.items():
                rate = {"orders": 0.1, "returns": 0.05}[metric] if arm == "control" else rate
                days = np.arange(1, min(20, 3 * (count - n) + 1) + 1)
                columns = {
                    "experiment": f"{TEAMS[n % 3]}-Idea-{n:03}",
                    "team": TEAMS[n % 3],
                    "start_date": pd.Timestamp("2024-01-01") + pd.Timedelta(days=3 * n),
                    "planned_size": PLAN,
                    "arm": arm,
                    "metric": metric,
                    "day": days,
                    "count": 2000 * days,
                    "successes": random.binomial(2000, rate, len(days)).cumsum(),
                }
                rows.append(pd.DataFrame(columns))
    return pd.concat(rows, ignore_index=True)


def decide(stream, count=60):
    """Feed the programme to a stream, and return its decisions."""
    given = {"guardrails": ["returns"], "lower_is_better": ["returns"], "context": ["team"]}
    results = ai.ab.analyse(looks(count), **given)
    return ai.experiments.decide(results, stream, longest=2, win_worth=30)
