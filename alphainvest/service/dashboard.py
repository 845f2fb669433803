"""The dashboard. Its page is an empty frame; a script fills it with parts that need the token.

The views are imported on first use, so that a server which only decides loads no pandas.
"""

from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from alphainvest.service.dispatch import Endpoint, PlainRoute
from alphainvest.service.place import Place
from alphainvest.service.workers import AppWorkers

PUBLIC = ("/", "/dashboard.css", "/dashboard.js")

frame = APIRouter(include_in_schema=False)
router = APIRouter(route_class=PlainRoute, include_in_schema=False)

_PARTS = ("streams", "overview", "listing", "wealth", "test", "experiment")
"""Each has a function in `views`, and a template in `pages`."""
_BROWSER_RULES = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


@frame.get("/")
def page() -> Response:
    """The frame. It needs no database, so it can say when that is down."""
    return HTMLResponse(_render("page.html"), headers=_BROWSER_RULES)


@frame.get("/dashboard.css")
def style() -> Response:
    """The report's style sheet, and ours."""
    return Response(_render("style.css") + _render("dashboard.css"), media_type="text/css")


@frame.get("/dashboard.js")
def script() -> Response:
    """What logs in, and keeps the parts fresh."""
    source = files(__package__).joinpath("pages/dashboard.js").read_bytes()
    return Response(source, media_type="text/javascript")


def _part(name: str) -> Endpoint:
    def part(workers: AppWorkers, query: Annotated[Place, Query()]) -> Response:
        from alphainvest.service import views

        values = getattr(views, name)(workers, query)
        return HTMLResponse(_render(f"{name}.html", place=query, **values), headers=_BROWSER_RULES)

    return part


def _render(name: str, **values: Any) -> str:
    from alphainvest.service import views

    return views.templates().get_template(name).render(values)


for _name in _PARTS:
    router.add_api_route(f"/dashboard/{_name}", _part(_name), name=f"{_name}_part")
