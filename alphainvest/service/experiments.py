"""The routes on experiments: one call to the library each."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from alphainvest import experiments
from alphainvest.experiments import Experiment, Forecast, Page, Point, Pool, Verdict
from alphainvest.inputs.values import check_exact_name
from alphainvest.records import Explanation, Guarantee
from alphainvest.service import answers
from alphainvest.service.dispatch import BULK, Opened, PlainRoute
from alphainvest.service.requests import (
    MAX_PAGE,
    Body,
    Context,
    Name,
    Parameters,
    Trust,
    WithContext,
)
from alphainvest.service.workers import AppWorkers

router = APIRouter(route_class=PlainRoute)

_ONE = "/streams/{name:text}/experiment"
_TAGS: list[Any] = ["experiments"]
_MOST_POOLED = 1000

Cell = str | float | bool | None
Aggregates = dict[str, float | None]
Totals = dict[str, Aggregates] | dict[str, dict[str, Aggregates]] | list[dict[str, Cell]]
_TOTALS = "Each arm's aggregates by its name; the same for each metric; or a table's rows."


class Named(Body):
    """Which experiment."""

    experiment: Name

    def of(self, stream: Opened) -> Experiment:
        """The experiment itself."""
        return stream.experiment(self.experiment)

    def arguments(self) -> dict[str, Any]:
        """The other fields that were sent, as the library's keywords."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"experiment"}}


class Stopping(Body):
    """How freely an experiment may use traffic."""

    longest: float = Field(1.0, description="A promising arm may run to this multiple of its plan.")
    win_worth: float | None = Field(None, description="A real win, in experiments' traffic.")
    min_size: float | None = None
    min_days: float = 0.0


class Design(Named, Stopping):
    """What is declared about an experiment before its data exist."""

    arms: list[Name] = Field([], description="Without the control.")
    control: Name | None = None
    metric: Name | None = Field(None, description="The primary metric, which alone can win.")
    other_metrics: list[Name] = Field([])
    guardrails: list[Name] = Field([], description="Metrics on which a harm vetoes the win.")
    lower_is_better: list[Name] = Field([])
    margin: float | dict[str, float] = Field(0.0, description="The effect under the null.")
    split: dict[str, float] | str | None = Field(None, description='Weights by arm, or "equal".')
    planned_size: float | None = Field(None, description="Units in an arm and its control.")
    planned_days: float | None = None
    context: Context = None


class Wish(Design):
    """A design, and the effect that it should detect."""

    effect: float | None = Field(None, description="Treatment − control, in the metric's units.")
    rate: float | None = Field(None, description="The control's rate, for a metric of 0 or 1.")
    std: float | None = Field(None, description="The standard deviation, for any other metric.")
    power: float = 0.8
    daily_units: float | None = Field(None, description="In all arms together.")


class Restart(Design):
    """The fields of the design that are to change."""

    reason: str | None = None


class Look(Named):
    """The totals since the start."""

    data: Totals = Field(description=_TOTALS)
    day: float | None = Field(None, description="Days since the start. By default, by the clock.")
    final: bool = Field(False, description="End the experiment now.")


class Restatement(Named):
    """Why the totals shrank, and perhaps the new ones."""

    reason: str
    data: Totals | None = Field(None, description=_TOTALS)
    day: float | None = None


class GiveUp(Named):
    """An experiment, or one of its arms, that will not run on."""

    reason: str | None = None
    arm: Name | None = None


class Retraction(Named):
    """An experiment, or one of its arms, that was decided on faulty data."""

    reason: str
    arm: Name | None = None


class NewArm(Named):
    """An arm for a running experiment."""

    arm: Name
    control: Name | None = Field(None, description="Looks' name for the control's new units.")
    planned_size: float | None = None


class Table(Stopping):
    """A table of experiments, and how to read it: the arguments of `ab.analyse` and `decide`."""

    rows: list[dict[str, Cell]] = Field(min_length=1)
    metrics: list[str] | None = Field(None, description="The primary one first.")
    guardrails: list[str] | None = None
    lower_is_better: list[str] = Field([])
    covariates: dict[str, str] | None = None
    rank: list[str] = Field([])
    rates: list[str] = Field([])
    control: str | None = None
    any_arm: bool = False
    split: dict[str, float] | list[float] | str | None = None
    alternative: str = "two-sided"
    margin: float = 0.0
    planned_size: float | None = None
    ended: bool = False
    daily: bool | None = None
    context: list[str] = Field([], description="Columns that were known before the outcome.")
    name: str | None = Field(None, description="The experiment, if no column names it.")
    columns: dict[str, str] | None = Field(None, description="A column's name by its role.")
    layout: str | None = None
    trust: Trust = False
    day_first: bool | None = None
    plain: bool = False
    stagger: float = 7.0


class Decided(BaseModel):
    """The answer to a table. Experiments that are not among the problems were all stored."""

    tests: list[dict[str, Any]]
    verdicts: dict[str, str]
    problems: dict[str, str]
    notes: list[str]
    traffic: dict[str, int] | None
    rule: str
    alpha: float
    guarantee: Guarantee


class Which(Parameters):
    """Which experiment. It is not in the path, where clients and proxies rewrite dots."""

    experiment: str


class Why(Which):
    """Which experiment to explain."""

    stakes: bool = Field(False, description="Also give the rule's arithmetic.")


class Filter(WithContext):
    """Which experiments."""

    verdict: str | None = None
    since: str | None = Field(None, description="Only those that started then or later.")
    until: str | None = None
    matching: str | None = Field(None, description="Only names that hold this text.")
    after: str | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(100, ge=1, le=MAX_PAGE)


class Teams(Body):
    """The streams to count together."""

    streams: list[Name] = Field(max_length=_MOST_POOLED)


@router.post(f"{_ONE}-plan", tags=_TAGS)
def plan_experiment(stream: Opened, body: Wish) -> Forecast:
    """The level, size and days to expect. Nothing is stored."""
    return body.of(stream).plan(**body.arguments())


@router.post(f"{_ONE}-start", tags=_TAGS)
def start_experiment(stream: Opened, body: Design) -> Verdict:
    """Fix an experiment's design and levels before its data exist."""
    return body.of(stream).start(**body.arguments())


@router.post(f"{_ONE}-look", tags=_TAGS)
def look_at_experiment(stream: Opened, body: Look) -> Verdict:
    """Judge the totals since the start. Bad data end nothing."""
    return body.of(stream).look(**body.arguments())


@router.post(f"{_ONE}-cancel", tags=_TAGS)
def cancel_experiment(stream: Opened, body: GiveUp) -> Verdict:
    """Withdraw an experiment that never launched, and get its stake back."""
    return body.of(stream).cancel(**body.arguments())


@router.post(f"{_ONE}-abandon", tags=_TAGS)
def abandon_experiment(stream: Opened, body: GiveUp) -> Verdict:
    """Give up what is still running. Its stake is lost."""
    return body.of(stream).abandon(**body.arguments())


@router.post(f"{_ONE}-retract", tags=_TAGS)
def retract_experiment(stream: Opened, body: Retraction) -> Verdict:
    """Take back decisions that came from a data bug, and the reward of any win."""
    return body.of(stream).retract(**body.arguments())


@router.post(f"{_ONE}-restart", tags=_TAGS)
def restart_experiment(stream: Opened, body: Restart) -> Verdict:
    """Abandon what is still running, and start anew on new units."""
    return body.of(stream).restart(**body.arguments())


@router.post(f"{_ONE}-add-arm", tags=_TAGS)
def add_arm(stream: Opened, body: NewArm) -> Verdict:
    """Add an arm. After the first look it needs a control of its own."""
    return body.of(stream).add_arm(**body.arguments())


@router.post(f"{_ONE}-restate", tags=_TAGS)
def restate_experiment(stream: Opened, body: Restatement) -> Verdict:
    """Let the totals shrink, as after bots were removed."""
    return body.of(stream).restate(**body.arguments())


@router.get(f"{_ONE}-verdict", tags=_TAGS)
def verdict(stream: Opened, query: Annotated[Which, Query()]) -> Verdict:
    """Where an experiment stands. An interval's open end is null."""
    return stream.experiment(query.experiment).verdict()


@router.get(f"{_ONE}-explain", response_model=answers.Explanation, tags=_TAGS)
def explain_experiment(stream: Opened, query: Annotated[Why, Query()]) -> Explanation:
    """Why the verdict is what it is, and how much more traffic would settle it."""
    return stream.experiment(query.experiment).explain(stakes=query.stakes)


@router.get(f"{_ONE}-path", tags=_TAGS)
def path(stream: Opened, query: Annotated[Which, Query()]) -> list[Point]:
    """Every look, with the scores that would have won and stopped."""
    return stream.experiment(query.experiment).path()


@router.get(f"{_ONE}s", tags=_TAGS)
def list_experiments(stream: Opened, query: Annotated[Filter, Query()]) -> Page:
    """A stream's experiments with their verdicts, newest first."""
    wanted: dict[str, Any] = dict(query) | {"context": query.facts()}
    return experiments.page(stream, **wanted)


@router.post(f"{_ONE}s", response_model=Decided, tags=[BULK])
def decide_table(stream: Opened, body: Table) -> Any:
    """Take a table of experiments, or of their daily looks, as one write."""
    from alphainvest import ab

    reading = dict(body)
    deciding = {name: reading.pop(name) for name in (*Stopping.model_fields, "stagger", "trust")}
    results = ab.analyse(reading.pop("rows"), **reading)
    decisions = experiments.decide(results, stream, **deciding)
    return {**decisions.attrs, "tests": decisions}


@router.post("/pool", tags=_TAGS)
def pool(workers: AppWorkers, body: Teams) -> Pool:
    """Several streams under one statement. Nothing is stored."""
    names = [check_exact_name(name, "a stream") for name in body.streams]
    return experiments.pooled([workers.stream(name) for name in names])
