"""One test: two arms in, Evidence out.

An arm is its units' values, or a record of aggregates whose names are in `FIELDS`: a mapping, a
pandas Series, a named tuple or a database's row.
"""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np

from alphainvest.ab import adjust, checks, omnibus, ranks
from alphainvest.ab.arms import Arm, read_arms, read_histogram
from alphainvest.ab.batch import Batch, compare, sign_of
from alphainvest.ab.contrasts import Contrasts
from alphainvest.ab.looks import look_of, planned, too_early
from alphainvest.ab.splits import Split, read_split
from alphainvest.ab.totals import Floats, Totals, finite, without_skewness
from alphainvest.errors import InputError
from alphainvest.records import Evidence
from alphainvest.wording import listed


class Options(TypedDict, total=False):
    """What every test of two arms takes.

    Attributes:
        name: The metric, for messages and as the test's name within a group.
        alternative: "two-sided" (the default), "greater" or "less", of treatment − control.
        margin: The effect under the null. With "greater", −0.01 tests non-inferiority.
        higher_is_better: Whether a positive effect is a gain, as by default.
        split: The planned weights of control and treatment, or "equal". Counts that do not fit
            them (p < 0.001) make the evidence invalid.
        plain: Use the textbook test alone, without the guard against skew and small counts.
    """

    name: str
    alternative: str
    margin: float
    higher_is_better: bool | None
    split: Split
    plain: bool


@dataclass(frozen=True)
class _Question:
    name: str = ""
    alternative: str = "two-sided"
    margin: float = 0.0
    higher_is_better: bool | None = True
    split: Split = None
    plain: bool = False

    @classmethod
    def of(cls, options: Options, function: str) -> "_Question":
        known = list(Options.__annotations__)
        for keyword in options.keys() - known:
            close = difflib.get_close_matches(keyword, [*known, "planned_size", "final"], n=1)
            advice = f"its options are {listed(known)}"
            if close and close != [keyword]:
                advice = f"did you mean '{close[0]}'?"
            raise InputError(f"{function} has no argument '{keyword}'; {advice}")
        return cls(**options)

    @property
    def sign(self) -> Floats:
        return np.array([sign_of(self.alternative)])

    @property
    def null(self) -> Floats:
        return np.array([finite(self.margin, "margin")])

    def facts(self, totals: Totals, problem: str | None) -> dict[str, Any]:
        """The fields of Evidence that no test computes. Raises for a problem."""
        subject = f"metric '{self.name}': " if self.name else ""
        count = totals["count"]
        weights = None if self.split is None else read_split(self.split, len(count))
        mismatch = checks.mismatch(totals, weights)
        if problem and not mismatch:
            raise InputError(subject + problem)
        return {
            "name": self.name,
            "higher_is_better": self.higher_is_better,
            "context": {"units": int(count.sum())},
            "invalid": mismatch and subject + mismatch,
        }


def means(control: Arm, treatment: Arm, **options: Unpack[Options]) -> Evidence:
    """Compare means by Welch's test, guarded against skew if the arms differ in size.

    Args:
        control: Its units' values; or `count` with `mean` and `variance` (or `std`), or with `sum`
            and `sum_squares`. Unequal arms gain power if they give `skewness` too.
        treatment: The same.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> control = {"count": 9000, "mean": 4.1, "variance": 380.0}
    >>> round(means(control, {"count": 1000, "mean": 6.2, "variance": 610.0}).p_value, 4)
    0.0094
    """
    return _of_means(control, treatment, _Question.of(options, "means"))


def welch(control: Arm, treatment: Arm, **options: Unpack[Options]) -> Evidence:
    """Welch's t-test alone. On a skewed metric with unequal arms it rejects too often.

    Args:
        control: As for `means`.
        treatment: The same.
        **options: `name`, `alternative`, `margin`, `higher_is_better` and `split`; see `Options`.

    >>> welch([3, 5, 4, 6], [7, 9, 8]).effect
    3.5
    """
    return _of_means(control, treatment, replace(_Question.of(options, "welch"), plain=True))


def proportions(control: Arm, treatment: Arm, **options: Unpack[Options]) -> Evidence:
    """Compare rates.

    Args:
        control: Its units' values, each 0 or 1; or `count` and `successes`.
        treatment: The same.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> proportions({"count": 500, "successes": 2}, {"count": 500, "successes": 14}).method
    'exact'
    """
    question = _Question.of(options, "proportions")
    totals = _read(control, treatment)
    if np.isnan(totals["successes"]).any():
        raise InputError(
            "a rate needs values that are all 0 or 1, or {'count': ..., 'successes': ...}, "
            "in both arms; for other metrics use means"
        )
    return _fixed(totals, question)


def ratio(control: Arm, treatment: Arm, **options: Unpack[Options]) -> Evidence:
    """Compare sum(numerator) / sum(denominator) by the delta method.

    Args:
        control: A pair of sequences, each unit's numerator and its denominator; or aggregates.
        treatment: The same.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> orders_and_sessions = ([0, 1, 1], [2, 2, 4]), ([2, 1, 1], [3, 2, 3])
    >>> ratio(*orders_and_sessions).effect
    0.25
    """
    question = _Question.of(options, "ratio")
    return _fixed(_read(control, treatment, ["denominator"]), question)


def cuped(control: Arm, treatment: Arm, **options: Unpack[Options]) -> Evidence:
    """Compare means, less what a covariate from before the experiment explains.

    If the arms' covariates differ by more than chance (p < 0.001), the evidence is invalid.

    Args:
        control: A pair of sequences, each unit's metric and its covariate; or aggregates.
        treatment: The same.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> last_month = [1, 5, 9]
    >>> round(cuped(([2, 7, 9], last_month), ([4, 8, 12], last_month)).effect, 9)
    2.0
    """
    question = _Question.of(options, "cuped")
    return _fixed(_read(control, treatment, ["covariate"]), question)


def rank(control: Any, treatment: Any, **options: Unpack[Options]) -> Evidence:
    """Test whether treated units tend to have higher values, whatever the outliers.

    The effect, and the margin, are in terms of P(treatment > control) + P(tie) / 2 − 1/2.

    Args:
        control: Its units' values, or a mapping from each value to its number of units.
        treatment: The same.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> round(rank([5, 5, 5], [6, 6, 6]).p_value, 9)
    0.1
    """
    question = _Question.of(options, "rank")
    tallies = ranks.tally(
        read_histogram(control, "control"), read_histogram(treatment, "treatment")
    )
    problem = ranks.problem(tallies)
    facts = question.facts({"count": tallies.sum(axis=1)}, problem)
    if problem:
        return Evidence(1.0, **facts)
    found = ranks.compare(tallies, question.plain)
    return _with_released(
        found, lambda: ranks.compare(tallies, question.plain, exact=False), question, facts
    )


def any_arm(
    arms: Sequence[Arm] | Mapping[Any, Arm],
    *,
    name: str = "",
    split: Split = None,
    plain: bool = False,
) -> Evidence:
    """Test whether any of the arms differs from the others. There is no effect or interval.

    Args:
        arms: Two or more, each as its units' values or its aggregates; perhaps by name.
        name: The metric, for messages and as the test's name within a group.
        split: The arms' planned weights, or "equal".
        plain: Use the textbook test alone.

    >>> arms = [{"count": 1000, "successes": clicks} for clicks in (30, 55, 41)]
    >>> round(any_arm(arms).p_value, 3)
    0.02
    """
    labels, totals = _read_several(arms)
    found = omnibus.any_arm(totals, np.zeros(len(labels), np.intp), plain)
    facts = _Question(name, higher_is_better=None, split=split).facts(totals, found.problem[0])
    facts["context"]["arms"] = len(labels)
    p_value = 1.0 if found.problem[0] else float(found.p_value[0])
    return Evidence(p_value, method=found.method[0], null=omnibus.NULL, **facts)


def best_arm(
    arms: Sequence[Arm] | Mapping[Any, Arm],
    *,
    higher_is_better: bool = True,
    split: Split = None,
    plain: bool = False,
) -> Evidence:
    """Test whether the arm that did best is the best, where there is no control.

    The evidence is named for that arm, and its effect is the lead over its nearest rival. The
    p-value allows for the arm having been chosen by the data.

    Args:
        arms: Two or more, each as its units' values or its aggregates; by name, or else numbered
            from 1.
        higher_is_better: Whether the best arm is the highest, or the lowest.
        split: The arms' planned weights, or "equal".
        plain: Use the textbook test alone.

    >>> clicks = {"short": 300, "long": 410, "question": 320}
    >>> found = best_arm({arm: {"count": 10_000, "successes": n} for arm, n in clicks.items()})
    >>> found.name, round(found.effect, 4), round(found.p_value, 4)
    ('long', 0.009, 0.0007)
    """
    labels, totals = _read_several(arms)
    test = np.zeros(len(labels), np.intp)
    problem = adjust.adjusted(totals, test).problem[0]
    facts = _Question(higher_is_better=higher_is_better, split=split).facts(totals, problem)
    facts["context"]["arms"] = len(labels)
    if problem:
        return Evidence(1.0, **facts)
    found = omnibus.best_arm(totals, test, np.array([1.0 if higher_is_better else -1.0]), plain)
    facts["name"] = labels[found.leader[0]]
    batch = Batch(found.contrasts, np.zeros(1), np.zeros(1), known=found.p_value)
    return replace(batch.evidence(0, **facts), null=omnibus.NOT_BEST)


def sequential(
    control: Arm,
    treatment: Arm,
    *,
    planned_size: float,
    final: bool = False,
    **options: Unpack[Options],
) -> Evidence:
    """One look at a running test, from its cumulative data. Send it to `stream.peek`.

    Its own p-value is valid with no memory of earlier looks. A stream has that memory, so it judges
    the look's totals again, by a test that spends the whole level (docs/stopping.md).

    Args:
        control: Its units' values or its aggregates, since the start.
        treatment: The same.
        planned_size: Units in both arms together at the planned end, fixed before the first
            look. The first look that reaches it is the last, and the most powerful.
        final: End the test now, although it has not reached its plan.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> arms = {"count": 5000, "successes": 250}, {"count": 5000, "successes": 290}
    >>> sequential(*arms, planned_size=40_000).look.final
    False
    """
    question = _Question.of(options, "sequential")
    return _look(_read(control, treatment), planned(planned_size), final, question)


def _look(
    totals: Totals, plan: float, final: bool, question: "_Question", released: bool = False
) -> Evidence:
    size = totals["count"].sum(keepdims=True)
    found, problems = compare(totals, question.null, question.plain)
    batch = Batch(found, question.sign, question.null, size / plan, size >= plan, released=released)
    look = look_of(totals, plan, bool(final or size[0] >= plan), batch, 0, question.plain)
    problem = problems[0]
    facts = question.facts(totals, None if problem in adjust.EARLY else problem)
    facts |= {"context": {"planned_size": plan}, "look": look}
    if not released:
        unskewed = without_skewness(totals)
        facts["as_released"] = partial(_look, unskewed, plan, final, question, released=True)
    return too_early(problem, facts) if problem else batch.evidence(0, **facts)


def from_aggregates(
    control: Mapping[str, Any],
    treatment: Mapping[str, Any],
    *,
    planned_size: float | None = None,
    final: bool = False,
    **options: Unpack[Options],
) -> Evidence:
    """The test that the aggregates call for.

    Args:
        control: Its aggregates. `successes` makes a rate, `denominator_mean` a ratio and
            `covariate_mean` CUPED.
        treatment: The same.
        planned_size: Makes this one look at a sequential test; see `sequential`.
        final: With `planned_size`, end the test now.
        **options: `name`, `alternative`, `margin`, `higher_is_better`, `split` and `plain`; see
            `Options`.

    >>> arms = {"count": 44700, "successes": 8502}, {"count": 45489, "successes": 8279}
    >>> round(from_aggregates(*arms).p_value, 5)
    0.00155
    """
    question = _Question.of(options, "from_aggregates")
    if planned_size is not None:
        return sequential(control, treatment, planned_size=planned_size, final=final, **options)
    if final:
        raise InputError("final is for a look at a sequential test; give its planned_size too")
    return _fixed(_read(control, treatment), question)


def _read(control: Arm, treatment: Arm, roles: Sequence[str] = (), rates: bool = True) -> Totals:
    return read_arms({"control": control, "treatment": treatment}, roles, rates)


def _read_several(arms: Sequence[Arm] | Mapping[Any, Arm]) -> tuple[list[str], Totals]:
    labelled = dict(arms) if isinstance(arms, Mapping) else dict(enumerate(arms, 1))
    if len(labelled) < 2:
        raise InputError(f"there are {len(labelled)} arms; a comparison needs at least 2")
    totals = read_arms({f"arm {label}": arm for label, arm in labelled.items()})
    return list(map(str, labelled)), totals


def _of_means(control: Arm, treatment: Arm, question: _Question) -> Evidence:
    totals = _read(control, treatment, rates=False)
    return _fixed(totals | {"successes": np.full(2, np.nan)}, question)


def _fixed(totals: Totals, question: _Question) -> Evidence:
    found, problems = compare(totals, question.null, question.plain)
    facts = question.facts(totals, problems[0])
    if problems[0]:
        return Evidence(1.0, **facts)

    def unskewed() -> Contrasts:
        return compare(without_skewness(totals), question.null, question.plain)[0]

    return _with_released(found, unskewed, question, facts)


def _with_released(
    found: Contrasts, released: Callable[[], Contrasts], question: _Question, facts: dict[str, Any]
) -> Evidence:
    """The evidence, which can also give the p-value that a stream of release 0.1 holds."""

    def evidence(contrasts: Contrasts, **more: Any) -> Evidence:
        return Batch(contrasts, question.sign, question.null).evidence(0, **facts, **more)

    return evidence(found, as_released=lambda: evidence(released()))
