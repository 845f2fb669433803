"""Made-up totals whose effects are exact, and simulated programmes whose truth is known."""

import numpy as np
import pandas as pd


def arms(count, control=0.10, **rates):
    """Each arm's totals, with exactly these rates."""
    rates = {"control": control, **(rates or {"B": control})}
    return {arm: {"count": count, "successes": round(count * rate)} for arm, rate in rates.items()}


def daily(name, days, each_day=2000, planned_size=40_000, start="2024-03-01", **rates):
    """A warehouse's rows for one experiment: each arm's totals on each day."""
    rows = [
        {"experiment": name, "date": pd.Timestamp(start) + pd.Timedelta(days=day), "arm": arm}
        | {"users": totals["count"], "orders": totals["successes"], "planned_size": planned_size}
        for day in range(1, days + 1)
        for arm, totals in arms(day * each_day, **rates).items()
    ]
    return pd.DataFrame(rows).rename(columns={"orders": "conversions"})


def programme(rng, experiments, gains, harms, looks=1):
    """One arm each, with a shift of 3.5 standard errors where there is one."""
    draw = rng.random(experiments)
    shift = 3.5 * ((draw < gains) * 1.0 - (draw > 1 - harms))
    time = np.arange(1, looks + 1) / looks
    noise = rng.normal(size=(experiments, looks)).cumsum(axis=1) / np.sqrt(looks) / time
    count = np.tile(10_000 * time, experiments).round()
    table = pd.DataFrame(
        {
            "experiment": np.repeat([f"e{number}" for number in range(experiments)], looks),
            "count_c": count,
            "count_t": count,
            "mean_c": 10.0,
            "mean_t": 10 + (shift[:, None] + noise).ravel() * np.sqrt(2 / 10_000),
            "variance_c": 1.0,
            "variance_t": 1.0,
        }
    )
    if looks > 1:
        table = table.assign(day=np.tile(time * 20, experiments), planned_size=20_000)
    return table, shift
