"""The columns that play a role: the p-value, the id, the start time and so on."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.tables.columns import ROW_NAMES, column_key, find_column, listed, matching_columns
from alphainvest.tables.times import parse_time_columns, serial_dates
from alphainvest.tables.values import parse_numbers, place

# For each role, its usual names in order of preference. Names that share a string are equals:
# a file with two of them is ambiguous.
NAMES = {
    "p_value": ("p_value p_values pval pvals p", "pr(>|t|) pr(>|z|) p>|t| p>|z| raw_p p_raw"),
    "e_value": ("e_value e_values",),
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
    "decision_time": ("decision_time decision_times",),
    "lag": ("lag lags",),
    "prior_weight": ("prior_weight prior_weights",),
    "penalty_weight": ("penalty_weight penalty_weights",),
    "status": ("status",),
}
TIMES = ("started_at", "finished_at")
LABELS = ("id", "group", "batch", "status")
NUMBERS = ("p_value", "e_value", "decision_time", "lag", "prior_weight", "penalty_weight")

# In many files these are places, as on a chromosome, so they count only if they hold dates.
_ONLY_IF_DATES = ("start", "end", "started", "ended", "finished", "created")
_KEPT_IF_EMPTY = ("p_value", "e_value", "id", "finished_at")
_NO_OUTCOME = ("running", "abandoned", "invalid", "cancelled", "retracted")
_KEYS = {role: [set(map(column_key, tier.split())) for tier in NAMES[role]] for role in NAMES}


def usual_names(*roles: str) -> list[str]:
    """Every name by which these roles are recognised."""
    return [name for role in roles for tier in NAMES[role] for name in tier.split()]


def find_roles(
    table: pd.DataFrame, named: Mapping[str, str], ignore: Sequence[str]
) -> dict[str, str]:
    """The column for each role that the table has. `named` holds the user's own choices."""
    roles = {role: find_column(table, name) for role, name in named.items()}
    aside = {*roles.values(), *(find_column(table, name) for name in ignore)}
    for name in matching_columns(table.columns, _ONLY_IF_DATES):
        if pd.api.types.is_numeric_dtype(serial_dates(table[name])):
            aside.add(name)
    keys = {column: column_key(column) for column in table.columns if column not in aside}
    for role in (role for role in NAMES if role not in roles):
        if column := _usual_column(table, role, keys):
            roles[role] = column
    if "id" not in roles and ROW_NAMES in keys:
        roles["id"] = ROW_NAMES
    if "p_value" not in roles and "e_value" not in roles:
        near = [column for column, key in keys.items() if "pval" in key or key == "padj"]
        seen = f"perhaps it is {listed(near)}" if near else f"there are {listed(list(table))}"
        raise InputError(f"no column is named p_value; {seen}. Name it with --p-value COLUMN")
    return roles


def _usual_column(table: pd.DataFrame, role: str, keys: dict[str, str]) -> str | None:
    for wanted in _KEYS[role]:
        found = [column for column, key in keys.items() if key in wanted]
        if role not in _KEPT_IF_EMPTY:
            found = [column for column in found if table[column].notna().any()]
        if len(found) > 1:
            way_out = (
                f"choose one with --{role.replace('_', '-')} COLUMN"
                if role in ("p_value", "e_value", "id", "group", *TIMES)
                else "set one aside with --ignore COLUMN"
            )
            raise InputError(f"the columns {listed(found)} could each be {role}; {way_out}")
        if found:
            return found[0]
    return None


def read_roles(
    table: pd.DataFrame, found: dict[str, str], decimal: str | None, day_first: bool | None
) -> "dict[str, pd.Series[Any]]":
    """Each role's column, as numbers, times or labels."""
    used = {role: table[name] for role, name in found.items()}
    used |= {role: parse_numbers(used[role], decimal) for role in NUMBERS if role in used}
    if "p_value" in used and "%" in found["p_value"] and used["p_value"].max() > 1:
        used["p_value"] = parse_numbers(used["p_value"].astype(str) + "%")
    times = [role for role in TIMES if role in used]
    parsed = parse_time_columns([used[role] for role in times], day_first)
    dated = [serial_dates(column) for column in parsed]
    counts = any(map(pd.api.types.is_numeric_dtype, dated))
    used |= dict(zip(times, parsed if counts else dated, strict=True))
    _refuse_missing(used)
    return used


def _refuse_missing(used: "dict[str, pd.Series[Any]]") -> None:
    missing = used["p_value" if "p_value" in used else "e_value"].isna()
    if "status" in used and missing.any():
        missing &= ~used["status"].str.lower().isin(_NO_OUTCOME).to_numpy()
        if "e_value" in used:  # A stream's history may hold tests of both kinds.
            missing &= used["e_value"].isna().to_numpy()
    if missing.any():
        at, others = int(missing.argmax()), int(missing.sum()) - 1
        more = f", here and in {others:,} more" if others else ""
        units = " if it holds units or a note" if at == 0 and not others else ""
        raise InputError(
            f"{place(missing, at)} is missing{more}. Fill it in, or delete the row{units}. If "
            "the test gave no result, write running, abandoned or invalid in a column named status"
        )
