"""False-positive rates and power of the A/B tests, on simulated experiments."""

import numpy as np
import pandas as pd

from alphainvest import ab
from benchmarks.harness import scale
from tests.ab.simulated import POWERS, events, p_values, pairs, revenue, summed

LEVEL = 0.001
CUBES = ["sum_cubes_c", "sum_cubes_t"]


def three_ways(measure, table):
    """A measure with the arms' skewness, without it, and for the plain test."""
    bare = table.drop(columns=CUBES, errors="ignore")
    found = measure(table, plain=False), measure(bare, plain=False), measure(bare, plain=True)
    return ", ".join(f"{share:.5f}" for share in found)


def worst(table, plain):
    """The highest rejection rate among the three alternatives."""
    tests = ab.analyse(table, plain=plain).estimates.table
    return (tests[["p_value", "p_greater", "p_less"]] <= LEVEL).mean().max()


def found_at(level):
    return lambda table, plain: (p_values(table, plain=plain) <= level).mean()


def scaled(arm, factor):
    return arm | {name: arm[name] * factor**power for name, power in POWERS.items()}


def normal(rng, runs, units, mean, std):
    return summed(rng.normal(mean, std, (runs, units)))


def errors(runs):
    print(f"Share of nulls rejected at level {LEVEL}: with skewness, without, plain")
    rng = np.random.default_rng(10)
    for sizes in ((5000, 5000), (9000, 1000)):
        table = pairs(*(revenue(rng, size, runs, cubes=True) for size in sizes))
        print(f"revenue, {sizes}: {three_ways(worst, table)}")
        table = pairs(*(events(rng, size, runs) for size in sizes))
        print(f"rare events, {sizes}: {three_ways(worst, table)}")
    for small, large in ((1, 3), (3, 1)):
        table = pairs(normal(rng, runs, 20, 0, small), normal(rng, runs, 100, 0, large))
        print(f"normal, (20, 100), σ {small} and {large}: {three_ways(worst, table)}")
    for tied in (2, 6):
        rates = [0.03] * tied + [0.01] * (6 - tied)
        arms = [pd.DataFrame(events(rng, 5000, runs, rate)) for rate in rates]
        table = pd.concat(arms, keys=range(1, 7), names=["arm", "experiment"]).reset_index()
        named = ab.analyse(table).estimates.table["p_best"] <= LEVEL
        print(f"a best arm is named, with {tied} of 6 tied for best: {named.mean():.5f}")


def power(runs):
    print("Power, two-sided: with skewness, without, plain")
    rng = np.random.default_rng(11)
    table = pairs(normal(rng, runs, 20, 0, 1), normal(rng, runs, 100, 1, 3))
    print(f"normal, (20, 100), σ 1 and 3, level 0.05: {three_ways(found_at(0.05), table)}")
    for sizes, level in (((9000, 1000), 0.05), ((9000, 1000), LEVEL), ((90_000, 10_000), LEVEL)):
        draws = runs * 10_000 // sum(sizes)
        control, treatment = (revenue(rng, size, draws, cubes=True) for size in sizes)
        ratio = (treatment["sum"] / sizes[1]) / (control["sum"] / sizes[0])
        low, high = np.quantile(ratio, [level / 2, 1 - level / 2])
        for factor in (2, 0.5):
            found = three_ways(found_at(level), pairs(control, scaled(treatment, factor)))
            oracle = ((factor * ratio < low) | (factor * ratio > high)).mean()
            print(
                f"revenue x {factor}, {sizes}, level {level}: {found}; "
                f"knowing the null law of the ratio of means: {oracle:.3f}"
            )


if __name__ == "__main__":
    errors(int(100_000 * scale()))
    power(int(40_000 * scale()))
