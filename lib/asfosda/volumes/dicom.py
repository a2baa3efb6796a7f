"""A folder with one DICOM series: geometry from pydicom, voxels from SimpleITK."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom
from nibabel.affines import from_matvec
from numpy.typing import ArrayLike
from pydicom.errors import InvalidDicomError

from asfosda.volumes.formats import is_dicom, scan_files
from asfosda.volumes.grid import LPS_TO_RAS, Grid

TAGS = [
    "SeriesInstanceUID",
    "SeriesDescription",
    "Modality",
    "Rows",
    "Columns",
    "NumberOfFrames",
    "SamplesPerPixel",
    "PixelSpacing",
    "SliceThickness",
    "ImagePositionPatient",
    "ImageOrientationPatient",
]
NOT_IMAGES = ("SEG", "RTSTRUCT", "RTDOSE", "RTPLAN", "SR", "PR", "KO")
SLICE_TOLERANCE = 0.1
"""How far a slice may lie from its place on an even grid, in slices."""


def series_header(folder: Path) -> tuple[Grid, list[Path]]:
    """The grid, and the slices' files in its order."""
    headers = _image_headers(folder)
    grid, order = slices_in_order(list(headers.values()))
    files = list(headers)
    return grid, [files[index] for index in order]


def slices_in_order(headers: Sequence[pydicom.Dataset]) -> tuple[Grid, list[int]]:
    """The grid, and the headers' indices in its order. ITK would average over a missing slice and ignore a tilt."""
    first = headers[0]
    layouts = np.array([[h.Rows, h.Columns, *h.PixelSpacing, *h.ImageOrientationPatient] for h in headers], float)
    if np.ptp(layouts, axis=0).max() > 1e-3:
        raise ValueError("its slices differ in size or direction, as when a localiser is among them")
    normal = np.cross(layouts[0, 4:7], layouts[0, 7:])
    positions = np.array([header.ImagePositionPatient for header in headers], float)
    order = np.argsort(positions @ normal, kind="stable")
    positions, count = positions[order], len(order)
    step = (
        (positions[-1] - positions[0]) / (count - 1) if count > 1 else normal * float(first.get("SliceThickness") or 1)
    )
    offsets = np.linalg.norm(positions - positions[0] - np.arange(count)[:, None] * step, axis=1)
    if offsets.max() >= SLICE_TOLERANCE * np.linalg.norm(step):
        gaps = np.diff(positions @ normal)
        raise ValueError(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some are missing or repeated"
        )
    affine = plane_affine(positions[0], layouts[0, 4:], layouts[0, 2:4], step)
    return Grid((int(first.Columns), int(first.Rows), count), affine), order.tolist()


def plane_affine(position: ArrayLike, orientation: ArrayLike, spacing: ArrayLike, step: np.ndarray) -> np.ndarray:
    """From DICOM's LPS attributes, for indices (column, row, slice). `spacing` has the rows' distance first."""
    in_plane = np.array(orientation, float).reshape(2, 3).T * np.array(spacing, float)[::-1]
    return LPS_TO_RAS @ from_matvec(np.column_stack([in_plane, step]), np.array(position, float))


def is_localiser(header: pydicom.Dataset) -> bool:
    return "LOCALIZER" in (header.get("ImageType") or ())


def series_voxels(folder: Path) -> np.ndarray:
    """Shaped (columns, rows, slices), with each slice's own rescale applied."""
    import SimpleITK

    slices = [SimpleITK.ReadImage(file, SimpleITK.sitkFloat32, "GDCMImageIO") for file in series_header(folder)[1]]
    return np.concatenate([SimpleITK.GetArrayViewFromImage(one) for one in slices]).T


def _image_headers(folder: Path) -> dict[Path, pydicom.FileDataset]:
    try:
        found = {
            f: pydicom.dcmread(f, stop_before_pixels=True, specific_tags=TAGS)
            for f in scan_files(folder)
            if is_dicom(f)
        }
    except InvalidDicomError as error:
        raise ValueError(str(error)) from error
    headers = {file: h for file, h in found.items() if "Rows" in h and h.get("Modality") not in NOT_IMAGES}
    series = {h.get("SeriesInstanceUID"): h.get("SeriesDescription") or "unnamed" for h in headers.values()}
    if len(series) != 1:
        names = f" ({', '.join(series.values())}), and each needs a folder of its own" if series else ""
        raise ValueError(f"it holds {len(series)} DICOM image series{names}")
    for file, header in headers.items():
        if int(header.get("NumberOfFrames") or 1) > 1 or header.get("SamplesPerPixel", 1) > 1:
            raise ValueError(f"{file.name} is multi-frame or colour DICOM, which needs converting to NIfTI")
        if not all(header.get(tag) for tag in ("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient")):
            raise ValueError(f"{file.name} does not say where its slice lies")
    return headers
