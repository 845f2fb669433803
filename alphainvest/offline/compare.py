"""Rules side by side on one history."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.table import check_tests, fail_at
from alphainvest.inputs.values import shown
from alphainvest.offline.lineup import (
    Rules,
    Verdicts,
    decide_each,
    line_up,
    p_values,
    references,
)
from alphainvest.records import Progress
from alphainvest.rules import make_rule
from alphainvest.rules.events import Bools, Floats

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), 0),
}
_COUNTS = ("discoveries", "above_alpha", "true_discoveries", "false_discoveries")


def compare(
    frame: Any,
    rules: Rules = None,
    alpha: float = 0.05,
    context: Any = None,
    seed: int = 0,
    *,
    truth: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Replay one history through several rules, beside no correction and offline BH.

    Choose a rule for future tests with it. To keep, for these tests, the discoveries of whichever
    rule found most would void the guarantee.

    Args:
        frame: As for `replay`.
        rules: Names, "all", or labels with settings: `{"short": {"rule": "paced", "horizon": 9}}`.
        truth: The column, or an array, that says which effects are real. By default `truth`.
        options: Each goes to every rule that has it.

    Returns:
        A row for each rule: `rule`, `discoveries`, `above_alpha` (discoveries with p > alpha),
        `online`, `guarantee`, `assumption` and `note`. The truth adds `true_discoveries`,
        `false_discoveries`, `power` and `false_share`. A rule that refuses the input has no counts.

    >>> compare([1e-6, 0.04, 0.5], ["lord++"])[["rule", "discoveries"]].values.tolist()
    [['lord++', 1], ['no correction', 2], ['offline BH', 1]]
    """
    alpha = make_rule("paced", alpha=alpha, seed=seed).alpha
    entries = line_up(rules, alpha, seed, options)
    table = check_tests(frame, context)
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
        if name not in frame:
            columns = ", ".join(map(str, frame.columns[:40]))
            raise InputError(f"there is no column {shown(name)}; the columns are {columns}")
        column = frame[name]
    elif np.shape(truth) == (len(frame),):
        name, column = "truth", pd.Series(np.asarray(truth))
    else:
        raise InputError(f"truth must name a column, or have {len(frame):,} values, one a test")
    codes, labels = pd.factorize(column)
    meanings = np.array([*(_TRUTHS.get(str(label).strip().lower(), -1) for label in labels), -1])
    real = np.where(np.isnan(p), 0, meanings[codes])
    if truth is None and (meanings < 0).all():
        return None  # A column that merely has that name.
    if (real < 0).any():
        fail_at(
            frame,
            real < 0,
            lambda row: (
                f"{name} is {'empty' if codes[row] < 0 else shown(column.iloc[row])}; "
                "it must be true or 1 for a real effect, and false or 0 for none"
            ),
        )
    return real.astype(bool)


def _usual_truth(frame: pd.DataFrame) -> str | None:
    return next((name for name in frame.columns if str(name).strip().lower() == "truth"), None)
