"""What docs/experiments.md promises of guardrails and restatements, on simulated nulls."""

import numpy as np
import pandas as pd
from scipy import stats

from alphainvest import ab
from alphainvest.experiments import decide, lifecycle, machine, matching
from alphainvest.experiments.design import Design
from alphainvest.experiments.readings import Data, Reading, Series
from alphainvest.experiments.state import State
from tests.experiments.simulated import programme


def test_a_guardrail_vetoes_few_sound_arms_and_most_harmful_ones():
    rng = np.random.default_rng(0)
    orders, _ = programme(rng, 500, gains=0.5, harms=0, looks=8)
    paid, shift = programme(rng, 500, gains=0, harms=0.2, looks=8)
    table = pd.concat([orders.assign(metric="orders"), paid.assign(metric="paid")])
    report = decide(ab.analyse(table.reset_index(drop=True), guardrails="paid"), rule="paced")
    vetoed = report[report.role == "primary"].outcome.eq("vetoed").to_numpy()
    assert vetoed[shift == 0].mean() < 0.05
    assert vetoed[shift < 0].mean() > 0.75


def null_looks(rng, first, last):
    time = np.arange(1, 11) / 10
    z = rng.normal(size=10).cumsum() / np.sqrt(10 * time)
    error, tail = 1 / np.sqrt(time), stats.norm.sf(z)
    columns = (10 * time, 500 * time, 500 * time, time * 0, z * error, z, error, tail, 1 - tail)
    readings = list(map(Reading, *(column.tolist() for column in columns)))
    return Data([Series("m", "B", readings[first:last])], looks=True, history=True)


def test_a_restated_null_keeps_its_level_even_if_its_new_totals_are_unrelated():
    rng, level, runs, wins = np.random.default_rng(0), 0.2, 1200, 0
    for _ in range(runs):
        state = State("x", Design(arms=["B"], metric="m", planned_size=1000), 0.0)
        state.tests = matching.declared_tests(state)
        state.tests[0].level = level
        for data in (null_looks(rng, 0, 9), null_looks(rng, 8, 10)):
            if state.launched:
                lifecycle.restate(state, "bots")
            machine.advance(state, matching.match(state, data)[0], data, 0.0)
            if not state.running:
                break
        wins += state.tests[0].outcome == "win"
    assert 0.7 * level < wins / runs < level + 2 * np.sqrt(level * (1 - level) / runs)
