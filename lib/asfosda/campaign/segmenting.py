"""Segmenting scans with a model file, or with whichever model a campaign serves."""

import shutil
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from asfosda.campaign import presegmenting, versions
from asfosda.campaign.cases import get_case, scan_path, setting_aside
from asfosda.campaign.label_index import DRAFT
from asfosda.campaign.labeling import saved_tag, stored_label
from asfosda.campaign.loading import load_version
from asfosda.campaign.presegmenting import FORMATS
from asfosda.campaign.sources import with_orientation
from asfosda.campaign.versions import Version
from asfosda.errors import AsfosdaError, NotFoundError, TooLargeError, UnreadableError
from asfosda.inference.segmentation import segment_prepared, segment_scan
from asfosda.models.hardware import find_hardware
from asfosda.models.importers import import_source
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.progress import track
from asfosda.store import files
from asfosda.store.classes import among, values_in, without
from asfosda.store.settings import Device, Options, Orientation, validated
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import extension, find_scans, stem
from asfosda.volumes.grid import Volume
from asfosda.volumes.masks import read_notes, write_mask
from asfosda.volumes.preprocessing import PreparedScan
from asfosda.volumes.reading import read_grid, read_scan, read_volume

Images = str | Path | Sequence[str | Path]


class Segmenter:
    """Keeps a campaign's served model in memory, and follows it when another is published."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._loaded: tuple[Version, Model] | None = None
        self._one_at_a_time = threading.RLock()

    def model(self) -> tuple[int, Model]:
        with self._one_at_a_time:
            served = versions.served(self._workspace)
            if self._loaded is None or self._loaded[0] != served:
                self._loaded = served, optimized(load_version(self._workspace, served.version))
            return served.version, self._loaded[1]

    def scan(self, scan: Volume) -> tuple[Volume, int]:
        """The mask, in the campaign's class order, and the version that made it."""
        with self._one_at_a_time:
            number, model = self.model()
            return segment_scan(model, scan, self._workspace.settings.labels), number

    def case(self, case_id: str) -> tuple[Volume, int]:
        path = scan_path(self._workspace, case_id)
        with setting_aside(self._workspace, case_id):
            scan = read_scan(path, self._workspace.channels)
        return self.scan(scan)

    def write_case(self, case_id: str, path: Path) -> int:
        """Write a case's mask in the format of `path`, from one computed ahead if there is one. Returns the version."""
        if (number := self._copy_ready(case_id, path)) is not None:
            return number
        with self._one_at_a_time:
            if (number := self._copy_ready(case_id, path)) is not None:  # It was being computed.
                return number
            mask, number = self.case(case_id)
        write_mask(path, mask, self._workspace.settings.labels)
        return number

    def _copy_ready(self, case_id: str, path: Path) -> int | None:
        workspace, suffix = self._workspace, extension(path.name)
        served = versions.served(workspace)
        with suppress(FileNotFoundError, NotFoundError, UnreadableError):
            if suffix in FORMATS:
                shutil.copyfile(presegmenting.mask_file(workspace, case_id, served, suffix), path)
            else:
                ready = read_volume(presegmenting.mask_file(workspace, case_id, served, FORMATS[0]))
                write_mask(path, ready, workspace.settings.labels)
            return served.version
        return None

    def work_ahead(self) -> bool:
        """Compute one mask that will soon be asked for, or else delete those that will not. True if it computed one."""
        workspace, kept = self._workspace, set()

        def files_of(case_id: str) -> list[Path]:
            return [presegmenting.mask_file(workspace, case_id, versions.served(workspace), s) for s in FORMATS]

        for case_id in presegmenting.wanted(workspace):
            with suppress(NotFoundError, TooLargeError, UnreadableError):
                kept |= set(targets := files_of(case_id))
                if not all(target.exists() for target in targets):
                    with self._one_at_a_time:
                        mask = self.case(case_id)[0]
                        for target in targets if files_of(case_id) == targets else ():  # Unless an input changed.
                            with files.atomic(target) as temporary:
                                write_mask(temporary, mask, workspace.settings.labels)
                    return True
        presegmenting.keep_only(workspace, kept)
        return False

    def saved_work(self, case_id: str) -> Volume | None:
        """The label of a case that has a draft or was reopened. The model fills in classes that it has not begun."""
        workspace, case = self._workspace, get_case(self._workspace, case_id)
        tag = saved_tag(workspace, case_id)
        if tag != DRAFT and not (case["labeled"] and case["place"] > 0):
            return None
        classes = workspace.settings.labels
        row, label = stored_label(workspace, case_id, tag)
        not_begun = [v for v in values_in(classes, without(classes, row["complete"])) if not (label.array == v).any()]
        if not not_begun or not workspace.has_model(versions.served_number(workspace)):
            return label
        mask = self.case(case_id)[0].array
        return label.grid.holding(np.where((label.array == 0) & np.isin(mask, not_begun), mask, label.array))


class SegmentOptions(Options):
    device: Device = "auto"
    orientation: Orientation | None = None


def segment(model: str | Path, images: Images, out: str | Path, **options: str) -> list[Path]:
    """Write `out/<case>.nii.gz` for each scan, or each scan in a folder, with any model that can be a source.

    `options` are the fields of `SegmentOptions`.
    """
    chosen = validated(SegmentOptions, options)
    loaded = with_orientation(import_source(Path(model)), chosen.orientation).to(find_hardware(chosen.device).device)
    masks = segment_files(optimized(loaded), loaded.card.classes, images, Path(out))
    if loaded.card.preprocessing.orientation is None:
        note = "The model does not say how its training scans were oriented, so each scan went in as stored"
        print(f"{note}, as in its own tool. To state that, give --orientation.", file=sys.stderr)
    return masks


def segment_files(
    model: Model, classes: Sequence[str], images: Images, out: Path, studies: Path | None = None
) -> list[Path]:
    """Write `out/<case>.nii.gz` for each scan, or each scan in a folder. All names and headers are checked first."""
    paths = [Path(images)] if isinstance(images, str | Path) else map(Path, images)
    scans = [named for path in paths for named in _named_scans(path, out, studies, model.card.inputs)]
    if repeated := [name for name, count in Counter(name.casefold() for name, _ in scans).items() if count > 1]:
        clashing = " and ".join(str(path) for name, path in scans if name.casefold() == repeated[0])
        raise AsfosdaError(f"{clashing} would be written to the same mask. Segment them into separate folders.")
    masks = [out / f"{name}.nii.gz" for name, _ in scans]
    for (_, path), mask in zip(scans, masks, strict=True):
        read_grid(path, str(path), channels=model.card.inputs)
        if mask.exists() and "known" not in read_notes(mask):
            raise AsfosdaError(f"{mask} exists and is not an earlier prediction. Choose another folder for --out.")
    known = among(classes, model.card.source_classes)

    def read(index: int) -> PreparedScan:
        path = scans[index][1]
        return model.card.preprocessing.prepare(read_scan(path, model.card.inputs, str(path)))

    with ThreadPoolExecutor(1) as reader:
        coming = None
        for index, mask in enumerate(track(masks, "Segmenting")):
            scan = coming.result() if coming else read(index)
            coming = reader.submit(read, index + 1) if index + 1 < len(masks) else None
            with files.atomic(mask) as temporary:
                write_mask(temporary, segment_prepared(model, scan, classes), classes, known=known)
    return masks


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
