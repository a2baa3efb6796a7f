"""Scoring the pool with the served model. Each score is stored as it comes, so a stopped pass goes on later."""

from contextlib import suppress
from typing import Any

import torch

from asfosda.campaign import duties, picking, versions
from asfosda.campaign.cases import scan_digest, setting_aside
from asfosda.campaign.loading import load_version, scan_cache, scan_loader
from asfosda.errors import AsfosdaError
from asfosda.inference.views import draw_views
from asfosda.models.head import grow_head
from asfosda.progress import track
from asfosda.query.strategies import DEFAULT
from asfosda.query.uncertainty import score_scan
from asfosda.store.workspace import Workspace


def score_pool(workspace: Workspace) -> dict[str, Any]:
    """Score the cases that the served model has not. If another model is published meanwhile, go on with that one."""
    with workspace.lock("scoring"):
        scored = None
        while scored is None:
            number = _served_after_training(workspace)
            scored = _score_with(workspace, number)
        db = workspace.db
        with db.transaction():
            if scored or db.get("scored_version") != number:
                db.set("scored_version", number)
                db.run("DELETE FROM scores WHERE version != ?", number)
                db.run("DELETE FROM queue")
                picking.add_round(workspace, DEFAULT)
    return {"model_version": number, "scored": scored}


def _served_after_training(workspace: Workspace) -> int:
    """Wait while a model is being trained: it needs the cores, and it will make these scores stale."""
    with workspace.lock(duties.TRAINING_LOCK):
        return versions.served_number(workspace)


def _score_with(workspace: Workspace, number: int) -> int | None:
    """How many cases were scored, or None if version `number` is no longer served."""
    db, settings, todo, scored = workspace.db, workspace.settings, duties.unscored(workspace, number), 0
    if not todo:
        return 0
    model = grow_head(load_version(workspace, number), settings.labels)
    views, cache = draw_views(model.card, settings.seed), scan_cache(workspace, model.card)
    for case_id in track(todo, "Scoring"):
        if _served_after_training(workspace) != number:
            return None
        image = None
        with suppress(AsfosdaError), setting_aside(workspace, case_id):
            digest = scan_digest(workspace, case_id)
            image = scan_loader(workspace, cache, case_id)()
        if image is None:
            continue
        score = score_scan(model, torch.from_numpy(image), views)
        embedding = score.embedding.astype("<f4").tobytes()
        scored += 1
        with db.transaction():
            if db.value("SELECT digest FROM cases WHERE id = ?", case_id) == digest:  # Unless the file was replaced.
                db.put("scores", version=number, case_id=case_id, cau=score.cau, ceu=score.ceu, embedding=embedding)
            if db.get("scored_version") is None and scored.bit_count() == 1:
                db.run("DELETE FROM queue")  # Picks rest on a part of the pool. Renew them each time it doubles.
    return scored
