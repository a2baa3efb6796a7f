"""A folder with one DICOM series: geometry from pydicom, voxels from SimpleITK."""

from pathlib import Path

import numpy as np
import pydicom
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
    """The grid, and the slices in its order. ITK would average over a missing slice and ignore a gantry tilt."""
    headers = _image_headers(folder)
    first = next(iter(headers.values()))
    layouts = np.array(
        [[h.Rows, h.Columns, *h.PixelSpacing, *h.ImageOrientationPatient] for h in headers.values()], float
    )
    if np.ptp(layouts, axis=0).max() > 1e-3:
        raise ValueError("its slices differ in size or direction, as when a localiser is among them")
    along_row, along_column = layouts[0, 4:7], layouts[0, 7:]
    normal = np.cross(along_row, along_column)
    ordered = sorted(headers, key=lambda file: normal @ np.array(headers[file].ImagePositionPatient, float))
    positions = np.array([headers[file].ImagePositionPatient for file in ordered], float)
    count = len(ordered)
    step = (
        (positions[-1] - positions[0]) / (count - 1) if count > 1 else normal * float(first.get("SliceThickness") or 1)
    )
    offsets = np.linalg.norm(positions - positions[0] - np.arange(count)[:, None] * step, axis=1)
    if offsets.max() >= SLICE_TOLERANCE * np.linalg.norm(step):
        gaps = np.diff(positions @ normal)
        raise ValueError(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some are missing or repeated"
        )
    affine = np.eye(4)
    # PixelSpacing gives the distance between rows first.
    affine[:3] = np.column_stack([along_row * layouts[0, 3], along_column * layouts[0, 2], step, positions[0]])
    return Grid((int(first.Columns), int(first.Rows), count), LPS_TO_RAS @ affine), ordered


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
