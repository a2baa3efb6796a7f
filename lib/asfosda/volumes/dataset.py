"""Labelled data sets in the layout of the Medical Segmentation Decathlon or of nnU-Net."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asfosda.errors import AsfosdaError, NotFoundError, one_line
from asfosda.store.classes import parse_classes
from asfosda.volumes.formats import find_scans, find_volumes, stem, without_channel

DESCRIPTION = "dataset.json"


@dataclass(frozen=True)
class Dataset:
    names: dict[int, str]
    """The class of each foreground value."""
    training: list[tuple[Path, Path]]
    """Scans with their labels."""
    channels: int
    licence: str | None


def read_dataset(folder: Path) -> Dataset:
    """The cases that `dataset.json` lists for training or, if it lists none, all of `imagesTr`."""
    description = read_json(folder / DESCRIPTION)
    names = class_names(folder)
    channels = channel_count(description)
    try:
        pairs = [(folder / case["image"], folder / case["label"]) for case in description.get("training", [])]
    except (KeyError, TypeError):
        raise AsfosdaError(f"{folder / DESCRIPTION}: each entry of 'training' needs an image and a label.") from None
    if not pairs or not pairs[0][0].exists():  # nnU-Net's first version lists scans without their _0000.
        labels = {stem(name): name for name in find_volumes(folder / "labelsTr")}
        pairs = []
        for name in find_scans(folder / "imagesTr", channels):
            label = labels.get(stem(name)) or labels.get(without_channel(stem(name)), name)
            pairs.append((folder / "imagesTr" / name, folder / "labelsTr" / label))
    if not pairs:
        raise AsfosdaError(f"{folder} has no training cases. Put scans in imagesTr and their labels in labelsTr.")
    missing = [str(path) for pair in pairs for path in pair if not path.exists()]
    if missing:
        raise NotFoundError(f"{folder} lacks {len(missing)} of its files: {', '.join(missing[:10])}.")
    return Dataset(names, pairs, channels, stated_licence(description))


def class_names(folder: Path) -> dict[int, str]:
    """The foreground classes of `dataset.json`, which lists them as value: name or as name: value."""
    labels = read_json(folder / DESCRIPTION).get("labels")
    if isinstance(labels, dict) and ("ignore" in labels or any(isinstance(value, list) for value in labels.values())):
        raise AsfosdaError(
            f"{folder / DESCRIPTION} has overlapping regions or an ignore label, which are not supported."
        )
    try:
        pairs = [pair if pair[0].strip().isdigit() else pair[::-1] for pair in labels.items()]  # type: ignore[union-attr]
        names = dict(sorted((int(value), name.strip()) for value, name in pairs if int(value) != 0))
    except (AttributeError, TypeError, ValueError):
        raise AsfosdaError(
            f'{folder / DESCRIPTION} has labels {labels!r}. Write them as {{"0": "background", "1": "liver"}}.'
        ) from None
    parse_classes(list(names.values()))
    return names


def channel_count(description: dict[str, Any]) -> int:
    named = description.get("channel_names") or description.get("modality")
    return len(named) if isinstance(named, dict | list) else 1


def stated_licence(description: dict[str, Any]) -> str | None:
    stated = description.get("licence") or description.get("license")
    return str(stated) if stated else None


def read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise NotFoundError(f"{path} does not exist.")
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise AsfosdaError(f"{path} is not a valid JSON object: {one_line(error)}.") from None
