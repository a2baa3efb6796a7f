"""A campaign's models and preprocessed scans."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from asfosda.campaign.cases import scan_digest, scan_path
from asfosda.errors import AsfosdaError
from asfosda.models.card import ModelCard
from asfosda.models.hardware import find_hardware
from asfosda.models.head import grow_head
from asfosda.models.model import Model, load_model
from asfosda.models.planning import plan_model
from asfosda.store.workspace import Workspace
from asfosda.volumes.cache import ScanCache
from asfosda.volumes.reading import read_grid

SCANS_TO_PLAN_FROM = 50


def load_version(workspace: Workspace, number: int) -> Model:
    if not workspace.has_model(number):
        raise AsfosdaError(
            "There is no model yet, because the source is 'none'. Submit a first label: a warm-up follows."
        )
    return load_model(workspace.model_file(number), find_hardware(workspace.settings.device).device)


def model_to_train(workspace: Workspace, number: int) -> Model:
    """A version with its head grown to the campaign's classes or, with no source, a U-Net planned from the scans."""
    settings = workspace.settings
    if workspace.has_model(number):
        return grow_head(load_version(workspace, number), settings.labels)
    grids, hardware = [], find_hardware(settings.device)
    for path in workspace.db.column("SELECT path FROM scans WHERE NOT test ORDER BY lot LIMIT ?", SCANS_TO_PLAN_FROM):
        with suppress(AsfosdaError):
            grids.append(read_grid(workspace.studies / path))
    card = plan_model(grids, settings.labels, "unet", hardware, settings.preset)
    card = card.model_copy(update={"source_classes": (), "untrained": settings.labels})
    return Model.untrained(card, settings.seed).to(hardware.device)


def scan_cache(workspace: Workspace, card: ModelCard) -> ScanCache:
    return ScanCache(workspace.cache, card.preprocessing, card.inputs, workspace.settings.cache_gb * 1e9)


def scan_loader(workspace: Workspace, cache: ScanCache, case_id: str) -> Callable[[], np.ndarray]:
    return partial(cache.load, scan_path(workspace, case_id), scan_digest(workspace, case_id))
