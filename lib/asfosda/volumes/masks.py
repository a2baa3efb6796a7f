"""Mask files that carry their class names."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import nrrd
import numpy as np
from nibabel.nifti1 import Nifti1Extension

from asfosda.errors import AsfosdaError
from asfosda.volumes.formats import SEGMENTATION, extension
from asfosda.volumes.grid import Volume
from asfosda.volumes.reading import LPS_TO_RAS, is_nifti, load_nifti, reading

FORMAT_VERSION = 1
WRITABLE = (".nii.gz", ".nii", ".nrrd", SEGMENTATION)


def write_mask(path: Path, mask: Volume, classes: Sequence[str], **notes: Any) -> None:
    """Write values 1..n as uint8. A NIfTI file gets `classes` and `notes` as JSON in a comment extension."""
    array = mask.array.astype(np.uint8, copy=False)
    if not is_nifti(path):
        _write_nrrd(path, Volume(array, mask.affine), classes)
        return
    image = nibabel.Nifti1Image(array, mask.affine)
    image.set_sform(mask.affine, code="scanner")
    image.set_qform(mask.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    document = {"asfosda": FORMAT_VERSION, "classes": list(classes), **notes}
    image.header.extensions.append(Nifti1Extension("comment", json.dumps(document).encode()))
    nibabel.save(image, path)


def _write_nrrd(path: Path, mask: Volume, classes: Sequence[str]) -> None:
    affine = LPS_TO_RAS @ mask.affine  # The matrix is its own inverse.
    header = {
        "space": "left-posterior-superior",
        "space directions": affine[:3, :3].T,
        "space origin": affine[:3, 3],
        "kinds": ["domain"] * 3,
    }
    if extension(path.name) == SEGMENTATION:
        for index, name in enumerate(classes):
            fields = {"ID": name, "Name": name, "LabelValue": str(index + 1), "Layer": "0"}
            header |= {f"Segment{index}_{field}": value for field, value in fields.items()}
    try:
        nrrd.write(str(path), mask.array, header, compression_level=1)
    except UnicodeEncodeError:
        raise AsfosdaError("A .seg.nrrd result needs ASCII class names. Ask for .nrrd or .nii.gz.") from None


def read_notes(path: Path, name: str | None = None) -> dict[str, Any]:
    """What `write_mask` stored in a file, with `classes` among it. Empty for files from other tools."""
    if not is_nifti(path):
        return {}
    with reading(path, name or path.name):
        for stored in load_nifti(path).header.extensions:
            if stored.content.startswith(b'{"asfosda":'):
                return json.loads(stored.content.rstrip(b"\0"))
    return {}
