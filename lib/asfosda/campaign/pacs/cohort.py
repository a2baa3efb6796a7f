"""Which series of the PACS belong to the campaign."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from asfosda.campaign.pacs.client import Pacs
from asfosda.campaign.pacs.series import PACS, TAGS
from asfosda.errors import AsfosdaError, NotFoundError, TooLargeError
from asfosda.store.settings import Settings
from asfosda.store.workspace import Workspace

MODALITIES = ("CT", "MR")
MAX_SERIES = 10_000
STOCK_FILTER = "MONAI_LABEL_DICOMWEB_SEARCH_FILTER"
STOCK_DEFAULT = {"Modality": "CT"}
"""MONAI Label's launcher exports this when nobody has set its filter."""
UID = re.compile(r"\d+(\.\d+)+")


def is_uid(text: str) -> bool:
    """A UID becomes a file name and a part of URLs."""
    return len(text) <= 64 and text.isascii() and bool(UID.fullmatch(text))


def tags_of(series: Dataset) -> dict[str, str]:
    return {keyword: str(series.get(keyword) or "") for keyword in TAGS}


def listed_uids(series: str) -> list[str]:
    """The UIDs in the setting `series` or, if that is a path, in its file."""
    text, where = series, "The setting 'series'"
    if Path(series).is_absolute():
        try:
            text, where = Path(series).read_text(encoding="utf-8-sig"), series
        except UnicodeDecodeError:
            raise AsfosdaError(f"{series} is not UTF-8 text. Save it as such, with one UID on each line.") from None
        except OSError as error:
            raise NotFoundError(f"The list of series {series} cannot be opened: {error.strerror}.") from None
    text = re.sub(r"#[^\r\n]*|series[ _]?instance[ _]?uid", "", text, flags=re.IGNORECASE)
    if not (uids := [word for word in re.split(r"""[\s,;"']+""", text) if word]):
        raise AsfosdaError(f"{where} lists no Series Instance UID.")
    if wrong := [word for word in uids if not is_uid(word)]:
        raise AsfosdaError(f"{where} holds {wrong[0][:80]!r}, which is not a Series Instance UID. List only those.")
    return list(dict.fromkeys(uids))


def search_filters(settings: Settings) -> dict[str, str]:
    """A PACS ignores a key that it does not know, and would then list everything."""
    stock = json.loads(os.environ.get(STOCK_FILTER) or "{}")
    filters = settings.filter or ({} if stock == STOCK_DEFAULT else stock)
    if unknown := [key for key in filters if tag_for_keyword(key) is None]:
        raise AsfosdaError(f"The filter names {unknown[0]!r}, which is no DICOM keyword, such as SeriesDescription.")
    if filters.get("Modality", "CT") not in MODALITIES:
        raise AsfosdaError(
            f"The filter's Modality is {filters['Modality']!r}. Give CT or MR, or leave it out for both."
        )
    return filters


def _search(pacs: Pacs, settings: Settings, wanted: list[str]) -> Iterator[dict[str, str]]:
    filters = search_filters(settings)
    queries = [{"SeriesInstanceUID": uid} for uid in wanted] or [{"Modality": modality} for modality in MODALITIES]
    for query in queries:
        if all(filters.get(key, value) == value for key, value in query.items()):
            for tags in map(tags_of, pacs.search(filters | query)):
                is_match = all(tags[key] == value for key, value in query.items()) and tags["Modality"] in MODALITIES
                if is_match and is_uid(tags["SeriesInstanceUID"]) and is_uid(tags["StudyInstanceUID"]):
                    yield tags


def update_cohort(workspace: Workspace, pacs: Pacs) -> list[str]:
    """Bring the table of series in line with a whole listing. Returns what the user should know about it."""
    db, settings = workspace.db, workspace.settings
    wanted = listed_uids(settings.series) if settings.series else []
    found = {t["SeriesInstanceUID"]: t for t in itertools.islice(_search(pacs, settings, wanted), MAX_SERIES + 1)}
    if len(found) > MAX_SERIES:
        raise TooLargeError(f"The cohort has more than {MAX_SERIES:,} series. Narrow it with 'filter' or 'series'.")
    known = dict(map(tuple, db.rows("SELECT uid, tags FROM series")))
    with db.transaction():
        for uid, tags in found.items():
            if known.get(uid) != tags:
                db.run(
                    "INSERT INTO series (uid, study, patient, instances, tags) VALUES (?1, ?2, ?3, ?4, ?5) "
                    "ON CONFLICT DO UPDATE SET study = ?2, patient = ?3, instances = ?4, tags = ?5",
                    *(uid, tags["StudyInstanceUID"], tags["PatientID"] or tags["StudyInstanceUID"]),
                    *(int(tags["NumberOfSeriesRelatedInstances"] or 0), tags),
                )
        for uid in known.keys() - found.keys():
            _drop_unless_worked_on(workspace, uid)
    if missing := [uid for uid in wanted if uid not in found]:
        return [f"{len(missing)} listed series are not CT or MR series that the PACS finds, such as {missing[0]}."]
    return [] if found else ["The PACS finds no CT or MR series for this campaign. Check the URL and the filter."]


def _drop_unless_worked_on(workspace: Workspace, uid: str) -> None:
    db = workspace.db
    is_held = db.row("SELECT 1 FROM cases WHERE id = ? AND leased_until > ?", uid, time.time())
    if not is_held and not db.row("SELECT 1 FROM labels WHERE case_id = ? AND tag != 'original'", uid):
        if path := db.value("DELETE FROM series WHERE uid = ? RETURNING path", uid):
            (workspace.studies / path).unlink(missing_ok=True)
        db.log(PACS, "series left the cohort", uid)
