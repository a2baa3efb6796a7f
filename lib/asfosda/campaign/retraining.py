"""The warm-up and the full training, from the campaign's labels to a published version."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from asfosda.campaign import checks, duties, versions
from asfosda.campaign.cases import scan_digest, scan_path, setting_aside
from asfosda.campaign.labeling import stored_label
from asfosda.campaign.loading import load_version, model_to_train, scan_cache, scan_loader
from asfosda.campaign.runs import Progress, only_run, run_folder
from asfosda.campaign.versions import Kind, Version
from asfosda.errors import AsfosdaError
from asfosda.models import team
from asfosda.models.card import ModelCard
from asfosda.models.hardware import find_hardware
from asfosda.models.model import Model, save_model
from asfosda.progress import track
from asfosda.store.classes import among, values_in, without
from asfosda.store.workspace import Workspace
from asfosda.training import adaptation, refining
from asfosda.training.duration import PAPER_TARGET_EPOCHS, epoch_steps, plan_steps, warmup_steps
from asfosda.training.examples import Example
from asfosda.training.keeping import with_known_classes
from asfosda.volumes.cache import ScanCache

RECIPES = {"paper": adaptation.adapt, "default": refining.adapt}


def warm_up(workspace: Workspace, who: str) -> Version | None:
    """Train the grown source model on the labels so far, if a warm-up is due."""
    if not duties.warmup_due(workspace):
        return None
    with only_run(workspace, wait=True):
        return _run(workspace, "warmup", None, who, hold_back=False) if duties.warmup_due(workspace) else None


def train(
    workspace: Workspace,
    who: str,
    *,
    steps: int | None,
    wait: bool,
    serve_if_worse: bool,
    method: adaptation.Method | None = None,
) -> Version:
    """A study gives a `method` in place of the recipe's own, and keeps to one in each campaign."""
    duties.require_labels(workspace)
    with only_run(workspace, wait=wait):
        return _run(workspace, "trained", steps, who, hold_back=not serve_if_worse, method=method)


def _run(
    workspace: Workspace,
    kind: Kind,
    steps: int | None,
    who: str,
    *,
    hold_back: bool,
    method: adaptation.Method | None = None,
) -> Version:
    settings = workspace.settings
    with Progress(workspace, kind) as progress:
        checks.check_new_labels(workspace)
        parent = _starting_version(workspace) if kind == "trained" else 0
        model = model_to_train(workspace, parent)
        cache = scan_cache(workspace, model.card)
        cases = _readable(workspace, cache, list(duties.require_labels(workspace)), "Reading labelled scans")
        labels = {case_id: row for case_id, row in duties.require_labels(workspace).items() if case_id in cases}
        steps = steps or settings.steps or _planned_steps(workspace, model.card, cache, cases)
        pool = []
        if kind == "trained":
            pool = _readable(workspace, cache, workspace.db.column("SELECT id FROM pool ORDER BY id"), "Reading scans")
        else:
            steps = settings.warmup_steps or warmup_steps(steps, from_scratch=not settings.has_source)
        scans = [scan_digest(workspace, case_id) for case_id in (*cases, *pool)]
        inputs = (kind, parent, steps, settings.seed, settings.recipe, settings.labels, duties.digests(labels), scans)
        with run_folder(workspace, *inputs) as folder:
            examples, trained_on = _examples(workspace, model.card, cache, cases, folder)
            run, pseudo_labeled = (
                adaptation.Run(settings.seed, folder, progress.report, partial(load_version, workspace, 0)),
                0,
            )
            if kind == "trained":
                images = {case_id: scan_loader(workspace, cache, case_id) for case_id in pool}
                pseudo_labeled = (method or RECIPES[settings.recipe])(model, examples, images, steps, run)
            else:
                steps = adaptation.warm_up(model, examples, steps, run)
            record = Version(
                kind=kind,
                finds=without(settings.labels, adaptation.unseen_classes(model, examples)),
                taught=among(settings.labels, [name for row in labels.values() for name in row["contains"]]),
                labels=trained_on,
                parent=parent,
                steps=steps,
                pseudo_labeled=pseudo_labeled,
                seed=settings.seed,
                processes=team.size(),
                settings=settings.model_dump(mode="json", exclude={"source"}),
            )
            return _publish(workspace, model, record, folder, who, hold_back=hold_back)


def _starting_version(workspace: Workspace) -> int:
    """The warm-up, or the source if a label of the warm-up no longer holds. No run builds on an earlier full training,
    so a corrected or removed label leaves no trace."""
    warmup = versions.latest(workspace, "warmup")
    return warmup.version if warmup and duties.still_holds(workspace, warmup, duties.require_labels(workspace)) else 0


def _readable(workspace: Workspace, cache: ScanCache, cases: Sequence[str], description: str) -> list[str]:
    """Preprocess scans ahead of the run, and set aside those that cannot be read."""
    readable = []
    for case_id in track(cases, description):
        with suppress(AsfosdaError), setting_aside(workspace, case_id):
            scan_loader(workspace, cache, case_id)()
            readable.append(case_id)
    return readable


def planned_steps(workspace: Workspace) -> int:
    """For a training on the labels so far."""
    card = model_to_train(workspace, 0).card
    return _planned_steps(workspace, card, scan_cache(workspace, card), list(duties.require_labels(workspace)))


def _planned_steps(workspace: Workspace, card: ModelCard, cache: ScanCache, labeled: Sequence[str]) -> int:
    cases = workspace.db.value("SELECT count(*) FROM scans WHERE NOT test")
    if workspace.settings.preset == "paper":
        return epoch_steps(PAPER_TARGET_EPOCHS, cases)
    voxels = median(scan_loader(workspace, cache, case)()[0].size for case in labeled)
    return plan_steps(card, find_hardware(workspace.settings.device), voxels * cases)


def _examples(
    workspace: Workspace, card: ModelCard, cache: ScanCache, cases: Sequence[str], folder: Path
) -> tuple[list[Example], dict[str, Any]]:
    """The labelled examples, and the digest of each label as it was read."""
    examples, digests = [], {}
    for index, case_id in enumerate(cases):
        row, label = stored_label(workspace, case_id)
        silent = tuple(values_in(card.classes, without(card.classes, row["complete"])))
        array = card.preprocessing.read(scan_path(workspace, case_id), card.inputs).label(label.array)
        array[np.isin(array, silent)] = 0
        examples.append(Example.create(scan_loader(workspace, cache, case_id), array, folder / f"{index}.npy", silent))
        digests[case_id] = row["digest"]
    return with_known_classes(examples, card, partial(model_to_train, workspace, 0)), digests


def _publish(
    workspace: Workspace, model: Model, record: Version, folder: Path, who: str, *, hold_back: bool
) -> Version:
    test_dice, worse = checks.judge(workspace, model, list(record.labels))
    record = record.model_copy(update={"test_dice": test_dice, "held_back": worse if hold_back else None})
    save_model(model, folder / "model.safetensors")
    record = versions.publish(workspace, folder / "model.safetensors", record, who)
    versions.prune(workspace)
    return record
