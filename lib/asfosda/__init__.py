"""ASFOSDA: adapt a segmentation model to new scans and new organs, from a few well-chosen labels.

campaign = asfosda.Campaign.init("studies", source="source.safetensors", labels="liver,spleen,kidney")
(seed,) = campaign.next()
campaign.submit(seed.id, "label.nii.gz")
campaign.score()
campaign.train()
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from asfosda.errors import AsfosdaError

if TYPE_CHECKING:
    from asfosda.campaign import Campaign
    from asfosda.campaign.segmenting import segment
    from asfosda.study.running import run_study
    from asfosda.training.pretraining import pretrain
    from asfosda.volumes.evaluation import evaluate

__all__ = ["AsfosdaError", "Campaign", "evaluate", "pretrain", "run_study", "segment"]

# Torch's idle threads spin long enough to slow two processes on the same cores tenfold. A short spin costs one process
# nothing. It must be set before torch loads, and the server's tasks inherit it.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# Torch takes fresh memory for each large tensor. In huge pages, the system hands it over several times faster.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Each is imported on first use, because some of them need torch.
_HOMES = {
    "Campaign": "campaign",
    "segment": "campaign.segmenting",
    "pretrain": "training.pretraining",
    "run_study": "study.running",
    "evaluate": "volumes.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asfosda' has no attribute {name!r}")
    return getattr(import_module(f"asfosda.{_HOMES[name]}"), name)
