"""Simulated arms, many at once."""

import numpy as np
import pandas as pd

from alphainvest import ab

POWERS = {"sum": 1, "sum_squares": 2, "sum_cubes": 3}


def revenue(rng, units, shape, cubes=False):
    """Totals of arms in which 5% of units buy, for a lognormal amount with σ = 1.5."""
    buyers = rng.binomial(units, 0.05, shape).ravel()
    amounts, arm = rng.lognormal(0, 1.5, buyers.sum()), np.arange(len(buyers)).repeat(buyers)
    totals = {"count": np.full(shape, units)}
    for power, name in enumerate(("sum", "sum_squares", "sum_cubes")[: 2 + cubes], 1):
        totals[name] = np.bincount(arm, amounts**power, len(buyers)).reshape(shape)
    return totals


def summed(values):
    """Totals of arms, from a row of units' values for each."""
    sums = {name: (values**power).sum(axis=1) for name, power in POWERS.items()}
    return sums | {"count": np.full(len(values), values.shape[1])}


def events(rng, units, shape, rate=0.003):
    return {"count": np.full(shape, units), "successes": rng.binomial(units, rate, shape)}


def pairs(control, treatment):
    """A row for each experiment; with two axes, for each day's cumulative totals too."""
    index = np.indices(control["count"].shape)
    table = {"experiment": index[0]} | ({"day": index[1] + 1} if len(index) == 2 else {})
    for mark, arm in (("c", control), ("t", treatment)):
        table |= {f"{k}_{mark}": v.cumsum(1) if v.ndim == 2 else v for k, v in arm.items()}
    return pd.DataFrame({name: values.ravel() for name, values in table.items()})


def p_values(table, **options):
    """Each experiment's least p-value."""
    tests = ab.analyse(table, **options).table
    return tests.groupby("experiment", sort=False).p_value.min().fillna(1).to_numpy()


def holds(p, levels=(0.05, 0.01, 0.001)):
    """Whether no rejection rate is more than three standard errors above its level."""
    return all((p <= level).mean() <= level + 3 * np.sqrt(level / len(p)) for level in levels)


def users(rng, size=4000, arms=("control", "new"), lift=0.0):
    arm = rng.choice(list(arms), size)
    habit = rng.gamma(2, 1, size)
    sessions = 1 + rng.poisson(habit)
    orders = rng.binomial(sessions, 0.2 + lift * (arm != arms[0]))
    return pd.DataFrame(
        {
            "user_id": np.arange(size),
            "variant": arm,
            "bought": orders > 0,
            "orders": orders,
            "sessions": sessions,
            "revenue": orders * rng.lognormal(3, 0.5, size),
            "before": habit + rng.normal(0, 0.5, size),
        }
    )
