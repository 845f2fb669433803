"""Power and error rates of rules on a described programme of tests or of experiments."""

from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.experiments.design import checked_design
from alphainvest.inputs.table import check_tests
from alphainvest.offline.lineup import Entry, Rules, Verdicts, decide_each, line_up, references
from alphainvest.offline.parallel import spread
from alphainvest.offline.programme import CONTEXT, Programme, whole
from alphainvest.records import Progress
from alphainvest.rules import make_rule
from alphainvest.rules.events import Floats
from alphainvest.simulation.policies import OPTIONS, Policy, run_experiments
from alphainvest.simulation.programme import SETTINGS, ExperimentProgramme
from alphainvest.wording import argument, shown

MAX_RUNS = 1_000_000
_RUNS = 100
_RUNS_OF_EXPERIMENTS = 20

_UNGROUPED = "the tests are correlated but not grouped, which its assumption may not cover"


def simulate(
    rules: Rules = None,
    *,
    programme: Programme | ExperimentProgramme | None = None,
    alpha: float = 0.05,
    runs: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    dask: Any = None,
    progress: Progress | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run rules on many simulated histories. Every rule sees the same ones.

    Args:
        rules: As for `compare`. For experiments, the default is the default rule alone.
        programme: What to simulate: a `Programme` of lone tests, or an `ExperimentProgramme` with
            arms and looks. By default the first, unless a setting belongs only to the second.
        alpha: The error target.
        runs: How many histories: by default 100, or 20 of experiments. Standard errors fall with
            its square root.
        seed: Settles the histories.
        jobs: How many processes to use. By default all cores, unless the work proves short.
        dask: A `distributed.Client` or a scheduler's address, to work on that cluster.
            The result is the same wherever the work runs.
        progress: Called with how many histories are done, and how many there are.
        **settings: Fields of the programme, and options of the rules. Experiments also take
            `longest`, `win_worth`, `min_size` and `min_days`; a list of `win_worth`s gives a row
            for each.

    Returns:
        A row for each rule, then no correction and offline BH: the mean number of `discoveries`;
        `power`, `fdr`, `mfdr` and `fwer`, each with its standard error (`power_se` and so on);
        and `online`, `guarantee`, `assumption` and `note`, as from `compare`. For experiments, a
        discovery is a win, the reference is p < alpha at the plan, and there are `win_worth` and
        `traffic`, which is 1 if every experiment runs to its plan.

    >>> simulate(["lord++"], tests=50, share=1, effect=20, runs=2).power.tolist()
    [1.0, 1.0, 1.0]
    >>> simulate("paced", experiments=5, gains=0, win_worth=5, runs=2).traffic.round().tolist()
    [0.0, 1.0]
    """
    programme = _programme(programme, settings)
    alpha = make_rule("paced", alpha=alpha, seed=seed).alpha
    policies = []
    if isinstance(programme, Programme):
        work = partial(_run, programme, line_up(rules, alpha, seed, settings), alpha, seed)
    else:
        policies = _policies(rules, alpha, seed, settings)
        work = partial(run_experiments, programme, policies, alpha, seed)
    if runs is None:
        runs = _RUNS_OF_EXPERIMENTS if policies else _RUNS
    runs = whole("runs", runs, 2, MAX_RUNS)
    results = spread(work, range(runs), jobs, dask, progress)
    counts = np.array([counts for counts, _ in results])
    # A rule may refuse only some histories; its row then gives the first such refusal.
    first_refusal = np.isnan(counts[:, :, 0]).argmax(axis=0)
    rows = []
    for rule, run in enumerate(first_refusal):
        _, verdicts = results[run]
        rows.append(_row(verdicts[rule], counts[:, rule], programme))
    table = pd.DataFrame(rows)
    if policies:
        worths = [policy.stopping.get("win_worth") for policy in policies]
        table.insert(1, "win_worth", np.array([*worths, None], np.float64))
    table.attrs = {"alpha": alpha, "runs": runs, "seed": seed, "programme": asdict(programme)}
    return table


def _programme(given: Any, settings: dict[str, Any]) -> Programme | ExperimentProgramme:
    """The programme, with the settings that are its fields. Those leave `settings`."""
    of_tests = {field.name for field in fields(Programme)}
    of_experiments = {*SETTINGS, *OPTIONS}
    if given is None:
        needs_experiments = (of_experiments - of_tests) & {*settings}
        given = ExperimentProgramme() if needs_experiments else Programme()
    if not isinstance(given, Programme | ExperimentProgramme):
        raise InputError(f"programme is {shown(given)}; give a Programme or an ExperimentProgramme")
    own = of_tests
    kind = "lone tests"
    if isinstance(given, ExperimentProgramme):
        own = of_experiments
        kind = "experiments"
    if foreign := ((of_tests | of_experiments) - own) & {*settings}:
        raise InputError(f"{argument(min(foreign))} does not apply to a programme of {kind}")
    changes = {name: settings.pop(name) for name in own.difference(OPTIONS) & {*settings}}
    return replace(given, **changes)


def _policies(rules: Rules, alpha: float, seed: int, settings: dict[str, Any]) -> list[Policy]:
    stopping = {name: settings.pop(name) for name in OPTIONS if name in settings}
    if "history" in settings:
        raise InputError("a simulated programme of experiments takes no history")
    worth = stopping.get("win_worth")
    worths = list(worth) if isinstance(worth, list | tuple | np.ndarray) else [worth]
    choices = [stopping | {"win_worth": each} for each in worths or [None]]
    for choice in choices:
        checked_design(choice)
    entries = line_up("contextual" if rules is None else rules, alpha, seed, settings)
    return [Policy(entry, choice) for entry in entries for choice in choices]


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


def _row(
    found: Verdicts, counts: Floats, programme: Programme | ExperimentProgramme
) -> dict[str, Any]:
    true, false, real = counts.T[:3]
    discoveries = np.maximum(true + false, 1)
    rates = {
        "power": _ratio((true / np.maximum(real, 1))[real != 0]),
        "fdr": _ratio(false / discoveries),
        "mfdr": _ratio(false, true + false + 1),
        "fwer": _ratio(np.minimum(false, 1)),
    }
    if isinstance(programme, ExperimentProgramme):
        rates["traffic"] = _ratio(counts[:, 3])
    row: dict[str, Any] = {"rule": found.label, "discoveries": (true + false).mean()}
    for name, (rate, error) in rates.items():
        row |= {name: rate, f"{name}_se": error}
    hidden = isinstance(programme, Programme) and programme.correlated and not programme.grouped
    if hidden and found.online and found.guarantee and not found.guarantee.any_dependence:
        found = replace(found, guarantee=None, note=_UNGROUPED)
    return row | found.about()


def _ratio(top: Floats, bottom: Floats | None = None) -> tuple[float, float]:
    """A mean, or a ratio of means, and its standard error by the delta method."""
    if len(top) < 2:
        return (float(top[0]) if len(top) else np.nan), np.nan
    bottom = np.ones(len(top)) if bottom is None else bottom
    ratio = top.mean() / bottom.mean()
    return ratio, (top - ratio * bottom).std(ddof=1) / bottom.mean() / np.sqrt(len(top))
