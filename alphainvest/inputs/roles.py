"""The columns that play a role: the p-value, the id, the start time and so on.

`find_roles` picks each role's column by its name, and `parse_roles` reads its cells. Names are
compared by `column_key`, so "P-Value" and "p_value" are the same.
"""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from itertools import chain
from typing import Any

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.tables.columns import ROW_NAMES, column_key, column_keys
from alphainvest.tables.rows import place
from alphainvest.tables.times import parse_time_columns, serial_dates
from alphainvest.tables.values import parse_numbers
from alphainvest.wording import argument, listed, shown

Columns = dict[Any, "pd.Series[Any]"]

_LOGARITHMS = (
    "log10p log10_pval log10_p_value neg_log10_p neg_log10_pval neg_log10_p_value mlog10p "
    "minus_log10_p"
)

# For each role, its usual names in order of preference. Names that share a string are equals:
# a table with two of them is ambiguous.
NAMES = {
    "p_value": (
        "p_value",
        "p_values pval pvals p",
        "pr(>|t|) pr(>|z|) p>|t| p>|z| raw_p p_raw",
        _LOGARITHMS,
    ),
    "e_value": ("e_value", "e_values"),
    "id": ("id", "test_id", "experiment_id exp_id", "test_name experiment_name", "experiment"),
    "group": ("group",),
    "batch": ("batch",),
    "started_at": (
        "started_at",
        "start started start_at start_date start_time started_on date_started launch_date",
        "date datetime timestamp",
        "created_at created",
    ),
    "finished_at": (
        "finished_at",
        "finish finished finish_date finish_time end ended ended_at end_at end_date end_time "
        "ended_on date_ended stopped_at completed_at",
    ),
    "decision_time": ("decision_time", "decision_times"),
    "lag": ("lag", "lags"),
    "prior_weight": ("prior_weight", "prior_weights"),
    "penalty_weight": ("penalty_weight", "penalty_weights"),
    "status": ("status",),
    "peeked": ("peeked",),
    "effect": ("effect",),
    "relative_effect": ("relative_effect",),
    "std_error": ("std_error", "standard_error", "std_err", "se"),
    "null_value": ("null_value",),
    "higher_is_better": ("higher_is_better",),
}
TIMES = ("started_at", "finished_at")
LABELS = ("id", "group", "batch", "status")
NUMBERS = ("p_value", "e_value", "decision_time", "lag", "prior_weight", "penalty_weight")
CHOSEN = ("p_value", "e_value", "id", "group", *TIMES)
"""The roles for which a user can name the column."""

EXPERIMENTS = ("experiment_id", "exp_id", "experiment_key", "experiment", "experiment_name")
PARTS = ("metric", "metric_id", "metric_name", "arm", "variant", "variant_id", "variation")
"""What tells the tests of one experiment apart."""

# In many files these are places, as on a chromosome, so they count only if they hold dates.
_ONLY_IF_DATES = {"start", "end", "started", "ended", "finished", "created"}
_KEPT_IF_EMPTY = ("p_value", "e_value", "id", "group", "finished_at", "higher_is_better")
_KEYS = {
    role: [column_keys(tier.split()) for tier in tiers]  # in order of preference
    for role, tiers in NAMES.items()
}
_ALL_KEYS = column_keys(EXPERIMENTS).union(*chain.from_iterable(_KEYS.values()))
_LOGARITHM = re.compile(r"(neg|minus|m)?log10p(val(ue)?)?")


def usual_names(*roles: str) -> list[str]:
    """Every name by which these roles are recognised."""
    return [name for role in roles for tier in NAMES[role] for name in tier.split()]


def suggests_role(name: object) -> bool:
    """Whether a column of this name would play a role, if no better one did."""
    return name == ROW_NAMES or column_key(name) in _ALL_KEYS


def set_aside(name: object) -> str:
    """For a message: how to keep a column from playing a role."""
    return argument("ignore", [name], of="read_tests")


def find_roles(
    table: pd.DataFrame, named: Mapping[str, Any], aside: Collection[Any]
) -> dict[str, Any]:
    """The column for each role that the table has.

    Args:
        table: The user's table.
        named: The columns that the user chose for some roles.
        aside: Columns that are to play no other role.

    Raises:
        InputError: If two columns have an equal claim to a role, or none holds the outcomes.

    >>> find_roles(pd.DataFrame({"Test ID": ["a"], "pval": [0.2]}), named={}, aside=[])
    {'p_value': 'pval', 'id': 'Test ID'}
    """
    roles = dict(named)
    taken = {*named.values(), *aside}
    keys = {
        column: column_key(column)
        for column in table.columns
        if column not in taken and _may_play_role(table, column)
    }
    for role in NAMES:
        if role in roles:
            continue
        column = _usual_column(table, role, keys)
        if column is not None:
            roles[role] = column
    if "id" not in roles and ROW_NAMES in table and ROW_NAMES not in taken:
        roles["id"] = ROW_NAMES
    if "p_value" not in roles and "e_value" not in roles:
        raise _no_p_value(table)
    return roles


def _may_play_role(table: pd.DataFrame, column: str) -> bool:
    """Whether a column has one of the usual names, and holds dates if that name needs them."""
    key = column_key(column)
    if key not in _ALL_KEYS:
        return False
    if key in _ONLY_IF_DATES:
        return not pd.api.types.is_numeric_dtype(serial_dates(table[column]))
    return True


def _usual_column(table: pd.DataFrame, role: str, keys: dict[str, str]) -> str | None:
    """The column with the most usual name for a role, among the candidates in `keys`."""
    for wanted in _KEYS[role]:
        found = [column for column, key in keys.items() if key in wanted]
        if role not in _KEPT_IF_EMPTY:
            found = [column for column in found if table[column].notna().any()]
        if role in found and role not in ("p_value", "e_value"):
            return role  # A stream's history may have a context key such as Group beside its own.
        if len(found) > 1:
            way_out = f"set one aside, as with {set_aside(found[-1])}"
            if role in CHOSEN:
                way_out = f"choose one, as with {argument(role, found[0], of='read_tests')}"
            raise InputError(f"the columns {listed(found)} could each be {role}; {way_out}")
        if found:
            return found[0]
    return None


def _no_p_value(table: pd.DataFrame) -> InputError:
    """The error for a table with no outcomes, which points to any column that may hold them."""
    near = [name for name in table if re.search("pval|^padj$", column_key(name))]
    seen = f"perhaps it is {listed(near)}" if near else f"the columns are {listed(list(table))}"
    way_out = argument("p_value", "COLUMN", of="read_tests")
    return InputError(f"no column is named p_value; {seen}. Name it with {way_out}")


def parse_roles(
    table: pd.DataFrame, found: dict[str, Any], decimal: str | None, day_first: bool | None
) -> Columns:
    """The roles' columns that need reading, as numbers or times, under their roles' names.

    Args:
        table: The user's table.
        found: The column for each role, from `find_roles`.
        decimal: The decimal mark, if no number shows it.
        day_first: Whether 01/02/2024 is in February, if no other date shows it.
    """
    parsed: Columns = {}
    for role in NUMBERS:
        if role not in found:
            continue
        column = table[found[role]]
        if pd.api.types.is_string_dtype(column):
            parsed[role] = parse_numbers(column, decimal)
    if "p_value" in found and is_rescaled(found["p_value"]):
        parsed["p_value"] = _fractions(parse_numbers(table[found["p_value"]], decimal))
    times = {role: table[found[role]].infer_objects() for role in TIMES if role in found}
    try:
        return parsed | _parse_times(times, day_first)
    except InputError as error:
        guessed = [found[role] for role in times if found[role] != role]
        if not guessed:
            raise
        way_out = argument("ignore", guessed, of="read_tests")
        raise InputError(f"{error}. If that is not when the tests ran, use {way_out}") from None


def _parse_times(times: Columns, day_first: bool | None) -> Columns:
    """Numbers are a spreadsheet's dates only if all the times are."""
    if not times:
        return {}
    columns = parse_time_columns(list(times.values()), day_first)
    dated = [serial_dates(column) for column in columns]
    are_counts = any(map(pd.api.types.is_numeric_dtype, dated))
    return dict(zip(times, columns if are_counts else dated, strict=True))


def is_rescaled(heading: object) -> bool:
    """Whether a heading says that its p-values are percentages or logarithms."""
    return "%" in str(heading) or _LOGARITHM.fullmatch(column_key(heading)) is not None


def _fractions(column: "pd.Series[float]") -> "pd.Series[float]":
    """P-values from the percentages or base-10 logarithms that the column's heading announces.

    A column headed "%" with nothing above 1 is taken to hold fractions already, which is the
    reading that makes no p-value smaller.
    """
    if "%" in str(column.name):
        # Decimal arithmetic keeps 4.35% exactly equal to 0.0435.
        fractions = column.map(lambda share: float(Decimal(repr(share)) / 100))
        return fractions if column.max() > 1 else column
    if column.min() < 0 < column.max():
        at = int(column.argmin())
        raise InputError(
            f"{place(column, at)} is {shown(column.iloc[at])}, but others are above 0; "
            "logarithms of p-values all have one sign"
        )
    # Tools differ on the sign, and only one of the two gives a p-value.
    return 10.0 ** -column.abs()
