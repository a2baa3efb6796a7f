import gzip
import json

import nibabel
import numpy as np
import pytest
import SimpleITK

from asfosda import AsfosdaError
from asfosda.volumes.cache import ScanCache
from asfosda.volumes.dataset import read_dataset
from asfosda.volumes.grid import Volume
from asfosda.volumes.masks import write_mask
from asfosda.volumes.reading import read_grid, read_volume
from tests.support import convert, resizing, save

ARRAY = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1.0]])


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "a.mhd", "a.nhdr"])
@pytest.mark.parametrize("spelling", [str.lower, str.upper])
def test_every_format_gives_the_same_volume(tmp_path, name, spelling):
    path = convert(save(tmp_path / "a.nii.gz", ARRAY, AFFINE), tmp_path / name).rename(tmp_path / spelling(name))
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.array, ARRAY)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("name", ["mask.nii.gz", "mask.nrrd", "mask.seg.nrrd"])
def test_itk_puts_our_mask_where_it_puts_the_scan(tmp_path, name):
    write_mask(tmp_path / name, Volume(ARRAY, AFFINE), ["liver"])
    mask, scan = SimpleITK.ReadImage(tmp_path / name), SimpleITK.ReadImage(save(tmp_path / "a.nii", ARRAY, AFFINE))
    assert mask.IsSameImageGeometryAs(scan)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask), SimpleITK.GetArrayFromImage(scan))


@pytest.mark.parametrize("name", ["junk.nii.gz", "junk.nii", "junk.nrrd", "junk.mha"])
@pytest.mark.parametrize("content", [b"", b"not a scan\n\n" * 100])
def test_junk_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AsfosdaError, match=f"^{name} cannot be read"):
        read_volume(tmp_path / name)


def test_a_cut_off_file_is_refused(tmp_path):
    path = save(tmp_path / "a.nii.gz", np.random.default_rng(0).random((20, 20, 20)))
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(AsfosdaError, match="cannot be read"):
        read_volume(path)


def test_a_time_series_is_refused_but_a_trailing_axis_is_not(tmp_path):
    assert read_volume(save(tmp_path / "a.nii", ARRAY[..., None])).array.shape == ARRAY.shape
    with pytest.raises(AsfosdaError, match="2 x 3 x 4 x 2, which is not one 3D volume"):
        read_volume(save(tmp_path / "b.nii", np.stack([ARRAY, ARRAY], -1)))


def test_a_huge_volume_is_refused_by_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    header.set_sform(np.eye(4))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    with pytest.raises(AsfosdaError, match="8,000,000,000 voxels"):
        read_grid(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.nrrd", "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: raw\ndata file: {}\n\n"),
        ("a.mhd", "NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"),
        ("a.mha", "NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"),
    ],
)
def test_a_header_cannot_point_to_another_file(tmp_path, name, header):
    (tmp_path / "other").write_bytes(bytes(8))
    (tmp_path / name).write_text(header.format(tmp_path / "other"))
    assert SimpleITK.ReadImage(tmp_path / name).GetSize() == (2, 2, 2)
    with pytest.raises(AsfosdaError, match="points to another file"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("labels", [{"0": "background", "2": "liver"}, {"background": 0, "liver": 2}])
def test_a_data_set_names_its_classes_either_way(tmp_path, labels):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}), encoding="utf-8-sig")
    image = save(tmp_path / "imagesTr/a.nii.gz", ARRAY)
    with pytest.raises(AsfosdaError, match=r"labelsTr/a\.nii\.gz"):
        read_dataset(tmp_path)
    label = save(tmp_path / "labelsTr/a.nii", ARRAY)
    dataset = read_dataset(tmp_path)
    assert (dataset.names, dataset.training) == ({2: "liver"}, [(image, label)])


def test_the_cache_keeps_to_its_limit_and_survives_deletion(tmp_path):
    scan = save(tmp_path / "a.nii", np.random.default_rng(0).random((10, 10, 10)))
    cache = ScanCache(tmp_path / "cache", resizing("SAR", (1, 1, 1)), 1, limit_bytes=15_000)
    first = [cache.load(scan, str(key)) for key in range(10)][0]  # noqa: RUF015
    assert 0 < sum(file.stat().st_size for file in cache.folder.iterdir()) <= 15_000
    for file in cache.folder.iterdir():
        file.write_bytes(b"")
    np.testing.assert_array_equal(cache.load(scan, "9"), first)
