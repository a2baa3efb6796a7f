"""Labelled data sets in the layout of the Medical Segmentation Decathlon or of nnU-Net."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asfosda.errors import AsfosdaError, NotFoundError, one_line
from asfosda.store.classes import BACKGROUND, parse_classes
from asfosda.volumes.formats import find_scans, find_volumes, stem, without_channel

DESCRIPTION = "dataset.json"


Pair = tuple[Path, Path]


@dataclass(frozen=True)
class Dataset:
    folder: Path
    names: dict[int, str]
    """The class of each foreground value. Values with one name are merged."""
    training: list[Pair]
    """Scans with their labels."""
    test: list[Pair]
    channels: int = 1
    licence: str | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self.names.values()) if name != BACKGROUND)


def read_dataset(folder: Path) -> Dataset:
    """A data set whose training files all exist."""
    data = list_dataset(folder)
    if missing := [str(path) for pair in data.training for path in pair if not path.exists()]:
        raise NotFoundError(f"{folder} lacks {len(missing)} of its files: {', '.join(missing[:10])}.")
    return data


def list_dataset(folder: Path) -> Dataset:
    """The cases that `dataset.json` lists for training or, if it lists none, all of `imagesTr`.

    The test cases are those of `imagesTs` or else of `imagesVa`, where that split comes with labels.
    """
    description = read_json(folder / DESCRIPTION)
    names = class_names(folder)
    channels = channel_count(description)
    try:
        pairs = [(folder / case["image"], folder / case["label"]) for case in description.get("training", [])]
    except KeyError, TypeError:
        raise AsfosdaError(f"{folder / DESCRIPTION}: each entry of 'training' needs an image and a label.") from None
    if not any(image.exists() for image, _ in pairs):  # nnU-Net's first version lists scans without their _0000.
        pairs = paired(folder / "imagesTr", folder / "labelsTr", channels)
    if not pairs:
        raise AsfosdaError(f"{folder} has no training cases. Put scans in imagesTr and their labels in labelsTr.")
    split = next((split for split in ("Ts", "Va") if find_volumes(folder / f"labels{split}")), None)
    test = paired(folder / f"images{split}", folder / f"labels{split}", channels) if split else []
    return Dataset(folder, names, pairs, test, channels, stated_licence(description))


def paired(images: Path, labels: Path, channels: int = 1) -> list[Pair]:
    """The scans and labels of two folders, by name. Where one of a pair is absent, its path does not exist."""
    unused, pairs = {stem(name): name for name in find_volumes(labels)}, []
    for name in find_scans(images, channels):
        label = unused.pop(stem(name), None) or unused.pop(without_channel(stem(name)), name)
        pairs.append((images / name, labels / label))
    return pairs + [(images / name, labels / name) for name in unused.values()]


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
    except AttributeError, TypeError, ValueError:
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
