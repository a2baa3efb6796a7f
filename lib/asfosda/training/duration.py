"""How many steps to train, from the data, the device and the core count. Never from a timing."""

import math

from asfosda.models.card import ModelCard
from asfosda.models.hardware import Hardware
from asfosda.training.step import BATCH_SIZE

PASSES = 100
FEWEST_CPU_STEPS = 600
GPU_STEPS = (5_000, 25_000)
VOXELS_PER_CORE = 220e6
"""How many patch voxels a run of the U-Net may put through one core."""
MOST_CORES = 8
TRANSFORMER_COST = 3.0
PAPER_SOURCE_EPOCHS = 1000
PAPER_TARGET_EPOCHS = 500


def plan_steps(card: ModelCard, hardware: Hardware, voxels: float) -> int:
    """Enough steps for `PASSES` passes over scans of `voxels` voxels in all, within what the hardware affords."""
    per_step = BATCH_SIZE * math.prod(card.patch)
    cost = per_step * (TRANSFORMER_COST if card.network.name.endswith("UNETR") else 1.0)
    on_cpu = (FEWEST_CPU_STEPS, VOXELS_PER_CORE * min(hardware.cores, MOST_CORES) / cost)
    fewest, most = GPU_STEPS if hardware.is_gpu else on_cpu
    return max(fewest, int(round(min(PASSES * voxels / per_step, most), -2)))


def epoch_steps(epochs: int, cases: int) -> int:
    """Steps for the paper's epochs, each of which draws one patch for every case."""
    return epochs * math.ceil(cases / BATCH_SIZE)


def warmup_steps(steps: int, *, from_scratch: bool = False) -> int:
    """One round of warm-up, for a campaign that trains for `steps`: a tenth, within 150 to 1,000, and never more.

    With no source model it is twice as long.
    """
    return min((1 + from_scratch) * min(max(steps // 10, 150), 1000), steps)
