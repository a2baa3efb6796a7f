"""Masks from whichever model a campaign serves."""

import shutil
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from asfosda.campaign import presegmenting, versions
from asfosda.campaign.cases import get_case, scan_path, setting_aside
from asfosda.campaign.label_index import DRAFT
from asfosda.campaign.labeling import saved_tag, stored_label
from asfosda.campaign.loading import load_version
from asfosda.campaign.presegmenting import FORMATS
from asfosda.campaign.versions import Version
from asfosda.errors import SCAN_ERRORS, NotFoundError, UnreadableError
from asfosda.inference.segmentation import doubt_map, segment_prepared
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.store import files
from asfosda.store.classes import values_in, without
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import extension
from asfosda.volumes.grid import Volume
from asfosda.volumes.masks import write_mask
from asfosda.volumes.reading import read_volume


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

    def file(self, path: Path, name: str | None = None) -> tuple[Volume, int]:
        """The mask, in the campaign's class order, and the version that made it. Errors call the file `name`."""
        with self._one_at_a_time:
            number, model = self.model()
            scan = model.card.preprocessing.read(path, model.card.inputs, name)
            return segment_prepared(model, scan, self._workspace.settings.labels), number

    def doubt(self, path: Path, name: str | None = None, *, levels: int) -> tuple[Volume, int]:
        """Like `file`, for how unsure the model is at each voxel, from 0 to `levels`."""
        with self._one_at_a_time:
            number, model = self.model()
            return doubt_map(model, model.card.preprocessing.read(path, model.card.inputs, name), levels), number

    def case(self, case_id: str) -> tuple[Volume, int]:
        path = scan_path(self._workspace, case_id)
        self.model()  # Whatever is wrong with it is not the scan's fault.
        with setting_aside(self._workspace, case_id):
            return self.file(path)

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
            with suppress(*SCAN_ERRORS):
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
