"""From a request to a plain function of a stream, and back to JSON."""

import functools
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_origin, get_type_hints

from fastapi import Depends, HTTPException, Path, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor

from alphainvest.errors import InputError
from alphainvest.serialise import to_json
from alphainvest.service.workers import AppWorkers, Workers
from alphainvest.stream import Stream
from alphainvest.wording import shown

Endpoint = Callable[..., Any]
Commit = Callable[[Stream, list[Any]], list[Any]]

MAX_BODY_BYTES = 2**20
MAX_BULK_BODY_BYTES = 2**25
BULK = "many at once"
AUDIT = "audit"
"""The tags of the routes that take a larger body, and of those that read a whole log."""


class _AnyText(PathConvertor):
    """Takes line breaks too. Each route ends in one fixed segment, so a name may hold slashes."""

    regex = r"[\s\S]+"


register_url_convertor("text", _AnyText())


def _open(
    name: Annotated[str, Path(description="The stream's name, percent-encoded.")],
    workers: AppWorkers,
    stream: Annotated[
        str | None,
        Query(description="The name, with - in the path, where a proxy or client rewrites paths."),
    ] = None,
) -> Stream:
    return workers.stream(stream or name)


def _stream_name(request: Request) -> str:
    """The name that a request gives, unless a proxy may have changed it on the way."""
    name: str = request.path_params.get("name", "")
    if name and "stream" in request.query_params:
        if name != "-":
            raise InputError("the stream is named in the query, so write - for it in the path")
        return request.query_params["stream"]
    # A proxy that decodes %2F also merges slashes, and so turns the stream a//b into a/b.
    sent: bytes | None = request.scope.get("raw_path")
    if "/" in name and sent is not None and sent.upper().count(b"%2F") < name.count("/"):
        raise InputError(
            f"the stream's name came as {shown(name)}, with a bare slash, and a proxy may have "
            "changed it; write each slash as %2F and have the proxy pass the path on unchanged, "
            "or write - in the path and send the name as ?stream=NAME"
        )
    return name


Opened = Annotated[Stream, Depends(_open)]


def in_bundles(commit: Commit) -> Callable[[Endpoint], Endpoint]:
    """Mark an endpoint that only prepares a write. Those that wait together go to `commit`."""

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["commit"] = commit
        return endpoint

    return mark


class PlainRoute(APIRoute):
    """Calls an endpoint that takes any of `stream`, `workers`, and a model as `body` or `query`.

    FastAPI still writes the OpenAPI document from the signature. Its own handler would add half to
    a request's CPU time, parse large bodies on the event loop, and let one stream take all threads.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        self._takes = get_type_hints(self.endpoint)
        return self._write if "body" in self._takes else self._look

    async def _look(self, request: Request) -> Response:
        workers: Workers = request.app.state.workers
        queue = workers.audits if AUDIT in self.tags else workers.reads
        call = functools.partial(self._call, request, b"", workers.stream)
        return await queue.run(lambda: self._respond(workers.reopening(call)))

    async def _write(self, request: Request) -> Response:
        body = await _read(request, MAX_BULK_BODY_BYTES if BULK in self.tags else MAX_BODY_BYTES)
        workers: Workers = request.app.state.workers
        name = _stream_name(request)
        call = functools.partial(self._call, request, body, workers.stream_to_write)
        commit: Commit | None = getattr(self.endpoint, "commit", None)
        if commit is None:
            return await workers.writes(name).run(lambda: self._respond(workers.reopening(call)))

        def commit_bundle(prepared: list[Any]) -> list[Any]:
            return workers.reopening(lambda: commit(workers.stream_to_write(name), prepared))

        return self._respond(await workers.writes(name).run_together(call, commit_bundle))

    def _call(self, request: Request, body: bytes, open_named: Callable[[str], Stream]) -> Any:
        takes = self._takes
        workers = request.app.state.workers
        given: dict[str, Any] = {"workers": workers} if "workers" in takes else {}
        if "body" in takes:
            given["body"] = takes["body"].model_validate_json(body)
        if "query" in takes:
            given["query"] = self._query(request)
        if "stream" in takes:
            given["stream"] = open_named(_stream_name(request))
        return self.endpoint(**given)

    def _query(self, request: Request) -> Any:
        model = self._takes["query"]
        sent = request.query_params
        fields: dict[str, Any] = dict(sent)
        for name in fields.keys() & model.model_fields.keys():
            if get_origin(model.model_fields[name].annotation) is list:
                fields[name] = sent.getlist(name)
        if "stream" in self._takes:
            fields.pop("stream", None)
        return model.model_validate(fields)

    def _respond(self, answer: Any) -> Response:
        if isinstance(answer, Response):
            return answer
        return Response(to_json(answer), self.status_code or 200, None, "application/json")


async def _read(request: Request, limit: int) -> bytes:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            # Some Windows programs start UTF-8 with a mark, which RFC 8259 lets a reader ignore.
            return bytes(body).removeprefix(b"\xef\xbb\xbf")
    raise HTTPException(413, f"the body is over {limit:,} bytes; send less in each request")
