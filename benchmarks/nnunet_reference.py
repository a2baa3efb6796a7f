"""Plan, train and predict with nnU-Net itself. Run by imports.py, in an environment that has nnunetv2.

The networks are narrowed and trained briefly, so that this takes minutes on a CPU.
"""

import argparse
import json
import os
import shutil
from pathlib import Path
from typing import Any

ORGANS = ("liver", "spleen", "right_kidney", "left_kidney")
STEPS, EPOCHS, LEARNING_RATE = 900, 6, 5e-3


def write_dataset(source: Path, raw: Path, modality: str) -> None:
    import SimpleITK

    names = json.loads((source / "dataset.json").read_text())["labels"]
    change = {int(value): ORGANS.index(name) + 1 if name in ORGANS else 0 for value, name in names.items()}
    scans = sorted((source / "imagesTr").glob("*.nii.gz"))[:8]
    for folder in ("imagesTr", "labelsTr"):
        (raw / folder).mkdir(parents=True)
    for scan in scans:
        shutil.copyfile(scan, raw / "imagesTr" / scan.name.replace(".nii", "_0000.nii"))
        label = SimpleITK.ChangeLabel(SimpleITK.ReadImage(source / "labelsTr" / scan.name), change)
        SimpleITK.WriteImage(label, raw / "labelsTr" / scan.name)
    labels = {name: value for value, name in enumerate(("background", *ORGANS))}
    description = {
        "channel_names": {"0": modality},
        "labels": labels,
        "numTraining": len(scans),
        "file_ending": ".nii.gz",
    }
    (raw / "dataset.json").write_text(json.dumps(description))


def narrow(plan: dict[str, Any]) -> None:
    arguments = plan["architecture"]["arch_kwargs"]
    for key, value in arguments.items():
        if isinstance(value, list):
            arguments[key] = value[: 3 if key == "n_conv_per_stage_decoder" else 4]
    arguments |= {"n_stages": 4, "features_per_stage": [8, 16, 32, 32]}
    plan |= {"patch_size": [24, 40, 40], "batch_size": 2}


def run(source: Path, work: Path, modality: str, planner: str, spacing: list[float]) -> None:
    """Leaves the results folder at `work/results`, and nnU-Net's masks of the test scans at `work/predicted`."""
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(work / name)
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args
    from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler

    write_dataset(source, work / "raw/Dataset001_Organs", modality)
    api.extract_fingerprints([1], num_processes=1)
    name = api.plan_experiments([1], planner, overwrite_target_spacing=spacing, overwrite_plans_name="nnUNetPlans")
    file = work / "preprocessed/Dataset001_Organs" / f"{name}.json"
    plans = json.loads(file.read_text())
    narrow(plans["configurations"]["3d_fullres"])
    file.write_text(json.dumps(plans))
    api.preprocess([1], name, ["3d_fullres"], [1])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    trainer = get_trainer_from_args("1", "3d_fullres", "all", plans_identifier=name, device=torch.device("cpu"))
    trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = (
        EPOCHS,
        STEPS // EPOCHS,
        1,
    )

    def adam() -> tuple[Any, Any]:  # nnU-Net's SGD finds only the liver in so few steps.
        optimizer = torch.optim.Adam(trainer.network.parameters(), LEARNING_RATE)
        return optimizer, PolyLRScheduler(optimizer, LEARNING_RATE, EPOCHS)

    trainer.configure_optimizers = adam
    trainer.run_training()
    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    scans = sorted((source / "imagesTs").glob("*.nii.gz"))
    (work / "predicted").mkdir()
    masks = [str(work / "predicted" / scan.name.removesuffix(".nii.gz")) for scan in scans]
    predictor.predict_from_files_sequential([[str(scan)] for scan in scans], masks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument, kind in (("source", Path), ("work", Path), ("modality", str), ("planner", str)):
        parser.add_argument(argument, type=kind)
    parser.add_argument("spacing", type=float, nargs=3)
    run(**vars(parser.parse_args()))
