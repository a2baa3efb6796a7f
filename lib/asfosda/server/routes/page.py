"""The campaign page. It only shows: its buttons call the routes that any other client calls."""

from importlib import resources
from typing import Annotated, Any, Literal

import jinja2
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, Response

from asfosda.campaign import cases, schedules
from asfosda.campaign.overview import Overview, Shown
from asfosda.campaign.previews import Layer
from asfosda.campaign.status import status
from asfosda.campaign.trend import mean_of
from asfosda.errors import AsfosdaError
from asfosda.server.routes.common import USER, Server
from asfosda.volumes.colours import class_colour

router = APIRouter(prefix="/asfosda", dependencies=USER, include_in_schema=False)

FILES = resources.files("asfosda.server") / "page"
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("asfosda.server", "page"), autoescape=True, undefined=jinja2.StrictUndefined
)
TEMPLATES.globals |= {"class_colour": class_colour, "mean_of": mean_of}
POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
PRIVATE = {"Cache-Control": "no-store", "Content-Security-Policy": POLICY, "X-Content-Type-Options": "nosniff"}


def _page(server: Server, template: str, **values: Any) -> HTMLResponse:
    page = TEMPLATES.get_template(template).render(name=server.app.datastore().name(), **values)
    return HTMLResponse(page, headers=PRIVATE)


@router.get("/")
def campaign_page(
    server: Server, show: Shown = "queue", search: str = "", page: Annotated[int, Query(ge=1, le=10**6)] = 1
) -> HTMLResponse:
    campaign, overview = server.campaign, Overview(server.campaign.workspace)
    listed, has_more = overview.listed(show, search.strip(), page)
    refused = "SELECT * FROM history WHERE action = 'SEG refused' AND NOT EXISTS (SELECT 1 FROM history AS later "
    refused += "WHERE later.case_id IS history.case_id AND later.id > history.id) ORDER BY id DESC LIMIT 3"
    last = next(reversed(server.supervisor.training.all()), None)
    return _page(
        server,
        "campaign.html",
        status=status(campaign.workspace, served=True),
        is_training=bool(server.supervisor.training.active()),
        is_scoring=bool(server.supervisor.scoring.active()),
        task_error=last and last.error,
        refused=campaign.workspace.db.rows(refused),
        listing={"cases": listed, "has_more": has_more, "show": show, "search": search, "page": page},
        points=overview.points(),
        versions=campaign.versions()[::-1],
        schedules=schedules.listed(campaign.workspace),
        runs=schedules.runs(campaign.workspace, 5),
    )


@router.get("/case")
def case_page(server: Server, image: str) -> HTMLResponse:
    workspace, preview, problem = server.campaign.workspace, None, None
    cases.get_case(workspace, image)
    try:
        preview = server.previews.of(image)
    except AsfosdaError as error:
        problem = str(error)
    case, history = Overview(workspace).case(image), server.campaign.history(case=image, limit=10)
    classes = workspace.settings.labels
    return _page(server, "case.html", case=case, preview=preview, problem=problem, classes=classes, history=history)


@router.get("/slice")
def picture(server: Server, image: str, index: int, layer: Layer | None = None) -> Response:
    return Response(server.previews.of(image).picture(index, layer), media_type="image/png", headers=PRIVATE)


@router.get("/page.{kind}")
def asset(kind: Literal["css", "js"]) -> Response:
    media_type = "text/css" if kind == "css" else "text/javascript"
    return Response((FILES / f"page.{kind}").read_bytes(), media_type=media_type, headers={"Cache-Control": "no-cache"})
