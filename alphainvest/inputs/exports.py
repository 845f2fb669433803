"""An experimentation platform's export, recognised by its columns and made a frame of tests."""

from typing import NamedTuple

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.export_columns import ExportColumns
from alphainvest.inputs.platforms import PLATFORMS, Platform
from alphainvest.tables.columns import column_key, column_keys
from alphainvest.tables.rows import fail_if_any, numbered
from alphainvest.wording import shown

_NEEDED_KEYS = {platform: column_keys(platform.needs) for platform in PLATFORMS}


class Export(NamedTuple):
    """Tests that were run elsewhere.

    Attributes:
        tests: In time order, with their evidence. An experiment's tests are one group.
        platform: Where they were run.
        named: Whether the export named its experiments itself.
    """

    tests: pd.DataFrame
    platform: str
    named: bool


def read_export(
    frame: pd.DataFrame, name: str | None = None, day_first: bool | None = None
) -> Export | None:
    """A platform's export; None for any other table.

    Args:
        frame: The table.
        name: The experiment, if no column gives it.
        day_first: Whether 01/02/2024 is in February.
    """
    platform = _recognise(frame)
    if platform is None:
        return None
    if frame.index.has_duplicates:
        frame = frame.reset_index(drop=True)
    frame = numbered(frame)
    columns = ExportColumns(frame, name or "experiment", day_first, platform.experiment)
    tests = platform.read(columns)
    tests = _ordered(_settled(tests, platform.name))
    ours = column_keys(tests.columns)
    others = [column for column in frame if column_key(column) not in ours]
    return Export(tests.join(frame[others]), platform.name, columns.named)


def _recognise(frame: pd.DataFrame) -> Platform | None:
    """The first platform whose columns a table has."""
    keys = column_keys(frame.columns)
    # A table with ids of its own, such as our own output, is already a table of tests.
    if "id" in keys:
        return None
    for platform, needed in _NEEDED_KEYS.items():
        if needed <= keys:
            return platform
    return None


def _settled(tests: pd.DataFrame, platform: str) -> pd.DataFrame:
    """With ids and groups, and with each failed test marked invalid."""
    if tests.empty:
        raise InputError(f"the {platform} export holds no tests")
    experiment = tests["experiment"]
    metric = tests["metric"]
    ids = experiment + "/" + metric + "/" + tests["arm"]

    def problem(row: int) -> str:
        return (
            f"the {platform} export has the test {shown(ids.iloc[row])} twice; "
            "add a column 'experiment' to tell them apart"
        )

    fail_if_any(ids, ids.duplicated().to_numpy(), problem)

    ended = tests["status"] == "finished"
    unexplained = tests["p_value"].isna() & tests["reason"].isna()
    cause = tests["reason"].mask(unexplained, "no p-value")
    subject = "experiment '" + experiment + "', metric '" + metric + "': "
    reason = (subject + f"{platform} reports " + cause).where(ended)
    return tests.assign(
        id=ids,
        group=experiment,
        p_value=tests["p_value"].where(ended & reason.isna()),
        method=platform,
        status=tests["status"].mask(reason.notna(), "invalid"),
        reason=reason,
    )


def _ordered(tests: pd.DataFrame) -> pd.DataFrame:
    """Experiments by their start, or as they come; their tests in the export's order."""
    first = tests.groupby("experiment")["position"].transform("min")
    places = ["first", "position"]
    by = ["started_at", *places] if "started_at" in tests else places
    ordered = tests.assign(first=first).sort_values(by).drop(columns=places)
    rest = ordered.columns.drop(["id", "group"])
    return ordered[["id", "group", *rest]]
