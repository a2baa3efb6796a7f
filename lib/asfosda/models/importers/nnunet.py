"""An nnU-Net v2 results folder."""

from pathlib import Path
from typing import Any

from asfosda.models.card import ModelCard, NetworkSpec, Provenance, Tiling, one_channel_each
from asfosda.models.importers.weights import in_order, licence_in, read_checkpoint, with_weights
from asfosda.models.model import Model
from asfosda.models.networks import LAYER_ARGUMENTS
from asfosda.volumes.dataset import DESCRIPTION, channel_count, class_names, read_json, stated_licence
from asfosda.volumes.pipelines.nnunet import NnUNet
from asfosda.volumes.preprocessing import Preprocessing

PLANS = "plans.json"
CHECKPOINTS = ("checkpoint_final.pth", "checkpoint_best.pth")
READERS = {"NibabelIOWithReorient": "RAS", "SimpleITKIOWithReorient": "RAS", "NibabelIO": None, "SimpleITKIO": None}
"""The orientation that each reader turns scans to."""
CT_FIELDS = {"low": "percentile_00_5", "high": "percentile_99_5", "mean": "mean", "std": "std"}


def locate(path: Path) -> tuple[Path, Path] | None:
    """The folder with the plans and the checkpoint, from either of them, a fold, or a folder above that has one."""
    path = path.absolute()
    if path.is_file():
        return (path.parents[1], path) if path.suffix == ".pth" and (path.parent.parent / PLANS).is_file() else None
    if (path.parent / PLANS).is_file():
        return path.parent, _checkpoint(path)
    folders = sorted(plans.parent for depth in range(4) for plans in path.glob("*/" * depth + PLANS))
    folders = [folder for folder in folders if folder.name.endswith("3d_fullres")] or folders
    if len(folders) > 1:
        raise ValueError(
            f"it holds {len(folders)} nnU-Net models, and a campaign adapts one. Pick the one with your classes "
            "(TotalSegmentator's full model is five, "
            f"and part1 has the organs): {', '.join(str(folder.relative_to(path)) for folder in folders)}"
        )
    if not folders:
        return None
    folds = sorted(folders[0].glob("fold_all")) or sorted(folders[0].glob("fold_*"))
    if len(folds) != 1:
        raise ValueError(
            f"it has {len(folds)} folds, and an ensemble cannot be adapted. Pick one, such as {folders[0] / 'fold_0'}"
        )
    return folders[0], _checkpoint(folds[0])


def _checkpoint(fold: Path) -> Path:
    return next((fold / name for name in CHECKPOINTS if (fold / name).is_file()), fold / CHECKPOINTS[0])


def load(folder: Path, checkpoint_file: Path) -> Model:
    plans, dataset = read_json(folder / PLANS), read_json(folder / DESCRIPTION)
    checkpoint, digest = read_checkpoint(checkpoint_file)
    name = checkpoint["init_args"]["configuration"]
    plan = _configuration(plans["configurations"], name)
    if len(plan["patch_size"]) != 3 or plan.get("previous_stage"):
        raise ValueError(f"its configuration is {name}, which is 2D or a cascade. Use 3d_fullres")
    if plans["image_reader_writer"] not in READERS or plan["preprocessor_name"] != "DefaultPreprocessor":
        raise ValueError(
            f"it uses {plans['image_reader_writer']} and {plan['preprocessor_name']}, and one is not supported"
        )
    mirror = tuple(checkpoint.get("inference_allowed_mirroring_axes") or ())
    licence = stated_licence(dataset) or licence_in(folder, folder.parent)
    card = ModelCard(
        network=_network(plan),
        inputs=channel_count(dataset),
        preprocessing=Preprocessing(orientation=READERS[plans["image_reader_writer"]], pipeline=_pipeline(plans, plan)),
        patch=plan["patch_size"],
        tiling=Tiling(overlap=0.5, blend="nnunet", mirror=mirror),
        source=Provenance(kind="nnU-Net", name=plans.get("dataset_name", folder.name), sha256=digest, licence=licence),
        **one_channel_each(in_order(class_names(folder))),
    )
    return with_weights(card, checkpoint)


def _configuration(configurations: dict[str, Any], name: str) -> dict[str, Any]:
    own = configurations[name]
    others = {key: value for key, value in configurations.items() if key != name}
    return (_configuration(others, own["inherits_from"]) if "inherits_from" in own else {}) | own


def _network(plan: dict[str, Any]) -> NetworkSpec:
    if "architecture" not in plan:
        return _network_of_early_plans(plan)
    module, _, name = plan["architecture"]["network_class_name"].rpartition(".")
    if not module.startswith("dynamic_network_architectures."):
        raise ValueError(f"its network is {module}.{name}, and only nnU-Net's plain and residual U-Nets are supported")
    arguments = {key: value for key, value in plan["architecture"]["arch_kwargs"].items() if key != "deep_supervision"}
    for key in LAYER_ARGUMENTS:
        if str(arguments.get(key)).startswith("torch.nn."):
            arguments[key] = arguments[key].rpartition(".")[2]
    return NetworkSpec(name=name, arguments=arguments)


def _network_of_early_plans(plan: dict[str, Any]) -> NetworkSpec:
    """Before nnU-Net 2.3, as in most of TotalSegmentator's models, plans held only what varies."""
    name, depths = plan["UNet_class_name"], plan["n_conv_per_stage_encoder"]
    widths = [
        min(plan["UNet_base_num_features"] * 2**level, plan["unet_max_num_features"]) for level in range(len(depths))
    ]
    arguments = {
        "n_stages": len(depths),
        "features_per_stage": widths,
        "kernel_sizes": plan["conv_kernel_sizes"],
        "strides": plan["pool_op_kernel_sizes"],
        "n_conv_per_stage" if name == "PlainConvUNet" else "n_blocks_per_stage": depths,
        "n_conv_per_stage_decoder": plan["n_conv_per_stage_decoder"],
        "conv_op": "Conv3d",
        "conv_bias": True,
        "norm_op": "InstanceNorm3d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "nonlin": "LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    return NetworkSpec(name=name, arguments=arguments)


def _pipeline(plans: dict[str, Any], plan: dict[str, Any]) -> NnUNet:
    for key in ("resampling_fn_data", "resampling_fn_probabilities"):
        if plan[key] != "resample_data_or_seg_to_shape":
            raise ValueError(f"it resamples with {plan[key]}, and only nnU-Net's default resampling is supported")
    image, logits = plan["resampling_fn_data_kwargs"], plan["resampling_fn_probabilities_kwargs"]
    if image.get("force_separate_z") != logits.get("force_separate_z"):
        raise ValueError("its force_separate_z differs between images and probabilities")
    normalisation = []
    for channel, (scheme, masked) in enumerate(
        zip(plan["normalization_schemes"], plan["use_mask_for_norm"], strict=True)
    ):
        statistics = plans["foreground_intensity_properties_per_channel"][str(channel)]
        ct = {ours: statistics[theirs] for ours, theirs in CT_FIELDS.items()} if scheme == "CTNormalization" else {}
        normalisation.append({"scheme": scheme, "masked": masked, **ct})
    return NnUNet(
        transpose=tuple(plans["transpose_forward"]),
        spacing=tuple(plan["spacing"]),
        normalisation=tuple(normalisation),
        image_orders=(image.get("order", 3), image.get("order_z", 0)),
        logit_orders=(logits.get("order", 3), logits.get("order_z", 0)),
        separate=image.get("force_separate_z", False),
    )
