"""Everything about a model except its weights. It is the metadata of the model file."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from asfosda.store.classes import parse_classes, without
from asfosda.volumes.preprocessing import Preprocessing

FORMAT_VERSION = 1
Triple = tuple[PositiveInt, PositiveInt, PositiveInt]
NetworkName = Literal["unet", "swin_unetr"]


class Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class UNetSpec(Frozen):
    """One kernel, stride and width for each level, from the finest down."""

    name: Literal["unet"] = "unet"
    kernels: tuple[Triple, ...]
    strides: tuple[Triple, ...]
    widths: tuple[PositiveInt, ...]

    @property
    def divisor(self) -> tuple[int, ...]:
        """The input's size must be a multiple of this along each axis."""
        return tuple(math.prod(along_axis) for along_axis in zip(*self.strides, strict=True))


class SwinSpec(Frozen):
    name: Literal["swin_unetr"] = "swin_unetr"
    width: PositiveInt

    @property
    def divisor(self) -> tuple[int, ...]:
        return (32, 32, 32)


class ModelCard(Frozen):
    format_version: int = FORMAT_VERSION
    network: Annotated[UNetSpec | SwinSpec, Field(discriminator="name")]
    preprocessing: Preprocessing
    patch: Triple
    classes: tuple[str, ...]
    """The name of each output channel after the background."""
    source_classes: tuple[str, ...]
    """What the source model knew. The other classes are the paper's unknown classes."""
    untrained: tuple[str, ...] = ()
    """Classes that have a channel but have never been seen in a label. They count as background."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parse_classes(self.classes)
        if any(size % divisor for size, divisor in zip(self.patch, self.network.divisor, strict=True)):
            raise ValueError(f"the patch {self.patch} is not a multiple of {self.network.divisor}")
        return self

    @property
    def new_classes(self) -> tuple[str, ...]:
        return without(self.classes, self.source_classes)
