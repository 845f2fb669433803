"""The metrics that an analysis decides on, and its guardrails."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from alphainvest.errors import InputError
from alphainvest.tables.columns import column_key
from alphainvest.wording import argument, listed


@dataclass(frozen=True)
class Metric:
    """A metric that needs more than its name.

    Attributes:
        name: Its column, or its label in the table's metric column.
        column: The column of units' values, if that is not `name`.
        denominator: The column to divide by, for a ratio of sums.
        covariate: A column measured before the experiment, for CUPED.
        rank: Compare ranks and not means.
        alternative: "two-sided", "greater" or "less", in place of the analysis' own.
        margin: The effect under the null, in place of the analysis' own.
        rate: In a table of arms, the column counts the units that did something, each once.

    >>> Metric("basket", column="revenue", denominator="orders").name
    'basket'
    """

    name: str
    column: str | None = None
    denominator: str | None = None
    covariate: str | None = None
    rank: bool = False
    alternative: str | None = None
    margin: float | None = None
    rate: bool = False


Metrics = Sequence[Metric | str] | Metric | str | None
Names = Iterable[str] | str


@dataclass(frozen=True)
class Chosen:
    """The metrics of an analysis in order, the primary one first and the guardrails last.

    Attributes:
        metrics: All of them, spelt as in the table.
        decisive: How many are no guardrails.
        assumed: The names of those that were taken because none was declared.
    """

    metrics: list[Metric]
    decisive: int
    assumed: list[str]


@dataclass(frozen=True)
class Choice:
    """What the user said of the metrics.

    Attributes:
        decisive: Those to decide on; if empty, all that the table has.
        guardrails: Those that must not get worse.
        changes: Fields of `Metric` to set, by the metric's name.
    """

    decisive: list[Metric]
    guardrails: list[Metric]
    changes: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        decisive: Metrics,
        guardrails: Metrics,
        covariates: Mapping[str, str],
        rank: Names,
        rates: Names,
    ) -> "Choice":
        """From the arguments of `analyse`."""
        changes: list[tuple[str, dict[str, Any]]] = []
        changes += [(name, {"covariate": column}) for name, column in covariates.items()]
        changes += [(name, {"rank": True}) for name in as_names(rank)]
        changes += [(name, {"rate": True}) for name in as_names(rates)]
        return cls(_as_metrics(decisive), _as_metrics(guardrails), changes)

    @property
    def declared(self) -> list[Metric]:
        """The metrics that were named as such."""
        return self.decisive + self.guardrails

    def settle(self, available: Sequence[str], spell: Callable[[Metric], Metric]) -> Chosen:
        """With no metric declared, each available one that has no other use is decided on.

        Args:
            available: The table's metrics.
            spell: Gives a metric the table's own spelling, or refuses it.
        """
        guardrails = [spell(self._changed(metric)) for metric in self.guardrails]
        assumed = []
        if not self.decisive:
            taken = {name for m in guardrails for name in (m.name, m.denominator, m.covariate)}
            covariates = [change.get("covariate") for _, change in self.changes]
            before = set(map(column_key, filter(None, covariates)))
            assumed = [n for n in available if n not in taken and column_key(n) not in before]
        decisive = [spell(self._changed(m)) for m in self.decisive or map(Metric, assumed)]
        if not decisive:
            raise InputError(
                f"the table has no metric to decide on; name one with {argument('metrics')}"
            )
        known = _distinct_names(decisive + guardrails)
        for name, _ in self.changes:
            spelt(name, known)  # a change that reaches no metric is a mistake
        return Chosen(decisive + guardrails, len(decisive), assumed)

    def among(self, known: Collection[str], available: Sequence[str] | None = None) -> Chosen:
        """`settle` for a table of aggregates. By default, all its `known` metrics are available."""
        lookup = dict.fromkeys(known)

        def spell(metric: Metric) -> Metric:
            if metric.column or metric.denominator or metric.covariate or metric.rank:
                raise InputError(
                    f"metric '{metric.name}': a denominator, covariate or rank test by column "
                    "needs a row for each unit, and this table holds aggregates"
                )
            return replace(metric, name=spelt(metric.name, lookup))

        return self.settle(list(known) if available is None else available, spell)

    def _changed(self, metric: Metric) -> Metric:
        for name, change in self.changes:
            if column_key(name) == column_key(metric.name):
                metric = replace(metric, **change)
        return metric


def spelt(name: str, known: Collection[str]) -> str:
    """The table's own spelling of a metric's name."""
    if name in known:
        return name
    found = [other for other in known if column_key(other) == column_key(name)]
    if len(found) != 1:
        raise InputError(f"there is no metric '{name}'; the metrics are {listed(list(known))}")
    return found[0]


def as_names(names: Names) -> tuple[str, ...]:
    """One name or several."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _as_metrics(metrics: Metrics) -> list[Metric]:
    if metrics is None:
        return []
    given = [metrics] if isinstance(metrics, Metric | str) else metrics
    return [metric if isinstance(metric, Metric) else Metric(str(metric)) for metric in given]


def _distinct_names(metrics: list[Metric]) -> Collection[str]:
    seen: dict[str, None] = {}
    for metric in metrics:
        if metric.name in seen:
            raise InputError(f"the metric '{metric.name}' is named twice; name it once")
        seen[metric.name] = None
    return seen
