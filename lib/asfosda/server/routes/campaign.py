"""The app's own routes, under /asfosda/. Cases are named in the query, because an id may hold slashes."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from asfosda.campaign import schedules
from asfosda.campaign.timing import Rule
from asfosda.query.strategies import DEFAULT
from asfosda.server.caller import acting, caller_name
from asfosda.server.routes.common import ADMIN, ANNOTATOR, USER, Server
from asfosda.store.settings import validated

router = APIRouter(prefix="/asfosda", tags=["ASFOSDA"])
Limit = Annotated[int, Query(ge=1, le=100_000)]


@router.get("/status", dependencies=USER)
def status(server: Server) -> dict[str, Any]:
    """The same report as `asfosda status --json`."""
    return server.campaign.status()


@router.get("/queue", dependencies=USER)
def queue(server: Server, n: Limit = 10, strategy: str = DEFAULT) -> list[dict[str, Any]]:
    """The next cases with their reasons, without leasing them."""
    return [asdict(pick) for pick in server.campaign.next(n, strategy=strategy)]


@router.get("/history", dependencies=USER)
def history(server: Server, image: str | None = None, limit: Limit = 100) -> list[dict[str, Any]]:
    return server.campaign.history(case=image, limit=limit)


@router.post("/cases/skip", dependencies=ANNOTATOR)
def skip(server: Server, image: str) -> dict[str, str]:
    """End a case's lease and send it to the back of the queue."""
    acting(server.campaign).skip(image)
    return {"id": image}


@router.post("/cases/front", dependencies=ANNOTATOR)
@router.post("/cases/reopen", dependencies=ANNOTATOR)
def put_first(server: Server, image: str) -> dict[str, str]:
    """Offer a case next. A labelled case comes with its saved label."""
    acting(server.campaign).put_first(image)
    return {"id": image}


@router.post("/cases/exclude", dependencies=ANNOTATOR)
def exclude(server: Server, image: str, reason: str) -> dict[str, str]:
    acting(server.campaign).exclude(image, reason)
    return {"id": image}


@router.post("/cases/test", dependencies=ANNOTATOR)
def set_aside(server: Server, image: str) -> dict[str, str]:
    """Make a case a test case, which nothing trains on."""
    acting(server.campaign).set_aside(image)
    return {"id": image}


@router.post("/cases/include", dependencies=ANNOTATOR)
def include(server: Server, image: str) -> dict[str, str]:
    """Return an excluded case or a test case to ordinary use."""
    acting(server.campaign).include(image)
    return {"id": image}


@router.post("/cases/mark", dependencies=ANNOTATOR)
def mark(server: Server, image: str, draft: bool = False, complete: str | None = None) -> dict[str, Any]:
    """Make a saved label a draft, final for the comma-separated classes `complete`, or final for all."""
    stored = acting(server.campaign).mark(image, draft=draft, complete=complete)
    server.supervisor.nudge()
    return stored


@router.get("/versions", dependencies=USER)
def versions(server: Server) -> list[dict[str, Any]]:
    return server.campaign.versions()


@router.post("/rollback", dependencies=ADMIN)
def roll_back(server: Server, version: int | None = None) -> dict[str, Any]:
    """Serve `version`, or the one before the served one."""
    return acting(server.campaign).roll_back(version)


@router.post("/schedules", dependencies=ADMIN, status_code=201)
def add_schedule(server: Server, rule: dict[str, Any]) -> dict[str, Any]:
    """Give one of `cron` (with `timezone`), `interval` and `after_labels`. `steps` and `name` are optional."""
    number = server.supervisor.clock.add(validated(Rule, rule), caller_name())
    return schedules.get(server.campaign.workspace, number)


@router.get("/schedules", dependencies=USER)
def list_schedules(server: Server) -> list[dict[str, Any]]:
    return schedules.listed(server.campaign.workspace)


@router.get("/schedules/{number}", dependencies=USER)
def get_schedule(server: Server, number: int) -> dict[str, Any]:
    return schedules.get(server.campaign.workspace, number)


@router.delete("/schedules/{number}", dependencies=ADMIN)
def remove_schedule(server: Server, number: int) -> dict[str, int]:
    server.supervisor.clock.remove(number, caller_name())
    return {"id": number}


@router.get("/runs", dependencies=USER)
def scheduled_runs(server: Server, limit: Limit = 100) -> list[dict[str, Any]]:
    """What became of each firing, newest first."""
    return schedules.runs(server.campaign.workspace, limit)
