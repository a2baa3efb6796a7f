"""A MONAI bundle, as a folder or a zip file."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from asfosda.models.card import ModelCard, Provenance, Tiling, one_channel_each
from asfosda.models.importers.config import Config, needed
from asfosda.models.importers.weights import File, in_order, licence_in, monai_network, read_checkpoint, with_weights
from asfosda.models.model import Model
from asfosda.store.classes import BACKGROUND, class_key
from asfosda.volumes.pipelines.transforms import Transforms
from asfosda.volumes.preprocessing import Preprocessing

OWN_MODEL = "models/model.safetensors"
NO_EFFECT = ("EnsureType", "EnsureChannelFirst", "AddChannel", "AsChannelFirst", "ToTensor", "ToDevice", "Identity")
BOOKKEEPING = ("keys", "allow_missing_keys", "source_key", "meta_keys", "meta_key_postfix", "lazy", "dtype")
PER_KEY = ("mode", "padding_mode", "align_corners", "anti_aliasing", "softmax", "sigmoid", "argmax", "nearest_interp")
"""Arguments that a transform of several keys may give once for each."""
TILING = {
    "overlap": "overlap",
    "mode": "blend",
    "sigma_scale": "sigma",
    "padding_mode": "padding",
    "cval": "padding_value",
}


def locate(path: Path) -> File | None:
    """The folder with `configs` in it. A zip file usually has it one level down."""
    if not path.is_dir() and path.suffix.lower() != ".zip":
        root = path.absolute().parent.parent
        if (root / "configs" / "metadata.json").is_file() and path.suffix not in (".yaml", ".yml"):
            raise ValueError(f"it is part of a MONAI bundle. Give the bundle's folder, {root}")
        return None
    top: File = path if path.is_dir() else zipfile.Path(path)
    folders = [top, *(child for child in top.iterdir() if child.is_dir() and child.name != "__MACOSX")]
    roots = [folder for folder in folders if (folder / "configs" / "metadata.json").is_file()]
    if len(roots) > 1:
        raise ValueError(f"it holds several bundles. Pick one: {', '.join(root.name for root in roots)}")
    return next(iter(roots), None)


def is_exported(root: File) -> bool:
    """Whether `asfosda export` wrote this bundle. It then holds our own model file too."""
    return "asfosda" in _read(root / "configs" / "metadata.json") and (root / OWN_MODEL).is_file()


def load(root: File) -> Model:
    metadata = _read(root / "configs" / "metadata.json")
    configs = [root / "configs" / f"inference.{suffix}" for suffix in ("json", "yaml", "yml")]
    document = _read(next((file for file in configs if file.is_file()), configs[0]))
    config = Config(document | {"bundle_root": "."})
    evaluator = config.get("evaluator") if isinstance(config.get("evaluator"), dict) else {}

    def part(*names: str) -> Any:
        """What the evaluator uses, or else the item with the usual name."""
        found = [evaluator.get(names[0]), *map(config.get, names)]
        return next((item for item in found if isinstance(item, dict)), None) or needed(next(filter(None, found), None))

    if not (network := part("network", "network_def")) or not (inferer := part("inferer")) or not part("preprocessing"):
        raise ValueError("its inference config does not define all of network_def, preprocessing and inferer")
    classes = _classes(metadata)
    spec, inputs = monai_network(_name(network), needed(_arguments(network)), len(classes))
    checkpoint, digest = read_checkpoint(root / "models" / _weights_name(config, evaluator))
    licence = licence_in(root, root / "docs") or metadata.get("copyright")
    card = ModelCard(
        network=spec,
        inputs=inputs,
        preprocessing=_preprocessing(part("preprocessing"), part("postprocessing")),
        **_tiling(inferer),
        source=Provenance(kind="MONAI bundle", name=metadata.get("name", root.name), sha256=digest, licence=licence),
        **one_channel_each(classes),
    )
    return with_weights(card, checkpoint)


def _read(file: File) -> dict[str, Any]:
    if not file.is_file():
        raise ValueError(f"it has no configs/{file.name}")
    try:
        return dict((json.loads if file.name.endswith(".json") else yaml.safe_load)(file.read_bytes()))
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{file.name} is not valid: {error}") from error


def _name(component: Any) -> str:
    """A MONAI class's name. A class from elsewhere keeps its module, and so matches nothing that is supported."""
    target = needed(component["_target_"] if isinstance(component, dict) else component)
    return target.rpartition(".")[2] if target.startswith("monai.") else target


def _arguments(component: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in component.items() if not key.startswith("_")}


def _classes(metadata: dict[str, Any]) -> tuple[str, ...]:
    outputs = metadata["network_data_format"]["outputs"]
    names = {
        int(value): name for value, name in (outputs.get("pred") or next(iter(outputs.values())))["channel_def"].items()
    }
    if class_key(names.get(0, BACKGROUND)) not in (BACKGROUND, "bg", "everything_else"):
        raise ValueError(f"its first output is {names[0]!r}, not the background, as in a model of overlapping regions")
    return in_order(names)


def _weights_name(config: Config, evaluator: dict[str, Any]) -> str:
    handlers = [group for group in (evaluator.get("val_handlers"), config.get("handlers")) if isinstance(group, list)]
    for item in (config.get("checkpointloader"), *(handler for group in handlers for handler in group)):
        if isinstance(item, dict) and str(item.get("_target_")).endswith("CheckpointLoader"):
            return Path(needed(item["load_path"])).name
    return "model.pt"


def _transforms(component: Any, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and arguments of each enabled transform that touches `key`, through nested `Compose`s."""
    if isinstance(component, list):
        for item in component:
            yield from _transforms(item, key)
    elif not isinstance(component, dict):
        needed(component)
    elif str(needed(component.get("_disabled_", False))).lower() == "true":
        return
    elif _name(component) == "Compose":
        yield from _transforms(component["transforms"], key)
    elif not _name(component).startswith("Save"):
        keys = needed(component.get("keys", key))
        keys = [keys] if isinstance(keys, str) else keys
        if key in keys:
            arguments = _arguments(component)
            for name in PER_KEY:
                if isinstance(arguments.get(name), list):
                    arguments[name] = arguments[name][keys.index(key)]
            yield re.sub(r"(d|D|Dict)$", "", _name(component)), arguments


def _preprocessing(before: Any, after: Any) -> Preprocessing:
    key = next(_keys(before), "image")
    steps = []
    for name, arguments in _transforms(before, key):
        if name == "LoadImage":
            if {"reverse_indexing", "affine_lps_to_ras", "index_order"} & set(arguments) or not isinstance(
                arguments.get("reader") or "", str
            ):
                raise ValueError("its LoadImaged has a reader with options that may reorder the axes")
        elif name not in NO_EFFECT:
            if arguments.get("source_key", key) != key:
                raise ValueError(f"its {name} depends on {arguments['source_key']!r}, not on the scan")
            kept = {k: value for k, value in arguments.items() if k not in BOOKKEEPING}
            steps.append({"name": name, **needed(kept)})
    # If it orients before it resamples, the scan's stored order makes no difference. Otherwise it may.
    first = next((step for step in steps if step["name"] in ("Orientation", "Spacing", "Resize")), {})
    return Preprocessing(orientation=first.get("axcodes"), pipeline=Transforms(tuple(steps), _restore(after, key)))


def _keys(component: Any) -> Iterator[str]:
    """The keys that the transforms work on, in order."""
    if isinstance(component, list):
        yield from (key for item in component for key in _keys(item))
    elif isinstance(component, dict):
        keys = component.get("keys")
        yield from [keys] if isinstance(keys, str) else keys if isinstance(keys, list) else ()
        yield from _keys(component.get("transforms"))


def _restore(postprocessing: Any, scan_key: str) -> Any:
    """What the bundle resamples to the scan's grid."""
    key = next((key for key in _keys(postprocessing) if key not in (scan_key, "label")), "pred")
    holding, restored = "logits", "probabilities"
    for name, arguments in _transforms(postprocessing, key):
        if name == "Activations" and not needed(arguments.get("sigmoid") or arguments.get("other")):
            holding = "probabilities" if arguments.get("softmax") else holding
        elif name == "AsDiscrete" and needed(arguments.get("argmax")):
            holding = "classes"
        elif name == "Invert":
            nearest = needed(arguments.get("nearest_interp", True))
            if holding == "classes" and not nearest:
                raise ValueError("its postprocessing interpolates class numbers linearly, which mixes classes")
            restored = "classes" if nearest else holding
        elif name not in NO_EFFECT:
            raise ValueError(
                f"its postprocessing has {name} with {sorted(set(arguments) - {'keys'})}, "
                "and only softmax, argmax and inversion are supported"
            )
    return restored


def _tiling(inferer: dict[str, Any]) -> dict[str, Any]:
    if _name(inferer) not in ("SlidingWindowInferer", "SlidingWindowInfererAdapt"):
        raise ValueError(f"its inferer is {_name(inferer)}, and only SlidingWindowInferer is supported")
    options = {ours: needed(inferer[theirs]) for theirs, ours in TILING.items() if theirs in inferer}
    size = needed(inferer["roi_size"])
    return {"patch": [size] * 3 if isinstance(size, int) else size, "tiling": Tiling(**{"blend": "constant"} | options)}
