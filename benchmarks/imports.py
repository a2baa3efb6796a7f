"""Do imported and exported models give the masks that their own tools give, on real scans?

scripts/bench imports --data DIR --work DIR --python PYTHON

PYTHON is the interpreter of another environment, with nnunetv2, monai, pytorch-ignite and fire, and without ASFOSDA.
"""

import argparse
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.losses import DiceCELoss
from monai.networks.nets import SegResNet

import asfosda
from asfosda.volumes.dataset import read_dataset
from asfosda.volumes.metrics import dice
from asfosda.volumes.reading import read_volume
from benchmarks.bundles import bundle_config, write_bundle
from benchmarks.recording import hardware, save_result

NNUNETS = {
    "nnunet_plain": ("chaos_mr", "MR", "ExperimentPlanner", "9", "5", "5"),
    "nnunet_residual": ("btcv_ct", "CT", "nnUNetPlannerResEncM", "7", "6", "6"),
}
NETWORK: dict[str, Any] = {"in_channels": 1, "out_channels": 5, "blocks_down": [1, 1, 2], "blocks_up": [1, 1]}
SPACING, PATCH = [5.0, 5.0, 9.0], [48, 48, 24]


def agreement(ours: Path, theirs: Path) -> dict[str, Any]:
    """Dice between the two tools' masks, for every scan and every class that either finds."""
    pairs = [(read_volume(path), read_volume(theirs / path.name)) for path in sorted(ours.glob("*.nii.gz"))]
    values = np.array([dice(one.array, other.array.astype(np.uint8), 255) for one, other in pairs])
    measured = values[~np.isnan(values)]
    return {"scans": len(pairs), "organs": len(measured), "mean_dice": measured.mean(), "lowest_dice": measured.min()}


def run_bundle(python: str, root: Path, scans: Path, out: Path) -> None:
    options = {
        "config_file": root / "configs/inference.json",
        "bundle_root": root,
        "dataset_dir": scans,
        "output_dir": out,
    }
    subprocess.run(
        [python, "-m", "monai.bundle", "run", *(f"--{k}={v}" for k, v in options.items())], check=True, cwd=root
    )


def train_bundle(dataset: Path, root: Path) -> None:
    """A SegResNet trained with MONAI alone, in a bundle that runs through MONAI's evaluator."""
    data, keys = read_dataset(dataset), ("image", "label")
    steps = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS"),
        transforms.Spacingd(keys, SPACING, mode=("bilinear", "nearest")),
        transforms.NormalizeIntensityd("image", nonzero=True),
        transforms.SpatialPadd(keys, PATCH),
        transforms.RandSpatialCropd(keys, PATCH),
    ]
    torch.manual_seed(0)
    cases = CacheDataset([dict(zip(keys, pair, strict=True)) for pair in data.training], transforms.Compose(steps))
    network, loss = SegResNet(**NETWORK), DiceCELoss(to_onehot_y=True, softmax=True)
    optimizer = torch.optim.AdamW(network.parameters(), 5e-3)
    for _ in range(40):
        for batch in DataLoader(cases, batch_size=2, shuffle=True):
            optimizer.zero_grad()
            loss(network(batch["image"].as_tensor()), batch["label"].as_tensor()).backward()
            optimizer.step()
    config = bundle_config({"_target_": "SegResNet", **NETWORK}, fine=SPACING, coarse=[9, 9, 9], patch=PATCH)
    saving = {"output_dir": "@output_dir", "output_postfix": "", "separate_folder": False}
    config["postprocessing"]["transforms"].append({"_target_": "SaveImaged", "keys": "pred", **saving})
    files = "$[{'image': path} for path in sorted(glob.glob(@dataset_dir + '/*.nii.gz'))]"
    loader = {"_target_": "CheckpointLoader", "load_path": "$@bundle_root + '/models/model.pt'"}
    config |= {
        "imports": ["$import glob"],
        "dataset": {"_target_": "Dataset", "data": files, "transform": "@preprocessing"},
        "evaluator": {
            "_target_": "SupervisedEvaluator",
            "val_data_loader": {"_target_": "DataLoader", "dataset": "@dataset"},
            "val_handlers": [loader | {"load_dict": {"model": "@network"}}],
            **{key: f"@{key}" for key in ("device", "network", "inferer", "postprocessing")},
        },
        "run": ["$@evaluator.run()"],
    }
    write_bundle(root, config, network.state_dict(), list(data.names.values()))


def export_agreement(python: str, source: Path, dataset: Path, work: Path) -> dict[str, Any]:
    """Adapt `source` a little to a new class, export it, and run the bundle with stock MONAI."""
    shutil.rmtree(work, ignore_errors=True)
    data = read_dataset(dataset)
    (work / "studies").mkdir(parents=True)
    scan, label = data.training[0]
    shutil.copyfile(scan, work / "studies" / scan.name)
    campaign = asfosda.Campaign.init(work / "studies", source=source, labels=list(data.names.values()))
    campaign.submit(campaign.next()[0].id, label)
    campaign.train(steps=100, score=False)
    campaign.segment(dataset / "imagesTs", work / "ours")
    run_bundle(python, campaign.export(work / "bundle"), dataset / "imagesTs", work / "theirs")
    return agreement(work / "ours", work / "theirs")


def run(data: Path, work: Path, python: str) -> dict[str, Any]:
    """Models that are already in `work` are reused."""
    sources, imported = {}, {}
    for name, (dataset, *options) in NNUNETS.items():
        if not (work / name / "predicted").exists():
            shutil.rmtree(work / name, ignore_errors=True)
            script = Path(__file__).with_name("nnunet_reference.py")
            subprocess.run([python, "-P", script, data / dataset, work / name, *options], check=True)
        sources[name] = work / name / "results", dataset
    if not (work / "bundle/predicted").exists():
        train_bundle(data / "chaos_mr", work / "bundle")
        run_bundle(python, work / "bundle", data / "chaos_mr/imagesTs", work / "bundle/predicted")
    sources["bundle"] = work / "bundle", "chaos_mr"
    for name, (source, dataset) in sources.items():
        asfosda.segment(source, data / dataset / "imagesTs", work / name / "ours")
        imported[name] = agreement(work / name / "ours", work / name / "predicted")
    sources["own"] = asfosda.pretrain(data / "chaos_mr", work / "own.safetensors", steps=200), ""
    exported = {
        name: export_agreement(python, sources[name][0], data / "btcv_ct", work / f"export-{name}")
        for name in ("own", "nnunet_plain", "bundle")
    }
    return {"hardware": hardware(), "imported": imported, "exported": exported}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The folder that holds the data sets.")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--python", required=True)
    given = parser.parse_args()
    save_result("imports", run(given.data.resolve(), given.work.resolve(), given.python))
