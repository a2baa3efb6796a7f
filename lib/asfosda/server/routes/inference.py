"""Inference on a case, on an uploaded scan, or on a scan that Slicer keeps in a session."""

import re
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, BackgroundTasks, Form, UploadFile
from monailabel.endpoints.infer import send_response

from asfosda.campaign.label_index import ORIGINAL
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.server.routes.common import USER, Server, named_task, parse_params, received, upload_name
from asfosda.server.tasks import MODEL
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import extension
from asfosda.volumes.reading import read_grid

router = APIRouter(dependencies=USER, tags=["Infer"])

PATH_PARAMS = {"image", "label", "image_path", "session", "model_filename", "result_file"}


@router.post("/infer/{model}")
def infer(
    server: Server,
    afterwards: BackgroundTasks,
    model: str,
    image: str = "",
    session_id: str = "",
    params: Annotated[str, Form()] = "{}",
    file: UploadFile | None = None,
    output: Literal["all", "image", "json"] = "all",
) -> Any:
    """The mask on the scan's own grid. `image` is a case id, never a path."""
    task, options = named_task(server.app._infers, model, "model"), parse_params(params)
    if refused := PATH_PARAMS & set(options):
        raise AsfosdaError(f"params cannot set {min(refused)!r}. Name a case with ?image=, or upload a file.")
    if options.get("save_label") and (
        options.get("label_tag", ORIGINAL) != ORIGINAL or file or session_id or model != MODEL
    ):
        raise AsfosdaError(f"A prediction can only be saved for a case, under the tag {ORIGINAL!r}.")
    workspace = server.campaign.workspace
    with ExitStack() as stack:
        if session_id:
            options |= {"image": _session_file(workspace, session_id), "image_name": "The session's scan"}
        elif file:
            options |= {"image": stack.enter_context(received(workspace, file)), "image_name": upload_name(file)}
        elif image:
            options |= {"image": image}
        else:
            raise AsfosdaError("Name a case with ?image=, or upload a file.")
        path, details = task(options)
    if options.get("save_label"):
        server.app.datastore().save_label(image, path, ORIGINAL, {"model": model, "params": details})
    return send_response(None, {"file": path, "params": details}, output, afterwards)


@router.put("/session/")
def create_session(server: Server, files: list[UploadFile]) -> dict[str, Any]:
    """Keep one scan for an hour after its last use, without adding it to the campaign."""
    if len(files) != 1:
        raise AsfosdaError(f"A session holds one scan, not {len(files)} files.")
    session_id = uuid.uuid4().hex
    with received(server.campaign.workspace, files[0]) as path:
        read_grid(path, upload_name(files[0]), channels=server.campaign.workspace.channels)
        path.rename(path.with_name(f"session-{session_id}{extension(path.name)}"))
    return {"session_id": session_id, "session_info": {"name": session_id}}


@router.get("/session/{session_id}")
def get_session(server: Server, session_id: str) -> dict[str, str]:
    _session_file(server.campaign.workspace, session_id)
    return {"name": session_id}


@router.delete("/session/{session_id}")
def remove_session(server: Server, session_id: str) -> dict[str, str]:
    _session_file(server.campaign.workspace, session_id).unlink()
    return {"name": session_id}


def _session_file(workspace: Workspace, session_id: str) -> Path:
    for path in workspace.uploads.glob(f"session-{session_id}.*") if re.fullmatch("[0-9a-f]{32}", session_id) else ():
        path.touch()
        return path
    raise NotFoundError(f"There is no session {session_id!r}. It may have expired: open the scan again.")
