"""Helpers that several test files share."""

import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK

from asfosda.models.card import ModelCard, SwinSpec, UNetSpec
from asfosda.volumes.preprocessing import Preprocessing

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


def tiny_card(classes=("liver", "spleen"), network="unet"):
    unet = UNetSpec(kernels=[(3, 3, 3)] * 3, strides=[(1, 1, 1), (1, 2, 2), (2, 2, 2)], widths=(4, 8, 8))
    return ModelCard(
        network=unet if network == "unet" else SwinSpec(width=12),
        preprocessing=Preprocessing(axes="SAR", spacing=(2, 1, 1)),
        patch=(4, 16, 16) if network == "unet" else (32, 32, 64),
        classes=classes,
        source_classes=classes,
    )


def in_namespace(kind, setup, module, *arguments):
    """Run a module of scenarios in a new network or mount namespace, after the shell command `setup`."""
    unshare = ["unshare", "--map-root-user", f"--{kind}", "sh", "-c"]
    try:
        subprocess.run([*unshare, setup], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"This machine cannot make a {kind} namespace: {error}")
    command = [*unshare, f'{setup} && exec "$@"', "sh", sys.executable, "-m", module, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-4000:]
