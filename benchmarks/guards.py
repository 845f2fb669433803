"""How often the order guard refuses simulated tables: python -m benchmarks.guards [SEEDS]."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from alphainvest import InputError
from alphainvest.inputs.table import check_tests
from tests.inputs.test_guards import SORTS, STREAMS, genes

SIZES = (100, 300, 2000)


def refusals(draw: Callable[[np.random.Generator, int], Any], count: int, seeds: int) -> int:
    """How many of the tables are refused."""
    refused = 0
    for seed in range(seeds):
        try:
            check_tests(draw(np.random.default_rng([seed, count]), count))
        except InputError:
            refused += 1
    return refused


def sorted_table(sort: str, random: np.random.Generator, count: int) -> Any:
    """P-values alone, in an order that follows them."""
    tests = genes(random, count)
    return tests["p_value"].to_numpy()[np.lexsort(SORTS[sort](tests, random))]


def main(seeds: int) -> None:
    print(f"Refusals at {SIZES} rows")
    for name, draw in STREAMS.items():
        print(f"{name}, of {seeds}:", [refusals(draw, count, seeds) for count in SIZES])
    for name in SORTS:
        counts = [refusals(partial(sorted_table, name), count, 100) for count in SIZES]
        print(f"sorted by {name}, of 100:", counts)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
