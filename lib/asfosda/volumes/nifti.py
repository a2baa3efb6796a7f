"""NIfTI headers, which can place a volume in two ways at once."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.openers import ImageOpener

from asfosda.volumes.grid import MILLIMETRES, Grid, NiftiPlacement, itk_affine

MAX_EXTENSION_BYTES = 16_000_000
CHUNK_BYTES = 2**20
PLACEMENT = (
    *("qform_code", "sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def load_nifti(path: Path) -> Any:
    """nibabel unpacks header extensions of any length, so first see that they end within the limit."""
    with ImageOpener(str(path)) as file:
        start = file.read(544)
        kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(start) else nibabel.Nifti1Header
        if kind.may_contain_header(start) and any(start[kind.sizeof_hdr :][:1]):
            length = kind(start[: kind.sizeof_hdr], check=False).get_data_offset()
            if not 0 <= length <= MAX_EXTENSION_BYTES:
                raise ValueError(f"its header is {length:,} bytes long, and the limit is {MAX_EXTENSION_BYTES:,}")
            kind.from_fileobj(io.BytesIO(start + file.read(length)), check=False)
    return nibabel.load(path, mmap=False)


def nifti_slabs(path: Path, voxels: int) -> Iterator[np.ndarray]:
    """Runs of whole slices, of about `voxels` voxels, shaped (i, j, slices): as stored, or in float32 if scaled.

    ISA-L unpacks them about twice as fast as zlib.
    """
    stored = load_nifti(path).dataobj
    plane, slices = (*stored.shape, 1)[:2], math.prod(stored.shape[2:])
    if stored.dtype.kind not in "iuf":
        raise ValueError("it holds colour or complex voxels, not one number per voxel")
    with (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        file.seek(stored.offset)
        for start in range(0, slices, count := max(1, voxels // math.prod(plane))):
            slab = np.empty((min(count, slices - start), *plane[::-1]), stored.dtype)
            content = slab.reshape(-1).view(np.uint8).data
            for at in range(0, len(content), CHUNK_BYTES):  # In one piece, gzip would hold a second copy.
                if file.readinto(part := content[at : at + CHUNK_BYTES]) < len(part):
                    raise EOFError("it ends before its last voxel")
            if (stored.slope, stored.inter) != (1, 0):
                slab = slab.astype(np.float32)
                slab *= stored.slope
                slab += stored.inter
            yield slab.T


def save_nifti(image: nibabel.Nifti1Image, path: Path) -> None:
    """Equal images give equal bytes."""
    packed = path.suffix.lower() == ".gz"
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) if packed else file as stream:
        image.to_stream(stream)


def nifti_grid(path: Path) -> tuple[Grid, tuple[int, ...]]:
    """The grid, and the sizes of the axes after the third."""
    image = load_nifti(path)
    header, shape = image.header, tuple(map(int, image.shape))
    in_millimetres = np.diag([*[MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)] * 3, 1])
    forms = [
        in_millimetres @ get()
        for get, code in ((header.get_sform, "sform_code"), (header.get_qform, "qform_code"))
        if header[code]
    ]
    if not forms:
        raise ValueError("it has neither a qform nor an sform, so its left and right are unknown")
    if not np.allclose(forms[0], forms[-1], atol=1e-3):
        forms = _viewers_first(path, forms)
    placement = {field: header[field] for field in PLACEMENT}
    return Grid((*shape, 1, 1)[:3], forms[0], NiftiPlacement(placement, forms[-1])), shape[3:]


def _viewers_first(path: Path, forms: list[np.ndarray]) -> list[np.ndarray]:
    """Where the sform and the qform differ, follow ITK, because Slicer shows the scan where ITK puts it."""
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    with suppress(RuntimeError):
        reader.ReadImageInformation()
        return sorted(forms, key=lambda form: np.abs(form - itk_affine(reader)).max().round(2))
    return forms
