"""The JSON routes: one call to the library each."""

import gzip
import inspect
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from typing import IO, Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from alphainvest import rules
from alphainvest.errors import InputError
from alphainvest.inputs.values import check_exact_name, check_name
from alphainvest.records import Decision, Explanation, Status, Ticket
from alphainvest.service import answers, requests
from alphainvest.service.dispatch import AUDIT, BULK, Opened, PlainRoute, in_bundles
from alphainvest.service.workers import AppWorkers
from alphainvest.stream import Stream, list_streams, open_stream, transfer
from alphainvest.wording import shown

router = APIRouter(route_class=PlainRoute)

_ONE = "/streams/{name:text}"
_DECIDE = "decide"
_ADJUST = "adjust"
_READ = "read"
_EXPORT_BYTES_IN_MEMORY = 2**28
_NOT_OPTIONS = {*inspect.signature(open_stream).parameters, "policy", "self"}
"""These could name a file, a database or code."""

OneTest = Annotated[requests.OneTest, Query()]


@router.post(f"{_ONE}/tests", response_model=answers.Decision, tags=[_DECIDE])
@in_bundles(Stream.test_each)
def test(stream: Opened, body: requests.Test) -> dict[str, Any]:
    """Decide a test whose result is in."""
    arguments = vars(body) | {"p_value": body.outcome()}
    del arguments["ab"]
    return arguments


@router.post(f"{_ONE}/start", tags=[_DECIDE])
def start(stream: Opened, body: requests.Start) -> Ticket:
    """Fix a test's level before its data exist."""
    return stream.start(**dict(body))


@router.post(f"{_ONE}/peek", response_model=answers.Decision, tags=[_DECIDE])
def peek(stream: Opened, body: requests.Peek) -> Decision:
    """Look at a started test, and finish it if it crosses its level or its plan ends."""
    return stream.peek(body.id, body.evidence())


@router.post(f"{_ONE}/finish", response_model=answers.Decision, tags=[_DECIDE])
def finish(stream: Opened, body: requests.Finish) -> Decision:
    """Decide a started test at the level that it got."""
    return stream.finish(body.id, body.outcome(), e_value=body.e_value)


@router.post(f"{_ONE}/abandon", response_model=answers.Decision, tags=[_DECIDE])
def abandon(stream: Opened, body: requests.Abandon) -> Decision:
    """Give up a started test. Its stake is lost."""
    return stream.abandon(body.id, body.reason)


@router.post(f"{_ONE}/cancel", response_model=answers.Decision, tags=[_DECIDE])
def cancel(stream: Opened, body: requests.Abandon) -> Decision:
    """Withdraw a started test that never launched, and get its stake back."""
    return stream.cancel(body.id, body.reason)


@router.post(f"{_ONE}/retract", response_model=answers.Decision, tags=[_DECIDE])
def retract(stream: Opened, body: requests.Retract) -> Decision:
    """Take back a decision that came from faulty data, and a discovery's reward."""
    return stream.retract(body.id, body.reason)


@router.post(f"{_ONE}/abandon-stale", response_model=list[answers.Decision], tags=[_DECIDE])
def abandon_stale(stream: Opened, body: requests.Stale) -> list[Decision]:
    """Give up every test that has run for too long. The answer has those that this call ended."""
    return stream.abandon_stale(timedelta(seconds=body.older_than_seconds))


@router.post(f"{_ONE}/batch", response_model=list[answers.Decided], tags=[BULK])
def test_many(stream: Opened, body: requests.Batch) -> Any:
    """Decide many tests, all or none."""
    decided = stream.test_many(*body.table(), trust=body.trust)
    decided["id"] = [check_name(row.id) for row in body.tests]
    names = list(answers.Decided.model_fields)
    columns = [decided[name].tolist() for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


@router.post(f"{_ONE}/groups", response_model=list[answers.Decision], tags=[BULK])
def test_group(stream: Opened, body: requests.Group) -> list[Decision]:
    """Decide the tests of one experiment, under the ids "group/name"."""
    weights = {name: getattr(body, name) for name in requests.Weights.model_fields}
    return stream.test_group(body.group, body.members(), body.context, trust=body.trust, **weights)


@router.post(f"{_ONE}/start-group", tags=[BULK])
def start_group(stream: Opened, body: requests.StartGroup) -> list[Ticket]:
    """Start tests that depend on each other, sharing the wealth among them."""
    return stream.start_group(**dict(body))


@router.post("/streams", status_code=201, response_model=answers.Created, tags=[_DECIDE])
def create_stream(workers: AppWorkers, body: requests.NewStream) -> Any:
    """Create a stream with settings of your own. If it exists with these, nothing changes."""
    history = None
    if body.history is not None:
        history = workers.stream(check_exact_name(body.history, "history"))
    created = open_stream(
        body.name,
        workers.database,
        body.rule,
        body.alpha,
        body.seed,
        history=history,
        create=True,
        **_rule_options(body.options),
    ).status()
    return {name: getattr(created, name) for name in answers.Created.model_fields}


@router.post(f"{_ONE}/grant", tags=[_ADJUST])
def grant(stream: Opened, body: requests.Grant) -> Status:
    """Add wealth. The guarantee then allows for the false discoveries that it could pay for."""
    return stream.grant(body.rewards, body.reason)


@router.post(f"{_ONE}/change", tags=[_ADJUST])
def change(stream: Opened, body: requests.Change) -> Status:
    """Change alpha or the rule's options from the next test on."""
    return stream.change(body.alpha, **_rule_options(body.options))


@router.post(f"{_ONE}/upgrade", tags=[_ADJUST])
def upgrade(stream: Opened, body: requests.Nothing) -> Status:
    """Move a stream from an earlier release to today's version of its rule."""
    return stream.upgrade()


def _rule_options(options: dict[str, Any]) -> dict[str, Any]:
    for option in _NOT_OPTIONS.intersection(options):
        raise InputError(f"{shown(option)} cannot be given among the options")
    return options


@router.get("/streams", response_model=answers.Streams, tags=[_READ])
def streams(workers: AppWorkers, query: Annotated[requests.StreamPage, Query()]) -> Any:
    """Every stream's status, a page at a time."""
    names = list_streams(
        workers.database, after=query.after, limit=query.limit + 1, matching=query.search
    )
    page = names[: query.limit]
    statuses, unreadable = workers.statuses(page)
    following = page[-1] if len(names) > len(page) else None
    return {"streams": statuses, "unreadable": unreadable, "next": following}


@router.get(f"{_ONE}/status", tags=[_READ])
def status(stream: Opened) -> Status:
    """Counts, wealth, the next level, and the guarantee that holds."""
    return stream.status()


@router.get(f"{_ONE}/history", response_model=answers.History, tags=[_READ])
def history(stream: Opened, query: Annotated[requests.HistoryPage, Query()]) -> Any:
    """The tests in order of start, a page at a time."""
    wanted: dict[str, Any] = dict(query) | {"limit": query.limit + 1, "context": query.facts()}
    found = answers.rows(stream.history(**wanted))
    page = found[: query.limit]
    following = page[-1]["event"] if len(found) > len(page) else None
    return {"tests": page, "next": following}


@router.get(f"{_ONE}/running", response_model=list[answers.Running], tags=[_READ])
def running(stream: Opened, query: Annotated[requests.RunningPage, Query()]) -> Any:
    """The tests that have started and not ended, oldest first."""
    return answers.rows(stream.running(query.limit, after=query.after))


@router.get(f"{_ONE}/decision", response_model=answers.Decision, tags=[_READ])
def decision(stream: Opened, query: OneTest) -> Decision:
    """A test's stored answer, or its latest look while it runs."""
    return stream.decision(query.id)


@router.get(f"{_ONE}/looks", tags=[_READ])
def looks(stream: Opened, query: OneTest) -> list[dict[str, Any]]:
    """Every look at a test: its time, p-value, e-value, size, design and totals."""
    return stream.looks(query.id)


@router.get(f"{_ONE}/explain", response_model=answers.Explanation, tags=[_READ])
def explain(stream: Opened, query: OneTest) -> Explanation:
    """Why a test got its level."""
    return stream.explain(query.id)


@router.get(f"{_ONE}/features", tags=[_READ])
def features(stream: Opened) -> dict[str, float]:
    """How useful the learner finds each context key, most useful first."""
    return stream.features()


@router.get(f"{_ONE}/verify", response_model=answers.Verified, tags=[AUDIT])
def verify(stream: Opened) -> Any:
    """Recompute every decision from the log. A difference is a 409 that names its event."""
    return {"events": stream.verify()}


@router.get(
    f"{_ONE}/export",
    response_class=Response,
    responses={200: {"content": {"application/gzip": {}}}},
    tags=[AUDIT],
)
def export(stream: Opened) -> Response:
    """The whole stream, models included, for `alphainvest import`. Save it as NAME.jsonl.gz."""
    # All but a very long stream stay in memory, as the disk may be full. A copy on disk has no
    # name, so it is gone when it closes, even if the client leaves halfway.
    copy = tempfile.SpooledTemporaryFile(_EXPORT_BYTES_IN_MEMORY)  # noqa: SIM115
    with gzip.GzipFile(fileobj=copy, mode="wb", compresslevel=1) as zipped:
        transfer.write_lines(stream.ledger.begin().snapshot, zipped.write)
    size = {"Content-Length": str(copy.tell())}
    return StreamingResponse(_chunks(copy), headers=size, media_type="application/gzip")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


@router.get("/rules", response_model=list[dict[str, Any]], tags=[_READ])
def list_rules() -> Any:
    """The rules that a stream can use, with their options and guarantees."""
    described = map(rules.describe, rules.names())
    return [rule for rule in described if rule.live and "policy" not in rule.options]


@router.get("/ab/sample-size", response_model=answers.SampleSize, tags=[_READ])
def sample_size(query: Annotated[requests.Plan, Query()]) -> Any:
    """How many units an A/B test with equal arms needs, at the level that it got."""
    from alphainvest import ab

    return {"size": ab.sample_size(**dict(query))}
