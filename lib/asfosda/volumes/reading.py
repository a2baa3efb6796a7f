"""Reading scans and masks: NIfTI with nibabel, NRRD and MetaImage with SimpleITK, and DICOM series."""

import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from isal import isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from asfosda.errors import NotFoundError, TooLargeError, UnavailableError, UnreadableError, one_line
from asfosda.volumes.formats import DETACHED, EXTENSIONS, channel_files, data_file, extension
from asfosda.volumes.grid import MILLIMETRES, Grid, Volume, itk_affine
from asfosda.volumes.nifti import nifti_grid, nifti_slabs

MAX_VOXELS = 600_000_000  # A 512 x 512 x 2,200 CT fits.
FROM_READERS: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, KeyError, RuntimeError, zlib.error)
FROM_READERS += (ImageFileError, HeaderDataError, nrrd.NRRDError, isal_zlib.IsalError)  # type: ignore[operator]


@contextmanager
def reading(path: Path, name: str) -> Iterator[None]:
    """Turn whatever a reader raises into an error about the file called `name`."""
    if not path.exists():
        raise NotFoundError(f"{name} does not exist.")
    if not extension(path.name) and not path.is_dir():
        raise UnreadableError(
            f"{name} is not in a supported format. Give one of {', '.join(EXTENSIONS + DETACHED)}, or a DICOM folder."
        )
    try:
        yield
    except FROM_READERS as error:
        if isinstance(error, OSError) and error.errno:
            raise UnavailableError(f"{name} cannot be opened: {error.strerror}.") from error
        cause = one_line(error).replace(str(path), name).rpartition("ERROR: ")[2]
        raise UnreadableError(f"{name} cannot be read: {cause}. Export it again.") from error


def is_nifti(path: Path) -> bool:
    return extension(path.name).startswith(".nii") and not path.is_dir()


def read_grid(path: Path, name: str | None = None, *, channels: int | None = None) -> Grid:
    """The grid, from the headers alone. With `channels`, the scan must have that many. Errors call it `name`."""
    name = name or path.name
    (grid, further), *others = (
        _header(part, name if part == path else part.name) for part in channel_files(path, channels or 1)
    )
    if any(other.shape != grid.shape or not np.allclose(other.affine, grid.affine, atol=1e-3) for other, _ in others):
        raise UnreadableError(f"The channels of {name} are on different grids. Resample them to one.")
    values = math.prod(further) + sum(math.prod(more) for _, more in others)
    if math.prod(grid.shape) * values > MAX_VOXELS:
        raise TooLargeError(f"{name} has {math.prod(grid.shape) * values:,} voxels, and the limit is {MAX_VOXELS:,}.")
    if values != (channels or values) or min(*grid.shape, values) < 1 or sum(size > 1 for size in further) > 1:
        found = " x ".join(map(str, (*grid.shape, *further)))
        wanted = (
            "one 3D volume. Save each volume on its own" if (channels or 1) == 1 else f"the model's {channels} channels"
        )
        raise UnreadableError(f"{name} has shape {found}, which is not {wanted}.")
    if not np.isfinite(grid.affine).all() or abs(np.linalg.det(grid.affine)) < 1e-12:
        raise UnreadableError(f"{name} has no valid spacing and orientation in its header. Export it again.")
    return grid


def read_scan(path: Path, channels: int, name: str | None = None) -> Volume:
    """Shaped (channels, i, j, k)."""
    grid = read_grid(path, name, channels=channels)
    parts = [read_layers(part, grid, name or part.name) for part in channel_files(path, channels)]
    return grid.holding(parts[0] if len(parts) == 1 else np.concatenate(parts))


def read_volume(path: Path, name: str | None = None) -> Volume:
    scan = read_scan(path, 1, name)
    return scan.grid.holding(scan.array[0])


def read_layers(path: Path, grid: Grid, name: str) -> np.ndarray:
    """One file's voxels, shaped (values per voxel, i, j, k)."""
    with reading(path, name):
        if path.is_dir():
            from asfosda.volumes.dicom import series_voxels

            array = series_voxels(path)
        elif is_nifti(path):
            (array,) = nifti_slabs(path, MAX_VOXELS)
            array = array.reshape(*grid.shape, -1, order="F")
        else:
            import SimpleITK

            image = itk_reader(path).Execute()
            array = SimpleITK.GetArrayFromImage(image).T
            array = np.moveaxis(array, 0, -1) if image.GetNumberOfComponentsPerPixel() > 1 else array
    if array.dtype.kind not in "iuf":
        raise UnreadableError(f"{name} holds colour or complex voxels. Save it with one number per voxel.")
    return np.moveaxis(array.reshape(*grid.shape, -1), -1, 0)


def _header(path: Path, name: str) -> tuple[Grid, tuple[int, ...]]:
    """The grid, and the sizes of any further axes."""
    with reading(path, name):
        if path.is_dir():
            from asfosda.volumes.dicom import series_header

            return series_header(path)[0], ()
        if is_nifti(path):
            return nifti_grid(path)
        reader = itk_reader(path)
        size, values = reader.GetSize(), reader.GetNumberOfComponents()
        scale = _nrrd_millimetres(path) if extension(path.name).endswith((".nrrd", ".nhdr")) else [1.0] * 3
        affine = np.diag([*scale, 1.0]) @ itk_affine(reader)
        return Grid((*size, 1, 1)[:3], affine), (*size[3:], *([values] if values > 1 else []))


def _nrrd_millimetres(path: Path) -> list[float]:
    """The length of each world axis's unit. ITK takes any unit for mm, and any space that is not anatomical for LPS."""
    header = nrrd.read_header(str(path))
    if not re.match(r"(?i)left|right|ras|las|lps", header.get("space", "")) or "space directions" not in header:
        raise ValueError("it names no anatomical space and directions, so its left and right are unknown")
    units = header.get("space units") or ["mm"] * 3
    if unknown := set(units) - set(MILLIMETRES):
        raise ValueError(f"its unit is {min(unknown)!r}, not one of {', '.join(MILLIMETRES)}")
    return [MILLIMETRES[unit] for unit in units]


def itk_reader(path: Path) -> Any:
    """A reader that has read a NRRD or MetaImage header, which may not name a file anywhere else on this machine."""
    import SimpleITK  # Slow to import, and most pools hold only NIfTI.

    suffix, data = extension(path.name), data_file(path)
    if data is not None and (suffix not in DETACHED or Path(data).name != data or not path.with_name(data).is_file()):
        raise ValueError(
            f"its header points to another file for the voxels, {data!r}, "
            f"which is not one beside a {' or '.join(DETACHED)}"
        )
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if suffix in (".mha", ".mhd") else "NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader
