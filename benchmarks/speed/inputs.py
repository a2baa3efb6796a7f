"""The scans and the trained models that a speed benchmark runs on."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from monai.networks.nets import DynUNet
from scipy import ndimage

from asfosda.cli.output import table
from asfosda.models.hardware import find_hardware
from asfosda.models.importers import import_source
from asfosda.models.model import Model, load_model, save_model
from asfosda.training import refining
from asfosda.training.adaptation import Run
from asfosda.training.pretraining import pretrain, read_examples
from asfosda.volumes.dataset import read_dataset
from asfosda.volumes.metrics import dice
from asfosda.volumes.phantoms import write_phantoms
from asfosda.volumes.pipelines.resampling import resize
from asfosda.volumes.reading import read_volume
from benchmarks.bundles import bundle_config, write_bundle
from benchmarks.recording import hardware, store_result

NETWORKS = ("unet", "swin_unetr", "imported")
FULL_SIZE = (512, 512, 500)
PHANTOM_SHAPE = (160, 160, 100)


@dataclass(frozen=True)
class Inputs:
    scans: list[Path]
    dataset: Path
    """The labelled scans that models are trained on."""
    work: Path
    scratch: Path
    networks: list[str]
    steps: int
    turns: int
    stock_tiles: bool = False

    def model(self, network: str) -> Path:
        """Trained on first use, and kept in `work`."""
        file = self.work / f"{self.dataset.name}-{network}-{self.steps}.safetensors"
        if not file.exists():
            if network == "imported":
                model = self._imported()
            else:
                model = load_model(pretrain(self.dataset, self.scratch / "planned", network=network, steps=1))
            # Recipe `default` learns small organs in far fewer steps than `pretrain` does.
            examples = read_examples(read_dataset(self.dataset), model.card, folder := self.scratch / file.stem)
            refining.supervised(model.to(find_hardware().device), examples, {}, self.steps, Run(0, folder))
            file.parent.mkdir(parents=True, exist_ok=True)
            save_model(model, file)
        return file

    def _imported(self) -> Model:
        """The U-Net's shape with instance norm, imported as a bundle with MONAI's transforms."""
        own = load_model(self.model("unet")).card
        shape: dict[str, Any] = own.network.arguments | {
            "norm_name": "instance",
            "in_channels": 1,
            "out_channels": len(own.channels),
        }
        spacing = list(own.preprocessing.pipeline.spacing)
        config = bundle_config({"_target_": "DynUNet", **shape}, fine=spacing, coarse=spacing, patch=list(own.patch))
        config["inferer"] |= {"overlap": 0.25, "mode": "gaussian"}
        for step in config["preprocessing"]["transforms"]:
            step |= {
                key: value for key, value in (("axcodes", own.preprocessing.axes), ("nonzero", False)) if key in step
            }
        torch.manual_seed(0)
        return import_source(write_bundle(self.scratch / "bundle", config, DynUNet(**shape).state_dict(), own.classes))

    def truth(self, scan: Path) -> Path | None:
        label = scan.parent.with_name(scan.parent.name.replace("images", "labels")) / scan.name
        return label if label != scan and label.exists() else None


def mean_dice(masks: Sequence[Path], others: Sequence[Path]) -> float:
    """Over scans, and then over the classes that occur."""
    pairs = [[read_volume(path).array.astype(np.uint8) for path in pair] for pair in zip(masks, others, strict=True)]
    values = np.array([dice(one, other, 255) for one, other in pairs])
    return float(np.nanmean(values[:, ~np.isnan(values).all(axis=0)], axis=0).mean())


def full_size(scan: Path, out: Path) -> Path:
    """The scan on 512 x 512 x 500 voxels of 16 bits, with noise, so that it packs no better than a real CT."""
    if not out.exists():
        volume = read_volume(scan)
        array = resize(torch.from_numpy(volume.array.T.astype(np.float32)), FULL_SIZE[::-1])
        array += torch.randn(array.shape, generator=torch.Generator().manual_seed(0)) * 0.03 * array.std()
        affine = nibabel.affines.rescale_affine(
            volume.affine, volume.array.shape, volume.grid.spacing * volume.array.shape / FULL_SIZE, FULL_SIZE
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(array.round().short().numpy().T, affine), out)
    return out


def _banded(scans: Sequence[Path], folder: Path) -> Path:
    """A data set for scans that have no labels. Its classes are three bands of brightness."""
    (folder / "labelsTr").mkdir(parents=True)
    for scan in scans:
        volume = read_volume(scan)
        smooth = ndimage.uniform_filter(volume.array.astype(np.float32), 5)
        label = np.digitize(smooth, np.quantile(smooth, [0.7, 0.85, 0.95]), right=True).astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(label, volume.affine), folder / "labelsTr" / scan.name)
    cases = [{"image": str(scan), "label": f"labelsTr/{scan.name}"} for scan in scans]
    (folder / "dataset.json").write_text(json.dumps({"labels": dict(enumerate("-abc")), "training": cases}))
    return folder


def main(about: str | None, run: Callable[[Inputs], list[dict[str, Any]]]) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument(
        "--images", type=Path, help="NIfTI scans. In a data set, models learn its imagesTr. Default: phantoms."
    )
    parser.add_argument("--full-size", action="store_true", help="Use the first scan, resampled to 512 x 512 x 500.")
    parser.add_argument("--count", type=int, help="Use only this many scans.")
    parser.add_argument("--networks", default="unet", help=f"Some of {','.join(NETWORKS)}. Default: unet.")
    parser.add_argument("--steps", type=int, default=600, help="For training the models. Default: 600.")
    parser.add_argument("--turns", type=int, default=3, help="Default: 3.")
    parser.add_argument("--stock-tiles", action="store_true", help="Also score in the baseline's tiles.")
    parser.add_argument("--work", type=Path, help="Keeps the trained models for the next run.")
    parser.add_argument("--save", metavar="NAME", help="Also write benchmarks/results/NAME.json.")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if not set(networks := given.networks.split(",")) <= set(NETWORKS) or min(given.turns, given.steps) < 1:
        parser.error(f"--networks takes {', '.join(NETWORKS)}, and --turns and --steps are at least 1.")
    with tempfile.TemporaryDirectory(prefix="asfosda-") as folder, redirect_stdout(sys.stderr):
        scratch = Path(folder)
        work = given.work.resolve() if given.work else scratch
        if not given.images:
            given.images = write_phantoms(scratch / "phantoms", "target", training=8, test=6, shape=PHANTOM_SHAPE)
            given.images /= "imagesTs"
        images = given.images.resolve()
        if not (scans := sorted(images.glob("[!.]*.nii*"))):
            parser.error(f"{images} holds no NIfTI files.")
        dataset = images.parent
        if not (dataset / "labelsTr").is_dir() or not (dataset / "dataset.json").is_file():
            dataset = _banded(scans[:8], scratch / f"{images.name}-bands")
        if given.full_size:
            scans = [full_size(scans[0], work / "full-size" / scans[0].name)]
        inputs = Inputs(
            scans[: given.count], dataset, work, scratch, networks, given.steps, given.turns, given.stock_tiles
        )
        where = {"scans": len(inputs.scans), "trained_on": dataset.name, "hardware": hardware()}
        rows = json.loads(json.dumps([row | where for row in run(inputs)]), parse_float=lambda x: round(float(x), 4))
    if given.save:
        store_result(given.save, rows)
    if given.json:
        print(json.dumps(rows, indent=1))
    else:
        for row in rows:
            print(*table((row["name"], ""), [(f"  {key}", str(row[key])) for key in list(row)[1:]]), sep="\n")
