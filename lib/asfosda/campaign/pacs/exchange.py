"""Labels as DICOM SEG, to and from the PACS. docs/viewers.md says which SEG counts as a label."""

import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydicom import Dataset

from asfosda.campaign import labeling
from asfosda.campaign.cases import scan_path
from asfosda.campaign.label_index import FINAL, label_row
from asfosda.campaign.pacs.client import Pacs
from asfosda.campaign.pacs.series import PACS, series_of
from asfosda.errors import AsfosdaError, NotFoundError, UnavailableError
from asfosda.store import files
from asfosda.store.classes import among, numbered, without
from asfosda.store.workspace import Workspace
from asfosda.volumes import seg as segs
from asfosda.volumes.dicom import is_localiser
from asfosda.volumes.masks import write_mask
from asfosda.volumes.reading import read_grid

LAST_LOOK = "pacs_last_look"
ZONES_APART = 26 * 3600


def source_images(pacs: Pacs, series: sqlite3.Row) -> list[Dataset]:
    return [image for image in pacs.headers(series["study"], series["uid"]) if not is_localiser(image)]


def send_label(workspace: Workspace, pacs: Pacs, series: sqlite3.Row) -> None:
    """Each revision is a series of its own, because a PACS never changes what it has stored."""
    row, label = labeling.stored_label(workspace, series["uid"])
    uid, time = segs.derived_uid(series["uid"], row["digest"], row["stamp"]), _saved_at(row)
    seg = segs.make_seg(
        *(source_images(pacs, series), label, workspace.settings.labels, row["complete"]),
        series_uid=uid,
        description=f"ASFOSDA label, {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC",
        time=datetime.fromtimestamp(time, UTC),
    )
    pacs.store(seg)
    with workspace.db.transaction():
        workspace.db.put("segs", uid=uid, instances=1, case_id=series["uid"], digest=row["digest"])
        workspace.db.log(PACS, "label stored as SEG", series["uid"], series=uid)


def _saved_at(label: sqlite3.Row) -> float:
    return files.written(label["stamp"]) / 1e9


def submit_seg(workspace: Workspace, seg: Dataset, who: str) -> dict[str, Any]:
    """Store a SEG as the label of the series that it refers to. It speaks for the classes that it has segments for."""
    case_id, classes = segs.referenced_series(seg), workspace.settings.labels
    if case_id is None or not series_of(workspace, case_id):
        raise NotFoundError("That is not a SEG of a series in this campaign.")
    _refuse_automatic(seg)
    grid = read_grid(scan_path(workspace, case_id))
    label = grid.holding(segs.read_seg(seg, grid, classes))
    with workspace.scratch(".nii") as file:
        write_mask(file, label, classes)
        return labeling.submit(workspace, case_id, file, who, complete=among(classes, segs.segment_names(seg)))


def take_labels(workspace: Workspace, case_id: str, found: Sequence[Dataset]) -> int:
    """Of the SEGs that the PACS has newly shown for a case, take the latest that counts. Returns 1 if one did."""
    db, taken = workspace.db, 0
    for seg in sorted(found, key=segs.made_at, reverse=True):
        record = {"uid": seg.SeriesInstanceUID, "case_id": case_id}
        with db.transaction():  # So that no label is submitted between the comparison and the replacement.
            try:
                _refuse_foreign(workspace, seg)
                if not taken and _is_later(workspace, seg, case_id):
                    submit_seg(workspace, seg, PACS)
                    record["digest"], taken = label_row(workspace, case_id, FINAL)["digest"], 1  # type: ignore[index]
            except UnavailableError:
                raise
            except AsfosdaError as error:
                record["problem"] = str(error)
            if "digest" in record or not db.row("SELECT 1 FROM segs WHERE uid = ? AND digest NOT NULL", record["uid"]):
                db.put("segs", **record)
    return taken


def _refuse_automatic(seg: Dataset) -> None:
    if segs.is_automatic(seg):
        raise AsfosdaError("The SEG is marked as a model's own output.")


def _refuse_foreign(workspace: Workspace, seg: Dataset) -> None:
    classes = workspace.settings.labels
    _refuse_automatic(seg)
    if not segs.is_ours(seg) and (lacking := without(classes, segs.segment_names(seg))):
        raise AsfosdaError(f"It has no segment called {lacking[0]!r}, and the classes are {numbered(classes)}.")


def _is_later(workspace: Workspace, seg: Dataset, case_id: str) -> bool:
    """Another tool's clock may be in any zone. Within that much, its SEG dates from the last look that missed it."""
    label, made = label_row(workspace, case_id, FINAL), segs.made_at(seg)
    arrived = 0.0 if segs.is_ours(seg) else workspace.db.get(LAST_LOOK) or 0.0
    if not made or arrived - made < ZONES_APART:
        made = max(made, arrived)
    return label is None or made > _saved_at(label) + 1e-3
