"""The metrics of a table of arms that gives each metric columns of its own."""

from alphainvest.ab import names
from alphainvest.ab.columns import Sheet, naming
from alphainvest.ab.metrics import Choice, Chosen, Metric
from alphainvest.ab.totals import FIELDS
from alphainvest.errors import InputError
from alphainvest.tables.columns import matching_columns
from alphainvest.wording import argument, listed

Fields = dict[str, str]
"""Field of the aggregates -> its column."""

SPREADS = frozenset(("variance", "std", "sum_squares"))
CENTRES = frozenset(("mean", "sum"))

# "ad_clicks" and "new_users" are metrics in their own right, and not fields of "ad" and "new".
_AFFIXES = {name: field for field in FIELDS for name in names.AGGREGATES[field]}
_AFFIXES = {name: field for name, field in _AFFIXES.items() if field not in ("count", "successes")}
_AFFIXES |= {"count": "count", "n": "count", "successes": "successes", "total": "sum"}
_LONGEST_AFFIX = 3


def described(sheet: Sheet) -> dict[str, Fields]:
    """Metrics that have columns such as `revenue_mean` and `revenue_variance`, in their order."""
    spare = sheet.spare()
    found: dict[str, Fields] = {}
    for column in spare:
        if (parts := _split(column)) is not None:
            metric, field = parts
            found.setdefault(metric, {}).setdefault(field, column)
    for metric, fields in found.items():
        # Beside its sum of squares, a bare column can only be the sum.
        if "sum_squares" in fields and not CENTRES & fields.keys():
            for column in matching_columns(spare, [metric]):
                fields["sum"] = column
    return {metric: fields for metric, fields in found.items() if is_testable(fields)}


def is_testable(fields: Fields) -> bool:
    """Whether the fields give a rate, or a mean with its spread."""
    return "successes" in fields or bool(CENTRES & fields.keys() and SPREADS & fields.keys())


def choose(sheet: Sheet, choice: Choice) -> tuple[Chosen, list[Fields]]:
    """The metrics to test, and the columns of each."""
    metrics = described(sheet)
    used = {column for fields in metrics.values() for column in fields.values()}
    sure = sheet.candidates("successes")
    others = [column for column in sheet.spare() if column not in used and column not in metrics]
    rates = matching_columns(others, [name for name, _ in choice.changes])
    if not sure and not metrics and not rates:
        rates = list(filter(names.counts_successes, sheet.numeric(others)))
    metrics |= {column: {"successes": column} for column in sure + rates}
    if not metrics and not choice.declared:
        raise no_outcome(sheet, others)
    # A mean or a total alone is known too, so that choosing it says what it lacks.
    partial = [parts[0] for parts in map(_split, others) if parts is not None]
    position = {column: at for at, column in enumerate(sheet.columns)}
    in_order = sorted(
        metrics, key=lambda name: min(map(position.__getitem__, metrics[name].values()))
    )
    chosen = choice.among(list(dict.fromkeys([*in_order, *others, *partial])), in_order)
    return chosen, [metrics.get(m.name) or _as_rate(m, others) for m in chosen.metrics]


def no_outcome(sheet: Sheet, others: list[str]) -> InputError:
    """The error for a table of aggregates that has nothing to test."""
    if totals := sheet.numeric(others):
        return _no_variance(totals[0])
    return InputError(
        "no column gives an arm's successes, mean or sum; "
        f"the columns are {listed(sheet.columns)}. Name one, as with {naming('successes')}"
    )


def _as_rate(metric: Metric, columns: list[str]) -> Fields:
    """A total that happens to be under the count must not pass for a number of successes."""
    if metric.name in columns and (metric.rate or names.counts_successes(metric.name)):
        return {"successes": metric.name}
    raise _no_variance(metric.name)


def _no_variance(column: str) -> InputError:
    metric = (_split(column) or [column])[0]
    return InputError(
        f"'{column}' has no variance, so it cannot be tested: give the columns {metric}_mean and "
        f"{metric}_variance, or a row for each unit. If it counts units that did something, each "
        f"at most once, say so with {argument('rates', [column])}"
    )


def _split(column: str) -> tuple[str, str] | None:
    """The metric and the field that a column's name holds, in either order."""
    words = names.words(column)
    for size in range(min(_LONGEST_AFFIX, len(words) - 1), 0, -1):
        as_suffix = words[-size:], words[:-size]
        as_prefix = words[:size], words[size:]
        for affix, rest in (as_suffix, as_prefix):
            if (field := _AFFIXES.get("_".join(affix))) is not None:
                return "_".join(rest), field
    return None
