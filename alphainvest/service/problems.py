"""Every failure as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from alphainvest import errors
from alphainvest.serialise import to_json
from alphainvest.wording import printable, shown

MEDIA_TYPE = "application/problem+json"
MEANINGS = {
    401: "The token is missing or wrong.",
    403: "The token can only read.",
    404: "There is no such stream or test.",
    409: "The request contradicts the ledger, or the ledger does not verify.",
    413: "The body is too large.",
    422: "The input cannot be used. Nothing was changed.",
    503: "The database is unreachable or busy. Send the same request again.",
}
_STATUSES = {
    errors.InputError: 422,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.VerificationError: 409,
    errors.StorageError: 503,
}
EXPECTED = (*_STATUSES, HTTPException, ValidationError, RequestValidationError, ClientDisconnect)

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_MOST_FAULTS = 5
_log = logging.getLogger("alphainvest")


class Problem(BaseModel):
    """Why a request failed, as in RFC 9457."""

    type: str
    title: str
    status: int
    detail: str = Field(description="The thing, the value and the way out.")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """The response for a failure."""
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    document["detail"] = printable(detail).encode(errors="replace").decode()
    all_headers = {**_HEADERS.get(status, {}), **(headers or {})}
    return Response(to_json(document), status, all_headers, MEDIA_TYPE)


async def explain(request: Request, error: Exception) -> Response:
    """The response for an exception. What was not foreseen goes only to the server's log."""
    if isinstance(error, HTTPException):
        detail = error.detail
        if detail == HTTPStatus(error.status_code).phrase:
            detail = f"there is no route {request.method} {shown(request.scope['path'])}"
            detail += "; /openapi.json lists the routes"
        return problem(error.status_code, detail, error.headers)
    if isinstance(error, ValidationError | RequestValidationError):
        return problem(422, _faults(error.errors()))
    if isinstance(error, ClientDisconnect):
        return problem(400, "the connection closed before the body ended")
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
    if status == 500:
        return problem(500, "the server failed, and its log says why")
    if status == 503:
        _log.warning("%s", error)
    # Where the database lives is no business of a client's.
    database = printable(repr(request.app.state.workers.database))
    detail = str(error).replace(f"{database}: ", "the database: ").replace(f" in {database}", "")
    return problem(status, detail)


def _faults(faults: Sequence[Any]) -> str:
    lines = [_fault(fault) for fault in faults[:_MOST_FAULTS]]
    rest = len(faults) - len(lines)
    return "; ".join(lines) + (f"; and {rest:,} more" if rest else "")


def _fault(fault: Mapping[str, Any]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
    where = "".join(steps).removeprefix(".") or "the body"
    if fault["type"] == "json_invalid":
        return f"the body is not JSON: {fault['ctx']['error']}"
    if fault["type"] == "missing":
        return f"{where} is missing"
    if fault["type"] == "extra_forbidden":
        return f"{where} is not a field of this request"
    return f"{where} is {shown(fault['input'])}; {fault['msg'].replace('Input', 'it', 1)}"
