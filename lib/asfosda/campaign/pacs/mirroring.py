"""Copying a series into the studies folder, as one file."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np

from asfosda.campaign.pacs.client import Pacs
from asfosda.errors import PacsDownError, PacsError, UnreadableError
from asfosda.store import files
from asfosda.store.workspace import Workspace
from asfosda.volumes.dicom import is_localiser
from asfosda.volumes.grid import Volume
from asfosda.volumes.masks import write_nrrd
from asfosda.volumes.nifti import save_nifti
from asfosda.volumes.reading import read_volume

LOCALISER = re.compile(r"(?i)locali[sz]er|scout|topogram|scanogram|surview|survey")
FEWEST_SLICES = 4
FREE_BYTES = 2e9
"""What is left on the disk for labels and models, however large the cohort is."""


@contextmanager
def fetched(workspace: Workspace, pacs: Pacs, series: sqlite3.Row) -> Iterator[tuple[Path, Path]]:
    """A finished file, and the place that it belongs in. A series that is no usable volume is an `UnreadableError`."""
    if LOCALISER.search(series["tags"]["SeriesDescription"]):
        raise UnreadableError("is a localiser")
    if shutil.disk_usage(workspace.studies).free < FREE_BYTES:
        raise PacsDownError(f"No more series are fetched while less than {FREE_BYTES / 1e9:g} GB of the disk is free.")
    scan = _download(workspace, pacs, series)
    directions = scan.affine[:3, :3] / scan.grid.spacing
    is_tilted = not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)  # ITK refuses that in a NIfTI file.
    path = workspace.studies / (series["path"] or f"{series['uid']}{'.nrrd' if is_tilted else '.nii.gz'}")
    with files.staged(path) as temporary:
        if path.suffix == ".nrrd":
            write_nrrd(temporary, scan)
        else:
            image = nibabel.Nifti1Image(scan.array, scan.affine)
            image.set_qform(scan.affine, "scanner")
            image.header.set_xyzt_units("mm")
            save_nifti(image, temporary)
        yield temporary, path


def _download(workspace: Workspace, pacs: Pacs, series: sqlite3.Row) -> Volume:
    workspace.uploads.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="series-", dir=workspace.uploads) as folder:
        received = slices = 0
        for received, instance in enumerate(pacs.instances(series["study"], series["uid"]), start=1):
            if not is_localiser(instance):
                instance.save_as(Path(folder) / f"{received}.dcm")
                slices += int(instance.get("NumberOfFrames") or 1)
        if received < series["instances"]:
            raise PacsError(f"The PACS sent {received} of the {series['instances']} images of {series['uid']}.")
        if slices < FEWEST_SLICES:
            raise UnreadableError(f"is a localiser, or has fewer than {FEWEST_SLICES} slices")
        try:
            scan = read_volume(Path(folder), "@")
        except UnreadableError as error:
            raise type(error)(str(error).removeprefix("@ ").removesuffix(" Export it again.").rstrip(".")) from None
    whole = scan.array.astype(np.int16)
    return scan.grid.holding(whole) if np.array_equal(whole, scan.array) else scan
