"""ASFOSDA: adapt a segmentation model to new scans and new organs, from a few well-chosen labels.

campaign = asfosda.Campaign.init("studies", source="source.safetensors", labels="liver,spleen,kidney")
(seed,) = campaign.next()
campaign.submit(seed.id, "label.nii.gz")
campaign.score()
campaign.train()
"""

import os

from asfosda.errors import AsfosdaError
lazy from asfosda.campaign import Campaign
lazy from asfosda.campaign.segmenting import segment
lazy from asfosda.study.running import run_study
lazy from asfosda.training.pretraining import pretrain
lazy from asfosda.volumes.evaluation import evaluate

__all__ = ["AsfosdaError", "Campaign", "evaluate", "pretrain", "run_study", "segment"]

# Torch's idle threads spin long enough to slow two processes on the same cores tenfold. A short spin costs one process
# nothing. It must be set before torch loads, and the server's tasks inherit it.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
# Torch takes fresh memory for each large tensor. In huge pages, the system hands it over several times faster.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
