"""Starting, watching and stopping training, scoring and batch inference, at MONAI Label's addresses."""

from typing import Any, Literal

from fastapi import APIRouter, HTTPException

from asfosda.campaign.campaign import ScoreOptions, TrainOptions
from asfosda.campaign.label_index import ORIGINAL
from asfosda.errors import AsfosdaError, BusyError, NotFoundError
from asfosda.server.lanes import Lane, Task
from asfosda.server.routes.common import ADMIN, ANNOTATOR, USER, Server, named_task
from asfosda.server.tasks import MODEL, SCORING
from asfosda.store.settings import validated

router = APIRouter()

Params = dict[str, Any] | None
# Viewers and stock scripts send these with every request. The device is a setting of the campaign.
IGNORED = {"client_id", "model", "name", "device", "gpus", "multi_gpu"}


def _gpus(params: Params) -> dict[str, Any]:
    """As in MONAI Label, `gpus` counts only with `multi_gpu`."""
    wanted = str((params or {}).get("multi_gpu")).lower() in ("true", "1")
    return {"gpus": (params or {}).get("gpus") or "all"} if wanted else {}


@router.post("/train/{model}", dependencies=ADMIN, tags=["Train"])
def train(server: Server, model: str, params: Params = None, run_sync: bool = False, enqueue: bool = False) -> Any:
    """Train and publish a version. During the warm-up the request is queued.

    It takes `steps`, `serve_if_worse`, and `multi_gpu` with `gpus`.
    """
    named_task(server.app._trainers, model, "trainer")
    given = {key: value for key, value in (params or {}).items() if key not in IGNORED and value not in ("auto", "")}
    options = validated(TrainOptions, given | _gpus(params)).model_dump(exclude_defaults=True)
    server.campaign.refresh()
    return _reply(server.supervisor.train(options, enqueue=enqueue), wait=run_sync)


@router.post("/train/", dependencies=ADMIN, include_in_schema=False)
def train_all(server: Server, params: Params = None, run_sync: bool = False) -> dict[str, Any]:
    """OHIF's "Update Model", which nests each trainer's options under its name."""
    flat = dict(params or {})
    nested = flat.pop(MODEL, None)
    result = train(server, MODEL, flat | (nested if isinstance(nested, dict) else {}), run_sync)
    return {MODEL: {"result": result, "detail": None}}


@router.post("/scoring/{method}", dependencies=ANNOTATOR, tags=["Scoring"])
def score(server: Server, method: str, params: Params = None, run_sync: bool = False) -> Any:
    """Score the cases that the served model has not. The server also does this by itself."""
    named_task(server.app._scoring_methods, method, "scoring method")
    options = validated(ScoreOptions, _gpus(params)).model_dump(exclude_defaults=True)
    return _reply(server.supervisor.score(**options), wait=run_sync)


@router.post("/scoring/", dependencies=ANNOTATOR, include_in_schema=False)
def score_all(server: Server, params: Params = None, run_sync: bool = False) -> dict[str, Any]:
    return {SCORING: {"result": score(server, SCORING, params, run_sync), "detail": None}}


@router.post("/batch/infer/{model}", dependencies=ADMIN, tags=["Infer"])
def batch_infer(
    server: Server,
    model: str,
    images: Literal["all", "labeled", "unlabeled"] = "all",
    params: Params = None,
    run_sync: bool = False,
) -> Any:
    """Store the served model's masks under the tag `original`."""
    named_task({MODEL: None}, model, "model for batch inference")
    if (params or {}).get("label_tag", ORIGINAL) != ORIGINAL or {"image", "images"} & set(params or {}):
        raise AsfosdaError(f"Batch inference takes its cases from ?images=, and saves under the tag {ORIGINAL!r} only.")
    if server.supervisor.batch.active():
        raise BusyError("Batch inference is already running.")
    return _reply(server.supervisor.batch.submit(Task({"model": model, "images": images})), wait=run_sync)


def _reply(task: Task, *, wait: bool) -> Any:
    if not wait:
        return task.record()
    task.ended.wait()
    if task.status != "DONE":
        raise HTTPException(409 if task.status == "STOPPED" else 500, task.error or "The task was stopped.")
    return task.result


def _add_status_and_stop(path: str, lane_name: str, tag: str, stoppers: list[Any]) -> None:
    @router.get(path, dependencies=USER, tags=[tag], name=f"{lane_name} status")
    def status(server: Server, all: bool = False, check_if_running: bool = False) -> Any:
        """The running task, or else the last. Slicer takes any status but RUNNING to mean that the work is over."""
        lane: Lane = getattr(server.supervisor, lane_name)
        shown = lane.active()[:1] or ([] if check_if_running else lane.all()[-1:])
        if not shown:
            raise NotFoundError(f"No {lane_name} task {'is running' if check_if_running else 'has run yet'}.")
        return [task.record() for task in lane.all()] if all and not check_if_running else shown[0].record()

    @router.delete(path, dependencies=stoppers, tags=[tag], name=f"stop {lane_name}")
    def stop(server: Server) -> Any:
        """Stop the running task and cancel those that wait."""
        task = getattr(server.supervisor, lane_name).stop()
        return task and task.record()


_add_status_and_stop("/train/", "training", "Train", ADMIN)
_add_status_and_stop("/scoring/", "scoring", "Scoring", ANNOTATOR)
_add_status_and_stop("/batch/infer", "batch", "Infer", ADMIN)
