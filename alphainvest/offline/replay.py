"""Decide a whole history at once, exactly as a live stream would have."""

from typing import Any

import numpy as np
import pandas as pd

from alphainvest.context.learning import Model, Past
from alphainvest.context.table import Context
from alphainvest.engine.decider import Decider, EventBatch, fit, past_in_batch
from alphainvest.engine.prior import Prior
from alphainvest.inputs.order import Order, order_events
from alphainvest.inputs.table import TestTable, check_tests
from alphainvest.inputs.values import WEIGHTS
from alphainvest.records import Progress
from alphainvest.rules import DEFAULT_RULE, Rule, make_rule
from alphainvest.rules.events import KINDS, Floats


def replay(
    frame: Any,
    rule: str = DEFAULT_RULE,
    alpha: float = 0.05,
    context: Any = None,
    seed: int = 0,
    *,
    history: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Decide every test of a frame, or of an array of p-values, in order. Nothing is stored.

    Args:
        frame: Has `p_value` or `e_value`, and optionally `id`, `group`, `batch`, `started_at`,
            `finished_at`, `decision_time`, `lag`, `prior_weight`, `penalty_weight` and `status`.
        context: The columns that the rule may learn from, or an array with a row for each test.
        history: A frame or stream of other, earlier tests for the learner to start from.
        options: The rule's own, such as `horizon` or `guarantee`.

    Returns:
        The input's rows in their order, with `level`, `rejected` and `wealth`. An input column
        with such a name is kept with the suffix `_input`. `attrs` has `rule`, `alpha`, `tests`,
        `guarantee`, and `features`: how useful the learner found each context column.

    >>> replay([0.0001, 0.3, 0.04], rule="paced").rejected.tolist()
    [True, False, False]
    """
    made = make_rule(rule, alpha=alpha, seed=seed, **options)
    table = check_tests(frame, context)
    order = order_events(table)
    columns, features = decide(made, table, order, history, progress)
    result = table.with_results(columns)
    result.attrs = {
        "rule": made.name,
        "alpha": made.alpha,
        "tests": len(table),
        "guarantee": made.promise(order.usage),
        "features": features,
    }
    return result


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
    models = _Fitted(decider, None if history is None else _prior(decider, history, table))
    _, wealth = decider.run(rule.initial_state(), batch, models, progress)
    features = dict(models.model.features()) if models.model else {}
    return _columns(rule, len(table), order, batch, wealth), features


class _Fitted:
    """Models fitted as the replay reaches them."""

    def __init__(self, decider: Decider, history: Past | None) -> None:
        self.decider, self.history = decider, history
        self.number, self.stored = -1, b""
        self.model: Model | None = None

    def get(self, number: int, batch: EventBatch) -> Model:
        learner = self.decider.require_learner()
        if self.model is None or number != self.number:
            if number == 0:
                self.stored = learner.initial(self.history)
            else:
                past = past_in_batch(learner, number, batch)
                self.stored = fit(learner, number, self.stored, past, self.history).stored
            self.number, self.model = number, learner.load(self.stored)
        return self.model


def _prior(decider: Decider, history: Any, table: TestTable) -> Past | None:
    decider.require_learner()
    prior = Prior.read(history, list(table.columns.values()))
    prior.check_apart(table.ids if "id" in table.frame else None, table.p_value)
    return prior.past


def _batch(decider: Decider, table: TestTable, order: Order) -> EventBatch:
    value = decider.rule.values(table.p_value, table.e_value)[order.rows]
    inputs = {
        name: column[order.rows]
        for name in (*WEIGHTS, "decision_time")
        if name in decider.rule.terms and (column := table.numbers(name)) is not None
    }
    if order.together is not None:
        inputs["together"] = order.together.astype(float)
    tests = decider.new_tests(np.arange(1, len(value) + 1), value, inputs)
    context = table.context().take(order.rows) if decider.learner else Context.blank(0)
    return EventBatch(order.events, tests, context)


def _columns(
    rule: Rule, rows: int, order: Order, batch: EventBatch, wealth: Floats
) -> dict[str, Any]:
    tests = batch.tests
    if order.events.size != len(tests) or order.usage:
        by_event, wealth = wealth, np.empty(len(tests))
        wealth[batch.events // KINDS] = by_event  # of a test's two events, the later one stays
    columns: dict[str, Any] = {"level": tests.level, "rejected": tests.rejected, "wealth": wealth}
    for name in rule.outputs:
        columns[name] = tests.terms[:, list(rule.terms).index(name)]
    if not isinstance(order.rows, slice):
        for name, values in columns.items():
            columns[name] = np.full(rows, np.nan if name == "wealth" else 0, values.dtype)
            columns[name][order.rows] = values
    return columns
