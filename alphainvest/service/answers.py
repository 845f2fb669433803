"""The shapes of answers, for the OpenAPI document, and frames of tests in those shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

import orjson
from pydantic import BaseModel, Field

from alphainvest import records

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Decision(records.Decision):
    """The answer for one test, final unless `status` is running. An open end is null."""

    interval: list[float | None] | None = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Explanation(records.Explanation):
    """Why a test got its level. `lines` says it in words."""

    factors: Mapping[str, float | None]  # type: ignore[assignment]


class Created(BaseModel):
    """A stream's settings, with the defaults filled in."""

    name: str
    rule: str
    alpha: float
    settings: dict[str, Any]


class Streams(BaseModel):
    """A page of streams, in order of name."""

    streams: list[records.Status]
    unreadable: dict[str, str] = Field(description="Why each other stream has no status.")
    next: str | None = Field(description="Send it as `after`. It is null on the last page.")


class Decided(BaseModel):
    """The answer for one test of a batch."""

    id: str
    p_value: float | None
    level: float
    rejected: bool
    wealth: float
    status: records.TestStatus


class Recorded(Decided):
    """A test in the ledger. It also has `e_value`, `effect`, `reason` and more where they apply."""

    group: str | None
    started_at: datetime
    finished_at: datetime | None
    stake: float
    event: int
    context: dict[str, Any]


class History(BaseModel):
    """A page of tests."""

    tests: list[Recorded]
    next: int | None = Field(description="Send it as `after`. It is null on the last page.")


class Running(BaseModel):
    """A test that has started and not ended."""

    id: str
    level: float
    stake: float
    group: str | None
    started_at: datetime
    age: float = Field(description="In seconds.")
    position: int = Field(description="Send the last as `after`, for the next page.")
    context: dict[str, Any]


class Verified(BaseModel):
    """The ledger agrees with its rule and its chain of hashes."""

    events: int


class SampleSize(BaseModel):
    """Units in both arms together."""

    size: int


def rows(tests: "pd.DataFrame") -> list[dict[str, Any]]:
    """A history's rows, each with its own context keys gathered under `context`."""
    from alphainvest.inputs.names import CONTEXT_PREFIX

    keys = tests.attrs["context"]
    found: list[Any] = tests.to_dict("records")
    for row in found:
        cells = {key.removeprefix(CONTEXT_PREFIX): row.pop(key) for key in keys}
        row["context"] = {key: cell for key, cell in cells.items() if cell == cell}
        if isinstance(rare := row.pop("other_context", None), str):
            row["context"] |= orjson.loads(rare)
    return found
