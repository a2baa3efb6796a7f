import json
import math

import numpy as np
import pytest

import asfosda
from asfosda.volumes.grid import Grid, Volume
from asfosda.volumes.masks import write_mask
from asfosda.volumes.metrics import dice, hausdorff95
from tests.support import save

GRID = Grid((12, 12, 12), np.diag([1.0, 2, 5, 1]))


def test_dice_by_hand():
    result = dice(np.array([1, 1, 1, 0, 2, 0]), np.array([1, 1, 0, 1, 0, 3]), 4)
    np.testing.assert_allclose(result, [100 * 2 * 2 / 6, 0, 0, np.nan])


@pytest.mark.parametrize(("axis", "millimetres"), [(0, 3), (1, 6), (2, 15)])
def test_95hd_is_in_millimetres(axis, millimetres):
    sheet = np.zeros(GRID.shape, bool)
    np.moveaxis(sheet, axis, 0)[4, 2:9, 2:9] = True
    assert hausdorff95(sheet, np.roll(sheet, 3, axis), GRID) == pytest.approx(millimetres)


def test_95hd_forgives_a_stray_voxel_but_not_a_missed_organ():
    organ = np.zeros(GRID.shape, bool)
    organ[2:7, 2:7, 2:7] = True
    stray = organ.copy()
    stray[11, 11, 11] = True
    assert hausdorff95(stray, organ, GRID) == 0
    assert hausdorff95(organ & False, organ, GRID) == pytest.approx(math.hypot(12, 24, 60))


def test_classes_are_matched_by_name_and_grouped(tmp_path):
    truth, predicted = np.zeros((2, *GRID.shape), np.uint8)
    truth[:4], truth[6:8] = 5, 1
    predicted[:4], predicted[7:9] = 1, 2
    save(tmp_path / "labelsTs/a.nii.gz", truth, GRID.affine)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"1": "Kidney", "5": "liver", "6": "aorta"}}))
    (tmp_path / "out").mkdir()
    write_mask(tmp_path / "out/a.nii.gz", Volume(predicted, GRID.affine), ["liver", "kidney"], known=["liver"])
    result = asfosda.evaluate(tmp_path / "out", tmp_path / "labelsTs")
    assert [result[group]["dice"] for group in ("known", "new", "all")] == [100, 50, 75]
    assert result["classes"]["aorta"] == {"dice": None, "hd95": None, "missed": 0, "false_positive": 0}

    save(tmp_path / "labelsTs/b.nii.gz", truth, GRID.affine)
    with pytest.raises(asfosda.AsfosdaError, match="no prediction for 1 labels: b"):
        asfosda.evaluate(tmp_path / "out", tmp_path / "labelsTs")


def test_misses_and_false_positives_are_counted_apart(tmp_path):
    here, there, nowhere = np.zeros((3, *GRID.shape), np.uint8)
    here[:2], there[-2:] = 1, 1
    pairs = [(here, here), (nowhere, here), (there, here), (here, nowhere), (nowhere, nowhere)]
    for case, pair in enumerate(pairs):
        for folder, mask in zip(("out", "truth"), pair, strict=True):
            save(tmp_path / folder / f"{case}.nii", mask, GRID.affine)
    lesion = asfosda.evaluate(tmp_path / "out", tmp_path / "truth", labels="lesion")["classes"]["lesion"]
    assert (lesion["missed"], lesion["false_positive"], lesion["dice"]) == (2, 1, 25)
