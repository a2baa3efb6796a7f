"""Small MONAI bundles in the Model Zoo's style, as source models to import."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch


def bundle_config(
    network: dict[str, Any], *, fine: list[float], coarse: list[float], patch: list[int]
) -> dict[str, Any]:
    def on_image(name: str, **arguments: Any) -> dict[str, Any]:
        return {"_target_": name, "keys": "image", **arguments}

    before = [
        on_image("LoadImaged"),
        on_image("EnsureChannelFirstd"),
        on_image("Orientationd", axcodes="RAS"),
        on_image("Spacingd", pixdim="@pixdim", mode="bilinear"),
        on_image("NormalizeIntensityd", nonzero=True),
    ]
    after = [
        {"_target_": "Activationsd", "keys": "pred", "softmax": True},
        {
            "_target_": "Invertd",
            "keys": "pred",
            "transform": "@preprocessing",
            "orig_keys": "image",
            "nearest_interp": False,
        },
        {"_target_": "AsDiscreted", "keys": "pred", "argmax": True},
    ]
    return {
        "bundle_root": ".",
        "displayable": {"fine": True},
        "device": "$torch.device('cpu')",
        "pixdim": f"${fine} if @displayable#fine else {coarse}",
        "network_def": copy.deepcopy(network),
        "network": "$@network_def.to(@device)",
        "preprocessing": {"_target_": "Compose", "transforms": before},
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": patch, "overlap": 0.5},
        "postprocessing": {"_target_": "Compose", "transforms": after},
    }


def write_bundle(root: Path, config: dict[str, Any], weights: dict[str, torch.Tensor], classes: Sequence[str]) -> Path:
    outputs = {"pred": {"channel_def": dict(enumerate(["background", *classes]))}}
    for folder in ("configs", "models"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "configs/metadata.json").write_text(json.dumps({"network_data_format": {"outputs": outputs}}))
    (root / "configs/inference.json").write_text(json.dumps(config, indent=1))
    (root / "LICENSE").write_text("For tests only.\n")
    torch.save(weights, root / "models/model.pt")
    return root
