"""MONAI's networks, with the two parts that the method reaches into: the head and the bottleneck."""

from dataclasses import dataclass

import torch
from monai.networks.nets import DynUNet, SwinUNETR
from torch import Tensor, nn

from asfosda.models.card import SwinSpec, UNetSpec


@dataclass(frozen=True, eq=False)
class Network:
    module: nn.Module
    head: nn.Conv3d
    """The last 1 x 1 x 1 convolution, with one row of weights for each class."""
    bottleneck: nn.Module
    """The deepest block of the encoder."""
    any_size: bool
    """Whether normalisation ignores the tile, as batch norm does, so that a whole scan may go in one pass."""


def build_network(spec: UNetSpec | SwinSpec, channels: int) -> Network:
    """A network with random weights and `channels` outputs, background included."""
    if isinstance(spec, UNetSpec):
        unet = DynUNet(3, 1, channels, spec.kernels, spec.strides, spec.strides[1:], spec.widths, norm_name="batch")
        network = Network(unet, unet.output_block.conv.conv, unet.bottleneck, any_size=True)
    else:
        swin = SwinUNETR(1, channels, feature_size=spec.width)
        network = Network(swin, swin.out.conv.conv, swin.encoder10, any_size=False)
    for layer in network.module.modules():
        if type(layer) is nn.Conv3d:
            layer.__class__ = OneDnnConv3d
    return network


class OneDnnConv3d(nn.Conv3d):
    """A convolution that always uses oneDNN on a CPU.

    For one float32 volume with few slices, torch picks its reference kernel, which takes several times as long.
    """

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if input.is_cpu and len(input) == 1 and torch.backends.mkldnn.is_available() and not self.training:
            return torch.mkldnn_convolution(input, weight, bias, self.padding, self.stride, self.dilation, self.groups)  # type: ignore[arg-type]
        return super()._conv_forward(input, weight, bias)
