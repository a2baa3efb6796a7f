"""The cohort as a viewer sees it: DICOMweb listings, and a SEG to start from that exists only here."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import numpy as np
from pydicom import Dataset
from pydicom.datadict import keyword_for_tag, tag_for_keyword
from pydicom.uid import SegmentationStorage

from asfosda.campaign import labeling, versions
from asfosda.campaign.cases import get_case
from asfosda.campaign.pacs.client import Pacs
from asfosda.campaign.pacs.exchange import source_images
from asfosda.errors import NotFoundError
from asfosda.store.workspace import Workspace
from asfosda.volumes import dicom
from asfosda.volumes import seg as segs
from asfosda.volumes.reading import read_grid, read_volume

if TYPE_CHECKING:
    from asfosda.campaign.segmenter import Segmenter

Document = dict[str, Any]
STUDY_TAGS = ("StudyInstanceUID", "PatientID", "PatientName", "StudyDate", "StudyTime", "StudyDescription")
STUDY_TAGS += ("AccessionNumber",)  # type: ignore[assignment]
ESSENTIAL = [
    f"{tag_for_keyword(keyword):08X}" for keyword in (*dicom.TAGS, "ImageType", "SOPClassUID", "SOPInstanceUID")
]
DESCRIPTION = "ASFOSDA: edit and export"


def dataset_of(tags: Mapping[str, Any]) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value or None)
    return dataset


def as_json(tags: Mapping[str, Any]) -> Document:
    return dataset_of(tags).to_json_dict()


def list_studies(workspace: Workspace, query: Mapping[str, str], limit: int, offset: int) -> list[Document]:
    by_study = defaultdict(list)
    for study, tags in workspace.db.rows("SELECT study, tags FROM series JOIN scans ON id = uid ORDER BY study"):
        by_study[study].append(tags)
    studies = [
        {keyword: series[0][keyword] for keyword in STUDY_TAGS}
        | {
            "ModalitiesInStudy": "\\".join(sorted({one["Modality"] for one in series})),
            "NumberOfStudyRelatedInstances": str(
                sum(int(one["NumberOfSeriesRelatedInstances"] or 0) for one in series)
            ),
        }
        for series in by_study.values()
    ]
    terms = {_keyword(key): value for key, value in query.items() if value}
    found = [s for s in studies if all(_matches(key, s[key], terms[key]) for key in terms.keys() & s.keys())]
    return [as_json(study) for study in found[offset : offset + limit]]


def _keyword(key: str) -> str:
    return keyword_for_tag(int(key, 16)) if len(key) == 8 and not key.strip("0123456789abcdefABCDEF") else key


def _matches(keyword: str, value: str, term: str) -> bool:
    if keyword == "StudyDate" and "-" in term:
        first, _, last = term.partition("-")
        return first <= value <= (last or value)
    patterns = term.casefold().replace("[", "[[]").replace("\\", ",").split(",")
    return any(fnmatchcase(one, pattern) for one in value.casefold().split("\\") for pattern in patterns)


def series_in(workspace: Workspace, study: str) -> list[sqlite3.Row]:
    rows = workspace.db.rows("SELECT series.*, leased_until FROM series JOIN scans ON id = uid WHERE study = ?", study)
    if not rows:
        raise NotFoundError(f"The study {study!r} is not in this campaign.")
    return rows


def shown_series(workspace: Workspace, study: str) -> list[sqlite3.Row]:
    """OHIF opens a study, never a series. So while some of a study's series are leased, it shows those alone."""
    rows = series_in(workspace, study)
    return [row for row in rows if row["leased_until"] > time.time()] or rows


def in_export_order(instances: list[Document]) -> list[Document]:
    """A series' slices, numbered against their normal.

    OHIF takes a segmentation's slices in the order of their numbers, and exports them at positions that it has sorted
    this way. In any other order, the exported mask would be mirrored from head to foot.
    """
    images = [(one, _essentials(one)) for one in instances]
    slices = [
        (one, image) for one, image in images if not dicom.is_localiser(image) and "ImagePositionPatient" in image
    ]
    order = dicom.slices_in_order([image for _, image in slices])[1][::-1]
    return [slices[index][0] | as_json({"InstanceNumber": number}) for number, index in enumerate(order, start=1)]


def _essentials(instance: Document) -> Dataset:
    """Parsing a whole header takes ten times as long."""
    return Dataset.from_json({tag: instance[tag] for tag in ESSENTIAL if tag in instance})


def _description(series: sqlite3.Row) -> str:
    """A study may have several series in the cohort, each with its own SEG to start from."""
    return f"{DESCRIPTION}, series {series['tags']['SeriesNumber'] or '?'}"


def starting_uid(series: sqlite3.Row) -> str:
    return segs.derived_uid(series["uid"], "to edit")


def starting_header(series: sqlite3.Row, instances: list[Document]) -> Document:
    """Enough of `starting_seg` for a viewer to list it. Making the whole SEG needs the model."""
    images = list(map(_essentials, instances))
    items = [
        dataset_of({"ReferencedSOPClassUID": i.SOPClassUID, "ReferencedSOPInstanceUID": i.SOPInstanceUID})
        for i in images
    ]
    measures = dataset_of({keyword: images[0].get(keyword) for keyword in ("PixelSpacing", "SliceThickness")})
    own = {
        "SeriesInstanceUID": starting_uid(series),
        "SOPInstanceUID": segs.instance_uid(starting_uid(series)),
        "SOPClassUID": SegmentationStorage,
        "Modality": "SEG",
        "SeriesNumber": segs.SERIES_NUMBER,
        "SeriesDescription": _description(series),
        "ReferencedSeriesSequence": [
            dataset_of({"SeriesInstanceUID": series["uid"], "ReferencedInstanceSequence": items})
        ],
        "SharedFunctionalGroupsSequence": [dataset_of({"PixelMeasuresSequence": [measures]})],
    }
    return as_json({keyword: series["tags"][keyword] for keyword in STUDY_TAGS} | own)


def starting_seg(workspace: Workspace, segmenter: Segmenter, series: sqlite3.Row) -> Dataset:
    """The case's saved work or label, or else the served model's mask, with a segment for every class."""
    case_id, classes = series["uid"], workspace.settings.labels
    mask = segmenter.saved_work(case_id)
    if mask is None and get_case(workspace, case_id)["labeled"]:
        mask = labeling.stored_label(workspace, case_id)[1]
    if mask is None and workspace.has_model(versions.served_number(workspace)):
        with workspace.scratch(".nii.gz") as file:
            segmenter.write_case(case_id, file)
            mask = read_volume(file)
    if mask is None:
        grid = read_grid(workspace.studies / series["path"])
        mask = grid.holding(np.zeros(grid.shape, np.uint8))
    images, now = source_images(Pacs(workspace), series), datetime.now(UTC)
    return segs.make_seg(
        images,
        mask,
        classes,
        classes,
        series_uid=starting_uid(series),
        description=_description(series),
        time=now,
        automatic=True,
    )
