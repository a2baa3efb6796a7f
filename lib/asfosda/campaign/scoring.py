"""Scoring the pool with the served model. Each score is stored as it comes, so a stopped pass goes on later."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.numpy import save
from torch import Tensor

from asfosda.campaign import duties, measures, rounds, versions
from asfosda.campaign.cases import get_case, scan_digest, scan_path, setting_aside
from asfosda.campaign.loading import load_version, scan_cache
from asfosda.errors import SCAN_ERRORS, AsfosdaError
from asfosda.inference.spreading import Work, spread
from asfosda.inference.views import draw_views, representatives
from asfosda.models.head import grow_head
from asfosda.models.model import Model
from asfosda.progress import track
from asfosda.query.baselines.measuring import MEASURES
from asfosda.query.strategies import DEFAULT
from asfosda.query.uncertainty import Score, score_scan
from asfosda.store.workspace import Workspace
from asfosda.volumes.cache import ScanCache


def score_pool(workspace: Workspace) -> dict[str, Any]:
    """Score the cases that the served model has not. If another model is published meanwhile, go on with that one."""
    with workspace.lock("scoring"):
        while True:
            number = _served_after_training(workspace)
            scored = _score(workspace, number)
            for name in measures.wanted(workspace):
                _measure(workspace, number, name)
            if versions.served_number(workspace) == number:
                return {"model_version": number, "scored": scored}


def _score(workspace: Workspace, number: int) -> int:
    """Returns how many unlabelled cases it scored."""
    db, settings, scored, unlabeled = workspace.db, workspace.settings, 0, 0
    exact = settings.recipe == "paper"
    work = partial(_scores, settings.seed, exact)
    for scored, (case_id, score) in enumerate(
        _results(workspace, number, duties.unscored(workspace, number), work, exact), 1
    ):
        store(workspace, number, case_id, score)
        unlabeled += not get_case(workspace, case_id)["labeled"]
        if scored.bit_count() == 1 and db.get("scored_version") is None:
            db.run("DELETE FROM queue")  # Picks rest on a part of the pool. They are renewed each time it doubles.
    with db.transaction():
        if versions.served_number(workspace) == number and (scored or db.get("scored_version") != number):
            db.set("scored_version", number)
            db.run("DELETE FROM scores WHERE version != ?", number)
            db.run("DELETE FROM queue")
            rounds.add_round(workspace, DEFAULT)
    return unlabeled


def store(workspace: Workspace, number: int, case_id: str, score: Score) -> None:
    arrays = {name: getattr(score, name).astype("<f4").tobytes() for name in ("embedding", "organs", "thumbnail")}
    workspace.db.put("scores", version=number, case_id=case_id, cau=score.cau, ceu=score.ceu, **arrays)


def _scores(seed: int, exact: bool, model: Model, image: Tensor) -> Score:
    views = draw_views(model.card, seed)
    return score_scan(model, image, views if exact else representatives(views))


def _measure(workspace: Workspace, number: int, name: str) -> None:
    todo, settings = measures.missing(workspace, name, number), workspace.settings
    work = partial(MEASURES[name], seed=settings.seed)
    for case_id, values in _results(workspace, number, todo, work, settings.recipe == "paper"):
        workspace.db.put("measures", name=name, version=number, case_id=case_id, value=save(values))
    if versions.served_number(workspace) == number and (todo or measures.wanted(workspace)[name] != number):
        measures.finish(workspace, name, number)


def _served_after_training(workspace: Workspace) -> int:
    """Wait while a model is being trained: it needs the cores, and it will make these scores stale."""
    with workspace.lock(duties.TRAINING_LOCK):
        return versions.served_number(workspace)


def _results[T](
    workspace: Workspace, number: int, cases: Sequence[str], work: Callable[[Model, Tensor], T], exact: bool
) -> Iterator[tuple[str, T]]:
    """The result for each case whose scan can be read and stays the same. Each is yielded within a transaction."""
    if not cases or versions.served_number(workspace) != number:
        return
    db, model = workspace.db, grow_head(load_version(workspace, number), workspace.settings.labels)
    steps = Work(partial(_read, scan_cache(workspace, model.card)), work, exact)
    for (case_id, _, digest), result in spread(steps, model, _scans(workspace, number, cases), len(cases)):
        if isinstance(result, AsfosdaError):
            with suppress(*SCAN_ERRORS), setting_aside(workspace, case_id):
                raise result
            continue
        with db.transaction():
            if db.value("SELECT digest FROM cases WHERE id = ?", case_id) == digest:
                yield case_id, result


def _scans(workspace: Workspace, number: int, cases: Sequence[str]) -> Iterator[tuple[str, Path, str]]:
    """Each case with its file and digest, for as long as version `number` is served."""
    for case_id in track(cases, "Scoring"):
        if _served_after_training(workspace) != number:
            return
        with suppress(AsfosdaError), setting_aside(workspace, case_id):
            yield case_id, scan_path(workspace, case_id), scan_digest(workspace, case_id)


def _read(cache: ScanCache, scan: tuple[str, Path, str]) -> Tensor:
    return torch.from_numpy(cache.load(*scan[1:]))
