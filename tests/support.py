"""Helpers that several test files share."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from pydicom.uid import generate_uid

from asfosda.models.card import ModelCard, NetworkSpec, Tiling, one_channel_each
from asfosda.volumes.pipelines.resizing import Resizing
from asfosda.volumes.preprocessing import Preprocessing

ORIENTATIONS = [
    "".join(codes) for order in itertools.permutations(["RL", "AP", "SI"]) for codes in itertools.product(*order)
]
ROOT = Path(__file__).parents[1]


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def save(path, array, affine=None):
    """Write a NIfTI file as another tool would: with no class names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4) if affine is None else affine), path)
    return path


def edited(original, path, change):
    image = nibabel.load(original)
    return save(path, change(np.asarray(image.dataobj).copy()), image.affine)


def convert(original, path):
    """Save in another format with ITK, as Slicer does."""
    SimpleITK.WriteImage(SimpleITK.ReadImage(original), path)
    return path


def save_dicom(original, folder, **tags):
    """A CT series, with file names in no order and a rescale intercept of its own on each slice."""
    image = nibabel.load(original)
    affine = np.diag([-1, -1, 1, 1]) @ image.affine
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    shared = {f"{kind}UID": generate_uid() for kind in ("StudyInstance", "SeriesInstance", "FrameOfReference")}
    shared |= {"SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT", "PhotometricInterpretation": "MONOCHROME2"}
    shared |= {"SamplesPerPixel": 1, "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelRepresentation": 1}
    shared |= {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "StudyDate": "20260102", "StudyTime": "120000"}
    shared |= {"SliceThickness": round(spacing[2], 5), "WindowCenter": 500, "WindowWidth": 1000, "SeriesNumber": 2}
    folder.mkdir(parents=True, exist_ok=True)
    for index, plane in enumerate(voxels(original).T):
        data = pydicom.Dataset()
        data.file_meta = pydicom.dataset.FileMetaDataset()
        data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        data.update(shared | {"SOPInstanceUID": generate_uid(), "InstanceNumber": index} | tags)
        data.ImagePositionPatient = (affine @ [0, 0, index, 1])[:3].round(5).tolist()
        data.ImageOrientationPatient = (affine[:3, :2] / spacing[:2]).T.ravel().round(8).tolist()
        data.PixelSpacing, (data.Rows, data.Columns) = spacing[1::-1].round(5).tolist(), plane.shape
        data.RescaleSlope, data.RescaleIntercept, data.PixelData = 1, -index, (plane + index).astype("<i2").tobytes()
        data.save_as(folder / f"IM{index * 7919 % 1009}", enforce_file_format=True)
    return folder


def tiny_card(classes=("liver", "spleen"), network="unet", **changes):
    strides = [[1, 1, 1], [1, 2, 2], [2, 2, 2]]
    unet = {"kernel_size": [3] * 3, "strides": strides, "upsample_kernel_size": strides[1:], "filters": [4, 8, 8]}
    fields = {
        "network": NetworkSpec(name="DynUNet", arguments={"spatial_dims": 3, "norm_name": "batch", **unet}),
        "preprocessing": resizing("SAR", (2, 1, 1)),
        "patch": (4, 16, 16),
        "tiling": Tiling(centred=False, multiple=(2, 4, 4)),
    }
    if network == "swin_unetr":
        swin = NetworkSpec(name="SwinUNETR", arguments={"feature_size": 12})
        fields |= {"network": swin, "patch": (32, 32, 64), "tiling": Tiling(centred=False)}
    return ModelCard(**fields | one_channel_each(tuple(classes)) | changes)


def resizing(orientation, spacing):
    return Preprocessing(orientation=orientation, pipeline=Resizing(spacing))


def reoriented(original, path, orientation):
    image = nibabel.load(original)
    turn = ornt_transform(io_orientation(image.affine), axcodes2ornt(orientation))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image.as_reoriented(turn), path)
    return path


def lacking(reason):
    """Skip a test whose real parts this machine lacks. In CI, where they must be present, fail it."""
    (pytest.fail if os.environ.get("ASFOSDA_REQUIRE_PARTS") else pytest.skip)(reason)


def in_namespace(kind, setup, module, *arguments):
    """Run a module of scenarios in a new network or mount namespace, after the shell command `setup`."""
    unshare = ["unshare", "--map-root-user", f"--{kind}", "sh", "-c"]
    try:
        subprocess.run([*unshare, setup], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        lacking(f"This machine cannot make a {kind} namespace: {error}")
    command = [*unshare, f'{setup} && exec "$@"', "sh", sys.executable, "-m", module, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-4000:]


def bias_towards_rank(step):
    """An objective that raises the output numbered as the process is. Followers import it from here."""
    from asfosda.models import team

    return -step.model.network.last_convolution.bias[team.rank()]
