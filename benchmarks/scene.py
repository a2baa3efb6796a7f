"""Small campaigns of phantoms, for measuring the server rather than the model."""

import os
from pathlib import Path

import nibabel
import numpy as np

import asfosda
from asfosda.volumes.masks import read_notes
from asfosda.volumes.phantoms import CLASSES, write_phantoms
from asfosda.volumes.reading import read_volume

SHAPE = (32, 32, 8)
KNOWN = CLASSES[:2]
LABELS = ",".join(CLASSES)


def make_source(folder: Path) -> Path:
    dataset = write_phantoms(folder / "source", "source", training=6, shape=SHAPE)
    return asfosda.pretrain(dataset, folder / "source.safetensors", labels=KNOWN, steps=250)


class Scene:
    """A studies folder of `count` scans, which repeat up to 50 phantoms, and the means to label them."""

    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.studies = folder, folder / "studies"
        target = write_phantoms(folder / "target", "target", training=min(count, 50), shape=SHAPE)
        originals = sorted((target / "imagesTr").iterdir())
        self.studies.mkdir()
        self.truth = {}
        for index in range(count):
            original = originals[index % len(originals)]
            os.link(original, self.studies / f"case_{index:05d}.nii.gz")
            self.truth[f"case_{index:05d}"] = target / "labelsTr" / original.name
        self.cases = list(self.truth)

    def label(self, case: str, number: int) -> tuple[Path, list[dict[str, object]], np.ndarray]:
        """A label file with its classes in an order of its own, its `label_info`, and what should be stored.

        `number` is written into a corner in binary, so that no two labels are equal.
        """
        truth = nibabel.load(self.truth[case])
        expected = np.asarray(truth.dataobj).copy()  # type: ignore[attr-defined]
        expected[:, 0, 0] = [number >> bit & 1 for bit in range(SHAPE[0])]
        order = np.random.default_rng(number).permutation(len(CLASSES))
        shuffled = np.concatenate([[0], np.argsort(order) + 1]).astype(np.uint8)[expected]
        path = self.folder / f"label-{number}.nii.gz"
        nibabel.save(nibabel.Nifti1Image(shuffled, truth.affine), path)  # type: ignore[attr-defined]
        return path, [{"name": CLASSES[index], "idx": value} for value, index in enumerate(order, start=1)], expected

    def final(self, case: str) -> Path:
        return self.studies / "labels" / "final" / f"{case}.nii.gz"


def holds(path: Path, expected: np.ndarray) -> bool:
    """Whether a stored label has these voxels, and names its classes in the campaign's order."""
    return (
        path.exists()
        and np.array_equal(read_volume(path).array, expected)
        and read_notes(path).get("classes") == list(CLASSES)
    )
