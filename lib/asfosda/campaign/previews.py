"""Pictures of one case's slices, with the prediction, the uncertainty and the label."""

import io
import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np
from cachetools import LRUCache
from PIL import Image

from asfosda.campaign import versions
from asfosda.campaign.cases import get_case, scan_digest, scan_path
from asfosda.campaign.label_index import FINAL, label_row
from asfosda.campaign.labeling import stored_label
from asfosda.campaign.segmenter import Segmenter
from asfosda.errors import NotFoundError
from asfosda.store.workspace import Workspace
from asfosda.volumes.colours import class_colour
from asfosda.volumes.grid import to_axes, turned
from asfosda.volumes.pipelines.prepared import finite
from asfosda.volumes.reading import read_scan

Layer = Literal["prediction", "uncertainty", "label"]
SIDE = 512
LEVELS = 4
KEPT_CASES = 4
VIEWS = {"axial": "SPL", "coronal": "AIL", "sagittal": "LIP"}
"""Slices, rows and columns, as a radiologist looks at them."""
CLASS_COLOURS = np.array([(0, 0, 0, 0), *((*class_colour(value), 130) for value in range(1, 256))], np.uint8)
HEAT = np.array(
    [(0, 0, 0, 0), (255, 224, 102, 90), (255, 179, 0, 160), (255, 112, 0, 210), (255, 32, 32, 240)], np.uint8
)


@dataclass(frozen=True, eq=False)
class Preview:
    view: str
    grey: np.ndarray
    layers: dict[Layer, np.ndarray]
    size: tuple[int, int]
    """Of a picture, in pixels that are square."""

    @property
    def first(self) -> int:
        """The slice with the most doubt, or else the middle one."""
        doubt = self.layers.get("uncertainty")
        return int(doubt.sum(axis=(1, 2)).argmax()) if doubt is not None and doubt.any() else len(self.grey) // 2

    def picture(self, index: int, layer: Layer | None) -> bytes:
        if not 0 <= index < len(self.grey) or (layer and layer not in self.layers):
            raise NotFoundError(f"This case has {len(self.grey)} slices, with {', '.join(self.layers) or 'no layer'}.")
        image = Image.fromarray(self.grey[index]).resize(self.size, Image.Resampling.BILINEAR).convert("RGBA")
        if layer:
            colours = (HEAT if layer == "uncertainty" else CLASS_COLOURS)[self.layers[layer][index]]
            image.alpha_composite(Image.fromarray(colours).resize(self.size, Image.Resampling.NEAREST))
        content = io.BytesIO()
        image.convert("RGB").save(content, "png", compress_level=1)
        return content.getvalue()


class Previews:
    """Keeps the last few cases in memory, so that only a case's first picture waits for the model."""

    def __init__(self, workspace: Workspace, segmenter: Segmenter) -> None:
        self._workspace, self._segmenter = workspace, segmenter
        self._kept: LRUCache[tuple[object, ...], Preview] = LRUCache(KEPT_CASES)
        self._lock = threading.Lock()

    def of(self, case_id: str) -> Preview:
        workspace, label = self._workspace, label_row(self._workspace, case_id, FINAL)
        key = (case_id, scan_digest(workspace, case_id), versions.served_number(workspace), label and label["digest"])
        with self._lock:
            if key not in self._kept:
                self._kept[key] = self._make(case_id)
            return self._kept[key]

    def _make(self, case_id: str) -> Preview:
        workspace, path, masks = self._workspace, scan_path(self._workspace, case_id), dict[Layer, np.ndarray]()
        if workspace.has_model(versions.served_number(workspace)):
            masks["prediction"] = self._segmenter.case(case_id)[0].array
            masks["uncertainty"] = self._segmenter.doubt(path, levels=LEVELS)[0].array
        if get_case(workspace, case_id)["labeled"]:
            masks["label"] = stored_label(workspace, case_id)[1].array
        scan = read_scan(path, workspace.channels)
        spacings = {view: turned(scan.grid, axes).spacing for view, axes in VIEWS.items()}
        view = max(VIEWS, key=lambda view: spacings[view][0] * (1.5 if view == "axial" else 1))
        shape = np.array(turned(scan.grid, VIEWS[view]).shape)
        every = tuple(
            slice(None, None, -(-size // (SIDE // 2 if axis == 0 else SIDE))) for axis, size in enumerate(shape)
        )
        values, *layers = (to_axes(array, scan.grid, VIEWS[view])[every] for array in (scan.array[0], *masks.values()))
        height, width = (extent := shape[1:] * spacings[view][1:]) * SIDE / extent.max()
        shown = dict(zip(masks, map(np.ascontiguousarray, layers), strict=True))
        return Preview(
            view, _grey(finite(values), shown.get("prediction")), shown, (max(1, round(width)), max(1, round(height)))
        )


def _grey(values: np.ndarray, organs: np.ndarray | None) -> np.ndarray:
    """The window is around the organs' own values if there are any, since air and bone would leave them flat."""
    low, high = np.percentile(values[:, ::4, ::4], [0.5, 99.5])
    if organs is not None and organs.any():
        darkest, brightest = np.percentile(values[organs > 0], [1, 99])
        low, high = max(low, 2 * darkest - brightest), min(max(high, brightest), 1.5 * brightest - 0.5 * darkest)
    scale = np.float32(255 / max(high - low, 1e-12))
    return np.stack([((plane - np.float32(low)) * scale).clip(0, 255).astype(np.uint8) for plane in values])
