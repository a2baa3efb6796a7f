"""The web application that answers in place of MONAI Label's stock one."""

from pathlib import Path
from typing import Any

import monailabel.endpoints
from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from monailabel.config import settings

from asfosda.campaign import Campaign
from asfosda.campaign.previews import Previews
from asfosda.errors import EXPECTED, AsfosdaError, BusyError, NotFoundError, PacsError, TooLargeError, explain
from asfosda.server.guard import Guard
from asfosda.server.routes import campaign as own
from asfosda.server.routes import dicomweb, inference, labeling, page, stock, work
from asfosda.server.routes.common import Parts
from asfosda.server.supervisor import Supervisor

STATUS_CODES = {NotFoundError: 404, TooLargeError: 413, BusyError: 429, PacsError: 502, AsfosdaError: 400}
INSUFFICIENT_STORAGE = 507


def install(app: Any, campaign: Campaign, supervisor: Supervisor) -> None:
    """Send every request of the running server through the guard to our routes."""
    from monailabel.app import app as stock_server

    api = FastAPI(title="ASFOSDA on MONAI Label", version=app.version, docs_url="/", redoc_url=None)
    api.state.parts = Parts(app, campaign, supervisor, Previews(campaign.workspace, campaign.segmenter))
    for routes in (labeling, inference, work, own, page, dicomweb, stock):
        api.include_router(routes.router, prefix=settings.MONAI_LABEL_API_STR)
    api.mount("/static", StaticFiles(directory=Path(monailabel.endpoints.__file__).parent / "static"))
    for kind in EXPECTED:
        api.add_exception_handler(kind, _answer)
    origins = [str(origin).rstrip("/") for origin in settings.MONAI_LABEL_CORS_ORIGINS]
    api.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    stock_server.middleware_stack = Guard(api, campaign.workspace, origins)


async def _answer(_request: Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in STATUS_CODES.items() if isinstance(error, kind)), INSUFFICIENT_STORAGE)
    return JSONResponse({"detail": explain(error)}, status)
