"""A campaign's models and preprocessed scans."""

from collections.abc import Callable
from functools import partial

import numpy as np

from asfosda.campaign.cases import scan_digest, scan_path
from asfosda.models.card import ModelCard
from asfosda.models.hardware import find_hardware
from asfosda.models.model import Model, load_model
from asfosda.store.workspace import Workspace
from asfosda.volumes.cache import ScanCache


def load_version(workspace: Workspace, number: int) -> Model:
    return load_model(workspace.model_file(number), find_hardware(workspace.settings.device).device)


def scan_cache(workspace: Workspace, card: ModelCard) -> ScanCache:
    return ScanCache(workspace.cache, card.preprocessing, workspace.settings.cache_gb * 1e9)


def scan_loader(workspace: Workspace, cache: ScanCache, case_id: str) -> Callable[[], np.ndarray]:
    return partial(cache.load, scan_path(workspace, case_id), scan_digest(workspace, case_id))
