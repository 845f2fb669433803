"""Where in the dashboard a visitor is. All of it is in the page's address."""

from datetime import date, timedelta
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field, field_validator

from alphainvest.worth.records import Period


class Place(BaseModel):
    """Each part of a page is asked for with the page's own query string.

    Attributes:
        list: Which of a stream's lists is shown; by default its experiments, if it has any.
        outcome: A test's outcome, or an experiment's verdict.
        by: The context key of which `team` is a value, and by which wins are totalled.
        since: The first day on which what is listed may have started, and `until` the last.
    """

    stream: str = ""
    test: str = ""
    experiment: str = ""
    list: Literal["", "experiments", "tests", "running"] = ""
    search: str = Field("", max_length=512)
    outcome: str = ""
    by: str = ""
    team: str = ""
    since: date | None = None
    until: date | None = Field(None, lt=date.max)
    period: Period = "quarter"
    after: str = ""

    @field_validator("search")
    @classmethod
    def _without_stray_spaces(cls, search: str) -> str:
        return " ".join(search.split())

    @property
    def filtered(self) -> bool:
        """Whether only some of a list is asked for."""
        return bool(self.search or self.outcome or self.team or self.since or self.until)

    def conditions(self, key: str) -> dict[str, Any]:
        """The filters but for the outcome, as the library takes them. `key` is the teams'."""
        return {
            "matching": self.search or None,
            "context": {key: self.team} if self.team else None,
            "since": self.since,
            "until": self.until and self.until + timedelta(days=1),
        }

    def link(self, **changes: Any) -> str:
        """The address of this place with some changes, at the first page unless they say."""
        return link(**self.model_dump(exclude_defaults=True) | {"after": ""} | changes)


def link(**place: Any) -> str:
    """An address within the dashboard, which holds behind any prefix."""
    return "?" + urlencode({name: value for name, value in place.items() if value})
