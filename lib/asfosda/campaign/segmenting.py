"""Segmenting files into a folder of masks."""

import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from asfosda.campaign.sources import with_orientation
from asfosda.errors import AsfosdaError, NotFoundError, ProblemsError
from asfosda.inference.segmentation import segment_prepared
from asfosda.inference.spreading import Work, spread
from asfosda.models.card import ModelCard
from asfosda.models.hardware import find_hardware
from asfosda.models.importers import import_source
from asfosda.models.model import Model
from asfosda.progress import track
from asfosda.store import files
from asfosda.store.classes import among
from asfosda.store.settings import Device, Options, Orientation, validated
from asfosda.volumes.formats import find_scans, stem
from asfosda.volumes.masks import read_notes, write_mask
from asfosda.volumes.preprocessing import PreparedScan

Images = str | Path | Sequence[str | Path]


class SegmentOptions(Options):
    device: Device = "auto"
    orientation: Orientation | None = None


def segment(model: str | Path, images: Images, out: str | Path, **options: str) -> list[Path]:
    """Write `out/<case>.nii.gz` for each scan, or each scan in a folder, with any model that can be a source.

    `options` are the fields of `SegmentOptions`.
    """
    chosen = validated(SegmentOptions, options)
    loaded = with_orientation(import_source(Path(model)), chosen.orientation).to(find_hardware(chosen.device).device)
    masks = segment_files(loaded, loaded.card.classes, images, Path(out))
    if loaded.card.preprocessing.orientation is None:
        note = "The model does not say how its training scans were oriented, so each scan went in as stored"
        print(f"{note}, as in its own tool. To state that, give --orientation.", file=sys.stderr)
    return masks


def segment_files(
    model: Model, classes: Sequence[str], images: Images, out: Path, studies: Path | None = None, *, exact: bool = False
) -> list[Path]:
    """Write `out/<case>.nii.gz` for each scan, or each scan in a folder. A bad scan stops none of the others."""
    paths = [Path(images)] if isinstance(images, str | Path) else map(Path, images)
    scans = [named for path in paths for named in _named_scans(path, out, studies, model.card.inputs)]
    if repeated := [name for name, count in Counter(name.casefold() for name, _ in scans).items() if count > 1]:
        clashing = " and ".join(str(path) for name, path in scans if name.casefold() == repeated[0])
        raise AsfosdaError(f"{clashing} would be written to the same mask. Segment them into separate folders.")
    masks = [out / f"{name}.nii.gz" for name, _ in scans]
    for mask in masks:
        if mask.exists() and "known" not in read_notes(mask):
            raise AsfosdaError(f"{mask} exists and is not an earlier prediction. Choose another folder for --out.")
    out.mkdir(parents=True, exist_ok=True)
    work = Work(partial(_read, model.card), partial(_write, classes), exact)
    jobs = track([(path, mask) for (_, path), mask in zip(scans, masks, strict=True)], "Segmenting")
    if errors := [error for _, error in spread(work, model, jobs, len(masks)) if error]:
        outcome = f"{len(errors)} of {len(masks)} scans got no mask"
        raise errors[0] if len(masks) == 1 else ProblemsError(outcome, list(map(str, errors)))
    return masks


def _read(card: ModelCard, job: tuple[Path, Path]) -> tuple[PreparedScan, Path]:
    return card.preprocessing.read(job[0], card.inputs, str(job[0])), job[1]


def _write(classes: Sequence[str], model: Model, read: tuple[PreparedScan, Path]) -> None:
    mask = segment_prepared(model, read[0], classes)
    with files.atomic(read[1]) as temporary:
        write_mask(temporary, mask, classes, known=among(classes, model.card.source_classes))


def _named_scans(image: Path, out: Path, studies: Path | None, channels: int) -> list[tuple[str, Path]]:
    """The scans that a path stands for, each with its case's id."""
    found = (
        find_scans(image, channels, lambda name: (image / name).resolve() == out.resolve()) if image.is_dir() else ["."]
    )
    if not found:
        raise NotFoundError(f"{image} holds no scans.")
    absolute = image.resolve() if image.is_dir() else image.parent.resolve() / image.name
    own = absolute.relative_to(studies).as_posix() if studies and studies in absolute.parents else absolute.name
    return [(stem(own if name == "." else name), image / name) for name in found]
