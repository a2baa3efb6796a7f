"""What the bundled OHIF asks of `/proxy/dicom`. It reaches the campaign's series and nothing else in the PACS."""

import email
import io
import logging
import re
import uuid
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import pydicom
from fastapi import APIRouter, Body, Depends, Header, Query, Request
from fastapi.responses import Response, StreamingResponse
from pydicom.errors import InvalidDicomError
from starlette.background import BackgroundTask

from asfosda.campaign.pacs import catalogue
from asfosda.campaign.pacs.client import Pacs
from asfosda.campaign.pacs.cohort import is_uid
from asfosda.campaign.pacs.exchange import submit_seg
from asfosda.campaign.pacs.series import address
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.server.caller import caller_name
from asfosda.server.routes.common import ANNOTATOR, USER, Server
from asfosda.server.routes.page import FILES
from asfosda.store.workspace import Workspace
from asfosda.volumes.seg import referenced_series

logger = logging.getLogger(__name__)

Service = Literal["qido", "wado", "stow"]
OF_A_SERIES = re.compile(r"(metadata|instances(/\d[\d.]*(/(metadata|rendered|frames/[\d,]+|bulk/\w[\w/]*))?)?)?")
CHUNK_BYTES = 1 << 20


def _on_a_pacs(server: Server) -> None:
    if not address(server.campaign.workspace):
        raise NotFoundError("OHIF needs DICOMweb, and this campaign is on a folder. Use 3D Slicer with it.")


router = APIRouter(dependencies=USER, include_in_schema=False)
proxy = APIRouter(prefix="/proxy/dicom/{service}/studies", dependencies=[Depends(_on_a_pacs)])


@router.get("/ohif/app-config.js")
def ohif_config() -> Response:
    bundled = resources.files("monailabel.endpoints") / "static" / "ohif" / "app-config.js"
    content = bundled.read_bytes() + (FILES / "ohif-config.js").read_bytes()
    return Response(content, media_type="text/javascript", headers={"Cache-Control": "no-cache"})


@proxy.get("")
def studies(
    server: Server,
    service: Service,
    request: Request,
    limit: Annotated[int, Query(ge=0)] = 1000,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> list[Any]:
    return catalogue.list_studies(server.campaign.workspace, request.query_params, limit, offset)


@proxy.get("/{study}/series")
def series_list(server: Server, service: Service, study: str) -> list[Any]:
    return [catalogue.as_json(row["tags"]) for row in catalogue.shown_series(server.campaign.workspace, study)]


@proxy.get("/{study}/metadata")
def study_metadata(server: Server, service: Service, study: str) -> list[Any]:
    workspace, documents = server.campaign.workspace, []
    for series in catalogue.shown_series(workspace, study):
        slices = catalogue.in_export_order(Pacs(workspace).metadata(study, series["uid"]))
        documents += [*slices, catalogue.starting_header(series, slices)]
    return documents


@proxy.get("/{study}/series/{uid}/{rest:path}")
def retrieve(
    server: Server, service: Service, study: str, uid: str, rest: str, accept: Annotated[str, Header()] = "*/*"
) -> Response:
    workspace = server.campaign.workspace
    for series in catalogue.series_in(workspace, study):
        if uid == series["uid"] and OF_A_SERIES.fullmatch(rest):
            reply = Pacs(workspace).stream(f"studies/{study}/series/{uid}/{rest}".rstrip("/"), accept)
            kind = reply.headers.get("Content-Type")
            return StreamingResponse(
                reply.iter_content(CHUNK_BYTES), media_type=kind, background=BackgroundTask(reply.close)
            )
        if uid == catalogue.starting_uid(series):
            content = io.BytesIO()
            catalogue.starting_seg(workspace, server.campaign.segmenter, series).save_as(content)
            return _one_instance(content.getvalue())
    if is_uid(uid) and (exported := _exported(workspace, uid)).exists():
        return _one_instance(exported.read_bytes())
    raise NotFoundError(f"This campaign has no series {uid!r}, or no such part of it.")


def _exported(workspace: Workspace, series_uid: str) -> Path:
    """OHIF lists what it has exported, and fetches that when it is opened. Housekeeping removes it after an hour."""
    return workspace.uploads / f"seg-{series_uid}.dcm"


def _one_instance(content: bytes) -> Response:
    boundary = uuid.uuid4().hex
    body = b"--%b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n--%b--" % (
        boundary.encode(),
        content,
        boundary.encode(),
    )
    kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
    return Response(body, media_type=kind, headers={"Cache-Control": "no-store"})


@proxy.post("", dependencies=ANNOTATOR)
@proxy.post("/{study}", dependencies=ANNOTATOR)
def store(
    server: Server, service: Service, body: Annotated[bytes, Body()], content_type: Annotated[str, Header()]
) -> dict[str, Any]:
    """Take an exported SEG as its series' label. The PACS then gets that label as it gets any other."""
    workspace = server.campaign.workspace
    parts = email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body).walk()
    contents = [part.get_payload(decode=True) for part in parts if not part.is_multipart()]
    try:
        (content,) = contents
        seg = pydicom.dcmread(io.BytesIO(content))  # type: ignore[arg-type]
    except InvalidDicomError, ValueError, OSError, EOFError:
        raise AsfosdaError("Store one DICOM SEG at a time.") from None
    uid = str(seg.get("SeriesInstanceUID"))
    try:
        stored = submit_seg(workspace, seg, caller_name("OHIF"))
    except AsfosdaError as error:  # OHIF's Upload shows no reason, so the campaign page has to.
        workspace.db.log(caller_name("OHIF"), "SEG refused", referenced_series(seg), reason=str(error))
        logger.warning("A SEG was refused: %s", error)
        raise
    if is_uid(uid):
        _exported(workspace, uid).write_bytes(content)  # type: ignore[arg-type]
    server.supervisor.nudge()
    logger.info("Took a SEG as the label of %s", stored["id"])
    item = catalogue.dataset_of({f"Referenced{key}": seg.get(key) for key in ("SOPClassUID", "SOPInstanceUID")})
    return catalogue.as_json({"ReferencedSOPSequence": [item]})


router.include_router(proxy)
