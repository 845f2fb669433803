"""Every comparison of a table at every look, each as if that look were the only one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.ab import adjust, omnibus, ranks
from alphainvest.ab.batch import compare, facing, sign_of, stated_p_value
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.labels import Coded
from alphainvest.ab.metrics import spelt
from alphainvest.ab.study import Settings, Study
from alphainvest.ab.totals import (
    Floats,
    Indices,
    Mask,
    Texts,
    Totals,
    finite,
    has_text,
    members,
    take,
    without_skewness,
)
from alphainvest.wording import argument

ANY = "any"
"""The arm of a test across all arms."""

_NO_CONTROL = "the control has no row"


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    """A row for each experiment, metric, arm and look, in that order. No look is left out.

    Attributes:
        table: Has these columns.

            - `test`: a number that the looks of one experiment, metric and arm share.
            - `experiment`, `metric`, `arm`, `control`; `row`, the treatment's in the input.
            - `guardrail`, `higher_is_better`, `margin`; `sign` of the alternative, 0 if two-sided.
            - `day` and `planned_size`, or NaN; `ended`, whether the experiment is said to be over.
            - `control_units`, `treatment_units` and `units`.
            - `baseline`, `effect`, `relative_effect`, `std_error` and `method`.
            - `p_greater` and `p_less`, one-sided, and `p_value`, for the stated alternative. Each
              is valid at one look that was chosen in advance.
            - `problem`: why this look has no test. With `waiting`, its data is blank or late.
            - `mismatch`: why this look's arms do not look randomised.
            - `across`: the arms have no control. The three p-values then test whether any differs,
              and `p_best` whether the `leader` is the best. The effect is over the `runner_up`.
        context: For each row, facts that are no function of the outcome.
        timing: For each row, when its experiment `started` and `finished`, in days or NaN, and
            whether the table says that it is `running`.
        contrasts: Each row's estimate, with its law under the null.
        totals: The arms' aggregates; None for a platform's export.
        pairs: Where in `totals` each row's control and treatment are.
        has_looks: Whether the rows are looks at sequential tests.
        plain: Whether the textbook tests were used.
    """

    table: pd.DataFrame
    context: pd.DataFrame
    timing: pd.DataFrame
    contrasts: Contrasts
    totals: Totals | None
    pairs: Indices
    has_looks: bool = False
    plain: bool = False


class _Hypotheses(NamedTuple):
    sign: Floats
    null: Floats
    higher_is_better: Mask
    ranked: Mask


@dataclass
class _Tests:
    """The columns that the tests fill in."""

    contrasts: Contrasts
    problem: Texts
    p_greater: Floats
    p_less: Floats
    p_value: Floats
    p_best: Floats
    leader: Indices
    runner_up: Indices


def estimate(
    study: Study,
    settings: Settings,
    lower_is_better: Sequence[str],
    context: Sequence[str],
    released: bool = False,
) -> Estimates:
    """Run the tests. With `released`, with no skewness, exact ranks or check of covariates."""
    arms, tests, times = study.arms, study.tests, study.times
    totals = without_skewness(arms.totals) if released else arms.totals
    hypotheses = _hypotheses(study, settings, lower_is_better)
    found = _against_control(study, totals, hypotheses, settings.plain, exact=not released)
    if tests.across.any():
        _across(study, totals, hypotheses, settings.plain, found)
    waiting = _mark_blanks(study, found) | _mark_late(study, found)
    experiment = arms.experiment.codes[tests.head]
    running = times.running[experiment]
    ended, day = ~running, np.full(len(experiment), np.nan)
    if times.look is not None:
        ended, day = ~np.isnan(times.finished[experiment]), times.look[tests.head]
        ended |= settings.ended
    sizes = _sizes(study)
    table = {
        **_labels(study),
        "guardrail": arms.metric[tests.head] >= arms.chosen.decisive,
        "higher_is_better": hypotheses.higher_is_better,
        "across": tests.across,
        "margin": hypotheses.null,
        "sign": hypotheses.sign,
        "day": day,
        "planned_size": study.plan[tests.head],
        "ended": ended,
        **sizes,
        **_result_columns(found.contrasts),
        "p_greater": found.p_greater,
        "p_less": found.p_less,
        "p_value": found.p_value,
        "problem": texts(found.problem),
        "waiting": waiting,
        "mismatch": texts(study.mismatches(covariates=not released)[tests.cell[tests.head]]),
        "leader": Coded(found.leader, arms.arm.values).categorical(),
        "runner_up": Coded(found.runner_up, arms.arm.values).categorical(),
        "p_best": found.p_best,
    }
    timing = {"started": times.started[experiment], "finished": times.finished[experiment]}
    return Estimates(
        pd.DataFrame(table, copy=False),
        _context(study, sizes["units"], context),
        pd.DataFrame(timing | {"running": running}, copy=False),
        found.contrasts,
        totals,
        pairs=np.array([np.where(tests.control < 0, tests.head, tests.control), tests.head]),
        has_looks=times.look is not None,
        plain=settings.plain,
    )


def _result_columns(contrasts: Contrasts) -> dict[str, Any]:
    """The columns that describe each effect."""
    return {
        "baseline": contrasts.baseline,
        "effect": contrasts.effect,
        "relative_effect": contrasts.relative_effect,
        "std_error": contrasts.std_error,
        "method": texts(contrasts.method),
    }


def texts(messages: Any) -> "pd.Series[Any]":
    """A column in which None stays None."""
    return pd.Series(messages, dtype=object)


def _hypotheses(study: Study, settings: Settings, lower_is_better: Sequence[str]) -> _Hypotheses:
    """A guardrail is tested two-sided against 0, unless it has a hypothesis of its own."""
    chosen = study.arms.chosen
    known = dict.fromkeys([*(m.name for m in chosen.metrics), *study.sheet.all_labels("metric")])
    lower = {spelt(name, known) for name in lower_is_better}
    by_metric = []
    for at, metric in enumerate(chosen.metrics):
        usual = settings if at < chosen.decisive else Settings()
        sign = sign_of(metric.alternative or usual.alternative)
        null = finite(usual.margin if metric.margin is None else metric.margin, "margin")
        by_metric.append((sign, null, metric.name not in lower, metric.rank))
    metric_of = study.arms.metric[study.tests.head]
    return _Hypotheses(*(np.array(column)[metric_of] for column in zip(*by_metric, strict=True)))


def _against_control(
    study: Study, totals: Totals, hypotheses: _Hypotheses, plain: bool, exact: bool
) -> _Tests:
    arms, tests = study.arms, study.tests
    size, null = len(tests.head), hypotheses.null
    contrasts = Contrasts.blank(size)
    problem = np.full(size, _NO_CONTROL, object)
    if (rows := tests.control >= 0).any():
        both = take(totals, np.concatenate([tests.control[rows], tests.head[rows]]))
        compared, problem[rows] = compare(both, null[rows], plain)
        contrasts.put(rows, compared)
    for row in np.flatnonzero(hypotheses.ranked & ~has_text(problem)):
        control = arms.histogram(tests.control[row])
        tallies = ranks.tally(control, arms.histogram(tests.head[row]))
        problem[row] = ranks.problem(tallies)
        ranked = Contrasts.blank(1) if problem[row] else ranks.compare(tallies, plain, exact)
        contrasts.put(np.array([row]), ranked)
    p_greater = contrasts.tail(np.ones(size), null)
    p_less = contrasts.tail(-np.ones(size), null)
    upper = facing(contrasts.effect, hypotheses.sign, null) > 0
    p_value = stated_p_value(np.where(upper, p_greater, p_less), hypotheses.sign)
    leader, runner_up = np.full((2, size), -1)
    p_best = np.full(size, np.nan)
    return _Tests(contrasts, problem, p_greater, p_less, p_value, p_best, leader, runner_up)


def _across(
    study: Study, totals: Totals, hypotheses: _Hypotheses, plain: bool, found: _Tests
) -> None:
    """Fill in the tests of arms that have no control."""
    arms, tests = study.arms, study.tests
    needs_control = hypotheses.ranked | (hypotheses.sign != 0) | (hypotheses.null != 0)
    wrong = np.zeros(len(arms.row), bool)
    wrong[tests.head] = tests.across & needs_control
    arms.refuse(
        wrong,
        lambda at: (
            f"{arms.subject(at)} has no control, which a rank test, a one-sided test and a "
            f"margin all need; name it with {argument('control')}"
        ),
    )
    rows = np.flatnonzero(tests.across)
    test_of_cell = np.full(tests.cell.max() + 1, -1)
    test_of_cell[tests.cell[tests.head[rows]]] = np.arange(len(rows))
    entries = np.flatnonzero(test_of_cell[tests.cell] >= 0)
    # Equal arms are told apart by their labels, and not by the order of the rows.
    entries = entries[np.argsort(arms.arm.codes[entries], kind="stable")]
    compared, test = take(totals, entries), test_of_cell[tests.cell[entries]]
    differences = omnibus.any_arm(compared, test, plain)
    found.problem[rows] = differences.problem
    found.p_value[rows] = found.p_greater[rows] = found.p_less[rows] = differences.p_value
    better = np.where(hypotheses.higher_is_better[rows], 1.0, -1.0)
    leaders = omnibus.best_arm(compared, test, better, plain)
    sound = ~has_text(differences.problem)
    found.contrasts.put(rows[sound], leaders.contrasts.take(sound))
    found.contrasts.method[rows] = differences.method
    found.p_best[rows[sound]] = leaders.p_value[sound]
    found.leader[rows[sound]] = arms.arm.codes[entries[leaders.leader[sound]]]
    found.runner_up[rows[sound]] = arms.arm.codes[entries[leaders.runner_up[sound]]]


def _mark_blanks(study: Study, found: _Tests) -> Mask:
    """Find the looks that lack a cell or their control, and say where."""
    tests = study.tests
    waiting = np.zeros(len(tests.head), bool)
    cells = members(tests.cell) if tests.across.any() else []
    for row in np.flatnonzero(has_text(found.problem)):
        field = adjust.MISSING.get(found.problem[row])
        waiting[row] = field is not None or found.problem[row] == _NO_CONTROL
        if field is None:
            continue
        head = tests.head[row]
        entries = np.array([tests.control[row], head])
        if tests.across[row]:
            entries = cells[tests.cell[head]]
        found.problem[row] = study.arms.blank_among(entries, field)
    return waiting


def _mark_late(study: Study, found: _Tests) -> Mask:
    """Find the looks at which one arm was not refreshed, and take their tests away."""
    arms, tests = study.arms, study.tests
    suspect = np.where(study.stale[tests.head], tests.head, tests.control)
    late: Mask = (tests.control >= 0) & study.stale[suspect]
    for row in np.flatnonzero(late):
        at = suspect[row]
        found.problem[row] = (
            f"{arms.place(at)}: the arm '{arms.arm[at]}' has the totals of its last look, "
            "although other arms have grown; its data may be late"
        )
    for p_values in (found.p_value, found.p_greater, found.p_less):
        p_values[late] = np.nan
    found.contrasts.put(late, Contrasts.blank(late.sum()))
    return late


def _labels(study: Study) -> dict[str, Any]:
    arms, tests = study.arms, study.tests
    experiment, metric = arms.experiment.take(tests.head), arms.metric[tests.head]
    labels = [*arms.arm.values, ANY]
    arm = np.where(tests.across, len(labels) - 1, arms.arm.codes[tests.head])
    control = np.where(tests.control < 0, -1, arms.arm.codes[tests.control])
    changes = np.diff([experiment.codes, metric, arm]).any(axis=0)
    return {
        "test": np.append(0, changes.cumsum()),
        "experiment": experiment.categorical(),
        "metric": Coded(metric, [m.name for m in arms.chosen.metrics]).categorical(),
        "arm": Coded(arm, labels).categorical(),
        "control": Coded(control, labels).categorical(),
        "row": study.sheet.frame.index.to_numpy()[arms.row[tests.head]],
    }


def _sizes(study: Study) -> dict[str, Indices]:
    """Across arms, all units count as the treatment's."""
    tests = study.tests
    count = np.nan_to_num(study.arms.totals["count"]).round()
    whole = np.bincount(tests.cell, count)[tests.cell[tests.head]]
    treatment = np.where(tests.across, whole, count[tests.head]).astype(np.intp)
    control = np.where(tests.control < 0, 0, count[tests.control]).astype(np.intp)
    return {"control_units": control, "treatment_units": treatment, "units": control + treatment}


def _context(study: Study, units: Indices, columns: Sequence[str]) -> pd.DataFrame:
    arms, tests, times = study.arms, study.tests, study.times
    metrics = [metric.name for metric in arms.chosen.metrics]
    facts: dict[str, Any] = {
        "metric": Coded(arms.metric[tests.head], metrics).text(),
        "arms": np.bincount(tests.cell)[tests.cell[tests.head]],
    }
    if times.look is not None:
        facts["planned_size"] = study.plan[tests.head]
    elif not times.running.any() and np.isnan(times.finished).all():
        # With end times, a test takes its level at its start, before its size is known.
        facts["units"] = units
    for column in columns:
        facts[column] = _context_column(study, column)
    return pd.DataFrame(facts, copy=False)


def _context_column(study: Study, column: str) -> Any:
    """A test's value is its treatment's; across arms, numbers are averaged."""
    tests = study.tests
    values = study.sheet.frame[column].iloc[study.arms.row].reset_index(drop=True)
    if not (tests.across.any() and pd.api.types.is_numeric_dtype(values)):
        return values.iloc[tests.head].reset_index(drop=True)
    numbers = values.astype("float64")
    means = numbers.groupby(tests.cell).transform("mean")
    return np.where(tests.across, means.to_numpy()[tests.head], numbers.to_numpy()[tests.head])
