"""A model, and its file: safetensors weights with the card as metadata."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from asfosda.errors import AsfosdaError, NotFoundError, one_line
from asfosda.models.card import FORMAT_VERSION, ModelCard
from asfosda.models.networks import Network, build_network
from asfosda.store.files import atomic

METADATA_KEY = "asfosda"


@dataclass(eq=False)
class Model:
    card: ModelCard
    network: Network

    @classmethod
    def untrained(cls, card: ModelCard, seed: int = 0) -> Self:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return cls(card, build_network(card.network, card.inputs, len(card.channels)))

    @property
    def device(self) -> torch.device:
        return next(self.network.module.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """Of its input."""
        return next(self.network.bottleneck.parameters()).dtype

    def to(self, device: torch.device) -> Self:
        self.network.module.to(device, memory_format=torch.channels_last_3d).eval()  # type: ignore[call-overload]
        return self

    def weights(self) -> dict[str, Tensor]:
        """Each tensor once. `state_dict` lists some networks' blocks twice."""
        module = self.network.module
        return {name: tensor.detach() for name, tensor in (*module.named_parameters(), *module.named_buffers())}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        own = self.weights()
        wrong = [name for name in own if name not in weights or own[name].shape != weights[name].shape]
        if wrong:
            raise ValueError(f"{len(wrong)} of its tensors are missing or misshapen, such as {wrong[0]}")
        for name, tensor in own.items():
            tensor.copy_(weights[name])

    def probe(self) -> tuple[Tensor, Tensor]:
        """The outputs and the bottleneck's map for one patch of noise."""
        noise = torch.rand(1, self.card.inputs, *self.card.patch, generator=torch.Generator().manual_seed(0))
        seen: list[Tensor] = []
        with torch.no_grad(), self.network.bottleneck.register_forward_hook(lambda *call: seen.append(call[-1])):
            return self.network.module.eval()(noise.to(self.device, self.dtype)), self.network.as_map(seen[0])

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.weights().values())


def save_model(model: Model, path: Path) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.weights().items()}
    with atomic(path) as temporary:
        temporary.write_bytes(save(weights, {METADATA_KEY: model.card.model_dump_json()}))


def is_own_file(path: Path) -> bool:
    try:
        with safe_open(path, framework="pt") as file:
            return METADATA_KEY in (file.metadata() or {})
    except OSError, SafetensorError:
        return False


def load_model(path: Path, device: torch.device | None = None) -> Model:
    """Load every weight, or fail: a network is never left partly random."""
    if not path.is_file():
        raise NotFoundError(f"The model file {path} does not exist.")
    try:
        with safe_open(path, framework="pt") as file:
            model = Model.untrained(_card(path, file.metadata() or {}))
            model.set_weights({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        if not model.is_finite():
            raise ValueError("some of its weights are not finite")
    except (OSError, SafetensorError, ValidationError, ValueError, TypeError, KeyError) as error:
        raise AsfosdaError(f"{path} cannot be read as an ASFOSDA model: {one_line(error)}.") from error
    return model.to(device or torch.device("cpu"))


def _card(path: Path, metadata: dict[str, str]) -> ModelCard:
    if METADATA_KEY not in metadata:
        raise ValueError("it does not describe its network and classes")
    document = json.loads(metadata[METADATA_KEY])
    if document["format_version"] > FORMAT_VERSION:
        raise AsfosdaError(
            f"{path} has format version {document['format_version']}, and this ASFOSDA reads up to {FORMAT_VERSION}. "
            "Upgrade it."
        )
    return ModelCard.model_validate(document)
