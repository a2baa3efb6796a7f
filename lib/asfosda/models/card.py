"""Everything about a model except its weights. It is the metadata of the model file."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from asfosda.store.classes import parse_classes, values_in, without
from asfosda.volumes.preprocessing import Preprocessing

FORMAT_VERSION = 1
MAX_CHANNELS = 256
Triple = tuple[PositiveInt, PositiveInt, PositiveInt]
Statistics = dict[str, tuple[list[float], list[float]]]


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class NetworkSpec(Frozen):
    name: str
    arguments: dict[str, Any]
    """Those of the network's class, without the numbers of input and output channels."""


class Tiling(Frozen):
    """The options of `inference.windows.tiled`."""

    overlap: float | tuple[float, float, float] = 0.25
    blend: Literal["gaussian", "constant", "nnunet"] = "gaussian"
    sigma: float | tuple[float, float, float] = 0.125
    padding: Literal["constant", "replicate", "reflect", "circular"] = "constant"
    padding_value: float = 0.0
    centred: bool = True
    mirror: tuple[Literal[0, 1, 2], ...] = ()
    multiple: Triple | None = None


class Provenance(Frozen):
    """The source model that a model began as."""

    kind: str
    name: str = ""
    sha256: str | None = None
    """Of the file that held its weights."""
    licence: str | None = None


class ModelCard(Frozen):
    format_version: int = FORMAT_VERSION
    network: NetworkSpec
    inputs: PositiveInt = 1
    preprocessing: Preprocessing
    patch: Triple
    tiling: Tiling
    classes: tuple[str, ...]
    channels: tuple[NonNegativeInt, ...] = Field(max_length=MAX_CHANNELS)
    """For each output of the network, its class's value 1..n, or 0. Outputs with one value are merged."""
    source_classes: tuple[str, ...]
    """What the source model knew. The other classes are the paper's unknown classes."""
    untrained: tuple[str, ...] = ()
    """Classes that have a channel but have never been seen in a label. They count as background."""
    adapted: bool = False
    """Whether it was trained with its outputs merged. Until then, it segments exactly as its source does."""
    source: Provenance | None = None
    statistics: Statistics = {}
    """For a network without batch norm, what `models.statistics` describes."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parse_classes(self.classes)
        if set(self.channels) != set(range(len(self.classes) + 1)) or self.channels[0] != 0:
            raise ValueError(f"its {len(self.channels)} outputs do not match its {len(self.classes)} classes")
        return self

    @property
    def new_classes(self) -> tuple[str, ...]:
        return without(self.classes, self.source_classes)

    def decision(self) -> tuple[list[int], list[int]]:
        """How a voxel's class is chosen: each output's group, and each group's value. The most probable group wins."""
        untrained = values_in(self.classes, self.untrained)
        keys = [
            0 if value in untrained else value if self.adapted else index for index, value in enumerate(self.channels)
        ]
        groups = {key: group for group, key in enumerate(sorted(set(keys)))}
        return [groups[key] for key in keys], [key if self.adapted else self.channels[key] for key in groups]


def one_channel_each(classes: tuple[str, ...]) -> dict[str, Any]:
    """The class fields of a source model whose outputs are the background and then `classes`."""
    return {"classes": classes, "source_classes": classes, "channels": tuple(range(len(classes) + 1))}
