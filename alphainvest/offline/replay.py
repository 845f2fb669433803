"""Decide a whole history at once, exactly as a live stream would have."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alphainvest.context.learning import Groups, Past
from alphainvest.context.table import Context
from alphainvest.engine.decider import Decider, EventBatch
from alphainvest.engine.fitted import ModelsInMemory
from alphainvest.engine.prior import Prior
from alphainvest.errors import about, refuse_misspelt_keywords
from alphainvest.inputs.guards import Trust
from alphainvest.inputs.names import MARKS
from alphainvest.inputs.order import Order, order_events
from alphainvest.inputs.table import Part, TestTable, check_tests
from alphainvest.inputs.values import WEIGHTS, check_weight_is_taken
from alphainvest.offline.parallel import spread
from alphainvest.records import Guarantee, Progress
from alphainvest.rules import DEFAULT_RULE, Rule, StreamFacts, make_rule, pool
from alphainvest.rules.base import INPUT_TERMS
from alphainvest.rules.events import KINDS, START, Bools, Floats, Usage


def replay(
    frame: Any,
    rule: str = DEFAULT_RULE,
    alpha: float = 0.05,
    context: Any = None,
    seed: int = 0,
    *,
    by: Any = None,
    history: Any = None,
    trust: Trust = (),
    jobs: int | None = None,
    dask: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Decide every test of a frame, or of an array of p-values, in order. Nothing is stored.

    Args:
        frame: Has `p_value` or `e_value`, and optionally `id`, `group`, `batch`, `started_at`,
            `finished_at`, `decision_time`, `lag`, `prior_weight`, `penalty_weight` and `status`,
            under these names or their usual others. It may be a platform's export.
        rule: The rule's name.
        alpha: The error target.
        context: The columns that the rule may learn from, or an array with a row for each test.
        seed: The same seed gives the same result.
        by: A column whose every value is a stream with its own wealth. The error target then
            holds for each stream alone.
        history: A frame or stream of other, earlier tests for the learner to start from.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        jobs: How many processes share the streams of `by`. By default all cores, unless the work
            proves short.
        dask: A `distributed.Client` or a scheduler's address, to work on that cluster instead.
        progress: Called now and then with how much is done, and how much there is in all.
        options: The rule's own, such as `horizon` or `guarantee`.

    Returns:
        The input's rows in their order, with `level`, `rejected` and `wealth`. An input column
        with such a name is kept with the suffix `_input`. `attrs` has `rule`, `alpha`, `tests`,
        `guarantee`, and `features`: how useful the learner found each context column. With `by`
        it also has `by` and `streams`, their number; the guarantee is then the weakest of any
        stream, its `bound` is for all of them together, and the features are their mean.

    >>> replay([0.0001, 0.3, 0.04], rule="paced").rejected.tolist()
    [True, False, False]
    """
    refuse_misspelt_keywords(replay, options)
    made = make_rule(rule, alpha=alpha, seed=seed, **options)
    table = check_tests(frame, context, trust=trust, by=by)
    facts: dict[Any, Any] = {"rule": made.name, "alpha": made.alpha, "tests": len(table)}
    if table.layout.by is None:
        found = _replay_one(made, table, history, progress)
    else:
        found = _replay_streams(made, table, history, jobs, dask, progress)
        facts |= {"by": table.layout.by if by is None else by, "streams": len(table.streams)}
    result = table.with_results(found.columns)
    result.attrs = facts | {"guarantee": found.guarantee, "features": found.features}
    return result


class _Replayed(NamedTuple):
    columns: dict[str, Any]
    guarantee: Guarantee
    features: dict[Any, float]


def _replay_one(
    rule: Rule, table: TestTable, history: Any, progress: Progress | None = None
) -> _Replayed:
    for name in WEIGHTS:
        if name in table.frame and table.frame[name].notna().any():
            check_weight_is_taken(name, rule.name, rule.terms)
    order = order_events(table)
    columns, features = decide(rule, table, order, history, progress)
    return _Replayed(columns, rule.guarantee_for(StreamFacts(usage=order.usage)), features)


def _replay_streams(
    rule: Rule,
    table: TestTable,
    history: Any,
    jobs: int | None,
    dask: Any,
    progress: Progress | None,
) -> _Replayed:
    if not table.streams:
        return _replay_one(rule, table, history)
    if history is not None:
        history = _read_history(history, table)  # A stream cannot go to a worker.
    parts = spread(partial(_replay_part, rule, history), table.streams, jobs, dask, progress)
    places = np.argsort(np.concatenate([stream.rows for stream in table.streams]))
    columns = {
        name: np.concatenate([part.columns[name] for part in parts])[places]
        for name in parts[0].columns
    }
    guarantee = _guarantee_of_each(rule, [part.guarantee for part in parts])
    features = pd.DataFrame([part.features for part in parts]).fillna(0).mean()
    return _Replayed(columns, guarantee, features.sort_values(ascending=False).to_dict())


def _guarantee_of_each(rule: Rule, own: list[Guarantee]) -> Guarantee:
    """The weakest of some streams' guarantees, with the bound on their discoveries together."""
    # Overlap, groups and the like can only weaken what an unused rule promises.
    best = rule.guarantee_for(StreamFacts())
    weaker = [guarantee for guarantee in own if guarantee != best]
    weakest = min(weaker, key=lambda found: found.controls == best.controls, default=best)
    if len(own) == 1:
        return weakest
    limits = filter(None, [weakest.limit, "in each stream, and not over them all"])
    bound = pool(own).bound if all(guarantee.bound for guarantee in own) else None
    return replace(weakest, limit="; ".join(limits), bound=bound)


def _replay_part(rule: Rule, history: Prior | None, stream: Part) -> _Replayed:
    with about(stream.title):
        return _replay_one(rule, stream.table, history)


def decide(
    rule: Rule,
    table: TestTable,
    order: Order,
    history: Any = None,
    progress: Progress | None = None,
) -> tuple[dict[str, Any], dict[str, float]]:
    """A rule's result columns by input row, and how useful it found each context column."""
    rule.check_usage(order.usage)
    decider = Decider(rule)
    batch = _batch(decider, table, order)
    models = ModelsInMemory(decider, None if history is None else _prior(decider, history, table))
    _, wealth = decider.run(rule.initial_state(), batch, models, progress)
    features = dict(models.model.features()) if models.model else {}
    return _columns(rule, len(table), order, batch, wealth), features


def _prior(decider: Decider, history: Any, table: TestTable) -> Past | None:
    decider.require_learner()
    prior = _read_history(history, table)
    prior.check_apart(table.ids if "id" in table.frame else None, table.p_value)
    return prior.past


def _read_history(history: Any, table: TestTable) -> Prior:
    if isinstance(history, Prior):
        return history
    return Prior.read(history, list(table.columns.values()), table.origin.trusted)


def _batch(decider: Decider, table: TestTable, order: Order) -> EventBatch:
    value = decider.rule.values(table.p_value, table.e_value)[order.rows]
    inputs = {
        name: column[order.rows]
        for name in set(INPUT_TERMS).intersection(decider.rule.terms) - {"together"}
        if (column := table.numbers(name)) is not None
    }
    if order.together is not None:
        inputs["together"] = order.together.astype(float)
    tests = decider.new_tests(np.arange(1, len(value) + 1), value, inputs)
    if decider.learner is None:
        return EventBatch(order.events, tests, Context.blank(0))
    return EventBatch(
        order.events,
        tests,
        table.context().take(order.rows),
        dependent=_dependent(table)[order.rows],
        group=_groups(table, order),
    )


def _dependent(table: TestTable) -> Bools:
    """The rows that had a lag or were peeked at."""
    lag = table.numbers("lag")
    dependent = np.zeros(len(table), bool) if lag is None else lag > 0
    for name in MARKS:
        if name in table.frame:
            dependent |= table.marked(name)
    return dependent


def _groups(table: TestTable, order: Order) -> Groups | None:
    if table.groups is None or not order.usage & Usage.GROUPS:
        return None
    codes = table.groups.codes[order.rows]
    return np.where(codes >= 0, codes.astype(object), np.full(1, None))


def _columns(
    rule: Rule, rows: int, order: Order, batch: EventBatch, wealth: Floats
) -> dict[str, Any]:
    tests = batch.tests
    # As in a stream, an invalid test is recorded after all the others, and changes nothing.
    of_invalid = {"wealth": wealth[-1] if len(wealth) else np.nan}
    if order.held:
        wealth = wealth[batch.events % KINDS == START]
    elif order.events.size != len(tests) or order.usage:
        by_event, wealth = wealth, np.empty(len(tests))
        wealth[batch.events // KINDS] = by_event  # of a test's two events, the later one stays
    columns: dict[str, Any] = {"level": tests.level, "rejected": tests.rejected, "wealth": wealth}
    for name in rule.outputs:
        columns[name] = tests.terms[:, list(rule.terms).index(name)]
    if not isinstance(order.rows, slice):
        for name, values in columns.items():
            columns[name] = np.full(rows, of_invalid.get(name, 0), values.dtype)
            columns[name][order.rows] = values
    return columns
