"""One simulated history of experiments, decided as teams do today and by each rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from alphainvest import ab
from alphainvest.experiments import decide
from alphainvest.offline.lineup import Entry, Verdicts
from alphainvest.rules.events import Bools, Floats
from alphainvest.simulation.programme import Drawn, ExperimentProgramme

OPTIONS = ("longest", "win_worth", "min_size", "min_days")


class Policy(NamedTuple):
    """A rule with its options for stopping."""

    entry: Entry
    stopping: Mapping[str, Any]


def run_experiments(
    programme: ExperimentProgramme, policies: Sequence[Policy], alpha: float, seed: int, run: int
) -> tuple[Floats, list[Verdicts]]:
    """Each policy's real wins, false wins, real gains and traffic, and what it guarantees.

    The last is the habit of teams: a two-sided test at the plan, with no correction.
    """
    longest = max(policy.stopping.get("longest", 1.0) for policy in policies)
    drawn = programme.draw([seed, run], longest)
    results = ab.analyse(drawn.looks, context=["team"])
    counts, verdicts = [], []
    for entry, stopping in policies:
        settings = replace(entry.rule, seed=run).settings
        decided = decide(results, rule=entry.rule.name, trust=True, **stopping, **settings)
        arms = drawn.arms[["experiment", "arm"]].merge(decided, how="left")
        counts.append(_score(drawn, arms["rejected"].to_numpy(), arms["progress"].to_numpy()))
        verdicts.append(Verdicts(entry.label, None, decided.attrs["guarantee"]))
    lasts = np.minimum(drawn.arms["lasts"].to_numpy(), 1.0)
    significant = 2 * special.ndtr(-drawn.arms["z"].to_numpy()) < alpha
    counts.append(_score(drawn, significant & (lasts == 1), lasts))
    verdicts.append(Verdicts(f"p < {alpha:g} at the plan", None))
    return np.array(counts), verdicts


def _score(drawn: Drawn, won: Bools, progress: Floats) -> list[float]:
    real = drawn.arms["effect"].to_numpy() > 0
    to_the_plan = np.minimum(drawn.arms["lasts"], 1)
    traffic = _units(drawn.arms, progress) / _units(drawn.arms, to_the_plan)
    return [(won & real).sum(), (won & ~real).sum(), real.sum(), traffic]


def _units(arms: pd.DataFrame, progress: Any) -> float:
    """A control runs as long as any of its arms."""
    each = arms["planned_size"] * progress / 2
    return float(each.sum() + each.groupby(arms["experiment"]).max().sum())
