"""Scoring the pool with the served model. Each score is stored as it comes, so a stopped pass goes on later."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from asfosda.campaign import duties, picking, versions
from asfosda.campaign.cases import scan_digest, scan_path, setting_aside
from asfosda.campaign.loading import load_version, scan_cache
from asfosda.errors import AsfosdaError
from asfosda.inference.views import draw_views, representatives
from asfosda.models import team
from asfosda.models.head import grow_head
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.progress import track
from asfosda.query.strategies import DEFAULT
from asfosda.query.uncertainty import Score, score_scan
from asfosda.store.workspace import Workspace
from asfosda.volumes.cache import ScanCache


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
    settings, todo, scored = workspace.settings, duties.unscored(workspace, number), 0
    if not todo:
        return 0
    model = grow_head(load_version(workspace, number), settings.labels)
    work = partial(_scorer, scan_cache(workspace, model.card), settings.seed, settings.recipe == "paper")
    for (case_id, _, digest), score in team.spread(work, model, _scans(workspace, number, todo)):
        with suppress(AsfosdaError), setting_aside(workspace, case_id):
            if isinstance(score, AsfosdaError):
                raise score
            scored += 1
            _store(workspace, number, case_id, digest, score, renew_picks=scored.bit_count() == 1)
    return scored if versions.served_number(workspace) == number else None


def _scans(workspace: Workspace, number: int, cases: Sequence[str]) -> Iterator[tuple[str, Path, str]]:
    """Each case with its file and digest, for as long as version `number` is served."""
    for case_id in track(cases, "Scoring"):
        if _served_after_training(workspace) != number:
            return
        with suppress(AsfosdaError), setting_aside(workspace, case_id):
            yield case_id, scan_path(workspace, case_id), scan_digest(workspace, case_id)


def _scorer(cache: ScanCache, seed: int, exact: bool, model: Model) -> tuple[Callable, Callable]:
    fast, views = optimized(model, exact=exact), draw_views(model.card, seed)
    views = views if exact else representatives(views)
    return lambda scan: cache.load(*scan[1:]), lambda image: score_scan(fast, torch.from_numpy(image), views)


def _store(workspace: Workspace, number: int, case_id: str, digest: str, score: Score, *, renew_picks: bool) -> None:
    db, embedding = workspace.db, score.embedding.astype("<f4").tobytes()
    with db.transaction():
        if db.value("SELECT digest FROM cases WHERE id = ?", case_id) == digest:  # Unless the file was replaced.
            db.put("scores", version=number, case_id=case_id, cau=score.cau, ceu=score.ceu, embedding=embedding)
        if renew_picks and db.get("scored_version") is None:
            db.run("DELETE FROM queue")  # Picks rest on a part of the pool. They are renewed each time it doubles.
