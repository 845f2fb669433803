"""The names that people give to an experiment's columns, aggregates and arms."""

import re
import unicodedata

from alphainvest.ab.totals import FIELDS

SURE_COUNTS = ("count", "n", "users", "units", "visitors", "sample_size", "participants")
"""Names that can only count units. A unit may have `impressions` of its own."""

ROLES: dict[str, tuple[str, ...]] = {
    "experiment": (
        *("experiment", "experiment_id", "experiment_name", "experiment_key"),
        *("test_id", "test_name", "test"),
    ),
    "arm": (
        *("arm", "variant", "variant_id", "variant_name", "variation", "variation_id"),
        *("variation_name", "version", "test_group", "group", "bucket", "condition", "treatment"),
    ),
    "metric": ("metric", "metric_id", "metric_name"),
    "unit": ("unit", "unit_id", "user", "user_id", "visitor_id", "customer_id", "player_id"),
    "started_at": ("started_at", "start_date", "start_time", "start", "created_at"),
    "finished_at": ("finished_at", "ended_at", "end_date", "end_time", "end"),
    "look": ("look", "time_since_start", "days_since_start", "day"),
    "date": ("date", "ds", "as_of"),
    "planned_size": ("planned_size",),
    "split": ("split", "planned_share"),
}
"""Each role of a column that holds no outcome, and the names taken for it, the likeliest first."""

AGGREGATES: dict[str, tuple[str, ...]] = {
    **{field: (field,) for field in FIELDS},
    "count": (*SURE_COUNTS, "impressions", "exposures", "trials"),
    "successes": ("successes", "conversions", "converted", "clicks"),
    "mean": ("mean", "avg", "average"),
    "variance": ("variance", "var", "var_samp"),
    "skewness": ("skewness", "skew"),
    "std": ("std", "sd", "stddev", "stdev", "standard_deviation", "stddev_samp"),
    "sum_squares": ("sum_squares", "sum_of_squares", "sum_sq"),
    "sum_cubes": ("sum_cubes", "sum_of_cubes"),
}
"""The same for each field of an arm's aggregates."""

SIDES = {
    "control": ("c", "control", "ctrl", "a"),
    "treatment": ("t", "treatment", "test", "b", "variant", "variation"),
}
"""What marks a column as the control's or the treatment's, where a row holds both."""

_ARM = re.compile(
    r"(ab|test|exp|experiment|experimental|treatment|split|assigned)*"
    r"(arm|variant|variation|group|bucket|cell|assignment)(id|name|label)?"
)

_CONTROLS = (
    *("control", "controlgroup", "ctrl", "baseline", "holdout", "original", "default"),
    *("old", "off", "false"),
)
_FIRST_ARMS = ("0", "a", "varianta", "groupa")
_CONTROL_WORDS = frozenset(("control", "ctrl", "baseline", "holdout"))
_NEGATIONS = frozenset(("no", "non", "not", "without"))
_MOST_WORDS = 4

CONTROL_BY_WORD = len(_CONTROLS)
"""The `control_rank` of a label that has a word such as "control" among others."""
NO_CONTROL = CONTROL_BY_WORD + 1 + len(_FIRST_ARMS)

# What a unit does or does not do, as against what it spends or how often it comes.
_DEED = re.compile(
    r"(?<![a-z])(un|re|pre)?"
    r"(success|conver[st]|click|purchas|order|buy|bought|sign_?(ed_?)?up|regist|subscri|install"
    r"|download|retain|retention|return|churn|cancel|refund|bounce|open|activ|upgrad|checkout"
    r"|cart|lead|book|complet|submi|respon|repl[iy]|payer|paying|engaged|customers|users"
    r"|visitors|error|crash|fail|complain)"
)
_QUANTITY = re.compile(
    r"(?<![a-z])(revenue|sales|spend|spent|amount|value|price|cost|profit|margin|gmv|usd|eur|gbp"
    r"|time|duration|ms|seconds|minutes|hours|days|size|items|quantity|per|rate|share|pct|percent"
    r"|mean|avg|average|score|views|sessions|events|total|sum|latency|length|volume)(?![a-z])|[$€£¥%]"
)


def words(name: str) -> list[str]:
    """A name's words, in lower case.

    >>> words("revenueMean"), words("Sign-ups (7 days)")
    (['revenue', 'mean'], ['sign', 'ups', '7', 'days'])
    """
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+|[$€£¥%]", spaced.casefold())


def key(name: str) -> str:
    """A name's words run together."""
    return "".join(words(name))


def may_name_arms(column: str) -> bool:
    """Whether a name that `ROLES` lacks says the same, as `ab_group` does and `age_group` not."""
    return _ARM.fullmatch(key(column)) is not None


def counts_successes(column: str) -> bool:
    """Whether a column's name shows that it counts units which did something.

    >>> [counts_successes(name) for name in ("Sign-ups", "revenue", "order_value")]
    [True, False, False]
    """
    joined = "_".join(words(column))
    return _DEED.search(joined) is not None and _QUANTITY.search(joined) is None


def control_rank(label: str) -> int:
    """How plainly a label names the control: 0 for "control", and `NO_CONTROL` if it does not."""
    parts = [word for word in words(label) if word.isalnum()]
    joined = "".join(parts)
    if joined in _CONTROLS:
        return _CONTROLS.index(joined)
    if joined in _FIRST_ARMS:
        return CONTROL_BY_WORD + 1 + _FIRST_ARMS.index(joined)
    # A longer label is a headline or a description, which may be about control of anything.
    short = len(parts) <= _MOST_WORDS
    if short and _CONTROL_WORDS.intersection(parts) and not _NEGATIONS.intersection(parts):
        return CONTROL_BY_WORD
    return NO_CONTROL


def folded(label: str) -> str:
    """A label as it is compared. Other punctuation stays: +10% and -10% are two arms."""
    return unicodedata.normalize("NFKC", label).strip().removesuffix(".").casefold()


def natural(name: str) -> list[str | int]:
    """A key that sorts v2 before v10."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
