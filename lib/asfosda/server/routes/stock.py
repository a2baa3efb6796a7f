"""The routes of MONAI Label that are safe as they are. Any route not listed here or written by us does not exist."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from monailabel.config import settings
from monailabel.endpoints import datastore, info, login, model, ohif
from monailabel.endpoints.logs import get_logs

from asfosda.server.routes.common import ADMIN, Server

router = APIRouter()

Endpoint = Callable[..., Coroutine[Any, Any, Any]]
KEPT = (
    (info, {"GET"}),
    (model, {"GET"}),
    (ohif, {"GET"}),
    (datastore, {"GET", "HEAD", "DELETE"}),
    (login, {"GET", "POST"} if settings.MONAI_LABEL_AUTH_ENABLE else set()),
)


def _in_thread(endpoint: Endpoint) -> Endpoint:
    """Stock endpoints are declared async but block, which would hold up every other request."""

    @functools.wraps(endpoint)
    async def threaded(**arguments: Any) -> Any:
        return await run_in_threadpool(lambda: asyncio.run(endpoint(**arguments)))

    return threaded


for module, methods in KEPT:
    for route in module.router.routes:
        if route.methods <= methods and route.path != "/datastore/dataset":
            shown = {"summary": route.summary, "tags": route.tags, "include_in_schema": route.include_in_schema}
            router.add_api_route(route.path, _in_thread(route.endpoint), methods=route.methods, **shown)


@router.get("/logs/", dependencies=ADMIN, tags=["Others"])
def logs(server: Server, lines: int = 300) -> Any:
    """The end of this campaign's log, as plain text."""
    return get_logs(str(server.campaign.workspace.log_file), min(lines, 10**6), html=False, text=True, refresh=0)


@router.api_route("/model/{name}", methods=["PUT", "DELETE"], include_in_schema=False)
def change_model(name: str) -> None:
    raise HTTPException(403, "Model versions never change. Train a new one, or use POST /asfosda/rollback.")
