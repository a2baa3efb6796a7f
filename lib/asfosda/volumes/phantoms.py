"""Synthetic abdomens in two domains, for the demo and the tests."""

import json
from pathlib import Path
from typing import Literal

import nibabel
import numpy as np
from scipy.ndimage import binary_erosion, gaussian_filter

from asfosda.volumes.grid import Volume

Domain = Literal["source", "target"]

# Centre and radii of each organ, in RAS coordinates that run from -1 to 1 over the scan.
ORGANS = {
    "liver": ((0.38, 0.18, 0.15), (0.34, 0.36, 0.62)),
    "spleen": ((-0.52, 0.02, 0.25), (0.19, 0.27, 0.48)),
    "kidney": ((-0.22, -0.40, -0.25), (0.18, 0.17, 0.50)),
    "aorta": ((-0.12, 0.22, 0.0), (0.11, 0.11, 2.0)),
}
CLASSES = tuple(ORGANS)
# The brightness of the body and of each organ. The target domain is another scanner: other contrast, more noise
# and an uneven field.
BRIGHTNESS = {"source": (0.35, 0.80, 0.60, 0.42, 0.28), "target": (0.42, 0.60, 0.72, 0.95, 0.15)}
NOISE = {"source": 0.03, "target": 0.06}
UNEVENNESS = {"source": 0.03, "target": 0.15}


def phantom(
    rng: np.random.Generator, domain: Domain, shape: tuple[int, int, int] = (48, 48, 12), *, lesion: bool = False
) -> tuple[Volume, Volume]:
    """A scan of 192 x 192 x 120 mm and its label, with values in the order of `CLASSES`, and then the lesion."""
    position = np.stack(np.meshgrid(*((np.arange(n) + 0.5) * 2 / n - 1 for n in shape), indexing="ij"), axis=-1)
    position = (position + rng.uniform(-0.07, 0.07, 3)) / rng.uniform(0.9, 1.08)
    body, *organs = np.array(BRIGHTNESS[domain]) + rng.normal(0, 0.025, len(ORGANS) + 1)
    image = np.where(np.hypot(position[..., 0] / 0.9, position[..., 1] / 0.76) < 1, body, 0.0)
    label = np.zeros(shape, np.uint8)
    for index, (centre, radii) in enumerate(ORGANS.values()):
        offset = (position - centre - rng.uniform(-0.05, 0.05, 3)) / (radii * rng.uniform(0.85, 1.15, 3))
        inside = np.linalg.norm(offset, axis=-1) < 1
        image[inside], label[inside] = organs[index], index + 1
    if lesion:
        centre = position[tuple(rng.choice(np.argwhere(binary_erosion(label == 1, iterations=2))))]
        inside = (np.linalg.norm(position - centre, axis=-1) < rng.uniform(0.1, 0.2)) & (label == 1)
        image[inside], label[inside] = organs[0] - rng.uniform(0.12, 0.3), len(ORGANS) + 1
    image *= 1 + position @ rng.uniform(-1, 1, 3) * UNEVENNESS[domain]
    image = gaussian_filter(image, (0.6, 0.6, 0)) + rng.normal(0, NOISE[domain] * rng.uniform(0.6, 1.4), shape)
    affine = nibabel.affines.from_matvec(np.diag(np.divide((192, 192, 120), shape)), (-96, -96, -60))
    return Volume((1000 * image).astype(np.int16), affine), Volume(label, affine)


def write_phantoms(
    folder: Path,
    domain: Domain,
    *,
    training: int,
    test: int = 0,
    seed: int = 0,
    shape: tuple[int, int, int] = (48, 48, 12),
    lesion_every: int = 0,
) -> Path:
    """Write a data set in the Decathlon layout. With `lesion_every`, each such case has a lesion in its liver."""
    rng = np.random.default_rng([seed, domain == "target"])
    for index in range(training + test):
        volumes = phantom(rng, domain, shape, lesion=bool(lesion_every) and index % lesion_every == 0)
        for kind, volume in zip(("images", "labels"), volumes, strict=True):
            path = folder / f"{kind}{'Tr' if index < training else 'Ts'}" / f"{domain}_{index:03d}.nii.gz"
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(volume.array, volume.affine), path)
    labels = dict(enumerate(("background", *CLASSES, *["lesion"] * bool(lesion_every))))
    (folder / "dataset.json").write_text(json.dumps({"name": f"{domain} phantoms", "labels": labels}, indent=1))
    return folder
