"""Labelled data sets in the layout of the Medical Segmentation Decathlon."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asfosda.errors import AsfosdaError, NotFoundError, one_line
from asfosda.store.classes import parse_classes
from asfosda.volumes.formats import find_volumes, stem

DESCRIPTION = "dataset.json"


@dataclass(frozen=True)
class Dataset:
    names: dict[int, str]
    """The class of each foreground value."""
    training: list[tuple[Path, Path]]
    """Scans with their labels."""


def read_dataset(folder: Path) -> Dataset:
    """The cases that `dataset.json` lists for training or, if it lists none, all of `imagesTr`."""
    description = _description(folder)
    names = class_names(folder)
    try:
        pairs = [(folder / case["image"], folder / case["label"]) for case in description.get("training", [])]
    except (KeyError, TypeError):
        raise AsfosdaError(f"{folder / DESCRIPTION}: each entry of 'training' needs an image and a label.") from None
    if not pairs:
        labels = {stem(name): name for name in find_volumes(folder / "labelsTr")}
        images = find_volumes(folder / "imagesTr")
        pairs = [(folder / "imagesTr" / name, folder / "labelsTr" / labels.get(stem(name), name)) for name in images]
    if not pairs:
        raise AsfosdaError(f"{folder} has no training cases. Put scans in imagesTr and their labels in labelsTr.")
    missing = [str(path) for pair in pairs for path in pair if not path.is_file()]
    if missing:
        raise NotFoundError(f"{folder} lacks {len(missing)} of its files: {', '.join(missing[:10])}.")
    return Dataset(names, pairs)


def class_names(folder: Path) -> dict[int, str]:
    """The foreground classes of `dataset.json`, which lists them as value: name or as name: value."""
    labels = _description(folder).get("labels")
    try:
        pairs = [pair if pair[0].strip().isdigit() else pair[::-1] for pair in labels.items()]  # type: ignore[union-attr]
        names = dict(sorted((int(value), name.strip()) for value, name in pairs if int(value) != 0))
    except (AttributeError, TypeError, ValueError):
        raise AsfosdaError(
            f'{folder / DESCRIPTION} has labels {labels!r}. Write them as {{"0": "background", "1": "liver"}}.'
        ) from None
    parse_classes(list(names.values()))
    return names


def _description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise NotFoundError(f"{path} does not exist. A data set has {DESCRIPTION}, imagesTr and labelsTr.")
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise AsfosdaError(f"{path} is not a valid JSON object: {one_line(error)}.") from None
