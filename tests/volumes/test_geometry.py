import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from asfosda.volumes.grid import Grid, Volume, from_axes, place, to_axes, turned
from asfosda.volumes.pipelines.resampling import resize
from asfosda.volumes.pipelines.restoring import shortlist
from tests.support import ORIENTATIONS, resizing


@st.composite
def volumes(draw):
    """Any of the 48 orientations, tilted a little, with each voxel holding its own number."""
    shape = draw(st.tuples(*[st.integers(1, 5)] * 3))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    tilt = Rotation.from_rotvec(rng.uniform(-0.2, 0.2, 3)).as_matrix()
    affine = nibabel.affines.from_matvec(tilt * rng.uniform(0.5, 5, 3), rng.uniform(-200, 200, 3))
    image = nibabel.Nifti1Image(np.arange(np.prod(shape), dtype=np.int16).reshape(shape), affine)
    image = image.as_reoriented(nibabel.orientations.axcodes2ornt(draw(st.sampled_from(ORIENTATIONS))))
    return Volume(np.asarray(image.dataobj), image.affine)


def world_positions(volume):
    """Where each voxel number lies, in mm."""
    indices = np.argwhere(np.ones(volume.array.shape))
    return nibabel.affines.apply_affine(volume.affine, indices)[np.argsort(volume.array.ravel())]


@given(volumes(), st.sampled_from(ORIENTATIONS))
def test_turning_keeps_each_voxel_in_its_place_and_is_undone(volume, axes):
    other = Volume(to_axes(volume.array, volume.grid, axes), turned(volume.grid, axes).affine)
    assert "".join(nibabel.aff2axcodes(other.affine)) == axes
    assert other.array.shape == turned(volume.grid, axes).shape
    np.testing.assert_allclose(world_positions(other), world_positions(volume), atol=1e-6)
    np.testing.assert_array_equal(from_axes(other.array, volume.grid, axes), volume.array)
    np.testing.assert_array_equal(place(other, volume.grid), volume.array)


@given(volumes(), st.sampled_from([0.3, 1.0, -1.0]), st.integers(0, 2))
def test_a_shifted_volume_is_on_another_grid(volume, shift, axis):
    moved = volume.affine @ nibabel.affines.from_matvec(np.eye(3), shift * np.eye(3)[axis])
    assert place(Volume(volume.array, moved), volume.grid) is None


def test_a_box_within_the_grid_fits_only_when_partial():
    box, grid = (
        Volume(np.ones((1, 2, 1)), nibabel.affines.from_matvec(np.eye(3), (2, 1, 0))),
        Grid((4, 4, 2), np.eye(4)),
    )
    assert place(box, grid) is None
    assert np.argwhere(place(box, grid, partial=True)).tolist() == [[2, 1, 0], [2, 2, 0]]


@pytest.mark.parametrize("shape", [(4, 6, 5), (16, 30, 41), (8, 7, 40)])
def test_resizing_does_not_shift(shape):
    def centres(shape):
        z, y, x = torch.meshgrid(*[(torch.arange(n) + 0.5) / n for n in shape], indexing="ij")
        return z + 2 * y + 4 * x

    inner = (slice(1, -1),) * 3
    torch.testing.assert_close(resize(centres((8, 18, 20)), shape)[inner], centres(shape)[inner], atol=0.02, rtol=0)


@given(st.sampled_from(ORIENTATIONS), st.sampled_from(["SAR", "ASR", "RSA"]))
def test_a_label_survives_the_trip_to_the_model_and_back(orientation, axes):
    array = np.zeros((16, 20, 12), np.uint8)
    array[2:8, 4:12], array[10:14, 14:, 2:6] = 1, 2
    image = nibabel.Nifti1Image(array, np.eye(4)).as_reoriented(nibabel.orientations.axcodes2ornt(orientation))
    label = Volume(np.asarray(image.dataobj), image.affine)
    scan = resizing(axes, (2, 2, 2)).prepare(label)
    one_hot = torch.nn.functional.one_hot(torch.from_numpy(scan.label(label.array)).long()).movedim(-1, 0)
    back = scan.on_scan(scan.prepared.winners(shortlist(20.0 * one_hot)))
    assert (back.array != label.array).mean() < 0.02  # Only corners are rounded off.


def z_scored(array):
    return resizing("SAR", (1, 1, 1)).prepare(Volume(array, np.eye(4))).image


def test_an_image_is_z_scored_and_finite():
    array = np.random.default_rng(0).normal(500, 80, (6, 6, 6))
    array[0, 0, :2] = np.nan, np.inf
    image = z_scored(array)
    assert (image.mean().item(), image.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-4)
    assert not z_scored(np.zeros((3, 3, 3))).any()


@pytest.mark.parametrize("padding", [-2000, -2048, -3024, -32768])
def test_ct_padding_counts_as_air(padding):
    clean = np.random.default_rng(0).normal(0, 200, (6, 6, 6))
    clean[:2, :2] = -1024
    assert torch.equal(z_scored(np.where(clean == -1024, padding, clean)), z_scored(clean))


@given(st.sampled_from(ORIENTATIONS), st.sampled_from([-3024, np.nan, 0]), st.integers(1, 2000))
def test_a_file_that_is_resized_as_it_is_read_gives_the_same_image(tmp_path, monkeypatch, orientation, corner, slab):
    monkeypatch.setattr("asfosda.volumes.preprocessing.SLAB_VOXELS", slab)
    array = np.random.default_rng(0).uniform(-1000, 1000, (12, 14, 9)).astype(np.float32)
    array[:3, :3, 2:] = corner
    image = nibabel.Nifti1Image(array, np.eye(4)).as_reoriented(nibabel.orientations.axcodes2ornt(orientation))
    nibabel.save(image, tmp_path / "scan.nii.gz")
    preprocessing = resizing("SAR", (2, 1.5, 0.8))
    streamed = preprocessing.read(tmp_path / "scan.nii.gz", 1).image
    assert torch.equal(streamed, preprocessing.prepare(Volume(array, np.eye(4))).image)
    array[:3, :3, 2:] = -1024 if corner < 0 else np.nanmin(array) if corner else 0
    torch.testing.assert_close(streamed, preprocessing.prepare(Volume(array, np.eye(4))).image, atol=1e-4, rtol=0)


def test_resizing_to_one_column_keeps_the_rows():
    rows = torch.tensor([0.0, 0, 0, 1, 1, 1])[None, :, None].expand(2, 6, 4)
    assert resize(rows, (2, 2, 1))[0].flatten().round().tolist() == [0, 1]
