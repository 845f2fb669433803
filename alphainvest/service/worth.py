"""The routes that say what a stream's wins are worth."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from alphainvest.service.dispatch import AUDIT, Opened, PlainRoute
from alphainvest.service.requests import Parameters
from alphainvest.worth.records import Period, Worth

router = APIRouter(route_class=PlainRoute)


class Totals(Parameters):
    """How to split the wins' total."""

    by: str | None = Field(None, description="A context key; by default team, if there is one.")
    period: Period = "quarter"


class Expected(BaseModel):
    """A test's effect as measured, and with luck taken out. A number not known is null."""

    id: str
    rejected: bool
    effect: float | None
    std_error: float | None
    expected_effect: float | None
    expected_low: float | None
    expected_high: float | None
    expected_lift: float | None
    chance_real: float | None
    chance_harm: float | None


@router.get("/streams/{name:text}/worth", tags=[AUDIT])
def worth(stream: Opened, query: Annotated[Totals, Query()]) -> Worth:
    """What the wins add up to, once luck is taken out: in all, by team and by period."""
    return stream.worth(query.by, query.period)


@router.get("/streams/{name:text}/expected-effects", response_model=list[Expected], tags=[AUDIT])
def expected_effects(stream: Opened) -> Any:
    """The expected effect of each test that has an effect and a standard error."""
    return stream.expected_effects()
