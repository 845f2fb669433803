"""An experimentation platform's export, recognised by its columns and made a frame of tests."""

from typing import NamedTuple

import pandas as pd

from alphainvest.errors import InputError
from alphainvest.inputs.platforms import PLATFORMS, Columns
from alphainvest.tables.columns import column_key
from alphainvest.tables.rows import fail_at, numbered
from alphainvest.wording import shown

_NEEDED_KEYS = [set(map(column_key, platform.needs)) for platform in PLATFORMS]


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
    keys = set(map(column_key, frame.columns))
    fitting = [each for each, needs in zip(PLATFORMS, _NEEDED_KEYS, strict=True) if needs <= keys]
    # A table with ids of its own, such as our own output, is already a table of tests.
    if "id" in keys or not fitting:
        return None
    platform = fitting[0]
    frame = numbered(frame.reset_index(drop=True) if frame.index.has_duplicates else frame)
    columns = Columns(frame, name or "experiment", day_first, platform.experiment)
    tests = _ordered(_settled(platform.read(columns), platform.name))
    ours = set(map(column_key, tests.columns))
    others = [column for column in frame if column_key(column) not in ours]
    return Export(tests.join(frame[others]), platform.name, columns.named)


def _settled(tests: pd.DataFrame, platform: str) -> pd.DataFrame:
    """With ids and groups, and with each failed test marked invalid."""
    if tests.empty:
        raise InputError(f"the {platform} export holds no tests")
    ended = tests["status"] == "finished"
    reason = tests["reason"].mask(tests["p_value"].isna() & tests["reason"].isna(), "no p-value")
    subject = "experiment '" + tests["experiment"] + "', metric '" + tests["metric"] + "': "
    reason = (subject + f"{platform} reports " + reason).where(ended)
    ids = tests["experiment"] + "/" + tests["metric"] + "/" + tests["arm"]
    if (repeated := ids.duplicated().to_numpy()).any():
        problem = f"the {platform} export has the test {shown(ids[repeated].iloc[0])} twice"
        fail_at(ids, repeated, lambda _: f"{problem}; add a column 'experiment' to tell them apart")
    return tests.assign(
        id=ids,
        group=tests["experiment"],
        p_value=tests["p_value"].where(ended & reason.isna()),
        method=platform,
        status=tests["status"].mask(reason.notna(), "invalid"),
        reason=reason,
    )


def _ordered(tests: pd.DataFrame) -> pd.DataFrame:
    """Experiments by their start, or as they come; their tests in the export's order."""
    first = tests.groupby("experiment")["position"].transform("min")
    by = ["started_at"] * ("started_at" in tests) + ["first", "position"]
    ordered = tests.assign(first=first).sort_values(by).drop(columns=["first", "position"])
    return ordered[["id", "group", *ordered.columns.drop(["id", "group"])]]
