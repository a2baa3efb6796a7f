"""The supported networks, with the two parts that the method reaches into: the head and the bottleneck."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from monai.networks.layers import SkipConnection
from monai.networks.nets import UNETR, DynUNet, SegResNet, SwinUNETR, UNet
from torch import Tensor, nn

from asfosda.models.card import NetworkSpec
from asfosda.models.kernels import choose_kernels

LAYERS = ("Conv3d", "InstanceNorm3d", "BatchNorm3d", "Dropout3d", "LeakyReLU", "ReLU", "GELU")
LAYER_ARGUMENTS = ("conv_op", "norm_op", "dropout_op", "nonlin")
"""nnU-Net's networks take classes of torch.nn here. The card holds their names, which must be in LAYERS."""


@dataclass(frozen=True)
class Family:
    build: Callable[..., nn.Module]
    head: Callable[[Any], nn.Module]
    bottleneck: Callable[[Any], nn.Module]
    channel_arguments: tuple[str, str] = ("in_channels", "out_channels")


def _innermost(unet: UNet) -> nn.Module:
    return [layer for layer in unet.modules() if isinstance(layer, SkipConnection)][-1].submodule


def _nnunet(build: Callable[..., nn.Module]) -> Family:
    return Family(
        build, lambda n: n.decoder.seg_layers[-1], lambda n: n.encoder.stages[-1], ("input_channels", "num_classes")
    )


FAMILIES = {
    "UNet": Family(UNet, lambda n: n.model[-1], _innermost),
    "SegResNet": Family(SegResNet, lambda n: n.conv_final[-1], lambda n: n.down_layers[-1]),
    "DynUNet": Family(DynUNet, lambda n: n.output_block, lambda n: n.bottleneck),
    "UNETR": Family(UNETR, lambda n: n.out, lambda n: n.vit.norm),
    "SwinUNETR": Family(SwinUNETR, lambda n: n.out, lambda n: n.encoder10),
    "PlainConvUNet": _nnunet(PlainConvUNet),
    "ResidualEncoderUNet": _nnunet(ResidualEncoderUNet),
}


@dataclass(frozen=True, eq=False)
class Network:
    module: nn.Module
    head: nn.Module
    """The layers that have one channel for each output."""
    bottleneck: nn.Module
    """The deepest block of the encoder."""

    @property
    def last_convolution(self) -> nn.Conv3d | nn.ConvTranspose3d:
        return [layer for layer in self.head.modules() if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d)][-1]

    def as_map(self, features: Tensor) -> Tensor:
        """The bottleneck's output, shaped (batch, features, ...). UNETR's is a row of tokens."""
        return self.module.proj_feat(features) if isinstance(self.module, UNETR) else features


def all_arguments(spec: NetworkSpec, inputs: int, outputs: int) -> dict[str, Any]:
    return spec.arguments | dict(zip(FAMILIES[spec.name].channel_arguments, (inputs, outputs), strict=True))


def build_network(spec: NetworkSpec, inputs: int, outputs: int) -> Network:
    """A network with random weights. `outputs` includes the background."""
    if spec.name not in FAMILIES:
        raise ValueError(f"its network is {spec.name}, and only these are supported: {', '.join(FAMILIES)}")
    family, arguments = FAMILIES[spec.name], all_arguments(spec, inputs, outputs)
    if unknown := set(arguments) - set(inspect.signature(family.build).parameters):
        raise ValueError(f"{spec.name} has no argument {min(unknown)!r}")
    for name in LAYER_ARGUMENTS:
        if layer_name := arguments.get(name):
            if layer_name not in LAYERS:
                raise ValueError(f"its {name} is {layer_name}, and only these are supported: {', '.join(LAYERS)}")
            arguments[name] = getattr(nn, layer_name)
    module = family.build(**arguments)
    choose_kernels(module)
    return Network(module, family.head(module), family.bottleneck(module))
