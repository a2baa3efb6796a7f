"""Reading scans and masks: NIfTI with nibabel, NRRD and MetaImage with SimpleITK."""

import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from asfosda.errors import NotFoundError, TooLargeError, UnreadableError, one_line
from asfosda.volumes.formats import EXTENSIONS, extension
from asfosda.volumes.grid import Grid, Volume

MAX_VOXELS = 600_000_000  # A 512 x 512 x 2,200 CT fits.
MAX_HEADER_BYTES = 1_000_000
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


@contextmanager
def reading(path: Path, name: str) -> Iterator[None]:
    """Turn whatever a reader raises into an error about the file called `name`."""
    if not path.is_file():
        raise NotFoundError(f"{name} does not exist.")
    if not extension(path.name):
        raise UnreadableError(f"{name} is not in a supported format. Save it as one of {', '.join(EXTENSIONS)}.")
    try:
        yield
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, ImageFileError, HeaderDataError) as error:
        cause = one_line(error).replace(str(path), name).rpartition("ERROR: ")[2]
        raise UnreadableError(f"{name} cannot be read: {cause}. Export it again.") from error


def is_nifti(path: Path) -> bool:
    return extension(path.name).startswith(".nii")


def read_grid(path: Path, name: str | None = None, *, layers: bool = False) -> Grid:
    """The grid, from the header alone. Errors call the file `name`. `layers` allows several values per voxel."""
    name = name or path.name
    with reading(path, name):
        shape, affine, values = _nifti_header(path) if is_nifti(path) else _itk_header(path)
    if math.prod(shape) * values > MAX_VOXELS:
        raise TooLargeError(f"{name} has {math.prod(shape) * values:,} voxels, and the limit is {MAX_VOXELS:,}.")
    if math.prod(shape[3:]) != 1 or (values > 1 and not layers) or min(shape) < 1:
        found = " x ".join(map(str, shape if values == 1 else (*shape, values)))
        raise UnreadableError(f"{name} has shape {found}, which is not one 3D volume. Save each volume on its own.")
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise UnreadableError(f"{name} has no valid spacing and orientation in its header. Export it again.")
    return Grid((*shape, 1, 1)[:3], affine)


def read_volume(path: Path, name: str | None = None) -> Volume:
    grid = read_grid(path, name)
    return Volume(read_layers(path, grid, name or path.name)[0], grid.affine)


def read_layers(path: Path, grid: Grid, name: str) -> np.ndarray:
    """The voxels, shaped (layers, i, j, k). Only a `.seg.nrrd` has more than one layer."""
    with reading(path, name):
        if is_nifti(path):
            array = np.asarray(load_nifti(path).dataobj)
        else:
            import SimpleITK

            array = SimpleITK.GetArrayFromImage(itk_reader(path).Execute()).T
    if array.dtype.kind not in "iuf":
        raise UnreadableError(f"{name} holds colour or complex voxels. Save it with one number per voxel.")
    return array.reshape(-1, *grid.shape)


def load_nifti(path: Path) -> Any:
    return nibabel.load(path, mmap=False)


def _nifti_header(path: Path) -> tuple[tuple[int, ...], np.ndarray, int]:
    image = load_nifti(path)
    affine = image.affine.copy()
    affine[:3] *= MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    return tuple(map(int, image.shape)), affine, 1


def itk_reader(path: Path) -> Any:
    """A reader that has read the header of a NRRD or MetaImage file, and will read no other file."""
    import SimpleITK  # Slow to import, and most pools hold only NIfTI.

    # Either header may name any file on this machine as the place of its voxels.
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    is_meta = extension(path.name) == ".mha"
    header_end = re.search(rb"ElementDataFile.*\n" if is_meta else rb"\n\r?\n", start)
    if not header_end:
        raise ValueError(f"it has no {'MetaImage' if is_meta else 'NRRD'} header followed by voxels")
    elsewhere = rb"ElementDataFile(?! *= *(LOCAL|Local|local)\r?\n)" if is_meta else rb"(?i)[\r\n]\s*data ?file\s*:"
    if re.search(elsewhere, start[: header_end.end()]):
        raise ValueError("its header points to another file for the voxels")
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if is_meta else "NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _itk_header(path: Path) -> tuple[tuple[int, ...], np.ndarray, int]:
    reader = itk_reader(path)
    dimensions = reader.GetDimension()
    kept = min(dimensions, 3)
    affine = np.eye(4)
    steps = np.reshape(reader.GetDirection(), (dimensions, dimensions)) * reader.GetSpacing()
    affine[:kept, :kept] = steps[:kept, :kept]
    affine[:kept, 3] = reader.GetOrigin()[:kept]
    return reader.GetSize(), LPS_TO_RAS @ affine, reader.GetNumberOfComponents()
