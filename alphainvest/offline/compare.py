"""Rules side by side on one history."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError, refuse_misspelt_keywords
from alphainvest.inputs.guards import Trust
from alphainvest.inputs.table import check_tests
from alphainvest.offline.lineup import Rules, Verdicts, decide_each, line_up, p_values, references
from alphainvest.records import Progress
from alphainvest.rules import make_rule
from alphainvest.rules.events import Bools, Floats
from alphainvest.tables import find_column
from alphainvest.tables.rows import EMPTY, NO, YES, answers, fail_at
from alphainvest.wording import shown

_COUNTS = ("discoveries", "above_alpha", "true_discoveries", "false_discoveries")


def compare(
    frame: Any,
    rules: Rules = None,
    alpha: float = 0.05,
    context: Any = None,
    seed: int = 0,
    *,
    truth: Any = None,
    trust: Trust = (),
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Replay one history through several rules, beside no correction and offline BH.

    Choose a rule for future tests with it. To keep, for these tests, the discoveries of whichever
    rule found most would void the guarantee.

    Args:
        frame: The tests, as for `replay`.
        rules: Names, "all", or labels with settings: `{"short": {"rule": "paced", "horizon": 9}}`.
        alpha: The error target.
        context: The columns that a rule may learn from, or an array with a row for each test.
        seed: The same seed gives the same result.
        truth: The column, or an array, that says which effects are real. By default `truth`.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        progress: Called after each rule with how many are done, and how many there are.
        options: Each goes to every rule that has it.

    Returns:
        A row for each rule: `rule`, `discoveries`, `above_alpha` (discoveries with p > alpha),
        `online`, `guarantee`, `assumption` and `note`. The truth adds `true_discoveries`,
        `false_discoveries`, `power` and `false_share`. A rule that refuses the input has no counts.

    >>> compare([1e-6, 0.04, 0.5], ["lord++"])[["rule", "discoveries"]].values.tolist()
    [['lord++', 1], ['no correction', 2], ['offline BH', 1]]
    """
    refuse_misspelt_keywords(compare, options)
    alpha = make_rule("paced", alpha=alpha, seed=seed).alpha
    entries = line_up(rules, alpha, seed, options)
    table = check_tests(frame, context, trust=trust)
    p = p_values(table)
    real = read_truth(table.frame, truth, p)
    verdicts = [*decide_each(table, entries, progress), *references(p, alpha)]
    return tabulate(verdicts, p, alpha, real)


def tabulate(
    verdicts: Sequence[Verdicts], p: Floats, alpha: float, real: Bools | None
) -> pd.DataFrame:
    """The table that `compare` returns."""
    lenient = p > alpha
    rows = [
        {"rule": found.label, **_counts(found.rejected, lenient, real), **found.about()}
        for found in verdicts
    ]
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
    columns |= {name: pd.array(columns[name], "Int64") for name in _COUNTS if name in columns}
    table = pd.DataFrame(columns)
    table.attrs = {"alpha": alpha, "tests": int(np.count_nonzero(p == p))}
    return table


def _counts(rejected: Bools | None, lenient: Bools, real: Bools | None) -> dict[str, float]:
    if rejected is None:
        return dict.fromkeys(_counts(lenient, lenient, real), np.nan)
    found = int(rejected.sum())
    counts: dict[str, float] = {"discoveries": found, "above_alpha": (rejected & lenient).sum()}
    if real is not None:
        true = int((rejected & real).sum())
        counts |= {
            "true_discoveries": true,
            "false_discoveries": found - true,
            "power": true / real.sum() if real.any() else np.nan,
            "false_share": (found - true) / max(found, 1),
        }
    return counts


def read_truth(frame: pd.DataFrame, truth: Any, p: Floats) -> Bools | None:
    """Which tests with a result have a real effect; None if that is not known."""
    name = _usual_truth(frame) if truth is None else truth
    if name is None:
        return None
    if isinstance(name, str):
        column = frame[find_column(frame, name)]
    elif np.shape(truth) == (len(frame),):
        name, column = "truth", pd.Series(np.asarray(truth))
    else:
        raise InputError(f"truth must name a column, or have {len(frame):,} values, one a test")
    said = answers(column)
    if truth is None and not np.isin(said, (YES, NO)).any():
        return None  # A column that merely has that name.
    if (unread := ~np.isin(said, (YES, NO)) & ~np.isnan(p)).any():
        row = int(unread.argmax())
        cell = "empty" if said[row] == EMPTY else shown(column.iloc[row])
        advice = "it must be true or 1 for a real effect, and false or 0 for none"
        fail_at(frame, unread, lambda _: f"{name} is {cell}; {advice}")
    real: Bools = (said == YES) & ~np.isnan(p)
    return real


def _usual_truth(frame: pd.DataFrame) -> str | None:
    return next((name for name in frame.columns if str(name).strip().lower() == "truth"), None)
