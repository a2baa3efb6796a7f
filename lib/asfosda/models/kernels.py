"""Convolutions that compute what those of torch do, by a route that is faster or safer on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SMALLEST_HALF_MAP = 4
"""On feature maps two voxels deep or one wide, oneDNN's bfloat16 convolution gives wrong gradients or crashes."""


def choose_kernels(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.Conv3d:
            layer.__class__ = Conv3d
        elif type(layer) is nn.ConvTranspose3d:
            layer.__class__ = ConvTranspose3d


class Conv3d(nn.Conv3d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not input.is_cpu:
            return super()._conv_forward(input, weight, bias)
        if min(n // step for n, step in zip(input.shape[2:], self.stride, strict=True)) < SMALLEST_HALF_MAP:
            with torch.autocast("cpu", enabled=False):
                return super()._conv_forward(input.float(), weight.float(), _float(bias)).to(input.dtype)
        is_plain = (
            self.padding_mode == "zeros" and not isinstance(self.padding, str) and not torch.is_autocast_enabled("cpu")
        )
        if is_plain and len(input) == 1 and torch.backends.mkldnn.is_available():
            # For one volume with few slices, torch would pick its reference kernel, which takes several times as long.
            return torch.mkldnn_convolution(input, weight, bias, self.padding, self.stride, self.dilation, self.groups)  # type: ignore[arg-type]
        is_pointwise = {*self.kernel_size, *self.stride, self.groups} == {1} and not any(self.padding)
        if is_plain and is_pointwise and torch.get_num_threads() == 1:  # As it would here, in a study's parallel jobs.
            return functional.linear(input.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
        return super()._conv_forward(input, weight, bias)


class ConvTranspose3d(nn.ConvTranspose3d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not input.is_cpu or min(input.shape[2:]) >= SMALLEST_HALF_MAP:
            return super().forward(input, output_size)
        shape: tuple = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        with torch.autocast("cpu", enabled=False):
            result = functional.conv_transpose3d(input.float(), self.weight.float(), _float(self.bias), *shape)
        return result.to(input.dtype)


def _float(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.float()
