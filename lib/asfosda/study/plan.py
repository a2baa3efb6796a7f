"""Turning a request into a study that can run, or into the list of everything that is wrong with it."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from asfosda.errors import AsfosdaError, ProblemsError
from asfosda.models.hardware import find_hardware
from asfosda.models.importers import import_source
from asfosda.models.matching import mapped_classes, refuse_near_misses
from asfosda.models.statistics import source_statistics
from asfosda.store.classes import among, parse_classes, without
from asfosda.store.settings import Settings, count_of, validated
from asfosda.study import data as checks
from asfosda.study.methods import Arm, chosen_arms
from asfosda.study.options import StudyOptions
from asfosda.study.presets import readers
from asfosda.training.duration import MOST_CORES
from asfosda.volumes.dataset import Dataset

NETWORK_NAMES = {"DynUNet": "unet", "SwinUNETR": "swin_unetr"}


@dataclass(frozen=True)
class Plan:
    options: StudyOptions
    source: Dataset | None
    """None where a source model is given."""
    target: Dataset
    out: Path
    networks: list[str]
    arms: list[Arm]
    setup: str
    """A digest of all that makes two runs comparable. The method, its budget and the seed are not in it."""

    @property
    def budget(self) -> int:
        return count_of(self.options.budget, len(self.target.training))


def make_plan(source_folder: Path, target_folder: Path, out: Path, options: StudyOptions) -> Plan:
    hardware = find_hardware(options.device)
    if out.is_file():
        raise AsfosdaError(f"{out} is a file. Give a folder for --out.")
    if source_folder.name == "-" and not options.source:
        raise AsfosdaError("With - for the source data set, give a model with --source.")
    if options.source and (options.network or options.source_labels):
        raise AsfosdaError("A source model has its own network and classes. Leave out --network and --source-labels.")
    read_source, read_target = readers(options.preset)
    target = checks.with_test_split(read_target(target_folder), options.patients, validation=options.validation)
    source = None if options.source else read_source(source_folder)
    pool, arms = len(target.training), chosen_arms(options, len(target.training))
    problems = checks.split_problems(target, options.patients)
    budgets = {budget: count_of(budget, pool) for budget in (options.budget, *options.budgets)}
    problems += [
        f"The budget {b} is more than the pool's {pool} cases." for b, n in budgets.items() if n > pool or not pool
    ]
    if source:
        networks, channels = list[str](options.network or ["unet"]), source.channels
        known = parse_classes(options.source_labels or source.classes)
        problems += [f"{source.folder} has no class {name!r}." for name in without(known, source.classes)]
        found, origin = checks.file_problems(source, source.training, among(source.classes, known))
        problems += found + checks.leak_problems(source, target)
        known = among(known, source.classes)
    else:
        model = import_source(options.source)  # type: ignore[arg-type]
        name, known, channels = model.card.network.name, model.card.classes, model.card.inputs
        networks, origin = [NETWORK_NAMES.get(name, name)], model.card.source and model.card.source.sha256  # type: ignore[assignment]
        if not source_statistics(model) and any(arm.method == "fsm" for arm in arms):
            problems.append("fsm needs batch norm or stored statistics, and this source has neither. Leave fsm out.")
    if channels != target.channels:
        problems.append(
            f"The source takes {channels} channels, and the scans of {target.folder} have {target.channels}."
        )
    problems += _class_problems(known, target, options)
    found, content = checks.file_problems(target, target.training + target.test)
    if problems := problems + found:
        raise ProblemsError("The study cannot run", problems)
    if any(arm.strategy and arm.labels == 1 for arm in arms):
        print("Warning: a budget of 1 label is the seed case alone, so nothing is picked.", file=sys.stderr)
    # A network is planned for the kind of device, and steps also for the cores.
    origin = f"{origin} on a GPU" if source and hardware.is_gpu else origin
    steps = options.steps or ("GPU" if hardware.is_gpu else f"{min(hardware.cores, MOST_CORES)} cores")
    parts = (origin, known, options.mapping, content, target.classes, pool, steps, options.planning)
    return Plan(
        options, source, target, out, networks, arms, hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
    )


def _class_problems(known: tuple[str, ...], target: Dataset, options: StudyOptions) -> list[str]:
    try:
        mapping = validated(Settings, {"source": "", "labels": target.classes, "mapping": options.mapping}).mapping
        refuse_near_misses(target.classes, mapped_classes(known, mapping, target.classes))
    except AsfosdaError as error:
        return [str(error)]
    return []
