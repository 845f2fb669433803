"""Power and error rates of rules on a described programme of tests."""

from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.inputs.table import check_tests
from alphainvest.offline.lineup import Entry, Rules, Verdicts, decide_each, line_up, references
from alphainvest.offline.parallel import spread
from alphainvest.offline.programme import CONTEXT, Programme, whole
from alphainvest.records import Progress
from alphainvest.rules import make_rule
from alphainvest.rules.events import Floats

MAX_RUNS = 1_000_000

_UNGROUPED = "the tests are correlated but not grouped, which its assumption may not cover"


def simulate(
    rules: Rules = None,
    *,
    alpha: float = 0.05,
    runs: int = 100,
    seed: int = 0,
    jobs: int | None = None,
    dask: Any = None,
    progress: Progress | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run rules on many simulated histories. Every rule sees the same ones.

    Args:
        rules: As for `compare`.
        runs: How many histories. Standard errors fall with its square root.
        jobs: How many processes to use. By default all cores, unless the work proves short.
        dask: A `distributed.Client` or a scheduler's address, to work on that cluster.
            The result is the same wherever the work runs.
        settings: The fields of `Programme` (`tests`, `share`, `effect`, `two_sided`, `overlap`,
            `correlation`, `block`, `grouped`, `context`), and options of the rules.

    Returns:
        A row for each rule, then no correction and offline BH: the mean number of `discoveries`;
        `power`, `fdr`, `mfdr` and `fwer`, each with its standard error (`power_se` and so on);
        and `online`, `guarantee`, `assumption` and `note`, as from `compare`.

    >>> simulate(["lord++"], tests=50, share=1, effect=20, runs=2).power.tolist()
    [1.0, 1.0, 1.0]
    """
    own = [field.name for field in fields(Programme) if field.name in settings]
    programme = Programme(**{name: settings.pop(name) for name in own})
    runs = whole("runs", runs, 2, MAX_RUNS)
    alpha = make_rule("paced", alpha=alpha, seed=seed).alpha
    entries = line_up(rules, alpha, seed, settings)
    work = partial(_run, programme, entries, alpha, seed)
    results = spread(work, range(runs), jobs, dask, progress)
    counts = np.array([counts for counts, _ in results])
    # A rule may refuse only some histories; its row then gives the first such refusal.
    first_refusal = np.isnan(counts[:, :, 0]).argmax(axis=0)
    rows = [
        _row(results[run][1][rule], counts[:, rule], programme)
        for rule, run in enumerate(first_refusal)
    ]
    table = pd.DataFrame(rows)
    table.attrs = {"alpha": alpha, "runs": runs, "seed": seed, "programme": asdict(programme)}
    return table


def _run(
    programme: Programme, entries: list[Entry], alpha: float, seed: int, run: int
) -> tuple[Floats, list[Verdicts]]:
    """Each rule's true discoveries, false discoveries and real effects, and what it says."""
    random = np.random.default_rng([seed, run])
    tests = programme.draw(random)
    table = check_tests(tests, CONTEXT if programme.context else None, trust=True)
    # The guarantees average over a rule's coins too, so each history has its own.
    coins = int(random.integers(2**53))
    verdicts = decide_each(table, [_with_seed(entry, coins) for entry in entries])
    verdicts += references(table.p_value, alpha)
    real = tests["truth"].to_numpy()
    counts = np.full((len(verdicts), 3), np.nan)
    for row, found in zip(counts, verdicts, strict=True):
        if found.rejected is not None:
            row[:] = (found.rejected & real).sum(), (found.rejected & ~real).sum(), real.sum()
    return counts, [replace(found, rejected=None) for found in verdicts]


def _with_seed(entry: Entry, seed: int) -> Entry:
    return replace(entry, rule=replace(entry.rule, seed=seed))


def _row(found: Verdicts, counts: Floats, programme: Programme) -> dict[str, Any]:
    true, false, real = counts.T
    discoveries = np.maximum(true + false, 1)
    rates = {
        "power": _ratio((true / np.maximum(real, 1))[real != 0]),
        "fdr": _ratio(false / discoveries),
        "mfdr": _ratio(false, true + false + 1),
        "fwer": _ratio(np.minimum(false, 1)),
    }
    row: dict[str, Any] = {"rule": found.label, "discoveries": (true + false).mean()}
    for name, (rate, error) in rates.items():
        row |= {name: rate, f"{name}_se": error}
    hidden = programme.correlated and not programme.grouped and found.online
    if hidden and found.guarantee and not found.guarantee.any_dependence:
        found = replace(found, guarantee=None, note=_UNGROUPED)
    return row | found.about()


def _ratio(top: Floats, bottom: Floats | None = None) -> tuple[float, float]:
    """A mean, or a ratio of means, and its standard error by the delta method."""
    if len(top) < 2:
        return (float(top[0]) if len(top) else np.nan), np.nan
    bottom = np.ones(len(top)) if bottom is None else bottom
    ratio = top.mean() / bottom.mean()
    return ratio, (top - ratio * bottom).std(ddof=1) / bottom.mean() / np.sqrt(len(top))
