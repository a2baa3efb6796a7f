"""A plain state dict of a MONAI network, with a small YAML or JSON file that describes it. See docs/sources.md."""

import ast
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, PositiveFloat, field_validator

from asfosda.errors import AsfosdaError
from asfosda.models.card import ModelCard, Provenance, Tiling, Triple, one_channel_each
from asfosda.models.importers.weights import in_order, monai_network, read_checkpoint, with_weights
from asfosda.models.model import Model
from asfosda.store.classes import BACKGROUND, class_key, parse_classes
from asfosda.store.settings import Options, Orientation, validated
from asfosda.volumes.pipelines.transforms import Transforms
from asfosda.volumes.preprocessing import Preprocessing

SUFFIXES = (".yaml", ".yml", ".json")
WEIGHT_SUFFIXES = (".pt", ".pth", ".safetensors")
ForEachAxis = BeforeValidator(lambda value: [value] * 3 if isinstance(value, int | float) else value)


class Description(Options):
    weights: str | None = None
    network: dict[str, Any]
    classes: tuple[str, ...]
    orientation: Orientation | None = None
    spacing: Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], ForEachAxis]
    intensity: list[dict[str, Any]]
    patch: Annotated[Triple, ForEachAxis]
    overlap: float = Field(default=0.25, ge=0, lt=1)
    blend: Literal["gaussian", "constant"] = "gaussian"
    padding: Literal["constant", "replicate", "reflect"] = "constant"
    licence: str | None = None

    @field_validator("classes", mode="before")
    @classmethod
    def _listed_or_numbered(cls, value: Any) -> tuple[str, ...]:
        if isinstance(value, dict):
            value = in_order(dict((int(a), b) if str(a).isdigit() else (int(b), a) for a, b in value.items()))
        elif isinstance(value, list) and value and class_key(str(value[0])) == BACKGROUND:
            value = value[1:]
        return parse_classes(value)


def locate(path: Path) -> Path:
    """The description itself, or the one beside the weights."""
    beside = [path.with_suffix(suffix) for suffix in SUFFIXES] if path.is_file() else []
    found = path if path.suffix.lower() in SUFFIXES else next((file for file in beside if file.is_file()), None)
    if found is None:
        raise ValueError(
            "it is not an ASFOSDA model, a MONAI bundle or an nnU-Net results folder. "
            f"A plain state dict needs a description beside it, {path.stem}.yaml; see docs/sources.md"
        )
    return found


def load(path: Path) -> Model:
    try:
        document = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(path.read_bytes())
        if not isinstance(document, dict):
            raise ValueError(f"{path.name} does not hold `key: value` lines")
        described = validated(Description, document)
    except (yaml.YAMLError, AsfosdaError) as error:
        raise ValueError(f"in {path.name}: {error}") from error
    arguments = _numbers(described.network)
    spec, inputs = monai_network(arguments.pop("name"), arguments, len(described.classes))
    beside = [path.with_suffix(suffix) for suffix in WEIGHT_SUFFIXES]
    weights = path.parent / described.weights if described.weights else next(filter(Path.is_file, beside), beside[0])
    checkpoint, digest = read_checkpoint(weights)
    intensity = [_numbers(step) | {"name": str(step.get("name")).removesuffix("d")} for step in described.intensity]
    steps = ({"name": "Spacing", "pixdim": described.spacing, "mode": "bilinear"}, *intensity)
    card = ModelCard(
        network=spec,
        inputs=inputs,
        preprocessing=Preprocessing(orientation=described.orientation, pipeline=Transforms(steps)),
        patch=described.patch,
        tiling=Tiling(overlap=described.overlap, blend=described.blend, padding=described.padding),
        source=Provenance(kind="state dict", name=weights.name, sha256=digest, licence=described.licence),
        **one_channel_each(described.classes),
    )
    return with_weights(card, checkpoint)


def _numbers(value: Any) -> Any:
    """YAML reads `1e-3`, a quoted number and a tuple copied from Python, `(1, 2)`, as text. 2.0 stands for 2."""
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_numbers(item) for item in value]
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            return _numbers(ast.literal_eval(value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
