"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse

from alphainvest.errors import DatabaseError, StorageError
from alphainvest.service import dashboard, experiments, metrics, problems, routes, worth
from alphainvest.service.fitter import Fitter
from alphainvest.service.gate import Gate
from alphainvest.service.settings import PREFIX, Settings
from alphainvest.service.workers import AppWorkers, Workers
from alphainvest_storage.database import Database

PUBLIC = frozenset({"/health", "/ready", "/openapi.json", *dashboard.PUBLIC})
"""The paths that need no token. None of them says anything about a stream."""

_operations = APIRouter(tags=["operate"])


def create_app(
    settings: Settings | None = None, fitter: Fitter | None = None, needs_database: bool = True
) -> FastAPI:
    """The service. It makes the tables if need be.

    Args:
        settings: By default the environment's.
        fitter: A process that fits the streams' models. Without one, a thread does.
        needs_database: If False, a database that is down is no error: requests get 503 until it
            is back.
    """
    settings = settings or Settings.from_environment()
    database = Database(settings.storage, settings.timeout)
    try:
        database.prepare(create=True)
    except DatabaseError:
        if needs_database:
            raise
    workers = Workers(database, fitter)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        workers.close()

    app = FastAPI(
        lifespan=lifespan,
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=dict.fromkeys((*problems.EXPECTED, Exception), problems.explain),
    )
    for router in (
        routes.router,
        experiments.router,
        worth.router,
        _operations,
        dashboard.frame,
        dashboard.router,
    ):
        app.router.routes.extend(router.routes)
    app.state.workers = workers
    app.state.metrics = metrics.Metrics(database)
    app.add_middleware(Gate, settings=settings, public=PUBLIC, observe=app.state.metrics.observe)
    app.openapi = lambda: _document(app)  # type: ignore[method-assign]
    return app


@_operations.get("/health")
async def health() -> dict[str, str]:
    """Whether the process answers. It does not ask the database."""
    return {"status": "ok"}


@_operations.get("/ready", response_model=dict[str, str])
async def ready(workers: AppWorkers) -> Any:
    """Whether the database answers too."""
    try:
        await workers.probe()
    except StorageError:
        return problems.problem(503, "the database does not answer")
    return {"status": "ok"}


@_operations.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def prometheus(request: Request, workers: AppWorkers) -> Response:
    """Decisions, wealth, open tests and latency, for Prometheus."""
    text = await workers.reads.run(request.app.state.metrics.text)
    return Response(text, media_type=metrics.MEDIA_TYPE)


@_operations.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Response:
    """The OpenAPI document, with the prefix under which this client reaches the routes."""
    forwarded = request.headers.get("x-forwarded-prefix", "").removesuffix("/")
    if not PREFIX.fullmatch(forwarded):
        forwarded = ""
    prefix = request.scope.get("root_path") or forwarded
    servers = {"servers": [{"url": prefix}]} if prefix else {}
    return JSONResponse(_document(request.app) | servers)


def _document(app: FastAPI) -> dict[str, Any]:
    """The OpenAPI document, with the token and the problems that the gate and handlers add."""
    if app.openapi_schema is not None:
        return app.openapi_schema
    document = get_openapi(
        title="alphainvest",
        version=version("alphainvest"),
        summary="Decide each test as it arrives. Any request is safe to send again.",
        routes=app.routes,
    )
    schemas = document["components"]["schemas"]
    schemas["Problem"] = problems.Problem.model_json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["operationId"] = operation["summary"].lower().replace(" ", "_")
            operation["security"] = [] if path in PUBLIC else [{"token": []}]
            statuses = {503} if path in PUBLIC else set(problems.MEANINGS)
            if method == "get":
                statuses -= {403, 413}
            for status in sorted(statuses):
                answer = {"description": problems.MEANINGS[status], "content": content}
                operation["responses"][str(status)] = answer
    app.openapi_schema = document
    return document
