"""Decide a table of scored cases, in memory or in a stream."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from alphainvest.errors import InputError, refuse_misspelt_keywords
from alphainvest.inputs.evidence import out_of_reach
from alphainvest.inputs.guards import Trust, check_trust
from alphainvest.inputs.names import CONTEXT_PREFIX, OWN_COLUMNS
from alphainvest.inputs.table import TestTable, check_tests, spare_name
from alphainvest.offline.replay import replay
from alphainvest.records import Guarantee
from alphainvest.regression.encoding import Floats, as_numbers, is_number
from alphainvest.regression.settings import check_destination
from alphainvest.screening.negatives import KnownNegatives
from alphainvest.tables import find_column, matching_columns
from alphainvest.tables.columns import names_in
from alphainvest.tables.frames import as_frame
from alphainvest.wording import argument, shown

if TYPE_CHECKING:
    from alphainvest.stream import Stream

_PLAINLY_DEPENDENT = 0.001
_SCORE_BANDS = [0.5, 0.8, 0.95]


def screen(
    cases: Any,
    negatives: Any,
    score: str = "score",
    *,
    context: str | Sequence[str] = (),
    strata: str | Sequence[str] = (),
    id: str | None = None,
    risk: float = 0.05,
    smooth: int | None = None,
    stream: "str | Stream | None" = None,
    storage: Any = None,
    trust: Trust = (),
    **settings: Any,
) -> pd.DataFrame:
    """Turn each case's score into a p-value against known negatives, and decide them in order.

    Args:
        cases: A table with a row for each case, in order of arrival.
        negatives: A table of known negatives with the same columns, or just their scores.
        score: The column of scores. A higher one is more suspicious.
        context: Columns for the rule to learn from. Among negatives of one stratum, the score must
            not depend on them; that is checked, so the negatives need these columns too.
        strata: Columns of labels. A case is compared with the negatives that share its labels, so
            the score may depend on them. They are context too.
        id: The column that names the cases, which a stream and smoothing need. By default "id".
        risk: As in `KnownNegatives`.
        smooth: As in `KnownNegatives`.
        stream: A stream or its name, to decide and keep the cases. By default nothing is stored.
        storage: The database of a stream that is given by name, as in `open_stream`.
        trust: The guards to overrule: "order", "context", both in a list, or True for all.
        settings: `rule`, `alpha`, `seed`, `history` and the rule's own options, as in `replay`.
            The result of an earlier screening of other cases serves as a history.

    Returns:
        The cases with `p_value`, `level`, `rejected`, and a `reason` where the level was out of
        reach. An input column with such a name is kept with the suffix `_input`. `attrs` has the
        `guarantee`, and `advice` if the negatives were too few.

    >>> cases = pd.DataFrame({"score": [1.5, 0.2, 0.7]})
    >>> screen(cases, np.linspace(0, 1, 10_000), alpha=0.2, rule="paced")["rejected"].tolist()
    [True, False, False]
    """
    refuse_misspelt_keywords(screen, settings)
    cases, negatives = as_frame(cases, score), as_frame(negatives, score)
    strata = [find_column(cases, name) for name in names_in(strata)]
    context = [find_column(cases, name) for name in names_in(context)]
    context = [name for name in context if name not in strata]
    known_scores = negatives[_negatives_column(negatives, score)]
    known_strata = _labels(negatives[[_negatives_column(negatives, name) for name in strata]])
    known = KnownNegatives(known_scores, known_strata, risk=risk, smooth=smooth)
    if "context" not in check_trust(trust):
        for name in context:
            _require_unrelated(negatives, name, known_scores, known_strata)

    tests = cases[[*strata, *context]].rename(columns=_context_name)
    keys = list(tests.columns)
    if id is not None or matching_columns(cases.columns, ["id"]):
        tests["id"] = cases[find_column(cases, id or "id")]
    own_strata = _labels(cases[strata])
    scores = cases[find_column(cases, score)]
    tests["p_value"] = known.p_values(scores, own_strata, tests.get("id"))
    smallest = _smallest_p_values(known, own_strata, len(cases))
    tests["smallest_p_value"] = smallest
    decided, guarantee = _decide(check_tests(tests, keys, trust=trust), stream, storage, settings)

    level = decided["level"].to_numpy()
    answers = {
        "p_value": tests["p_value"].to_numpy(),
        "level": level,
        "rejected": decided["rejected"].to_numpy(),
        "reason": np.array(list(map(out_of_reach, smallest, level)), object),
    }
    kept = cases.rename(columns={name: spare_name(cases, name) for name in answers})
    result: pd.DataFrame = kept.assign(**answers)
    given_the_set = f"{guarantee}; the known negatives void this with chance {risk:g} at most"
    result.attrs = {"guarantee": given_the_set, "advice": _advice(known, level, smallest)}
    return result


def _context_name(name: str) -> str:
    """A column such as "group" is a fact about the case here, and must play no other role."""
    return CONTEXT_PREFIX + name if name in OWN_COLUMNS else name


def _negatives_column(negatives: pd.DataFrame, name: str) -> str:
    try:
        return find_column(negatives, name)
    except InputError as error:
        raise InputError(f"in the known negatives, {error}") from None


def _labels(columns: pd.DataFrame) -> "pd.Series[Any] | None":
    """Each row's stratum: its labels together, or missing if any is."""
    if not columns.shape[1]:
        return None
    if columns.shape[1] == 1:
        return columns.iloc[:, 0]
    rows = list(columns.itertuples(index=False, name=None))
    return pd.Series(rows, columns.index, dtype=object).where(columns.notna().all(axis=1))


def _smallest_p_values(
    known: KnownNegatives, strata: "pd.Series[Any] | None", count: int
) -> Floats:
    if strata is None:
        return np.full(count, known.smallest_p_value())
    return np.array([known.smallest_p_value(label) for label in strata])


def _require_unrelated(
    negatives: pd.DataFrame, name: str, scores: "pd.Series[Any]", strata: "pd.Series[Any] | None"
) -> None:
    """A rule would learn where negatives score high, and spend its wealth just there."""
    from scipy.stats import chi2_contingency

    if not matching_columns(negatives.columns, [name]):
        raise InputError(
            f"the known negatives have no column '{name}', so there is no telling whether their "
            f"scores depend on it, which would void the guarantee. Add it; or, if you know that "
            f"they do not, say so with {argument('trust', 'context')}"
        )
    groups = np.zeros(len(scores)) if strata is None else pd.factorize(strata)[0]
    ranks = pd.Series(as_numbers(scores)).groupby(groups).rank(pct=True)
    bands = _bands(negatives[find_column(negatives, name)])
    counts = pd.crosstab(np.digitize(ranks, _SCORE_BANDS), bands)
    p_value = chi2_contingency(counts).pvalue
    if p_value < _PLAINLY_DEPENDENT:
        raise InputError(
            f"among the known negatives the score depends on '{name}' (p = {p_value:.1g}), so a "
            f"rule that learns from it would make too many false discoveries. Cut it into a few "
            f"bands and give those as {argument('strata')} instead, or leave it out"
        )


def _bands(column: "pd.Series[Any]") -> np.ndarray:
    """Quarters of a number, or a label; rare labels are one band, and so are missing values."""
    if is_number(column.dtype) and column.nunique() > 10:
        column = pd.qcut(column, 4, labels=False, duplicates="drop")
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    return np.where(np.bincount(codes)[codes] >= 50, codes, -1)


def _decide(
    tests: TestTable, stream: "str | Stream | None", storage: Any, settings: dict[str, Any]
) -> tuple[pd.DataFrame, Guarantee]:
    """The decisions, and the guarantee that the rule gives them."""
    check_destination(stream, storage, settings)
    if stream is None:
        decided = replay(tests, **settings)
        return decided, decided.attrs["guarantee"]
    from alphainvest.stream import Stream, open_stream

    if isinstance(stream, str):
        if "history" in settings:
            settings = {**settings, "context": list(tests.columns.values())}
        with open_stream(stream, storage, **settings) as opened:
            return _decide(tests, opened, None, {})
    if not isinstance(stream, Stream):
        raise InputError(f"stream is {shown(stream)}; give an open stream or its name")
    return stream.test_many(tests), stream.status().guarantee


def _advice(known: KnownNegatives, level: Floats, smallest: Floats) -> str | None:
    low = level[(level < smallest) & (level > 0)]
    if not len(low):
        return None
    typical = float(np.median(low))
    return (
        f"{len(low):,} of {len(level):,} cases could not be found whatever their score, as the "
        f"known negatives are too few for their levels. Their median level of {typical:.2g} needs "
        f"{known.needed_for(typical):,} negatives in each stratum. Add negatives, or allow coins "
        f"with {argument('smooth', 0)}."
    )
