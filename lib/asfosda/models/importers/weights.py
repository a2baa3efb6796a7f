"""Loading another tool's checkpoint into a model, without running code from it."""

import hashlib
import io
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from asfosda.models.card import ModelCard, NetworkSpec
from asfosda.models.model import Model

File = Path | zipfile.Path

# Training logs in checkpoints hold NumPy scalars, pickled under the module names of NumPy 1 or 2.
_SCALAR = np.float64(0).__reduce__()[0]
NUMPY_SCALARS: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
]
WRAPPERS = ("network_weights", "model", "state_dict", "model_state_dict", "net", "network")
UNUSED = re.compile(r"deep_supervision_heads\.|super_head\.|cross_attn\.|attn\.relative_position_index")
"""Tensors that inference never reads or that are constants, and that one version of a network has and another lacks."""


def read_checkpoint(file: File) -> tuple[dict[str, Any], str]:
    """The checkpoint and its SHA-256."""
    if not file.is_file():
        raise ValueError(f"its weights, {file.name}, are missing")
    content = file.read_bytes()
    try:
        if file.name.endswith(".safetensors"):
            checkpoint = safetensors.torch.load(content)
        else:
            with torch.serialization.safe_globals(NUMPY_SCALARS):
                checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, safetensors.SafetensorError) as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"loading it would run {needed[1]}" if needed else "it is damaged, or is TorchScript"
        raise ValueError(f"{file.name} is not a plain state dict: {cause}") from error
    return dict(checkpoint), hashlib.sha256(content).hexdigest()


def with_weights(card: ModelCard, checkpoint: Mapping[str, Any]) -> Model:
    """Every tensor that the network needs must be there, and none that it would ignore."""
    state = next((checkpoint[key] for key in WRAPPERS if isinstance(checkpoint.get(key), Mapping)), checkpoint)
    state = {re.sub(r"^(module\.|_orig_mod\.)+", "", name): tensor for name, tensor in state.items()}
    model = Model.untrained(card).to(torch.device("cpu"))
    optional = {name: tensor for name, tensor in model.weights().items() if UNUSED.search(name)}
    model.set_weights(optional | state)
    expected = model.network.module.state_dict()
    if extra := [name for name in state if name not in expected and not UNUSED.search(name)]:
        raise ValueError(f"{len(extra)} of its tensors have no place in the network as described, such as {extra[0]}")
    if not model.is_finite():
        raise ValueError("some of its weights are not finite")
    return model


def monai_network(name: str, given: Mapping[str, Any], classes: int) -> tuple[NetworkSpec, int]:
    """The spec and the number of inputs, from the arguments of a MONAI network of any version."""
    renamed = {"dimensions": "spatial_dims", "pos_embed": "proj_type"}
    arguments = {renamed.get(key, key): value for key, value in given.items()}
    inputs, outputs = arguments.pop("in_channels", 1), arguments.pop("out_channels", classes + 1)
    if arguments.setdefault("spatial_dims", 3) != 3:
        raise ValueError(f"its network has {arguments['spatial_dims']} spatial dimensions, not 3")
    if outputs != classes + 1:
        raise ValueError(f"its network has {outputs} outputs, but it names {classes} classes besides the background")
    # None of these changes what the network computes at inference.
    for key in ("use_checkpoint", "deep_supervision", "deep_supr_num", *(["img_size"] if name == "SwinUNETR" else [])):
        arguments.pop(key, None)
    return NetworkSpec(name={"Unet": "UNet", "DynUnet": "DynUNet"}.get(name, name), arguments=arguments), inputs


def licence_in(*folders: File) -> str | None:
    """The text of the licence files in the folders."""
    found = [file for folder in folders if folder.is_dir() for file in folder.iterdir() if file.is_file()]
    names = re.compile(r"(?i)(data_)?(licen[cs]e|copying)(\.txt|\.md)?")
    texts = [
        file.read_text(encoding="utf-8", errors="replace")
        for file in sorted(found, key=str)
        if names.fullmatch(file.name)
    ]
    return "\n\n".join(texts) or None


def in_order(names: Mapping[int, str]) -> tuple[str, ...]:
    """Foreground classes whose values must be the network's outputs 1..n."""
    values = sorted(value for value in names if value)
    if values != list(range(1, len(values) + 1)) or not values:
        raise ValueError(f"its classes have the values {values}, not 1 to n after a background at 0")
    return tuple(str(names[value]).strip() for value in values)
