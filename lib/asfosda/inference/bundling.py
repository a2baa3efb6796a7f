"""Writing a model as a MONAI bundle that runs without ASFOSDA, with the same code for the same masks."""

import dataclasses
import json
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch

from asfosda.inference.segmentation import inferer_of
from asfosda.models.card import ModelCard, Provenance
from asfosda.models.importers.bundle import OWN_MODEL
from asfosda.models.model import Model, save_model
from asfosda.models.networks import FAMILIES, LAYER_ARGUMENTS, all_arguments
from asfosda.store.classes import BACKGROUND

SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
ON_PATH = "$sys.path.insert(0, str(@bundle_root))"
README = """# {name}

A segmentation model that ASFOSDA adapted. Masks are on each scan's own grid, with these values: {classes}.

    python -m monai.bundle run --config_file configs/inference.json --dataset_dir SCANS --output_dir MASKS

Run that in this folder, or add `--bundle_root`. It needs {packages}. The code in `scripts` is under Apache-2.0.
The weights derive from a source model, whose hash is in `configs/metadata.json` and whose licence is in `LICENSE`.
"""


def write_bundle(model: Model, folder: Path, name: str) -> None:
    card = model.card
    source = card.source or Provenance(kind="none")
    metadata = _metadata(card, name, source)
    packages = ", ".join(["monai", *metadata["required_packages_version"]])
    texts = {
        "configs/metadata.json": json.dumps(metadata, indent=2),
        "configs/inference.json": json.dumps(_inference(card), indent=2),
        "docs/README.md": README.format(name=name, classes=dict(enumerate(card.classes, start=1)), packages=packages),
        "LICENSE": source.licence
        or "The source model came with no licence. Ask its authors before sharing this one.\n",
        **_scripts(),
    }
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    save_model(model, folder / OWN_MODEL)
    torch.save(model.network.module.cpu().state_dict(), folder / "models" / "model.pt")


def _scripts() -> dict[str, str]:
    inference, pipelines = resources.files("asfosda.inference"), resources.files("asfosda.volumes.pipelines")
    copies = {f"scripts/inference/{name}": inference / name for name in ("windows.py", "deciding.py")}
    copies |= {f"scripts/volumes/pipelines/{f.name}": f for f in pipelines.iterdir() if f.name.endswith(".py")}
    packages = {f"scripts/{package}__init__.py": "" for package in ("", "inference/", "volumes/")}
    return packages | {path: file.read_text(encoding="utf-8") for path, file in copies.items()}


def _metadata(card: ModelCard, name: str, source: Provenance) -> dict[str, Any]:
    volume = {"type": "image", "spatial_shape": ["*"] * 3, "dtype": "float32", "is_patch_data": False}
    inputs = {"format": "magnitude", "modality": "n/a", "num_channels": card.inputs, "value_range": []}
    inputs["channel_def"] = {str(index): f"channel {index}" for index in range(card.inputs)}
    outputs = {"format": "labels", "num_channels": 1, "value_range": [0, len(card.classes)]}
    outputs["channel_def"] = {str(value): name for value, name in enumerate((BACKGROUND, *card.classes))}
    packages = ["nibabel", "scipy", "fire"]
    packages += {"SwinUNETR": ["einops"], "UNETR": ["einops"]}.get(card.network.name, [])
    packages += ["dynamic-network-architectures"] if "conv_op" in card.network.arguments else []
    return {
        "schema": SCHEMA,
        "name": name,
        "version": "1.0.0",
        "monai_version": monai.__version__,
        "pytorch_version": str(torch.__version__),
        "numpy_version": np.__version__,
        "required_packages_version": {
            package: version(package) if package != "fire" else "0.7" for package in packages
        },
        "task": "Segmentation",
        "description": f"Segments {', '.join(card.classes)}",
        "authors": "Not stated",
        "copyright": "See LICENSE",
        "network_data_format": {"inputs": {"image": volume | inputs}, "outputs": {"pred": volume | outputs}},
        "asfosda": {"source": source.model_dump()},
    }


def _inference(card: ModelCard) -> dict[str, Any]:
    network, pipeline = FAMILIES[card.network.name].build, card.preprocessing.pipeline
    arguments = all_arguments(card.network, card.inputs, len(card.channels))
    arguments |= {key: f"$torch.nn.{arguments[key]}" for key in LAYER_ARGUMENTS if arguments.get(key)}
    inferer = dataclasses.asdict(inferer_of(card, card.classes))
    module = type(pipeline).__module__.partition(".")[2]
    inferer["pipeline"] |= {"_target_": f"scripts.{module}.{type(pipeline).__name__}", "_requires_": ON_PATH}
    load = "torch.load(str(@bundle_root) + '/models/model.pt', map_location='cpu', weights_only=True)"
    predict = "@inferer(item['image'][None].to(@device), @network)[0]"
    return {
        "imports": ["$import glob", "$import sys", "$import torch"],
        "bundle_root": ".",
        "dataset_dir": "scans",
        "output_dir": "$str(@bundle_root) + '/eval'",
        "datalist": "$sorted(glob.glob(glob.escape(str(@dataset_dir)) + '/*.[nN][iI][iI]*'))",
        "device": "$torch.device('cuda' if torch.cuda.is_available() else 'cpu')",
        "network_def": {"_target_": f"{network.__module__}.{network.__name__}", **arguments},
        "network": f"$(@network_def.load_state_dict({load}), @network_def.to(@device).eval())[1]",
        "preprocessing": _compose(
            {"_target_": "LoadImaged", "keys": "image"},
            {"_target_": "EnsureChannelFirstd", "keys": "image"},
            {"_target_": "Orientationd", "keys": "image", "axcodes": card.preprocessing.orientation},
        ),
        "dataset": {
            "_target_": "Dataset",
            "data": "$[{'image': path} for path in @datalist]",
            "transform": "@preprocessing",
        },
        "inferer": {"_target_": "scripts.inference.deciding.Inferer", **inferer},
        "postprocessing": _compose(
            {"_target_": "Invertd", "keys": "pred", "transform": "@preprocessing", "orig_keys": "image"},
            {
                "_target_": "SaveImaged",
                "keys": "pred",
                "output_dir": "@output_dir",
                "output_postfix": "",
                "output_dtype": "uint8",
                "separate_folder": False,
            },
        ),
        "run": [f"$sum(bool(@postprocessing(dict(item, pred={predict}))) for item in @dataset)"],
    }


def _compose(*transforms: dict[str, Any]) -> dict[str, Any]:
    return {"_target_": "Compose", "transforms": list(transforms)}
