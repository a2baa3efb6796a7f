"""Mask files that carry their class names."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel
import nrrd
import numpy as np
from nibabel.nifti1 import Nifti1Extension

from asfosda.errors import AsfosdaError
from asfosda.volumes.formats import SEGMENTATION, extension
from asfosda.volumes.grid import LPS_TO_RAS, Volume
from asfosda.volumes.nifti import load_nifti, save_nifti
from asfosda.volumes.reading import is_nifti, reading

FORMAT_VERSION = 1
WRITABLE = (".nii.gz", ".nii", ".nrrd", SEGMENTATION)


def write_mask(path: Path, mask: Volume, classes: Sequence[str], **notes: Any) -> None:
    """Write values 1..n as uint8. A NIfTI file gets `classes` and `notes` as JSON in a comment extension."""
    array = mask.array.astype(np.uint8, copy=False)
    if not is_nifti(path):
        write_nrrd(path, Volume(array, mask.affine), classes)
        return
    image = nibabel.Nifti1Image(array, None)
    if mask.placement:
        for field, value in mask.placement.fields.items():
            image.header[field] = value
    else:
        image.header.set_sform(mask.affine, code="scanner")
        image.header.set_qform(mask.affine, code="scanner")
        if not np.allclose(image.header.get_qform(), mask.affine, atol=1e-3):
            image.header["qform_code"] = 0  # It cannot hold a gantry tilt, and ITK would prefer it.
        image.header.set_xyzt_units("mm")
    document = {"asfosda": FORMAT_VERSION, "classes": list(classes), **notes}
    image.header.extensions.append(Nifti1Extension("comment", json.dumps(document).encode()))
    save_nifti(image, path)


def write_nrrd(path: Path, mask: Volume, classes: Sequence[str] = (), encoding: str = "gzip") -> None:
    affine = LPS_TO_RAS @ mask.affine  # The matrix is its own inverse.
    header = {
        "space": "left-posterior-superior",
        "space directions": affine[:3, :3].T,
        "space origin": affine[:3, 3],
        "kinds": ["domain"] * 3,
        "encoding": encoding,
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
    with reading(path, name or path.name):
        return next((json.loads(text) for text in _extensions(path) if text.startswith(b'{"asfosda":')), {})


def read_label_table(path: Path, name: str | None = None) -> dict[int, str]:
    """The names in a Caret label table, which TotalSegmentator and Connectome Workbench put in the header."""
    with reading(path, name or path.name):
        for text in _extensions(path):
            if b"<LabelTable>" in text:
                try:
                    labels = ElementTree.fromstring(text.strip()).iter("Label")
                    return {int(label.attrib["Key"]): label.text or "" for label in labels}
                except ElementTree.ParseError as error:
                    raise ValueError(f"its label table is damaged ({error})") from error
    return {}


def _extensions(path: Path) -> list[bytes]:
    return [stored.content.rstrip(b"\0") for stored in load_nifti(path).header.extensions] if is_nifti(path) else []
