"""A copy of a model that only predicts, and does so faster."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from asfosda.models.hardware import training_dtype
from asfosda.models.model import Model
from asfosda.volumes.pipelines.resizing import Resizing


def optimized(model: Model, *, exact: bool = False) -> Model:
    """Batch norm is folded into the convolutions. Unless `exact`, all but the head runs in half precision if it can.

    A model from another tool is always exact until it is adapted, so that it gives that tool's masks.
    """
    exact = exact or not (model.card.adapted or isinstance(model.card.preprocessing.pipeline, Resizing))
    fast = copy.deepcopy(model)
    fast.network.module.eval().requires_grad_(False)
    for convolution, norm in _foldable(fast):
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            *(convolution.weight, convolution.bias, norm.running_mean, norm.running_var),  # type: ignore[arg-type]
            *(norm.eps, norm.weight, norm.bias),
        )
        norm.__class__ = nn.Identity  # type: ignore[assignment]
    if not exact and (dtype := training_dtype(model.device)) != torch.float32:
        head = copy.deepcopy(fast.network.head.state_dict())
        fast.network.module.to(dtype)
        # Logits of three digits would tie at the borders of organs, and add noise to the variance over views.
        fast.network.head.float().load_state_dict(head)
        fast.network.head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return fast.to(model.device)


def _foldable(model: Model) -> list[tuple[nn.Conv3d, nn.BatchNorm3d]]:
    """The batch norms that take a convolution's output as it is, found by watching one pass."""
    layers = list(model.network.module.modules())
    if not any(isinstance(layer, nn.BatchNorm3d) for layer in layers):
        return []
    pairs: list[tuple[nn.Conv3d, nn.BatchNorm3d]] = []
    last: tuple = (None, None)

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal last
        convolution, result = last
        if isinstance(layer, nn.BatchNorm3d) and layer.track_running_stats and inputs[0] is result:
            pairs.append((convolution, layer))
        last = (layer, output) if isinstance(layer, nn.Conv3d) else (None, None)

    hooks = [layer.register_forward_hook(watch) for layer in layers if not list(layer.children())]
    model.probe()
    for hook in hooks:
        hook.remove()
    return pairs
