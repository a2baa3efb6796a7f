import io
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from asfosda.errors import AsfosdaError
from asfosda.volumes import seg as segs
from asfosda.volumes.dicom import slices_in_order
from asfosda.volumes.grid import place
from asfosda.volumes.reading import read_volume
from tests.support import ORIENTATIONS, reoriented, save, save_dicom

CLASSES = ("liver", "Niere, größere", "aorta")


def stored_seg(folder, array, orientation="RAS", classes=CLASSES):
    """A mask, the grid of its series, and its SEG after a trip through a file."""
    original = save(folder / "mask.nii", array, np.diag([0.7, 1.1, 3.0, 1.0]))
    series = save_dicom(reoriented(original, folder / "turned.nii", orientation), folder / "series")
    images, mask = [pydicom.dcmread(file) for file in series.iterdir()], read_volume(original)
    about = {"series_uid": "1.2.3", "description": "label", "time": datetime(2026, 5, 6, tzinfo=UTC)}
    segs.make_seg(images, mask, classes, classes, **about).save_as(buffer := io.BytesIO())
    return mask, slices_in_order(images)[0], pydicom.dcmread(io.BytesIO(buffer.getvalue()))


@given(st.tuples(*[st.integers(2, 7)] * 3), st.sampled_from(ORIENTATIONS), st.sets(st.integers(1, 3)), st.integers(0))
def test_any_mask_comes_back_by_name(shape, orientation, present, seed):
    rows, columns = (shape["RLAPSI".index(code) // 2] for code in orientation[:2])
    assume(rows * columns >= 8)  # Smaller slices are refused.
    array = np.random.default_rng(seed).choice([0, 0, 0, *present], shape).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        mask, grid, seg = stored_seg(Path(folder), array, orientation)
    assert segs.segment_names(seg) == list(CLASSES)
    np.testing.assert_array_equal(segs.read_seg(seg, grid, CLASSES), place(mask, grid))
    np.testing.assert_array_equal(segs.read_seg(seg, grid, CLASSES[::-1]), np.array([0, 3, 2, 1])[place(mask, grid)])


@pytest.mark.parametrize("value", [0, 1])
def test_a_single_class_comes_back(tmp_path, value):
    array = np.arange(60, dtype=np.uint8).reshape(3, 5, 4) % 2 * value
    mask, grid, seg = stored_seg(tmp_path, array, classes=["liver"])
    np.testing.assert_array_equal(segs.read_seg(seg, grid, ["liver"]), place(mask, grid))
    assert all("SegmentIdentificationSequence" in frame for frame in seg.PerFrameFunctionalGroupsSequence)


def test_slices_of_less_than_a_byte_are_refused(tmp_path):
    with pytest.raises(AsfosdaError, match="fewer than 8 pixels"):
        stored_seg(tmp_path, np.zeros((2, 3, 2), np.uint8))


def test_frames_off_the_series_and_unknown_names_are_refused(tmp_path):
    _, grid, seg = stored_seg(tmp_path, np.arange(64, dtype=np.uint8).reshape(4, 4, 4) % 3)
    with pytest.raises(AsfosdaError, match="segment called 'aorta'"):
        segs.read_seg(seg, grid, CLASSES[:2])
    seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0].ImagePositionPatient[2] += 1.4
    with pytest.raises(AsfosdaError, match="do not lie on the voxels"):
        segs.read_seg(seg, grid, CLASSES)
