"""The names and statuses that have a meaning in a table of tests."""

from alphainvest.inputs import evidence
from alphainvest.inputs.values import WEIGHTS
from alphainvest.rules.events import Usage

FINISHED, RUNNING, ABANDONED, INVALID = range(4)
STATUSES = {"running": RUNNING, "invalid": INVALID}
STATUSES |= dict.fromkeys(("abandoned", "cancelled", "retracted"), ABANDONED)

MARKS = {"peeked": Usage.PEEKING, "lagged": Usage.LAGS}
"""Columns that mark the tests that weaken a guarantee in ways that the times do not show."""

RESULTS = ("level", "rejected", "wealth")
"""The columns that deciding a table adds to it."""

OUTCOMES = (
    *("effect", "relative_effect", "lift", "uplift", "estimate", "log2_fold_change", "log_fc"),
    *("z", "z_score", "z_value", "t_value", "t_stat", "stat", "statistic", "chisq"),
    *("padj", "adj_p_val", "q_value", "fdr"),
)
"""What tools call the numbers that they work out from a test's own data."""

CONTEXT_PREFIX = "context."
"""Marks the column of a context key that has the name of one of our own columns."""

OWN_COLUMNS = (
    *("id", "p_value", "e_value", "status", "group", "batch"),
    *("started_at", "finished_at", "decision_time", "lag", "stake", "position", "event"),
    *("direction", "low", "high", "reason", "age", "other_context", "smallest_p_value"),
    *RESULTS,
    *evidence.COLUMNS,
    *WEIGHTS,
    *("learned_weight", "no_refund"),
    *MARKS,
)
