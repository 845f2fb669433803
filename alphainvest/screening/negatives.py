"""Conformal p-values that are valid given the one set of known negatives that they all share."""

import hashlib
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from alphainvest.errors import InputError
from alphainvest.inputs.values import check_name
from alphainvest.records import Evidence
from alphainvest.regression.encoding import Floats, as_numbers, listing
from alphainvest.regression.settings import require_count, require_share
from alphainvest.tables.rows import fail_at

_TAIL_SHARE = 0.8
"""The part of the risk that goes to small p-values, on which discoveries depend."""
_EVERYONE = ""


class KnownNegatives:
    """The scores of cases that are known to be negative. A higher score is more suspicious.

    A new case's p-value is an upper bound on the share of negatives that score as high. With
    chance 1 − `risk` over the draw of this set, the bound holds for all scores at once. Given such
    a set, the p-values of independent negative cases are valid and independent, so a stream's
    guarantee applies (Bates, Candès, Lei, Romano and Sesia 2023). Plain ranks are not: a set that
    happens to score low makes all of them too small together.

    The negatives must be like the negative cases to come, and must not have trained the model.

    Args:
        scores: One for each known negative.
        strata: A label for each, if negatives' scores depend on something such as sex or site. A
            case is then compared with its own stratum, so that a rule may use that as context.
        risk: The chance that the set is one for which the p-values are not valid.
        smooth: A seed, to spread each p-value at random over its step. That is as valid and has no
            smallest p-value, but then a coin, which the case's id decides, settles some cases.

    >>> negatives = KnownNegatives(np.arange(10_000))
    >>> negatives.p_values([20_000, 9_900, 5_000]).round(4).tolist()
    [0.0006, 0.0145, 0.5152]
    """

    def __init__(
        self, scores: Any, strata: Any = None, *, risk: float = 0.05, smooth: int | None = None
    ) -> None:
        require_share("risk", risk)
        if smooth is not None:
            require_count("smooth", smooth, 0, 2**53)
        values = _checked_scores(scores)
        if not len(values):
            raise InputError("there is no known negative; give the scores of some")
        members = _members(strata, len(values))
        self.risk = risk
        self._smooth = smooth
        self._own_risk = risk / len(members)
        self._sorted = {label: np.sort(values[rows]) for label, rows in members.items()}
        self._steps = {label: _steps(len(rows), self._own_risk) for label, rows in members.items()}

    def __repr__(self) -> str:
        count = sum(map(len, self._sorted.values()))
        return f"<KnownNegatives: {count:,} scores in {len(self._sorted)} strata, risk {self.risk}>"

    def p_values(self, scores: Any, strata: Any = None, ids: Any = None) -> Floats:
        """The p-values of many cases.

        Args:
            scores: One for each case.
            strata: Each case's stratum, if the negatives have them.
            ids: Each case's id, which smoothing needs.

        >>> KnownNegatives(np.arange(100)).p_values([100]).round(3).tolist()
        [0.062]
        """
        values = _checked_scores(scores)
        p_value = np.empty(len(values))
        place = np.ones(len(values)) if self._smooth is None else self._coins(ids, len(values))
        for label, rows in _members(strata, len(values)).items():
            steps = self._steps[self._known(label)]
            negatives = self._sorted[label]
            as_high = len(negatives) - np.searchsorted(negatives, values[rows])
            low, high = steps[as_high], steps[as_high + 1]
            p_value[rows] = high - (1 - place[rows]) * (high - low)
        return p_value

    def evidence(self, score: float, stratum: Hashable = None, id: str | None = None) -> Evidence:
        """One case's p-value, for `stream.test`.

        Args:
            score: The case's score.
            stratum: Its stratum, if the negatives have them.
            id: Its id, which smoothing needs.

        >>> evidence = KnownNegatives(np.arange(100)).evidence(100)
        >>> evidence.p_value == evidence.smallest_p_value
        True
        """
        strata = None if stratum is None else [stratum]
        return Evidence(
            float(self.p_values([score], strata, None if id is None else [id])[0]),
            method="conformal",
            null="the case is like the known negatives",
            higher_is_better=None,
            smallest_p_value=self.smallest_p_value(stratum),
        )

    def smallest_p_value(self, stratum: Hashable = None) -> float:
        """No case can get a p-value below this, so a lower level can discover nothing.

        Args:
            stratum: The case's stratum, if the negatives have them.

        >>> round(KnownNegatives(np.arange(1000)).smallest_p_value(), 4)
        0.0064
        """
        steps = self._steps[self._known(_EVERYONE if stratum is None else stratum)]
        return float(steps[1]) if self._smooth is None else 0.0

    def needed_for(self, level: float) -> int:
        """How many negatives each stratum needs, for a p-value as small as a level.

        Args:
            level: A test's level.

        >>> KnownNegatives(np.arange(100)).needed_for(0.001)
        6436
        """
        require_share("level", level)
        return 2 * math.ceil(math.log(_TAIL_SHARE * self._own_risk) / math.log1p(-level))

    def _known(self, label: Hashable) -> Hashable:
        if label in self._sorted:
            return label
        if list(self._sorted) == [_EVERYONE]:
            raise InputError(f"the stratum is '{label}', but the known negatives have no strata")
        problem = (
            "the case has no stratum" if label == _EVERYONE else f"no negative is in '{label}'"
        )
        raise InputError(f"{problem}; the known negatives' strata are {listing(self._sorted)}")

    def _coins(self, ids: Any, count: int) -> Floats:
        """A uniform number for each id, so that a case sent again gets the same p-value."""
        names = [] if ids is None else [check_name(each) for each in ids]
        if len(names) != count:
            raise InputError("smooth p-values need an id for each case")
        keys = [f"{self._smooth}/{name}".encode() for name in names]
        digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
        return np.asarray(np.frombuffer(digests, "<u8") / 2.0**64)


def _checked_scores(scores: Any) -> Floats:
    if np.ndim(scores) != 1:
        raise InputError(f"the scores have the shape {np.shape(scores)}; give one for each case")
    column = pd.Series(scores)
    column = column.rename(str(column.name or "the score"))
    values = as_numbers(column)
    if np.isnan(values).any():
        fail_at(column, np.isnan(values), lambda _: f"{column.name} is missing; give it a number")
    return values


def _members(strata: Any, count: int) -> dict[Any, Any]:
    """The rows of each stratum."""
    if strata is None:
        return {_EVERYONE: np.arange(count)}
    labels = pd.Series(strata)
    if len(labels) != count:
        raise InputError(f"there are {count:,} scores, but strata for {len(labels):,}")
    if labels.isna().any():
        fail_at(labels, labels.isna().to_numpy(), lambda _: "the stratum is missing; give it one")
    codes, distinct = pd.factorize(labels)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(distinct.tolist(), rows, strict=False))


def _steps(count: int, risk: float) -> Floats:
    """0, bounds that hold together for `count` sorted uniform numbers, and 1.

    Simes's bound is tight for the smallest numbers. It reaches 1 halfway, which would cost a rule
    that counts large p-values; so the rest of the risk buys the Dvoretzky–Kiefer–Wolfowitz bound.
    """
    half = max(count // 2, 1)
    below = np.arange(count)
    left = count - below
    log_ratios = _log_falling(np.maximum(left, half), half) - _log_falling(count, half)
    simes = -np.expm1((np.log(_TAIL_SHARE * risk) + log_ratios) / half)
    simes[left < half] = 1
    margin = np.sqrt(-np.log((1 - _TAIL_SHARE) * risk) / (2 * count))
    return np.concatenate([[0], np.minimum(simes, below / count + margin), [1]])


def _log_falling(top: Any, factors: int) -> Any:
    """The logarithm of top · (top − 1) · ..., with this many factors."""
    return special.gammaln(top + 1) - special.gammaln(top + 1 - factors)
