"""What the campaign knows about its PACS without asking it. A series is the case whose id is its UID."""

import sqlite3
from pathlib import Path
from urllib.parse import urlsplit

from asfosda.errors import AsfosdaError
from asfosda.store.workspace import Workspace

ADDRESS, TROUBLE = "pacs", "pacs_trouble"
MIRROR = "studies"
PACS = "PACS"
"""Who did it, in the history."""
TAGS: tuple[str, ...] = ("StudyInstanceUID", "SeriesInstanceUID", "Modality", "SeriesDescription", "SeriesNumber")
TAGS += ("PatientID", "PatientName", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber")
TAGS += ("NumberOfSeriesRelatedInstances",)
MAX_SEGMENT_NAME = 64
UNSENT = (
    "FROM labels JOIN series ON uid = case_id WHERE tag = 'final' AND labels.problem IS NULL AND digest IS NOT "
    "(SELECT digest FROM segs WHERE case_id = labels.case_id AND digest IS NOT NULL ORDER BY rowid DESC LIMIT 1)"
)
"""The labels that differ from the last one that the PACS got for their series."""


def is_url(studies: str | Path) -> bool:
    return "://" in str(studies)


def checked_url(url: str) -> str:
    """No error repeats the URL, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in url or "?" in url:
        raise AsfosdaError(
            "The PACS's URL holds a user name or a query. A command line is visible to others and gets logged, so "
            "give credentials in ASFOSDA_PACS_USERNAME and ASFOSDA_PACS_PASSWORD, or in ASFOSDA_PACS_TOKEN."
        )
    if not is_valid:
        raise AsfosdaError("The PACS's URL is not valid. Give its DICOMweb root, as in https://pacs:8042/dicom-web.")
    return parts.geturl().rstrip("/")


def mirror_in(workspace: Path | None) -> Path:
    if workspace is None:
        raise AsfosdaError("A campaign on a PACS needs a folder for its labels and models. Name one as its workspace.")
    return workspace.expanduser().resolve() / MIRROR


def refuse_unfit_names(classes: tuple[str, ...]) -> None:
    if unfit := [name for name in classes if len(name) > MAX_SEGMENT_NAME or "\\" in name]:
        raise AsfosdaError(
            f"The class name {unfit[0]!r} does not fit DICOM. "
            f"Use at most {MAX_SEGMENT_NAME} characters and no backslash."
        )


def address(workspace: Workspace) -> str | None:
    """The DICOMweb URL, or None for a campaign on a folder."""
    return workspace.db.get(ADDRESS)


def series_of(workspace: Workspace, case_id: str | None) -> sqlite3.Row | None:
    return workspace.db.row("SELECT * FROM series WHERE uid = ?", case_id)


def patient_of(workspace: Workspace, case_id: str | None) -> str | None:
    return workspace.db.value("SELECT patient FROM series WHERE uid = ?", case_id)


def title(tags: dict[str, str]) -> str:
    return " · ".join(filter(None, map(tags.get, ("PatientID", "StudyDate", "Modality", "SeriesDescription"))))


def summary(workspace: Workspace) -> dict[str, object] | None:
    if not (url := address(workspace)):
        return None
    db = workspace.db
    return {
        "url": url,
        "to_fetch": db.value("SELECT count(*) FROM series WHERE fetched IS NOT instances"),
        "to_send": db.value(f"SELECT count(*) {UNSENT}") if workspace.settings.send_labels else 0,
        "trouble": db.get(TROUBLE) or [],
    }


def left_out(workspace: Workspace) -> list[str]:
    """The series and the SEGs that are not used, each with its reason."""
    series = workspace.db.rows("SELECT uid, tags, problem FROM series WHERE problem IS NOT NULL ORDER BY uid")
    segs = workspace.db.rows("SELECT uid, case_id, problem FROM segs WHERE problem IS NOT NULL ORDER BY uid")
    return [
        *(f"The series {uid} ({title(tags)}) {problem}." for uid, tags, problem in series),
        *(f"The SEG {uid} is not the label of {case_id}. {problem}" for uid, case_id, problem in segs),
    ]
