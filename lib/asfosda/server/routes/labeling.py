"""Next sample, and the uploads of labels and scans."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Form, UploadFile
from fastapi.responses import FileResponse

from asfosda.campaign.label_index import FINAL
from asfosda.server.routes.common import ANNOTATOR, USER, Server, parse_params, received, upload_name
from asfosda.server.tasks import Query

router = APIRouter()
Params = Annotated[str, Form()]


@router.post("/activelearning/{strategy}", dependencies=USER, tags=["ActiveLearning"])
def next_sample(server: Server, strategy: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
    """Lease the next case to label, and say why it was picked. An empty object means that there are no more."""
    sample = Query(server.campaign, strategy)(params or {}, server.app.datastore())
    server.supervisor.queue_moved.set()
    return sample


@router.put("/datastore/label", dependencies=ANNOTATOR, tags=["Datastore"])
def save_label(
    server: Server, image: str, label: UploadFile, params: Params = "{}", tag: str = FINAL
) -> dict[str, Any]:
    """Check and store a label. `params` may hold `label_info`, `draft` and `complete`."""
    with received(server.campaign.workspace, label) as file:
        stored = server.app.datastore().submit(image, file, tag or FINAL, parse_params(params), upload_name(label))
    server.supervisor.nudge()
    return {"image": image, "label": image, **stored}


@router.put("/datastore/", dependencies=ANNOTATOR, include_in_schema=False)
@router.put("/datastore/image", dependencies=ANNOTATOR, tags=["Datastore"])
def add_image(server: Server, file: UploadFile, image: str = "", params: Params = "{}") -> dict[str, str]:
    """Check a scan and add it to the studies folder. An existing scan is never replaced."""
    with received(server.campaign.workspace, file) as path:
        return {"image": server.app.datastore().add_image(image or upload_name(file), str(path), parse_params(params))}


@router.put("/datastore/image/info", dependencies=ANNOTATOR, tags=["Datastore"])
def update_image_info(server: Server, image: str, info: Params = "{}") -> None:
    server.app.datastore().update_image_info(image, parse_params(info))


@router.put("/datastore/label/info", dependencies=ANNOTATOR, tags=["Datastore"])
def update_label_info(server: Server, label: str, tag: str, info: Params = "{}") -> None:
    server.app.datastore().update_label_info(label, tag, parse_params(info))


@router.get("/datastore/dataset", dependencies=ANNOTATOR, tags=["Datastore"])
def download_dataset(server: Server, afterwards: BackgroundTasks, limit_cases: int | None = None) -> FileResponse:
    """The labelled scans and their labels, as a ZIP archive."""
    path = Path(server.app.datastore().get_dataset_archive(limit_cases))
    afterwards.add_task(path.unlink)
    return FileResponse(path, filename="dataset.zip")
