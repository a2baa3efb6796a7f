"""DICOM SEG: a mask with its class names, on the slices of a series."""

import logging
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from importlib.metadata import version

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from PIL import Image
from pydicom import Dataset
from pydicom.valuerep import DA, TM

from asfosda.errors import AsfosdaError, TooLargeError, one_line
from asfosda.store.classes import numbered, values_in, without
from asfosda.volumes.colours import class_colour
from asfosda.volumes.dicom import plane_affine, slices_in_order
from asfosda.volumes.grid import LPS_TO_RAS, Grid, Volume, place
from asfosda.volumes.labels import refuse_overlap, values_present
from asfosda.volumes.reading import MAX_VOXELS

MAKER = "ASFOSDA"
MAY_BE_EMPTY = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
MAY_BE_EMPTY += ("StudyID", "StudyDate", "StudyTime", "SliceThickness")  # type: ignore[assignment]
SERIES_NUMBER = 9000
MAX_PIXELS = 4 * MAX_VOXELS
MALFORMED = (AttributeError, IndexError, KeyError, NotImplementedError, RuntimeError, TypeError, ValueError)

logging.getLogger("highdicom").setLevel(logging.ERROR)  # It would log every frame.


def derived_uid(*parts: object) -> str:
    """Equal for equal parts, so that a SEG which is sent twice is stored once."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr((MAKER, *parts))).int}"


def instance_uid(series_uid: str) -> str:
    return derived_uid(series_uid, "instance")


def make_seg(
    images: Sequence[Dataset],
    mask: Volume,
    classes: Sequence[str],
    listed: Sequence[str],
    *,
    series_uid: str,
    description: str,
    time: datetime,
    automatic: bool = False,
) -> Dataset:
    """A segment for each of `listed`, with or without voxels. The mask's values follow `classes`."""
    import highdicom

    grid, order = slices_in_order(images)
    if (array := place(mask, grid)) is None:
        raise AsfosdaError("The series in the PACS no longer has the slices that the label was drawn on.")
    if grid.shape[0] * grid.shape[1] < 8:  # highdicom packs the bits of such frames wrongly.
        raise AsfosdaError("No DICOM SEG can be made for slices of fewer than 8 pixels.")
    sources = [images[index] for index in order]
    for source in sources:
        for keyword in MAY_BE_EMPTY:
            setattr(source, keyword, source.get(keyword))
        source.SliceThickness = source.SliceThickness or round(float(grid.spacing[2]), 4)
        source.pop("NumberOfFrames", None)  # highdicom takes even a count of one for a multi-frame image.
    tissue, own = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue"), version("asfosda")
    algorithm = highdicom.AlgorithmIdentificationSequence(
        MAKER, highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence"), own
    )
    segments = []
    for number, (name, value) in enumerate(zip(listed, values_in(classes, listed), strict=True), start=1):
        kind = "AUTOMATIC" if automatic else "SEMIAUTOMATIC"
        segments.append(highdicom.seg.SegmentDescription(number, name, tissue, tissue, kind, algorithm))
        segments[-1].RecommendedDisplayCIELabValue = _cielab(class_colour(value))
    numbers = np.array([0, *values_in(listed, classes)], np.uint8)[array.T].copy()
    # OHIF cannot open a SEG in which a segment has no frame, and highdicom writes none for an empty segment. So each
    # gets a voxel of the background here, which is cleared again in its frame.
    absent = sorted(set(range(1, len(listed) + 1)) - set(values_present(numbers)))
    emptiest = min(numbers, key=np.count_nonzero)
    borrowed = dict(zip(absent, np.flatnonzero(emptiest == 0).tolist(), strict=False))
    emptiest.flat[list(borrowed.values())] = list(borrowed)
    try:
        seg = highdicom.seg.Segmentation(
            sources,
            numbers,
            "BINARY",
            segments,
            *(series_uid, SERIES_NUMBER, instance_uid(series_uid), 1),
            *(MAKER, MAKER, own, "1"),
            series_description=description,
        )
    except MALFORMED as error:
        raise AsfosdaError(f"No DICOM SEG can be made for this series: {one_line(error)}.") from error
    # highdicom names a lone segment once for all frames, and some of OHIF's readers look only in each frame.
    if lone := seg.SharedFunctionalGroupsSequence[0].pop("SegmentIdentificationSequence", None):
        for frame in seg.PerFrameFunctionalGroupsSequence:
            frame.SegmentIdentificationSequence = lone.value
    _clear(seg, borrowed)
    seg.SpecificCharacterSet = "ISO_IR 192"
    seg.ContentDate = seg.SeriesDate = DA(f"{time.astimezone(UTC):%Y%m%d}")
    seg.ContentTime = seg.SeriesTime = TM(f"{time.astimezone(UTC):%H%M%S.%f}")
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = f"{grid.spacing[2]:.6g}"
    return seg


def _clear(seg: Dataset, pixels: dict[int, int]) -> None:
    """In the frames of each of these segments, clear the pixel at that flat index."""
    bits = bytearray(seg.PixelData)
    for index, frame in enumerate(seg.PerFrameFunctionalGroupsSequence):
        if (number := frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber) in pixels:
            byte, bit = divmod(index * seg.Rows * seg.Columns + pixels[number], 8)
            bits[byte] &= ~(1 << bit)
    seg.PixelData = bytes(bits)


def _cielab(colour: tuple[int, int, int]) -> list[int]:
    """DICOM scales each of Pillow's three bytes to 16 bits."""
    return [257 * band.tobytes()[0] for band in Image.new("RGB", (1, 1), colour).convert("LAB").split()]


def is_ours(seg: Dataset) -> bool:
    return seg.get("Manufacturer") == MAKER


def is_automatic(seg: Dataset) -> bool:
    return any(segment.get("SegmentAlgorithmType") == "AUTOMATIC" for segment in seg.get("SegmentSequence", []))


def segment_names(seg: Dataset) -> list[str]:
    return [str(segment.get("SegmentLabel") or "") for segment in seg.get("SegmentSequence", [])]


def referenced_series(seg: Dataset) -> str | None:
    return next((item.get("SeriesInstanceUID") for item in seg.get("ReferencedSeriesSequence", [])), None)


def made_at(seg: Dataset) -> float:
    """In seconds since 1970, or 0. A time with no zone is taken as UTC, which is what OHIF and we write."""
    with suppress(*MALFORMED):
        offset = datetime.strptime(seg.get("TimezoneOffsetFromUTC") or "+0000", "%z").utcoffset() or timedelta()
        return datetime.combine(DA(seg.ContentDate), TM(seg.ContentTime), timezone(offset)).timestamp()
    return 0.0


def read_seg(seg: Dataset, grid: Grid, classes: Sequence[str]) -> np.ndarray:
    """Values 1..n in the order of `classes`, on the whole of `grid`, whose last axis is that of the slices."""
    if unknown := without(segment_names(seg), classes):
        raise AsfosdaError(
            f"The SEG has a segment called {unknown[0]!r}, but the classes are {numbered(classes)}. "
            "Rename or remove it."
        )
    try:
        return _frames_on(seg, grid, classes)
    except MALFORMED as error:
        raise AsfosdaError(f"The SEG cannot be read: {one_line(error)}.") from error


def _frames_on(seg: Dataset, grid: Grid, classes: Sequence[str]) -> np.ndarray:
    frames = seg.PerFrameFunctionalGroupsSequence
    if (pixels := len(frames) * seg.Rows * seg.Columns) > MAX_PIXELS:
        raise TooLargeError(f"The SEG has {pixels:,} pixels, and the limit is {MAX_PIXELS:,}.")
    numbers = (int(segment.SegmentNumber) for segment in seg.SegmentSequence)
    values = dict(zip(numbers, values_in(classes, segment_names(seg)), strict=True))
    half, result = seg.get("MaximumFractionalValue", 1) / 2, np.zeros(grid.shape, np.uint8, order="F")
    for frame, plane in zip(frames, seg.pixel_array.reshape(-1, seg.Rows, seg.Columns), strict=True):
        group = partial(_group, seg, frame)
        affine = plane_affine(
            group("PlanePositionSequence").ImagePositionPatient,
            group("PlaneOrientationSequence").ImageOrientationPatient,
            group("PixelMeasuresSequence").PixelSpacing,
            (LPS_TO_RAS @ grid.affine)[:3, 2],
        )
        value = values[int(group("SegmentIdentificationSequence").ReferencedSegmentNumber)]
        index = round(apply_affine(np.linalg.inv(grid.affine), affine[:3, 3])[2])
        one_slice = Grid((*grid.shape[:2], 1), grid.affine @ from_matvec(np.eye(3), [0, 0, index]))
        drawn = place(Volume((plane.T[..., None] > half) * np.uint8(value), affine), one_slice, partial=True)
        if drawn is None or not 0 <= index < grid.shape[2]:
            raise AsfosdaError(f"The SEG's frames do not lie on the voxels of its series, which has {grid}.")
        refuse_overlap(result[..., index], drawn[..., 0], classes, "The SEG")
        result[..., index] |= drawn[..., 0]
    return result


def _group(seg: Dataset, frame: Dataset, keyword: str) -> Dataset:
    """A functional group is the frame's own, or shared by all frames."""
    return (frame.get(keyword) or seg.SharedFunctionalGroupsSequence[0].get(keyword))[0]
