"""What each part of the dashboard shows: the values for its template."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from alphainvest import experiments
from alphainvest.errors import InputError
from alphainvest.experiments.ahead import lines_ahead
from alphainvest.offline.report import formats, parts
from alphainvest.rules import rule_class
from alphainvest.service import answers, charts, listings, requests, routes
from alphainvest.service.appraisals import LATEST
from alphainvest.service.place import Place, link
from alphainvest.service.workers import Workers
from alphainvest.stream.search import OUTCOMES

if TYPE_CHECKING:
    from alphainvest.stream import Stream
    from alphainvest.worth.appraisal import Appraisal

Values = dict[str, Any]

ROWS = 25
_MOST_TEAMS = 200
_MOST_LOOKS = 100
_MOST_PATHS = 12
_OUTCOMES = [outcome for outcome in OUTCOMES if outcome != "finished"]


def streams(workers: Workers, place: Place) -> Values:
    """All streams at a glance."""
    wanted = requests.StreamPage(limit=2 * ROWS, after=place.after, search=place.search)
    page = routes.streams(workers, wanted)
    return {**page, "streams": listings.streams(page["streams"])}


def overview(workers: Workers, place: Place) -> Values:
    """One stream's wins and their worth, and the filters for its lists."""
    stream = workers.stream(place.stream)
    status = stream.status()
    appraisal = workers.appraisals.of(stream)
    verdicts = experiments.counts(stream)
    key = _teams_key(place, appraisal)
    worth = appraisal.worth(key if key in appraisal.keys else None, place.period)
    teams = appraisal.values_of(key, _MOST_TEAMS)
    if place.team:
        teams.setdefault(place.team, place.team)

    tabs = {"experiments": sum(verdicts.values())} if any(verdicts.values()) else {}
    tabs |= {"tests": status.tests + status.invalid, "running": status.running}
    shown = _shown_list(place, stream)
    outcomes = dict(zip(_OUTCOMES, _OUTCOMES, strict=True))
    if shown == "experiments":
        outcomes = {verdict: f"{verdict} ({many:,})" for verdict, many in verdicts.items()}
    return {
        "status": status,
        "worth": worth,
        "directed": "experiments" in tabs or appraisal.side.any(),
        "undirected": int((appraisal.rejected & (appraisal.side == 0)).sum()),
        "partial": LATEST if tabs["tests"] > LATEST else None,
        "tabs": tabs,
        "shown": shown,
        "outcomes": outcomes,
        "key": key,
        "keys": {name: name for name in appraisal.keys},
        "teams": {value: formats.context_value(key, given) for value, given in teams.items()},
    }


def listing(workers: Workers, place: Place) -> Values:
    """A page of a stream's experiments, its tests, or its running tests."""
    stream = workers.stream(place.stream)
    shown = _shown_list(place, stream)
    following: Any
    if shown == "running":
        page = stream.running(ROWS + 1, after=_number(place.after))
        following = page["position"].iloc[ROWS - 1] if len(page) > ROWS else None
        columns = listings.running(stream.name, stream.rule, page[:ROWS])
        return {"shown": shown, "columns": columns, "next": following}

    appraisal = workers.appraisals.of(stream)
    key = _teams_key(place, appraisal)
    conditions = place.conditions(key)
    outcome = place.outcome or None
    if shown == "experiments":
        after = place.after or None
        found = experiments.page(stream, verdict=outcome, after=after, limit=ROWS, **conditions)
        columns = listings.experiments(stream.name, found.experiments, key, appraisal)
        return {"shown": shown, "columns": columns, "next": found.next}

    last = _number(place.after)
    if place.filtered:
        page = stream.history(
            ROWS + 1, newest_first=True, after=last, outcome=outcome, **conditions
        )
        following = page["event"].iloc[ROWS - 1] if len(page) > ROWS else None
    else:
        page, following = stream.latest(ROWS, last)
    columns = listings.tests(stream.name, stream.rule, page[:ROWS], key)
    return {"shown": shown, "columns": columns, "next": following}


def wealth(workers: Workers, place: Place) -> Values:
    """One stream's wealth, now and over time."""
    stream = workers.stream(place.stream)
    status = stream.status()
    path = stream.wealth_path(charts.POINTS)
    # A write may come between the two reads, and the chart must end at the card's figure.
    status = replace(status, wealth=float(path["wealth"].iloc[-1]))
    return {
        "status": status,
        "rule": rule_class(status.rule),
        "drawn": charts.wealth(path) if status.tests else None,
        "thinned": charts.POINTS if path["event"].iloc[-1] > charts.POINTS else None,
    }


def test(workers: Workers, place: Place) -> Values:
    """One test, and why it got its level."""
    stream = workers.stream(place.stream)
    decision = stream.decision(place.test)
    why = stream.explain(place.test)
    found = stream.history(1, search=decision.id)
    if decision.id not in found["id"].tolist():
        found = stream.history(1, search=decision.id, side=True)
    (row,) = answers.rows(found)
    looks = stream.looks(decision.id)
    appraisal = workers.appraisals.of(stream)
    better_side = {True: 1, False: -1}.get(row.get("higher_is_better", ""), 0)
    harmful = (decision.effect or 0) * better_side < 0
    expected = parts.expected_columns(appraisal.estimates_of([decision.id]), harmful)
    return {
        "decision": decision,
        "row": row,
        "why": why,
        "outcome": listings.outcome(row),
        "decides_by": rule_class(stream.rule).decides_by,
        "experiment": appraisal.experiment_of(decision.id),
        "expected": {heading: cell for heading, (cell,) in expected.items() if cell},
        "context": listings.context(row["context"], why.features),
        "looks": listings.looks(looks[-_MOST_LOOKS:]),
        "earlier_looks": max(len(looks) - _MOST_LOOKS, 0),
    }


def experiment(workers: Workers, place: Place) -> Values:
    """One experiment: its verdict, arms, guardrails and paths."""
    stream = workers.stream(place.stream)
    chosen = stream.experiment(place.experiment)
    appraisal = workers.appraisals.of(stream)
    verdict = chosen.verdict()
    points = chosen.path()
    ahead = lines_ahead(stream, place.experiment, points)
    paths = {}
    for arm in verdict.arms[:_MOST_PATHS] if verdict.plan else ():
        own = (arm.arm, arm.metric, verdict.run)
        looks = [point for point in points if (point.arm, point.metric, point.run) == own]
        if drawn := charts.path(looks, ahead.get(arm.arm)):
            paths[arm.arm or "the treatment"] = drawn
    return {
        "verdict": verdict,
        "arms": listings.arms(verdict.arms, stream.rule, appraisal),
        "note": appraisal.estimates.note,
        "paths": paths,
        "guardrails": listings.metrics(verdict.guardrails),
        "others": listings.metrics(verdict.others),
        "why": [line for line in chosen.explain().lines if line != verdict.summary],
        "context": listings.context(verdict.context, {}),
    }


@cache
def templates() -> jinja2.Environment:
    """The report's templates, and ours."""
    shared = parts.environment()
    assert shared.loader is not None
    ours = jinja2.PackageLoader(__package__, "pages")
    both = shared.overlay(loader=jinja2.ChoiceLoader([ours, shared.loader]), auto_reload=False)
    both.globals = {**shared.globals, "link": link}
    both.filters = {**shared.filters, "moment": listings.moment}
    return both


def _shown_list(place: Place, stream: "Stream") -> str:
    if place.list:
        return place.list
    if place.outcome in _OUTCOMES or not stream.ledger.begin().tally.experiments:
        return "tests"
    return "experiments"


def _teams_key(place: Place, appraisal: "Appraisal") -> str:
    return place.by or appraisal.teams_key or "team"


def _number(after: str) -> int | None:
    if after and not (after.isdecimal() and len(after) < 19):
        raise InputError("the address names no page of this list; go back to its first page")
    return int(after) if after else None
