"""Measuring a campaign's served model on the test cases."""

import base64
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from asfosda.campaign import Campaign
from asfosda.store import files
from asfosda.study.data import case_id, link_scans, true_label
from asfosda.study.plan import Plan
from asfosda.volumes.dataset import Pair
from asfosda.volumes.evaluation import evaluate
from asfosda.volumes.grid import to_axes, turned
from asfosda.volumes.masks import write_mask
from asfosda.volumes.reading import read_scan, read_volume

SHOWN_CASES = 2
SHOWN_SIDE = 256


def test(campaign: Campaign, plan: Plan) -> dict[str, Any]:
    """What `asfosda evaluate` reports, and a few slices to look at."""
    target, folder = plan.target, plan.out / "work" / plan.setup / "test"
    with FileLock(folder.with_suffix(".lock")):
        for pair in target.test:
            if not (file := folder / "labels" / f"{case_id(pair)}.nii.gz").exists():
                with files.atomic(file) as temporary:
                    write_mask(temporary, true_label(target, pair), target.classes)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        scans, masks = Path(scratch) / "scans", Path(scratch) / "masks"
        link_scans(target.test, target.channels, scans)
        campaign.segment(scans, masks)
        shown = [target.test[index * len(target.test) // SHOWN_CASES] for index in range(SHOWN_CASES)]
        slices = {case_id(pair): _slice(plan, pair, masks / f"{case_id(pair)}.nii.gz") for pair in shown}
        return {"test": evaluate(masks, folder / "labels"), "slices": slices}


def _slice(plan: Plan, pair: Pair, mask: Path) -> str:
    """The scan, the truth and the prediction around the organs, in the axial slice that holds the most classes."""
    truth = true_label(plan.target, pair)
    volumes = (read_scan(pair[0], plan.target.channels).array[0], truth.array, read_volume(mask).array)
    scan, label, predicted = (to_axes(array, truth.grid, "SPL") for array in volumes)
    index = max(range(len(label)), key=lambda i: (len(np.unique(label[i])), np.count_nonzero(label[i])))
    places = np.argwhere(label[index]) if label[index].any() else np.array([[0, 0], label.shape[1:]])
    low, high = places.min(axis=0), places.max(axis=0)
    margin = (high - low).max() // 3 + 4
    every = 1 + (high - low).max() // SHOWN_SIDE
    down, across = (slice(max(0, a - margin), b + margin, every) for a, b in zip(low, high, strict=True))
    box = (index, down, across)
    values = np.nan_to_num(scan[box].astype(float))
    grey = np.interp(values, np.percentile(values, [1, 99]), [0, 255])
    rows, columns = turned(truth.grid, "SPL").spacing[1:]
    buffer = io.BytesIO()
    np.savez_compressed(buffer, planes=np.array([grey, label[box], predicted[box]], np.uint8), aspect=rows / columns)
    return base64.b64encode(buffer.getvalue()).decode()
