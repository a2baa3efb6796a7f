"""What the routes share."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request, UploadFile
from monailabel.config import settings
from monailabel.endpoints.user.auth import RBAC

from asfosda.campaign import Campaign
from asfosda.campaign.previews import Previews
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.server.supervisor import Supervisor
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import EXTENSIONS, extension

# MONAI Label's roles. They apply when its own Keycloak login is switched on.
USER = [Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_USER))]
ANNOTATOR = [Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_ANNOTATOR))]
ADMIN = [Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_ADMIN))]


@dataclass(frozen=True)
class Parts:
    app: Any
    campaign: Campaign
    supervisor: Supervisor
    previews: Previews


async def _parts(request: Request) -> Parts:
    return request.app.state.parts


Server = Annotated[Parts, Depends(_parts)]


def named_task(tasks: dict[str, Any], name: str, kind: str) -> Any:
    if name not in tasks:
        raise NotFoundError(f"There is no {kind} {name!r}. This server has: {', '.join(tasks) or 'none'}.")
    return tasks[name]


def parse_params(text: str) -> dict[str, Any]:
    """The JSON object that MONAI Label clients send as a form field."""
    try:
        params = json.loads(text or "{}")
        json.dumps(params, allow_nan=False, ensure_ascii=False).encode()  # What is stored must go out as JSON again.
    except ValueError, RecursionError:
        params = None
    if not isinstance(params, dict):
        raise AsfosdaError(f"params must be a JSON object, not {text[:80]!r}.")
    return params


def upload_name(upload: UploadFile) -> str:
    """The last part of an upload's file name. MONAI Label's client sends the whole path."""
    return (upload.filename or "upload.nii.gz").replace("\\", "/").rpartition("/")[2]


@contextmanager
def received(workspace: Workspace, upload: UploadFile) -> Iterator[Path]:
    """The upload as a file in the workspace, under a name of ours, until the block ends."""
    name = upload_name(upload)
    if extension(name) not in EXTENSIONS:
        raise AsfosdaError(f"{name} is not in a supported format. Save it as one of {', '.join(EXTENSIONS)}.")
    workspace.uploads.mkdir(exist_ok=True)
    path = workspace.uploads / f"upload-{uuid.uuid4().hex}{extension(name)}"
    try:
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        yield path
    finally:
        path.unlink(missing_ok=True)
