"""From a network's outputs to classes, and the same steps as the inferer of an exported bundle.

A bundle carries a copy of this file, so it imports only torch, and `windows` and `pipelines` by relative imports.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..volumes.pipelines.restoring import shortlist
from .windows import Forward, tiled

NIFTI_UNITS = {1: 1000.0, 3: 0.001}
"""Metres and microns, in mm. MONAI's reader takes both for mm."""


def merge(logits: Tensor, groups: Sequence[int], dim: int = 0) -> Tensor:
    """The logits of groups 0..n, where `groups` gives each output's group. A group's probabilities add up."""
    if list(groups) == list(range(len(groups))):
        return logits
    members = [[index for index, group in enumerate(groups) if group == wanted] for wanted in range(max(groups) + 1)]
    parts = (logits.index_select(dim, torch.tensor(indices, device=logits.device)) for indices in members)
    return torch.cat([part if part.shape[dim] == 1 else part.logsumexp(dim, keepdim=True) for part in parts], dim)


@dataclass(frozen=True)
class Inferer:
    """Takes a scan that has been turned to the model's orientation, and returns its mask on the same voxels."""

    pipeline: Any
    patch: Sequence[int]
    tiling: dict[str, Any]
    groups: Sequence[int]
    values: Sequence[int]
    """The mask value of each group."""

    def reduce(self, outputs: Tensor) -> Tensor:
        return shortlist(merge(outputs, self.groups))

    def to_values(self, winners: Tensor) -> Tensor:
        if list(self.values) == list(range(len(self.values))):
            return winners.cpu()
        return torch.from_numpy(torch.tensor(self.values, dtype=torch.uint8).numpy()[winners.cpu().numpy()])

    def __call__(self, inputs: Any, network: Forward) -> Any:
        """MONAI's interface: a batch of one `MetaTensor`, to one with the mask as its only channel."""
        scan = inputs[0]
        affine = scan.affine.cpu().numpy().copy()
        affine[:3] *= NIFTI_UNITS.get(int(scan.meta.get("xyzt_units", 0)) & 7, 1.0)
        prepared = self.pipeline.prepare(list(scan.as_tensor().float().cpu().numpy()), affine)
        with torch.no_grad():
            listed = tiled(network, prepared.image.to(inputs.device), self.patch, self.reduce, **self.tiling)
            mask = self.to_values(prepared.winners(listed))
        return type(inputs)(mask[None, None].float(), affine=scan.affine)
