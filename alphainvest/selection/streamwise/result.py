"""The final model of a streaming run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from alphainvest.errors import InputError
from alphainvest.records import Guarantee
from alphainvest.regression.corrections import Corrected
from alphainvest.regression.encoding import Floats, Indices, listing
from alphainvest.regression.firth import FirthFit
from alphainvest.regression.fit import Fit, t_tests
from alphainvest.regression.inputs import Design
from alphainvest.regression.least_squares import Errors, LeastSquares
from alphainvest.selection.problem import method_name
from alphainvest.selection.streamwise.accounts import Summary
from alphainvest.selection.streamwise.candidates import Candidates
from alphainvest.selection.streamwise.model import Model
from alphainvest.selection.streamwise.rivals import Rivals
from alphainvest.selection.streamwise.sweep import Sweep, Term

_DECIDED = "a rule has already decided these terms"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StreamingFit(Fit):
    """The result of `streaming`: a row for each selected term, in order of entry.

    A row's `p_value` and `level` are those of its one test. Its estimate is from the final model,
    and its interval is widened for the share of candidates that were selected. `design` has every
    candidate if they came as one table and no product was selected; else the selected terms.

    Attributes:
        intercept: That of the final model.
        tests: For every candidate in order, its p_value and level, and whether it entered.
        guarantee: What the rule controls among the terms that entered.
        features: How useful the learner found each context key.
    """

    intercept: float
    tests: pd.DataFrame
    guarantee: Guarantee
    features: Mapping[str, float]

    @property
    def refused(self) -> str:
        """Why a stream will not take these p-values."""
        return f"{_DECIDED}; to keep a run in a stream, give the stream to `streaming`"

    @property
    def heading(self) -> list[str]:
        shape = f"{len(self.design.y):,} rows, {len(self.tests):,} candidates"
        title = f"{self.method} of {self.design.response}: {shape}"
        return [title, *super().heading[1:], f"Controls {self.guarantee}"]

    def _corrected(self, correct: Callable[[Floats], Corrected]) -> Fit:
        raise InputError(f"{_DECIDED}, so they need no correction for their number")


class _Refit(NamedTuple):
    """The intercept comes first."""

    estimate: Floats
    std_error: Floats
    df: Floats


@dataclass(frozen=True)
class Finish:
    """Turns a sweep into a result."""

    candidates: Candidates
    logistic: bool
    errors: Errors

    def model(self, terms: list[Term]) -> Model:
        """The model of these terms."""
        columns = [term.values for term in terms]
        return Model(self.candidates.model.y, columns, self.logistic, self.errors == "robust")

    def result(self, sweep: Sweep, summary: Summary, prune: bool) -> StreamingFit:
        """The final fit. With `prune`, stand-ins make way for the terms that they stood in for."""
        terms = sweep.terms
        remarks = []
        if prune:
            needed = self._needed(terms, summary.alpha / max(len(terms), 1))
            terms = self._with_best_rivals(needed, sweep.rivals)
            remarks = _remarks(sweep.terms, needed, terms)
        refit = self._refit(terms, self.errors)
        intervals = t_tests(refit.estimate[1:], refit.std_error[1:], refit.df[1:])["bounds"]
        share = len(terms) / len(sweep.names)
        design, columns = self._design(terms)
        return StreamingFit(
            method=method_name("streaming", self.logistic),
            design=design,
            columns=columns,
            estimate=refit.estimate[1:],
            std_error=refit.std_error[1:],
            p_value=np.array([term.p_value for term in terms]),
            bounds=lambda level, rows: intervals(level * share, rows),
            null="sequential",
            logistic=self.logistic,
            settings={"rule": summary.rule, "alpha": summary.alpha, "errors": self.errors},
            extras={"level": np.array([term.level for term in terms])},
            remarks=remarks,
            intercept=float(refit.estimate[0]),
            tests=sweep.tests(),
            guarantee=summary.guarantee,
            features=summary.features,
        )

    def _needed(self, entered: list[Term], level: float) -> list[Term]:
        """Drop the weakest term for as long as it fails its test against the others."""
        terms = list(entered)
        while len(terms) > 1:
            refit = self._refit(terms, "classical")
            with np.errstate(divide="ignore", invalid="ignore"):
                strength = np.nan_to_num(np.abs(refit.estimate / refit.std_error))[1:]
            others = list(terms)
            weakest = others.pop(int(np.argmin(strength)))
            p_value = self.model(others).p_values(weakest.values[:, None])[0]
            if p_value <= max(weakest.level, level):
                break
            terms = others
        return terms

    def _with_best_rivals(self, needed: list[Term], rivals: Rivals) -> list[Term]:
        """Give each term's place to a rival that fits better, beside the other terms."""
        y = self.candidates.model.y
        terms = list(needed)
        for place, term in enumerate(needed):
            if not rivals.of[term.name]:
                continue
            others = [each.values for each in terms[:place] + terms[place + 1 :]]
            choices = [term]
            for rival in rivals.of[term.name]:
                choices.append(term._replace(name=rival.name, values=rival.values))
            gains = Model(y, others, self.logistic, robust=False).explained(self._matrix(choices))
            terms[place] = choices[int(np.argmax(gains))]
        return terms

    def _matrix(self, terms: list[Term]) -> Floats:
        return np.reshape([term.values for term in terms], (-1, len(self.candidates.model.y))).T

    def _refit(self, terms: list[Term], errors: Errors) -> _Refit:
        y = self.candidates.model.y
        if self.logistic:
            firth = FirthFit(self._matrix(terms), y)
            return _Refit(firth.estimate, firth.std_error, np.full(len(terms) + 1, np.inf))
        fit = LeastSquares(self._matrix(terms), y)
        return _Refit(fit.estimate, *fit.errors(errors))

    def _design(self, terms: list[Term]) -> tuple[Design, Indices]:
        model = self.candidates.model
        names = tuple(term.name for term in terms)
        if self.candidates.whole:
            columns = pd.Index(model.terms).get_indexer(pd.Index(names))
            if (columns >= 0).all():
                return model, columns
        selected = replace(model, X=self._matrix(terms), terms=names, sources=names)
        return selected, np.arange(len(terms))


def _remarks(entered: list[Term], needed: list[Term], final: list[Term]) -> list[str]:
    kept = {term.name for term in needed}
    dropped = [term.name for term in entered if term.name not in kept]
    remarks = [
        f"'{new.name}' fits better than '{old.name}', which entered; it has its place and its test."
        for old, new in zip(needed, final, strict=True)
        if new.name != old.name
    ]
    if dropped:
        remarks.append(f"{listing(dropped)} entered, but later terms left nothing for them to add.")
    return remarks
